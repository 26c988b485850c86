/* A piece is one element of y. */
#include "ref/epilogue.h"

#include <math.h>

/* Winograd's transforms mix the inputs of outputs up to this far apart, and magnify rounding errors
 * by up to this factor. See docs/numerics.md. */
enum { WINOGRAD_REACH = 3, WINOGRAD_GROWTH = 24 };

/* The filter and the image behind one element of y. */
typedef struct window {
    const ops_conv_args *conv;
    int axes;
    const int64_t *output; /* spatial index */
    int64_t x_start, w_start;
    int64_t channels, w_channel_stride;
} window;

static window window_of(const ops_conv_args *conv, const int64_t *index) {
    const ops_tensor *x = conv->x, *w = conv->w;
    int64_t channels = x->shape[1] / conv->groups, filters = conv->y->shape[1] / conv->groups;
    int64_t group = index[1] / filters;
    return (window){
        .conv = conv,
        .axes = x->rank - 2,
        .output = index + 2,
        .x_start = index[0] * stride_of(x, 0) + group * channels * stride_of(x, 1),
        .w_start = conv->transposed
                       ? group * channels * stride_of(w, 0) + index[1] % filters * stride_of(w, 1)
                       : index[1] * stride_of(w, 0),
        .channels = conv->alpha == 0 ? 0 : channels,
        .w_channel_stride = stride_of(w, conv->transposed ? 0 : 1),
    };
}

/* Finds the pixel that a tap meets; false if that is padding, or lies between two pixels. */
static bool find_pixel(const window *win, const int64_t *tap, int64_t *offset) {
    const ops_conv_args *conv = win->conv;
    *offset = win->x_start;
    for (int axis = 0; axis < win->axes; axis++) {
        int64_t shift = tap[axis] * conv->dilation[axis] - conv->pad_before[axis];
        int64_t at = win->output[axis] * conv->stride[axis] + shift;
        if (conv->transposed) {
            if ((win->output[axis] - shift) % conv->stride[axis] != 0)
                return false;
            at = (win->output[axis] - shift) / conv->stride[axis];
        }
        if (at < 0 || at >= conv->x->shape[2 + axis])
            return false;
        *offset += at * stride_of(conv->x, 2 + axis);
    }
    return true;
}

static int64_t product_of(int count, const int64_t *sizes) {
    int64_t product = 1;
    for (int i = 0; i < count; i++)
        product *= sizes[i];
    return product;
}

static int64_t tap_offset(const window *win, const int64_t *tap) {
    int64_t offset = win->w_start;
    for (int axis = 0; axis < win->axes; axis++)
        offset += tap[axis] * stride_of(win->conv->w, 2 + axis);
    return offset;
}

static bounded plain_sum(const window *win, const ops_numerics *numerics) {
    const ops_tensor *x = win->conv->x, *w = win->conv->w;
    double sum = 0, magnitude = 0;
    int64_t terms = 0, taps = product_of(win->axes, w->shape + 2);
    bool padding_meets_nan = false;
    for (int64_t t = 0; t < taps; t++) {
        int64_t tap[OPS_MAX_SPATIAL], pixel;
        unravel(t, win->axes, w->shape + 2, tap);
        int64_t weights = tap_offset(win, tap);
        bool inside = find_pixel(win, tap, &pixel);
        for (int64_t c = 0; c < win->channels; c++) {
            double weight = ref_load(w, weights + c * win->w_channel_stride);
            double product = inside ? weight * ref_load(x, pixel + c * stride_of(x, 1)) : 0;
            sum += product;
            magnitude += isfinite(product) ? fabs(product) : 0;
            padding_meets_nan |= !inside && !isfinite(weight);
        }
        terms += inside ? win->channels : 0;
    }
    /* Padding may be skipped or multiplied, which differs only for a weight that is not finite. */
    return (bounded){sum, padding_meets_nan ? INFINITY : ref_sum_bound(numerics, magnitude, terms)};
}

/* The largest magnitude in a channel of x near the window, with NaN as infinity. */
static double largest_nearby(const window *win, const int64_t *pixels, int64_t count, int64_t c) {
    double largest = 0;
    for (int64_t i = 0; i < count; i++) {
        double value = fabs(ref_load(win->conv->x, pixels[i] + c * stride_of(win->conv->x, 1)));
        largest = value <= largest ? largest : isnan(value) ? INFINITY : value;
    }
    return largest;
}

/* Any weight may meet any pixel of the tile, so each channel counts with the sum of its filter's
 * magnitudes times its largest pixel nearby. */
static double winograd_bound(const window *win, const ops_numerics *numerics) {
    enum { MAX_PIXELS = 2048 };
    const ops_tensor *w = win->conv->w;
    int64_t reach[OPS_MAX_SPATIAL], widened[OPS_MAX_SPATIAL], tap[OPS_MAX_SPATIAL];
    for (int axis = 0; axis < win->axes; axis++) {
        reach[axis] = w->shape[2 + axis] > 1 ? WINOGRAD_REACH * win->conv->stride[axis] : 0;
        widened[axis] = w->shape[2 + axis] + 2 * reach[axis];
    }
    int64_t pixels[MAX_PIXELS], count = 0, taps = product_of(win->axes, w->shape + 2);
    for (int64_t t = 0; t < product_of(win->axes, widened) && count < MAX_PIXELS; t++) {
        unravel(t, win->axes, widened, tap);
        for (int axis = 0; axis < win->axes; axis++)
            tap[axis] -= reach[axis];
        count += find_pixel(win, tap, &pixels[count]);
    }
    double squares = 0;
    for (int64_t c = 0; c < win->channels; c++) {
        double filter = 0;
        for (int64_t t = 0; t < taps; t++) {
            unravel(t, win->axes, w->shape + 2, tap);
            filter += fabs(ref_load(w, tap_offset(win, tap) + c * win->w_channel_stride));
        }
        squares += pow(filter * largest_nearby(win, pixels, count, c), 2);
    }
    /* The channels' errors are independent, so they add up as squares. */
    double bound =
        WINOGRAD_GROWTH * ref_sum_bound(numerics, sqrt(squares / (double)taps), win->channels);
    return isfinite(bound) ? bound : INFINITY;
}

static int64_t pieces(const void *args) {
    return ops_tensor_elements(((const ops_conv_args *)args)->y);
}

static void compute(const void *args, int64_t piece, ref_sink *sink) {
    const ops_conv_args *conv = args;
    int64_t index[OPS_MAX_RANK] = {0};
    unravel(piece, conv->y->rank, conv->y->shape, index);
    window win = window_of(conv, index);
    bounded sum = plain_sum(&win, &sink->numerics);
    if (sink->numerics.winograd)
        sum.bound += winograd_bound(&win, &sink->numerics);
    sink->emit(sink, PRODUCT_Y, index, ref_epilogue(&EPILOGUE_ARGS(conv), sum, index, 2));
}

const reference conv_reference = {pieces, compute};
