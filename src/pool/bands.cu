/* pool.cuda_bands: a block copies the band of x under its windows to shared memory, and a thread
 * takes a window at a time from there. */
#include "pool/bands.cuh"

namespace {

/* Taps are read in tiles of 2x2 or 3x3. Where one overhangs its window, it reads the last row or
 * column again. */
template <typename T, bool AVERAGE, int TILE>
DEVICE T pool_window_at(const band_grid &g, const band_window &w, const T *corner) {
    T largest = corner[0];
    float sum = 0;
#pragma unroll 1
    for (int top = 0; top < w.rows; top += TILE)
#pragma unroll 1
        for (int left = 0; left < w.columns; left += TILE)
            UNROLLED_FOR (i, TILE * TILE) {
                const int row = top + i / TILE, column = left + i % TILE;
                const T x = corner[min(row, w.rows - 1) * g.along.in + min(column, w.columns - 1)];
                largest = larger(largest, x);
                if (row < w.rows && column < w.columns)
                    sum += float(x);
            }
    return AVERAGE ? T(sum / g.divisor_at(w.h, w.w)) : largest;
}

template <typename T, bool AVERAGE, int TILE>
__global__ __launch_bounds__(BAND_THREADS) void pool_bands(const __grid_constant__ band_grid g,
                                                           const T *x, T *y) {
    extern __shared__ __align__(CACHE_LINE_BYTES) char space[];
    const band windows = band::of_block(g), under = band_under(g, windows);
    follow_earlier_kernels();
    const T *copy = fetch_stretch(space, x + under.offset(g.down.in, g.along.in),
                                  under.elements(g.down.in, g.along.in));
    await_stretch();
    y += windows.offset(g.down.out, g.along.out);
    const int count = windows.elements(g.down.out, g.along.out);
    for (int i = threadIdx.x; i < count; i += BAND_THREADS) {
        const band_window w(g, windows, i);
        y[i] = pool_window_at<T, AVERAGE, TILE>(g, w, copy + w.corner_in(g, under));
    }
}

/* Twice as many elements fit if they are half as large. */
int64_t most_elements(const pool_problem &p) {
    return BAND_ELEMENTS * sizeof(float) / float_bytes(p.dtype);
}

const char *refuse(const request *r) {
    const pool_problem &p = *(const pool_problem *)r->problem;
    if (is_byte_type(p.dtype) || p.index_dtype || !is_dense_input(p, p.x) ||
        !is_dense_output(p, p.y))
        return "it is for dense NCHW floats, without indices";
    if (p.axis[HEIGHT].taps * p.axis[WIDTH].in > most_elements(p))
        return "the rows under a window must fit shared memory";
    return refuse_bands(p);
}

void propose(const request *r, offers *to) {
    offer_streaming(r, to, 0, pooled_elements(*(const pool_problem *)r->problem),
                    ((const pool_problem *)r->problem)->dtype);
}

ops_status run(const launch *l) {
    const pool_problem &p = *(const pool_problem *)l->problem;
    const pool_axis &down = p.axis[HEIGHT];
    const int64_t rows_of_x = most_elements(p) / p.axis[WIDTH].in;
    const band_grid g(p, down.out, min64(rows_of_x / down.in, planes_to_spread(l->machine, p)),
                      (rows_of_x - down.taps) / down.stride + 1);
    const grid blocks = {g.blocks(), BAND_THREADS, BAND_ELEMENTS * sizeof(float) + CACHE_LINE_BYTES,
                         0, true};
    const bool is_2x2 = max64(down.taps, p.axis[WIDTH].taps) <= 2;
    return with_float_type(p.dtype, [&](auto zero) {
        using T = decltype(zero);
        return launch_kernel(l,
                             p.mode == OPS_POOL_AVERAGE
                                 ? (is_2x2 ? pool_bands<T, true, 2> : pool_bands<T, true, 3>)
                                 : (is_2x2 ? pool_bands<T, false, 2> : pool_bands<T, false, 3>),
                             blocks, g, (const T *)l->data[POOL_X], (T *)l->data[POOL_Y]);
    });
}

} // namespace

const solver pool_cuda_bands = {"pool.cuda_bands", refuse, propose, run};
