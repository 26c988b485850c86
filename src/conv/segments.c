#include "conv/segments.h"

static int64_t gcd(int64_t a, int64_t b) {
    return b ? gcd(b, a % b) : a;
}

/* Output o meets tap t at input (o + pad - t * dilation) / stride, if that is whole. The taps go
 * downwards, so that their inputs go upwards as in a plain convolution. */
segment transposed_phase(const conv_axis *a, int64_t phase) {
    int64_t common = gcd(a->stride, a->dilation), period = a->stride / common, last = a->taps - 1;
    while (last >= 0 && (phase + a->pad - last * a->dilation) % a->stride != 0)
        last--;
    return (segment){
        .outputs = {phase, a->stride, ceil_div(a->out - phase, a->stride)},
        .inputs = {(phase + a->pad - last * a->dilation) / a->stride, 1, 0},
        .taps = {last, -period, last < 0 ? 0 : last / period + 1},
        .input_per_tap = max64(a->dilation / common, 1),
    };
}

segment_walk walk_segments(const conv_problem *p, int axis) {
    const conv_axis *a = &p->axis[axis];
    segment plain = {{0, 1, a->out}, {-a->pad, a->stride, 0}, {0, 1, a->taps}, a->dilation};
    return (segment_walk){a, p->transposed, 0, 0, p->transposed ? transposed_phase(a, 0) : plain};
}

bool next_segment(segment_walk *walk, segment *next) {
    const conv_axis *a = walk->axis;
    if (walk->position == walk->whole.outputs.count) {
        if (!walk->transposed || ++walk->phase >= min64(a->stride, a->out))
            return false;
        walk->whole = transposed_phase(a, walk->phase);
        walk->position = 0;
    }
    const segment *whole = &walk->whole;
    int64_t step = whole->inputs.step, per_tap = whole->input_per_tap, taps = whole->taps.count;
    int64_t input = whole->inputs.first + walk->position * step;
    int64_t first_tap = clamp64(ceil_div(-input, per_tap), 0, taps);
    int64_t end_tap = clamp64(ceil_div(a->in - input, per_tap), 0, taps);

    /* The segment ends where one more tap enters the input, or the last one leaves it. */
    int64_t count = whole->outputs.count - walk->position;
    if (first_tap > 0)
        count = min64(count, ceil_div(-(input + (first_tap - 1) * per_tap), step));
    if (end_tap > 0)
        count = min64(count, ceil_div(a->in - (input + (end_tap - 1) * per_tap), step));

    *next = (segment){
        .outputs = {whole->outputs.first + walk->position * whole->outputs.step,
                    whole->outputs.step, count},
        .inputs = {input + first_tap * per_tap, step, count},
        .taps = {whole->taps.first + first_tap * whole->taps.step, whole->taps.step,
                 end_tap - first_tap},
        .input_per_tap = per_tap,
    };
    walk->position += count;
    return true;
}
