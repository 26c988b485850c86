/* pool_backward.cuda_bands: a block sums a band of dx in shared memory. Each thread takes a few of
 * the windows over the band, finds their winners in a copy of x or in the indices, and adds their
 * dy there.
 *
 * Windows that overlap have different colours, and the colours take turns. So no two threads add to
 * a pixel at once, and the order of its terms is fixed. */
#include "cuda/gradient.cuh"
#include "pool/backward.cuh"
#include "pool/bands.cuh"

namespace {

constexpr int OWN_WINDOWS = 4, BAND_WINDOWS = OWN_WINDOWS * BAND_THREADS;
constexpr int TILE = 3; /* rows and columns of taps that are read at once */
constexpr int NOWHERE = -1;

enum source { AVERAGE, FROM_X, FROM_INDICES };

struct bands_job : band_grid {
    const void *x, *indices, *dy;
    void *dx;
    image_strides numbering;
    radix channels;
    divisor stride_down, colours_down, colours_along;
    bool wide_indices, accumulate;
};

/* The windows that reach into a band of dx. There may be none. */
DEVICE band windows_over(const bands_job &g, const band &own) {
    const plain_axis &a = g.down;
    const int top = g.stride_down.quotient(max(own.top + a.pad_before - a.taps + a.stride, 0));
    const int bottom = min((int)g.stride_down.quotient(own.bottom - 1 + a.pad_before) + 1, a.out);
    return {own.first_plane, own.planes, top, max(bottom, top)};
}

/* From a window's first element to its first maximum, or its first NaN. The usual window is one
 * tile, which repeats the last row or column where it overhangs. */
template <typename T>
DEVICE int winner_in_x(const bands_job &g, const band_window &w, const T *corner) {
    int winner = 0;
    if (g.down.taps <= TILE && g.along.taps <= TILE) {
        auto at = [&](int i) {
            return min(i / TILE, w.rows - 1) * g.along.in + min(i % TILE, w.columns - 1);
        };
        T x[TILE * TILE], best = corner[0];
        UNROLLED_FOR (i, TILE * TILE)
            x[i] = corner[at(i)], best = larger(best, x[i]);
        UNROLLED_FOR (back, TILE * TILE)
            winner = x[TILE * TILE - 1 - back] == best ? at(TILE * TILE - 1 - back) : winner;
        if (best == best)
            return winner;
    }
    float best = -INFINITY;
#pragma unroll 1
    for (int row = 0; row < w.rows * g.along.in; row += g.along.in)
#pragma unroll 1
        for (int at = row; at < row + w.columns; at++)
            if (!(float(corner[at]) <= best) && !isnan(best))
                best = corner[at], winner = at;
    return winner;
}

/* The same by an index, which is NOWHERE unless it is one of the window's. */
DEVICE int winner_by_index(const bands_job &g, const band_window &w, int64_t plane, int64_t index) {
    const image_strides &s = g.numbering;
    const int64_t channel = g.channels.peel(plane);
    index -=
        plane * s.image + channel * s.channel + w.top * s.axis[HEIGHT] + w.left * s.axis[WIDTH];
    const uint32_t apart = (uint32_t)min((uint64_t)index, (uint64_t)UINT32_MAX);
    int winner = NOWHERE;
#pragma unroll 1
    for (int row = 0; row < w.rows; row++)
#pragma unroll 1
        for (int left = 0; left < w.columns; left += TILE)
            UNROLLED_FOR (i, TILE) {
                const int column = min(left + i, w.columns - 1);
                if (apart == row * (uint32_t)s.axis[HEIGHT] + column * (uint32_t)s.axis[WIDTH])
                    winner = row * g.along.in + column;
            }
    return winner;
}

template <typename T, source SOURCE>
struct band_sums {
    static constexpr int N = RUN<T>;
    const bands_job &g;
    const band own, windows;
    const int elements, count; /* of dx, and of the windows */
    T *const dx;
    float *const sums; /* aligned like dx */
    float dy[OWN_WINDOWS];
    int colours[OWN_WINDOWS], targets[OWN_WINDOWS];

    DEVICE band_sums(const bands_job &job, float *space)
        : g(job), own(band::of_block(job)), windows(windows_over(job, own)),
          elements(own.elements(g.down.in, g.along.in)),
          count(windows.elements(g.down.out, g.along.out)),
          dx((T *)job.dx + own.offset(g.down.in, g.along.in)), sums(space + lead_of(dx)) {}

    DEVICE static int window_index(int i) {
        return i * BAND_THREADS + threadIdx.x;
    }

    DEVICE void find_targets(void *space) {
        const band under = band_under(g, windows);
        const T *x =
            SOURCE != FROM_X
                ? nullptr
                : fetch_stretch(space, (const T *)g.x + under.offset(g.down.in, g.along.in),
                                count ? under.elements(g.down.in, g.along.in) : 0);
        int64_t indices[OWN_WINDOWS];
        UNROLLED_FOR (i, OWN_WINDOWS) {
            const int64_t at = windows.offset(g.down.out, g.along.out) + window_index(i);
            dy[i] = load_if<1>(window_index(i) < count, (const T *)g.dy + at).at[0];
            if (SOURCE == FROM_INDICES && window_index(i) < count)
                indices[i] = g.wide_indices ? ((const int64_t *)g.indices)[at]
                                            : ((const int32_t *)g.indices)[at];
        }
        each_chunk(
            dx, elements, [&](int i) { store_floats<N>(sums + i, {}); },
            [&](int i) { sums[i] = 0; });
        await_stretch();
        UNROLLED_FOR (i, OWN_WINDOWS) {
            colours[i] = NOWHERE;
            if (window_index(i) >= count)
                continue;
            const band_window w(g, windows, window_index(i));
            const int winner = SOURCE == FROM_X ? winner_in_x(g, w, x + w.corner_in(g, under))
                               : SOURCE == FROM_INDICES
                                   ? winner_by_index(g, w, own.first_plane + w.plane, indices[i])
                                   : 0;
            uint32_t h = w.h, column = w.w;
            targets[i] = w.corner_in(g, own) + winner;
            if (SOURCE == AVERAGE || (winner != NOWHERE && is_below(targets[i], elements)))
                colours[i] =
                    g.colours_down.peel(h) * g.colours_along.value + g.colours_along.peel(column);
        }
    }

    DEVICE void add(int i) const {
        if (SOURCE != AVERAGE) {
            sums[targets[i]] += dy[i];
            return;
        }
        const band_window w(g, windows, window_index(i));
        const float share = dy[i] / g.divisor_at(w.h, w.w);
#pragma unroll 1
        for (int row = 0, at = targets[i]; row < w.rows; row++, at += g.along.in)
#pragma unroll 1
            for (int column = 0; is_below(at, elements) && column < w.columns; column++)
                sums[at + column] += share;
    }

    DEVICE void store() const {
        each_chunk(
            dx, elements,
            [&](int i) {
                float chunk[N];
                load_floats(sums + i, chunk);
                store_gradient(dx + i, chunk, g.accumulate);
            },
            [&](int i) { store_gradient<1>(dx + i, {sums[i]}, g.accumulate); });
    }
};

template <typename T, source SOURCE>
__global__ __launch_bounds__(BAND_THREADS,
                             6) void scatter_bands(const __grid_constant__ bands_job job) {
    __shared__ alignas(CHUNK_BYTES) float sums[BAND_ELEMENTS + RUN<T>];
    __shared__ alignas(CACHE_LINE_BYTES) char
        x[SOURCE == FROM_X ? BAND_ELEMENTS * sizeof(T) + CACHE_LINE_BYTES : 1];
    band_sums<T, SOURCE> b(job, sums);
    follow_earlier_kernels();
    b.find_targets(x);
    for (int colour = 0; colour < job.colours_down.value * job.colours_along.value; colour++) {
        UNROLLED_FOR (i, OWN_WINDOWS)
            if (b.colours[i] == colour)
                b.add(i);
        __syncthreads();
    }
    b.store();
}

/* Of a band that is part of a plane. Its windows, and the rows of x under them, must fit too. */
int64_t most_rows(const pool_problem &p) {
    const pool_axis &down = p.axis[HEIGHT], &along = p.axis[WIDTH];
    return min64(BAND_ELEMENTS / along.in - 2 * (down.taps - 1),
                 BAND_WINDOWS / along.out * down.stride - (down.taps - 1));
}

int64_t most_planes(const pool_problem &p) {
    const pool_axis &down = p.axis[HEIGHT], &along = p.axis[WIDTH];
    return min64(BAND_ELEMENTS / (down.in * along.in), BAND_WINDOWS / (down.out * along.out));
}

const char *refuse(const request *r) {
    const pool_backward_problem *b = (const pool_backward_problem *)r->problem;
    const pool_problem &p = b->pool;
    const bool has_dense_source =
        p.mode == OPS_POOL_AVERAGE ||
        (p.index_dtype ? is_dense_output(p, p.indices) : is_dense_input(p, p.x));
    if (!has_dense_source || !is_dense_output(p, p.y) || !is_dense_input(p, b->dx))
        return "it is for dense NCHW tensors";
    for (const pool_axis &a : p.axis)
        if (p.mode == OPS_POOL_AVERAGE && a.taps > a.stride && a.out > 1)
            return "the windows of an average must not overlap";
    if (p.index_dtype && code_bytes(p) > 1)
        return "the indices of a window must be within 32 bits of each other";
    if (most_planes(p) < 1 && most_rows(p) < p.axis[HEIGHT].taps)
        return "a few rows must fit shared memory";
    return refuse_bands(p);
}

void propose(const request *r, offers *to) {
    const pool_problem &p = *(const pool_problem *)r->problem;
    offer_streaming(r, to, 0, pooled_elements(p), p.dtype);
}

ops_status run(const launch *l) {
    const pool_backward_problem *b = (const pool_backward_problem *)l->problem;
    const pool_problem &p = b->pool;
    const pool_axis &down = p.axis[HEIGHT], &along = p.axis[WIDTH];
    const bands_job job = {
        {p, down.in, min64(most_planes(p), planes_to_spread(l->machine, p)), most_rows(p)},
        l->data[DPOOL_X],
        l->data[DPOOL_INDICES],
        l->data[DPOOL_DY],
        l->data[DPOOL_DX],
        p.numbering,
        p.channels,
        down.stride,
        ceil_div(down.taps, down.stride),
        ceil_div(along.taps, along.stride),
        p.index_dtype == OPS_S64,
        b->accumulate};
    return with_float_type(p.dtype, [&](auto zero) {
        using T = decltype(zero);
        return launch_kernel(l,
                             p.mode == OPS_POOL_AVERAGE ? scatter_bands<T, AVERAGE>
                             : p.index_dtype            ? scatter_bands<T, FROM_INDICES>
                                                        : scatter_bands<T, FROM_X>,
                             early_grid(job.blocks(), BAND_THREADS), job);
    });
}

} // namespace

const solver dpool_cuda_bands = {"pool_backward.cuda_bands", refuse, propose, run};
