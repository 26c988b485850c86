/* What pooling's CPU kernels share. */
#ifndef OPS_POOL_TILE_H
#define OPS_POOL_TILE_H

#include "pool/kernels.h"
#include "simd/simd.h"

#include <math.h>

#define EACH_IN(i, part) for (int64_t i = (part).first; i < (part).first + (part).count; i++)

SIMD_INLINE vf combine(bool is_max, vf a, vf b) {
    return is_max ? vf_max_or_nan(a, b) : vf_add(a, b);
}

SIMD_INLINE float identity_of(bool is_max) {
    return is_max ? -INFINITY : 0;
}

/* What one axis adds to the divisor of an average. */
SIMD_INLINE float counted(const pool_problem *p, pool_window w) {
    return p->divisor ? 1 : (float)(p->count_pad ? w.padded_count : w.count);
}

SIMD_INLINE int64_t offset_in(const image_strides *s, const pool_tile *t, int64_t channel,
                              int64_t row, int64_t column) {
    return channel * s->channel + t->depth * s->axis[DEPTH] + row * s->axis[HEIGHT] +
           column * s->axis[WIDTH];
}

SIMD_INLINE float *output_at(const pool_tile *t, int64_t channel, int64_t row, int64_t column) {
    return t->y + offset_in(&t->problem->y, t, channel, row, column);
}

#endif
