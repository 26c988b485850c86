/* AVX2 and AVX-512, with or without VNNI. */
#ifndef OPS_SIMD_INTEGER_X86_H
#define OPS_SIMD_INTEGER_X86_H

#if defined(OPS_EMULATE_AVX512) && defined(SIMD_DOT)
#include <simde/x86/avx512/dpbusd.h>
#endif

SIMD_INLINE __m256i widen_8_bytes(const uint8_t *from) {
    return _mm256_cvtepu8_epi32(_mm_loadu_si64(from));
}

/* NaN converts to 0x80000000, whose low byte stays 0 when it is saturated to 16 bits. */
SIMD_INLINE void store_32_bytes(uint8_t *to, const __m256 x[4], uint8_t add) {
    __m256i halves[2];
    UNROLLED_FOR (i, 2)
        halves[i] =
            _mm256_set1_epi16(UINT8_MAX) &
            _mm256_packs_epi32(_mm256_cvtps_epi32(x[2 * i]), _mm256_cvtps_epi32(x[2 * i + 1]));
    __m256i bytes = _mm256_permutevar8x32_epi32(_mm256_packus_epi16(halves[0], halves[1]),
                                                _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7));
    _mm256_storeu_si256((void *)to, _mm256_add_epi8(bytes, _mm256_set1_epi8((char)add)));
}

SIMD_INLINE void widen_16_bytes(void *to, bytes16 x) {
    _mm256_storeu_si256(to, _mm256_cvtepu8_epi16((__m128i)x));
}

#ifdef OPS_SIMD_AVX2_H

#define X86(name) _mm256_##name
#define X86_REGISTER "x"
typedef __m128i half_vector;

SIMD_INLINE vu vu_load_bytes(const uint8_t *from) {
    return (vu)widen_8_bytes(from);
}

SIMD_INLINE void vf_store_bytes(uint8_t *to, const vf x[BYTE_VECTORS], uint8_t add) {
    store_32_bytes(to, x, add);
}

#elif defined(OPS_EMULATE_AVX512) /* SIMDe lacks these conversions */

#define X86(name) simde_mm512_##name
typedef __m256i half_vector;

SIMD_INLINE vu vu_load_bytes(const uint8_t *from) {
    return vu_load((__m256i[]){widen_8_bytes(from), widen_8_bytes(from + 8)});
}

SIMD_INLINE void vf_store_bytes(uint8_t *to, const vf x[BYTE_VECTORS], uint8_t add) {
    __m256 halves[2 * BYTE_VECTORS];
    memcpy(halves, x, sizeof halves);
    store_32_bytes(to, halves, add);
    store_32_bytes(to + 32, halves + BYTE_VECTORS, add);
}

#else

#define X86(name) _mm512_##name
#define X86_REGISTER "v"
typedef __m256i half_vector;

SIMD_INLINE vu vu_load_bytes(const uint8_t *from) {
    return (vu)_mm512_cvtepu8_epi32(_mm_loadu_si128((const void *)from));
}

SIMD_INLINE void vf_store_bytes(uint8_t *to, const vf x[BYTE_VECTORS], uint8_t add) {
    vi halves[2];
    UNROLLED_FOR (i, 2)
        halves[i] =
            _mm512_set1_epi16(UINT8_MAX) &
            _mm512_packs_epi32(_mm512_cvtps_epi32(x[2 * i]), _mm512_cvtps_epi32(x[2 * i + 1]));
    vi order = _mm512_setr_epi32(0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15);
    vi bytes = _mm512_permutexvar_epi32(order, _mm512_packus_epi16(halves[0], halves[1]));
    _mm512_storeu_si512(to, _mm512_add_epi8(bytes, _mm512_set1_epi8((char)add)));
}

#endif

#ifdef OPS_SIMD_AVX512_H
SIMD_INLINE vu vu_zip(vu a, vu b, int half) {
    const vu lanes = vu_load(lane_numbers);
    const vu index = lanes / 2 + lanes % 2 * LANES + (uint32_t)half * LANES / 2;
    return (vu)X86(permutex2var_epi32)((vi)a, (vi)index, (vi)b);
}
#endif

/* The sums are updated in assembly, since GCC would regroup a tile's additions, move the sums from
 * register to register, and spill them. */
SIMD_INLINE vu add_to(vu sum, vi term) {
#ifdef X86_REGISTER
    __asm__ volatile("vpaddd %1, %0, %0" : "+" X86_REGISTER(sum) : X86_REGISTER(term));
    return sum;
#else
    return sum + (vu)term;
#endif
}

SIMD_INLINE vu add_pair_products(vu sum, vu x, vu w) {
    return add_to(sum, X86(madd_epi16)((vi)x, (vi)w));
}

#if defined(SIMD_DOT) || defined(DOT_MAY_SATURATE)

typedef uint8_t dot_input;
enum { DOT_TERMS = 4, DOT_IS_SIGNED = 0 };

SIMD_INLINE vu dot_load(const int8_t *from) {
    return vu_load(from);
}

#endif

#ifdef SIMD_DOT

#define DOT_CYCLES 0.55

SIMD_INLINE vu dot_add(vu sum, vu x, vu w) {
#if defined(OPS_EMULATE_AVX512) && defined(OPS_SIMD_AVX512_H)
    return (vu)simde_mm512_dpbusd_epi32((vi)sum, (vi)x, (vi)w);
#elif defined(OPS_EMULATE_AVX512)
    return (vu)simde_mm256_dpbusd_epi32((vi)sum, (vi)x, (vi)w);
#elif defined(OPS_SIMD_AVX512_H)
    __asm__ volatile("vpdpbusd %2, %1, %0" : "+v"(sum) : "v"(x), "v"(w));
    return sum;
#else
    __asm__ volatile("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sum) : "x"(x), "x"(w));
    return sum;
#endif
}

#elif defined(DOT_MAY_SATURATE)

#define DOT_SATURATES
#define DOT_CYCLES 1.05

SIMD_INLINE vu add_pairs(vu sum, vi pairs) {
    return add_pair_products(sum, (vu)pairs, (vu)X86(set1_epi16)(1));
}

SIMD_INLINE vu dot_add(vu sum, vu x, vu w) {
    return add_pairs(sum, X86(maddubs_epi16)((vi)x, (vi)w));
}

#ifdef OPS_SIMD_AVX2_H
#define DOT_LACKS_A_REGISTER

SIMD_INLINE vu dot_add_from(vu sum, vu x, const int8_t *from) {
    __asm__ volatile("vpmaddubsw %1, %0, %0" : "+x"(x) : "m"(*(const int8_t(*)[sizeof(vu)])from));
    return add_pairs(sum, (vi)x);
}
#endif

#else

typedef int16_t dot_input;
enum { DOT_TERMS = 2, DOT_IS_SIGNED = 0 };
#define DOT_CYCLES 0.7

SIMD_INLINE vu dot_load(const int8_t *from) {
    half_vector narrow;
    memcpy(&narrow, from, sizeof narrow);
    return (vu)X86(cvtepi8_epi16)(narrow);
}

SIMD_INLINE vu dot_add(vu sum, vu x, vu w) {
    return add_pair_products(sum, x, w);
}

#endif
#endif
