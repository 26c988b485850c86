/* What Winograd's transforms are made of. */
#ifndef OPS_CONV_WINOGRAD_WEIGH_H
#define OPS_CONV_WINOGRAD_WEIGH_H

#include "conv/winograd_schemes.h"
#include "simd/simd.h"

/* The sum of factors[i] * in[i]. It starts from a term that needs no product, if any does. */
SIMD_INLINE vf weigh(const float *factors, const vf *in) {
    int start = -1;
    UNROLLED_FOR (i, MAX_POINTS)
        if (factors[i] == 1 || (factors[i] != 0 && start < 0))
            start = i;
    vf sum = factors[start] == 1 ? in[start] : vf_mul(in[start], vf_set(factors[start]));
    UNROLLED_FOR (i, MAX_POINTS)
        if (i != start && factors[i] != 0)
            sum = factors[i] == 1    ? vf_add(sum, in[i])
                  : factors[i] == -1 ? vf_sub(sum, in[i])
                                     : vf_fma(in[i], vf_set(factors[i]), sum);
    return sum;
}

#define EACH_ROW(i, count)                                                                         \
    UNROLLED_FOR (i, MAX_POINTS)                                                                   \
        if ((i) < (count))

#endif
