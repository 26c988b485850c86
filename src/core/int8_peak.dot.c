/* The quickest product of bytes that there is, whether or not it is exact. */
#define DOT_MAY_SATURATE
#include "core/cpu.h"
#include "simd/integer.h"

static uint32_t dot_products(int64_t steps, uint32_t seed) {
    vu sums[PEAK_CHAINS], x = vu_set(seed), total = vu_set(0);
    UNROLLED_FOR (i, PEAK_CHAINS)
        sums[i] = x + (uint32_t)i;
    for (int64_t step = 0; step < steps; step++)
        UNROLLED_FOR (i, PEAK_CHAINS) /* no factor is a constant, or the product would be hoisted */
            sums[i] = dot_add(sums[i], sums[i], x);
    UNROLLED_FOR (i, PEAK_CHAINS)
        total += sums[i];
    return total[0];
}

const int8_peak SIMD_NAME(int8_peak) = {dot_products, DOT_TERMS};
