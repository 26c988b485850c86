/* The CPU kernel that applies an activation. */
#ifndef OPS_ACT_ACTIVATE_H
#define OPS_ACT_ACTIVATE_H

#include "act/activation.h"
#include "core/isa.h"

typedef struct activate_kernels {
    /* y[i] = act(x[i]); y may be x. */
    void (*activate)(const activation *act, const float *x, float *y, int64_t count);
    /* The same, with stores that bypass the caches where y's alignment allows. */
    void (*stream)(const activation *act, const float *x, float *y, int64_t count);
    /* PReLU over dense rows of `count` elements, with a slope for each column. */
    void (*prelu)(const float *slopes, const float *x, float *y, int64_t count, int64_t rows);
} activate_kernels;
SIMD_DECLARE(activate_kernels, activate_kernels);

#endif
