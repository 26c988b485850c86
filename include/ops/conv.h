/* Convolution over one to three spatial axes, as in PyTorch (the filter is not flipped):
 *
 *     y[n, k, o] = epilogue(sum over c, t of x[n, c, o * stride + t * dilation - pad] * w[k, c, t])
 *
 * where c runs over the input channels of k's group, and x is zero outside its bounds. A transposed
 * convolution adds x[n, c, i] * w[c, k, t] to the sum at o = i * stride + t * dilation - pad.
 *
 * Shapes    x (N, C, in...), y (N, K, out...), w (K, C / groups, kernel...) or, transposed,
 *           (C, K / groups, kernel...). scale and bias are (K); residual broadcasts to y.
 *           With span = (kernel - 1) * dilation + 1 and pads = pad_before + pad_after,
 *               out = (in + pads - span) / stride + 1
 *               out = (in - 1) * stride + span - pads + output_pad      if transposed
 *           Any strides work; channels-last is fastest.
 * Types     The float and int8 ones of ops/gemm.h, with x for a and w for b.
 * int8      The sum of (x - x_zero_point) * (w - w_zero_point) is exact, and padding is the zero
 *           point. x_scale and x_zero_point are single elements; w_zero_point broadcasts to (K).
 *           A filter whose sum could overflow s32 is refused, as in GEMM.
 * In place  residual may be y.
 * Errors    OPS_INVALID_ARGUMENT for shapes that do not fit, a filter larger than the padded
 *           input, or operands that overlap; OPS_UNSUPPORTED for types that the device lacks,
 *           or too deep a sum. */
#ifndef OPS_CONV_H
#define OPS_CONV_H

#include <ops/call.h>
#include <ops/epilogue.h>

typedef struct ops_conv_args {
    uint32_t size;
    ops_kind kind;
    ops_math math;
    int32_t reproducible;

    const ops_tensor *x, *w, *y;
    const ops_packed *packed; /* from ops_pack(); stands for w, which may then be null */

    /* One entry for each spatial axis of x, in order; the rest are ignored. */
    int64_t stride[OPS_MAX_SPATIAL];
    int64_t dilation[OPS_MAX_SPATIAL];   /* 1 is dense */
    int64_t pad_before[OPS_MAX_SPATIAL]; /* a negative pad crops */
    int64_t pad_after[OPS_MAX_SPATIAL];
    int64_t output_pad[OPS_MAX_SPATIAL]; /* transposed only; below the stride or the dilation */
    int64_t groups;
    int32_t transposed;

    /* The epilogue: see ops/epilogue.h. */
    float alpha, beta;
    ops_residual_mode residual_mode;
    ops_activation act;
    float clamp_min, clamp_max, slope;
    const ops_tensor *scale, *bias, *residual;

    /* int8 products; all are optional. */
    const ops_tensor *x_scale, *x_zero_point, *w_zero_point;
    const ops_tensor *y_scale, *y_zero_point, *residual_scale, *residual_zero_point;
} ops_conv_args;

static inline ops_conv_args ops_conv_defaults(void) {
    static ops_conv_args zeros;
    ops_conv_args args = zeros;
    args.size = sizeof args;
    args.kind = OPS_KIND_CONV;
    for (int axis = 0; axis < OPS_MAX_SPATIAL; axis++)
        args.stride[axis] = args.dilation[axis] = 1;
    args.groups = 1;
    args.alpha = 1;
    args.clamp_max = 6;
    args.slope = 0.01F;
    return args;
}

OPS_API ops_status ops_conv(ops_context *context, const ops_conv_args *args);

/* Describes the y that a call needs, with x's type and layout and a null data pointer. args->y is
 * ignored. The message of a failure is ops_last_error(NULL). */
OPS_API ops_status ops_conv_output(const ops_conv_args *args, ops_tensor *y);

#endif
