/* Loads and stores of 16-bit floats in the compiler's generic vectors, for instruction sets that
 * have none. f16's are not inlined, which would multiply the time that kernels take to compile. */
#ifndef OPS_SIMD_GENERIC_HALVES_H
#define OPS_SIMD_GENERIC_HALVES_H

#include <string.h>

typedef uint16_t vhalves __attribute__((vector_size(sizeof(vf) / 2)));
typedef uint32_t vwords __attribute__((vector_size(sizeof(vf))));

#define PICK_WORDS(condition, yes, no)                                                             \
    (((vwords)(condition) & (yes)) | (~(vwords)(condition) & (no)))

SIMD_INLINE vwords load_halves(const void *from) {
    vhalves halves;
    memcpy(&halves, from, sizeof halves);
    return __builtin_convertvector(halves, vwords);
}

SIMD_INLINE void store_halves(void *to, vwords words) {
    vhalves halves = __builtin_convertvector(words, vhalves);
    memcpy(to, &halves, sizeof halves);
}

static __attribute__((noinline, unused)) vf vf_load_f16(const void *from) {
    vwords half = load_halves(from), magnitude = half & 0x7fff;
    vwords normal = (magnitude << 13) + PICK_WORDS(magnitude >= 0x7c00, 224U << 23, 112U << 23);
    /* The last place of 0.5 is that of a subnormal f16. */
    vwords subnormal = (vwords)((vf)(magnitude | (vwords)vf_set(0.5F)) - 0.5F);
    return (vf)(PICK_WORDS(magnitude < 0x400, subnormal, normal) | (half & 0x8000) << 16);
}

static __attribute__((noinline, unused)) void vf_store_f16(void *to, vf x) {
    vwords magnitude = (vwords)x & 0x7fffffff;
    vwords half = (magnitude - (112U << 23) + 0xfff + (magnitude >> 13 & 1)) >> 13;
    vwords subnormal = (vwords)((vf)magnitude + 0.5F) - (vwords)vf_set(0.5F); /* the sum rounds */
    half = PICK_WORDS((vf)magnitude < 0x1p-14F, subnormal, half);
    half = PICK_WORDS((vf)magnitude >= 0x1p16F, 0x7c00, half);
    store_halves(to, PICK_WORDS(magnitude > 0x7f800000, 0x7e00, half) | ((vwords)x >> 16 & 0x8000));
}

SIMD_INLINE vf vf_load_bf16(const void *from) {
    return (vf)(load_halves(from) << 16);
}

SIMD_INLINE void vf_store_high_halves(void *to, vf x) {
    store_halves(to, (vwords)x >> 16);
}

#endif
