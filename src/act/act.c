/* The activation operator's public entry and description. */
#include "act/act.h"

#include "core/run.h"

#include <math.h>

static const operand_def operands[ACT_OPERANDS] = {
    OPERAND(ops_act_args, x, OPS_ROLE_INPUT, .may_be = "y"),
    OPERAND(ops_act_args, slopes, OPS_ROLE_INPUT, .optional = true),
    OPERAND(ops_act_args, y, OPS_ROLE_OUTPUT),
};

activation activation_of_act(const ops_act_args *args) {
    activation act = ACTIVATION_OF(args);
    act.elu_alpha = args->elu_alpha;
    act.gate_slope = args->gate_slope;
    act.gate_offset = args->gate_offset;
    act.softplus_beta = args->softplus_beta;
    return act;
}

ops_status analyze_function(const ops_act_args *args, activation *act) {
    *act = activation_of_act(args);
    TRY(check_any_activation(act));
    if (args->act == OPS_ACT_SOFTPLUS &&
        !(isnormal(args->softplus_beta) && args->softplus_beta > 0))
        return INVALID("softplus_beta (%g) must be finite and above 0", args->softplus_beta);
    if ((args->act == OPS_ACT_PRELU) != (args->slopes != NULL))
        return INVALID("slopes must be given for prelu and only for it, and act is %s",
                       activation_words[args->act]);
    return OPS_OK;
}

static ops_status analyze(const void *untyped, void *problem) {
    const ops_act_args *args = untyped;
    act_problem *p = problem;
    const ops_tensor *x = args->x;
    p->dtype = x->dtype;
    TRY(analyze_function(args, &p->act));
    TRY(check_float("x", x));
    TRY(check_float("slopes", args->slopes));
    TRY(check_float("y", args->y));
    TRY(check_shape("y", args->y, x->rank, x->shape));
    loop loops[OPS_MAX_RANK];
    TRY(loops_of(x, ACT_OPERANDS, (const ops_tensor *[]){x, args->slopes, args->y},
                 (const char *[]){"x", "slopes", "y"}, loops));
    p->elements = nest_of(x->rank, loops, ACT_Y);
    return OPS_OK;
}

static void defaults(void *args) {
    *(ops_act_args *)args = ops_act_defaults();
}

/* Wide enough to reach both tails of every function, within its domain. */
void refine_argument(ops_activation kind, ops_operand *x) {
    const double reach = 8;
    x->low = kind == OPS_ACT_LOG || kind == OPS_ACT_SQRT ? 1 / reach : -reach;
    x->high = reach;
}

static void refine_operand(const void *args, int operand, ops_operand *described) {
    if (operand == ACT_X)
        refine_argument(((const ops_act_args *)args)->act, described);
}

const op_def act_op = {
    .name = "act",
    .kind = OPS_KIND_ACT,
    .args_bytes = sizeof(ops_act_args),
    .defaults = defaults,
    .operands = operands,
    .operand_count = ACT_OPERANDS,
    .analyze = analyze,
    .problem_bytes = sizeof(act_problem),
    .refine_operand = refine_operand,
    .cpu = &act_cpu_solvers,
    .reference = &act_reference,
    .syntax = &act_syntax,
    .cuda = IF_CUDA(&act_cuda_solvers),
};

ops_status ops_act(ops_context *context, const ops_act_args *args) {
    return run_operator(context, &act_op, args);
}
