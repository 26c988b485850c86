/* A piece is one token of one head. */
#include "attention/rotary.h"
#include "ref/reference.h"

static int64_t pieces(const void *args) {
    const int64_t *x = ((const ops_rotary_args *)args)->x->shape;
    return x[0] * x[1] * x[2];
}

static double table_value(const ops_tensor *table, double row, int64_t pair) {
    if (row < 0 || row >= (double)table->shape[0])
        return NAN;
    return ref_load(table, offset_of(table, (int64_t[]){(int64_t)row, pair}));
}

static bounded sum_of(double a, double b) {
    return (bounded){a + b, isfinite(a + b) ? 2 * F32_ROUNDOFF * (fabs(a) + fabs(b)) : 0};
}

static void compute(const void *untyped, int64_t piece, ref_sink *sink) {
    const ops_rotary_args *args = untyped;
    const ops_tensor *x = args->x, *positions = args->positions;
    int64_t index[OPS_MAX_RANK] = {0}, pairs = args->cos->shape[1];
    unravel(piece, 3, x->shape, index);
    int64_t start = offset_of(x, index), token[] = {index[0], index[2]};
    double row = positions ? ref_load(positions, ref_broadcast_offset(positions, 2, token))
                           : (double)index[2];
    for (int64_t i = 0; i < pairs; i++) {
        int64_t first = args->interleaved ? 2 * i : i,
                second = first + (args->interleaved ? 1 : pairs);
        double a = ref_load(x, start + first * x->strides[3]);
        double b = ref_load(x, start + second * x->strides[3]);
        double cosine = table_value(args->cos, row, i), sine = table_value(args->sin, row, i);
        index[3] = first;
        sink->emit(sink, ROTARY_Y, index, sum_of(a * cosine, -b * sine));
        index[3] = second;
        sink->emit(sink, ROTARY_Y, index, sum_of(b * cosine, a * sine));
    }
    for (index[3] = 2 * pairs; index[3] < x->shape[3]; index[3]++)
        sink->emit(sink, ROTARY_Y, index, (bounded){ref_load(x, offset_of(x, index)), 0});
}

const reference rotary_reference = {pieces, compute};
