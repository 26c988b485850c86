#include "ref/reference.h"

#include <float.h>
#include <math.h>

int64_t ref_broadcast_offset(const ops_tensor *tensor, int rank, const int64_t *index) {
    return offset_of(tensor, index + rank - tensor->rank);
}

double ref_roundoff(const ops_numerics *numerics) {
    return numerics->accumulator_bits ? ldexp(1, -numerics->accumulator_bits) : F32_ROUNDOFF;
}

double ref_sum_bound(const ops_numerics *numerics, double magnitude, int64_t terms) {
    /* Each addition errs by at most a roundoff of its partial sum. Independent errors add up as the
     * square root of their number; docs/numerics.md gives the margin that this leaves. */
    double share = (2 + 2 * sqrt((double)terms)) * ref_roundoff(numerics);
    if (numerics->input_bits) /* two factors, each of which may be truncated */
        share += 2 * ldexp(2, -numerics->input_bits);
    /* Each product may underflow, and be flushed to zero. */
    return magnitude > 0 ? magnitude * share + (double)terms * FLT_MIN : 0;
}
