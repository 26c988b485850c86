/* pool.cuda: a thread pools several channels of one window, so that they share the work of finding
 * it. Channels-last, they are one 16-byte chunk and neighbouring threads take the next chunks; in
 * any other layout they are four planes and neighbouring threads take the next windows.
 *
 * A small window is read as 3x3 tiles of independent loads. A large one is shared by a team. */
#include "cuda/epilogue.cuh"
#include "cuda/team.cuh"

extern "C" {
#include "pool/pool.h"
}

namespace {

constexpr int THREADS = 128, PLANES = 4, TILE = 3;
constexpr int TEAM_WINDOW = 64;  /* a window with more elements gets a team... */
constexpr int MEMBER_SHARE = 16; /* ...with one member for so many of them */

enum method { AVERAGE, MAXIMUM, INDEXED_MAXIMUM };

struct pool_job {
    pool_problem p;
    const void *x;
    void *y, *indices;
    radix channel_runs, outs[AXES], dilations[AXES];
    team_shape team;
    bool channels_last;
};

/* Like window_of(), in the arithmetic that a GPU is quick at. */
struct span {
    int first, count, padded_count;

    span() = default;
    DEVICE span(const pool_job &job, int axis, int out) {
        const pool_axis &a = job.p.axis[axis];
        if (a.adaptive) {
            first = (int)job.outs[axis].quotient(out * a.in);
            count = padded_count =
                (int)job.outs[axis].quotient((out + 1) * a.in + a.out - 1) - first;
            return;
        }
        const divisor &dilation = job.dilations[axis].fast;
        const int start = out * (int)a.stride - (int)a.pad_before;
        if (a.dilation == 1) {
            first = max(start, 0), count = min(start + (int)a.taps, (int)a.in) - first;
            padded_count = min((int)a.taps, (int)(a.in + a.pad_after) - start);
            return;
        }
        auto taps_before = [&](int end) {
            return min((int)dilation.quotient(max(end - start, 0) + dilation.value - 1),
                       (int)a.taps);
        };
        first = start + taps_before(0) * (int)a.dilation;
        count = taps_before((int)a.in) - taps_before(0);
        padded_count = taps_before((int)(a.in + a.pad_after));
    }
};

struct window {
    int64_t image, channel;
    int out[AXES];
    span spans[AXES];

    DEVICE window(const pool_job &job, int64_t position, int run) : image(position) {
        if (job.channels_last)
            channel = job.channel_runs.peel(image) * run;
        UNROLLED_FOR (i, AXES) {
            out[WIDTH - i] = (int)job.outs[WIDTH - i].peel(image);
            spans[WIDTH - i] = span(job, WIDTH - i, out[WIDTH - i]);
        }
        if (!job.channels_last)
            channel = job.channel_runs.peel(image) * run;
    }

    DEVICE int64_t offset(const image_strides &s, int d, int h, int w) const {
        return image * s.image + channel * s.channel + d * s.axis[DEPTH] + h * s.axis[HEIGHT] +
               w * s.axis[WIDTH];
    }

    DEVICE int64_t tap_offset(const pool_problem &p, const image_strides &s, int d, int h,
                              int w) const {
        return offset(s, spans[DEPTH].first + d * (int)p.axis[DEPTH].dilation,
                      spans[HEIGHT].first + h * (int)p.axis[HEIGHT].dilation,
                      spans[WIDTH].first + w * (int)p.axis[WIDTH].dilation);
    }
};

/* What is known of one channel's window. Taps count in row-major order. */
template <method METHOD>
struct tally {
    float value;

    DEVICE static tally of(float x, int64_t) {
        return {x};
    }
    DEVICE static tally none() {
        return {METHOD == AVERAGE ? 0 : -INFINITY};
    }
    DEVICE tally operator+(tally other) const {
        if (METHOD == AVERAGE)
            return {value + other.value};
        asm("max.NaN.f32 %0, %0, %1;" : "+f"(other.value) : "f"(value));
        return other;
    }
};

template <>
struct tally<INDEXED_MAXIMUM> {
    float value;
    int64_t tap;

    DEVICE static tally of(float x, int64_t at) {
        return {x, at};
    }
    DEVICE static tally none() {
        return {-INFINITY, INT64_MAX};
    }
    DEVICE tally operator+(tally other) const {
        bool tie = value == other.value || (isnan(value) && isnan(other.value));
        return (tie ? tap < other.tap : value > other.value || isnan(value)) ? *this : other;
    }
};

/* 16-bit elements are compared two at a time, without a conversion. */
template <typename T, int N>
DEVICE void keep_larger(packet<T, N> &kept, const packet<T, N> &other) {
    using pair = std::conditional_t<std::is_same_v<T, half>, half2, __nv_bfloat162>;
    UNROLLED_FOR (i, N / 2)
        ((pair *)kept.at)[i] = __hmax2_nan(((pair *)kept.at)[i], ((const pair *)other.at)[i]);
}

template <typename T, bool CHUNKS, method METHOD>
struct pooler {
    static constexpr int N = CHUNKS ? CHUNK_BYTES / sizeof(T) : PLANES;
    const pool_job &job;
    const window w;
    const int channels; /* that exist, of the N */
    tally<METHOD> tallies[N];

    DEVICE pooler(const pool_job &j, int64_t position)
        : job(j), w(j, position, N),
          channels(w.image >= j.p.batch ? 0
                   : CHUNKS             ? N
                                        : (int)min(j.p.channels - w.channel, (int64_t)N)) {
        UNROLLED_FOR (c, N)
            tallies[c] = tally<METHOD>::none();
    }

    DEVICE packet<T, N> load(bool wanted, const T *from) const {
        packet<T, N> loaded;
        if constexpr (CHUNKS) {
            loaded = load_if<N>(wanted, from);
        } else {
            UNROLLED_FOR (c, N)
                loaded.at[c] = load_if<1>(wanted && c < channels, from + c * job.p.x.channel).at[0];
        }
        return loaded;
    }

    DEVICE void add(bool wanted, const packet<T, N> &loaded, int64_t tap) {
        float x[N];
        load_floats(loaded.at, x);
        UNROLLED_FOR (c, N)
            if (wanted)
                tallies[c] = tallies[c] + tally<METHOD>::of(x[c], tap);
    }

    DEVICE void add_tile(int d, int top, int left) {
        const pool_problem &p = job.p;
        const int rows = w.spans[HEIGHT].count, columns = w.spans[WIDTH].count;
        const T *corner = (const T *)job.x + w.tap_offset(p, p.x, d, top, left);
        const int64_t down = p.axis[HEIGHT].dilation * p.x.axis[HEIGHT];
        const int64_t right = p.axis[WIDTH].dilation * p.x.axis[WIDTH];
        auto has = [&](int i) { return top + i / TILE < rows && left + i % TILE < columns; };
        packet<T, N> loaded[TILE * TILE];
        UNROLLED_FOR (i, TILE * TILE)
            loaded[i] = load(has(i), corner + i / TILE * down + i % TILE * right);
        if constexpr (METHOD == MAXIMUM && sizeof(T) == 2) {
            UNROLLED_FOR (i, TILE * TILE)
                if (i > 0 && has(i))
                    keep_larger(loaded[0], loaded[i]);
            add(true, loaded[0], 0);
        } else {
            UNROLLED_FOR (i, TILE * TILE)
                add(has(i), loaded[i], (d * rows + top + i / TILE) * columns + left + i % TILE);
        }
    }

    DEVICE int64_t tap_offset(const image_strides &s, int64_t tap) const {
        int64_t row = quotient_of(tap, w.spans[WIDTH].count),
                plane = quotient_of(row, w.spans[HEIGHT].count);
        return w.tap_offset(job.p, s, (int)plane, (int)(row - plane * w.spans[HEIGHT].count),
                            (int)(tap - row * w.spans[WIDTH].count));
    }

    DEVICE void store() const {
        const pool_problem &p = job.p;
        float count = 1, y[N];
        UNROLLED_FOR (axis, AXES)
            count *= (float)(p.count_pad ? w.spans[axis].padded_count : w.spans[axis].count);
        UNROLLED_FOR (c, N)
            y[c] = METHOD == AVERAGE ? tallies[c].value / (p.divisor ? (float)p.divisor : count)
                                     : tallies[c].value;
        T *to = (T *)job.y + w.offset(p.y, w.out[DEPTH], w.out[HEIGHT], w.out[WIDTH]);
        if constexpr (CHUNKS)
            store_floats(to, y);
        UNROLLED_FOR (c, N) {
            if (!CHUNKS && c < channels)
                to[c * p.y.channel] = T(y[c]);
            if constexpr (METHOD == INDEXED_MAXIMUM)
                if (c < channels)
                    store_index(c);
        }
    }

    DEVICE void store_index(int c) const {
        const pool_problem &p = job.p;
        int64_t index = tap_offset(p.numbering, tallies[c].tap) + c * p.numbering.channel;
        int64_t at =
            w.offset(p.indices, w.out[DEPTH], w.out[HEIGHT], w.out[WIDTH]) + c * p.indices.channel;
        if (p.index_dtype == OPS_S32)
            ((int32_t *)job.indices)[at] = (int32_t)index;
        else
            ((int64_t *)job.indices)[at] = index;
    }
};

template <typename T, bool CHUNKS, method METHOD>
__global__ __launch_bounds__(THREADS) void pool_alone(const __grid_constant__ pool_job job) {
    pooler<T, CHUNKS, METHOD> p(job, thread_position());
    follow_earlier_kernels();
    if (p.channels == 0)
        return;
#pragma unroll 1
    for (int d = 0; d < p.w.spans[DEPTH].count; d++)
#pragma unroll 1
        for (int top = 0; top < p.w.spans[HEIGHT].count; top += TILE)
#pragma unroll 1
            for (int left = 0; left < p.w.spans[WIDTH].count; left += TILE)
                p.add_tile(d, top, left);
    p.store();
}

template <typename T, bool CHUNKS, method METHOD>
__global__
__launch_bounds__(TEAM_THREADS) void pool_in_teams(const __grid_constant__ pool_job job) {
    team t(job.team);
    pooler<T, CHUNKS, METHOD> p(job, t.index);
    const span *s = p.w.spans;
    const int64_t taps =
        p.channels ? (int64_t)s[DEPTH].count * s[HEIGHT].count * s[WIDTH].count : 0;
    follow_earlier_kernels();
    for (int64_t tap = t.member; tap < taps; tap += t.shape.members())
        p.add(true, p.load(true, (const T *)job.x + p.tap_offset(job.p.x, tap)), tap);
    UNROLLED_FOR (c, p.N)
        p.tallies[c] = t.reduce(p.tallies[c], [](auto a, auto b) { return a + b; });
    if (t.member == 0 && p.channels)
        p.store();
}

bool has_chunks(const request *r, int operand, const image_strides &s) {
    const pool_problem *p = (const pool_problem *)r->problem;
    int64_t steps = p->channels | s.image | s.axis[DEPTH] | s.axis[HEIGHT] | s.axis[WIDTH];
    return s.channel == 1 && r->alignment[operand] >= CHUNK_BYTES &&
           steps % chunk_elements(p->dtype) == 0;
}

void propose(const request *r, offers *to) {
    const pool_problem *p = (const pool_problem *)r->problem;
    double in = 1, out = 1;
    for (const pool_axis &a : p->axis)
        in *= (double)a.in, out *= (double)a.out;
    offer_streaming(r, to, has_chunks(r, POOL_X, p->x) && has_chunks(r, POOL_Y, p->y),
                    (in + out) * (double)(p->batch * p->channels), p->dtype);
}

template <typename T, bool CHUNKS, method METHOD>
ops_status run_as(const launch *l) {
    const pool_problem &p = *(const pool_problem *)l->problem;
    pool_job job = {p, l->data[POOL_X], l->data[POOL_Y], l->data[POOL_INDICES],
                    ceil_div(p.channels, pooler<T, CHUNKS, METHOD>::N)};
    job.channels_last = p.x.channel == 1;
    int64_t windows = p.batch * job.channel_runs.size, taps = 1;
    for (int axis = 0; axis < AXES; axis++) {
        const pool_axis &a = p.axis[axis];
        job.outs[axis] = a.out, job.dilations[axis] = a.dilation;
        windows *= a.out, taps *= min64(a.taps, a.in);
    }
    if (taps <= TEAM_WINDOW)
        return launch_kernel(l, pool_alone<T, CHUNKS, METHOD>,
                             early_grid(ceil_div(windows, THREADS), THREADS), job);
    job.team = shape_team(l->machine, ceil_div(taps, MEMBER_SHARE),
                          job.channels_last && job.channel_runs.size >= WARP / 2);
    return launch_kernel(l, pool_in_teams<T, CHUNKS, METHOD>, job.team.grid_for(windows), job);
}

ops_status run(const launch *l) {
    const pool_problem *p = (const pool_problem *)l->problem;
    return with_access(p->dtype, l->config->knob[0], [&](auto zero, auto width) {
        using T = decltype(zero);
        constexpr bool CHUNKS = decltype(width)::value > 1;
        if (p->mode == OPS_POOL_AVERAGE)
            return run_as<T, CHUNKS, AVERAGE>(l);
        return p->index_dtype ? run_as<T, CHUNKS, INDEXED_MAXIMUM>(l)
                              : run_as<T, CHUNKS, MAXIMUM>(l);
    });
}

ops_status check_types(const void *untyped) {
    const ops_pool_args *args = (const ops_pool_args *)untyped;
    TRY(check_cuda_float(args->x));
    return check_type_like("y", args->y, args->x, false);
}

const solver windows = {"pool.cuda", nullptr, propose, run};
const solver *const solvers[] = {&windows, nullptr};

} // namespace

const solver_list pool_cuda_solvers = {check_types, solvers};
