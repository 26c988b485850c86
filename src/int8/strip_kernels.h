/* sums[i][j] = sum over p of strip[i][p] * panel[p][j]
 *
 * A step broadcasts four bytes of each row, which are DOT_TERMS terms, and multiplies them by a row
 * of the panel. Registers: STRIP_ROWS x VECTORS sums, VECTORS weights, an input and a product. */
#ifndef OPS_INT8_STRIP_KERNELS_H
#define OPS_INT8_STRIP_KERNELS_H

#include "int8/dot.h"
#include "simd/accumulate.h"
#include "simd/integer.h"

enum { VECTORS = REGISTERS >= 32 ? 4 : 2, WIDTH_OF_PANEL = VECTORS * LANES };
enum { QUAD_BYTES = QUAD * WIDTH_OF_PANEL, STEP_BYTES = DOT_TERMS * WIDTH_OF_PANEL };

/* The first strip reads the weights from afar, and they are fetched so many bytes ahead. */
enum { PREFETCH_BYTES = 2048 };

SIMD_INLINE void add_step(int rows, int vectors, const char *x, const int8_t *w,
                          vu sums[STRIP_ROWS][VECTORS]) {
    vu weights[VECTORS];
    UNROLLED_FOR (v, VECTORS)
        if (v < vectors)
            weights[v] = dot_load(w + v * LANES * DOT_TERMS);
    UNROLLED_FOR (i, STRIP_ROWS) {
        vu input = vu_set_from(x + i * STRIP_ROW_BYTES);
        UNROLLED_FOR (v, VECTORS) {
#ifdef DOT_LACKS_A_REGISTER
            if (rows == STRIP_ROWS && v == VECTORS - 1 && v < vectors) {
                sums[i][v] = dot_add_from(sums[i][v], input, w + v * LANES * DOT_TERMS);
                continue;
            }
#endif
            if (i < rows && v < vectors)
                sums[i][v] = dot_add(sums[i][v], input, weights[v]);
        }
    }
}

SIMD_INLINE void tile(int rows, int vectors, const char *x, const int8_t *w, int64_t depth,
                      uint32_t *to, int64_t stride, bool resume) {
    vu sums[STRIP_ROWS][VECTORS];
    const uint32_t *from = to;
    UNROLLED_FOR (i, STRIP_ROWS)
        UNROLLED_FOR (v, VECTORS)
            sums[i][v] = vu_set(0);
    if (resume)
        UNROLLED_FOR (i, STRIP_ROWS) {
            UNROLLED_FOR (v, VECTORS)
                if (i < rows && v < vectors)
                    sums[i][v] = vu_load(from + v * LANES);
            from += i + 1 < rows ? stride : 0;
            OPAQUE(from);
        }
    const char *end = x + depth * sizeof(dot_input);
    for (; x < end; x += QUAD * sizeof(dot_input), w += QUAD_BYTES) {
        prefetch_floats((const void *)w, PREFETCH_BYTES, QUAD_BYTES / sizeof(float));
        add_step(rows, vectors, x, w, sums);
        if (sizeof(dot_input) > 1)
            add_step(rows, vectors, x + sizeof(uint32_t), w + STEP_BYTES, sums);
    }
    UNROLLED_FOR (i, STRIP_ROWS) {
        UNROLLED_FOR (v, VECTORS)
            if (i < rows && v < vectors)
                vu_store(to + v * LANES, sums[i][v]);
        to += i + 1 < rows ? stride : 0;
        OPAQUE(to);
    }
}

/* Each shape is a function of its own, which keeps the registers of one from troubling another's.
 */
typedef void tile_function(const char *x, const int8_t *w, int64_t depth, uint32_t *to,
                           int64_t stride, bool resume);

#define DEFINE_TILE(rows, vectors)                                                                 \
    static void tile_##rows##_##vectors(const char *x, const int8_t *w, int64_t depth,             \
                                        uint32_t *to, int64_t stride, bool resume) {               \
        if ((vectors) <= VECTORS)                                                                  \
            tile(rows, vectors, x, w, depth, to, stride, resume);                                  \
    }
#define NAME_TILE(rows, vectors) tile_##rows##_##vectors,
#define EACH_WIDTH(X, rows) X(rows, 1) X(rows, 2) X(rows, 3) X(rows, 4)
#define EACH_TILE(X)                                                                               \
    EACH_WIDTH (X, 1)                                                                              \
        EACH_WIDTH (X, 2)                                                                          \
            EACH_WIDTH (X, 3)                                                                      \
                EACH_WIDTH (X, 4)                                                                  \
                    EACH_WIDTH (X, 5)                                                              \
                        EACH_WIDTH (X, 6)
enum { MOST_VECTORS = 4 };

EACH_TILE(DEFINE_TILE)

/* Stores that all miss the caches at once would stall the core, so each tile fetches its own. */
SIMD_INLINE void fetch_outputs(const strip_sums *sums, int64_t row, int64_t col) {
    UNROLLED_FOR (i, STRIP_ROWS)
        prefetch_floats((const void *)sums->y, (sums->y_at[row + i] + col) * sums->y_bytes,
                        WIDTH_OF_PANEL);
}

static void multiply(const void *strip, int8_panels w, int64_t depth, const strip_sums *given,
                     bool resume) {
    static tile_function *const tiles[STRIP_ROWS * MOST_VECTORS] = {EACH_TILE(NAME_TILE)};
    const strip_sums sums = *given;
    const int64_t rows = min64(sums.rows, STRIP_ROWS),
                  layer = layer_bytes(depth * (int64_t)sizeof(dot_input));
    for (int64_t j = 0; j < sums.cols; j += WIDTH_OF_PANEL, w.data += w.stride) {
        int64_t vectors = min64((sums.cols - j + LANES - 1) / LANES, VECTORS);
        tile_function *add_tile = tiles[(rows - 1) * MOST_VECTORS + vectors - 1];
        const char *x = strip;
        for (int64_t i = 0; i < sums.rows; i += STRIP_ROWS, x += layer) {
            if (sums.y && rows == STRIP_ROWS)
                fetch_outputs(&sums, i, j);
            add_tile(x, w.data, depth, sums.data + i * sums.stride + j, sums.stride, resume);
        }
    }
}

/* Staging. */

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
    for (int64_t i = 0; i < count - piece; i += piece)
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

SIMD_INLINE void put_padding(cursor *c, const int8_input *x, int64_t count) {
    if (count == 0)
        return;
    range part = advance(c, count);
    dot_input value = staged(x->padding ^ x->flip);
    for (int64_t i = 0; i < part.count; i++)
        c->row[part.first + i] = value;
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

SIMD_INLINE bool is_interior(const int8_input *x, int64_t row) {
    bool inside = is_inside(&x->axis[DEPTH], row, 0);
    UNROLLED_FOR (i, 2) {
        const input_axis *a = &x->axis[HEIGHT + i];
        inside = inside && is_inside(a, row, 0) && is_inside(a, row, a->taps - 1);
    }
    return inside;
}

/* Most windows are a few runs of one length, with no padding and in one stretch. `piece` is that
 * of stage_pieces(), or 0 if there are no such windows. */
SIMD_INLINE void stage_windows(int piece, const int8_input *x, range rows, range depth,
                               void *strip) {
    const int8_input own = *x; /* which stores of bytes cannot change */
    const int64_t runs = own.axis[HEIGHT].taps, length = own.axis[WIDTH].taps * own.channels;
    EACH_ROW (i, to, strip, rows.count, depth.count, {
        const int64_t row = rows.first + i;
        if (piece && is_interior(&own, row)) {
            const uint8_t *corner = own.data + own.at[row];
            for (int64_t h = 0; h < runs; h++)
                stage_pieces(to + h * length, corner + h * own.axis[HEIGHT].step, length, piece,
                             own.flip);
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
        bool is_plain = taps_join(x) && x->axis[DEPTH].taps == 1 &&
                        depth.count == x->axis[HEIGHT].taps * length;
        WITH_PIECE(is_plain && x->step == 1 ? length : 0, stage_windows, x, rows, depth, strip);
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

/* Packing, in blocks of LANES columns and LANES quads. */

typedef struct block {
    const uint8_t *data; /* of the first column */
    int64_t cols, terms, filter_step;
    int64_t offset[VECTOR_BYTES]; /* of each term */
    bool is_run;                  /* the terms are all there, and contiguous */
} block;

static void list_terms(const int8_weights *w, int64_t first, block *b) {
    int64_t channel = first % w->channels, tap = first / w->channels, start = 0;
    b->is_run = b->terms == VECTOR_BYTES;
    for (int64_t p = 0; p < b->terms; p++, channel++) {
        if (channel == w->channels)
            channel = 0, tap++;
        if (tap > 0 && (p == 0 || channel == 0)) {
            int64_t at[AXES];
            unravel(tap, AXES, w->taps, at);
            start = at[DEPTH] * w->tap_step[DEPTH] + at[HEIGHT] * w->tap_step[HEIGHT] +
                    at[WIDTH] * w->tap_step[WIDTH];
        }
        b->offset[p] = start + channel * w->channel_step;
        b->is_run &= b->offset[p] == b->offset[0] + p;
    }
}

/* Lane j of quads[q] becomes terms 4 q to 4 q + 3 of column j, flipped, or zeros beyond the ends.
 */
SIMD_INLINE void load_block(const block *b, uint8_t flip, vu quads[LANES]) {
    uint32_t flips = flip * 0x01010101U;
    if (b->cols == LANES && b->is_run) {
        vf columns[LANES];
        UNROLLED_FOR (j, LANES)
            columns[j] = (vf)(vu_load(b->data + j * b->filter_step + b->offset[0]) ^ flips);
        vf_transpose(columns);
        memcpy(quads, columns, sizeof columns);
    } else if (b->cols == LANES && b->filter_step == 1 && b->terms % QUAD == 0) {
        for (int64_t q = 0; q < b->terms / QUAD; q++) {
            vu quad = vu_set(flips);
            UNROLLED_FOR (t, QUAD)
                quad ^= vu_load_bytes(b->data + b->offset[q * QUAD + t]) << 8 * t;
            quads[q] = quad;
        }
    } else {
        uint8_t bytes[LANES][LANES][QUAD] = {0};
        for (int64_t j = 0; j < b->cols; j++)
            for (int64_t p = 0; p < b->terms; p++)
                bytes[p / QUAD][j][p % QUAD] = b->data[j * b->filter_step + b->offset[p]] ^ flip;
        memcpy(quads, bytes, sizeof bytes);
    }
}

/* Returns each lane's sum. */
SIMD_INLINE vu store_quads(int8_t *to, const vu *quads, int64_t count) {
    typedef uint16_t pairs __attribute__((vector_size(sizeof(vu) / 2)));
    const vu ones = vu_set(sizeof(dot_input) == 1 ? 0x01010101 : 0x00010001);
    vu total = vu_set(0);
    for (int64_t q = 0; q < count; q++)
        UNROLLED_FOR (step, QUAD / DOT_TERMS) {
            pairs half = __builtin_convertvector(quads[q] >> 16 * step, pairs);
            memcpy(to, sizeof(dot_input) == 1 ? (const void *)&quads[q] : &half, LANES * DOT_TERMS);
            total = dot_add(total, ones, dot_load(to));
            to += STEP_BYTES;
        }
    return total;
}

static void pack(const int8_weights *w, range depth, range cols, int8_panels to, uint32_t *totals) {
    block b = {.filter_step = w->filter_step};
    for (int64_t p = 0; p < depth.count; p += VECTOR_BYTES) {
        b.terms = min64(depth.count - p, VECTOR_BYTES);
        list_terms(w, depth.first + p, &b);
        for (int64_t j = 0; j < cols.count; j += LANES) {
            b.data = w->data + (cols.first + j) * w->filter_step;
            b.cols = min64(cols.count - j, LANES);
            vu quads[LANES];
            load_block(&b, w->flip, quads);
            int8_t *corner = to.data + j / WIDTH_OF_PANEL * to.stride + p * WIDTH_OF_PANEL +
                             j % WIDTH_OF_PANEL * DOT_TERMS;
            vu total = store_quads(corner, quads, (b.terms + QUAD - 1) / QUAD);
            if (totals)
                vu_store(totals + j, vu_load(totals + j) + total);
        }
    }
}

/* The table that the including file exports. */
#define STRIP_KERNELS                                                                              \
    {                                                                                              \
        .width = WIDTH_OF_PANEL, .stretch = STRETCH_BYTES / sizeof(dot_input),                     \
        .input = DOT_IS_SIGNED ? OPS_S8 : OPS_U8, .cycles = DOT_CYCLES * QUAD / DOT_TERMS,         \
        .stage = stage, .sum_rows = sum_rows, .pack = pack, .multiply = multiply                   \
    }

#endif
