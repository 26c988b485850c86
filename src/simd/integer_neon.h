/* 64-bit Arm, with or without the dot product extension. */
#ifndef OPS_SIMD_INTEGER_NEON_H
#define OPS_SIMD_INTEGER_NEON_H

SIMD_INLINE vu vu_load_bytes(const uint8_t *from) {
    return vmovl_u16(vget_low_u16(vmovl_u8(vget_low_u8((uint8x16_t)vu_set_from(from)))));
}

SIMD_INLINE void vf_store_bytes(uint8_t *to, const vf x[BYTE_VECTORS], uint8_t add) {
    uint16x8_t low = vuzp1q_u16((uint16x8_t)vcvtnq_s32_f32(x[0]), (uint16x8_t)vcvtnq_s32_f32(x[1]));
    uint16x8_t high =
        vuzp1q_u16((uint16x8_t)vcvtnq_s32_f32(x[2]), (uint16x8_t)vcvtnq_s32_f32(x[3]));
    vst1q_u8(to, vaddq_u8(vuzp1q_u8((uint8x16_t)low, (uint8x16_t)high), vdupq_n_u8(add)));
}

SIMD_INLINE void widen_16_bytes(void *to, bytes16 x) {
    vst1q_u16(to, vmovl_u8(vget_low_u8(x)));
    vst1q_u16((uint16_t *)to + 8, vmovl_high_u8(x));
}

SIMD_INLINE vu add_pair_products(vu sum, vu x, vu w) {
    int16x8_t a = (int16x8_t)x, b = (int16x8_t)w;
    return sum + (vu)vpaddq_s32(vmull_s16(vget_low_s16(a), vget_low_s16(b)), vmull_high_s16(a, b));
}

SIMD_INLINE vu vu_zip(vu a, vu b, int half) {
    return half ? vzip2q_u32(a, b) : vzip1q_u32(a, b);
}

#ifdef SIMD_DOT

typedef int8_t dot_input;
enum { DOT_TERMS = 4, DOT_IS_SIGNED = 1 };
#define DOT_CYCLES 0.5

SIMD_INLINE vu dot_load(const int8_t *from) {
    return vu_load(from);
}

SIMD_INLINE vu dot_add(vu sum, vu x, vu w) {
    return (vu)vdotq_s32((int32x4_t)sum, (int8x16_t)x, (int8x16_t)w);
}

#else

typedef int16_t dot_input;
enum { DOT_TERMS = 2, DOT_IS_SIGNED = 0 };
#define DOT_CYCLES 1.0

SIMD_INLINE vu dot_load(const int8_t *from) {
    return (vu)vmovl_s8(vld1_s8(from));
}

/* The product of an unsigned and a signed byte fits 16 bits. */
SIMD_INLINE vu dot_add(vu sum, vu x, vu w) {
    return (vu)vpadalq_s16((int32x4_t)sum, vmulq_s16((int16x8_t)x, (int16x8_t)w));
}

#endif
#endif
