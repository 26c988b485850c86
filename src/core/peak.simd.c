/* Independent chains of multiply-adds: enough to fill every FMA unit, and no memory traffic. */
#include "core/cpu.h"
#include "simd/simd.h"

static float multiply_adds(int64_t steps, float seed) {
    vf chain[PEAK_CHAINS], factor = vf_set(seed), term = vf_set(1 - seed);
    UNROLLED_FOR (i, PEAK_CHAINS)
        chain[i] = vf_set((float)i);
    for (int64_t step = 0; step < steps; step++)
        UNROLLED_FOR (i, PEAK_CHAINS)
            chain[i] = vf_fma(factor, term, chain[i]);
    vf sum = vf_zero();
    UNROLLED_FOR (i, PEAK_CHAINS)
        sum = vf_add(sum, chain[i]);
    return vf_sum(sum);
}

const peak_kernels SIMD_NAME(peak_kernels) = {multiply_adds};
