/* The norms. oneDNN saves a variance where libops saves its inverse root, so calls that save
 * statistics are declined. */
#include "backends/onednn/gradients.h"

#include <ops/norm.h>

/* The members of an argument struct that point to the tensors all norms have. */
typedef struct norm_members {
    const ops_tensor *const *x, *const *scale, *const *shift, *const *y;
} norm_members;

static unsigned flags_of(const norm_members *m) {
    return (*m->scale ? dnnl_use_scale : 0U) | (*m->shift ? dnnl_use_shift : 0U);
}

static dnnl_status_t bind_members(job *j, const norm_members *m) {
    DNNL(add_step(j));
    if (*m->scale)
        DNNL(bind_tensor(j, DNNL_ARG_SCALE, m->scale, *m->scale));
    if (*m->shift)
        DNNL(bind_tensor(j, DNNL_ARG_SHIFT, m->shift, *m->shift));
    DNNL(bind_tensor(j, DNNL_ARG_SRC, m->x, *m->x));
    return bind_tensor(j, DNNL_ARG_DST, m->y, *m->y);
}

/* oneDNN leaves running statistics to its caller, and as primitives these few values would cost it
 * more than they do a framework. So they are updated in plain C, after the primitive. */
static void update_running_statistics(const job *j, const void *args) {
    const ops_batchnorm_args *b = args;
    const ops_tensor *old[] = {b->running_mean, b->running_var},
                     *next[] = {b->next_mean, b->next_var};
    double count = (double)ops_tensor_elements(b->x) / (double)b->x->shape[1];
    for (int i = 0; i < 2; i++) {
        void *batch;
        dnnl_memory_get_data_handle(j->statistics[i], &batch);
        double weight = b->momentum * (i == 0 || b->biased_var ? 1 : count / (count - 1));
        for (int64_t c = 0; c < b->x->shape[1]; c++) {
            double kept = (1.0 - b->momentum) *
                          ops_element_get(old[i]->dtype, old[i]->data, c * old[i]->strides[0]);
            ops_element_set(next[i]->dtype, next[i]->data, c * next[i]->strides[0],
                            kept + weight * ((const float *)batch)[c]);
        }
    }
}

dnnl_status_t prepare_batchnorm(job *j) {
    const ops_batchnorm_args *b = j->args;
    norm_members m = {&b->x, &b->scale, &b->shift, &b->y};
    if (b->mean || b->inv_std || b->residual || b->act > OPS_ACT_RELU ||
        ops_tensor_elements(b->x) == 0)
        return REFUSE(j, "the adapter fuses only ReLU, saves no statistics and needs a batch");
    unsigned flags = flags_of(&m) | (b->training ? 0U : dnnl_use_global_stats) |
                     (b->act ? dnnl_fuse_norm_relu : 0U);
    DNNL(dnnl_batch_normalization_forward_primitive_desc_create(
        next_description(j), j->engine,
        b->training ? dnnl_forward_training : dnnl_forward_inference, describe_image(j, b->x),
        describe_image(j, b->y), b->epsilon, flags, NULL));
    DNNL(bind_members(j, &m));
    if (!b->training) {
        DNNL(bind_tensor(j, DNNL_ARG_MEAN, &b->running_mean, b->running_mean));
        return bind_tensor(j, DNNL_ARG_VARIANCE, &b->running_var, b->running_var);
    }
    dnnl_memory_t relu_mask = NULL;
    if (b->act)
        DNNL(bind_temporary(j, DNNL_ARG_WORKSPACE, &relu_mask));
    j->afterwards = b->next_mean ? update_running_statistics : NULL;
    DNNL(bind_temporary(j, DNNL_ARG_MEAN, &j->statistics[0]));
    return bind_temporary(j, DNNL_ARG_VARIANCE, &j->statistics[1]);
}

dnnl_status_t prepare_groupnorm(job *j) {
    const ops_groupnorm_args *g = j->args;
    norm_members m = {&g->x, &g->scale, &g->shift, &g->y};
    if (g->mean || g->inv_std || g->residual || ops_tensor_elements(g->x) == 0)
        return REFUSE(j, "the adapter has no residual, saves no statistics and needs a batch");
    DNNL(dnnl_post_ops_create(&j->post_ops));
    DNNL(append_activation(j->post_ops, &(ops_act_args)ACT_OF(g)));
    DNNL(dnnl_primitive_attr_create(&j->attributes));
    DNNL(dnnl_primitive_attr_set_post_ops(j->attributes, j->post_ops));
    DNNL(dnnl_group_normalization_forward_primitive_desc_create(
        next_description(j), j->engine, dnnl_forward_inference, describe_image(j, g->x),
        describe_image(j, g->y), g->groups ? g->groups : g->x->shape[1], g->epsilon, flags_of(&m),
        j->attributes));
    return bind_members(j, &m);
}

static dnnl_status_t prepare_rows(job *j, const norm_members *m, int axis, float epsilon,
                                  unsigned flags) {
    const ops_tensor *x = *m->x;
    if (j->blocked || (axis != -1 && axis != x->rank - 1) || !spans_row(*m->scale, x) ||
        !spans_row(*m->shift, x))
        return REFUSE(j,
                      "oneDNN normalizes, scales and shifts along the last axis of a plain layout");
    if (has_gaps(x) || has_gaps(*m->y))
        return REFUSE(j, "oneDNN accepts padded rows, but then takes them for dense");
    DNNL(dnnl_layer_normalization_forward_primitive_desc_create(
        next_description(j), j->engine, dnnl_forward_inference, describe(j, x), describe(j, *m->y),
        NULL, epsilon, flags | flags_of(m), NULL));
    return bind_members(j, m);
}

dnnl_status_t prepare_layernorm(job *j) {
    const ops_layernorm_args *n = j->args;
    if (n->mean || n->inv_std || n->residual)
        return REFUSE(j, "the adapter has no residual, and saves no statistics");
    return prepare_rows(j, &(norm_members){&n->x, &n->scale, &n->shift, &n->y}, n->axis, n->epsilon,
                        0);
}

dnnl_status_t prepare_rmsnorm(job *j) {
    static const ops_tensor *const no_shift = NULL;
    const ops_rmsnorm_args *n = j->args;
    if (n->inv_std || n->residual)
        return REFUSE(j, "the adapter has no residual, and saves no statistics");
    return prepare_rows(j, &(norm_members){&n->x, &n->scale, &no_shift, &n->y}, n->axis, n->epsilon,
                        dnnl_rms_norm);
}
