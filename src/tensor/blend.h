/* Resize's CPU kernels. Their views are dense, and of a float type. */
#ifndef OPS_TENSOR_BLEND_H
#define OPS_TENSOR_BLEND_H

#include "core/isa.h"
#include "core/view.h"
#include "tensor/resize.h"

typedef struct blend_kernels {
    /* y = first * first_weight + next * next_weight, where that is above 0. `next` has the type of
     * `first`, and either that or y's is f32. y may be `first`. */
    void (*blend)(view y, view first, const void *next, taps weights, int64_t count);
    /* The same for each of y's pixels, from the line's pixels that its taps name. */
    void (*sample)(view y, const float *line, const taps *columns, int64_t pixels,
                   int64_t channels);
} blend_kernels;
SIMD_DECLARE(blend_kernels, blend_kernels);

#endif
