/* A convolution is one product. A transposed one is a product for each phase: the outputs that are
 * alike modulo the stride meet the same taps, and form a convolution of stride 1.
 *
 *     stride 2, taps a b c:    y[2 j]     = c x[j - 1] + a x[j]
 *                              y[2 j + 1] =              b x[j]
 */
#include "conv/cuda/lowering.h"

enum { PACKED_RANK = 3 + AXES };

/* Packed weights are [group][filter][tap][channel], with aligned rows. */
static int64_t plan_packing(const conv_problem *c, aligning_copy *copy) {
    const conv_axis *a = c->axis;
    const filter_strides *w = &c->w;
    *copy = (aligning_copy){
        dtypes[c->epilogue.dtype[PRODUCT_W]].bytes,
        PACKED_RANK,
        {c->groups, c->filters, a[DEPTH].taps, a[HEIGHT].taps, a[WIDTH].taps, c->channels},
        {w->group, w->filter, w->axis[DEPTH], w->axis[HEIGHT], w->axis[WIDTH], w->channel},
        .on_lines = true};
    return lay_out_copy(copy);
}

static size_t packed_bytes(const machine *m, const void *problem, const ops_tensor *w,
                           int variant) {
    (void)m, (void)w, (void)variant;
    return (size_t)plan_packing(problem, &(aligning_copy){0});
}

static ops_status pack(const launch *l, const ops_tensor *w, int variant, void *packed) {
    (void)variant;
    aligning_copy copy;
    plan_packing(l->problem, &copy);
    return run_aligning_copy(l, &copy, w->data, packed);
}

static const weight_layout aligned_filters = {"aligned filters", packed_bytes, pack,
                                              COPY_SECONDS_PER_BYTE};

static filter_strides weight_strides(const conv_problem *c, bool packed) {
    if (!packed)
        return c->w;
    aligning_copy copy;
    plan_packing(c, &copy);
    return (filter_strides){copy.to[0], copy.to[1], 1, {copy.to[2], copy.to[3], copy.to[4]}};
}

static int64_t count_phases(const conv_problem *c, int axis) {
    return c->transposed ? min64(c->axis[axis].stride, c->axis[axis].out) : 1;
}

static int64_t parts(const void *problem) {
    return count_phases(problem, DEPTH) * count_phases(problem, HEIGHT) *
           count_phases(problem, WIDTH);
}

/* A window along one axis, and which taps and outputs of the problem it stands for. */
typedef struct axis_part {
    window_axis window;
    int64_t first_tap, tap_step, first_out, out_step;
} axis_part;

static int64_t gcd(int64_t a, int64_t b) {
    while (b) {
        int64_t rest = a % b;
        a = b, b = rest;
    }
    return a;
}

static axis_part find_phase(const conv_axis *a, int64_t phase) {
    int64_t common = gcd(a->stride, a->dilation), period = a->stride / common, last = a->taps - 1;
    while (last >= 0 && (phase + a->pad - last * a->dilation) % a->stride != 0)
        last--;
    window_axis w = {a->in, ceil_div(a->out - phase, a->stride), 0, 1, a->dilation / common, 0};
    if (last >= 0) {
        w.taps = last / period + 1;
        w.pad = (last * a->dilation - phase - a->pad) / a->stride;
    }
    return (axis_part){w, max64(last, 0), -period, phase, a->stride};
}

/* Rows get one stride if the pixels allow it. `sizes` are those of `pixel`. */
static void simplify_rows(gpu_matrix *a, const int64_t *sizes) {
    int64_t stride = 0, rows = 1;
    for (int i = 0; i <= IMAGE_AXIS; i++) {
        int axis = i < WINDOW_AXES ? WINDOW_AXES - 1 - i : IMAGE_AXIS;
        stride = rows == 1 && sizes[axis] > 1 ? a->pixel[axis] : stride;
        if (sizes[axis] > 1 && (a->pixel[axis] % rows != 0 || a->pixel[axis] / rows != stride))
            return;
        rows *= sizes[axis];
    }
    *a = (gpu_matrix){.start = a->start, .row = stride, .col = a->col, .batch = {a->batch[0]}};
}

static gpu_matrix image_matrix(const conv_problem *c, const image_strides *s, int64_t channels) {
    return (gpu_matrix){.col = channels == 1 ? 1 : s->channel,
                        .batch = {c->groups > 1 ? channels * s->channel : 0},
                        .pixel = {s->axis[DEPTH], s->axis[HEIGHT], s->axis[WIDTH], s->image},
                        .by_pixel = true};
}

static gpu_matrix channel_vector(const conv_problem *c, int64_t stride) {
    return (gpu_matrix){.col = stride, .batch = {c->filters * stride}};
}

static void lower_axis(const conv_axis *a, const axis_part *part, int axis, int64_t tap_stride,
                       gpu_product *p) {
    window_axis *w = &p->window[axis];
    *w = part->window;
    w->stride = w->out > 1 ? w->stride : 1;
    p->m *= w->out;
    p->operand[PRODUCT_W].start += part->first_tap * tap_stride;
    p->operand[PRODUCT_W].pixel[axis] = w->taps > 1 ? part->tap_step * tap_stride : 0;
    for (int i = PRODUCT_RESIDUAL; i <= PRODUCT_Y; i++) {
        gpu_matrix *image = &p->operand[i];
        image->start += part->first_out * image->pixel[axis];
        image->pixel[axis] *= part->out_step < a->out ? part->out_step : 0;
    }
}

static bool has_dense_planes(const conv_problem *c, const image_strides *s) {
    int64_t dense = 1;
    for (int axis = AXES - 1; axis >= 0; dense *= c->axis[axis--].out)
        if (c->axis[axis].out > 1 && s->axis[axis] != dense)
            return false;
    return s->channel >= dense;
}

/* With the channels first, each image of a pointwise convolution is a matrix by itself. Tiles then
 * end with the image, which wastes too much of them on a small one. */
static bool has_matrix_images(const conv_problem *c, const gpu_product *p) {
    enum { FEWEST_PIXELS = 192 };
    const int64_t pixels = conv_pixels(c);
    return c->batch > 1 && c->groups == 1 && p->epilogue.form == FORM_FLOAT && c->filters > 1 &&
           has_dense_planes(c, &c->x) && has_dense_planes(c, &c->y) && pixels >= FEWEST_PIXELS &&
           pixels % chunk_elements(p) == 0;
}

static void batch_images(gpu_product *p) {
    p->m /= p->images;
    p->batch_axes = 1, p->batches = p->batch_shape[0] = p->images, p->images = 1;
    for (int i = 0; i < QUANTIZED_OPERANDS; i++)
        p->operand[i].batch[0] = p->operand[i].by_pixel ? p->operand[i].pixel[IMAGE_AXIS] : 0;
}

static void lower(const void *problem, bool packed, int64_t index, gpu_product *p) {
    const conv_problem *c = problem;
    filter_strides w = weight_strides(c, packed);
    *p = (gpu_product){c->batch,
                       c->filters,
                       c->empty_sum ? 0 : c->channels,
                       c->groups,
                       {c->groups},
                       .batch_axes = c->groups > 1,
                       .images = c->batch,
                       .epilogue = c->epilogue,
                       .splits = 1};
    p->operand[PRODUCT_X] = image_matrix(c, &c->x, c->channels);
    p->operand[PRODUCT_W] = (gpu_matrix){.row = c->filters > 1 ? w.filter : 0,
                                         .col = c->channels > 1 ? w.channel : 1,
                                         .batch = {w.group}};
    p->operand[PRODUCT_SCALE] = channel_vector(c, c->scale_stride);
    p->operand[PRODUCT_BIAS] = channel_vector(c, c->bias_stride);
    p->operand[PRODUCT_W_ZERO] = channel_vector(c, c->w_zero_stride);
    p->operand[PRODUCT_RESIDUAL] = image_matrix(c, &c->residual, c->filters);
    p->operand[PRODUCT_Y] = image_matrix(c, &c->y, c->filters);

    int64_t sizes[IMAGE_AXIS + 1];
    bool pointwise = true;
    for (int axis = 0; axis < AXES; index /= count_phases(c, axis++)) {
        const conv_axis *a = &c->axis[axis];
        axis_part part = {{a->in, a->out, a->taps, a->stride, a->dilation, a->pad}, 0, 1, 0, 1};
        if (c->transposed)
            part = find_phase(a, index % count_phases(c, axis));
        lower_axis(a, &part, axis, w.axis[axis], p);
        const window_axis *own = &p->window[axis];
        sizes[axis] = own->out;
        pointwise &= own->taps == 1 && own->stride == 1 && own->pad == 0 && own->in == own->out;
    }
    /* The phases share one aligned copy of x, so they must all describe it alike. */
    pointwise &= parts(c) == 1;
    if (pointwise && has_matrix_images(c, p))
        batch_images(p);
    sizes[IMAGE_AXIS] = p->images;
    if (pointwise)
        simplify_rows(&p->operand[PRODUCT_X], sizes);
    simplify_rows(&p->operand[PRODUCT_RESIDUAL], sizes);
    simplify_rows(&p->operand[PRODUCT_Y], sizes);
}

const gpu_lowering conv_lowering = {parts, lower, &aligned_filters};
