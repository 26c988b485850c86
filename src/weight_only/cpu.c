/* Weight-only GEMM's solvers on the CPU. They also serve packed f16 and bf16 weights, which they
 * keep narrow.
 *
 *     gemm.strips     a few rows: multiplies while it reads the weights; a task takes some columns
 *     gemm.unpacked   any number: dequantizes each stretch into panels for the float kernels
 */
#include "gemm/cpu.h"
#include "core/parallel.h"
#include "weight_only/strips.h"

#include <math.h>
#include <string.h>

enum {
    MOST_ROWS = 16,
    WIDEST_PART = 2048,     /* its sums should stay in cache */
    COPIED_FLOATS = 8 << 10 /* of a, at once, if it is not contiguous f32 */
};

static const char *refuse_float_weights(const request *r) {
    const gemm_problem *p = r->problem;
    return p->epilogue.form == FORM_FLOAT && (weight_bits(p) != 16 || !r->constant_weights)
               ? "of unscaled floats, it takes only packed f16 and bf16"
               : NULL;
}

static const char *refuse_strips(const request *r) {
    const gemm_problem *p = r->problem;
    if (r->reproducible)
        return "reproducible math needs one solver for every size";
    if (p->k == 0)
        return "there is nothing to sum";
    return p->m > MOST_ROWS ? "there are more than 16 rows" : refuse_float_weights(r);
}

/* The depths of a that are copied at once, or 0 if it is read where it lies. */
static int64_t copied_depth(const gemm_problem *p) {
    if (p->epilogue.dtype[PRODUCT_X] == OPS_F32 && p->strides[PRODUCT_X].col == 1)
        return 0;
    const int64_t unit = 256; /* a multiple of the usual groups */
    return min64(p->k, COPIED_FLOATS / p->m / unit * unit);
}

/* b is null in it, since strips stand for b. */
static gemm_view view_of_batch(const launch *l, int64_t batch) {
    void *data[PRODUCT_OPERANDS];
    memcpy(data, l->data, sizeof data);
    data[PRODUCT_W] = NULL;
    return view_of(l->problem, data, batch, false);
}

static int64_t part_unit(const machine *m) {
    return (int64_t)STRIPS_AT_ONCE * m->lanes;
}

static void propose_strips(const request *r, offers *to) {
    const machine *m = r->machine;
    const gemm_problem *p = r->problem;
    double decoding = weight_bits(p) == 16 ? 0.2 : 0.6, rows = (double)p->m;
    double passes = (double)ceil_div(p->m, ROWS_AT_ONCE);
    double arithmetic = (passes * decoding + 0.45 * rows + 0.6 * (passes - 1)) / m->lanes;
    double fetching = fetching_cycles(r);
    double per_weight = r->constant_weights ? fmax(arithmetic, fetching) : arithmetic + fetching;
    /* Each piece of a row that a task reads begins with a miss. */
    double misses = r->constant_weights || p->strides[PRODUCT_W].row == 1 ? 0 : 60;
    config c = reading_strips(r);
    int64_t most = ceil_div(p->n, part_unit(m));
    for (int64_t wanted = ceil_div(p->n, WIDEST_PART), parts = 0; parts < most;
         wanted = parts * 2) {
        parts = min64(wanted > 1 ? round_up(wanted, m->threads) : 1, most);
        int64_t cols = round_up(split_evenly(p->n, part_unit(m), parts, 0).count, m->lanes);
        double copying = copied_depth(p) ? rows * 2 / m->lanes : 0;
        c.knob[KNOB_COL_PARTS] = parts;
        c.slot_bytes = staging_bytes(r) + slot_part(p->m * cols * 4) + p->m * copied_depth(p) * 4;
        schedule(&c, m, parts * p->batches,
                 400 + (double)p->k * ((double)cols * per_weight + copying + misses) +
                     (double)cols * rows);
        offer(to, &c);
    }
}

/* A stretch of a, and the sums of a task's columns. */
typedef struct stretch {
    const machine *machine;
    matrix a, sums;
    int64_t rows, first_col, first_depth;
} stretch;

static void multiply_block(const void *state, const strips *b, range cols, range depth) {
    const stretch *s = state;
    SIMD_PICK(strip_kernels, s->machine)
        ->multiply(matrix_at(s->sums, 0, cols.first - s->first_col),
                   matrix_at(s->a, 0, depth.first - s->first_depth), s->rows, b, cols.count, depth);
}

static void multiply_part(const void *state, int64_t task, void *memory) {
    const launch *l = state;
    const machine *m = l->machine;
    int64_t parts = l->config->knob[KNOB_COL_PARTS], copied = copied_depth(l->problem);
    gemm_view v = view_of_batch(l, task / parts);
    range cols = split_evenly(v.n, part_unit(m), parts, task % parts);
    char *slot = memory;
    strip_source weights = open_strips(l, task / parts, &slot);
    int64_t stride = round_up(cols.count, m->lanes);
    matrix sums = {take_from_slot(&slot, v.m * stride * 4), stride, 1};
    memset(sums.data, 0, (size_t)(v.m * stride) * sizeof(float));

    for (range depth = {0, 0}; (depth.first += depth.count) < v.k;) {
        depth.count = min64(copied ? copied : v.k, v.k - depth.first);
        view a = view_at(v.operand[PRODUCT_X], 0, depth.first);
        if (copied) {
            SIMD_PICK(copy_kernels, m)
                ->copy(float_view((float *)slot, copied), a, v.m, depth.count);
            a = float_view((float *)slot, copied);
        }
        visit_strips(&weights, cols, depth, multiply_block,
                     &(stretch){m, as_matrix(a), sums, v.m, cols.first, depth.first});
    }
    int64_t y_at[MOST_ROWS], residual_at[MOST_ROWS];
    output_block out = {.y.at = y_at, .residual.at = residual_at};
    aim_output(&out, l, &v, (range){0, v.m}, cols);
    SIMD_PICK(output_kernels, m)->finish(&out, sums.data, stride, v.m, cols.count);
}

static ops_status run_strips(const launch *l) {
    parallel_run(l, l->config->tasks, multiply_part, l);
    return OPS_OK;
}

const solver gemm_strips = {"gemm.strips", refuse_strips, propose_strips, run_strips};

static bool count_staging(const request *r, int64_t rows, int64_t cols, product_extra *extra) {
    (void)rows;
    double weights = (double)cols * (double)((const gemm_problem *)r->problem)->k;
    *extra =
        (product_extra){r->constant_weights ? 0 : weights * fetching_cycles(r), staging_bytes(r)};
    return true;
}

static void propose_products(const request *r, offers *to) {
    product_shape shape = shape_of(r->problem, false);
    shape.b_row = shape.n, shape.b_col = 1; /* unpacking costs what copying such rows does */
    shape.extra = count_staging;
    product_propose(r, to, &shape, &(config){.knob[KNOB_B_SOURCE] = B_PACK_NOW});
}

/* Strips have one format, whatever the width of the products' panels. */
static void propose_unpacked(const request *r, offers *to) {
    static const solver products = {.propose = propose_products};
    config reading = reading_strips(r);
    offer_prepared(to, &reading, &products, r);
}

/* The columns of a task, and the panels of one of its stretches. */
typedef struct unpacking {
    strip_source weights;
    range cols;
    panels to;
    int64_t first_depth;
} unpacking;

static void unpack_block(const void *state, const strips *b, range cols, range depth) {
    const unpacking *u = state;
    panels to = u->to;
    to.data += (depth.first - u->first_depth) * to.width;
    SIMD_PICK(strip_kernels, u->weights.launch->machine)
        ->unpack(to, cols.first - u->cols.first, b, cols.count, depth);
}

static void unpack_stretch(const void *state, panels to, range depth) {
    unpacking u = *(const unpacking *)state;
    u.to = to, u.first_depth = depth.first;
    if (depth.count > 0)
        visit_strips(&u.weights, u.cols, depth, unpack_block, &u);
}

static void run_block(const void *state, int64_t task, void *memory) {
    const launch *l = state;
    int64_t parts = l->config->knob[KNOB_ROW_PARTS] * l->config->knob[KNOB_COL_PARTS];
    gemm_view v = view_of_batch(l, task / parts);
    char *slot = memory;
    unpacking u = {open_strips(l, task / parts, &slot)};
    range rows;
    product_part(l, v.m, v.n, task % parts, &rows, &u.cols);
    product p;
    start_block(&p, l, &v, rows, u.cols, slot);
    p.b = (view){.dtype = OPS_F32, .row = 1};
    p.unpack = unpack_stretch, p.unpack_state = &u;
    product_add(&p, (run){0, 0, v.k});
    product_finish(&p);
}

static ops_status run_unpacked(const launch *l) {
    parallel_run(l, l->config->tasks, run_block, l);
    return OPS_OK;
}

const solver gemm_unpacked = {"gemm.unpacked", refuse_float_weights, propose_unpacked,
                              run_unpacked};

static const solver *const solvers[] = {&gemm_strips, &gemm_unpacked, NULL};
const solver_list weight_only_cpu_solvers = {check_weight_only_types, solvers};
