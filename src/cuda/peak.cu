/* Measuring the GPU's arithmetic peak. */
#include "cuda/mma.cuh"
#include "cuda/peak.cuh"

extern "C" {
#include "core/context.h"
}

constexpr int CHAINS = 16; /* independent sums, to cover the latency */
constexpr int ROUNDS = 2048;

static __global__ void fma_loop(int rounds, float *never_written) {
    float sums[CHAINS], factor = 1.0F / rounds;
    UNROLLED_FOR (i, CHAINS)
        sums[i] = i;
    for (int round = 0; round < rounds; round++)
        UNROLLED_FOR (i, CHAINS * CHAINS)
            sums[i % CHAINS] = fmaf(sums[i % CHAINS], factor, 1);
    keep_alive(sums, never_written);
}

template <typename T>
static __global__ void mma_loop(int rounds, float *never_written) {
    float sums[CHAINS][4];
    uint32_t factor[4] = {threadIdx.x, threadIdx.x, threadIdx.x, threadIdx.x};
    UNROLLED_FOR (i, CHAINS * 4)
        sums[i / 4][i % 4] = i;
    for (int round = 0; round < rounds; round++)
        UNROLLED_FOR (i, CHAINS)
            mma<T>(sums[i], factor, factor[0], factor[1]);
    UNROLLED_FOR (i, CHAINS)
        keep_alive(sums[i], never_written);
}

/* The two 16-bit types run at one rate. */
static peak_loop choose_loop(const machine *m, ops_dtype dtype, bool tf32) {
    if (dtype == OPS_F32 && !tf32)
        return {fma_loop, 2.0 * CHAINS * CHAINS};
    if (is_hopper(m))
        return hopper_peak_loop(dtype);
    return {dtype == OPS_F32 ? mma_loop<float> : mma_loop<half>,
            2.0 * CHAINS * 4 * (32 / float_bytes(dtype))};
}

static ops_status time_loop(const launch *l, peak_loop loop, cudaEvent_t *events, double *flops) {
    const char *doing = "timing a kernel";
    grid g = {l->machine->processors * PEAK_BLOCKS_PER_PROCESSOR, PEAK_THREADS};
    for (int i = 0; i < 2; i++) { /* the first run only warms up */
        TRY(cuda_status(doing, cudaEventCreate(&events[i])));
        TRY(launch_kernel(l, loop.kernel, g, ROUNDS, nullptr));
        TRY(cuda_status(doing, cudaEventRecord(events[i], (cudaStream_t)l->stream)));
    }
    float milliseconds;
    TRY(cuda_status(doing, cudaEventSynchronize(events[1])));
    TRY(cuda_status(doing, cudaEventElapsedTime(&milliseconds, events[0], events[1])));
    *flops = loop.flops * ROUNDS * g.blocks * g.threads / (milliseconds * 1e-3);
    return OPS_OK;
}

ops_status cuda_measure_peak(ops_context *context, ops_dtype dtype, bool tf32, double *flops) {
    if (dtype != OPS_F32 && dtype != OPS_F16 && dtype != OPS_BF16)
        return UNSUPPORTED("dtype (%d) must be f32, f16 or bf16 on a GPU", (int)dtype);
    launch l = {};
    l.machine = &context->machine, l.stream = context->options.stream;
    cudaEvent_t events[2] = {};
    ops_status status = time_loop(&l, choose_loop(l.machine, dtype, tf32), events, flops);
    for (cudaEvent_t event : events)
        if (event)
            cudaEventDestroy(event);
    return status;
}
