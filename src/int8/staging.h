/* The kernels that copy rows or windows of the input into a strip, in the type that is multiplied.
 */
#ifndef OPS_INT8_STAGING_H
#define OPS_INT8_STAGING_H

#include "int8/dot.h"
#include "simd/integer.h"

SIMD_INLINE dot_input staged(uint8_t byte) {
    return (dot_input)(DOT_IS_SIGNED ? (int8_t)byte : byte);
}

/* `count` is a constant: 4, 8, 16, or where terms stay bytes, those of a vector. It always stores
 * at least 16 terms, so runs must be staged from left to right. */
SIMD_INLINE void stage_piece(dot_input *to, const uint8_t *from, int count, uint8_t flip) {
    if (count > 16) {
        vu_store(to, vu_load(from) ^ flip * 0x01010101U);
        return;
    }
    typedef uint64_t halves __attribute__((vector_size(16)));
    uint64_t low = 0;
    memcpy(&low, from, count < 8 ? (size_t)count : 8);
    bytes16 x = (bytes16)(halves){low, 0};
    if (count == 16)
        memcpy(&x, from, sizeof x);
    x ^= flip;
    if (sizeof *to == 1)
        memcpy(to, &x, sizeof x);
    else
        widen_16_bytes(to, x);
}

/* The last piece overlaps the one before it. */
SIMD_INLINE void stage_pieces(dot_input *to, const uint8_t *from, int64_t count, int piece,
                              uint8_t flip) {
    if (piece < 16) /* WITH_PIECE makes sure that two are enough */
        stage_piece(to, from, piece, flip);
    for (int64_t i = 0; piece >= 16 && i < count - piece; i += piece)
        stage_piece(to + i, from + i, piece, flip);
    stage_piece(to + count - piece, from + count - piece, piece, flip);
}

/* Calls function(piece, ...) with the largest piece that fits so many contiguous bytes, or 0. */
#define WITH_PIECE(bytes, function, ...)                                                           \
    (sizeof(dot_input) == 1 && (bytes) >= VECTOR_BYTES ? function(VECTOR_BYTES, __VA_ARGS__)       \
     : (bytes) >= 16                                   ? function(16, __VA_ARGS__)                 \
     : (bytes) >= 8                                    ? function(8, __VA_ARGS__)                  \
     : (bytes) >= 4                                    ? function(4, __VA_ARGS__)                  \
                                                       : function(0, __VA_ARGS__))

SIMD_INLINE void stage_run(int piece, dot_input *to, const uint8_t *from, int64_t step,
                           int64_t count, uint8_t flip) {
    if (piece)
        stage_pieces(to, from, count, piece, flip);
    else
        for (int64_t i = 0; i < count; i++, from += step)
            to[i] = staged(*from ^ flip);
}

/* A row of a strip, as a window's runs pass by; it takes only those within its stretch. */
typedef struct cursor {
    dot_input *row;
    int64_t at, end; /* `at` is negative before the stretch */
} cursor;

/* The part of the next `count` terms that lies in the stretch. */
SIMD_INLINE range advance(cursor *c, int64_t count) {
    int64_t first = max64(c->at, 0);
    c->at += count;
    return (range){first, min64(c->at, c->end) - first};
}

/* Like stage_piece(), it stores whole pieces of 16 terms. */
SIMD_INLINE void stage_padding(dot_input *to, uint8_t padding, int64_t count) {
    typedef dot_input piece __attribute__((vector_size(16 * sizeof(dot_input))));
    const piece terms = (piece){0} + staged(padding);
    for (int64_t i = 0; i < count; i += 16)
        memcpy(to + i, &terms, sizeof terms);
}

SIMD_INLINE void put_padding(cursor *c, const int8_input *x, int64_t count) {
    range part = advance(c, count);
    if (part.count > 0)
        stage_padding(c->row + part.first, x->padding ^ x->flip, part.count);
}

SIMD_INLINE void put_run(cursor *c, const int8_input *x, int64_t offset, int64_t count) {
    int64_t start = c->at;
    range part = advance(c, count);
    if (part.count > 0)
        WITH_PIECE(x->step == 1 ? part.count : 0, stage_run, c->row + part.first,
                   x->data + (offset + (part.first - start) * x->step), x->step, part.count,
                   x->flip);
}

SIMD_INLINE bool is_inside(const input_axis *a, int64_t row, int64_t tap) {
    return (uint64_t)(a->origin[row] + tap * a->dilation) < (uint64_t)a->in;
}

/* In a channels-last image, the taps of a filter's row are one run. */
SIMD_INLINE bool taps_join(const int8_input *x) {
    return x->axis[WIDTH].dilation == 1 && x->axis[WIDTH].step == x->channels * x->step;
}

SIMD_INLINE void put_filter_row(cursor *c, const int8_input *x, int64_t row, int64_t offset) {
    const input_axis *a = &x->axis[WIDTH];
    if (taps_join(x)) {
        int64_t first = clamp64(-a->origin[row], 0, a->taps);
        int64_t end = clamp64(a->in - a->origin[row], first, a->taps);
        put_padding(c, x, first * x->channels);
        put_run(c, x, offset + first * a->step, (end - first) * x->channels);
        put_padding(c, x, (a->taps - end) * x->channels);
        return;
    }
    for (int64_t tap = 0; tap < a->taps; tap++)
        if (is_inside(a, row, tap))
            put_run(c, x, offset + tap * a->step, x->channels);
        else
            put_padding(c, x, x->channels);
}

static __attribute__((noinline)) void stage_window(const int8_input *x, int64_t row, cursor c) {
    const input_axis *deep = &x->axis[DEPTH], *high = &x->axis[HEIGHT];
    for (int64_t d = 0; d < deep->taps; d++)
        for (int64_t h = 0; h < high->taps && c.at < c.end; h++)
            if (is_inside(deep, row, d) && is_inside(high, row, h))
                put_filter_row(&c, x, row, x->at[row] + d * deep->step + h * high->step);
            else
                put_padding(&c, x, x->axis[WIDTH].taps * x->channels);
}

/* Runs a statement with each of a strip's rows as `row`, counted by i. */
#define EACH_ROW(i, row, strip, rows, depth, ...)                                                  \
    for (int64_t first = 0, layer = 0; first < (rows);                                             \
         first += STRIP_ROWS, layer += layer_bytes((depth) * (int64_t)sizeof(dot_input))) {        \
        dot_input *row = (dot_input *)((char *)(strip) + layer);                                   \
        for (int64_t i = first, end = min64(first + STRIP_ROWS, rows); i < end;                    \
             i++, row += STRIP_ROW_BYTES / sizeof *row)                                            \
            __VA_ARGS__;                                                                           \
    }

/* The windows that start at 0 or later, and before this, meet no padding. */
SIMD_INLINE uint64_t inner_origins(const input_axis *a) {
    return (uint64_t)max64(a->in - (a->taps - 1) * a->dilation, 0);
}

SIMD_INLINE void stage_taps_as(int piece, const int8_input *x, int64_t row, dot_input *to) {
    const input_axis high = x->axis[HEIGHT], wide = x->axis[WIDTH];
    const uint8_t flip = x->flip, padding = x->padding ^ flip, *data = x->data;
    const int64_t channels = x->channels, corner = x->at[row];
    const uint64_t top = (uint64_t)high.origin[row], left = (uint64_t)wide.origin[row];
    for (int64_t h = 0; h < high.taps; h++) {
        const bool inside = top + (uint64_t)(h * high.dilation) < (uint64_t)high.in;
        for (int64_t w = 0; w < wide.taps; w++, to += channels)
            if (inside && left + (uint64_t)(w * wide.dilation) < (uint64_t)wide.in)
                stage_run(piece, to, data + (corner + h * high.step + w * wide.step), 1, channels,
                          flip);
            else
                stage_padding(to, padding, channels);
    }
}

/* A flat window of contiguous channels that lies in one stretch, tap by tap. */
static __attribute__((noinline)) void stage_taps(const int8_input *x, int64_t row, dot_input *to) {
    WITH_PIECE(x->channels, stage_taps_as, x, row, to);
}

/* Most windows are a few runs of one length, with no padding and in one stretch. `piece` is that
 * of stage_pieces(), or 0 if there are no such windows. */
SIMD_INLINE void stage_windows(int piece, bool is_flat, const int8_input *x, range rows,
                               range depth, void *strip) {
    const int8_input own = *x; /* which stores of bytes cannot change */
    const int64_t runs = own.axis[HEIGHT].taps, length = own.axis[WIDTH].taps * own.channels;
    const int64_t *fronts = own.axis[DEPTH].origin, *tops = own.axis[HEIGHT].origin,
                  *lefts = own.axis[WIDTH].origin;
    const uint64_t depths = inner_origins(&own.axis[DEPTH]),
                   heights = inner_origins(&own.axis[HEIGHT]),
                   widths = inner_origins(&own.axis[WIDTH]);
    EACH_ROW (i, to, strip, rows.count, depth.count, {
        const int64_t row = rows.first + i;
        if (piece && (uint64_t)fronts[row] < depths && (uint64_t)tops[row] < heights &&
            (uint64_t)lefts[row] < widths) {
            const uint8_t *corner = own.data + own.at[row];
            for (int64_t h = 0; h < runs; h++)
                stage_pieces(to + h * length, corner + h * own.axis[HEIGHT].step, length, piece,
                             own.flip);
        } else if (is_flat && own.channels >= QUAD && is_inside(&own.axis[DEPTH], row, 0)) {
            stage_taps(x, row, to);
        } else {
            stage_window(x, row, (cursor){to, -depth.first, depth.count});
        }
    })
        ;
}

SIMD_INLINE void stage_rows(int piece, const int8_input *x, range rows, range depth, void *strip) {
    const uint8_t *data = x->data + depth.first * x->step, flip = x->flip;
    const int64_t step = x->step, *at = x->at + rows.first;
    EACH_ROW (i, to, strip, rows.count, depth.count,
              stage_run(piece, to, data + at[i], step, depth.count, flip))
        ;
}

static void stage(const int8_input *x, range rows, range depth, void *strip) {
    if (x->has_window) {
        int64_t length = x->axis[WIDTH].taps * x->channels;
        bool is_flat = x->step == 1 && x->axis[DEPTH].taps == 1 &&
                       depth.count == x->axis[HEIGHT].taps * length;
        WITH_PIECE(is_flat && taps_join(x) ? length : 0, stage_windows, is_flat, x, rows, depth,
                   strip);
    } else {
        WITH_PIECE(x->step == 1 ? depth.count : 0, stage_rows, x, rows, depth, strip);
    }
    if (depth.count % QUAD)
        EACH_ROW (i, row, strip, rows.count, depth.count,
                  memset(row + depth.count, 0, QUAD * sizeof *row))
            ;
}

static void sum_rows(const void *strip, int64_t rows, int64_t depth, uint32_t *totals) {
    EACH_ROW (i, row, strip, rows, depth, {
        int32_t total = 0;
        for (int64_t p = 0; p < depth; p++)
            total += row[p];
        totals[i] += (uint32_t)total;
    })
        ;
}

#endif
