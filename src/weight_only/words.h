/* Vectors of the words that strips hold, for *.simd.c files. */
#ifndef OPS_WEIGHT_ONLY_WORDS_H
#define OPS_WEIGHT_ONLY_WORDS_H

#include "simd/narrow.h"
#include "weight_only/strips.h"

enum { WORD_BITS = 32 };

SIMD_INLINE vwords load_words(const void *from) {
    return (vwords)vf_load(from);
}

/* What flipping the top bit adds to an integer. */
SIMD_INLINE uint32_t bias_of(ops_dtype dtype) {
    return dtype == OPS_S4 ? 8 : dtype == OPS_S8 ? 128 : 0;
}

/* Any field of the words, as it is stored. */
SIMD_INLINE vf field_of(vwords words, int bits, int64_t index) {
    return __builtin_convertvector((vbits)(words >> (int)(index * bits) & ((1U << bits) - 1)), vf);
}

#endif
