/* The CPU kernel that moves a matrix between any two types and layouts. Other kernels work on dense
 * f32, and take everything else through it. */
#ifndef OPS_TENSOR_CONVERT_H
#define OPS_TENSOR_CONVERT_H

#include "core/dtype.h"
#include "core/isa.h"

/* Element (i, j) lies i * row + j * col elements past `data`. */
typedef struct view {
    void *data;
    ops_dtype dtype;
    int64_t row, col;
} view;

/* An empty tensor's data may be null, and then stays so. */
static inline view view_from(view v, int64_t elements) {
    if (v.data)
        v.data = (char *)v.data + elements * dtypes[v.dtype].bytes;
    return v;
}

static inline view view_at(view v, int64_t i, int64_t j) {
    return view_from(v, i * v.row + j * v.col);
}

static inline view view_transposed(view v) {
    return (view){v.data, v.dtype, v.col, v.row};
}

static inline view float_view(const float *data, int64_t row) {
    return (view){(void *)data, OPS_F32, row, 1};
}

static inline bool is_dense(view v, int64_t rows, int64_t cols) {
    return (v.col == 1 || cols == 1) && (v.row == cols || rows == 1);
}

typedef struct convert_kernels {
    /* Rounds to even, and saturates integers. Within one type it keeps every bit. */
    void (*convert)(view to, view from, int64_t rows, int64_t cols);
} convert_kernels;
SIMD_DECLARE(convert_kernels, convert_kernels);

/* A matrix as dense f32: itself if it is that already, or else a copy in `buffer`. */
static inline const float *dense_floats(const convert_kernels *kernels, view from, int64_t rows,
                                        int64_t cols, float *buffer) {
    if (from.data && from.dtype == OPS_F32 && is_dense(from, rows, cols))
        return from.data;
    kernels->convert(float_view(buffer, cols), from, rows, cols);
    return buffer;
}

/* Where to compute a row of `to`, and the step that then puts it there. */
static inline float *row_target(view to, float *buffer) {
    return to.dtype == OPS_F32 && to.col == 1 ? to.data : buffer;
}

static inline void finish_row(const convert_kernels *kernels, view to, const float *target,
                              int64_t count) {
    if (target != to.data)
        kernels->convert(to, float_view(target, 0), 1, count);
}

#endif
