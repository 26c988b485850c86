/* Pooling as solvers on every device see it. */
#ifndef OPS_POOL_POOL_H
#define OPS_POOL_POOL_H

#include "conv/conv.h"

#include <ops/pool.h>

enum { POOL_X, POOL_Y, POOL_INDICES, POOL_ZERO_POINT, POOL_OPERANDS };

/* Bounds a padded axis, and each of its other figures. */
#define MAX_POOL_AXIS ((int64_t)1 << 30)

typedef struct pool_axis {
    int64_t in, out, taps, stride, dilation, pad_before, pad_after;
    /* The windows vary, and `taps` only bounds them. An adaptive axis whose `out` divides its `in`
     * is described as a plain one. */
    bool adaptive;
} pool_axis;

/* Axes and strides are as in a convolution. Every window holds at least one element. */
typedef struct pool_problem {
    ops_dtype dtype, index_dtype; /* index_dtype is 0 without indices */
    ops_pool_mode mode;
    bool count_pad;
    int32_t divisor;
    int64_t batch, channels;
    pool_axis axis[AXES];
    image_strides x, y, indices;
    image_strides numbering; /* an index is the maximum's offset under these strides */
} pool_problem;

/* The part of a window that lies in the input: first, first + dilation, ... */
typedef struct pool_window {
    int64_t first, count;
    int64_t padded_count; /* with the padding, but without ceil mode's overhang */
} pool_window;

static inline pool_window window_of(const pool_axis *a, int64_t out) {
    if (a->adaptive) {
        int64_t first = out * a->in / a->out, count = ceil_div((out + 1) * a->in, a->out) - first;
        return (pool_window){first, count, count};
    }
    int64_t start = out * a->stride - a->pad_before;
    if (a->dilation == 1) {
        int64_t first = max64(start, 0);
        return (pool_window){first, min64(start + a->taps, a->in) - first,
                             min64(a->taps, a->in + a->pad_after - start)};
    }
    int64_t skipped = max64(ceil_div(-start, a->dilation), 0);
    return (pool_window){start + skipped * a->dilation,
                         min64(a->taps, ceil_div(a->in - start, a->dilation)) - skipped,
                         min64(a->taps, ceil_div(a->in + a->pad_after - start, a->dilation))};
}

static inline int64_t input_pixels(const pool_problem *p) {
    return p->axis[DEPTH].in * p->axis[HEIGHT].in * p->axis[WIDTH].in;
}

/* Whether each window is a whole plane, which is contiguous under these strides. */
static inline bool pools_whole_planes(const pool_problem *p, const image_strides *strides) {
    int64_t dense = 1;
    for (int axis = AXES - 1; axis >= 0; dense *= p->axis[axis--].in) {
        const pool_axis *a = &p->axis[axis];
        if (a->out > 1 || window_of(a, 0).count < a->in ||
            (a->in > 1 && strides->axis[axis] != dense))
            return false;
    }
    return true;
}

/* What one axis adds to the divisor of an average. */
static inline float counted(const pool_problem *p, pool_window w) {
    return p->divisor ? 1 : (float)(p->count_pad ? w.padded_count : w.count);
}

/* The divisor of an average that has one window. */
static inline float global_divisor(const pool_problem *p) {
    float divisor = p->divisor ? (float)p->divisor : 1;
    for (int axis = 0; axis < AXES; axis++)
        divisor *= counted(p, window_of(&p->axis[axis], 0));
    return divisor;
}

/* For taking apart the number of a tile. */
static inline int64_t take_digit(int64_t *number, int64_t base) {
    int64_t digit = *number % base;
    *number /= base;
    return digit;
}

/* The size of an output axis that is not adaptive. */
ops_status pool_output_size(const ops_pool_args *args, int axis, int64_t in, int64_t *out);

/* Checks all but the types of x and y, which messages call by these names. */
ops_status analyze_windows(const ops_pool_args *args, const char *x_name, const char *y_name,
                           pool_problem *p);

/* Sets the numbering, and returns how many positions it counts. */
int64_t number_positions(pool_problem *p, ops_pool_indexing indexing);

image_strides pool_strides_of(const ops_tensor *t);

/* A sum of bytes up to this, divided in f32 and rounded to an integer, is rounded exactly: its
 * quotient is a tie or at least 1 / (2 * divisor) from one, which is more than f32's error. */
enum { EXACT_BYTE_SUM = (1 << 23) - 1 };

static inline bool is_byte_type(ops_dtype dtype) {
    return dtype == OPS_U8 || dtype == OPS_S8;
}

ops_status check_pool_types(const void *args);

extern const solver_list pool_cpu_solvers, pool_cuda_solvers;
extern const struct case_syntax pool_syntax;
extern const struct reference pool_reference;

#endif
