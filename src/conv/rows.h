/* The kernel of conv.rows, whose vectors are neighbouring pixels of one channel. */
#ifndef OPS_CONV_ROWS_H
#define OPS_CONV_ROWS_H

#include "core/isa.h"

enum {
    ROW_FILTERS = 4 /* that share each load */,
    ROW_VECTORS = 24 /* a multiple of every tile */
};

/* sums[f * filter_stride + v * lanes + i] = the sum over t below `terms` of
 *
 *     x[at[v] + offsets[t] + i] * w[f][t * w_step]
 *
 * `at` and each filter's sums are padded to a multiple of ROW_VECTORS. */
typedef struct pixel_block {
    const float *x, *w[ROW_FILTERS];
    const int64_t *at, *offsets;
    int64_t filters, vectors, terms, w_step;
    float *sums;
    int64_t filter_stride;
} pixel_block;

typedef struct pixel_kernels {
    void (*multiply)(const pixel_block *block);
} pixel_kernels;
SIMD_DECLARE(pixel_kernels, pixel_kernels);

#endif
