/* y = act(x) over contiguous elements, with one loop for each function and math mode. */
#include "act/activate.h"
#include "simd/functions.h"
#include "simd/runs.h"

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

SIMD_INLINE vf leak(vf x, vf slope) {
    return vf_select(vf_less(vf_zero(), x), x, vf_mul(x, slope));
}

SIMD_INLINE vf elu(vf x, vf alpha, bool strict) {
    vf negative = vf_min(vf_zero(), x);
    vf curve = strict ? VF_SLEEF(expm1, u10, negative) : vf_expm1_negative(negative);
    return vf_select(vf_less(vf_zero(), x), x, vf_mul(alpha, curve));
}

/* max(x, 0) + log(1 + exp(-beta |x|)) / beta, whose exponential cannot overflow. */
SIMD_INLINE vf softplus(vf x, float beta, bool strict) {
    vf z = vf_mul(vf_abs(x), vf_set(-beta));
    vf bend =
        strict ? VF_SLEEF(log1p, u10, VF_SLEEF(exp, u10, z)) : vf_log1p_unit(vf_exp_capped(z));
    return vf_fma(bend, vf_set(1 / beta), vf_max(vf_zero(), x));
}

/* tanh(log(1 + e)) is n / (n + 2) with n = e * (e + 2), and rounds to 1 from x = 10 on. */
SIMD_INLINE vf mish(vf x, bool strict) {
    vf capped = vf_min(vf_set(10), x), two = vf_set(2);
    vf e = strict ? VF_SLEEF(exp, u10, capped) : vf_exp_capped(capped);
    vf n = vf_mul(e, vf_add(e, two));
    return vf_mul(x, vf_div(n, vf_add(n, two)));
}

SIMD_INLINE vf apply(ops_activation kind, bool strict, const activation *act, vf x) {
    vf zero = vf_zero(), one = vf_set(1);
    switch (kind) {
    case OPS_ACT_LEAKY_RELU: return leak(x, vf_set(act->slope));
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
    case OPS_ACT_ELU: return elu(x, vf_set(act->elu_alpha), strict);
    case OPS_ACT_HARD_SIGMOID:
        return vf_clamp(vf_fma(x, vf_set(act->gate_slope), vf_set(act->gate_offset)), zero, one);
    case OPS_ACT_SOFTPLUS: return softplus(x, act->softplus_beta, strict);
    case OPS_ACT_MISH: return mish(x, strict);
    case OPS_ACT_ERF: return strict ? VF_SLEEF(erf, u10, x) : vf_erf(x);
    case OPS_ACT_EXP: return strict ? VF_SLEEF(exp, u10, x) : vf_exp_full_range(x);
    case OPS_ACT_LOG: return strict ? VF_SLEEF(log, u10, x) : vf_log(x);
    case OPS_ACT_SQRT: return vf_sqrt(x);
    default: return vf_clamp(x, vf_set(act->low), vf_set(act->high));
    }
}

/* Takes the whole steps, and tells how far they reach. */
SIMD_INLINE int64_t map_steps(ops_dtype x_type, ops_dtype y_type, pair_form form,
                              ops_activation kind, const activation *act, act_span s) {
    int64_t i = 0;
    for (vf y[CHAINS]; i <= s.count - STEP; i += STEP) {
        load_step_as(x_type, form, s.x, i, y);
        UNROLLED_FOR (c, CHAINS)
            y[c] = apply(kind, false, act, y[c]);
        store_step(y_type, form, s.y, i, y, s.stream);
    }
    return i;
}

/* A clamp to limits that are rounded first gives what rounding its results would. */
SIMD_INLINE float rounded_to_bf16(float limit) {
    return vf_settle(OPS_BF16, SELECTED, vf_set(limit))[0];
}

/* `form` is that of the results for a bf16 x. */
SIMD_INLINE void map(ops_activation kind, pair_form form, bool strict, activation act, act_span s) {
    if (form == SELECTED && s.x_type == OPS_BF16)
        act.low = rounded_to_bf16(act.low), act.high = rounded_to_bf16(act.high);
    int64_t i = strict                ? 0
                : s.x_type == OPS_F32 ? map_steps(OPS_F32, s.y_type, IN_ORDER, kind, &act, s)
                : s.x_type == OPS_F16 ? map_steps(OPS_F16, OPS_F16, IN_ORDER, kind, &act, s)
                                      : map_steps(OPS_BF16, OPS_BF16, form, kind, &act, s);
    for (; i < s.count; i += LANES) {
        vf y = apply(kind, strict, &act, load_run(s.x_type, s.x, 1, i, s.count - i));
        store_run(s.y_type, s.y, 1, i, s.count - i,
                  form == APPROXIMATED ? vf_settle(s.x_type, form, y) : y);
    }
}

static void map_any(const activation *act, act_span s) {
#define EXACT(kind)                                                                                \
    case kind:                                                                                     \
        map(kind, ANY_ORDER, false, *act, s);                                                      \
        break
#define APPROXIMATE(kind)                                                                          \
    case kind:                                                                                     \
        act->strict ? map(kind, ANY_ORDER, true, *act, s)                                          \
                    : map(kind, APPROXIMATED, false, *act, s);                                     \
        break

    switch (act->kind) {
    case OPS_ACT_NONE:
    case OPS_ACT_RELU:
    case OPS_ACT_CLAMP: map(OPS_ACT_CLAMP, SELECTED, false, *act, s); break;
    case OPS_ACT_ELU: /* its alpha may be any NaN */
        act->strict ? map(OPS_ACT_ELU, ANY_ORDER, true, *act, s)
                    : map(OPS_ACT_ELU, ANY_ORDER, false, *act, s);
        break;
    case OPS_ACT_PRELU: /* with one slope */
        EXACT(OPS_ACT_LEAKY_RELU);
        EXACT(OPS_ACT_HARD_SWISH);
        EXACT(OPS_ACT_HARD_SIGMOID);
        EXACT(OPS_ACT_SQRT);
        APPROXIMATE(OPS_ACT_SIGMOID);
        APPROXIMATE(OPS_ACT_TANH);
        APPROXIMATE(OPS_ACT_SILU);
        APPROXIMATE(OPS_ACT_GELU);
        APPROXIMATE(OPS_ACT_GELU_TANH);
        APPROXIMATE(OPS_ACT_SOFTPLUS);
        APPROXIMATE(OPS_ACT_MISH);
        APPROXIMATE(OPS_ACT_ERF);
        APPROXIMATE(OPS_ACT_EXP);
        APPROXIMATE(OPS_ACT_LOG);
    }
}

static void activate(const activation *act, const float *x, float *y, int64_t count) {
    map_any(act, (act_span){x, y, OPS_F32, OPS_F32, count, false});
}

static void convert(const activation *act, act_span s) {
    s.stream = s.stream && can_stream(s.y);
    map_any(act, s);
    if (s.stream)
        stream_fence();
}

SIMD_INLINE void leak_lanes(lanes_at at, const void *slopes, const void *x, void *y) {
    store_lanes(at, y, 1, leak(load_lanes(at, x, 1), load_lanes(at, slopes, 1)), false);
}

SIMD_INLINE void prelu_as(ops_dtype dtype, const void *slopes, act_span s, int64_t rows) {
    for (int64_t row = 0; row < rows; row++) {
        void *x = float_at(dtype, s.x, row * s.count), *y = float_at(dtype, s.y, row * s.count);
        int64_t i = 0;
        for (vf value[2], slope[2]; i <= s.count - PAIR; i += PAIR) {
            load_pair_as(dtype, ANY_ORDER, float_at(dtype, x, i), value);
            load_pair_as(dtype, ANY_ORDER, float_at(dtype, slopes, i), slope);
            store_pair_as(dtype, ANY_ORDER, float_at(dtype, y, i), leak(value[0], slope[0]),
                          leak(value[1], slope[1]));
        }
        OVER_RUN(at, dtype, true, i, s.count, leak_lanes(at, slopes, x, y));
    }
}

static void prelu(const void *slopes, act_span s, int64_t rows) {
    WITH_FLOAT_TYPE(s.x_type, prelu_as, slopes, s, rows);
}

const activate_kernels SIMD_NAME(activate_kernels) = {activate, convert, prelu};
