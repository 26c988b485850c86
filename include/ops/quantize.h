/* Between floats and quantized values, as in ONNX's QuantizeLinear and DequantizeLinear. In f32,
 *
 *     quantize     y = clamp(round_to_even(x / scale) + zero_point)
 *     dequantize   y = (x - zero_point) * scale
 *
 * NaN becomes the zero point. For FP8, x / scale + zero_point is rounded to y's type, and NaN
 * stays. Every device gives the same bits.
 *
 * Shapes    x and y have one shape, to which scale and zero_point broadcast as in NumPy. One of
 *           rank 1 lies along `axis`. With a group_size, so many neighbours along `axis` share a
 *           value: there, the size is x's over group_size, rounded up.
 * Types     The floats and the scales are f32, f16 or bf16. Quantized values are s8, u8, s4, u4 or
 *           e4m3, and to dequantize also s32. A zero point has their type, or to dequantize a float
 *           one; absent, it is 0.
 * Dynamic   With dynamic_scale in place of scale, each scale is an output, found from the elements
 *           that share it. So a shape of (m, 1) gives one for each row. With `low` the least of
 *           them and 0, `high` the greatest of them and 0, and y's type from min to max,
 *               without dynamic_zero_point   scale = max(-low, high) / max
 *               with it, of the same shape   scale = (high - low) / (max - min)
 *                                            zero_point = clamp(round_to_even(min - low / scale))
 *           A scale is rounded to its type before it is used, and if it would be 0 it is 1. NaN
 *           makes it NaN. Unsigned types need the zero point, and FP8 takes none.
 * Errors    OPS_INVALID_ARGUMENT for shapes or types that do not fit, or operands that overlap. */
#ifndef OPS_QUANTIZE_H
#define OPS_QUANTIZE_H

#include <ops/call.h>

typedef struct ops_quantize_args {
    uint32_t size;
    ops_kind kind;
    ops_math math;
    int32_t reproducible;

    const ops_tensor *x, *y;
    const ops_tensor *scale, *zero_point;
    const ops_tensor *dynamic_scale, *dynamic_zero_point;
    int32_t axis; /* negative ones count from the end */
    int32_t group_size;
    int32_t saturate; /* 0: values too large for FP8 become NaN, not +-448 */
    int32_t reserved; /* 0 */
} ops_quantize_args;

static inline ops_quantize_args ops_quantize_defaults(void) {
    static ops_quantize_args zeros;
    ops_quantize_args args = zeros;
    args.size = sizeof args;
    args.kind = OPS_KIND_QUANTIZE;
    args.axis = -1;
    args.saturate = 1;
    return args;
}

OPS_API ops_status ops_quantize(ops_context *context, const ops_quantize_args *args);

typedef struct ops_dequantize_args {
    uint32_t size;
    ops_kind kind;
    ops_math math;
    int32_t reproducible;

    const ops_tensor *x, *y;
    const ops_tensor *scale, *zero_point;
    int32_t axis;
    int32_t group_size;
} ops_dequantize_args;

static inline ops_dequantize_args ops_dequantize_defaults(void) {
    static ops_dequantize_args zeros;
    ops_dequantize_args args = zeros;
    args.size = sizeof args;
    args.kind = OPS_KIND_DEQUANTIZE;
    args.axis = -1;
    return args;
}

OPS_API ops_status ops_dequantize(ops_context *context, const ops_dequantize_args *args);

/* Quantizes float weights (..., k, n) for a weight-only GEMM. It fills the tensors that
 * ops_gemm_args has under the same names: b, of the weights' shape, and group_scale and the
 * optional b_zero_point, both (..., ceil(k / group_size), n). This is a dynamic ops_quantize()
 * along k. */
OPS_API ops_status ops_quantize_weights(ops_context *context, const ops_tensor *weights,
                                        int32_t group_size, const ops_tensor *b,
                                        const ops_tensor *group_scale,
                                        const ops_tensor *b_zero_point);

#endif
