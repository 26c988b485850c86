/* Activations and the fused epilogue in device code. */
#ifndef OPS_CUDA_EPILOGUE_CUH
#define OPS_CUDA_EPILOGUE_CUH

#include "cuda/types.cuh"

#include <type_traits>

extern "C" {
#include "act/epilogue.h"
}

DEVICE float clamp_keeping_nan(float x, float low, float high) {
    asm("max.NaN.f32 %0, %0, %1;" : "+f"(x) : "f"(low));
    asm("min.NaN.f32 %0, %0, %1;" : "+f"(x) : "f"(high));
    return x;
}

/* Rounding keeps order, so clamping may follow it, two values at a time. */
template <typename T>
DEVICE uint32_t clamp_pair(uint32_t pair, uint32_t low, uint32_t high) {
    if constexpr (std::is_same_v<T, half>)
        asm("{ .reg .b32 t; max.NaN.f16x2 t, %0, %1; min.NaN.f16x2 %0, t, %2; }"
            : "+r"(pair)
            : "r"(low), "r"(high));
    else
        asm("{ .reg .b32 t; max.NaN.bf16x2 t, %0, %1; min.NaN.bf16x2 %0, t, %2; }"
            : "+r"(pair)
            : "r"(low), "r"(high));
    return pair;
}

DEVICE float fast_exp2(float x) {
    asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
}

DEVICE float fast_reciprocal(float x) {
    asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
}

/* These meet the bounds of strict math too. */
template <ops_activation KIND, bool OF_SUM = false>
DEVICE float activate_as(const activation &act, float x) {
    switch (KIND) {
    case OPS_ACT_LEAKY_RELU: return x > 0 ? x : act.slope * x;
    case OPS_ACT_SIGMOID: return fast_reciprocal(1 + expf(-x));
    case OPS_ACT_TANH: return tanhf(x);
    case OPS_ACT_SILU:
        return x * fast_reciprocal(1 + (OF_SUM ? fast_exp2(x * -1.442695041F) : expf(-x)));
    case OPS_ACT_HARD_SWISH: return x * __saturatef((x + 3) * (1.0F / 6));
    case OPS_ACT_GELU: return x * fmaf(0.5F, erff(x * 0.707106781F), 0.5F);
    case OPS_ACT_GELU_TANH: /* x * sigmoid(2u), with -2u in base 2 */
        return x * fast_reciprocal(1 + fast_exp2(x * fmaf(x * x, -0.1029432396F, -2.302208198F)));
    default: return clamp_keeping_nan(x, act.low, act.high);
    }
}

/* One branch for all N values. */
template <bool OF_SUM = false, int N>
DEVICE void activate(const activation &act, float (&x)[N]) {
#define ACTIVATE_ALL(kind)                                                                         \
    case kind:                                                                                     \
        UNROLLED_FOR (i, N)                                                                        \
            x[i] = activate_as<kind, OF_SUM>(act, x[i]);                                           \
        break
    switch (act.kind <= OPS_ACT_CLAMP ? OPS_ACT_CLAMP : act.kind) {
        ACTIVATE_ALL(OPS_ACT_CLAMP);
        ACTIVATE_ALL(OPS_ACT_LEAKY_RELU);
        ACTIVATE_ALL(OPS_ACT_SIGMOID);
        ACTIVATE_ALL(OPS_ACT_TANH);
        ACTIVATE_ALL(OPS_ACT_SILU);
        ACTIVATE_ALL(OPS_ACT_HARD_SWISH);
        ACTIVATE_ALL(OPS_ACT_GELU);
        ACTIVATE_ALL(OPS_ACT_GELU_TANH);
    default: break;
    }
#undef ACTIVATE_ALL
}

/* For sums of products. Their own rounding error exceeds what the fast exponential adds to SiLU. */
template <int N>
DEVICE void activate_sums(const activation &act, float (&x)[N]) {
    activate<true>(act, x);
}

/* An epilogue with its tensors; absent ones are null. */
struct device_epilogue : epilogue {
    const void *scale, *bias, *residual;
    void *y;
};

inline device_epilogue bind_epilogue(const epilogue &e, const launch *l) {
    return {e, l->data[PRODUCT_SCALE], l->data[PRODUCT_BIAS], l->data[PRODUCT_RESIDUAL],
            l->data[PRODUCT_Y]};
}

/* Where one output's operands are, in elements. */
struct epilogue_offsets {
    int64_t scale, bias, residual, y;
};

/* The whole epilogue for one sum, in any types. */
DEVICE void finish_element(const device_epilogue &e, float sum, const epilogue_offsets &at) {
    float y[1] = {e.alpha * sum};
    float residual =
        e.residual ? load_float(e.dtype[PRODUCT_RESIDUAL], e.residual, at.residual) : 0;
    if (e.scale)
        y[0] *= load_float(e.dtype[PRODUCT_SCALE], e.scale, at.scale);
    if (e.bias)
        y[0] += load_float(e.dtype[PRODUCT_BIAS], e.bias, at.bias);
    if (e.beta != 0)
        y[0] += e.beta * load_float(e.dtype[PRODUCT_Y], e.y, at.y);
    if (e.residual_mode == OPS_RESIDUAL_ADD)
        y[0] += residual;
    activate_sums(e.act, y);
    if (e.residual_mode == OPS_RESIDUAL_ADD_AFTER)
        y[0] += residual;
    if (e.residual_mode == OPS_RESIDUAL_MUL_AFTER)
        y[0] *= residual;
    store_float(e.dtype[PRODUCT_Y], e.y, at.y, y[0]);
}

#endif
