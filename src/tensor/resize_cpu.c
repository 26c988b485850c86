/* Resize and preprocess on the CPU, one row of y at a time. The rows of x above and below it are
 * blended into a line, and then the line is sampled along its width. A line holds all channels
 * where x has them last, and else one.
 *
 * Sampling one channel takes longer than blending it. So where such a plane grows taller, each row
 * of x is sampled once, and the rows of y are blended from those. */
#include "tensor/blend.h"
#include "tensor/carver.h"
#include "tensor/convert.h"

#include <stdlib.h>
#include <string.h>

enum { TASK_ELEMENTS = 8192, LONG_TASK = 128 << 10, VECTOR_CHANNELS = 8 };

/* The channels of one line. */
static int64_t line_channels(const resize_problem *p) {
    const resize_axis *width = &p->axis[RESIZE_WIDTH];
    return llabs(p->channel_stride[RESIZE_X]) < llabs(width->stride[RESIZE_X]) ? p->channels : 1;
}

static int64_t all_rows(const resize_problem *p) {
    return p->batch * (p->channels / line_channels(p)) * p->axis[RESIZE_DEPTH].out *
           p->axis[RESIZE_HEIGHT].out;
}

static bool samples_first(const resize_problem *p) {
    return line_channels(p) == 1 && !p->normalizes && p->axis[RESIZE_DEPTH].in == 1 &&
           p->axis[RESIZE_HEIGHT].out > p->axis[RESIZE_HEIGHT].in;
}

typedef struct sampled_row {
    const void *from; /* in x */
    float *values;
} sampled_row;

typedef struct job {
    const resize_problem *problem;
    const convert_kernels *converter;
    const blend_kernels *kernels;
    int64_t channels;
    taps *columns;
    float *lines[3], *result;            /* only a volume has the third line */
    sampled_row sampled[2];              /* the last even and the last odd one */
    const void *copied_from, *copied_to; /* the last row that was copied */
} job;

static job carve(const resize_problem *p, carver *slot) {
    const resize_axis *width = &p->axis[RESIZE_WIDTH];
    job j = {.problem = p, .channels = line_channels(p)};
    j.columns = CARVE(slot, taps, width->out);
    for (int i = 0; i < 2 + (p->axis[RESIZE_DEPTH].in > 1); i++)
        j.lines[i] = CARVE(slot, float, width->in *j.channels);
    j.result = CARVE(slot, float, width->out *j.channels);
    for (int i = 0; i < 2; i++)
        j.sampled[i].values = CARVE(slot, float, samples_first(p) ? width->out : 0);
    return j;
}

/* Converts pixels of a few channels one channel at a time, since short rows are slow. */
static void convert_pixels(const job *j, view to, view from, int64_t pixels) {
    int64_t channels = j->channels;
    if (channels >= VECTOR_CHANNELS ||
        (is_dense(to, pixels, channels) && is_dense(from, pixels, channels)))
        j->converter->convert(to, from, pixels, channels);
    else
        j->converter->convert(view_transposed(to), view_transposed(from), channels, pixels);
}

/* Whether the kernels can take a row where it lies. */
static bool is_direct(const job *j, view row, int64_t pixels) {
    return is_float(row.dtype) && is_dense(row, pixels, j->channels);
}

static view load_row(const job *j, view x, float *buffer) {
    int64_t pixels = j->problem->axis[RESIZE_WIDTH].in;
    if (is_direct(j, x, pixels))
        return x;
    convert_pixels(j, float_view(buffer, j->channels), x, pixels);
    return float_view(buffer, j->channels);
}

/* Where to compute a row of y, and the step that then puts it there. */
static view target_of(const job *j, view y) {
    return is_direct(j, y, j->problem->axis[RESIZE_WIDTH].out) ? y
                                                               : float_view(j->result, j->channels);
}

static void put_row(const job *j, view y, view target) {
    const int64_t pixels = j->problem->axis[RESIZE_WIDTH].out;
    if (target.data == y.data)
        return;
    if (is_direct(j, y, pixels))
        j->kernels->blend(y, target, NULL, (taps){.first_weight = 1}, pixels * j->channels);
    else
        convert_pixels(j, y, target, pixels);
}

static view row_of(const job *j, view plane, int64_t depth, int64_t height) {
    const resize_axis *axis = j->problem->axis;
    return view_from(plane, depth * axis[RESIZE_DEPTH].stride[RESIZE_X] +
                                height * axis[RESIZE_HEIGHT].stride[RESIZE_X]);
}

/* The result is the first of two buffers, or x itself. */
static const float *blend_rows(const job *j, view plane, int64_t depth, taps height,
                               float *const *buffers) {
    view upper = load_row(j, row_of(j, plane, depth, height.first), buffers[0]), lower = upper;
    if (height.next_weight > 0)
        lower = load_row(j, row_of(j, plane, depth, height.first + 1), buffers[1]);
    else if (upper.dtype == OPS_F32)
        return upper.data;
    j->kernels->blend(float_view(buffers[0], 0), upper, lower.data, height,
                      j->problem->axis[RESIZE_WIDTH].in * j->channels);
    return buffers[0];
}

static const float *blend_layers(const job *j, view plane, taps depth, taps height) {
    const float *front = blend_rows(j, plane, depth.first, height, j->lines);
    if (!(depth.next_weight > 0))
        return front;
    const float *back = blend_rows(j, plane, depth.first + 1, height, j->lines + 1);
    j->kernels->blend(float_view(j->lines[0], 0), float_view(front, 0), back, depth,
                      j->problem->axis[RESIZE_WIDTH].in * j->channels);
    return j->lines[0];
}

static void sample_channel(const job *j, const float *line, float *y, int64_t channel) {
    const resize_problem *p = j->problem;
    int64_t step = j->channels, count = p->axis[RESIZE_WIDTH].out;
    if (p->mode == OPS_RESIZE_NEAREST)
        for (int64_t i = 0; i < count; i++)
            y[i] = line[j->columns[i].first * step];
    else
        for (int64_t i = 0; i < count; i++) {
            taps t = j->columns[i];
            const float *x = line + t.first * step;
            y[i] = t.next_weight > 0 ? x[0] * t.first_weight + x[step] * t.next_weight : x[0];
        }
    if (p->normalizes) {
        float gain = p->gain[channel], shift = p->shift[channel];
        for (int64_t i = 0; i < count; i++)
            y[i] = y[i] * gain + shift;
    }
}

static void sample_line(const job *j, const float *line, view y, int64_t first_channel) {
    int64_t count = j->problem->axis[RESIZE_WIDTH].out;
    if (j->channels >= VECTOR_CHANNELS) {
        /* bf16 is quicker to round in one long run than in pixels that end in part of a pair. */
        bool is_ragged = y.dtype == OPS_BF16 && j->channels % MAX_LANES;
        view target = is_ragged ? float_view(j->result, j->channels) : target_of(j, y);
        j->kernels->sample(target, line, j->columns, count, j->channels);
        put_row(j, y, target);
        return;
    }
    for (int64_t c = 0; c < j->channels; c++) {
        view row = view_transposed(view_at(y, 0, c));
        float *target = row_target(row, j->result);
        sample_channel(j, line + c, target, first_channel + c);
        if (j->channels == 1)
            put_row(j, y, float_view(target, 1));
        else
            finish_row(j->converter, row, target, count);
    }
}

static const float *sample_row(job *j, view plane, int64_t row) {
    sampled_row *kept = &j->sampled[row % 2];
    const void *from = row_of(j, plane, 0, row).data;
    if (kept->from != from)
        sample_channel(j, blend_rows(j, plane, 0, (taps){row, 1, 0}, j->lines), kept->values, 0);
    kept->from = from;
    return kept->values;
}

static void blend_sampled_rows(job *j, view plane, taps height, view y) {
    const float *upper = sample_row(j, plane, height.first);
    const float *lower = height.next_weight > 0 ? sample_row(j, plane, height.first + 1) : upper;
    view target = target_of(j, y);
    j->kernels->blend(target, float_view(upper, 0), lower, height,
                      j->problem->axis[RESIZE_WIDTH].out);
    put_row(j, y, target);
}

/* Whether y's pixels are x's, byte for byte. */
static bool copies_pixels(const job *j) {
    const resize_problem *p = j->problem;
    return p->mode == OPS_RESIZE_NEAREST && !p->normalizes &&
           p->dtype[RESIZE_X] == p->dtype[RESIZE_Y] &&
           (j->channels == 1 ||
            (j->channels >= VECTOR_CHANNELS && p->channel_stride[RESIZE_X] == 1 &&
             p->channel_stride[RESIZE_Y] == 1));
}

static inline void pick_pixels(const job *j, view x, view y, size_t bytes) {
    const int64_t element = dtypes[x.dtype].bytes, count = j->problem->axis[RESIZE_WIDTH].out;
    const taps *columns = j->columns;
    for (int64_t i = 0; i < count; i++)
        memcpy((char *)y.data + i * y.row * element,
               (const char *)x.data + columns[i].first * x.row * element, bytes);
}

static void copy_pixels(job *j, view x, view y) {
    const int64_t count = j->problem->axis[RESIZE_WIDTH].out;
    const size_t bytes = (size_t)(j->channels * dtypes[x.dtype].bytes);
    if (j->copied_from == x.data && j->channels == 1 && y.row == 1)
        memcpy(y.data, j->copied_to, (size_t)count * bytes);
    else if (bytes == 1)
        pick_pixels(j, x, y, 1);
    else if (bytes == 2)
        pick_pixels(j, x, y, 2);
    else if (bytes == 4)
        pick_pixels(j, x, y, 4);
    else
        pick_pixels(j, x, y, bytes);
    j->copied_from = x.data, j->copied_to = y.data;
}

/* Rows are pixels along the width, and columns channels. */
static view plane_of(const launch *l, int operand, int64_t image, int64_t channel) {
    const resize_problem *p = l->problem;
    view all = {present(l->data[operand]), p->dtype[operand], p->axis[RESIZE_WIDTH].stride[operand],
                p->channel_stride[operand]};
    return view_from(all, image * p->batch_stride[operand] + channel * all.col);
}

static void run_task(const void *state, int64_t task, void *slot) {
    const launch *l = state;
    const resize_problem *p = l->problem;
    const resize_axis *depth = &p->axis[RESIZE_DEPTH], *height = &p->axis[RESIZE_HEIGHT];
    job j = carve(p, &(carver){present(slot)});
    j.converter = SIMD_PICK(convert_kernels, l->machine);
    j.kernels = SIMD_PICK(blend_kernels, l->machine);
    for (int64_t i = 0; i < p->axis[RESIZE_WIDTH].out; i++)
        j.columns[i] = taps_of(p, RESIZE_WIDTH, i);

    int64_t shape[] = {p->batch, p->channels / j.channels, depth->out, height->out}, at[4];
    range rows = split_evenly(all_rows(p), 1, l->config->tasks, task);
    unravel(rows.first, COUNT_OF(shape), shape, at);
    taps deep = taps_of(p, RESIZE_DEPTH, at[2]);
    for (int64_t row = rows.first; row < rows.first + rows.count; row++, at[3]++) {
        if (at[3] == height->out) {
            unravel(row, COUNT_OF(shape), shape, at);
            deep = taps_of(p, RESIZE_DEPTH, at[2]);
        }
        view x = plane_of(l, RESIZE_X, at[0], at[1]);
        taps down = taps_of(p, RESIZE_HEIGHT, at[3]);
        view y = view_from(plane_of(l, RESIZE_Y, at[0], at[1]),
                           at[2] * depth->stride[RESIZE_Y] + at[3] * height->stride[RESIZE_Y]);
        if (copies_pixels(&j))
            copy_pixels(&j, row_of(&j, x, deep.first, down.first), y);
        else if (samples_first(p))
            blend_sampled_rows(&j, x, down, y);
        else
            sample_line(&j, blend_layers(&j, x, deep, down), y, at[1]);
    }
}

static void propose(const request *r, offers *to) {
    const double per_row = 150, per_input = 0.4, per_vector_output = 0.4, per_scalar_output = 2;
    enum { TASKS_PER_THREAD = 8 };
    const resize_problem *p = r->problem;
    const resize_axis *width = &p->axis[RESIZE_WIDTH];
    carver measure = {0};
    int64_t channels = carve(p, &measure).channels, rows = all_rows(p);
    double per_output = channels >= VECTOR_CHANNELS ? per_vector_output : per_scalar_output;
    double row = per_row + (double)channels *
                               ((double)width->in * per_input + (double)width->out * per_output);
    /* A worker gets more than one task only if they are long, since their data move with them. */
    int64_t elements = rows * width->out * channels, threads = r->machine->threads;
    int64_t each = clamp64(elements / threads / LONG_TASK, 1, TASKS_PER_THREAD);
    int64_t tasks = clamp64(elements / TASK_ELEMENTS, 1, min64(rows, each * threads));
    config c = {.slot_bytes = measure.used};
    schedule(&c, r->machine, tasks, row * (double)rows / (double)tasks);
    offer(to, &c);
}

static ops_status run(const launch *l) {
    parallel_run(l, l->config->tasks, run_task, l);
    return OPS_OK;
}

static const solver resize_rows = {"resize.rows", NULL, propose, run};
const solver_list resize_cpu_solvers = {check_resize_types,
                                        (const solver *const[]){&resize_rows, NULL}};

static const solver preprocess_rows = {"preprocess.rows", NULL, propose, run};
const solver_list preprocess_cpu_solvers = {check_preprocess_types,
                                            (const solver *const[]){&preprocess_rows, NULL}};
