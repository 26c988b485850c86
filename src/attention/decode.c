/* Attention for a few queries, where reading k and v is the cost. A query is a row, and its scores
 * are dot products. To occupy every worker, the keys are split into stretches, whose partial
 * results a second pass merges. */
#include "attention/cpu.h"
#include "attention/softmax.h"
#include "gemm/tile.h"
#include "tensor/carver.h"

#include <string.h>

enum { KNOB_SPLITS };

/* A block of k and one of v fit L1 together at a width of 128. */
enum { KEY_BLOCK = 32, MAX_ROWS = 32, MIN_SPLIT_KEYS = 128 };

/* The state of a group's rows after one stretch of keys; the sums are padded to whole vectors. */
typedef struct partial {
    float *largest, *total, *sums;
} partial;

static int64_t padded_width(const attention_problem *p) {
    return round_up(p->v_dim, MAX_LANES);
}

static partial carve_partial(const attention_problem *p, carver *memory) {
    partial part;
    part.largest = CARVE(memory, float, p->group_rows);
    part.total = CARVE(memory, float, p->group_rows);
    part.sums = CARVE(memory, float, p->group_rows *padded_width(p));
    return part;
}

static int64_t partial_bytes(const attention_problem *p) {
    carver measure = {0};
    carve_partial(p, &measure);
    return measure.used;
}

static partial shared_partial(const launch *l, int64_t task) {
    return carve_partial(l->problem,
                         &(carver){present(l->shared), task * partial_bytes(l->problem)});
}

typedef struct scratch {
    float *q, *scores, *mask, *k, *v;
    partial own;
} scratch;

static scratch carve(const attention_problem *p, carver *slot) {
    scratch s;
    s.q = CARVE(slot, float, p->group_rows * p->dim);
    s.scores = CARVE(slot, float, p->group_rows *KEY_BLOCK);
    s.mask = CARVE(slot, float, p->group_rows *KEY_BLOCK);
    s.k = CARVE(slot, float, p->dim *KEY_BLOCK);
    s.v = CARVE(slot, float, padded_width(p) * KEY_BLOCK);
    s.own = carve_partial(p, slot);
    return s;
}

static void add_values(const query_block *b, const scratch *s, const partial *part, range keys) {
    const attention_problem *p = b->problem;
    const machine *m = b->launch->machine;
    view v = view_at(b->v, keys.first, 0);
    if (v.dtype != OPS_F32 || v.col != 1 || p->v_dim % m->lanes) {
        b->converter->convert(float_view(s->v, padded_width(p)), v, keys.count, p->v_dim);
        v = float_view(s->v, padded_width(p));
    }
    int64_t rows[MAX_ROWS];
    list_rows(rows, p->group_rows, KEY_BLOCK);
    int vectors = MAX_TILE_VECTORS(m->registers);
    SIMD_PICK(tile_kernels, m)
        ->multiply(&(tile_block){.rows = p->group_rows,
                                 .cols = p->v_dim,
                                 .a = {s->scores, rows, 1},
                                 .b = v.data,
                                 .b_row = v.row,
                                 .b_panel = vectors * m->lanes,
                                 .vectors = vectors,
                                 .run_count = 1,
                                 .runs = &(run){0, 0, keys.count},
                                 .sums = part->sums,
                                 .sums_row = padded_width(p),
                                 .resume = true});
}

static void attend(const query_block *b, const scratch *s, const partial *part, range keys) {
    const attention_problem *p = b->problem;
    const attention_kernels *kernels = SIMD_PICK(attention_kernels, b->launch->machine);
    const float *k =
        dense_floats(b->converter, view_at(b->k, keys.first, 0), keys.count, p->dim, s->k);
    const void *ahead[] = {view_at(b->k, keys.first + KEY_BLOCK, 0).data,
                           view_at(b->v, keys.first, 0).data};
    kernels->score_rows(s->scores, KEY_BLOCK, s->q, p->group_rows, k, keys.count, p->dim, ahead);
    bool masked = p->layout[ATTENTION_MASK].dtype;
    if (masked)
        load_mask(b, keys, s->mask, KEY_BLOCK);
    for (int64_t row = 0; row < p->group_rows; row++) {
        float *scores = s->scores + row * KEY_BLOCK;
        if (masked)
            kernels->add_mask(scores, s->mask + row * KEY_BLOCK, keys.count);
        for (int64_t j = max64(keys_of_row(b, row) - keys.first, 0); j < keys.count; j++)
            scores[j] = -INFINITY;
        running_softmax softmax = {part->largest + row, part->total + row,
                                   part->sums + row * padded_width(p), p->v_dim, p->strict};
        kernels->weigh_row(&softmax, scores, keys.count);
    }
    add_values(b, s, part, keys);
}

static void finish(const query_block *b, const partial *part) {
    const attention_problem *p = b->problem;
    for (int64_t row = 0; row < p->group_rows; row++) {
        float *sums = part->sums + row * padded_width(p), total = part->total[row];
        for (int64_t i = 0; i < p->v_dim; i++)
            sums[i] = total == 0 ? 0 : sums[i] / total;
    }
    store_results(b, part->sums, padded_width(p), part->largest, part->total);
}

static void run_stretch(const void *state, int64_t task, void *slot) {
    const launch *l = state;
    const attention_problem *p = l->problem;
    int64_t splits = l->config->knob[KNOB_SPLITS], rows = p->group_rows;
    query_block b = query_block_of(l, task / splits, (range){0, rows});
    scratch s = carve(p, &(carver){present(slot)});
    partial part = splits > 1 ? shared_partial(l, task) : s.own;

    load_queries(&b, s.q, p->dim);
    SIMD_PICK(attention_kernels, l->machine)->scale(s.q, rows * p->dim, p->scale);
    memset(s.v, 0, (size_t)padded_width(p) * KEY_BLOCK * sizeof(float));
    memset(part.sums, 0, (size_t)(rows * padded_width(p)) * sizeof(float));
    for (int64_t row = 0; row < rows; row++)
        part.largest[row] = -INFINITY, part.total[row] = 0;

    range keys = split_evenly(keys_of_row(&b, rows - 1), KEY_BLOCK, splits, task % splits);
    for (int64_t done = 0; done < keys.count; done += KEY_BLOCK)
        attend(&b, &s, &part, (range){keys.first + done, min64(KEY_BLOCK, keys.count - done)});
    if (splits == 1)
        finish(&b, &part);
}

static void merge_row(const attention_problem *p, const partial *into, const partial *from,
                      int64_t row) {
    float largest = fmaxf(into->largest[row], from->largest[row]);
    float base = largest == -INFINITY ? 0 : largest;
    float kept = expf(into->largest[row] - base), added = expf(from->largest[row] - base);
    into->largest[row] = largest;
    into->total[row] = kept * into->total[row] + added * from->total[row];
    for (int64_t i = row * padded_width(p), end = i + p->v_dim; i < end; i++)
        into->sums[i] = kept * into->sums[i] + added * from->sums[i];
}

static void merge_group(const void *state, int64_t group, void *slot) {
    (void)slot;
    const launch *l = state;
    const attention_problem *p = l->problem;
    int64_t splits = l->config->knob[KNOB_SPLITS];
    partial first = shared_partial(l, group * splits);
    for (int64_t split = 1; split < splits; split++) {
        partial next = shared_partial(l, group * splits + split);
        for (int64_t row = 0; row < p->group_rows; row++)
            merge_row(p, &first, &next, row);
    }
    query_block b = query_block_of(l, group, (range){0, p->group_rows});
    finish(&b, &first);
}

static ops_status run_decode(const launch *l) {
    int64_t splits = l->config->knob[KNOB_SPLITS];
    parallel_run(l, l->config->tasks, run_stretch, l);
    if (splits > 1)
        parallel_run(l, l->config->tasks / splits, merge_group, l);
    return OPS_OK;
}

static const char *refuse(const request *r) {
    const attention_problem *p = r->problem;
    return p->group_rows > MAX_ROWS ? "more than 32 queries share each key" : NULL;
}

static void propose(const request *r, offers *to) {
    const double per_score = 2.5, per_vector = 1, read_vector = 1.5, start = 1500, merge = 4000;
    const attention_problem *p = r->problem;
    double vectors = (double)(p->dim + p->v_dim) / r->machine->lanes;
    double per_key =
        (double)p->group_rows * (per_score + per_vector * vectors) + read_vector * vectors;
    int64_t most = clamp64(p->kv_seq / MIN_SPLIT_KEYS, 1, 4 * r->machine->threads);
    carver measure = {0};
    carve(p, &measure);
    for (int64_t splits = 1; splits <= most; splits *= 2) {
        int64_t tasks = p->batch * p->kv_heads * splits;
        config c = {.knob = {[KNOB_SPLITS] = splits},
                    .slot_bytes = measure.used,
                    .shared_bytes = splits > 1 ? tasks * partial_bytes(p) : 0};
        schedule(&c, r->machine, tasks, start + per_key * (double)p->kv_seq / (double)splits);
        c.seconds += splits > 1 ? merge / CPU_HERTZ : 0;
        offer(to, &c);
    }
}

const solver attention_decode = {"attention.decode", refuse, propose, run_decode};
