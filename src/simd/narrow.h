/* Vectors of f32 to and from memory that holds f32, f16 or bf16. Storing rounds to even and keeps
 * NaN. With a constant `dtype` only that type's code remains. */
#ifndef OPS_SIMD_NARROW_H
#define OPS_SIMD_NARROW_H

#include "simd/simd.h"

#include <string.h>

typedef uint32_t vwords __attribute__((vector_size(sizeof(vf))));

/* Calls function(type, ...) with a constant type. */
#define WITH_FLOAT_TYPE(dtype, function, ...)                                                      \
    ((dtype) == OPS_F32   ? function(OPS_F32, __VA_ARGS__)                                         \
     : (dtype) == OPS_F16 ? function(OPS_F16, __VA_ARGS__)                                         \
                          : function(OPS_BF16, __VA_ARGS__))

SIMD_INLINE int64_t float_bytes(ops_dtype dtype) {
    return dtype == OPS_F32 ? 4 : 2;
}

SIMD_INLINE void *float_at(ops_dtype dtype, const void *data, int64_t index) {
    return (char *)data + index * float_bytes(dtype);
}

/* The high half of each lane becomes the nearest bf16. The low one is left over. */
SIMD_INLINE vf vf_round_high_halves(vf x) {
    vwords bits = (vwords)x, is_nan = (vwords)(x != x); /* NOLINT(misc-redundant-expression) */
    return (vf)((bits + 0x7fff + (bits >> 16 & 1)) | is_nan);
}

SIMD_INLINE void vf_store_bf16(void *to, vf x) {
    vf_store_high_halves(to, vf_round_high_halves(x));
}

SIMD_INLINE vf vf_load_as(ops_dtype dtype, const void *from) {
    return dtype == OPS_F32   ? vf_load(from)
           : dtype == OPS_F16 ? vf_load_f16(from)
                              : vf_load_bf16(from);
}

SIMD_INLINE void vf_store_as(ops_dtype dtype, void *to, vf x) {
    if (dtype == OPS_F32)
        vf_store(to, x);
    else if (dtype == OPS_F16)
        vf_store_f16(to, x);
    else
        vf_store_bf16(to, x);
}

/* Up to `count` 16-bit elements that lie `step` apart, through the stack. */
static __attribute__((noinline, unused)) vf gather_halves(ops_dtype dtype, const uint16_t *from,
                                                          int64_t step, int64_t count) {
    typedef uint16_t halves __attribute__((vector_size(sizeof(vf) / 2)));
    halves lanes = {0};
    UNROLLED_FOR (i, LANES)
        if (i < count)
            lanes[i] = from[i * step];
    return dtype == OPS_F16 ? vf_load_f16(&lanes) : vf_load_bf16(&lanes);
}

static __attribute__((noinline, unused)) void scatter_halves(ops_dtype dtype, uint16_t *to,
                                                             int64_t step, vf x, int64_t count) {
    uint16_t lanes[LANES];
    if (dtype == OPS_F16)
        vf_store_f16(lanes, x);
    else
        vf_store_bf16(lanes, x);
    UNROLLED_FOR (i, LANES)
        if (i < count)
            to[i * step] = lanes[i];
}

/* The same for fewer than LANES contiguous ones. */
#if defined(OPS_SIMD_AVX512_H) && !defined(OPS_EMULATE_AVX512)

SIMD_INLINE vf load_few_halves(ops_dtype dtype, const uint16_t *from, int64_t count) {
    const __m256i lanes = _mm256_maskz_loadu_epi16((vmask)((1U << max64(count, 0)) - 1), from);
    return dtype == OPS_F16 ? vf_load_f16(&lanes) : vf_load_bf16(&lanes);
}

SIMD_INLINE void store_few_halves(ops_dtype dtype, uint16_t *to, vf x, int64_t count) {
    __m256i lanes;
    dtype == OPS_F16 ? vf_store_f16(&lanes, x) : vf_store_bf16(&lanes, x);
    _mm256_mask_storeu_epi16(to, (vmask)((1U << count) - 1), lanes);
}

#else

/* They move in pieces of 4, 2 and 1. A load assembles them in registers, since it would have to
 * wait for several stores to the stack. */
static __attribute__((noinline, unused)) vf load_few_halves(ops_dtype dtype, const uint16_t *from,
                                                            int64_t count) {
    typedef uint64_t fours __attribute__((vector_size(sizeof(vf) / 2)));
    fours lanes = {0};
    UNROLLED_FOR (i, LANES / 4) {
        const int64_t left = count - 4 * i;
        uint64_t four = 0;
        uint32_t two = 0;
        if (left >= 4)
            memcpy(&four, from + 4 * i, sizeof four);
        else if (left >= 2)
            memcpy(&two, from + 4 * i, sizeof two);
        if (left == 1 || left == 3)
            four = (uint64_t)from[count - 1] << 16 * (left - 1);
        lanes[i] = four | two;
    }
    return dtype == OPS_F16 ? vf_load_f16(&lanes) : vf_load_bf16(&lanes);
}

static __attribute__((noinline, unused)) void store_few_halves(ops_dtype dtype, uint16_t *to, vf x,
                                                               int64_t count) {
    uint16_t lanes[LANES];
    dtype == OPS_F16 ? vf_store_f16(lanes, x) : vf_store_bf16(lanes, x);
    UNROLLED_FOR (halving, 4) {
        const int piece = LANES / 2 >> halving;
        const int64_t first = count & -2 * piece;
        if (count & piece)
            memcpy(to + first, lanes + first, (size_t)piece * sizeof *to);
    }
}

#endif

/* The rest are the functions of simd.h without the `_as`, for any of the types. */
SIMD_INLINE vf vf_load_upto_as(ops_dtype dtype, const void *from, int64_t count) {
    return count >= LANES     ? vf_load_as(dtype, from)
           : dtype == OPS_F32 ? vf_load_n(from, (int)count)
                              : load_few_halves(dtype, from, count);
}

SIMD_INLINE void vf_store_upto_as(ops_dtype dtype, void *to, vf x, int64_t count) {
    if (count >= LANES)
        vf_store_as(dtype, to, x);
    else if (dtype == OPS_F32)
        vf_store_n(to, x, (int)count);
    else if (count > 0)
        store_few_halves(dtype, to, x, count);
}

SIMD_INLINE vf vf_set_as(ops_dtype dtype, const void *from) {
    if (dtype == OPS_F32)
        return vf_set(*(const float *)from);
    typedef uint16_t halves __attribute__((vector_size(sizeof(vf) / 2)));
    halves lanes = (halves){0} + *(const uint16_t *)from;
    return vf_load_as(dtype, &lanes);
}

SIMD_INLINE vf vf_gather_upto_as(ops_dtype dtype, const void *from, int64_t step, int64_t count) {
    return dtype == OPS_F32 ? vf_gather_upto(from, step, count)
           : step == 1      ? vf_load_upto_as(dtype, from, count)
           : step == 0      ? vf_set_as(dtype, from)
                            : gather_halves(dtype, from, step, count);
}

SIMD_INLINE void vf_scatter_upto_as(ops_dtype dtype, void *to, int64_t step, vf x, int64_t count) {
    if (dtype == OPS_F32)
        vf_scatter_upto(to, step, x, count);
    else if (step == 1)
        vf_store_upto_as(dtype, to, x, count);
    else
        scatter_halves(dtype, to, step, x, count);
}

#endif
