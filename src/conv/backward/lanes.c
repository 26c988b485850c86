/* The weight gradient of a depthwise convolution, and the bias gradient: each lane is one group.
 * A task takes a block of groups, and one pair of a group's channels.
 */
#include "conv/backward/cpu.h"
#include "conv/backward/rows.h"

enum {
    MOST_PAIRS = 4,
    /* Whole pixels stream best, but the slot should fit the stack with the copies. */
    BLOCK_GROUPS = 256,
    COPIED_GROUPS = 64,
    LINE_PIXELS = 56,   /* read at once */
    MOST_SPAN = 128,    /* pixels of the windowed factor that are read at once for several taps */
    STRETCH_LINES = 32, /* that are summed from zero */
    MOST_TAPS = 1024
};

typedef struct worker {
    const sum_job *job;
    const gradient_kernels *kernels;
    reader plain, windowed;
    int64_t stride; /* of the sums, from tap to tap */
    float *sums, *totals, *zeros, *plain_room, *windowed_room;
    const float **plain_rows, **windowed_rows;
} worker;

static bool needs_copies(const weights_problem *p) {
    return p->plain.channels * p->windowed.channels > 1 || !reads_in_place(p, &p->plain) ||
           !reads_in_place(p, &p->windowed);
}

static void carve_slot(worker *w, carver *c, const weights_problem *p, int64_t parts) {
    w->stride = round_up(split_evenly(p->groups, MAX_LANES, parts, 0).count, MAX_LANES);
    w->sums = CARVE(c, float, p->taps * w->stride);
    w->totals = CARVE(c, float, p->taps * w->stride);
    w->zeros = CARVE(c, float, w->stride);
    int64_t copied = needs_copies(p) ? w->stride : 0;
    w->plain_room = CARVE(c, float, LINE_PIXELS *copied);
    w->windowed_room = CARVE(c, float, MOST_SPAN *copied);
    w->plain_rows = CARVE(c, const float *, LINE_PIXELS);
    w->windowed_rows = CARVE(c, const float *, MOST_SPAN);
}

int64_t lanes_slot_bytes(const weights_problem *p, int64_t parts) {
    carver c = {0};
    carve_slot(&(worker){0}, &c, p, parts);
    return c.used;
}

int64_t lanes_parts(const weights_problem *p) {
    return ceil_div(p->groups, needs_copies(p) ? COPIED_GROUPS : BLOCK_GROUPS);
}

/* Adds a line's products for one row of the filter, whose first tap is `tap`. */
static void add_filter_row(const worker *w, const pixel_line *line, int64_t *tap, float *sums) {
    const gradient_factor *f = &w->job->problem->windowed;
    const conv_axis *width = &f->axis[WIDTH];
    int64_t count = line->columns.count, span = input_span(width, count);
    bool together = span <= MOST_SPAN;
    for (tap[WIDTH] = 0; tap[WIDTH] < width->taps; tap[WIDTH]++, sums += w->stride) {
        if (!together || tap[WIDTH] == 0) {
            pixel_line met = line_met(f, line, tap);
            if (together)
                met.columns = (progression){met.columns.first, 1, span};
            read_line(&w->windowed, &met, w->windowed_room, w->windowed_rows);
        }
        pixel_rows rows = {w->windowed_rows, 1};
        if (together)
            rows = (pixel_rows){w->windowed_rows + tap[WIDTH] * width->dilation, width->stride};
        w->kernels->add_products(sums, w->plain_rows, rows, count, w->plain.channels);
    }
}

static void add_line(const worker *w, const pixel_line *line) {
    const conv_axis *a = w->job->problem->windowed.axis;
    read_line(&w->plain, line, w->plain_room, w->plain_rows);
    if (w->job->output == WEIGHTS_DBIAS) {
        w->kernels->add_products(w->sums, w->plain_rows, (pixel_rows){0}, line->columns.count,
                                 w->plain.channels);
        return;
    }
    float *sums = w->sums;
    int64_t tap[AXES];
    for (tap[DEPTH] = 0; tap[DEPTH] < a[DEPTH].taps; tap[DEPTH]++)
        for (tap[HEIGHT] = 0; tap[HEIGHT] < a[HEIGHT].taps; tap[HEIGHT]++) {
            add_filter_row(w, line, tap, sums);
            sums += a[WIDTH].taps * w->stride;
        }
}

static void add_pixels(const worker *w, range pixels) {
    const weights_problem *p = w->job->problem;
    size_t bytes = (size_t)(p->taps * w->stride) * sizeof(float);
    memset(w->totals, 0, bytes);
    while (pixels.count > 0) {
        memset(w->sums, 0, bytes);
        for (int lines = 0; lines < STRETCH_LINES && pixels.count > 0; lines++) {
            pixel_line line =
                first_line(&p->plain, (range){pixels.first, min64(pixels.count, LINE_PIXELS)});
            add_line(w, &line);
            pixels.first += line.columns.count, pixels.count -= line.columns.count;
        }
        w->kernels->add_products(w->totals, (const float *[]){w->sums}, (pixel_rows){0}, 1,
                                 p->taps * w->stride);
    }
}

void sum_in_lanes(const void *state, int64_t task, void *slot) {
    const sum_job *job = state;
    const weights_problem *p = job->problem;
    int64_t filters = p->plain.channels, channels = p->windowed.channels;
    int64_t parts[] = {job->splits, job->knob[SUM_KNOB_COL_PARTS], filters, channels}, at[4];
    unravel(task, 4, parts, at);
    range groups = split_evenly(p->groups, MAX_LANES, parts[1], at[1]);
    worker w = {job, SIMD_PICK(gradient_kernels, job->launch->machine)};
    carve_slot(&w, &(carver){present(slot)}, p, parts[1]);
    w.plain =
        reader_of(job->launch, &p->plain,
                  (progression){groups.first * filters + at[2], filters, groups.count}, 1, w.zeros);
    w.windowed = reader_of(job->launch, &p->windowed,
                           (progression){groups.first * channels + at[3], channels, groups.count},
                           1, w.zeros);
    add_pixels(&w, split_evenly(p->pixels, 1, job->splits, at[0]));

    sum_target to = target_of(job, at[0]);
    const filter_strides *s = &to.strides;
    int64_t first = groups.first * s->group + at[2] * s->filter + at[3] * s->channel;
    for (int64_t tap = 0; tap < p->taps; tap++)
        store_sums(&to, (sum_place){first + tap_offset(p, s, tap), 0, s->group},
                   (matrix){w.totals + tap * w.stride, 0, 1}, 1, groups.count);
}

static const char *refuse(const request *r) {
    const weights_problem *p = r->problem;
    if (p->dw_elements == 0) /* there is only the bias */
        return NULL;
    if (p->groups == 1 || p->plain.channels * p->windowed.channels > MOST_PAIRS)
        return "it takes several groups, of up to four pairs of an input and an output channel";
    return p->taps > MOST_TAPS ? "the filter has more than 1024 taps" : NULL;
}

static double pixel_cycles(const machine *m, const weights_problem *p, int64_t groups) {
    const double streamed = 0.2, gathered = 1.5, per_line = 60;
    const conv_axis *width = &p->windowed.axis[WIDTH];
    double filter_rows = (double)p->taps / (double)width->taps, cycles = 2 * streamed;
    cycles += p->plain.channels > 1 ? gathered : copy_cycles(m, p, &p->plain);
    cycles += filter_rows * (double)min64(width->stride, width->taps) *
              (p->windowed.channels > 1 ? gathered : copy_cycles(m, p, &p->windowed));
    return cycles * (double)groups +
           (double)p->taps * (1.3 * (double)ceil_div(groups, m->lanes) +
                              per_line / (double)clamp64(width->out, 1, LINE_PIXELS));
}

static void propose(const request *r, offers *to) {
    const weights_problem *p = r->problem;
    if (p->dw_elements == 0) {
        offer_sums(r, to, (config){.knob[SUM_KNOB_SPLITS] = 1}, 1, 0);
        return;
    }
    int64_t parts = lanes_parts(p), tasks = parts * p->plain.channels * p->windowed.channels;
    double cycles = (double)p->pixels * pixel_cycles(r->machine, p, ceil_div(p->groups, parts));
    for (int64_t splits = 0; (splits = next_splits(r, tasks, splits));)
        offer_sums(r, to,
                   (config){.knob = {[SUM_KNOB_SPLITS] = splits, [SUM_KNOB_COL_PARTS] = parts},
                            .slot_bytes = lanes_slot_bytes(p, parts)},
                   tasks * splits, 1000 + cycles / (double)splits);
}

static ops_status run_lanes(const launch *l) {
    return run_sums(l, sum_in_lanes);
}

const solver conv_weights_lanes = {"conv.weights_lanes", refuse, propose, run_lanes};
