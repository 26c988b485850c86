/* The vector vocabulary that *.simd.c files are written in. The build defines SIMD_ISA and
 * SIMD_HEADER, and each instruction set's header defines the following.
 *
 *   LANES, REGISTERS        f32 lanes in a vector; vector registers
 *   vf, vi, vmask           vectors of f32, of lane numbers, and of truth values
 *   vf_zero, vf_set         constants
 *   vf_load, vf_store       at any alignment
 *   vf_load_n, vf_store_n   the first 0 to LANES lanes, touching no other memory; others load as 0
 *   vf_stream               a store past the caches, to a multiple of 16 bytes
 *   stream_fence            makes such stores visible to other threads
 *   vf_add, vf_sub, vf_mul, vf_div, vf_sqrt
 *   vf_fma(a, b, c)         a * b + c, fused where the hardware can
 *   vf_min, vf_max          NaN if the second argument is NaN; unspecified if only the first is
 *   vf_max3_or_nan          the largest of three; NaN if any is
 *   vf_abs, vf_copysign
 *   vf_less, vf_select      a < b, false for NaN; mask ? a : b
 *   vf_low_bits_as_exponent the f32 whose bits are those of the argument, shifted left by 23
 *   vf_sum                  the sum of the lanes
 *   vf_max_of               the largest lane; unspecified if one is NaN
 *   vf_evens(a, b)          the even lanes of a, then those of b
 *   vi_load, vf_permute     lane i of the result is lane index[i] of the argument
 *   vf_transpose            LANES vectors, in place
 *   vf_load_f16, vf_store_f16, vf_load_bf16, vf_store_high_halves    16-bit elements; see narrow.h
 *   VF_SLEEF(name, ulps, x) a function of one argument from SLEEF, such as (exp, u10, x)
 */
#ifndef OPS_SIMD_SIMD_H
#define OPS_SIMD_SIMD_H

#include "core/isa.h"

#include <string.h>

#define SIMD_JOIN(table, isa) table##_##isa
#define SIMD_EXPAND_AND_JOIN(table, isa) SIMD_JOIN(table, isa)
#define SIMD_NAME(table) SIMD_EXPAND_AND_JOIN(table, SIMD_ISA)

/* UNROLLED_FOR is a loop with a constant count, fully unrolled so that arrays of vectors stay in
 * registers. Where a count is constant only after inlining, loop to its maximum with an `if`
 * inside: Clang unrolls before it inlines. Instrumented or emulated, that much code takes many
 * minutes to compile, so those builds keep the kernels compact. */
#ifdef OPS_COMPACT_KERNELS
#define SIMD_INLINE static inline
#define UNROLLED_FOR(i, count) for (int i = 0; i < (count); i++)
#else
#define SIMD_INLINE static inline __attribute__((always_inline))
#define UNROLLED_FOR(i, count) _Pragma("GCC unroll 64") for (int i = 0; i < (count); i++)
#endif

/* For instruction sets that SLEEF has no functions for. The cast drops the `const` that its header
 * puts on results, which Clang takes for part of the type. */
#define VF_SLEEF_BY_LANE(name, ulps, x) vf_by_lane((float (*)(float))Sleef_##name##f_##ulps, x)

#include SIMD_HEADER

static inline vf vf_by_lane(float (*function)(float), vf x) {
    float lanes[LANES];
    vf_store(lanes, x);
    for (int i = 0; i < LANES; i++)
        lanes[i] = function(lanes[i]);
    return vf_load(lanes);
}

/* The bits of a vf, for the compiler's own vector operators. */
typedef int32_t vbits __attribute__((vector_size(sizeof(vf))));

/* 0, 1, 2, ... */
SIMD_INLINE vbits lane_places(void) {
    static const int32_t places[MAX_LANES] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    vbits lanes;
    memcpy(&lanes, places, sizeof lanes);
    return lanes;
}

/* Lanes of a and b, numbered as if b followed a. Constant numbers make it one or two shuffles. */
SIMD_INLINE vf vf_pick(vf a, vf b, vbits numbers) {
#ifdef __clang__
    vf picked = a;
    UNROLLED_FOR (i, LANES)
        picked[i] = numbers[i] < LANES ? a[numbers[i] % LANES] : b[numbers[i] % LANES];
    return picked;
#else
    return __builtin_shuffle(a, b, numbers);
#endif
}

SIMD_INLINE vf vf_odds(vf a, vf b) {
    return vf_pick(a, b, 2 * lane_places() + 1);
}

/* Undoes vf_evens and vf_odds. */
SIMD_INLINE void vf_zip(vf evens, vf odds, vf both[2]) {
    const vbits turns = lane_places() / 2 + lane_places() % 2 * LANES;
    both[0] = vf_pick(evens, odds, turns), both[1] = vf_pick(evens, odds, turns + LANES / 2);
}

/* A bit for each lane in which a comparison held. */
SIMD_INLINE uint32_t true_lanes(vbits truths) {
#if defined(OPS_SIMD_AVX512_H) && !defined(OPS_EMULATE_AVX512)
    return _mm512_movepi32_mask((vi)truths);
#elif defined(OPS_SIMD_AVX2_H)
    return (uint32_t)_mm256_movemask_ps((vf)truths);
#else
    uint32_t bits = 0;
    UNROLLED_FOR (i, LANES)
        bits |= (uint32_t)truths[i] & 1U << i;
    return bits;
#endif
}

/* NaN if either argument is. */
SIMD_INLINE vf vf_max_or_nan(vf a, vf b) {
    return (vf)((vbits)vf_max(a, b) | (a != a)); /* NOLINT(misc-redundant-expression) */
}

/* Keeps NaN. */
SIMD_INLINE vf vf_clamp(vf x, vf low, vf high) {
    return vf_min(high, vf_max(low, x));
}

/* For the last vector of a loop, or any before it: `count` may exceed LANES. */
SIMD_INLINE vf vf_load_upto(const float *from, int64_t count) {
    return count >= LANES ? vf_load(from) : vf_load_n(from, (int)count);
}

SIMD_INLINE void vf_store_upto(float *to, vf x, int64_t count) {
    if (count >= LANES)
        vf_store(to, x);
    else
        vf_store_n(to, x, (int)count);
}

/* The same for elements `step` apart. */
SIMD_INLINE vf vf_gather_upto(const float *from, int64_t step, int64_t count) {
    if (step == 1)
        return vf_load_upto(from, count);
    if (step == 0)
        return vf_set(*from);
    float lanes[LANES] = {0};
    for (int i = 0; i < LANES && i < count; i++)
        lanes[i] = from[i * step];
    return vf_load(lanes);
}

SIMD_INLINE void vf_scatter_upto(float *to, int64_t step, vf x, int64_t count) {
    if (step == 1) {
        vf_store_upto(to, x, count);
        return;
    }
    float lanes[LANES];
    vf_store(lanes, x);
    for (int i = 0; i < LANES && i < count; i++)
        to[i * step] = lanes[i];
}

/* The first `count` lanes of x, and `rest` in the others. */
SIMD_INLINE vf vf_first_upto(vf x, int64_t count, vf rest) {
    static const float numbers[MAX_LANES] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    return count >= LANES ? x : vf_select(vf_less(vf_load(numbers), vf_set((float)count)), x, rest);
}

SIMD_INLINE bool can_stream(const float *to) {
    return (uintptr_t)to % 16 == 0;
}

SIMD_INLINE void vf_store_or_stream(float *to, vf x, bool stream) {
    if (stream)
        vf_stream(to, x);
    else
        vf_store(to, x);
}

/* Fetches a constant count of floats that lie `ahead` bytes past `near`, in or out of bounds. What
 * is far ahead goes only to L2, since it would leave L1 before it is used. */
SIMD_INLINE void prefetch_floats(const float *near, int64_t ahead, int count) {
    const int64_t far = 8 << 10;
    const uintptr_t address = (uintptr_t)near + (uintptr_t)ahead;
    for (size_t byte = 0; byte < count * sizeof(float); byte += CACHE_LINE) {
        const void *at = (const void *)(address + byte); /* NOLINT(performance-no-int-to-ptr) */
        if (ahead > far)
            __builtin_prefetch(at, 0, 2);
        else
            __builtin_prefetch(at);
    }
}

#endif
