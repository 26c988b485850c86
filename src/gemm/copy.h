/* The CPU kernels that move matrices between layouts, and between f32 and f16 or bf16. */
#ifndef OPS_GEMM_COPY_H
#define OPS_GEMM_COPY_H

#include "core/isa.h"
#include "core/view.h"

/* A view that is known to be f32. */
typedef struct matrix {
    float *data;
    int64_t row, col;
} matrix;

static inline matrix matrix_at(matrix m, int64_t i, int64_t j) {
    return (matrix){m.data + i * m.row + j * m.col, m.row, m.col};
}

static inline view as_view(matrix m) {
    return (view){m.data, OPS_F32, m.row, m.col};
}

static inline matrix as_matrix(view v) {
    return (matrix){v.data, v.row, v.col};
}

/* A matrix in panels of `width` columns, a multiple of the vector length:
 *
 *     element (i, j) is data[j / width * stride + i * width + j % width]
 */
typedef struct panels {
    float *data;
    int64_t width, stride;
} panels;

static inline bool copies_between(ops_dtype a, ops_dtype b) {
    ops_dtype other = a == OPS_F32 ? b : a;
    return (a == OPS_F32 || b == OPS_F32) &&
           (other == OPS_F32 || other == OPS_F16 || other == OPS_BF16);
}

typedef struct copy_kernels {
    /* One side is f32. Vectorized whenever each side has a unit stride. */
    void (*copy)(view to, view from, int64_t rows, int64_t cols);
    /* Fills the last panel with zeros. */
    void (*pack)(panels to, view from, int64_t rows, int64_t cols);
} copy_kernels;
SIMD_DECLARE(copy_kernels, copy_kernels);

#endif
