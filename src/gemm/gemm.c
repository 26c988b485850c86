/* GEMM's public entry and description. */
#include "gemm/gemm.h"

#include "core/run.h"

#include <inttypes.h>

static const operand_def operands[PRODUCT_OPERANDS] = {
    OPERAND(ops_gemm_args, a, OPS_ROLE_INPUT),
    OPERAND(ops_gemm_args, b, OPS_ROLE_INPUT),
    EPILOGUE_OPERANDS(ops_gemm_args),
};

static int64_t from_end(const ops_tensor *t, int axis) {
    return t->shape[t->rank - axis];
}

static ops_status check_sizes(const ops_gemm_args *args) {
    const ops_tensor *a = args->a, *b = args->b, *y = args->y;
    if (a->rank < 2 || b->rank < 2 || y->rank < 2)
        return INVALID("a (%s), b (%s) and y (%s) must have at least two axes each", SHAPE_TEXT(a),
                       SHAPE_TEXT(b), SHAPE_TEXT(y));
    if (from_end(a, 1) != from_end(b, 2))
        return INVALID("a's columns (%" PRId64 ") must equal b's rows (%" PRId64 ")",
                       from_end(a, 1), from_end(b, 2));
    if (from_end(y, 2) != from_end(a, 2) || from_end(y, 1) != from_end(b, 1))
        return INVALID("y's shape (%s) must end in a's rows and b's columns (%" PRId64 "x%" PRId64
                       ")",
                       SHAPE_TEXT(y), from_end(a, 2), from_end(b, 1));
    if (args->reserved)
        return INVALID("reserved (%d) must be 0", args->reserved);
    return OPS_OK;
}

/* The strides of an operand over y's batch axes and its own last two. */
static ops_status find_strides(const char *name, const ops_tensor *t, const ops_tensor *y,
                               bool is_factor, gemm_strides *found) {
    ops_tensor full = *y;
    int batch_axes = y->rank - 2;
    if (is_factor) {
        full.shape[batch_axes] = from_end(t, 2);
        full.shape[batch_axes + 1] = from_end(t, 1);
    }
    TRY(broadcast_strides(name, t, full.rank, full.shape, full.strides));
    for (int axis = 0; axis < batch_axes; axis++)
        found->batch[axis] = full.strides[axis];
    found->row = full.strides[batch_axes];
    found->col = from_end(&full, 1) == 1 ? 1 : full.strides[batch_axes + 1];
    return OPS_OK;
}

/* Whether, for every operand, batch axis `outer` steps over all of axis `inner`. */
static bool axes_merge(const gemm_problem *p, int outer, int inner) {
    for (int i = 0; i < GEMM_STRIDED; i++)
        if (p->strides[i].batch[outer] != p->strides[i].batch[inner] * p->batch_shape[inner])
            return false;
    return true;
}

static void merge_batch_axes(gemm_problem *p) {
    int kept = 0;
    for (int axis = 0; axis < p->batch_axes; axis++) {
        int64_t size = p->batch_shape[axis];
        if (size == 1)
            continue;
        if (kept > 0 && axes_merge(p, kept - 1, axis))
            size *= p->batch_shape[--kept];
        p->batch_shape[kept] = size;
        for (int i = 0; i < GEMM_STRIDED; i++)
            p->strides[i].batch[kept] = p->strides[i].batch[axis];
        kept++;
    }
    p->batch_axes = kept;
}

static bool is_b(int operand) {
    return operand == PRODUCT_W || operand == GEMM_B_MATRIX;
}

static void fold_batch_into_rows(gemm_problem *p) {
    int axis = p->batch_axes - 1;
    for (int i = 0; i < GEMM_STRIDED; i++) {
        const gemm_strides *s = &p->strides[i];
        if (is_b(i) ? s->batch[axis] != 0 : p->m > 1 && s->batch[axis] != s->row * p->m)
            return;
    }
    for (int i = 0; i < GEMM_STRIDED && p->m == 1; i++)
        if (!is_b(i))
            p->strides[i].row = p->strides[i].batch[axis];
    p->m *= p->batch_shape[axis];
    p->batch_axes--;
}

static ops_status analyze(const void *untyped, void *problem) {
    const ops_gemm_args *args = untyped;
    gemm_problem *p = problem;
    const ops_tensor *b = args->b, *y = args->y;
    TRY(check_sizes(args));
    TRY(analyze_epilogue(&EPILOGUE_ARGS(args), args->a, b, &p->epilogue));

    ops_tensor numbering = ops_tensor_dense(b->dtype, NULL, b->rank - 2, b->shape);
    const ops_tensor *tensors[] = {args->a, b, args->scale, args->bias, args->residual, y};
    for (int i = 0; i < PRODUCT_OPERANDS; i++)
        if (tensors[i])
            TRY(find_strides(operands[i].name, tensors[i], y, i <= PRODUCT_W, &p->strides[i]));
    TRY(broadcast_strides("b", &numbering, y->rank - 2, y->shape, p->strides[GEMM_B_MATRIX].batch));

    p->m = from_end(y, 2), p->n = from_end(y, 1), p->k = args->alpha == 0 ? 0 : from_end(b, 2);
    p->batch_axes = y->rank - 2;
    for (int axis = 0; axis < p->batch_axes; axis++)
        p->batch_shape[axis] = y->shape[axis];
    merge_batch_axes(p);
    if (p->batch_axes > 0)
        fold_batch_into_rows(p);
    p->batches = 1;
    for (int axis = 0; axis < p->batch_axes; axis++)
        p->batches *= p->batch_shape[axis];
    return OPS_OK;
}

static void defaults(void *args) {
    *(ops_gemm_args *)args = ops_gemm_defaults();
}

static void refine_operand(const void *args, int operand, ops_operand *described) {
    if (operand == PRODUCT_Y && ((const ops_gemm_args *)args)->beta != 0)
        described->role = OPS_ROLE_UPDATED;
}

static double flops(const void *untyped) {
    const ops_gemm_args *args = untyped;
    return 2 * (double)ops_tensor_elements(args->y) * (double)from_end(args->a, 1);
}

const op_def gemm_op = {
    .name = "gemm",
    .kind = OPS_KIND_GEMM,
    .args_bytes = sizeof(ops_gemm_args),
    .defaults = defaults,
    .operands = operands,
    .operand_count = PRODUCT_OPERANDS,
    .weights = PRODUCT_W,
    .packed_offset = offsetof(ops_gemm_args, packed),
    .analyze = analyze,
    .problem_bytes = sizeof(gemm_problem),
    .refine_operand = refine_operand,
    .flops = flops,
    .cpu = &gemm_cpu_solvers,
    .cuda = IF_CUDA(&gemm_cuda_solvers),
    .reference = &gemm_reference,
    .syntax = &gemm_syntax,
};

ops_status ops_gemm(ops_context *context, const ops_gemm_args *args) {
    return run_operator(context, &gemm_op, args);
}
