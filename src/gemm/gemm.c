/* GEMM's public entry and description. */
#include "gemm/gemm.h"

#include "act/product_operands.h"
#include "core/run.h"
#include "weight_only/weight_only.h"

#include <inttypes.h>

static const operand_def operands[QUANTIZED_OPERANDS] = {
    OPERAND(ops_gemm_args, a, OPS_ROLE_INPUT),
    OPERAND(ops_gemm_args, b, OPS_ROLE_INPUT),
    EPILOGUE_OPERANDS(ops_gemm_args),
    OPTIONAL_INPUT(ops_gemm_args, a_scale),
    OPTIONAL_INPUT(ops_gemm_args, a_zero_point),
    OPERAND(ops_gemm_args, b_zero_point, OPS_ROLE_INPUT, .optional = true, .packs = true),
    OPERAND(ops_gemm_args, group_scale, OPS_ROLE_INPUT, .optional = true, .packs = true),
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
    if (args->group_scale ? args->group_size < 1 : args->group_size != 0)
        return INVALID("group_size (%d) must be positive if there is a group_scale, and else 0",
                       args->group_size);
    return OPS_OK;
}

/* What an operand broadcasts to: y's batch axes, and a matrix that depends on its role. */
static ops_tensor full_shape(const ops_gemm_args *args, int operand) {
    ops_tensor full = *args->y;
    int64_t *rows = &full.shape[full.rank - 2], *cols = rows + 1, k = from_end(args->a, 1);
    switch (operand) {
    case PRODUCT_X: *cols = k; break;
    case PRODUCT_W: *rows = k; break;
    case PRODUCT_X_SCALE:
    case PRODUCT_X_ZERO: *cols = 1; break;
    case PRODUCT_W_ZERO:
    case PRODUCT_GROUP_SCALE: *rows = args->group_size ? ceil_div(k, args->group_size) : 1; break;
    default: break;
    }
    return full;
}

static ops_status find_strides(const ops_gemm_args *args, int operand, gemm_strides *found) {
    const ops_tensor *t = *operand_slot(&gemm_op, args, operand);
    if (!t || is_single_element(operand))
        return OPS_OK;
    ops_tensor full = full_shape(args, operand);
    int batch_axes = full.rank - 2;
    TRY(broadcast_strides(operands[operand].name, t, full.rank, full.shape, full.strides));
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
    return operand == PRODUCT_W || operand == PRODUCT_W_ZERO || operand == PRODUCT_GROUP_SCALE ||
           operand == GEMM_B_MATRIX;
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
    TRY(analyze_product(&gemm_op, args, &EPILOGUE_ARGS(args), &p->epilogue));
    TRY(check_depth(&p->epilogue, "k", from_end(b, 2)));

    ops_tensor numbering = ops_tensor_dense(b->dtype, NULL, b->rank - 2, b->shape);
    for (int i = 0; i < QUANTIZED_OPERANDS; i++)
        TRY(find_strides(args, i, &p->strides[i]));
    TRY(broadcast_strides("b", &numbering, y->rank - 2, y->shape, p->strides[GEMM_B_MATRIX].batch));

    p->m = from_end(y, 2), p->n = from_end(y, 1), p->k = args->alpha == 0 ? 0 : from_end(b, 2);
    p->group_size = args->group_size ? args->group_size : max64(from_end(b, 2), 1);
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

static uint64_t weight_arrangement(const void *args) {
    return (uint64_t)((const ops_gemm_args *)args)->group_size;
}

static void refine_operand(const void *untyped, int operand, ops_operand *described) {
    const ops_gemm_args *args = untyped;
    if (operand == PRODUCT_Y && args->beta != 0)
        described->role = OPS_ROLE_UPDATED;
    give_typical_range(&gemm_op, args, from_end(args->a, 1), operand, described);
}

static ops_status pick_solvers(const void *problem, ops_device where, const solver_list **list) {
    static const form_solvers lists[FORMS] = {
        [FORM_INT8] = {.cpu = &gemm_int8_cpu_solvers, .cuda = IF_CUDA(&gemm_cuda_int8_solvers)},

        [FORM_WEIGHT_ONLY] = {.cpu = &weight_only_cpu_solvers,
                              .cuda = IF_CUDA(&weight_only_cuda_solvers)},

        [FORM_FP8] = {.cuda = IF_CUDA(&gemm_cuda_fp8_solvers)},
    };
    epilogue e = ((const gemm_problem *)problem)->epilogue;
    /* A GPU's float solvers need factors of one type. */
    if (where == OPS_DEVICE_CUDA && e.dtype[PRODUCT_W] != e.dtype[PRODUCT_X] &&
        ops_dtype_bits(e.dtype[PRODUCT_W]) == 16)
        e.form = FORM_WEIGHT_ONLY;
    return pick_form_solvers(lists, &e, where, list);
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
    .operand_count = COUNT_OF(operands),
    .takes_tiny_types = true,
    .weights = PRODUCT_W,
    .packed_offset = offsetof(ops_gemm_args, packed),
    .weight_arrangement = weight_arrangement,
    .analyze = analyze,
    .problem_bytes = sizeof(gemm_problem),
    .refine_operand = refine_operand,
    .flops = flops,
    .cpu = &gemm_cpu_solvers,
    .cuda = IF_CUDA(&gemm_cuda_solvers),
    .pick_solvers = pick_solvers,
    .reference = &gemm_reference,
    .syntax = &gemm_syntax,
};

ops_status ops_gemm(ops_context *context, const ops_gemm_args *args) {
    return run_operator(context, &gemm_op, args);
}
