/* Halving with vectors along the rows of one channel. A step takes two vectors from each of two
 * rows of x, parts them into even and odd columns, and gives as many vectors of dx. */
#include "pool/halving_strip.h"

/* What a step leaves for the next. */
typedef struct trail {
    vf odds[TAPS];
    shares sent[BOTTOM];
} trail;

/* `whole` is a constant: the caller knows that all the vectors lie within their rows. */
SIMD_INLINE vf load_padded(ops_dtype dtype, bool whole, const void *row, int64_t i, int64_t columns,
                           float rest) {
    if (whole || i + LANES <= columns)
        return vf_load_as(dtype, float_at(dtype, row, i));
    return i >= columns
               ? vf_set(rest)
               : vf_first_upto(vf_load_upto_as(dtype, float_at(dtype, row, i), columns - i),
                               columns - i, vf_set(rest));
}

SIMD_INLINE vf lanes_from(vf a, vf b, int32_t first) {
    return vf_pick(a, b, lane_places() + first);
}

SIMD_INLINE leader search_row(ops_dtype dtype, bool padded, bool whole, const void *x,
                              int64_t columns, int64_t i, vf *last_odds) {
    const vf low = load_padded(dtype, whole, x, i, columns, -INFINITY),
             high = load_padded(dtype, whole, x, i + LANES, columns, -INFINITY);
    const vf evens = vf_evens(low, high), odds = vf_odds(low, high);
    prefetch_as(dtype, float_at(dtype, x, i), AHEAD_BYTES, PAIR);
    if (padded) {
        const vf left = lanes_from(*last_odds, odds, LANES - 1);
        *last_odds = odds;
        return leader_of(left, evens, odds, (vcodes)(lane_codes() + (uint32_t)i == 0) & 1);
    }
    const vf next =
        i + PAIR < columns ? vf_set_as(dtype, float_at(dtype, x, i + PAIR)) : vf_set(-INFINITY);
    return leader_of(evens, odds, lanes_from(evens, next, 1), codes_of(0));
}

SIMD_INLINE void store_part(ops_dtype dtype, const strip *s, int row, int64_t i, vf dx) {
    const int64_t columns = s->columns[row];
    if (i + LANES <= columns)
        store_gradient(whole_vector(dtype, i), s->dx[row], 1, dx, s->accumulate, s->stream);
    else if (i < columns)
        store_gradient(any_vector(dtype, i, columns), s->dx[row], 1, dx, s->accumulate, false);
}

/* With padding, a window's first tap is the last pixel of the step before, so stores lag a step. */
SIMD_INLINE void store_step_of(ops_dtype dtype, bool padded, bool whole, const strip *s, int row,
                               int64_t i, shares last, shares own) {
    const vf evens =
        padded ? last.tap[1] : vf_add(own.tap[0], lanes_from(last.tap[2], own.tap[2], LANES - 1));
    const vf odds =
        padded ? vf_add(last.tap[2], lanes_from(last.tap[0], own.tap[0], 1)) : own.tap[1];
    vf dx[2];
    vf_zip(evens, odds, dx);
    i -= padded ? PAIR : 0;
    if (i < 0)
        return;
    if (whole || i + PAIR <= s->columns[row])
        store_gradient_pair(whole_vector(dtype, i), s->dx[row], dx[0], dx[1], s->accumulate,
                            s->stream);
    else
        store_part(dtype, s, row, i, dx[0]), store_part(dtype, s, row, i + LANES, dx[1]);
}

SIMD_INLINE void take_step(ops_dtype dtype, bool padded, bool whole, const strip *s, float *scratch,
                           int64_t i, trail *t) {
    leader found[TAPS];
    UNROLLED_FOR (row, TAPS)
        if (row > TOP)
            found[row] =
                search_row(dtype, padded, whole, s->x[row], s->columns[row], i, &t->odds[row]);
    prefetch_as(dtype, float_at(dtype, s->dy, i / 2), AHEAD_BYTES, LANES);
    shares sent[BOTTOM];
    route(s, scratch + 3 * (i / 2), found[MIDDLE], found[BOTTOM],
          load_padded(dtype, whole, s->dy, i / 2, s->windows, 0), sent);
    UNROLLED_FOR (row, BOTTOM) {
        store_step_of(dtype, padded, whole, s, row, i, t->sent[row], sent[row]);
        t->sent[row] = sent[row];
    }
}

SIMD_INLINE void image_as(ops_dtype dtype, bool padded, const halved_image *image) {
    const pool_problem *p = &image->problem->pool;
    const int64_t width = p->axis[WIDTH].in;
    const bool stream = streams_lines(dtype, image, width, image->problem->dx.axis[HEIGHT]);
    float *scratch = image->scratch;
    EACH_STRIP (number, p) {
        const strip s = strip_of(dtype, image, number, stream);
        const int64_t whole = min64(min64(s.columns[TOP], s.columns[BOTTOM]), 2 * s.windows);
        trail t = {.odds = {[MIDDLE] = vf_set(-INFINITY), [BOTTOM] = vf_set(-INFINITY)}};
        int64_t i = 0;
        for (; i + PAIR <= whole; i += PAIR)
            take_step(dtype, padded, true, &s, scratch, i, &t);
        for (; i < width + padded; i += PAIR)
            take_step(dtype, padded, false, &s, scratch, i, &t);
        UNROLLED_FOR (row, BOTTOM)
            if (padded)
                store_step_of(dtype, true, false, &s, row, i, t.sent[row], (shares){0});
    }
}

static void halve_image(const halved_image *image) {
    const pool_problem *p = &image->problem->pool;
    if (p->axis[WIDTH].pad_before)
        WITH_FLOAT_TYPE(p->dtype, image_as, true, image);
    else
        WITH_FLOAT_TYPE(p->dtype, image_as, false, image);
}

const halving_kernels SIMD_NAME(halving_along_rows) = {halve_image};
