/* Winograd convolution over the height and the width; depth taps join the channels.
 *
 * A task takes a block of tiles through all three steps while they are in cache: it transforms
 * their inputs, then for each chunk of filters forms one product for each point, and transforms
 * those to outputs. */
#include "conv/winograd.h"
#include "conv/stage.h"
#include "core/parallel.h"

#include <string.h>

typedef struct worker {
    const launch *launch;
    const conv_problem *problem;
    const winograd_kernels *kernels;
    winograd_geometry g;
    int64_t group, chunk;
    range tiles;
    point_list inputs, products;
    float *zeros, *discarded, *staged, *finished, *weights;
    int64_t *rows, *y_at, *residual_at;
} worker;

/* Neighbouring tiles of one row, and the outputs that they have within y. */
typedef struct tile_run {
    int64_t count;
    pixel_box outputs;
} tile_run;

static tile_run run_at(const worker *w, int64_t tile) {
    const conv_problem *p = w->problem;
    const winograd_geometry *g = &w->g;
    tile_row row =
        first_tile_row(&g->grid, p->axis, (range){w->tiles.first + tile, w->tiles.count - tile});
    tile_run r = {row.count, {{row.image, 1, 1}, {{row.first[DEPTH], 1, 1}}}};
    for (int axis = HEIGHT; axis <= WIDTH; axis++) {
        int64_t size = (axis == HEIGHT ? g->grid.tiling.height : g->grid.tiling.width)->outputs;
        int64_t step = p->axis[axis].dilation, first = row.first[axis];
        int64_t within = ceil_div(p->axis[axis].out - first, step);
        r.outputs.axis[axis] =
            (progression){first, step, clamp64(within, 0, axis == WIDTH ? size * r.count : size)};
    }
    return r;
}

static window window_for(const worker *w, const tile_run *r, int64_t depth_tap) {
    const conv_problem *p = w->problem;
    const scheme *width = w->g.grid.tiling.width;
    window win = {
        r->outputs.images.first, {{0}}, {w->group * p->channels, p->channels}, 1, p->channels};
    const int64_t counts[] = {1, w->g.grid.tiling.height->points,
                              (r->count - 1) * width->outputs * width->stride + width->points};
    for (int axis = 0; axis < AXES; axis++) {
        conv_axis a = plain_axis(p, axis);
        win.axis[axis] =
            (progression){r->outputs.axis[axis].first * a.stride - a.pad, a.dilation, counts[axis]};
    }
    win.axis[DEPTH].first += depth_tap * p->axis[DEPTH].dilation;
    return win;
}

/* The offset of each position of a window along one axis, or INT64_MIN for padding. */
static void locate(const worker *w, const window *win, int axis, int64_t *offsets) {
    const conv_problem *p = w->problem;
    int64_t staged_step = window_strides(win).axis[axis];
    for (int64_t i = 0; i < win->axis[axis].count; i++) {
        int64_t position = position_at(win->axis[axis], i);
        bool inside = position >= 0 && position < p->axis[axis].in;
        offsets[i] = w->g.staged ? i * staged_step
                     : inside    ? position * p->x.axis[axis]
                                 : INT64_MIN;
    }
}

static void transform_inputs(const worker *w, const tile_run *r, int64_t tile, int64_t depth_tap) {
    const conv_problem *p = w->problem;
    const scheme *height = w->g.grid.tiling.height, *width = w->g.grid.tiling.width;
    window win = window_for(w, r, depth_tap);
    view x = operand_view(w->launch, PRODUCT_X, win.image * p->x.image + win.channels.first, 0, 1);
    if (w->g.staged) {
        stage_window(w->launch, &win, w->staged);
        x = float_view(w->staged, 0);
    }
    int64_t plane = INT64_MIN, rows[MAX_POINTS], columns[MAX_RUN_INPUTS];
    locate(w, &win, DEPTH, &plane);
    locate(w, &win, HEIGHT, rows);
    locate(w, &win, WIDTH, columns);
    int64_t bytes = dtypes[x.dtype].bytes;
    for (int64_t t = 0; t < r->count; t++) {
        const void *pixels[MAX_POINTS * MAX_POINTS], **pixel = pixels;
        const int64_t *column = columns + t * width->outputs * width->stride;
        for (int i = 0; i < height->points; i++)
            for (int j = 0; j < width->points; j++)
                *pixel++ = plane == INT64_MIN || rows[i] == INT64_MIN || column[j] == INT64_MIN
                               ? (const char *)w->zeros
                               : (const char *)x.data + (plane + rows[i] + column[j]) * bytes;
        point_list to = {w->inputs.data + w->rows[tile + t] + depth_tap * p->channels,
                         w->inputs.stride};
        w->kernels->input[w->launch->config->knob[KNOB_TILING]](x.dtype, pixels, to, p->channels);
    }
}

static const float *weights_at(const worker *w, int point, range filters) {
    const scheme *height = w->g.grid.tiling.height, *width = w->g.grid.tiling.width;
    int64_t index = height->weight_of[point / width->points] * width->weights +
                    width->weight_of[point % width->points];
    if (w->g.weights)
        return w->weights + index * round_up(filters.count, w->g.panel_width) * w->g.depth;
    index += w->group * height->weights * width->weights;
    return (const float *)w->launch->data[PRODUCT_W] +
           (index * round_up(w->problem->filters, w->g.panel_width) + filters.first) * w->g.depth;
}

/* `next` is the filter whose weights will be read after these. */
static void multiply_points(const worker *w, range filters, int64_t next) {
    const winograd_geometry *g = &w->g;
    tile_block block = {.rows = w->tiles.count,
                        .cols = filters.count,
                        .a = {w->inputs.data, w->rows, 1},
                        .b = weights_at(w, 0, filters),
                        .b_row = g->panel_width,
                        .b_panel = g->panel_width * g->depth,
                        .vectors = (int)w->launch->config->knob[KNOB_PANEL_VECTORS],
                        .run_count = 1,
                        .runs = &(run){0, 0, g->depth},
                        .sums = w->products.data,
                        .sums_row = w->chunk,
                        .next_row = g->panel_width,
                        .next_panel = g->panel_width * g->depth};
    for (int point = 1; point <= g->points; point++) {
        const float *following = point < g->points ? weights_at(w, point, filters)
                                                   : weights_at(w, 0, (range){next, filters.count});
        block.next_b = following;
        SIMD_PICK(tile_kernels, w->launch->machine)->multiply(&block);
        block.a.data += w->inputs.stride, block.sums += w->products.stride, block.b = following;
    }
}

static void transform_outputs(const worker *w, const tile_run *r, int64_t tile, range filters) {
    const conv_problem *p = w->problem;
    const scheme *height = w->g.grid.tiling.height, *width = w->g.grid.tiling.width;
    int64_t channel = w->group * p->filters + filters.first;
    int64_t rows = r->outputs.axis[HEIGHT].count, columns = r->outputs.axis[WIDTH].count;
    if (rows == 0 || columns == 0)
        return;
    output_block out = {.y.at = w->y_at, .residual.at = w->residual_at};
    aim_at_channel(&out, w->launch, channel);
    list_outputs(&out, 0, p, &r->outputs, (range){0, rows * columns});
    bias_and_clamp fused = bias_and_clamp_of(w->launch, channel);
    int64_t stride = round_up(filters.count, w->launch->machine->lanes);
    int64_t bytes = dtypes[out.y.dtype].bytes;

    for (int64_t t = 0; t < r->count; t++) {
        void *pixels[MAX_OUTPUTS * MAX_OUTPUTS], **pixel = pixels;
        for (int i = 0; i < height->outputs; i++)
            for (int64_t j = t * width->outputs; j < (t + 1) * width->outputs; j++)
                *pixel++ = i >= rows || j >= columns ? w->discarded
                           : w->g.finished
                               ? w->finished + (i * columns + j) * stride
                               : (void *)((char *)out.y.data + out.y.at[i * columns + j] * bytes);
        point_list from = {w->products.data + (tile + t) * w->chunk, w->products.stride};
        w->kernels->output[w->launch->config->knob[KNOB_TILING]](
            from, pixels, w->g.finished ? stride : filters.count, &fused);
    }
    if (w->g.finished)
        SIMD_PICK(output_kernels, w->launch->machine)
            ->finish(&out, w->finished, stride, rows * columns, filters.count);
}

enum { MAX_RUN_OUTPUTS = TILES_AT_ONCE * MAX_OUTPUTS * MAX_OUTPUTS };

int64_t winograd_slot_bytes(const winograd_geometry *g, const int64_t *knob) {
    return slot_part(g->points * g->input_stride * 4) +
           slot_part(g->points * g->product_stride * 4) + slot_part(g->input_row * 4) +
           slot_part(knob[KNOB_CHUNK] * 4) + slot_part(g->staged * 4) + slot_part(g->finished * 4) +
           slot_part(g->weights * 4) + slot_part(g->block_tiles * 8) +
           2 * slot_part(MAX_RUN_OUTPUTS * 8);
}

static void divide_slot(worker *w, char *slot) {
    const winograd_geometry *g = &w->g;
    w->inputs =
        (point_list){take_from_slot(&slot, g->points * g->input_stride * 4), g->input_stride};
    w->products =
        (point_list){take_from_slot(&slot, g->points * g->product_stride * 4), g->product_stride};
    w->zeros = take_from_slot(&slot, g->input_row * 4);
    w->discarded = take_from_slot(&slot, w->chunk * 4);
    w->staged = take_from_slot(&slot, g->staged * 4);
    w->finished = take_from_slot(&slot, g->finished * 4);
    w->weights = take_from_slot(&slot, g->weights * 4);
    w->rows = take_from_slot(&slot, g->block_tiles * 8);
    w->y_at = take_from_slot(&slot, MAX_RUN_OUTPUTS * 8);
    w->residual_at = take_from_slot(&slot, MAX_RUN_OUTPUTS * 8);
    memset(w->zeros, 0, (size_t)g->input_row * sizeof(float));
    for (int64_t tile = 0; tile < w->tiles.count; tile++)
        w->rows[tile] = tile * g->input_row;
}

static void run_task(const void *state, int64_t task, void *slot) {
    const launch *l = state;
    const conv_problem *p = l->problem;
    const int64_t *knob = l->config->knob;
    worker w = {l, p, SIMD_PICK(winograd_kernels, l->machine),
                winograd_geometry_of(l->machine, p, knob), .chunk = knob[KNOB_CHUNK]};
    int64_t parts[] = {p->groups, knob[KNOB_FILTER_PARTS], knob[KNOB_TILE_PARTS]}, at[3];
    unravel(task, 3, parts, at);
    w.group = at[0];
    w.tiles = split_evenly(w.g.grid.tiles, 1, parts[2], at[2]);
    range filters = split_evenly(p->filters, w.g.panel_width, parts[1], at[1]);
    divide_slot(&w, slot);

    tile_run r;
    for (int64_t tile = 0; tile < w.tiles.count; tile += r.count) {
        r = run_at(&w, tile);
        for (int64_t tap = 0; tap < p->axis[DEPTH].taps; tap++)
            transform_inputs(&w, &r, tile, tap);
    }
    for (int64_t done = 0; done < filters.count; done += w.chunk) {
        range chunk = {filters.first + done, min64(w.chunk, filters.count - done)};
        if (w.g.weights)
            transform_filters(l, winograd_variant(knob[KNOB_TILING], knob[KNOB_PANEL_VECTORS]),
                              w.group, chunk, w.weights);
        multiply_points(&w, chunk,
                        filters.first + (done + w.chunk < filters.count ? done + w.chunk : 0));
        for (int64_t tile = 0; tile < w.tiles.count; tile += r.count) {
            r = run_at(&w, tile);
            transform_outputs(&w, &r, tile, chunk);
        }
    }
}

static ops_status run_winograd(const launch *l) {
    parallel_run(l, l->config->tasks, run_task, l);
    return OPS_OK;
}

const solver conv_winograd = {"conv.winograd", winograd_refuse, winograd_propose, run_winograd};
