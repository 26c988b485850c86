/* Operators that move elements or combine them one by one: copy, fill, gather and binary.
 *
 * Conversion rounds to even and keeps NaN. To an integer type it saturates, and NaN gives 0; to
 * bool, anything but zero is true.
 *
 * Errors    OPS_INVALID_ARGUMENT for shapes that do not fit or operands that overlap;
 *           OPS_UNSUPPORTED for other types than those named. */
#ifndef OPS_ELEMENTWISE_H
#define OPS_ELEMENTWISE_H

#include <ops/call.h>

/* y = x, from any type to any type; within one type every bit is kept. x broadcasts to y as in
 * NumPy. The strides of the two make it a transpose, a change of layout, a slice, a flip, or one
 * part of a concatenation or of a padded tensor. */
typedef struct ops_copy_args {
    uint32_t size;
    ops_kind kind;
    ops_math math;
    int32_t reproducible;

    const ops_tensor *x, *y;
} ops_copy_args;

static inline ops_copy_args ops_copy_defaults(void) {
    static ops_copy_args zeros;
    ops_copy_args args = zeros;
    args.size = sizeof args;
    args.kind = OPS_KIND_COPY;
    return args;
}

OPS_API ops_status ops_copy(ops_context *context, const ops_copy_args *args);

/* y = value, in any type. For a value that f32 lacks, broadcast a scalar with ops_copy(). */
typedef struct ops_fill_args {
    uint32_t size;
    ops_kind kind;
    ops_math math;
    int32_t reproducible;

    const ops_tensor *y;
    float value;
    int32_t reserved; /* 0 */
} ops_fill_args;

static inline ops_fill_args ops_fill_defaults(void) {
    static ops_fill_args zeros;
    ops_fill_args args = zeros;
    args.size = sizeof args;
    args.kind = OPS_KIND_FILL;
    return args;
}

OPS_API ops_status ops_fill(ops_context *context, const ops_fill_args *args);

/* y[i..., j..., k...] = x[i..., indices[j...], k...]: with axis 0, the rows of an embedding table.
 * A negative index counts from the end. One that lies outside x gives zeros.
 *
 * Shapes    y's is x's, with `axis` replaced by all the axes of indices.
 * Types     x and y any; indices s32 or s64. */
typedef struct ops_gather_args {
    uint32_t size;
    ops_kind kind;
    ops_math math;
    int32_t reproducible;

    const ops_tensor *x, *indices, *y;
    int32_t axis;     /* negative: from the end */
    int32_t reserved; /* 0 */
} ops_gather_args;

static inline ops_gather_args ops_gather_defaults(void) {
    static ops_gather_args zeros;
    ops_gather_args args = zeros;
    args.size = sizeof args;
    args.kind = OPS_KIND_GATHER;
    return args;
}

OPS_API ops_status ops_gather(ops_context *context, const ops_gather_args *args);

typedef enum ops_binary_fn {
    OPS_BINARY_ADD = 0,
    OPS_BINARY_SUB = 1,
    OPS_BINARY_MUL = 2,
    OPS_BINARY_DIV = 3,
    OPS_BINARY_MIN = 4, /* min and max give NaN if either argument is NaN */
    OPS_BINARY_MAX = 5,
    OPS_BINARY_POW = 6 /* as C's pow() */
} ops_binary_fn;

/* y = fn(a, b), computed in f32.
 *
 * Shapes    a and b broadcast to y as in NumPy.
 * Types     each f32, f16 or bf16.
 * In place  a, b or both may be y. */
typedef struct ops_binary_args {
    uint32_t size;
    ops_kind kind;
    ops_math math;
    int32_t reproducible;

    const ops_tensor *a, *b, *y;
    ops_binary_fn fn;
    int32_t reserved; /* 0 */
} ops_binary_args;

static inline ops_binary_args ops_binary_defaults(void) {
    static ops_binary_args zeros;
    ops_binary_args args = zeros;
    args.size = sizeof args;
    args.kind = OPS_KIND_BINARY;
    return args;
}

OPS_API ops_status ops_binary(ops_context *context, const ops_binary_args *args);

#endif
