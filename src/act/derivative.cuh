/* dy * act'(x) in device code. These meet the bounds of strict math too. */
#ifndef OPS_ACT_DERIVATIVE_CUH
#define OPS_ACT_DERIVATIVE_CUH

#include "cuda/epilogue.cuh"

extern "C" {
#include "act/backward.h"
}

struct device_derivative : activation {
    device_derivative() = default;
    device_derivative(const activation &act) : activation(act) {
        low = lower_kink(&act), high = upper_kink(&act);
    }
};

/* The sigmoid and its derivative, from an exponential that cannot overflow. */
struct logistic {
    float value, slope;

    DEVICE logistic(float x) {
        float e = fast_exp2(-1.44269504F * fabsf(x)), r = fast_reciprocal(1 + e);
        value = x < 0 ? e * r : r, slope = e * r * r;
    }
};

/* Beyond this, every gate is flat. Limiting x to it keeps its powers finite. */
DEVICE float within_reach(float x) {
    return clamp_keeping_nan(x, -30, 20);
}

DEVICE float gelu_tanh_derivative(float x) {
    const float linear = 1.595769122F, cubic = 7.135481627e-2F;
    logistic gate(x * fmaf(x * x, cubic, linear));
    return fmaf(x * gate.slope, fmaf(x * x, 3 * cubic, linear), gate.value);
}

/* The gate is n / (n + 2), with n = e * (e + 2). */
DEVICE float mish_derivative(float x) {
    float e = expf(x), n = e * (e + 2), r = fast_reciprocal(n + 2);
    return fmaf(4 * x * r, e * (e + 1) * r, n * r);
}

template <ops_activation KIND>
DEVICE float chain_as(const device_derivative &act, float x, float dy) {
    switch (KIND) {
    case OPS_ACT_LEAKY_RELU: return x > 0 ? dy : dy * act.slope;
    case OPS_ACT_SIGMOID: return dy * logistic(x).slope;
    case OPS_ACT_TANH: return dy * (4 * logistic(2 * x).slope);
    case OPS_ACT_SILU: return dy * fmaf(x, logistic(x).slope, logistic(x).value);
    case OPS_ACT_HARD_SWISH: return dy * (x <= -3 ? 0 : x >= 3 ? 1 : fmaf(x, 1.0F / 3, 0.5F));
    case OPS_ACT_GELU:
        return dy * fmaf(0.398942280F * x, fast_exp2(-0.721347520F * x * x),
                         fmaf(0.5F, erff(x * 0.707106781F), 0.5F));
    case OPS_ACT_GELU_TANH: return dy * gelu_tanh_derivative(within_reach(x));
    case OPS_ACT_ELU: return x > 0 ? dy : dy * (act.elu_alpha * expf(x));
    case OPS_ACT_HARD_SIGMOID: {
        float line = fmaf(act.gate_slope, x, act.gate_offset);
        return line <= 0 || line >= 1 ? 0 : dy * act.gate_slope;
    }
    case OPS_ACT_SOFTPLUS: return dy * fast_reciprocal(1 + expf(-act.softplus_beta * x));
    case OPS_ACT_MISH: return dy * mish_derivative(within_reach(x));
    case OPS_ACT_ERF: return dy * (1.128379167F * expf(-x * x));
    case OPS_ACT_EXP: return dy * expf(x);
    case OPS_ACT_LOG: return dy / x;
    case OPS_ACT_SQRT: return dy * (0.5F * rsqrtf(x));
    default: return x <= act.low || x >= act.high ? 0 : dy;
    }
}

/* For any activation that can be fused. It is a call, so that kernels stay small. */
static __device__ __noinline__ float chain_fused(const device_derivative &act, float x, float dy) {
    switch (act.kind) {
    case OPS_ACT_LEAKY_RELU: return chain_as<OPS_ACT_LEAKY_RELU>(act, x, dy);
    case OPS_ACT_SIGMOID: return chain_as<OPS_ACT_SIGMOID>(act, x, dy);
    case OPS_ACT_TANH: return chain_as<OPS_ACT_TANH>(act, x, dy);
    case OPS_ACT_SILU: return chain_as<OPS_ACT_SILU>(act, x, dy);
    case OPS_ACT_HARD_SWISH: return chain_as<OPS_ACT_HARD_SWISH>(act, x, dy);
    case OPS_ACT_GELU: return chain_as<OPS_ACT_GELU>(act, x, dy);
    case OPS_ACT_GELU_TANH: return chain_as<OPS_ACT_GELU_TANH>(act, x, dy);
    default: return chain_as<OPS_ACT_CLAMP>(act, x, dy);
    }
}

#endif
