/* The gradient of the commonest max pooling, 3x3 windows at a stride of 2, with the channels first.
 */
#ifndef OPS_POOL_HALVING_H
#define OPS_POOL_HALVING_H

#include "pool/backward.h"

typedef struct halved_plane {
    const pool_backward_problem *problem;
    const void *x, *dy;
    void *dx;
    float *scratch; /* halving_scratch_floats() */
    bool stream;    /* dx is stored past the caches */
} halved_plane;

static inline int64_t halving_scratch_floats(const pool_problem *p) {
    return 3 * round_up(p->axis[WIDTH].in / 2 + 1, MAX_LANES);
}

typedef struct halving_kernels {
    void (*plane)(const halved_plane *p);
} halving_kernels;
SIMD_DECLARE(halving_kernels, halving_kernels);

extern const solver dpool_halving;

#endif
