#include "tensor/rows.h"
#include "simd/narrow.h"

#include <math.h>

/* Independent chains, which hide the latency of a fold's steps. */
enum { CHAINS = 4 };

/* `extreme`, or `a` where that is NaN. */
SIMD_INLINE vf unless_nan(vf a, vf extreme) {
    return vf_select(vf_less(vf_min(vf_zero(), a), vf_set(1)), extreme, a);
}

SIMD_INLINE vf apply(ops_binary_fn fn, vf a, vf b) {
    switch (fn) {
    case OPS_BINARY_ADD: return vf_add(a, b);
    case OPS_BINARY_SUB: return vf_sub(a, b);
    case OPS_BINARY_MUL: return vf_mul(a, b);
    case OPS_BINARY_DIV: return vf_div(a, b);
    case OPS_BINARY_MIN: return unless_nan(a, vf_min(a, b));
    default: return unless_nan(a, vf_max(a, b));
    }
}

#define LOAD(from, i) vf_load_as(dtype, float_at(dtype, from, i))
#define LOAD_LAST(from, i) vf_load_upto_as(dtype, float_at(dtype, from, i), count - (i))

SIMD_INLINE void combine_with(ops_binary_fn fn, ops_dtype dtype, void *y, const void *a,
                              const void *b, int64_t count) {
    int64_t i = 0;
    for (; i + LANES <= count; i += LANES)
        vf_store_as(dtype, float_at(dtype, y, i), apply(fn, LOAD(a, i), LOAD(b, i)));
    if (i < count)
        vf_store_upto_as(dtype, float_at(dtype, y, i), apply(fn, LOAD_LAST(a, i), LOAD_LAST(b, i)),
                         count - i);
}

SIMD_INLINE void combine_as(ops_dtype dtype, ops_binary_fn fn, void *y, const void *a,
                            const void *b, int64_t count) {
    switch (fn) {
    case OPS_BINARY_ADD: combine_with(OPS_BINARY_ADD, dtype, y, a, b, count); break;
    case OPS_BINARY_SUB: combine_with(OPS_BINARY_SUB, dtype, y, a, b, count); break;
    case OPS_BINARY_MUL: combine_with(OPS_BINARY_MUL, dtype, y, a, b, count); break;
    case OPS_BINARY_DIV: combine_with(OPS_BINARY_DIV, dtype, y, a, b, count); break;
    case OPS_BINARY_MIN: combine_with(OPS_BINARY_MIN, dtype, y, a, b, count); break;
    default: combine_with(OPS_BINARY_MAX, dtype, y, a, b, count);
    }
}

static void combine(ops_binary_fn fn, ops_dtype dtype, void *y, const void *a, const void *b,
                    int64_t count) {
    if (fn == OPS_BINARY_POW)
        for (int64_t i = 0; i < count; i++)
            ((float *)y)[i] = powf(((const float *)a)[i], ((const float *)b)[i]);
    else
        WITH_FLOAT_TYPE(dtype, combine_as, fn, y, a, b, count);
}

SIMD_INLINE float fold_with(ops_binary_fn fn, ops_dtype dtype, const void *x, int64_t count) {
    vf neutral = fn == OPS_BINARY_ADD ? vf_zero() : vf_set_as(dtype, x);
    vf chains[CHAINS] = {neutral, neutral, neutral, neutral};
    int64_t i = 0;
    for (; i + CHAINS * LANES <= count; i += CHAINS * LANES)
        UNROLLED_FOR (c, CHAINS)
            chains[c] = apply(fn, chains[c], LOAD(x, i + c * LANES));
    vf all = apply(fn, apply(fn, chains[0], chains[1]), apply(fn, chains[2], chains[3]));
    for (; i + LANES <= count; i += LANES)
        all = apply(fn, all, LOAD(x, i));
    if (fn == OPS_BINARY_ADD)
        return vf_sum(i < count ? vf_add(all, LOAD_LAST(x, i)) : all);

    float lanes[LANES];
    vf_store(lanes, all);
    for (int lane = 1; lane < LANES; lane++)
        all = apply(fn, all, vf_set(lanes[lane]));
    for (; i < count; i++)
        all = apply(fn, all, vf_set_as(dtype, float_at(dtype, x, i)));
    vf_store(lanes, all);
    return lanes[0];
}

SIMD_INLINE float fold_as(ops_dtype dtype, ops_binary_fn fn, const void *x, int64_t count) {
    return fn == OPS_BINARY_ADD   ? fold_with(OPS_BINARY_ADD, dtype, x, count)
           : fn == OPS_BINARY_MIN ? fold_with(OPS_BINARY_MIN, dtype, x, count)
                                  : fold_with(OPS_BINARY_MAX, dtype, x, count);
}

static float fold(ops_binary_fn fn, ops_dtype dtype, const void *x, int64_t count) {
    return WITH_FLOAT_TYPE(dtype, fold_as, fn, x, count);
}

static void blend(float *y, const float *a, float a_weight, const float *b, float b_weight,
                  int64_t count) {
    for (int64_t i = 0; i < count; i += LANES) {
        vf first = vf_mul(vf_load_upto(a + i, count - i), vf_set(a_weight));
        vf_store_upto(y + i, vf_fma(vf_load_upto(b + i, count - i), vf_set(b_weight), first),
                      count - i);
    }
}

const tensor_kernels SIMD_NAME(tensor_kernels) = {combine, fold, blend};
