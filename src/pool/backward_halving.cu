/* The gather of pool_backward.cuda for the usual windows of NHWC images: two or three taps on a
 * side, at a stride of 2. A thread's patch of 2x2 pixels starts where a window does, so it is known
 * at compile time which of the four windows over the patch reaches which pixel.
 *
 *          +-----+-----+
 *          | o u | o u |      o: the patch's own window      u: the one above
 *          | l d |     |      l: the one to the left         d: the one on the diagonal
 *          +-----+-----+
 *          | o l |  o  |
 *          +-----+-----+                                                                  */
#include "cuda/epilogue.cuh"
#include "cuda/gradient.cuh"
#include "pool/backward.cuh"

namespace {

constexpr int THREADS = 256, SIDE = 2, SQUARE = SIDE * SIDE;

struct patch_grid : plain_windows {
    divisor runs, columns, rows;
    int64_t patches;

    patch_grid(const pool_problem &p)
        : plain_windows(p), runs(p.channels / chunk_elements(p.dtype)),
          columns(ceil_div(along.in + along.pad_before, SIDE)),
          rows(ceil_div(down.in + down.pad_before, SIDE)),
          patches(p.batch * rows.value * columns.value * runs.value) {}
};

/* It goes backwards, to begin with the codes that are still in the L2 cache. */
template <typename T, bool AVERAGE>
__global__ __launch_bounds__(THREADS, 4) void gather_patches(const __grid_constant__ dpool_job job,
                                                             const __grid_constant__ patch_grid g) {
    constexpr int N = RUN<T>;
    using codes = packed_codes<T, uint8_t>;
    uint32_t image = (gridDim.x - 1 - blockIdx.x) * THREADS + threadIdx.x;
    const bool exists = image < g.patches;
    const int run = g.runs.peel(image), w = g.columns.peel(image), h = g.rows.peel(image);
    const int top = h * SIDE - g.down.pad_before, left = w * SIDE - g.along.pad_before;
    auto at = [&](const image_strides &s, int row, int column) {
        return image * s.image + row * s.axis[HEIGHT] + column * s.axis[WIDTH];
    };
    auto has_window = [&](int up, int back) {
        return is_below(h - up, g.down.out) && is_below(w - back, g.along.out) &&
               up * SIDE < g.down.taps && back * SIDE < g.along.taps;
    };
    follow_earlier_kernels();
    if (!exists)
        return;

    packet<T, N> loaded[SQUARE];
    codes winners[SQUARE] = {};
    UNROLLED_FOR (i, SQUARE) {
        const int up = i / SIDE, back = i % SIDE;
        loaded[i] = load_if<N>(has_window(up, back),
                               (const T *)job.dy + at(job.p.y, h - up, w - back) + run * N);
        if (!AVERAGE && has_window(up, back))
            winners[i] = ((const codes *)job.codes)[at(job.code_strides, h - up, w - back) + run];
    }
    UNROLLED_FOR (pixel, SQUARE) {
        const int row = top + pixel / SIDE, column = left + pixel % SIDE;
        const uint8_t code = (uint8_t)job.code_at<uint32_t>(0, row, column);
        float sums[N] = {}, dy[N];
        UNROLLED_FOR (turn, SQUARE) { /* in the general gather's order, for the same bits */
            const int i = SQUARE - 1 - turn, up = i / SIDE, back = i % SIDE;
            if (pixel & i) /* no window before the patch reaches its second row or column */
                continue;
            const float share = AVERAGE && has_window(up, back)
                                    ? fast_reciprocal(g.divisor_at(h - up, w - back))
                                    : 0;
            load_floats(loaded[i].at, dy);
            UNROLLED_FOR (c, N)
                if (AVERAGE || is_winner(winners[i], c, code))
                    sums[c] = AVERAGE ? fmaf(dy[c], share, sums[c]) : sums[c] + dy[c];
        }
        if (is_below(row, g.down.in) && is_below(column, g.along.in))
            store_gradient((T *)job.dx + at(job.dx_strides, row, column) + run * N, sums,
                           job.accumulate);
    }
}

} // namespace

bool is_halving(const pool_problem &p) {
    for (int axis : {HEIGHT, WIDTH})
        if (p.axis[axis].stride != SIDE || p.axis[axis].taps < SIDE || p.axis[axis].taps > SIDE + 1)
            return false;
    return plain_windows::describe(p) && code_bytes(p) <= 1 && patch_grid(p).patches <= INT32_MAX;
}

ops_status gather_halving(const launch *l, const dpool_job &job) {
    const patch_grid g(job.p);
    return with_float_type(job.p.dtype, [&](auto zero) {
        using T = decltype(zero);
        return launch_kernel(
            l, job.p.mode == OPS_POOL_AVERAGE ? gather_patches<T, true> : gather_patches<T, false>,
            early_grid(ceil_div(g.patches, THREADS), THREADS), job, g);
    });
}
