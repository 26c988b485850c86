/* Pooling's CPU kernels. */
#ifndef OPS_POOL_KERNELS_H
#define OPS_POOL_KERNELS_H

#include "pool/pool.h"

enum {
    POOL_SCRATCH = 6144, /* floats: three quarters of a small L1 */
    SUMMED_TAPS = 256    /* terms of one f32 sum */
};

/* A box of outputs in one image, at one depth. */
typedef struct pool_tile {
    const pool_problem *problem;
    const void *x; /* each at the image's start */
    void *y, *indices;
    const uint8_t *zero_point;
    int64_t element_bytes, image, depth;
    range channels, rows, columns;
    float *scratch;
    bool stream; /* the channels kernel stores y past the caches */
} pool_tile;

typedef void (*pool_kernel)(const pool_tile *t);

typedef struct pool_kernels {
    pool_kernel channels; /* contiguous channels */
    pool_kernel
        separable;      /* dense rows of pixels, all channels, and room for input_span() of them */
    pool_kernel rows;   /* contiguous rows, and room for two of input_span() + ROW_SLACK */
    pool_kernel planes; /* each window is one whole contiguous plane */
} pool_kernels;
SIMD_DECLARE(pool_kernels, pool_kernels);

/* For any strides, and indices. */
typedef struct general_pool_kernels {
    pool_kernel general;
} general_pool_kernels;
SIMD_DECLARE(general_pool_kernels, general_pool_kernels);

/* For every problem of u8 or s8. */
typedef struct byte_pool_kernels {
    pool_kernel bytes;
} byte_pool_kernels;
SIMD_DECLARE(byte_pool_kernels, byte_pool_kernels);

/* What the rows kernel may read past the end of its scratch rows. */
enum { ROW_SLACK = 2 * MAX_LANES };

/* The positions, padding included, that so many sliding windows cover. */
static inline int64_t input_span(const pool_axis *a, int64_t windows) {
    return (windows - 1) * a->stride + (a->taps - 1) * a->dilation + 1;
}

#endif
