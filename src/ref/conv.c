/* A piece is one element of y. They are counted channels first, so neighbours share a window. */
#include "ref/epilogue.h"

/* The Winograd class is that of F(4, 3) at the points 0, 1, -1, 2, -2 and infinity, the least
 * accurate form in common use. See docs/numerics.md. */
enum { WINOGRAD_REACH = 3 };       /* a tile mixes the inputs of outputs up to this far apart */
#define WINOGRAD_WORST_GAIN 9.7    /* how much one axis's transforms magnify errors, at most... */
#define WINOGRAD_MEAN_GAIN 5.7     /* ...and over the places of a tile */
#define WINOGRAD_DEVIATIONS 2.6    /* six standard deviations of a rounding, in roundoffs */
#define WINOGRAD_TRANSFORM_STEPS 8 /* roundings on a term's way through the three transforms */

/* The filter and the image behind one element of y. */
typedef struct window {
    const ops_conv_args *conv;
    int axes;
    const int64_t *output; /* spatial index */
    int64_t x_start, w_start;
    int64_t channels, w_channel_stride;
    double x_zero, w_zero;
    int64_t number; /* one number for all elements of a pixel and group; never 0 */
} window;

static window window_of(const ops_conv_args *conv, const int64_t *index, int64_t pixel) {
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
        .x_zero = ref_optional(conv->x_zero_point, 2, index, 0),
        .w_zero = ref_optional(conv->w_zero_point, 2, index, 0),
        .number = 1 + pixel * conv->groups + group,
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

static product_sum plain_sum(const window *win) {
    const ops_tensor *x = win->conv->x, *w = win->conv->w;
    product_sum sum = {x->dtype, .x_scale = win->conv->x_scale};
    for (int64_t t = 0, taps = product_of(win->axes, w->shape + 2); t < taps; t++) {
        int64_t tap[OPS_MAX_SPATIAL], pixel;
        unravel(t, win->axes, w->shape + 2, tap);
        int64_t weights = tap_offset(win, tap);
        bool inside = find_pixel(win, tap, &pixel);
        for (int64_t c = 0; c < win->channels; c++) {
            double weight = ref_load(w, weights + c * win->w_channel_stride) - win->w_zero;
            if (inside)
                add_product(&sum,
                            weight * (ref_load(x, pixel + c * stride_of(x, 1)) - win->x_zero));
            else if (!isfinite(weight)) /* padding may be skipped, or multiplied */
                sum.extra_bound = INFINITY;
        }
        sum.terms += inside ? win->channels : 0;
    }
    return sum;
}

/* The largest magnitude that a Winograd tile around the window may read, with NaN as infinity. */
static double largest_nearby(const window *win) {
    const ops_tensor *x = win->conv->x, *w = win->conv->w;
    int64_t reach[OPS_MAX_SPATIAL], widened[OPS_MAX_SPATIAL], tap[OPS_MAX_SPATIAL], pixel;
    for (int axis = 0; axis < win->axes; axis++) {
        reach[axis] = w->shape[2 + axis] > 1 ? WINOGRAD_REACH * win->conv->stride[axis] : 0;
        widened[axis] = w->shape[2 + axis] + 2 * reach[axis];
    }
    double largest = 0;
    for (int64_t t = 0, taps = product_of(win->axes, widened); t < taps; t++) {
        unravel(t, win->axes, widened, tap);
        for (int axis = 0; axis < win->axes; axis++)
            tap[axis] -= reach[axis];
        if (!find_pixel(win, tap, &pixel))
            continue;
        for (int64_t c = 0; c < win->channels; c++) {
            double value = fabs(ref_load(x, pixel + c * stride_of(x, 1)));
            largest = value <= largest ? largest : isnan(value) ? INFINITY : value;
        }
    }
    return largest;
}

/* The root of the sum, over the channels, of the mean square of a channel's weights. */
static double filter_size(const window *win) {
    const ops_tensor *w = win->conv->w;
    int64_t taps = product_of(win->axes, w->shape + 2), tap[OPS_MAX_SPATIAL];
    double squares = 0;
    for (int64_t t = 0; t < taps; t++) {
        unravel(t, win->axes, w->shape + 2, tap);
        int64_t weights = tap_offset(win, tap);
        for (int64_t c = 0; c < win->channels; c++) {
            double weight = ref_load(w, weights + c * win->w_channel_stride);
            squares += weight * weight;
        }
    }
    return sqrt(squares / (double)taps);
}

/* Any weight may meet any pixel of the tile, and the errors of the channels are independent. */
static void allow_for_winograd(const window *win, ref_sink *sink, product_sum *sum) {
    if (sink->memo.key != win->number) {
        sink->memo.key = win->number;
        sink->memo.value = largest_nearby(win);
    }
    int bits = sink->numerics.input_bits;
    double in_sums = ref_roundoff(&sink->numerics);
    double in_transforms = ldexp(1, bits ? 1 - bits : -dtypes[sum->dtype].significant_bits);
    double roundings = hypot(fmax(in_transforms, in_sums) * sqrt(WINOGRAD_TRANSFORM_STEPS),
                             in_sums * sqrt((double)win->channels / 2));
    double error = roundings * filter_size(win) * sink->memo.value;
    int axes = 0;
    for (int axis = 0; axis < win->axes; axis++)
        axes += win->conv->w->shape[2 + axis] > 1;
    error = isfinite(error) ? error : INFINITY;
    sum->extra_bound += error * WINOGRAD_DEVIATIONS * pow(WINOGRAD_WORST_GAIN, axes);
    sum->extra_usual = error * pow(WINOGRAD_MEAN_GAIN, axes);
}

static int64_t pieces(const void *args) {
    return ops_tensor_elements(((const ops_conv_args *)args)->y);
}

static void compute(const void *args, int64_t piece, ref_sink *sink) {
    const ops_conv_args *conv = args;
    const ops_tensor *y = conv->y;
    int64_t pixel = piece / y->shape[1], image = product_of(y->rank - 2, y->shape + 2);
    int64_t index[OPS_MAX_RANK] = {pixel / image, piece % y->shape[1]};
    unravel(pixel % image, y->rank - 2, y->shape + 2, index + 2);
    window win = window_of(conv, index, pixel);
    product_sum sum = plain_sum(&win);
    if (sink->numerics.winograd)
        allow_for_winograd(&win, sink, &sum);
    ref_emit_product(sink, &EPILOGUE_ARGS(conv), &sum, index, 2);
}

const reference conv_reference = {pieces, compute};
