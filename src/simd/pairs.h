/* Two vectors at a time to and from 2 * LANES elements of f32, f16 or bf16.
 *
 * A pair fills one register with bf16, so it is rounded in about half the instructions that two
 * single vectors take. It must not hold a signalling NaN, which arithmetic never gives, unless that
 * was loaded from bf16.
 *
 * Work that treats all elements alike can take them in any order, which spares bf16 the shuffles:
 * its even elements are then the first vector, and its odd ones the second. */
#ifndef OPS_SIMD_PAIRS_H
#define OPS_SIMD_PAIRS_H

#include "simd/narrow.h"

enum { PAIR = 2 * LANES };

/* The order of a pair's elements, and how little rounding its store needs. */
typedef enum pair_form {
    IN_ORDER,
    SELECTED_IN_ORDER, /* the values are of their type already */
    ANY_ORDER,
    SELECTED,    /* likewise, in any order */
    APPROXIMATED /* in any order; they are inexact, and any NaN stems from their type */
} pair_form;

#define HIGH_HALF 0xffff0000U

/* An approximation that falls on a tie says nothing of the side that the exact value is on. So it
 * is taken for a little larger, and then rounds in one addition. */
SIMD_INLINE vf past_ties(vf x) {
    return (vf)((vwords)x + 0x8000);
}

/* x as a pair of this form would be stored, so that a single vector can give the same bits. */
SIMD_INLINE vf vf_settle(ops_dtype dtype, pair_form form, vf x) {
    if (dtype != OPS_BF16)
        return x;
    return (vf)((vwords)(form == APPROXIMATED ? past_ties(x) : vf_round_high_halves(x)) &
                HIGH_HALF);
}

#ifdef OPS_SIMD_AVX2_H

/* Rounds numbers whose high and low halves are in two vectors. An even one must be past the tie to
 * round up. Neither the largest NaN nor the most negative may wrap around. */
SIMD_INLINE vf round_halves(vi high, vi low) {
    vi past_tie = _mm256_subs_epu16(low, _mm256_andnot_si256(high, _mm256_set1_epi16(1)));
    return (vf)_mm256_max_epu16(_mm256_subs_epi16(high, _mm256_srai_epi16(past_tie, 15)), high);
}

SIMD_INLINE vf high_halves_of(vf even, vf odd) {
    return (vf)_mm256_blend_epi16(_mm256_srli_epi32((vi)even, 16), (vi)odd, 0xaa);
}

SIMD_INLINE vf interleaved_bf16(vf even, vf odd) {
    return round_halves((vi)high_halves_of(even, odd),
                        _mm256_blend_epi16((vi)even, _mm256_slli_epi32((vi)odd, 16), 0xaa));
}

SIMD_INLINE vf joined_bf16(bool rounds, vf first, vf second) {
    const vi sort = _mm256_setr_epi64x(0x0f0e0b0a07060302, 0x0d0c090805040100, 0x0f0e0b0a07060302,
                                       0x0d0c090805040100);
    vi a = _mm256_shuffle_epi8((vi)first, sort), b = _mm256_shuffle_epi8((vi)second, sort);
    vi high = _mm256_unpacklo_epi64(a, b);
    vf quarters = rounds ? round_halves(high, _mm256_unpackhi_epi64(a, b)) : (vf)high;
    return (vf)_mm256_permute4x64_epi64((vi)quarters, 0xd8);
}

#elif defined(OPS_SIMD_AVX512_H) && !defined(OPS_EMULATE_AVX512)

/* As for AVX2. */
SIMD_INLINE vf round_halves(vi high, vi low) {
    vi past_tie = _mm512_subs_epu16(low, _mm512_andnot_si512(high, _mm512_set1_epi16(1)));
    return (vf)_mm512_max_epu16(_mm512_subs_epi16(high, _mm512_srai_epi16(past_tie, 15)), high);
}

SIMD_INLINE vf high_halves_of(vf even, vf odd) {
    return (vf)((vwords)even >> 16 | ((vwords)odd & HIGH_HALF));
}

SIMD_INLINE vf interleaved_bf16(vf even, vf odd) {
    return round_halves((vi)high_halves_of(even, odd),
                        (vi)(((vwords)even & ~HIGH_HALF) | (vwords)odd << 16));
}

SIMD_INLINE vf joined_bf16(bool rounds, vf first, vf second) {
    const vwords lows = (vwords)vi_load(lane_numbers) * 0x00040004 + 0x00020000;
    vi high = _mm512_permutex2var_epi16((vi)first, (vi)(lows + 0x00010001), (vi)second);
    return rounds ? round_halves(high, _mm512_permutex2var_epi16((vi)first, (vi)lows, (vi)second))
                  : (vf)high;
}

#else

SIMD_INLINE vf high_halves_of(vf even, vf odd) {
    return (vf)((vwords)even >> 16 | ((vwords)odd & HIGH_HALF));
}

SIMD_INLINE vf interleaved_bf16(vf even, vf odd) {
    return high_halves_of(vf_round_high_halves(even), vf_round_high_halves(odd));
}

SIMD_INLINE vf joined_bf16(bool rounds, vf first, vf second) {
    uint16_t halves[2 * LANES];
    vf_store_high_halves(halves, rounds ? vf_round_high_halves(first) : first);
    vf_store_high_halves(halves + LANES, rounds ? vf_round_high_halves(second) : second);
    vf both;
    memcpy(&both, halves, sizeof both);
    return both;
}

#endif

SIMD_INLINE vf pair_as_bf16(pair_form form, vf first, vf second) {
    return form < ANY_ORDER       ? joined_bf16(form == IN_ORDER, first, second)
           : form == ANY_ORDER    ? interleaved_bf16(first, second)
           : form == APPROXIMATED ? high_halves_of(past_ties(first), past_ties(second))
                                  : high_halves_of(first, second);
}

SIMD_INLINE void load_pair_as(ops_dtype dtype, pair_form form, const void *from, vf x[2]) {
    if (dtype == OPS_BF16 && form >= ANY_ORDER) {
        vwords both = (vwords)vf_load(from);
        x[0] = (vf)(both << 16), x[1] = (vf)(both & HIGH_HALF);
    } else {
        x[0] = vf_load_as(dtype, from), x[1] = vf_load_as(dtype, float_at(dtype, from, LANES));
    }
}

SIMD_INLINE vf vf_swap_neighbours(vf x) {
    static const int32_t neighbours[MAX_LANES] = {1, 0, 3,  2,  5,  4,  7,  6,
                                                  9, 8, 11, 10, 13, 12, 15, 14};
    return vf_permute(x, vi_load(neighbours));
}

/* Puts a pair that is in order into the order in which `dtype` is loaded in ANY_ORDER. */
SIMD_INLINE void reorder_pair(ops_dtype dtype, vf x[2]) {
    vf odds = vf_odds(x[0], x[1]);
    if (dtype == OPS_BF16)
        x[0] = vf_evens(x[0], x[1]), x[1] = odds;
}

/* Undoes that. */
SIMD_INLINE void restore_pair(ops_dtype dtype, vf x[2]) {
    if (dtype == OPS_BF16)
        vf_zip(x[0], x[1], x);
}

SIMD_INLINE void store_pair_as(ops_dtype dtype, pair_form form, void *to, vf first, vf second) {
    if (dtype == OPS_BF16)
        vf_store(to, pair_as_bf16(form, first, second));
    else
        vf_store_as(dtype, to, first), vf_store_as(dtype, float_at(dtype, to, LANES), second);
}

#endif
