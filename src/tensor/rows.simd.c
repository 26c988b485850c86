#include "tensor/rows.h"
#include "simd/simd.h"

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

SIMD_INLINE void combine_as(ops_binary_fn fn, float *y, const float *a, const float *b,
                            int64_t count) {
    int64_t i = 0;
    for (; i + LANES <= count; i += LANES)
        vf_store(y + i, apply(fn, vf_load(a + i), vf_load(b + i)));
    int left = (int)(count - i);
    if (left)
        vf_store_n(y + i, apply(fn, vf_load_n(a + i, left), vf_load_n(b + i, left)), left);
}

static void combine(ops_binary_fn fn, float *y, const float *a, const float *b, int64_t count) {
    switch (fn) {
    case OPS_BINARY_ADD: combine_as(OPS_BINARY_ADD, y, a, b, count); break;
    case OPS_BINARY_SUB: combine_as(OPS_BINARY_SUB, y, a, b, count); break;
    case OPS_BINARY_MUL: combine_as(OPS_BINARY_MUL, y, a, b, count); break;
    case OPS_BINARY_DIV: combine_as(OPS_BINARY_DIV, y, a, b, count); break;
    case OPS_BINARY_MIN: combine_as(OPS_BINARY_MIN, y, a, b, count); break;
    case OPS_BINARY_MAX: combine_as(OPS_BINARY_MAX, y, a, b, count); break;
    case OPS_BINARY_POW:
        for (int64_t i = 0; i < count; i++)
            y[i] = powf(a[i], b[i]);
    }
}

SIMD_INLINE float fold_as(ops_binary_fn fn, const float *x, int64_t count) {
    vf neutral = vf_set(fn == OPS_BINARY_ADD ? 0 : x[0]);
    vf chains[CHAINS] = {neutral, neutral, neutral, neutral};
    int64_t i = 0;
    for (; i + CHAINS * LANES <= count; i += CHAINS * LANES)
        UNROLLED_FOR (c, CHAINS)
            chains[c] = apply(fn, chains[c], vf_load(x + i + c * LANES));
    vf all = apply(fn, apply(fn, chains[0], chains[1]), apply(fn, chains[2], chains[3]));
    for (; i + LANES <= count; i += LANES)
        all = apply(fn, all, vf_load(x + i));
    if (fn == OPS_BINARY_ADD)
        return vf_sum(vf_add(all, vf_load_n(x + i, (int)(count - i))));

    float lanes[LANES];
    vf_store(lanes, all);
    for (int lane = 1; lane < LANES; lane++)
        all = apply(fn, all, vf_set(lanes[lane]));
    for (; i < count; i++)
        all = apply(fn, all, vf_set(x[i]));
    vf_store(lanes, all);
    return lanes[0];
}

static float fold(ops_binary_fn fn, const float *x, int64_t count) {
    return fn == OPS_BINARY_ADD   ? fold_as(OPS_BINARY_ADD, x, count)
           : fn == OPS_BINARY_MIN ? fold_as(OPS_BINARY_MIN, x, count)
                                  : fold_as(OPS_BINARY_MAX, x, count);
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
