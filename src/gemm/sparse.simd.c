/* A block of sums, one row at a time, leaving out the steps at which that row of A is zero.
 *
 *                          B, four panels of 64 steps, in L1
 *     a: 0 3 0 0 1 ...     [ v v | v v | v v | v v ]  <- step 1
 *                          [ v v | v v | v v | v v ]  <- step 4
 *                          [ s s | s s | s s | s s ]
 *
 * Registers: 8 or 12 sums, and one element of A. B is the multiply-add's memory operand. */
#include "gemm/sparse.h"
#include "simd/accumulate.h"

enum {
    MAX_VECTORS = 3,
    MOST_ROWS = 64,             /* whose sums wait on the stack */
    PANEL_ROWS = MOST_ROWS + 3, /* so that the panels of sums use different sets of L1 */
    SAMPLED_ROWS = 4,
    DENSEST_PERCENT = 60, /* about where the tiles are as fast */
    LINE = CACHE_LINE / sizeof(float),
};

#define EACH_SUM(p, v)                                                                             \
    UNROLLED_FOR (p, SPARSE_PANELS)                                                                \
        UNROLLED_FOR (v, MAX_VECTORS)                                                              \
            if ((v) < vectors)

/* A bit for each lane that is not zero; NaN is not. */
SIMD_INLINE uint64_t nonzero_lanes(vf x) {
    return true_lanes(x != vf_zero());
}

SIMD_INLINE uint64_t nonzero_steps(const float *a, int64_t depth) {
    uint64_t bits = 0;
    if (depth == SPARSE_DEPTH)
        UNROLLED_FOR (i, SPARSE_DEPTH / LANES)
            bits |= nonzero_lanes(vf_load(a + i * LANES)) << i * LANES;
    else
        for (int64_t at = 0; at < depth; at += LANES)
            bits |= nonzero_lanes(vf_load_upto(a + at, depth - at)) << at;
    return bits;
}

static bool has_enough_zeros(const tile_block *block) {
    int64_t depth = min64(block->runs->length, SPARSE_DEPTH), nonzero = 0;
    for (int64_t i = 0; i < SAMPLED_ROWS; i++) {
        const float *row =
            block->a.data + block->a.at[(2 * i + 1) * block->rows / (2 * SAMPLED_ROWS)];
        int64_t first = (block->runs->length - depth) * i / (SAMPLED_ROWS - 1);
        nonzero += __builtin_popcountll(nonzero_steps(row + block->runs->a_offset + first, depth));
        if (nonzero == depth * (i + 1))
            return false; /* no zero yet: dense data should cost little */
    }
    return 100 * nonzero <= DENSEST_PERCENT * SAMPLED_ROWS * depth;
}

/* Some rows and steps of a block, over SPARSE_PANELS panels. */
typedef struct piece {
    const float *a, *b;
    const int64_t *a_at;
    int64_t rows, depth, b_panel;
    const float *next_b; /* to prefetch, with the same strides; or null */
    float *sums;         /* [panel][PANEL_ROWS][width] */
    bool fresh;
} piece;

/* Zero times infinity is NaN, so no step of such a B may be left out. This also brings B into L1.
 */
SIMD_INLINE bool is_finite(int vectors, const piece *s) {
    vf products[SPARSE_PANELS][MAX_VECTORS], all = vf_zero();
    EACH_SUM (p, v)
        products[p][v] = vf_zero();
    for (int64_t step = 0; step < s->depth; step++)
        EACH_SUM (p, v)
            products[p][v] =
                vf_fma(vf_zero(), vf_load(s->b + p * s->b_panel + (step * vectors + v) * LANES),
                       products[p][v]);
    EACH_SUM (p, v)
        all = vf_add(all, products[p][v]);
    return !nonzero_lanes(all);
}

SIMD_INLINE void multiply_row(int vectors, const piece *s, const float *const *b, int64_t row,
                              uint64_t steps) {
    const unsigned width = (unsigned)vectors * LANES;
    const float *a = s->a + s->a_at[row];
    float *kept = s->sums + row * width;
    OPAQUE(a);
    vf sums[SPARSE_PANELS][MAX_VECTORS];
    EACH_SUM (p, v)
        sums[p][v] = s->fresh ? vf_zero() : vf_load(kept + p * PANEL_ROWS * width + v * LANES);
    for (; steps; steps &= steps - 1) {
        uint64_t step = (unsigned)__builtin_ctzll(steps);
        vf element = vf_set(a[step]);
        OPAQUE(step); /* or GCC keeps a copy to scale */
        uint64_t at = step * width;
        OPAQUE(at);
        EACH_SUM (p, v)
            sums[p][v] = vf_fma(element, vf_load(b[p] + at + v * LANES), sums[p][v]);
    }
    EACH_SUM (p, v)
        vf_store(kept + p * PANEL_ROWS * width + v * LANES, sums[p][v]);
}

SIMD_INLINE void multiply_piece(int vectors, piece s) {
    uint64_t always = is_finite(vectors, &s) ? 0 : UINT64_MAX >> (SPARSE_DEPTH - s.depth);
    int64_t ahead = s.next_b ? s.depth * vectors * LANES : 0;
    int64_t share = ceil_div(ahead, s.rows * LINE) * LINE; /* that each row prefetches */
    const float *b[SPARSE_PANELS];
    UNROLLED_FOR (p, SPARSE_PANELS) {
        b[p] = s.b + p * s.b_panel;
        OPAQUE(b[p]);
    }
    /* Found a row early, so that the end of a row's loop is known long before its sums are. */
    uint64_t next_steps = nonzero_steps(s.a + s.a_at[0], s.depth);
    for (int64_t i = 0; i < s.rows; i++) {
        uint64_t steps = next_steps | always;
        next_steps = nonzero_steps(s.a + s.a_at[min64(i + 1, s.rows - 1)], s.depth);
        for (int64_t at = i * share; at < min64((i + 1) * share, ahead); at += LINE)
            UNROLLED_FOR (p, SPARSE_PANELS)
                __builtin_prefetch(s.next_b + p * s.b_panel + at, 0, 2);
        multiply_row(vectors, &s, b, i, steps);
    }
}

static void multiply_2(const piece *s) {
    multiply_piece(2, *s);
}

static void multiply_3(const piece *s) {
    multiply_piece(3, *s);
}

static void end_panel(const tile_block *block, float *sums, range rows, int64_t col) {
    int64_t width = block->vectors * LANES;
    for (int64_t i = 0; i < rows.count && (block->resume || !block->out); i++) {
        float *kept = block->sums + (rows.first + i) * block->sums_row + col,
              *own = sums + i * width;
        for (int64_t j = 0; j < width; j += LANES)
            vf_store((block->out ? own : kept) + j,
                     block->resume ? vf_add(vf_load(own + j), vf_load(kept + j))
                                   : vf_load(own + j));
    }
    if (block->out)
        SIMD_NAME(output_kernels)
            .end_tile[block->vectors](block->out, sums, rows.first, (int)rows.count, col, width);
}

static void multiply_rows(const tile_block *block, range rows, int64_t panel) {
    _Alignas(CACHE_LINE) float sums[SPARSE_PANELS * PANEL_ROWS * MAX_VECTORS * LANES];
    int64_t width = block->vectors * LANES;
    piece s = {.a_at = block->a.at + rows.first,
               .rows = rows.count,
               .b_panel = block->b_panel,
               .sums = sums,
               .fresh = true};
    const float *afterwards = block->next_b ? block->next_b + panel * block->b_panel : NULL;
    for (const run *r = block->runs; r < block->runs + block->run_count; r++)
        for (int64_t done = 0; done < r->length; done += s.depth, s.fresh = false) {
            s.depth = min64(SPARSE_DEPTH, r->length - done);
            s.a = block->a.data + r->a_offset + done;
            s.b = block->b + panel * block->b_panel + r->b_offset + done * width;
            if (rows.first == 0)
                s.next_b = done + s.depth < r->length ? s.b + s.depth * width : afterwards;
            (block->vectors == 2 ? multiply_2 : multiply_3)(&s);
        }
    for (int64_t p = 0; p < SPARSE_PANELS; p++)
        end_panel(block, sums + p * PANEL_ROWS * width, rows, (panel + p) * width);
}

static int64_t multiply(const tile_block *block) {
    int64_t width = block->vectors * LANES;
    if (block->cols < SPARSE_PANELS * width || block->rows < SPARSE_FEWEST_ROWS ||
        block->runs->length < SPARSE_DEPTH / 2 || !has_enough_zeros(block))
        return 0;
    int64_t taken = block->cols / width / SPARSE_PANELS * SPARSE_PANELS;
    int64_t parts = ceil_div(block->rows, MOST_ROWS);
    for (int64_t part = 0; part < parts; part++)
        for (int64_t panel = 0; panel < taken; panel += SPARSE_PANELS)
            multiply_rows(block, split_evenly(block->rows, 1, parts, part), panel);
    return taken * width;
}

const sparse_kernels SIMD_NAME(sparse_kernels) = {multiply};
