/* What host code that drives the GPU shares. */
#ifndef OPS_CUDA_RUNTIME_H
#define OPS_CUDA_RUNTIME_H

#include "core/solver.h"

#include <cuda_runtime_api.h>

enum { AMPERE = 80, HOPPER = 90, WARP = 32 };

/* For cost models: what one more kernel in a stream costs, however little it does. */
#define CUDA_LAUNCH_SECONDS 2e-6

/* Turns an error of the runtime into a status, with a message that starts with `doing`. */
ops_status cuda_status(const char *doing, cudaError_t error);

/* Whether *.sm90.cu kernels run here. Later GPUs lack their instructions. */
static inline bool is_hopper(const machine *m) {
    return m->capability == HOPPER;
}

/* The time to move this many bytes to or from device memory. */
static inline double cuda_memory_seconds(const machine *m, double bytes) {
    const double reachable = 0.9;
    return bytes / (reachable * m->memory_speed);
}

typedef struct grid {
    int64_t blocks; /* along x */
    int threads;
    int shared_bytes; /* dynamic */
    int cluster;      /* blocks in a cluster; 0 for none */
    /* The kernel may start while the one before it still runs. It must then call
     * await_earlier_kernels() before it touches device memory. */
    bool starts_early;
} grid;

ops_status cuda_launch(const launch *l, const void *kernel, const grid *g, void **arguments);

ops_status cuda_measure_peak(ops_context *context, ops_dtype dtype, bool tf32, double *flops);

#endif
