#include "norm/held.h"

#include <math.h>

enum { KNOB_WIDTH, KNOB_BLOCKS, KNOB_RUNS };
enum {
    LINE_CHUNKS = 8, /* of a cache line */
    WIDTHS = 4,      /* that are tried, each twice the last */
    FEWEST_RUNS = 4, /* of a thread, if it has so many */
    MOST_RUNS = 32,
    FEWEST_CHUNKS = 256, /* for which a block is worth its place in a cluster */
    PORTABLE_CLUSTER = 8,
    STATIC_BYTES = 128,             /* of shared memory */
    RESERVED_BYTES = 1024,          /* that the driver takes from each block */
    REGISTERS = 65536,              /* of a processor */
    MOST_TILINGS = WIDTHS * 16 * 4, /* widths, sizes of cluster, and numbers of runs */
};

static int own_channels(const held_problem *p) {
    return p->channels_last ? chunk_elements(p->dtype) : 1;
}

static int64_t set_runs(const held_problem *p) {
    return p->channels_last ? p->pixels : p->pixels / chunk_elements(p->dtype);
}

/* The blocks that share a processor; 0 if one does not fit. */
static int64_t resident_blocks(const machine *m, const held_problem *p, const held_tiling *g) {
    return min64((m->shared_bytes + RESERVED_BYTES) /
                     (g->shared_bytes + STATIC_BYTES + RESERVED_BYTES),
                 REGISTERS / (4 * WARP * p->registers) * 4 * WARP / g->threads);
}

static void divide_shared_memory(const held_problem *p, held_tiling *g) {
    g->slot_bytes = g->runs * g->threads * CHUNK_BYTES;
    g->inbox_bytes = g->width / g->group_channels * g->blocks * HELD_SUM_BYTES;
    g->sums_at = p->tensors * g->slot_bytes;
    g->totals_at = g->sums_at + g->width * (g->rows | 1) * HELD_SUM_BYTES;
    g->inboxes_at = g->totals_at + g->width * HELD_SUM_BYTES;
    g->tables_at = g->inboxes_at + HELD_ROUNDS * g->inbox_bytes;
    g->shared_bytes = g->tables_at + HELD_ROUNDS * g->width * HELD_TERM_BYTES;
}

held_tiling held_tiling_of(const machine *m, const held_problem *p, const config *c) {
    held_tiling g = {p->sets, p->channels, (int)set_runs(p)};
    g.width = (int)c->knob[KNOB_WIDTH], g.tiles = (int)ceil_div(p->channels, g.width);
    g.group_channels = (int)p->group_channels, g.blocks = (int)c->knob[KNOB_BLOCKS];

    const int64_t slice = ceil_div(g.set_runs, g.blocks);
    g.lanes = g.width / own_channels(p);
    g.rows = (int)min64(round_up(ceil_div(slice, c->knob[KNOB_RUNS]), LINE_CHUNKS), slice);
    g.runs = (int)ceil_div(slice, g.rows);
    g.threads = (int)round_up(max64((int64_t)g.lanes * g.rows, g.width), WARP);
    for (g.adders = 1; g.adders < WARP && 2 * g.adders * g.width <= g.threads;)
        g.adders *= 2;
    divide_shared_memory(p, &g);
    if (p->is_dense) {
        g.ahead = (int)(m->processors * resident_blocks(m, p, &g) * 3 / 4);
        g.share_bytes =
            (int)(p->channels * p->pixels / chunk_elements(p->dtype) / g.tiles / g.blocks) *
            CHUNK_BYTES;
    }
    return g;
}

/* The fewest channels that make whole groups and whole chunks. */
static int64_t least_width(const held_problem *p) {
    int64_t width = p->group_channels;
    while (width % own_channels(p))
        width += p->group_channels;
    return width;
}

/* Each wave of blocks takes a chain of latencies, and a processor issues its warps' instructions
 * one after another. That overlaps partly with the traffic. The figures are fitted to an H100. */
static double seconds_of(const machine *m, const held_problem *p, const held_tiling *g) {
    const double wave_seconds = 1.9e-6, run_latency = 72e-9, exposed_traffic = 0.14;
    const double warp_seconds = 18e-9, run_seconds = 11.5e-9, message_seconds = 4e-9;
    const double wasted_bytes = 23; /* at each stretch of memory */
    const double stranded = 0.035;  /* of the processors, each time a cluster doubles */
    const double clusters = (double)g->sets * g->tiles, blocks = clusters * g->blocks;
    const double usable = round(m->processors * (1 - stranded * log2(g->blocks)));
    const double waves =
        ceil(clusters / fmax(floor(usable * (double)resident_blocks(m, p, g) / g->blocks), 1));
    const double bytes = (double)p->sets * (double)p->channels * (double)p->pixels *
                         (double)ops_dtype_size(p->dtype) * (p->tensors + 1);
    const double stretch = CHUNK_BYTES * (p->channels_last ? g->lanes : g->rows);
    const double traffic = cuda_memory_seconds(m, bytes) * (1 + wasted_bytes / stretch);
    const double work = g->runs * p->tensors * (p->activates ? 2 : 1);
    const int messages = g->blocks > 1 ? g->width / g->group_channels * g->blocks : 0;
    const double latency =
        wave_seconds + run_latency * work + exposed_traffic * traffic * m->processors / blocks;
    const double issue = (double)g->threads / WARP * (warp_seconds + run_seconds * work) +
                         messages * message_seconds;
    return CUDA_LAUNCH_SECONDS +
           cbrt(pow(waves * latency + ceil(blocks / usable) * issue, 3) + pow(traffic, 3));
}

/* Appends the tilings with this width and cluster that fit, and returns the new end. */
static config *add_tilings(const machine *m, const held_problem *p, config c, config *end) {
    const int64_t blocks = c.knob[KNOB_BLOCKS],
                  chunks = c.knob[KNOB_WIDTH] / own_channels(p) * set_runs(p);
    if (chunks / blocks > m->shared_bytes / CHUNK_BYTES ||
        (blocks > 1 && chunks < FEWEST_CHUNKS * blocks))
        return end;
    for (int runs = FEWEST_RUNS; runs <= MOST_RUNS; runs *= 2) {
        c.knob[KNOB_RUNS] = runs;
        const held_tiling g = held_tiling_of(m, p, &c);
        /* With two blocks on each processor, a large cluster needs no more of them than a portable
         * one. */
        if (g.threads <= HELD_THREADS && (runs == FEWEST_RUNS || 2 * g.runs > runs) &&
            resident_blocks(m, p, &g) >= ceil_div(blocks, PORTABLE_CLUSTER)) {
            *end = c;
            end->seconds += seconds_of(m, p, &g), end->shared_bytes *= blocks;
            end++;
        }
    }
    return end;
}

void offer_held_tilings(const request *r, offers *to, const held_problem *p, bool has_clusters,
                        config c) {
    const double worth_trying = 1.3; /* times the best estimate */
    if (p->channels > INT32_MAX)
        return;
    const int most_blocks = has_clusters ? 2 * PORTABLE_CLUSTER : 1;
    config all[MOST_TILINGS], *end = all;
    for (int i = 0; i < WIDTHS && least_width(p) << i <= min64(p->channels, HELD_THREADS); i++)
        for (int blocks = 1; blocks <= most_blocks; blocks *= 2) {
            c.knob[KNOB_WIDTH] = least_width(p) << i, c.knob[KNOB_BLOCKS] = blocks;
            end = add_tilings(r->machine, p, c, end);
        }
    double best = INFINITY;
    for (const config *own = all; own < end; own++)
        best = fmin(best, own->seconds);
    for (config *own = all; own < end; own++)
        if (own->seconds <= worth_trying * best)
            offer(to, own);
}
