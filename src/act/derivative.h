/* dy * act'(x) on vectors. */
#ifndef OPS_ACT_DERIVATIVE_H
#define OPS_ACT_DERIVATIVE_H

#include "act/backward.h"
#include "simd/functions.h"

#include <sleef.h>

/* For any activation, in either math mode. It is a call, so that loops stay small. */
#define chain_any SIMD_NAME(chain_any)
vf chain_any(const activation *act, vf x, vf dy);

/* The same in place, for arrays of whole vectors. */
#define chain_floats SIMD_NAME(chain_floats)
void chain_floats(const activation *act, const float *x, float *d, int64_t count);

/* dy, but 0 where x is at or beyond a limit. */
SIMD_INLINE vf between_kinks(vf x, float low, float high, vf dy) {
    return (vf)((vbits)dy & ~((x <= vf_set(low)) | (x >= vf_set(high))));
}

SIMD_INLINE vf if_positive(vf x, vf then, vf otherwise) {
    return vf_select(vf_less(vf_zero(), x), then, otherwise);
}

/* For x up to 89. */
SIMD_INLINE vf exponential(vf x, bool strict) {
    return strict ? VF_SLEEF(exp, u10, x) : vf_exp_capped(x);
}

/* The sigmoid and its derivative, from an exponential that cannot overflow. */
typedef struct logistic {
    vf value, slope;
} logistic;

SIMD_INLINE logistic logistic_of(vf x, bool strict) {
    vf e = exponential((vf)((vbits)x | INT32_MIN), strict);
    vf larger = vf_div(vf_set(1), vf_add(e, vf_set(1))), smaller = vf_mul(e, larger);
    return (logistic){if_positive(x, larger, smaller), vf_mul(larger, smaller)};
}

SIMD_INLINE vf silu_derivative(vf x, bool strict) {
    logistic gate = logistic_of(x, strict);
    return vf_fma(x, gate.slope, gate.value);
}

#endif
