/* The CPU kernel that applies an activation. */
#ifndef OPS_ACT_ACTIVATE_H
#define OPS_ACT_ACTIVATE_H

#include "act/activation.h"
#include "core/isa.h"

typedef struct activate_kernels {
    /* y[i] = act(x[i]); y may be x. */
    void (*activate)(const activation *act, const float *x, float *y, int64_t count);
} activate_kernels;
SIMD_DECLARE(activate_kernels, activate_kernels);

#endif
