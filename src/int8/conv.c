/* Any int8 convolution, as a product whose strips gather the windows of a few pixels.
 *
 * A transposed convolution has a phase for each remainder of the output's position by the stride.
 * Each is a plain convolution with some of the taps, which its tasks pack for themselves. */
#include "int8/conv.h"
#include "conv/segments.h"
#include "core/parallel.h"
#include "int8/product.h"

#include <string.h>

static int8_weights filters_of_group(const conv_problem *p, const void *w, int64_t group) {
    int8_weights found = {(const uint8_t *)w + group * p->w.group, .channels = p->channels,
                          .channel_step = p->w.channel, .filter_step = p->w.filter};
    for (int axis = 0; axis < AXES; axis++)
        found.taps[axis] = p->axis[axis].taps, found.tap_step[axis] = p->w.axis[axis];
    return found;
}

static int8_weights matrix_of(const void *problem, const ops_tensor *w, int64_t group) {
    return filters_of_group(problem, w->data, group);
}

static packing packing_of(const conv_problem *p, const ops_tensor *w) {
    return (packing){p->groups, conv_taps(p) * p->channels, p->filters, w, matrix_of};
}

static size_t packed_bytes(const machine *m, const void *problem, const ops_tensor *w,
                           int variant) {
    packing all = packing_of(problem, w);
    return packed_int8_bytes(m, &all, variant);
}

static ops_status pack(const launch *l, const ops_tensor *w, int variant, void *packed) {
    packing all = packing_of(l->problem, w);
    return pack_int8(l, &all, variant, packed);
}

static const weight_layout byte_panels = {"int8 panels", packed_bytes, pack,
                                          INT8_PACKING_SECONDS_PER_BYTE};

void aim_int8_output(int8_output *out, const launch *l, range channels) {
    const conv_problem *p = l->problem;
    aim_at_channel(&out->block, l, channels.first);
    out->x_scale = operand_view(l, PRODUCT_X_SCALE, 0, 0, 0);
    out->x_zero = operand_view(l, PRODUCT_X_ZERO, 0, 0, 0);
    out->w_zero =
        operand_view(l, PRODUCT_W_ZERO, channels.first * p->w_zero_stride, 0, p->w_zero_stride);
    out->data = l->data;
    out->cols = channels.count;
}

static int64_t phases_along(const conv_problem *p, int axis) {
    return p->transposed ? min64(p->axis[axis].stride, p->axis[axis].out) : 1;
}

typedef struct phase {
    segment axis[AXES];
    pixel_box outputs, inputs;
    int64_t taps;
} phase;

static phase phase_of(const conv_problem *p, int64_t index) {
    phase found = {
        .outputs.images = {0, 1, p->batch}, .inputs.images = {0, 1, p->batch}, .taps = 1};
    for (int axis = WIDTH; axis >= DEPTH; index /= phases_along(p, axis--)) {
        segment *s = &found.axis[axis];
        *s = p->transposed ? transposed_phase(&p->axis[axis], index % phases_along(p, axis))
                           : walk_segments(p, axis).whole;
        s->inputs.count = s->outputs.count;
        found.outputs.axis[axis] = s->outputs, found.inputs.axis[axis] = s->inputs;
        found.taps *= s->taps.count;
    }
    return found;
}

/* Whether each output reads one pixel, and that is no padding. */
static bool is_pointwise(const conv_problem *p, const phase *ph) {
    for (int axis = 0; axis < AXES; axis++) {
        progression inputs = ph->inputs.axis[axis];
        if (inputs.first < 0 || position_at(inputs, inputs.count - 1) >= p->axis[axis].in)
            return false;
    }
    return ph->taps == 1;
}

static void aim_input(int8_product *pr, const phase *ph, int64_t group) {
    const conv_problem *p = pr->launch->problem;
    int8_input *x = &pr->x;
    x->data = (const uint8_t *)pr->launch->data[PRODUCT_X] + group * p->channels * p->x.channel;
    x->channels = p->channels, x->step = p->x.channel;
    x->has_window = !is_pointwise(p, ph);
    list_pixels(&ph->inputs, pr->rows, &p->x, x->at);
    for (int axis = 0; x->has_window && axis < AXES; axis++) {
        const segment *s = &ph->axis[axis];
        x->axis[axis] = (input_axis){s->taps.count, p->axis[axis].in, s->input_per_tap,
                                     s->input_per_tap * p->x.axis[axis], x->axis[axis].origin};
        image_strides only_position = {0};
        only_position.axis[axis] = 1;
        list_pixels(&ph->inputs, pr->rows, &only_position, x->axis[axis].origin);
    }
}

static void aim_plain_weights(int8_product *pr, const phase *ph, int64_t group) {
    int8_weights *w = &pr->w;
    *w = filters_of_group(pr->launch->problem, pr->launch->data[PRODUCT_W], group);
    for (int axis = 0; axis < AXES; axis++) {
        progression taps = ph->axis[axis].taps;
        w->data += taps.first * w->tap_step[axis];
        w->taps[axis] = taps.count, w->tap_step[axis] *= taps.step;
    }
}

static void run_task(const void *state, int64_t task, void *slot) {
    const launch *l = state;
    const conv_problem *p = l->problem;
    int64_t parts = l->config->knob[INT8_ROW_PARTS] * l->config->knob[INT8_COL_PARTS];
    int64_t group = task % p->groups; /* neighbouring groups share cache lines */
    phase ph = phase_of(p, task / p->groups / parts);
    int8_product pr;
    int8_product_start(&pr, l, box_size(&ph.outputs), p->filters, task / p->groups % parts, slot);
    if (pr.rows.count == 0)
        return;
    aim_int8_output(&pr.out, l, (range){group * p->filters + pr.cols.first, pr.cols.count});
    list_outputs(&pr.out.block, 0, p, &ph.outputs, pr.rows);
    pr.matrix = group;
    pr.out.depth = p->empty_sum ? 0 : ph.taps * p->channels;
    if (pr.out.depth > 0)
        aim_input(&pr, &ph, group);
    if (pr.out.depth > 0 && !l->config->format.layout)
        aim_plain_weights(&pr, &ph, group);
    int8_product_run(&pr, &p->epilogue);
}

static ops_status run_conv(const launch *l) {
    parallel_run(l, l->config->tasks, run_task, l);
    return OPS_OK;
}

/* The most taps of any phase. */
static int64_t most_taps(const conv_problem *p) {
    int64_t taps = 1;
    for (int axis = 0; axis < AXES; axis++) {
        int64_t period = p->transposed ? -transposed_phase(&p->axis[axis], 0).taps.step : 1;
        taps *= ceil_div(p->axis[axis].taps, period);
    }
    return taps;
}

static void propose(const request *r, offers *to) {
    const conv_problem *p = r->problem;
    product_shape as_floats = conv_shape(p);
    phase largest = phase_of(p, 0);
    int8_shape shape = {
        .m = box_size(&largest.outputs),
        .n = p->filters,
        .k = p->empty_sum ? 0 : most_taps(p) * p->channels,
        .count =
            p->groups * phases_along(p, DEPTH) * phases_along(p, HEIGHT) * phases_along(p, WIDTH),
        .runs = min64(as_floats.runs, most_taps(p)),
        .x_step = p->x.channel,
        .x_reuse = as_floats.a_reuse,
        .w_is_dense = p->w.channel == 1 || p->w.filter == 1,
        .epilogue = &p->epilogue,
        .contiguous_y = has_contiguous_channels(p),
        .taps = most_taps(p),
    };
    int8_propose(r, to, &shape, p->transposed ? NULL : &byte_panels);
}

static size_t depthwise_bytes(const machine *m, const void *problem, const ops_tensor *w,
                              int variant) {
    (void)w;
    const conv_problem *p = problem;
    return (size_t)stored_bytes(m, QUAD * conv_taps(p), p->groups, variant);
}

static ops_status pack_depthwise(const launch *l, const ops_tensor *w, int variant, void *packed) {
    const conv_problem *p = l->problem;
    const dot_kernels *k = SIMD_PICK(dot_kernels, l->machine);
    const int8_weights from = filters_of_group(p, w->data, 0);
    memset(packed, 0, depthwise_bytes(l->machine, p, w, variant));
    const packed_matrix to = matrix_in(k, packed, QUAD * conv_taps(p), p->groups, 0);
    for (int64_t t = 0, tap[AXES]; t < conv_taps(p); t++) {
        unravel(t, AXES, from.taps, tap);
        const int8_t *weight = w->data;
        for (int axis = 0; axis < AXES; axis++)
            weight += tap[axis] * from.tap_step[axis];
        for (int64_t j = 0; j < p->groups; j++) {
            int8_t *panel = to.panels.data + j / k->width * to.panels.stride;
            panel[(t * QUAD + j % QUAD) * k->width + j % k->width] = weight[j * p->w.group];
            to.totals[j] += (uint32_t)weight[j * p->w.group];
        }
    }
    return OPS_OK;
}

static const weight_layout byte_taps = {"int8 taps", depthwise_bytes, pack_depthwise,
                                        1 / CPU_HERTZ};

static const char *refuse_depthwise(const request *r) {
    const conv_problem *p = r->problem;
    if (!SIMD_PICK(depthwise_dot_kernels, r->machine)->multiply)
        return "it needs AVX-512 VNNI or NEON's dot product";
    if (p->transposed || p->empty_sum || p->channels != 1 || p->filters != 1 ||
        conv_taps(p) > MOST_RUNS)
        return "it takes a plain depthwise convolution of at most 128 taps";
    if (p->groups % QUAD)
        return "the channels must be a multiple of 4";
    return p->epilogue.dtype[PRODUCT_W] != OPS_S8 || p->epilogue.dtype[PRODUCT_W_ZERO]
               ? "the weights must be s8, with no zero point"
               : NULL;
}

static void propose_depthwise(const request *r, offers *to) {
    const conv_problem *p = r->problem;
    int8_shape shape = {.m = p->batch * conv_pixels(p),
                        .n = p->groups,
                        .k = QUAD * conv_taps(p),
                        .count = 1,
                        .x_step = p->x.channel,
                        .x_reuse = (double)conv_taps(p),
                        .epilogue = &p->epilogue,
                        .contiguous_y = has_contiguous_channels(p),
                        .taps = conv_taps(p),
                        .is_depthwise = true};
    int8_propose(r, to, &shape, &byte_taps);
}

static void run_depthwise_task(const void *state, int64_t task, void *slot) {
    const launch *l = state;
    const conv_problem *p = l->problem;
    phase whole = phase_of(p, 0);
    int8_product pr;
    int8_product_start(&pr, l, box_size(&whole.outputs), p->groups, task, slot);
    aim_int8_output(&pr.out, l, pr.cols);
    list_outputs(&pr.out.block, 0, p, &whole.outputs, pr.rows);
    aim_input(&pr, &whole, pr.cols.first);
    pr.is_depthwise = true, pr.x.channels = QUAD, pr.out.depth = QUAD * whole.taps;
    int8_product_run(&pr, &p->epilogue);
}

static ops_status run_depthwise(const launch *l) {
    parallel_run(l, l->config->tasks, run_depthwise_task, l);
    return OPS_OK;
}

static const solver conv_int8_depthwise = {"conv.int8_depthwise", refuse_depthwise,
                                           propose_depthwise, run_depthwise};
static const solver conv_int8 = {"conv.int8", NULL, propose, run_conv};
static const solver *const solvers[] = {&conv_int8_depthwise, &conv_int8_lanes, &conv_int8, NULL};
const solver_list conv_int8_cpu_solvers = {check_int8_types, solvers};
