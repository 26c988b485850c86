/* A piece is one element of y. */
#include "tensor/reduce.h"
#include "ref/reference.h"

#include <math.h>

static int64_t pieces(const void *args) {
    return ops_tensor_elements(((const ops_reduce_args *)args)->y);
}

static void compute(const void *untyped, int64_t piece, ref_sink *sink) {
    const ops_reduce_args *args = untyped;
    const ops_tensor *x = args->x;
    int64_t index[OPS_MAX_RANK] = {0}, within[OPS_MAX_RANK] = {0};
    unravel(piece, x->rank, args->y->shape, index);
    ops_tensor reduced = *x;
    for (int axis = 0; axis < x->rank; axis++)
        reduced.shape[axis] = args->y->shape[axis] == 1 ? x->shape[axis] : 1;

    int64_t terms = ops_tensor_elements(&reduced), start = offset_of(x, index), position = 0;
    double sign = args->fn == OPS_REDUCE_MIN || args->fn == OPS_REDUCE_ARGMIN ? -1 : 1;
    double sum = 0, magnitude = 0, extreme = 0;
    for (int64_t term = 0; term < terms; term++) {
        unravel(term, x->rank, reduced.shape, within);
        double value = ref_load(x, start + offset_of(x, within));
        sum += value;
        magnitude += isfinite(value) ? fabs(value) : 0;
        if (term == 0 || sign * value > sign * extreme || (isnan(value) && !isnan(extreme)))
            extreme = value, position = term;
    }

    bounded result = {sum, ref_sum_bound(&sink->numerics, magnitude, terms)};
    if (args->fn == OPS_REDUCE_MEAN)
        result = (bounded){sum / (double)terms, result.bound / fmax((double)terms, 1)};
    else if (args->fn != OPS_REDUCE_SUM)
        result = (bounded){is_float(args->y->dtype) ? extreme : (double)position, 0};
    sink->emit(sink, REDUCE_Y, index, result);
}

const reference reduce_reference = {pieces, compute};
