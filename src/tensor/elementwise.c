/* The public entries and descriptions of copy, fill, gather and binary. */
#include "tensor/elementwise.h"

#include "core/arguments.h"
#include "core/run.h"

#include <stdlib.h>

/* Absent inputs are null. Those that are present come first among the operands, and then y. */
static ops_status describe_loops(const operand_def *operands, const ops_tensor *first,
                                 const ops_tensor *second, const ops_tensor *y,
                                 elementwise_problem *p) {
    const ops_tensor *tensors[] = {first, second, y};
    const char *names[ELEMENTWISE_TENSORS] = {0};
    int present = 0;
    for (int t = FIRST_INPUT; t <= SECOND_INPUT; t++) {
        p->operand[t] = tensors[t] ? present++ : -1;
        if (tensors[t])
            names[t] = operands[p->operand[t]].name, p->dtype[t] = tensors[t]->dtype;
    }
    p->operand[RESULT] = present, p->dtype[RESULT] = y->dtype, names[RESULT] = "y";
    loop loops[OPS_MAX_RANK];
    TRY(loops_of(y, ELEMENTWISE_TENSORS, tensors, names, loops));
    p->nest = nest_of(y->rank, loops, RESULT);
    return OPS_OK;
}

int transposed_level(const elementwise_problem *p) {
    for (int input = FIRST_INPUT; input <= SECOND_INPUT; input++)
        for (int level = 1; level < p->nest.rank; level++)
            if (p->nest.loops[level].stride[input] == 1 &&
                llabs(p->nest.loops[0].stride[input]) > 1)
                return level;
    return 0;
}

static const operand_def copy_operands[] = {
    OPERAND(ops_copy_args, x, OPS_ROLE_INPUT),
    OPERAND(ops_copy_args, y, OPS_ROLE_OUTPUT),
};

static ops_status analyze_copy(const void *untyped, void *problem) {
    const ops_copy_args *args = untyped;
    return describe_loops(copy_operands, args->x, NULL, args->y, problem);
}

/* Values that reach past the limits of the 8-bit types. */
static void refine_source(ops_operand *source) {
    const double reach = 300;
    source->low = source->tensor->dtype == OPS_BOOL ? 0 : -reach;
    source->high = source->tensor->dtype == OPS_BOOL ? 1 : reach;
}

static void refine_copy(const void *args, int operand, ops_operand *described) {
    (void)args;
    if (operand == FIRST_INPUT)
        refine_source(described);
}

static void copy_defaults(void *args) {
    *(ops_copy_args *)args = ops_copy_defaults();
}

const op_def copy_op = {
    .name = "copy",
    .kind = OPS_KIND_COPY,
    .args_bytes = sizeof(ops_copy_args),
    .defaults = copy_defaults,
    .operands = copy_operands,
    .operand_count = COUNT_OF(copy_operands),
    .analyze = analyze_copy,
    .problem_bytes = sizeof(elementwise_problem),
    .refine_operand = refine_copy,
    .cpu = &copy_cpu_solvers,
    .cuda = IF_CUDA(&copy_cuda_solvers),
    .reference = &copy_reference,
    .syntax = &copy_syntax,
};

ops_status ops_copy(ops_context *context, const ops_copy_args *args) {
    return run_operator(context, &copy_op, args);
}

static const operand_def fill_operands[] = {OPERAND(ops_fill_args, y, OPS_ROLE_OUTPUT)};

static ops_status analyze_fill(const void *untyped, void *problem) {
    const ops_fill_args *args = untyped;
    elementwise_problem *p = problem;
    TRY(check_reserved(args->reserved));
    ops_element_set(args->y->dtype, &p->constant, 0, args->value);
    return describe_loops(fill_operands, NULL, NULL, args->y, p);
}

static void fill_defaults(void *args) {
    *(ops_fill_args *)args = ops_fill_defaults();
}

const op_def fill_op = {
    .name = "fill",
    .kind = OPS_KIND_FILL,
    .args_bytes = sizeof(ops_fill_args),
    .defaults = fill_defaults,
    .operands = fill_operands,
    .operand_count = COUNT_OF(fill_operands),
    .analyze = analyze_fill,
    .problem_bytes = sizeof(elementwise_problem),
    .cpu = &fill_cpu_solvers,
    .cuda = IF_CUDA(&fill_cuda_solvers),
    .reference = &fill_reference,
    .syntax = &fill_syntax,
};

ops_status ops_fill(ops_context *context, const ops_fill_args *args) {
    return run_operator(context, &fill_op, args);
}

static const operand_def gather_operands[] = {
    OPERAND(ops_gather_args, x, OPS_ROLE_INPUT),
    OPERAND(ops_gather_args, indices, OPS_ROLE_INPUT),
    OPERAND(ops_gather_args, y, OPS_ROLE_OUTPUT),
};

static ops_status analyze_gather(const void *untyped, void *problem) {
    const ops_gather_args *args = untyped;
    const ops_tensor *x = args->x, *indices = args->indices;
    elementwise_problem *p = problem;
    int axis, rank = x->rank - 1 + indices->rank;
    TRY(resolve_axis(args->axis, x, &axis));
    TRY(check_index_type("indices", indices));
    TRY(check_reserved(args->reserved));
    if (rank > OPS_MAX_RANK)
        return INVALID("x (%s) and indices (%s) must give y at most %d axes", SHAPE_TEXT(x),
                       SHAPE_TEXT(indices), OPS_MAX_RANK);

    /* Both inputs in y's shape, each broadcast along the other's axes. */
    ops_tensor table = {.dtype = x->dtype, .rank = rank},
               picks = {.dtype = indices->dtype, .rank = rank};
    for (int i = 0; i < rank; i++) {
        bool picked = i >= axis && i < axis + indices->rank;
        int own = picked ? i - axis : i < axis ? i : i - indices->rank + 1;
        table.shape[i] = picks.shape[i] = (picked ? indices : x)->shape[own];
        (picked ? &picks : &table)->strides[i] = (picked ? indices : x)->strides[own];
    }
    TRY(check_shape("y", args->y, rank, table.shape));
    p->table_rows = x->shape[axis], p->table_stride = stride_of(x, axis);
    return describe_loops(gather_operands, &table, &picks, args->y, p);
}

static void refine_gather(const void *untyped, int operand, ops_operand *described) {
    const ops_gather_args *args = untyped;
    int64_t rows = args->x->shape[(args->axis + args->x->rank) % args->x->rank];
    if (operand == FIRST_INPUT)
        refine_source(described);
    if (operand == SECOND_INPUT)
        described->low = 0, described->high = (double)max64(rows - 1, 0);
}

/* Only the rows that are picked are read. */
static double gather_bytes(const void *untyped) {
    const ops_gather_args *args = untyped;
    return (double)ops_tensor_elements(args->y) *
               (dtypes[args->x->dtype].bytes + dtypes[args->y->dtype].bytes) +
           (double)ops_tensor_elements(args->indices) * dtypes[args->indices->dtype].bytes;
}

static void gather_defaults(void *args) {
    *(ops_gather_args *)args = ops_gather_defaults();
}

const op_def gather_op = {
    .name = "gather",
    .kind = OPS_KIND_GATHER,
    .args_bytes = sizeof(ops_gather_args),
    .defaults = gather_defaults,
    .operands = gather_operands,
    .operand_count = COUNT_OF(gather_operands),
    .analyze = analyze_gather,
    .problem_bytes = sizeof(elementwise_problem),
    .refine_operand = refine_gather,
    .bytes = gather_bytes,
    .cpu = &gather_cpu_solvers,
    .cuda = IF_CUDA(&gather_cuda_solvers),
    .reference = &gather_reference,
    .syntax = &gather_syntax,
};

ops_status ops_gather(ops_context *context, const ops_gather_args *args) {
    return run_operator(context, &gather_op, args);
}

static const operand_def binary_operands[] = {
    OPERAND(ops_binary_args, a, OPS_ROLE_INPUT, .may_be = "y"),
    OPERAND(ops_binary_args, b, OPS_ROLE_INPUT, .may_be = "y"),
    OPERAND(ops_binary_args, y, OPS_ROLE_OUTPUT),
};

static ops_status analyze_binary(const void *untyped, void *problem) {
    const ops_binary_args *args = untyped;
    elementwise_problem *p = problem;
    TRY(check_choice("fn", args->fn, OPS_BINARY_POW));
    TRY(check_reserved(args->reserved));
    TRY(check_float("a", args->a));
    TRY(check_float("b", args->b));
    TRY(check_float("y", args->y));
    p->fn = args->fn;
    return describe_loops(binary_operands, args->a, args->b, args->y, p);
}

ops_status check_binary_types(const void *untyped) {
    const ops_binary_args *args = untyped;
    TRY(check_fits_f32("a", args->a));
    TRY(check_fits_f32("b", args->b));
    return check_fits_f32("y", args->y);
}

static void refine_binary(const void *args, int operand, ops_operand *described) {
    ops_binary_fn fn = ((const ops_binary_args *)args)->fn;
    if (operand == FIRST_INPUT ? fn == OPS_BINARY_POW : fn == OPS_BINARY_DIV)
        described->low = 0.25, described->high = 4;
}

static void binary_defaults(void *args) {
    *(ops_binary_args *)args = ops_binary_defaults();
}

const op_def binary_op = {
    .name = "binary",
    .kind = OPS_KIND_BINARY,
    .args_bytes = sizeof(ops_binary_args),
    .defaults = binary_defaults,
    .operands = binary_operands,
    .operand_count = COUNT_OF(binary_operands),
    .analyze = analyze_binary,
    .problem_bytes = sizeof(elementwise_problem),
    .refine_operand = refine_binary,
    .cpu = &binary_cpu_solvers,
    .cuda = IF_CUDA(&binary_cuda_solvers),
    .reference = &binary_reference,
    .syntax = &binary_syntax,
};

ops_status ops_binary(ops_context *context, const ops_binary_args *args) {
    return run_operator(context, &binary_op, args);
}
