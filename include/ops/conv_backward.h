/* The gradients of the convolution y = conv(x, w) + bias of ops/conv.h, given dy. With
 * i = o * stride + t * dilation - pad,
 *
 *     dx[n, c, i] = sum over k, and over o and t that give i, of dy[n, k, o] * w[k, c, t]
 *     dw[k, c, t] = sum over n, o of dy[n, k, o] * x[n, c, i]
 *     dbias[k]    = sum over n, o of dy[n, k, o]
 *
 * where c and k are of one group, and x is zero outside its bounds. For a transposed convolution,
 * i and o change places and the weights are w[c, k, t]. An empty sum, as at batch 0, is zero. Every
 * run of a call on one context gives the same bits.
 *
 * Shapes    Each gradient has the shape of its tensor, and stride to transposed are those of the
 *           forward call. Any strides work; channels-last is fastest.
 * Types     The two factors have one type: f32, f16 or bf16. Each gradient may be any of the three.
 *           Sums are f32, and are rounded once. The reference takes any mix of float types.
 * In place  Nothing. With `accumulate`, the gradients are added to what their tensors hold.
 * Errors    OPS_INVALID_ARGUMENT for shapes that do not fit, a filter larger than the padded
 *           input, or operands that overlap; OPS_UNSUPPORTED for types that the device lacks. */
#ifndef OPS_CONV_BACKWARD_H
#define OPS_CONV_BACKWARD_H

#include <ops/conv.h>

typedef struct ops_conv_backward_data_args {
    uint32_t size;
    ops_kind kind;
    ops_math math;
    int32_t reproducible;

    const ops_tensor *dy, *w, *dx;
    const ops_packed *packed; /* from ops_pack() of this kind of call; w may then be null */

    int64_t stride[OPS_MAX_SPATIAL];
    int64_t dilation[OPS_MAX_SPATIAL];
    int64_t pad_before[OPS_MAX_SPATIAL];
    int64_t pad_after[OPS_MAX_SPATIAL];
    int64_t output_pad[OPS_MAX_SPATIAL];
    int64_t groups;
    int32_t transposed;
    int32_t accumulate;
} ops_conv_backward_data_args;

static inline ops_conv_backward_data_args ops_conv_backward_data_defaults(void) {
    static ops_conv_backward_data_args zeros;
    ops_conv_backward_data_args args = zeros;
    args.size = sizeof args;
    args.kind = OPS_KIND_CONV_BACKWARD_DATA;
    for (int axis = 0; axis < OPS_MAX_SPATIAL; axis++)
        args.stride[axis] = args.dilation[axis] = 1;
    args.groups = 1;
    return args;
}

OPS_API ops_status ops_conv_backward_data(ops_context *context,
                                          const ops_conv_backward_data_args *args);

typedef struct ops_conv_backward_weights_args {
    uint32_t size;
    ops_kind kind;
    ops_math math;
    int32_t reproducible; /* the sums run over the batch, so here they depend on its size */

    const ops_tensor *dy, *x;
    /* One may be null. Without dw, x must be null too, and stride to transposed are ignored. */
    const ops_tensor *dw, *dbias;

    int64_t stride[OPS_MAX_SPATIAL];
    int64_t dilation[OPS_MAX_SPATIAL];
    int64_t pad_before[OPS_MAX_SPATIAL];
    int64_t pad_after[OPS_MAX_SPATIAL];
    int64_t output_pad[OPS_MAX_SPATIAL];
    int64_t groups;
    int32_t transposed;
    int32_t accumulate;
} ops_conv_backward_weights_args;

static inline ops_conv_backward_weights_args ops_conv_backward_weights_defaults(void) {
    static ops_conv_backward_weights_args zeros;
    ops_conv_backward_weights_args args = zeros;
    args.size = sizeof args;
    args.kind = OPS_KIND_CONV_BACKWARD_WEIGHTS;
    for (int axis = 0; axis < OPS_MAX_SPATIAL; axis++)
        args.stride[axis] = args.dilation[axis] = 1;
    args.groups = 1;
    return args;
}

OPS_API ops_status ops_conv_backward_weights(ops_context *context,
                                             const ops_conv_backward_weights_args *args);

#endif
