/* The gradients of the four norms as one problem, as solvers on every device see it. Groups and
 * members are those of norm.h; `normal`, `dz` and `g` are those of ops/norm_backward.h. */
#ifndef OPS_NORM_BACKWARD_INTERNAL_H
#define OPS_NORM_BACKWARD_INTERNAL_H

#include "act/backward.h"
#include "norm/norm.h"

#include <ops/norm_backward.h>

#include <stdlib.h>

/* Every tensor that a call can have. For inference, the statistics are the running ones. */
enum {
    DNORM_X,
    DNORM_RESIDUAL,
    DNORM_DY,
    DNORM_DSUM,
    DNORM_DX,
    DNORM_DRESIDUAL,
    DNORM_IMAGES, /* those so far have x's type */
    DNORM_SCALE = DNORM_IMAGES,
    DNORM_SHIFT,
    DNORM_MEAN,
    DNORM_INV_STD,
    DNORM_DSCALE,
    DNORM_DSHIFT,
    DNORM_TENSORS
};

/* Any of the four argument structs. */
typedef struct dnorm_call {
    const op_def *op;
    norm_call forward;                       /* the kind, the options and x */
    const ops_tensor *tensor[DNORM_TENSORS]; /* null if absent */
    int operand[DNORM_TENSORS];              /* the operator's own number for each, or -1 */
    int32_t accumulate, reserved;
} dnorm_call;

dnorm_call dnorm_call_of(const void *args);

static inline const char *dnorm_name(const dnorm_call *c, int tensor) {
    return c->op->operands[c->operand[tensor]].name;
}

static inline bool is_statistic(int tensor) {
    return tensor == DNORM_MEAN || tensor == DNORM_INV_STD;
}

/* What batchnorm and groupnorm add after normalizing matters only to an activation. */
static inline bool is_ignored(const dnorm_call *c, int tensor) {
    return (tensor == DNORM_SHIFT || tensor == DNORM_RESIDUAL) && !is_row_norm(c->forward.kind) &&
           c->forward.act.kind == OPS_ACT_NONE;
}

typedef struct dnorm_axis {
    int64_t size;
    int64_t stride[DNORM_TENSORS]; /* 0 for a tensor that is broadcast or absent */
} dnorm_axis;

/* The axes of a view. Layernorm's rows are its IMAGES, and their elements its PIXELS. A batchnorm
 * whose images follow each other as its pixels do has one tall image. */
enum { IMAGES, CHANNELS, PIXELS, VIEW_AXES };

typedef struct dnorm_problem {
    ops_kind kind;                  /* of the forward operator */
    ops_dtype dtype[DNORM_TENSORS]; /* 0 if absent, empty or not needed */
    int16_t operand[DNORM_TENSORS];
    bool given_statistics; /* inference: DNORM_INV_STD holds variances */
    bool accumulate, reproducible;
    float epsilon;
    activation act;
    int64_t groups, members;

    /* Those of x that have not size 1, with groupnorm's channels as two. */
    int rank;
    unsigned member_axes; /* a bit for each */
    dnorm_axis axes[OPS_MAX_RANK];

    /* If x is not empty, its axes merge into these, a row's scale and its gradients are those of
     * every row, and dresidual is not broadcast. The statistics' stride along the channels is that
     * from group to group. */
    bool has_view;
    dnorm_axis view[VIEW_AXES];
    int64_t group_channels;
} dnorm_problem;

/* A tensor's data, or null if it is absent. */
static inline void *dnorm_data(const launch *l, int tensor) {
    const dnorm_problem *p = (const dnorm_problem *)l->problem;
    return p->dtype[tensor] ? l->data[p->operand[tensor]] : NULL;
}

static inline sum_target dnorm_target(const launch *l, int tensor) {
    const dnorm_problem *p = (const dnorm_problem *)l->problem;
    return (sum_target){dnorm_data(l, tensor), p->dtype[tensor], p->accumulate};
}

static inline bool has_parameter_gradients(const dnorm_problem *p) {
    return p->dtype[DNORM_DSCALE] || p->dtype[DNORM_DSHIFT];
}

/* Whether the call needs the averages of g and g * normal. */
static inline bool needs_averages(const dnorm_problem *p) {
    return !p->given_statistics &&
           (p->dtype[DNORM_DX] || (is_row_norm(p->kind) && p->dtype[DNORM_DRESIDUAL]));
}

/* Whether the view's channels lie closer together in x than its pixels. */
static inline bool has_channels_last(const dnorm_problem *p) {
    const dnorm_axis *channels = &p->view[CHANNELS], *pixels = &p->view[PIXELS];
    return pixels->size == 1 || (channels->size > 1 &&
                                 llabs(channels->stride[DNORM_X]) < llabs(pixels->stride[DNORM_X]));
}

/* Whether all tensors of x's shape are contiguous along an axis of the view. */
static inline bool is_contiguous_along(const dnorm_problem *p, int axis) {
    for (int t = 0; t < DNORM_IMAGES; t++)
        if (p->dtype[t] && p->view[axis].stride[t] != 1)
            return false;
    return true;
}

ops_status analyze_norm_backward(const void *args, void *problem);

extern const solver_list norm_backward_cpu_solvers, norm_backward_cuda_solvers;
extern const struct case_syntax batchnorm_backward_syntax, groupnorm_backward_syntax,
    layernorm_backward_syntax, rmsnorm_backward_syntax;
extern const struct reference norm_backward_reference;

#endif
