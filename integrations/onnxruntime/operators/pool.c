/* Pooling. */
#include "operators/operators.h"

static void emit_pool(planner *p, const node *n, ops_pool_args *args) {
    tensor x = input(p, 0);
    ops_tensor described;
    args->mode = (ops_pool_mode)n->op->variant;
    args->x = use(p, x);
    check_ops(NULL, ops_pool_output(args, &described));
    tensor y = fresh(p, laid_out_like(shaped(x.dtype, described.rank, described.shape), x));
    args->y = use(p, y);
    set_output(p, 0, y);
    if (n->outputs[1]) {
        y.dtype = OPS_S64;
        tensor indices = fresh(p, y);
        args->indices = use(p, indices);
        args->indexing =
            int_attribute(n, "storage_order", 0) ? OPS_INDEX_COLUMN_MAJOR : OPS_INDEX_TENSOR;
        set_output(p, 1, indices);
    }
    emit(p, args);
}

static void lower_pool(planner *p, const node *n) {
    window taps = window_of(n, input(p, 0), ints_attribute(n, "kernel_shape"));
    ops_pool_args args = ops_pool_defaults();
    SET_WINDOW(args, taps);
    memcpy(args.kernel, taps.kernel, sizeof taps.kernel);
    args.ceil_mode = int_attribute(n, "ceil_mode", 0) != 0;
    args.count_pad = int_attribute(n, "count_include_pad", 0) != 0;
    emit_pool(p, n, &args);
}

static void lower_global_pool(planner *p, const node *n) {
    ops_pool_args args = ops_pool_defaults();
    args.adaptive = true;
    emit_pool(p, n, &args);
}

static bool any_above(ints list, int64_t limit) {
    for (int i = 0; i < list.count; i++)
        if (list.at[i] > limit)
            return true;
    return false;
}

/* A dilated window can hold only padding, which libops refuses. */
static bool accepts_pool(const node *n) {
    bool is_padded = any_above(ints_attribute(n, "pads"), 0) ||
                     !equal(text_attribute(n, "auto_pad", "NOTSET"), "NOTSET");
    return accepts_window(n) && !(is_padded && any_above(ints_attribute(n, "dilations"), 1));
}

const operation pools[] = {
    {"MaxPool", 1, FLOATS | BYTES, lower_pool, OPS_POOL_MAX, .accepts = accepts_pool},
    {"AveragePool", 1, FLOATS, lower_pool, OPS_POOL_AVERAGE, .accepts = accepts_pool},
    {"GlobalMaxPool", 1, FLOATS, lower_global_pool, OPS_POOL_MAX, .accepts = accepts_window},
    {"GlobalAveragePool", 1, FLOATS, lower_global_pool, OPS_POOL_AVERAGE,
     .accepts = accepts_window},
    {0},
};
