/* Activation and softmax. */
#include "classic.h"

#include <ops/act.h>
#include <ops/softmax.h>

#include <string.h>

/* Its ELU subtracts 1 from an exponential that is good to two ULPs, and so cancels near 0. */
enum { ELU_BITS = 22 };

static bool run_activation(const step *self, const peer *p, const void *untyped) {
    const classic_step *c = (const classic_step *)self;
    const ops_act_args *args = untyped;
    return cudnn_ok(p, cudnnActivationForward(p->cudnn, c->activation, &replace[0], c->x,
                                              args->x->data, &replace[1], c->y, args->y->data));
}

static void offer_classic_activation(search *s, ops_tensor x, ops_tensor y) {
    const ops_act_args *args = s->args;
    cudnnActivationMode_t mode;
    switch (args->act) {
    case OPS_ACT_RELU: mode = CUDNN_ACTIVATION_RELU; break;
    case OPS_ACT_SIGMOID: mode = CUDNN_ACTIVATION_SIGMOID; break;
    case OPS_ACT_TANH: mode = CUDNN_ACTIVATION_TANH; break;
    case OPS_ACT_ELU: mode = CUDNN_ACTIVATION_ELU; break;
    default: return;
    }
    const peer *p = s->peer;
    if (args->act == OPS_ACT_ELU && args->math == OPS_MATH_STRICT)
        return;
    classic_step *c = create_classic(p, "cudnnActivationForward", run_activation, x, y);
    if (c && args->act == OPS_ACT_ELU)
        c->step.numerics.function_bits = ELU_BITS;
    offer_classic(s, c,
                  c && cudnn_ok(p, cudnnCreateActivationDescriptor(&c->activation)) &&
                      cudnn_ok(p, cudnnSetActivationDescriptor(
                                      c->activation, mode, CUDNN_PROPAGATE_NAN, args->elu_alpha)));
}

/* Any dense layout is the same to an activation, so cuDNN gets the one that it likes best. */
static ops_tensor as_channels_last(const ops_tensor *t) {
    int64_t channels = t->rank ? t->shape[t->rank - 1] : 1;
    return ops_tensor_nhwc(t->dtype, t->data, 1, channels ? ops_tensor_elements(t) / channels : 0,
                           1, channels);
}

void offer_act(search *s) {
    const ops_act_args *args = s->args;
    const ops_tensor *x = args->x, *y = args->y;
    if (!is_packed(x) ||
        memcmp(x->strides, y->strides, (size_t)x->rank * sizeof *x->strides) != 0) {
        complain(s->peer, "x and y must be dense, in one layout");
        return;
    }
    offer_classic_activation(s, as_channels_last(x), as_channels_last(y));
    graph *g = graph_create(s);
    descriptor input = operand_tensor(g, &args->x, as_channels_last(x));
    add_activation(g, ACTIVATION_OF(args), input, operand_tensor(g, &args->y, as_channels_last(y)));
    offer_route(s, fastest_engine(s, g, "pointwise"));
}

static bool run_softmax(const step *self, const peer *p, const void *untyped) {
    const classic_step *c = (const classic_step *)self;
    const ops_softmax_args *args = untyped;
    return cudnn_ok(p, cudnnSoftmaxForward(p->cudnn,
                                           args->log ? CUDNN_SOFTMAX_LOG : CUDNN_SOFTMAX_ACCURATE,
                                           c->mode, &replace[0], c->x, args->x->data, &replace[1],
                                           c->y, args->y->data));
}

void offer_softmax(search *s) {
    const ops_softmax_args *args = s->args;
    int axis = (args->axis + args->x->rank) % args->x->rank;
    ops_tensor x, y;
    if (!split_at_axis(s->peer, args->x, axis, axis + 1, &x) ||
        !split_at_axis(s->peer, args->y, axis, axis + 1, &y))
        return;
    /* Along the last axis, both modes mean the same. */
    const cudnnSoftmaxMode_t modes[] = {CUDNN_SOFTMAX_MODE_CHANNEL, CUDNN_SOFTMAX_MODE_INSTANCE};
    for (int i = 0; i < (x.shape[2] == 1 ? 2 : 1); i++) {
        classic_step *c = create_classic(s->peer, "cudnnSoftmaxForward", run_softmax, x, y);
        if (c) {
            c->mode = modes[i];
            /* It keeps the exponentials in y, so with y's precision, until it divides them. */
            c->step.numerics.input_bits = partial_sum_bits(y.dtype);
        }
        offer_classic(s, c, c);
    }
}
