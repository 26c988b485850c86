/* Softmax's CPU kernels. */
#ifndef OPS_SOFTMAX_KERNELS_H
#define OPS_SOFTMAX_KERNELS_H

#include "softmax/softmax.h"

enum {
    SOFTMAX_SCRATCH = 8192, /* floats */
    SOFTMAX_STRIP = 128     /* the most columns of one call: eight cache lines of each row */
};

/* Rows that follow each other along the problem's innermost loop of rows. */
typedef struct softmax_block {
    const softmax_problem *problem;
    const void *x;
    void *y;
    int64_t count;
    /* Optional room for the weights: of a row, but at least SOFTMAX_SCRATCH, or of a strip. Without
     * it an f32 y holds them, and for a narrower one they are computed twice. */
    float *scratch;
    bool stream; /* y is stored past the caches */
} softmax_block;

typedef struct softmax_kernels {
    /* Vectors lie along the axis, which is contiguous. */
    void (*rows)(const softmax_block *b);
    /* Vectors lie across the rows, at any strides. */
    void (*columns)(const softmax_block *b);
} softmax_kernels;
SIMD_DECLARE(softmax_kernels, softmax_kernels);

#endif
