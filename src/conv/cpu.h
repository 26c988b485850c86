/* What convolution's CPU solvers share. */
#ifndef OPS_CONV_CPU_H
#define OPS_CONV_CPU_H

#include "conv/conv.h"
#include "gemm/product.h"

#include <math.h>

/* Evenly spaced positions along one axis. */
typedef struct progression {
    int64_t first, step, count;
} progression;

static inline int64_t position_at(progression positions, int64_t index) {
    return positions.first + index * positions.step;
}

/* Output pixels in row-major order: images, then the spatial axes. */
typedef struct pixel_box {
    progression images, axis[AXES];
} pixel_box;

static inline int64_t box_size(const pixel_box *box) {
    return box->images.count * box->axis[DEPTH].count * box->axis[HEIGHT].count *
           box->axis[WIDTH].count;
}

static inline pixel_box all_outputs(const conv_problem *p) {
    return (pixel_box){
        {0, 1, p->batch},
        {{0, 1, p->axis[DEPTH].out}, {0, 1, p->axis[HEIGHT].out}, {0, 1, p->axis[WIDTH].out}}};
}

/* The inputs that `outputs` neighbouring outputs read, from the first to the last. */
static inline int64_t input_span(const conv_axis *a, int64_t outputs) {
    return (outputs - 1) * a->stride + (a->taps - 1) * a->dilation + 1;
}

/* A transposed convolution is a plain one over spread pixels, with the filter flipped. */
static inline conv_axis plain_axis(const conv_problem *p, int axis) {
    conv_axis a = p->axis[axis];
    if (p->transposed)
        a.stride = 1, a.pad = (a.taps - 1) * a.dilation - a.pad;
    return a;
}

/* Writes the offsets of a range of the box's pixels in a tensor with these strides. */
void list_pixels(const pixel_box *box, range pixels, const image_strides *strides, int64_t *at);

/* An operand from an element on, as a view with these strides. */
static inline view operand_view(const launch *l, int operand, int64_t offset, int64_t row,
                                int64_t col) {
    const conv_problem *p = l->problem;
    return view_from((view){l->data[operand], p->epilogue.dtype[operand], row, col}, offset);
}

/* Plain weights as a matrix of channel x filter. */
static inline view filters_of(const conv_problem *p, const ops_tensor *w) {
    return (view){w->data, w->dtype, p->w.channel, p->w.filter};
}

/* Points `out` at the output channels from `channel` on, and leaves its lists of rows alone. */
void aim_at_channel(output_block *out, const launch *l, int64_t channel);

/* Fills the lists of rows of `out` with a range of the box's pixels, from row `row` on. */
void list_outputs(const output_block *out, int64_t row, const conv_problem *p, const pixel_box *box,
                  range pixels);

/* Whether y and the epilogue's operands have contiguous channels. */
bool contiguous_outputs(const conv_problem *p);

/* The epilogue as the depthwise and Winograd kernels apply it in registers. */
typedef struct bias_and_clamp {
    ops_dtype dtype;  /* of the bias, and of what the kernel stores */
    const void *bias; /* or null */
    float low, high;
} bias_and_clamp;

#define BARE_SUMS ((bias_and_clamp){OPS_F32, NULL, -INFINITY, INFINITY})

/* Whether that is the whole epilogue, and y's channels are contiguous. */
bool is_bias_and_clamp(const conv_problem *p);

/* If so, that epilogue from an output channel on; otherwise BARE_SUMS. */
bias_and_clamp bias_and_clamp_of(const launch *l, int64_t channel);

/* The problem as one product for each group, before any saving on padding. */
product_shape conv_shape(const conv_problem *p);

/* Offers the blockings of a shape with the weights in conv_panels and, unless they are constant,
 * as they lie. */
void propose_products(const request *r, offers *to, const product_shape *shape);

/* A task of a solver made of products: a group, some of its filters, and a range of pixels. */
typedef struct conv_task {
    int64_t group;
    range pixels, filters;
} conv_task;
conv_task conv_task_of(const launch *l, int64_t task);

/* Starts the task's product over `rows` pixels, with its weights and output channels set. */
void start_conv_product(product *pr, const launch *l, const conv_task *task, int64_t rows,
                        void *slot);

/* The taps that a product uses along one axis, and the distance in A from each to the next. */
typedef struct tap_span {
    progression taps;
    int64_t a_step;
} tap_span;

/* Adds a run of all the channels for each tap. */
void add_taps(product *pr, const launch *l, const tap_span spans[AXES]);

/* Each group as a matrix of (tap, channel) x filter, in panels; the variant is their width. */
extern const weight_layout conv_panels;

/* For depthwise layers, one such matrix of all the filters in panels of one vector, with a
 * transposed filter flipped. */
extern const weight_layout conv_lanes;

extern const solver conv_rows, conv_depthwise, conv_grouped, conv_winograd, conv_pointwise,
    conv_staged, conv_direct;

#endif
