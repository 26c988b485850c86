/* The gradient of pooling. Each dy[n, c, o] goes to the element of its window that was the maximum,
 * or, divided as the average was, to every element of it. An element of no window gets 0.
 *
 * A maximum needs either the forward call's x, in which it is found again, or its indices. An index
 * that names no element of its window is ignored. An average needs neither, and ignores x.
 *
 * Shapes    dx has the shape of the forward x, and dy that of y. Any strides work.
 * Types     x, dy and dx have one of f32, f16 and bf16, summed in f32. indices is s64 or s32.
 * In place  Never.
 * Errors    Those of ops_pool(), and OPS_INVALID_ARGUMENT for a maximum with both x and indices, or
 *           with neither. */
#ifndef OPS_POOL_BACKWARD_H
#define OPS_POOL_BACKWARD_H

#include <ops/pool.h>

/* Members with the names of ops_pool_args' have the values of the forward call. */
typedef struct ops_pool_backward_args {
    uint32_t size;
    ops_kind kind;
    ops_math math;
    int32_t reproducible;

    const ops_tensor *x, *indices, *dy;
    const ops_tensor *dx;

    int64_t kernel[OPS_MAX_SPATIAL];
    int64_t stride[OPS_MAX_SPATIAL];
    int64_t dilation[OPS_MAX_SPATIAL];
    int64_t pad_before[OPS_MAX_SPATIAL];
    int64_t pad_after[OPS_MAX_SPATIAL];

    ops_pool_mode mode;
    int32_t adaptive;
    int32_t ceil_mode;
    int32_t count_pad;
    int32_t divisor;
    ops_pool_indexing indexing;
    int32_t accumulate; /* 1: the gradient is added to what dx holds */
    int32_t reserved;   /* 0 */
} ops_pool_backward_args;

static inline ops_pool_backward_args ops_pool_backward_defaults(void) {
    static ops_pool_backward_args zeros;
    ops_pool_backward_args args = zeros;
    args.size = sizeof args;
    args.kind = OPS_KIND_POOL_BACKWARD;
    for (int axis = 0; axis < OPS_MAX_SPATIAL; axis++)
        args.kernel[axis] = args.stride[axis] = args.dilation[axis] = 1;
    return args;
}

OPS_API ops_status ops_pool_backward(ops_context *context, const ops_pool_backward_args *args);

#endif
