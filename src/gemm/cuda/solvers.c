/* GEMM's solvers on a GPU. */
#include "cuda/product_types.h"
#include "gemm/cuda/engine.h"

/* Packed, each matrix of b is transposed, with aligned rows. */
static int64_t plan_packing(const ops_tensor *b, aligning_copy *c) {
    *c = (aligning_copy){dtypes[b->dtype].bytes, b->rank, .on_lines = true};
    for (int axis = 0; axis < b->rank; axis++) {
        int own = axis < b->rank - 2 ? axis : 2 * b->rank - 3 - axis;
        c->shape[axis] = b->shape[own];
        c->from[axis] = stride_of(b, own);
    }
    return lay_out_copy(c);
}

static size_t packed_bytes(const machine *m, const void *problem, const ops_tensor *b,
                           int variant) {
    (void)m, (void)problem, (void)variant;
    return (size_t)plan_packing(b, &(aligning_copy){0});
}

static ops_status pack(const launch *l, const ops_tensor *b, int variant, void *packed) {
    (void)variant;
    aligning_copy copy;
    plan_packing(b, &copy);
    return run_aligning_copy(l, &copy, b->data, packed);
}

static const weight_layout aligned_columns = {"aligned columns", packed_bytes, pack,
                                              COPY_SECONDS_PER_BYTE};

static void lower(const void *problem, bool packed, int64_t part, gpu_product *p) {
    (void)part;
    const gemm_problem *g = problem;
    *p = (gpu_product){
        g->m,       g->n, g->k, g->batches, .batch_axes = g->batch_axes, .epilogue = g->epilogue,
        .splits = 1};
    for (int axis = 0; axis < WINDOW_AXES; axis++)
        p->window[axis] = (window_axis){1, 1, 1, 1, 1, 0};
    for (int i = 0; i < QUANTIZED_OPERANDS; i++)
        p->operand[i] = (gpu_matrix){.row = g->strides[i].row, .col = g->strides[i].col};

    gpu_matrix *w = &p->operand[PRODUCT_W];
    int64_t padded = padded_length(g->k, element_bytes(p, PRODUCT_W), true);
    w->row = g->n == 1 ? 0 : packed ? padded : g->strides[PRODUCT_W].col;
    w->col = g->k == 1 || packed ? 1 : g->strides[PRODUCT_W].row;
    for (int axis = 0; axis < g->batch_axes; axis++) {
        p->batch_shape[axis] = g->batch_shape[axis];
        for (int i = 0; i < QUANTIZED_OPERANDS; i++)
            p->operand[i].batch[axis] = g->strides[i].batch[axis];
        if (packed)
            w->batch[axis] = g->strides[GEMM_B_MATRIX].batch[axis] * g->n * padded;
    }
}

static const gpu_lowering lowering = {NULL, lower, &aligned_columns};

LOWERED_SOLVER(few_rows, "gemm.few_rows", lowering, few_rows_engine);
LOWERED_SOLVER(wgmma, "gemm.wgmma", lowering, wgmma_engine);
LOWERED_SOLVER(mma, "gemm.mma", lowering, mma_engine);
LOWERED_SOLVER(plain_fma, "gemm.fma", lowering, fma_engine);
LOWERED_SOLVER(direct, "gemm.cuda_direct", lowering, direct_engine);

static ops_status check_types(const void *untyped) {
    const ops_gemm_args *args = untyped;
    return check_cuda_product_types(&EPILOGUE_ARGS(args), args->a, args->b);
}

static ops_status check_quantized_types(const void *args) {
    return check_cuda_quantized_types(&gemm_op, args);
}

static const solver *const solvers[] = {&few_rows, &wgmma, &mma, &plain_fma, NULL};

static const solver *const int8_solvers[] = {&wgmma, &mma, &direct, NULL};
static const solver *const fp8_solvers[] = {&wgmma, &direct, NULL};

const solver_list gemm_cuda_solvers = {check_types, solvers};
const solver_list gemm_cuda_int8_solvers = {check_quantized_types, int8_solvers};
const solver_list gemm_cuda_fp8_solvers = {check_quantized_types, fp8_solvers};
