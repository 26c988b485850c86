/* From any norm's arguments to its groups and members. */
#include "core/arguments.h"
#include "norm/norm.h"

#include <inttypes.h>
#include <math.h>

_Static_assert(NORM_INV_STD < (int)NEST_TENSORS, "a nest has strides up to inv_std's");
_Static_assert(sizeof(norm_problem) <= MAX_PROBLEM_BYTES, "a plan holds the problem");

ops_status check_epsilon(float epsilon) {
    if (!(epsilon >= 0) || isinf(epsilon))
        return INVALID("epsilon (%g) must be finite and not negative", epsilon);
    return OPS_OK;
}

ops_status statistics_of(const norm_call *c, ops_dtype dtype, ops_tensor *statistics) {
    const ops_tensor *x = c->tensor[NORM_X];
    if (is_row_norm(c->kind)) {
        int first;
        TRY(resolve_axis(c->axis, x, &first));
        int64_t shape[OPS_MAX_RANK];
        for (int axis = 0; axis < x->rank; axis++)
            shape[axis] = axis < first ? x->shape[axis] : 1;
        *statistics = ops_tensor_dense(dtype, NULL, x->rank, shape);
        return OPS_OK;
    }
    if (x->rank < 2)
        return INVALID("x's shape (%s) must start with N and C", SHAPE_TEXT(x));
    int64_t channels = x->shape[1];
    if (c->groups < 0 || (c->groups && channels % c->groups))
        return INVALID("groups (%d) must divide the channels (%" PRId64 ")", c->groups, channels);
    *statistics =
        c->kind == OPS_KIND_BATCHNORM
            ? ops_tensor_vector(dtype, NULL, channels)
            : ops_tensor_matrix(dtype, NULL, x->shape[0], c->groups ? c->groups : channels);
    return OPS_OK;
}

static ops_status check_shapes(const norm_call *c, const ops_tensor *statistics) {
    const ops_tensor *x = c->tensor[NORM_X];
    for (int t = 0; t < NORM_TENSORS; t++) {
        const ops_tensor *tensor = c->tensor[t];
        const char *name = norm_tensor_names[t];
        TRY(check_float(name, tensor));
        if (tensor && (t == NORM_Y || t == NORM_SUM))
            TRY(check_shape(name, tensor, x->rank, x->shape));
        if (tensor && t >= NORM_MEAN)
            TRY(check_shape(name, tensor, statistics->rank, statistics->shape));
        if (tensor && (t == NORM_SCALE || t == NORM_SHIFT) && !is_row_norm(c->kind))
            TRY(check_shape(name, tensor, 1, &x->shape[1]));
    }
    if (c->tensor[NORM_SUM] && !c->tensor[NORM_RESIDUAL])
        return INVALID("sum needs a residual");
    return OPS_OK;
}

static ops_status check_running_statistics(const norm_call *c, int64_t members) {
    TRY(check_flag("training", c->training));
    TRY(check_flag("biased_var", c->biased_var));
    if (!(c->momentum >= 0 && c->momentum <= 1))
        return INVALID("momentum (%g) must be from 0 to 1", c->momentum);
    for (int t = NORM_MEAN; t < NORM_TENSORS && !c->training; t++) {
        bool needed = t == NORM_RUNNING_MEAN || t == NORM_RUNNING_VAR;
        if (needed != (c->tensor[t] != NULL))
            return INVALID("%s %s for inference", norm_tensor_names[t],
                           needed ? "is required" : "must be null");
    }
    for (int t = NORM_RUNNING_MEAN; t <= NORM_RUNNING_VAR && c->training; t++) {
        int next = t - NORM_RUNNING_MEAN + NORM_NEXT_MEAN;
        if (!c->tensor[t] != !c->tensor[next])
            return INVALID("training needs both %s and %s, or neither", norm_tensor_names[t],
                           norm_tensor_names[next]);
    }
    if (c->tensor[NORM_NEXT_VAR] && !c->biased_var && members == 1)
        return INVALID(
            "x's shape (%s) must give a channel more than one value for an unbiased variance",
            SHAPE_TEXT(c->tensor[NORM_X]));
    return OPS_OK;
}

static ops_status find_rows(const norm_call *c, norm_problem *p) {
    const ops_tensor *x = c->tensor[NORM_X];
    loop loops[OPS_MAX_RANK];
    int first;
    TRY(resolve_axis(c->axis, x, &first));
    TRY(loops_of(x, NEST_TENSORS, c->tensor, norm_tensor_names, loops));
    p->groups = nest_of(first, loops, NORM_Y);
    p->members = nest_of(x->rank - first, loops + first, NORM_Y);
    return OPS_OK;
}

static bool is_dense_like(const norm_call *c, ops_tensor like) {
    const ops_tensor *residual = c->tensor[NORM_RESIDUAL];
    return same_layout(c->tensor[NORM_X], &like) && same_layout(c->tensor[NORM_Y], &like) &&
           (!residual || same_layout(residual, &like));
}

static channel_view view_of(const norm_call *c, const loop *loops) {
    const ops_tensor *x = c->tensor[NORM_X];
    channel_view view = {
        .images = x->shape[0],
        .channels = x->shape[1],
        .pixels = 1,
        .groups = c->groups ? c->groups : x->shape[1],
        .nhwc = is_dense_like(c, ops_tensor_channels_last(x->dtype, NULL, x->rank, x->shape)),
        .nchw = is_dense_like(c, ops_tensor_dense(x->dtype, NULL, x->rank, x->shape))};
    loop set[OPS_MAX_RANK] = {c->kind == OPS_KIND_BATCHNORM ? loops[0] : (loop){.size = 1}};
    for (int axis = 2; axis < x->rank; axis++) {
        view.pixels *= x->shape[axis];
        set[axis - 1] = loops[axis];
    }
    nest pixels = nest_of(x->rank - 1, set, NORM_Y);
    const int64_t *channel = loops[1].stride;
    view.channels_last = pixels.rank == 1 && channel[NORM_X] == 1 && channel[NORM_Y] == 1 &&
                         (!c->tensor[NORM_RESIDUAL] || channel[NORM_RESIDUAL] == 1);
    for (int t = 0; t <= NORM_Y; t++)
        view.set_stride[t] = loops[0].stride[t], view.pixel_stride[t] = pixels.loops[0].stride[t];
    return view;
}

/* The loop of channels becomes one over groups, and one within a group. */
static ops_status find_channel_groups(const norm_call *c, norm_problem *p) {
    const ops_tensor *x = c->tensor[NORM_X];
    const ops_tensor *images[NEST_TENSORS] = {
        [NORM_X] = x, [NORM_RESIDUAL] = c->tensor[NORM_RESIDUAL], [NORM_Y] = c->tensor[NORM_Y]};
    loop loops[OPS_MAX_RANK];
    TRY(loops_of(x, NEST_TENSORS, images, norm_tensor_names, loops));
    p->view = view_of(c, loops);
    loop *within = &loops[1], outer[2] = {loops[0], {.size = p->view.groups}};
    within->size /= max64(p->view.groups, 1);
    within->stride[NORM_SCALE] = p->vector_stride[NORM_SCALE];
    within->stride[NORM_SHIFT] = p->vector_stride[NORM_SHIFT];
    for (int t = 0; t < NEST_TENSORS; t++)
        outer[1].stride[t] = within->stride[t] * within->size;

    int spans_batch = c->kind == OPS_KIND_BATCHNORM;
    for (int t = NORM_MEAN; t <= NORM_INV_STD; t++)
        for (int axis = spans_batch; axis < 2 && c->tensor[t]; axis++)
            outer[axis].stride[t] = stride_of(c->tensor[t], axis - spans_batch);
    p->groups = nest_of(2 - spans_batch, outer + spans_batch, NORM_Y);
    p->members = nest_of(x->rank - !spans_batch, loops + !spans_batch, NORM_Y);
    return OPS_OK;
}

ops_status analyze_norm(const void *args, void *problem) {
    norm_call c = norm_call_of(args);
    norm_problem *p = problem;
    ops_tensor statistics;
    TRY(statistics_of(&c, OPS_F32, &statistics));
    TRY(check_shapes(&c, &statistics));
    TRY(check_epsilon(c.epsilon));
    TRY(check_activation(&c.act));
    for (int t = 0; t < NORM_TENSORS; t++) {
        const ops_tensor *tensor = c.tensor[t];
        p->operand[t] = (int16_t)c.operand[t];
        p->dtype[t] = tensor ? tensor->dtype : 0;
        p->vector_stride[t] = tensor && tensor->rank == 1 ? stride_of(tensor, 0) : 0;
    }
    p->kind = c.kind, p->act = c.act;
    p->epsilon = c.epsilon, p->momentum = c.momentum;
    p->given_statistics = !c.training, p->biased_var = c.biased_var;
    TRY(is_row_norm(c.kind) ? find_rows(&c, p) : find_channel_groups(&c, p));
    return c.kind == OPS_KIND_BATCHNORM ? check_running_statistics(&c, nest_size(&p->members, 0))
                                        : OPS_OK;
}
