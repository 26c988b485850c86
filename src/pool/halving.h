/* The gradient of the commonest max pooling: 3x3 windows at a stride of 2. */
#ifndef OPS_POOL_HALVING_H
#define OPS_POOL_HALVING_H

#include "pool/backward.h"

/* One image of one channel, or of several that are contiguous. */
typedef struct halved_image {
    const pool_backward_problem *problem;
    const void *x, *dy;
    void *dx;
    int64_t channels;
    float *scratch;
    bool stream; /* dx is stored past the caches */
} halved_image;

/* The scratch starts as zeros. It has three floats for each window of a row, and two for each of
 * several channels. */
static inline int64_t halving_scratch_floats(const pool_problem *p, int64_t channels) {
    const int64_t windows = p->axis[WIDTH].in / 2 + 1;
    return channels > 1 ? (3 * windows + 2) * round_up(channels, MAX_LANES)
                        : 3 * round_up(windows, MAX_LANES);
}

typedef struct halving_kernels {
    void (*image)(const halved_image *image);
} halving_kernels;
SIMD_DECLARE(halving_kernels, halving_along_rows);
SIMD_DECLARE(halving_kernels, halving_across_channels);

extern const solver dpool_halving;

#endif
