/* Float arithmetic, element by element. */
#include "operators/operators.h"

static tensor emit_binary(planner *p, ops_binary_fn fn, tensor a, tensor b, tensor y) {
    ops_binary_args args = ops_binary_defaults();
    args.a = use(p, a), args.b = use(p, b), args.y = use(p, y);
    args.fn = fn;
    emit(p, &args);
    return y;
}

tensor combined(planner *p, ops_binary_fn fn, tensor a, tensor b) {
    return emit_binary(p, fn, a, b, fresh(p, common_shape(p, a, b)));
}

static void lower_binary(planner *p, const node *n) {
    tensor a = input(p, 0), b = input(p, 1);
    if (b.dtype != OPS_F32) /* an integer exponent */
        b = copied(p, b, shaped(OPS_F32, b.rank, b.shape));
    tensor y = common_shape(p, a, b);
    y = fresh_over(p, y, same_shape(a, y) ? a : b);
    set_output(p, 0, emit_binary(p, (ops_binary_fn)n->op->variant, a, b, y));
}

static void lower_variadic(planner *p, const node *n) {
    tensor y = input(p, 0);
    for (int i = 1; i < n->input_count; i++)
        y = combined(p, (ops_binary_fn)n->op->variant, y, input(p, i));
    set_output(p, 0, y);
}

static void lower_neg(planner *p, const node *n) {
    (void)n;
    set_output(p, 0, combined(p, OPS_BINARY_MUL, input(p, 0), scalar(p, -1)));
}

static void lower_reciprocal(planner *p, const node *n) {
    (void)n;
    set_output(p, 0, combined(p, OPS_BINARY_DIV, scalar(p, 1), input(p, 0)));
}

const operation arithmetic[] = {
    {"Add", 7, FLOATS, lower_binary, OPS_BINARY_ADD},
    {"Sub", 7, FLOATS, lower_binary, OPS_BINARY_SUB},
    {"Mul", 7, FLOATS, lower_binary, OPS_BINARY_MUL},
    {"Div", 7, FLOATS, lower_binary, OPS_BINARY_DIV},
    {"Pow", 7, FLOATS, lower_binary, OPS_BINARY_POW},
    {"Sum", 6, FLOATS, lower_variadic, OPS_BINARY_ADD},
    {"Min", 6, FLOATS, lower_variadic, OPS_BINARY_MIN},
    {"Max", 6, FLOATS, lower_variadic, OPS_BINARY_MAX},
    {"Neg", 6, FLOATS, lower_neg},
    {"Reciprocal", 6, FLOATS, lower_reciprocal},
    {0},
};
