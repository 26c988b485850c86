/* The gradient of softmax, from its output y, with sums along the axis:
 *
 *     dx = y * (dy - sum(dy * y))               or, with `log`,
 *     dx = dy - exp(y) * sum(dy)
 *
 * Shapes    y, dy and dx have one shape, with at least one axis. Any strides work.
 * Types     All have one of f32, f16 and bf16, computed in f32.
 * In place  dy may be dx.
 * Errors    Those of ops_softmax(). */
#ifndef OPS_SOFTMAX_BACKWARD_H
#define OPS_SOFTMAX_BACKWARD_H

#include <ops/softmax.h>

typedef struct ops_softmax_backward_args {
    uint32_t size;
    ops_kind kind;
    ops_math math;
    int32_t reproducible;

    const ops_tensor *y, *dy;
    const ops_tensor *dx;

    int32_t axis; /* a negative one counts from the end */
    int32_t log;
    int32_t accumulate; /* 1: the gradient is added to what dx holds */
    int32_t reserved;   /* 0 */
} ops_softmax_backward_args;

static inline ops_softmax_backward_args ops_softmax_backward_defaults(void) {
    static ops_softmax_backward_args zeros;
    ops_softmax_backward_args args = zeros;
    args.size = sizeof args;
    args.kind = OPS_KIND_SOFTMAX_BACKWARD;
    args.axis = -1;
    return args;
}

OPS_API ops_status ops_softmax_backward(ops_context *context,
                                        const ops_softmax_backward_args *args);

#endif
