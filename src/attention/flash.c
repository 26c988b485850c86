/* Attention for many queries. A task takes a block of them past all their keys, a block at a time.
 * Everything is transposed, so that a query is a vector lane:
 *
 *     scores (keys x queries)  =  k (keys x dim)     .  q^T (dim x queries)
 *     sums  (v_dim x queries) +=  v^T (v_dim x keys) .  weights (keys x queries)
 *
 * The softmax then needs no sum across lanes, and the tile kernel reads k and v where they lie. */
#include "attention/cpu.h"
#include "attention/softmax.h"
#include "gemm/tile.h"
#include "tensor/carver.h"

#include <string.h>

enum { KNOB_QUERIES, KNOB_VECTORS };

/* The weights of a block of keys stay near L1. It is fixed, since it decides the bits. */
enum { KEY_BLOCK = 128, MAX_QUERIES = 128 };

typedef struct scratch {
    float *q, *scores, *mask;
    float *staged; /* rows of q, k, v, the mask or y on their way */
    int64_t *k_rows, *v_columns;
    running_softmax softmax;
} scratch;

static scratch carve(const attention_problem *p, int64_t queries, carver *slot) {
    int64_t side = max64(max64(p->dim, p->v_dim), KEY_BLOCK);
    scratch s = {.softmax = {.v_dim = p->v_dim, .strict = p->strict}};
    s.q = CARVE(slot, float, p->dim *queries);
    s.scores = CARVE(slot, float, queries *KEY_BLOCK);
    s.softmax.sums = CARVE(slot, float, p->v_dim *queries);
    s.softmax.largest = CARVE(slot, float, queries);
    s.softmax.total = CARVE(slot, float, queries);
    s.k_rows = CARVE(slot, int64_t, KEY_BLOCK);
    s.v_columns = CARVE(slot, int64_t, p->v_dim);
    s.staged = CARVE(slot, float, max64(queries, KEY_BLOCK) * side);
    s.mask = CARVE(slot, float, p->layout[ATTENTION_MASK].dtype ? KEY_BLOCK *queries : 0);
    return s;
}

typedef struct job {
    query_block block;
    const attention_kernels *kernels;
    int64_t stride; /* the queries, in whole vectors */
    scratch scratch;
} job;

/* From `rows` x `cols` floats to their transpose, whose further columns become zeros. */
static void transpose_in(const job *j, float *to, const float *from, int64_t cols) {
    if (j->block.rows.count < j->stride)
        memset(to, 0, (size_t)(cols * j->stride) * sizeof *to);
    j->block.converter->convert(view_transposed(float_view(to, j->stride)), float_view(from, cols),
                                j->block.rows.count, cols);
}

static void multiply(const job *j, float *sums, bool resume, row_list a, int64_t rows,
                     int64_t depth, const float *b) {
    const launch *l = j->block.launch;
    int vectors = (int)l->config->knob[KNOB_VECTORS];
    SIMD_PICK(tile_kernels, l->machine)
        ->multiply(&(tile_block){.rows = rows,
                                 .cols = j->stride,
                                 .a = a,
                                 .b = b,
                                 .b_row = j->stride,
                                 .b_panel = vectors * l->machine->lanes,
                                 .vectors = vectors,
                                 .run_count = 1,
                                 .runs = &(run){0, 0, depth},
                                 .sums = sums,
                                 .sums_row = j->stride,
                                 .resume = resume});
}

static void apply_masks(const job *j, range keys) {
    const query_block *b = &j->block;
    const scratch *s = &j->scratch;
    if (b->problem->layout[ATTENTION_MASK].dtype) {
        load_mask(b, keys, s->staged, keys.count);
        transpose_in(j, s->mask, s->staged, keys.count);
        j->kernels->add_mask(s->scores, s->mask, keys.count * j->stride);
    }
    int64_t seen_by_all = max64(keys_of_row(b, 0) - keys.first, 0);
    if (seen_by_all < keys.count) {
        float limits[MAX_QUERIES];
        for (int64_t row = 0; row < j->stride; row++)
            limits[row] = (float)(keys_of_row(b, row) - keys.first - seen_by_all);
        j->kernels->hide_in_columns(s->scores + seen_by_all * j->stride, keys.count - seen_by_all,
                                    j->stride, limits);
    }
}

static void attend(const job *j, range keys) {
    const query_block *b = &j->block;
    const attention_problem *p = b->problem;
    const scratch *s = &j->scratch;
    const float *k =
        dense_floats(b->converter, view_at(b->k, keys.first, 0), keys.count, p->dim, s->staged);
    multiply(j, s->scores, false, (row_list){(float *)k, s->k_rows, 1}, keys.count, p->dim, s->q);
    apply_masks(j, keys);
    j->kernels->weigh_columns(&s->softmax, s->scores, keys.count, j->stride);
    if (p->v_dim == 0)
        return;
    const float *v =
        dense_floats(b->converter, view_at(b->v, keys.first, 0), keys.count, p->v_dim, s->staged);
    multiply(j, s->softmax.sums, true, (row_list){(float *)v, s->v_columns, p->v_dim}, p->v_dim,
             keys.count, s->scores);
}

static void start(const job *j) {
    const attention_problem *p = j->block.problem;
    const scratch *s = &j->scratch;
    load_queries(&j->block, s->staged, p->dim);
    transpose_in(j, s->q, s->staged, p->dim);
    j->kernels->scale(s->q, p->dim * j->stride, p->scale);
    list_rows(s->k_rows, KEY_BLOCK, p->dim);
    list_rows(s->v_columns, p->v_dim, 1);
    memset(s->softmax.sums, 0, (size_t)(p->v_dim * j->stride) * sizeof(float));
    for (int64_t i = 0; i < j->stride; i++)
        s->softmax.largest[i] = -INFINITY, s->softmax.total[i] = 0;
}

static void finish(const job *j) {
    const running_softmax *softmax = &j->scratch.softmax;
    float *rows = j->scratch.staged;
    j->kernels->normalize_columns(softmax, j->stride);
    j->block.converter->convert(float_view(rows, softmax->v_dim),
                                view_transposed(float_view(softmax->sums, j->stride)),
                                j->block.rows.count, softmax->v_dim);
    store_results(&j->block, rows, softmax->v_dim, softmax->largest, softmax->total);
}

static void run_task(const void *state, int64_t task, void *slot) {
    const launch *l = state;
    const attention_problem *p = l->problem;
    int64_t queries = l->config->knob[KNOB_QUERIES], blocks = ceil_div(p->group_rows, queries);
    /* The last rows first: under a causal mask they are the longest tasks. */
    int64_t first = (blocks - 1 - task % blocks) * queries;
    range rows = {first, min64(queries, p->group_rows - first)};
    job j = {.block = query_block_of(l, task / blocks, rows),
             .kernels = SIMD_PICK(attention_kernels, l->machine),
             .stride = round_up(rows.count, l->machine->lanes),
             .scratch = carve(p, queries, &(carver){present(slot)})};
    start(&j);
    int64_t end = keys_of_row(&j.block, rows.count - 1);
    for (int64_t key = 0; key < end; key += KEY_BLOCK)
        attend(&j, (range){key, min64(KEY_BLOCK, end - key)});
    finish(&j);
}

/* A row of k or v is read by each task, and also copied unless it is dense f32. */
static double moved_elements(const attention_problem *p, int operand, int64_t width) {
    const head_layout *t = &p->layout[operand];
    bool in_place =
        t->dtype == OPS_F32 && is_dense((view){NULL, t->dtype, t->token, t->col}, p->kv_seq, width);
    return (double)width * (in_place ? 1 : 2);
}

static double block_cycles(const request *r, int64_t queries, int vectors) {
    const double weigh_vector = 7, move_vector = 2, spill = 0.002;
    const attention_problem *p = r->problem;
    const machine *m = r->machine;
    double width = (double)(p->dim + p->v_dim), columns = (double)ceil_div(queries, m->lanes);
    double keys = (double)p->kv_seq * visible_share(p) + (p->causal ? (double)queries / 2 : 0);
    int64_t cols = round_up(queries, m->lanes);
    double products = tile_cycles(m, KEY_BLOCK, cols, vectors, (double)p->dim) +
                      tile_cycles(m, max64(p->v_dim, 1), cols, vectors, KEY_BLOCK);
    double moved =
        moved_elements(p, ATTENTION_K, p->dim) + moved_elements(p, ATTENTION_V, p->v_dim);
    /* The more queries, the fewer of their operands stay in L1. */
    double per_key = products / KEY_BLOCK * (1 + spill * (double)queries) + columns * weigh_vector +
                     moved / m->lanes * move_vector;
    return keys * per_key + 3 * width * columns * move_vector;
}

static void propose(const request *r, offers *to) {
    const attention_problem *p = r->problem;
    widths tiles = panel_widths(r->machine, p->group_rows);
    for (int i = 0; i < tiles.count; i++) {
        int64_t panel = tiles.vectors[i] * r->machine->lanes;
        for (int64_t queries = panel; queries <= MAX_QUERIES; queries *= 2) {
            config c = {.knob = {[KNOB_QUERIES] = queries, [KNOB_VECTORS] = tiles.vectors[i]}};
            carver measure = {0};
            carve(p, queries, &measure);
            c.slot_bytes = measure.used;
            int64_t blocks = ceil_div(p->group_rows, queries), last = (blocks - 1) * queries;
            double cycles = (double)(blocks - 1) * block_cycles(r, queries, tiles.vectors[i]) +
                            block_cycles(r, p->group_rows - last, tiles.vectors[i]);
            schedule(&c, r->machine, p->batch * p->kv_heads * blocks, cycles / (double)blocks);
            offer(to, &c);
            if (blocks == 1)
                break;
        }
    }
}

static ops_status run_flash(const launch *l) {
    parallel_run(l, l->config->tasks, run_task, l);
    return OPS_OK;
}

const solver attention_flash = {"attention.flash", NULL, propose, run_flash};
