/* Resize and preprocess on the CPU, one row of y at a time. The rows of x above and below it are
 * blended into a line, and then the line is sampled along its width. A line holds all channels
 * where x has them last, and else one. */
#include "tensor/carver.h"
#include "tensor/convert.h"
#include "tensor/resize.h"
#include "tensor/rows.h"

#include <stdlib.h>
#include <string.h>

enum { TASK_ELEMENTS = 8192, VECTOR_CHANNELS = 8 };

/* The channels of one line. */
static int64_t line_channels(const resize_problem *p) {
    const resize_axis *width = &p->axis[RESIZE_WIDTH];
    return llabs(p->channel_stride[RESIZE_X]) < llabs(width->stride[RESIZE_X]) ? p->channels : 1;
}

static int64_t all_rows(const resize_problem *p) {
    return p->batch * (p->channels / line_channels(p)) * p->axis[RESIZE_DEPTH].out *
           p->axis[RESIZE_HEIGHT].out;
}

typedef struct job {
    const resize_problem *problem;
    const convert_kernels *converter;
    const tensor_kernels *kernels;
    int64_t channels;
    taps *columns;
    float *line, *staged, *result;
} job;

static job carve(const resize_problem *p, carver *slot) {
    const resize_axis *width = &p->axis[RESIZE_WIDTH];
    job j = {.problem = p, .channels = line_channels(p)};
    j.columns = CARVE(slot, taps, width->out);
    j.line = CARVE(slot, float, width->in *j.channels);
    j.staged = CARVE(slot, float, width->in *j.channels);
    j.result = CARVE(slot, float, width->out *j.channels);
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

static const float *load_row(const job *j, view x, float *buffer) {
    int64_t pixels = j->problem->axis[RESIZE_WIDTH].in;
    if (x.dtype == OPS_F32 && is_dense(x, pixels, j->channels))
        return x.data;
    convert_pixels(j, float_view(buffer, j->channels), x, pixels);
    return buffer;
}

static const float *blend_rows(const job *j, view plane, taps depth, taps height) {
    const resize_axis *axis = j->problem->axis;
    const float *line = NULL;
    float line_weight = 1;
    for (int d = 0; d <= (depth.next_weight > 0); d++)
        for (int h = 0; h <= (height.next_weight > 0); h++) {
            view x =
                view_from(plane, (depth.first + d) * axis[RESIZE_DEPTH].stride[RESIZE_X] +
                                     (height.first + h) * axis[RESIZE_HEIGHT].stride[RESIZE_X]);
            float weight = (d ? depth.next_weight : depth.first_weight) *
                           (h ? height.next_weight : height.first_weight);
            const float *row = load_row(j, x, line ? j->staged : j->line);
            if (line)
                j->kernels->blend(j->line, line, line_weight, row, weight,
                                  axis[RESIZE_WIDTH].in * j->channels);
            line_weight = line ? 1 : weight;
            line = line ? j->line : row;
        }
    return line;
}

static void sample_pixels(const job *j, const float *line, float *y) {
    int64_t channels = j->channels;
    for (int64_t i = 0; i < j->problem->axis[RESIZE_WIDTH].out; i++, y += channels) {
        taps t = j->columns[i];
        const float *x = line + t.first * channels;
        if (t.next_weight > 0)
            j->kernels->blend(y, x, t.first_weight, x + channels, t.next_weight, channels);
        else
            memcpy(y, x, (size_t)channels * sizeof *y);
    }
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
        bool direct = y.dtype == OPS_F32 && is_dense(y, count, j->channels);
        sample_pixels(j, line, direct ? y.data : j->result);
        if (!direct)
            convert_pixels(j, y, float_view(j->result, j->channels), count);
        return;
    }
    for (int64_t c = 0; c < j->channels; c++) {
        view row = view_transposed(view_at(y, 0, c));
        float *target = row_target(row, j->result);
        sample_channel(j, line + c, target, first_channel + c);
        finish_row(j->converter, row, target, count);
    }
}

/* Rows are pixels along the width, and columns channels. */
static view plane_of(const launch *l, int operand, int64_t image, int64_t channel) {
    const resize_problem *p = l->problem;
    view all = {l->data[operand], p->dtype[operand], p->axis[RESIZE_WIDTH].stride[operand],
                p->channel_stride[operand]};
    return view_from(all, image * p->batch_stride[operand] + channel * all.col);
}

static void run_task(const void *state, int64_t task, void *slot) {
    const launch *l = state;
    const resize_problem *p = l->problem;
    const resize_axis *depth = &p->axis[RESIZE_DEPTH], *height = &p->axis[RESIZE_HEIGHT];
    job j = carve(p, &(carver){present(slot)});
    j.converter = SIMD_PICK(convert_kernels, l->machine);
    j.kernels = SIMD_PICK(tensor_kernels, l->machine);
    for (int64_t i = 0; i < p->axis[RESIZE_WIDTH].out; i++)
        j.columns[i] = taps_of(p, RESIZE_WIDTH, i);

    int64_t shape[] = {p->batch, p->channels / j.channels, depth->out, height->out}, at[4];
    range rows = split_evenly(all_rows(p), 1, l->config->tasks, task);
    for (int64_t row = rows.first; row < rows.first + rows.count; row++) {
        unravel(row, COUNT_OF(shape), shape, at);
        const float *line =
            blend_rows(&j, plane_of(l, RESIZE_X, at[0], at[1]), taps_of(p, RESIZE_DEPTH, at[2]),
                       taps_of(p, RESIZE_HEIGHT, at[3]));
        view y = view_from(plane_of(l, RESIZE_Y, at[0], at[1]),
                           at[2] * depth->stride[RESIZE_Y] + at[3] * height->stride[RESIZE_Y]);
        sample_line(&j, line, y, at[1]);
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
    int64_t tasks = clamp64(rows * width->out * channels / TASK_ELEMENTS, 1,
                            min64(rows, TASKS_PER_THREAD * r->machine->threads));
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
