/* GEMM's case line. */
#include "act/product_syntax.h"
#include "core/arguments.h"
#include "gemm/gemm.h"

typedef struct gemm_spec {
    ops_gemm_args args;
    int64_t m, n, k;
    size_list batch;
    int32_t ta, tb;
    int64_t group_size;
    epilogue_spec epilogue;
} gemm_spec;

/* A scale or zero point of a: none, one for all of it, or one for each row. */
enum { PER_ROW = 2 };
static const char *const extent_words[] = {"0", "1", "row", NULL};

static const case_key keys[] = {
    KEY(gemm_spec, "m", m, KEY_SIZE, NULL),
    KEY(gemm_spec, "n", n, KEY_SIZE, NULL),
    KEY(gemm_spec, "k", k, KEY_SIZE, NULL),
    KEY(gemm_spec, "batch", batch, KEY_LIST, "1"),
    KEY(gemm_spec, "ta", ta, KEY_FLAG, "0"),
    KEY(gemm_spec, "tb", tb, KEY_FLAG, "0"),
    KEY(gemm_spec, "group_size", group_size, KEY_SIZE, "0"),
    KEY(gemm_spec, "a_scale", epilogue.has[PRODUCT_X_SCALE], KEY_WORD, "0", .words = extent_words),
    KEY(gemm_spec, "a_zero_point", epilogue.has[PRODUCT_X_ZERO], KEY_WORD, "0",
        .words = extent_words),
    PRESENCE_KEY(gemm_spec, "b_zero_point", PRODUCT_W_ZERO),
    EPILOGUE_KEYS(gemm_spec),
};

static ops_tensor batched(ops_dtype dtype, size_list shape, int64_t rows, int64_t cols,
                          bool transposed) {
    if (shape.count == 1 && shape.at[0] == 1)
        shape.count = 0;
    shape.at[shape.count++] = transposed ? cols : rows;
    shape.at[shape.count++] = transposed ? rows : cols;
    ops_tensor stored = ops_tensor_dense(dtype, NULL, shape.count, shape.at);
    return transposed ? ops_tensor_transposed(stored) : stored;
}

/* Gives the scales and zero points of a and b their rows and groups. */
static void spread_parameters(const gemm_spec *spec, ops_tensor *tensors) {
    for (int i = PRODUCT_X_SCALE; i <= PRODUCT_X_ZERO; i++)
        if (spec->epilogue.has[i] == PER_ROW)
            tensors[i] = batched(tensors[i].dtype, spec->batch, spec->m, 1, false);
    for (int i = PRODUCT_W_ZERO; i <= PRODUCT_GROUP_SCALE; i++)
        if (spec->epilogue.has[i] && spec->group_size)
            tensors[i] = batched(tensors[i].dtype, spec->batch, ceil_div(spec->k, spec->group_size),
                                 spec->n, spec->tb);
}

static ops_status build(void *untyped, ops_dtype dtype, ops_tensor *tensors) {
    gemm_spec *spec = untyped;
    if (spec->batch.count > MAX_BATCH_AXES)
        return INVALID("batch must have at most %d sizes", MAX_BATCH_AXES);
    TRY(narrow_argument("group_size", spec->group_size, &spec->args.group_size));
    spec->epilogue.has[PRODUCT_GROUP_SCALE] = spec->group_size > 0;
    tensors[PRODUCT_X] = batched(dtype, spec->batch, spec->m, spec->k, spec->ta);
    tensors[PRODUCT_W] = batched(dtype, spec->batch, spec->k, spec->n, spec->tb);
    tensors[PRODUCT_Y] = batched(dtype, spec->batch, spec->m, spec->n, false);
    build_epilogue(&spec->epilogue, spec->n, tensors);
    spread_parameters(spec, tensors);
    return OPS_OK;
}

static bool is_column_major(const ops_tensor *t) {
    return t->strides[t->rank - 2] == 1 && t->strides[t->rank - 1] != 1;
}

static void describe(void *untyped) {
    gemm_spec *spec = untyped;
    const ops_tensor *a = spec->args.a, *y = spec->args.y;
    spec->m = y->shape[y->rank - 2];
    spec->n = y->shape[y->rank - 1];
    spec->k = a->shape[a->rank - 1];
    spec->batch = y->rank > 2 ? list_of(y->rank - 2, y->shape) : (size_list){1, {1}};
    spec->ta = is_column_major(a);
    spec->tb = is_column_major(spec->args.b);
    spec->group_size = spec->args.group_size;
    spec->epilogue = describe_epilogue(&gemm_op, &spec->args);
    for (int i = PRODUCT_X_SCALE; i <= PRODUCT_X_ZERO; i++)
        if (spec->epilogue.has[i] && (*operand_slot(&gemm_op, &spec->args, i))->rank > 1)
            spec->epilogue.has[i] = PER_ROW;
}

const case_syntax gemm_syntax = {keys, COUNT_OF(keys), false, build, describe};
