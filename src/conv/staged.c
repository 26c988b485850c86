/* Products over a padded, channels-last f32 copy of a few rows of x. Each row of the filter is then
 * one run, and there are no edge regions. That pays for first layers, whose 7x7x3 filter is 7 runs
 * of 21, for images that are channels first or not f32, and for small ones that are mostly edge. */
#include "conv/stage.h"
#include "core/parallel.h"

enum { FEW_CHANNELS = 8, FEW_PIXELS = 64, MAX_WINDOW = 1 << 20 /* elements */ };

static const char *refuse(const request *r) {
    const conv_problem *p = r->problem;
    if (r->reproducible)
        return "reproducible math needs the direct solver's order";
    if (p->transposed || p->empty_sum || conv_taps(p) == 1)
        return "it takes a filter of several taps that is not transposed";
    if (p->x.channel == 1 && p->channels > FEW_CHANNELS &&
        p->epilogue.dtype[PRODUCT_X] == OPS_F32 && conv_pixels(p) > FEW_PIXELS)
        return "x has many pixels, of many channels that are already contiguous f32";
    double smallest_window = (double)p->channels;
    for (const conv_axis *a = p->axis; a < p->axis + AXES; a++)
        smallest_window *= (double)input_span(a, min64(a->out, 2));
    return smallest_window > MAX_WINDOW ? "the filter spans too much of x to copy" : NULL;
}

/* A task's pixels go in pieces: a part of one row, or whole rows of one plane. */
static pixel_box next_piece(const conv_problem *p, range pixels) {
    int64_t shape[] = {p->batch, p->axis[DEPTH].out, p->axis[HEIGHT].out, p->axis[WIDTH].out};
    int64_t at[1 + AXES], width = shape[3];
    unravel(pixels.first, 1 + AXES, shape, at);
    int64_t rows = at[3] ? 1 : clamp64(pixels.count / width, 1, shape[2] - at[2]);
    return (pixel_box){
        {at[0], 1, 1},
        {{at[1], 1, 1}, {at[2], 1, rows}, {at[3], 1, min64(pixels.count, width - at[3])}}};
}

static window window_for(const conv_problem *p, const pixel_box *piece, int64_t group) {
    window w = {piece->images.first, {{0}}, {group * p->channels, p->channels}, 1, p->channels};
    for (int axis = 0; axis < AXES; axis++) {
        const conv_axis *a = &p->axis[axis];
        w.axis[axis] = (progression){piece->axis[axis].first * a->stride - a->pad, 1,
                                     input_span(a, piece->axis[axis].count)};
    }
    return w;
}

/* No piece of a task is larger than the one that starts an image. */
static double largest_window(const conv_problem *p, int64_t pixels) {
    pixel_box piece = next_piece(p, (range){0, pixels});
    window w = window_for(p, &piece, 0);
    return (double)w.axis[DEPTH].count * (double)w.axis[HEIGHT].count *
           (double)w.axis[WIDTH].count * (double)p->channels;
}

static bool add_staging(const request *r, int64_t rows, int64_t cols, product_extra *extra) {
    const conv_problem *p = r->problem;
    double elements = largest_window(p, rows);
    double pieces = 1 + (double)rows / (double)conv_pixels(p) + (p->axis[HEIGHT].out > 1 ? 1.5 : 0);
    extra->slot_bytes = slot_part((int64_t)elements * 4);
    extra->cycles =
        (elements + (pieces - 1) * largest_window(p, min64(rows, p->axis[WIDTH].out) / 2 + 1)) *
            stage_cycles(r->machine, p, p->channels) +
        pieces * (1200 + 0.03 * (double)(cols * conv_taps(p) * p->channels));
    return elements <= MAX_WINDOW;
}

static void propose(const request *r, offers *to) {
    const conv_problem *p = r->problem;
    product_shape shape = conv_shape(p);
    shape.a_step = 1, shape.a_row = p->channels, shape.narrow_a = false;
    shape.runs = conv_taps(p) / (p->axis[WIDTH].dilation == 1 ? p->axis[WIDTH].taps : 1);
    shape.extra = add_staging;
    propose_products(r, to, &shape);
}

static void run_piece(const launch *l, const conv_task *t, const pixel_box *piece, char *slot) {
    const conv_problem *p = l->problem;
    window w = window_for(p, piece, t->group);
    image_strides strides = window_strides(&w);
    float *staged = take_from_slot(&slot, w.axis[DEPTH].count * strides.axis[DEPTH] * 4);
    stage_window(l, &w, staged);

    pixel_box inputs = {.images = {0, 1, 1}};
    for (int axis = 0; axis < AXES; axis++)
        inputs.axis[axis] = (progression){0, p->axis[axis].stride, piece->axis[axis].count};
    range all = {0, box_size(piece)};
    product pr;
    start_conv_product(&pr, l, t, all.count, slot);
    aim_rows(&pr.a, float_view(staged, 0));
    list_outputs(&pr.out, 0, p, piece, all);
    list_pixels(&inputs, all, &strides, pr.a.at);

    tap_span spans[AXES];
    for (int axis = 0; axis < AXES; axis++)
        spans[axis] =
            (tap_span){{0, 1, p->axis[axis].taps}, p->axis[axis].dilation * strides.axis[axis]};
    add_taps(&pr, l, spans);
    product_finish(&pr);
}

static void run_task(const void *state, int64_t task, void *slot) {
    const launch *l = state;
    conv_task t = conv_task_of(l, task);
    for (range left = t.pixels; left.count > 0;) {
        pixel_box piece = next_piece(l->problem, left);
        run_piece(l, &t, &piece, slot);
        left.first += box_size(&piece), left.count -= box_size(&piece);
    }
}

static ops_status run_staged(const launch *l) {
    parallel_run(l, l->config->tasks, run_task, l);
    return OPS_OK;
}

const solver conv_staged = {"conv.staged", refuse, propose, run_staged};
