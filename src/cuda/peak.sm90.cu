#include "cuda/hopper.cuh"
#include "cuda/peak.cuh"

constexpr int COLUMNS = 128, TILE_WORDS = COLUMNS * 32, STEPS = 4;

template <typename T>
static __global__ void __launch_bounds__(PEAK_THREADS)
    wgmma_loop(int rounds, float *never_written) {
    __shared__ __align__(1024) uint32_t tile[TILE_WORDS];
    for (int i = threadIdx.x; i < TILE_WORDS; i += PEAK_THREADS)
        tile[i] = 0;
    publish_shared();
    __syncthreads();
    float sums[COLUMNS / 2] = {};
    uint64_t factor = matrix_descriptor(shared_address(tile));
    for (int round = 0; round < rounds; round++) {
        wgmma_begin();
        UNROLLED_FOR (step, STEPS)
            wgmma<T, COLUMNS>(sums, factor + 2 * step, factor + 2 * step, true);
        wgmma_commit();
        wgmma_await<1>();
    }
    wgmma_await<0>();
    pin_registers(sums);
    keep_alive(sums, never_written);
}

peak_loop hopper_peak_loop(ops_dtype dtype) {
    return {dtype == OPS_F32 ? wgmma_loop<float> : wgmma_loop<half>,
            2.0 * STEPS * (COLUMNS / 2) * (32 / float_bytes(dtype))};
}
