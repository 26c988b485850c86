/* The public entry and description of pooling's gradient. */
#include "pool/backward.h"

#include "core/gradients.h"
#include "core/run.h"

static const operand_def operands[DPOOL_OPERANDS] = {
    OPERAND(ops_pool_backward_args, dy, OPS_ROLE_INPUT),
    OPERAND(ops_pool_backward_args, x, OPS_ROLE_INPUT, .optional = true),
    OPERAND(ops_pool_backward_args, indices, OPS_ROLE_INPUT, .optional = true),
    OPERAND(ops_pool_backward_args, dx, OPS_ROLE_OUTPUT),
};

ops_pool_args pool_forward_of(const ops_pool_backward_args *args) {
    ops_pool_args forward = ops_pool_defaults();
    forward.x = args->dx, forward.y = args->dy, forward.indices = args->indices;
    COPY_POOL_OPTIONS(&forward, args);
    return forward;
}

static ops_status analyze(const void *untyped, void *problem) {
    const ops_pool_backward_args *args = untyped;
    pool_backward_problem *p = problem;
    const ops_pool_args forward = pool_forward_of(args);
    TRY(check_accumulate(args->accumulate, args->reserved));
    TRY(check_float("dy", args->dy));
    TRY(check_float("dx", args->dx));
    TRY(analyze_windows(&forward, "dx", "dy", &p->pool));
    TRY(check_float_like("x", args->x, args->dx));
    if (args->mode == OPS_POOL_MAX && !args->x == !args->indices)
        return INVALID("a maximum's gradient requires exactly one of x and indices");
    p->dx = p->pool.x, p->accumulate = args->accumulate;
    p->pool.x = args->x ? pool_strides_of(args->x) : p->dx;
    if (args->mode == OPS_POOL_MAX && args->x)
        number_positions(&p->pool, OPS_INDEX_PLANE);
    return OPS_OK;
}

static void defaults(void *args) {
    *(ops_pool_backward_args *)args = ops_pool_backward_defaults();
}

static void refine_operand(const void *untyped, int operand, ops_operand *described) {
    const ops_pool_backward_args *args = untyped;
    refine_gradient(args->accumulate, described);
    int64_t positions = 1;
    for (int axis = args->indexing == OPS_INDEX_PLANE ? 2 : 0; axis < args->dx->rank; axis++)
        positions *= args->dx->shape[axis];
    if (operand == DPOOL_INDICES)
        described->low = 0, described->high = (double)max64(positions - 1, 0);
}

const op_def pool_backward_op = {
    .name = "pool",
    .direction = "bwd",
    .kind = OPS_KIND_POOL_BACKWARD,
    .args_bytes = sizeof(ops_pool_backward_args),
    .defaults = defaults,
    .operands = operands,
    .operand_count = DPOOL_OPERANDS,
    .analyze = analyze,
    .problem_bytes = sizeof(pool_backward_problem),
    .refine_operand = refine_operand,
    .cpu = &pool_backward_cpu_solvers,
    .cuda = IF_CUDA(&pool_backward_cuda_solvers),
    .reference = &pool_backward_reference,
    .syntax = &pool_backward_syntax,
};

ops_status ops_pool_backward(ops_context *context, const ops_pool_backward_args *args) {
    return run_operator(context, &pool_backward_op, args);
}
