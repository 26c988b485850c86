#include "conv/cpu.h"

void list_pixels(const pixel_box *box, range pixels, const image_strides *strides, int64_t *at) {
    const progression *width = &box->axis[WIDTH];
    int64_t step = width->step * strides->axis[WIDTH];
    int64_t shape[] = {box->images.count, box->axis[DEPTH].count, box->axis[HEIGHT].count,
                       width->count};
    int64_t index[1 + AXES] = {0};
    if (pixels.first)
        unravel(pixels.first, 1 + AXES, shape, index);
    for (int64_t left = pixels.count; left > 0;) {
        int64_t offset = (box->images.first + index[0] * box->images.step) * strides->image;
        for (int axis = 0; axis < AXES; axis++)
            offset += (box->axis[axis].first + index[1 + axis] * box->axis[axis].step) *
                      strides->axis[axis];
        int64_t count = min64(left, width->count - index[AXES]);
        for (int64_t i = 0; i < count; i++, offset += step)
            at[i] = offset;
        at += count, left -= count;
        index[AXES] = 0;
        for (int axis = AXES - 1; axis >= 0 && ++index[axis] == shape[axis]; axis--)
            index[axis] = 0;
    }
}

static view from_channel(const launch *l, int operand, int64_t channel, int64_t stride) {
    return operand_view(l, operand, channel * stride, 0, stride);
}

void aim_at_channel(output_block *out, const launch *l, int64_t channel) {
    const conv_problem *p = l->problem;
    out->epilogue = &p->epilogue;
    aim_rows(&out->y, from_channel(l, PRODUCT_Y, channel, p->y.channel));
    aim_rows(&out->residual, from_channel(l, PRODUCT_RESIDUAL, channel, p->residual.channel));
    out->scale = from_channel(l, PRODUCT_SCALE, channel, p->scale_stride);
    out->bias = from_channel(l, PRODUCT_BIAS, channel, p->bias_stride);
}

void list_outputs(const output_block *out, int64_t row, const conv_problem *p, const pixel_box *box,
                  range pixels) {
    list_pixels(box, pixels, &p->y, out->y.at + row);
    if (p->epilogue.dtype[PRODUCT_RESIDUAL])
        list_pixels(box, pixels, &p->residual, out->residual.at + row);
}

bool contiguous_outputs(const conv_problem *p) {
    const ops_dtype *present = p->epilogue.dtype;
    return p->y.channel == 1 && (!present[PRODUCT_RESIDUAL] || p->residual.channel == 1) &&
           (!present[PRODUCT_BIAS] || p->bias_stride == 1);
}

bool is_bias_and_clamp(const conv_problem *p) {
    const epilogue *e = &p->epilogue;
    return contiguous_outputs(p) && epilogue_is_simple(e) && e->alpha == 1 && e->beta == 0 &&
           !e->dtype[PRODUCT_RESIDUAL] &&
           (!e->dtype[PRODUCT_BIAS] || e->dtype[PRODUCT_BIAS] == e->dtype[PRODUCT_Y]);
}

bias_and_clamp bias_and_clamp_of(const launch *l, int64_t channel) {
    const conv_problem *p = l->problem;
    if (!is_bias_and_clamp(p))
        return BARE_SUMS;
    return (bias_and_clamp){p->epilogue.dtype[PRODUCT_Y],
                            from_channel(l, PRODUCT_BIAS, channel, 1).data, p->epilogue.act.low,
                            p->epilogue.act.high};
}

product_shape conv_shape(const conv_problem *p) {
    const conv_axis *width = &p->axis[WIDTH];
    double spread = 1;
    for (int axis = 0; axis < AXES; axis++)
        spread *= (double)min64(p->axis[axis].stride, p->axis[axis].taps);
    bool rows_join = p->x.axis[WIDTH] * width->dilation == p->channels * p->x.channel &&
                     (!p->transposed || width->taps == 1);
    return (product_shape){
        .m = p->batch * conv_pixels(p),
        .n = p->filters,
        .k = p->empty_sum ? 0 : conv_taps(p) * p->channels,
        .count = p->groups,
        .runs = conv_taps(p) / (rows_join ? width->taps : 1),
        .a_step = p->x.channel,
        .a_row = p->x.axis[WIDTH] * width->stride,
        .a_reuse = (double)conv_taps(p) / spread,
        .work = 1,
        .regions = 1,
        .b_row = p->w.channel,
        .b_col = p->w.filter,
        .narrow_a = p->epilogue.dtype[PRODUCT_X] != OPS_F32,
        .epilogue = &p->epilogue,
        .contiguous_y = contiguous_outputs(p),
    };
}

void propose_products(const request *r, offers *to, const product_shape *shape) {
    product_propose(r, to, shape, &(config){.format.layout = &conv_panels});
    if (r->constant_weights)
        return;
    product_shape by_tap = *shape; /* plain weights may keep taps from joining */
    by_tap.runs = conv_taps(r->problem);
    product_propose(r, to, &by_tap, &(config){.knob[KNOB_B_SOURCE] = B_PACK_NOW});
}

conv_task conv_task_of(const launch *l, int64_t task) {
    const conv_problem *p = l->problem;
    conv_task t = {.group = task % p->groups}; /* neighbouring groups share cache lines */
    product_part(l, p->batch * conv_pixels(p), p->filters, task / p->groups, &t.pixels, &t.filters);
    return t;
}

void start_conv_product(product *pr, const launch *l, const conv_task *task, int64_t rows,
                        void *slot) {
    const conv_problem *p = l->problem;
    product_start(pr, l, rows, task->filters.count, slot);
    aim_at_channel(&pr->out, l, task->group * p->filters + task->filters.first);
    if (p->empty_sum) {
        product_sum_nothing(pr);
        return;
    }
    aim_rows(&pr->a, from_channel(l, PRODUCT_X, task->group * p->channels, p->x.channel));
    if (l->config->format.layout) {
        int64_t width = (int64_t)l->config->format.variant * l->machine->lanes;
        int64_t depth = conv_taps(p) * p->channels;
        int64_t first = task->group * round_up(p->filters, width) + task->filters.first;
        pr->b = (view){(float *)l->data[PRODUCT_W] + first * depth, OPS_F32, width, width * depth};
    } else {
        pr->b =
            operand_view(l, PRODUCT_W, task->group * p->w.group + task->filters.first * p->w.filter,
                         p->w.channel, p->w.filter);
    }
}

void add_taps(product *pr, const launch *l, const tap_span spans[AXES]) {
    const conv_problem *p = l->problem;
    int64_t b_step[AXES], packed_step = p->channels * pr->b.row;
    for (int axis = WIDTH; axis >= DEPTH; packed_step *= p->axis[axis--].taps)
        b_step[axis] = l->config->format.layout ? packed_step : p->w.axis[axis];

    int64_t i[AXES];
    for (i[DEPTH] = 0; i[DEPTH] < spans[DEPTH].taps.count; i[DEPTH]++)
        for (i[HEIGHT] = 0; i[HEIGHT] < spans[HEIGHT].taps.count; i[HEIGHT]++)
            for (i[WIDTH] = 0; i[WIDTH] < spans[WIDTH].taps.count; i[WIDTH]++) {
                run tap = {0, 0, p->channels};
                for (int axis = 0; axis < AXES; axis++) {
                    tap.a_offset += i[axis] * spans[axis].a_step;
                    tap.b_offset += position_at(spans[axis].taps, i[axis]) * b_step[axis];
                }
                product_add(pr, tap);
            }
}

static ops_status check_types(const void *untyped) {
    const ops_conv_args *args = untyped;
    return check_all_f32(&EPILOGUE_ARGS(args), args->x, args->w);
}

static const solver *const solvers[] = {&conv_depthwise, &conv_grouped, &conv_winograd,
                                        &conv_pointwise, &conv_staged,  &conv_rows,
                                        &conv_direct,    NULL};
const solver_list conv_cpu_solvers = {check_types, solvers};
