/* The CPU kernels of binary, reduce and resize, on contiguous rows. */
#ifndef OPS_TENSOR_ROWS_H
#define OPS_TENSOR_ROWS_H

#include "core/isa.h"

#include <ops/elementwise.h>

typedef struct tensor_kernels {
    /* y may be a or b. All have one float type, which for POW is f32. */
    void (*combine)(ops_binary_fn fn, ops_dtype dtype, void *y, const void *a, const void *b,
                    int64_t count);
    /* Folds at least one element with ADD, MIN or MAX. */
    float (*fold)(ops_binary_fn fn, ops_dtype dtype, const void *x, int64_t count);
    /* y = a * a_weight + b * b_weight. y may be a. */
    void (*blend)(float *y, const float *a, float a_weight, const float *b, float b_weight,
                  int64_t count);
} tensor_kernels;
SIMD_DECLARE(tensor_kernels, tensor_kernels);

#endif
