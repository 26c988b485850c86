/* A matrix of any type in host memory. */
#ifndef OPS_CORE_VIEW_H
#define OPS_CORE_VIEW_H

#include "core/dtype.h"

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

#endif
