#include "gemm/cpu.h"

#include "core/parallel.h"
#include "weight_only/weight_only.h"

gemm_view view_of(const gemm_problem *p, void *const *data, int64_t batch, bool swap) {
    int64_t offsets[GEMM_STRIDED];
    gemm_batch_offsets(p, batch, offsets);
    gemm_view v;
    v.m = swap ? p->n : p->m, v.n = swap ? p->m : p->n, v.k = p->k;
    v.b_matrix = offsets[GEMM_B_MATRIX];
    for (int i = 0; i < PRODUCT_OPERANDS; i++) {
        view own = {data ? data[i] : NULL, p->epilogue.dtype[i], p->strides[i].row,
                    p->strides[i].col};
        own = view_from(own, offsets[i]);
        v.operand[swap && i <= PRODUCT_W ? PRODUCT_W - i : i] = swap ? view_transposed(own) : own;
    }
    return v;
}

bool has_contiguous_outputs(const gemm_problem *p, bool swap) {
    const gemm_strides *s = p->strides;
    view bias = {.row = s[PRODUCT_BIAS].row, .col = s[PRODUCT_BIAS].col};
    const ops_dtype *present = p->epilogue.dtype;
    return (swap ? s[PRODUCT_Y].row : s[PRODUCT_Y].col) == 1 &&
           (!present[PRODUCT_RESIDUAL] ||
            (swap ? s[PRODUCT_RESIDUAL].row : s[PRODUCT_RESIDUAL].col) == 1) &&
           (!present[PRODUCT_BIAS] || is_row_or_column(swap ? view_transposed(bias) : bias));
}

product_shape shape_of(const gemm_problem *p, bool swap) {
    gemm_view v = view_of(p, NULL, 0, swap);
    return (product_shape){
        .m = v.m,
        .n = v.n,
        .k = v.k,
        .count = p->batches,
        .runs = 1,
        .a_step = v.operand[PRODUCT_X].col,
        .a_row = v.operand[PRODUCT_X].row,
        .a_reuse = 1,
        .work = 1,
        .regions = 1,
        .b_row = v.operand[PRODUCT_W].row,
        .b_col = v.operand[PRODUCT_W].col,
        .narrow_a = v.operand[PRODUCT_X].dtype != OPS_F32,
        .epilogue = &p->epilogue,
        .contiguous_y = has_contiguous_outputs(p, swap),
    };
}

bool may_swap(const request *r) {
    const gemm_problem *p = r->problem;
    return !r->constant_weights && (p->strides[PRODUCT_Y].row == 1 || p->n < 4 * MAX_LANES);
}

static void list_rows(row_view *list, view m, range rows, int64_t col) {
    aim_rows(list, view_at(m, rows.first, col));
    for (int64_t i = 0; m.data && i < rows.count; i++)
        list->at[i] = i * m.row;
}

void aim_output(output_block *out, const launch *l, const gemm_view *v, range rows, range cols) {
    out->epilogue = &((const gemm_problem *)l->problem)->epilogue;
    list_rows(&out->y, v->operand[PRODUCT_Y], rows, cols.first);
    list_rows(&out->residual, v->operand[PRODUCT_RESIDUAL], rows, cols.first);
    out->scale = view_at(v->operand[PRODUCT_SCALE], rows.first, cols.first);
    out->bias = view_at(v->operand[PRODUCT_BIAS], rows.first, cols.first);
}

view block_of_b(const launch *l, const gemm_view *v, int64_t col) {
    if (l->config->format.layout != &gemm_panels)
        return view_at(v->operand[PRODUCT_W], 0, col);
    int64_t width = (int64_t)l->config->format.variant * l->machine->lanes;
    int64_t first = v->b_matrix * round_up(v->n, width) + col;
    return (view){(float *)l->data[PRODUCT_W] + first * v->k, OPS_F32, width, width * v->k};
}

void start_block(product *p, const launch *l, const gemm_view *v, range rows, range cols,
                 void *slot) {
    product_start(p, l, rows.count, cols.count, slot);
    aim_output(&p->out, l, v, rows, cols);
    if (v->k == 0) {
        product_sum_nothing(p);
        return;
    }
    list_rows(&p->a, v->operand[PRODUCT_X], rows, 0);
    p->b = block_of_b(l, v, cols.first);
}

static void run_block(const void *state, int64_t task, void *slot) {
    const launch *l = state;
    const int64_t *knob = l->config->knob;
    int64_t parts = knob[KNOB_ROW_PARTS] * knob[KNOB_COL_PARTS];
    gemm_view v = view_of(l->problem, l->data, task / parts, knob[KNOB_SWAP]);
    range rows, cols;
    product_part(l, v.m, v.n, task % parts, &rows, &cols);
    product p;
    start_block(&p, l, &v, rows, cols, slot);
    product_add(&p, (run){0, 0, v.k});
    product_finish(&p);
}

ops_status run_blocks(const launch *l) {
    parallel_run(l, l->config->tasks, run_block, l);
    return OPS_OK;
}

static ops_status check_types(const void *untyped) {
    const ops_gemm_args *args = untyped;
    return check_all_f32(&EPILOGUE_ARGS(args), args->a, args->b);
}

static const solver *const solvers[] = {&gemm_small,    &gemm_skinny,  &gemm_strips, &gemm_split_k,
                                        &gemm_unpacked, &gemm_blocked, NULL};
const solver_list gemm_cpu_solvers = {check_types, solvers};
