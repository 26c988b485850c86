/* The weight gradient by Winograd's method over the height and the width, with the forward schemes.
 * Each depth tap has tasks of its own.
 *
 * A task transforms a stretch of tiles of both factors, adds one product for each point to its
 * sums, and after the last stretch transforms those to taps. */
#include "conv/backward/blocks.h"
#include "conv/backward/transforms.h"

static tile_grid grid_of(const weights_problem *p, int64_t tiling_index) {
    return tile_grid_of(tiling_index, p->batch, p->windowed.axis);
}

typedef struct worker {
    const sum_job *job;
    block_task task;
    tile_grid grid;
    reader plain, windowed;
    float *zeros, *room;
} worker;

static void carve_slot(worker *w, carver *c, const weights_problem *p, const block_space *s) {
    bool copies = !reads_in_place(p, &p->plain) || !reads_in_place(p, &p->windowed);
    int64_t pixels = TILES_AT_ONCE * w->grid.tiling.height->points * w->grid.tiling.width->points;
    w->zeros = CARVE(c, float, max64(s->rows, s->cols));
    w->room = CARVE(c, float, copies *pixels *max64(s->rows, s->cols));
}

static int64_t slot_bytes(const machine *m, const weights_problem *p, const block_space *s,
                          const int64_t *knob) {
    (void)m;
    carver c = {0};
    carve_slot(&(worker){.grid = grid_of(p, knob[SUM_KNOB_TILING])}, &c, p, s);
    return c.used;
}

static block_shape shape_of(const machine *m, const weights_problem *p, const tile_grid *g) {
    const double streamed = 0.2;
    const scheme *height = g->tiling.height, *width = g->tiling.width;
    int points = height->points * width->points, outputs = height->outputs * width->outputs;
    int weights = height->weights * width->weights;
    return (block_shape){.cols = p->windowed.channels,
                         .steps = g->tiles,
                         .repeats = p->windowed.axis[DEPTH].taps,
                         .points = points,
                         .sum_points = weights,
                         .row_cycles = points * 3.0 / m->lanes +
                                       outputs * (streamed + copy_cycles(m, p, &p->plain)),
                         .col_cycles = points * (4.0 / m->lanes + copy_cycles(m, p, &p->windowed)) +
                                       outputs * height->stride * width->stride * streamed,
                         .step_cycles = 8 * points,
                         .sum_cycles = weights * (3.0 / m->lanes + streamed) +
                                       height->taps * width->taps * (p->dw.channel == 1 ? 0.5 : 2),
                         .slot_bytes = slot_bytes};
}

/* Transforms a tile of one factor for each of `steps`. `line` has the first pixel. */
static void transform_tiles(const worker *w, const reader *r, pixel_line line, range steps) {
    const machine *m = w->job->launch->machine;
    const scheme *height = w->grid.tiling.height, *width = w->grid.tiling.width;
    const block_space *s = &w->task.space;
    bool plain = r == &w->plain;
    int down = plain ? height->outputs : height->points;
    int across = plain ? width->outputs : width->points;
    int64_t advance = width->outputs * (plain ? 1 : width->stride);
    int64_t index = w->job->knob[SUM_KNOB_TILING];

    const float *rows[MAX_POINTS][MAX_RUN_INPUTS];
    line.columns.count = (steps.count - 1) * advance + across;
    for (int i = 0; i < down; i++) {
        read_line(r, &line, w->room + i * line.columns.count * r->channels, rows[i]);
        line.at[HEIGHT] += w->job->problem->windowed.axis[HEIGHT].dilation;
    }
    panels to = plain ? s->a : s->b;
    for (int64_t t = 0; t < steps.count; t++)
        for (int64_t c = 0; c < r->channels; c += to.width) {
            const float *pixels[MAX_POINTS * MAX_POINTS], **pixel = pixels;
            for (int i = 0; i < down; i++)
                for (int j = 0; j < across; j++)
                    *pixel++ = rows[i][t * advance + j] + c;
            point_list points = {to.data + c / to.width * to.stride + (steps.first + t) * to.width,
                                 plain ? s->a_point : s->b_point};
            int64_t channels = min64(to.width, r->channels - c);
            if (plain)
                SIMD_PICK(gradient_transforms, m)->outputs[index](pixels, points, channels);
            else
                SIMD_PICK(winograd_kernels, m)
                    ->input[index](OPS_F32, (const void *const *)pixels, points, channels);
        }
}

static void add_stretch(const worker *w, range tiles, bool first) {
    const scheme *height = w->grid.tiling.height, *width = w->grid.tiling.width;
    for (range steps = {0, 0}; (steps.first += steps.count) < tiles.count;) {
        const conv_axis *axis = w->windowed.factor->axis;
        tile_row row = first_tile_row(
            &w->grid, axis, (range){tiles.first + steps.first, tiles.count - steps.first});
        pixel_line outputs = {row.image,
                              {row.first[DEPTH], row.first[HEIGHT]},
                              {row.first[WIDTH], axis[WIDTH].dilation, 0}};
        steps.count = row.count;
        transform_tiles(w, &w->plain, outputs, steps);
        pixel_line inputs =
            line_met(w->windowed.factor, &outputs, (int64_t[AXES]){[DEPTH] = w->task.repeat});
        inputs.columns.step = outputs.columns.step;
        transform_tiles(w, &w->windowed, inputs, steps);
    }
    /* The points that share a weight come after the first one that has it. */
    for (int i = 0; i < height->points; i++)
        for (int j = 0; j < width->points; j++)
            add_to_sums(w->job, &w->task, tiles.count, i * width->points + j,
                        height->weight_of[i] * width->weights + width->weight_of[j],
                        first && height->weight_of[i] == i && width->weight_of[j] == j);
}

static void store_taps(const worker *w) {
    const weights_problem *p = w->job->problem;
    const block_task *t = &w->task;
    const block_space *space = &t->space;
    sum_target to = target_of(w->job, t->split);
    const filter_strides *s = &to.strides;
    int64_t first = t->group * s->group + t->repeat * s->axis[DEPTH] + t->cols.first * s->channel;
    for (int64_t row = 0; row < t->rows.count; row++) {
        float *sums = space->sums + row * space->sums_row;
        SIMD_PICK(gradient_transforms, w->job->launch->machine)
            ->taps[w->job->knob[SUM_KNOB_TILING]]((point_list){sums, space->sums_point},
                                                  t->cols.count);
        int64_t across = p->windowed.axis[WIDTH].taps;
        for (int64_t i = 0; i < p->windowed.axis[HEIGHT].taps; i++) {
            sum_place place = {first + (t->rows.first + row) * s->filter + i * s->axis[HEIGHT],
                               s->axis[WIDTH], s->channel};
            store_sums(&to, place,
                       (matrix){sums + i * across * space->sums_point, space->sums_point, 1},
                       across, t->cols.count);
        }
    }
}

static void run_task(const void *state, int64_t task, void *memory) {
    const sum_job *job = state;
    const weights_problem *p = job->problem;
    carver slot = {present(memory)};
    worker w = {job, .grid = grid_of(p, job->knob[SUM_KNOB_TILING])};
    block_shape shape = shape_of(job->launch->machine, p, &w.grid);
    w.task = start_sums(job, &shape, task, &slot);
    const block_task *t = &w.task;
    carve_slot(&w, &slot, p, &t->space);
    progression rows = {t->group * p->plain.channels + t->rows.first, 1, t->rows.count};
    progression cols = {t->group * p->windowed.channels + t->cols.first, 1, t->cols.count};
    w.plain = reader_of(job->launch, &p->plain, rows, 1, w.zeros);
    w.windowed = reader_of(job->launch, &p->windowed, cols, 1, w.zeros);
    for (int64_t done = 0; done < t->steps.count; done += t->space.depth)
        add_stretch(&w,
                    (range){t->steps.first + done, min64(t->space.depth, t->steps.count - done)},
                    done == 0);
    store_taps(&w);
}

static const char *refuse(const request *r) {
    const weights_problem *p = r->problem;
    const char *refusal = refuse_tilings(r, p->windowed.axis);
    if (!refusal && (p->pixels == 0 ||
                     min64(p->plain.channels, p->windowed.channels) < FEWEST_WINOGRAD_CHANNELS))
        return "there are too few channels or pixels to pay for the transforms";
    return refusal;
}

static void propose(const request *r, offers *to) {
    const weights_problem *p = r->problem;
    for (int i = 0; i < TILINGS; i++)
        if (tiling_fits(i, p->windowed.axis)) {
            tile_grid g = grid_of(p, i);
            block_shape shape = shape_of(r->machine, p, &g);
            propose_blocks(r, to, &shape,
                           (config){.knob[SUM_KNOB_TILING] = i, .numerics.winograd = 1});
        }
}

static ops_status run_winograd(const launch *l) {
    return run_sums(l, run_task);
}

const solver conv_weights_winograd = {"conv.weights_winograd", refuse, propose, run_winograd};
