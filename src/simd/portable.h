/* Any CPU: the compiler's generic vectors. */
#ifndef OPS_SIMD_PORTABLE_H
#define OPS_SIMD_PORTABLE_H

#include <string.h>

enum { LANES = 4, REGISTERS = 16 };

typedef float vf __attribute__((vector_size(16)));
typedef uint32_t vi __attribute__((vector_size(16)));
typedef vi vmask;

#define VF_SLEEF VF_SLEEF_BY_LANE

SIMD_INLINE vf vf_set(float x) {
    return (vf){x, x, x, x};
}

SIMD_INLINE vf vf_zero(void) {
    return vf_set(0);
}

SIMD_INLINE vf vf_load(const float *from) {
    vf x;
    memcpy(&x, from, sizeof x);
    return x;
}

SIMD_INLINE void vf_store(float *to, vf x) {
    memcpy(to, &x, sizeof x);
}

#include "simd/staged_tail.h"

SIMD_INLINE vf vf_add(vf a, vf b) {
    return a + b;
}

SIMD_INLINE vf vf_sub(vf a, vf b) {
    return a - b;
}

SIMD_INLINE vf vf_mul(vf a, vf b) {
    return a * b;
}

SIMD_INLINE vf vf_div(vf a, vf b) {
    return a / b;
}

SIMD_INLINE vf vf_fma(vf a, vf b, vf c) {
    return a * b + c;
}

SIMD_INLINE vmask vf_less(vf a, vf b) {
    return (vmask)(a < b);
}

SIMD_INLINE vf vf_select(vmask mask, vf a, vf b) {
    return (vf)((mask & (vi)a) | (~mask & (vi)b));
}

SIMD_INLINE vf vf_min(vf a, vf b) {
    return vf_select(vf_less(a, b), a, b);
}

SIMD_INLINE vf vf_max(vf a, vf b) {
    return vf_select(vf_less(b, a), a, b);
}

SIMD_INLINE vf vf_copysign(vf magnitude, vf sign) {
    return vf_select((vmask)vf_set(-0.0F), sign, magnitude);
}

SIMD_INLINE vf vf_abs(vf x) {
    return vf_copysign(x, vf_zero());
}

SIMD_INLINE vf vf_low_bits_as_exponent(vf x) {
    return (vf)((vi)x << 23);
}

SIMD_INLINE float vf_sum(vf x) {
    return (x[0] + x[2]) + (x[1] + x[3]);
}

SIMD_INLINE vi vi_load(const int32_t *from) {
    vi x;
    memcpy(&x, from, sizeof x);
    return x;
}

SIMD_INLINE vf vf_permute(vf x, vi index) {
    return (vf){x[index[0]], x[index[1]], x[index[2]], x[index[3]]};
}

SIMD_INLINE void vf_transpose(vf rows[LANES]) {
    vf a = rows[0], b = rows[1], c = rows[2], d = rows[3];
    UNROLLED_FOR (i, LANES)
        rows[i] = (vf){a[i], b[i], c[i], d[i]};
}

SIMD_INLINE vf vf_sqrt(vf x) {
    UNROLLED_FOR (i, LANES)
        x[i] = __builtin_sqrtf(x[i]);
    return x;
}

SIMD_INLINE vf vf_max3_or_nan(vf a, vf b, vf c) {
    return (vf)((vi)vf_max(a, vf_max(b, c)) |
                (vi)((a != a) | (b != b))); /* NOLINT(misc-redundant-expression) */
}

SIMD_INLINE float vf_max_of(vf x) {
    x = vf_max(x, (vf){x[2], x[3], x[0], x[1]});
    return x[0] > x[1] ? x[0] : x[1];
}

SIMD_INLINE vf vf_evens(vf a, vf b) {
    return (vf){a[0], a[2], b[0], b[2]};
}

SIMD_INLINE void vf_stream(float *to, vf x) {
    vf_store(to, x);
}

SIMD_INLINE void stream_fence(void) {}

#include "simd/generic_halves.h"

#endif
