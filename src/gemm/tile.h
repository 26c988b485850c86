/* The CPU kernel behind GEMM and most convolutions: a block of sums of products. */
#ifndef OPS_GEMM_TILE_H
#define OPS_GEMM_TILE_H

#include "core/solver.h"
#include "gemm/output.h"

enum { MAX_TILE_ROWS = 6 };

/* A block of so many rows of A, this far apart, has a kernel with constant offsets. The distance
 * is an odd number of cache lines, so that the rows use all the sets of a cache. */
enum { CHUNK_ROWS = 48, CHUNK_DEPTH = 512, CHUNK_STRIDE = CHUNK_DEPTH + 16 };

/* The widest tile, in vectors, and the rows that then leave room for B and one element of A. */
#define MAX_TILE_VECTORS(registers) ((registers) < 32 ? 3 : 4)
#define TILE_ROWS(registers, vectors) ((registers) < 32 && (vectors) > 2 ? 4 : MAX_TILE_ROWS)

/* A stretch of the reduction: `length` elements of each row of A, and as many rows of B. In a
 * channels-last convolution, one row of the filter is one run. */
typedef struct run {
    int64_t a_offset, b_offset, length;
} run;

/* sum(i, j) = the sum over all runs, and p below their lengths, of
 *
 *     a.data[a.at[i] + a_offset + p * a.col]  *  b[j / width * b_panel + b_offset + p * b_row + j %
 * width]
 *
 * where width is `vectors` vectors. B must be readable up to a whole vector. */
typedef struct tile_block {
    int64_t rows, cols;
    row_list a;
    const float *b;
    int64_t b_row, b_panel;
    int vectors;
    int run_count; /* at least 1 */
    const run *runs;

    float *sums; /* rows of whole vectors; unused if there is an `out` and no `resume` */
    int64_t sums_row;
    bool resume;             /* adds what `sums` holds */
    const output_block *out; /* a simple one that takes the result; if null, `sums` takes it */

    /* The B that will be needed next, which it prefetches meanwhile: as many rows and panels, with
     * these strides. Null for none. */
    const float *next_b;
    int64_t next_row, next_panel;
    bool a_is_chunk; /* its rows are CHUNK_STRIDE apart, and next_b is one whole panel */
    bool a_is_far;   /* A is not in L2, and worth prefetching too */
    bool y_is_far;   /* so large that a tile's stores would wait for main memory */
} tile_block;

typedef struct tile_kernels {
    void (*multiply)(const tile_block *block);
} tile_kernels;
SIMD_DECLARE(tile_kernels, tile_kernels);

/* The cycles that one row of tiles, and a whole multiply(), take when their operands are in cache.
 */
double strip_cycles(const machine *m, int64_t rows, int64_t cols, int vectors, double depth);
double tile_cycles(const machine *m, int64_t rows, int64_t cols, int vectors, double depth);

/* What a row of tiles loses, in cycles for each element of B, while more of B streams into L2. So
 * taller tiles do better there. */
#define FROM_L2 0.016

/* The panel widths, in vectors, that are worth trying for a matrix of so many columns. */
typedef struct widths {
    int count, vectors[3];
} widths;
widths panel_widths(const machine *m, int64_t cols);

#endif
