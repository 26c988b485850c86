/* What every .cu file starts with: launching kernels, and ordering them. */
#ifndef OPS_CUDA_KERNEL_CUH
#define OPS_CUDA_KERNEL_CUH

#include <cuda_runtime.h>

extern "C" {
#include "cuda/runtime.h"
}

#define DEVICE __device__ __forceinline__
#define HOST_DEVICE __host__ __device__ __forceinline__
#define UNROLLED_FOR(i, count) _Pragma("unroll") for (int i = 0; i < (count); i++)

constexpr unsigned WHOLE_WARP = 0xffffffff;

/* Keeps a parameter's type out of template deduction, so that arguments convert to it. */
template <typename T>
struct exactly {
    using type = T;
};

/* Code built only for older GPUs cannot wait for the kernel before it. */
constexpr int BUILT_FOR[] = {__CUDA_ARCH_LIST__};
constexpr bool CAN_START_EARLY = BUILT_FOR[COUNT_OF(BUILT_FOR) - 1] >= HOPPER * 10;

/* launch_kernel(l, kernel<half>, {blocks, threads}, arguments...) */
template <typename... Parameters>
ops_status launch_kernel(const launch *l, void (*kernel)(Parameters...), grid g,
                         const typename exactly<Parameters>::type &...arguments) {
    void *pointers[] = {(void *)&arguments...};
    g.starts_early &= CAN_START_EARLY;
    return cuda_launch(l, (const void *)kernel, &g, pointers);
}

/* Returns once earlier kernels have finished and their writes are visible. */
DEVICE void await_earlier_kernels() {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

/* Lets the next kernel start, as far as its await_earlier_kernels(), once every block has called
 * this or ended. */
DEVICE void admit_next_kernel() {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.launch_dependents;");
#endif
}

DEVICE uint32_t shared_address(const void *pointer) {
    return (uint32_t)__cvta_generic_to_shared(pointer);
}

/* Division of numbers below 2^31 by a constant, as a multiplication and a shift. */
struct divisor {
    uint32_t value, multiplier, shift;

    divisor() = default;
    divisor(int64_t by) : value((uint32_t)by), shift(0) {
        while ((uint64_t)1 << shift < value)
            shift++;
        multiplier = (uint32_t)(((((uint64_t)1 << shift) - value) << 32) / value + 1);
    }
    DEVICE uint32_t quotient(uint32_t n) const {
        return (__umulhi(n, multiplier) + n) >> shift;
    }
    /* Divides `n` in place, and returns the remainder. */
    DEVICE uint32_t peel(uint32_t &n) const {
        uint32_t whole = n;
        n = quotient(n);
        return whole - n * value;
    }
};

#endif
