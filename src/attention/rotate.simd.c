#include "attention/rotate.h"
#include "simd/pairs.h"

SIMD_INLINE vf load_at(ops_dtype dtype, const void *x, int64_t i, int64_t count) {
    return vf_load_upto_as(dtype, float_at(dtype, x, i), count);
}

SIMD_INLINE void store_at(ops_dtype dtype, void *y, int64_t i, vf value, int64_t count) {
    vf_store_upto_as(dtype, float_at(dtype, y, i), value, count);
}

/* Turns up to a vector of the pairs from i on, whose members are `pairs` apart. */
SIMD_INLINE void turn_halves(ops_dtype dtype, const void *x, const float *cosines,
                             const float *sines, int64_t pairs, int64_t i, int64_t count,
                             vf turned[2]) {
    vf a = load_at(dtype, x, i, count), b = load_at(dtype, x, pairs + i, count);
    vf c = vf_load_upto(cosines + i, count), s = vf_load_upto(sines + i, count);
    turned[0] = vf_sub(vf_mul(a, c), vf_mul(b, s)), turned[1] = vf_add(vf_mul(b, c), vf_mul(a, s));
}

SIMD_INLINE void rotate_halves(ops_dtype dtype, void *y, const void *x, const float *cosines,
                               const float *sines, int64_t pairs) {
    int64_t i = 0;
    for (vf left[2], right[2]; i <= pairs - PAIR; i += PAIR) {
        turn_halves(dtype, x, cosines, sines, pairs, i, LANES, left);
        turn_halves(dtype, x, cosines, sines, pairs, i + LANES, LANES, right);
        UNROLLED_FOR (half, 2)
            store_pair_as(dtype, IN_ORDER, float_at(dtype, y, half * pairs + i), left[half],
                          right[half]);
    }
    for (vf turned[2]; i < pairs; i += LANES) {
        turn_halves(dtype, x, cosines, sines, pairs, i, pairs - i, turned);
        UNROLLED_FOR (half, 2)
            store_at(dtype, y, half * pairs + i, turned[half], pairs - i);
    }
}

/* The same for up to half a vector of neighbours. */
SIMD_INLINE vf turn_neighbours(ops_dtype dtype, const void *x, const float *cosines,
                               const float *sines, int64_t i, int64_t left) {
    static const int32_t pair[MAX_LANES] = {0, 0, 1, 1, 2, 2, 3, 3, 4, 4, 5, 5, 6, 6, 7, 7};
    static const float sign[MAX_LANES] = {-1, 1, -1, 1, -1, 1, -1, 1, -1, 1, -1, 1, -1, 1, -1, 1};
    vf own = load_at(dtype, x, 2 * i, 2 * left);
    vf c = vf_permute(vf_load_upto(cosines + i, left), vi_load(pair));
    vf s = vf_mul(vf_permute(vf_load_upto(sines + i, left), vi_load(pair)), vf_load(sign));
    return vf_add(vf_mul(own, c), vf_mul(vf_swap_neighbours(own), s));
}

SIMD_INLINE void rotate_neighbours(ops_dtype dtype, void *y, const void *x, const float *cosines,
                                   const float *sines, int64_t pairs) {
    int64_t i = 0;
    /* bf16 loads as the first and the second members of its pairs. */
    for (vf own[2]; dtype == OPS_BF16 && i <= pairs - LANES; i += LANES) {
        load_pair_as(dtype, ANY_ORDER, float_at(dtype, x, 2 * i), own);
        vf c = vf_load(cosines + i), s = vf_load(sines + i);
        store_pair_as(dtype, ANY_ORDER, float_at(dtype, y, 2 * i),
                      vf_sub(vf_mul(own[0], c), vf_mul(own[1], s)),
                      vf_add(vf_mul(own[1], c), vf_mul(own[0], s)));
    }
    for (; i < pairs; i += LANES / 2)
        store_at(dtype, y, 2 * i, turn_neighbours(dtype, x, cosines, sines, i, pairs - i),
                 2 * (pairs - i));
}

static void rotate(ops_dtype dtype, void *y, const void *x, const float *cosines,
                   const float *sines, int64_t pairs, bool interleaved) {
    if (interleaved)
        WITH_FLOAT_TYPE(dtype, rotate_neighbours, y, x, cosines, sines, pairs);
    else
        WITH_FLOAT_TYPE(dtype, rotate_halves, y, x, cosines, sines, pairs);
}

const rotate_kernels SIMD_NAME(rotate_kernels) = {rotate};
