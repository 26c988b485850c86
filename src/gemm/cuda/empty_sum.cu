#include "gemm/cuda/product.cuh"

extern "C" {
#include "gemm/cuda/empty_sum.h"
}

constexpr int THREADS = 256;

struct chunk_grid {
    wide_divisor by_chunks, by_rows;
    int chunk;   /* elements of y */
    bool clears; /* y is zeros, in whole chunks */
};

static __global__ void __launch_bounds__(THREADS)
    finish_zeros(const __grid_constant__ device_product p, const chunk_grid g) {
    int64_t batch = (int64_t)blockIdx.x * THREADS + threadIdx.x;
    int64_t col = g.by_chunks.peel(batch) * g.chunk, row = g.by_rows.peel(batch);
    int64_t offset = p.batch_offset(PRODUCT_Y, batch) + p.row_offset(PRODUCT_Y, row) + col;
    admit_next_kernel();
    await_earlier_kernels();
    if (batch >= p.batches)
        return;
    if (g.clears) {
        *(uint4 *)((char *)p.operand[PRODUCT_Y].data + offset * (CHUNK_BYTES / g.chunk)) = {};
        return;
    }
#pragma unroll 1
    for (int64_t i = col; i < min(col + g.chunk, p.n); i++)
        p.finish(0, 0, batch, row, i);
}

ops_status finish_empty_sum(const launch *l, const gpu_product *product) {
    device_product p = *product;
    if (p.stages == PRODUCT_Y && p.epilogue.beta == 1)
        return OPS_OK;
    bool clears = p.stages == 0 && p.stores_chunks && p.epilogue.alpha == 1;
    int chunk = clears ? CHUNK_BYTES / element_bytes(&p, PRODUCT_Y) : 1;
    int64_t chunks = ceil_div(p.n, chunk);
    return launch_kernel(l, finish_zeros,
                         {ceil_div(p.batches * p.m * chunks, THREADS), THREADS, 0, 0, true}, p,
                         {chunks, p.m, chunk, clears});
}
