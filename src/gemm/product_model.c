/* The cost model of products: which blockings to offer, and how long each would take. */
#include "core/parallel.h"
#include "gemm/product.h"
#include "gemm/sparse.h"
#include "gemm/thin.h"

#include <math.h>
#include <stdlib.h>

/* Cycles for each element that comes from beyond L2, where a prefetcher hides most of the wait. */
#define STREAMED 0.10
/* The same where nothing hides it. */
#define FETCHED 0.35
/* For each pass over an element of B, at the full sharing_loss(). */
#define SHARED 0.025

enum {
    SHORTEST_PART = 24,    /* rows; the B that a task loads should serve a few tiles */
    FEW_ROWS = 32,         /* they outrun a B from beyond L2 */
    LONGEST_PART = 1536,   /* rows; packing B is negligible beside so many */
    MAX_SUMS = 1280 << 10, /* of one task: 5 MiB */
    WIDEST_STREAM = 1280,  /* columns that go past a resident A; a stretch of them stays in L3 */
    L1_DEPTH = 512,        /* beyond this, a panel of B pushes a strip of A out of L1 */
    PAGE_BYTES = 4096,
    TASK_CYCLES = 500,
    SHARING_CYCLES = 1300, /* for a task that may move to another worker, and its data with it */
    SEAM_CYCLES = 100,     /* for a row of y that two workers write, and both prefetch */
    ROW_CYCLES = 3,        /* to list a row */
    RUN_CYCLES = 8,        /* for a tile, or a copy of a row, to begin a run */
};

static double cost_of_a(const machine *m, const product_shape *s, const int64_t *knob,
                        double elements, double tile_time) {
    double from_afar = (double)s->m * (double)s->k * 4 / s->a_reuse > (double)m->l2_bytes / 2
                           ? 2 * STREAMED / s->a_reuse
                           : 0;
    /* Short stretches of long rows each begin with a miss. */
    if (s->a_step == 1 && s->runs == 1 &&
        min64(knob[KNOB_DEPTH], s->k) < max64(s->k, llabs(s->a_row)))
        from_afar *= 1 + 256.0 / (double)knob[KNOB_DEPTH];
    if (copies_a(knob)) {
        /* No prefetcher follows a row whose elements each lie in a page of their own. */
        double misses = from_afar > 0 && llabs(s->a_step) * 4 >= PAGE_BYTES ? 2 * FETCHED : 0;
        double starts = s->runs > 1 ? (double)s->runs * RUN_CYCLES / (double)max64(s->k, 1) : 0;
        if (knob[KNOB_A_SOURCE] == A_RESIDENT) /* its prefetching comes in bursts */
            misses += 0.5;
        return elements *
               (from_afar + misses + starts + (s->a_step == 1 ? 1.5 : 4.0) / m->lanes + 0.05);
    }
    if (ceil_div(s->n, m->lanes) % knob[KNOB_VECTORS]) /* the last panel has a pass of its own */
        from_afar *= 2;
    if (llabs(s->a_step) > 1)
        return elements * (from_afar + 0.15) + tile_time * (crowds_cache(s->a_step) ? 1.0 : 0.15);
    return elements * from_afar;
}

/* Whether workers read the same B at once; see product_part(). */
static bool shares_b(const machine *m, const product_shape *s, const int64_t *knob) {
    return s->count == 1 && knob[KNOB_B_SOURCE] != B_PACK_NOW && knob[KNOB_ROW_PARTS] > 1 &&
           (s->m > s->n || knob[KNOB_COL_PARTS] < m->threads);
}

static double cost_of_b(const machine *m, const product_shape *s, const int64_t *knob, int64_t rows,
                        int64_t cols) {
    double elements = (double)s->k * (double)cols;
    double stretch_bytes = (double)min64(knob[KNOB_DEPTH], s->k) * (double)cols * 4;
    double b_bytes = (double)s->k * (double)s->n * 4;
    double passing = (double)s->m * ((double)s->k / s->a_reuse + (double)s->n) * 4 / m->threads;
    bool far = b_bytes >
               (double)(passing > (double)m->l2_bytes / 2 ? lasting_b_bytes(m) : m->l2_bytes / 2);
    /* The stretch in use and the one that is prefetched should both fit, beside A and the sums. */
    double room = (double)m->l2_bytes / (knob[KNOB_B_SOURCE] == B_PACKED ? 3.5 : 2);
    double passes = (double)ceil_div(rows, TILE_ROWS(m->registers, knob[KNOB_VECTORS]));
    double cycles = (passes - 1) * elements * STREAMED * fmax(0, 1 - room / stretch_bytes);
    if (knob[KNOB_A_SOURCE] == A_RESIDENT) /* every chunk streams it, behind its own work */
        cycles = (double)ceil_div(rows, CHUNK_ROWS) * elements * STREAMED / 4;
    if (knob[KNOB_A_SOURCE] == A_RESIDENT) /* there, tiles of either height do equally well */
        passes = (double)rows / MAX_TILE_ROWS;
    if (knob[KNOB_B_SOURCE] == B_PACKED ? far : b_bytes > 2 * (double)m->l2_bytes)
        cycles += passes * elements * FROM_L2;
    if (m->lanes > 8) /* such tiles take nearly all that L2 gives, and less the fuller it is */
        cycles += passes * elements * FROM_L2 * fmin(stretch_bytes * 3 / (double)m->l2_bytes, 1);
    if (knob[KNOB_A_SOURCE] != A_RESIDENT && shares_b(m, s, knob))
        cycles += (passes * SHARED + STREAMED) * elements * sharing_loss(m, stretch_bytes);
    if (m->lanes > 8 && far && rows <= FEW_ROWS) /* they do better to prefetch less far ahead */
        cycles += elements * FETCHED * fmin(2 * stretch_bytes / (double)m->l2_bytes, 1);
    if (knob[KNOB_B_SOURCE] != B_PACKED && cols < m->lanes) /* it is packed, as whole vectors */
        cycles += (double)s->k * RUN_CYCLES / 2;
    switch ((b_source)knob[KNOB_B_SOURCE]) {
    case B_PACKED: /* a few rows are too little work to hide the wait */
        return cycles + (far ? elements * fmax(STREAMED, FETCHED / (double)rows) : 0);
    case B_PACK_NOW: {
        double piece = (double)(s->b_col == 1 ? cols : min64(knob[KNOB_DEPTH], s->k / s->runs + 1));
        double move = s->b_col == 1 ? 2.0 / m->lanes : s->b_row == 1 ? 4.0 / m->lanes : 1.5;
        return cycles + elements * (move + (far ? FETCHED * (1 + 64 / piece) : 0));
    }
    case B_IN_PLACE: {
        /* A panel's rows lie apart: they miss L1 on each pass unless all of B fits there, and no
         * prefetcher follows more than a few of them. */
        double span = (double)min64(knob[KNOB_DEPTH], s->k) * (double)llabs(s->b_row) * 4;
        double each_pass = span <= 24 << 10 ? 0 : crowds_cache(s->b_row) ? 0.3 : 0.04;
        double first = !far                     ? 0
                       : knob[KNOB_DEPTH] <= 16 ? FETCHED * (1 + 64.0 / (double)cols)
                                                : 1.5;
        return cycles + elements * (first + (knob[KNOB_DEPTH] <= 16 ? 0 : passes * each_pass));
    }
    }
    return cycles;
}

static double relative_tile_time(const machine *m, const int64_t *knob, int64_t rows, int64_t cols,
                                 double depth) {
    double time = depth > L1_DEPTH ? 1.01 : 1;
    if (knob[KNOB_A_SOURCE] == A_RESIDENT) /* plain addresses, and no misses of A or y */
        return time * 0.975;
    if (knob[KNOB_A_SOURCE] != A_SPARSE || rows < 2 * SPARSE_FEWEST_ROWS ||
        depth < 2 * SPARSE_DEPTH)
        return time;
    /* A's zeros are not known yet. Among near equals, prefer blocks that would gain from them. */
    double share =
        1 - (double)(cols % (SPARSE_PANELS * knob[KNOB_VECTORS] * m->lanes)) / (double)cols;
    return time * (1 - 0.05 * share * (1 - 16.0 / (double)min64(rows, 64)));
}

static int64_t stretches_of(const product_shape *s, const int64_t *knob) {
    return max64(ceil_div(s->k, knob[KNOB_DEPTH]), 1);
}

static bool ends_simply(const product_shape *s, const int64_t *knob) {
    return knob[KNOB_A_SOURCE] != A_THIN && s->contiguous_y && epilogue_is_simple(s->epilogue);
}

static double task_cycles(const machine *m, const product_shape *s, const int64_t *knob,
                          int64_t rows, int64_t cols) {
    int vectors = (int)knob[KNOB_VECTORS], height = TILE_ROWS(m->registers, vectors);
    int64_t stretches = stretches_of(s, knob);
    double depth = s->work * (double)s->k / (double)stretches, sums = (double)(rows * cols);
    double tiles = (double)(ceil_div(rows, height) * ceil_div(cols, (int64_t)vectors * m->lanes));
    double tile_time = (double)stretches * tile_cycles(m, rows, cols, vectors, depth);
    tile_time *= relative_tile_time(m, knob, rows, cols, depth);
    if (knob[KNOB_A_SOURCE] == A_THIN)
        tile_time = (double)stretches *
                    thin_cycles(m, rows, cols, depth, (double)ceil_div(s->runs, stretches));
    double cycles = TASK_CYCLES + ROW_CYCLES * (double)rows + tile_time +
                    tiles * (double)(s->runs - 1) * RUN_CYCLES +
                    cost_of_a(m, s, knob, (double)rows * (double)s->k, tile_time) +
                    cost_of_b(m, s, knob, rows, cols);
    /* Each further region has tiles of its own, which are mostly not full. */
    cycles += (double)(s->regions - 1) / (double)knob[KNOB_ROW_PARTS] *
              (TASK_CYCLES + 0.3 * (double)stretches * tile_cycles(m, 1, cols, vectors, depth));
    if (knob[KNOB_A_SOURCE] == A_THIN)
        cycles += (double)(s->regions - 1) / (double)knob[KNOB_ROW_PARTS] * (double)stretches *
                  thin_cycles(m, THIN_TILE_ROWS(m->registers), cols, depth, 1);
    /* It also reads B again, with too few rows to hide the wait. */
    if ((double)s->k * (double)cols * 4 > (double)m->l2_bytes / 2)
        cycles += (double)(s->regions - 1) / (double)knob[KNOB_ROW_PARTS] * s->work * (double)s->k *
                  (double)cols * STREAMED;
    cycles += (double)(stretches - 1) * sums *
              (1.0 / m->lanes + (sums * 4 > (double)m->l2_bytes / 4 ? 2 * STREAMED : 0));
    if (!ends_simply(s, knob))
        cycles += sums * finish_cycles(s->epilogue, s->contiguous_y, m->lanes);
    /* Narrow columns of a large y are written in pieces too short for the prefetcher. */
    if (cols < s->n && (double)s->m * (double)s->n * 4 > (double)m->l2_bytes / 2)
        cycles += (double)rows * 12;
    return cycles;
}

/* Workers that share out the columns meet in every row of y. That counts against them only where
 * the rows would have been enough to share out. */
static double seam_cycles(const machine *m, const product_shape *s, const int64_t *knob) {
    bool by_columns = m->threads > 1 && s->count == 1 && s->m <= s->n && knob[KNOB_COL_PARTS] > 1;
    return by_columns && s->m >= SHORTEST_PART * m->threads ? (double)s->m * SEAM_CYCLES : 0;
}

static void offer_blocking(const request *r, offers *to, const product_shape *s, config c) {
    const machine *m = r->machine;
    const int64_t *knob = c.knob;
    int vectors = (int)knob[KNOB_VECTORS], height = TILE_ROWS(m->registers, vectors);
    int64_t rows = split_evenly(s->m, height, knob[KNOB_ROW_PARTS], 0).count;
    int64_t cols = split_evenly(s->n, (int64_t)vectors * m->lanes, knob[KNOB_COL_PARTS], 0).count;
    product_extra extra = {0};
    if (rows * cols > MAX_SUMS || (s->extra && !s->extra(r, rows, cols, &extra)))
        return;
    bool keeps_sums = stretches_of(s, knob) > 1 || !ends_simply(s, knob) || s->runs >= MAX_RUNS;
    c.slot_bytes = extra.slot_bytes + product_slot_bytes(m, knob, rows, cols, keeps_sums);

    double cycles = extra.cycles + task_cycles(m, s, knob, rows, cols);
    double depth = s->work * (double)s->k / (double)stretches_of(s, knob);

    /* The first part is the largest; where there are many, the mean counts. */
    int64_t parts = knob[KNOB_ROW_PARTS] * knob[KNOB_COL_PARTS];
    double mean_share = (double)s->m / (double)rows / (double)parts *
                        strip_cycles(m, height, s->n, vectors, depth) /
                        strip_cycles(m, height, cols, vectors, depth);
    double rounds = (double)ceil_div(parts * s->count, m->threads);
    cycles *= m->threads == 1 ? mean_share : mean_share + (1 - mean_share) / rounds;
    if (m->threads > 1 && rounds > 1)
        cycles += SHARING_CYCLES;
    double extra_seconds = c.seconds + seam_cycles(m, s, knob) / CPU_HERTZ;
    schedule(&c, m, parts * s->count, cycles);
    c.seconds += extra_seconds;
    offer(to, &c);
}

/* The next count of parts to try after `parts`, up to `most`: about double, and where possible a
 * multiple of the threads. Past `most`, 0. */
static int64_t more_parts(int64_t parts, int64_t most, int threads) {
    if (parts >= most)
        return 0;
    return min64(parts * 2 > threads ? round_up(parts * 2 - threads + 1, threads) : parts * 2,
                 most);
}

static void offer_partitions(const request *r, offers *to, const product_shape *s, config c) {
    const machine *m = r->machine;
    int64_t width = c.knob[KNOB_VECTORS] * m->lanes, depth = c.knob[KNOB_DEPTH];
    /* A stretch of B fills at most L2, unless one strip is all that reads it. */
    int64_t widest = s->m <= MAX_TILE_ROWS ? 8192 : max64(m->l2_bytes / 4 / depth, width);
    if (c.knob[KNOB_A_SOURCE] == A_RESIDENT)
        widest = WIDEST_STREAM;
    int64_t most_cols = ceil_div(s->n, width), most_rows = ceil_div(s->m, SHORTEST_PART);
    if (most_rows * most_cols * s->count < 2 * m->threads) /* unless that leaves threads idle */
        most_rows = ceil_div(s->m, TILE_ROWS(m->registers, c.knob[KNOB_VECTORS]));
    /* Where every chunk streams a packed B anyway, a longer part saves nothing. */
    bool by_chunks = c.knob[KNOB_A_SOURCE] == A_RESIDENT && c.knob[KNOB_B_SOURCE] == B_PACKED;
    int64_t fewest_rows = ceil_div(s->m, by_chunks ? 2 * CHUNK_ROWS : LONGEST_PART);
    for (int64_t cols = min64(ceil_div(s->n, widest), most_cols); cols;
         cols = more_parts(cols, most_cols, m->threads))
        for (int64_t rows = fewest_rows; rows; rows = more_parts(rows, most_rows, m->threads)) {
            c.knob[KNOB_ROW_PARTS] = rows, c.knob[KNOB_COL_PARTS] = cols;
            offer_blocking(r, to, s, c);
        }
}

static void offer_depths(const request *r, offers *to, const product_shape *s, config c) {
    /* Six rows of A and a panel of B should fit L1 together. A shallower stretch lets the packed B
     * of a wide panel fit the stack; a deeper one saves passes over the sums. */
    static const int64_t limits[] = {128, 256, 512, MAX_STRETCH};
    if (r->reproducible)
        c.knob[KNOB_DEPTH] = REPRODUCIBLE_DEPTH;
    if (c.knob[KNOB_DEPTH]) {
        offer_partitions(r, to, s, c);
        return;
    }
    for (int i = 0; i < COUNT_OF(limits); i++) {
        int64_t depth = round_up(ceil_div(max64(s->k, 1), ceil_div(max64(s->k, 1), limits[i])), 4);
        if (depth != c.knob[KNOB_DEPTH] &&
            (c.knob[KNOB_A_SOURCE] != A_RESIDENT || limits[i] == CHUNK_DEPTH)) {
            c.knob[KNOB_DEPTH] = depth;
            offer_partitions(r, to, s, c);
        }
    }
}

static bool may_skip_zeros(const request *r, const product_shape *s, const config *c) {
    int64_t vectors = c->knob[KNOB_VECTORS];
    return r->constant_weights && !r->reproducible && c->knob[KNOB_B_SOURCE] == B_PACKED &&
           s->a_step == 1 && suits_sparse_kernel(r->machine, vectors) &&
           s->m >= SPARSE_FEWEST_ROWS && s->n >= SPARSE_PANELS * vectors * r->machine->lanes &&
           s->k >= SPARSE_DEPTH / 2 * s->runs;
}

static bool may_be_thin(const request *r, const product_shape *s) {
    return !r->reproducible && s->n < r->machine->lanes && s->n <= MOST_THIN_COLS &&
           s->a_step == 1 && !s->narrow_a && s->k >= r->machine->lanes * s->runs && s->k > 0;
}

void product_propose(const request *r, offers *to, const product_shape *shape, const config *base) {
    widths choices = panel_widths(r->machine, shape->n);
    for (int i = 0; i < choices.count; i++) {
        config c = *base;
        c.knob[KNOB_VECTORS] = choices.vectors[i];
        if (c.format.layout)
            c.format.variant = choices.vectors[i];
        if (may_skip_zeros(r, shape, &c))
            c.knob[KNOB_A_SOURCE] = A_SPARSE;
        if (!shape->narrow_a)
            offer_depths(r, to, shape, c);
        c.knob[KNOB_A_SOURCE] = A_THIN;
        if (may_be_thin(r, shape))
            offer_depths(r, to, shape, c);
        c.knob[KNOB_A_SOURCE] = A_COPIED;
        if (shape->narrow_a ||
            (shape->runs == 1 && (llabs(shape->a_step) > 1 || crowds_cache(shape->a_row))))
            offer_depths(r, to, shape, c);
        c.knob[KNOB_A_SOURCE] = A_RESIDENT;
        if (shape->runs == 1 && shape->k >= CHUNK_DEPTH / 2 && shape->m >= CHUNK_ROWS &&
            c.knob[KNOB_B_SOURCE] != B_IN_PLACE)
            offer_depths(r, to, shape, c);
    }
}
