/* A piece is one row along the axis. */
#include "softmax/softmax.h"
#include "ref/reference.h"

#include <math.h>

/* An exponential's own error, in roundoffs; below UNDERFLOW it may be flushed to zero. */
#define EXP_ROUNDOFFS 8
#define UNDERFLOW 1e-37

static int64_t pieces(const void *untyped) {
    const ops_softmax_args *args = untyped;
    const ops_tensor *x = args->x;
    return ops_tensor_elements(x) / max64(x->shape[(args->axis + x->rank) % x->rank], 1);
}

/* The relative error of exp(x - m), which magnifies that of the difference and of its conversion to
 * base 2. */
static double weight_error(double difference) {
    return (EXP_ROUNDOFFS + 3 * fmin(-difference, 128)) * F32_ROUNDOFF;
}

static void compute(const void *untyped, int64_t piece, ref_sink *sink) {
    const ops_softmax_args *args = untyped;
    const ops_tensor *x = args->x;
    int axis = (args->axis + x->rank) % x->rank;
    ops_tensor rows = *x;
    rows.shape[axis] = 1;
    int64_t index[OPS_MAX_RANK] = {0};
    unravel(piece, x->rank, rows.shape, index);
    int64_t start = offset_of(x, index), step = stride_of(x, axis), length = x->shape[axis];

    double largest = -INFINITY, sum = 0, sum_error = 0;
    for (int64_t i = 0; i < length; i++)
        largest = fmax(largest, ref_load(x, start + i * step));
    for (int64_t i = 0; i < length; i++) {
        double difference = ref_load(x, start + i * step) - largest, weight = exp(difference);
        sum += weight;
        sum_error += weight * weight_error(difference);
    }
    double share = (sum_error + ref_sum_bound(&sink->numerics, sum, length)) / sum;
    /* With `input_bits`, the exponentials may wait in y's type until they are divided. */
    const dtype_facts *type = &dtypes[args->y->dtype];
    double waiting = ldexp(1, type->min_exponent - type->significant_bits) / sum;
    double underflow = UNDERFLOW + (sink->numerics.input_bits ? waiting : 0);

    for (index[axis] = 0; index[axis] < length; index[axis]++) {
        double difference = ref_load(x, start + index[axis] * step) - largest;
        bounded y = {args->log ? difference - log(sum) : exp(difference) / sum, 0};
        if (isfinite(y.value))
            y.bound = args->log ? share + 4 * F32_ROUNDOFF * fabs(y.value)
                                : y.value * (share + weight_error(difference)) + underflow;
        sink->emit(sink, SOFTMAX_Y, index, y);
    }
}

const reference softmax_reference = {.pieces = pieces, .compute = compute};
