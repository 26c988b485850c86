/* 64-bit Arm. */
#ifndef OPS_SIMD_NEON_H
#define OPS_SIMD_NEON_H

#include <arm_neon.h>

enum { LANES = 4, REGISTERS = 32 };

typedef float32x4_t vf;
typedef uint32x4_t vi;
typedef uint32x4_t vmask;

#define VF_SLEEF(name, ulps, x) Sleef_##name##f4_##ulps##advsimd(x)

SIMD_INLINE vf vf_set(float x) {
    return vdupq_n_f32(x);
}

SIMD_INLINE vf vf_zero(void) {
    return vf_set(0);
}

SIMD_INLINE vf vf_load(const float *from) {
    return vld1q_f32(from);
}

SIMD_INLINE void vf_store(float *to, vf x) {
    vst1q_f32(to, x);
}

#include "simd/staged_tail.h"

SIMD_INLINE vf vf_add(vf a, vf b) {
    return vaddq_f32(a, b);
}

SIMD_INLINE vf vf_sub(vf a, vf b) {
    return vsubq_f32(a, b);
}

SIMD_INLINE vf vf_mul(vf a, vf b) {
    return vmulq_f32(a, b);
}

SIMD_INLINE vf vf_div(vf a, vf b) {
    return vdivq_f32(a, b);
}

SIMD_INLINE vf vf_min(vf a, vf b) {
    return vminq_f32(a, b);
}

SIMD_INLINE vf vf_max(vf a, vf b) {
    return vmaxq_f32(a, b);
}

SIMD_INLINE vf vf_fma(vf a, vf b, vf c) {
    return vfmaq_f32(c, a, b);
}

SIMD_INLINE vf vf_abs(vf x) {
    return vabsq_f32(x);
}

SIMD_INLINE vf vf_copysign(vf magnitude, vf sign) {
    return vbslq_f32(vdupq_n_u32(0x80000000), sign, magnitude);
}

SIMD_INLINE vmask vf_less(vf a, vf b) {
    return vcltq_f32(a, b);
}

SIMD_INLINE vf vf_select(vmask mask, vf a, vf b) {
    return vbslq_f32(mask, a, b);
}

SIMD_INLINE vf vf_low_bits_as_exponent(vf x) {
    return vreinterpretq_f32_u32(vshlq_n_u32(vreinterpretq_u32_f32(x), 23));
}

SIMD_INLINE float vf_sum(vf x) {
    return vaddvq_f32(x);
}

SIMD_INLINE vi vi_load(const int32_t *from) {
    return vreinterpretq_u32_s32(vld1q_s32(from));
}

SIMD_INLINE vf vf_permute(vf x, vi index) {
    uint8x16_t bytes =
        vreinterpretq_u8_u32(vmlaq_n_u32(vdupq_n_u32(0x03020100), index, 0x04040404));
    return vreinterpretq_f32_u8(vqtbl1q_u8(vreinterpretq_u8_f32(x), bytes));
}

SIMD_INLINE void vf_transpose(vf rows[LANES]) {
    float32x4x2_t even = vzipq_f32(rows[0], rows[2]), odd = vzipq_f32(rows[1], rows[3]);
    UNROLLED_FOR (i, 2) {
        rows[2 * i] = vzip1q_f32(even.val[i], odd.val[i]);
        rows[2 * i + 1] = vzip2q_f32(even.val[i], odd.val[i]);
    }
}

SIMD_INLINE vf vf_sqrt(vf x) {
    return vsqrtq_f32(x);
}

SIMD_INLINE vf vf_max3_or_nan(vf a, vf b, vf c) {
    return vf_max(a, vf_max(b, c));
}

SIMD_INLINE float vf_max_of(vf x) {
    return vmaxvq_f32(x);
}

SIMD_INLINE vf vf_evens(vf a, vf b) {
    return vuzp1q_f32(a, b);
}

/* Arm cores notice a run of whole-line stores by themselves. */
SIMD_INLINE void vf_stream(float *to, vf x) {
    vf_store(to, x);
}

SIMD_INLINE void stream_fence(void) {}

SIMD_INLINE vf vf_load_f16(const void *from) {
    return vcvt_f32_f16(vreinterpret_f16_u16(vld1_u16(from)));
}

SIMD_INLINE void vf_store_f16(void *to, vf x) {
    vst1_u16(to, vreinterpret_u16_f16(vcvt_f16_f32(x)));
}

SIMD_INLINE vf vf_load_bf16(const void *from) {
    return vreinterpretq_f32_u32(vshll_n_u16(vld1_u16(from), 16));
}

SIMD_INLINE void vf_store_high_halves(void *to, vf x) {
    vst1_u16(to, vshrn_n_u32(vreinterpretq_u32_f32(x), 16));
}

#endif
