/* x86-64 with AVX2 and FMA. */
#ifndef OPS_SIMD_AVX2_H
#define OPS_SIMD_AVX2_H

#include <immintrin.h>

#include "simd/x86_streams.h"

enum { LANES = 8, REGISTERS = 16 };

typedef __m256 vf;
typedef __m256i vi;
typedef __m256 vmask;

#define VF_SLEEF(name, ulps, x) Sleef_##name##f8_##ulps##avx2(x)

SIMD_INLINE vf vf_zero(void) {
    return _mm256_setzero_ps();
}

SIMD_INLINE vf vf_set(float x) {
    return _mm256_set1_ps(x);
}

SIMD_INLINE vf vf_load(const float *from) {
    return _mm256_loadu_ps(from);
}

SIMD_INLINE void vf_store(float *to, vf x) {
    _mm256_storeu_ps(to, x);
}

SIMD_INLINE vf vf_add(vf a, vf b) {
    return _mm256_add_ps(a, b);
}

SIMD_INLINE vf vf_sub(vf a, vf b) {
    return _mm256_sub_ps(a, b);
}

SIMD_INLINE vf vf_mul(vf a, vf b) {
    return _mm256_mul_ps(a, b);
}

SIMD_INLINE vf vf_div(vf a, vf b) {
    return _mm256_div_ps(a, b);
}

SIMD_INLINE vf vf_min(vf a, vf b) {
    return _mm256_min_ps(a, b);
}

SIMD_INLINE vf vf_max(vf a, vf b) {
    return _mm256_max_ps(a, b);
}

SIMD_INLINE vf vf_fma(vf a, vf b, vf c) {
    return _mm256_fmadd_ps(a, b, c);
}

SIMD_INLINE vf vf_abs(vf x) {
    return _mm256_andnot_ps(vf_set(-0.0F), x);
}

SIMD_INLINE vf vf_copysign(vf magnitude, vf sign) {
    return _mm256_or_ps(vf_abs(magnitude), _mm256_and_ps(vf_set(-0.0F), sign));
}

SIMD_INLINE vf vf_low_bits_as_exponent(vf x) {
    return _mm256_castsi256_ps(_mm256_slli_epi32(_mm256_castps_si256(x), 23));
}

SIMD_INLINE vmask vf_less(vf a, vf b) {
    return _mm256_cmp_ps(a, b, _CMP_LT_OQ);
}

SIMD_INLINE vf vf_select(vmask mask, vf a, vf b) {
    return _mm256_blendv_ps(b, a, mask);
}

SIMD_INLINE vi vi_load(const int32_t *from) {
    return _mm256_loadu_si256((const __m256i *)from);
}

SIMD_INLINE vf vf_permute(vf x, vi index) {
    return _mm256_permutevar8x32_ps(x, index);
}

SIMD_INLINE vf vf_load_n(const float *from, int count) {
    vi lane = _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7);
    return _mm256_maskload_ps(from, _mm256_cmpgt_epi32(_mm256_set1_epi32(count), lane));
}

/* In pieces of 4, 2 and 1: AMD's masked store takes some 40 operations. */
SIMD_INLINE void vf_store_n(float *to, vf x, int count) {
    __m128 part = _mm256_castps256_ps128(x);
    if (count & 8)
        vf_store(to, x);
    if (count & 4) {
        _mm_storeu_ps(to, part);
        part = _mm256_extractf128_ps(x, 1), to += 4;
    }
    if (count & 2) {
        _mm_storeu_si64(to, _mm_castps_si128(part));
        part = _mm_movehl_ps(part, part), to += 2;
    }
    if (count & 1)
        _mm_store_ss(to, part);
}

SIMD_INLINE float vf_sum(vf x) {
    __m128 sum = _mm_add_ps(_mm256_castps256_ps128(x), _mm256_extractf128_ps(x, 1));
    sum = _mm_add_ps(sum, _mm_movehl_ps(sum, sum));
    return _mm_cvtss_f32(_mm_add_ss(sum, _mm_movehdup_ps(sum)));
}

SIMD_INLINE void vf_transpose(vf rows[LANES]) {
    vf pairs[LANES], quads[LANES];
    UNROLLED_FOR (i, 4) {
        pairs[2 * i] = _mm256_unpacklo_ps(rows[2 * i], rows[2 * i + 1]);
        pairs[2 * i + 1] = _mm256_unpackhi_ps(rows[2 * i], rows[2 * i + 1]);
    }
    UNROLLED_FOR (i, 4) {
        int first = i / 2 * 4 + i % 2;
        quads[2 * i] = _mm256_shuffle_ps(pairs[first], pairs[first + 2], 0x44);
        quads[2 * i + 1] = _mm256_shuffle_ps(pairs[first], pairs[first + 2], 0xee);
    }
    UNROLLED_FOR (i, 4) {
        rows[i] = _mm256_permute2f128_ps(quads[i], quads[i + 4], 0x20);
        rows[i + 4] = _mm256_permute2f128_ps(quads[i], quads[i + 4], 0x31);
    }
}

SIMD_INLINE vf vf_sqrt(vf x) {
    return _mm256_sqrt_ps(x);
}

SIMD_INLINE vf vf_max3_or_nan(vf a, vf b, vf c) {
    __asm__("" : "+x"(a), "+x"(b)); /* or GCC loads each twice, by way of the stack */
    return _mm256_or_ps(vf_max(a, vf_max(b, c)), _mm256_cmp_ps(a, b, _CMP_UNORD_Q));
}

SIMD_INLINE float vf_max_of(vf x) {
    __m128 top = _mm_max_ps(_mm256_castps256_ps128(x), _mm256_extractf128_ps(x, 1));
    top = _mm_max_ps(top, _mm_movehl_ps(top, top));
    return _mm_cvtss_f32(_mm_max_ss(top, _mm_movehdup_ps(top)));
}

SIMD_INLINE vf vf_evens(vf a, vf b) {
    return _mm256_castpd_ps(
        _mm256_permute4x64_pd(_mm256_castps_pd(_mm256_shuffle_ps(a, b, 0x88)), 0xd8));
}

SIMD_INLINE void vf_stream(float *to, vf x) {
    stream_16_bytes(to, _mm256_castps256_ps128(x));
    stream_16_bytes(to + 4, _mm256_extractf128_ps(x, 1));
}

SIMD_INLINE vf vf_load_f16(const void *from) {
    return _mm256_cvtph_ps(_mm_loadu_si128(from));
}

SIMD_INLINE void vf_store_f16(void *to, vf x) {
    _mm_storeu_si128(to, _mm256_cvtps_ph(x, _MM_FROUND_TO_NEAREST_INT));
}

/* The load fills both halves of the register, so that one shuffle within them does it. */
SIMD_INLINE vf vf_load_bf16(const void *from) {
    const vi spread = _mm256_setr_epi32(0x01008080, 0x03028080, 0x05048080, 0x07068080, 0x09088080,
                                        0x0b0a8080, 0x0d0c8080, 0x0f0e8080);
    vi both = _mm256_broadcastsi128_si256(_mm_loadu_si128(from));
    return _mm256_castsi256_ps(_mm256_shuffle_epi8(both, spread));
}

SIMD_INLINE void vf_store_high_halves(void *to, vf x) {
    vi gathered =
        _mm256_shuffle_epi8(_mm256_castps_si256(x), _mm256_set1_epi64x(0x0f0e0b0a07060302));
    _mm_storeu_si128(to, _mm256_castsi256_si128(_mm256_permute4x64_epi64(gathered, 0x08)));
}

#endif
