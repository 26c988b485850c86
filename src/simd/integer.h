/* Integer vectors, for int8 kernels. A header for each processor defines the following.
 *
 *   vu_load_bytes(from)          LANES unsigned bytes, one in each lane
 *   vf_store_bytes(to, x, add)   BYTE_VECTORS vectors from -255 to 255, or NaN for 0: each lane is
 *                                rounded to even, and its low byte plus `add` is stored
 *   widen_16_bytes(to, x)        stores them as 16-bit numbers
 *   add_pair_products(sum, x, w) adds to each lane the products of its two signed 16-bit halves
 *   vu_zip(a, b, half)           the lanes of one half of a and b in turns; only with 32 registers
 *
 * and for dot products, where each lane holds DOT_TERMS neighbouring terms of a sum:
 *
 *   dot_input                    the type of one term of the input; it holds any byte, as a signed
 *                                number if DOT_IS_SIGNED, and else as an unsigned one
 *   dot_load(from)               LANES * DOT_TERMS weights from signed bytes
 *   dot_add(sum, x, w)           adds each lane's products to it, exactly but modulo 2^32
 *   DOT_CYCLES                   the time that dot_add() takes on a typical core
 *
 * A file that defines DOT_MAY_SATURATE first gets DOT_SATURATES where there is a quicker dot_add()
 * whose sums of two neighbouring products saturate 16 bits. It needs a register for a constant, so
 * where that leaves none for some weights, dot_add_from(sum, x, from) reads them each time.
 *
 * A *.dot.c file is compiled for each instruction set as a *.simd.c file is, and again with
 * SIMD_DOT for each that extends another with byte dot products. */
#ifndef OPS_SIMD_INTEGER_H
#define OPS_SIMD_INTEGER_H

#include "simd/simd.h"

#include <string.h>

typedef uint32_t vu __attribute__((vector_size(sizeof(vf))));
typedef int16_t vshorts __attribute__((vector_size(sizeof(vf))));
typedef uint8_t bytes16 __attribute__((vector_size(16)));

/* The vectors of lanes whose bytes fill one vector. */
enum { BYTE_VECTORS = 4, VECTOR_BYTES = BYTE_VECTORS * LANES };

SIMD_INLINE vu vu_load(const void *from) {
    vu x;
    memcpy(&x, from, sizeof x);
    return x;
}

SIMD_INLINE void vu_store(void *to, vu x) {
    memcpy(to, &x, sizeof x);
}

SIMD_INLINE vu vu_set(uint32_t x) {
    return (vu){0} + x;
}

/* The same four bytes in every lane. */
SIMD_INLINE vu vu_set_from(const void *from) {
    uint32_t word;
    memcpy(&word, from, sizeof word);
    return vu_set(word);
}

/* Both take the lanes as signed. */
SIMD_INLINE vf vf_from_vu(vu x) {
    return (vf) __builtin_convertvector((vbits)x, vf);
}

SIMD_INLINE vu vu_from_whole(vf x) {
    return (vu) __builtin_convertvector(x, vbits);
}

#if defined(OPS_SIMD_AVX2_H) || defined(OPS_SIMD_AVX512_H)
#include "simd/integer_x86.h"
#elif defined(OPS_SIMD_NEON_H)
#include "simd/integer_neon.h"
#else
#include "simd/integer_portable.h"
#endif

#endif
