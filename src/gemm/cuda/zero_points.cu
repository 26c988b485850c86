/* The passes that fill a zero_point_sums. */
#include "gemm/cuda/quantized.cuh"

extern "C" {
#include "gemm/cuda/zero_points.h"
}

namespace {

constexpr int MOST_WARPS = 16, ROW_WARPS = 8;

/* How many taps of an axis lie before and after the input, at most. */
struct overhangs {
    int before[WINDOW_AXES], after[WINDOW_AXES];
};

/* A lane's part of the sum of one tap's channels. */
DEVICE uint32_t add_channels(const device_product &p, int which, int64_t offset) {
    const gpu_matrix &a = p.operand[which];
    const int lane = threadIdx.x % WARP,
              chunks = p.aligned_rows[which] ? p.channels / CHUNK_BYTES : 0;
    const uint32_t sign = p.epilogue.dtype[which] == OPS_S8 ? 0x80 : 0, ones = 0x01010101;
    uint32_t sum = 0;
#pragma unroll 4
    for (int i = lane; i < chunks; i += WARP) {
        uint4 chunk = ((const uint4 *)((const char *)a.data + offset))[i];
        for (uint32_t word : {chunk.x, chunk.y, chunk.z, chunk.w})
            sum = __dp4a(word ^ sign * ones, ones, sum - 4 * sign);
    }
    for (int c = chunks * CHUNK_BYTES + lane; c < p.channels; c += WARP)
        sum += load_byte(p, which, offset + c * a.col);
    return sum;
}

DEVICE uint32_t border_of_row(const device_product &p, const overhangs &most, int64_t row) {
    uint32_t border = 0, weight = 1;
    UNROLLED_FOR (i, WINDOW_AXES) {
        int axis = WINDOW_AXES - 1 - i;
        const window_axis &w = p.window[axis];
        int64_t first = p.by_output[axis].peel(row) * w.stride - w.pad;
        int64_t last = first + (w.taps - 1) * w.dilation;
        int before = 0, after = 0;
        while (before < most.before[axis] && first + before * w.dilation < 0)
            before++;
        while (after < most.after[axis] && last - after * w.dilation >= w.in)
            after++;
        border += weight * (before + after * (most.before[axis] + 1));
        weight *= (most.before[axis] + 1) * (most.after[axis] + 1);
    }
    return border;
}

DEVICE uint32_t add_taps_inside(const device_product &p, const overhangs &most, int border,
                                const uint32_t *taps) {
    int first[WINDOW_AXES], end[WINDOW_AXES];
    UNROLLED_FOR (i, WINDOW_AXES) {
        int axis = WINDOW_AXES - 1 - i;
        first[axis] = border % (most.before[axis] + 1), border /= most.before[axis] + 1;
        end[axis] = (int)p.window[axis].taps - border % (most.after[axis] + 1);
        border /= most.after[axis] + 1;
    }
    uint32_t sum = 0;
    for (int d = first[0]; d < end[0]; d++)
        for (int h = first[1]; h < end[1]; h++)
            for (int w = first[2]; w < end[2]; w++)
                sum += taps[(d * (int)p.window[1].taps + h) * (int)p.window[2].taps + w];
    return sum;
}

/* A block takes one column, and a warp one tap at a time. */
__global__ void __launch_bounds__(MOST_WARPS *WARP)
    sum_w(const __grid_constant__ device_product p, const overhangs most, int taps) {
    extern __shared__ uint32_t of_taps[];
    const gpu_matrix &w = p.operand[PRODUCT_W];
    int64_t batch = blockIdx.x / (uint32_t)p.n, col = blockIdx.x % (uint32_t)p.n;
    admit_next_kernel();
    await_earlier_kernels();
    for (int tap = threadIdx.x / WARP; tap < taps; tap += blockDim.x / WARP) {
        int64_t offset = p.batch_offset(PRODUCT_W, batch) + col * w.row;
        for (int axis = WINDOW_AXES - 1, rest = tap; rest; rest /= (int)p.window[axis--].taps)
            offset += rest % (int)p.window[axis].taps * w.pixel[axis];
        uint32_t sum = __reduce_add_sync(WHOLE_WARP, add_channels(p, PRODUCT_W, offset));
        if (threadIdx.x % WARP == 0)
            of_taps[tap] = sum;
    }
    __syncthreads();
    for (int border = threadIdx.x; border < p.sums.borders; border += blockDim.x)
        p.sums.of_w[(batch * p.sums.borders + border) * p.sums.line + col] =
            add_taps_inside(p, most, border, of_taps);
    for (int64_t row = (int64_t)blockIdx.x * blockDim.x + threadIdx.x; p.sums.border && row < p.m;
         row += (int64_t)gridDim.x * blockDim.x)
        p.sums.border[row] = border_of_row(p, most, row);
}

/* A warp takes one row. */
__global__ void __launch_bounds__(ROW_WARPS *WARP)
    sum_x(const __grid_constant__ device_product p, const wide_divisor by_rows) {
    int64_t index = (int64_t)blockIdx.x * ROW_WARPS + threadIdx.x / WARP, batch = index;
    int64_t row = by_rows.peel(batch);
    admit_next_kernel();
    await_earlier_kernels();
    if (batch >= p.batches)
        return;
    uint32_t sum = 0, terms = 0;
    p.each_tap(batch, row, [&](int64_t x_offset, int64_t) {
        sum += add_channels(p, PRODUCT_X, x_offset), terms += p.channels;
    });
    sum = __reduce_add_sync(WHOLE_WARP, sum) - terms * zero_point(p, PRODUCT_X_ZERO, batch, row, 0);
    if (threadIdx.x % WARP == 0)
        p.sums.of_x[index] = sum;
}

} // namespace

ops_status sum_for_zero_points(const launch *l, const gpu_product *p) {
    if (p->sums.of_w) {
        overhangs most;
        for (int axis = 0; axis < WINDOW_AXES; axis++) {
            most.before[axis] = (int)most_taps_before(&p->window[axis]);
            most.after[axis] = (int)most_taps_after(&p->window[axis]);
        }
        int taps = (int)product_taps(p);
        grid g = {p->batches * p->n, (int)min64(taps, MOST_WARPS) * WARP,
                  taps * (int)sizeof(uint32_t), 0, true};
        TRY(launch_kernel(l, sum_w, g, *p, most, taps));
    }
    if (!p->sums.of_x)
        return OPS_OK;
    grid g = {ceil_div(p->batches * p->m, ROW_WARPS), ROW_WARPS * WARP, 0, 0, true};
    return launch_kernel(l, sum_x, g, *p, p->m);
}
