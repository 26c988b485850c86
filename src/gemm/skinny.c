/* GEMM of a few rows, or swapped, of a few columns. A task takes a range of columns. */
#include "gemm/skinny.h"
#include "core/parallel.h"
#include "gemm/cpu.h"

#include <math.h>
#include <string.h>

enum {
    MOST_ROWS = 2 * SKINNY_ROWS,
    WIDEST_PART = 4096,  /* its sums should stay in cache */
    NARROWEST_PART = 16, /* a cache line */
};

static bool suits(const request *r, bool swap) {
    gemm_view v = view_of(r->problem, NULL, 0, swap);
    const view *b = &v.operand[PRODUCT_W];
    if (r->constant_weights)
        return !swap && v.m <= PANEL_ROWS(r->machine->registers);
    return v.m <= MOST_ROWS && (b->col == 1 || b->row == 1);
}

static const char *refuse(const request *r) {
    if (r->reproducible)
        return "reproducible math needs one solver for every size";
    if (((const gemm_problem *)r->problem)->k == 0)
        return "there is nothing to sum";
    if (!suits(r, false) && !suits(r, true))
        return "it takes a few rows, or columns, against a matrix with a unit stride";
    return NULL;
}

static int64_t col_unit(const machine *m, const config *c) {
    return max64(c->knob[KNOB_VECTORS], 1) * m->lanes;
}

/* The lanes of a last pass that have no columns repeat others. And a pass over part of a panel
 * fetches lines that it does not use. */
static double panel_waste(const machine *m, const config *c, int64_t rows, int64_t cols) {
    int64_t vectors = panel_vectors(m->registers, rows),
            idle = round_up(cols, vectors * m->lanes) - cols;
    return (1 + 0.4 * (double)idle / (double)cols) * (vectors % c->knob[KNOB_VECTORS] ? 1.15 : 1);
}

static void offer_parts(const request *r, offers *to, config c) {
    const machine *m = r->machine;
    const gemm_problem *p = r->problem;
    gemm_view v = view_of(p, NULL, 0, c.knob[KNOB_SWAP]);
    bool by_rows = !c.format.layout && v.operand[PRODUCT_W].row != 1;
    double bytes = c.format.layout ? 4 : dtypes[v.operand[PRODUCT_W].dtype].bytes;
    bool waits_for_b = (double)v.n * (double)v.k * bytes > (double)m->l2_bytes / 2;
    int64_t most = min64(ceil_div(v.n, NARROWEST_PART), ceil_div(v.n, col_unit(m, &c)));
    for (int64_t wanted = ceil_div(v.n, WIDEST_PART), parts = 0; parts < most; wanted = parts * 2) {
        parts = min64(wanted > 1 ? round_up(wanted, m->threads) : 1, most);
        int64_t cols = round_up(split_evenly(v.n, col_unit(m, &c), parts, 0).count, m->lanes);
        double arithmetic = (0.3 + (by_rows ? 0.7 : 0.5) * (double)v.m) / m->lanes;
        double memory = waits_for_b ? 0.04 * bytes * (by_rows ? 1 + 256.0 / (double)cols : 1) : 0;
        double each =
            fmax(arithmetic, memory) * (c.format.layout ? panel_waste(m, &c, v.m, cols) : 1);
        double per_sum = c.format.layout || by_rows ? 1 : 6;
        c.knob[KNOB_COL_PARTS] = parts;
        c.slot_bytes = 2 * slot_part(v.m * cols * 4) + v.m * min64(v.k, SKINNY_DEPTH) * 4;
        schedule(&c, m, parts * p->batches,
                 300 + (double)cols * (double)v.k * each + per_sum * (double)(cols * v.m));
        offer(to, &c);
    }
}

static void propose(const request *r, offers *to) {
    if (!r->constant_weights) {
        for (int swap = 0; swap <= 1; swap++)
            if (suits(r, swap))
                offer_parts(r, to, (config){.knob[KNOB_SWAP] = swap});
        return;
    }
    widths choices = panel_widths(r->machine, ((const gemm_problem *)r->problem)->n);
    for (int i = 0; i < choices.count; i++)
        offer_parts(r, to,
                    (config){.knob[KNOB_VECTORS] = choices.vectors[i],
                             .format = {&gemm_panels, choices.vectors[i]}});
}

static void run_part(const void *state, int64_t task, void *memory) {
    const launch *l = state;
    const machine *m = l->machine;
    int64_t parts = l->config->knob[KNOB_COL_PARTS];
    gemm_view v = view_of(l->problem, l->data, task / parts, l->config->knob[KNOB_SWAP]);
    range cols = split_evenly(v.n, col_unit(m, l->config), parts, task % parts);
    const skinny_kernels *kernels = SIMD_PICK(skinny_kernels, m);
    view b = block_of_b(l, &v, cols.first);
    void (*kernel)(const skinny_block *) = l->config->format.layout ? kernels->by_panels
                                           : b.row == 1             ? kernels->by_columns
                                                                    : kernels->by_rows;
    const int64_t rows = l->config->format.layout ? PANEL_ROWS(m->registers) : SKINNY_ROWS;
    const bool is_far = v.n * v.k > m->l2_bytes / 4 * m->threads;
    char *slot = memory;
    int64_t stride = round_up(cols.count, m->lanes);
    matrix sums = {take_from_slot(&slot, v.m * stride * 4), stride, 1};
    matrix later = {take_from_slot(&slot, v.m * stride * 4), stride, 1};

    for (int64_t p = 0; p < v.k; p += SKINNY_DEPTH) {
        int64_t depth = min64(SKINNY_DEPTH, v.k - p);
        view a = view_at(v.operand[PRODUCT_X], 0, p);
        if (a.col != 1 || a.dtype != OPS_F32) {
            view copied = float_view((float *)slot, depth);
            SIMD_PICK(copy_kernels, m)->copy(copied, a, v.m, depth);
            a = copied;
        }
        matrix stretch = p ? later : sums; /* each is summed from zero */
        memset(stretch.data, 0, (size_t)(v.m * stride) * sizeof(float));
        for (int64_t i = 0; i < v.m; i += rows)
            kernel(&(skinny_block){min64(rows, v.m - i), cols.count, depth,
                                   as_matrix(view_at(a, i, 0)), view_at(b, p, 0),
                                   matrix_at(stretch, i, 0), is_far});
        for (int64_t i = 0; p && i < v.m * stride; i++)
            sums.data[i] += later.data[i];
    }
    int64_t y_at[MOST_ROWS], residual_at[MOST_ROWS];
    output_block out = {.y.at = y_at, .residual.at = residual_at};
    aim_output(&out, l, &v, (range){0, v.m}, cols);
    SIMD_PICK(output_kernels, m)->finish(&out, sums.data, stride, v.m, cols.count);
}

static ops_status run_skinny(const launch *l) {
    parallel_run(l, l->config->tasks, run_part, l);
    return OPS_OK;
}

const solver gemm_skinny = {"gemm.skinny", refuse, propose, run_skinny};
