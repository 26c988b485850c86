/* GEMM with a small output and a deep reduction: tasks sum parts of the depth into the workspace,
 * and a second loop adds those in a fixed order and applies the epilogue. */
#include "core/parallel.h"
#include "gemm/cpu.h"

enum {
    SHALLOWEST_SPLIT = 256,
    MAX_PARTIAL_SUMS = 1 << 20, /* over all splits: 4 MiB */
    ROWS_AT_ONCE = 16,
};

static const char *refuse(const request *r) {
    const gemm_problem *p = r->problem;
    if (r->reproducible)
        return "its order of summation depends on the sizes and the threads";
    if (p->k < 2 * SHALLOWEST_SPLIT)
        return "k is too shallow to split";
    if (2 * p->batches * p->m > MAX_PARTIAL_SUMS / round_up(p->n, r->machine->lanes))
        return "the output is large enough to share out";
    return NULL;
}

static void propose(const request *r, offers *to) {
    const gemm_problem *p = r->problem;
    int64_t sums = p->batches * p->m * round_up(p->n, r->machine->lanes);
    int64_t most = min64(p->k / SHALLOWEST_SPLIT, MAX_PARTIAL_SUMS / sums);
    for (int64_t wanted = r->machine->threads, splits = 0;
         splits < most && wanted <= 4 * (int64_t)r->machine->threads; wanted *= 4) {
        splits = clamp64(wanted, 2, most);
        product_shape shape = shape_of(p, false);
        shape.k = ceil_div(p->k, splits), shape.count *= splits;
        double per_sum = sums * splits * 4 > r->machine->l2_bytes ? 1.6 : 0.8;
        config base = {.knob = {[KNOB_B_SOURCE] = B_PACK_NOW, [KNOB_SPLITS] = splits},
                       .seconds = (5000 + per_sum * (double)(sums * splits)) / CPU_HERTZ,
                       .shared_bytes = sums * splits * 4};
        if (r->constant_weights) {
            base.knob[KNOB_B_SOURCE] = B_PACKED, base.format.layout = &gemm_panels;
        } else if (shape.b_col == 1 && p->epilogue.dtype[PRODUCT_W] == OPS_F32) {
            config in_place = base;
            in_place.knob[KNOB_B_SOURCE] = B_IN_PLACE;
            product_propose(r, to, &shape, &in_place);
        }
        product_propose(r, to, &shape, &base);
    }
}

/* The workspace is [batch][split][row][column], with rows of whole vectors. */
static matrix partial_sums(const launch *l, int64_t batch, int64_t split) {
    const gemm_problem *p = l->problem;
    int64_t stride = round_up(p->n, l->machine->lanes);
    int64_t which = batch * l->config->knob[KNOB_SPLITS] + split;
    return (matrix){(float *)l->shared + which * p->m * stride, stride, 1};
}

static void sum_part(const void *state, int64_t task, void *slot) {
    const launch *l = state;
    const int64_t *knob = l->config->knob;
    int64_t parts = knob[KNOB_ROW_PARTS] * knob[KNOB_COL_PARTS];
    int64_t split = task / parts % knob[KNOB_SPLITS], batch = task / parts / knob[KNOB_SPLITS];
    gemm_view v = view_of(l->problem, l->data, batch, false);
    range rows, cols, depth = split_evenly(v.k, 1, knob[KNOB_SPLITS], split);
    product_part(l, v.m, v.n, task % parts, &rows, &cols);
    product p;
    start_block(&p, l, &v, rows, cols, slot);
    matrix sums = matrix_at(partial_sums(l, batch, split), rows.first, cols.first);
    p.raw = sums.data, p.sums_row = sums.row;
    product_add(&p, (run){depth.first * p.a.col, depth.first * p.b.row, depth.count});
    product_finish(&p);
}

static void combine_rows(const void *state, int64_t task, void *slot) {
    (void)slot;
    const launch *l = state;
    const gemm_problem *p = l->problem;
    int64_t parts = ceil_div(p->m, ROWS_AT_ONCE), batch = task / parts;
    range rows = split_evenly(p->m, 1, parts, task % parts);
    matrix total = matrix_at(partial_sums(l, batch, 0), rows.first, 0);
    for (int64_t split = 1; split < l->config->knob[KNOB_SPLITS]; split++) {
        const float *part = matrix_at(partial_sums(l, batch, split), rows.first, 0).data;
        for (int64_t i = 0; i < rows.count * total.row; i++)
            total.data[i] += part[i];
    }
    int64_t y_at[ROWS_AT_ONCE], residual_at[ROWS_AT_ONCE];
    output_block out = {.y.at = y_at, .residual.at = residual_at};
    gemm_view v = view_of(p, l->data, batch, false);
    aim_output(&out, l, &v, rows, (range){0, p->n});
    SIMD_PICK(output_kernels, l->machine)->finish(&out, total.data, total.row, rows.count, p->n);
}

static ops_status run_split(const launch *l) {
    const gemm_problem *p = l->problem;
    parallel_run(l, l->config->tasks, sum_part, l);
    parallel_run(l, p->batches * ceil_div(p->m, ROWS_AT_ONCE), combine_rows, l);
    return OPS_OK;
}

const solver gemm_split_k = {"gemm.split_k", refuse, propose, run_split};
