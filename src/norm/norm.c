/* The norms' public entries and descriptions. */
#include "norm/norm.h"

#include "core/float_types.h"
#include "core/run.h"

#define OPTIONAL_INPUT(type, member, ...)                                                          \
    OPERAND(type, member, OPS_ROLE_INPUT, .optional = true, .may_be = __VA_ARGS__)
#define OPTIONAL_OUTPUT(type, member) OPERAND(type, member, OPS_ROLE_OUTPUT, .optional = true)

/* Every norm starts with these. */
#define SHARED_OPERANDS(type, residual_may_be)                                                     \
    OPERAND(type, x, OPS_ROLE_INPUT, .may_be = "y"), OPTIONAL_INPUT(type, scale, NULL),            \
        OPTIONAL_INPUT(type, residual, residual_may_be), OPERAND(type, y, OPS_ROLE_OUTPUT),        \
        OPTIONAL_OUTPUT(type, inv_std)

static const operand_def batchnorm_operands[] = {
    SHARED_OPERANDS(ops_batchnorm_args, "y"),
    OPTIONAL_INPUT(ops_batchnorm_args, shift, NULL),
    OPTIONAL_OUTPUT(ops_batchnorm_args, mean),
    OPTIONAL_INPUT(ops_batchnorm_args, running_mean, "next_mean"),
    OPTIONAL_INPUT(ops_batchnorm_args, running_var, "next_var"),
    OPTIONAL_OUTPUT(ops_batchnorm_args, next_mean),
    OPTIONAL_OUTPUT(ops_batchnorm_args, next_var),
};

static const operand_def groupnorm_operands[] = {
    SHARED_OPERANDS(ops_groupnorm_args, "y"),
    OPTIONAL_INPUT(ops_groupnorm_args, shift, NULL),
    OPTIONAL_OUTPUT(ops_groupnorm_args, mean),
};

static const operand_def layernorm_operands[] = {
    SHARED_OPERANDS(ops_layernorm_args, "sum"),
    OPTIONAL_INPUT(ops_layernorm_args, shift, NULL),
    OPTIONAL_OUTPUT(ops_layernorm_args, mean),
    OPTIONAL_OUTPUT(ops_layernorm_args, sum),
};

static const operand_def rmsnorm_operands[] = {
    SHARED_OPERANDS(ops_rmsnorm_args, "sum"),
    OPTIONAL_OUTPUT(ops_rmsnorm_args, sum),
};

const char *const norm_tensor_names[NORM_TENSORS] = {
    "x",    "scale",   "shift",        "residual",    "y",         "sum",
    "mean", "inv_std", "running_mean", "running_var", "next_mean", "next_var"};

static const op_def *read_options(const void *args, norm_call *c) {
    const ops_batchnorm_args *batch = args;
    const ops_groupnorm_args *group = args;
    const ops_layernorm_args *layer = args;
    const ops_rmsnorm_args *rms = args;
    switch (c->kind) {
    case OPS_KIND_BATCHNORM:
        c->training = batch->training, c->biased_var = batch->biased_var;
        c->epsilon = batch->epsilon, c->momentum = batch->momentum;
        c->act = (activation)ACTIVATION_OF(batch);
        return &batchnorm_op;
    case OPS_KIND_GROUPNORM:
        c->groups = group->groups, c->epsilon = group->epsilon;
        c->act = (activation)ACTIVATION_OF(group);
        return &groupnorm_op;
    case OPS_KIND_LAYERNORM:
        c->axis = layer->axis, c->epsilon = layer->epsilon;
        return &layernorm_op;
    default: c->axis = rms->axis, c->epsilon = rms->epsilon; return &rmsnorm_op;
    }
}

norm_call norm_call_of(const void *args) {
    norm_call c = {.kind = ((const ops_args *)args)->kind, .training = 1};
    const op_def *op = read_options(args, &c);
    for (int t = 0; t < NORM_TENSORS; t++) {
        c.operand[t] = find_operand(op, norm_tensor_names[t]);
        c.tensor[t] = c.operand[t] < 0 ? NULL : *operand_slot(op, args, c.operand[t]);
    }
    return c;
}

ops_status check_norm_types(const void *args) {
    return check_float_types(args, (const char *[]){"scale", "shift", "mean", "inv_std",
                                                    "running_mean", "running_var", "next_mean",
                                                    "next_var", "dscale", "dshift", NULL});
}

static void refine_batchnorm_operand(const void *args, int operand, ops_operand *described) {
    if (operand == norm_call_of(args).operand[NORM_RUNNING_VAR])
        described->low = 0.25, described->high = 4;
}

/* Training cannot keep a batch in cache, so it reads x twice. */
static double batchnorm_bytes(const void *untyped) {
    const ops_batchnorm_args *args = untyped;
    double passes = 2 + args->training + (args->residual != NULL);
    return passes * (double)ops_tensor_elements(args->x) * dtypes[args->x->dtype].bytes;
}

static void batchnorm_defaults(void *args) {
    *(ops_batchnorm_args *)args = ops_batchnorm_defaults();
}

static void groupnorm_defaults(void *args) {
    *(ops_groupnorm_args *)args = ops_groupnorm_defaults();
}

static void layernorm_defaults(void *args) {
    *(ops_layernorm_args *)args = ops_layernorm_defaults();
}

static void rmsnorm_defaults(void *args) {
    *(ops_rmsnorm_args *)args = ops_rmsnorm_defaults();
}

#define NORM(word, number)                                                                         \
    .name = #word, .kind = (number), .args_bytes = sizeof(ops_##word##_args),                      \
    .defaults = word##_defaults, .operands = word##_operands,                                      \
    .operand_count = COUNT_OF(word##_operands), .analyze = analyze_norm,                           \
    .problem_bytes = sizeof(norm_problem), .cpu = &norm_cpu_solvers, .reference = &norm_reference, \
    .syntax = &word##_syntax, .cuda = IF_CUDA(&norm_cuda_solvers)

const op_def batchnorm_op = {NORM(batchnorm, OPS_KIND_BATCHNORM),
                             .refine_operand = refine_batchnorm_operand, .bytes = batchnorm_bytes};
const op_def groupnorm_op = {NORM(groupnorm, OPS_KIND_GROUPNORM)};
const op_def layernorm_op = {NORM(layernorm, OPS_KIND_LAYERNORM)};
const op_def rmsnorm_op = {NORM(rmsnorm, OPS_KIND_RMSNORM)};

ops_status ops_batchnorm(ops_context *context, const ops_batchnorm_args *args) {
    return run_operator(context, &batchnorm_op, args);
}

ops_status ops_groupnorm(ops_context *context, const ops_groupnorm_args *args) {
    return run_operator(context, &groupnorm_op, args);
}

ops_status ops_layernorm(ops_context *context, const ops_layernorm_args *args) {
    return run_operator(context, &layernorm_op, args);
}

ops_status ops_rmsnorm(ops_context *context, const ops_rmsnorm_args *args) {
    return run_operator(context, &rmsnorm_op, args);
}
