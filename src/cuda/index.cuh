/* Taking apart a thread's position in a grid of any size. */
#ifndef OPS_CUDA_INDEX_CUH
#define OPS_CUDA_INDEX_CUH

#include "cuda/kernel.cuh"

DEVICE int64_t thread_position() {
    return (int64_t)blockIdx.x * blockDim.x + threadIdx.x;
}

/* 0 <= n < end, for an end that is not negative. */
DEVICE bool is_below(int n, int end) {
    return (unsigned)n < (unsigned)end;
}

/* pointer + steps * stride, in one instruction. */
template <typename T>
DEVICE T *advanced(T *pointer, int steps, int stride) {
    T *result;
    asm("mad.wide.s32 %0, %1, %2, %3;"
        : "=l"(result)
        : "r"(stride), "r"(steps * (int)sizeof(T)), "l"(pointer));
    return result;
}

static __device__ __noinline__ int64_t slow_quotient(int64_t n, int64_t by) {
    return n / by;
}

/* For numbers that are not negative. */
DEVICE int64_t quotient_of(int64_t n, int by) {
    return n >> 32 == 0 ? (uint32_t)n / (uint32_t)by : slow_quotient(n, by);
}

/* The size of an axis. Division by it is fast while the numbers are below 2^31. */
struct radix {
    int64_t size;
    divisor fast;

    radix() = default;
    radix(int64_t n) : size(n), fast(clamp64(n, 1, (int64_t)1 << 31)) {}

    DEVICE int64_t quotient(int64_t n) const {
        peel(n);
        return n;
    }

    /* Divides `n` in place, and returns the remainder. */
    DEVICE int64_t peel(int64_t &n) const {
        if (n >> 31 == 0) {
            uint32_t low = (uint32_t)n, rest = fast.peel(low);
            n = low;
            return rest;
        }
        int64_t whole = n;
        n = slow_quotient(n, size);
        return whole - n * size;
    }
};

#endif
