/* Loops of multiply-adds that touch no memory. */
#ifndef OPS_CUDA_PEAK_CUH
#define OPS_CUDA_PEAK_CUH

#include "cuda/types.cuh"

struct peak_loop {
    void (*kernel)(int rounds, float *never_written);
    double flops; /* of one thread in one round */
};

constexpr int PEAK_THREADS = 256, PEAK_BLOCKS_PER_PROCESSOR = 2;

peak_loop hopper_peak_loop(ops_dtype dtype);

/* Keeps the compiler from dropping the sums, which are never negative. */
template <int N>
DEVICE void keep_alive(const float (&sums)[N], float *never_written) {
    UNROLLED_FOR (i, N)
        if (sums[i] < 0)
            *never_written = sums[i];
}

#endif
