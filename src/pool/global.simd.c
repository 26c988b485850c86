#include "pool/global.h"

#include "simd/runs.h"

SIMD_INLINE void fill_as(ops_dtype dtype, view dx, view dy, int64_t planes, int64_t area,
                         float share, bool accumulate) {
    for (int64_t plane = 0; plane < planes; plane++) {
        const vf value =
            vf_mul(vf_set_as(dtype, float_at(dtype, dy.data, plane * dy.row)), vf_set(share));
        void *to = float_at(dtype, dx.data, plane * dx.row);
        if (accumulate || area < LANES) {
            OVER_RUN(at, dtype, true, 0, area, store_gradient(at, to, 1, value, accumulate, false));
            continue;
        }
        for (int64_t i = 0; i < area; i += LANES) { /* the last vector overlaps the one before */
            prefetch_as(dtype, float_at(dtype, to, i), AHEAD_BYTES, LANES);
            vf_store_as(dtype, float_at(dtype, to, min64(i, area - LANES)), value);
        }
    }
}

static void fill(view dx, view dy, int64_t planes, int64_t area, float share, bool accumulate) {
    WITH_FLOAT_TYPE(dx.dtype, fill_as, dx, dy, planes, area, share, accumulate);
}

const global_kernels SIMD_NAME(global_kernels) = {fill};
