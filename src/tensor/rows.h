/* The CPU kernels of binary and reduce, on contiguous rows. */
#ifndef OPS_TENSOR_ROWS_H
#define OPS_TENSOR_ROWS_H

#include "core/isa.h"
#include "core/view.h"

#include <ops/elementwise.h>

typedef struct tensor_kernels {
    /* y may be a or b. All have one float type, which for POW is f32. */
    void (*combine)(ops_binary_fn fn, view y, view a, view b, int64_t rows, int64_t count);
    /* into[i] = fn(into[i], x[i]), with ADD, MIN or MAX. */
    void (*merge)(ops_binary_fn fn, ops_dtype dtype, float *into, const void *x, int64_t count);
    /* Folds at least one element with ADD, MIN or MAX. */
    float (*fold)(ops_binary_fn fn, ops_dtype dtype, const void *x, int64_t count);
} tensor_kernels;
SIMD_DECLARE(tensor_kernels, tensor_kernels);

#endif
