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
#include "gemm/tile.h"
#include "simd/accumulate.h"

enum {
    MAX_VECTORS = MAX_TILE_VECTORS(REGISTERS),
    STEPS_AT_ONCE = 4,
    MOST_SHARING_STRIPS = 8, /* slow enough for main memory to keep up */
    LINE = CACHE_LINE / sizeof(float),
    LONG_ROW = 8 * LINE
};

#define EACH_SUM(r, v)                                                                             \
    UNROLLED_FOR (r, MAX_TILE_ROWS)                                                                \
        UNROLLED_FOR (v, MAX_VECTORS)                                                              \
            if ((r) < rows && (v) < vectors)

typedef vf tile_sums[MAX_TILE_ROWS][MAX_VECTORS];

/* What the tiles of a block do with their sums. The first two are the common cases, which take no
 * further decisions. */
typedef enum ending { END_KEEP, END_BIAS_RELU, END_OTHER } ending;

/* Tiles of one size: `strips` rows of them, each over the same panels. */
typedef struct tiles {
    int64_t row, strips;
    int64_t col, col_end;
    const float *panel;
    ending ending;
    /* Each strip prefetches its share of the next B, one request for every two steps. */
    const float *ahead;
    int64_t ahead_step, ahead_panel, ahead_share, sharing_strips;
    int64_t lines_of_a; /* that each tile prefetches of each row */
} tiles;

SIMD_INLINE void step(int rows, int vectors, tile_sums sums, const float *const *a, int64_t at,
                      const float *b) {
    vf b_row[MAX_VECTORS];
    UNROLLED_FOR (v, MAX_VECTORS)
        if (v < vectors)
            b_row[v] = vf_load(b + v * LANES);
    EACH_SUM (r, v)
        sums[r][v] = vf_accumulate(sums[r][v], vf_set(a[r][at]), b_row[v]);
}

/* `dense`: both A's elements and the panel's rows follow one another. */
SIMD_INLINE void accumulate(int rows, int vectors, bool dense, tile_sums sums,
                            const tile_block *block, const float *const *a, const float *panel,
                            const float *ahead, const tiles *t) {
    const int64_t width = vectors * LANES;
    const run *r = block->runs, *last = r + block->run_count - 1;
    do {
        const float *b = panel + r->b_offset;
        int64_t at = r->a_offset;
        if (!dense) {
            for (int64_t left = r->length; left > 0; left--, at += block->a.col, b += block->b_row)
                step(rows, vectors, sums, a, at, b);
            continue;
        }
        int64_t end = at + r->length - (STEPS_AT_ONCE - 1);
        for (; at < end; at += STEPS_AT_ONCE, b += STEPS_AT_ONCE * width) {
            __builtin_prefetch(ahead, 0, 2);
            __builtin_prefetch(ahead + t->ahead_step, 0, 2);
            ahead += 2 * t->ahead_step;
            UNROLLED_FOR (i, STEPS_AT_ONCE)
                step(rows, vectors, sums, a, at + i, b + i * width);
            OPAQUE(at), OPAQUE(b), OPAQUE(ahead);
        }
        for (end += STEPS_AT_ONCE - 1; at < end; at++, b += width) {
            step(rows, vectors, sums, a, at, b);
            OPAQUE(at);
        }
    } while (r++ < last);
}

SIMD_INLINE void store_bias_relu(int rows, int vectors, tile_sums sums, const float *bias,
                                 float low, float *y, const int64_t *y_at) {
    UNROLLED_FOR (v, MAX_VECTORS)
        if (v < vectors) {
            vf term = vf_load(bias + v * LANES);
            UNROLLED_FOR (r, MAX_TILE_ROWS)
                if (r < rows)
                    sums[r][v] = vf_add(sums[r][v], term);
        }
    OPAQUE(y);
    int64_t at = 0;
    EACH_SUM (r, v) {
        if (v == 0)
            at = y_at[r];
        vf_store(y + at + v * LANES, vf_max(vf_set(low), sums[r][v]));
    }
}

/* Only the last vector can lie partly beyond the `cols` columns that are left. */
#define LANES_OF(v) ((v) < vectors - 1 ? LANES : cols - (v)*LANES)

SIMD_INLINE void store_output(int rows, int vectors, tile_sums sums, const output_block *out,
                              int64_t row, int64_t col, int64_t cols) {
    const epilogue *e = out->epilogue;
    if (e->alpha != 1)
        EACH_SUM (r, v)
            sums[r][v] = vf_mul(sums[r][v], vf_set(e->alpha));
    if (out->bias.data)
        UNROLLED_FOR (v, MAX_VECTORS)
            if (v < vectors) {
                vf bias = vf_load_upto(out->bias.data + col + v * LANES, LANES_OF(v));
                UNROLLED_FOR (r, MAX_TILE_ROWS)
                    if (r < rows)
                        sums[r][v] = vf_add(sums[r][v], bias);
            }
    if (out->residual.data || e->beta != 0) {
        const row_list *addend = out->residual.data ? &out->residual : &out->y;
        vf factor = vf_set(out->residual.data ? 1 : e->beta);
        EACH_SUM (r, v) {
            const float *term = addend->data + addend->at[row + r] + col + v * LANES;
            sums[r][v] = vf_fma(factor, vf_load_upto(term, LANES_OF(v)), sums[r][v]);
        }
    }
    if (e->act.kind != OPS_ACT_NONE)
        EACH_SUM (r, v)
            sums[r][v] = vf_clamp(sums[r][v], vf_set(e->act.low), vf_set(e->act.high));
    float *y = out->y.data + col, *y_row = y;
    const int64_t *y_at = out->y.at + row;
    EACH_SUM (r, v) {
        if (v == 0)
            y_row = y + y_at[r];
        vf_store_upto(y_row + v * LANES, sums[r][v], LANES_OF(v));
    }
}

SIMD_INLINE void end_tile(int rows, int vectors, tile_sums sums, const tile_block *block,
                          ending how, int64_t row, int64_t col) {
    const int64_t stride = block->sums_row;
    if (block->resume) {
        const float *earlier = block->sums + row * stride + col;
        EACH_SUM (r, v)
            sums[r][v] = vf_add(sums[r][v], vf_load(earlier + r * stride + v * LANES));
    }
    if (how == END_BIAS_RELU) {
        const output_block *out = block->out;
        store_bias_relu(rows, vectors, sums, out->bias.data + col, out->epilogue->act.low,
                        out->y.data + col, out->y.at + row);
    } else if (how == END_KEEP) {
        float *kept = block->sums + row * stride + col;
        EACH_SUM (r, v)
            vf_store(kept + r * stride + v * LANES, sums[r][v]);
    } else {
        store_output(rows, vectors, sums, block->out, row, col, block->cols - col);
    }
}

/* Long rows of A are as many short streams, each too short for the hardware to pick up. So each
 * tile asks for its share of the rows that follow, guessing that they are evenly spaced. */
SIMD_INLINE void prefetch_next_strip(int rows, const float *const *a, const tile_block *block,
                                     const tiles *t, int64_t panel) {
    int64_t at = block->runs->a_offset + (a[rows > 1] - a[0]) * rows + panel * t->lines_of_a * LINE;
    for (int64_t line = 0; line < t->lines_of_a; line++, at += LINE)
        UNROLLED_FOR (r, MAX_TILE_ROWS)
            if (r < rows)
                __builtin_prefetch(a[r] + at, 0, 2);
}

SIMD_INLINE void multiply_tiles(int rows, int vectors, bool dense, const tile_block *block,
                                tiles *t) {
    for (int64_t strips = t->strips; strips > 0; strips--) {
        const float *a[MAX_TILE_ROWS], *panel = t->panel, *ahead = t->ahead;
        UNROLLED_FOR (r, MAX_TILE_ROWS)
            if (r < rows)
                a[r] = block->a.data + block->a.at[t->row + r];
        for (int64_t col = t->col; col < t->col_end; col += vectors * LANES) {
            if (t->lines_of_a)
                prefetch_next_strip(rows, a, block, t, (col - t->col) / (vectors * LANES));
            tile_sums sums;
            EACH_SUM (r, v)
                sums[r][v] = vf_zero();
            accumulate(rows, vectors, dense, sums, block, a, panel, ahead, t);
            end_tile(rows, vectors, sums, block, t->ending, t->row, col);
            panel += block->b_panel, ahead += t->ahead_panel;
        }
        t->row += rows;
        t->ahead += t->ahead_share;
        if (--t->sharing_strips == 0)
            t->ahead = t->panel, t->ahead_step = t->ahead_panel = t->ahead_share = 0;
    }
}

/* The commonest case of shallow sums, where every instruction around the steps counts: dense
 * operands, nothing to prefetch or resume, and END_BIAS_RELU. */
SIMD_INLINE void multiply_lean_tiles(int rows, int vectors, const tile_block *block, tiles *t) {
    const int64_t width = vectors * LANES, b_panel = block->b_panel, col_end = t->col_end;
    const float *bias = block->out->bias.data, low = block->out->epilogue->act.low;
    const run *runs = block->runs, *runs_end = runs + block->run_count;
    const int64_t *a_at = block->a.at + t->row, *y_at = block->out->y.at + t->row;
    float *y = block->out->y.data;
    for (int64_t strips = t->strips; strips > 0; strips--, a_at += rows, y_at += rows) {
        const float *a[MAX_TILE_ROWS], *panel = t->panel;
        UNROLLED_FOR (r, MAX_TILE_ROWS)
            if (r < rows)
                a[r] = block->a.data + a_at[r];
        int64_t col = t->col;
        do {
            tile_sums sums;
            EACH_SUM (r, v)
                sums[r][v] = vf_zero();
            const run *next = runs;
            do {
                const float *b = panel + next->b_offset;
                int64_t at = next->a_offset, left = next->length;
                for (; left >= STEPS_AT_ONCE; left -= STEPS_AT_ONCE) {
                    UNROLLED_FOR (i, STEPS_AT_ONCE)
                        step(rows, vectors, sums, a, at + i, b + i * width);
                    at += STEPS_AT_ONCE, b += STEPS_AT_ONCE * width;
                    OPAQUE(at), OPAQUE(b), OPAQUE(left);
                }
                for (; left > 0; left--, at++, b += width) {
                    step(rows, vectors, sums, a, at, b);
                    OPAQUE(at), OPAQUE(left);
                }
            } while (++next < runs_end);
            store_bias_relu(rows, vectors, sums, bias + col, low, y + col, y_at);
            panel += b_panel;
        } while ((col += width) < col_end);
    }
    t->row += t->strips * rows;
}

#define EACH_HEIGHT(X, v) X(1, v) X(2, v) X(3, v) X(4, v) X(5, v) X(6, v)
#define EACH_SIZE(X) EACH_HEIGHT(X, 1) EACH_HEIGHT(X, 2) EACH_HEIGHT(X, 3) EACH_HEIGHT(X, 4)

#define DEFINE_KERNEL(name, rows, vectors, body)                                                   \
    static void name##_##rows##x##vectors(const tile_block *block, tiles *t) {                     \
        if ((vectors) <= MAX_VECTORS && (rows) <= TILE_ROWS(REGISTERS, vectors))                   \
            body;                                                                                  \
    }
#define DEFINE_KERNELS(rows, vectors)                                                              \
    DEFINE_KERNEL(strided, rows, vectors, multiply_tiles(rows, vectors, false, block, t))          \
    DEFINE_KERNEL(dense, rows, vectors, multiply_tiles(rows, vectors, true, block, t))             \
    DEFINE_KERNEL(lean, rows, vectors, multiply_lean_tiles(rows, vectors, block, t))
EACH_SIZE(DEFINE_KERNELS)

typedef struct variants {
    void (*strided)(const tile_block *block, tiles *t);
    void (*dense)(const tile_block *block, tiles *t);
    void (*lean)(const tile_block *block, tiles *t);
} variants;

#define LIST_KERNELS(rows, vectors)                                                                \
    [vectors][rows] = {strided_##rows##x##vectors, dense_##rows##x##vectors,                       \
                       lean_##rows##x##vectors},
static const variants kernels[5][MAX_TILE_ROWS + 1] = {EACH_SIZE(LIST_KERNELS)};

static ending ending_of(const output_block *out, bool ragged) {
    if (!out)
        return END_KEEP;
    const epilogue *e = out->epilogue;
    return out->bias.data && !out->residual.data && e->alpha == 1 && e->beta == 0 &&
                   e->act.kind != OPS_ACT_CLAMP && !ragged
               ? END_BIAS_RELU
               : END_OTHER;
}

/* The strips divide a panel whose rows follow one another evenly. Otherwise each request is for one
 * row, and two strips cover them all. */
static void share_prefetching(const tile_block *block, int strips, tiles *t) {
    t->ahead = t->panel;
    if (!block->next_b)
        return;
    int width = block->vectors * LANES;
    strips = (int)min64(strips, MOST_SHARING_STRIPS);
    bool dense = block->next_row == width;
    t->ahead = block->next_b + (int)t->col / width * block->next_panel;
    t->ahead_panel = block->next_panel;
    t->ahead_step = dense ? min64((2 * width + strips - 1) / strips, LINE) : block->next_row;
    t->sharing_strips = dense ? strips : 2;
    for (int i = 0; i < block->run_count; i++)
        t->ahead_share += block->runs[i].length / 2 * t->ahead_step;
}

static void multiply_strips(const tile_block *block, const variants *kernel, int64_t strips,
                            bool dense, tiles *t) {
    bool ends_lean = dense && t->ending == END_BIAS_RELU && !block->resume && !t->lines_of_a;
    t->strips = ends_lean ? clamp64(t->sharing_strips, 0, strips) : strips;
    if (t->strips > 0)
        (dense ? kernel->dense : kernel->strided)(block, t);
    if ((t->strips = strips - t->strips) > 0)
        kernel->lean(block, t);
}

/* All rows of the block over some of its panels. Their heights are near-equal: 7 rows are 4 + 3,
 * since a tile of one row would wait on latency. */
static void multiply_panels(const tile_block *block, int vectors, tiles t) {
    int tallest = TILE_ROWS(REGISTERS, vectors),
        strips = ((int)block->rows + tallest - 1) / tallest;
    int height = (int)block->rows / strips, taller = (int)block->rows % strips;
    bool dense = block->a.col == 1 && block->b_row == vectors * LANES;
    t.ending = ending_of(block->out, t.col_end > block->cols);
    share_prefetching(block, strips, &t);
    if (block->a_is_far && block->run_count == 1 && block->runs->length >= LONG_ROW && dense)
        t.lines_of_a = ceil_div(block->runs->length * vectors * LANES, (t.col_end - t.col) * LINE);
    if (taller > 0)
        multiply_strips(block, &kernels[vectors][height + 1], taller, dense, &t);
    multiply_strips(block, &kernels[vectors][height], strips - taller, dense, &t);
}

static void multiply(const tile_block *block) {
    /* All is small, and 32-bit division is quicker. */
    int width = block->vectors * LANES, whole = (int)block->cols / width;
    int last_vectors = ((int)block->cols - whole * width + LANES - 1) / LANES;
    int64_t edge = (int64_t)whole * width;
    if (whole)
        multiply_panels(block, block->vectors, (tiles){.col_end = edge, .panel = block->b});
    if (last_vectors)
        multiply_panels(block, last_vectors,
                        (tiles){.col = edge,
                                .col_end = edge + last_vectors * LANES,
                                .panel = block->b + whole * block->b_panel});
}

const tile_kernels SIMD_NAME(tile_kernels) = {multiply};
