/* The default math mode's elementary functions: inline, and without branches.
 *
 * The polynomials are minimax fits on the stated ranges. docs/numerics.md gives the error bounds,
 * and the tests hold them against the reference. */
#ifndef OPS_SIMD_FUNCTIONS_H
#define OPS_SIMD_FUNCTIONS_H

#include "simd/simd.h"

/* Coefficients go from the highest power down. */
SIMD_INLINE vf vf_horner(vf x, int count, const float *coefficients) {
    vf sum = vf_set(coefficients[0]);
    UNROLLED_FOR (i, 12)
        if (i + 1 < count)
            sum = vf_fma(sum, x, vf_set(coefficients[i + 1]));
    return sum;
}
#define VF_POLYNOMIAL(x, coefficients) vf_horner(x, COUNT_OF(coefficients), coefficients)

/* Adding this rounds to an integer n, and leaves the exponent field of 2^n in the low bits. */
#define EXPONENT_MAGIC (0x1.8p23F + 127)

/* Gives 0 below -87.7, and infinity above 88.3. */
SIMD_INLINE vf vf_exp(vf x) {
    static const float on_half_ln2[] = {8.290283472e-3F, 4.189809659e-2F, 1.666763760e-1F,
                                        4.999914830e-1F, 9.999997066e-1F, 1};
    x = vf_clamp(x, vf_set(-88), vf_set(89));
    vf shifted = vf_fma(x, vf_set(1.442695041F), vf_set(EXPONENT_MAGIC));
    vf n = vf_sub(shifted, vf_set(EXPONENT_MAGIC));
    /* ln 2 in two parts, the first short enough for an exact product. */
    vf rest = vf_fma(n, vf_set(2.12194440e-4F), vf_fma(n, vf_set(-0.693359375F), x));
    return vf_mul(VF_POLYNOMIAL(rest, on_half_ln2), vf_low_bits_as_exponent(shifted));
}

/* For x from -126 to 127. */
SIMD_INLINE vf vf_exp2_in_range(vf x) {
    static const float on_half[] = {1.326472693e-3F, 9.671512475e-3F, 5.550733742e-2F,
                                    2.402224209e-1F, 6.931469776e-1F, 1};
    vf shifted = vf_add(x, vf_set(EXPONENT_MAGIC));
    vf rest = vf_sub(x, vf_sub(shifted, vf_set(EXPONENT_MAGIC)));
    return vf_mul(VF_POLYNOMIAL(rest, on_half), vf_low_bits_as_exponent(shifted));
}

SIMD_INLINE vf vf_tanh(vf x) {
    /* tanh(x) / x - 1 over x^2, for |x| up to 0.55, where the exponential form would cancel. */
    static const float near_zero[] = {1.645876696e-2F, -5.268414801e-2F, 1.332094197e-1F,
                                      -3.333295750e-1F};
    vf a = vf_min(vf_set(10), vf_abs(x)), square = vf_mul(a, a), one = vf_set(1);
    vf small = vf_fma(vf_mul(VF_POLYNOMIAL(square, near_zero), square), a, a);
    vf growth = vf_exp2_in_range(vf_mul(a, vf_set(2.885390082F)));
    vf large = vf_sub(one, vf_div(vf_set(2), vf_add(growth, one)));
    return vf_copysign(vf_select(vf_less(a, vf_set(0.55F)), small, large), x);
}

/* The standard normal distribution function, (1 + erf(x / sqrt 2)) / 2. It is 0 below -6. */
SIMD_INLINE vf vf_normal_cdf(vf x) {
    static const float log2_of_tail[] = {-1.002814834e-6F, 1.627908001e-5F,  -7.099645699e-5F,
                                         -4.263683770e-4F, 7.449428123e-3F,  -5.275959809e-2F,
                                         -4.591274067e-1F, -1.151113088e+0F, -1};
    vf a = vf_abs(x); /* beyond 6 the tail is garbage, and dropped */
    vf tail = vf_exp2_in_range(VF_POLYNOMIAL(a, log2_of_tail));
    tail = vf_select(vf_less(a, vf_set(6)), tail, vf_zero());
    return vf_select(vf_less(x, vf_zero()), tail, vf_sub(vf_set(1), tail));
}

#endif
