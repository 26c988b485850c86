/* The norms' gradients, through the graph API. */
#include "gradients.h"
#include "graph.h"

#include <ops/norm_backward.h>

enum { X, DY, DX, SCALE, DSCALE, DSHIFT, MEAN, INV_STD, TENSORS };

/* The members of an argument struct. Those that RMSnorm lacks are null. */
typedef struct norm_gradient {
    cudnnBackendNormMode_t mode;
    const ops_tensor *const *member[TENSORS];
    bool has_extras;
    int axis; /* of layernorm and RMSnorm */
} norm_gradient;

static bool find_view(const peer *p, const norm_gradient *n, int tensor, ops_tensor *view) {
    const ops_tensor *t = *n->member[tensor], *x = *n->member[X];
    if (n->mode != CUDNN_LAYER_NORM && n->mode != CUDNN_RMS_NORM) {
        const ops_tensor image = as_image(*x);
        if (tensor >= MEAN && n->mode != CUDNN_BATCH_NORM)
            return split_at_axis(p, t, 1, 2, view);
        *view = tensor <= DX ? as_image(*t) : per_channel(t, &image);
        return tensor <= DX || is_packed(t) ||
               complain(p, "cuDNN takes every vector as dense, whatever its stride");
    }
    int first = (n->axis + x->rank) % x->rank;
    bool is_affine = tensor >= SCALE && tensor <= DSHIFT;
    if (is_affine && t->rank != x->rank - first)
        return complain(p, "cuDNN's scale and shift span a row");
    return split_at_axis(p, t, is_affine ? 0 : first, t->rank, view);
}

static void offer_gradient(search *s, const norm_gradient *n) {
    static const cudnnBackendAttributeName_t names[TENSORS] = {
        CUDNN_ATTR_OPERATION_NORM_BWD_XDESC,       CUDNN_ATTR_OPERATION_NORM_BWD_DYDESC,
        CUDNN_ATTR_OPERATION_NORM_BWD_DXDESC,      CUDNN_ATTR_OPERATION_NORM_BWD_SCALE_DESC,
        CUDNN_ATTR_OPERATION_NORM_BWD_DSCALE_DESC, CUDNN_ATTR_OPERATION_NORM_BWD_DBIAS_DESC,
        CUDNN_ATTR_OPERATION_NORM_BWD_MEAN_DESC,   CUDNN_ATTR_OPERATION_NORM_BWD_INV_VARIANCE_DESC};
    ops_tensor views[TENSORS];
    for (int t = 0; t < TENSORS; t++) {
        if (n->has_extras || (n->member[t] && !*n->member[t])) {
            complain(
                s->peer,
                "this adapter takes saved statistics, a scale and all of dx, dscale and dshift, "
                "and neither fuses nor accumulates");
            return;
        }
        if (n->member[t] && !find_view(s->peer, n, t, &views[t]))
            return;
    }
    graph *g = graph_create(s);
    descriptor tensors[TENSORS];
    for (int t = 0; t < TENSORS; t++)
        tensors[t] = n->member[t] ? operand_tensor(g, n->member[t], views[t]) : NULL;
    descriptor d = graph_descriptor(g, CUDNN_BACKEND_OPERATION_NORM_BACKWARD_DESCRIPTOR);
    set_attribute(g, d, CUDNN_ATTR_OPERATION_NORM_BWD_MODE, CUDNN_TYPE_NORM_MODE, 1, &n->mode);
    for (int t = 0; t < TENSORS; t++)
        if (tensors[t])
            set_descriptor(g, d, names[t], tensors[t]);
    add_operation(g, d);
    offer_route(s, fastest_engine(s, g, "norm"));
}

void offer_batchnorm_backward(search *s) {
    const ops_batchnorm_backward_args *a = s->args;
    offer_gradient(s, &(norm_gradient){CUDNN_BATCH_NORM,
                                       {&a->x, &a->dy, &a->dx, &a->scale, &a->dscale, &a->dshift,
                                        &a->mean, &a->inv_std},
                                       a->act != OPS_ACT_NONE || a->dresidual || a->accumulate});
}

void offer_groupnorm_backward(search *s) {
    const ops_groupnorm_backward_args *a = s->args;
    const bool of_instances = a->groups == 0 || a->groups == a->x->shape[1];
    offer_gradient(s, &(norm_gradient){of_instances ? CUDNN_INSTANCE_NORM : CUDNN_GROUP_NORM,
                                       {&a->x, &a->dy, &a->dx, &a->scale, &a->dscale, &a->dshift,
                                        &a->mean, &a->inv_std},
                                       a->act != OPS_ACT_NONE || a->dresidual || a->accumulate});
}

void offer_layernorm_backward(search *s) {
    const ops_layernorm_backward_args *a = s->args;
    offer_gradient(s, &(norm_gradient){CUDNN_LAYER_NORM,
                                       {&a->x, &a->dy, &a->dx, &a->scale, &a->dscale, &a->dshift,
                                        &a->mean, &a->inv_std},
                                       a->residual || a->dsum || a->dresidual || a->accumulate,
                                       a->axis});
}

void offer_rmsnorm_backward(search *s) {
    const ops_rmsnorm_backward_args *a = s->args;
    offer_gradient(
        s, &(norm_gradient){CUDNN_RMS_NORM,
                            {&a->x, &a->dy, &a->dx, &a->scale, &a->dscale, NULL, NULL, &a->inv_std},
                            a->residual || a->dsum || a->dresidual || a->accumulate,
                            a->axis});
}
