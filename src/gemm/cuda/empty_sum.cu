#include "gemm/cuda/product.cuh"

extern "C" {
#include "gemm/cuda/empty_sum.h"
}

constexpr int THREADS = 256;

/* Some lanes share a row, and take its chunks in turn or an element each. */
struct row_grid {
    wide_divisor by_lanes, by_rows;
    int chunk; /* elements of y, if it is zeros in whole chunks; else 0 */
};

DEVICE void finish_row(const device_product &p, const row_grid &g, int64_t batch, int64_t row,
                       int64_t lane) {
    int64_t lanes = g.by_lanes.value;
    if (g.chunk) {
        int64_t offset = p.batch_offset(PRODUCT_Y, batch) + p.row_offset(PRODUCT_Y, row);
        uint4 *to = (uint4 *)((char *)p.operand[PRODUCT_Y].data +
                              offset * float_bytes(p.epilogue.dtype[PRODUCT_Y]));
        for (; lane * g.chunk < p.n; lane += lanes)
            to[lane] = {};
    } else {
        p.finish(0, 0, batch, row, lane);
    }
}

static __global__ void __launch_bounds__(THREADS)
    finish_zeros(const __grid_constant__ device_product p, const row_grid g) {
    int64_t batch = (int64_t)blockIdx.x * THREADS + threadIdx.x;
    int64_t lane = g.by_lanes.peel(batch), row = g.by_rows.peel(batch);
    admit_next_kernel();
    p.await_operands();
    if (batch < p.batches)
        finish_row(p, g, batch, row, lane);
    p.end_turn();
}

ops_status finish_empty_sum(const launch *l, const gpu_product *product) {
    constexpr int LANE_CHUNKS = 4; /* so that finding a row costs less than clearing it */
    device_product p = *product;
    if (p.stages == PRODUCT_Y && p.epilogue.beta == 1)
        return OPS_OK;
    bool clears = p.stages == 0 && p.stores_chunks && p.epilogue.alpha == 1;
    int chunk = clears ? CHUNK_BYTES / element_bytes(&p, PRODUCT_Y) : 0;
    int64_t lanes =
        !clears ? p.n
                : min64(p.n / chunk, round_up(ceil_div(p.n / chunk, LANE_CHUNKS), STEP_CHUNKS));
    return launch_kernel(l, finish_zeros,
                         {ceil_div(p.batches * p.m * lanes, THREADS), THREADS, 0, 0, true}, p,
                         {lanes, p.m, chunk});
}
