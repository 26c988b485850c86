/* int8 GEMM on the CPU. */
#include "gemm/gemm.h"
#include "core/parallel.h"
#include "int8/product.h"

static int8_weights weights_at(const void *data, int64_t depth, int64_t row, int64_t col) {
    return (int8_weights){data, .channels = depth, .channel_step = row, .filter_step = col,
                          .taps = {1, 1, 1}};
}

/* Packing goes by b's own shape, since the result serves any batch. */
static int8_weights matrix_of(const void *problem, const ops_tensor *b, int64_t index) {
    (void)problem;
    int64_t at[OPS_MAX_RANK] = {0};
    unravel(index, b->rank - 2, b->shape, at);
    return weights_at((const char *)b->data + offset_of(b, at), b->shape[b->rank - 2],
                      stride_of(b, b->rank - 2), stride_of(b, b->rank - 1));
}

static packing packing_of(const ops_tensor *b) {
    packing all = {1, b->shape[b->rank - 2], b->shape[b->rank - 1], b, matrix_of};
    for (int axis = 0; axis < b->rank - 2; axis++)
        all.count *= b->shape[axis];
    return all;
}

static size_t packed_bytes(const machine *m, const void *problem, const ops_tensor *b,
                           int variant) {
    (void)problem;
    packing all = packing_of(b);
    return packed_int8_bytes(m, &all, variant);
}

static ops_status pack(const launch *l, const ops_tensor *b, int variant, void *packed) {
    packing all = packing_of(b);
    return pack_int8(l, &all, variant, packed);
}

static const weight_layout byte_panels = {"int8 panels", packed_bytes, pack,
                                          INT8_PACKING_SECONDS_PER_BYTE};

/* An operand from the corner of the task's block on. */
static view corner_of(const int8_product *p, const int64_t *offsets, int operand) {
    const gemm_problem *g = p->launch->problem;
    const gemm_strides *s = &g->strides[operand];
    view whole = {p->launch->data[operand], g->epilogue.dtype[operand], s->row, s->col};
    bool has_columns =
        operand != PRODUCT_X && operand != PRODUCT_X_SCALE && operand != PRODUCT_X_ZERO;
    return view_at(view_from(whole, offsets[operand]), p->rows.first,
                   has_columns ? p->cols.first : 0);
}

static void list_rows(int64_t *at, int64_t count, int64_t step) {
    for (int64_t i = 0; i < count; i++)
        at[i] = i * step;
}

static void aim_factors(int8_product *p, const int64_t *offsets) {
    const launch *l = p->launch;
    const gemm_problem *g = l->problem;
    const gemm_strides *b = &g->strides[PRODUCT_W];
    view a = corner_of(p, offsets, PRODUCT_X);
    p->x.data = a.data, p->x.step = a.col, p->x.channels = p->out.depth = g->k;
    list_rows(p->x.at, p->rows.count, a.row);
    p->matrix = offsets[GEMM_B_MATRIX];
    if (!l->config->format.layout)
        p->w =
            weights_at((const char *)l->data[PRODUCT_W] + offsets[PRODUCT_W], g->k, b->row, b->col);
    p->out.x_zero = corner_of(p, offsets, PRODUCT_X_ZERO);
    p->out.w_zero = corner_of(p, offsets, PRODUCT_W_ZERO);
}

static void run_task(const void *state, int64_t task, void *slot) {
    const launch *l = state;
    const gemm_problem *g = l->problem;
    int64_t parts = l->config->knob[INT8_ROW_PARTS] * l->config->knob[INT8_COL_PARTS];
    int64_t offsets[GEMM_STRIDED];
    gemm_batch_offsets(g, task / parts, offsets);
    int8_product p;
    int8_product_start(&p, l, g->m, g->n, task % parts, slot);
    if (g->k > 0)
        aim_factors(&p, offsets);

    output_block *out = &p.out.block;
    aim_rows(&out->y, corner_of(&p, offsets, PRODUCT_Y));
    aim_rows(&out->residual, corner_of(&p, offsets, PRODUCT_RESIDUAL));
    list_rows(out->y.at, p.rows.count, g->strides[PRODUCT_Y].row);
    if (out->residual.data)
        list_rows(out->residual.at, p.rows.count, g->strides[PRODUCT_RESIDUAL].row);
    out->scale = corner_of(&p, offsets, PRODUCT_SCALE);
    out->bias = corner_of(&p, offsets, PRODUCT_BIAS);
    p.out.x_scale = corner_of(&p, offsets, PRODUCT_X_SCALE);
    int8_product_run(&p, &g->epilogue);
}

static ops_status run_gemm(const launch *l) {
    parallel_run(l, l->config->tasks, run_task, l);
    return OPS_OK;
}

static void propose(const request *r, offers *to) {
    const gemm_problem *g = r->problem;
    const gemm_strides *s = g->strides;
    int8_shape shape = {g->m,
                        g->n,
                        g->k,
                        g->batches,
                        .runs = 1,
                        .x_step = s[PRODUCT_X].col,
                        .x_reuse = 1,
                        .w_is_dense = s[PRODUCT_W].row == 1 || s[PRODUCT_W].col == 1,
                        .epilogue = &g->epilogue,
                        .contiguous_y = s[PRODUCT_Y].col == 1,
                        .taps = 1,
                        .is_gemm = true,
                        .w_by_columns = s[PRODUCT_W].row == 1};
    int8_propose(r, to, &shape, &byte_panels);
}

static const solver gemm_int8 = {"gemm.int8", NULL, propose, run_gemm};
static const solver *const solvers[] = {&gemm_int8, NULL};
const solver_list gemm_int8_cpu_solvers = {check_int8_types, solvers};
