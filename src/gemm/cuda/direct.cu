/* The int8 and FP8 engine of last resort, in which a thread sums one output. It reads any strides
 * and subtracts zero points itself, so it needs no workspace. It also serves narrow groups. */
#include "gemm/cuda/quantized.cuh"

namespace {

constexpr int THREADS = 256;
constexpr double PRODUCTS_PER_CYCLE = 8, OUTPUTS_PER_CYCLE = 0.4; /* of a processor */
constexpr double THREAD_CYCLES_PER_PRODUCT = 20;

/* The outputs of all batches, row by row. A convolution's groups are neighbours in a pixel. */
struct output_order {
    wide_divisor by_cols, by_batches;
};

template <typename S>
__global__ void __launch_bounds__(THREADS)
    sum_directly(const __grid_constant__ device_product p, const output_order order) {
    const gpu_matrix &x = p.operand[PRODUCT_X], &w = p.operand[PRODUCT_W];
    int64_t row = (int64_t)blockIdx.x * THREADS + threadIdx.x;
    int64_t col = order.by_cols.peel(row), batch = order.by_batches.peel(row);
    admit_next_kernel();
    await_earlier_kernels();
    if (row >= p.m)
        return;
    int x_zero = zero_point(p, PRODUCT_X_ZERO, batch, row, 0),
        w_zero = zero_point(p, PRODUCT_W_ZERO, batch, 0, col);
    S sum = 0;
    p.each_tap(batch, row, [&](int64_t x_offset, int64_t w_offset) {
        w_offset += col * w.row;
#pragma unroll 4
        for (int64_t c = 0; c < p.channels; c++, x_offset += x.col, w_offset += w.col)
            if constexpr (std::is_same_v<S, int>)
                sum += (load_byte(p, PRODUCT_X, x_offset) - x_zero) *
                       (load_byte(p, PRODUCT_W, w_offset) - w_zero);
            else
                sum += float(((const __nv_fp8_e4m3 *)x.data)[x_offset]) *
                       float(((const __nv_fp8_e4m3 *)w.data)[w_offset]);
    });
    finish_quantized(p, sum, batch, row, col);
}

template <typename S>
__global__ void __launch_bounds__(THREADS)
    add_parts(const __grid_constant__ device_product p, const __grid_constant__ gpu_matrix parts,
              int splits, int64_t split_stride, const wide_divisor by_line,
              const wide_divisor by_rows) {
    int64_t index = (int64_t)blockIdx.x * THREADS + threadIdx.x, batch = index;
    int64_t col = by_line.peel(batch), row = by_rows.peel(batch);
    admit_next_kernel();
    await_earlier_kernels();
    if (batch >= p.batches || col >= p.n)
        return;
    std::conditional_t<std::is_same_v<S, int>, uint32_t, float> sum = 0;
#pragma unroll 4
    for (int split = 0; split < splits; split++)
        sum += ((const S *)parts.data)[index + split * split_stride];
    finish_quantized(p, (S)sum, batch, row, col);
}

double cost(const machine *m, const gpu_product *p, const int64_t *) {
    double outputs = (double)p->batches * (double)p->m * (double)p->n / m->processors;
    double depth = (double)p->channels * (double)product_taps(p);
    double cycles = outputs * (depth / PRODUCTS_PER_CYCLE + 1 / OUTPUTS_PER_CYCLE) +
                    depth * THREAD_CYCLES_PER_PRODUCT;
    return 2 * CUDA_LAUNCH_SECONDS + cycles / m->clock;
}

void propose(const machine *, const gpu_product *p, tilings *to) {
    int64_t knob[MAX_KNOBS] = {1, 1};
    offer_tiling(to, knob, ceil_div(p->batches * p->m * p->n, THREADS), 1, cost);
}

ops_status run(const launch *l, const gpu_product *p) {
    grid g = {ceil_div(p->batches * p->m * p->n, THREADS), THREADS, 0, 0, true};
    return launch_kernel(l, p->epilogue.form == FORM_INT8 ? sum_directly<int> : sum_directly<float>,
                         g, *p, {p->n, p->batches});
}

} // namespace

ops_status finish_split_quantized_sums(const launch *l, const gpu_product *whole,
                                       const gpu_product *parts) {
    const gpu_matrix &y = parts->operand[PRODUCT_Y];
    grid g = {ceil_div(parts->split_stride, THREADS), THREADS, 0, 0, true};
    return launch_kernel(l, whole->epilogue.form == FORM_INT8 ? add_parts<int> : add_parts<float>,
                         g, *whole, y, (int)parts->splits, parts->split_stride, y.row, whole->m);
}

const gpu_engine direct_engine = {nullptr, reads_any_strides, true, false, propose, run, true};
