/* Pooling, activation and softmax. */
#include "backends/onednn/onednn.h"

#include <ops/pool.h>
#include <ops/softmax.h>

static dnnl_status_t bind_x_and_y(job *j, const ops_tensor *const *x, const ops_tensor *const *y) {
    DNNL(add_step(j));
    DNNL(bind_tensor(j, DNNL_ARG_SRC, x, *x));
    return bind_tensor(j, DNNL_ARG_DST, y, *y);
}

dnnl_status_t prepare_pool(job *j) {
    const ops_pool_args *p = j->args;
    if (p->indices || p->divisor)
        return REFUSE(j, "oneDNN has neither indices nor a divisor");
    dnnl_dims_t kernel, stride, gaps, before, after;
    for (int axis = 0; axis < p->x->rank - 2; axis++) {
        int64_t in = p->x->shape[axis + 2], out = p->y->shape[axis + 2];
        if (p->adaptive && in % out)
            return REFUSE(j, "oneDNN has no windows of varying size");
        kernel[axis] = p->adaptive ? in / out : p->kernel[axis];
        stride[axis] = p->adaptive ? in / out : p->stride[axis];
        gaps[axis] = p->adaptive ? 0 : p->dilation[axis] - 1;
        before[axis] = p->adaptive ? 0 : p->pad_before[axis];
        after[axis] = p->adaptive ? 0 : p->pad_after[axis];
        int64_t reach = (out - 1) * stride[axis] + (kernel[axis] - 1) * (gaps[axis] + 1) + 1;
        int64_t overhang = reach - before[axis] - in - after[axis];
        if (overhang > 0 && p->mode == OPS_POOL_AVERAGE && p->count_pad)
            return REFUSE(j, "oneDNN would count ceil mode's overhang");
        if (overhang > 0 || p->ceil_mode)
            after[axis] = after[axis] + overhang > 0 ? after[axis] + overhang : 0;
    }
    dnnl_alg_kind_t algorithm = p->mode == OPS_POOL_MAX ? dnnl_pooling_max
                                : p->count_pad          ? dnnl_pooling_avg_include_padding
                                                        : dnnl_pooling_avg_exclude_padding;
    DNNL(dnnl_pooling_forward_primitive_desc_create(
        next_description(j), j->engine, dnnl_forward_inference, algorithm, describe_image(j, p->x),
        describe_image(j, p->y), stride, kernel, gaps, before, after, NULL));
    return bind_x_and_y(j, &p->x, &p->y);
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
