/* pool_backward.cuda: a thread gathers the gradient of a patch of 2x2 pixels, for a run of
 * channels, from the windows over it. With a stride of 2, those of the usual kernels are one batch
 * of 2x2. */
#include "cuda/epilogue.cuh"
#include "cuda/gradient.cuh"
#include "pool/backward.cuh"

extern "C" {
#include "core/float_types.h"
}

namespace {

enum { KNOB_CHUNKS, KNOB_HALVING };

constexpr int SIDE = 2, SQUARE = SIDE * SIDE; /* of a patch, and of a batch of windows */
constexpr int BLOCKS_PER_PROCESSOR = 10;
constexpr double GATHER_SLOWDOWN = 1.2; /* from finding the windows over a patch */

/* Like windows_over(), in the arithmetic that a GPU is quick at. */
struct cover {
    int first, last;

    cover() = default;
    DEVICE cover(const dpool_job &job, int axis, int in) {
        const pool_axis &a = job.p.axis[axis];
        if (a.adaptive) {
            first = (int)job.ins[axis].quotient(in * a.out);
            last = (int)min(job.ins[axis].quotient((in + 1) * a.out - 1), a.out - 1);
            return;
        }
        const int padded = in + (int)a.pad_before, reach = ((int)a.taps - 1) * (int)a.dilation;
        first = job.strides[axis].quotient(max(padded - reach, 0) + (int)a.stride - 1);
        last = min((int)job.strides[axis].quotient(padded), (int)a.out - 1);
    }
    DEVICE bool has(int out) const {
        return out >= first && out <= last;
    }
};

/* Whether a window that covers a position has a tap there. */
DEVICE bool has_tap(const dpool_job &job, int axis, int out, int in) {
    const pool_axis &a = job.p.axis[axis];
    uint32_t apart = in + (int)a.pad_before - out * (int)a.stride;
    return a.dilation == 1 || job.dilations[axis].fast.peel(apart) == 0;
}

/* What an axis adds to the divisor of a window's average. */
DEVICE float counted(const dpool_job &job, int axis, int out) {
    const span s(job, axis, out);
    return job.p.divisor ? 1 : (float)(job.p.count_pad ? s.padded_count : s.count);
}

template <typename T, bool CHUNKS, typename Stored, bool AVERAGE>
struct patch {
    static constexpr int N = RUN<T>;
    using codes = packed_codes<T, Stored>;
    const dpool_job &job;
    const place own;
    const int channels, top, left;
    cover down[SIDE], along[SIDE];
    float sums[SQUARE][N] = {};

    DEVICE patch(const dpool_job &j)
        : job(j), own(j.threads),
          channels(CHUNKS ? N : (int)min(j.p.channels - own.run * N, (int64_t)N)),
          top(own.at[HEIGHT] * SIDE), left(own.at[WIDTH] * SIDE) {
        UNROLLED_FOR (i, SIDE)
            down[i] = cover(job, HEIGHT, top + i), along[i] = cover(job, WIDTH, left + i);
    }

    DEVICE void add_window(int h, int w, const packet<T, N> &loaded, const codes &winners,
                           float share) {
        float dy[N];
        load_floats(loaded.at, dy);
        UNROLLED_FOR (i, SQUARE) {
            const int row = top + i / SIDE, column = left + i % SIDE;
            if (!down[i / SIDE].has(h) || !along[i % SIDE].has(w) ||
                (AVERAGE && !(has_tap(job, HEIGHT, h, row) && has_tap(job, WIDTH, w, column))))
                continue;
            const Stored code = (Stored)job.code_at<code_of<Stored>>(own.at[DEPTH], row, column);
            UNROLLED_FOR (c, N)
                if (AVERAGE || is_winner(winners, c, code))
                    sums[i][c] = AVERAGE ? fmaf(dy[c], share, sums[i][c]) : sums[i][c] + dy[c];
        }
    }

    /* For an average, `count` is the divisor but for the height and the width. */
    DEVICE void add_batch(int d, int h, int w, float count) {
        const image_strides &y = job.p.y, &s = job.code_strides;
        const T *dy = (const T *)job.dy + own.offset(y, own.run * N, d, h, w);
        const codes *winners = (const codes *)job.codes + own.offset(s, own.run, d, h, w);
        auto has = [&](int i) {
            return h + i / SIDE <= down[SIDE - 1].last && w + i % SIDE <= along[SIDE - 1].last;
        };
        packet<T, N> loaded[SQUARE];
        codes found[SQUARE] = {};
        UNROLLED_FOR (i, SQUARE) {
            loaded[i] =
                load_run<T, CHUNKS>(dy + i / SIDE * y.axis[HEIGHT] + i % SIDE * y.axis[WIDTH],
                                    y.channel, has(i) ? channels : 0);
            if (!AVERAGE && has(i))
                found[i] = winners[i / SIDE * s.axis[HEIGHT] + i % SIDE * s.axis[WIDTH]];
        }
        UNROLLED_FOR (i, SQUARE) {
            const int row = h + i / SIDE, column = w + i % SIDE;
            if (has(i))
                add_window(row, column, loaded[i], found[i],
                           AVERAGE ? fast_reciprocal(count * counted(job, HEIGHT, row) *
                                                     counted(job, WIDTH, column))
                                   : 1);
        }
    }

    DEVICE void store() const {
        const image_strides &s = job.dx_strides;
        T *corner = (T *)job.dx + own.offset(s, own.run * N, own.at[DEPTH], top, left);
        UNROLLED_FOR (i, SQUARE) {
            T *dx = corner + i / SIDE * s.axis[HEIGHT] + i % SIDE * s.axis[WIDTH];
            if (top + i / SIDE >= (int)job.p.axis[HEIGHT].in ||
                left + i % SIDE >= (int)job.p.axis[WIDTH].in)
                continue;
            if (CHUNKS)
                store_gradient(dx, sums[i], job.accumulate);
            UNROLLED_FOR (c, N)
                if (!CHUNKS && c < channels)
                    store_gradient<1>(dx + c * s.channel, {sums[i][c]}, job.accumulate);
        }
    }
};

template <typename T, bool CHUNKS, typename Stored, bool AVERAGE>
__global__ __launch_bounds__(POOL_THREADS, CHUNKS ? BLOCKS_PER_PROCESSOR : 8) void gather_windows(
    const __grid_constant__ dpool_job job) {
    patch<T, CHUNKS, Stored, AVERAGE> p(job);
    const cover deep(job, DEPTH, p.own.at[DEPTH]);
    follow_earlier_kernels();
    if (!p.own.exists)
        return;
#pragma unroll 1
    for (int d = deep.first; d <= deep.last; d++) {
        if (AVERAGE && !has_tap(job, DEPTH, d, p.own.at[DEPTH]))
            continue;
        const float count = job.p.divisor ? (float)job.p.divisor : counted(job, DEPTH, d);
#pragma unroll 1
        for (int h = p.down[0].first; h <= p.down[SIDE - 1].last; h += SIDE)
#pragma unroll 1
            for (int w = p.along[0].first; w <= p.along[SIDE - 1].last; w += SIDE)
                p.add_batch(d, h, w, count);
    }
    p.store();
}

void propose(const request *r, offers *to) {
    const pool_backward_problem *b = (const pool_backward_problem *)r->problem;
    const pool_problem &p = b->pool;
    int64_t in = p.batch * p.channels,
            out = p.batch * round_up(p.channels, chunk_elements(p.dtype));
    for (const pool_axis &a : p.axis)
        in *= a.in, out *= a.out;
    const bool chunks = has_chunks(r, DPOOL_X, p.x) && has_chunks(r, DPOOL_DY, p.y) &&
                        has_chunks(r, DPOOL_DX, b->dx);
    const double bytes =
        (double)((p.mode == OPS_POOL_MAX ? 2 * in : in) + out) * float_bytes(p.dtype);
    for (int halving = 0; halving <= (chunks && is_halving(p)); halving++) {
        config c = {{chunks, halving}};
        c.shared_bytes = out * code_bytes(p);
        c.seconds = CUDA_LAUNCH_SECONDS +
                    cuda_memory_seconds(r->machine, bytes) * (halving  ? 1
                                                              : chunks ? GATHER_SLOWDOWN
                                                                       : ELEMENT_SLOWDOWN);
        offer(to, &c);
    }
}

dpool_job job_of(const launch *l, int64_t runs, bool channels_last) {
    const pool_backward_problem *b = (const pool_backward_problem *)l->problem;
    const pool_problem &p = b->pool;
    dpool_job job = {p,
                     l->data[DPOOL_X],
                     l->data[DPOOL_INDICES],
                     l->data[DPOOL_DY],
                     l->data[DPOOL_DX],
                     l->shared,
                     b->dx};
    job.accumulate = b->accumulate;
    job.code_strides.channel = channels_last ? 1 : p.axis[WIDTH].out;
    int64_t packets = runs;
    for (int axis = WIDTH; axis >= DEPTH; packets *= p.axis[axis--].out) {
        const pool_axis &a = p.axis[axis];
        job.ins[axis] = a.in, job.strides[axis] = a.stride,
        job.extents[axis] = (uint32_t)extent_of(&a);
        job.code_strides.axis[axis] = axis == WIDTH && !channels_last ? 1 : packets;
    }
    job.code_strides.image = packets;
    return job;
}

ops_status run(const launch *l) {
    const pool_backward_problem *b = (const pool_backward_problem *)l->problem;
    const pool_problem &p = b->pool;
    const pool_axis *a = p.axis;
    const int64_t runs = ceil_div(p.channels, chunk_elements(p.dtype));
    const bool channels_last = b->dx.channel == 1;
    dpool_job job = job_of(l, runs, channels_last);
    job.threads = {p.batch, a[DEPTH].out, a[HEIGHT].out, a[WIDTH].out, runs, channels_last};
    if (p.mode == OPS_POOL_MAX)
        TRY(write_codes(l, job));
    if (l->config->knob[KNOB_HALVING])
        return gather_halving(l, job);
    job.threads = {p.batch, a[DEPTH].in,  ceil_div(a[HEIGHT].in, SIDE), ceil_div(a[WIDTH].in, SIDE),
                   runs,    channels_last};
    return with_codes(l, [&](auto zero, auto chunks, auto code) {
        using T = decltype(zero);
        constexpr bool CHUNKS = decltype(chunks)::value;
        return launch_kernel(l,
                             p.mode == OPS_POOL_MAX
                                 ? gather_windows<T, CHUNKS, decltype(code), false>
                                 : gather_windows<T, CHUNKS, uint8_t, true>,
                             early_grid(job.threads.blocks, POOL_THREADS), job);
    });
}

const solver windows = {"pool_backward.cuda", nullptr, propose, run};
const solver *const solvers[] = {&windows, &dpool_cuda_bands, &dpool_cuda_global, nullptr};

} // namespace

const solver_list pool_backward_cuda_solvers = {check_one_float_type, solvers};
