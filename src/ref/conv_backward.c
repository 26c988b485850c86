/* A piece is one element of dx; or one of dw, and after those one of dbias. */
#include "conv/backward/backward.h"
#include "ref/epilogue.h"

/* The Winograd class is that of the forward call, with the roles of the outputs and the taps
 * exchanged. See docs/operators/training.md. */
#define WINOGRAD_WORST_GAIN 4.9    /* of one axis, for each element of dy, at most... */
#define WINOGRAD_MEAN_GAIN 3.3     /* ...and over the taps */
#define WINOGRAD_DEVIATIONS 2.6    /* six standard deviations of a rounding, in roundoffs */
#define WINOGRAD_TRANSFORM_STEPS 8 /* roundings on a term's way through the three transforms */

/* Hands on what a forward reference emits as y, as another operand. */
typedef struct relay {
    ref_sink sink;
    ref_sink *to;
    int operand;
} relay;

static void hand_on(ref_sink *sink, int operand, const int64_t *index, bounded result) {
    (void)operand;
    const relay *r = (const relay *)sink;
    r->to->usual = sink->usual, r->to->memo = sink->memo;
    r->to->emit(r->to, r->operand, index, result);
}

static relay relay_to(ref_sink *sink, int operand) {
    relay r = {*sink, sink, operand};
    r.sink.emit = hand_on;
    return r;
}

static int64_t data_pieces(const void *args) {
    return ops_tensor_elements(((const ops_conv_backward_data_args *)args)->dx);
}

static void compute_data(const void *args, int64_t piece, ref_sink *sink) {
    ops_conv_args conv = data_gradient_as_conv(args);
    relay r = relay_to(sink, DATA_DX);
    conv_reference.compute(&conv, piece, &r.sink);
}

const reference conv_backward_data_reference = {data_pieces, compute_data};

/* One channel of an image over the whole batch, as rows along the last axis. */
typedef struct channel {
    const ops_tensor *tensor;
    int64_t index;
    int64_t rows, length, step;
} channel;

static channel channel_of(const ops_tensor *t, int64_t index) {
    int64_t length = t->shape[t->rank - 1];
    int64_t rows = length ? ops_tensor_elements(t) / t->shape[1] / length : 0;
    return (channel){t, index, rows, length, stride_of(t, t->rank - 1)};
}

/* The index of a row's first element. */
static void locate_row(const channel *c, int64_t row, int64_t *at) {
    const ops_tensor *t = c->tensor;
    at[t->rank - 1] = 0;
    for (int axis = t->rank - 2; axis >= 2; row /= t->shape[axis--])
        at[axis] = row % t->shape[axis];
    at[0] = row, at[1] = c->index;
}

/* The sum of a channel's elements. `largest` receives their greatest magnitude, NaN as infinity. */
static product_sum channel_sum(const channel *c, double *largest) {
    product_sum sum = {.dtype = c->tensor->dtype, .terms = c->rows * c->length};
    *largest = 0;
    for (int64_t row = 0; row < c->rows; row++) {
        int64_t at[OPS_MAX_RANK];
        locate_row(c, row, at);
        for (int64_t i = 0, start = offset_of(c->tensor, at); i < c->length; i++) {
            double value = ref_load(c->tensor, start + i * c->step);
            add_product(&sum, value);
            *largest = fabs(value) <= *largest ? *largest : isnan(value) ? INFINITY : fabs(value);
        }
    }
    return sum;
}

/* The two channels and the tap behind one element of dw. The filter slides over `windowed`. */
typedef struct meeting {
    const ops_conv_backward_weights_args *args;
    channel plain, windowed;
    const int64_t *tap;
} meeting;

static int64_t position_met(const meeting *m, int axis, int64_t position) {
    const ops_conv_backward_weights_args *args = m->args;
    return position * args->stride[axis] + m->tap[axis] * args->dilation[axis] -
           args->pad_before[axis];
}

static void add_row(const meeting *m, int64_t row, product_sum *sum) {
    const ops_tensor *plain = m->plain.tensor, *windowed = m->windowed.tensor;
    int last = plain->rank - 1;
    int64_t at[OPS_MAX_RANK];
    locate_row(&m->plain, row, at);
    int64_t plain_start = offset_of(plain, at);
    bool inside = true;
    at[1] = m->windowed.index;
    for (int axis = 2; axis < last; axis++) {
        at[axis] = position_met(m, axis - 2, at[axis]);
        inside &= at[axis] >= 0 && at[axis] < windowed->shape[axis];
    }
    int64_t windowed_start = inside ? offset_of(windowed, at) : 0;
    for (int64_t i = 0; i < m->plain.length; i++) {
        double value = ref_load(plain, plain_start + i * m->plain.step);
        int64_t met = position_met(m, last - 2, i);
        if (inside && met >= 0 && met < m->windowed.length) {
            add_product(sum, value * ref_load(windowed, windowed_start + met * m->windowed.step));
            sum->terms++;
        } else if (!isfinite(value)) { /* padding may be skipped, or multiplied */
            sum->extra_bound = INFINITY;
        }
    }
}

/* Any pixel of one factor may meet any of the other's tile, and the tiles' errors are independent.
 */
static void allow_for_winograd(const meeting *m, const ops_numerics *numerics, product_sum *sum) {
    const ops_tensor *dw = m->args->dw;
    double largest_plain, largest_windowed;
    product_sum plain = channel_sum(&m->plain, &largest_plain);
    channel_sum(&m->windowed, &largest_windowed);
    int axes = 0, bits = numerics->input_bits;
    for (int axis = 2; axis < dw->rank; axis++)
        axes += dw->shape[axis] > 1;
    double tiles = ldexp((double)plain.terms, -axes), in_sums = ref_roundoff(numerics);
    double in_transforms = ldexp(1, bits ? 1 - bits : -dtypes[sum->dtype].significant_bits);
    double error = hypot(fmax(in_transforms, in_sums) * sqrt(WINOGRAD_TRANSFORM_STEPS),
                         in_sums * sqrt(tiles / 2)) *
                   sqrt(plain.squares) * largest_windowed;
    error = isfinite(error + largest_plain) ? error : INFINITY;
    sum->extra_bound += error * WINOGRAD_DEVIATIONS * pow(WINOGRAD_WORST_GAIN, axes);
    sum->extra_usual = error * pow(WINOGRAD_MEAN_GAIN, axes);
}

static product_sum weight_sum(const ops_conv_backward_weights_args *args, const int64_t *index,
                              const ops_numerics *numerics) {
    const ops_tensor *dw = args->dw;
    int64_t group = index[0] / (dw->shape[0] / args->groups);
    meeting m = {args, channel_of(args->transposed ? args->x : args->dy, index[0]),
                 channel_of(args->transposed ? args->dy : args->x, group * dw->shape[1] + index[1]),
                 index + 2};
    product_sum sum = {.dtype = args->dy->dtype};
    for (int64_t row = 0; row < m.plain.rows; row++)
        add_row(&m, row, &sum);
    if (numerics->winograd)
        allow_for_winograd(&m, numerics, &sum);
    return sum;
}

static int64_t elements_or_none(const ops_tensor *t) {
    return t ? ops_tensor_elements(t) : 0;
}

static int64_t weights_pieces(const void *untyped) {
    const ops_conv_backward_weights_args *args = untyped;
    return elements_or_none(args->dw) + elements_or_none(args->dbias);
}

static void compute_weights(const void *untyped, int64_t piece, ref_sink *sink) {
    const ops_conv_backward_weights_args *args = untyped;
    int64_t index[OPS_MAX_RANK] = {piece - elements_or_none(args->dw)};
    bool of_bias = index[0] >= 0;
    product_sum sum;
    if (of_bias) {
        channel c = channel_of(args->dy, index[0]);
        sum = channel_sum(&c, &(double){0});
    } else {
        unravel(piece, args->dw->rank, args->dw->shape, index);
        sum = weight_sum(args, index, &sink->numerics);
    }
    ops_conv_args ending = ops_conv_defaults();
    ending.y = of_bias ? args->dbias : args->dw;
    ending.beta = (float)args->accumulate;
    relay r = relay_to(sink, of_bias ? WEIGHTS_DBIAS : WEIGHTS_DW);
    ref_emit_product(&r.sink, &EPILOGUE_ARGS(&ending), &sum, index, 0);
}

const reference conv_backward_weights_reference = {weights_pieces, compute_weights};
