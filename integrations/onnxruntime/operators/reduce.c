/* Reductions. */
#include "operators/operators.h"

enum { AXES = 1 };

static void reduce(planner *p, const node *n, unsigned axes, ops_dtype dtype) {
    tensor x = input(p, 0), y = x;
    y.dtype = dtype;
    for (int axis = 0; axis < x.rank; axis++)
        if (axes >> axis & 1)
            y.shape[axis] = 1;
    y = fresh(p, laid_out_like(y, x));

    ops_reduce_args args = ops_reduce_defaults();
    args.fn = (ops_reduce_fn)n->op->variant;
    args.x = use(p, x), args.y = use(p, y);
    if (elements(x) == 0 && (args.fn == OPS_REDUCE_MIN || args.fn == OPS_REDUCE_MAX))
        fill(p, y, args.fn == OPS_REDUCE_MIN ? INFINITY : -INFINITY);
    else
        emit(p, &args);

    for (int axis = x.rank - 1; axis >= 0 && !int_attribute(n, "keepdims", 1); axis--)
        if (axes >> axis & 1)
            y = without_axis(y, axis);
    set_output(p, 0, y);
}

static void lower_reduce(planner *p, const node *n) {
    unsigned axes = axis_set(early_ints(p, AXES, "axes"), input(p, 0).rank);
    if (!axes && int_attribute(n, "noop_with_empty_axes", 0))
        set_output(p, 0, input(p, 0));
    else
        reduce(p, n, axes ? axes : ~0U, OPS_F32);
}

static void lower_position(planner *p, const node *n) {
    reduce(p, n, 1U << axis_of(int_attribute(n, "axis", 0), input(p, 0).rank), OPS_S64);
}

static bool takes_first(const node *n) {
    return !int_attribute(n, "select_last_index", 0);
}

const operation reductions[] = {
    {"ReduceSum", 1, FLOATS, lower_reduce, OPS_REDUCE_SUM, INPUT(AXES)},
    {"ReduceMean", 1, FLOATS, lower_reduce, OPS_REDUCE_MEAN, INPUT(AXES)},
    {"ReduceMin", 1, FLOATS, lower_reduce, OPS_REDUCE_MIN, INPUT(AXES)},
    {"ReduceMax", 1, FLOATS, lower_reduce, OPS_REDUCE_MAX, INPUT(AXES)},
    {"ArgMin", 1, FLOATS, lower_position, OPS_REDUCE_ARGMIN, .accepts = takes_first},
    {"ArgMax", 1, FLOATS, lower_position, OPS_REDUCE_ARGMAX, .accepts = takes_first},
    {0},
};
