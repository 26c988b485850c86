/* Softmax's public entry and description. */
#include "softmax/softmax.h"

#include "core/arguments.h"
#include "core/run.h"

static const operand_def operands[SOFTMAX_OPERANDS] = {
    OPERAND(ops_softmax_args, x, OPS_ROLE_INPUT, .may_be = "y"),
    OPERAND(ops_softmax_args, y, OPS_ROLE_OUTPUT),
};

void find_softmax_rows(int rank, loop *loops, int axis, int output, softmax_problem *p) {
    p->along = loops[axis].size == 1 ? (loop){1, {1, 1, 1}} : loops[axis];
    loops[axis].size = 1;
    p->rows = nest_of(rank, loops, output);
}

static ops_status analyze(const void *untyped, void *problem) {
    const ops_softmax_args *args = untyped;
    softmax_problem *p = problem;
    const ops_tensor *x = args->x;
    int axis;
    TRY(resolve_axis(args->axis, x, &axis));
    TRY(check_flag("log", args->log));
    TRY(check_float("x", x));
    TRY(check_float("y", args->y));
    TRY(check_shape("y", args->y, x->rank, x->shape));
    loop loops[OPS_MAX_RANK];
    TRY(loops_of(x, SOFTMAX_OPERANDS, (const ops_tensor *[]){x, args->y},
                 (const char *[]){"x", "y"}, loops));
    *p = (softmax_problem){
        .dtype = x->dtype, .log = args->log, .strict = args->math == OPS_MATH_STRICT};
    find_softmax_rows(x->rank, loops, axis, SOFTMAX_Y, p);
    return OPS_OK;
}

static void defaults(void *args) {
    *(ops_softmax_args *)args = ops_softmax_defaults();
}

/* Logits as networks have them. */
static void refine_operand(const void *args, int operand, ops_operand *described) {
    (void)args;
    if (operand == SOFTMAX_X)
        described->low = -8, described->high = 8;
}

const op_def softmax_op = {
    .name = "softmax",
    .kind = OPS_KIND_SOFTMAX,
    .args_bytes = sizeof(ops_softmax_args),
    .defaults = defaults,
    .operands = operands,
    .operand_count = SOFTMAX_OPERANDS,
    .analyze = analyze,
    .problem_bytes = sizeof(softmax_problem),
    .refine_operand = refine_operand,
    .cpu = &softmax_cpu_solvers,
    .reference = &softmax_reference,
    .syntax = &softmax_syntax,
    .cuda = IF_CUDA(&softmax_cuda_solvers),
};

ops_status ops_softmax(ops_context *context, const ops_softmax_args *args) {
    return run_operator(context, &softmax_op, args);
}
