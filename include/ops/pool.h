/* Pooling over one to three spatial axes: y[n, c, o] is the maximum or the average of a window of
 * x[n, c]. Along each axis the window holds the positions
 *
 *     o * stride + t * dilation - pad_before      for t below kernel, or, if adaptive,
 *     floor(o * in / out) up to ceil((o + 1) * in / out)
 *
 * Global pooling is adaptive pooling to a size of 1. Padding never wins a maximum. NaN does, and of
 * equal candidates the first in row-major order wins.
 *
 * Shapes    x (N, C, in...); y and indices (N, C, out...). If adaptive, y gives `out`. Else, with
 *           span = (kernel - 1) * dilation + 1,
 *               out = (in + pad_before + pad_after - span) / stride + 1
 *           ceil_mode rounds the quotient up, unless the added window would start past the input.
 *           Any strides work; channels-last is fastest.
 * Types     x and y have one of f32, f16, bf16, u8 and s8. indices is s64 or s32.
 * int8      x and y share their scale and zero point, and padding is the zero point. An average is
 *               clamp(round_to_even(sum(x - zero_point) / divisor) + zero_point)
 *           exactly. A window of more than 2^23 elements, whose sum could overflow, is refused.
 * In place  Never.
 * Errors    OPS_INVALID_ARGUMENT for shapes that do not fit, a window that holds only padding, or
 *           operands that overlap; OPS_UNSUPPORTED for types that the device lacks. */
#ifndef OPS_POOL_H
#define OPS_POOL_H

#include <ops/call.h>

typedef enum ops_pool_mode { OPS_POOL_MAX = 0, OPS_POOL_AVERAGE = 1 } ops_pool_mode;

/* How `indices` counts positions in x. None depends on x's strides. */
typedef enum ops_pool_indexing {
    OPS_INDEX_PLANE = 0,       /* row-major within x[n, c], as in PyTorch */
    OPS_INDEX_TENSOR = 1,      /* row-major within all of x, as in ONNX */
    OPS_INDEX_COLUMN_MAJOR = 2 /* that with the spatial axes reversed: ONNX's storage_order 1 */
} ops_pool_indexing;

typedef struct ops_pool_args {
    uint32_t size;
    ops_kind kind;
    ops_math math;
    int32_t reproducible;

    const ops_tensor *x, *y;
    const ops_tensor *indices;    /* optional output of max pooling: where each maximum is */
    const ops_tensor *zero_point; /* optional: a single element of x's type, if that has 8 bits */

    /* One entry for each spatial axis of x, in order; the rest are ignored, as are all of them and
     * ceil_mode if adaptive. */
    int64_t kernel[OPS_MAX_SPATIAL];
    int64_t stride[OPS_MAX_SPATIAL];   /* 1 by default, whatever the kernel */
    int64_t dilation[OPS_MAX_SPATIAL]; /* 1 is dense */
    int64_t pad_before[OPS_MAX_SPATIAL];
    int64_t pad_after[OPS_MAX_SPATIAL];

    ops_pool_mode mode;
    int32_t adaptive;
    int32_t ceil_mode;
    int32_t count_pad; /* 1: an average counts padding as zeros, but never ceil mode's overhang */
    int32_t divisor;   /* if not 0, an average divides by this instead of its count */
    ops_pool_indexing indexing;
} ops_pool_args;

static inline ops_pool_args ops_pool_defaults(void) {
    static ops_pool_args zeros;
    ops_pool_args args = zeros;
    args.size = sizeof args;
    args.kind = OPS_KIND_POOL;
    for (int axis = 0; axis < OPS_MAX_SPATIAL; axis++)
        args.kernel[axis] = args.stride[axis] = args.dilation[axis] = 1;
    return args;
}

OPS_API ops_status ops_pool(ops_context *context, const ops_pool_args *args);

/* Describes the y that a call needs, with x's type and layout and a null data pointer; if adaptive,
 * that of global pooling. args->y is ignored. The message of a failure is ops_last_error(NULL). */
OPS_API ops_status ops_pool_output(const ops_pool_args *args, ops_tensor *y);

#endif
