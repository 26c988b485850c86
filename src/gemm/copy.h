/* The CPU kernels that move matrices between layouts. */
#ifndef OPS_GEMM_COPY_H
#define OPS_GEMM_COPY_H

#include "core/isa.h"

/* Element (i, j) is data[i * row + j * col]. */
typedef struct matrix {
    float *data;
    int64_t row, col;
} matrix;

static inline matrix matrix_at(matrix m, int64_t i, int64_t j) {
    return (matrix){m.data + i * m.row + j * m.col, m.row, m.col};
}

static inline matrix transposed(matrix m) {
    return (matrix){m.data, m.col, m.row};
}

/* A matrix in panels of `width` columns, a multiple of the vector length:
 *
 *     element (i, j) is data[j / width * stride + i * width + j % width]
 */
typedef struct panels {
    float *data;
    int64_t width, stride;
} panels;

typedef struct copy_kernels {
    /* Vectorized whenever each side has a unit stride. */
    void (*copy)(matrix to, matrix from, int64_t rows, int64_t cols);
    /* Fills the last panel with zeros. */
    void (*pack)(panels to, matrix from, int64_t rows, int64_t cols);
} copy_kernels;
SIMD_DECLARE(copy_kernels, copy_kernels);

/* How many of the first `count` offsets are evenly spaced. */
static inline int64_t even_span(const int64_t *at, int64_t count) {
    int64_t span = min64(count, 2);
    while (span < count && at[span] - at[span - 1] == at[1] - at[0])
        span++;
    return span;
}

#endif
