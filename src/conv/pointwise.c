/* A 1x1 convolution without padding: one GEMM whose rows are the pixels, or for channels-first
 * images, one for each image whose rows are the filters. */
#include "conv/cpu.h"
#include "core/parallel.h"

enum { KNOB_BY_PLANES = KNOB_OWN };

static const char *refuse(const request *r) {
    const conv_problem *p = r->problem;
    if (conv_taps(p) != 1 || p->transposed || p->empty_sum)
        return "it takes a 1x1 filter that is not transposed";
    for (const conv_axis *a = p->axis; a < p->axis + AXES; a++)
        if (a->pad != 0 || input_span(a, a->out) > a->in)
            return "it takes no padding";
    return NULL;
}

static bool has_dense_planes(const conv_problem *p, const image_strides *strides) {
    int64_t step = 1;
    for (int axis = WIDTH; axis >= DEPTH; step *= p->axis[axis--].out)
        if (p->axis[axis].out > 1 && (strides->axis[axis] != step || p->axis[axis].stride != 1))
            return false;
    return true;
}

static void propose_by_planes(const request *r, offers *to) {
    const conv_problem *p = r->problem;
    /* With a whole panel either way, both forms pack the weights alike. */
    int64_t widest = MAX_TILE_VECTORS(r->machine->registers) * r->machine->lanes;
    if (min64(p->filters, conv_pixels(p)) < widest || !has_dense_planes(p, &p->x) ||
        !has_dense_planes(p, &p->y) ||
        (p->epilogue.dtype[PRODUCT_RESIDUAL] && !has_dense_planes(p, &p->residual)))
        return;
    product_shape shape = conv_shape(p);
    shape.m = p->filters, shape.n = conv_pixels(p), shape.count *= p->batch;
    shape.a_step = r->constant_weights ? widest : p->w.channel;
    shape.a_row = r->constant_weights ? 1 : p->w.filter;
    shape.b_row = p->x.channel, shape.b_col = 1;
    shape.narrow_a = !r->constant_weights && p->epilogue.dtype[PRODUCT_W] != OPS_F32;
    shape.contiguous_y = true;
    product_propose(r, to, &shape,
                    &(config){.knob = {[KNOB_B_SOURCE] = B_PACK_NOW, [KNOB_BY_PLANES] = 1},
                              .format.layout = r->constant_weights ? &conv_panels : NULL});
}

static void propose(const request *r, offers *to) {
    product_shape shape = conv_shape(r->problem);
    propose_products(r, to, &shape);
    propose_by_planes(r, to);
}

static void run_task(const void *state, int64_t task, void *slot) {
    const launch *l = state;
    const conv_problem *p = l->problem;
    conv_task t = conv_task_of(l, task);
    pixel_box outputs = all_outputs(p), inputs = outputs;
    for (int axis = 0; axis < AXES; axis++)
        inputs.axis[axis].step = p->axis[axis].stride;

    product pr;
    start_conv_product(&pr, l, &t, t.pixels.count, slot);
    list_outputs(&pr.out, 0, p, &outputs, t.pixels);
    list_pixels(&inputs, t.pixels, &p->x, pr.a.at);
    product_add(&pr, (run){0, 0, p->channels});
    product_finish(&pr);
}

/* Turns the channels of a list into its rows, and a range of one image's pixels into its columns.
 */
static void list_planes(row_view *list, int64_t start, int64_t planes) {
    if (!list->data)
        return;
    for (int64_t i = 0; i < planes; i++)
        list->at[i] = start + i * list->col;
    list->col = 1;
}

static void run_planes(const void *state, int64_t task, void *slot) {
    const launch *l = state;
    const conv_problem *p = l->problem;
    int64_t parts = l->config->knob[KNOB_ROW_PARTS] * l->config->knob[KNOB_COL_PARTS];
    int64_t group = task / parts % p->groups, image = task / parts / p->groups;
    range filters, pixels;
    product_part(l, p->filters, conv_pixels(p), task % parts, &filters, &pixels);

    product pr;
    product_start(&pr, l, filters.count, pixels.count, slot);
    aim_at_channel(&pr.out, l, group * p->filters + filters.first);
    list_planes(&pr.out.y, image * p->y.image + pixels.first, filters.count);
    list_planes(&pr.out.residual, image * p->residual.image + pixels.first, filters.count);
    pr.out.scale = view_transposed(pr.out.scale), pr.out.bias = view_transposed(pr.out.bias);

    int64_t width = (int64_t)l->config->format.variant * l->machine->lanes; /* 0 if plain */
    aim_rows(&pr.a, width ? (view){l->data[PRODUCT_W], OPS_F32, 0, width}
                          : operand_view(l, PRODUCT_W, 0, 0, p->w.channel));
    for (int64_t i = 0, f = filters.first; i < filters.count; i++, f++)
        pr.a.at[i] =
            width ? (group * round_up(p->filters, width) + f - f % width) * p->channels + f % width
                  : group * p->w.group + f * p->w.filter;
    int64_t x_start = image * p->x.image + group * p->channels * p->x.channel + pixels.first;
    pr.b = operand_view(l, PRODUCT_X, x_start, p->x.channel, 1);
    product_add(&pr, (run){0, 0, p->channels});
    product_finish(&pr);
}

static ops_status run_pointwise(const launch *l) {
    parallel_run(l, l->config->tasks, l->config->knob[KNOB_BY_PLANES] ? run_planes : run_task, l);
    return OPS_OK;
}

const solver conv_pointwise = {"conv.pointwise", refuse, propose, run_pointwise};
