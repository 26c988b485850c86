/* Any weight gradient as one product for each group. Its columns are segments of whole vectors: the
 * channels of one tap each, or where those are few, of a row of the filter. So a 7x7x3 filter is 7
 * segments of 21. */
#include "conv/backward/blocks.h"
#include "conv/backward/rows.h"

enum { MOST_JOINED = 48 /* elements of a segment */ };

typedef struct segments {
    int64_t taps, length, stride; /* of each */
} segments;

static segments segments_of(const machine *m, const weights_problem *p) {
    int64_t channels = p->windowed.channels, taps = p->windowed.axis[WIDTH].taps;
    if (channels % m->lanes == 0 || taps * channels > MOST_JOINED)
        taps = 1;
    return (segments){taps, taps * channels, round_up(taps * channels, m->lanes)};
}

typedef struct worker {
    const sum_job *job;
    block_task task;
    segments segments;
    float *zeros, *room;
    const float **rows;
} worker;

static void carve_slot(worker *w, carver *c, const block_space *s) {
    int64_t longest = max64(max64(s->rows, s->cols), MOST_JOINED);
    w->zeros = CARVE(c, float, longest);
    w->room = CARVE(c, float, s->depth *longest);
    w->rows = CARVE(c, const float *, s->depth);
}

static int64_t slot_bytes(const machine *m, const weights_problem *p, const block_space *s,
                          const int64_t *knob) {
    (void)m, (void)p, (void)knob;
    carver c = {0};
    carve_slot(&(worker){0}, &c, s);
    return c.used;
}

/* Whether each channel's pixels follow one another, and meet only the other factor's same pixels.
 */
static bool lies_in_planes(const gradient_factor *factor) {
    int64_t step = 1;
    for (int axis = WIDTH; axis >= DEPTH; step *= factor->axis[axis--].in)
        if (!is_pointwise(&factor->axis[axis]) ||
            (factor->axis[axis].in > 1 && factor->strides.axis[axis] != step))
            return false;
    return step > 1;
}

static block_shape shape_of(const machine *m, const weights_problem *p) {
    const double packing = 0.2 + 2.0 / m->lanes, per_line = 80;
    segments s = segments_of(m, p);
    return (block_shape){.cols = p->taps / s.taps * s.stride,
                         .steps = p->pixels,
                         .repeats = 1,
                         .points = 1,
                         .sum_points = 1,
                         .planar_rows = lies_in_planes(&p->plain),
                         .row_cycles = packing + copy_cycles(m, p, &p->plain),
                         .col_cycles = packing + copy_cycles(m, p, &p->windowed) +
                                       (2 + per_line / (double)max64(p->plain.axis[WIDTH].out, 1)) /
                                           (double)s.stride,
                         .step_cycles = 4,
                         .sum_cycles = p->dw.channel == 1 ? 0.5 : 2,
                         .slot_bytes = slot_bytes};
}

static void read_pixels(const worker *w, const reader *r, range pixels, int64_t tap_number) {
    const weights_problem *p = w->job->problem;
    const conv_axis *a = r->factor->axis;
    int64_t tap[AXES], length = r->joined * r->channels;
    unravel(tap_number, AXES, (int64_t[]){a[DEPTH].taps, a[HEIGHT].taps, a[WIDTH].taps}, tap);
    for (int64_t done = 0; done < pixels.count;) {
        pixel_line line = first_line(&p->plain, (range){pixels.first + done, pixels.count - done});
        pixel_line met = line_met(r->factor, &line, tap);
        read_line(r, &met, w->room + done * length, w->rows + done);
        done += line.columns.count;
    }
}

/* The part of one segment that is among a task's columns. */
typedef struct piece {
    int64_t tap;    /* the segment's first */
    range elements; /* of the segment */
    int64_t col;    /* of the task */
} piece;

static bool next_piece(const worker *w, piece *p) {
    const segments *s = &w->segments;
    p->col += round_up(p->elements.count, w->job->launch->machine->lanes);
    int64_t at = w->task.cols.first + p->col, left = w->task.cols.count - p->col;
    p->tap = at / s->stride * s->taps;
    p->elements = (range){at % s->stride, min64(s->length - at % s->stride, left)};
    return left > 0;
}

/* Packs a range of pixels and channels, if the factor lies in planes, in one pass. */
static bool pack_planes(const worker *w, const gradient_factor *factor, panels to, range pixels,
                        range channels) {
    const launch *l = w->job->launch;
    const weights_problem *p = w->job->problem;
    if (!lies_in_planes(factor))
        return false;
    const image_strides *s = &factor->strides;
    view all = {l->data[factor->operand], p->dtype[factor->operand], 1, s->channel};
    channels.first += w->task.group * factor->channels;
    for (int64_t plane = p->pixels / p->batch, done = 0, count; done < pixels.count;
         done += count) {
        int64_t image = (pixels.first + done) / plane, first = (pixels.first + done) % plane;
        count = min64(plane - first, pixels.count - done);
        view from = view_at(view_from(all, image * s->image), first, channels.first);
        const copy_kernels *kernels = SIMD_PICK(copy_kernels, l->machine);
        if (to.width == 1)
            kernels->copy(float_view(to.data + done, to.stride), view_transposed(from),
                          channels.count, count);
        else
            kernels->pack((panels){to.data + done * to.width, to.width, to.stride}, from, count,
                          channels.count);
    }
    return true;
}

static void pack_stretch(const worker *w, range pixels) {
    const launch *l = w->job->launch;
    const weights_problem *p = w->job->problem;
    const block_task *t = &w->task;
    const gradient_kernels *kernels = SIMD_PICK(gradient_kernels, l->machine);
    progression filters = {t->group * p->plain.channels + t->rows.first, 1, t->rows.count};
    if (!pack_planes(w, &p->plain, t->space.a, pixels, t->rows)) {
        reader r = reader_of(l, &p->plain, filters, 1, w->zeros);
        read_pixels(w, &r, pixels, 0);
        kernels->pack(t->space.a, 0, w->rows, pixels.count, filters.count);
    }
    range channels_in_all = {t->cols.first,
                             min64(t->cols.count, p->windowed.channels - t->cols.first)};
    if (pack_planes(w, &p->windowed, t->space.b, pixels, channels_in_all))
        return;
    for (piece at = {0}; next_piece(w, &at);) {
        /* Joined taps are read whole. */
        bool joined = w->segments.taps > 1;
        range read = joined ? (range){0, p->windowed.channels} : at.elements;
        progression channels = {t->group * p->windowed.channels + read.first, 1, read.count};
        reader r = reader_of(l, &p->windowed, channels, w->segments.taps, w->zeros);
        read_pixels(w, &r, pixels, at.tap);
        for (int64_t i = 0; joined && at.elements.first && i < pixels.count; i++)
            w->rows[i] += at.elements.first;
        kernels->pack(t->space.b, at.col, w->rows, pixels.count, at.elements.count);
    }
}

static void store_block(const worker *w) {
    const weights_problem *p = w->job->problem;
    const block_task *t = &w->task;
    sum_target to = target_of(w->job, t->split);
    const filter_strides *s = &to.strides;
    int64_t first = t->group * s->group + t->rows.first * s->filter;
    for (piece at = {0}; next_piece(w, &at);)
        for (int64_t done = 0, count; done < at.elements.count; done += count) {
            int64_t element = at.elements.first + done, channel = element % p->windowed.channels;
            int64_t tap = at.tap + element / p->windowed.channels;
            count = min64(p->windowed.channels - channel, at.elements.count - done);
            sum_place place = {first + tap_offset(p, s, tap) + channel * s->channel, s->filter,
                               s->channel};
            store_sums(&to, place, (matrix){t->space.sums + at.col + done, t->space.sums_row, 1},
                       t->rows.count, count);
        }
}

static void run_task(const void *state, int64_t task, void *memory) {
    const sum_job *job = state;
    const machine *m = job->launch->machine;
    block_shape shape = shape_of(m, job->problem);
    carver slot = {present(memory)};
    worker w = {job, start_sums(job, &shape, task, &slot), segments_of(m, job->problem)};
    carve_slot(&w, &slot, &w.task.space);
    range all = w.task.steps;
    for (int64_t done = 0; done < all.count; done += w.task.space.depth) {
        range pixels = {all.first + done, min64(w.task.space.depth, all.count - done)};
        pack_stretch(&w, pixels);
        add_to_sums(job, &w.task, pixels.count, 0, 0, done == 0);
    }
    store_block(&w);
}

static const char *refuse(const request *r) {
    const weights_problem *p = r->problem;
    return p->dw_elements ? NULL : "there is no weight gradient to compute";
}

static void propose(const request *r, offers *to) {
    block_shape shape = shape_of(r->machine, r->problem);
    propose_blocks(r, to, &shape, (config){0});
}

static ops_status run_direct(const launch *l) {
    return run_sums(l, run_task);
}

const solver conv_weights_direct = {"conv.weights_direct", refuse, propose, run_direct};
