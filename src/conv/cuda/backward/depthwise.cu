/* The engine for square depthwise filters of 3, 5 or 7 taps with stride 1 or 2, channels-last.
 *
 * A unit of work is COLUMNS columns of a strip of rows of one image. Four lanes share an item,
 * which is a 16-byte chunk of channels in one split, and each has the sums of all taps for one
 * 32-bit word of those channels. The warps of a block have the same eight items and take their
 * units in turn.
 *
 * Warps never wait for each other until they add up their sums. Each streams the rows of both
 * factors through rings in shared memory, which asynchronous copies fill some steps ahead:
 *
 *     ring[row][column][item][word]
 *
 * Registers for 7x7 in 16 bits: 98 sums, and 14 + 38 values of a row of each factor. */
#include "conv/cuda/backward/job.cuh"

extern "C" {
#include "cuda/occupancy.h"
}

namespace {

constexpr int WARPS = 4, COLUMNS = 7;
constexpr int WORD_BYTES = 4, ITEM_LANES = ACCESS_BYTES / WORD_BYTES, ITEMS = WARP / ITEM_LANES;
constexpr int COLUMN_BYTES = WARP * WORD_BYTES;
constexpr int64_t MOST_SIZE =
    1 << 24;                         /* of an axis and of a column's stride: offsets have 32 bits */
constexpr int LONG_SUM_TERMS = 8192; /* of one thread, beyond which rounding errors pile up */

enum { KNOB_STRIP_ROWS };

struct ring_shape {
    int columns, rows;

    HOST_DEVICE constexpr int bytes() const {
        return columns * rows * COLUMN_BYTES;
    }
};

/* The rows of the plain factor that are on their way. */
HOST_DEVICE constexpr int rows_ahead(int taps, int stride) {
    return taps == 3 && stride == 1 ? 4 : 2;
}

HOST_DEVICE constexpr ring_shape ring_of(int which, int taps, int stride) {
    return which == PLAIN ? ring_shape{COLUMNS, 1 + rows_ahead(taps, stride)}
                          : ring_shape{(COLUMNS - 1) * stride + taps,
                                       taps + rows_ahead(taps, stride) * stride};
}

HOST_DEVICE constexpr int warp_bytes(int taps, int stride) {
    return ring_of(PLAIN, taps, stride).bytes() + ring_of(WINDOWED, taps, stride).bytes();
}

struct unit_grid {
    radix by_chunks, by_column_groups, by_strips;
    int strip_rows;
    int64_t units, rounds;
};

/* The first pixel of a unit, in the plain factor. An item that has run out of units has no rows. */
struct unit {
    int64_t image;
    int top, left, rows;
};

DEVICE unit locate_unit(const device_job &job, const unit_grid &g, int64_t split, int64_t round) {
    unit u = {split + job.splits * (round * WARPS + threadIdx.x / WARP)};
    bool exists = split < job.splits && u.image < g.units;
    u.left = (int)g.by_column_groups.peel(u.image) * COLUMNS;
    u.top = (int)g.by_strips.peel(u.image) * g.strip_rows;
    u.rows = exists ? min(g.strip_rows, (int)job.by_output[HEIGHT].size - u.top) : 0;
    return u;
}

/* A lane copies every fourth column of one item, so that eight lanes cover a cache line. */
template <typename T, int WHICH, int TAPS, int STRIDE>
struct row_copier {
    const gradient_factor &f;
    const T *from;
    uint32_t ring;
    int row, end_row, column, slot = 0;

    DEVICE row_copier(const device_job &job, const unit &u, int64_t channel, uint32_t to)
        : f(job.factor[WHICH]), ring(to + threadIdx.x % WARP * ACCESS_BYTES) {
        constexpr bool SLIDES = WHICH == WINDOWED;
        row = SLIDES ? u.top * STRIDE - (int)f.axis[HEIGHT].pad : u.top;
        column = SLIDES ? u.left * STRIDE - (int)f.axis[WIDTH].pad : u.left;
        column += threadIdx.x % WARP / ITEMS;
        end_row = row + (SLIDES ? (u.rows - 1) * STRIDE + TAPS : u.rows);
        end_row = u.rows > 0 ? max(min(end_row, (int)f.axis[HEIGHT].in), 0) : 0;
        from = (const T *)job.data[WHICH] + u.image * f.strides.image + channel +
               row * f.strides.axis[HEIGHT] + column * f.strides.axis[WIDTH];
    }

    DEVICE void copy_rows(int count) {
        constexpr ring_shape RING = ring_of(WHICH, TAPS, STRIDE);
        for (; count > 0; count--, row++, from += f.strides.axis[HEIGHT]) {
            UNROLLED_FOR (i, (RING.columns + ITEM_LANES - 1) / ITEM_LANES) {
                int own = i * ITEM_LANES;
                bool inside =
                    is_below(row, end_row) && is_below(column + own, (int)f.axis[WIDTH].in);
                if (own + threadIdx.x % WARP / ITEMS < RING.columns)
                    copy_async(ring + (slot * RING.columns + own) * COLUMN_BYTES,
                               advanced(from, own, (int)f.strides.axis[WIDTH]),
                               inside ? ACCESS_BYTES : 0);
            }
            slot = slot + 1 == RING.rows ? 0 : slot + 1;
        }
    }
};

template <typename T, int TAPS, int STRIDE>
struct tap_sums {
    static constexpr int N = WORD_BYTES / sizeof(T);
    float sums[TAPS][TAPS][N] = {};

    /* Only `columns` of the row exist. The zeros after those must not meet an infinity. */
    DEVICE void add_row(const T *plain, const T *ring, int slot, int columns) {
        constexpr ring_shape RING = ring_of(WINDOWED, TAPS, STRIDE);
        float own[COLUMNS][N], met[RING.columns][N];
        UNROLLED_FOR (i, COLUMNS)
            load_floats(plain + i * WARP * N, own[i]);
        UNROLLED_FOR (down, TAPS) {
            UNROLLED_FOR (i, RING.columns)
                load_floats(ring + (slot * RING.columns + i) * WARP * N, met[i]);
            UNROLLED_FOR (i, COLUMNS)
                if (i < columns)
                    UNROLLED_FOR (j, TAPS * N) {
                        float &sum = sums[down][j / N][j % N];
                        sum = fmaf(own[i][j % N], met[i * STRIDE + j / N][j % N], sum);
                    }
            slot = slot + 1 == RING.rows ? 0 : slot + 1;
        }
    }

    /* The unit that a lane copies is not the one that it multiplies. */
    DEVICE void add_unit(const device_job &job, const unit &copied, int64_t channel, int rows,
                         const char *memory) {
        constexpr ring_shape FIRST = ring_of(PLAIN, TAPS, STRIDE);
        constexpr int SLOTS = ring_of(WINDOWED, TAPS, STRIDE).rows,
                      AHEAD = rows_ahead(TAPS, STRIDE);
        int lane = threadIdx.x % WARP;
        int own_rows = __shfl_sync(WHOLE_WARP, copied.rows, lane / ITEM_LANES);
        int columns = (int)job.by_output[WIDTH].size -
                      __shfl_sync(WHOLE_WARP, copied.left, lane / ITEM_LANES);
        const T *words = (const T *)memory + lane * N;
        row_copier<T, PLAIN, TAPS, STRIDE> plain(job, copied, channel, shared_address(memory));
        row_copier<T, WINDOWED, TAPS, STRIDE> windowed(job, copied, channel,
                                                       shared_address(memory) + FIRST.bytes());
        __syncwarp();
#pragma unroll 1
        for (int early = 0; early < TAPS - STRIDE; early++)
            windowed.copy_rows(1);
#pragma unroll 1
        for (int row = -AHEAD, slot = 0; row < rows; row++) {
            __syncwarp(); /* every lane has left the slots that are refilled next */
            if (row + AHEAD < rows)
                plain.copy_rows(1), windowed.copy_rows(STRIDE);
            commit_copies();
            if (row < 0)
                continue;
            await_copies<AHEAD>();
            __syncwarp();
            add_row(words + row % FIRST.rows * COLUMNS * WARP * N,
                    words + FIRST.bytes() / sizeof(T), slot, row < own_rows ? columns : 0);
            slot += slot + STRIDE >= SLOTS ? STRIDE - SLOTS : STRIDE;
        }
    }
};

/* Adds up the warps' sums, which lie as [warp][item][channel][tap] like partial sums do. */
template <int CHANNELS, int TAPS>
DEVICE void store_block(const device_job &job, const unit_grid &g, const float *sums, int apart) {
    const filter_strides &s = job.to.strides;
#pragma unroll 1
    for (int i = threadIdx.x; i < ITEMS * CHANNELS * TAPS * TAPS; i += WARPS * WARP) {
        int tap = i % (TAPS * TAPS), own = i / (TAPS * TAPS);
        int64_t split = (int64_t)blockIdx.x * ITEMS + own / CHANNELS;
        int64_t channel = g.by_chunks.peel(split) * CHANNELS + own % CHANNELS;
        float sum = 0;
        UNROLLED_FOR (warp, WARPS)
            sum += sums[warp * apart + i];
        if (split < job.splits)
            job.store(split * job.to.split_stride + channel * s.group +
                          tap / TAPS * s.axis[HEIGHT] + tap % TAPS * s.axis[WIDTH],
                      sum);
    }
}

template <typename T, int TAPS, int STRIDE>
__global__ void __launch_bounds__(WARPS *WARP)
    depthwise_sums(const __grid_constant__ device_job job, const __grid_constant__ unit_grid g) {
    extern __shared__ __align__(COLUMN_BYTES) char memory[];
    constexpr int N = WORD_BYTES / sizeof(T), SUMS = TAPS * TAPS * N;
    constexpr int BYTES = warp_bytes(TAPS, STRIDE);
    static_assert(SUMS * WARP * sizeof(float) <= BYTES);
    const int lane = threadIdx.x % WARP, warp = threadIdx.x / WARP;
    int64_t split = (int64_t)blockIdx.x * ITEMS + lane % ITEMS;
    int64_t channel = g.by_chunks.peel(split) * ITEM_LANES * N;
    tap_sums<T, TAPS, STRIDE> mine;
    admit_next_kernel();
    await_earlier_kernels();
#pragma unroll 1
    for (int64_t round = 0; round < g.rounds; round++) {
        unit u = locate_unit(job, g, split, round);
        if (int rows = __reduce_max_sync(WHOLE_WARP, u.rows))
            mine.add_unit(job, u, channel, rows, memory + warp * BYTES);
    }

    __syncwarp(); /* the rings take the sums */
    float *staged = (float *)(memory + warp * BYTES) + lane * SUMS;
    UNROLLED_FOR (i, SUMS)
        staged[i] = mine.sums[i / TAPS % TAPS][i % TAPS][i / (TAPS * TAPS)];
    __syncthreads();
    store_block<ITEM_LANES * N, TAPS>(job, g, (const float *)memory, BYTES / sizeof(float));
}

int block_bytes(const weights_job *job) {
    const conv_axis &width = job->factor[WINDOWED].axis[WIDTH];
    return WARPS * warp_bytes((int)width.taps, (int)width.stride);
}

const char *refuse(const request *r, const weights_job *job) {
    const conv_axis *axes = job->factor[WINDOWED].axis, &h = axes[HEIGHT], &w = axes[WIDTH];
    if (job->factor[PLAIN].channels != 1 || job->factor[WINDOWED].channels != 1 ||
        job->groups % access_elements(job))
        return "it needs groups of one channel that fill a multiple of 16 bytes";
    if (axes[DEPTH].in != 1 || !is_pointwise(&axes[DEPTH]) || h.taps != w.taps ||
        (w.taps != 3 && w.taps != 5 && w.taps != 7))
        return "the filter must be 3x3, 5x5 or 7x7";
    if (h.stride != w.stride || w.stride > 2 || h.dilation != 1 || w.dilation != 1)
        return "the stride must be 1 or 2, and the dilation 1";
    if (job->pixels == 0 ||
        (h.in | w.in | h.out | w.out | llabs(h.pad) | llabs(w.pad)) >= MOST_SIZE)
        return "the sum is empty, or an axis longer than 2^24";
    return block_bytes(job) > r->machine->shared_bytes ? "the GPU has too little shared memory"
                                                       : nullptr;
}

bool reads(const weights_job *job, int which) {
    return has_aligned_pixels(job, which) &&
           llabs(job->factor[which].strides.axis[WIDTH]) < MOST_SIZE;
}

unit_grid grid_of(const weights_job *job, const int64_t *knob) {
    const conv_axis *axes = job->factor[WINDOWED].axis;
    unit_grid g = {job->groups / access_elements(job), ceil_div(axes[WIDTH].out, COLUMNS),
                   ceil_div(axes[HEIGHT].out, knob[KNOB_STRIP_ROWS]), (int)knob[KNOB_STRIP_ROWS]};
    g.units = job->batch * g.by_strips.size * g.by_column_groups.size;
    g.rounds = ceil_div(g.units, WARPS * job->splits);
    return g;
}

int resident_blocks(const machine *m, const weights_job *job) {
    constexpr int MOST = 4; /* registers allow no more */
    return min(blocks_that_fit(m, block_bytes(job)), MOST);
}

/* The tiling counts items as blocks, and two steps for each round of one split. */
void propose(const machine *m, const weights_job *job, job_offers *to) {
    constexpr int FEWEST_ROWS = 4;
    int64_t height = job->factor[WINDOWED].axis[HEIGHT].out;
    for (int64_t strips = 1; strips == 1 || height / strips >= FEWEST_ROWS; strips *= 2) {
        job_tiling t = {{ceil_div(height, strips)}};
        unit_grid g = grid_of(job, t.knob);
        t.blocks = g.by_chunks.size, t.steps = 2 * ceil_div(g.units, WARPS);
        t.resident = (int64_t)resident_blocks(m, job) * m->processors * ITEMS;
        offer_job_tiling(to, &t);
    }
}

double seconds(const machine *m, const weights_job *job, const job_tiling *t) {
    constexpr double START_SECONDS = 3e-6, UNIT_LATENCY = 1500, ROW_LATENCY = 600;
    constexpr double ROW_INSTRUCTIONS = 110, INSTRUCTIONS_PER_PRODUCT = 1.5;
    const conv_axis &h = job->factor[WINDOWED].axis[HEIGHT];
    unit_grid g = grid_of(job, t->knob);
    if (g.rounds * g.strip_rows * COLUMNS > LONG_SUM_TERMS)
        return INFINITY;
    double row = ROW_INSTRUCTIONS + INSTRUCTIONS_PER_PRODUCT * COLUMNS * job->taps * WORD_BYTES /
                                        float_bytes(job->dtype);
    double crowd = ceil_div(ceil_div(t->blocks * job->splits, ITEMS), m->processors);
    double waves = ceil(crowd / resident_blocks(m, job));
    double cycles =
        g.rounds * hypot(crowd * g.strip_rows * row,
                         waves * (UNIT_LATENCY + g.strip_rows * fmax(row, ROW_LATENCY)));
    double halo = (h.taps - h.stride) / (4.0 * h.stride * g.strip_rows); /* mostly found in L2 */
    return START_SECONDS + hypot(cycles / m->clock, job_memory_seconds(m, job) * (1 + halo));
}

template <typename T>
auto kernel_for(const conv_axis &a) {
    void (*const kernels[][2])(device_job,
                               unit_grid) = {{depthwise_sums<T, 3, 1>, depthwise_sums<T, 3, 2>},
                                             {depthwise_sums<T, 5, 1>, depthwise_sums<T, 5, 2>},
                                             {depthwise_sums<T, 7, 1>, depthwise_sums<T, 7, 2>}};
    return kernels[a.taps / 2 - 1][a.stride - 1];
}

ops_status run(const launch *l, const weights_job *job, const int64_t *knob) {
    unit_grid g = grid_of(job, knob);
    grid blocks = {ceil_div(g.by_chunks.size * job->splits, ITEMS), WARPS * WARP, block_bytes(job),
                   0, true};
    return with_float_type(job->dtype, [&](auto zero) {
        return launch_kernel(l, kernel_for<decltype(zero)>(job->factor[WINDOWED].axis[WIDTH]),
                             blocks, *job, g);
    });
}

} // namespace

const job_engine depthwise_job_engine = {refuse, reads, false, false, propose, seconds, run};
