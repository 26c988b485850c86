/* Pooling's gradient as solvers on every device see it. */
#ifndef OPS_POOL_BACKWARD_INTERNAL_H
#define OPS_POOL_BACKWARD_INTERNAL_H

#include "pool/pool.h"

#include <ops/pool_backward.h>

enum { DPOOL_DY, DPOOL_X, DPOOL_INDICES, DPOOL_DX, DPOOL_OPERANDS };

typedef struct pool_backward_problem {
    pool_problem pool; /* its y is dy */
    image_strides dx;
    bool accumulate;
} pool_backward_problem;

/* The most positions from a window's first element to its last. */
static inline int64_t extent_of(const pool_axis *a) {
    return min64((a->taps - 1) * a->dilation + 1, a->in);
}

/* The most windows that meet so many neighbouring pixels. */
static inline int64_t windows_meeting(const pool_axis *a, int64_t pixels) {
    return min64(a->adaptive ? ceil_div(pixels * a->out, a->in) + 1
                             : (pixels - 1 + (a->taps - 1) * a->dilation) / a->stride + 1,
                 a->out);
}

/* The windows that may hold an input position: all do, unless their dilation steps over it. */
static inline range windows_over(const pool_axis *a, int64_t in) {
    int64_t first, last;
    if (a->adaptive) {
        first = in * a->out / a->in, last = ((in + 1) * a->out - 1) / a->in;
    } else {
        int64_t padded = in + a->pad_before;
        first = max64(ceil_div(padded - (a->taps - 1) * a->dilation, a->stride), 0);
        last = min64(padded / a->stride, a->out - 1);
    }
    return (range){first, max64(last - first + 1, 0)};
}

/* Copies the members that the two argument structs share, in either direction. */
#define COPY_POOL_OPTIONS(to, from)                                                                \
    do {                                                                                           \
        for (int i = 0; i < OPS_MAX_SPATIAL; i++) {                                                \
            (to)->kernel[i] = (from)->kernel[i], (to)->stride[i] = (from)->stride[i];              \
            (to)->dilation[i] = (from)->dilation[i];                                               \
            (to)->pad_before[i] = (from)->pad_before[i],                                           \
            (to)->pad_after[i] = (from)->pad_after[i];                                             \
        }                                                                                          \
        (to)->mode = (from)->mode, (to)->adaptive = (from)->adaptive;                              \
        (to)->ceil_mode = (from)->ceil_mode, (to)->count_pad = (from)->count_pad;                  \
        (to)->divisor = (from)->divisor, (to)->indexing = (from)->indexing;                        \
    } while (0)

/* The forward call, with dx and dy in the places of x and y. */
ops_pool_args pool_forward_of(const ops_pool_backward_args *args);

extern const solver_list pool_backward_cpu_solvers, pool_backward_cuda_solvers;
extern const struct case_syntax pool_backward_syntax;
extern const struct reference pool_backward_reference;

#endif
