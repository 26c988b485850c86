/* The engines of every GPU from sm_80 on: tensor cores through mma.sync, and true f32. They take
 * any job without a workspace. A block computes a square tile of filters by (tap, channel), where
 * each tap has whole accesses of channels.
 *
 *     factors -- cp.async, or element by element -->  ring of [ plain | windowed ]: pixels x SIDE
 *
 * Both lie as they do in a channels-last image, across the depth. A thread keeps to one access of
 * each row, and so to one tap. A warp has 32 rows by SIDE / 2 columns of sums. */
#include "conv/cuda/backward/job.cuh"

constexpr int SMALL = 64, LARGE = 128, STAGES = 3, WARP_ROWS = 32, STRIPS = 2;
constexpr int STEP_BYTES = 128; /* of each column */
constexpr int ROW_PADDING = 8;  /* elements, which keep a warp's reads in different banks */

/* A longer sum is added up in blocks, so that its rounding errors do not pile up. Only a small tile
 * has the registers for that. */
constexpr int LONG_SUM_STEPS = 512, BLOCK_STEPS = 16;

enum { KNOB_SIDE };

struct tile_grid {
    int64_t steps, split_steps;
    radix by_row_tiles, by_col_tiles, by_groups, by_tap_columns;
    bool fast[FACTORS];
};

/* A pixel of the plain factor, and the first corner of its window. */
struct pixel_place {
    int64_t offset[FACTORS], corner[AXES];
};

DEVICE pixel_place locate_pixel(const device_job &job, int64_t pixel) {
    const image_strides &ps = job.factor[PLAIN].strides, &ws = job.factor[WINDOWED].strides;
    pixel_place place = {};
    UNROLLED_FOR (i, AXES) {
        int axis = WIDTH - i;
        const conv_axis &a = job.factor[WINDOWED].axis[axis];
        int64_t at = job.by_output[axis].peel(pixel);
        place.corner[axis] = at * a.stride - a.pad;
        place.offset[PLAIN] += at * ps.axis[axis];
        /* Far out in the padding it may wrap, but then it is not used. */
        place.offset[WINDOWED] += (uint64_t)place.corner[axis] * ws.axis[axis];
    }
    place.offset[PLAIN] += pixel * ps.image, place.offset[WINDOWED] += pixel * ws.image;
    return place;
}

template <typename T, int SIDE>
struct tile_loader {
    static constexpr int COUNT = ACCESS_BYTES / sizeof(T), PIXELS = STEP_BYTES / sizeof(T);
    static constexpr int PITCH = SIDE + ROW_PADDING, ACROSS = SIDE / COUNT, DOWN = 2 * COUNT;

    const T *data[FACTORS];
    int count[FACTORS]; /* of the elements of this thread's access that exist */
    int64_t shift[AXES];

    DEVICE tile_loader(const device_job &job, const tile_grid &g, int64_t group, int64_t row,
                       int64_t col) {
        int64_t tap = col + threadIdx.x % ACROSS * COUNT;
        int64_t first[] = {row + threadIdx.x % ACROSS * COUNT, g.by_tap_columns.peel(tap)};
        UNROLLED_FOR (i, FACTORS) {
            const gradient_factor &f = job.factor[i];
            data[i] = (const T *)job.data[i] + (group * f.channels + first[i]) * f.strides.channel;
            count[i] = (int)max(min(f.channels - first[i], (int64_t)COUNT), (int64_t)0);
        }
        count[WINDOWED] = tap < job.taps ? count[WINDOWED] : 0;
        UNROLLED_FOR (i, AXES) {
            int axis = WIDTH - i;
            shift[axis] = job.by_taps[axis].peel(tap) * job.factor[WINDOWED].axis[axis].dilation;
            data[WINDOWED] += shift[axis] * job.factor[WINDOWED].strides.axis[axis];
        }
    }

    DEVICE static void load(T *to, const T *from, int64_t stride, int length, bool fast) {
        if (fast)
            return copy_async(shared_address(to), from, length * (int)sizeof(T));
        packet<T, COUNT> values;
        UNROLLED_FOR (i, COUNT)
            values.at[i] = i < length ? from[i * stride] : T();
        *(packet<T, COUNT> *)to = values;
    }

    DEVICE void load_step(const device_job &job, const tile_grid &g, const pixel_place *places,
                          int pixels, T *stage) const {
#pragma unroll 1
        for (int pixel = threadIdx.x / ACROSS; pixel < PIXELS; pixel += DOWN) {
            pixel_place place = places[pixel];
            bool meets[] = {pixel < pixels, pixel < pixels};
            UNROLLED_FOR (axis, AXES)
                meets[WINDOWED] &= (uint64_t)(place.corner[axis] + shift[axis]) <
                                   job.factor[WINDOWED].axis[axis].in;
            UNROLLED_FOR (i, FACTORS)
                load(stage + (i * PIXELS + pixel) * PITCH + threadIdx.x % ACROSS * COUNT,
                     data[i] + place.offset[i], job.factor[i].strides.channel,
                     meets[i] ? count[i] : 0, g.fast[i]);
        }
    }
};

/* Each multiplies one step into sums that lie as mma()'s: [strip][8 columns][4]. */
template <typename T>
struct on_tensor_cores {
    using element = T;

    template <int PITCH, int WIDE>
    DEVICE static void multiply(float (&sums)[STRIPS][WIDE][4], const T *a, const T *b) {
        int lane = threadIdx.x % WARP;
        UNROLLED_FOR (depth, 4) {
            uint32_t left[STRIPS][4], right[4];
            UNROLLED_FOR (strip, STRIPS)
                load_matrices_transposed(
                    left[strip],
                    shared_address(a + (16 * depth + lane % 8 + lane / 16 * 8) * PITCH +
                                   16 * strip + lane / 8 % 2 * 8));
            UNROLLED_FOR (j, WIDE / 2) {
                load_matrices_transposed(
                    right,
                    shared_address(b + (16 * depth + lane % 16) * PITCH + 16 * j + lane / 16 * 8));
                UNROLLED_FOR (strip, STRIPS)
                    UNROLLED_FOR (i, 2)
                        mma<T>(sums[strip][2 * j + i], left[strip], right[2 * i], right[2 * i + 1]);
            }
        }
    }
};

struct in_tf32 {
    using element = float;

    DEVICE static uint32_t rounded(float value) {
        uint32_t bits;
        asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(bits) : "f"(value));
        return bits;
    }

    template <int PITCH, int WIDE>
    DEVICE static void multiply(float (&sums)[STRIPS][WIDE][4], const float *a, const float *b) {
        int own = threadIdx.x % 4 * PITCH + threadIdx.x % WARP / 4;
        UNROLLED_FOR (depth, 4) {
            uint32_t left[STRIPS][4];
            UNROLLED_FOR (strip, STRIPS)
                UNROLLED_FOR (i, 4)
                    left[strip][i] =
                        rounded(a[own + (8 * depth + i / 2 * 4) * PITCH + 16 * strip + i % 2 * 8]);
            UNROLLED_FOR (j, WIDE) {
                const float *right = b + own + 8 * depth * PITCH + 8 * j;
                uint32_t first = rounded(right[0]), second = rounded(right[4 * PITCH]);
                UNROLLED_FOR (strip, STRIPS)
                    mma<float>(sums[strip][j], left[strip], first, second);
            }
        }
    }
};

struct in_true_f32 {
    using element = float;

    template <int PITCH, int WIDE>
    DEVICE static void multiply(float (&sums)[STRIPS][WIDE][4], const float *a, const float *b) {
        a += threadIdx.x % WARP / 4, b += threadIdx.x % 4 * 2;
#pragma unroll 4
        for (int pixel = 0; pixel < STEP_BYTES / 4; pixel++, a += PITCH, b += PITCH) {
            float left[2 * STRIPS], right[2];
            UNROLLED_FOR (r, 2 * STRIPS)
                left[r] = a[8 * r];
            UNROLLED_FOR (j, WIDE) {
                load_floats(b + 8 * j, right);
                UNROLLED_FOR (r, 2 * STRIPS)
                    UNROLLED_FOR (i, 2) {
                        float &sum = sums[r / 2][j][r % 2 * 2 + i];
                        sum = fmaf(left[r], right[i], sum);
                    }
            }
        }
    }
};

/* Through shared memory, so that one short loop stores all sums, a row at a time. */
template <int SIDE>
DEVICE void store_tile(const device_job &job, const tile_grid &g, const float *tile, int64_t start,
                       int64_t row, int64_t col) {
    const filter_strides &s = job.to.strides;
    int own = threadIdx.x % SIDE, rows = (int)min(job.factor[PLAIN].channels - row, (int64_t)SIDE);
    int64_t tap = col + own, channel = g.by_tap_columns.peel(tap);
    if (tap >= job.taps || channel >= job.factor[WINDOWED].channels)
        return;
    start += job.tap_offset(tap) + channel * s.channel + row * s.filter;
    for (int i = threadIdx.x / SIDE; i < rows; i += 2)
        job.store(start + i * s.filter, tile[i * (SIDE + ROW_PADDING) + own]);
}

template <typename Multiplier, int SIDE>
static __global__ void __launch_bounds__(2 * SIDE, SIDE == LARGE ? 2 : 3)
    tile_sums(const __grid_constant__ device_job job, const __grid_constant__ tile_grid g) {
    using T = typename Multiplier::element;
    using loader = tile_loader<T, SIDE>;
    constexpr int PIXELS = loader::PIXELS, PITCH = loader::PITCH, STAGE = FACTORS * PIXELS * PITCH;
    constexpr int WIDE = SIDE / 16;
    extern __shared__ __align__(ACCESS_BYTES) char memory[];
    T *ring = (T *)memory;
    pixel_place *places = (pixel_place *)(ring + STAGES * STAGE); /* of two steps */

    int64_t split = blockIdx.x;
    int64_t col = g.by_col_tiles.peel(split) * SIDE, row = g.by_row_tiles.peel(split) * SIDE;
    int64_t group = g.by_groups.peel(split);
    int64_t first = split * g.split_steps, steps = min(g.split_steps, g.steps - first);
    loader mine(job, g, group, row, col);
    int warp = threadIdx.x / WARP, top = warp / 2 * WARP_ROWS, left = warp % 2 * SIDE / 2;
    admit_next_kernel();
    await_earlier_kernels();

    float sums[STRIPS][WIDE][4] = {}, earlier[STRIPS][WIDE][4] = {};
    auto each_sum = [&](auto visit) {
        UNROLLED_FOR (i, STRIPS * WIDE * 4)
            visit(i / 4 / WIDE, i / 4 % WIDE, i % 4);
    };
    /* Each round loads step `ahead`, and multiplies the one that is STAGES - 1 behind it. */
    int stage = 0;
#pragma unroll 1
    for (int64_t ahead = 0; ahead < steps + STAGES - 1; ahead++) {
        pixel_place *own = places + ahead % 2 * PIXELS;
        int64_t pixel = (first + ahead) * PIXELS;
        if (threadIdx.x < PIXELS && ahead < steps)
            own[threadIdx.x] = locate_pixel(job, pixel + threadIdx.x);
        await_copies<STAGES - 2>();
        __syncthreads();
        if (ahead < steps)
            mine.load_step(job, g, own, (int)min(job.pixels - pixel, (int64_t)PIXELS),
                           ring + stage * STAGE);
        commit_copies();
        stage = stage + 1 < STAGES ? stage + 1 : 0;
        const T *oldest = ring + stage * STAGE;
        if (ahead >= STAGES - 1)
            Multiplier::template multiply<PITCH>(sums, oldest + top, oldest + STAGE / 2 + left);
        if (SIDE == SMALL && ahead % BLOCK_STEPS == BLOCK_STEPS - 1)
            each_sum(
                [&](int s, int j, int i) { earlier[s][j][i] += sums[s][j][i], sums[s][j][i] = 0; });
    }

    __syncthreads(); /* the ring becomes the tile */
    float *tile = (float *)memory;
    float *own = tile + (top + threadIdx.x % WARP / 4) * PITCH + left + threadIdx.x % 4 * 2;
    each_sum([&](int s, int j, int i) {
        own[(16 * s + i / 2 * 8) * PITCH + 8 * j + i % 2] = sums[s][j][i] + earlier[s][j][i];
    });
    __syncthreads();
    store_tile<SIDE>(job, g, tile, split * job.to.split_stride + group * job.to.strides.group, row,
                     col);
}

static bool reads(const weights_job *job, int which) {
    return has_aligned_pixels(job, which) &&
           (job->groups == 1 || job->factor[which].channels % access_elements(job) == 0);
}

static tile_grid grid_of(const weights_job *job, int side) {
    int64_t steps = ceil_div(job->pixels, STEP_BYTES / float_bytes(job->dtype));
    int64_t tap_columns = round_up(job->factor[WINDOWED].channels, access_elements(job));
    return {steps,
            ceil_div(steps, job->splits),
            ceil_div(job->factor[PLAIN].channels, side),
            ceil_div(tap_columns * job->taps, side),
            job->groups,
            tap_columns,
            {reads(job, PLAIN), reads(job, WINDOWED)}};
}

static int64_t count_tiles(const tile_grid &g) {
    return g.by_row_tiles.size * g.by_col_tiles.size * g.by_groups.size;
}

static int shared_bytes(const weights_job *job, int side) {
    return STAGES * FACTORS * STEP_BYTES * (side + ROW_PADDING) +
           2 * STEP_BYTES / float_bytes(job->dtype) * (int)sizeof(pixel_place);
}

template <typename Multiplier>
static ops_status launch_tiles(const launch *l, const weights_job *job, const int64_t *knob) {
    int side = (int)knob[KNOB_SIDE];
    tile_grid g = grid_of(job, side);
    return launch_kernel(
        l, side == LARGE ? tile_sums<Multiplier, LARGE> : tile_sums<Multiplier, SMALL>,
        {count_tiles(g) * job->splits, 2 * side, shared_bytes(job, side), 0, true}, *job, g);
}

static ops_status run_mma(const launch *l, const weights_job *job, const int64_t *knob) {
    return job->dtype == OPS_F16    ? launch_tiles<on_tensor_cores<half>>(l, job, knob)
           : job->dtype == OPS_BF16 ? launch_tiles<on_tensor_cores<bfloat>>(l, job, knob)
                                    : launch_tiles<in_tf32>(l, job, knob);
}

static void propose(const machine *m, const weights_job *job, job_offers *to) {
    for (int side = SMALL; side <= LARGE; side *= 2) {
        tile_grid g = grid_of(job, side), small = grid_of(job, SMALL);
        int64_t fitting = min64(m->shared_bytes / shared_bytes(job, side), side == LARGE ? 2 : 3);
        job_tiling tiling = {{side}, count_tiles(g), g.steps, fitting * m->processors};
        if (fitting > 0 &&
            (side == SMALL || min64(small.by_row_tiles.size, small.by_col_tiles.size) > 1))
            offer_job_tiling(to, &tiling);
    }
}

/* For one processor of an H100. */
constexpr int MMA_BYTES_PER_CYCLE = 1400; /* multiply-adds, times the bytes of an element */
constexpr int FMA_BYTES_PER_CYCLE = 350;

template <int BYTES_PER_CYCLE>
static double seconds(const machine *m, const weights_job *job, const job_tiling *t) {
    constexpr double LOAD_BYTES_PER_CYCLE = 20, GATHERED_PER_CYCLE = 2, OUTPUTS_PER_CYCLE = 4;
    constexpr double LEAST_STEP_CYCLES = 1200, START_SECONDS = 3e-6;
    double side = (double)t->knob[KNOB_SIDE], steps = (double)ceil_div(t->steps, job->splits);
    if (side == LARGE && steps > LONG_SUM_STEPS)
        return INFINITY;
    double step = fmax(side * side * STEP_BYTES / BYTES_PER_CYCLE * (side == SMALL ? 1.3 : 1),
                       FACTORS * side * STEP_BYTES / LOAD_BYTES_PER_CYCLE);
    for (int i = 0; i < FACTORS; i++)
        if (!reads(job, i))
            step += side * STEP_BYTES / float_bytes(job->dtype) / GATHERED_PER_CYCLE;
    double crowd = (double)ceil_div(t->blocks * job->splits, m->processors);
    double cycles =
        steps * fmax(crowd * step, LEAST_STEP_CYCLES) + crowd * side * side / OUTPUTS_PER_CYCLE;
    return START_SECONDS + hypot(cycles / m->clock, job_memory_seconds(m, job));
}

static const char *refuse_mma(const request *r, const weights_job *job) {
    return job->dtype == OPS_F32 && r->math != OPS_MATH_TF32
               ? "tensor cores take f32 only with TF32 math"
               : nullptr;
}

static const char *refuse_fma(const request *, const weights_job *job) {
    return job->dtype != OPS_F32 ? "the 16-bit types run on tensor cores" : nullptr;
}

const job_engine mma_job_engine = {
    refuse_mma, reads, true, true, propose, seconds<MMA_BYTES_PER_CYCLE>, run_mma};
const job_engine fma_job_engine = {refuse_fma,
                                   reads,
                                   true,
                                   false,
                                   propose,
                                   seconds<FMA_BYTES_PER_CYCLE>,
                                   launch_tiles<in_true_f32>};
