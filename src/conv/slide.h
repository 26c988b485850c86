/* The CPU kernel for convolutions whose groups fit in a vector: each lane is one output channel. */
#ifndef OPS_CONV_SLIDE_H
#define OPS_CONV_SLIDE_H

#include "conv/cpu.h"

/* Output pixels that the kernel holds in registers. */
enum { SLIDE_PIXELS = 8 };

/* One row of output pixels, over a range of channels that are contiguous in x and y.
 *
 * The weights are [vector of channels][depth tap][height tap][input of the group][width tap][lane].
 */
typedef struct slide_row {
    view x;         /* from column 0 on; its `row` is the distance between pixels */
    const float *w; /* like x, at the first row of taps in use */
    struct {
        int64_t count, x_step, w_step;
    } taps[WIDTH]; /* the depth and height taps that lie within x */
    conv_axis width;
    int64_t w_tap, w_member, w_vector; /* to the next width tap in use, input and vector */
    int64_t channels;
    int group; /* inputs, and outputs, of a group: 1, or a divisor of the vector length */
    void *y;   /* of the epilogue's type: x's, or f32 */
    int64_t y_pixel;
    bias_and_clamp epilogue;
    bool is_far; /* x and y are in main memory */
} slide_row;

typedef struct slide_kernels {
    void (*slide)(const slide_row *row);
} slide_kernels;
SIMD_DECLARE(slide_kernels, slide_kernels);

/* Whether a filter's width has a kernel of its own, which loads each input only once. */
static inline bool slides_quickly(const conv_axis *width, int64_t group) {
    bool is_usual = width->taps == 3 || (group == 1 && (width->taps == 5 || width->taps == 7));
    bool is_phase = group == 1 && width->taps == 2 && width->stride == 1; /* of a transposed one */
    return width->dilation == 1 && width->stride <= 2 && (is_usual || is_phase);
}

#endif
