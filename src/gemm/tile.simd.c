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
#include "simd/simd.h"

enum { MAX_VECTORS = MAX_TILE_VECTORS(REGISTERS), STEPS_AT_ONCE = 4 };

#define EACH_SUM(r, v)                                                                             \
    UNROLLED_FOR (r, MAX_TILE_ROWS)                                                                \
        UNROLLED_FOR (v, MAX_VECTORS)                                                              \
            if ((r) < rows && (v) < vectors)

typedef vf tile_sums[MAX_TILE_ROWS][MAX_VECTORS];

/* A row of tiles of one size. */
typedef struct strip {
    int64_t row, col, col_end;
    const float *panel;
    int64_t prefetch_offset, prefetch_step; /* this strip's share of the prefetching */
} strip;

SIMD_INLINE void step(int rows, int vectors, tile_sums sums, const float *const *a, int64_t at,
                      const float *b) {
    vf b_row[MAX_VECTORS];
    UNROLLED_FOR (v, MAX_VECTORS)
        if (v < vectors)
            b_row[v] = vf_load(b + v * LANES);
    EACH_SUM (r, v)
        sums[r][v] = vf_fma(vf_set(a[r][at]), b_row[v], sums[r][v]);
}

SIMD_INLINE void accumulate(int rows, int vectors, tile_sums sums, const tile_block *block,
                            const float *const *a, const float *panel, const strip *s) {
    const int64_t a_step = block->a.col, b_step = block->b_row, ahead_step = s->prefetch_step;
    const float *ahead = panel + s->prefetch_offset;
    for (const run *r = block->runs, *end = r + block->run_count; r < end; r++) {
        const float *b = panel + r->b_offset;
        int64_t at = r->a_offset, left = r->length;
        for (; left >= STEPS_AT_ONCE; left -= STEPS_AT_ONCE)
            UNROLLED_FOR (i, STEPS_AT_ONCE) {
                if (i % 2 == 0) {
                    __builtin_prefetch(ahead, 0, 2);
                    ahead += ahead_step;
                }
                step(rows, vectors, sums, a, at, b);
                at += a_step, b += b_step;
                /* Keeps the compiler from giving each unrolled step its own address registers. */
                __asm__("" : "+r"(at), "+r"(b));
            }
        for (; left > 0; left--, at += a_step, b += b_step)
            step(rows, vectors, sums, a, at, b);
    }
}

SIMD_INLINE void store_output(int rows, int vectors, tile_sums sums, const output_block *out,
                              int64_t row, int64_t col) {
    const epilogue *e = out->epilogue;
    if (e->alpha != 1)
        EACH_SUM (r, v)
            sums[r][v] = vf_mul(sums[r][v], vf_set(e->alpha));
    if (out->bias.data)
        EACH_SUM (r, v)
            sums[r][v] = vf_add(sums[r][v], vf_load(out->bias.data + col + v * LANES));
    if (out->residual.data || e->beta != 0) {
        const row_list *addend = out->residual.data ? &out->residual : &out->y;
        vf factor = vf_set(out->residual.data ? 1 : e->beta);
        EACH_SUM (r, v) {
            vf term = vf_load(addend->data + addend->at[row + r] + col + v * LANES);
            sums[r][v] = vf_fma(factor, term, sums[r][v]);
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
        vf_store(y_row + v * LANES, sums[r][v]);
    }
}

/* The tile at the right edge, whose last vector is not whole. */
static __attribute__((noinline)) void store_ragged(const tile_block *block, float *sums,
                                                   int64_t row, int64_t col, int rows) {
    output_block out = output_at(block->out, row, col);
    int64_t cols = block->cols - col;
    SIMD_NAME(output_kernels).finish(&out, sums, round_up(cols, LANES), rows, cols);
}

SIMD_INLINE void multiply_strip(int rows, int vectors, const tile_block *block, const strip *s) {
    const float *a[MAX_TILE_ROWS], *panel = s->panel;
    UNROLLED_FOR (r, MAX_TILE_ROWS)
        if (r < rows)
            a[r] = block->a.data + block->a.at[s->row + r];

    for (int64_t col = s->col; col < s->col_end; col += vectors * LANES, panel += block->b_panel) {
        tile_sums sums;
        EACH_SUM (r, v)
            sums[r][v] = vf_zero();
        accumulate(rows, vectors, sums, block, a, panel, s);

        const int64_t stride = block->sums_row, corner = s->row * stride + col;
        if (block->resume)
            EACH_SUM (r, v)
                sums[r][v] =
                    vf_add(sums[r][v], vf_load(block->sums + corner + r * stride + v * LANES));
        if (!block->out) {
            float *kept = block->sums + corner;
            EACH_SUM (r, v)
                vf_store(kept + r * stride + v * LANES, sums[r][v]);
        } else if (col + vectors * LANES <= block->cols) {
            store_output(rows, vectors, sums, block->out, s->row, col);
        } else {
            float spilled[MAX_TILE_ROWS * MAX_VECTORS * LANES];
            EACH_SUM (r, v)
                vf_store(spilled + (r * vectors + v) * LANES, sums[r][v]);
            store_ragged(block, spilled, s->row, col, rows);
        }
    }
}

#define EACH_HEIGHT(X, v) X(1, v) X(2, v) X(3, v) X(4, v) X(5, v) X(6, v)
#define EACH_SIZE(X) EACH_HEIGHT(X, 1) EACH_HEIGHT(X, 2) EACH_HEIGHT(X, 3) EACH_HEIGHT(X, 4)

#define DEFINE_STRIP(rows, vectors)                                                                \
    static void strip_##rows##x##vectors(const tile_block *block, const strip *s) {                \
        if ((vectors) <= MAX_VECTORS && (rows) <= TILE_ROWS(REGISTERS, vectors))                   \
            multiply_strip(rows, vectors, block, s);                                               \
    }
EACH_SIZE(DEFINE_STRIP)

#define LIST_STRIP(rows, vectors) [vectors][rows] = strip_##rows##x##vectors,
static void (*const strips[5][MAX_TILE_ROWS + 1])(const tile_block *,
                                                  const strip *) = {EACH_SIZE(LIST_STRIP)};

static void multiply(const tile_block *block) {
    /* All is small, and 32-bit division is quicker. */
    int vectors = block->vectors, tallest = TILE_ROWS(REGISTERS, vectors);
    int all_vectors = (int)((block->cols + LANES - 1) / LANES);
    int whole_panels = all_vectors / vectors, last_vectors = all_vectors % vectors;
    int64_t whole_cols = (int64_t)whole_panels * vectors * LANES;
    /* Near-equal heights: 7 rows are 4 + 3, since a tile of one row would wait on latency. */
    int count = ((int)block->rows + tallest - 1) / tallest;
    int height = (int)block->rows / count, taller = (int)block->rows % count;

    /* The strips share the prefetching, one request for every two steps. */
    int64_t ahead_step = 0, ahead_share = 0;
    if (block->prefetch_offset) {
        ahead_step = min64((2 * vectors * LANES + count - 1) / count, CACHE_LINE / sizeof(float));
        for (int i = 0; i < block->run_count; i++)
            ahead_share += block->runs[i].length / 2 * ahead_step;
    }

    strip s = {.prefetch_offset = block->prefetch_offset, .prefetch_step = ahead_step};
    for (int i = 0; i < count; i++) {
        int rows = height + (i < taller);
        if (whole_panels) {
            s.col = 0, s.col_end = whole_cols, s.panel = block->b;
            strips[vectors][rows](block, &s);
        }
        if (last_vectors) {
            s.col = whole_cols, s.col_end = block->cols;
            s.panel = block->b + whole_panels * block->b_panel;
            strips[last_vectors][rows](block, &s);
        }
        s.row += rows;
        s.prefetch_offset += ahead_share;
    }
}

const tile_kernels SIMD_NAME(tile_kernels) = {multiply};
