/* Pooling, activation and softmax, and their gradients. */
#include "backends/onednn/gradients.h"
#include "backends/pool_options.h"

#include <ops/act_backward.h>
#include <ops/softmax_backward.h>

static dnnl_status_t bind_x_and_y(job *j, const ops_tensor *const *x, const ops_tensor *const *y) {
    DNNL(add_step(j));
    DNNL(bind_tensor(j, DNNL_ARG_SRC, x, *x));
    return bind_tensor(j, DNNL_ARG_DST, y, *y);
}

typedef struct windows {
    dnnl_alg_kind_t algorithm;
    dnnl_dims_t kernel, stride, gaps, before, after;
} windows;

static dnnl_status_t find_windows(job *j, const ops_pool_args *p, windows *w) {
    if (p->indices || p->divisor || (p->zero_point && p->mode == OPS_POOL_AVERAGE))
        return REFUSE(j, "oneDNN has no indices, divisor or zero point");
    for (int axis = 0; axis < p->x->rank - 2; axis++) {
        int64_t in = p->x->shape[axis + 2], out = p->y->shape[axis + 2];
        if (p->adaptive && in % out)
            return REFUSE(j, "oneDNN has no windows of varying size");
        w->kernel[axis] = p->adaptive ? in / out : p->kernel[axis];
        w->stride[axis] = p->adaptive ? in / out : p->stride[axis];
        w->gaps[axis] = p->adaptive ? 0 : p->dilation[axis] - 1;
        w->before[axis] = p->adaptive ? 0 : p->pad_before[axis];
        w->after[axis] = p->adaptive ? 0 : p->pad_after[axis];
        int64_t reach =
            (out - 1) * w->stride[axis] + (w->kernel[axis] - 1) * (w->gaps[axis] + 1) + 1;
        int64_t overhang = reach - w->before[axis] - in - w->after[axis];
        if (overhang > 0 && p->mode == OPS_POOL_AVERAGE && p->count_pad)
            return REFUSE(j, "oneDNN would count ceil mode's overhang");
        if (overhang > 0 || p->ceil_mode)
            w->after[axis] = w->after[axis] + overhang > 0 ? w->after[axis] + overhang : 0;
    }
    w->algorithm = p->mode == OPS_POOL_MAX ? dnnl_pooling_max
                   : p->count_pad          ? dnnl_pooling_avg_include_padding
                                           : dnnl_pooling_avg_exclude_padding;
    return dnnl_success;
}

dnnl_status_t prepare_pool(job *j) {
    const ops_pool_args *p = j->args;
    windows w;
    DNNL(find_windows(j, p, &w));
    DNNL(dnnl_pooling_forward_primitive_desc_create(
        next_description(j), j->engine, dnnl_forward_inference, w.algorithm,
        describe_image(j, p->x), describe_image(j, p->y), w.stride, w.kernel, w.gaps, w.before,
        w.after, NULL));
    return bind_x_and_y(j, &p->x, &p->y);
}

/* oneDNN finds maxima in x only by running the forward primitive, so that is the first step. */
dnnl_status_t prepare_pool_backward(job *j) {
    const ops_pool_backward_args *p = j->args;
    const ops_pool_args forward = forward_pool(p);
    const bool is_max = p->mode == OPS_POOL_MAX;
    windows w;
    DNNL(check_plain_gradient(j, p->accumulate, p->dx));
    if (has_gaps(p->dx))
        return REFUSE(j, "oneDNN clears the gaps between the elements of dx");
    if (!is_max && p->dx->dtype == OPS_BF16)
        return REFUSE(j, "oneDNN adds up an average's gradient in bf16");
    DNNL(find_windows(j, &forward, &w));
    dnnl_primitive_desc_t *hint = is_max ? next_description(j) : forward_hint(j);
    DNNL(dnnl_pooling_forward_primitive_desc_create(
        hint, j->engine, dnnl_forward_training, w.algorithm, describe(j, p->dx), describe(j, p->dy),
        w.stride, w.kernel, w.gaps, w.before, w.after, NULL));
    dnnl_memory_t y = NULL, winners = NULL;
    if (is_max) {
        DNNL(add_step(j));
        DNNL(bind_tensor(j, DNNL_ARG_SRC, &p->x, p->x));
        DNNL(bind_temporary(j, DNNL_ARG_DST, &y));
        DNNL(bind_temporary(j, DNNL_ARG_WORKSPACE, &winners));
    }
    DNNL(dnnl_pooling_backward_primitive_desc_create(
        next_description(j), j->engine, w.algorithm, describe(j, p->dx), describe(j, p->dy),
        w.stride, w.kernel, w.gaps, w.before, w.after, *hint, NULL));
    DNNL(bind_dy_and_dx(j, &p->dy, &p->dx));
    return is_max ? bind_temporary(j, DNNL_ARG_WORKSPACE, &winners) : dnnl_success;
}

eltwise eltwise_of(const ops_act_args *a) {
    switch (a->act) {
    case OPS_ACT_NONE: return (eltwise){dnnl_eltwise_linear, 1};
    case OPS_ACT_RELU: return (eltwise){dnnl_eltwise_relu};
    case OPS_ACT_CLAMP: return (eltwise){dnnl_eltwise_clip, a->clamp_min, a->clamp_max};
    case OPS_ACT_LEAKY_RELU: return (eltwise){dnnl_eltwise_relu, a->slope};
    case OPS_ACT_SIGMOID: return (eltwise){dnnl_eltwise_logistic};
    case OPS_ACT_TANH: return (eltwise){dnnl_eltwise_tanh};
    case OPS_ACT_SILU: return (eltwise){dnnl_eltwise_swish, 1};
    case OPS_ACT_HARD_SWISH: return (eltwise){dnnl_eltwise_hardswish, 1.0F / 6, 0.5F};
    case OPS_ACT_GELU: return (eltwise){dnnl_eltwise_gelu_erf};
    case OPS_ACT_GELU_TANH: return (eltwise){dnnl_eltwise_gelu_tanh};
    case OPS_ACT_ELU: return (eltwise){dnnl_eltwise_elu, a->elu_alpha};
    case OPS_ACT_HARD_SIGMOID:
        return (eltwise){dnnl_eltwise_hardsigmoid, a->gate_slope, a->gate_offset};
    case OPS_ACT_SOFTPLUS: return (eltwise){dnnl_eltwise_soft_relu, a->softplus_beta};
    case OPS_ACT_MISH: return (eltwise){dnnl_eltwise_mish};
    case OPS_ACT_EXP: return (eltwise){dnnl_eltwise_exp};
    case OPS_ACT_LOG: return (eltwise){dnnl_eltwise_log};
    case OPS_ACT_SQRT: return (eltwise){dnnl_eltwise_sqrt};
    default: return (eltwise){dnnl_alg_kind_undef};
    }
}

dnnl_status_t append_activation(dnnl_post_ops_t ops, const ops_act_args *a) {
    eltwise f = eltwise_of(a);
    return a->act == OPS_ACT_NONE ? dnnl_success
                                  : dnnl_post_ops_append_eltwise(ops, f.algorithm, f.alpha, f.beta);
}

static dnnl_status_t prepare_prelu(job *j, const ops_act_args *a) {
    ops_tensor slopes = with_rank(a->slopes, a->x->rank);
    DNNL(dnnl_prelu_forward_primitive_desc_create(
        next_description(j), j->engine, dnnl_forward_inference, describe(j, a->x),
        describe_with_tag(j, &slopes, dnnl_format_tag_any), describe(j, a->y), NULL));
    DNNL(bind_x_and_y(j, &a->x, &a->y));
    return bind_tensor(j, DNNL_ARG_WEIGHTS, &a->slopes, &slopes);
}

dnnl_status_t prepare_act(job *j) {
    const ops_act_args *a = j->args;
    if (j->blocked || a->x->rank == 0)
        return REFUSE(j, "a blocked layout changes nothing here, and oneDNN has no scalars");
    if (a->slopes)
        return prepare_prelu(j, a);
    eltwise f = eltwise_of(a);
    DNNL(dnnl_eltwise_forward_primitive_desc_create(
        next_description(j), j->engine, dnnl_forward_inference, f.algorithm, describe(j, a->x),
        describe(j, a->y), f.alpha, f.beta, NULL));
    return bind_x_and_y(j, &a->x, &a->y);
}

dnnl_status_t prepare_softmax(job *j) {
    const ops_softmax_args *s = j->args;
    if (j->blocked)
        return REFUSE(j, "rows have no blocked layout");
    DNNL(dnnl_softmax_forward_primitive_desc_create(
        next_description(j), j->engine, dnnl_forward_inference,
        s->log ? dnnl_softmax_log : dnnl_softmax_accurate, describe(j, s->x), describe(j, s->y),
        (s->axis + s->x->rank) % s->x->rank, NULL));
    return bind_x_and_y(j, &s->x, &s->y);
}

static dnnl_status_t prepare_prelu_backward(job *j, const ops_act_backward_args *a) {
    if (!a->dslopes)
        return REFUSE(j, "oneDNN always computes dslopes");
    ops_tensor slopes = with_rank(a->slopes, a->x->rank),
               dslopes = with_rank(a->dslopes, a->x->rank);
    DNNL(dnnl_prelu_forward_primitive_desc_create(forward_hint(j), j->engine, dnnl_forward_training,
                                                  describe(j, a->x), describe(j, &slopes),
                                                  describe(j, a->dy), NULL));
    DNNL(dnnl_prelu_backward_primitive_desc_create(
        next_description(j), j->engine, describe(j, a->x), describe(j, &slopes), describe(j, a->dx),
        describe(j, &dslopes), describe(j, a->dy), *forward_hint(j), NULL));
    DNNL(bind_dy_and_dx(j, &a->dy, &a->dx));
    DNNL(bind_tensor(j, DNNL_ARG_SRC, &a->x, a->x));
    DNNL(bind_tensor(j, DNNL_ARG_WEIGHTS, &a->slopes, &slopes));
    return bind_tensor(j, DNNL_ARG_DIFF_WEIGHTS, &a->dslopes, &dslopes);
}

/* The algorithm that takes y where this one takes x. */
static dnnl_alg_kind_t taking_y(dnnl_alg_kind_t algorithm) {
    switch (algorithm) {
    case dnnl_eltwise_relu: return dnnl_eltwise_relu_use_dst_for_bwd;
    case dnnl_eltwise_clip_v2: return dnnl_eltwise_clip_v2_use_dst_for_bwd;
    case dnnl_eltwise_logistic: return dnnl_eltwise_logistic_use_dst_for_bwd;
    case dnnl_eltwise_tanh: return dnnl_eltwise_tanh_use_dst_for_bwd;
    case dnnl_eltwise_elu: return dnnl_eltwise_elu_use_dst_for_bwd;
    case dnnl_eltwise_exp: return dnnl_eltwise_exp_use_dst_for_bwd;
    case dnnl_eltwise_sqrt: return dnnl_eltwise_sqrt_use_dst_for_bwd;
    default: return dnnl_alg_kind_undef;
    }
}

dnnl_status_t prepare_act_backward(job *j) {
    const ops_act_backward_args *a = j->args;
    DNNL(check_plain_gradient(j, a->accumulate, a->dx));
    if (a->slopes)
        return prepare_prelu_backward(j, a);
    ops_act_args forward = ACT_OF(a);
    forward.elu_alpha = a->elu_alpha, forward.softplus_beta = a->softplus_beta;
    forward.gate_slope = a->gate_slope, forward.gate_offset = a->gate_offset;
    eltwise f = eltwise_of(&forward);
    if (f.algorithm == dnnl_eltwise_clip) /* this one is flat at both limits */
        f.algorithm = dnnl_eltwise_clip_v2;
    f.algorithm = a->y ? taking_y(f.algorithm) : f.algorithm;
    const ops_tensor *const *given = a->y ? &a->y : &a->x;
    DNNL(dnnl_eltwise_forward_primitive_desc_create(
        forward_hint(j), j->engine, dnnl_forward_training, f.algorithm, describe(j, *given),
        describe(j, *given), f.alpha, f.beta, NULL));
    DNNL(dnnl_eltwise_backward_primitive_desc_create(
        next_description(j), j->engine, f.algorithm, describe(j, a->dx), describe(j, a->dy),
        describe(j, *given), f.alpha, f.beta, *forward_hint(j), NULL));
    DNNL(bind_dy_and_dx(j, &a->dy, &a->dx));
    return bind_tensor(j, a->y ? DNNL_ARG_DST : DNNL_ARG_SRC, given, *given);
}

dnnl_status_t prepare_softmax_backward(job *j) {
    const ops_softmax_backward_args *s = j->args;
    DNNL(check_plain_gradient(j, s->accumulate, s->dx));
    if (has_gaps(s->dx))
        return REFUSE(j, "oneDNN clears the gaps between the elements of dx");
    dnnl_alg_kind_t algorithm = s->log ? dnnl_softmax_log : dnnl_softmax_accurate;
    int axis = (s->axis + s->y->rank) % s->y->rank;
    DNNL(dnnl_softmax_forward_primitive_desc_create(
        forward_hint(j), j->engine, dnnl_forward_training, algorithm, describe(j, s->y),
        describe(j, s->y), axis, NULL));
    DNNL(dnnl_softmax_backward_primitive_desc_create(
        next_description(j), j->engine, algorithm, describe(j, s->dx), describe(j, s->dy),
        describe(j, s->y), axis, *forward_hint(j), NULL));
    DNNL(bind_dy_and_dx(j, &s->dy, &s->dx));
    return bind_tensor(j, DNNL_ARG_DST, &s->y, s->y);
}
