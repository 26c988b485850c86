/* Stores of finished sums, two vectors at a time, since bf16 is rounded faster that way. */
#ifndef OPS_GEMM_STORES_H
#define OPS_GEMM_STORES_H

#include "simd/pairs.h"

/* As store_pair_as(), for two vectors that go to different places. */
SIMD_INLINE void store_apart_as(ops_dtype dtype, void *first_to, vf first, void *second_to,
                                vf second) {
    if (dtype != OPS_BF16) {
        vf_store_as(dtype, first_to, first), vf_store_as(dtype, second_to, second);
        return;
    }
    typedef float half __attribute__((vector_size(sizeof(vf) / 2)));
    union {
        vf both;
        half halves[2];
    } pair = {pair_as_bf16(IN_ORDER, first, second)};
    memcpy(first_to, &pair.halves[0], sizeof(half)),
        memcpy(second_to, &pair.halves[1], sizeof(half));
}

#endif
