/* Halving with vectors across the channels. A window completes the two left columns of its two
 * upper rows. What it sends to its right column waits in the scratch for the next window. */
#include "pool/halving_strip.h"

/* A pixel that does not exist is null. */
typedef struct window {
    const void *x[TAPS][TAPS], *dy;
    void *dx[BOTTOM][2];
    uint32_t first_tap; /* that is no padding */
    float *carried, *waiting;
} window;

SIMD_INLINE void *pixel_of(ops_dtype dtype, const void *row, int64_t columns, int64_t column,
                           int64_t step) {
    return (uint64_t)column < (uint64_t)columns ? float_at(dtype, row, column * step) : NULL;
}

SIMD_INLINE void aim(ops_dtype dtype, const pool_backward_problem *b, const strip *s,
                     int64_t number, window *w) {
    const pool_problem *p = &b->pool;
    const int64_t left = 2 * number - p->axis[WIDTH].pad_before;
    w->dy = pixel_of(dtype, s->dy, s->windows, number, p->y.axis[WIDTH]);
    w->first_tap = left < 0;
    UNROLLED_FOR (row, TAPS)
        UNROLLED_FOR (tap, TAPS) {
            w->x[row][tap] =
                pixel_of(dtype, s->x[row], s->columns[row], left + tap, p->x.axis[WIDTH]);
            if (row < BOTTOM && tap < 2)
                w->dx[row][tap] =
                    pixel_of(dtype, s->dx[row], s->columns[row], left + tap, b->dx.axis[WIDTH]);
        }
}

SIMD_INLINE vf load_pixel(const void *pixel, lanes_at at, float absent, bool is_new) {
    if (!pixel)
        return vf_set(absent);
    if (is_new)
        prefetch_as(at.dtype, float_at(at.dtype, pixel, at.i), AHEAD_BYTES, at.fetched);
    return load_lanes(at, pixel, 1);
}

SIMD_INLINE leader search_row(const window *w, int row, lanes_at at) {
    vf x[TAPS];
    UNROLLED_FOR (tap, TAPS)
        x[tap] = load_pixel(w->x[row][tap], at, -INFINITY, tap > 0);
    return leader_of(x[0], x[1], x[2], codes_of(w->first_tap));
}

/* Gives the pixels that the window completes, as taps 0 and 1. */
SIMD_INLINE void complete(const strip *s, const window *w, lanes_at at, shares sent[BOTTOM]) {
    route(s, w->carried + 3 * at.i, search_row(w, MIDDLE, at), search_row(w, BOTTOM, at),
          load_pixel(w->dy, at, 0, true), sent);
    UNROLLED_FOR (row, BOTTOM) {
        float *waiting = w->waiting + 2 * at.i + row * LANES;
        sent[row].tap[0] = vf_add(sent[row].tap[0], vf_load(waiting));
        vf_store(waiting, sent[row].tap[2]);
    }
}

SIMD_INLINE void take_window(ops_dtype dtype, const strip *s, const window *w, int64_t channels) {
    shares sent[2][BOTTOM];
    int64_t i = 0;
    for (; i <= channels - PAIR; i += PAIR) {
        UNROLLED_FOR (member, 2)
            complete(s, w, of_pair(dtype, ANY_ORDER, i, member), sent[member]);
        UNROLLED_FOR (row, BOTTOM)
            UNROLLED_FOR (tap, 2)
                if (w->dx[row][tap])
                    store_gradient_pair(of_pair(dtype, ANY_ORDER, i, 0), w->dx[row][tap],
                                        sent[0][row].tap[tap], sent[1][row].tap[tap], s->accumulate,
                                        s->stream);
    }
    OVER_RUN(at, dtype, true, i, channels, {
        complete(s, w, at, sent[0]);
        UNROLLED_FOR (row, BOTTOM)
            UNROLLED_FOR (tap, 2)
                if (w->dx[row][tap])
                    store_gradient(at, w->dx[row][tap], 1, sent[0][row].tap[tap], s->accumulate,
                                   s->stream);
    });
}

SIMD_INLINE void image_as(ops_dtype dtype, const halved_image *image) {
    const pool_backward_problem b = *image->problem;
    const pool_axis *along = &b.pool.axis[WIDTH];
    const int64_t channels = image->channels, pitch = round_up(channels, MAX_LANES);
    const bool stream = streams_lines(dtype, image, channels, b.dx.axis[HEIGHT] | b.dx.axis[WIDTH]);
    EACH_STRIP (number, &b.pool) {
        const strip s = strip_of(dtype, image, number, stream);
        window w = {.waiting = memset(image->scratch, 0, 2 * (size_t)pitch * sizeof(float)),
                    .carried = image->scratch + 2 * pitch};
        for (int64_t j = 0; 2 * j < along->in + along->pad_before; j++, w.carried += 3 * pitch) {
            aim(dtype, &b, &s, j, &w);
            take_window(dtype, &s, &w, channels);
        }
    }
}

static void halve_image(const halved_image *image) {
    WITH_FLOAT_TYPE(image->problem->pool.dtype, image_as, image);
}

const halving_kernels SIMD_NAME(halving_across_channels) = {halve_image};
