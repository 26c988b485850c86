/* dy * act'(x) on vectors. */
#ifndef OPS_ACT_DERIVATIVE_H
#define OPS_ACT_DERIVATIVE_H

#include "act/backward.h"
#include "simd/simd.h"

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

#endif
