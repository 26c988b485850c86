/* The CPU kernel for a row of a GEMM whose weights are not worth packing. */
#ifndef OPS_INT8_PLAIN_H
#define OPS_INT8_PLAIN_H

#include "core/view.h"
#include "int8/dot.h"

typedef struct plain_kernels {
    /* sums[j] = sum over p of (x[p] - zero) * flipped w[p][cols.first + j], where x is a row of
     * bytes. One of w's steps is 1, and the sums are padded as a strip's. */
    void (*multiply)(view x, int32_t zero, const int8_weights *w, range cols, uint32_t *sums);
} plain_kernels;
SIMD_DECLARE(plain_kernels, plain_kernels);

#endif
