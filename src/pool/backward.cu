/* pool_backward.cuda: a thread gathers the gradient of one pixel, for two runs of channels, from
 * the windows over it. A run is a 16-byte chunk, or as many single elements.
 *
 * For a maximum, a first kernel writes the code of each window's winner to the workspace. A pixel's
 * code counts its position as if rows were as long as a window's extent. So even its low byte tells
 * the pixels of all but the largest windows apart. */
#include "cuda/epilogue.cuh"
#include "cuda/gradient.cuh"
#include "pool/spans.cuh"

extern "C" {
#include "core/float_types.h"
#include "pool/backward.h"
}

namespace {

constexpr int THREADS = 128, RUNS = 2;
constexpr int TAPS = 3, WINDOWS = 2; /* along a row, whose loads are under way at once */

struct backward_job : pool_geometry {
    const void *x, *indices, *dy;
    void *dx, *codes;
    image_strides dx_strides, code_strides; /* codes lie in packets, one for each run */
    radix channel_runs, lanes, ins[AXES];
    divisor strides[AXES];
    uint32_t extents[AXES];
    bool channels_last, accumulate;

    template <typename Code>
    DEVICE Code add_digit(Code code, int axis, uint32_t position) const {
        return code * extents[axis] + position;
    }
};

/* A thread's pixel, in a grid of these sizes. */
struct place {
    int64_t image, run;
    int at[AXES];

    DEVICE place(const backward_job &job, const radix &runs, const radix (&sizes)[AXES])
        : image(thread_position()) {
        if (job.channels_last)
            run = runs.peel(image);
        UNROLLED_FOR (i, AXES)
            at[WIDTH - i] = (int)sizes[WIDTH - i].peel(image);
        if (!job.channels_last)
            run = runs.peel(image);
    }

    DEVICE int64_t offset(const image_strides &s, int64_t channel, int d, int h, int w) const {
        return image * s.image + channel * s.channel + d * s.axis[DEPTH] + h * s.axis[HEIGHT] +
               w * s.axis[WIDTH];
    }
    DEVICE int64_t offset(const image_strides &s, int64_t channel) const {
        return offset(s, channel, at[DEPTH], at[HEIGHT], at[WIDTH]);
    }
};

template <typename T>
constexpr int RUN = CHUNK_BYTES / sizeof(T);

template <typename T, bool CHUNKS>
DEVICE packet<T, RUN<T>> load_run(const T *from, int64_t step, int channels) {
    packet<T, RUN<T>> loaded;
    if constexpr (CHUNKS) {
        loaded = load_if<RUN<T>>(channels > 0, from);
    } else {
        UNROLLED_FOR (c, RUN<T>)
            loaded.at[c] = load_if<1>(c < channels, from + c * step).at[0];
    }
    return loaded;
}

template <typename Code>
DEVICE Code first_code(const backward_job &job, const span (&s)[AXES]) {
    Code code = 0;
    UNROLLED_FOR (axis, AXES)
        code = job.add_digit(code, axis, s[axis].first);
    return code;
}

/* Calls visit(d, h, code) for each row of a window, with the code's digits so far. */
template <typename Code, typename Visit>
DEVICE void each_row(const backward_job &job, const span (&s)[AXES], Visit visit) {
#pragma unroll 1
    for (int i = 0, d = s[DEPTH].first; i < s[DEPTH].count;
         i++, d += (int)job.p.axis[DEPTH].dilation)
#pragma unroll 1
        for (int j = 0, h = s[HEIGHT].first; j < s[HEIGHT].count;
             j++, h += (int)job.p.axis[HEIGHT].dilation)
            visit(d, h, job.add_digit(job.add_digit(Code(0), DEPTH, d), HEIGHT, h));
}

template <typename T, bool CHUNKS, typename Code, int N>
DEVICE void find_in_x(const backward_job &job, const place &own, const span (&s)[AXES],
                      int channels, Code (&codes)[N]) {
    const int dilation = (int)job.p.axis[WIDTH].dilation;
    float best[N];
    UNROLLED_FOR (c, N)
        best[c] = -INFINITY, codes[c] = first_code<Code>(job, s);
    each_row<Code>(job, s, [&](int d, int h, Code row_code) {
        const T *row = (const T *)job.x + own.offset(job.p.x, own.run * N, d, h, 0);
#pragma unroll 1
        for (int left = 0; left < s[WIDTH].count; left += TAPS) {
            auto column = [&](int tap) {
                return s[WIDTH].first + (unsigned)(left + tap) * dilation;
            };
            packet<T, N> loaded[TAPS];
            UNROLLED_FOR (tap, TAPS)
                loaded[tap] =
                    load_run<T, CHUNKS>(row + column(tap) * job.p.x.axis[WIDTH], job.p.x.channel,
                                        left + tap < s[WIDTH].count ? channels : 0);
            UNROLLED_FOR (tap, TAPS) {
                if (left + tap >= s[WIDTH].count)
                    break;
                float x[N];
                load_floats(loaded[tap].at, x);
                const Code code = job.add_digit(row_code, WIDTH, column(tap));
                UNROLLED_FOR (c, N)
                    if (!(x[c] <= best[c]) && !isnan(best[c]))
                        best[c] = x[c], codes[c] = code;
            }
        }
    });
}

template <typename Code, int N>
DEVICE void find_in_indices(const backward_job &job, const place &own, const span (&s)[AXES],
                            int channels, Code (&codes)[N]) {
    const pool_problem &p = job.p;
    int64_t index[N];
    UNROLLED_FOR (c, N) {
        const int64_t at = own.offset(p.indices, own.run * N) + c * p.indices.channel;
        index[c] = c >= channels              ? 0
                   : p.index_dtype == OPS_S32 ? ((const int32_t *)job.indices)[at]
                                              : ((const int64_t *)job.indices)[at];
    }
    UNROLLED_FOR (c, N)
        index[c] -= c * p.numbering.channel, codes[c] = first_code<Code>(job, s) - 1;
    each_row<Code>(job, s, [&](int d, int h, Code row_code) {
        const int64_t row = own.offset(p.numbering, own.run * N, d, h, 0);
#pragma unroll 1
        for (int i = 0, w = s[WIDTH].first; i < s[WIDTH].count;
             i++, w += (int)p.axis[WIDTH].dilation) {
            const Code code = job.add_digit(row_code, WIDTH, w);
            UNROLLED_FOR (c, N)
                codes[c] = index[c] == row + w * p.numbering.axis[WIDTH] ? code : codes[c];
        }
    });
}

/* A code as registers hold it. */
template <typename Stored>
using code_of = std::conditional_t<sizeof(Stored) == 1, uint32_t, Stored>;

template <typename T, bool CHUNKS, typename Stored>
__global__ __launch_bounds__(THREADS) void find_winners(const __grid_constant__ backward_job job) {
    constexpr int N = RUN<T>;
    const place own(job, job.channel_runs, job.outs);
    const int channels = CHUNKS ? N : (int)min(job.p.channels - own.run * N, (int64_t)N);
    span s[AXES];
    UNROLLED_FOR (axis, AXES)
        s[axis] = span(job, axis, own.at[axis]);
    follow_earlier_kernels();
    if (own.image >= job.p.batch)
        return;
    code_of<Stored> codes[N];
    if (job.indices)
        find_in_indices(job, own, s, channels, codes);
    else
        find_in_x<T, CHUNKS>(job, own, s, channels, codes);
    packet<Stored, N> stored;
    UNROLLED_FOR (c, N)
        stored.at[c] = (Stored)codes[c];
    ((packet<Stored, N> *)job.codes)[own.offset(job.code_strides, own.run)] = stored;
}

/* Like windows_over(), in the arithmetic that a GPU is quick at. */
struct cover {
    int first, last;

    DEVICE cover(const backward_job &job, int axis, int in) {
        const pool_axis &a = job.p.axis[axis];
        if (a.adaptive) {
            first = (int)job.ins[axis].quotient(in * a.out);
            last = (int)job.ins[axis].quotient((in + 1) * a.out - 1);
            return;
        }
        const int padded = in + (int)a.pad_before, reach = ((int)a.taps - 1) * (int)a.dilation;
        first = job.strides[axis].quotient(max(padded - reach, 0) + (int)a.stride - 1);
        last = min((int)job.strides[axis].quotient(padded), (int)a.out - 1);
    }
};

/* What an axis adds to the divisor of a window's average, or 0 if that steps over the position. */
DEVICE float counted(const backward_job &job, int axis, int out, int in) {
    const span s(job, axis, out);
    uint32_t apart = in - s.first;
    if (job.p.axis[axis].dilation > 1 && job.dilations[axis].fast.peel(apart))
        return 0;
    return job.p.divisor ? 1 : (float)(job.p.count_pad ? s.padded_count : s.count);
}

/* Stored is void for an average. */
template <typename T, bool CHUNKS, typename Stored>
struct gatherer {
    static constexpr int N = RUN<T>;
    static constexpr bool AVERAGE = std::is_void_v<Stored>;
    using codes = packet<std::conditional_t<AVERAGE, uint8_t, Stored>, N>;
    const backward_job &job;
    const place own;
    int channels[RUNS];
    std::remove_extent_t<decltype(codes::at)> code;
    float sums[RUNS][N] = {};

    DEVICE gatherer(const backward_job &j) : job(j), own(j, j.lanes, j.ins) {
        UNROLLED_FOR (r, RUNS)
            channels[r] = (int)min(job.p.channels - run(r) * N, (int64_t)N);
        code_of<decltype(code)> digits = 0;
        UNROLLED_FOR (axis, AXES)
            digits = job.add_digit(digits, axis, own.at[axis]);
        code = digits;
    }

    DEVICE int64_t run(int r) const {
        return own.run + r * job.lanes.size;
    }

    /* For an average, `count` is the divisor but for the width. */
    DEVICE void add_windows(int d, int h, int left, int last, float count) {
        const image_strides &y = job.p.y, &s = job.code_strides;
        const T *dy = (const T *)job.dy + own.offset(y, own.run * N, d, h, left);
        const codes *winners = (const codes *)job.codes + own.offset(s, own.run, d, h, left);
        packet<T, N> loaded[WINDOWS][RUNS];
        codes found[WINDOWS][RUNS] = {};
        UNROLLED_FOR (w, WINDOWS)
            UNROLLED_FOR (r, RUNS) {
                const int wanted = left + w <= last ? channels[r] : 0;
                loaded[w][r] = load_run<T, CHUNKS>(
                    dy + w * y.axis[WIDTH] + r * job.lanes.size * N * y.channel, y.channel, wanted);
                if (!AVERAGE && wanted > 0)
                    found[w][r] = winners[w * s.axis[WIDTH] + r * job.lanes.size * s.channel];
            }
        UNROLLED_FOR (w, WINDOWS) {
            if (AVERAGE && left + w > last)
                break;
            const float divisor =
                AVERAGE ? count * counted(job, WIDTH, left + w, own.at[WIDTH]) : 1;
            const float share = fast_reciprocal(divisor);
            UNROLLED_FOR (r, RUNS) {
                float values[N];
                load_floats(loaded[w][r].at, values);
                UNROLLED_FOR (c, N)
                    if (AVERAGE ? divisor != 0 : found[w][r].at[c] == code)
                        sums[r][c] =
                            AVERAGE ? fmaf(values[c], share, sums[r][c]) : sums[r][c] + values[c];
            }
        }
    }

    DEVICE void store() const {
        UNROLLED_FOR (r, RUNS) {
            T *dx = (T *)job.dx + own.offset(job.dx_strides, run(r) * N);
            if (CHUNKS && channels[r] > 0)
                store_gradient(dx, sums[r], job.accumulate);
            UNROLLED_FOR (c, N)
                if (!CHUNKS && c < channels[r])
                    store_gradient<1>(dx + c * job.dx_strides.channel, {sums[r][c]},
                                      job.accumulate);
        }
    }
};

template <typename T, bool CHUNKS, typename Stored>
__global__
__launch_bounds__(THREADS) void gather_windows(const __grid_constant__ backward_job job) {
    gatherer<T, CHUNKS, Stored> g(job);
    const int *at = g.own.at;
    const cover deep(job, DEPTH, at[DEPTH]), down(job, HEIGHT, at[HEIGHT]),
        along(job, WIDTH, at[WIDTH]);
    follow_earlier_kernels();
    if (g.own.image >= job.p.batch)
        return;
#pragma unroll 1
    for (int d = deep.first; d <= deep.last; d++)
#pragma unroll 1
        for (int h = down.first; h <= down.last; h++) {
            float count = job.p.divisor ? (float)job.p.divisor : 1;
            if (g.AVERAGE)
                count *= counted(job, DEPTH, d, at[DEPTH]) * counted(job, HEIGHT, h, at[HEIGHT]);
#pragma unroll 1
            for (int w = along.first; w <= along.last; w += WINDOWS)
                g.add_windows(d, h, w, along.last, count);
        }
    g.store();
}

int64_t extent_of(const pool_axis &a) {
    return min64((a.taps - 1) * a.dilation + 1, a.in);
}

/* The code before a window's first stands for no winner. */
int code_bytes(const pool_problem &p) {
    int64_t codes = extent_of(p.axis[DEPTH]) * extent_of(p.axis[HEIGHT]) * extent_of(p.axis[WIDTH]);
    return p.mode == OPS_POOL_AVERAGE ? 0 : codes <= UINT8_MAX ? sizeof(uint8_t) : sizeof(uint64_t);
}

void propose(const request *r, offers *to) {
    const pool_backward_problem *b = (const pool_backward_problem *)r->problem;
    const pool_problem &p = b->pool;
    int64_t in = p.batch * p.channels,
            out = p.batch * round_up(p.channels, chunk_elements(p.dtype));
    for (const pool_axis &a : p.axis)
        in *= a.in, out *= a.out;
    config c = {{has_chunks(r, DPOOL_X, p.x) && has_chunks(r, DPOOL_DY, p.y) &&
                 has_chunks(r, DPOOL_DX, b->dx) && code_bytes(p) <= 1}};
    c.shared_bytes = out * code_bytes(p);
    c.seconds = CUDA_LAUNCH_SECONDS +
                cuda_memory_seconds(r->machine, (double)((c.shared_bytes ? 2 * in : in) + out) *
                                                    float_bytes(p.dtype));
    offer(to, &c);
}

backward_job job_of(const launch *l) {
    const pool_backward_problem *b = (const pool_backward_problem *)l->problem;
    const pool_problem &p = b->pool;
    backward_job job = {p,
                        l->data[DPOOL_X],
                        l->data[DPOOL_INDICES],
                        l->data[DPOOL_DY],
                        l->data[DPOOL_DX],
                        l->shared,
                        b->dx};
    job.channel_runs = ceil_div(p.channels, chunk_elements(p.dtype));
    job.lanes = ceil_div(job.channel_runs.size, RUNS);
    job.channels_last = b->dx.channel == 1, job.accumulate = b->accumulate;
    int64_t packets = job.channels_last ? job.channel_runs.size : 1;
    for (int axis = WIDTH; axis >= DEPTH; packets *= p.axis[axis--].out) {
        const pool_axis &a = p.axis[axis];
        job.ins[axis] = a.in, job.strides[axis] = a.stride, job.extents[axis] = extent_of(a);
        job.code_strides.axis[axis] = packets;
    }
    job.code_strides.channel = job.channels_last ? 1 : packets;
    job.code_strides.image = job.channels_last ? packets : packets * job.channel_runs.size;
    return job;
}

template <typename T, bool CHUNKS, typename Stored>
ops_status run_as(const launch *l) {
    const backward_job job = job_of(l);
    const int64_t windows = job.p.batch * job.code_strides.image;
    int64_t pixels = job.p.batch * job.lanes.size;
    for (const radix &in : job.ins)
        pixels *= in.size;
    if constexpr (!std::is_void_v<Stored>)
        TRY(launch_kernel(l, find_winners<T, CHUNKS, Stored>,
                          early_grid(ceil_div(windows, THREADS), THREADS), job));
    return launch_kernel(l, gather_windows<T, CHUNKS, Stored>,
                         early_grid(ceil_div(pixels, THREADS), THREADS), job);
}

ops_status run(const launch *l) {
    const pool_problem &p = ((const pool_backward_problem *)l->problem)->pool;
    return with_access(p.dtype, l->config->knob[0], [&](auto zero, auto width) {
        using T = decltype(zero);
        constexpr bool CHUNKS = decltype(width)::value > 1;
        if (code_bytes(p) > 1)
            return run_as<T, false, uint64_t>(l);
        return code_bytes(p) ? run_as<T, CHUNKS, uint8_t>(l) : run_as<T, CHUNKS, void>(l);
    });
}

const solver windows = {"pool_backward.cuda", nullptr, propose, run};
const solver *const solvers[] = {&windows, nullptr};

} // namespace

const solver_list pool_backward_cuda_solvers = {check_one_float_type, solvers};
