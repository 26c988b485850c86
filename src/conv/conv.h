/* A convolution as solvers on every device see it. */
#ifndef OPS_CONV_CONV_H
#define OPS_CONV_CONV_H

#include "act/epilogue.h"
#include "core/solver.h"

/* Every problem has three spatial axes; missing ones come first, with size 1. */
enum { DEPTH, HEIGHT, WIDTH, AXES };

typedef struct conv_axis {
    int64_t in, out, taps, stride, dilation, pad; /* pad: before; it may be negative */
} conv_axis;

/* In elements; 0 along a broadcast axis. Where an axis has size 1, its stride is 0, except that a
 * single channel has stride 1. */
typedef struct image_strides {
    int64_t image, channel, axis[AXES];
} image_strides;

/* The same for the weights, whichever way round they are stored. */
typedef struct filter_strides {
    int64_t group, filter, channel, axis[AXES];
} filter_strides;

typedef struct conv_problem {
    int64_t batch, groups;
    int64_t channels, filters; /* inputs and outputs of one group */
    conv_axis axis[AXES];
    bool transposed;
    bool empty_sum; /* alpha is 0, or x is empty: neither x nor w may be read */
    epilogue epilogue;
    image_strides x, y, residual;
    filter_strides w;
    int64_t scale_stride, bias_stride, w_zero_stride;
} conv_problem;

static inline int64_t conv_taps(const conv_problem *p) {
    return p->axis[DEPTH].taps * p->axis[HEIGHT].taps * p->axis[WIDTH].taps;
}

/* Output positions in one image. */
static inline int64_t conv_pixels(const conv_problem *p) {
    return p->axis[DEPTH].out * p->axis[HEIGHT].out * p->axis[WIDTH].out;
}

/* The size of an output axis for an input and a filter of these sizes. */
ops_status conv_output_size(const ops_conv_args *args, int axis, int64_t in, int64_t taps,
                            int64_t *out);

extern const struct op_def conv_op;
extern const solver_list conv_cpu_solvers, conv_cuda_solvers;
extern const solver_list conv_int8_cpu_solvers, conv_cuda_int8_solvers;
extern const struct case_syntax conv_syntax;
extern const struct reference conv_reference;

#endif
