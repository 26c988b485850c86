/* Convolution's gradients, from the engines that give the same bits on every run. */
#include "classic.h"
#include "conv.h"

#include <ops/conv_backward.h>
#include <string.h>

/* What add_convolution() reads, from either gradient's arguments. */
#define GEOMETRY_OF(args)                                                                          \
    geometry_of((args)->dy, (args)->accumulate, (args)->stride, (args)->dilation,                  \
                (args)->pad_before, (args)->pad_after)

static ops_conv_args geometry_of(const ops_tensor *dy, int accumulate, const int64_t *stride,
                                 const int64_t *dilation, const int64_t *before,
                                 const int64_t *after) {
    ops_conv_args conv = ops_conv_defaults();
    conv.x = dy, conv.beta = (float)accumulate;
    memcpy(conv.stride, stride, sizeof conv.stride);
    memcpy(conv.dilation, dilation, sizeof conv.dilation);
    memcpy(conv.pad_before, before, sizeof conv.pad_before);
    memcpy(conv.pad_after, after, sizeof conv.pad_after);
    return conv;
}

void offer_conv_backward_data(search *s) {
    const ops_conv_backward_data_args *args = s->args;
    conv_role of_x = args->transposed ? SMALL_IMAGE : LARGE_IMAGE;
    graph *g = graph_create(s);
    descriptor tensors[CONV_ROLES] = {[FILTER] = image_operand(g, &args->w)};
    tensors[of_x] = image_operand(g, &args->dx);
    tensors[!of_x] = image_operand(g, &args->dy);
    ops_conv_args conv = GEOMETRY_OF(args);
    add_convolution(g, &conv, of_x, tensors);
    offer_route(s, fastest_engine(s, g, "data gradient"));
}

static route weights_route(search *s) {
    const ops_conv_backward_weights_args *args = s->args;
    conv_role of_x = args->transposed ? SMALL_IMAGE : LARGE_IMAGE;
    graph *g = graph_create(s);
    descriptor tensors[CONV_ROLES] = {[FILTER] = image_operand(g, &args->dw)};
    tensors[of_x] = image_operand(g, &args->x);
    tensors[!of_x] = image_operand(g, &args->dy);
    ops_conv_args conv = GEOMETRY_OF(args);
    add_convolution(g, &conv, FILTER, tensors);
    return fastest_engine(s, g, "weight gradient");
}

static bool run_bias(const step *self, const peer *p, const void *untyped) {
    const classic_step *c = (const classic_step *)self;
    const ops_conv_backward_weights_args *args = untyped;
    const float factors[] = {1, (float)args->accumulate};
    return cudnn_ok(p, cudnnConvolutionBackwardBias(p->cudnn, &factors[0], c->x, args->dy->data,
                                                    &factors[1], c->y, args->dbias->data));
}

void offer_conv_backward_weights(search *s) {
    const ops_conv_backward_weights_args *args = s->args;
    route both = args->dw ? weights_route(s) : (route){0};
    if (args->dbias && (both.steps[0] || !args->dw)) {
        ops_tensor dy = as_image(*args->dy);
        classic_step *bias = create_classic(s->peer, "cudnnConvolutionBackwardBias", run_bias, dy,
                                            per_channel(args->dbias, &dy));
        both.steps[args->dw != NULL] = (step *)bias, both.seconds = 0;
        if (bias)
            bias->step.numerics = product_numerics(dy.dtype, OPS_MATH_DEFAULT);
        else
            destroy_route(&both);
    }
    offer_route(s, both);
}
