/* The gradient of global average pooling with the channels first, where planes are too small to be
 * worth a call each. */
#ifndef OPS_POOL_GLOBAL_H
#define OPS_POOL_GLOBAL_H

#include "core/view.h"
#include "pool/backward.h"

typedef struct global_kernels {
    /* Row i of dx, which is contiguous, gets dy(i) * share in each of its `area` elements. */
    void (*fill)(view dx, view dy, int64_t planes, int64_t area, float share, bool accumulate);
} global_kernels;
SIMD_DECLARE(global_kernels, global_kernels);

extern const solver dpool_global;

#endif
