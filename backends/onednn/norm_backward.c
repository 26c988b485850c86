/* The norms' gradients. oneDNN takes a variance, so a first small step turns inv_std into the one
 * that gives it back with an epsilon of 0. */
#include "backends/onednn/gradients.h"

#include <ops/norm_backward.h>

/* The members of an argument struct that point to the tensors these norms share. */
typedef struct gradient_members {
    const ops_tensor *const *x, *const *scale, *const *mean, *const *inv_std, *const *dy;
    const ops_tensor *const *dx, *const *dscale, *const *dshift;
    int statistics_rank; /* as oneDNN sees them */
} gradient_members;

static unsigned flags_of(const gradient_members *m) {
    return (*m->scale ? dnnl_use_scale : 0U) | (*m->dshift ? dnnl_use_shift : 0U);
}

static dnnl_prop_kind_t direction_of(const gradient_members *m) {
    return *m->dscale || *m->dshift ? dnnl_backward : dnnl_backward_data;
}

static ops_tensor statistic_view(const gradient_members *m, const ops_tensor *t) {
    ops_tensor view = *t;
    view.rank = m->statistics_rank;
    return view;
}

static dnnl_status_t check_members(job *j, const gradient_members *m, int32_t accumulate,
                                   bool is_fused) {
    DNNL(check_plain_gradient(j, accumulate, *m->dx));
    if (is_fused)
        return REFUSE(j, "oneDNN's gradients have no activation, residual or sum");
    if (!*m->scale != !*m->dscale)
        return REFUSE(j, "oneDNN computes dscale exactly when it has a scale");
    if (has_gaps(*m->x) || has_gaps(*m->dy) || has_gaps(*m->dx))
        return REFUSE(j, "oneDNN accepts padded rows, but then takes them for dense");
    return dnnl_success;
}

static dnnl_status_t find_variance(job *j, const gradient_members *m) {
    ops_tensor view = statistic_view(m, *m->inv_std),
               dense = ops_tensor_dense(OPS_F32, NULL, view.rank, view.shape);
    DNNL(dnnl_eltwise_forward_primitive_desc_create(
        next_description(j), j->engine, dnnl_forward_inference, dnnl_eltwise_pow,
        describe(j, &dense), describe(j, &dense), 1, -2, NULL));
    DNNL(add_step(j));
    DNNL(bind_tensor(j, DNNL_ARG_SRC, m->inv_std, &view));
    return bind_temporary(j, DNNL_ARG_DST, &j->statistics[1]);
}

static dnnl_status_t bind_members(job *j, const gradient_members *m) {
    const struct {
        int argument;
        const ops_tensor *const *member;
    } optional[] = {{DNNL_ARG_SCALE, m->scale},
                    {DNNL_ARG_DIFF_SCALE, m->dscale},
                    {DNNL_ARG_DIFF_SHIFT, m->dshift}};
    DNNL(bind_dy_and_dx(j, m->dy, m->dx));
    DNNL(bind_tensor(j, DNNL_ARG_SRC, m->x, *m->x));
    for (size_t i = 0; i < sizeof optional / sizeof *optional; i++)
        if (*optional[i].member)
            DNNL(bind_tensor(j, optional[i].argument, optional[i].member, *optional[i].member));
    if (*m->mean)
        DNNL(bind_tensor(j, DNNL_ARG_MEAN, m->mean, (ops_tensor[]){statistic_view(m, *m->mean)}));
    return j->statistics[1] ? bind_temporary(j, DNNL_ARG_VARIANCE, &j->statistics[1])
                            : bind_tensor(j, DNNL_ARG_VARIANCE, m->inv_std, *m->inv_std);
}

dnnl_status_t prepare_batchnorm_backward(job *j) {
    const ops_batchnorm_backward_args *b = j->args;
    const gradient_members m = {&b->x,
                                &b->scale,
                                b->training ? &b->mean : &b->running_mean,
                                b->training ? &b->inv_std : &b->running_var,
                                &b->dy,
                                &b->dx,
                                &b->dscale,
                                &b->dshift,
                                1};
    DNNL(check_members(j, &m, b->accumulate, b->act != OPS_ACT_NONE || b->dresidual));
    if (b->training)
        DNNL(find_variance(j, &m));
    unsigned flags = flags_of(&m) | (b->training ? 0U : dnnl_use_global_stats);
    float epsilon = b->training ? 0 : b->epsilon;
    DNNL(dnnl_batch_normalization_forward_primitive_desc_create(
        forward_hint(j), j->engine, dnnl_forward_training, describe(j, b->x), describe(j, b->dy),
        epsilon, flags, NULL));
    DNNL(dnnl_batch_normalization_backward_primitive_desc_create(
        next_description(j), j->engine, direction_of(&m), describe(j, b->dx), describe(j, b->dy),
        describe(j, b->x), epsilon, flags, *forward_hint(j), NULL));
    return bind_members(j, &m);
}

dnnl_status_t prepare_groupnorm_backward(job *j) {
    const ops_groupnorm_backward_args *g = j->args;
    const gradient_members m = {&g->x,      &g->scale,  &g->mean, &g->inv_std, &g->dy, &g->dx,
                                &g->dscale, &g->dshift, 2};
    DNNL(check_members(j, &m, g->accumulate, g->act != OPS_ACT_NONE || g->dresidual));
    DNNL(find_variance(j, &m));
    int64_t groups = g->mean->shape[1];
    DNNL(dnnl_group_normalization_forward_primitive_desc_create(
        forward_hint(j), j->engine, dnnl_forward_training, describe(j, g->x), describe(j, g->dy),
        groups, 0, flags_of(&m), NULL));
    DNNL(dnnl_group_normalization_backward_primitive_desc_create(
        next_description(j), j->engine, direction_of(&m), describe(j, g->dx), describe(j, g->dy),
        describe(j, g->x), groups, 0, flags_of(&m), *forward_hint(j), NULL));
    return bind_members(j, &m);
}

dnnl_status_t prepare_layernorm_backward(job *j) {
    const ops_layernorm_backward_args *n = j->args;
    const ops_tensor *x = n->x;
    const gradient_members m = {&n->x,  &n->scale,  &n->mean,   &n->inv_std, &n->dy,
                                &n->dx, &n->dscale, &n->dshift, x->rank - 1};
    DNNL(check_members(j, &m, n->accumulate, n->residual || n->dsum || n->dresidual));
    if (x->rank < 2 || (n->axis != -1 && n->axis != x->rank - 1) || !spans_row(n->scale, x) ||
        !spans_row(n->dshift, x))
        return REFUSE(j, "oneDNN normalizes, scales and shifts along the last of several axes");
    DNNL(find_variance(j, &m));
    DNNL(dnnl_layer_normalization_forward_primitive_desc_create(
        forward_hint(j), j->engine, dnnl_forward_training, describe(j, x), describe(j, n->dy), NULL,
        0, flags_of(&m), NULL));
    DNNL(dnnl_layer_normalization_backward_primitive_desc_create(
        next_description(j), j->engine, direction_of(&m), describe(j, n->dx), describe(j, n->dy),
        describe(j, x), NULL, 0, flags_of(&m), *forward_hint(j), NULL));
    return bind_members(j, &m);
}

/* For x = [1, 0], inv_std = 1 and dy = [1, 1], oneDNN 3.13 gives a dx[1] of 0, where it is 1. */
dnnl_status_t prepare_rmsnorm_backward(job *j) {
    return REFUSE(
        j, "oneDNN subtracts the average of the scaled dy, which is right only for layernorm");
}
