/* The default math mode's elementary functions: inline, and without branches.
 *
 * The polynomials are minimax fits on the stated ranges. docs/operators/activation.md gives the
 * error bounds, and tests/kernels/sweep.c holds them against SLEEF. */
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

/* x as n ln 2 + rest. */
typedef struct reduced {
    vf n, power, rest; /* power is 2^n, if that is a normal number */
} reduced;

SIMD_INLINE reduced reduce_by_ln2(vf x) {
    vf shifted = vf_fma(x, vf_set(1.442695041F), vf_set(EXPONENT_MAGIC));
    vf n = vf_sub(shifted, vf_set(EXPONENT_MAGIC));
    /* ln 2 in two parts, the first short enough for an exact product. */
    vf rest = vf_fma(n, vf_set(2.12194440e-4F), vf_fma(n, vf_set(-0.693359375F), x));
    return (reduced){n, vf_low_bits_as_exponent(shifted), rest};
}

SIMD_INLINE vf exp_of_rest(vf rest) {
    static const float on_half_ln2[] = {8.290283472e-3F, 4.189809659e-2F, 1.666763760e-1F,
                                        4.999914830e-1F, 9.999997066e-1F, 1};
    return VF_POLYNOMIAL(rest, on_half_ln2);
}

/* For x up to 89. Gives 0 below -87.7, and infinity above 88.3. */
SIMD_INLINE vf vf_exp_capped(vf x) {
    reduced r = reduce_by_ln2(vf_max(vf_set(-88), x));
    return vf_mul(exp_of_rest(r.rest), r.power);
}

/* The same for any x. */
SIMD_INLINE vf vf_exp(vf x) {
    return vf_exp_capped(vf_min(vf_set(89), x));
}

/* Right up to both ends of the range, by taking 2^n as two factors. */
SIMD_INLINE vf vf_exp_full_range(vf x) {
    reduced r = reduce_by_ln2(vf_clamp(x, vf_set(-105), vf_set(89)));
    vf magic = vf_set(EXPONENT_MAGIC), half = vf_fma(r.n, vf_set(0.5F), magic);
    vf other_half = vf_add(vf_sub(r.n, vf_sub(half, magic)), magic);
    return vf_mul(vf_mul(exp_of_rest(r.rest), vf_low_bits_as_exponent(half)),
                  vf_low_bits_as_exponent(other_half));
}

/* exp(x) - 1, for x up to 0. */
SIMD_INLINE vf vf_expm1_negative(vf x) {
    static const float beyond_linear[] = {1.394650946e-3F, 8.366583338e-3F, 4.166628136e-2F,
                                          1.666654300e-1F, 0.5F};
    reduced r = reduce_by_ln2(vf_max(vf_set(-20), x));
    vf small = vf_fma(vf_mul(r.rest, r.rest), VF_POLYNOMIAL(r.rest, beyond_linear), r.rest);
    return vf_fma(small, r.power, vf_sub(r.power, vf_set(1)));
}

/* log(2^n * (1 + f)), for f from -1/3 to 1/3. */
SIMD_INLINE vf log_of_parts(vf n, vf f) {
    static const float beyond_linear[] = {1.437421753e-1F,  -1.537272191e-1F, 1.392090066e-1F,
                                          -1.641935400e-1F, 2.001606072e-1F,  -2.500759861e-1F,
                                          3.333310632e-1F,  -4.999994017e-1F};
    return vf_fma(n, vf_set(0.693147181F),
                  vf_fma(vf_mul(f, f), VF_POLYNOMIAL(f, beyond_linear), f));
}

/* log(1 + x), for x from 0 to 1. */
SIMD_INLINE vf vf_log1p_unit(vf x) {
    vmask halve = vf_less(vf_set(1.0F / 3), x);
    return log_of_parts(vf_select(halve, vf_set(1), vf_zero()),
                        vf_select(halve, vf_fma(x, vf_set(0.5F), vf_set(-0.5F)), x));
}

SIMD_INLINE vf vf_log(vf x) {
    const int32_t two_thirds = 0x3f2aaaab, fraction = 0x7fffff;
    vf zero = vf_zero(), infinity = vf_set(__builtin_inff());
    vmask subnormal = vf_less(x, vf_set(0x1p-126F));
    vbits above = (vbits)vf_abs(vf_select(subnormal, vf_mul(x, vf_set(0x1p23F)), x)) - two_thirds;
    vf n = vf_sub(__builtin_convertvector(above >> 23, vf), vf_select(subnormal, vf_set(23), zero));
    vf y = log_of_parts(n, vf_sub((vf)((above & fraction) + two_thirds), vf_set(1)));
    vf not_positive = vf_select(vf_less(x, zero), vf_set(__builtin_nanf("")), vf_sub(x, infinity));
    return vf_select(vf_less(zero, x), vf_select(vf_less(x, infinity), y, x), not_positive);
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

SIMD_INLINE vf vf_erf(vf x) {
    /* erf(x) / x - 1 over x^2 up to 0.8, and log2(1 - erf(x)) from there to 4. */
    static const float near_zero[] = {-6.549597487e-4F, 5.087439986e-3F,  -2.682210860e-2F,
                                      1.128314283e-1F,  -3.761260382e-1F, 1.28379164e-1F};
    static const float log2_of_tail[] = {2.210956959e-4F,  -3.824747968e-3F, 3.000725584e-2F,
                                         -1.461254347e-1F, -9.230661722e-1F, -1.624949927e+0F,
                                         -6.789389040e-4F};
    vf a = vf_min(vf_set(4), vf_abs(x));
    vf small = vf_fma(VF_POLYNOMIAL(vf_mul(a, a), near_zero), a, a);
    vf large = vf_sub(vf_set(1), vf_exp2_in_range(VF_POLYNOMIAL(a, log2_of_tail)));
    return vf_copysign(vf_select(vf_less(a, vf_set(0.8F)), small, large), x);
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
