/* stream_fence() for solvers whose tasks call a kernel many times, and fence once at the end. */
#ifndef OPS_SIMD_FENCE_H
#define OPS_SIMD_FENCE_H

#include "core/solver.h"

typedef struct fence_kernels {
    void (*fence)(void);
} fence_kernels;
SIMD_DECLARE(fence_kernels, fence_kernels);

static inline void finish_streaming(const machine *m) {
    SIMD_PICK(fence_kernels, m)->fence();
}

#endif
