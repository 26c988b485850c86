/* norm.cuda_channels: batchnorm and groupnorm of dense NHWC or NCHW images, in three kernels.
 *
 *     measure     the moments of each channel in slices of an image: partial[image][slice][channel]
 *     conclude    merges them into each group's mean and variance:    statistics[image][group]
 *     normalize   goes through x backwards, to begin with what `measure` left in the L2 cache
 *
 * Inference needs only the last. To batchnorm, an NHWC batch is one tall image. In NHWC a block
 * takes a tile of up to 32 runs of channels, and a thread keeps to one run. */
#include "norm/statistics.cuh"

namespace {

constexpr int THREADS = 256, BLOCKS_PER_PROCESSOR = 2;
constexpr int RUNS = 8;        /* loads that a thread has under way */
constexpr int SLICE_RUNS = 16; /* the fewest for which a thread is worth its share of the merging */
constexpr int MERGING_THREADS = 128;
constexpr double TRAINING_PASSES = 3.7;   /* three, at the share of the bandwidth that they reach */
constexpr double TRAINING_SECONDS = 8e-6; /* the latency of the three kernels */

struct channel_grid {
    bool nhwc;
    int64_t images, pixels;
    radix channels, group_size, slices;
    radix tiles, lanes, pixel_blocks; /* NHWC: lanes are the runs of a tile */
    int rows;                         /* NHWC: the pixels that a block takes side by side */
    radix plane_runs;                 /* NCHW */
    int64_t groups;                   /* in an image */
    moments *partial;
    float2 *statistics;
    team_shape merging;
};

/* A thread's place in an NHWC tile. */
template <int N>
struct tile_place {
    int64_t image, slice, first_channel, channel;
    int lane, row;
    bool active;

    DEVICE tile_place(const channel_grid &g, const radix &slices, int64_t block) : image(block) {
        first_channel = g.tiles.peel(image) * g.lanes.size * N;
        slice = slices.peel(image);
        row = (int)g.lanes.fast.quotient(threadIdx.x), lane = threadIdx.x - row * (int)g.lanes.size;
        channel = first_channel + lane * N;
        active = row < g.rows && channel < g.channels.size;
    }
    DEVICE int64_t offset(const channel_grid &g, int64_t pixel) const {
        return (image * g.pixels + pixel) * g.channels.size + channel;
    }
};

/* Measures the runs at x + i * pitch, for i from `first` below `end` in steps of `step`. Welford's
 * updates work on the distance from the first run, so a large mean does not swallow them. */
template <int N, typename T>
DEVICE void measure_runs(const T *x, int64_t pitch, int64_t first, int64_t step, int64_t end,
                         moments (&m)[N]) {
    float origin[N], mean[N] = {}, squares[N] = {}, count = 0;
    load_floats(load_if<N>(first < end, x + first * pitch).at, origin);
    for (int64_t i = first; i < end; i += RUNS * step) {
        packet<T, N> loaded[RUNS];
        UNROLLED_FOR (run, RUNS)
            loaded[run] = load_if<N>(i + run * step < end, x + (i + run * step) * pitch);
        UNROLLED_FOR (run, RUNS) {
            if (i + run * step >= end)
                break;
            float values[N], share = fast_reciprocal(++count);
            load_floats(loaded[run].at, values);
            UNROLLED_FOR (c, N) {
                float value = values[c] - origin[c], deviation = value - mean[c];
                mean[c] = fmaf(deviation, share, mean[c]);
                squares[c] = fmaf(deviation, value - mean[c], squares[c]);
            }
        }
    }
    UNROLLED_FOR (c, N)
        m[c] = {(double)origin[c] + mean[c], count, squares[c]};
}

template <typename T, int N>
__global__ __launch_bounds__(THREADS,
                             BLOCKS_PER_PROCESSOR) void measure_nhwc(const T *x,
                                                                     const channel_grid g) {
    __shared__ moments all[THREADS * N];
    const tile_place<N> at(g, g.slices, blockIdx.x);
    moments m[N] = {};
    follow_earlier_kernels();
    if (at.active)
        measure_runs(x + at.offset(g, 0), g.channels.size, at.slice * g.rows + at.row,
                     g.slices.size * g.rows, g.pixels, m);
    UNROLLED_FOR (c, N)
        all[threadIdx.x * N + c] = m[c];
    __syncthreads();

    const int width = (int)g.lanes.size * N;
    const int64_t channel = at.first_channel + threadIdx.x;
    if (threadIdx.x >= width || channel >= g.channels.size)
        return;
    moments total = {};
    for (int row = 0; row < g.rows; row++)
        total = total + all[row * width + threadIdx.x];
    g.partial[(at.image * g.slices.size + at.slice) * g.channels.size + channel] = total;
}

/* A warp takes one slice of a plane. */
template <typename T, int N>
__global__ __launch_bounds__(THREADS) void measure_nchw(const T *x, const channel_grid g) {
    int64_t plane = thread_position() / WARP;
    const int64_t slice = g.slices.peel(plane);
    int64_t image = plane;
    const int64_t channel = g.channels.peel(image);
    moments m[N] = {}, total = {};
    follow_earlier_kernels();
    if (image >= g.images)
        return;
    measure_runs(x + plane * g.pixels, N, slice * WARP + threadIdx.x % WARP, g.slices.size * WARP,
                 g.plane_runs.size, m);
    UNROLLED_FOR (c, N)
        total = total + m[c];
    for (int lanes = 1; lanes < WARP; lanes *= 2)
        total = total + exchange(total, lanes);
    if (threadIdx.x % WARP == 0)
        g.partial[(image * g.slices.size + slice) * g.channels.size + channel] = total;
}

/* A dense y puts the nest of groups in the order of `statistics`. */
__global__ __launch_bounds__(MERGING_THREADS) void conclude(const __grid_constant__ norm_job n,
                                                            const __grid_constant__ channel_grid g,
                                                            int64_t parts) {
    team t(g.merging);
    const bool exists = t.index < n.groups.size;
    int64_t image = t.index * g.group_size.size;
    const int64_t first_channel = g.channels.peel(image);
    const moments *partial = g.partial + image * parts * g.channels.size + first_channel;
    moments total = {};
    follow_earlier_kernels();
    for (int64_t i = t.member; exists && i < parts * g.group_size.size; i += t.shape.size) {
        int64_t part = i, channel = g.group_size.peel(part);
        total = total + partial[part * g.channels.size + channel];
    }
    total = total_of(t, total);
    if (!exists || t.member > 0)
        return;
    g.statistics[t.index] = {(float)total.mean, total.variance()};
    const auto at = n.groups.at(t.index);
    n.save(t.index, at.of[NORM_MEAN], at.of[NORM_INV_STD], (float)total.mean, total.variance());
}

/* y = (x - mean) * factor + shift */
struct terms {
    float mean, factor, shift;
};

DEVICE terms terms_of(const norm_job &n, const channel_grid &g, int64_t image, int64_t channel) {
    float scale = n.of_channel(NORM_SCALE, channel, 1), shift = n.of_channel(NORM_SHIFT, channel);
    float2 s;
    if (n.given_statistics)
        s = {n.of_channel(NORM_RUNNING_MEAN, channel), n.of_channel(NORM_RUNNING_VAR, channel)};
    else
        s = g.statistics[(n.kind == OPS_KIND_BATCHNORM ? 0 : image * g.groups) +
                         g.group_size.quotient(channel)];
    return {s.x, scale * n.inv_std(s.y), shift};
}

/* Normalizes the runs at offset(run) that has(run). prepare() is called while x is on its way, and
 * returns the function that gives the terms of an element. */
template <typename T, int N, typename Has, typename Offset, typename Prepare>
DEVICE void normalize_runs(const norm_job &n, Has has, Offset offset, Prepare prepare) {
    packet<T, N> loaded[RUNS];
    UNROLLED_FOR (run, RUNS)
        loaded[run] = load_if<N>(has(run), (const T *)n.data[NORM_X] + offset(run));
    auto terms_at = prepare();
    float y[RUNS * N];
    UNROLLED_FOR (run, RUNS)
        load_floats(loaded[run].at, part<N>(y, run));
    UNROLLED_FOR (c, N)
        UNROLLED_FOR (run, RUNS) {
            terms t = terms_at(run, c);
            y[run * N + c] = fmaf(y[run * N + c] - t.mean, t.factor, t.shift);
        }
    if (n.data[NORM_RESIDUAL]) {
        UNROLLED_FOR (run, RUNS)
            loaded[run] = load_if<N>(has(run), (const T *)n.data[NORM_RESIDUAL] + offset(run));
        UNROLLED_FOR (i, RUNS * N)
            y[i] += float(loaded[i / N].at[i % N]);
    }
    activate(n.act, y);
    UNROLLED_FOR (run, RUNS)
        if (has(run))
            store_floats((T *)n.data[NORM_Y] + offset(run), part<N>(y, run));
}

template <typename T, int N>
__global__ __launch_bounds__(THREADS, BLOCKS_PER_PROCESSOR) void normalize_nhwc(
    const __grid_constant__ norm_job n, const __grid_constant__ channel_grid g) {
    __shared__ terms tile[N][WARP + 1];
    const tile_place<N> at(g, g.pixel_blocks, gridDim.x - 1 - blockIdx.x);
    const int64_t first = at.slice * RUNS * g.rows + at.row, start = at.offset(g, first);
    follow_earlier_kernels();
    normalize_runs<T, N>(
        n, [&](int run) { return at.active && first + run * g.rows < g.pixels; },
        [&](int run) { return start + run * g.rows * g.channels.size; },
        [&] {
            int64_t channel = at.first_channel + threadIdx.x;
            if (threadIdx.x < g.lanes.size * N && channel < g.channels.size)
                tile[threadIdx.x % N][threadIdx.x / N] = terms_of(n, g, at.image, channel);
            __syncthreads();
            return [&](int, int c) { return tile[c][at.lane]; };
        });
}

template <typename T, int N>
__global__ __launch_bounds__(THREADS) void normalize_nchw(const __grid_constant__ norm_job n,
                                                          const __grid_constant__ channel_grid g) {
    const int64_t first = (int64_t)(gridDim.x - 1 - blockIdx.x) * RUNS * THREADS + threadIdx.x;
    const int64_t end = g.images * g.channels.size * g.plane_runs.size;
    terms own[RUNS];
    follow_earlier_kernels();
    normalize_runs<T, N>(
        n, [&](int run) { return first + run * THREADS < end; },
        [&](int run) { return (first + run * THREADS) * N; },
        [&] {
            UNROLLED_FOR (run, RUNS) {
                int64_t image = g.plane_runs.quotient(min(first + run * THREADS, end - 1));
                int64_t channel = g.channels.peel(image);
                own[run] = terms_of(n, g, image, channel);
            }
            return [&](int run, int) { return own[run]; };
        });
}

channel_grid lay_out(const machine *m, const norm_problem *p, int run) {
    const channel_view &v = p->view;
    channel_grid g = {is_nhwc(&v), v.images, v.pixels, v.channels, v.channels / v.groups};
    g.groups = v.groups;
    if (!g.nhwc) {
        g.plane_runs = v.pixels / run;
        g.slices = ceil_div(g.plane_runs.size, 2 * SLICE_RUNS * WARP);
        return g;
    }
    if (p->kind == OPS_KIND_BATCHNORM)
        g.pixels *= g.images, g.images = 1;
    g.tiles = ceil_div(v.channels / run, WARP);
    g.lanes = ceil_div(v.channels / run, g.tiles.size);
    g.rows = THREADS / (int)g.lanes.size;
    g.pixel_blocks = ceil_div(g.pixels, RUNS * g.rows);
    g.slices = min64(ceil_div(g.pixels, SLICE_RUNS * g.rows),
                     max64(BLOCKS_PER_PROCESSOR * m->processors / g.tiles.size, 1));
    return g;
}

int64_t statistics_bytes(const channel_grid &g) {
    return round_up(g.images * g.groups * (int64_t)sizeof *g.statistics, DEVICE_ALIGNMENT);
}

const char *refuse(const request *r) {
    const norm_problem *p = (const norm_problem *)r->problem;
    if (is_row_norm(p->kind) || norm_elements(p) == 0)
        return "it is for a batchnorm or groupnorm that is not empty";
    return p->view.nhwc || p->view.nchw ? NULL
                                        : "x, y and the residual must all be dense NHWC or NCHW";
}

void propose(const request *r, offers *to) {
    const norm_problem *p = (const norm_problem *)r->problem;
    const ops_dtype dtype = p->dtype[NORM_X];
    const bool chunks = has_dense_chunks(r);
    channel_grid g = lay_out(r->machine, p, chunks ? chunk_elements(dtype) : 1);
    const double passes = p->given_statistics ? 2 : TRAINING_PASSES;
    config c = {{chunks}};
    c.seconds = (p->given_statistics ? CUDA_LAUNCH_SECONDS : TRAINING_SECONDS) +
                cuda_memory_seconds(r->machine, passes * norm_elements(p) * float_bytes(dtype));
    if (!p->given_statistics)
        c.shared_bytes = statistics_bytes(g) +
                         g.images * g.slices.size * g.channels.size * (int64_t)sizeof *g.partial;
    offer(to, &c);
}

template <typename T, int N>
ops_status find_statistics(const launch *l, const norm_job &n, channel_grid &g) {
    g.statistics = (float2 *)l->shared;
    g.partial = (moments *)((char *)l->shared + statistics_bytes(g));
    int64_t slices = g.images * g.slices.size;
    int64_t blocks =
        g.nhwc ? slices * g.tiles.size : ceil_div(slices * g.channels.size, THREADS / WARP);
    TRY(launch_kernel(l, g.nhwc ? measure_nhwc<T, N> : measure_nchw<T, N>,
                      early_grid(blocks, THREADS), (const T *)n.data[NORM_X], g));
    int64_t parts = n.kind == OPS_KIND_BATCHNORM ? slices : g.slices.size;
    g.merging = shape_team(l->machine, min64(parts * g.group_size.size, MERGING_THREADS), false);
    return launch_kernel(l, conclude, g.merging.grid_for(n.groups.size), n, g, parts);
}

ops_status run(const launch *l) {
    const norm_problem *p = (const norm_problem *)l->problem;
    return with_access(p->dtype[NORM_X], l->config->knob[0], [&](auto zero, auto width) {
        using T = decltype(zero);
        constexpr int N = decltype(width)::value;
        norm_job n(l);
        channel_grid g = lay_out(l->machine, p, N);
        if (!n.given_statistics)
            TRY((find_statistics<T, N>(l, n, g)));
        int64_t blocks =
            g.nhwc ? g.images * g.pixel_blocks.size * g.tiles.size
                   : ceil_div(g.images * g.channels.size * g.plane_runs.size, RUNS * THREADS);
        return launch_kernel(l, g.nhwc ? normalize_nhwc<T, N> : normalize_nchw<T, N>,
                             early_grid(blocks, THREADS), n, g);
    });
}

} // namespace

const solver norm_cuda_channels = {"norm.cuda_channels", refuse, propose, run};
