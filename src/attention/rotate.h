/* The CPU kernel of the rotary embedding. */
#ifndef OPS_ATTENTION_ROTATE_H
#define OPS_ATTENTION_ROTATE_H

#include "core/dtype.h"
#include "core/isa.h"

typedef struct rotate_kernels {
    /* Turns the first 2 * pairs elements of x, which may be y. */
    void (*rotate)(ops_dtype dtype, void *y, const void *x, const float *cosines,
                   const float *sines, int64_t pairs, bool interleaved);
} rotate_kernels;
SIMD_DECLARE(rotate_kernels, rotate_kernels);

#endif
