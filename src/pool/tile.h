/* What pooling's CPU kernels share. */
#ifndef OPS_POOL_TILE_H
#define OPS_POOL_TILE_H

#include "pool/kernels.h"
#include "simd/runs.h"

#include <math.h>

#define EACH_IN(i, part) for (int64_t i = (part).first; i < (part).first + (part).count; i++)

SIMD_INLINE vf combine(bool is_max, vf a, vf b) {
    return is_max ? vf_max_or_nan(a, b) : vf_add(a, b);
}

SIMD_INLINE float identity_of(bool is_max) {
    return is_max ? -INFINITY : 0;
}

SIMD_INLINE int64_t offset_in(const image_strides *s, const pool_tile *t, int64_t channel,
                              int64_t row, int64_t column) {
    return channel * s->channel + t->depth * s->axis[DEPTH] + row * s->axis[HEIGHT] +
           column * s->axis[WIDTH];
}

SIMD_INLINE void *output_at(const pool_tile *t, int64_t channel, int64_t row, int64_t column) {
    return (char *)t->y + offset_in(&t->problem->y, t, channel, row, column) * t->element_bytes;
}

SIMD_INLINE void store_index(const pool_tile *t, int64_t offset, int64_t number) {
    if (t->problem->index_dtype == OPS_S64)
        ((int64_t *)t->indices)[offset] = number;
    else
        ((int32_t *)t->indices)[offset] = (int32_t)number;
}

/* How many windows of `part`, from `out` on, are `w` moved along by the stride. */
SIMD_INLINE int64_t windows_alike(const pool_axis *a, pool_window w, int64_t out, range part) {
    if (a->adaptive || w.count < a->taps)
        return 1;
    return min64((a->in - w.first - input_span(a, 1)) / a->stride + 1,
                 part.first + part.count - out);
}

#endif
