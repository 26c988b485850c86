/* Softmax along one axis, with m the maximum along it:
 *
 *     y = exp(x - m) / sum(exp(x - m))          or, with `log`,
 *     y = x - m - log(sum(exp(x - m)))
 *
 * An element of -infinity has no weight. A row that holds NaN or +infinity, or only -infinity, is
 * all NaN, as in PyTorch.
 *
 * Shapes    x and y have one shape, with at least one axis. Any strides work.
 * Types     x and y have one of f32, f16 and bf16, computed in f32.
 * In place  x may be y.
 * Errors    OPS_INVALID_ARGUMENT for shapes that differ, an axis that x lacks, or operands that
 *           overlap; OPS_UNSUPPORTED for types that the device lacks. */
#ifndef OPS_SOFTMAX_H
#define OPS_SOFTMAX_H

#include <ops/call.h>

typedef struct ops_softmax_args {
    uint32_t size;
    ops_kind kind;
    ops_math math;
    int32_t reproducible;

    const ops_tensor *x, *y;
    int32_t axis; /* a negative one counts from the end */
    int32_t log;
} ops_softmax_args;

static inline ops_softmax_args ops_softmax_defaults(void) {
    static ops_softmax_args zeros;
    ops_softmax_args args = zeros;
    args.size = sizeof args;
    args.kind = OPS_KIND_SOFTMAX;
    args.axis = -1;
    return args;
}

OPS_API ops_status ops_softmax(ops_context *context, const ops_softmax_args *args);

#endif
