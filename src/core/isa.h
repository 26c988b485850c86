/* The instruction sets that CPU kernels are compiled for.
 *
 * Each *.simd.c file is compiled once for each of them, and exports one table of kernels named
 * SIMD_NAME(table). Its header says SIMD_DECLARE(type, table), and callers use SIMD_PICK.
 *
 * A set that only adds dot products of bytes to another uses the tables of that base. A *.dot.c
 * file, whose header says DOT_DECLARE, is compiled for these sets too. */
#ifndef OPS_CORE_ISA_H
#define OPS_CORE_ISA_H

#include "core/base.h"

/* From the weakest to the best: X(name, base, f32 lanes, vector registers, ...) */
#if defined(__x86_64__)
#define EACH_ISA(X, ...)                                                                           \
    X(portable, portable, 4, 16, __VA_ARGS__)                                                      \
    X(avx2, avx2, 8, 16, __VA_ARGS__)                                                              \
    X(avx2_vnni, avx2, 8, 16, __VA_ARGS__)                                                         \
    X(avx512, avx512, 16, 32, __VA_ARGS__)                                                         \
    X(avx512_vnni, avx512, 16, 32, __VA_ARGS__)
#elif defined(__aarch64__)
#define EACH_ISA(X, ...)                                                                           \
    X(portable, portable, 4, 16, __VA_ARGS__)                                                      \
    X(neon, neon, 4, 32, __VA_ARGS__)                                                              \
    X(neon_dot, neon, 4, 32, __VA_ARGS__)
#else
#define EACH_ISA(X, ...) X(portable, portable, 4, 16, __VA_ARGS__)
#endif

#define ISA_ENUMERATOR(name, ...) ISA_##name,
typedef enum isa { EACH_ISA(ISA_ENUMERATOR, 0) ISA_COUNT } isa;

/* Whether this CPU has it. */
bool has_isa(isa set);

#define ISA_OWN(name, base, table) table##_##name
#define ISA_BASE(name, base, table) table##_##base
#define ISA_EXTERN(name, base, lanes, registers, of, type, table)                                  \
    extern const type of(name, base, table);
#define ISA_ADDRESS(name, base, lanes, registers, of, table) &of(name, base, table),
#define ISA_DECLARE(of, type, table)                                                               \
    EACH_ISA(ISA_EXTERN, of, type, table)                                                          \
    static const type *const table##_by_isa[]                                                      \
        __attribute__((unused)) = {EACH_ISA(ISA_ADDRESS, of, table)}
#define SIMD_DECLARE(type, table) ISA_DECLARE(ISA_BASE, type, table)
#define DOT_DECLARE(type, table) ISA_DECLARE(ISA_OWN, type, table)
#define SIMD_PICK(table, machine) (table##_by_isa[(machine)->isa])

/* The most f32 lanes of any instruction set. */
enum { MAX_LANES = 16 };

#endif
