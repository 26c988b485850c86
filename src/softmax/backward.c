/* The public entry and description of softmax's gradient. */
#include "softmax/backward.h"

#include "core/gradients.h"
#include "core/run.h"

static const operand_def operands[DSOFTMAX_OPERANDS] = {
    OPERAND(ops_softmax_backward_args, y, OPS_ROLE_INPUT),
    OPERAND(ops_softmax_backward_args, dy, OPS_ROLE_INPUT, .may_be = "dx"),
    OPERAND(ops_softmax_backward_args, dx, OPS_ROLE_OUTPUT),
};

static ops_status analyze(const void *untyped, void *problem) {
    const ops_softmax_backward_args *args = untyped;
    softmax_problem *p = problem;
    const ops_tensor *y = args->y;
    int axis;
    TRY(resolve_axis(args->axis, y, &axis));
    TRY(check_flag("log", args->log));
    TRY(check_accumulate(args->accumulate, args->reserved));
    TRY(check_float("y", y));
    TRY(check_float_like("dy", args->dy, y));
    TRY(check_float_like("dx", args->dx, y));
    loop loops[OPS_MAX_RANK];
    TRY(loops_of(y, DSOFTMAX_OPERANDS, (const ops_tensor *[]){y, args->dy, args->dx},
                 (const char *[]){"y", "dy", "dx"}, loops));
    p->dtype = y->dtype, p->log = args->log, p->accumulate = args->accumulate;
    p->strict = args->math == OPS_MATH_STRICT;
    find_softmax_rows(y->rank, loops, axis, DSOFTMAX_DX, p);
    return OPS_OK;
}

static void defaults(void *args) {
    *(ops_softmax_backward_args *)args = ops_softmax_backward_defaults();
}

/* Probabilities, or their logarithms. */
static void refine_operand(const void *untyped, int operand, ops_operand *described) {
    const ops_softmax_backward_args *args = untyped;
    refine_gradient(args->accumulate, described);
    if (operand == DSOFTMAX_Y)
        described->low = args->log ? -12 : 0, described->high = args->log ? 0 : 1;
}

const op_def softmax_backward_op = {
    .name = "softmax",
    .direction = "bwd",
    .kind = OPS_KIND_SOFTMAX_BACKWARD,
    .args_bytes = sizeof(ops_softmax_backward_args),
    .defaults = defaults,
    .operands = operands,
    .operand_count = DSOFTMAX_OPERANDS,
    .analyze = analyze,
    .problem_bytes = sizeof(softmax_problem),
    .refine_operand = refine_operand,
    .cpu = &softmax_backward_cpu_solvers,
    .cuda = IF_CUDA(&softmax_backward_cuda_solvers),
    .reference = &softmax_backward_reference,
    .syntax = &softmax_backward_syntax,
};

ops_status ops_softmax_backward(ops_context *context, const ops_softmax_backward_args *args) {
    return run_operator(context, &softmax_backward_op, args);
}
