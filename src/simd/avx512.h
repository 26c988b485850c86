/* x86-64 with AVX-512 F, BW, DQ and VL, or, to test these kernels elsewhere, SIMDe's emulation. */
#ifndef OPS_SIMD_AVX512_H
#define OPS_SIMD_AVX512_H

#ifdef OPS_EMULATE_AVX512
#define SIMDE_ENABLE_NATIVE_ALIASES
#include <simde/x86/avx512.h>
#define VF_SLEEF VF_SLEEF_BY_LANE
#else
#include <immintrin.h>
#define VF_SLEEF(name, ulps, x) Sleef_##name##f16_##ulps##avx512f(x)
#endif

#include "simd/x86_streams.h"

enum { LANES = 16, REGISTERS = 32 };

typedef __m512 vf;
typedef __m512i vi;
typedef uint16_t vmask;

SIMD_INLINE vf vf_zero(void) {
    return _mm512_setzero_ps();
}

SIMD_INLINE vf vf_set(float x) {
    return _mm512_set1_ps(x);
}

SIMD_INLINE vf vf_load(const float *from) {
    return _mm512_loadu_ps(from);
}

SIMD_INLINE void vf_store(float *to, vf x) {
    _mm512_storeu_ps(to, x);
}

SIMD_INLINE vf vf_add(vf a, vf b) {
    return _mm512_add_ps(a, b);
}

SIMD_INLINE vf vf_sub(vf a, vf b) {
    return _mm512_sub_ps(a, b);
}

SIMD_INLINE vf vf_mul(vf a, vf b) {
    return _mm512_mul_ps(a, b);
}

SIMD_INLINE vf vf_div(vf a, vf b) {
    return _mm512_div_ps(a, b);
}

SIMD_INLINE vf vf_min(vf a, vf b) {
    return _mm512_min_ps(a, b);
}

SIMD_INLINE vf vf_max(vf a, vf b) {
    return _mm512_max_ps(a, b);
}

SIMD_INLINE vf vf_fma(vf a, vf b, vf c) {
    return _mm512_fmadd_ps(a, b, c);
}

SIMD_INLINE vf vf_abs(vf x) {
    return _mm512_andnot_ps(vf_set(-0.0F), x);
}

SIMD_INLINE vf vf_copysign(vf magnitude, vf sign) {
    return _mm512_or_ps(vf_abs(magnitude), _mm512_and_ps(vf_set(-0.0F), sign));
}

SIMD_INLINE vf vf_low_bits_as_exponent(vf x) {
    return _mm512_castsi512_ps(_mm512_slli_epi32(_mm512_castps_si512(x), 23));
}

SIMD_INLINE vmask vf_less(vf a, vf b) {
    return _mm512_cmp_ps_mask(a, b, _CMP_LT_OQ);
}

SIMD_INLINE vf vf_select(vmask mask, vf a, vf b) {
    return _mm512_mask_blend_ps(mask, b, a);
}

SIMD_INLINE vi vi_load(const int32_t *from) {
    return _mm512_loadu_si512(from);
}

SIMD_INLINE vf vf_permute(vf x, vi index) {
    return _mm512_permutexvar_ps(index, x);
}

#ifdef OPS_EMULATE_AVX512 /* SIMDe's masked loads and stores touch the whole vector */
#include "simd/staged_tail.h"
#else
SIMD_INLINE vf vf_load_n(const float *from, int count) {
    return _mm512_maskz_loadu_ps((vmask)((1U << count) - 1), from);
}

SIMD_INLINE void vf_store_n(float *to, vf x, int count) {
    _mm512_mask_storeu_ps(to, (vmask)((1U << count) - 1), x);
}
#endif

static const int32_t lane_numbers[LANES] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};

SIMD_INLINE float vf_sum(vf x) {
    UNROLLED_FOR (round, 4) {
        vi partner = _mm512_xor_si512(vi_load(lane_numbers), _mm512_set1_epi32(8 >> round));
        x = vf_add(x, vf_permute(x, partner));
    }
    return _mm_cvtss_f32(_mm512_castps512_ps128(x));
}

/* Four perfect shuffles of the two halves. */
SIMD_INLINE void vf_transpose(vf rows[LANES]) {
    static const int32_t zip[LANES] = {0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23};
    vi low = vi_load(zip), high = _mm512_add_epi32(low, _mm512_set1_epi32(8));
    UNROLLED_FOR (round, 4) {
        vf zipped[LANES];
        UNROLLED_FOR (i, LANES)
            zipped[i] = _mm512_permutex2var_ps(rows[i / 2], i % 2 ? high : low, rows[i / 2 + 8]);
        UNROLLED_FOR (i, LANES)
            rows[i] = zipped[i];
    }
}

SIMD_INLINE vf vf_sqrt(vf x) {
    return _mm512_sqrt_ps(x);
}

SIMD_INLINE vf vf_max3_or_nan(vf a, vf b, vf c) {
    return vf_select(_mm512_cmp_ps_mask(a, b, _CMP_UNORD_Q), vf_set(__builtin_nanf("")),
                     vf_max(a, vf_max(b, c)));
}

SIMD_INLINE float vf_max_of(vf x) {
    UNROLLED_FOR (round, 4) {
        vi partner = _mm512_xor_si512(vi_load(lane_numbers), _mm512_set1_epi32(8 >> round));
        x = vf_max(x, vf_permute(x, partner));
    }
    return _mm_cvtss_f32(_mm512_castps512_ps128(x));
}

SIMD_INLINE vf vf_evens(vf a, vf b) {
    return _mm512_permutex2var_ps(a, _mm512_slli_epi32(vi_load(lane_numbers), 1), b);
}

SIMD_INLINE void vf_stream(float *to, vf x) {
#ifndef OPS_EMULATE_AVX512
    if (__builtin_expect((uintptr_t)to % sizeof x == 0, 1)) {
        _mm512_stream_ps(to, x);
        return;
    }
#endif
    stream_16_bytes(to, _mm512_castps512_ps128(x));
    stream_16_bytes(to + 4, _mm512_extractf32x4_ps(x, 1));
    stream_16_bytes(to + 8, _mm512_extractf32x4_ps(x, 2));
    stream_16_bytes(to + 12, _mm512_extractf32x4_ps(x, 3));
}

#ifdef OPS_EMULATE_AVX512
#include "simd/generic_halves.h"
#else
SIMD_INLINE vf vf_load_f16(const void *from) {
    return _mm512_cvtph_ps(_mm256_loadu_si256(from));
}

SIMD_INLINE __m256i rounded_to_f16(vf x) {
    return _mm512_maskz_cvtps_ph(UINT16_MAX, x, _MM_FROUND_TO_NEAREST_INT);
}

SIMD_INLINE void vf_store_f16(void *to, vf x) {
    _mm256_storeu_si256(to, rounded_to_f16(x));
}

SIMD_INLINE vf vf_load_bf16(const void *from) {
    return (vf)_mm512_slli_epi32(_mm512_cvtepu16_epi32(_mm256_loadu_si256(from)), 16);
}

SIMD_INLINE void vf_store_high_halves(void *to, vf x) {
    _mm256_storeu_si256(to, _mm512_cvtepi32_epi16(_mm512_srli_epi32((vi)x, 16)));
}
#endif

#endif
