/* The CPU kernels of pooling's gradient. They gather each row of dx from the rows of windows over
 * it, so dx is written once, in order.
 *
 * A row of windows is first prepared in a ring of entries. For a maximum that finds the "code" of
 * each winner: the low 32 bits of its position under the problem's numbering. */
#ifndef OPS_POOL_GATHER_H
#define OPS_POOL_GATHER_H

#include "pool/backward.h"

/* One axis of a tile. Windows and pixels count from the tile's first. */
typedef struct tile_axis {
    range pixels, windows;
    int32_t *first, *count; /* for each pixel, the windows that hold it... */
    int32_t skip;           /* ...which are so far apart */
    int32_t most;           /* the largest count */
    int32_t *start, *taps;  /* for each window, its first position in x, and how many it has */
    float *share;           /* and what this axis makes of its average */
} tile_axis;

/* What gathering a row of dx fetches meanwhile, for the next row of windows. */
typedef struct errand {
    const char *from;
    int64_t pixel_bytes; /* for each pixel of dx */
} errand;

/* A box of dx in one image. */
typedef struct dpool_tile {
    const pool_backward_problem *problem;
    void *data[DPOOL_OPERANDS]; /* at the image and the first channel */
    int64_t number;             /* the index of that plane's first position */
    int64_t channels;
    tile_axis axis[AXES];
    int64_t pitch;     /* of the codes of a window's channels, or of a row of spread windows */
    float *scratch;    /* row_scratch_floats(), or a plane_room */
    bool stream;       /* dx is stored past the caches */
    errand errands[2]; /* of dy and the indices, if there are indices */
} dpool_tile;

typedef struct window_row {
    int32_t depth, row;
    float *entry;
    const void *dy; /* at the tile's first window of the row */
    float share;    /* of an average, but for the width */
} window_row;

typedef struct gather_method {
    void (*prepare)(const dpool_tile *t, const window_row *w);
    /* Writes a row of dx from the tile's first column on, whose pixel has `code`. */
    void (*gather)(const dpool_tile *t, void *dx, uint32_t code, const window_row *const *over,
                   int64_t count);
} gather_method;

/* Vectors lie across the channels, at any strides. An entry has `pitch` codes for each window. */
SIMD_DECLARE(gather_method, gather_channels);

/* Vectors lie along the contiguous rows of one channel. Windows are dense along them, and no more
 * than the pixels. An entry has, for each of the `most` windows over a pixel, a row with that
 * window's dy at each pixel and one with its code; for an average, one row with their sum. */
SIMD_DECLARE(gather_method, gather_rows);

/* A padded row of x, and three values for each window. */
static inline int64_t row_scratch_floats(const pool_axis *a, int64_t windows) {
    int64_t room = round_up(windows, MAX_LANES) + MAX_LANES;
    return 3 * room + (a->adaptive ? 0 : room * a->stride + a->taps + MAX_LANES);
}

/* These take a tile of whole rows of one channel by themselves. The plane has no depth, and its
 * windows are dense. */
typedef struct plane_kernels {
    void (*start)(const dpool_tile *t); /* prepares the scratch for a task's tiles */
    void (*average)(const dpool_tile *t), (*maximum)(const dpool_tile *t);
} plane_kernels;
SIMD_DECLARE(plane_kernels, plane_kernels);

/* Their scratch: dy and the codes of a row of windows, a ring of rows of dx or of spread windows,
 * a spare vector, and a ring of padded rows of x. */
typedef struct plane_room {
    int64_t windows, rows, pitch, x_pitch, floats;
} plane_room;

static inline plane_room plane_room_of(const pool_problem *p) {
    const pool_axis *a = &p->axis[WIDTH], *down = &p->axis[HEIGHT];
    plane_room r = {round_up(a->out, MAX_LANES) + MAX_LANES, 1, round_up(a->in, MAX_LANES)};
    while (r.rows < (p->mode == OPS_POOL_MAX ? extent_of(down) : windows_meeting(down, 1)))
        r.rows *= 2;
    r.x_pitch = r.pitch;
    if (p->mode == OPS_POOL_MAX && !p->index_dtype)
        r.x_pitch =
            round_up(max64(r.windows * a->stride + a->taps, a->pad_before + r.pitch), MAX_LANES);
    r.floats = 2 * r.windows + r.rows * (r.pitch + r.x_pitch) + MAX_LANES;
    return r;
}

#endif
