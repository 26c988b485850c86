/* The engine for groups too narrow for a tile, and for the bias. A thread has one pair of channels
 * and a few taps of one row of the filter, and takes runs of pixels along rows of the image.
 *
 *     block:  `across` pairs of channels  x  THREADS / across lanes, which share the runs
 */
#include "conv/cuda/backward/job.cuh"

constexpr int THREADS = 256, BLOCKS_PER_PROCESSOR = 4, RUN = 8, TAPS = 4;
constexpr int MOST_PAIRS = 64; /* in a group */

enum { KNOB_ACROSS };

struct narrow_grid {
    int across;
    int64_t pairs, runs, split_runs;
    radix by_row_runs, by_tap_blocks, by_tap_rows, by_pair_blocks, by_channels, by_filters;
};

static narrow_grid grid_of(const weights_job &job, int across) {
    const conv_axis &width = job.factor[WINDOWED].axis[WIDTH];
    narrow_grid g = {across, job_sums(&job) / job.taps};
    g.by_row_runs = ceil_div(width.out, RUN), g.by_tap_blocks = ceil_div(width.taps, TAPS);
    g.by_tap_rows = job.taps / width.taps, g.by_pair_blocks = ceil_div(g.pairs, across);
    g.by_channels = job.factor[WINDOWED].channels, g.by_filters = job.factor[PLAIN].channels;
    g.runs = job.pixels ? job.pixels / width.out * g.by_row_runs.size : 0;
    g.split_runs = ceil_div(g.runs, job.splits);
    return g;
}

/* What a thread sums: its channel of each factor, and its first tap. */
template <typename T>
struct share {
    const T *data[FACTORS];
    int64_t tap[AXES];
    int taps;
};

template <typename T, bool OF_BIAS>
DEVICE void add_run(const device_job &job, const narrow_grid &g, const share<T> &mine, int64_t run,
                    float (&sums)[TAPS]) {
    const image_strides &ps = job.factor[PLAIN].strides, &ws = job.factor[WINDOWED].strides;
    const conv_axis &width = job.factor[WINDOWED].axis[WIDTH];
    const T *plain = mine.data[PLAIN], *windowed = mine.data[WINDOWED];
    int64_t first = g.by_row_runs.peel(run) * RUN;
    for (int axis = HEIGHT; axis >= DEPTH; axis--) {
        const conv_axis &a = job.factor[WINDOWED].axis[axis];
        int64_t at = job.by_output[axis].peel(run);
        int64_t met = at * a.stride + mine.tap[axis] * a.dilation - a.pad;
        if ((uint64_t)met >= a.in)
            return;
        plain += at * ps.axis[axis], windowed += met * ws.axis[axis];
    }
    plain += run * ps.image + first * ps.axis[WIDTH], windowed += run * ws.image;
    int length = (int)min(width.out - first, (int64_t)RUN);
    /* Every load happens, of some element that exists: without branches, they all overlap. */
    float values[RUN];
    UNROLLED_FOR (i, RUN)
        values[i] = float(plain[min(i, length - 1) * ps.axis[WIDTH]]);
    UNROLLED_FOR (t, OF_BIAS ? 1 : TAPS) {
        if (t >= mine.taps)
            break;
        int64_t met = first * width.stride + (mine.tap[WIDTH] + t) * width.dilation - width.pad;
        const T *from = windowed + met * ws.axis[WIDTH];
        float sum = 0;
        UNROLLED_FOR (i, RUN) {
            bool inside = i < length && (uint64_t)met < width.in;
            float other = OF_BIAS ? 1 : float(*(inside ? from : windowed));
            sum = inside ? fmaf(values[i], other, sum) : sum;
            met += width.stride, from += width.stride * ws.axis[WIDTH];
        }
        sums[t] += sum;
    }
}

/* Leaves the sum over the lanes in lane 0. */
DEVICE float add_lanes(float sum, int across) {
    __shared__ float of_lanes[THREADS];
    for (int half_way = THREADS / 2; half_way >= across; half_way /= 2) {
        __syncthreads();
        of_lanes[threadIdx.x] = sum;
        __syncthreads();
        sum += threadIdx.x < half_way ? of_lanes[threadIdx.x + half_way] : 0;
    }
    return sum;
}

template <typename T, bool OF_BIAS>
static __global__ void __launch_bounds__(THREADS, BLOCKS_PER_PROCESSOR)
    narrow_sums(const __grid_constant__ device_job job, const __grid_constant__ narrow_grid g) {
    share<T> mine;
    int64_t split = blockIdx.x;
    mine.tap[WIDTH] = g.by_tap_blocks.peel(split) * TAPS;
    mine.tap[DEPTH] = g.by_tap_rows.peel(split);
    mine.tap[HEIGHT] = job.by_taps[HEIGHT].peel(mine.tap[DEPTH]);
    mine.taps = (int)min(job.by_taps[WIDTH].size - mine.tap[WIDTH], (int64_t)TAPS);
    int64_t pair = g.by_pair_blocks.peel(split) * g.across + threadIdx.x % g.across, group = pair;
    int64_t c = g.by_channels.peel(group), f = g.by_filters.peel(group);
    UNROLLED_FOR (i, FACTORS)
        mine.data[i] = (const T *)job.data[i] + (group * job.factor[i].channels + (i ? c : f)) *
                                                    job.factor[i].strides.channel;
    admit_next_kernel();
    await_earlier_kernels();

    float sums[TAPS] = {};
    int lane = threadIdx.x / g.across, lanes = THREADS / g.across;
    int64_t end = pair < g.pairs ? min((split + 1) * g.split_runs, g.runs) : 0;
    for (int64_t run = split * g.split_runs + lane; run < end; run += lanes)
        add_run<T, OF_BIAS>(job, g, mine, run, sums);

    const filter_strides &s = job.to.strides;
    int64_t offset = split * job.to.split_stride + group * s.group + f * s.filter + c * s.channel;
    UNROLLED_FOR (axis, AXES)
        offset += mine.tap[axis] * s.axis[axis];
    UNROLLED_FOR (t, OF_BIAS ? 1 : TAPS) {
        float sum = add_lanes(sums[t], g.across);
        if (lane == 0 && pair < g.pairs && t < mine.taps)
            job.store(offset + t * s.axis[WIDTH], sum);
    }
}

static int64_t count_blocks(const narrow_grid &g) {
    return g.by_pair_blocks.size * g.by_tap_rows.size * g.by_tap_blocks.size;
}

/* Neighbouring threads follow whichever is contiguous: the channels, or the pixels. */
job_tiling narrow_tiling(const machine *m, const weights_job *job) {
    int across = 1;
    while (job->factor[PLAIN].strides.channel == 1 && across < WARP &&
           across < job_sums(job) / job->taps)
        across *= 2;
    narrow_grid g = grid_of(*job, across);
    return {{across},
            count_blocks(g),
            ceil_div(g.runs, THREADS / across),
            (int64_t)m->processors * BLOCKS_PER_PROCESSOR};
}

static const char *refuse(const request *, const weights_job *job) {
    return job->factor[PLAIN].channels * job->factor[WINDOWED].channels > MOST_PAIRS
               ? "a group has more than 64 pairs of an input and an output channel"
               : nullptr;
}

static void propose(const machine *m, const weights_job *job, job_offers *to) {
    job_tiling tiling = narrow_tiling(m, job);
    offer_job_tiling(to, &tiling);
}

static double seconds(const machine *m, const weights_job *job, const job_tiling *t) {
    constexpr double START_SECONDS = 3e-6, STEP_CYCLES = 2000, LEAST_STEP_CYCLES = 2500;
    double crowd = (double)ceil_div(t->blocks * job->splits, m->processors);
    double cycles =
        (double)ceil_div(t->steps, job->splits) * fmax(crowd * STEP_CYCLES, LEAST_STEP_CYCLES);
    return START_SECONDS + hypot(cycles / m->clock, job_memory_seconds(m, job));
}

static ops_status run(const launch *l, const weights_job *job, const int64_t *knob) {
    narrow_grid g = grid_of(*job, (int)knob[KNOB_ACROSS]);
    return with_float_type(job->dtype, [&](auto zero) {
        using T = decltype(zero);
        return launch_kernel(l, job->of_bias ? narrow_sums<T, true> : narrow_sums<T, false>,
                             {count_blocks(g) * job->splits, THREADS, 0, 0, true}, *job, g);
    });
}

const job_engine narrow_job_engine = {refuse, nullptr, true, false, propose, seconds, run};
