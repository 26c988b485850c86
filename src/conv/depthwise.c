/* Depthwise convolution, and grouped convolution with groups that fit in a vector.
 *
 * A task takes a block of rows, columns and channels. The kernel reads x where it lies if its
 * channels are contiguous and match y's one to one. Otherwise the task stages its window, which
 * also repeats channels for a multiplier.
 *
 * In a transposed convolution, the outputs with one remainder by the stride are a phase: a plain
 * convolution with some of the flipped filter's taps. */
#include "conv/segments.h"
#include "conv/slide.h"
#include "conv/stage.h"
#include "core/parallel.h"

#include <math.h>
#include <string.h>

enum { KNOB_ROWS, KNOB_COLUMNS, KNOB_CHANNELS };
enum { MAX_SLOT_BYTES = 2 << 20, FEWEST_CHANNELS = 16 /* a cache line */ };

static int64_t all_filters(const conv_problem *p) {
    return p->groups * p->filters;
}

static bool needs_staging(const conv_problem *p) {
    return p->x.channel != 1 || p->filters != p->channels;
}

/* Whether the kernel writes to y, rather than to sums that the general epilogue takes. */
static bool writes_y(const conv_problem *p) {
    ops_dtype x = needs_staging(p) ? OPS_F32 : p->epilogue.dtype[PRODUCT_X],
              y = p->epilogue.dtype[PRODUCT_Y];
    return is_bias_and_clamp(p) && (y == OPS_F32 || y == x);
}

static bool is_far(const conv_problem *p) {
    const double cached_bytes = 16 << 20;
    double inputs = (double)(p->axis[DEPTH].in * p->axis[HEIGHT].in * p->axis[WIDTH].in);
    double pixels = (double)p->batch * (inputs + (double)conv_pixels(p));
    return !needs_staging(p) &&
           pixels * (double)all_filters(p) * dtypes[p->epilogue.dtype[PRODUCT_X]].bytes >
               cached_bytes;
}

static size_t packed_bytes(const machine *m, const void *problem, const ops_tensor *w,
                           int variant) {
    (void)w, (void)variant;
    const conv_problem *p = problem;
    return (size_t)(round_up(all_filters(p), m->lanes) * conv_taps(p) * p->channels) *
           sizeof(float);
}

static ops_status pack(const launch *l, const ops_tensor *w, int variant, void *packed) {
    const conv_problem *p = l->problem;
    int64_t lanes = l->machine->lanes, vector = conv_taps(p) * p->channels * lanes;
    int64_t shape[] = {p->axis[DEPTH].taps, p->axis[HEIGHT].taps, p->channels, p->axis[WIDTH].taps};
    memset(packed, 0, packed_bytes(l->machine, p, w, variant));
    for (int64_t row = 0; row * lanes < vector; row++) {
        int64_t at[4];
        unravel(row, 4, shape, at);
        const int64_t tap[AXES] = {at[0], at[1], at[3]};
        int64_t offset = at[2] * p->w.channel;
        for (int axis = 0; axis < AXES; axis++)
            offset +=
                (p->transposed ? p->axis[axis].taps - 1 - tap[axis] : tap[axis]) * p->w.axis[axis];
        float *to = (float *)packed + row * lanes;
        for (int64_t group = 0, lane = 0; group < p->groups; group++)
            for (int64_t filter = 0; filter < p->filters; filter++) {
                int64_t from = offset + group * p->w.group + filter * p->w.filter;
                to[lane] = w->dtype == OPS_F32 ? ((const float *)w->data)[from]
                                               : (float)ops_element_get(w->dtype, w->data, from);
                if (++lane == lanes)
                    lane = 0, to += vector;
            }
    }
    return OPS_OK;
}

const weight_layout conv_lanes = {"lanes", packed_bytes, pack, 0.6 / CPU_HERTZ};

typedef struct block {
    pixel_box pixels;
    range channels;
} block;

static int64_t parts_of(const conv_problem *p, const int64_t *knob, int64_t parts[5]) {
    parts[0] = p->batch, parts[1] = p->axis[DEPTH].out;
    parts[2] = ceil_div(p->axis[HEIGHT].out, knob[KNOB_ROWS]);
    parts[3] = ceil_div(p->axis[WIDTH].out, knob[KNOB_COLUMNS]);
    parts[4] = ceil_div(all_filters(p), knob[KNOB_CHANNELS]);
    return parts[0] * parts[1] * parts[2] * parts[3] * parts[4];
}

static progression part_of(int64_t total, int64_t size, int64_t index) {
    return (progression){index * size, 1, min64(size, total - index * size)};
}

static block block_of(const conv_problem *p, const int64_t *knob, int64_t task) {
    int64_t parts[5], at[5];
    parts_of(p, knob, parts);
    unravel(task, 5, parts, at);
    progression channels = part_of(all_filters(p), knob[KNOB_CHANNELS], at[4]);
    return (block){{{at[0], 1, 1},
                    {{at[1], 1, 1},
                     part_of(p->axis[HEIGHT].out, knob[KNOB_ROWS], at[2]),
                     part_of(p->axis[WIDTH].out, knob[KNOB_COLUMNS], at[3])}},
                   {channels.first, channels.count}};
}

/* The inputs that neighbouring outputs read. Their count does not depend on where those start. */
static progression inputs_of(const conv_problem *p, int axis, progression outputs) {
    conv_axis a = plain_axis(p, axis);
    int64_t spread = p->transposed ? p->axis[axis].stride : 1;
    return (progression){ceil_div(outputs.first * a.stride - a.pad, spread), 1,
                         ceil_div(input_span(&a, outputs.count), spread)};
}

static window window_for(const conv_problem *p, const block *b) {
    window w = {
        b->pixels.images.first, {{0}}, b->channels, p->filters / p->channels, b->channels.count};
    for (int axis = 0; axis < AXES; axis++)
        w.axis[axis] = inputs_of(p, axis, b->pixels.axis[axis]);
    return w;
}

/* The image that a block's kernel reads, and the positions of x that it holds. */
typedef struct image {
    view first_row;
    image_strides strides;
    range held[AXES];
} image;

static image image_for(const launch *l, const block *b, char **slot) {
    const conv_problem *p = l->problem;
    if (!needs_staging(p)) {
        int64_t offset = b->pixels.images.first * p->x.image + b->channels.first;
        return (image){operand_view(l, PRODUCT_X, offset, p->x.axis[WIDTH], 1),
                       p->x,
                       {{0, p->axis[DEPTH].in}, {0, p->axis[HEIGHT].in}, {0, p->axis[WIDTH].in}}};
    }
    window w = window_for(p, b);
    image v = {.strides = window_strides(&w)};
    float *staged = take_from_slot(slot, w.axis[DEPTH].count * v.strides.axis[DEPTH] * 4);
    stage_window(l, &w, staged);
    v.first_row = float_view(staged, v.strides.axis[WIDTH]);
    for (int axis = 0; axis < AXES; axis++)
        v.held[axis] = (range){w.axis[axis].first, w.axis[axis].count};
    return v;
}

/* A plain convolution over the image, and which of the packed taps it uses. */
typedef struct phase {
    conv_axis axis;
    int64_t first_tap, tap_step;
} phase;

/* The phase that starts with this output. */
static phase phase_at(const conv_problem *p, const image *v, int axis, int64_t output) {
    const conv_axis *a = &p->axis[axis];
    range held = v->held[axis];
    if (!p->transposed) {
        int64_t pad = a->pad - output * a->stride + held.first;
        return (phase){{held.count, 0, a->taps, a->stride, a->dilation, pad}, 0, 1};
    }
    segment s = transposed_phase(a, output);
    return (phase){{held.count, 0, s.taps.count, 1, s.input_per_tap, held.first - s.inputs.first},
                   s.taps.count ? a->taps - 1 - s.taps.first : 0,
                   -s.taps.step};
}

/* Narrows the depth or height taps of a row to those of its phase that lie within the image. */
static void clip_taps(slide_row *row, const image *v, int axis, phase own) {
    const conv_axis *a = &own.axis;
    int64_t input = -a->pad, first = 0, end = a->taps;
    if (input < 0)
        first = ceil_div(-input, a->dilation);
    if (input + (a->taps - 1) * a->dilation >= a->in)
        end = min64(ceil_div(a->in - input, a->dilation), end);
    row->taps[axis].count = end - first;
    row->taps[axis].x_step = a->dilation * v->strides.axis[axis];
    if (end > first) {
        row->x = view_from(row->x, (input + first * a->dilation) * v->strides.axis[axis]);
        row->w += (own.first_tap + first * own.tap_step) * row->taps[axis].w_step;
    }
    row->taps[axis].w_step *= own.tap_step;
}

/* The kernel's place for a block's outputs: its first pixel, and the distance to the next row. */
typedef struct target {
    view pixels;
    int64_t row;
} target;

/* Computes the block's columns from `column` on that have its phase, and are `step` apart. */
static void run_phase(const launch *l, const block *b, const image *v, target y, int64_t column,
                      int64_t step) {
    const conv_problem *p = l->problem;
    const progression *outputs = b->pixels.axis;
    int64_t lanes = l->machine->lanes, w_member = p->axis[WIDTH].taps * lanes;
    int64_t w_row = p->channels * w_member;
    phase width = phase_at(p, v, WIDTH, outputs[WIDTH].first + column);
    width.axis.out = ceil_div(outputs[WIDTH].count - column, step);
    slide_row top = {
        .x = v->first_row,
        .w = (const float *)l->data[PRODUCT_W] + b->channels.first * conv_taps(p) * p->channels +
             width.first_tap * lanes,
        .taps = {{.w_step = p->axis[HEIGHT].taps * w_row}, {.w_step = w_row}},
        .width = width.axis,
        .w_tap = width.tap_step * lanes,
        .w_member = w_member,
        .w_vector = conv_taps(p) * p->channels * lanes,
        .channels = b->channels.count,
        .group = (int)p->channels,
        .is_far = is_far(p),
        .y_pixel = step * y.pixels.row,
        .epilogue = writes_y(p) ? bias_and_clamp_of(l, b->channels.first) : BARE_SUMS,
    };
    clip_taps(&top, v, DEPTH, phase_at(p, v, DEPTH, outputs[DEPTH].first));
    for (int64_t i = 0; i < outputs[HEIGHT].count; i++) {
        slide_row row = top;
        clip_taps(&row, v, HEIGHT, phase_at(p, v, HEIGHT, outputs[HEIGHT].first + i));
        row.y = view_from(y.pixels, i * y.row + column * y.pixels.row).data;
        SIMD_PICK(slide_kernels, l->machine)->slide(&row);
    }
}

static int64_t width_phases(const conv_problem *p) {
    return p->transposed ? p->axis[WIDTH].stride : 1;
}

static void run_block(const void *state, int64_t task, void *memory) {
    const launch *l = state;
    const conv_problem *p = l->problem;
    char *slot = memory;
    block b = block_of(p, l->config->knob, task);
    image v = image_for(l, &b, &slot);
    output_block out;
    aim_at_channel(&out, l, b.channels.first);
    range all = {0, box_size(&b.pixels)};
    int64_t corner, columns = b.pixels.axis[WIDTH].count;
    list_pixels(&b.pixels, (range){0, 1}, &p->y, &corner);
    target y = {view_from((view){out.y.data, out.y.dtype, p->y.axis[WIDTH], 1}, corner),
                p->y.axis[HEIGHT]};
    if (!writes_y(p)) {
        out.y.at = take_from_slot(&slot, all.count * 8);
        out.residual.at = take_from_slot(&slot, all.count * 8);
        list_outputs(&out, 0, p, &b.pixels, all);
        int64_t stride = round_up(b.channels.count, l->machine->lanes);
        y = (target){float_view((float *)slot, stride), stride * columns};
        if (stride > b.channels.count)
            memset(slot, 0, (size_t)(all.count * stride) * sizeof(float));
    }
    for (int64_t column = 0; column < min64(width_phases(p), columns); column++)
        run_phase(l, &b, &v, y, column, width_phases(p));
    if (!writes_y(p))
        SIMD_PICK(output_kernels, l->machine)
            ->finish(&out, y.pixels.data, y.pixels.row, all.count, b.channels.count);
}

static ops_status run_blocks(const launch *l) {
    parallel_run(l, l->config->tasks, run_block, l);
    return OPS_OK;
}

enum { L1_BYTES = 32 << 10 };

static double kernel_cycles(const machine *m, const conv_problem *p, const block *b) {
    conv_axis width = plain_axis(p, WIDTH);
    double per_product = width_phases(p) == 1 && slides_quickly(&width, p->channels) ? 0.6 : 1.2;
    if (p->channels > 1 && p->channels < m->lanes)
        per_product += 0.3;
    if (b->channels.count < m->lanes / 2) /* every load is masked */
        per_product *= 2;
    double vectors = (double)ceil_div(b->channels.count, m->lanes);
    double strips = (double)(width_phases(p) *
                             ceil_div(b->pixels.axis[WIDTH].count, width_phases(p) * SLIDE_PIXELS));
    for (int axis = 0; axis < AXES && p->transposed; axis++)
        per_product /= (double)p->axis[axis].stride;
    double strip = 20 + per_product * SLIDE_PIXELS * (double)(conv_taps(p) * p->channels);
    /* A part of each pixel's channels is a short piece for the prefetcher. */
    bool is_far =
        (double)(p->batch * conv_pixels(p)) * (double)all_filters(p) * 8 > (double)m->l2_bytes;
    double scattered =
        b->channels.count < all_filters(p) && p->x.channel == 1 ? is_far ? 400 : 150 : 0;
    /* So is a part of a row, whose inputs are then read twice over. */
    if (b->pixels.axis[WIDTH].count < min64(width.out, 4 * SLIDE_PIXELS))
        strip *= 1.2;
    return (double)b->pixels.axis[HEIGHT].count * (60 + strips * (vectors * strip + scattered));
}

static void offer_block(const request *r, offers *to, config c) {
    const machine *m = r->machine;
    const conv_problem *p = r->problem;
    block b = block_of(p, c.knob, 0);
    window w = window_for(p, &b);
    double pixels = (double)box_size(&b.pixels), bytes = 0, cycles = 500 + kernel_cycles(m, p, &b);
    double sums = pixels * (double)round_up(b.channels.count, m->lanes);
    double inputs = (double)w.axis[DEPTH].count * (double)w.axis[HEIGHT].count *
                    (double)w.axis[WIDTH].count * (double)b.channels.count;
    /* Inputs come from L2 once, or for each row of the filter if those rows overflow L1. */
    double band = inputs * 4 / (double)w.axis[HEIGHT].count * (double)p->axis[HEIGHT].taps;
    cycles +=
        (band > L1_BYTES ? band * (double)b.pixels.axis[HEIGHT].count : inputs * 4) * FROM_L2 * 2;
    if (needs_staging(p)) {
        bytes += 4 * inputs + CACHE_LINE;
        cycles += inputs * (w.repeats > 1 ? 1.5 : stage_cycles(m, p, b.channels.count)) *
                  (crowds_cache(p->x.channel) ? 2 : 1);
    }
    if (!writes_y(p)) {
        bytes += 4 * sums + 16 * pixels + 2 * CACHE_LINE;
        cycles += sums * finish_cycles(&p->epilogue, contiguous_outputs(p), m->lanes);
    }
    if (bytes > MAX_SLOT_BYTES)
        return;
    c.slot_bytes = (int64_t)bytes;
    int64_t parts[5], tasks = parts_of(p, c.knob, parts);
    /* The first block is a whole one, and those at the ends may not be. */
    double filled = (double)(p->batch * conv_pixels(p)) * (double)all_filters(p) /
                    (pixels * (double)b.channels.count * (double)tasks);
    filled += (1 - filled) * (m->threads > 1) / (double)ceil_div(tasks, m->threads);
    schedule(&c, m, tasks, filled * (cycles + 0.1 * fmax(0, bytes - (double)m->l2_bytes / 4)));
    offer(to, &c);
}

/* The next smaller size to try: about half, in near-equal parts. 0 after the smallest. */
static int64_t smaller(int64_t size, int64_t total, int64_t unit) {
    return size <= unit ? 0
                        : min64(round_up(ceil_div(total, 2 * ceil_div(total, size)), unit),
                                round_up(size, unit) - unit);
}

static void propose(const request *r, offers *to) {
    const conv_problem *p = r->problem;
    int64_t height = p->axis[HEIGHT].out, width = p->axis[WIDTH].out, filters = all_filters(p);
    /* Rows are cut only where they are very long, or else as a last resort for little memory. */
    const int64_t lengths[] = {round_up(ceil_div(width, ceil_div(width, 256)), SLIDE_PIXELS),
                               SLIDE_PIXELS};
    for (int64_t channels = filters; channels;
         channels = smaller(channels, filters, FEWEST_CHANNELS))
        for (int64_t rows = height; rows; rows = smaller(rows, height, 1))
            for (int i = 0; i <= (rows == 1 && lengths[0] > lengths[1]); i++)
                offer_block(
                    r, to,
                    (config){.knob = {rows, lengths[i], channels}, .format.layout = &conv_lanes});
}

static const char *refuse_depthwise(const request *r) {
    const conv_problem *p = r->problem;
    if (p->channels != 1 || p->groups == 1 || p->empty_sum)
        return "it takes several groups of one input channel each";
    return NULL;
}

static const char *refuse_grouped(const request *r) {
    const conv_problem *p = r->problem;
    if (r->reproducible)
        return "reproducible math needs the direct solver's order";
    if (p->groups == 1 || p->channels < 2 || p->channels != p->filters ||
        r->machine->lanes % p->channels || p->empty_sum)
        return "it takes groups whose equal inputs and outputs divide a vector";
    return NULL;
}

const solver conv_depthwise = {"conv.depthwise", refuse_depthwise, propose, run_blocks};
const solver conv_grouped = {"conv.grouped", refuse_grouped, propose, run_blocks};
