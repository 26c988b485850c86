/* Backward attention's public entry and description. */
#include "attention/backward.h"

#include "core/arguments.h"
#include "core/run.h"

#define INPUT(member, ...) OPERAND(ops_attention_backward_args, member, OPS_ROLE_INPUT, __VA_ARGS__)
#define GRADIENT(member)                                                                           \
    OPERAND(ops_attention_backward_args, member, OPS_ROLE_OUTPUT, .optional = true)

static const operand_def operands[ATTENTION_BACKWARD_OPERANDS] = {
    INPUT(q, .optional = false),
    INPUT(k, .optional = false),
    INPUT(v, .optional = false),
    INPUT(mask, .optional = true),
    INPUT(key_lengths, .optional = true),
    INPUT(y, .optional = false),
    INPUT(lse, .optional = false),
    INPUT(dy, .optional = false),
    INPUT(dlse, .optional = true),
    GRADIENT(dq),
    GRADIENT(dk),
    GRADIENT(dv),
    GRADIENT(dmask),
};

extern const op_def attention_backward_op;

static const ops_tensor *operand_in(const void *args, int operand) {
    return *operand_slot(&attention_backward_op, args, operand);
}

ops_attention_args forward_attention_of(const ops_attention_backward_args *args) {
    ops_attention_args forward = ops_attention_defaults();
    forward.math = args->math, forward.scale = args->scale, forward.causal = args->causal;
    forward.q = args->q, forward.k = args->k, forward.v = args->v;
    forward.mask = args->mask, forward.key_lengths = args->key_lengths;
    forward.y = args->y, forward.lse = args->lse;
    return forward;
}

/* dmask's axes are the last of the pairs' four, as the mask's are. */
static void describe_dmask(const ops_tensor *dmask, attention_problem *p) {
    ops_tensor widened = {.dtype = dmask->dtype, .rank = 4, .shape = {1, 1, 1, 1}};
    for (int axis = 0, to = 4 - dmask->rank; axis < dmask->rank; axis++, to++)
        widened.shape[to] = dmask->shape[axis], widened.strides[to] = dmask->strides[axis];
    for (int axis = 0; axis < 4; axis++)
        p->dmask_shape[axis] = widened.shape[axis];
    p->layout[ATTENTION_DMASK] = head_layout_of(&widened);
}

static ops_status analyze(const void *untyped, void *problem) {
    const ops_attention_backward_args *args = untyped;
    attention_problem *p = problem;
    ops_attention_args forward = forward_attention_of(args);
    TRY(analyze_attention(&forward, p));
    TRY(check_choice("accumulate", args->accumulate, 1));
    TRY(check_reserved(args->reserved));
    if (args->dmask && !(args->mask && is_float(args->mask->dtype)))
        return INVALID("dmask needs a mask of a float type, but mask is %s",
                       args->mask ? dtype_names[args->mask->dtype] : "null");
    p->accumulate = args->accumulate;
    for (int i = ATTENTION_DY; i < ATTENTION_BACKWARD_OPERANDS; i++) {
        const ops_tensor *gradient = operand_in(args, i), *of = operand_in(args, primal_of(i));
        if (!gradient)
            continue;
        TRY(check_shape(operands[i].name, gradient, of->rank, of->shape));
        TRY(check_float(operands[i].name, gradient));
        p->layout[i] = head_layout_of(gradient);
    }
    if (args->dmask)
        describe_dmask(args->dmask, p);
    return OPS_OK;
}

ops_status check_attention_backward_types(const void *untyped) {
    const ops_attention_backward_args *args = untyped;
    ops_attention_args forward = forward_attention_of(args);
    TRY(check_attention_types(&forward));
    for (int i = ATTENTION_DY; i < ATTENTION_BACKWARD_OPERANDS; i++)
        TRY(check_fits_f32(operands[i].name, operand_in(args, i)));
    return args->dlse ? check_same_type("dlse", args->dlse, "lse", args->lse) : OPS_OK;
}

/* Each product counts once, though a solver may form the scores and dy v^T twice. */
static double flops(const void *untyped) {
    const ops_attention_backward_args *args = untyped;
    attention_problem p = {0};
    analyze(args, &p);
    bool needs_ds = args->dq || args->dk || args->dmask;
    int64_t depth = p.dim * (1 + !!args->dq + !!args->dk) + p.v_dim * (needs_ds + !!args->dv);
    return 2 * (double)(p.batch * p.heads * p.seq) * (double)p.kv_seq * (double)depth *
           visible_share(&p);
}

static void refine_operand(const void *untyped, int operand, ops_operand *described) {
    const ops_attention_backward_args *args = untyped;
    ops_attention_args forward = forward_attention_of(args);
    refine_attention_operand(&forward, operand, described);
    if (operand == ATTENTION_LSE) { /* above nearly every score, as a true one is */
        attention_problem p = {0};
        analyze(args, &p);
        double deviation = fabsf(p.scale) * sqrt((double)p.dim) * ATTENTION_Q_RANGE / 3;
        described->low = 3 * deviation + 1, described->high = described->low + 1;
    }
    if (described->role == OPS_ROLE_OUTPUT && args->accumulate)
        described->role = OPS_ROLE_UPDATED;
}

static void defaults(void *args) {
    *(ops_attention_backward_args *)args = ops_attention_backward_defaults();
}

const op_def attention_backward_op = {
    .name = "attention",
    .direction = "bwd",
    .kind = OPS_KIND_ATTENTION_BACKWARD,
    .args_bytes = sizeof(ops_attention_backward_args),
    .defaults = defaults,
    .operands = operands,
    .operand_count = ATTENTION_BACKWARD_OPERANDS,
    .analyze = analyze,
    .problem_bytes = sizeof(attention_problem),
    .refine_operand = refine_operand,
    .flops = flops,
    .cpu = &attention_backward_cpu_solvers,
    .cuda = IF_CUDA(&attention_backward_cuda_solvers),
    .reference = &attention_backward_reference,
    .syntax = &attention_backward_syntax,
};

ops_status ops_attention_backward(ops_context *context, const ops_attention_backward_args *args) {
    return run_operator(context, &attention_backward_op, args);
}
