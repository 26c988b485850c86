/* Convolution with vectors along the rows of an image, for groups of too few filters to fill one:
 * image filters, and depthwise layers with the channels first.
 *
 * An item is a block of one group's pixels. Each input channel's window is staged as one plane for
 * each remainder by the strides, so that neighbouring outputs read neighbouring floats. */
#include "conv/rows.h"

#include "conv/stage.h"
#include "core/streaming.h"

#include <stdlib.h>
#include <string.h>

enum { KNOB_ROWS, KNOB_COLUMNS };
enum { MOST_FILTERS = 16, MOST_TERMS = MAX_STRETCH, MOST_STAGED = 256 << 10 /* elements */ };

/* The sizes of an item. */
typedef struct geometry {
    int64_t outputs[AXES], blocks[AXES];
    int64_t phases[AXES], span[AXES]; /* the planes of a channel, and their shape */
    int64_t row_vectors, vectors, terms;
} geometry;

static geometry geometry_of(const machine *m, const conv_problem *p, const int64_t *knob) {
    geometry g = {{1, knob[KNOB_ROWS], knob[KNOB_COLUMNS]}, .terms = conv_taps(p) * p->channels};
    for (int axis = 0; axis < AXES; axis++) {
        const conv_axis *a = &p->axis[axis];
        g.blocks[axis] = ceil_div(a->out, g.outputs[axis]);
        g.phases[axis] = min64(a->stride, input_span(a, 1));
        g.span[axis] = g.outputs[axis] + (input_span(a, 1) - 1) / a->stride;
    }
    g.row_vectors = ceil_div(g.outputs[WIDTH], m->lanes);
    g.vectors = round_up(g.outputs[HEIGHT] * g.row_vectors, ROW_VECTORS);
    return g;
}

static int64_t volume(const int64_t sizes[AXES]) {
    return sizes[DEPTH] * sizes[HEIGHT] * sizes[WIDTH];
}

static int64_t staged_floats(const conv_problem *p, const geometry *g) {
    return p->channels * volume(g->phases) * volume(g->span);
}

static bool is_depthwise(const conv_problem *p) {
    return p->channels == 1 && p->groups > 1;
}

/* The parts of a slot. A row's last vector reads past the row. */
enum { STAGED, SUMS, STARTS, OFFSETS, Y_ROWS, RESIDUAL_ROWS, SLOT_PARTS };

static int64_t part_bytes(const machine *m, const conv_problem *p, const geometry *g, int part) {
    const int64_t word = sizeof(float), entry = sizeof(int64_t);
    const int64_t bytes[SLOT_PARTS] = {[STAGED] = (staged_floats(p, g) + m->lanes) * word,
                                       [SUMS] = min64(p->filters, ROW_FILTERS) * g->vectors *
                                                m->lanes * word,
                                       [STARTS] = g->vectors * entry,
                                       [OFFSETS] = g->terms * entry,
                                       [Y_ROWS] = g->outputs[HEIGHT] * entry,
                                       [RESIDUAL_ROWS] = g->outputs[HEIGHT] * entry};
    return slot_part(bytes[part]);
}

typedef struct worker {
    const launch *launch;
    const conv_problem *problem;
    geometry g;
    void *part[SLOT_PARTS];
} worker;

/* In the order of the packed weights, which for a depthwise layer are flipped already. */
static void list_terms(const conv_problem *p, const geometry *g, int64_t *offsets) {
    const int64_t taps[] = {p->axis[DEPTH].taps, p->axis[HEIGHT].taps, p->axis[WIDTH].taps};
    const bool flips = p->transposed && !is_depthwise(p);
    for (int64_t t = 0, tap[AXES]; t < conv_taps(p); t++) {
        int64_t plane = 0, within = 0;
        unravel(t, AXES, taps, tap);
        for (int axis = 0; axis < AXES; axis++) {
            const conv_axis *a = &p->axis[axis];
            const int64_t reach = (flips ? a->taps - 1 - tap[axis] : tap[axis]) * a->dilation;
            plane = plane * g->phases[axis] + reach % a->stride;
            within = within * g->span[axis] + reach / a->stride;
        }
        for (int64_t c = 0; c < p->channels; c++)
            *offsets++ = (plane * p->channels + c) * volume(g->span) + within;
    }
}

static void list_vectors(const machine *m, const geometry *g, int64_t *at) {
    memset(at, 0, (size_t)g->vectors * sizeof *at);
    for (int64_t row = 0; row < g->outputs[HEIGHT]; row++)
        for (int64_t v = 0; v < g->row_vectors; v++)
            *at++ = row * g->span[WIDTH] + v * m->lanes;
}

static void stage_planes(const worker *w, const pixel_box *box, int64_t group) {
    const conv_problem *p = w->problem;
    float *to = w->part[STAGED];
    for (int64_t plane = 0, phase[AXES]; plane < volume(w->g.phases); plane++) {
        window from = {box->images.first, {{0}}, {group * p->channels, 1}, 1, 1};
        unravel(plane, AXES, w->g.phases, phase);
        for (int axis = 0; axis < AXES; axis++) {
            const conv_axis a = plain_axis(p, axis);
            from.axis[axis] = (progression){box->axis[axis].first * a.stride - a.pad + phase[axis],
                                            a.stride, w->g.span[axis]};
        }
        for (int64_t c = 0; c < p->channels; c++, from.channels.first++, to += volume(w->g.span))
            stage_window(w->launch, &from, to);
    }
}

/* The block's rows of one channel, with the pixels as their columns. */
static output_block outputs_of(const worker *w, pixel_box box, int64_t channel) {
    const conv_problem *p = w->problem;
    output_block out = {.y.at = w->part[Y_ROWS], .residual.at = w->part[RESIDUAL_ROWS]};
    aim_at_channel(&out, w->launch, channel);
    out.y.col = p->y.axis[WIDTH], out.residual.col = p->residual.axis[WIDTH];
    out.scale.col = out.bias.col = 0;
    box.axis[WIDTH].count = 1;
    list_outputs(&out, 0, p, &box, (range){0, box.axis[HEIGHT].count});
    return out;
}

static void run_item(const worker *w, const pixel_box *box, int64_t group) {
    const launch *l = w->launch;
    const conv_problem *p = w->problem;
    const int64_t lanes = l->machine->lanes, rows = box->axis[HEIGHT].count;
    const int64_t width = max64(l->config->format.variant, 1) * lanes;
    const int64_t first_column =
        group * (is_depthwise(p) ? p->filters : round_up(p->filters, width));
    pixel_block block = {w->part[STAGED],
                         {0},
                         w->part[STARTS],
                         w->part[OFFSETS],
                         .vectors = rows * w->g.row_vectors,
                         .terms = w->g.terms,
                         .w_step = width,
                         .sums = w->part[SUMS],
                         .filter_stride = w->g.vectors * lanes};
    stage_planes(w, box, group);
    for (int64_t first = 0; first < p->filters; first += ROW_FILTERS) {
        block.filters = min64(p->filters - first, ROW_FILTERS);
        for (int64_t f = 0, column = first_column + first; f < block.filters; f++, column++)
            block.w[f] = (const float *)l->data[PRODUCT_W] +
                         (column - column % width) * block.terms + column % width;
        SIMD_PICK(pixel_kernels, l->machine)->multiply(&block);
        for (int64_t f = 0; f < block.filters; f++) {
            const output_block out = outputs_of(w, *box, group * p->filters + first + f);
            SIMD_PICK(output_kernels, l->machine)
                ->finish(&out, block.sums + f * block.filter_stride, w->g.row_vectors * lanes, rows,
                         box->axis[WIDTH].count);
        }
    }
}

static void run_task(const void *state, int64_t task, void *memory) {
    const launch *l = state;
    const conv_problem *p = l->problem;
    worker w = {l, p, geometry_of(l->machine, p, l->config->knob)};
    char *slot = memory;
    for (int i = 0; i < SLOT_PARTS; i++)
        w.part[i] = take_from_slot(&slot, part_bytes(l->machine, p, &w.g, i));
    memset((float *)w.part[STAGED] + staged_floats(p, &w.g), 0,
           (size_t)l->machine->lanes * sizeof(float));
    list_terms(p, &w.g, w.part[OFFSETS]);
    list_vectors(l->machine, &w.g, w.part[STARTS]);

    /* Groups whose channels share cache lines follow one another. */
    const int64_t inner = p->y.channel == 1 ? p->groups : 1, *blocks = w.g.blocks;
    const int64_t shape[] = {p->batch,       p->groups / inner, blocks[DEPTH],
                             blocks[HEIGHT], blocks[WIDTH],     inner};
    const range items = items_of_task(l, p->batch * p->groups * volume(blocks), task);
    for (int64_t i = items.first, at[COUNT_OF(shape)]; i < items.first + items.count; i++) {
        unravel(i, COUNT_OF(shape), shape, at);
        pixel_box box = {{at[0], 1, 1}};
        for (int axis = 0; axis < AXES; axis++) {
            const int64_t first = at[2 + axis] * w.g.outputs[axis];
            box.axis[axis] =
                (progression){first, 1, min64(w.g.outputs[axis], p->axis[axis].out - first)};
        }
        run_item(&w, &box, at[1] + at[2 + AXES]);
    }
}

static ops_status run_rows(const launch *l) {
    parallel_run(l, l->config->tasks, run_task, l);
    return OPS_OK;
}

static const char *refuse(const request *r) {
    const conv_problem *p = r->problem;
    if (r->reproducible)
        return "reproducible math needs the direct solver's order";
    if (p->empty_sum || p->filters > MOST_FILTERS || conv_taps(p) * p->channels > MOST_TERMS)
        return "it takes groups of at most 16 filters, each of 1 to 1024 weights";
    double smallest_window = (double)p->channels;
    for (const conv_axis *a = p->axis; a < p->axis + AXES; a++) {
        if (p->transposed && a->stride > 1)
            return "it takes a transposed convolution only with a stride of 1";
        smallest_window *= 2 * (double)input_span(a, 1);
    }
    return smallest_window > MOST_STAGED ? "the filter spans too much of x to copy" : NULL;
}

/* To copy an element from or to pixels that lie so far apart. */
static double moving_cycles(const machine *m, int64_t step) {
    return step == 1 ? 3.0 / m->lanes : 1.3 + (double)min64(llabs(step), 16) / 8;
}

static double item_cycles(const machine *m, const conv_problem *p, const geometry *g) {
    const double per_item = 300, per_plane = 200, per_row = 12;
    const double load = m->lanes > 8 ? 1.3 : 0.7; /* most straddle two cache lines with AVX-512 */
    const double rows = (double)g->outputs[HEIGHT], vectors = rows * (double)g->row_vectors;
    const double planes = (double)(p->channels * volume(g->phases));
    const double staging =
        planes * (per_plane + per_row * (double)(g->span[DEPTH] * g->span[HEIGHT])) +
        (double)staged_floats(p, g) * moving_cycles(m, p->x.axis[WIDTH] * p->axis[WIDTH].stride);
    const double passes = (double)ceil_div(p->filters, ROW_FILTERS);
    const double summing =
        vectors * (double)g->terms * fmax(load * passes, 0.6 * (double)p->filters);
    const double finishing =
        per_plane + rows * per_row +
        vectors * m->lanes *
            (finish_cycles(&p->epilogue, true, m->lanes) + moving_cycles(m, p->y.axis[WIDTH]));
    return per_item + staging + summing + (double)p->filters * finishing;
}

static void offer_block(const request *r, offers *to, config c) {
    const machine *m = r->machine;
    const conv_problem *p = r->problem;
    const geometry g = geometry_of(m, p, c.knob);
    if (staged_floats(p, &g) > MOST_STAGED)
        return;
    for (int i = 0; i < SLOT_PARTS; i++)
        c.slot_bytes += part_bytes(m, p, &g, i);
    const double beyond_l1 = c.slot_bytes > 32 << 10 ? 1.15 : 1;
    spread(&c, m, p->batch * p->groups * volume(g.blocks), item_cycles(m, p, &g) * beyond_l1);
    offer(to, &c);
}

static void propose(const request *r, offers *to) {
    enum { LONGEST_ROW = 256 /* unless the image is too low for the block */ };
    const conv_problem *p = r->problem;
    const int64_t height = p->axis[HEIGHT].out, width = p->axis[WIDTH].out;
    config c = {.format = {&conv_lanes}};
    if (!is_depthwise(p))
        c.format = (weight_format){&conv_panels, panel_widths(r->machine, p->filters).vectors[0]};
    for (int64_t pixels = 512; pixels <= 8192; pixels *= 4) {
        const int64_t longest = max64(LONGEST_ROW, pixels / height);
        const int64_t columns =
            max64(split_evenly(width, MAX_LANES, ceil_div(width, longest), 0).count, 1);
        const int64_t rows =
            max64(ceil_div(height, ceil_div(height, max64(pixels / columns, 1))), 1);
        if (rows == c.knob[KNOB_ROWS] && columns == c.knob[KNOB_COLUMNS])
            continue;
        c.knob[KNOB_ROWS] = rows, c.knob[KNOB_COLUMNS] = columns;
        offer_block(r, to, c);
    }
}

const solver conv_rows = {"conv.rows", refuse, propose, run_rows};
