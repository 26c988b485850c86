/* The CPU kernel for a block of so few columns that they would leave most of a vector empty, such
 * as the last layer of a network that makes images. Its vectors lie along the reduction instead. */
#ifndef OPS_GEMM_THIN_H
#define OPS_GEMM_THIN_H

#include "gemm/tile.h"

enum { THIN_TILE_COLS = 4, MOST_THIN_COLS = 8 };

#define THIN_TILE_ROWS(registers) ((registers) / 8)

typedef struct thin_kernels {
    /* Copies each column of a block's B, which is one panel, run after run. */
    void (*transpose)(const tile_block *block, float *columns, int64_t depth);
    /* Does what the tile kernel would for a block without `out`. A has contiguous rows. */
    void (*multiply)(const tile_block *block, const float *columns, int64_t depth);
} thin_kernels;
SIMD_DECLARE(thin_kernels, thin_kernels);

/* The cycles of both, for a stretch of so many runs. */
static inline double thin_cycles(const machine *m, int64_t rows, int64_t cols, double depth,
                                 double runs) {
    const double per_tile = 40, per_run = 10, per_element = 2;
    const double height = THIN_TILE_ROWS((double)m->registers),
                 passes = (double)ceil_div(cols, THIN_TILE_COLS);
    const double step = 0.4 * height * (double)cols + 0.7 * (height * passes + (double)cols);
    return (double)rows / height *
               (passes * (per_tile + runs * per_run) + depth / m->lanes * step) +
           per_element * depth * (double)cols;
}

#endif
