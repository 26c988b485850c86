/* sums[i][j] = sum over p of strip[i][p] * panel[p][j]
 *
 * A step broadcasts four bytes of each row, which are DOT_TERMS terms, and multiplies them by a row
 * of the panel. Registers: STRIP_ROWS x VECTORS sums, VECTORS weights, an input and a product. */
#ifndef OPS_INT8_STRIP_KERNELS_H
#define OPS_INT8_STRIP_KERNELS_H

#include "int8/locating.h"
#include "int8/staging.h"
#include "simd/accumulate.h"

enum { VECTORS = REGISTERS >= 32 ? 4 : 2, WIDTH_OF_PANEL = VECTORS * LANES };
enum { QUAD_BYTES = QUAD * WIDTH_OF_PANEL, STEP_BYTES = DOT_TERMS * WIDTH_OF_PANEL };

/* The first strip reads the weights from afar, and they are fetched so many bytes ahead. */
enum { PREFETCH_BYTES = 2048 };

SIMD_INLINE void add_step(int rows, int vectors, const strip_run *run, int64_t at, const int8_t *w,
                          vu sums[STRIP_ROWS][VECTORS]) {
    vu weights[VECTORS];
    UNROLLED_FOR (v, VECTORS)
        if (v < vectors)
            weights[v] = dot_load(w + v * LANES * DOT_TERMS);
    UNROLLED_FOR (i, STRIP_ROWS) {
        vu input = vu_set_from((const char *)run->x[i < rows ? i : 0] + at);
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

SIMD_INLINE void tile(int rows, int vectors, const strip_run *runs, int64_t count,
                      const int8_t *panel, uint32_t *to, int64_t stride, bool resume) {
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
    for (const strip_run *end = runs + count; runs < end; runs++) {
        const strip_run run = *runs;
        const int8_t *w = panel + run.first * WIDTH_OF_PANEL;
        const int64_t term = sizeof(dot_input);
        for (int64_t at = 0; at < run.count * term; at += QUAD * term, w += QUAD_BYTES) {
            prefetch_floats((const void *)w, PREFETCH_BYTES, vectors * LANES);
            add_step(rows, vectors, &run, at, w, sums);
            if (term > 1)
                add_step(rows, vectors, &run, at + QUAD, w + STEP_BYTES, sums);
        }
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
typedef void tile_function(const strip_run *runs, int64_t count, const int8_t *w, uint32_t *to,
                           int64_t stride, bool resume);

#define DEFINE_TILE(rows, vectors)                                                                 \
    static void tile_##rows##_##vectors(const strip_run *runs, int64_t count, const int8_t *w,     \
                                        uint32_t *to, int64_t stride, bool resume) {               \
        if ((vectors) <= VECTORS)                                                                  \
            tile(rows, vectors, runs, count, w, to, stride, resume);                               \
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
        prefetch_floats((const void *)(sums->y + (sums->y_at[row + i] + col) * sums->y_bytes), 0,
                        WIDTH_OF_PANEL);
}

static void multiply(const strip_run *runs, int64_t count, int8_panels w, const strip_sums *given,
                     bool resume) {
    static tile_function *const tiles[STRIP_ROWS * MOST_VECTORS] = {EACH_TILE(NAME_TILE)};
    const strip_sums sums = *given;
    const int64_t rows = min64(sums.rows, STRIP_ROWS);
    for (int64_t j = 0; j < sums.cols; j += WIDTH_OF_PANEL, w.data += w.stride) {
        int64_t vectors = min64((sums.cols - j + LANES - 1) / LANES, VECTORS);
        tile_function *add_tile = tiles[(rows - 1) * MOST_VECTORS + vectors - 1];
        const strip_run *layer = runs;
        for (int64_t i = 0; i < sums.rows; i += STRIP_ROWS, layer += count) {
            if (sums.y && rows == STRIP_ROWS)
                fetch_outputs(&sums, i, j);
            add_tile(layer, count, w.data, sums.data + i * sums.stride + j, sums.stride, resume);
        }
    }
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
        .stage = stage, .locate = locate, .sum_rows = sum_rows, .pack = pack, .multiply = multiply \
    }

#endif
