/* Reductions over any set of axes.
 *
 * Shapes    y has the rank of x. Each axis has x's size, or size 1 to be reduced.
 * Types     x f32, f16 or bf16. y too, or s32 or s64 for argmax and argmin. Sums are in f32 or
 *           better, and blocked.
 * Errors    OPS_INVALID_ARGUMENT for shapes that do not fit, operands that overlap, or an extreme
 *           of no elements; OPS_UNSUPPORTED for other types. */
#ifndef OPS_REDUCE_H
#define OPS_REDUCE_H

#include <ops/call.h>

/* A NaN counts as the extreme. argmax and argmin give the first extreme's position among the
 * reduced elements, in row-major order. */
typedef enum ops_reduce_fn {
    OPS_REDUCE_SUM = 0,
    OPS_REDUCE_MEAN = 1, /* of no elements: NaN */
    OPS_REDUCE_MIN = 2,
    OPS_REDUCE_MAX = 3,
    OPS_REDUCE_ARGMIN = 4,
    OPS_REDUCE_ARGMAX = 5
} ops_reduce_fn;

typedef struct ops_reduce_args {
    uint32_t size;
    ops_kind kind;
    ops_math math;
    int32_t reproducible;

    const ops_tensor *x, *y;
    ops_reduce_fn fn;
    int32_t reserved; /* 0 */
} ops_reduce_args;

static inline ops_reduce_args ops_reduce_defaults(void) {
    static ops_reduce_args zeros;
    ops_reduce_args args = zeros;
    args.size = sizeof args;
    args.kind = OPS_KIND_REDUCE;
    return args;
}

OPS_API ops_status ops_reduce(ops_context *context, const ops_reduce_args *args);

#endif
