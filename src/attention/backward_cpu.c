/* Backward attention on the CPU. A block of keys meets one block of queries after another:
 *
 *     p (rows x keys) from  q . k^T        dv^T (v_dim x keys) += dy^T . p
 *     ds              from  dy . v^T       dk^T (dim x keys)   += q^T . ds
 *                                          dq   (rows x dim)   += ds . k
 *
 * With enough groups, a task is a whole group. Otherwise the keys and the queries get tasks of
 * their own, which each form p and ds. Every sum has the same order either way. */
#include "attention/backward.h"
#include "attention/cpu.h"
#include "attention/softmax.h"
#include "gemm/tile.h"
#include "tensor/carver.h"

#include <string.h>

enum { KNOB_SPLIT };

/* Each product's second factor stays in L1. The blocks are fixed, since they decide the bits. */
enum { ROWS = 64, KEYS = 64 };

/* The rows of a task for dq alone: enough to pay for transposing each block of k and v. */
enum { QUERY_TASK_ROWS = 2 * ROWS };

/* Of one query. The lse of a query that sees no key is +infinity here, so its weights are 0. */
typedef struct statistics {
    float lse, delta;
} statistics;

typedef struct scratch {
    float *q, *dy;           /* ROWS rows */
    float *k_t, *v_t, *k;    /* the transposes have rows of KEYS */
    float *p, *ds, *mask;    /* ROWS x KEYS */
    float *dk_t, *dv_t, *dq; /* dq and k have rows of whole vectors */
    float *old;              /* a block of a gradient that is added to */
    float *dmask;            /* ROWS x KEYS */
    int64_t *q_rows, *dy_rows, *ds_rows, *columns;
} scratch;

static int64_t padded_dim(const attention_problem *p) {
    return round_up(p->dim, MAX_LANES);
}

static scratch carve(const attention_problem *p, bool split, carver *slot) {
    int64_t widest = max64(max64(padded_dim(p), p->v_dim), KEYS);
    int64_t dq_rows = !has_operand(p, ATTENTION_DQ) ? 0 : split ? QUERY_TASK_ROWS : p->group_rows;
    scratch s;
    s.q = CARVE(slot, float, p->dim *ROWS), s.dy = CARVE(slot, float, p->v_dim *ROWS);
    s.k_t = CARVE(slot, float, p->dim *KEYS), s.v_t = CARVE(slot, float, p->v_dim *KEYS);
    s.k = CARVE(slot, float, padded_dim(p) * KEYS);
    s.p = CARVE(slot, float, ROWS *KEYS), s.ds = CARVE(slot, float, ROWS *KEYS);
    s.mask = CARVE(slot, float, has_operand(p, ATTENTION_MASK) ? ROWS *KEYS : 0);
    s.dk_t = CARVE(slot, float, p->dim *KEYS), s.dv_t = CARVE(slot, float, p->v_dim *KEYS);
    s.dq = CARVE(slot, float, padded_dim(p) * dq_rows);
    s.old = CARVE(slot, float, widest *max64(ROWS, KEYS));
    s.dmask = CARVE(slot, float, has_operand(p, ATTENTION_DMASK) ? ROWS *KEYS : 0);
    s.q_rows = CARVE(slot, int64_t, ROWS), s.dy_rows = CARVE(slot, int64_t, ROWS);
    s.ds_rows = CARVE(slot, int64_t, ROWS), s.columns = CARVE(slot, int64_t, widest);
    return s;
}

typedef struct job {
    const launch *launch;
    const attention_problem *p;
    const attention_kernels *kernels;
    const convert_kernels *converter;
    scratch s;
    query_block block;
    range keys;        /* within the sequence's length */
    int64_t key_lanes; /* their count, in whole vectors */
} job;

static job start_job(const launch *l, void *slot) {
    const attention_problem *p = l->problem;
    job j = {l, p, SIMD_PICK(attention_kernels, l->machine), SIMD_PICK(convert_kernels, l->machine),
             carve(p, l->config->knob[KNOB_SPLIT], &(carver){present(slot)})};
    list_rows(j.s.q_rows, ROWS, p->dim);
    list_rows(j.s.dy_rows, ROWS, p->v_dim);
    list_rows(j.s.ds_rows, ROWS, KEYS);
    list_rows(j.s.columns, max64(p->dim, p->v_dim), 1);
    return j;
}

static void clear(float *values, int64_t count) {
    memset(values, 0, (size_t)count * sizeof *values);
}

/* The statistics lie in the order of the groups' rows. */
static statistics *statistics_of(const job *j, int64_t row) {
    const query_block *b = &j->block;
    int64_t group_heads = j->p->group_heads, at = b->rows.first + row;
    int64_t in_group = b->heads.count > 1 ? at : at * group_heads + b->heads.first % group_heads;
    return (statistics *)j->launch->shared +
           (b->batch * j->p->kv_heads + b->kv_head) * j->p->group_rows + in_group;
}

static void find_statistics(const void *state, int64_t task, void *slot) {
    job j = start_job(state, slot);
    int64_t blocks = ceil_div(j.p->group_rows, ROWS), first = task % blocks * ROWS;
    int64_t v_dim = j.p->v_dim;
    j.block = query_block_of(j.launch, task / blocks,
                             (range){first, min64(ROWS, j.p->group_rows - first)});
    float lse[ROWS], dlse[ROWS] = {0}, *y = j.s.old;
    load_rows(&j.block, ATTENTION_DY, (range){0, v_dim}, j.s.dy, v_dim);
    load_rows(&j.block, ATTENTION_Y, (range){0, v_dim}, y, v_dim);
    load_rows(&j.block, ATTENTION_LSE, (range){0, 1}, lse, 1);
    if (has_operand(j.p, ATTENTION_DLSE))
        load_rows(&j.block, ATTENTION_DLSE, (range){0, 1}, dlse, 1);
    for (int64_t row = 0; row < j.block.rows.count; row++)
        *statistics_of(&j, row) =
            (statistics){lse[row] == -INFINITY ? INFINITY : lse[row],
                         j.kernels->dot(j.s.dy + row * v_dim, y + row * v_dim, v_dim) - dlse[row]};
}

/* Completes and runs a product whose second factor has rows like those of its sums. */
static void multiply(const job *j, int64_t depth, tile_block product) {
    const machine *m = j->launch->machine;
    product.vectors = m->registers < 32 ? 2 : 4; /* the widest tile that divides KEYS */
    product.b_row = product.sums_row, product.b_panel = product.vectors * m->lanes;
    product.run_count = 1, product.runs = &(run){0, 0, depth};
    if (product.rows > 0 && product.cols > 0)
        SIMD_PICK(tile_kernels, m)->multiply(&product);
}

static void multiply_by_keys(const job *j, float *sums, bool resume, row_list a, int64_t rows,
                             int64_t depth, const float *b) {
    multiply(j, depth,
             (tile_block){.rows = rows,
                          .cols = j->key_lanes,
                          .a = a,
                          .b = b,
                          .sums = sums,
                          .sums_row = KEYS,
                          .resume = resume});
}

static view transposed_block(const float *block) {
    return view_transposed(float_view(block, KEYS));
}

/* Takes the keys from `first` on, and tells whether the sequence has any. */
static bool load_keys(job *j, int64_t first, bool for_dq) {
    const query_block *b = &j->block;
    int64_t count = clamp64(b->length - first, 0, KEYS), dim = j->p->dim, v_dim = j->p->v_dim;
    j->keys = (range){first, count}, j->key_lanes = round_up(count, j->launch->machine->lanes);
    if (count == 0)
        return false;
    if (count < j->key_lanes)
        clear(j->s.k_t, dim * KEYS), clear(j->s.v_t, v_dim * KEYS);
    view k = view_at(b->k, first, 0);
    j->converter->convert(transposed_block(j->s.k_t), k, count, dim);
    j->converter->convert(transposed_block(j->s.v_t), view_at(b->v, first, 0), count, v_dim);
    if (for_dq && dim < padded_dim(j->p))
        clear(j->s.k, count * padded_dim(j->p));
    if (for_dq)
        j->converter->convert(float_view(j->s.k, padded_dim(j->p)), k, count, dim);
    return true;
}

/* Forms p and ds, unless the causal mask hides all the keys from all the rows. */
static bool differentiate(const job *j) {
    const query_block *b = &j->block;
    const attention_problem *p = j->p;
    const scratch *s = &j->s;
    int64_t rows = b->rows.count, end = j->keys.first + j->keys.count;
    if (keys_of_row(b, rows - 1) <= j->keys.first)
        return false;
    load_queries(b, s->q, p->dim);
    load_rows(b, ATTENTION_DY, (range){0, p->v_dim}, s->dy, p->v_dim);
    multiply_by_keys(j, s->p, false, (row_list){s->q, s->q_rows, 1}, rows, p->dim, s->k_t);
    multiply_by_keys(j, s->ds, false, (row_list){s->dy, s->dy_rows, 1}, rows, p->v_dim, s->v_t);
    bool masked = has_operand(p, ATTENTION_MASK), all_see_all = keys_of_row(b, 0) >= end;
    if (masked && j->keys.count < j->key_lanes)
        clear(s->mask, rows * KEYS);
    if (masked)
        load_mask(b, j->keys, s->mask, KEYS);
    const statistics *row_statistics = statistics_of(j, 0);
    int64_t step = p->group_heads / b->heads.count;
    for (int64_t row = 0; row < rows; row++, row_statistics += step)
        j->kernels->differentiate(&(gradient_row){
            s->p + row * KEYS, s->ds + row * KEYS, masked ? s->mask + row * KEYS : NULL,
            j->key_lanes, (all_see_all ? end : min64(keys_of_row(b, row), end)) - j->keys.first,
            p->scale, row_statistics->lse, row_statistics->delta, p->strict});
    return true;
}

static void add_to_keys(const job *j) {
    const attention_problem *p = j->p;
    const scratch *s = &j->s;
    int64_t rows = j->block.rows.count;
    if (has_operand(p, ATTENTION_DV))
        multiply_by_keys(j, s->dv_t, true, (row_list){s->dy, s->columns, p->v_dim}, p->v_dim, rows,
                         s->p);
    if (has_operand(p, ATTENTION_DK))
        multiply_by_keys(j, s->dk_t, true, (row_list){s->q, s->columns, p->dim}, p->dim, rows,
                         s->ds);
}

static void add_to_queries(const job *j, float *dq) {
    multiply(j, j->keys.count,
             (tile_block){.rows = j->block.rows.count,
                          .cols = round_up(j->p->dim, j->launch->machine->lanes),
                          .a = {j->s.ds, j->s.ds_rows, 1},
                          .b = j->s.k,
                          .sums = dq,
                          .sums_row = padded_dim(j->p),
                          .resume = true});
}

/* Stores factor * sums, which are `rows` x `cols` in rows of KEYS, or adds them to `to`. */
static void store_block(const job *j, view to, float *sums, int64_t rows, int64_t cols,
                        float factor) {
    clear(j->s.old, rows * KEYS);
    if (j->p->accumulate)
        j->converter->convert(float_view(j->s.old, KEYS), to, rows, cols);
    j->kernels->scale_and_add(sums, j->s.old, rows * KEYS, factor);
    j->converter->convert(to, float_view(sums, KEYS), rows, cols);
}

static void store_keys(const job *j, int operand, float *sums, int64_t width, float factor) {
    if (!has_operand(j->p, operand))
        return;
    /* The lanes past the sequence's length may hold 0 * NaN. */
    for (int64_t i = 0; i < width && j->keys.count < j->key_lanes; i++)
        clear(sums + i * KEYS + j->keys.count, KEYS - j->keys.count);
    view to = rows_of(j->launch, operand, j->block.batch, j->block.kv_head, j->keys.first);
    store_block(j, view_transposed(to), sums, width, min64(KEYS, j->p->kv_seq - j->keys.first),
                factor);
}

static void store_queries(const job *j, float *sums) {
    int64_t stride = padded_dim(j->p), count = j->block.rows.count * stride;
    clear(j->s.old, count);
    if (j->p->accumulate)
        load_rows(&j->block, ATTENTION_DQ, (range){0, j->p->dim}, j->s.old, stride);
    j->kernels->scale_and_add(sums, j->s.old, count, j->p->scale);
    store_rows(&j->block, ATTENTION_DQ, j->p->dim, sums, stride);
}

/* A part of a group. It has all the keys if it is for dq, and all the rows if for dk and dv. */
typedef struct part {
    range rows, keys;
    bool for_queries, for_keys;
} part;

/* Moves to the block that starts so many rows into the part, and gives its sums of dq. */
static float *enter_rows(job *j, const part *own, int64_t done) {
    j->block.rows = (range){own->rows.first + done, min64(ROWS, own->rows.count - done)};
    return j->s.dq + (own->for_queries ? done * padded_dim(j->p) : 0);
}

static void run_part(job *j, part own) {
    const attention_problem *p = j->p;
    if (own.for_queries)
        clear(j->s.dq, own.rows.count * padded_dim(p));
    for (int64_t key = own.keys.first; key < own.keys.first + own.keys.count; key += KEYS) {
        bool any = load_keys(j, key, own.for_queries);
        if (own.for_keys)
            clear(j->s.dk_t, p->dim * KEYS), clear(j->s.dv_t, p->v_dim * KEYS);
        for (int64_t done = 0; any && done < own.rows.count; done += ROWS) {
            float *dq = enter_rows(j, &own, done);
            if (!differentiate(j))
                continue;
            if (own.for_keys)
                add_to_keys(j);
            if (own.for_queries)
                add_to_queries(j, dq);
        }
        if (own.for_keys) {
            store_keys(j, ATTENTION_DK, j->s.dk_t, p->dim, p->scale);
            store_keys(j, ATTENTION_DV, j->s.dv_t, p->v_dim, 1);
        }
    }
    for (int64_t done = 0; own.for_queries && done < own.rows.count; done += ROWS)
        store_queries(j, enter_rows(j, &own, done));
}

static int64_t key_tasks(const attention_problem *p) {
    return wants_key_gradients(p) ? ceil_div(p->kv_seq, KEYS) : 0;
}

static int64_t query_tasks(const attention_problem *p) {
    return has_operand(p, ATTENTION_DQ) ? ceil_div(p->group_rows, QUERY_TASK_ROWS) : 0;
}

static void run_group(const void *state, int64_t group, void *slot) {
    job j = start_job(state, slot);
    j.block = query_block_of(j.launch, group, (range){0});
    run_part(&j, (part){{0, j.p->group_rows},
                        {0, j.p->kv_seq},
                        has_operand(j.p, ATTENTION_DQ),
                        wants_key_gradients(j.p)});
}

static void run_split(const void *state, int64_t task, void *slot) {
    job j = start_job(state, slot);
    int64_t of_keys = key_tasks(j.p), each = max64(of_keys + query_tasks(j.p), 1),
            index = task % each;
    j.block = query_block_of(j.launch, task / each, (range){0});
    if (index < of_keys) {
        run_part(&j, (part){{0, j.p->group_rows}, {index * KEYS, KEYS}, .for_keys = true});
        return;
    }
    int64_t first = (index - of_keys) * QUERY_TASK_ROWS;
    range rows = {first, min64(QUERY_TASK_ROWS, j.p->group_rows - first)};
    run_part(&j, (part){rows, {0, keys_of_row(&j.block, first + rows.count - 1)}, true});
}

/* Adds one head's ds, for these tokens and keys, to a block of dmask or to its first row or column.
 */
static void add_to_mask(job *j, int64_t batch, int64_t head, range tokens, range keys) {
    int64_t row_step = j->p->dmask_shape[2] > 1 ? KEYS : 0, key_step = j->p->dmask_shape[3] > 1;
    j->block = query_block_of_head(j->launch, batch, head, tokens);
    for (int64_t key = 0; key < keys.count && load_keys(j, keys.first + key, false); key += KEYS)
        for (int64_t done = 0; done < tokens.count; done += ROWS) {
            enter_rows(j, &(part){tokens}, done);
            int64_t rows = differentiate(j) ? j->block.rows.count : 0;
            for (int64_t row = 0; row < rows; row++)
                for (int64_t i = 0; i < j->keys.count; i++)
                    j->s.dmask[row * row_step + i * key_step] += j->s.ds[row * KEYS + i];
        }
}

static const int64_t mask_block[] = {1, 1, ROWS, KEYS};

static int64_t mask_tasks(const attention_problem *p) {
    int64_t tasks = 1;
    for (int axis = 0; axis < 4; axis++)
        tasks *= ceil_div(p->dmask_shape[axis], mask_block[axis]);
    return tasks;
}

static void run_mask(const void *state, int64_t task, void *slot) {
    job j = start_job(state, slot);
    const int64_t *shape = j.p->dmask_shape;
    int64_t first[4];
    range pairs[4];
    for (int axis = 3; axis >= 0; axis--) {
        int64_t blocks = ceil_div(shape[axis], mask_block[axis]);
        first[axis] = task % blocks * mask_block[axis], task /= blocks;
        pairs[axis] = pairs_behind(j.p, axis, first[axis], mask_block[axis]);
    }
    clear(j.s.dmask, ROWS * KEYS);
    for (int64_t batch = 0; batch < pairs[0].count; batch++)
        for (int64_t head = 0; head < pairs[1].count; head++)
            add_to_mask(&j, pairs[0].first + batch, pairs[1].first + head, pairs[2], pairs[3]);
    view to = rows_of(j.launch, ATTENTION_DMASK, first[0], first[1], first[2]);
    store_block(&j, view_at(to, 0, first[3]), j.s.dmask, min64(ROWS, shape[2] - first[2]),
                min64(KEYS, shape[3] - first[3]), 1);
}

static ops_status run_backward(const launch *l) {
    const attention_problem *p = l->problem;
    parallel_run(l, p->batch * p->kv_heads * ceil_div(p->group_rows, ROWS), find_statistics, l);
    if (key_tasks(p) + query_tasks(p) > 0)
        parallel_run(l, l->config->tasks, l->config->knob[KNOB_SPLIT] ? run_split : run_group, l);
    parallel_run(l, mask_tasks(p), run_mask, l);
    return OPS_OK;
}

static double group_cycles(const request *r, bool split) {
    /* For each vector of pairs: one step of a product, and the weights. For each of k: moving it.
     */
    const double per_step = 0.6, per_weight = 9, per_move = 12;
    const attention_problem *p = r->problem;
    bool for_queries = query_tasks(p) > 0, for_keys = key_tasks(p) > 0;
    double width = (double)(p->dim + p->v_dim), passes = split ? for_queries + for_keys : 1;
    double steps = (passes + for_keys) * width + for_queries * (double)p->dim;
    double pairs = (double)p->group_rows * (double)p->kv_seq * visible_share(p);
    double moves = (double)p->kv_seq * width * (double)(1 + (split ? query_tasks(p) : 0));
    return (pairs * (steps * per_step + passes * per_weight) + moves * per_move) /
           r->machine->lanes;
}

static void propose(const request *r, offers *to) {
    const attention_problem *p = r->problem;
    int64_t groups = p->batch * p->kv_heads, parts = key_tasks(p) + query_tasks(p);
    for (int split = 0; split <= (parts > 1); split++) {
        carver measure = {0};
        carve(p, split, &measure);
        config c = {.knob = {[KNOB_SPLIT] = split},
                    .slot_bytes = measure.used,
                    .shared_bytes = groups * p->group_rows * (int64_t)sizeof(statistics)};
        int64_t each = split ? parts : 1;
        schedule(&c, r->machine, groups * each, group_cycles(r, split) / (double)each);
        offer(to, &c);
    }
}

static const solver backward = {"attention.backward", NULL, propose, run_backward};
static const solver *const solvers[] = {&backward, NULL};
const solver_list attention_backward_cpu_solvers = {check_attention_backward_types, solvers};
