#include "tensor/blend.h"
#include "simd/pairs.h"

typedef struct blending {
    ops_dtype x_type;
    const void *first, *next;
    vf first_weight, next_weight;
} blending;

SIMD_INLINE vf blended(bool has_next, const blending *b, int64_t i, int64_t count) {
    vf y = vf_mul(vf_load_upto_as(b->x_type, float_at(b->x_type, b->first, i), count),
                  b->first_weight);
    return has_next ? vf_fma(vf_load_upto_as(b->x_type, float_at(b->x_type, b->next, i), count),
                             b->next_weight, y)
                    : y;
}

SIMD_INLINE void blend_run(ops_dtype y_type, bool has_next, const blending *b, void *y,
                           int64_t count) {
    int64_t i = 0;
    for (; i <= count - PAIR; i += PAIR)
        store_pair_as(y_type, IN_ORDER, float_at(y_type, y, i), blended(has_next, b, i, LANES),
                      blended(has_next, b, i + LANES, LANES));
    /* Where it can, the last vector overlaps the one before. */
    for (; i < count && count >= LANES && y != b->first; i += LANES) {
        int64_t first = min64(i, count - LANES);
        vf_store_as(y_type, float_at(y_type, y, first), blended(has_next, b, first, LANES));
    }
    for (; i < count; i += LANES)
        vf_store_upto_as(y_type, float_at(y_type, y, i), blended(has_next, b, i, count - i),
                         count - i);
}

SIMD_INLINE void blend_as(ops_dtype y_type, ops_dtype x_type, void *y, const void *first,
                          const void *next, taps weights, int64_t count) {
    const blending b = {x_type, first, next, vf_set(weights.first_weight),
                        vf_set(weights.next_weight)};
    if (weights.next_weight > 0)
        blend_run(y_type, true, &b, y, count);
    else
        blend_run(y_type, false, &b, y, count);
}

static void blend(view y, view first, const void *next, taps weights, int64_t count) {
    if (first.dtype == OPS_F32)
        WITH_FLOAT_TYPE(y.dtype, blend_as, OPS_F32, y.data, first.data, next, weights, count);
    else if (first.dtype == OPS_F16)
        blend_as(OPS_F32, OPS_F16, y.data, first.data, next, weights, count);
    else
        blend_as(OPS_F32, OPS_BF16, y.data, first.data, next, weights, count);
}

SIMD_INLINE void sample_as(ops_dtype dtype, void *y, const float *line, const taps *columns,
                           int64_t pixels, int64_t channels) {
    for (int64_t i = 0; i < pixels; i++) {
        const float *first = line + columns[i].first * channels;
        blend_as(dtype, OPS_F32, float_at(dtype, y, i * channels), first, first + channels,
                 columns[i], channels);
    }
}

static void sample(view y, const float *line, const taps *columns, int64_t pixels,
                   int64_t channels) {
    WITH_FLOAT_TYPE(y.dtype, sample_as, y.data, line, columns, pixels, channels);
}

const blend_kernels SIMD_NAME(blend_kernels) = {blend, sample};
