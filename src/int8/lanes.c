/* int8 convolution that is depthwise, or has groups of a few channels.
 *
 * A task takes a block of rows, columns and channels, and stages the window that it reads. A
 * transposed convolution is a plain one over spread pixels, with the filter flipped. */
#include "int8/lanes.h"
#include "core/parallel.h"
#include "int8/conv.h"

#include <math.h>
#include <string.h>

enum { KNOB_ROWS, KNOB_COLUMNS, KNOB_CHANNELS };
enum { MOST_INPUTS = 8, MAX_SLOT_BYTES = 2 << 20, L1_BYTES = 32 << 10 };

static int64_t all_filters(const conv_problem *p) {
    return p->groups * p->filters;
}

static int64_t terms_per_tap(const conv_problem *p) {
    return p->channels / inputs_per_term(p->channels);
}

static int64_t terms_of(const conv_problem *p) {
    return conv_taps(p) * terms_per_tap(p);
}

/* Weight t of a filter is for input t % channels of tap t / channels. */
static int64_t split_weight(const conv_problem *p, int64_t t, int64_t tap[AXES]) {
    const int64_t taps[] = {p->axis[DEPTH].taps, p->axis[HEIGHT].taps, p->axis[WIDTH].taps};
    unravel(t / p->channels, AXES, taps, tap);
    return t % p->channels;
}

static size_t packed_bytes(const machine *m, const void *problem, const ops_tensor *w,
                           int variant) {
    (void)w, (void)variant;
    return (size_t)(padded_columns(m, all_filters(problem)) * terms_of(problem)) * sizeof(float);
}

static ops_status pack(const launch *l, const ops_tensor *w, int variant, void *packed) {
    const conv_problem *p = l->problem;
    int64_t width = padded_columns(l->machine, 1), terms = terms_of(p), tap[AXES];
    memset(packed, 0, packed_bytes(l->machine, p, w, variant));
    for (int64_t t = 0; t < conv_taps(p) * p->channels; t++) {
        int64_t term = t / inputs_per_term(p->channels),
                offset = split_weight(p, t, tap) * p->w.channel;
        for (int axis = 0; axis < AXES; axis++)
            offset +=
                (p->transposed ? p->axis[axis].taps - 1 - tap[axis] : tap[axis]) * p->w.axis[axis];
        for (int64_t j = 0; j < all_filters(p); j++)
            set_factor((float *)packed + (j / width * terms + term) * width + j % width,
                       p->channels, t,
                       (int)ops_element_get(w->dtype, w->data,
                                            offset + j / p->filters * p->w.group +
                                                j % p->filters * p->w.filter));
    }
    return OPS_OK;
}

static const weight_layout lane_weights = {"int8 lanes", packed_bytes, pack, 3 / CPU_HERTZ};

static conv_axis over_spread_pixels(const conv_problem *p, int axis) {
    conv_axis a = p->axis[axis];
    if (p->transposed)
        a.stride = 1, a.pad = (a.taps - 1) * a.dilation - a.pad;
    return a;
}

/* The staged window of a block of outputs. */
typedef struct window {
    int64_t span[AXES];
    int64_t step[AXES]; /* between its pixels, in floats */
    int64_t stride;     /* the padded channels */
} window;

static window window_of(const machine *m, const conv_problem *p, const int64_t outputs[AXES],
                        int64_t channels) {
    window w = {.stride = padded_columns(m, channels)};
    int64_t step = w.stride * terms_per_tap(p);
    for (int axis = WIDTH; axis >= DEPTH; step *= w.span[axis--]) {
        conv_axis a = over_spread_pixels(p, axis);
        w.span[axis] = input_span(&a, outputs[axis]), w.step[axis] = step;
    }
    return w;
}

typedef struct block {
    pixel_box pixels;
    range channels;
    window window;
} block;

static int64_t count_blocks(const conv_problem *p, const int64_t *knob, int64_t counts[5]) {
    counts[0] = p->batch, counts[1] = p->axis[DEPTH].out;
    counts[2] = ceil_div(p->axis[HEIGHT].out, knob[KNOB_ROWS]);
    counts[3] = ceil_div(p->axis[WIDTH].out, knob[KNOB_COLUMNS]);
    counts[4] = ceil_div(all_filters(p), knob[KNOB_CHANNELS]);
    return counts[0] * counts[1] * counts[2] * counts[3] * counts[4];
}

static block block_of(const launch *l, int64_t task) {
    const conv_problem *p = l->problem;
    const int64_t *knob = l->config->knob, size[AXES] = {1, knob[KNOB_ROWS], knob[KNOB_COLUMNS]};
    int64_t counts[5], at[5], outputs[AXES];
    count_blocks(p, knob, counts);
    unravel(task, 5, counts, at);
    block b = {.pixels.images = {at[0], 1, 1}, .channels.first = at[4] * knob[KNOB_CHANNELS]};
    b.channels.count = min64(knob[KNOB_CHANNELS], all_filters(p) - b.channels.first);
    for (int axis = 0; axis < AXES; axis++) {
        int64_t first = at[1 + axis] * size[axis];
        outputs[axis] = min64(size[axis], p->axis[axis].out - first);
        b.pixels.axis[axis] = (progression){first, 1, outputs[axis]};
    }
    b.window = window_of(l->machine, p, outputs, b.channels.count);
    return b;
}

/* The offset in x of a position along an axis of the window. */
static int64_t source_of(const conv_problem *p, const block *b, int axis, int64_t position) {
    conv_axis a = over_spread_pixels(p, axis);
    int64_t at = b->pixels.axis[axis].first * a.stride - a.pad + position;
    if (p->transposed)
        at = at % p->axis[axis].stride ? -1 : at / p->axis[axis].stride;
    return at >= 0 && at < a.in ? at * p->x.axis[axis] : NO_PIXEL;
}

static void stage_block(const launch *l, const block *b, float *to, int64_t *columns) {
    const conv_problem *p = l->problem;
    const window *w = &b->window;
    const uint8_t *zero = l->data[PRODUCT_X_ZERO];
    lanes_row row = {
        NULL,         columns,     w->span[WIDTH],
        p->x.channel, p->channels, p->filters,
        b->channels,  w->stride,   p->epilogue.dtype[PRODUCT_X] == OPS_S8 ? TOP_BIT : 0};
    row.zero = (zero ? *zero : 0) ^ row.flip;
    for (int64_t i = 0; i < w->span[WIDTH]; i++)
        columns[i] = source_of(p, b, WIDTH, i);
    for (int64_t d = 0; d < w->span[DEPTH]; d++)
        for (int64_t h = 0; h < w->span[HEIGHT]; h++, to += w->step[HEIGHT]) {
            int64_t plane = source_of(p, b, DEPTH, d), line = source_of(p, b, HEIGHT, h);
            if (plane == NO_PIXEL || line == NO_PIXEL) {
                memset(to, 0, (size_t)w->step[HEIGHT] * sizeof *to);
                continue;
            }
            row.x = (const uint8_t *)l->data[PRODUCT_X] + b->pixels.images.first * p->x.image +
                    plane + line;
            SIMD_PICK(lanes_kernels, l->machine)->stage(&row, to);
        }
}

static void subtract_zero(float *term, int64_t inputs, int zero) {
    int16_t pair[2];
    memcpy(pair, term, sizeof pair);
    if (inputs_per_term(inputs) == 1)
        *term -= (float)zero;
    else
        for (int i = 0; i < 2; i++)
            set_factor(term, inputs, i, pair[i] - zero);
}

/* The block's weights, which are copied if they have zero points to lose. */
static const float *weights_for(const launch *l, const block *b, view zeros, float *copy) {
    int64_t width = padded_columns(l->machine, 1), terms = terms_of(l->problem);
    const float *w = (const float *)l->data[PRODUCT_W] + b->channels.first * terms;
    if (!zeros.data)
        return w;
    memcpy(copy, w, (size_t)(b->window.stride * terms) * sizeof *w);
    for (int64_t j = 0; j < b->channels.count; j++) {
        const int zero = (int)ops_element_get(zeros.dtype, zeros.data, j * zeros.col);
        float *column = copy + j / width * width * terms + j % width;
        for (int64_t t = 0; t < terms; t++)
            subtract_zero(column + t * width, ((const conv_problem *)l->problem)->channels, zero);
    }
    return copy;
}

static void list_terms(const conv_problem *p, const window *w, int64_t *offset) {
    for (int64_t d = 0; d < p->axis[DEPTH].taps; d++)
        for (int64_t h = 0; h < p->axis[HEIGHT].taps; h++)
            for (int64_t x = 0; x < p->axis[WIDTH].taps; x++)
                for (int64_t i = 0; i < terms_per_tap(p); i++)
                    *offset++ = d * p->axis[DEPTH].dilation * w->step[DEPTH] +
                                h * p->axis[HEIGHT].dilation * w->step[HEIGHT] +
                                x * p->axis[WIDTH].dilation * w->step[WIDTH] + i * w->stride;
}

/* The last strip is filled up with the first pixel. */
static void list_corners(const conv_problem *p, const block *b, int64_t *at) {
    pixel_box own = {{0, 1, 1}};
    image_strides strides = {0};
    for (int axis = 0; axis < AXES; axis++) {
        own.axis[axis] =
            (progression){0, over_spread_pixels(p, axis).stride, b->pixels.axis[axis].count};
        strides.axis[axis] = b->window.step[axis];
    }
    list_pixels(&own, (range){0, box_size(&own)}, &strides, at);
    memset(at + box_size(&own), 0, STRIP_ROWS * sizeof *at);
}

/* The parts of a slot. */
enum { STAGED, WEIGHTS, SUMS, ENDING, COLUMNS, TERMS, CORNERS, Y_ROWS, RESIDUAL_ROWS, SLOT_PARTS };

/* Gives the offset of each, and returns the total. */
static int64_t lay_out_slot(const conv_problem *p, const window *w, int64_t pixels,
                            int64_t offsets[SLOT_PARTS]) {
    const int64_t word = sizeof(float), entry = sizeof(int64_t);
    const int64_t bytes[SLOT_PARTS] = {
        [STAGED] = w->span[DEPTH] * w->step[DEPTH] * word,
        [WEIGHTS] = p->epilogue.dtype[PRODUCT_W_ZERO] ? w->stride * terms_of(p) * word : 0,
        [SUMS] = STRIP_ROWS * w->stride * word,
        [ENDING] = w->stride * ENDING_BYTES,
        [COLUMNS] = w->span[WIDTH] * entry,
        [TERMS] = terms_of(p) * entry,
        [CORNERS] = (pixels + STRIP_ROWS) * entry,
        [Y_ROWS] = pixels * entry,
        [RESIDUAL_ROWS] = pixels * entry,
    };
    int64_t total = 0;
    for (int i = 0; i < SLOT_PARTS; total += slot_part(bytes[i++]))
        offsets[i] = total;
    return total;
}

static void run_block(const void *state, int64_t task, void *slot) {
    const launch *l = state;
    const conv_problem *p = l->problem;
    block b = block_of(l, task);
    int64_t pixels = box_size(&b.pixels), offsets[SLOT_PARTS];
    void *part[SLOT_PARTS];
    lay_out_slot(p, &b.window, pixels, offsets);
    for (int i = 0; i < SLOT_PARTS; i++)
        part[i] = (char *)slot + offsets[i];

    const finish_kernels *finishing = SIMD_PICK(finish_kernels, l->machine);
    ending n = {.out.block = {.y.at = part[Y_ROWS], .residual.at = part[RESIDUAL_ROWS]}};
    aim_int8_output(&n.out, l, b.channels);
    list_outputs(&n.out.block, 0, p, &b.pixels, (range){0, pixels});
    finishing->start(&n, part[ENDING]);
    stage_block(l, &b, part[STAGED], part[COLUMNS]);
    list_terms(p, &b.window, part[TERMS]);
    list_corners(p, &b, part[CORNERS]);

    lanes_strip strip = {part[STAGED],  weights_for(l, &b, n.out.w_zero, part[WEIGHTS]),
                         part[CORNERS], part[TERMS],
                         terms_of(p),   inputs_per_term(p->channels) == 2};
    for (int64_t i = 0; i < pixels; i += STRIP_ROWS, strip.at += STRIP_ROWS) {
        strip_sums sums = {part[SUMS], b.window.stride, min64(pixels - i, STRIP_ROWS),
                           b.channels.count};
        SIMD_PICK(lanes_kernels, l->machine)->multiply(&strip, &sums);
        finishing->finish(&n, i, &sums, NULL);
    }
}

static ops_status run_lanes(const launch *l) {
    parallel_run(l, l->config->tasks, run_block, l);
    return OPS_OK;
}

static const char *refuse(const request *r) {
    const conv_problem *p = r->problem;
    double smallest_window = 1;
    for (int axis = 0; axis < AXES; axis++)
        smallest_window *= (double)input_span(&p->axis[axis], 1);
    if (p->empty_sum)
        return "the sums are empty";
    if (p->groups == 1 || p->channels > MOST_INPUTS)
        return "it needs several groups, each of at most 8 inputs";
    if (terms_of(p) > MOST_EXACT_TERMS)
        return "sums of more than 258 terms would not be exact in f32";
    return smallest_window > MAX_SLOT_BYTES ? "the dilated filter is too large to stage" : NULL;
}

static void offer_block(const request *r, offers *to, config c) {
    const conv_problem *p = r->problem;
    const machine *m = r->machine;
    const int64_t outputs[AXES] = {1, c.knob[KNOB_ROWS], c.knob[KNOB_COLUMNS]};
    int64_t channels = min64(c.knob[KNOB_CHANNELS], all_filters(p));
    int64_t pixels = outputs[HEIGHT] * outputs[WIDTH], offsets[SLOT_PARTS], counts[5];
    double inputs = 1;
    for (int axis = 0; axis < AXES; axis++) {
        conv_axis a = over_spread_pixels(p, axis);
        inputs *= (double)input_span(&a, outputs[axis]);
    }
    if (inputs > MAX_SLOT_BYTES) /* before any size can overflow */
        return;
    window w = window_of(m, p, outputs, channels);
    c.slot_bytes = lay_out_slot(p, &w, pixels, offsets);
    if (c.slot_bytes > MAX_SLOT_BYTES)
        return;

    double vectors = (double)ceil_div(channels, m->lanes),
           spilled = c.slot_bytes > L1_BYTES ? 1.5 : 0;
    double staging =
        stages_vectors(p->x.channel, p->channels, p->filters, m->lanes) ? 1.5 : 2 * m->lanes;
    double cycles =
        1200 + inputs * (6 + vectors * (double)terms_per_tap(p) * (staging + spilled)) +
        (double)round_up(pixels, STRIP_ROWS) * (15 + vectors * (1.5 + 0.6 * (double)terms_of(p))) +
        (double)pixels * ending_cycles(m, &p->epilogue, has_contiguous_channels(p), channels);
    int64_t tasks = count_blocks(p, c.knob, counts);
    double filled = (double)(p->batch * conv_pixels(p)) * (double)all_filters(p) /
                    (double)(pixels * channels) / (double)tasks;
    schedule(&c, m, tasks, cycles * (1 + filled) / 2);
    offer(to, &c);
}

/* The size of the fewest even parts of at most `most`. */
static int64_t even_part(int64_t total, int64_t most) {
    return ceil_div(total, ceil_div(total, most));
}

static void propose(const request *r, offers *to) {
    static const int64_t shapes[][2] = {{1, 6}, {4, 8}, {8, 14}, {14, 14}, {14, 56}};
    const conv_problem *p = r->problem;
    int64_t narrowest = padded_columns(r->machine, 1);
    for (int64_t channels = narrowest; channels <= 8 * narrowest; channels *= 2) {
        config c = {.format.layout = &lane_weights, .knob[KNOB_CHANNELS] = channels};
        for (int i = 0; i < COUNT_OF(shapes); i++) {
            int64_t rows = even_part(p->axis[HEIGHT].out, shapes[i][0]);
            /* A low image makes up for its rows with columns. */
            int64_t columns = even_part(p->axis[WIDTH].out, shapes[i][1] * (shapes[i][0] / rows));
            if (rows == c.knob[KNOB_ROWS] && columns == c.knob[KNOB_COLUMNS])
                continue;
            c.knob[KNOB_ROWS] = rows, c.knob[KNOB_COLUMNS] = columns;
            offer_block(r, to, c);
        }
        if (channels >= all_filters(p))
            break;
    }
}

const solver conv_int8_lanes = {"conv.int8_lanes", refuse, propose, run_lanes};
