/* The CPU kernel that moves a matrix between any two types and layouts. Other kernels work on dense
 * f32, and take everything else through it. */
#ifndef OPS_TENSOR_CONVERT_H
#define OPS_TENSOR_CONVERT_H

#include "core/isa.h"
#include "core/view.h"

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
