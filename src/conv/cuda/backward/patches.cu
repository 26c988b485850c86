/* The engine for a 2-D filter over a few channels, such as a network's first layer, in the 16-bit
 * types. A step is ROWS x WIDE pixels of the plain factor, and the patch of the windowed one behind
 * them. The patch's pixels are padded so that every window starts at 16 bytes; the tensor cores
 * then read a row of the filter, for 16 neighbouring windows, straight from it:
 *
 *     stride 2, three channels:   | r g b 0  r g b 0 | r g b 0  r g b 0 | r g b 0 ...
 *                                 window 0           window 1           window 2
 *
 * A block has 64 filters, and a warp all of those by four fragments of 8 columns: 64 sums. */
#include "conv/cuda/backward/job.cuh"

constexpr int WARPS = 8, THREADS = WARPS * WARP, BLOCKS_PER_PROCESSOR = 2;
constexpr int ROWS = 8, WIDE = 16, FILTERS = 64, STRIPS = FILTERS / 16, FRAGMENTS = 4;
constexpr int COUNT = ACCESS_BYTES / 2, PITCH = FILTERS + COUNT;
constexpr int MOST_CHANNELS = 4, MOST_TAPS = 16, MOST_STRIDE = 4, MOST_SIZE = 1 << 24;
constexpr int LOADS_IN_FLIGHT = 4;

/* Shared memory holds the plain pixels, one access of zeros, and the patch. */
constexpr int ZEROS_AT = ROWS * WIDE * PITCH, PATCH_AT = ZEROS_AT + COUNT;

struct patch_grid {
    int pixel;         /* elements */
    int width, height; /* of the patch, in pixels */
    int fragments;     /* of the whole filter */
    int64_t steps, split_steps;
    divisor by_width, by_row_fragments;
    radix by_across, by_down, by_filter_blocks;
};

static patch_grid grid_of(const weights_job *job) {
    const conv_axis &v = job->factor[WINDOWED].axis[HEIGHT], &h = job->factor[WINDOWED].axis[WIDTH];
    patch_grid g = {h.stride % 2 ? COUNT : COUNT / 2};
    g.width = round_up((WIDE - 1) * h.stride + h.taps, 2),
    g.height = (ROWS - 1) * v.stride + v.taps;
    g.by_width = g.width, g.by_row_fragments = ceil_div(h.taps * g.pixel, COUNT);
    g.fragments = v.taps * g.by_row_fragments.value;
    g.by_across = ceil_div(h.out, WIDE), g.by_down = ceil_div(v.out, ROWS);
    g.by_filter_blocks = ceil_div(job->factor[PLAIN].channels, FILTERS);
    g.steps = job->batch * g.by_down.size * g.by_across.size;
    g.split_steps = ceil_div(g.steps, job->splits);
    return g;
}

/* A step's image and first output, and how many of its rows and columns exist. */
struct step_origin {
    int64_t image;
    int top, left, rows, cols;
};

DEVICE step_origin locate_step(const device_job &job, const patch_grid &g, int64_t step) {
    int left = (int)g.by_across.peel(step) * WIDE, top = (int)g.by_down.peel(step) * ROWS;
    return {step, top, left, min((int)job.by_output[HEIGHT].size - top, ROWS),
            min((int)job.by_output[WIDTH].size - left, WIDE)};
}

DEVICE void load_plain(const device_job &job, const step_origin &at, int64_t first_filter,
                       uint16_t *to) {
    constexpr int ACROSS = FILTERS / COUNT;
    const gradient_factor &f = job.factor[PLAIN];
    int filter = threadIdx.x % ACROSS * COUNT;
    int count = (int)max(min(f.channels - first_filter - filter, (int64_t)COUNT), (int64_t)0);
    const uint16_t *from =
        (const uint16_t *)job.data[PLAIN] + at.image * f.strides.image + first_filter + filter;
    UNROLLED_FOR (i, ROWS * WIDE * ACROSS / THREADS) {
        int pixel = (i * THREADS + threadIdx.x) / ACROSS, row = pixel / WIDE, col = pixel % WIDE;
        copy_async(shared_address(to + pixel * PITCH + filter),
                   from + (at.top + row) * f.strides.axis[HEIGHT] +
                       (at.left + col) * f.strides.axis[WIDTH],
                   row < at.rows && col < at.cols ? 2 * count : 0);
    }
    commit_copies();
}

/* Columns are summed apart, so what lies in a pixel's padding never reaches a sum that is kept. */
DEVICE void load_patch(const device_job &job, const patch_grid &g, const step_origin &at,
                       uint16_t *patch) {
    const gradient_factor &f = job.factor[WINDOWED];
    const conv_axis &v = f.axis[HEIGHT], &h = f.axis[WIDTH];
    const uint16_t *image = (const uint16_t *)job.data[WINDOWED] + at.image * f.strides.image;
    int top = at.top * (int)v.stride - (int)v.pad, left = at.left * (int)h.stride - (int)h.pad;
    for (int first = threadIdx.x; first < g.width * g.height; first += LOADS_IN_FLIGHT * THREADS) {
        packet<uint16_t, MOST_CHANNELS> pixels[LOADS_IN_FLIGHT];
        UNROLLED_FOR (i, LOADS_IN_FLIGHT) {
            uint32_t row = first + i * THREADS, col = g.by_width.peel(row);
            int y = top + (int)row, x = left + (int)col;
            bool inside = row < g.height && is_below(y, (int)v.in) && is_below(x, (int)h.in);
            const uint16_t *from =
                image + (inside ? y * f.strides.axis[HEIGHT] + x * f.strides.axis[WIDTH] : 0);
            UNROLLED_FOR (c, MOST_CHANNELS) { /* without a branch, the loads overlap */
                uint16_t value = from[min(c, (int)f.channels - 1) * f.strides.channel];
                pixels[i].at[c] = inside ? value : 0;
            }
        }
        UNROLLED_FOR (i, LOADS_IN_FLIGHT)
            if (first + i * THREADS < g.width * g.height)
                *(packet<uint16_t, MOST_CHANNELS> *)(patch + (first + i * THREADS) * g.pixel) =
                    pixels[i];
    }
}

using warp_sums = float[STRIPS][FRAGMENTS][4];

template <typename T>
DEVICE void multiply(const device_job &job, const patch_grid &g, const step_origin &at,
                     const uint16_t *memory, warp_sums &sums) {
    const conv_axis *axis = job.factor[WINDOWED].axis;
    int lane = threadIdx.x % WARP, windows[FRAGMENTS / 2];
    /* A window past the end of its row reads zeros, since its neighbours may be infinite. */
    bool exists = lane % WIDE < at.cols;
    UNROLLED_FOR (j, FRAGMENTS / 2) {
        uint32_t row =
            min((int)threadIdx.x / WARP * FRAGMENTS + 2 * j + lane / WIDE, g.fragments - 1);
        int col = g.by_row_fragments.peel(row) * COUNT;
        int pixel = row * g.width + lane % WIDE * (int)axis[WIDTH].stride;
        windows[j] = exists ? PATCH_AT + pixel * g.pixel + col : ZEROS_AT;
    }
    int advance = exists ? (int)axis[HEIGHT].stride * g.width * g.pixel : 0;
    const uint16_t *plain = memory + (lane % 8 + lane / 16 * 8) * PITCH + lane / 8 % 2 * 8;
#pragma unroll 2
    for (int row = 0; row < at.rows; row++) {
        uint32_t left[4], right[FRAGMENTS / 2][4];
        UNROLLED_FOR (j, FRAGMENTS / 2)
            load_matrices_transposed(right[j], shared_address(memory + windows[j] + row * advance));
        UNROLLED_FOR (strip, STRIPS) {
            load_matrices_transposed(left, shared_address(plain + row * WIDE * PITCH + 16 * strip));
            UNROLLED_FOR (j, FRAGMENTS)
                mma<T>(sums[strip][j], left, right[j / 2][j % 2 * 2], right[j / 2][j % 2 * 2 + 1]);
        }
    }
}

DEVICE void store_sums(const device_job &job, const patch_grid &g, int64_t split,
                       int64_t first_filter, const warp_sums &sums) {
    const gradient_factor &f = job.factor[WINDOWED];
    const filter_strides &s = job.to.strides;
    int64_t filter = first_filter + threadIdx.x % WARP / 4;
    UNROLLED_FOR (j, 2 * FRAGMENTS) {
        uint32_t row = threadIdx.x / WARP * FRAGMENTS + j / 2;
        int col = g.by_row_fragments.peel(row) * COUNT + threadIdx.x % 4 * 2 + j % 2;
        int tap = col / g.pixel, channel = col % g.pixel;
        if (row >= f.axis[HEIGHT].taps || tap >= f.axis[WIDTH].taps || channel >= f.channels)
            continue;
        int64_t offset = split * job.to.split_stride + filter * s.filter + row * s.axis[HEIGHT] +
                         tap * s.axis[WIDTH] + channel * s.channel;
        UNROLLED_FOR (i, 2 * STRIPS)
            if (filter + 8 * i < job.factor[PLAIN].channels)
                job.store(offset + 8 * i * s.filter, sums[i / 2][j / 2][i % 2 * 2 + j % 2]);
    }
}

template <typename T>
static __global__ void __launch_bounds__(THREADS, BLOCKS_PER_PROCESSOR)
    patch_sums(const __grid_constant__ device_job job, const __grid_constant__ patch_grid g) {
    extern __shared__ __align__(ACCESS_BYTES) uint16_t elements[];
    int64_t split = blockIdx.x, first_filter = g.by_filter_blocks.peel(split) * FILTERS;
    if (threadIdx.x < COUNT)
        elements[ZEROS_AT + threadIdx.x] = 0;
    admit_next_kernel();
    await_earlier_kernels();
    warp_sums sums = {};
    int64_t end = min((split + 1) * g.split_steps, g.steps);
    for (int64_t step = split * g.split_steps; step < end; step++) {
        step_origin at = locate_step(job, g, step);
        __syncthreads();
        load_plain(job, at, first_filter, elements);
        load_patch(job, g, at, elements + PATCH_AT);
        await_copies<0>();
        __syncthreads();
        if (threadIdx.x / WARP * FRAGMENTS < g.fragments)
            multiply<T>(job, g, at, elements, sums);
    }
    store_sums(job, g, split, first_filter, sums);
}

static const char *refuse(const request *, const weights_job *job) {
    const gradient_factor &f = job->factor[WINDOWED];
    if (job->dtype == OPS_F32)
        return "it takes only f16 and bf16";
    if (job->groups > 1 || f.channels > MOST_CHANNELS || job->pixels == 0 || job->taps == 1 ||
        f.axis[DEPTH].in > 1 || !is_pointwise(&f.axis[DEPTH]))
        return "it takes a 1-D or 2-D filter of several taps over one to four channels";
    for (const conv_axis *a = f.axis + HEIGHT; a < f.axis + AXES; a++)
        if (a->dilation > 1 || a->taps > MOST_TAPS || a->stride > MOST_STRIDE ||
            max64(max64(a->in, a->out), max64(a->pad, -a->pad)) > MOST_SIZE)
            return "the filter is dilated or has a stride over 4, or an axis is too long";
    return grid_of(job).fragments > WARPS * FRAGMENTS ? "the filter has too many taps" : nullptr;
}

static bool reads(const weights_job *job, int which) {
    return which == PLAIN ? has_aligned_pixels(job, PLAIN)
                          : job->factor[WINDOWED].channels <= MOST_CHANNELS;
}

static void propose(const machine *m, const weights_job *job, job_offers *to) {
    patch_grid g = grid_of(job);
    job_tiling tiling = {
        {}, g.by_filter_blocks.size, g.steps, (int64_t)m->processors * BLOCKS_PER_PROCESSOR};
    offer_job_tiling(to, &tiling);
}

static double seconds(const machine *m, const weights_job *job, const job_tiling *t) {
    constexpr double START_SECONDS = 5e-6, LOAD_CYCLES = 4500, FRAGMENT_CYCLES = 50;
    double crowd = (double)ceil_div(t->blocks * job->splits, m->processors);
    double step = LOAD_CYCLES * ceil(crowd / BLOCKS_PER_PROCESSOR) +
                  crowd * FRAGMENT_CYCLES * grid_of(job).fragments;
    return START_SECONDS + fmax((double)ceil_div(t->steps, job->splits) * step / m->clock,
                                job_memory_seconds(m, job));
}

static ops_status run(const launch *l, const weights_job *job, const int64_t *) {
    patch_grid g = grid_of(job);
    int shared_bytes = 2 * (PATCH_AT + g.width * g.height * g.pixel);
    return launch_kernel(l, job->dtype == OPS_F16 ? patch_sums<half> : patch_sums<bfloat>,
                         {g.by_filter_blocks.size * job->splits, THREADS, shared_bytes, 0, true},
                         *job, g);
}

const job_engine patches_job_engine = {refuse, reads, false, false, propose, seconds, run};
