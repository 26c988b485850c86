/* The public entries and descriptions of the norms' gradients. */
#include "norm/backward.h"

#include "core/gradients.h"
#include "core/run.h"

#define OPTIONAL_INPUT(type, member) OPERAND(type, member, OPS_ROLE_INPUT, .optional = true)
#define GRADIENT(type, member) OPERAND(type, member, OPS_ROLE_OUTPUT, .optional = true)

/* Which statistics are required depends on the call, so analysis checks that. */
#define SHARED_OPERANDS(type)                                                                      \
    OPERAND(type, x, OPS_ROLE_INPUT), OPERAND(type, dy, OPS_ROLE_INPUT),                           \
        OPTIONAL_INPUT(type, scale), OPTIONAL_INPUT(type, residual),                               \
        OPTIONAL_INPUT(type, inv_std), GRADIENT(type, dx), GRADIENT(type, dscale),                 \
        GRADIENT(type, dresidual)
#define CENTRED_OPERANDS(type)                                                                     \
    SHARED_OPERANDS(type), OPTIONAL_INPUT(type, mean), GRADIENT(type, dshift)

static const operand_def batchnorm_operands[] = {
    CENTRED_OPERANDS(ops_batchnorm_backward_args),
    OPTIONAL_INPUT(ops_batchnorm_backward_args, shift),
    OPTIONAL_INPUT(ops_batchnorm_backward_args, running_mean),
    OPTIONAL_INPUT(ops_batchnorm_backward_args, running_var),
};

static const operand_def groupnorm_operands[] = {
    CENTRED_OPERANDS(ops_groupnorm_backward_args),
    OPTIONAL_INPUT(ops_groupnorm_backward_args, shift),
};

static const operand_def layernorm_operands[] = {
    CENTRED_OPERANDS(ops_layernorm_backward_args),
    OPTIONAL_INPUT(ops_layernorm_backward_args, dsum),
};

static const operand_def rmsnorm_operands[] = {
    SHARED_OPERANDS(ops_rmsnorm_backward_args),
    OPTIONAL_INPUT(ops_rmsnorm_backward_args, dsum),
};

extern const op_def batchnorm_backward_op, groupnorm_backward_op, layernorm_backward_op,
    rmsnorm_backward_op;

static dnorm_call read_options(const void *args) {
    const ops_batchnorm_backward_args *batch = args;
    const ops_groupnorm_backward_args *group = args;
    const ops_layernorm_backward_args *layer = args;
    const ops_rmsnorm_backward_args *rms = args;
    switch (((const ops_args *)args)->kind) {
    case OPS_KIND_BATCHNORM_BACKWARD:
        return (dnorm_call){&batchnorm_backward_op,
                            {OPS_KIND_BATCHNORM, .training = batch->training,
                             .epsilon = batch->epsilon, .act = ACTIVATION_OF(batch)},
                            .accumulate = batch->accumulate,
                            .reserved = batch->reserved};
    case OPS_KIND_GROUPNORM_BACKWARD:
        return (dnorm_call){&groupnorm_backward_op,
                            {OPS_KIND_GROUPNORM, .groups = group->groups, .training = 1,
                             .act = ACTIVATION_OF(group)},
                            .accumulate = group->accumulate};
    case OPS_KIND_LAYERNORM_BACKWARD:
        return (dnorm_call){&layernorm_backward_op,
                            {OPS_KIND_LAYERNORM, .axis = layer->axis, .training = 1},
                            .accumulate = layer->accumulate};
    default:
        return (dnorm_call){&rmsnorm_backward_op,
                            {OPS_KIND_RMSNORM, .axis = rms->axis, .training = 1},
                            .accumulate = rms->accumulate};
    }
}

dnorm_call dnorm_call_of(const void *args) {
    dnorm_call c = read_options(args);
    const char *names[DNORM_TENSORS] = {"x",    "residual",  "dy",     "dsum",
                                        "dx",   "dresidual", "scale",  "shift",
                                        "mean", "inv_std",   "dscale", "dshift"};
    if (!c.forward.training)
        names[DNORM_MEAN] = "running_mean", names[DNORM_INV_STD] = "running_var";
    for (int t = 0; t < DNORM_TENSORS; t++) {
        c.operand[t] = find_operand(c.op, names[t]);
        c.tensor[t] = c.operand[t] < 0 ? NULL : *operand_slot(c.op, args, c.operand[t]);
    }
    c.forward.tensor[NORM_X] = c.tensor[DNORM_X];
    return c;
}

static void refine_operand(const void *args, int operand, ops_operand *described) {
    dnorm_call c = dnorm_call_of(args);
    refine_gradient(c.accumulate, described);
    if (operand == c.operand[DNORM_INV_STD])
        described->low = 0.25, described->high = 4;
}

/* As in the forward pass, training cannot keep a batch in cache, so dx reads its inputs again. */
static double batchnorm_bytes(const void *untyped) {
    const ops_batchnorm_backward_args *args = untyped;
    double inputs = 2 + (args->residual && args->act != OPS_ACT_NONE);
    double outputs = (args->dx != NULL) + (args->dresidual != NULL);
    double passes =
        inputs * (args->training && args->dx ? 2 : 1) + outputs * (1 + args->accumulate);
    return passes * (double)ops_tensor_elements(args->x) * dtypes[args->x->dtype].bytes;
}

static void batchnorm_defaults(void *args) {
    *(ops_batchnorm_backward_args *)args = ops_batchnorm_backward_defaults();
}

static void groupnorm_defaults(void *args) {
    *(ops_groupnorm_backward_args *)args = ops_groupnorm_backward_defaults();
}

static void layernorm_defaults(void *args) {
    *(ops_layernorm_backward_args *)args = ops_layernorm_backward_defaults();
}

static void rmsnorm_defaults(void *args) {
    *(ops_rmsnorm_backward_args *)args = ops_rmsnorm_backward_defaults();
}

#define BACKWARD(word, number)                                                                     \
    .name = #word, .direction = "bwd", .kind = (number),                                           \
    .args_bytes = sizeof(ops_##word##_backward_args), .defaults = word##_defaults,                 \
    .operands = word##_operands, .operand_count = COUNT_OF(word##_operands),                       \
    .analyze = analyze_norm_backward, .problem_bytes = sizeof(dnorm_problem),                      \
    .refine_operand = refine_operand, .reference = &norm_backward_reference,                       \
    .syntax = &word##_backward_syntax, .cpu = &norm_backward_cpu_solvers,                          \
    .cuda = IF_CUDA(&norm_backward_cuda_solvers)

const op_def batchnorm_backward_op = {BACKWARD(batchnorm, OPS_KIND_BATCHNORM_BACKWARD),
                                      .bytes = batchnorm_bytes};
const op_def groupnorm_backward_op = {BACKWARD(groupnorm, OPS_KIND_GROUPNORM_BACKWARD)};
const op_def layernorm_backward_op = {BACKWARD(layernorm, OPS_KIND_LAYERNORM_BACKWARD)};
const op_def rmsnorm_backward_op = {BACKWARD(rmsnorm, OPS_KIND_RMSNORM_BACKWARD)};

ops_status ops_batchnorm_backward(ops_context *context, const ops_batchnorm_backward_args *args) {
    return run_operator(context, &batchnorm_backward_op, args);
}

ops_status ops_groupnorm_backward(ops_context *context, const ops_groupnorm_backward_args *args) {
    return run_operator(context, &groupnorm_backward_op, args);
}

ops_status ops_layernorm_backward(ops_context *context, const ops_layernorm_backward_args *args) {
    return run_operator(context, &layernorm_backward_op, args);
}

ops_status ops_rmsnorm_backward(ops_context *context, const ops_rmsnorm_backward_args *args) {
    return run_operator(context, &rmsnorm_backward_op, args);
}
