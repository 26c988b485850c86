/* The parts of the CPU device that the reference device shares, and its peak kernel. */
#ifndef OPS_CORE_CPU_H
#define OPS_CORE_CPU_H

#include "core/context.h"

ops_status cpu_open(ops_context *context);
ops_status cpu_reserve(ops_context *context, size_t bytes, void **workspace);
ops_status cpu_copy(ops_context *context, void *to, const void *from, size_t bytes);
ops_status cpu_measure_peak(ops_context *context, ops_dtype dtype, bool tf32, double *flops);

/* Seconds on a monotonic clock. */
double seconds_now(void);

enum { PEAK_CHAINS = 12 };

typedef struct peak_kernels {
    /* Does `steps` multiply-adds on each of PEAK_CHAINS vectors, and returns their sum. */
    float (*multiply_adds)(int64_t steps, float seed);
} peak_kernels;
SIMD_DECLARE(peak_kernels, peak_kernels);

typedef struct int8_peak {
    /* The same with dot products of so many terms. */
    uint32_t (*dot_products)(int64_t steps, uint32_t seed);
    int terms;
} int8_peak;
DOT_DECLARE(int8_peak, int8_peak);

#endif
