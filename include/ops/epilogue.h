/* The epilogue that GEMM and convolution apply to each sum of products, in f32:
 *
 *     y = act(alpha * scale * sum + bias + beta * y + residual)
 *
 * `scale`, `bias` and `residual` are optional tensors. beta = 0 never reads y, and alpha = 0 never
 * reads the factors. The residual may be y itself, with the same strides.
 *
 * An int8 or FP8 product has more optional operands. An absent scale is 1, and an absent zero point
 * 0. Scales have float types, and a zero point has the type of its tensor. With x for GEMM's a,
 *
 *     r = residual_scale * (residual - residual_zero_point)
 *     v = act(alpha * x_scale * scale * (sum + s32 bias) + float bias + beta * y + r)
 *     y = clamp(round_to_even(v / y_scale) + y_zero_point)
 *
 * - `scale` is the place for the weights' scales: one for each output channel, or one for all.
 * - `bias` is a float, or with int8 an s32 in the units of the sum, as in ONNX. Adding that one
 *   wraps modulo 2^32.
 * - A float y is v. An s32 y is the exact sum + bias, and takes no other part of the epilogue.
 * - A u8 or s8 y is requantized, and NaN becomes its zero point. An FP8 y is v / y_scale, rounded
 *   and saturated. Both need beta = 0. The division may be a product with the reciprocal.
 * - Only a y or a residual of 8 bits has a scale or a zero point, and each is a single element. */
#ifndef OPS_EPILOGUE_H
#define OPS_EPILOGUE_H

/* Every activation keeps NaN. */
typedef enum ops_activation {
    OPS_ACT_NONE = 0,
    OPS_ACT_RELU = 1,       /* max(x, 0) */
    OPS_ACT_CLAMP = 2,      /* min(max(x, clamp_min), clamp_max); ReLU6 by default */
    OPS_ACT_LEAKY_RELU = 3, /* x > 0 ? x : slope * x */
    OPS_ACT_SIGMOID = 4,    /* 1 / (1 + exp(-x)) */
    OPS_ACT_TANH = 5,
    OPS_ACT_SILU = 6,       /* x * sigmoid(x) */
    OPS_ACT_HARD_SWISH = 7, /* x * clamp(x / 6 + 1 / 2, 0, 1) */
    OPS_ACT_GELU = 8,       /* x * (1 + erf(x / sqrt 2)) / 2 */
    OPS_ACT_GELU_TANH = 9,  /* x * (1 + tanh(sqrt(2 / pi) * (x + 0.044715 x^3))) / 2 */

    /* These cannot be fused: only ops_act() takes them. */
    OPS_ACT_PRELU = 10,        /* x > 0 ? x : slopes * x */
    OPS_ACT_ELU = 11,          /* x > 0 ? x : elu_alpha * (exp(x) - 1) */
    OPS_ACT_HARD_SIGMOID = 12, /* clamp(gate_slope * x + gate_offset, 0, 1) */
    OPS_ACT_SOFTPLUS = 13,     /* log(1 + exp(softplus_beta * x)) / softplus_beta */
    OPS_ACT_MISH = 14,         /* x * tanh(log(1 + exp(x))) */
    OPS_ACT_ERF = 15,
    OPS_ACT_EXP = 16,
    OPS_ACT_LOG = 17,
    OPS_ACT_SQRT = 18
} ops_activation;

typedef enum ops_residual_mode {
    OPS_RESIDUAL_ADD = 0,       /* act(... + residual), as in ResNet */
    OPS_RESIDUAL_ADD_AFTER = 1, /* act(...) + residual, as in YOLO */
    OPS_RESIDUAL_MUL_AFTER = 2  /* act(...) * residual, as in SwiGLU */
} ops_residual_mode;

#endif
