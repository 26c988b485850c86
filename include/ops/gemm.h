/* Batched matrix product: y[..., i, j] = epilogue(sum over p of a[..., i, p] * b[..., p, j]).
 *
 * Shapes    a (..., m, k), b (..., k, n), y (..., m, n). The batch axes of a and b, and all axes
 *           of scale, bias and residual, broadcast to y as in NumPy: a bias of shape (n) is per
 *           column, one of (m, 1) per row. A transpose is a choice of strides.
 * Types     a and b have one type. CPU: f32. CUDA: f32, f16 or bf16, and each other operand any
 *           of the three. The reference takes any mix of float types.
 * In place  residual may be y.
 * Errors    OPS_INVALID_ARGUMENT for shapes that do not fit or operands that overlap;
 *           OPS_UNSUPPORTED for types that the device lacks. */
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
    const ops_packed *packed; /* from ops_pack(); stands for b, which may then be null */

    /* The epilogue: see ops/epilogue.h. */
    const ops_tensor *scale, *bias, *residual;
    float alpha, beta;
    ops_residual_mode residual_mode;
    ops_activation act;
    float clamp_min, clamp_max, slope;
    int32_t reserved; /* 0 */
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
