/* The CPU kernels for a few rows of A against a large B, which they read once, in memory order. */
#ifndef OPS_GEMM_SKINNY_H
#define OPS_GEMM_SKINNY_H

#include "gemm/copy.h"

enum { SKINNY_ROWS = 4, SKINNY_DEPTH = 1024 };

/* The kernel for panels takes more rows than the others. */
#define PANEL_ROWS(registers) ((registers) > 16 ? 8 : 6)

/* sums(i, j) += the sum over p of a(i, p) * b(p, j). The rows of `a` and `sums` are contiguous, and
 * those of `sums` hold whole vectors. */
typedef struct skinny_block {
    int64_t rows, cols, depth;
    matrix a;
    view b;
    matrix sums;
    bool is_far; /* b is not in the cores' own caches */
} skinny_block;

enum { MOST_STREAMS = 8, MOST_SKINNY_SUMS = 12 };

/* The columns that the kernel for those sums at once, however few are left. */
static inline int skinny_streams(int64_t rows) {
    return rows == 1 ? MOST_STREAMS : MOST_SKINNY_SUMS / (int)rows;
}

/* The same for the vectors of panels. With registers to spare, they make whole panels. */
static inline int panel_vectors(int registers, int64_t rows) {
    return registers <= 16 ? skinny_streams(rows) : rows <= 3 ? 8 : rows <= 6 ? 4 : 3;
}

typedef struct skinny_kernels {
    void (*by_rows)(const skinny_block *block);    /* b's rows are contiguous */
    void (*by_columns)(const skinny_block *block); /* b's columns are */
    /* b is f32 in panels: `row` is their width, and `col` the distance between them. */
    void (*by_panels)(const skinny_block *block);
} skinny_kernels;
SIMD_DECLARE(skinny_kernels, skinny_kernels);

#endif
