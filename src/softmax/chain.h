/* The CPU kernels of softmax's gradient. */
#ifndef OPS_SOFTMAX_CHAIN_H
#define OPS_SOFTMAX_CHAIN_H

#include "softmax/backward.h"
#include "softmax/kernels.h"

/* Rows that follow each other along the problem's innermost loop of rows. */
typedef struct dsoftmax_block {
    const softmax_problem *problem;
    void *data[DSOFTMAX_OPERANDS];
    int64_t count;
    bool stream; /* dx is stored past the caches */
} dsoftmax_block;

typedef struct dsoftmax_kernels {
    /* Vectors lie along the axis, which is contiguous. */
    void (*rows)(const dsoftmax_block *b);
    /* Vectors lie across up to SOFTMAX_STRIP rows, at any strides. */
    void (*columns)(const dsoftmax_block *b);
} dsoftmax_kernels;
SIMD_DECLARE(dsoftmax_kernels, dsoftmax_kernels);

#endif
