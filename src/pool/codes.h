/* What the CPU kernels of pooling's gradient share: blocks of vectors, and vectors of codes. */
#ifndef OPS_POOL_CODES_H
#define OPS_POOL_CODES_H

#include "pool/gather.h"
#include "simd/runs.h"

#include <math.h>

/* Runs a statement with a block `b`, whose count of vectors is a constant, over a run. */
#define EACH_BLOCK(dtype, contiguous, length, ...)                                                 \
    do {                                                                                           \
        int64_t next = 0;                                                                          \
        for (; (contiguous) && next <= (length)-STEP; next += STEP) {                              \
            const block b = {whole_vector(dtype, next), CHAINS};                                   \
            __VA_ARGS__;                                                                           \
        }                                                                                          \
        for (; (contiguous) && next <= (length)-LANES; next += LANES) {                            \
            const block b = {whole_vector(dtype, next), 1};                                        \
            __VA_ARGS__;                                                                           \
        }                                                                                          \
        for (; next < (length); next += LANES) {                                                   \
            const block b = {any_vector(dtype, next, length), 1};                                  \
            __VA_ARGS__;                                                                           \
        }                                                                                          \
    } while (0)

typedef struct block {
    lanes_at at;
    int vectors;
} block;

#define EACH_VECTOR(c, b)                                                                          \
    UNROLLED_FOR (c, CHAINS)                                                                       \
        if (c < (b).vectors)

SIMD_INLINE lanes_at vector_of(block b, int c) {
    b.at.i += c * LANES;
    return b.at;
}

SIMD_INLINE void store_block(block b, void *dx, int64_t step, vf sum[CHAINS], bool accumulate,
                             bool stream) {
    EACH_VECTOR(c, b)
    if (accumulate)
        sum[c] = vf_add(sum[c], load_lanes(vector_of(b, c), dx, step));
    if (b.vectors == CHAINS)
        store_step_as(b.at.dtype, IN_ORDER, dx, b.at.i, sum, stream);
    else
        store_lanes(b.at, dx, step, sum[0], stream);
}

typedef struct dx_row {
    void *dx;      /* at the tile's first column */
    uint32_t code; /* of that pixel */
    const window_row *const *over;
    int64_t count;
} dx_row;

/* Calls function(type, is_max, tile, row) with constants for the first two. */
#define WITH_TYPE_AND_MODE(function, t, ...)                                                       \
    ((t)->problem->pool.mode == OPS_POOL_MAX                                                       \
         ? WITH_FLOAT_TYPE((t)->problem->pool.dtype, function, true, t, __VA_ARGS__)               \
         : WITH_FLOAT_TYPE((t)->problem->pool.dtype, function, false, t, __VA_ARGS__))

typedef vwords vcodes;

SIMD_INLINE vcodes codes_of(uint32_t code) {
    return (vcodes){0} + code;
}

SIMD_INLINE vcodes load_codes(const void *from) {
    return (vcodes)vf_load(from);
}

/* The best of a window so far. */
typedef struct leader {
    vf value;
    vcodes code;
} leader;

/* An equal loses, and the first NaN wins. One that leads already stays ahead without `may_be_nan`.
 */
SIMD_INLINE void challenge(bool may_be_nan, leader *best, vf x, vcodes code) {
    if (!may_be_nan) {
        best->code = (vcodes)vf_select(vf_less(best->value, x), (vf)code, (vf)best->code);
        best->value = vf_max(x, best->value);
        return;
    }
    vcodes stays = (vcodes)((x <= best->value) |
                            (best->value != best->value)); /* NOLINT(misc-redundant-expression) */
    best->code = (best->code & stays) | (code & ~stays);
    best->value = vf_max_or_nan(best->value, x);
}

/* dy where a window's winner is this pixel, and 0 elsewhere. */
SIMD_INLINE vf if_winner(vcodes winner, vcodes pixel, vf dy) {
    return (vf)((vcodes)dy & (vcodes)(winner == pixel));
}

/* A position outside its plane gets a code that no pixel near has. */
SIMD_INLINE uint32_t code_within(uint64_t plane, uint64_t position) {
    return (uint32_t)(position | -(uint64_t)(position >= plane));
}

SIMD_INLINE void read_codes(const dpool_tile *t, int64_t offset, int64_t step, int64_t number_step,
                            int64_t count, uint32_t *codes) {
    const pool_problem *p = &t->problem->pool;
    const uint64_t plane = (uint64_t)input_pixels(p);
    const int64_t *wide = t->data[DPOOL_INDICES];
    const int32_t *narrow = t->data[DPOOL_INDICES];
    const bool is_wide = p->index_dtype == OPS_S64;
    uint64_t base = (uint64_t)t->number;
    if (is_wide && step == 1 && number_step == 0) { /* the usual case, which compilers vectorize */
        for (int64_t i = 0; i < count; i += CACHE_LINE / sizeof *wide)
            prefetch_floats((const void *)(wide + offset + i), AHEAD_BYTES, 1);
        for (int64_t i = 0; i < count; i++)
            codes[i] = code_within(plane, (uint64_t)wide[offset + i] - base);
        return;
    }
    for (int64_t i = 0; i < count; i++, base += (uint64_t)number_step)
        codes[i] = code_within(
            plane,
            (uint64_t)(is_wide ? wide[offset + i * step] : narrow[offset + i * step]) - base);
}

/* The offset of the first index of a row of windows. */
SIMD_INLINE int64_t indices_offset(const dpool_tile *t, const window_row *w) {
    const int64_t *step = t->problem->pool.indices.axis;
    return (t->axis[DEPTH].windows.first + w->depth) * step[DEPTH] +
           (t->axis[HEIGHT].windows.first + w->row) * step[HEIGHT] +
           t->axis[WIDTH].windows.first * step[WIDTH];
}

/* The rows of x under a row of windows, and the codes of their first columns. */
typedef struct band {
    const char *first;
    uint32_t code, layer_codes, row_codes;
    int64_t layers, rows, layer_bytes, row_bytes;
} band;

SIMD_INLINE band band_under(const dpool_tile *t, const window_row *w) {
    const pool_problem *p = &t->problem->pool;
    const int64_t d = t->axis[DEPTH].start[w->depth], h = t->axis[HEIGHT].start[w->row];
    const int64_t *step = p->x.axis, *number = p->numbering.axis, bytes = float_bytes(p->dtype);
    const int64_t layers = t->axis[DEPTH].taps[w->depth], rows = t->axis[HEIGHT].taps[w->row];
    const int64_t deep = layers > 1 ? p->axis[DEPTH].dilation : 0,
                  down = rows > 1 ? p->axis[HEIGHT].dilation : 0;
    return (band){float_at(p->dtype, t->data[DPOOL_X], d * step[DEPTH] + h * step[HEIGHT]),
                  (uint32_t)(d * number[DEPTH] + h * number[HEIGHT]),
                  (uint32_t)(deep * number[DEPTH]),
                  (uint32_t)(down * number[HEIGHT]),
                  layers,
                  rows,
                  deep * step[DEPTH] * bytes,
                  down * step[HEIGHT] * bytes};
}

#endif
