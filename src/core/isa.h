/* The instruction sets that CPU kernels are compiled for.
 *
 * Each *.simd.c file is compiled once for each of them, and exports one table of kernels named
 * SIMD_NAME(table). Its header says SIMD_DECLARE(type, table), and callers use SIMD_PICK. */
#ifndef OPS_CORE_ISA_H
#define OPS_CORE_ISA_H

#include "core/base.h"

/* From the weakest to the best: X(name, f32 lanes, vector registers, whether the CPU has it, ...)
 */
#if defined(__x86_64__)
#define HAS_AVX2 (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"))
#ifdef OPS_EMULATE_AVX512
#define HAS_AVX512 HAS_AVX2
#else
#define HAS_AVX512                                                                                 \
    (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&                    \
     __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl"))
#endif
#define EACH_ISA(X, ...)                                                                           \
    X(portable, 4, 16, true, __VA_ARGS__)                                                          \
    X(avx2, 8, 16, HAS_AVX2, __VA_ARGS__)                                                          \
    X(avx512, 16, 32, HAS_AVX512, __VA_ARGS__)
#elif defined(__aarch64__)
#define EACH_ISA(X, ...) X(portable, 4, 16, true, __VA_ARGS__) X(neon, 4, 32, true, __VA_ARGS__)
#else
#define EACH_ISA(X, ...) X(portable, 4, 16, true, __VA_ARGS__)
#endif

#define ISA_ENUMERATOR(name, ...) ISA_##name,
typedef enum isa { EACH_ISA(ISA_ENUMERATOR, 0) ISA_COUNT } isa;

#define ISA_EXTERN(name, lanes, registers, present, type, table) extern const type table##_##name;
#define ISA_ADDRESS(name, lanes, registers, present, table) &table##_##name,
#define SIMD_DECLARE(type, table)                                                                  \
    EACH_ISA(ISA_EXTERN, type, table)                                                              \
    static const type *const table##_by_isa[]                                                      \
        __attribute__((unused)) = {EACH_ISA(ISA_ADDRESS, table)}
#define SIMD_PICK(table, machine) (table##_by_isa[(machine)->isa])

/* The most f32 lanes of any instruction set. */
enum { MAX_LANES = 16 };

#endif
