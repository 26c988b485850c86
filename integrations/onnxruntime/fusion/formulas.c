/* Finds the operators that exporters spell out: activations, norms and attention. */
#include "fusion/fusion.h"
#include "fusion/pattern.h"

#define ADD(a, b) OP("Add", a, b)
#define MUL(a, b) OP("Mul", a, b)
#define DIV(a, b) OP("Div", a, b)
#define OVER(a, divisor) EITHER(DIV(a, NUMBER(divisor)), MUL(a, NUMBER(1 / (divisor))))

enum { X, CENTERED, EPSILON, Q, K, V, MASK, WEIGHTS, FACTOR, DIVISOR };

static bool match_node(const pattern *p, const node *last, match *m) {
    *m = (match){0};
    return has_type(last->outputs[0], FLOATS) && matches(p, last->outputs[0], m);
}

/* Activations */

static bool has_hard_swish_gate(const node *n) {
    return fabsf(float_attribute(n, "alpha", 0) - 1.0F / 6) < 1e-7F &&
           float_attribute(n, "beta", 0.5F) == 0.5F;
}

/* x * (1 + curve) / 2, in any order. */
#define GELU_OF(curve)                                                                             \
    EITHER(MUL(MUL(ANY(X), ADD(curve, NUMBER(1))), NUMBER(0.5F)),                                  \
           MUL(ADD(curve, NUMBER(1)), MUL(ANY(X), NUMBER(0.5F))),                                  \
           MUL(MUL(ADD(curve, NUMBER(1)), NUMBER(0.5F)), ANY(X)))
PART(erf_curve, OP("Erf", OVER(ANY(X), 1.4142135624F)));
PART(cube, OP("Pow", ANY(X), NUMBER(3)), MUL(MUL(ANY(X), ANY(X)), ANY(X)));
PART(cubic, ADD(MUL(&cube, NUMBER(0.044715F)), ANY(X)));
PART(tanh_curve, OP("Tanh", MUL(&cubic, NUMBER(0.7978845608F))));
PART(sixfold_gate, OP("Clip", ADD(ANY(X), NUMBER(3)), NUMBER(0), NUMBER(6)));

static const struct {
    ops_activation kind;
    const pattern *formula;
} spelled_activations[] = {
    {OPS_ACT_SILU, MUL(OP("Sigmoid", ANY(X)), ANY(X))},
    {OPS_ACT_HARD_SWISH, MUL(OP_IF(has_hard_swish_gate, "HardSigmoid", ANY(X)), ANY(X))},
    {OPS_ACT_HARD_SWISH, OVER(MUL(&sixfold_gate, ANY(X)), 6.0F)},
    {OPS_ACT_GELU, GELU_OF(&erf_curve)},
    {OPS_ACT_GELU_TANH, GELU_OF(&tanh_curve)},
};

void fuse_activation(graph *g, node *last) {
    match m;
    for (int i = 0; i < COUNT_OF(spelled_activations); i++)
        if (match_node(spelled_activations[i].formula, last, &m)) {
            node fused = new_node(g, &fused_activation, last);
            fused.inputs[0] = m.at[X];
            fused.act.kind = spelled_activations[i].kind;
            replace(g, last, fused);
            return;
        }
}

/* Norms */

static bool reduces_last_axis(const node *n) {
    ints axes = ints_attribute(n, "axes");
    float axis = axes.count == 1 ? (float)axes.at[0] : NAN;
    is_scalar(n->inputs[1], &axis);
    return int_attribute(n, "keepdims", 1) && (axis == -1 || axis == (float)n->inputs[0]->rank - 1);
}

#define MEAN(a) OP_IF(reduces_last_axis, "ReduceMean", a)
#define MEAN_SQUARE(a) MEAN(EITHER(OP("Pow", a, NUMBER(2)), MUL(a, a)))
#define OVER_ROOT(a, root)                                                                         \
    DIV(a, root), MUL(EITHER(OP("Reciprocal", root), DIV(NUMBER(1), root)), a)

PART(centered, AS(CENTERED, OP("Sub", ANY(X), MEAN(ANY(X)))));
PART(variance, MEAN_SQUARE(&centered));
PART(deviation, OP("Sqrt", ADD(&variance, SCALAR(EPSILON))));
PART(layernorm, OVER_ROOT(&centered, &deviation));

PART(mean_square, MEAN_SQUARE(ANY(X)));
PART(root_mean_square, OP("Sqrt", ADD(&mean_square, SCALAR(EPSILON))));
PART(rmsnorm, OVER_ROOT(ANY(X), &root_mean_square));

/* A norm takes the Mul after it as its scale, and a layernorm the next Add as its shift. */
static void extend_norm(graph *g, node *last) {
    enum { SCALE = 1, SHIFT };
    int slot = is_op(last, "Mul") ? SCALE : SHIFT;
    for (int side = 0; side < 2; side++) {
        const node *norm = private_producer(last->inputs[side]);
        if (norm && !norm->inputs[slot] && !norm->inputs[SHIFT] &&
            (norm->op == &fused_layernorm || (norm->op == &fused_rmsnorm && slot == SCALE))) {
            node fused = copy_node(g, norm);
            fused.inputs[slot] = last->inputs[1 - side];
            replace(g, last, fused);
            return;
        }
    }
}

void fuse_norm(graph *g, node *last) {
    match m;
    float epsilon;
    bool is_centered = match_node(&layernorm, last, &m);
    if ((is_centered || match_node(&rmsnorm, last, &m)) && is_scalar(m.at[EPSILON], &epsilon) &&
        epsilon >= 0) {
        node fused = new_node(g, is_centered ? &fused_layernorm : &fused_rmsnorm, last);
        fused.inputs[0] = m.at[X];
        fused.factor = epsilon;
        replace(g, last, fused);
    } else if (is_op(last, "Mul") || is_op(last, "Add")) {
        extend_norm(g, last);
    }
}

/* Attention */

/* Before version 13 the default is not the last axis. */
static bool names_its_axis(const node *n) {
    return n->version >= 13 || find_attribute(n, "axis");
}

#define SCALED(a) EITHER(MUL(a, SCALAR(FACTOR)), DIV(a, SCALAR(DIVISOR)), a)

PART(scores, SCALED(OP("MatMul", ANY(Q), ANY(K))));
PART(masked_scores, ADD(&scores, ANY(MASK)), &scores);
PART(weights, AS(WEIGHTS, OP_IF(names_its_axis, "Softmax", &masked_scores)));
/* PyTorch's export zeroes the rows that see no key, which libops does anyway. */
PART(safe_weights, &weights, OP("Where", OP("IsNaN", &weights), NUMBER(0), &weights));
PART(attention, OP("MatMul", &safe_weights, ANY(V)));

static float factor_of(const match *m) {
    float factor = 1, divisor = 1;
    is_scalar(m->at[FACTOR], &factor);
    is_scalar(m->at[DIVISOR], &divisor);
    return factor / divisor;
}

/* Moves a constant factor of q or k into the attention's own. */
static value *unscaled(value *v, float *factor) {
    match m = {0};
    matches(SCALED(ANY(X)), v, &m);
    *factor *= factor_of(&m);
    return m.at[X];
}

void fuse_attention(graph *g, node *last) {
    match m;
    if (!match_node(&attention, last, &m))
        return;
    /* If others read the weights, they are computed anyway. */
    int own_uses = last->inputs[0] == m.at[WEIGHTS] ? 1 : 2;
    if (m.at[WEIGHTS]->uses > own_uses)
        return;
    const node *softmax = m.at[WEIGHTS]->producer;
    node fused = new_node(g, &fused_attention, last);
    fused.attributes = softmax->attributes, fused.attribute_count = softmax->attribute_count;
    fused.factor = factor_of(&m);
    fused.inputs[0] = unscaled(m.at[Q], &fused.factor);
    fused.inputs[1] = unscaled(m.at[K], &fused.factor);
    fused.inputs[2] = m.at[V], fused.inputs[3] = m.at[MASK];
    if (isnormal(fused.factor))
        replace(g, last, fused);
}
