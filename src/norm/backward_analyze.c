/* From the arguments of any norm's gradients to their axes. */
#include "core/gradients.h"
#include "norm/backward.h"

_Static_assert(sizeof(dnorm_problem) <= MAX_PROBLEM_BYTES, "a plan holds the problem");

static bool is_per_channel(const dnorm_call *c, int tensor) {
    return tensor >= DNORM_IMAGES && !is_statistic(tensor) && !is_row_norm(c->forward.kind);
}

static ops_status check_statistics(const void *args, const dnorm_call *c) {
    TRY(check_flag("training", c->forward.training));
    const ops_batchnorm_backward_args *batch = args;
    bool is_batchnorm = c->forward.kind == OPS_KIND_BATCHNORM, training = c->forward.training;
    if (is_batchnorm && training && (batch->running_mean || batch->running_var))
        return INVALID("running_mean and running_var must be null for training");
    if (is_batchnorm && !training && (batch->mean || batch->inv_std))
        return INVALID(
            "mean and inv_std must be null for inference; training (0) may be meant to be 1");
    ops_tensor statistics;
    TRY(statistics_of(&c->forward, OPS_F32, &statistics));
    for (int t = DNORM_MEAN; t <= DNORM_INV_STD; t++) {
        if (c->operand[t] < 0)
            continue;
        if (!c->tensor[t])
            return INVALID("%s is required", dnorm_name(c, t));
        TRY(check_float_like(dnorm_name(c, t), c->tensor[t], &statistics));
    }
    return OPS_OK;
}

static ops_status check_shapes(const dnorm_call *c) {
    static const int pairs[][2] = {{DNORM_SCALE, DNORM_DSCALE}, {DNORM_RESIDUAL, DNORM_DRESIDUAL}};
    const ops_tensor *x = c->forward.tensor[NORM_X];
    for (int t = 0; t < DNORM_TENSORS; t++) {
        if (!c->tensor[t])
            continue;
        TRY(check_float(dnorm_name(c, t), c->tensor[t]));
        if (t == DNORM_DY || t == DNORM_DSUM || t == DNORM_DX)
            TRY(check_shape(dnorm_name(c, t), c->tensor[t], x->rank, x->shape));
        if (is_per_channel(c, t))
            TRY(check_shape(dnorm_name(c, t), c->tensor[t], 1, &x->shape[1]));
    }
    for (int i = 0; i < COUNT_OF(pairs); i++) {
        const ops_tensor *tensor = c->tensor[pairs[i][0]], *gradient = c->tensor[pairs[i][1]];
        if (tensor && gradient)
            TRY(check_float_like(dnorm_name(c, pairs[i][1]), gradient, tensor));
    }
    return OPS_OK;
}

/* Gives a tensor's strides along the axes of x. */
static ops_status find_strides(const dnorm_call *c, int t, dnorm_axis *axes) {
    const ops_tensor *x = c->forward.tensor[NORM_X], *tensor = c->tensor[t];
    int64_t strides[OPS_MAX_RANK] = {0};
    if (t < DNORM_IMAGES || is_row_norm(c->forward.kind))
        TRY(broadcast_strides(dnorm_name(c, t), tensor, x->rank, x->shape, strides));
    else /* it ends with the channels or the groups */
        for (int axis = 0; axis < tensor->rank; axis++)
            strides[axis + 2 - tensor->rank] = stride_of(tensor, axis);
    for (int axis = 0; axis < x->rank && !is_ignored(c, t); axis++)
        axes[axis].stride[t] = strides[axis];
    return OPS_OK;
}

static ops_status add_axis(dnorm_problem *p, dnorm_axis axis, bool of_members) {
    *(of_members ? &p->members : &p->groups) *= axis.size;
    if (axis.size == 1)
        return OPS_OK;
    if (p->rank == OPS_MAX_RANK)
        return UNSUPPORTED("x must have at most %d axes longer than 1", OPS_MAX_RANK - 1);
    p->member_axes |= (unsigned)of_members << p->rank;
    p->axes[p->rank++] = axis;
    return OPS_OK;
}

/* The channels become an axis of groups, and one within a group. */
static ops_status add_channels(dnorm_problem *p, dnorm_axis channels) {
    dnorm_axis groups = channels, within = channels;
    groups.size /= max64(within.size = p->group_channels, 1);
    for (int t = 0; t < DNORM_TENSORS; t++) {
        groups.stride[t] *= is_statistic(t) ? 1 : within.size;
        within.stride[t] *= !is_statistic(t);
    }
    TRY(add_axis(p, groups, false));
    return add_axis(p, within, true);
}

/* Makes one axis of an outer and an inner one, if every tensor allows it. */
static bool merge(dnorm_axis *outer, const dnorm_axis *inner) {
    if (inner->size == 1)
        return true;
    for (int t = 0; t < DNORM_TENSORS && outer->size > 1; t++)
        if (outer->stride[t] != inner->stride[t] * inner->size)
            return false;
    int64_t size = outer->size * inner->size;
    *outer = *inner, outer->size = size;
    return true;
}

static bool is_broadcast(const dnorm_problem *p, int tensor, int axis) {
    return p->dtype[tensor] && p->view[axis].size > 1 && p->view[axis].stride[tensor] == 0;
}

static bool find_view(dnorm_problem *p, const dnorm_axis *axes, int rank, int first_pixel) {
    bool rows = is_row_norm(p->kind), merges = p->groups > 0 && p->members > 0;
    dnorm_axis *view = p->view;
    view[IMAGES].size = view[CHANNELS].size = view[PIXELS].size = 1;
    for (int i = 0; i < rank; i++)
        merges = merges && merge(&view[i >= first_pixel ? PIXELS : rows ? IMAGES : i], &axes[i]);
    if (merges && p->kind == OPS_KIND_BATCHNORM && merge(&view[IMAGES], &view[PIXELS]))
        view[PIXELS] = view[IMAGES], view[IMAGES] = (dnorm_axis){.size = 1};
    for (int axis = 0; axis < VIEW_AXES; axis++)
        merges = merges && !is_broadcast(p, DNORM_DRESIDUAL, axis);
    const int64_t *down = view[IMAGES].stride;
    return merges && (!rows || !(down[DNORM_SCALE] || down[DNORM_DSCALE] || down[DNORM_DSHIFT] ||
                                 is_broadcast(p, DNORM_DSCALE, PIXELS) ||
                                 is_broadcast(p, DNORM_DSHIFT, PIXELS)));
}

static ops_status find_axes(const dnorm_call *c, dnorm_problem *p) {
    const ops_tensor *x = c->forward.tensor[NORM_X];
    dnorm_axis axes[OPS_MAX_RANK] = {0};
    for (int t = 0; t < DNORM_TENSORS; t++)
        if (c->tensor[t])
            TRY(find_strides(c, t, axes));
    bool rows = is_row_norm(p->kind);
    int first_pixel = rows ? (c->forward.axis + x->rank) % x->rank : 2;
    p->groups = p->members = 1;
    p->group_channels = c->forward.groups ? x->shape[1] / c->forward.groups : 1;
    for (int i = 0; i < x->rank; i++) {
        axes[i].size = x->shape[i];
        TRY(!rows && i == 1
                ? add_channels(p, axes[i])
                : add_axis(p, axes[i], i >= first_pixel || p->kind == OPS_KIND_BATCHNORM));
    }
    p->has_view = find_view(p, axes, x->rank, first_pixel);
    return OPS_OK;
}

ops_status analyze_norm_backward(const void *args, void *problem) {
    dnorm_call c = dnorm_call_of(args);
    dnorm_problem *p = problem;
    TRY(check_statistics(args, &c));
    TRY(check_shapes(&c));
    TRY(check_epsilon(c.forward.epsilon));
    TRY(check_activation(&c.forward.act));
    TRY(check_accumulate(c.accumulate, c.reserved));
    p->kind = c.forward.kind, p->act = c.forward.act, p->epsilon = c.forward.epsilon;
    p->given_statistics = !c.forward.training, p->accumulate = c.accumulate;
    p->reproducible = ((const ops_args *)args)->reproducible;
    for (int t = 0; t < DNORM_TENSORS; t++) {
        bool present = c.tensor[t] && ops_tensor_elements(c.tensor[t]) > 0;
        p->operand[t] = (int16_t)c.operand[t];
        p->dtype[t] = present && !is_ignored(&c, t) ? c.tensor[t]->dtype : 0;
    }
    return find_axes(&c, p);
}
