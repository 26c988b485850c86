#include "simd/fence.h"

#include "simd/simd.h"

static void fence(void) {
    stream_fence();
}

const fence_kernels SIMD_NAME(fence_kernels) = {fence};
