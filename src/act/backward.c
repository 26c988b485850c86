/* The public entry and description of an activation's gradients. */
#include "act/backward.h"

#include "core/float_types.h"
#include "core/gradients.h"
#include "core/run.h"

static const operand_def operands[DACT_OPERANDS] = {
    OPERAND(ops_act_backward_args, dy, OPS_ROLE_INPUT, .may_be = "dx"),
    OPERAND(ops_act_backward_args, x, OPS_ROLE_INPUT, .optional = true),
    OPERAND(ops_act_backward_args, slopes, OPS_ROLE_INPUT, .optional = true),
    OPERAND(ops_act_backward_args, dx, OPS_ROLE_OUTPUT, .optional = true),
    OPERAND(ops_act_backward_args, dslopes, OPS_ROLE_OUTPUT, .optional = true),
    OPERAND(ops_act_backward_args, y, OPS_ROLE_INPUT, .optional = true),
};

ops_act_args act_forward_of(const ops_act_backward_args *args) {
    ops_act_args forward = ops_act_defaults();
    forward.math = args->math;
    forward.x = forward.y = args->dy, forward.slopes = args->slopes;
    forward.act = args->act;
    forward.clamp_min = args->clamp_min, forward.clamp_max = args->clamp_max;
    forward.slope = args->slope, forward.elu_alpha = args->elu_alpha;
    forward.gate_slope = args->gate_slope, forward.gate_offset = args->gate_offset;
    forward.softplus_beta = args->softplus_beta;
    return forward;
}

static bool y_determines_derivative(const activation *act) {
    switch (act->kind) {
    case OPS_ACT_LEAKY_RELU: return act->slope >= 0;
    case OPS_ACT_ELU: return act->elu_alpha >= 0;
    case OPS_ACT_SIGMOID:
    case OPS_ACT_TANH:
    case OPS_ACT_HARD_SIGMOID:
    case OPS_ACT_EXP:
    case OPS_ACT_SQRT: return true;
    default: return is_clamp(act);
    }
}

static ops_status check_operands(const ops_act_backward_args *args, const activation *act) {
    if (!args->x == !args->y)
        return INVALID("exactly one of x and y is required");
    if (args->y && !y_determines_derivative(act))
        return INVALID("x is required, since y does not determine the derivative of this %s",
                       activation_words[act->kind]);
    if (args->dslopes && !args->slopes)
        return INVALID("dslopes must be null, since act (%s) has no slopes",
                       activation_words[act->kind]);
    TRY(check_float("dy", args->dy));
    TRY(check_float("slopes", args->slopes));
    TRY(check_float_like("x", args->x, args->dy));
    TRY(check_float_like("y", args->y, args->dy));
    TRY(check_float_like("dx", args->dx, args->dy));
    return check_float_like("dslopes", args->dslopes, args->slopes);
}

static ops_status analyze(const void *untyped, void *problem) {
    const ops_act_backward_args *args = untyped;
    act_backward_problem *p = problem;
    const ops_act_args forward = act_forward_of(args);
    TRY(analyze_function(&forward, &p->act));
    TRY(check_accumulate(args->accumulate, args->reserved));
    TRY(check_operands(args, &p->act));
    p->dtype = args->dy->dtype;
    p->from_y = args->y, p->has_dx = args->dx, p->accumulate = args->accumulate;

    static const char *const names[] = {"dy", "x", "slopes", "dx", "dslopes"};
    const ops_tensor *tensors[] = {args->dy, args->x ? args->x : args->y, args->slopes, args->dx,
                                   args->dslopes};
    loop loops[OPS_MAX_RANK];
    TRY(loops_of(args->dy, COUNT_OF(tensors), tensors, names, loops));
    p->elements = nest_of(args->dy->rank, loops, args->dx ? DACT_DX : DACT_DY);
    if (!args->dslopes || ops_tensor_elements(args->dslopes) == 0)
        return OPS_OK;
    p->dslopes_dtype = args->dslopes->dtype;
    TRY(loops_of(args->dslopes, COUNT_OF(tensors),
                 (const ops_tensor *[]){[DACT_DSLOPES] = args->dslopes}, names, loops));
    p->slopes = nest_of(args->dslopes->rank, loops, DACT_DSLOPES);
    return OPS_OK;
}

broadcast_sum sum_of_slopes(const act_backward_problem *p) {
    const nest *all = &p->elements;
    if (nest_size(all, 0) == 0)
        return (broadcast_sum){p->slopes, *all, DACT_DSLOPES, true};
    return split_loops(all->rank, all->loops, DACT_X, DACT_DSLOPES, true);
}

static void defaults(void *args) {
    *(ops_act_backward_args *)args = ops_act_backward_defaults();
}

/* A y stays near the range of its function. */
static void refine_operand(const void *untyped, int operand, ops_operand *described) {
    const ops_act_backward_args *args = untyped;
    refine_gradient(args->accumulate, described);
    if (operand == DACT_X ||
        (operand == DACT_Y && args->act != OPS_ACT_TANH && args->act != OPS_ACT_HARD_SIGMOID))
        refine_argument(args->act, described);
    if (operand == DACT_Y && args->act == OPS_ACT_SIGMOID)
        described->low = 0, described->high = 1;
}

ops_status check_act_backward_types(const void *args) {
    return check_float_types(args, (const char *[]){"dslopes", NULL});
}

const op_def act_backward_op = {
    .name = "act",
    .direction = "bwd",
    .kind = OPS_KIND_ACT_BACKWARD,
    .args_bytes = sizeof(ops_act_backward_args),
    .defaults = defaults,
    .operands = operands,
    .operand_count = DACT_OPERANDS,
    .analyze = analyze,
    .problem_bytes = sizeof(act_backward_problem),
    .refine_operand = refine_operand,
    .cpu = &act_backward_cpu_solvers,
    .cuda = IF_CUDA(&act_backward_cuda_solvers),
    .reference = &act_backward_reference,
    .syntax = &act_backward_syntax,
};

ops_status ops_act_backward(ops_context *context, const ops_act_backward_args *args) {
    return run_operator(context, &act_backward_op, args);
}
