/* The warp-level matrix instructions and asynchronous copies of sm_80 and later.
 *
 * Lane l of a warp has g = l / 4 and t = l % 4. Counting the depth in 32-bit words, it holds
 *
 *     a[0] (row g, word t)       a[2] (row g, word t + 4)        b[0] (column g, word t)
 *     a[1] (row g + 8, word t)   a[3] (row g + 8, word t + 4)    b[1] (column g, word t + 4)
 *     sums[0], [1] (row g, columns 2t and 2t + 1)                sums[2], [3] (row g + 8, the same)
 */
#ifndef OPS_CUDA_MMA_CUH
#define OPS_CUDA_MMA_CUH

#include "cuda/types.cuh"

#include <type_traits>

/* Kernels take int8_t for both u8 and s8, and this for FP8. */
enum class e4m3 : uint8_t {};

template <typename T>
using sum_type = std::conditional_t<std::is_same_v<T, int8_t>, int, float>;

/* Which of two int8 factors are s8. */
enum { A_SIGNED = 1, B_SIGNED = 2 };

/* 16 rows by 8 columns of sums += a * b, over a depth of 32 bytes. For float that is TF32. */
template <typename T>
DEVICE void mma(float (&sums)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
#define MMA(shape, type)                                                                           \
    asm("mma.sync.aligned." shape ".row.col.f32." type "." type ".f32 "                            \
        "{%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"                                    \
        : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])                               \
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1))
    if constexpr (std::is_same_v<T, half>)
        MMA("m16n8k16", "f16");
    else if constexpr (std::is_same_v<T, bfloat>)
        MMA("m16n8k16", "bf16");
    else
        MMA("m16n8k8", "tf32");
#undef MMA
}

template <int SIGNS>
DEVICE void mma(int (&sums)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
#define MMA(signs, types)                                                                          \
    if constexpr (SIGNS == (signs))                                                                \
    asm("mma.sync.aligned.m16n8k32.row.col.s32." types ".s32 "                                     \
        "{%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"                                    \
        : "+r"(sums[0]), "+r"(sums[1]), "+r"(sums[2]), "+r"(sums[3])                               \
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1))
    MMA(0, "u8.u8");
    MMA(A_SIGNED, "s8.u8");
    MMA(B_SIGNED, "u8.s8");
    MMA(A_SIGNED | B_SIGNED, "s8.s8");
#undef MMA
}

/* Calls `f` with `signs` as a constant. */
template <typename F>
DEVICE void with_signs(int signs, F f) {
    using std::integral_constant;
    if (signs & B_SIGNED)
        signs &A_SIGNED ? f(integral_constant<int, A_SIGNED | B_SIGNED>())
                        : f(integral_constant<int, B_SIGNED>());
    else
        signs &A_SIGNED ? f(integral_constant<int, A_SIGNED>()) : f(integral_constant<int, 0>());
}

/* Loads four matrices of 8 rows by 16 bytes. Lane l names row l % 8 of matrix l / 8. */
DEVICE void load_matrices(uint32_t (&words)[4], uint32_t address) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0,%1,%2,%3}, [%4];"
                 : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
                 : "r"(address)
                 : "memory");
}

DEVICE void load_matrices_transposed(uint32_t (&words)[4], uint32_t address) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0,%1,%2,%3}, [%4];"
                 : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
                 : "r"(address)
                 : "memory");
}

/* The inverse of load_matrices(), from sm_90 on. */
DEVICE void store_matrices(uint32_t address, const uint32_t (&words)[4]) {
    asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1,%2,%3,%4};" ::"r"(address),
                 "r"(words[0]), "r"(words[1]), "r"(words[2]), "r"(words[3])
                 : "memory");
}

/* What L2 does with the lines that a load brings. Data that is read once, and is evicted first,
 * streams about 7% faster. */
DEVICE uint64_t cache_policy(bool read_once) {
    uint64_t policy;
    if (read_once)
        asm("createpolicy.fractional.L2::evict_first.b64 %0;" : "=l"(policy));
    else
        asm("createpolicy.fractional.L2::evict_normal.b64 %0;" : "=l"(policy));
    return policy;
}

/* Starts to fill 16 bytes of shared memory with `bytes` bytes from `from`, and then zeros. */
DEVICE void copy_async(uint32_t address, const void *from, int bytes) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(address), "l"(from),
                 "r"(bytes)
                 : "memory");
}

/* The same for 4 bytes, which are zero unless `inside`. */
DEVICE void copy_word_async(uint32_t address, const void *from, bool inside) {
    asm volatile("cp.async.ca.shared.global [%0], [%1], 4, %2;" ::"r"(address), "l"(from),
                 "r"(inside ? 4 : 0)
                 : "memory");
}

DEVICE void commit_copies() {
    asm volatile("cp.async.commit_group;" ::: "memory");
}

/* Waits until at most PENDING of this thread's committed groups are unfinished. */
template <int PENDING>
DEVICE void await_copies() {
    asm volatile("cp.async.wait_group %0;" ::"n"(PENDING) : "memory");
}

/* The offset of a 16-byte chunk in a tile with rows of 128 bytes, permuted so that neither a row
 * nor a column of chunks meets a bank twice. TMA calls this the 128-byte swizzle. */
HOST_DEVICE uint32_t swizzled(uint32_t row, uint32_t chunk) {
    return row * 128 + ((chunk ^ row % 8) << 4);
}

#endif
