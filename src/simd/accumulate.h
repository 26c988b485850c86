#ifndef OPS_SIMD_ACCUMULATE_H
#define OPS_SIMD_ACCUMULATE_H

#include "simd/simd.h"

/* sum + a * b, for loops whose sums fill the registers. x86 has three forms of this instruction,
 * and left to choose among them, GCC moves sums from register to register until some spill. */
SIMD_INLINE vf vf_accumulate(vf sum, vf a, vf b) {
#if defined(__FMA__) && !defined(OPS_EMULATE_AVX512)
    __asm__ volatile("vfmadd231ps %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
    return sum;
#else
    return vf_fma(a, b, sum);
#endif
}

/* Hides a counter or a pointer from the optimizer, which would otherwise replace it with one
 * register for each use, or work out its final value after the loop. */
#define OPAQUE(variable) __extension__({ __asm__("" : "+r"(variable)); })

#endif
