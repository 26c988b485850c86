/* What convolution's CPU solvers share. */
#ifndef OPS_CONV_CPU_H
#define OPS_CONV_CPU_H

#include "conv/conv.h"
#include "gemm/product.h"

/* Evenly spaced positions along one axis. */
typedef struct progression {
    int64_t first, step, count;
} progression;

/* Output pixels in row-major order: images, then the spatial axes. */
typedef struct pixel_box {
    progression images, axis[AXES];
} pixel_box;

static inline int64_t box_size(const pixel_box *box) {
    return box->images.count * box->axis[DEPTH].count * box->axis[HEIGHT].count *
           box->axis[WIDTH].count;
}

/* Writes the offsets of a range of the box's pixels in a tensor with these strides. */
void list_pixels(const pixel_box *box, range pixels, const image_strides *strides, int64_t *at);

/* Points `out` at the output channels from `channel` on, and leaves its lists of rows alone. */
void aim_at_channel(output_block *out, const launch *l, int64_t channel);

/* Fills the lists of rows of `out` with a range of the box's pixels, from row `row` on. */
void list_outputs(const output_block *out, int64_t row, const conv_problem *p, const pixel_box *box,
                  range pixels);

/* Whether y and the epilogue's operands have contiguous channels. */
bool contiguous_outputs(const conv_problem *p);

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

/* Where a tap's weights start, counted from the product's `b`. */
int64_t tap_offset(const launch *l, const product *pr, const int64_t tap[AXES]);

/* Each group as a matrix of (tap, channel) x filter, in panels; the variant is their width. */
extern const weight_layout conv_panels;

extern const solver conv_depthwise, conv_grouped, conv_winograd, conv_pointwise, conv_first_layer,
    conv_direct;

#endif
