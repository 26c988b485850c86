/* The engine for groups too narrow for a tile, and for the bias. A thread has one pair of channels,
 * or in a channels-last depthwise layer four neighbouring pairs, and a few taps of one row of the
 * filter. It takes runs of pixels along rows of the image.
 *
 *     block:  `across` shares of the pairs  x  `lanes`, which take the runs in turn
 */
#include "conv/cuda/backward/job.cuh"

constexpr int THREADS = 256, RUN = 8, TAPS = 3;
constexpr int MOST_PAIRS = 64; /* in a group */

/* Where the windowed factor comes from: nowhere; a load for each product; or with a stride and a
 * dilation of 1, one load for all the taps. */
enum form { OF_BIAS, OF_ANY_FILTER, OF_SLIDING_FILTER };

template <int PAIRS>
constexpr int BLOCKS_PER_PROCESSOR = PAIRS == 1 ? 4 : 2;

struct narrow_grid {
    int pairs, across, lanes; /* `pairs` of one thread */
    int64_t shares, runs, split_runs;
    radix by_row_runs, by_tap_blocks, by_tap_rows, by_share_blocks, by_channels, by_filters;
};

static bool takes_quads(const weights_job &job) {
    bool depthwise = job.factor[PLAIN].channels * job.factor[WINDOWED].channels == 1;
    return (job.of_bias || depthwise) && job.groups * job.factor[PLAIN].channels % QUAD == 0 &&
           has_aligned_pixels(&job, PLAIN) && has_aligned_pixels(&job, WINDOWED);
}

/* Neighbouring threads follow whichever is contiguous: the channels, or the pixels. */
static narrow_grid grid_of(const weights_job &job) {
    const conv_axis &width = job.factor[WINDOWED].axis[WIDTH];
    narrow_grid g = {takes_quads(job) ? QUAD : 1};
    g.shares = job_sums(&job) / job.taps / g.pairs;
    g.by_share_blocks = ceil_div(g.shares, job.factor[PLAIN].strides.channel == 1 ? WARP : 1);
    g.across = ceil_div(g.shares, g.by_share_blocks.size), g.lanes = THREADS / g.across;
    g.by_row_runs = ceil_div(width.out, RUN), g.by_tap_blocks = ceil_div(width.taps, TAPS);
    g.by_tap_rows = job.taps / width.taps;
    g.by_channels = job.factor[WINDOWED].channels, g.by_filters = job.factor[PLAIN].channels;
    g.runs = job.pixels ? job.pixels / width.out * g.by_row_runs.size : 0;
    g.split_runs = ceil_div(g.runs, job.splits);
    return g;
}

/* What a thread sums. Every load happens, of some element that exists: without branches, they all
 * overlap. */
template <typename T, int PAIRS, form FORM>
struct share {
    static constexpr int OWN_TAPS = FORM == OF_BIAS ? 1 : TAPS;

    const T *data[FACTORS]; /* at its first channels */
    int64_t tap[AXES];      /* its first */
    float sums[OWN_TAPS][PAIRS];

    /* Calls `use` with each of COUNT pixels, `step` apart in a row, or with zeros for padding. */
    template <int COUNT, typename F>
    DEVICE static void each_pixel(const gradient_factor &f, const T *row, int64_t first,
                                  int64_t step, F use) {
        const T *from = row + first * f.strides.axis[WIDTH];
        UNROLLED_FOR (i, COUNT) {
            bool inside = (uint64_t)first < f.axis[WIDTH].in;
            float pixel[PAIRS];
            load_floats(inside ? from : row, pixel);
            UNROLLED_FOR (c, PAIRS)
                use(i, c, inside ? pixel[c] : 0);
            first += step, from += step * f.strides.axis[WIDTH];
        }
    }

    DEVICE void add_pixels(const device_job &job, const T *const (&rows)[FACTORS], int64_t first) {
        const gradient_factor &f = job.factor[WINDOWED];
        const conv_axis &width = f.axis[WIDTH];
        int length = (int)min(width.out - first, (int64_t)RUN);
        float plain[RUN][PAIRS], own[OWN_TAPS][PAIRS] = {};
        each_pixel<RUN>(job.factor[PLAIN], rows[PLAIN], first, 1,
                        [&](int i, int c, float value) { plain[i][c] = value; });
        auto add = [&](int t, int i, int c, float value) {
            if (i >= 0 && i < RUN && i < length)
                own[t][c] = fmaf(plain[i][c], value, own[t][c]);
        };
        int64_t met = first * width.stride + tap[WIDTH] * width.dilation - width.pad;
        if constexpr (FORM == OF_BIAS) {
            UNROLLED_FOR (i, RUN * PAIRS)
                add(0, i / PAIRS, i % PAIRS, 1);
        } else if constexpr (FORM == OF_SLIDING_FILTER) {
            each_pixel<RUN + TAPS - 1>(f, rows[WINDOWED], met, 1, [&](int i, int c, float value) {
                UNROLLED_FOR (t, TAPS)
                    add(t, i - t, c, value);
            });
        } else {
            UNROLLED_FOR (t, TAPS)
                if (tap[WIDTH] + t < width.taps)
                    each_pixel<RUN>(f, rows[WINDOWED], met + t * width.dilation, width.stride,
                                    [&](int i, int c, float value) { add(t, i, c, value); });
        }
        UNROLLED_FOR (i, OWN_TAPS * PAIRS)
            sums[i / PAIRS][i % PAIRS] += own[i / PAIRS][i % PAIRS];
    }

    DEVICE void add_run(const device_job &job, const narrow_grid &g, int64_t run) {
        const image_strides &ps = job.factor[PLAIN].strides, &ws = job.factor[WINDOWED].strides;
        const T *plain = data[PLAIN], *windowed = data[WINDOWED];
        int64_t first = g.by_row_runs.peel(run) * RUN;
        for (int axis = HEIGHT; axis >= DEPTH; axis--) {
            const conv_axis &a = job.factor[WINDOWED].axis[axis];
            int64_t at = job.by_output[axis].peel(run);
            int64_t met = at * a.stride + tap[axis] * a.dilation - a.pad;
            if ((uint64_t)met >= a.in)
                return;
            plain += at * ps.axis[axis], windowed += met * ws.axis[axis];
        }
        add_pixels(job, {plain + run * ps.image, windowed + run * ws.image}, first);
    }
};

/* Leaves the sums over the lanes in lane 0's column of `table`. */
template <int COUNT>
DEVICE void add_lanes(const narrow_grid &g, int lane, float (&table)[COUNT][THREADS]) {
    for (int lanes = g.lanes, kept; lanes > 1; lanes = kept) {
        kept = (lanes + 1) / 2;
        __syncthreads();
        if (lane + kept < lanes)
            UNROLLED_FOR (i, COUNT)
                table[i][threadIdx.x] += table[i][threadIdx.x + kept * g.across];
    }
}

template <typename T, int PAIRS, form FORM>
static __global__ void __launch_bounds__(THREADS, BLOCKS_PER_PROCESSOR<PAIRS>)
    narrow_sums(const __grid_constant__ device_job job, const __grid_constant__ narrow_grid g) {
    share<T, PAIRS, FORM> mine = {};
    int64_t split = blockIdx.x;
    mine.tap[WIDTH] = g.by_tap_blocks.peel(split) * TAPS;
    mine.tap[DEPTH] = g.by_tap_rows.peel(split);
    mine.tap[HEIGHT] = job.by_taps[HEIGHT].peel(mine.tap[DEPTH]);
    int64_t index = g.by_share_blocks.peel(split) * g.across + threadIdx.x % g.across;
    int64_t group = index * PAIRS, c = g.by_channels.peel(group), f = g.by_filters.peel(group);
    UNROLLED_FOR (i, FACTORS)
        mine.data[i] = (const T *)job.data[i] + (group * job.factor[i].channels + (i ? c : f)) *
                                                    job.factor[i].strides.channel;
    admit_next_kernel();
    await_earlier_kernels();

    int lane = threadIdx.x / g.across;
    bool works = index < g.shares && lane < g.lanes;
    int64_t end = works ? min((split + 1) * g.split_runs, g.runs) : 0;
    for (int64_t run = split * g.split_runs + lane; run < end; run += g.lanes)
        mine.add_run(job, g, run);

    __shared__ float table[mine.OWN_TAPS * PAIRS][THREADS];
    UNROLLED_FOR (i, mine.OWN_TAPS * PAIRS)
        table[i][threadIdx.x] = mine.sums[i / PAIRS][i % PAIRS];
    add_lanes(g, lane, table);
    const filter_strides &s = job.to.strides;
    int64_t offset = split * job.to.split_stride + group * s.group + f * s.filter + c * s.channel;
    UNROLLED_FOR (axis, AXES)
        offset += mine.tap[axis] * s.axis[axis];
    int taps = (int)min(job.by_taps[WIDTH].size - mine.tap[WIDTH], (int64_t)mine.OWN_TAPS);
#pragma unroll 1
    for (int i = 0; works && lane == 0 && i < taps * PAIRS; i++)
        job.store(offset + i / PAIRS * s.axis[WIDTH] + i % PAIRS * s.filter, table[i][threadIdx.x]);
}

static int64_t count_blocks(const narrow_grid &g) {
    return g.by_share_blocks.size * g.by_tap_rows.size * g.by_tap_blocks.size;
}

static form form_of(const weights_job *job) {
    const conv_axis &width = job->factor[WINDOWED].axis[WIDTH];
    return job->of_bias                               ? OF_BIAS
           : width.stride == 1 && width.dilation == 1 ? OF_SLIDING_FILTER
                                                      : OF_ANY_FILTER;
}

job_tiling narrow_tiling(const machine *m, const weights_job *job) {
    narrow_grid g = grid_of(*job);
    int64_t each = g.pairs == 1 ? BLOCKS_PER_PROCESSOR<1> : BLOCKS_PER_PROCESSOR<QUAD>;
    return {{}, count_blocks(g), ceil_div(g.runs, g.lanes), each * m->processors};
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
    constexpr double START_SECONDS = 3e-6, LEAST_STEP_CYCLES = 4000;
    constexpr double SLIDING_STEP_CYCLES = 1300, STEP_CYCLES = 2000;
    double crowd = (double)ceil_div(t->blocks * job->splits, m->processors);
    double step = crowd * (form_of(job) == OF_ANY_FILTER ? STEP_CYCLES : SLIDING_STEP_CYCLES);
    double cycles = (double)ceil_div(t->steps, job->splits) * fmax(step, LEAST_STEP_CYCLES);
    return START_SECONDS + hypot(cycles / m->clock, job_memory_seconds(m, job));
}

template <typename T, int PAIRS>
static auto kernel_of(form kind) {
    return kind == OF_BIAS         ? narrow_sums<T, PAIRS, OF_BIAS>
           : kind == OF_ANY_FILTER ? narrow_sums<T, PAIRS, OF_ANY_FILTER>
                                   : narrow_sums<T, PAIRS, OF_SLIDING_FILTER>;
}

static ops_status run(const launch *l, const weights_job *job, const int64_t *) {
    narrow_grid g = grid_of(*job);
    return with_float_type(job->dtype, [&](auto zero) {
        using T = decltype(zero);
        auto kernel =
            g.pairs == 1 ? kernel_of<T, 1>(form_of(job)) : kernel_of<T, QUAD>(form_of(job));
        return launch_kernel(l, kernel, {count_blocks(g) * job->splits, THREADS, 0, 0, true}, *job,
                             g);
    });
}

const job_engine narrow_job_engine = {refuse, nullptr, true, false, propose, seconds, run};
