/* What the CPU kernels of pooling's gradient share: vectors of codes. */
#ifndef OPS_POOL_CODES_H
#define OPS_POOL_CODES_H

#include "pool/gather.h"
#include "simd/runs.h"

typedef uint32_t vcodes __attribute__((vector_size(sizeof(vf))));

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

/* NaN wins, and an equal loses. */
SIMD_INLINE void challenge(leader *best, vf x, vcodes code) {
    vcodes stays = (vcodes)((x <= best->value) |
                            (best->value != best->value)); /* NOLINT(misc-redundant-expression) */
    best->code = (best->code & stays) | (code & ~stays);
    best->value = vf_max_or_nan(best->value, x);
}

/* dy where a window's winner is this pixel, and 0 elsewhere. */
SIMD_INLINE vf if_winner(vcodes winner, vcodes pixel, vf dy) {
    return (vf)((vcodes)dy & (vcodes)(winner == pixel));
}

/* The codes of some indices. One outside its plane gets a code that no pixel near has. */
SIMD_INLINE void read_codes(const dpool_tile *t, int64_t offset, int64_t step, int64_t number_step,
                            int64_t count, uint32_t *codes) {
    const pool_problem *p = &t->problem->pool;
    const uint64_t plane = (uint64_t)(p->axis[DEPTH].in * p->axis[HEIGHT].in * p->axis[WIDTH].in);
    const int64_t *wide = t->data[DPOOL_INDICES];
    const int32_t *narrow = t->data[DPOOL_INDICES];
    const bool is_wide = p->index_dtype == OPS_S64;
    uint64_t base = (uint64_t)t->number;
    for (int64_t i = 0; i < count; i++, base += (uint64_t)number_step) {
        uint64_t position =
            (uint64_t)(is_wide ? wide[offset + i * step] : narrow[offset + i * step]) - base;
        codes[i] = (uint32_t)position | -(uint32_t)(position >= plane);
    }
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

static void fence(void) {
    stream_fence();
}

#endif
