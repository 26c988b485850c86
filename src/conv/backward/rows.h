/* The CPU kernels on lists of rows, as a reader gives them. */
#ifndef OPS_CONV_BACKWARD_ROWS_H
#define OPS_CONV_BACKWARD_ROWS_H

#include "gemm/copy.h"

/* Row i is at[i * step]. */
typedef struct pixel_rows {
    const float *const *at;
    int64_t step;
} pixel_rows;

typedef struct gradient_kernels {
    /* Copies rows to the panels' columns from `first` on, a multiple of the vector length, and
     * fills the last vector with zeros. */
    void (*pack)(panels to, int64_t first, const float *const *rows, int64_t count, int64_t length);
    /* sums[j] += the sum over i of a[i][j] * b[i][j], or with a null b.at, of a[i][j]. The sums are
     * whole vectors. */
    void (*add_products)(float *sums, const float *const *a, pixel_rows b, int64_t count,
                         int64_t length);
} gradient_kernels;
SIMD_DECLARE(gradient_kernels, gradient_kernels);

#endif
