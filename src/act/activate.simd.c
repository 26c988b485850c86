/* y = act(x) over contiguous elements, with one loop for each function and math mode. */
#include "act/activate.h"
#include "simd/functions.h"

#include <sleef.h>

/* x / (1 + exp(-z)): every sigmoid-shaped gate, without an overflow that reaches the result. */
SIMD_INLINE vf gated(vf x, vf z, bool strict) {
    vf minus_z = vf_sub(vf_zero(), z);
    return vf_div(x, vf_add(vf_set(1), strict ? VF_SLEEF(exp, u10, minus_z) : vf_exp(minus_z)));
}

SIMD_INLINE vf gelu(vf x, bool strict) {
    if (!strict)
        return vf_mul(x, vf_normal_cdf(x));
    vf twice_cdf = VF_SLEEF(erfc, u15, vf_mul(x, vf_set(-0.707106781F)));
    return vf_mul(x, vf_mul(twice_cdf, vf_set(0.5F)));
}

SIMD_INLINE vf apply(ops_activation kind, bool strict, const activation *act, vf x) {
    vf zero = vf_zero(), one = vf_set(1);
    switch (kind) {
    case OPS_ACT_LEAKY_RELU: return vf_select(vf_less(zero, x), x, vf_mul(x, vf_set(act->slope)));
    case OPS_ACT_SIGMOID: return gated(one, x, strict);
    case OPS_ACT_TANH: return strict ? VF_SLEEF(tanh, u10, x) : vf_tanh(x);
    case OPS_ACT_SILU: return gated(x, x, strict);
    case OPS_ACT_HARD_SWISH:
        return vf_mul(x, vf_clamp(vf_mul(vf_add(x, vf_set(3)), vf_set(1.0F / 6)), zero, one));
    case OPS_ACT_GELU: return gelu(x, strict);
    case OPS_ACT_GELU_TANH: {
        vf factor = vf_fma(vf_mul(x, x), vf_set(7.135481627e-2F), vf_set(1.595769122F));
        return gated(x, vf_mul(x, factor), strict);
    }
    default: return vf_clamp(x, vf_set(act->low), vf_set(act->high));
    }
}

SIMD_INLINE void map(ops_activation kind, bool strict, activation act, const float *x, float *y,
                     int64_t count) {
    int64_t i = 0;
#pragma GCC unroll 2
    for (; i <= count - LANES; i += LANES)
        vf_store(y + i, apply(kind, strict, &act, vf_load(x + i)));
    if (i < count) {
        int rest = (int)(count - i);
        vf_store_n(y + i, apply(kind, strict, &act, vf_load_n(x + i, rest)), rest);
    }
}

static void activate(const activation *act, const float *x, float *y, int64_t count) {
#define EXACT(kind)                                                                                \
    case kind:                                                                                     \
        map(kind, false, *act, x, y, count);                                                       \
        break
#define APPROXIMATE(kind)                                                                          \
    case kind:                                                                                     \
        act->strict ? map(kind, true, *act, x, y, count) : map(kind, false, *act, x, y, count);    \
        break

    switch (act->kind) {
    case OPS_ACT_NONE:
    case OPS_ACT_RELU:
        EXACT(OPS_ACT_CLAMP);
        EXACT(OPS_ACT_LEAKY_RELU);
        EXACT(OPS_ACT_HARD_SWISH);
        APPROXIMATE(OPS_ACT_SIGMOID);
        APPROXIMATE(OPS_ACT_TANH);
        APPROXIMATE(OPS_ACT_SILU);
        APPROXIMATE(OPS_ACT_GELU);
        APPROXIMATE(OPS_ACT_GELU_TANH);
    default: break;
    }
}

const activate_kernels SIMD_NAME(activate_kernels) = {activate};
