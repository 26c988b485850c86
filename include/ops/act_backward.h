/* The gradients of an activation:
 *
 *     dx = dy * act'(x),        dslopes = the sum of dy * min(x, 0) over the elements of each slope
 *
 * At a kink the derivative is that of the flat side, and leaky ReLU's at 0 is its slope, as in
 * PyTorch. Where ReLU, clamp or hard sigmoid is flat, dx is 0 whatever dy is.
 *
 * The call takes either the forward x or the forward y. y serves where it determines the
 * derivative, so an activation that ran in place or fused needs no x: for none, ReLU, clamp,
 * sigmoid, tanh, hard sigmoid, exp and sqrt, and for leaky ReLU and ELU unless their parameter is
 * negative. dx and dslopes are optional.
 *
 * Shapes    x, y, dy and dx have one shape. slopes broadcasts to it, and dslopes has the shape of
 *           slopes. Any strides work.
 * Types     All have one of f32, f16 and bf16, computed in f32; dslopes may also be f32.
 * In place  dy may be dx.
 * Errors    Those of ops_act(), and OPS_INVALID_ARGUMENT for both x and y, for neither, or for a y
 *           that does not determine the derivative. */
#ifndef OPS_ACT_BACKWARD_H
#define OPS_ACT_BACKWARD_H

#include <ops/act.h>

/* Members with the names of ops_act_args' have the values of the forward call. */
typedef struct ops_act_backward_args {
    uint32_t size;
    ops_kind kind;
    ops_math math;
    int32_t reproducible;

    const ops_tensor *x, *y, *slopes, *dy;
    const ops_tensor *dx, *dslopes;

    ops_activation act;
    float clamp_min, clamp_max, slope;
    float elu_alpha;
    float gate_slope, gate_offset;
    float softplus_beta;
    int32_t accumulate; /* 1: the gradients are added to what dx and dslopes hold */
    int32_t reserved;   /* 0 */
} ops_act_backward_args;

static inline ops_act_backward_args ops_act_backward_defaults(void) {
    static ops_act_backward_args zeros;
    ops_act_backward_args args = zeros;
    args.size = sizeof args;
    args.kind = OPS_KIND_ACT_BACKWARD;
    args.clamp_max = 6;
    args.slope = 0.01F;
    args.elu_alpha = args.softplus_beta = 1;
    args.gate_slope = 1.0F / 6;
    args.gate_offset = 0.5F;
    return args;
}

OPS_API ops_status ops_act_backward(ops_context *context, const ops_act_backward_args *args);

#endif
