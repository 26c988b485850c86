/* The four norms as one problem, as solvers on every device see it: groups of members, where each
 * group has one mean and one variance.
 *
 *                 groups               members
 *     batchnorm   C                    N, spatial...
 *     groupnorm   N, groups            C / groups, spatial...
 *     layernorm   axes before `axis`   the others                (RMSnorm too)
 */
#ifndef OPS_NORM_NORM_H
#define OPS_NORM_NORM_H

#include "act/activation.h"
#include "core/nest.h"
#include "core/operator.h"

#include <ops/norm.h>

/* Every tensor that a norm can have. Those up to NORM_INV_STD number the strides of the nests. */
enum {
    NORM_X,
    NORM_SCALE,
    NORM_SHIFT,
    NORM_RESIDUAL,
    NORM_Y,
    NORM_SUM,
    NORM_MEAN,
    NORM_INV_STD,
    NORM_RUNNING_MEAN,
    NORM_RUNNING_VAR,
    NORM_NEXT_MEAN,
    NORM_NEXT_VAR,
    NORM_TENSORS
};

extern const char *const norm_tensor_names[NORM_TENSORS];

/* Any of the four argument structs. */
typedef struct norm_call {
    ops_kind kind;
    const ops_tensor *tensor[NORM_TENSORS]; /* null if absent */
    int operand[NORM_TENSORS];              /* the operator's own number for each, or -1 */
    int32_t axis, groups, training, biased_var;
    float epsilon, momentum;
    activation act;
} norm_call;

norm_call norm_call_of(const void *args);

/* Layernorm and RMSnorm: the residual is added first, and groups are trailing axes. */
static inline bool is_row_norm(ops_kind kind) {
    return kind == OPS_KIND_LAYERNORM || kind == OPS_KIND_RMSNORM;
}

/* Batchnorm and groupnorm as (image, channel, pixel), for kernels that work channel by channel. */
typedef struct channel_view {
    int64_t images, channels, pixels;
    int64_t groups; /* of one image; for batchnorm, the channels */
    /* x, y and the residual are all dense in this layout. Without pixels to tell, both hold. */
    bool nhwc, nchw;
    /* Or at least their channels are contiguous, and each "set" of pixels that shares statistics
     * (the batch, or for groupnorm an image) is evenly spaced, with these strides. */
    bool channels_last;
    int64_t set_stride[NORM_Y + 1], pixel_stride[NORM_Y + 1];
} channel_view;

typedef struct norm_problem {
    ops_kind kind;
    ops_dtype dtype[NORM_TENSORS]; /* 0 if absent */
    int16_t operand[NORM_TENSORS]; /* see norm_data() */
    bool given_statistics;         /* batchnorm inference */
    bool biased_var;
    float epsilon, momentum;
    activation act;
    nest groups, members; /* each in y's order; for batchnorm a group's number is its channel */
    int64_t vector_stride[NORM_TENSORS]; /* of the tensors that have one axis */
    channel_view view;                   /* zeros for layernorm and RMSnorm */
} norm_problem;

/* A tensor's data, or null if it is absent. */
static inline void *norm_data(const launch *l, int tensor) {
    int operand = ((const norm_problem *)l->problem)->operand[tensor];
    return operand < 0 ? NULL : l->data[operand];
}

/* The shape of `mean` and `inv_std`, as a dense descriptor, for a call with a valid x. */
ops_status statistics_of(const norm_call *c, ops_dtype dtype, ops_tensor *statistics);

/* For case lines: the usual descriptors of the statistics, and of the scale and the shift. */
ops_status typical_parameters(const norm_call *c, ops_tensor *statistics, ops_tensor *affine);
extern const char *const batchnorm_mode_words[];

/* For the gradients too. */
ops_status check_norm_types(const void *args);
ops_status check_epsilon(float epsilon);
ops_status analyze_norm(const void *args, void *problem);

extern const op_def batchnorm_op, groupnorm_op, layernorm_op, rmsnorm_op;
extern const solver_list norm_cpu_solvers, norm_cuda_solvers;
extern const struct case_syntax batchnorm_syntax, groupnorm_syntax, layernorm_syntax,
    rmsnorm_syntax;
extern const struct reference norm_reference;

#endif
