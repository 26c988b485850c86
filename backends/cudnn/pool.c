/* Pooling, through the classic function and through the graph API's resampling; and its gradient,
 * through the classic one. */
#include "../pool_options.h"
#include "classic.h"
#include "gradients.h"

/* For the axes of as_image(). */
typedef struct geometry {
    int axes;
    int64_t window[OPS_MAX_SPATIAL], stride[OPS_MAX_SPATIAL], pad[OPS_MAX_SPATIAL];
} geometry;

static bool find_geometry(const peer *p, const ops_pool_args *args, geometry *g) {
    int given = args->x->rank - 2, added = given == 1;
    *g = (geometry){given + added, {1}, {1}, {0}};
    if (args->indices || args->divisor || ops_dtype_size(args->x->dtype) == 1)
        return complain(p, "this adapter takes float types, and no indices or divisor");
    for (int axis = 0; axis < given; axis++) {
        int64_t in = args->x->shape[2 + axis], out = args->y->shape[2 + axis];
        if (args->adaptive ? out == 0 || in % out
                           : args->ceil_mode || args->dilation[axis] != 1 ||
                                 args->pad_before[axis] != args->pad_after[axis])
            return complain(p, "cuDNN needs equal dense windows, even padding and no ceil mode");
        g->window[axis + added] = args->adaptive ? in / out : args->kernel[axis];
        g->stride[axis + added] = args->adaptive ? in / out : args->stride[axis];
        g->pad[axis + added] = args->adaptive ? 0 : args->pad_before[axis];
    }
    return true;
}

static bool run_pooling(const step *self, const peer *p, const void *untyped) {
    const classic_step *c = (const classic_step *)self;
    const ops_pool_args *args = untyped;
    return cudnn_ok(p, cudnnPoolingForward(p->cudnn, c->pooling, &replace[0], c->x, args->x->data,
                                           &replace[1], c->y, args->y->data));
}

/* cuDNN finds a maximum by comparing x with y, so the forward function first writes that. */
static bool run_gradient(const step *self, const peer *p, const void *untyped) {
    const classic_step *c = (const classic_step *)self;
    const ops_pool_backward_args *a = untyped;
    const bool is_max = a->mode == OPS_POOL_MAX;
    const float kept = (float)a->accumulate;
    return (!is_max ||
            cudnn_ok(p, cudnnPoolingForward(p->cudnn, c->pooling, &replace[0], c->x, a->x->data,
                                            &replace[1], c->y, p->workspace))) &&
           cudnn_ok(p, cudnnPoolingBackward(p->cudnn, c->pooling, &replace[0], c->y,
                                            is_max ? p->workspace : a->dy->data, c->y, a->dy->data,
                                            c->x, (is_max ? a->x : a->dx)->data, &kept, c->x,
                                            a->dx->data));
}

static void offer_classic_pooling(search *s, const ops_pool_args *args, const geometry *g,
                                  bool backward) {
    const peer *p = s->peer;
    int window[OPS_MAX_SPATIAL], stride[OPS_MAX_SPATIAL], pad[OPS_MAX_SPATIAL];
    for (int axis = 0; axis < OPS_MAX_SPATIAL; axis++)
        window[axis] = (int)g->window[axis], stride[axis] = (int)g->stride[axis],
        pad[axis] = (int)g->pad[axis];
    cudnnPoolingMode_t maximum = backward ? CUDNN_POOLING_MAX_DETERMINISTIC : CUDNN_POOLING_MAX;
    cudnnPoolingMode_t mode = args->mode == OPS_POOL_MAX ? maximum
                              : args->count_pad ? CUDNN_POOLING_AVERAGE_COUNT_INCLUDE_PADDING
                                                : CUDNN_POOLING_AVERAGE_COUNT_EXCLUDE_PADDING;
    classic_step *c = create_classic(p, backward ? "cudnnPoolingBackward" : "cudnnPoolingForward",
                                     backward ? run_gradient : run_pooling, as_image(*args->x),
                                     as_image(*args->y));
    offer_classic(s, c,
                  c && cudnn_ok(p, cudnnCreatePoolingDescriptor(&c->pooling)) &&
                      cudnn_ok(p, cudnnSetPoolingNdDescriptor(c->pooling, mode, CUDNN_PROPAGATE_NAN,
                                                              g->axes, window, pad, stride)));
}

static descriptor describe_resampling(graph *g, const ops_pool_args *args, const geometry *shape) {
    bool is_max = args->mode == OPS_POOL_MAX;
    cudnnResampleMode_t mode = is_max            ? CUDNN_RESAMPLE_MAXPOOL
                               : args->count_pad ? CUDNN_RESAMPLE_AVGPOOL_INCLUDE_PADDING
                                                 : CUDNN_RESAMPLE_AVGPOOL_EXCLUDE_PADDING;
    descriptor d = graph_descriptor(g, CUDNN_BACKEND_RESAMPLE_DESCRIPTOR);
    set_attribute(g, d, CUDNN_ATTR_RESAMPLE_MODE, CUDNN_TYPE_RESAMPLE_MODE, 1, &mode);
    set_attribute(g, d, CUDNN_ATTR_RESAMPLE_COMP_TYPE, CUDNN_TYPE_DATA_TYPE, 1,
                  &(cudnnDataType_t){CUDNN_DATA_FLOAT});
    set_attribute(g, d, CUDNN_ATTR_RESAMPLE_NAN_PROPAGATION, CUDNN_TYPE_NAN_PROPOGATION, 1,
                  &(cudnnNanPropagation_t){CUDNN_PROPAGATE_NAN});
    set_attribute(g, d, CUDNN_ATTR_RESAMPLE_PADDING_MODE, CUDNN_TYPE_PADDING_MODE, 1,
                  &(cudnnPaddingMode_t){is_max ? CUDNN_NEG_INF_PAD : CUDNN_ZERO_PAD});
    set_integer(g, d, CUDNN_ATTR_RESAMPLE_SPATIAL_DIMS, shape->axes);
    set_attribute(g, d, CUDNN_ATTR_RESAMPLE_WINDOW_DIMS, CUDNN_TYPE_INT64, shape->axes,
                  shape->window);
    set_attribute(g, d, CUDNN_ATTR_RESAMPLE_STRIDES, CUDNN_TYPE_INT64, shape->axes, shape->stride);
    set_attribute(g, d, CUDNN_ATTR_RESAMPLE_PRE_PADDINGS, CUDNN_TYPE_INT64, shape->axes,
                  shape->pad);
    set_attribute(g, d, CUDNN_ATTR_RESAMPLE_POST_PADDINGS, CUDNN_TYPE_INT64, shape->axes,
                  shape->pad);
    return finalize(g, d);
}

void offer_pool(search *s) {
    const ops_pool_args *args = s->args;
    geometry shape;
    if (!find_geometry(s->peer, args, &shape))
        return;
    offer_classic_pooling(s, args, &shape, false);

    graph *g = graph_create(s);
    descriptor d = graph_descriptor(g, CUDNN_BACKEND_OPERATION_RESAMPLE_FWD_DESCRIPTOR);
    set_descriptor(g, d, CUDNN_ATTR_OPERATION_RESAMPLE_FWD_XDESC,
                   operand_tensor(g, &args->x, as_image(*args->x)));
    set_descriptor(g, d, CUDNN_ATTR_OPERATION_RESAMPLE_FWD_YDESC,
                   operand_tensor(g, &args->y, as_image(*args->y)));
    set_descriptor(g, d, CUDNN_ATTR_OPERATION_RESAMPLE_FWD_DESC,
                   describe_resampling(g, args, &shape));
    set_attribute(g, d, CUDNN_ATTR_OPERATION_RESAMPLE_FWD_ALPHA, CUDNN_TYPE_DOUBLE, 1,
                  &(double){1});
    set_attribute(g, d, CUDNN_ATTR_OPERATION_RESAMPLE_FWD_BETA, CUDNN_TYPE_DOUBLE, 1, &(double){0});
    add_operation(g, d);
    offer_route(s, fastest_engine(s, g, "resampling"));
}

void offer_pool_backward(search *s) {
    const ops_pool_backward_args *a = s->args;
    const ops_pool_args forward = forward_pool(a);
    geometry shape;
    if (!find_geometry(s->peer, &forward, &shape))
        return;
    if ((a->x &&
         memcmp(a->x->strides, a->dx->strides, (size_t)a->x->rank * sizeof *a->x->strides) != 0) ||
        !is_packed(a->dy) || !is_packed(a->dx) || ops_tensor_bytes(a->dy, NULL) > WORKSPACE_BYTES)
        complain(s->peer, "x and dx must be dense in one layout, and dy dense and "
                          "within the workspace");
    else
        offer_classic_pooling(s, &forward, &shape, true);
}
