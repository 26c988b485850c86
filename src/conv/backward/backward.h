/* Convolution's gradients as solvers on every device see them.
 *
 * The data gradient is a convolution of dy in the other direction, and runs on the forward solvers.
 * The weight gradient is a product whose depth is the pixels, and has solvers of its own. */
#ifndef OPS_CONV_BACKWARD_BACKWARD_H
#define OPS_CONV_BACKWARD_BACKWARD_H

#include "conv/conv.h"
#include "core/operator.h"

#include <ops/conv_backward.h>
#include <string.h>

enum { DATA_DY, DATA_W, DATA_DX, DATA_OPERANDS };
enum { WEIGHTS_DY, WEIGHTS_X, WEIGHTS_DW, WEIGHTS_DBIAS, WEIGHTS_OPERANDS };

/* All three argument structs have the members from `stride` to `transposed` in one order. */
#define GEOMETRY_BYTES                                                                             \
    (offsetof(ops_conv_args, transposed) + sizeof(int32_t) - offsetof(ops_conv_args, stride))
#define COPY_GEOMETRY(to, from)                                                                    \
    memcpy((char *)(to) + offsetof(__typeof__(*(to)), stride),                                     \
           (const char *)(from) + offsetof(__typeof__(*(from)), stride), GEOMETRY_BYTES)

/* The forward call whose gradient is asked for. A gradient stands for its tensor. */
ops_conv_args forward_of_data(const ops_conv_backward_data_args *args);
ops_conv_args forward_of_weights(const ops_conv_backward_weights_args *args);

/* The forward call that computes dx. The arguments are valid, and dx is not empty. */
ops_conv_args data_gradient_as_conv(const ops_conv_backward_data_args *args);

/* Checks the shapes of such a forward call, whose x and w the caller knows by these names. */
ops_status check_forward(const ops_conv_args *conv, const char *x_name, const char *w_name);

/* A solver list's check_types() for both gradients. */
ops_status check_gradient_types(const void *args);

/* Whether each output meets just the input at its own position. */
static inline bool is_pointwise(const conv_axis *a) {
    return a->taps == 1 && a->stride == 1 && a->pad == 0 && a->in == a->out;
}

/* A factor of the weight gradient. */
typedef struct gradient_factor {
    int operand;
    int64_t channels; /* of one group */
    image_strides strides;
    conv_axis axis[AXES]; /* where it meets the other factor's pixels */
} gradient_factor;

/* The strides of partial sums, which lie densely as [group][f][tap][c]. */
static inline filter_strides partial_strides(const gradient_factor *plain,
                                             const gradient_factor *windowed) {
    filter_strides s = {0, windowed->channels, 1};
    for (int axis = WIDTH; axis >= DEPTH; s.filter *= windowed->axis[axis--].taps)
        s.axis[axis] = s.filter;
    s.group = s.filter * plain->channels;
    return s;
}

/* dw[group, f, c, tap] = the sum over the pixels of plain[pixel, f] * windowed[pixel @ tap, c]
 *
 * The plain factor is dy and the windowed one x, or for a transposed convolution the reverse. The
 * plain factor's axes have one tap, which meets each pixel itself. */
typedef struct weights_problem {
    int64_t batch, groups;
    gradient_factor plain, windowed;
    int64_t pixels, taps; /* `pixels` counts the whole batch, and is 0 if every sum is empty */
    filter_strides dw;    /* a filter is a channel of the plain factor */
    int64_t dw_elements;  /* 0 without dw */

    gradient_factor dy; /* as a plain factor of one group, for dbias */
    int64_t dy_pixels, dbias_stride;

    ops_dtype dtype[WEIGHTS_OPERANDS]; /* 0 for an absent operand */
    bool accumulate;
} weights_problem;

extern const op_def conv_backward_data_op, conv_backward_weights_op;
extern const solver_list conv_weights_cpu_solvers, conv_weights_cuda_solvers;
extern const struct case_syntax conv_backward_data_syntax, conv_backward_weights_syntax;
extern const struct reference conv_backward_data_reference, conv_backward_weights_reference;

#endif
