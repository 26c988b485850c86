/* Activations, and softmax. */
#include "operators/operators.h"

#include <float.h>

enum { CLIP_MIN = 1, CLIP_MAX };
enum { SLOPES = 1 };

/* Where the bounds cross, ONNX gives the upper one. */
static activation clamp_between(float low, float high) {
    return (activation){OPS_ACT_CLAMP, low > high ? high : low, high};
}

/* The part that a node's attributes decide. */
static activation activation_of(const node *n) {
    ops_activation kind = (ops_activation)n->op->variant;
    if (n->op == &fused_activation)
        return n->act;
    if (kind == OPS_ACT_CLAMP)
        return (activation){kind, float_attribute(n, "min", -FLT_MAX),
                            float_attribute(n, "max", FLT_MAX)};
    if (kind == OPS_ACT_GELU && equal(text_attribute(n, "approximate", "none"), "tanh"))
        return (activation){OPS_ACT_GELU_TANH};
    return (activation){kind, .slope = float_attribute(n, "alpha", 0.01F)};
}

static void lower_activation(planner *p, const node *n) {
    tensor x = input(p, 0), y = fresh_over(p, laid_out_like(x, x), x);
    activation act = activation_of(n);
    if (act.kind == OPS_ACT_CLAMP) {
        tensor low = input(p, CLIP_MIN), high = input(p, CLIP_MAX);
        act = clamp_between(low.home ? (float)early_number(low, 0) : act.clamp_min,
                            high.home ? (float)early_number(high, 0) : act.clamp_max);
    }
    ops_act_args args = ops_act_defaults();
    SET_ACTIVATION(args, act);
    args.x = use(p, x), args.y = use(p, y);
    if (act.kind == OPS_ACT_PRELU)
        args.slopes = use(p, input(p, SLOPES));
    if (act.kind == OPS_ACT_ELU)
        args.elu_alpha = float_attribute(n, "alpha", 1);
    if (act.kind == OPS_ACT_HARD_SIGMOID) {
        args.gate_slope = float_attribute(n, "alpha", 0.2F);
        args.gate_offset = float_attribute(n, "beta", 0.5F);
    }
    emit(p, &args);
    set_output(p, 0, y);
}

bool is_fusable_activation(const node *n, activation *act) {
    if (n->op->lower != lower_activation)
        return false;
    *act = activation_of(n);
    if (act->kind != OPS_ACT_CLAMP)
        return act->kind <= OPS_ACT_GELU_TANH;
    const value *low = n->inputs[CLIP_MIN], *high = n->inputs[CLIP_MAX];
    if ((low && !is_scalar(low, &act->clamp_min)) || (high && !is_scalar(high, &act->clamp_max)))
        return false;
    *act = clamp_between(act->clamp_min, act->clamp_max);
    return true;
}

static void lower_softmax(planner *p, const node *n) {
    /* Before version 13, all the axes from `axis` on count as one. */
    bool flattens = n->version < 13;
    tensor x = input(p, 0), rows = x;
    int axis = axis_of(int_attribute(n, "axis", flattens ? 1 : -1), x.rank);
    if (flattens) {
        rows.rank = axis + 1;
        rows.shape[axis] = extent(x, axis, x.rank);
        rows = reshaped(p, x, rows);
    }
    tensor y = fresh_over(p, laid_out_like(rows, rows), rows);
    ops_softmax_args args = ops_softmax_defaults();
    args.x = use(p, rows), args.y = use(p, y);
    args.axis = axis, args.log = n->op->variant;
    emit(p, &args);
    set_output(p, 0, flattens ? reshaped(p, y, x) : y);
}

static bool accepts_swish(const node *n) {
    return float_attribute(n, "alpha", 1) == 1;
}

static bool accepts_prelu(const node *n) {
    return n->inputs[SLOPES]->rank <= n->inputs[0]->rank || n->inputs[0]->rank == 0;
}

const operation fused_activation = {"fused activation", 0, FLOATS, lower_activation};

const operation activations[] = {
    {"Relu", 6, FLOATS, lower_activation, OPS_ACT_RELU},
    {"Clip", 6, FLOATS, lower_activation, OPS_ACT_CLAMP, INPUT(CLIP_MIN) | INPUT(CLIP_MAX)},
    {"LeakyRelu", 6, FLOATS, lower_activation, OPS_ACT_LEAKY_RELU},
    {"PRelu", 7, FLOATS, lower_activation, OPS_ACT_PRELU, .accepts = accepts_prelu},
    {"Elu", 6, FLOATS, lower_activation, OPS_ACT_ELU},
    {"Sigmoid", 6, FLOATS, lower_activation, OPS_ACT_SIGMOID},
    {"HardSigmoid", 6, FLOATS, lower_activation, OPS_ACT_HARD_SIGMOID},
    {"Tanh", 6, FLOATS, lower_activation, OPS_ACT_TANH},
    {"Swish", 24, FLOATS, lower_activation, OPS_ACT_SILU, .accepts = accepts_swish},
    {"HardSwish", 14, FLOATS, lower_activation, OPS_ACT_HARD_SWISH},
    {"Gelu", 20, FLOATS, lower_activation, OPS_ACT_GELU},
    {"com.microsoft.Gelu", 1, FLOATS, lower_activation, OPS_ACT_GELU},
    {"Softplus", 1, FLOATS, lower_activation, OPS_ACT_SOFTPLUS},
    {"Mish", 18, FLOATS, lower_activation, OPS_ACT_MISH},
    {"Erf", 9, FLOATS, lower_activation, OPS_ACT_ERF},
    {"Exp", 6, FLOATS, lower_activation, OPS_ACT_EXP},
    {"Log", 6, FLOATS, lower_activation, OPS_ACT_LOG},
    {"Sqrt", 6, FLOATS, lower_activation, OPS_ACT_SQRT},
    {"Softmax", 1, FLOATS, lower_softmax, false},
    {"LogSoftmax", 1, FLOATS, lower_softmax, true},
    {0},
};
