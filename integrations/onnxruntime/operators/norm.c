/* Normalization. */
#include "operators/operators.h"

enum { X, SCALE, SHIFT, RUNNING_MEAN, RUNNING_VARIANCE };
enum { Y, MEAN, INV_STD };
enum { CENTERED, RMS };

static float epsilon_of(const node *n) {
    return float_attribute(n, "epsilon", 1e-5F);
}

static tensor normalized_output(planner *p) {
    tensor x = input(p, X), y = fresh_over(p, laid_out_like(x, x), x);
    set_output(p, Y, y);
    return y;
}

static void lower_batchnorm(planner *p, const node *n) {
    ops_batchnorm_args args = ops_batchnorm_defaults();
    args.x = use(p, input(p, X)), args.y = use(p, normalized_output(p));
    args.scale = use(p, input(p, SCALE)), args.shift = use(p, input(p, SHIFT));
    args.running_mean = use(p, input(p, RUNNING_MEAN));
    args.running_var = use(p, input(p, RUNNING_VARIANCE));
    args.epsilon = epsilon_of(n);
    SET_ACTIVATION(args, n->act);
    emit(p, &args);
}

static void lower_groupnorm(planner *p, const node *n) {
    ops_groupnorm_args args = ops_groupnorm_defaults();
    args.x = use(p, input(p, X)), args.y = use(p, normalized_output(p));
    args.scale = use(p, input(p, SCALE)), args.shift = use(p, input(p, SHIFT));
    args.groups = (int32_t)int_attribute(n, "num_groups", 0);
    args.epsilon = epsilon_of(n);
    SET_ACTIVATION(args, n->act);
    emit(p, &args);
}

/* An optional output with one element for each group. */
static const ops_tensor *statistic(planner *p, const node *n, int index, int axis) {
    if (!n->outputs[index])
        return NULL;
    tensor t = input(p, X);
    for (; axis < t.rank; axis++)
        t.shape[axis] = 1;
    t = fresh(p, dense(t));
    set_output(p, index, t);
    return use(p, t);
}

static void normalize_rows(planner *p, const node *n, int axis, float epsilon) {
    const ops_tensor *x = use(p, input(p, X)), *y = use(p, normalized_output(p));
    if (n->op->variant == RMS) {
        ops_rmsnorm_args args = ops_rmsnorm_defaults();
        args.x = x, args.y = y, args.scale = use(p, input(p, SCALE));
        args.axis = axis, args.epsilon = epsilon;
        emit(p, &args);
    } else {
        ops_layernorm_args args = ops_layernorm_defaults();
        args.x = x, args.y = y;
        args.scale = use(p, input(p, SCALE)), args.shift = use(p, input(p, SHIFT));
        args.mean = statistic(p, n, MEAN, axis), args.inv_std = statistic(p, n, INV_STD, axis);
        args.axis = axis, args.epsilon = epsilon;
        emit(p, &args);
    }
}

static void lower_layernorm(planner *p, const node *n) {
    normalize_rows(p, n, axis_of(int_attribute(n, "axis", -1), input(p, X).rank), epsilon_of(n));
}

static void lower_fused_norm(planner *p, const node *n) {
    tensor x = input(p, X);
    if (x.rank > 0 && broadcasts_to(input(p, SCALE), x) && broadcasts_to(input(p, SHIFT), x))
        normalize_rows(p, n, x.rank - 1, n->factor);
    else
        unfuse(p);
}

static bool is_all_f32(const node *n) {
    for (int i = 0; i < n->input_count; i++)
        if (n->inputs[i] && !has_type(n->inputs[i], FLOATS))
            return false;
    return int_attribute(n, "stash_type", ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT) ==
               ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT &&
           epsilon_of(n) >= 0;
}

static bool accepts_batchnorm(const node *n) {
    return is_all_f32(n) && n->output_count == 1 && n->inputs[X]->rank != 1 &&
           !int_attribute(n, "training_mode", 0) && int_attribute(n, "spatial", 1);
}

const operation fused_layernorm = {"fused layernorm", 0, FLOATS, lower_fused_norm, CENTERED};
const operation fused_rmsnorm = {"fused RMSnorm", 0, FLOATS, lower_fused_norm, RMS};

const operation norms[] = {
    {"BatchNormalization", 7, FLOATS, lower_batchnorm, .accepts = accepts_batchnorm},
    {"InstanceNormalization", 6, FLOATS, lower_groupnorm, .accepts = is_all_f32},
    {"GroupNormalization", 21, FLOATS, lower_groupnorm, .accepts = is_all_f32},
    {"LayerNormalization", 1, FLOATS, lower_layernorm, CENTERED, .accepts = is_all_f32},
    {"RMSNormalization", 23, FLOATS, lower_layernorm, RMS, .accepts = is_all_f32},
    {0},
};
