/* Batched matrix product: y[..., i, j] = epilogue(sum over p of a[..., i, p] * b[..., p, j]).
 *
 * Shapes    a (..., m, k), b (..., k, n), y (..., m, n). The batch axes of a and b, and all axes
 *           of scale, bias and residual, broadcast to y as in NumPy: a bias of shape (n) is per
 *           column, one of (m, 1) per row. A transpose is a choice of strides.
 * Types     "float" is f32, f16 or bf16; the reference also takes f64.
 *
 *                         a        b                  bias         residual        y
 *           float         float    float              float        float           float
 *           int8          u8, s8   s8, u8             s32, float   u8, s8, float   also s32
 *           weight-only   float    s8, u8, s4, u4,    float        float           float
 *                                  f16, bf16
 *           FP8           e4m3     e4m3               float        float           also e4m3
 *
 *           On CUDA, an f32 b needs an f32 a. FP8 needs a GPU that has it.
 * int8      The sum of (a - a_zero_point) * (b - b_zero_point) is exact. a_scale and a_zero_point
 *           broadcast to (..., m, 1), and b_zero_point to (..., 1, n). A k at which the sum could
 *           overflow s32 is refused: above 65793 for u8 times s8, 33025 if both have zero points.
 * FP8       Takes a_scale as int8 does, and no zero points.
 * Weight-only
 *           With g = p / group_size, rounded down, the weight that stands for b[..., p, j] is
 *               (b[..., p, j] - b_zero_point[..., g, j]) * group_scale[..., g, j]
 *           Both broadcast to (..., ceil(k / group_size), n). b_zero_point has b's type, or a float
 *           one. Without group_scale, all of k is one group. Weights that are stored n x k, as in
 *           ONNX's MatMulNBits, are ops_tensor_transposed(), and so are their scales.
 * In place  residual may be y.
 * Errors    OPS_INVALID_ARGUMENT for shapes that do not fit or operands that overlap;
 *           OPS_UNSUPPORTED for types that the device lacks, or too deep a sum. */
#ifndef OPS_GEMM_H
#define OPS_GEMM_H

#include <ops/call.h>
#include <ops/epilogue.h>

typedef struct ops_gemm_args {
    uint32_t size;
    ops_kind kind;
    ops_math math;
    int32_t reproducible;

    const ops_tensor *a, *b, *y;
    /* From ops_pack(). It stands for b, b_zero_point and group_scale, which may then be null. */
    const ops_packed *packed;

    /* The epilogue: see ops/epilogue.h. */
    const ops_tensor *scale, *bias, *residual;
    float alpha, beta;
    ops_residual_mode residual_mode;
    ops_activation act;
    float clamp_min, clamp_max, slope;

    /* Quantized products; all are optional. */
    int32_t group_size; /* positive if there is a group_scale, else 0 */
    const ops_tensor *a_scale, *a_zero_point, *b_zero_point, *group_scale;
    const ops_tensor *y_scale, *y_zero_point, *residual_scale, *residual_zero_point;
} ops_gemm_args;

static inline ops_gemm_args ops_gemm_defaults(void) {
    static ops_gemm_args zeros;
    ops_gemm_args args = zeros;
    args.size = sizeof args;
    args.kind = OPS_KIND_GEMM;
    args.alpha = 1;
    args.clamp_max = 6;
    args.slope = 0.01F;
    return args;
}

OPS_API ops_status ops_gemm(ops_context *context, const ops_gemm_args *args);

#endif
