/* Activation and softmax, and their gradients. */
#include "classic.h"
#include "gradients.h"

#include <ops/act_backward.h>
#include <ops/softmax_backward.h>

#include <string.h>

/* Its ELU subtracts 1 from an exponential that is good to two ULPs, and so cancels near 0. */
enum { ELU_BITS = 22 };

/* 1 - tanh^2 doubles the error of the hardware's tanh, and GELU multiplies that by a few more. */
enum { TANH_SLOPE_BITS = 13 };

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

static bool are_dense_alike(const ops_tensor *a, const ops_tensor *b) {
    return is_packed(a) &&
           memcmp(a->strides, b->strides, (size_t)a->rank * sizeof *a->strides) == 0;
}

void offer_act(search *s) {
    const ops_act_args *args = s->args;
    const ops_tensor *x = args->x, *y = args->y;
    if (!are_dense_alike(x, y)) {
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

static const cudnnSoftmaxMode_t softmax_modes[] = {CUDNN_SOFTMAX_MODE_CHANNEL,
                                                   CUDNN_SOFTMAX_MODE_INSTANCE};

/* Along the last axis, both modes mean the same. */
static int count_modes(const ops_tensor *view) {
    return view->shape[2] == 1 ? 2 : 1;
}

void offer_softmax(search *s) {
    const ops_softmax_args *args = s->args;
    int axis = (args->axis + args->x->rank) % args->x->rank;
    ops_tensor x, y;
    if (!split_at_axis(s->peer, args->x, axis, axis + 1, &x) ||
        !split_at_axis(s->peer, args->y, axis, axis + 1, &y))
        return;
    for (int i = 0; i < count_modes(&x); i++) {
        classic_step *c = create_classic(s->peer, "cudnnSoftmaxForward", run_softmax, x, y);
        if (c) {
            c->mode = softmax_modes[i];
            /* It keeps the exponentials in y, so with y's precision, until it divides them. */
            c->step.numerics.input_bits = partial_sum_bits(y.dtype);
        }
        offer_classic(s, c, c);
    }
}

static bool find_backward_mode(const ops_act_backward_args *a, cudnnPointwiseMode_t *mode) {
    switch (a->act) {
    case OPS_ACT_RELU: *mode = CUDNN_POINTWISE_RELU_BWD; return true;
    case OPS_ACT_SIGMOID: *mode = CUDNN_POINTWISE_SIGMOID_BWD; return a->x;
    case OPS_ACT_TANH: *mode = CUDNN_POINTWISE_TANH_BWD; return a->x;
    case OPS_ACT_SILU: *mode = CUDNN_POINTWISE_SWISH_BWD; return true;
    case OPS_ACT_GELU: *mode = CUDNN_POINTWISE_GELU_BWD; return true;
    case OPS_ACT_GELU_TANH: *mode = CUDNN_POINTWISE_GELU_APPROX_TANH_BWD; return true;
    default: return false;
    }
}

void offer_act_backward(search *s) {
    const ops_act_backward_args *a = s->args;
    const ops_tensor *const *given = a->x ? &a->x : &a->y;
    cudnnPointwiseMode_t mode;
    if (!find_backward_mode(a, &mode) || a->accumulate || !a->dx ||
        !are_dense_alike(*given, a->dy) || !are_dense_alike(a->dy, a->dx)) {
        complain(
            s->peer,
            "this adapter writes dx for ReLU, or from x for sigmoid, tanh, SiLU and the GELUs, "
            "all dense in one layout");
        return;
    }
    const bool uses_tanh = a->act == OPS_ACT_TANH || a->act == OPS_ACT_GELU_TANH;
    if (uses_tanh && a->math == OPS_MATH_STRICT) {
        complain(s->peer, "cuDNN's engines approximate this activation");
        return;
    }
    graph *g = graph_create(s);
    g->function_bits = uses_tanh ? TANH_SLOPE_BITS : 0;
    descriptor function = graph_descriptor(g, CUDNN_BACKEND_POINTWISE_DESCRIPTOR);
    set_attribute(g, function, CUDNN_ATTR_POINTWISE_MODE, CUDNN_TYPE_POINTWISE_MODE, 1, &mode);
    set_attribute(g, function, CUDNN_ATTR_POINTWISE_MATH_PREC, CUDNN_TYPE_DATA_TYPE, 1,
                  &(cudnnDataType_t){CUDNN_DATA_FLOAT});
    descriptor d = graph_descriptor(g, CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR);
    set_descriptor(g, d, CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR, finalize(g, function));
    set_descriptor(g, d, CUDNN_ATTR_OPERATION_POINTWISE_XDESC,
                   operand_tensor(g, given, as_channels_last(*given)));
    set_descriptor(g, d, CUDNN_ATTR_OPERATION_POINTWISE_DYDESC,
                   operand_tensor(g, &a->dy, as_channels_last(a->dy)));
    set_descriptor(g, d, CUDNN_ATTR_OPERATION_POINTWISE_DXDESC,
                   operand_tensor(g, &a->dx, as_channels_last(a->dx)));
    add_operation(g, d);
    offer_route(s, fastest_engine(s, g, "pointwise"));
}

static bool run_softmax_backward(const step *self, const peer *p, const void *untyped) {
    const classic_step *c = (const classic_step *)self;
    const ops_softmax_backward_args *a = untyped;
    return cudnn_ok(
        p, cudnnSoftmaxBackward(p->cudnn, a->log ? CUDNN_SOFTMAX_LOG : CUDNN_SOFTMAX_ACCURATE,
                                c->mode, &replace[0], c->x, a->y->data, c->y, a->dy->data,
                                &(float){(float)a->accumulate}, c->y, a->dx->data));
}

void offer_softmax_backward(search *s) {
    const ops_softmax_backward_args *a = s->args;
    int axis = (a->axis + a->y->rank) % a->y->rank;
    ops_tensor y, gradient;
    if (!split_at_axis(s->peer, a->y, axis, axis + 1, &y) ||
        !split_at_axis(s->peer, a->dy, axis, axis + 1, &gradient) ||
        !split_at_axis(s->peer, a->dx, axis, axis + 1, &gradient))
        return;
    for (int i = 0; i < count_modes(&y); i++) {
        classic_step *c =
            create_classic(s->peer, "cudnnSoftmaxBackward", run_softmax_backward, y, gradient);
        if (c)
            c->mode = softmax_modes[i];
        offer_classic(s, c, c);
    }
}
