/* The gradient of 3x3 max pooling at a stride of 2, in one pass through registers. A lane is a
 * window. A step takes two vectors from each of two rows of x, and gives as many of dx:
 *
 *     top        . a . b . c .     the bottom of the windows above, which is carried in the scratch
 *     middle     . a . b . c .
 *     bottom     . a . b . c .     its dx waits for the windows below
 *
 * A maximum is that of its rows' maxima. So dy goes first to a row, and then to that row's tap.
 * Padding is -infinity, which never beats a window's first element. */
#include "pool/halving.h"

#include "pool/lines.h"

enum { TOP, MIDDLE, BOTTOM };

/* A row of windows. A row of x or dx that does not exist has no columns. */
typedef struct strip {
    const void *x[BOTTOM + 1], *dy;
    void *dx[MIDDLE + 1];
    int64_t x_columns[BOTTOM + 1], dx_columns[MIDDLE + 1], windows;
    float *carried;
    uint32_t first_row; /* of the windows, that is no padding */
    bool accumulate, stream;
} strip;

/* What a row's windows send to each of their taps. */
typedef struct shares {
    vf tap[3];
} shares;

/* What a step leaves for the next. */
typedef struct trail {
    vf odds[BOTTOM + 1];
    shares sent[MIDDLE + 1];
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

SIMD_INLINE vf lanes_from(vf a, vf b, uint32_t first) {
    return vf_pick(a, b, (vbits)(lane_codes() + first));
}

/* The codes of a row's leaders are their taps. */
SIMD_INLINE leader search_row(ops_dtype dtype, bool padded, bool whole, const void *x,
                              int64_t columns, int64_t i, vf *last_odds) {
    const vf low = load_padded(dtype, whole, x, i, columns, -INFINITY),
             high = load_padded(dtype, whole, x, i + LANES, columns, -INFINITY);
    const vf evens = vf_evens(low, high), odds = vf_pick(low, high, (vbits)(2 * lane_codes() + 1));
    prefetch_as(dtype, float_at(dtype, x, i), AHEAD_BYTES, PAIR);
    leader best = {evens, codes_of(0)};
    if (padded) {
        best.value = lanes_from(*last_odds, odds, LANES - 1), *last_odds = odds;
        best.code = (vcodes)(lane_codes() + (uint32_t)i == 0) & 1;
        challenge(true, &best, evens, codes_of(1));
        challenge(true, &best, odds, codes_of(2));
    } else {
        const vf next =
            i + PAIR < columns ? vf_set_as(dtype, float_at(dtype, x, i + PAIR)) : vf_set(-INFINITY);
        challenge(true, &best, odds, codes_of(1));
        challenge(true, &best, lanes_from(evens, next, 1), codes_of(2));
    }
    return best;
}

SIMD_INLINE shares share_among_taps(vcodes winner, vf dy) {
    shares s;
    UNROLLED_FOR (tap, 3)
        s.tap[tap] = if_winner(winner, codes_of((uint32_t)tap), dy);
    return s;
}

SIMD_INLINE void store_part(ops_dtype dtype, const strip *s, int row, int64_t i, vf dx) {
    const int64_t columns = s->dx_columns[row];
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
    const vbits zip = (vbits)(lane_codes() / 2 + lane_codes() % 2 * LANES);
    const vf low = vf_pick(evens, odds, zip), high = vf_pick(evens, odds, zip + LANES / 2);
    i -= padded ? PAIR : 0;
    if (i < 0)
        return;
    if (whole || i + PAIR <= s->dx_columns[row])
        store_gradient_pair(whole_vector(dtype, i), s->dx[row], low, high, s->accumulate,
                            s->stream);
    else
        store_part(dtype, s, row, i, low), store_part(dtype, s, row, i + LANES, high);
}

SIMD_INLINE void take_step(ops_dtype dtype, bool padded, bool whole, const strip *s, int64_t i,
                           trail *t) {
    float *carried = s->carried + 3 * (i / 2);
    leader rows[BOTTOM + 1] = {{vf_load(carried), load_codes(carried + LANES)}};
    leader best = {rows[TOP].value, codes_of(s->first_row)};
    UNROLLED_FOR (k, 2) {
        const int row = MIDDLE + k;
        rows[row] =
            search_row(dtype, padded, whole, s->x[row], s->x_columns[row], i, &t->odds[row]);
        challenge(true, &best, rows[row].value, codes_of((uint32_t)row));
    }
    prefetch_as(dtype, float_at(dtype, s->dy, i / 2), AHEAD_BYTES, LANES);
    shares of_row =
        share_among_taps(best.code, load_padded(dtype, whole, s->dy, i / 2, s->windows, 0));
    of_row.tap[TOP] = vf_add(of_row.tap[TOP], vf_load(carried + 2 * LANES));
    vf_store(carried, rows[BOTTOM].value), vf_store(carried + LANES, (vf)rows[BOTTOM].code);
    vf_store(carried + 2 * LANES, of_row.tap[BOTTOM]);
    UNROLLED_FOR (row, BOTTOM) {
        const shares own = share_among_taps(rows[row].code, of_row.tap[row]);
        store_step_of(dtype, padded, whole, s, row, i, t->sent[row], own);
        t->sent[row] = own;
    }
}

SIMD_INLINE void cross_strip(ops_dtype dtype, bool padded, const strip *s, int64_t width) {
    const int64_t whole = min64(min64(s->x_columns[BOTTOM], s->dx_columns[TOP]), 2 * s->windows);
    trail t = {.odds = {[MIDDLE] = vf_set(-INFINITY), [BOTTOM] = vf_set(-INFINITY)}};
    int64_t i = 0;
    for (; i + PAIR <= whole; i += PAIR)
        take_step(dtype, padded, true, s, i, &t);
    for (; i < width + padded; i += PAIR)
        take_step(dtype, padded, false, s, i, &t);
    UNROLLED_FOR (row, BOTTOM)
        if (padded)
            store_step_of(dtype, true, false, s, row, i, t.sent[row], (shares){0});
}

/* The first strip lies above the windows. It only finds the leaders of their top row. */
SIMD_INLINE void plane_as(ops_dtype dtype, bool padded, const halved_plane *p) {
    const pool_problem *pool = &p->problem->pool;
    const pool_axis down = pool->axis[HEIGHT], along = pool->axis[WIDTH];
    const int64_t x_step = pool->x.axis[HEIGHT], dy_step = pool->y.axis[HEIGHT],
                  dx_step = p->problem->dx.axis[HEIGHT];
    strip s = {.carried = p->scratch, .accumulate = p->problem->accumulate};
    /* Two rows are under way, so neither can complete a cache line for the other. */
    s.stream = p->stream && can_stream(p->dx) &&
               (along.in | dx_step) * float_bytes(dtype) % CACHE_LINE == 0;
    memset(p->scratch, 0, (size_t)halving_scratch_floats(pool) * sizeof(float));
    for (int64_t w = -1, top = -2 - down.pad_before; top < down.in; w++, top += 2) {
        UNROLLED_FOR (row, BOTTOM + 1) {
            const bool exists = top + row >= 0 && top + row < down.in;
            const int64_t place = exists ? top + row : 0;
            s.x[row] = float_at(dtype, p->x, place * x_step), s.x_columns[row] = exists * along.in;
            if (row < BOTTOM)
                s.dx[row] = float_at(dtype, p->dx, place * dx_step),
                s.dx_columns[row] = s.x_columns[row];
        }
        s.windows = w >= 0 && w < down.out ? along.out : 0;
        s.dy = float_at(dtype, p->dy, s.windows ? w * dy_step : 0);
        s.first_row = top < 0;
        cross_strip(dtype, padded, &s, along.in);
    }
}

static void plane(const halved_plane *p) {
    const pool_problem *pool = &p->problem->pool;
    if (pool->axis[WIDTH].pad_before)
        WITH_FLOAT_TYPE(pool->dtype, plane_as, true, p);
    else
        WITH_FLOAT_TYPE(pool->dtype, plane_as, false, p);
}

const halving_kernels SIMD_NAME(halving_kernels) = {plane};
