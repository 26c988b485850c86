/* A block of y on the CPU, with the epilogue's operands, and the kernel that finishes it. */
#ifndef OPS_GEMM_OUTPUT_H
#define OPS_GEMM_OUTPUT_H

#include "act/epilogue.h"
#include "gemm/copy.h"

/* Element (i, j) is data[at[i] + j * col]. Listing the rows lets a block cross the rows of an
 * image, and the images of a batch. */
typedef struct row_view {
    void *data;
    ops_dtype dtype;
    int64_t *at;
    int64_t col;
} row_view;

/* A row_view that is known to be f32. */
typedef struct row_list {
    float *data;
    int64_t *at;
    int64_t col;
} row_list;

/* Points a list at row 0 of a view, and leaves its offsets alone. */
static inline void aim_rows(row_view *rows, view first) {
    rows->data = first.data, rows->dtype = first.dtype, rows->col = first.col;
}

/* Up to `count` rows from row i on: as many as are evenly spaced, which *span receives. */
static inline view even_rows(row_view rows, int64_t i, int64_t count, int64_t *span) {
    const int64_t *at = rows.at + i;
    *span = min64(count, 2);
    int64_t step = *span > 1 ? at[1] - at[0] : 0;
    while (*span < count && at[*span] - at[*span - 1] == step)
        ++*span;
    return view_from((view){rows.data, rows.dtype, step, rows.col}, at[0]);
}

static inline row_view rows_at(row_view rows, int64_t i, int64_t j) {
    if (rows.data) {
        rows.data = (char *)rows.data + j * rows.col * dtypes[rows.dtype].bytes;
        rows.at += i;
    }
    return rows;
}

/* Absent operands have null data. */
typedef struct output_block {
    const epilogue *epilogue;
    row_view y, residual;
    view scale, bias;
} output_block;

/* The block that starts at row i and column j of another. */
static inline output_block output_at(const output_block *out, int64_t i, int64_t j) {
    return (output_block){out->epilogue, rows_at(out->y, i, j), rows_at(out->residual, i, j),
                          view_at(out->scale, i, j), view_at(out->bias, i, j)};
}

/* Whether kernels can apply an epilogue in registers, given contiguous rows: alpha, a bias, one
 * addend of y's type and a clamp. They keep the order of finish(), so the bits are the same. */
static inline bool epilogue_is_simple(const epilogue *e) {
    ops_dtype residual = e->dtype[PRODUCT_RESIDUAL];
    return is_clamp(&e->act) && !e->dtype[PRODUCT_SCALE] && e->residual_mode == OPS_RESIDUAL_ADD &&
           (!residual || (e->beta == 0 && residual == e->dtype[PRODUCT_Y]));
}

/* One contiguous row for all rows, or one value for each. */
static inline bool is_row_or_column(view bias) {
    return bias.col == 0 || (bias.col == 1 && bias.row == 0);
}

static inline bool output_is_simple(const output_block *out) {
    return epilogue_is_simple(out->epilogue) && out->y.col == 1 &&
           (!out->residual.data || out->residual.col == 1) &&
           (!out->bias.data || is_row_or_column(out->bias));
}

/* The cost of finish() for one element, in cycles. */
static inline double finish_cycles(const epilogue *e, bool contiguous, int lanes) {
    return (3.0 + (is_clamp(&e->act) ? 0 : 8) + (contiguous ? 0 : 6)) / lanes;
}

enum { MAX_ENDING_VECTORS = 4 };

/* Applies a simple epilogue to a dense tile of sums, which starts at `row` and `col` of the block,
 * `cols` columns before its end. */
typedef void tile_ending(const output_block *out, const float *sums, int64_t row, int rows,
                         int64_t col, int64_t cols);

typedef struct output_kernels {
    /* Applies any epilogue to rows x cols sums and stores y. The rows of `sums` are `stride` apart,
     * a multiple of the vector length, and it overwrites them up to that. */
    void (*finish)(const output_block *out, float *sums, int64_t stride, int64_t rows,
                   int64_t cols);
    tile_ending *end_tile[MAX_ENDING_VECTORS + 1]; /* by the vectors in a row of the tile */
} output_kernels;
SIMD_DECLARE(output_kernels, output_kernels);

#endif
