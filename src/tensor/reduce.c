/* The reductions' public entry and description. */
#include "tensor/reduce.h"

#include "core/arguments.h"
#include "core/run.h"

#include <inttypes.h>
#include <stdlib.h>

static const operand_def operands[REDUCE_OPERANDS] = {
    OPERAND(ops_reduce_args, x, OPS_ROLE_INPUT),
    OPERAND(ops_reduce_args, y, OPS_ROLE_OUTPUT),
};

static ops_status check_args(const ops_reduce_args *args) {
    const ops_tensor *x = args->x, *y = args->y;
    bool fits = x->rank == y->rank;
    for (int axis = 0; fits && axis < x->rank; axis++)
        fits = y->shape[axis] == x->shape[axis] || y->shape[axis] == 1;
    if (!fits)
        return INVALID("y's shape (%s) must be x's (%s), with 1 for each reduced axis",
                       SHAPE_TEXT(y), SHAPE_TEXT(x));
    TRY(check_choice("fn", args->fn, OPS_REDUCE_ARGMAX));
    TRY(check_reserved(args->reserved));
    TRY(check_float("x", x));
    return finds_position(args->fn) ? check_index_type("y", y) : check_float("y", y);
}

static ops_status analyze(const void *untyped, void *problem) {
    enum { POSITION = REDUCE_OPERANDS };
    const ops_reduce_args *args = untyped;
    const ops_tensor *x = args->x, *y = args->y;
    reduce_problem *p = problem;
    TRY(check_args(args));

    loop kept[OPS_MAX_RANK], reduced[OPS_MAX_RANK];
    p->terms = 1;
    for (int axis = x->rank - 1; axis >= 0; axis--) {
        int64_t terms = y->shape[axis] == 1 ? x->shape[axis] : 1;
        kept[axis] = (loop){y->shape[axis], {stride_of(x, axis), stride_of(y, axis)}};
        reduced[axis] = (loop){terms, {stride_of(x, axis)}};
        reduced[axis].stride[POSITION] = finds_position(args->fn) ? p->terms : 0;
        p->terms *= terms;
    }
    p->kept = nest_of(x->rank, kept, REDUCE_X);
    p->reduced = nest_of(x->rank, reduced, finds_position(args->fn) ? POSITION : REDUCE_X);
    p->outputs = ops_tensor_elements(y);
    p->dtype[REDUCE_X] = x->dtype, p->dtype[REDUCE_Y] = y->dtype;
    p->fn = args->fn;
    if (p->terms == 0 && !is_sum(p->fn))
        return INVALID("x (%s) must not be empty along a reduced axis: nothing has no extreme",
                       SHAPE_TEXT(x));
    if (y->dtype == OPS_S32 && p->terms - 1 > INT32_MAX)
        return INVALID("the type of y (s32) must hold %" PRId64 " positions", p->terms);
    return OPS_OK;
}

bool reduces_across(const reduce_problem *p) {
    const loop *kept = &p->kept.loops[0], *reduced = &p->reduced.loops[0];
    return kept->size > 1 &&
           (reduced->size <= 1 || llabs(kept->stride[REDUCE_X]) < llabs(reduced->stride[REDUCE_X]));
}

ops_status check_reduce_types(const void *untyped) {
    const ops_reduce_args *args = untyped;
    TRY(check_fits_f32("x", args->x));
    return finds_position(args->fn) ? OPS_OK : check_fits_f32("y", args->y);
}

static void defaults(void *args) {
    *(ops_reduce_args *)args = ops_reduce_defaults();
}

const op_def reduce_op = {
    .name = "reduce",
    .kind = OPS_KIND_REDUCE,
    .args_bytes = sizeof(ops_reduce_args),
    .defaults = defaults,
    .operands = operands,
    .operand_count = REDUCE_OPERANDS,
    .analyze = analyze,
    .problem_bytes = sizeof(reduce_problem),
    .cpu = &reduce_cpu_solvers,
    .cuda = IF_CUDA(&reduce_cuda_solvers),
    .reference = &reduce_reference,
    .syntax = &reduce_syntax,
};

ops_status ops_reduce(ops_context *context, const ops_reduce_args *args) {
    return run_operator(context, &reduce_op, args);
}
