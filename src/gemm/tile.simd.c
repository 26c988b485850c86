/* A block of sums, one register tile at a time.
 *
 *                     B, one panel
 *                     [ v0 | v1 ]      for each step of the reduction:
 *        a0 ------>   [ s  | s  ]        load the panel's row,
 *        a1 ------>   [ s  | s  ]        broadcast one element of each row of A,
 *        ...            ...              and multiply-add into every sum
 *        a5 ------>   [ s  | s  ]
 *
 * Registers: 6 x 2 or 4 x 3 sums of 16, 6 x 4 of 32; one for each vector of B; one for A.
 * A tile's rows of A stay in L1 while the panels of B stream past them from L2. */

/* GCC would keep the endings' constants in registers throughout, and spill sums for them. */
#ifndef __clang__
#pragma GCC optimize("no-move-loop-invariants")
#endif

#include "gemm/tile.h"
#include "gemm/stores.h"
#include "simd/accumulate.h"

enum {
    MAX_VECTORS = MAX_TILE_VECTORS(REGISTERS),
    LONG_STRIDE = 8, /* steps in one turn of the main loop */
    SHORT_STRIDE = 4,
    MOST_SHARING_STRIPS = LANES > 8 ? 12 : 4, /* slow enough for main memory to keep up */
    LINE = CACHE_LINE / sizeof(float)
};

#define EACH_SUM(r, v)                                                                             \
    UNROLLED_FOR (r, MAX_TILE_ROWS)                                                                \
        UNROLLED_FOR (v, MAX_VECTORS)                                                              \
            if ((r) < rows && (v) < vectors)

#define EACH_COLUMN(v)                                                                             \
    UNROLLED_FOR (v, MAX_VECTORS)                                                                  \
        if ((v) < vectors)

typedef vf tile_sums[MAX_TILE_ROWS][MAX_VECTORS];

/* A core that shares its front end with another thread is bound by the count of instructions, so
 * each mode carries none that it does not need. Only the tallest tiles have the second and last. */
typedef enum mode {
    STRIDED,
    SPACED,      /* A's elements follow one another */
    DENSE,       /* so do the panel's rows */
    PREFETCHING, /* the same, while fetching the next B */
    CHUNKED,     /* the same again, with A's rows at constant distances */
    MODES
} mode;

/* What tiles do with their sums: store them with at most a bias, a residual and a clamp, keep them
 * for the next stretch, or take the longer way of other simple epilogues and of a ragged edge. */
typedef enum ending { END_CLAMPED, END_KEEP, END_OTHER } ending;

/* Rows of tiles of one size, each over the same panels: all that they need of a block, flat. */
typedef struct tiles {
    const tile_block *block;
    int64_t row, col, col_end;
    const float *panel;
    const run *runs, *runs_end;
    int64_t a_step, b_row, b_panel;

    ending ending;
    bool resume, has_high;
    float low, high;
    ops_dtype dtype; /* of the bias, the residual and y */
    const void *bias, *residual;
    void *y;
    const int64_t *y_at, *residual_at;
    tile_ending *other; /* out of line: among its branches, sums would spill in the main loop */

    /* The first strips each prefetch a share of the next B, one request for every two steps. */
    const float *ahead;
    int64_t ahead_step, ahead_panel, ahead_share, sharing_strips;
} tiles;

/* A tile's place in the reduction. Row r of A is at the address rows[r] + at. */
typedef struct cursor {
    intptr_t rows[MAX_TILE_ROWS], at;
    const float *b, *ahead;
    intptr_t next_strip; /* how many bytes further it lies, if it is to be fetched; or 0 */
} cursor;

SIMD_INLINE const float *row_of_a(const cursor *c, int r) {
    return (const float *)(c->rows[r] + c->at); /* NOLINT(performance-no-int-to-ptr) */
}

SIMD_INLINE void step(int rows, int vectors, tile_sums sums, const cursor *c, int index,
                      const float *b) {
    vf b_row[MAX_VECTORS];
    EACH_COLUMN (v)
        b_row[v] = vf_load(b + v * LANES);
    EACH_SUM (r, v)
        sums[r][v] = vf_accumulate(sums[r][v], vf_set(row_of_a(c, r)[index]), b_row[v]);
}

/* The floats that one request for the next B covers: about a row of a panel. */
SIMD_INLINE int request_floats(int vectors) {
    return (int)max64(vectors * LANES / LINE, 1) * LINE;
}

/* Takes `count` steps at a time for as long as so many are left before `end`. */
SIMD_INLINE void stride(int rows, int vectors, mode how, int count, tile_sums sums, cursor *c,
                        intptr_t end, const tiles *t) {
    const int width = vectors * LANES;
    /* The strips of a chunk together fetch a whole panel. */
    const int chunk_lines = (count * width * rows + CHUNK_ROWS * LINE - 1) / (CHUNK_ROWS * LINE);
    const int lines = count == 1           ? 0
                      : how == CHUNKED     ? chunk_lines
                      : how == PREFETCHING ? count / 2
                                           : 0;
    end -= (count - 1) * 4;
    OPAQUE(end);
    while (c->at < end) {
        UNROLLED_FOR (i, LONG_STRIDE)
            if (i < lines) {
                UNROLLED_FOR (line, MAX_VECTORS)
                    if (line * LINE < (how == CHUNKED ? LINE : request_floats(vectors)))
                        __builtin_prefetch(c->ahead + line * LINE, 0, 2);
                c->ahead += how == CHUNKED ? LINE : t->ahead_step;
            }
        UNROLLED_FOR (i, LONG_STRIDE)
            if (i < count) {
                step(rows, vectors, sums, c, i, c->b + (how == SPACED ? 0 : i * width));
                if (how == SPACED)
                    c->b += t->b_row, OPAQUE(c->b);
                OPAQUE(c->at); /* or GCC adds the next index in an instruction of its own */
            }
        c->at += count * 4, c->b += how == SPACED ? 0 : count * width;
        OPAQUE(c->at), OPAQUE(c->b);
    }
}

/* The same for a cache line of each row at a time, while it fetches that line of the next strip.
 * Rows of A are many short streams, each too short for the hardware to pick up. */
SIMD_INLINE void fetching_stride(int rows, int vectors, tile_sums sums, cursor *c, intptr_t end,
                                 const tiles *t) {
    while (c->at <= end - CACHE_LINE) {
        UNROLLED_FOR (r, MAX_TILE_ROWS)
            if (r < rows)
                __builtin_prefetch((const char *)row_of_a(c, r) + c->next_strip, 0, 2);
        stride(rows, vectors, DENSE, LONG_STRIDE, sums, c, c->at + CACHE_LINE, t);
    }
}

/* The same for any strides. Returns how many steps are then left. */
SIMD_INLINE int64_t strided_steps(int rows, int vectors, int count, tile_sums sums, cursor *c,
                                  int64_t left, const tiles *t) {
    while (left >= count) {
        UNROLLED_FOR (i, SHORT_STRIDE)
            if (i < count) {
                step(rows, vectors, sums, c, 0, c->b);
                c->at += t->a_step * 4, c->b += t->b_row;
                OPAQUE(c->at), OPAQUE(c->b);
            }
        left -= count;
        OPAQUE(left);
    }
    return left;
}

SIMD_INLINE void accumulate(int rows, int vectors, mode how, tile_sums sums, cursor c,
                            const tiles *t) {
    const cursor start = c;
    const run *r = t->runs;
    do {
        c.b = start.b + r->b_offset, c.at = start.at + r->a_offset * 4;
        intptr_t end = c.at + r->length * 4;
        int64_t left = r->length;
        if (how == STRIDED && rows == TILE_ROWS(REGISTERS, vectors))
            left = strided_steps(rows, vectors, SHORT_STRIDE, sums, &c, left, t);
        if (how == STRIDED)
            strided_steps(rows, vectors, 1, sums, &c, left, t);
        if (how == DENSE && rows == TILE_ROWS(REGISTERS, vectors) && c.next_strip)
            fetching_stride(rows, vectors, sums, &c, end, t);
        if (how == CHUNKED || (how == DENSE && rows == TILE_ROWS(REGISTERS, vectors)))
            stride(rows, vectors, how, LONG_STRIDE, sums, &c, end, t);
        if (how != STRIDED && how != CHUNKED)
            stride(rows, vectors, how, SHORT_STRIDE, sums, &c, end, t);
        if (how != STRIDED)
            stride(rows, vectors, how, 1, sums, &c, end, t);
    } while (++r < t->runs_end);
}

SIMD_INLINE void store_clamped(ops_dtype dtype, int rows, int vectors, tile_sums sums,
                               const tiles *t, int64_t row, int64_t col) {
    if (t->bias)
        UNROLLED_FOR (v, MAX_VECTORS)
            if (v < vectors) {
                vf bias = vf_load_as(dtype, float_at(dtype, t->bias, col + v * LANES));
                UNROLLED_FOR (r, MAX_TILE_ROWS)
                    if (r < rows)
                        sums[r][v] = vf_add(sums[r][v], bias);
            }
    if (t->residual) {
        const void *residual = float_at(dtype, t->residual, col);
        const int64_t *residual_at = t->residual_at + row;
        OPAQUE(residual), OPAQUE(residual_at);
        EACH_SUM (r, v)
            sums[r][v] =
                vf_add(sums[r][v],
                       vf_load_as(dtype, float_at(dtype, residual, residual_at[r] + v * LANES)));
    }
    if (t->has_high)
        EACH_SUM (r, v)
            sums[r][v] = vf_min(vf_set(t->high), sums[r][v]);
    void *y = float_at(dtype, t->y, col);
    const int64_t *y_at = t->y_at + row;
    OPAQUE(y), OPAQUE(y_at);
    vf low = vf_set(t->low);
    EACH_SUM (r, v) {
        void *to = float_at(dtype, y, y_at[r] + v * LANES);
        vf sum = vf_max(low, sums[r][v]);
        if (v % 2 == 0 && v + 1 < vectors)
            store_pair_as(dtype, IN_ORDER, to, sum, vf_max(low, sums[r][(v + 1) % MAX_VECTORS]));
        else if (v % 2 == 0 && r % 2 == 0 &&
                 r + 1 < rows) /* an odd vector pairs with the one below */
            store_apart_as(dtype, to, sum, float_at(dtype, y, y_at[r + 1] + v * LANES),
                           vf_max(low, sums[(r + 1) % MAX_TILE_ROWS][v]));
        else if (v % 2 == 0 && r % 2 == 0)
            vf_store_as(dtype, to, sum);
    }
}

SIMD_INLINE void add_sums(int rows, int vectors, tile_sums sums, const float *from,
                          int64_t stride) {
    EACH_SUM (r, v) {
        sums[r][v] = vf_add(sums[r][v], vf_load(from + v * LANES));
        from += v == vectors - 1 ? stride : 0;
        OPAQUE(from);
    }
}

SIMD_INLINE void store_sums(int rows, int vectors, tile_sums sums, float *to, int64_t stride) {
    EACH_SUM (r, v) {
        vf_store(to + v * LANES, sums[r][v]);
        to += v == vectors - 1 ? stride : 0;
        OPAQUE(to);
    }
}

SIMD_INLINE void end_tile(int rows, int vectors, tile_sums sums, const tiles *t, int64_t row,
                          int64_t col) {
    const tile_block *block = t->block;
    if (t->resume)
        add_sums(rows, vectors, sums, block->sums + row * block->sums_row + col, block->sums_row);
    if (t->ending == END_CLAMPED) {
        WITH_FLOAT_TYPE(t->dtype, store_clamped, rows, vectors, sums, t, row, col);
    } else if (t->ending == END_KEEP) {
        store_sums(rows, vectors, sums, block->sums + row * block->sums_row + col, block->sums_row);
    } else {
        float spilled[MAX_TILE_ROWS * MAX_VECTORS * LANES];
        store_sums(rows, vectors, sums, spilled, vectors * LANES);
        t->other(block->out, spilled, row, rows, col, block->cols - col);
    }
}

/* No prefetcher follows a chunk's tiles down the columns of a large y, or keeps up with shallow
 * tiles along its rows. */
SIMD_INLINE void prefetch_ending(int rows, int vectors, const tiles *t, int64_t row, int64_t col) {
    const tile_block *block = t->block;
    const int count = vectors * LANES + LINE - LANES;
    for (int64_t i = row; i < row + rows; i++) {
        if (t->resume || t->ending == END_KEEP)
            prefetch_floats(block->sums + i * block->sums_row + col, 0, count);
        if (t->ending == END_CLAMPED)
            prefetch_floats(float_at(t->dtype, t->y, t->y_at[i] + col), 0, count);
    }
}

SIMD_INLINE void multiply_tiles(int rows, int vectors, mode how, const tiles *t, int64_t strips) {
    const float *strip_ahead = t->ahead;
    for (int64_t row = t->row; strips > 0; strips--, row += rows, strip_ahead += t->ahead_share) {
        cursor c = {.b = t->panel, .ahead = strip_ahead};
        const int64_t *a_at = t->block->a.at + row;
        OPAQUE(a_at);
        UNROLLED_FOR (r, MAX_TILE_ROWS)
            if (r < rows && how == CHUNKED) {
                c.rows[r] = r * CHUNK_STRIDE * 4;
            } else if (r < rows) {
                c.rows[r] = (intptr_t)(t->block->a.data + a_at[r]);
                OPAQUE(c.rows[r]);
            }
        if (how == CHUNKED)
            c.at = (intptr_t)(t->block->a.data + a_at[0]);
        if (how == DENSE && t->block->a_is_far) /* a guess that the rows are evenly spaced */
            c.next_strip = (c.rows[rows > 1] - c.rows[0]) * rows;
        int64_t col = t->col;
        do {
            if (how == CHUNKED || (how == DENSE && __builtin_expect(t->block->y_is_far, false)))
                prefetch_ending(rows, vectors, t, row, col);
            tile_sums sums;
            EACH_SUM (r, v)
                sums[r][v] = vf_zero();
            accumulate(rows, vectors, how, sums, c, t);
            end_tile(rows, vectors, sums, t, row, col);
            c.b += t->b_panel, c.ahead += t->ahead_panel, c.next_strip = 0;
        } while ((col += vectors * LANES) < t->col_end);
    }
}

#define EACH_HEIGHT(X, v) X(1, v) X(2, v) X(3, v) X(4, v) X(5, v) X(6, v)
#define EACH_SIZE(X) EACH_HEIGHT(X, 1) EACH_HEIGHT(X, 2) EACH_HEIGHT(X, 3) EACH_HEIGHT(X, 4)

#define EXISTS(how, rows, vectors)                                                                 \
    ((vectors) <= MAX_VECTORS &&                                                                   \
     ((how) == SPACED || (how) == CHUNKED ? (rows) == TILE_ROWS(REGISTERS, vectors)                \
                                          : (rows) <= TILE_ROWS(REGISTERS, vectors)))

/* clang-format off */
#define EACH_MODE(X, ...)                                                                          \
    X(STRIDED, __VA_ARGS__) X(SPACED, __VA_ARGS__) X(DENSE, __VA_ARGS__)                           \
    X(PREFETCHING, __VA_ARGS__) X(CHUNKED, __VA_ARGS__)
/* clang-format on */

#define DEFINE_KERNEL(how, rows, vectors)                                                          \
    static void how##_##rows##x##vectors(const tiles *t, int64_t strips) {                         \
        if (EXISTS(how, rows, vectors))                                                            \
            multiply_tiles(rows, vectors, how, t, strips);                                         \
    }
#define DEFINE_KERNELS(rows, vectors) EACH_MODE(DEFINE_KERNEL, rows, vectors)
EACH_SIZE(DEFINE_KERNELS)

#define LIST_KERNEL(how, rows, vectors) how##_##rows##x##vectors,
#define LIST_KERNELS(rows, vectors) [vectors][rows] = {EACH_MODE(LIST_KERNEL, rows, vectors)},
static void (*const kernels[5][MAX_TILE_ROWS + 1][MODES])(const tiles *,
                                                          int64_t) = {EACH_SIZE(LIST_KERNELS)};

static void choose_ending(const output_block *out, int vectors, bool ragged, tiles *t) {
    t->ending = out ? END_OTHER : END_KEEP, t->other = SIMD_NAME(output_kernels).end_tile[vectors];
    if (!out || ragged || (out->bias.data && (!out->bias.col || out->bias.dtype != out->y.dtype)))
        return;
    const epilogue *e = out->epilogue;
    if (e->alpha == 1 && e->beta == 0) {
        t->ending = END_CLAMPED, t->dtype = out->y.dtype;
        t->bias = out->bias.data, t->low = e->act.low, t->high = e->act.high;
        t->has_high = e->act.kind == OPS_ACT_CLAMP;
        t->y = out->y.data, t->y_at = out->y.at;
        t->residual = out->residual.data, t->residual_at = out->residual.at;
    }
}

/* The strips divide a panel whose rows follow one another evenly. Otherwise each request is for one
 * row, and two strips cover them all. */
static void share_prefetching(const tile_block *block, int strips, tiles *t) {
    int width = block->vectors * LANES;
    bool dense = block->next_row == width;
    strips = (int)min64(strips, dense ? MOST_SHARING_STRIPS : 2);
    t->sharing_strips = strips;
    t->ahead = block->next_b + (int)t->col / width * block->next_panel;
    t->ahead_panel = block->next_panel;
    t->ahead_step = dense ? min64((2 * width + strips - 1) / strips, request_floats(block->vectors))
                          : block->next_row;
    for (const run *r = t->runs; r < t->runs_end; r++)
        t->ahead_share += r->length / 2 * t->ahead_step;
}

static void multiply_strips(tiles *t, int rows, int vectors, int64_t strips, mode how) {
    if (!EXISTS(how, rows, vectors))
        how = how == CHUNKED ? DENSE : STRIDED;
    int64_t prefetching = min64(t->sharing_strips, strips);
    if (prefetching > 0) {
        kernels[vectors][rows][PREFETCHING](t, prefetching);
        t->row += prefetching * rows, t->ahead += prefetching * t->ahead_share;
        t->sharing_strips -= prefetching;
    }
    if ((strips -= prefetching) > 0)
        kernels[vectors][rows][how](t, strips);
    t->row += strips * rows;
}

/* All rows of the block over some of its panels. Their heights are near-equal: 7 rows are 4 + 3,
 * since a tile of one row would wait on latency. */
static void multiply_panels(const tile_block *block, int vectors, int first_panel, int count) {
    int tallest = TILE_ROWS(REGISTERS, vectors),
        strips = ((int)block->rows + tallest - 1) / tallest;
    int height = (int)block->rows / strips, taller = (int)block->rows % strips;
    mode how = block->a.col != 1                 ? STRIDED
               : block->b_row != vectors * LANES ? SPACED
               : block->a_is_chunk               ? CHUNKED
                                                 : DENSE;
    tiles t; /* set member by member, since clearing it first would show in the smallest products */
    t.block = block, t.row = 0, t.resume = block->resume;
    t.col = first_panel * block->vectors * LANES, t.col_end = t.col + count * vectors * LANES;
    t.ahead = t.panel = block->b + first_panel * block->b_panel;
    t.runs = block->runs, t.runs_end = block->runs + block->run_count;
    t.a_step = block->a.col, t.b_row = block->b_row, t.b_panel = block->b_panel;
    t.ahead_panel = t.ahead_share = t.sharing_strips = 0;
    choose_ending(block->out, vectors, t.col_end > block->cols, &t);
    if (how == CHUNKED) {
        t.ahead = block->next_b;
        t.ahead_share = block->runs->length * vectors * LANES * tallest / CHUNK_ROWS;
    }
    if (how == DENSE && block->next_b)
        share_prefetching(block, strips, &t);
    if (taller > 0)
        multiply_strips(&t, height + 1, vectors, taller, how);
    multiply_strips(&t, height, vectors, strips - taller, how);
}

static void multiply(const tile_block *block) {
    /* All is small, and 32-bit division is quicker. */
    int width = block->vectors * LANES, whole = (int)block->cols / width;
    int last_vectors = ((int)block->cols - whole * width + LANES - 1) / LANES;
    if (whole)
        multiply_panels(block, block->vectors, 0, whole);
    if (last_vectors)
        multiply_panels(block, last_vectors, whole, 1);
}

const tile_kernels SIMD_NAME(tile_kernels) = {multiply};
