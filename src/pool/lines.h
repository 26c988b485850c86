/* What the kernels of pooling's gradient share whose vectors lie along the rows of one channel. */
#ifndef OPS_POOL_LINES_H
#define OPS_POOL_LINES_H

#include "pool/codes.h"
#include "simd/accumulate.h"

#include <math.h>

SIMD_INLINE vcodes lane_codes(void) {
    return (vcodes)lane_places();
}

/* The lanes of a short row's vector that lie past its end become `rest`. Tells whether the row may
 * hold a NaN. */
SIMD_INLINE bool widen_row(ops_dtype dtype, const void *from, int64_t step, int64_t count,
                           float rest, float *to) {
    if (step != 1 || count < LANES) {
        for (int64_t i = 0; i < count; i += LANES)
            vf_store(to + i, vf_first_upto(load_lanes(any_vector(dtype, i, count), from, step),
                                           count - i, vf_set(rest)));
        return true;
    }
    const vf last = load_lanes(whole_vector(dtype, count - LANES), from, 1);
    vbits nans = last != last; /* NOLINT(misc-redundant-expression) */
    for (int64_t i = 0; i < count - LANES; i += LANES) {
        vf x = load_lanes(whole_vector(dtype, i), from, 1);
        vf_store(to + i, x);
        nans |= x != x; /* NOLINT(misc-redundant-expression) */
        prefetch_as(dtype, float_at(dtype, from, i), AHEAD_BYTES, LANES);
    }
    vf_store(to + count - LANES, last);
    prefetch_floats(float_at(dtype, from, count - LANES), AHEAD_BYTES, 1);
    return true_lanes(nans);
}

/* Tap `tap` of a vector of windows. Loads that straddle cache lines take twice as long, so with
 * AVX-512 an odd tap shares those of the one before. */
SIMD_INLINE vf load_tap(int64_t stride, const float *from, int64_t tap) {
    if (sizeof(vf) == CACHE_LINE && stride == 2 && tap % 2)
        return vf_odds(vf_load(from + tap - 1), vf_load(from + tap - 1 + LANES));
    return stride == 2 ? vf_evens(vf_load(from + tap), vf_load(from + tap + LANES))
                       : vf_gather_upto(from + tap, stride, LANES);
}

/* Lets one row of a vector of windows challenge their best. `codes` are those of its first tap. */
SIMD_INLINE void challenge_taps(int64_t stride, int64_t taps, bool may_be_nan, leader *best,
                                const float *from, vcodes codes, uint32_t tap_codes) {
    for (int64_t tap = 0; tap < taps; tap++, codes += tap_codes)
        challenge(may_be_nan, best, load_tap(stride, from, tap), codes);
}

/* Calls function(stride, taps, may_be_nan, ...), with constants for the most common windows. */
#define WITH_WINDOW(a, may_be_nan, function, ...)                                                  \
    ((may_be_nan) || (a)->stride > 2 ? function((a)->stride, (a)->taps, true, __VA_ARGS__)         \
     : (a)->stride == 1              ? function(1, (a)->taps, false, __VA_ARGS__)                  \
     : (a)->taps == 2                ? function(2, 2, false, __VA_ARGS__)                          \
     : (a)->taps == 3                ? function(2, 3, false, __VA_ARGS__)                          \
                                     : function(2, (a)->taps, false, __VA_ARGS__))

/* A row of dy, divided as its averages were; `share` is that of the other axes. */
SIMD_INLINE void share_out(ops_dtype dtype, const tile_axis *a, float share, const void *dy,
                           int64_t step, float *to) {
    const float *own = a->share;
    OVER_RUN(at, dtype, step == 1, 0, a->windows.count, {
        prefetch_floats(float_at(dtype, dy, at.i * step), AHEAD_BYTES, 1);
        vf_store(to + at.i,
                 vf_mul(load_lanes(at, dy, step), vf_mul(vf_load(own + at.i), vf_set(share))));
    });
}

/* Fills an entry of gather_rows. A vector of pixels starts at most one window later with each lane.
 */
SIMD_INLINE void spread(bool is_max, int32_t most, const tile_axis *a, int64_t pitch,
                        const float *dys, const float *codes, float *entry) {
    for (int64_t i = 0; i < a->pixels.count; i += LANES) {
        const int32_t first = a->first[i];
        const vbits count = (vbits)load_codes(a->count + i),
                    lanes = ((vbits)load_codes(a->first + i) - first) & (LANES - 1);
        const vi which = vi_load((const int32_t *)&lanes);
        vf sum = vf_zero();
        for (int32_t k = 0; k < most; k++) {
            int64_t from = min64(first + k, a->windows.count);
            vf dy = (vf)((vbits)vf_permute(vf_load(dys + from), which) & (count > k));
            sum = vf_add(sum, dy);
            if (is_max) {
                vf_store(entry + 2 * k * pitch + i, dy);
                vf_store(entry + (2 * k + 1) * pitch + i, vf_permute(vf_load(codes + from), which));
            }
        }
        if (!is_max)
            vf_store(entry + i, sum);
    }
}

#endif
