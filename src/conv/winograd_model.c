/* Which problems Winograd convolution takes, in which blocks, and how long it would take. */
#include "conv/stage.h"
#include "conv/winograd.h"
#include "core/parallel.h"

#include <math.h>

/* Cycles for each byte of weights that a task reads, or transforms for itself. */
#define FROM_L3 0.08
#define FROM_MEMORY 0.33
#define OWN_TRANSFORM 0.3

enum {
    MAX_SLOT_BYTES = 12 << 20,
    /* A larger block spreads the reading of the weights over more tiles. Beyond this, that pays
     * only where the weights dwarf the block. */
    AMPLE_TILES = 48,
    SHARED_CACHE_BYTES = 12 << 20, /* the weights that can be counted on to stay in L3 */
};

winograd_geometry winograd_geometry_of(const machine *m, const conv_problem *p,
                                       const int64_t *knob) {
    winograd_geometry g = {tile_grid_of(knob[KNOB_TILING], p->batch, p->axis)};
    const scheme *height = g.grid.tiling.height, *width = g.grid.tiling.width;
    g.points = height->points * width->points;
    g.depth = p->axis[DEPTH].taps * p->channels;
    g.panel_width = knob[KNOB_PANEL_VECTORS] * m->lanes;

    g.block_tiles = ceil_div(g.grid.tiles, knob[KNOB_TILE_PARTS]);
    g.input_row = g.depth - p->channels + round_up(p->channels, m->lanes);
    g.input_stride = odd_lines(g.block_tiles * g.input_row);
    g.product_stride = odd_lines(g.block_tiles * knob[KNOB_CHUNK]);
    if (p->x.channel != 1)
        g.staged = TILES_AT_ONCE * g.points * p->channels;
    if (!is_bias_and_clamp(p))
        g.finished = TILES_AT_ONCE * height->outputs * width->outputs * knob[KNOB_CHUNK];
    if (knob[KNOB_OWN_WEIGHTS])
        g.weights = height->weights * width->weights * g.depth * knob[KNOB_CHUNK];
    return g;
}

const char *winograd_refuse(const request *r) {
    const conv_problem *p = r->problem;
    const char *refusal = refuse_tilings(r, p->axis);
    if (refusal)
        return refusal;
    if (p->empty_sum)
        return "the sum is empty";
    for (int axis = 0; axis < AXES; axis++)
        if (p->transposed && p->axis[axis].stride > 1)
            return "it takes a transposed convolution only with a stride of 1";
    if (p->channels < FEWEST_WINOGRAD_CHANNELS || p->filters < FEWEST_WINOGRAD_CHANNELS)
        return "a group has too few channels to pay for the transforms";
    return NULL;
}

/* The cycles to move so many bytes through a buffer of which L2 keeps only a part. */
static double spill_cycles(const machine *m, double bytes, double footprint) {
    return 0.035 * bytes * fmax(0, 1 - 0.7 * (double)m->l2_bytes / footprint);
}

/* The mean sizes of a task. */
typedef struct task_size {
    double tiles, filters, chunk, chunks;
    double inputs, products;                            /* elements */
    double weight_bytes, all_weight_bytes, chunk_bytes; /* the last, of one point */
} task_size;

static task_size size_of_task(const conv_problem *p, const winograd_geometry *g,
                              const int64_t *knob) {
    task_size t = {.tiles = (double)g->grid.tiles / (double)knob[KNOB_TILE_PARTS]};
    t.filters = (double)split_evenly(p->filters, g->panel_width, knob[KNOB_FILTER_PARTS], 0).count;
    t.chunk = fmin((double)knob[KNOB_CHUNK], t.filters), t.chunks = t.filters / t.chunk;
    t.inputs = t.tiles * g->points * (double)g->input_row;
    t.products = t.tiles * g->points * t.filters;
    double filter_bytes =
        4.0 * (double)g->depth * g->grid.tiling.height->weights * g->grid.tiling.width->weights;
    t.weight_bytes = filter_bytes * t.filters;
    t.all_weight_bytes = filter_bytes * (double)(p->groups * p->filters);
    t.chunk_bytes = 4 * (double)g->depth * t.chunk;
    return t;
}

static double transform_cycles(const machine *m, const conv_problem *p, const winograd_geometry *g,
                               const task_size *t) {
    const scheme *width = g->grid.tiling.width;
    double points = g->points, outputs = g->grid.tiling.height->outputs * width->outputs;
    double cycles = (t->inputs * (points > 16 ? 3.6 : 2.6) + t->products * 2.6) / m->lanes +
                    t->tiles * ((double)p->axis[DEPTH].taps * (2 * points + 60) +
                                ceil(t->chunks) * (3 * outputs + 80));
    if (g->staged)
        cycles +=
            t->inputs * stage_cycles(m, p, p->channels) * (outputs * width->stride / points + 0.3);
    if (g->finished)
        cycles += t->tiles * outputs * t->filters *
                  finish_cycles(&p->epilogue, contiguous_outputs(p), m->lanes);
    return cycles + (g->weights ? t->weight_bytes * OWN_TRANSFORM : 0);
}

/* Weights stream in behind the products, but each slows the other. */
static double overlapped(double multiplying, double streaming) {
    return fmax(multiplying, streaming) + 0.35 * fmin(multiplying, streaming);
}

static double product_cycles(const request *r, const winograd_geometry *g, const int64_t *knob,
                             const task_size *t) {
    const machine *m = r->machine;
    int vectors = (int)knob[KNOB_PANEL_VECTORS];
    double l2_bytes = (double)m->l2_bytes;
    double cycles =
        g->points * t->chunks * t->tiles / (double)g->block_tiles *
        (40 + tile_cycles(m, g->block_tiles, (int64_t)t->chunk, vectors, (double)g->depth));
    if (t->all_weight_bytes < l2_bytes / 2 && sharing_loss(m, t->all_weight_bytes) < 1.0 / 3)
        return cycles;

    double passes = (double)ceil_div(g->block_tiles, TILE_ROWS(m->registers, vectors));
    cycles += passes * t->weight_bytes / 4 * FROM_L2;
    double held = g->weights ? 4.0 * (double)g->weights : t->all_weight_bytes;
    double share_far = fmax(0, 1 - SHARED_CACHE_BYTES / held);
    double usual =
        overlapped(cycles, t->weight_bytes * (FROM_L3 + share_far * (FROM_MEMORY - FROM_L3)));
    /* In a network, a worker's first task may well find constant weights in no cache. */
    double share_cold =
        r->constant_weights ? 0.4 / (double)ceil_div(knob[KNOB_TILE_PARTS], m->threads) : 0;
    cycles = usual + share_cold * (overlapped(cycles, t->weight_bytes * FROM_MEMORY) - usual);

    /* The chunk that is prefetched can push out the one in use, and a ragged last panel is not
     * prefetched at all. */
    cycles +=
        (passes - 1) * t->weight_bytes * FROM_L3 / 4 * fmax(0, 1 - l2_bytes / 6 / t->chunk_bytes);
    if (ceil_div(((const conv_problem *)r->problem)->filters, m->lanes) % vectors)
        cycles += t->weight_bytes / t->filters * (double)g->panel_width * 2 * FROM_L3 /
                  (double)knob[KNOB_FILTER_PARTS];
    return cycles;
}

static double task_cycles(const request *r, const winograd_geometry *g, const int64_t *knob) {
    const machine *m = r->machine;
    task_size t = size_of_task(r->problem, g, knob);
    double footprint = 4 * (t.inputs + t.products / t.chunks) + 2 * t.chunk_bytes +
                       (t.all_weight_bytes < (double)m->l2_bytes ? t.all_weight_bytes : 0);
    return 600 + transform_cycles(m, r->problem, g, &t) + product_cycles(r, g, knob, &t) +
           spill_cycles(m, 4 * (t.inputs * (1 + 0.5 * t.chunks) + 2 * t.products), footprint);
}

static void offer_blocks(const request *r, offers *to, config c) {
    const conv_problem *p = r->problem;
    int64_t width = c.knob[KNOB_PANEL_VECTORS] * r->machine->lanes;
    int64_t filters = split_evenly(p->filters, width, c.knob[KNOB_FILTER_PARTS], 0).count;
    for (int64_t wanted = 32, chunk = 0; wanted <= 128 && chunk < filters; wanted *= 2) {
        int64_t even = round_up(ceil_div(filters, ceil_div(filters, wanted)), width);
        if (even == chunk)
            continue;
        c.knob[KNOB_CHUNK] = chunk = even;
        winograd_geometry g = winograd_geometry_of(r->machine, p, c.knob);
        c.slot_bytes = winograd_slot_bytes(&g, c.knob);
        schedule(&c, r->machine, p->groups * c.knob[KNOB_TILE_PARTS] * c.knob[KNOB_FILTER_PARTS],
                 task_cycles(r, &g, c.knob));
        if (c.slot_bytes <= MAX_SLOT_BYTES)
            offer(to, &c);
    }
}

static void offer_partitions(const request *r, offers *to, config c) {
    static const int64_t block_sizes[] = {192, 96, AMPLE_TILES, 30, 18, 12, 6, 4};
    const conv_problem *p = r->problem;
    int64_t threads = r->machine->threads, previous = 0;
    c.knob[KNOB_TILE_PARTS] = 1;
    winograd_geometry g = winograd_geometry_of(r->machine, p, c.knob);
    for (int i = 0; i < COUNT_OF(block_sizes); i++) {
        int64_t parts = ceil_div(g.grid.tiles, block_sizes[i]);
        /* A multiple of the threads, or as near as can be to a divisor. */
        parts = min64(parts > threads ? round_up(parts, threads) : threads / (threads / parts),
                      g.grid.tiles);
        if (parts == previous || (block_sizes[i] > AMPLE_TILES && block_sizes[i] * 4 > p->filters))
            continue;
        c.knob[KNOB_TILE_PARTS] = previous = parts;
        /* Splitting the filters repeats the input transforms, so it serves only to feed threads. */
        int64_t most = min64(ceil_div(p->filters, g.panel_width), ceil_div(threads, parts));
        for (int64_t split = 1; split < 2 * most; split *= 2) {
            c.knob[KNOB_FILTER_PARTS] = min64(split, most);
            offer_blocks(r, to, c);
        }
    }
}

void winograd_propose(const request *r, offers *to) {
    const conv_problem *p = r->problem;
    widths choices = panel_widths(r->machine, p->filters);
    for (int index = 0; index < TILINGS; index++)
        for (int i = 0; i < choices.count && tiling_fits(index, p->axis); i++) {
            config c = {.knob = {[KNOB_TILING] = index, [KNOB_PANEL_VECTORS] = choices.vectors[i]},
                        .format = {&winograd_weights, winograd_variant(index, choices.vectors[i])},
                        .numerics.winograd = 1};
            offer_partitions(r, to, c);
            c.knob[KNOB_OWN_WEIGHTS] = 1, c.format = (weight_format){0};
            if (!r->constant_weights)
                offer_partitions(r, to, c);
        }
}
