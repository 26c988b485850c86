/* The norms, through the graph API; batchnorm inference also through the classic function. */
#include "classic.h"

#include <ops/norm.h>

/* One normalization of a graph. Absent tensors are null. */
typedef struct normalization {
    cudnnBackendNormMode_t mode;
    cudnnBackendNormFwdPhase_t phase;
    descriptor x, y, scale, shift, epsilon, mean, inv_std;
    descriptor momentum, running_mean, running_var, next_mean, next_var;
} normalization;

static void add_normalization(graph *g, const normalization *n) {
    const struct {
        cudnnBackendAttributeName_t name;
        descriptor tensor;
    } tensors[] = {{CUDNN_ATTR_OPERATION_NORM_FWD_XDESC, n->x},
                   {CUDNN_ATTR_OPERATION_NORM_FWD_YDESC, n->y},
                   {CUDNN_ATTR_OPERATION_NORM_FWD_SCALE_DESC, n->scale},
                   {CUDNN_ATTR_OPERATION_NORM_FWD_BIAS_DESC, n->shift},
                   {CUDNN_ATTR_OPERATION_NORM_FWD_EPSILON_DESC, n->epsilon},
                   {CUDNN_ATTR_OPERATION_NORM_FWD_MEAN_DESC, n->mean},
                   {CUDNN_ATTR_OPERATION_NORM_FWD_INV_VARIANCE_DESC, n->inv_std},
                   {CUDNN_ATTR_OPERATION_NORM_FWD_EXP_AVG_FACTOR_DESC, n->momentum},
                   {CUDNN_ATTR_OPERATION_NORM_FWD_INPUT_RUNNING_MEAN_DESC, n->running_mean},
                   {CUDNN_ATTR_OPERATION_NORM_FWD_INPUT_RUNNING_VAR_DESC, n->running_var},
                   {CUDNN_ATTR_OPERATION_NORM_FWD_OUTPUT_RUNNING_MEAN_DESC, n->next_mean},
                   {CUDNN_ATTR_OPERATION_NORM_FWD_OUTPUT_RUNNING_VAR_DESC, n->next_var}};
    descriptor d = graph_descriptor(g, CUDNN_BACKEND_OPERATION_NORM_FORWARD_DESCRIPTOR);
    set_attribute(g, d, CUDNN_ATTR_OPERATION_NORM_FWD_MODE, CUDNN_TYPE_NORM_MODE, 1, &n->mode);
    set_attribute(g, d, CUDNN_ATTR_OPERATION_NORM_FWD_PHASE, CUDNN_TYPE_NORM_FWD_PHASE, 1,
                  &n->phase);
    for (size_t i = 0; i < sizeof tensors / sizeof *tensors; i++)
        if (tensors[i].tensor)
            set_descriptor(g, d, tensors[i].name, tensors[i].tensor);
    add_operation(g, d);
}

/* The members of layernorm's or RMSnorm's arguments. */
typedef struct row_norm {
    cudnnBackendNormMode_t mode;
    const ops_tensor *const *x, *const *scale, *const *shift, *const *y;
    int axis;
    float epsilon;
    bool has_extras;
} row_norm;

static void offer_rows(search *s, row_norm r) {
    const peer *p = s->peer;
    const ops_tensor *scale = *r.scale, *shift = r.shift ? *r.shift : NULL;
    int rank = (*r.x)->rank, first = (r.axis + rank) % rank;
    ops_tensor x, y, scales, shifts;
    if (r.has_extras || !scale || (r.shift && !shift)) {
        complain(p, "this adapter takes a scale, layernorm's shift, and no other optional tensor");
        return;
    }
    if (!split_at_axis(p, *r.x, first, rank, &x) || !split_at_axis(p, *r.y, first, rank, &y) ||
        !split_at_axis(p, scale, 0, scale->rank, &scales) ||
        (shift && !split_at_axis(p, shift, 0, shift->rank, &shifts)))
        return;
    graph *g = graph_create(s);
    normalization n = {r.mode, CUDNN_NORM_FWD_INFERENCE};
    n.x = operand_tensor(g, r.x, x);
    n.y = operand_tensor(g, r.y, y);
    n.scale = operand_tensor(g, r.scale, scales);
    n.shift = shift ? operand_tensor(g, r.shift, shifts) : NULL;
    n.epsilon = scalar_tensor(g, x.rank, r.epsilon);
    add_normalization(g, &n);
    offer_route(s, fastest_engine(s, g, "norm"));
}

void offer_layernorm(search *s) {
    const ops_layernorm_args *a = s->args;
    offer_rows(s, (row_norm){CUDNN_LAYER_NORM, &a->x, &a->scale, &a->shift, &a->y, a->axis,
                             a->epsilon, a->residual || a->mean || a->inv_std});
}

void offer_rmsnorm(search *s) {
    const ops_rmsnorm_args *a = s->args;
    offer_rows(s, (row_norm){CUDNN_RMS_NORM, &a->x, &a->scale, NULL, &a->y, a->axis, a->epsilon,
                             a->residual || a->inv_std});
}

static descriptor channel_operand(graph *g, const ops_tensor *const *member,
                                  const ops_tensor *image) {
    return *member ? operand_tensor(g, member, per_channel(*member, image)) : NULL;
}

/* cuDNN always writes the saved statistics. */
static descriptor saved_statistic(graph *g, const ops_tensor *const *member, ops_tensor view) {
    view.dtype = OPS_F32;
    return *member ? channel_operand(g, member, &view) : zeroed_tensor(g, view);
}

static void offer_training(search *s) {
    const ops_batchnorm_args *a = s->args;
    const ops_tensor x = as_image(*a->x);
    graph *g = graph_create(s);
    normalization n = {CUDNN_BATCH_NORM, CUDNN_NORM_FWD_TRAINING};
    n.x = operand_tensor(g, &a->x, x);
    n.y = operand_tensor(g, &a->y, as_image(*a->y));
    n.scale = channel_operand(g, &a->scale, &x);
    n.shift = channel_operand(g, &a->shift, &x);
    n.epsilon = scalar_tensor(g, x.rank, a->epsilon);
    n.mean = saved_statistic(g, &a->mean, per_channel(a->scale, &x));
    n.inv_std = saved_statistic(g, &a->inv_std, per_channel(a->scale, &x));
    n.momentum = a->next_mean ? scalar_tensor(g, x.rank, a->momentum) : NULL;
    n.running_mean = channel_operand(g, &a->running_mean, &x);
    n.running_var = channel_operand(g, &a->running_var, &x);
    n.next_mean = channel_operand(g, &a->next_mean, &x);
    n.next_var = channel_operand(g, &a->next_var, &x);
    add_normalization(g, &n);
    offer_route(s, fastest_engine(s, g, "norm"));
}

static bool run_inference(const step *self, const peer *p, const void *untyped) {
    const classic_step *c = (const classic_step *)self;
    const ops_batchnorm_args *a = untyped;
    return cudnn_ok(p,
                    cudnnBatchNormalizationForwardInference(
                        p->cudnn, CUDNN_BATCHNORM_SPATIAL, &replace[0], &replace[1], c->x,
                        a->x->data, c->y, a->y->data, c->channels, a->scale->data, a->shift->data,
                        a->running_mean->data, a->running_var->data, a->epsilon));
}

/* The graph API's inference wants inv_std, so this spells the formula out for its pointwise engine.
 */
static void offer_pointwise_inference(search *s) {
    const ops_batchnorm_args *a = s->args;
    const ops_tensor x = as_image(*a->x), channels = per_channel(a->scale, &x);
    graph *g = graph_create(s);
    descriptor variance = virtual_tensor(g, channels), inv_std = virtual_tensor(g, channels);
    add_pointwise(g, CUDNN_POINTWISE_ADD, channel_operand(g, &a->running_var, &x),
                  scalar_tensor(g, x.rank, a->epsilon), 1, variance);
    add_pointwise(g, CUDNN_POINTWISE_RSQRT, variance, NULL, 1, inv_std);
    descriptor centred = virtual_tensor(g, x), normal = virtual_tensor(g, x),
               scaled = virtual_tensor(g, x);
    descriptor input = operand_tensor(g, &a->x, x),
               output = operand_tensor(g, &a->y, as_image(*a->y));
    add_pointwise(g, CUDNN_POINTWISE_SUB, input, channel_operand(g, &a->running_mean, &x), 1,
                  centred);
    add_pointwise(g, CUDNN_POINTWISE_MUL, centred, inv_std, 1, normal);
    add_pointwise(g, CUDNN_POINTWISE_MUL, normal, channel_operand(g, &a->scale, &x), 1, scaled);
    add_pointwise(g, CUDNN_POINTWISE_ADD, scaled, channel_operand(g, &a->shift, &x), 1, output);
    offer_route(s, fastest_engine(s, g, "pointwise"));
}

static bool is_f32_vector(const ops_tensor *t) {
    return t->dtype == OPS_F32;
}

void offer_batchnorm(search *s) {
    const peer *p = s->peer;
    const ops_batchnorm_args *a = s->args;
    if (!a->scale || !a->shift || a->residual || a->act != OPS_ACT_NONE || a->biased_var) {
        complain(p, "this adapter takes a scale and a shift, and no residual, activation or biased "
                    "variance");
    } else if (!is_packed(a->scale) || !is_packed(a->shift) || !is_packed(a->running_mean) ||
               !is_packed(a->running_var)) {
        complain(p, "cuDNN needs a contiguous scale, shift and running statistics");
    } else if (a->training) {
        offer_training(s);
    } else {
        const ops_tensor x = as_image(*a->x);
        classic_step *c = create_classic(p, "cudnnBatchNormalizationForwardInference",
                                         run_inference, x, as_image(*a->y));
        offer_classic(s, c,
                      c && is_f32_vector(a->scale) && is_f32_vector(a->shift) &&
                          is_f32_vector(a->running_mean) && is_f32_vector(a->running_var) &&
                          describe_classic(p, per_channel(a->scale, &x), &c->channels));
        offer_pointwise_inference(s);
    }
}

/* cuDNN 9.19 has engines for instance norm, but none for other groups. */
void offer_groupnorm(search *s) {
    const ops_groupnorm_args *a = s->args;
    if (!a->scale || !a->shift || !is_packed(a->scale) || !is_packed(a->shift) || a->residual ||
        a->act != OPS_ACT_NONE || a->mean || a->inv_std) {
        complain(s->peer, "this adapter takes a dense scale and shift, and no residual, activation "
                          "or saved statistics");
        return;
    }
    const ops_tensor x = as_image(*a->x);
    const int64_t groups = a->groups ? a->groups : x.shape[1];
    const ops_tensor statistics = ops_tensor_dense(
        OPS_F32, NULL, x.rank, (int64_t[OPS_MAX_RANK]){x.shape[0], groups, 1, 1, 1, 1, 1, 1});
    graph *g = graph_create(s);
    normalization n = {groups == x.shape[1] ? CUDNN_INSTANCE_NORM : CUDNN_GROUP_NORM,
                       CUDNN_NORM_FWD_TRAINING};
    n.x = operand_tensor(g, &a->x, x);
    n.y = operand_tensor(g, &a->y, as_image(*a->y));
    n.scale = channel_operand(g, &a->scale, &x);
    n.shift = channel_operand(g, &a->shift, &x);
    n.epsilon = scalar_tensor(g, x.rank, a->epsilon);
    n.mean = zeroed_tensor(g, statistics);
    n.inv_std = zeroed_tensor(g, statistics);
    add_normalization(g, &n);
    offer_route(s, fastest_engine(s, g, "norm"));
}
