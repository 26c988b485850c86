/* The rotary embedding's public entry and description. */
#include "attention/rotary.h"

#include "core/arguments.h"
#include "core/run.h"

#include <inttypes.h>

static const operand_def operands[ROTARY_OPERANDS] = {
    OPERAND(ops_rotary_args, x, OPS_ROLE_INPUT, .may_be = "y"),
    OPERAND(ops_rotary_args, cos, OPS_ROLE_INPUT),
    OPERAND(ops_rotary_args, sin, OPS_ROLE_INPUT),
    OPERAND(ops_rotary_args, positions, OPS_ROLE_INPUT, .optional = true),
    OPERAND(ops_rotary_args, y, OPS_ROLE_OUTPUT),
};

static ops_status check_args(const ops_rotary_args *args) {
    const ops_tensor *x = args->x, *table = args->cos;
    if (x->rank != 4)
        return INVALID("x (%s) must have four axes: batch, heads, tokens, width", SHAPE_TEXT(x));
    if (table->rank != 2 || 2 * table->shape[1] > x->shape[3])
        return INVALID("cos (%s) must be a matrix at most half as wide as x (%" PRId64 ")",
                       SHAPE_TEXT(table), x->shape[3]);
    if (!args->positions && table->shape[0] < x->shape[2])
        return INVALID("cos (%s) must have a row for each of the %" PRId64 " tokens",
                       SHAPE_TEXT(table), x->shape[2]);
    TRY(check_shape("sin", args->sin, 2, table->shape));
    TRY(check_shape("y", args->y, 4, x->shape));
    TRY(check_float("x", x));
    TRY(check_float("cos", table));
    TRY(check_float("sin", args->sin));
    TRY(check_float("y", args->y));
    TRY(check_index_type("positions", args->positions));
    TRY(check_choice("interleaved", args->interleaved, 1));
    return check_reserved(args->reserved);
}

static head_layout table_layout(const ops_tensor *table) {
    return (head_layout){0, 0, stride_of(table, 0), stride_of(table, 1), table->dtype};
}

static ops_status analyze(const void *untyped, void *problem) {
    const ops_rotary_args *args = untyped;
    rotary_problem *p = problem;
    TRY(check_args(args));
    const int64_t *x = args->x->shape;
    p->batch = x[0], p->heads = x[1], p->seq = x[2], p->dim = x[3];
    p->table_rows = args->cos->shape[0], p->pairs = args->cos->shape[1];
    p->interleaved = args->interleaved;
    p->layout[ROTARY_X] = head_layout_of(args->x);
    p->layout[ROTARY_Y] = head_layout_of(args->y);
    p->layout[ROTARY_COS] = table_layout(args->cos);
    p->layout[ROTARY_SIN] = table_layout(args->sin);
    if (args->positions) {
        int64_t steps[2];
        TRY(broadcast_strides("positions", args->positions, 2, (int64_t[]){x[0], x[2]}, steps));
        p->layout[ROTARY_POSITIONS] =
            (head_layout){steps[0], 0, steps[1], 0, args->positions->dtype};
    }
    return OPS_OK;
}

ops_status check_rotary_types(const void *untyped) {
    const ops_rotary_args *args = untyped;
    TRY(check_fits_f32("x", args->x));
    TRY(check_fits_f32("cos", args->cos));
    TRY(check_same_type("sin", args->sin, "cos", args->cos));
    return check_same_type("y", args->y, "x", args->x);
}

static void refine_operand(const void *args, int operand, ops_operand *described) {
    int64_t rows = ((const ops_rotary_args *)args)->cos->shape[0];
    if (operand == ROTARY_POSITIONS)
        described->low = 0, described->high = (double)max64(rows - 1, 0);
}

static void defaults(void *args) {
    *(ops_rotary_args *)args = ops_rotary_defaults();
}

const op_def rotary_op = {
    .name = "rotary",
    .kind = OPS_KIND_ROTARY,
    .args_bytes = sizeof(ops_rotary_args),
    .defaults = defaults,
    .operands = operands,
    .operand_count = ROTARY_OPERANDS,
    .analyze = analyze,
    .problem_bytes = sizeof(rotary_problem),
    .refine_operand = refine_operand,
    .cpu = &rotary_cpu_solvers,
    .cuda = IF_CUDA(&rotary_cuda_solvers),
    .reference = &rotary_reference,
    .syntax = &rotary_syntax,
};

ops_status ops_rotary(ops_context *context, const ops_rotary_args *args) {
    return run_operator(context, &rotary_op, args);
}
