/* The data gradient's public entry and description. */
#include "conv/backward/backward.h"
#include "core/gradients.h"
#include "core/run.h"

typedef ops_conv_backward_data_args data_args;

static const operand_def operands[DATA_OPERANDS] = {
    OPERAND(data_args, dy, OPS_ROLE_INPUT),
    OPERAND(data_args, w, OPS_ROLE_INPUT),
    OPERAND(data_args, dx, OPS_ROLE_OUTPUT),
};

ops_conv_args forward_of_data(const data_args *args) {
    ops_conv_args conv = ops_conv_defaults();
    conv.x = args->dx, conv.w = args->w, conv.y = args->dy;
    COPY_GEOMETRY(&conv, args);
    return conv;
}

ops_conv_args data_gradient_as_conv(const data_args *args) {
    ops_conv_args conv = forward_of_data(args);
    conv.x = args->dy, conv.y = args->dx;
    conv.transposed = !args->transposed;
    conv.beta = (float)args->accumulate;
    for (int axis = 0; axis < args->dx->rank - 2; axis++) {
        int64_t span = (args->w->shape[2 + axis] - 1) * conv.dilation[axis] + 1;
        int64_t padded = args->dx->shape[2 + axis] + conv.pad_before[axis] + conv.pad_after[axis];
        /* Output padding is where no filter started; so are the inputs after the last window. */
        conv.pad_after[axis] -= conv.output_pad[axis];
        conv.output_pad[axis] = conv.transposed ? (padded - span) % conv.stride[axis] : 0;
    }
    return conv;
}

static ops_status analyze(const void *untyped, void *problem) {
    const data_args *args = untyped;
    ops_conv_args conv = forward_of_data(args);
    TRY(check_flag("accumulate", args->accumulate));
    TRY(check_forward(&conv, "dx", "w"));
    if (ops_tensor_elements(args->dx) == 0)
        return OPS_OK;
    conv = data_gradient_as_conv(args);
    TRY(conv_op.analyze(&conv, problem));
    /* With one tap the directions differ only in w's strides, and more solvers take a plain one. */
    conv_problem *p = problem;
    p->transposed &= !is_pointwise(&p->axis[DEPTH]) || !is_pointwise(&p->axis[HEIGHT]) ||
                     !is_pointwise(&p->axis[WIDTH]);
    return OPS_OK;
}

static void defaults(void *args) {
    *(data_args *)args = ops_conv_backward_data_defaults();
}

static uint64_t weight_arrangement(const void *args) {
    ops_conv_args conv = forward_of_data(args);
    return conv_op.weight_arrangement(&conv);
}

static void refine_operand(const void *args, int operand, ops_operand *described) {
    (void)operand;
    refine_gradient(((const data_args *)args)->accumulate, described);
}

static double flops(const void *args) {
    ops_conv_args conv = forward_of_data(args);
    return conv_op.flops(&conv);
}

static const int places[DATA_OPERANDS] = {PRODUCT_X, PRODUCT_W, PRODUCT_Y};
static const solver_list types_only = {check_gradient_types};

const op_def conv_backward_data_op = {
    .name = "conv",
    .direction = "bwd_data",
    .kind = OPS_KIND_CONV_BACKWARD_DATA,
    .args_bytes = sizeof(data_args),
    .defaults = defaults,
    .operands = operands,
    .operand_count = DATA_OPERANDS,
    .weights = DATA_W,
    .packed_offset = offsetof(data_args, packed),
    .weight_arrangement = weight_arrangement,
    .analyze = analyze,
    .problem_bytes = sizeof(conv_problem),
    .refine_operand = refine_operand,
    .flops = flops,
    .cpu = &types_only,
    .cuda = IF_CUDA(&types_only),
    .reference = &conv_backward_data_reference,
    .syntax = &conv_backward_data_syntax,
    .solved_as = &conv_op,
    .places = places,
};

ops_status ops_conv_backward_data(ops_context *context, const data_args *args) {
    return run_operator(context, &conv_backward_data_op, args);
}
