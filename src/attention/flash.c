/* Attention for many queries. A task takes a block of them past all their keys, a block at a time.
 * Everything is transposed, so that a query is a vector lane:
 *
 *     scores (keys x queries)  =  k (keys x dim)     .  q^T (dim x queries)
 *     sums  (v_dim x queries) +=  v^T (v_dim x keys) .  weights (keys x queries)
 *
 * The softmax then needs no sum across lanes, and the tile kernel reads dense f32 k and v where
 * they lie. Others are copied, and a task then has several blocks of queries, which share each
 * copy. */
#include "attention/cpu.h"
#include "attention/softmax.h"
#include "gemm/tile.h"
#include "tensor/carver.h"

#include <string.h>

enum { KNOB_QUERIES, KNOB_VECTORS, KNOB_BLOCKS };

/* The weights of a block of keys stay near L1. It is fixed, since it decides the bits. */
enum { KEY_BLOCK = 128, MAX_QUERIES = 128, MAX_BLOCKS = 4 };

/* What the blocks of a task use in turn. */
typedef struct scratch {
    float *scores, *mask, *k, *v;
    float *staged; /* rows of q, the mask or y on their way */
    int64_t *k_rows, *v_columns;
} scratch;

/* One block of queries. */
typedef struct job {
    query_block block;
    const attention_kernels *kernels;
    int64_t stride; /* the queries, in whole vectors */
    float *q;
    running_softmax softmax;
    const scratch *scratch;
} job;

static bool is_copied(const attention_problem *p, int operand, int64_t width) {
    const head_layout *t = &p->layout[operand];
    return t->dtype != OPS_F32 ||
           !is_dense((view){NULL, t->dtype, t->token, t->col}, p->kv_seq, width);
}

static void carve(const attention_problem *p, const config *c, carver *slot, scratch *s,
                  job *jobs) {
    int64_t queries = c->knob[KNOB_QUERIES];
    s->scores = CARVE(slot, float, queries *KEY_BLOCK);
    s->k_rows = CARVE(slot, int64_t, KEY_BLOCK);
    s->v_columns = CARVE(slot, int64_t, p->v_dim);
    s->staged = CARVE(slot, float, max64(max64(p->dim, p->v_dim), KEY_BLOCK) * queries);
    s->mask = CARVE(slot, float, p->layout[ATTENTION_MASK].dtype ? KEY_BLOCK *queries : 0);
    s->k = CARVE(slot, float, is_copied(p, ATTENTION_K, p->dim) ? KEY_BLOCK * p->dim : 0);
    s->v = CARVE(slot, float, is_copied(p, ATTENTION_V, p->v_dim) ? KEY_BLOCK * p->v_dim : 0);
    for (job *j = jobs; j < jobs + c->knob[KNOB_BLOCKS]; j++) {
        *j = (job){.softmax = {.v_dim = p->v_dim, .strict = p->strict}, .scratch = s};
        j->q = CARVE(slot, float, p->dim *queries);
        j->softmax.sums = CARVE(slot, float, p->v_dim *queries);
        j->softmax.largest = CARVE(slot, float, queries);
        j->softmax.total = CARVE(slot, float, queries);
    }
}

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
    const scratch *s = j->scratch;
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

static void attend(const job *j, range keys, const float *k, const float *v) {
    const attention_problem *p = j->block.problem;
    const scratch *s = j->scratch;
    multiply(j, s->scores, false, (row_list){(float *)k, s->k_rows, 1}, keys.count, p->dim, j->q);
    apply_masks(j, keys);
    j->kernels->weigh_columns(&j->softmax, s->scores, keys.count, j->stride);
    if (p->v_dim > 0)
        multiply(j, j->softmax.sums, true, (row_list){(float *)v, s->v_columns, p->v_dim}, p->v_dim,
                 keys.count, s->scores);
}

static void start(job *j, const launch *l, int64_t group, range rows) {
    const attention_problem *p = l->problem;
    j->block = query_block_of(l, group, rows);
    j->kernels = SIMD_PICK(attention_kernels, l->machine);
    j->stride = round_up(rows.count, l->machine->lanes);
    load_queries(&j->block, j->scratch->staged, p->dim);
    transpose_in(j, j->q, j->scratch->staged, p->dim);
    j->kernels->scale(j->q, p->dim * j->stride, p->scale);
    memset(j->softmax.sums, 0, (size_t)(p->v_dim * j->stride) * sizeof(float));
    for (int64_t i = 0; i < j->stride; i++)
        j->softmax.largest[i] = -INFINITY, j->softmax.total[i] = 0;
}

static void finish(const job *j) {
    const running_softmax *softmax = &j->softmax;
    float *rows = j->scratch->staged;
    j->kernels->normalize_columns(softmax, j->stride);
    j->block.converter->convert(float_view(rows, softmax->v_dim),
                                view_transposed(float_view(softmax->sums, j->stride)),
                                j->block.rows.count, softmax->v_dim);
    store_results(&j->block, rows, softmax->v_dim, softmax->largest, softmax->total);
}

/* Those of KEY_BLOCK keys that some query of the block sees; the count may be negative. */
static range keys_from(const job *j, int64_t first) {
    return (range){first,
                   min64(KEY_BLOCK, keys_of_row(&j->block, j->block.rows.count - 1) - first)};
}

/* The last block sees the most keys. */
static void attend_all(const job *first, const job *last) {
    const query_block *b = &last->block;
    const attention_problem *p = b->problem;
    const scratch *s = last->scratch;
    list_rows(s->k_rows, KEY_BLOCK, p->dim);
    list_rows(s->v_columns, p->v_dim, 1);
    for (int64_t key = 0, count; (count = keys_from(last, key).count) > 0; key += KEY_BLOCK) {
        const float *k = dense_floats(b->converter, view_at(b->k, key, 0), count, p->dim, s->k);
        const float *v = dense_floats(b->converter, view_at(b->v, key, 0), count, p->v_dim, s->v);
        for (const job *j = first; j <= last; j++)
            if (keys_from(j, key).count > 0)
                attend(j, keys_from(j, key), k, v);
    }
}

static void run_task(const void *state, int64_t task, void *slot) {
    const launch *l = state;
    const attention_problem *p = l->problem;
    int64_t queries = l->config->knob[KNOB_QUERIES], rows = queries * l->config->knob[KNOB_BLOCKS];
    int64_t parts = ceil_div(p->group_rows, rows);
    /* The last rows first: under a causal mask they are the longest tasks. */
    int64_t row = (parts - 1 - task % parts) * rows, end = min64(row + rows, p->group_rows);
    scratch s;
    job jobs[MAX_BLOCKS];
    carve(p, l->config, &(carver){present(slot)}, &s, jobs);
    int count = 0;
    do
        start(&jobs[count++], l, task / parts, (range){row, min64(queries, end - row)});
    while ((row += queries) < end);
    attend_all(jobs, &jobs[count - 1]);
    for (int i = 0; i < count; i++)
        finish(&jobs[i]);
}

static const double move_vector = 2, copy_vector = 4; /* cycles */

static double keys_seen(const attention_problem *p, int64_t queries) {
    return (double)p->kv_seq * visible_share(p) + (p->causal ? (double)queries / 2 : 0);
}

static double block_cycles(const request *r, int64_t queries, int vectors) {
    const double weigh_vector = 7, spill = 0.002;
    const attention_problem *p = r->problem;
    const machine *m = r->machine;
    double width = (double)(p->dim + p->v_dim), columns = (double)ceil_div(queries, m->lanes);
    int64_t cols = round_up(queries, m->lanes);
    double products = tile_cycles(m, KEY_BLOCK, cols, vectors, (double)p->dim) +
                      tile_cycles(m, max64(p->v_dim, 1), cols, vectors, KEY_BLOCK);
    /* The more queries, the fewer of their operands stay in L1. */
    double per_key = products / KEY_BLOCK * (1 + spill * (double)queries) + columns * weigh_vector +
                     width / m->lanes * move_vector;
    return keys_seen(p, queries) * per_key + 3 * width * columns * move_vector;
}

static void propose_blocks(const request *r, int64_t queries, int vectors, offers *to) {
    const attention_problem *p = r->problem;
    int64_t blocks = ceil_div(p->group_rows, queries), last = (blocks - 1) * queries;
    int64_t copied =
        is_copied(p, ATTENTION_K, p->dim) * p->dim + is_copied(p, ATTENTION_V, p->v_dim) * p->v_dim;
    double cycles = (double)(blocks - 1) * block_cycles(r, queries, vectors) +
                    block_cycles(r, p->group_rows - last, vectors);
    for (int64_t each = 1; each <= (copied ? MAX_BLOCKS : 1) && each < 2 * blocks; each *= 2) {
        config c = {
            .knob = {[KNOB_QUERIES] = queries, [KNOB_VECTORS] = vectors, [KNOB_BLOCKS] = each}};
        carver measure = {0};
        job jobs[MAX_BLOCKS];
        carve(p, &c, &measure, &(scratch){0}, jobs);
        c.slot_bytes = measure.used;
        int64_t parts = ceil_div(blocks, each);
        double copying =
            keys_seen(p, each * queries) * (double)copied / r->machine->lanes * copy_vector;
        schedule(&c, r->machine, p->batch * p->kv_heads * parts, cycles / (double)parts + copying);
        offer(to, &c);
    }
}

static void propose(const request *r, offers *to) {
    const attention_problem *p = r->problem;
    widths tiles = panel_widths(r->machine, p->group_rows);
    for (int i = 0; i < tiles.count; i++) {
        int64_t panel = tiles.vectors[i] * r->machine->lanes;
        for (int64_t queries = panel; queries <= MAX_QUERIES; queries *= 2) {
            propose_blocks(r, queries, tiles.vectors[i], to);
            if (queries >= p->group_rows)
                break;
        }
    }
}

static ops_status run_flash(const launch *l) {
    parallel_run(l, l->config->tasks, run_task, l);
    return OPS_OK;
}

const solver attention_flash = {"attention.flash", NULL, propose, run_flash};
