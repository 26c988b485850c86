/* Registers: 8 sums of one filter, or 6 (of 16 registers, 3) for each of several; their weights; an
 * input. */
#include "conv/rows.h"
#include "simd/simd.h"

enum { MOST_VECTORS = 8, SHARED_VECTORS = REGISTERS < 32 ? 3 : 6 };

#define EACH_SUM(v, f)                                                                             \
    UNROLLED_FOR (v, MOST_VECTORS)                                                                 \
        UNROLLED_FOR (f, ROW_FILTERS)                                                              \
            if ((v) < vectors && (f) < filters)

SIMD_INLINE void multiply_as(int filters, int vectors, pixel_block b) {
    for (int64_t first = 0; first < b.vectors; first += vectors) {
        const float *x[MOST_VECTORS];
        vf sums[MOST_VECTORS][ROW_FILTERS];
        EACH_SUM (v, f)
            x[v] = b.x + b.at[first + v], sums[v][f] = vf_zero();
        for (int64_t t = 0; t < b.terms; t++)
            EACH_SUM (v, f)
                sums[v][f] =
                    vf_fma(vf_load(x[v] + b.offsets[t]), vf_set(b.w[f][t * b.w_step]), sums[v][f]);
        EACH_SUM (v, f)
            vf_store(b.sums + f * b.filter_stride + (first + v) * LANES, sums[v][f]);
    }
}

static void multiply(const pixel_block *block) {
    switch (block->filters) {
    case 1: multiply_as(1, MOST_VECTORS, *block); break;
    case 2: multiply_as(2, SHARED_VECTORS, *block); break;
    case 3: multiply_as(3, SHARED_VECTORS, *block); break;
    default: multiply_as(ROW_FILTERS, SHARED_VECTORS, *block);
    }
}

const pixel_kernels SIMD_NAME(pixel_kernels) = {multiply};
