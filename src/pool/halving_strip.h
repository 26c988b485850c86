/* What the kernels of halving.h share. They make one pass, through registers, and a lane is a
 * window. A "strip" is a row of windows:
 *
 *     top        a a a        the bottom of the strip above, which is carried in the scratch
 *     middle     a a a
 *     bottom     a a a        its dx waits for the strip below
 *
 * A maximum is that of its rows' maxima. So dy goes first to a row, and then to that row's tap.
 * Padding is -infinity, which never beats a window's first element. */
#ifndef OPS_POOL_HALVING_STRIP_H
#define OPS_POOL_HALVING_STRIP_H

#include "pool/halving.h"
#include "pool/lines.h"

enum { TOP, MIDDLE, BOTTOM, TAPS };

typedef struct strip {
    const void *x[TAPS], *dy;
    void *dx[BOTTOM];
    int64_t columns[TAPS], windows; /* 0 for a row that does not exist */
    uint32_t first_row;             /* that is no padding */
    bool accumulate, stream;
} strip;

/* Strip -1 lies above the windows, and only finds the leaders of their top row. */
#define EACH_STRIP(w, pool)                                                                        \
    for (int64_t w = -1; 2 * w < (pool)->axis[HEIGHT].in + (pool)->axis[HEIGHT].pad_before; w++)

SIMD_INLINE strip strip_of(ops_dtype dtype, const halved_image *image, int64_t w, bool stream) {
    const pool_problem *p = &image->problem->pool;
    const pool_axis *down = &p->axis[HEIGHT], *along = &p->axis[WIDTH];
    const int64_t top = 2 * w - down->pad_before;
    strip s = {.windows = w >= 0 && w < down->out ? along->out : 0,
               .first_row = top < 0,
               .accumulate = image->problem->accumulate,
               .stream = stream};
    s.dy = float_at(dtype, image->dy, s.windows ? w * p->y.axis[HEIGHT] : 0);
    UNROLLED_FOR (row, TAPS) {
        s.columns[row] = top + row >= 0 && top + row < down->in ? along->in : 0;
        const int64_t place = s.columns[row] ? top + row : 0;
        s.x[row] = float_at(dtype, image->x, place * p->x.axis[HEIGHT]);
        if (row < BOTTOM)
            s.dx[row] = float_at(dtype, image->dx, place * image->problem->dx.axis[HEIGHT]);
    }
    return s;
}

/* Several runs of dx are under way, so the store of a pair must complete its own cache lines.
 * `apart` has the bits of all distances between runs. */
SIMD_INLINE bool streams_lines(ops_dtype dtype, const halved_image *image, int64_t run,
                               int64_t apart) {
    return image->stream && (uintptr_t)image->dx % CACHE_LINE == 0 &&
           (PAIR | run | apart) * float_bytes(dtype) % CACHE_LINE == 0;
}

/* The code of a leader is its tap. `first` is the first tap that is no padding. */
SIMD_INLINE leader leader_of(vf left, vf centre, vf right, vcodes first) {
    leader best = {left, first};
    challenge(true, &best, centre, codes_of(1));
    challenge(true, &best, right, codes_of(2));
    return best;
}

typedef struct shares {
    vf tap[TAPS];
} shares;

SIMD_INLINE shares share_among_taps(vcodes winner, vf dy) {
    shares s;
    UNROLLED_FOR (tap, TAPS)
        s.tap[tap] = if_winner(winner, codes_of((uint32_t)tap), dy);
    return s;
}

/* Gives what the top and the middle row send to their taps. `carried` is three vectors. */
SIMD_INLINE void route(const strip *s, float *carried, leader middle, leader bottom, vf dy,
                       shares sent[BOTTOM]) {
    const leader best =
        leader_of(vf_load(carried), middle.value, bottom.value, codes_of(s->first_row));
    const shares rows = share_among_taps(best.code, dy);
    sent[TOP] = share_among_taps(load_codes(carried + LANES),
                                 vf_add(rows.tap[TOP], vf_load(carried + 2 * LANES)));
    sent[MIDDLE] = share_among_taps(middle.code, rows.tap[MIDDLE]);
    vf_store(carried, bottom.value), vf_store(carried + LANES, (vf)bottom.code);
    vf_store(carried + 2 * LANES, rows.tap[BOTTOM]);
}

#endif
