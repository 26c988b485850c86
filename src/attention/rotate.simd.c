#include "attention/rotate.h"
#include "simd/narrow.h"

SIMD_INLINE vf load_at(ops_dtype dtype, const void *x, int64_t i, int64_t count) {
    return vf_load_upto_as(dtype, float_at(dtype, x, i), count);
}

SIMD_INLINE void store_at(ops_dtype dtype, void *y, int64_t i, vf value, int64_t count) {
    vf_store_upto_as(dtype, float_at(dtype, y, i), value, count);
}

SIMD_INLINE void rotate_halves(ops_dtype dtype, void *y, const void *x, const float *cosines,
                               const float *sines, int64_t pairs) {
    for (int64_t i = 0; i < pairs; i += LANES) {
        int64_t left = pairs - i;
        vf a = load_at(dtype, x, i, left), b = load_at(dtype, x, pairs + i, left);
        vf c = vf_load_upto(cosines + i, left), s = vf_load_upto(sines + i, left);
        store_at(dtype, y, i, vf_sub(vf_mul(a, c), vf_mul(b, s)), left);
        store_at(dtype, y, pairs + i, vf_add(vf_mul(b, c), vf_mul(a, s)), left);
    }
}

SIMD_INLINE void rotate_neighbours(ops_dtype dtype, void *y, const void *x, const float *cosines,
                                   const float *sines, int64_t pairs) {
    static const int32_t partner[MAX_LANES] = {1, 0, 3,  2,  5,  4,  7,  6,
                                               9, 8, 11, 10, 13, 12, 15, 14};
    static const int32_t pair[MAX_LANES] = {0, 0, 1, 1, 2, 2, 3, 3, 4, 4, 5, 5, 6, 6, 7, 7};
    static const float sign[MAX_LANES] = {-1, 1, -1, 1, -1, 1, -1, 1, -1, 1, -1, 1, -1, 1, -1, 1};
    for (int64_t i = 0; i < pairs; i += LANES / 2) {
        int64_t left = pairs - i;
        vf own = load_at(dtype, x, 2 * i, 2 * left), other = vf_permute(own, vi_load(partner));
        vf c = vf_permute(vf_load_upto(cosines + i, left), vi_load(pair));
        vf s = vf_mul(vf_permute(vf_load_upto(sines + i, left), vi_load(pair)), vf_load(sign));
        store_at(dtype, y, 2 * i, vf_add(vf_mul(own, c), vf_mul(other, s)), 2 * left);
    }
}

static void rotate(ops_dtype dtype, void *y, const void *x, const float *cosines,
                   const float *sines, int64_t pairs, bool interleaved) {
    if (interleaved)
        WITH_FLOAT_TYPE(dtype, rotate_neighbours, y, x, cosines, sines, pairs);
    else
        WITH_FLOAT_TYPE(dtype, rotate_halves, y, x, cosines, sines, pairs);
}

const rotate_kernels SIMD_NAME(rotate_kernels) = {rotate};
