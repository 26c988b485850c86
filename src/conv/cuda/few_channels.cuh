/* 2-D convolution in the 16-bit types whose filters fit in shared memory: some dozens of channels,
 * or narrow groups. A block keeps a panel of filters and works through tiles of y. It reads each
 * pixel of x once, as part of the patch behind a tile, and the next patch arrives during the sums.
 *
 *     patch[chunk of 8 channels][image][row][column % stride][column / stride]
 *
 * So the pixels that a tap meets for neighbouring outputs lie side by side. The depth of a sum is
 * the chunks of each tap in turn, and a table has their distances from a window's first.
 *
 * A warp has a slab of 16 or 32 filters, and as many pixels as make 32 sums for a thread. Its
 * filters are so permuted that a lane ends with neighbouring channels. Narrow groups are convolved
 * as if a slab were one group, whose weights are zero between different groups. */
#ifndef OPS_CONV_CUDA_FEW_CHANNELS_CUH
#define OPS_CONV_CUDA_FEW_CHANNELS_CUH

#include "cuda/channel_epilogue.cuh"
#include "cuda/index.cuh"
#include "cuda/mma.cuh"
#include "gemm/cuda/product.cuh"

extern "C" {
#include "conv/cuda/lowering.h"
}

constexpr int MOST_WARPS = 16, MOST_PIXELS = 512; /* of a tile */
constexpr int WARP_OUTPUTS = 32 * WARP, CHUNK = CHUNK_BYTES / 2;

enum { ACROSS, DOWN, IMAGES, SIDES };

struct side {
    int in, out, taps, stride, dilation, pad;
    int tile, patch; /* pixels */
    int pitch;       /* chunks from one to the next in a patch; ACROSS: from phase to phase */
    divisor by_tile, by_tiles;
    int64_t strides[PRODUCT_OPERANDS];
};

struct slab_plan {
    side sides[SIDES];
    int slab, slabs;     /* filters of a warp, and so many for each block */
    int inputs, outputs; /* channels, over all groups */
    bool grouped, copies_x, copies_filters, may_invent_nans;
    int tap_chunks, depth_chunks, steps;
    int plane;          /* the distance from chunk to chunk of a pixel */
    int loaders;        /* threads for each chunk of a patch's row, which take the rows in turn */
    int filter_loaders; /* the same for each chunk of the depth, and the filters */
    int64_t channel_stride;
    int table_at, patch_at, patch_bytes;
    uint32_t tiles, workers; /* for each panel */
    divisor by_slabs, by_pixel_chunks, by_columns, by_loaders, by_stride, by_tap_chunks, by_taps,
        by_depth, by_group;

    /* Odd, against bank conflicts. */
    HOST_DEVICE int filter_chunks() const {
        return 2 * steps + 1;
    }
    DEVICE int column_at(uint32_t column) const {
        int phase = by_stride.peel(column);
        return phase * sides[ACROSS].pitch + column;
    }
};

struct slab_job {
    device_product p;
    device_epilogue e;
    slab_plan plan;
};

struct position {
    int at[SIDES];

    /* A position within a tile, in fields that can be compared all at once. */
    static constexpr int FIELD = 10;
    static constexpr uint32_t GUARDS = (1 | 1 << FIELD | 1 << 2 * FIELD) << (FIELD - 1);
    static_assert(MOST_PIXELS <= 1 << (FIELD - 1));
    DEVICE uint32_t packed() const {
        return at[ACROSS] | at[DOWN] << FIELD | at[IMAGES] << 2 * FIELD;
    }
};

/* Takes an index apart by one of each side's divisors. */
DEVICE position position_of(const slab_plan &plan, divisor side::*by, uint32_t index) {
    int across = (plan.sides[ACROSS].*by).peel(index), down = (plan.sides[DOWN].*by).peel(index);
    return {{across, down, (int)index}};
}

DEVICE position first_output(const slab_plan &plan, uint32_t tile) {
    position first = position_of(plan, &side::by_tiles, tile);
    UNROLLED_FOR (i, SIDES)
        first.at[i] *= plan.sides[i].tile;
    return first;
}

DEVICE int64_t offset_of(const slab_job &job, int operand, const position &pixel) {
    int64_t offset = job.p.operand[operand].start;
    UNROLLED_FOR (i, SIDES)
        offset += pixel.at[i] * job.plan.sides[i].strides[operand];
    return offset;
}

/* Fills one chunk of every few rows of a patch, with `count` channels of x and then zeros. */
DEVICE void load_rows(const slab_plan &plan, const uint16_t *from, int count, int top, int row,
                      uint32_t to) {
    constexpr int IN_FLIGHT = 4;
    const side &down = plan.sides[DOWN];
    const int step = plan.loaders, to_step = step * down.pitch * CHUNK_BYTES;
    const int64_t from_step = step * down.strides[PRODUCT_X];
    if (plan.copies_x) {
#pragma unroll 1
        for (; row < down.patch; row += step, from += from_step, to += to_step)
            copy_async(to, from, is_below(top + row, down.in) ? 2 * count : 0);
        return;
    }
#pragma unroll 1
    for (; row < down.patch; row += IN_FLIGHT * step) {
        uint32_t values[IN_FLIGHT][CHUNK];
        UNROLLED_FOR (i, IN_FLIGHT) {
            int own = row + i * step;
            int inside = own < down.patch && is_below(top + own, down.in) ? count : 0;
            UNROLLED_FOR (c, CHUNK)
                values[i][c] = c < inside ? from[c * plan.channel_stride] : 0;
            from += from_step;
        }
        UNROLLED_FOR (i, IN_FLIGHT) {
            auto word = [&](int w) { return values[i][2 * w] | values[i][2 * w + 1] << 16; };
            if (row + i * step < down.patch)
                *(uint4 *)__cvta_shared_to_generic(to) = {word(0), word(1), word(2), word(3)};
            to += to_step;
        }
    }
}

/* Starts to load the patch of a tile; await_copies() ends that. */
DEVICE void load_patch(const slab_job &job, uint32_t tile, int first_channel, uint32_t patch) {
    const slab_plan &plan = job.plan;
    const side *sides = plan.sides;
    position corner = first_output(plan, tile);
    UNROLLED_FOR (i, IMAGES)
        corner.at[i] = corner.at[i] * sides[i].stride - sides[i].pad;
#pragma unroll 1
    for (uint32_t index = threadIdx.x;; index += blockDim.x) {
        uint32_t image = index, chunk = plan.by_pixel_chunks.peel(image);
        uint32_t column = plan.by_columns.peel(image), row = plan.by_loaders.peel(image);
        if (image >= sides[IMAGES].patch)
            break;
        position in = {{corner.at[ACROSS] + (int)column, corner.at[DOWN] + (int)row,
                        corner.at[IMAGES] + (int)image}};
        int channel = first_channel + chunk * CHUNK;
        bool inside = is_below(in.at[ACROSS], sides[ACROSS].in) && in.at[IMAGES] < sides[IMAGES].in;
        int to = chunk * plan.plane + image * sides[IMAGES].pitch + row * sides[DOWN].pitch +
                 plan.column_at(column);
        load_rows(plan,
                  (const uint16_t *)job.p.operand[PRODUCT_X].data + offset_of(job, PRODUCT_X, in) +
                      channel * plan.channel_stride,
                  inside ? min(max(plan.inputs - channel, 0), CHUNK) : 0, corner.at[DOWN], row,
                  patch + to * CHUNK_BYTES);
    }
    commit_copies();
}

/* Row 8 j + 2 t + i of a slab is the filter that lane t of a quad ends with as its 2 j + i. A
 * thread keeps to one chunk of the depth, so it finds the tap only once. */
template <int SLAB, bool COPIES>
DEVICE void load_filters(const slab_job &job, int first, char *memory) {
    const slab_plan &plan = job.plan;
    const gpu_matrix &w = job.p.operand[PRODUCT_W];
#pragma unroll 1
    for (uint32_t index = threadIdx.x; index < 2 * plan.steps * plan.filter_loaders;
         index += blockDim.x) {
        uint32_t first_row = index, depth = plan.by_depth.peel(first_row), down = depth;
        int in_slab = plan.by_tap_chunks.peel(down) * CHUNK, across = plan.by_taps.peel(down);
        int channels = depth < plan.depth_chunks ? (int)job.p.channels : 0;
        const uint16_t *tap =
            (const uint16_t *)w.data + w.start + down * w.pixel[HEIGHT] + across * w.pixel[WIDTH];
#pragma unroll 4
        for (uint32_t row = first_row; row < plan.slabs * SLAB; row += plan.filter_loaders) {
            uint32_t own = row % 8 / 2 * (SLAB / 4) + row % SLAB / 8 * 2 + row % 2;
            uint32_t output = first + row / SLAB * SLAB + own, group = output;
            uint32_t filter = plan.by_group.peel(group);
            int channel = in_slab - (plan.grouped ? own - filter : 0);
            int end = output < plan.outputs ? channels : 0;
            const uint16_t *from = tap + group * w.batch[0] + filter * w.row;
            char *to = memory + (row * plan.filter_chunks() + depth) * CHUNK_BYTES;
            if constexpr (COPIES) {
                copy_async(shared_address(to), from + channel,
                           is_below(channel, end) ? 2 * min(end - channel, CHUNK) : 0);
            } else {
                packet<uint16_t, CHUNK> values;
                from += channel * w.col;
                UNROLLED_FOR (i, CHUNK)
                    values.at[i] = is_below(channel + i, end) ? from[i * w.col] : 0;
                *(packet<uint16_t, CHUNK> *)to = values;
            }
        }
    }
    commit_copies();
}

DEVICE void fill_table(const slab_plan &plan, uint32_t *table) {
    for (uint32_t depth = threadIdx.x; depth < 2 * plan.steps; depth += blockDim.x) {
        uint32_t down = depth < plan.depth_chunks ? depth : 0;
        uint32_t chunk = plan.by_tap_chunks.peel(down), across = plan.by_taps.peel(down);
        table[depth] = (chunk * plan.plane + plan.column_at(across * plan.sides[ACROSS].dilation) +
                        down * plan.sides[DOWN].dilation * plan.sides[DOWN].pitch) *
                       CHUNK_BYTES;
    }
}

template <typename T>
static __device__ __noinline__ float sum_alone(const slab_job &job, int across, int down, int image,
                                               uint32_t output) {
    const device_product &p = job.p;
    const gpu_matrix &x = p.operand[PRODUCT_X], &w = p.operand[PRODUCT_W];
    const side *sides = job.plan.sides;
    int64_t row = ((int64_t)image * sides[DOWN].out + down) * sides[ACROSS].out + across;
    int filter = job.plan.by_group.peel(output);
    float sum = 0;
    p.each_tap(output, row, [&](int64_t in_x, int64_t in_w) {
#pragma unroll 1
        for (int c = 0; c < (int)p.channels; c++)
            sum += float(((const T *)x.data)[in_x + c * x.col]) *
                   float(((const T *)w.data)[in_w + filter * w.row + c * w.col]);
    });
    return sum;
}

template <typename T, int SLAB>
struct slab_warp {
    static constexpr int STRIPS = WARP_OUTPUTS / SLAB / 16, PIXELS = 2 * STRIPS, N = SLAB / 4;

    const slab_job &job;
    int lane = threadIdx.x % WARP, first_pixel, channel;
    uint32_t filters, windows[STRIPS]; /* of the rows that this lane names to load_matrices() */
    uint32_t places[PIXELS];           /* of its outputs in a tile... */
    int offsets[2][PIXELS];            /* ...and in the residual and y */

    DEVICE slab_warp(const slab_job &of, int first_output, uint32_t memory) : job(of) {
        const slab_plan &plan = job.plan;
        uint32_t turn = threadIdx.x / WARP, slab = plan.by_slabs.peel(turn);
        first_pixel = turn * STRIPS * 16, channel = first_output + slab * SLAB + lane % 4 * N;
        filters = memory +
                  ((slab * SLAB + lane % 8 + lane / 16 * 8) * plan.filter_chunks() + lane / 8 % 2) *
                      CHUNK_BYTES;
        UNROLLED_FOR (strip, STRIPS) {
            position o = position_of(plan, &side::by_tile, first_pixel + 16 * strip + lane % 16);
            int at = o.at[ACROSS] + o.at[DOWN] * plan.sides[DOWN].stride * plan.sides[DOWN].pitch +
                     min(o.at[IMAGES], plan.sides[IMAGES].tile - 1) * plan.sides[IMAGES].pitch;
            windows[strip] =
                (at + (plan.grouped ? slab * (SLAB / CHUNK) * plan.plane : 0)) * CHUNK_BYTES;
        }
        UNROLLED_FOR (i, PIXELS) {
            position o = position_of(plan, &side::by_tile, first_pixel + 8 * i + lane / 4);
            places[i] = o.packed();
            UNROLLED_FOR (which, 2) {
                offsets[which][i] = 0;
                UNROLLED_FOR (s, SIDES)
                    offsets[which][i] +=
                        o.at[s] * (uint32_t)plan.sides[s].strides[PRODUCT_RESIDUAL + which];
            }
        }
    }

    /* y[i * N + j] becomes the sum of the lane's pixel i and channel j. */
    DEVICE void multiply(uint32_t patch, const uint32_t *table, float (&y)[PIXELS * N]) const {
        float sums[STRIPS][SLAB / 8][4] = {};
#pragma unroll 3
        for (int step = 0; step < job.plan.steps; step++) {
            uint32_t a[STRIPS][4], b[SLAB / 16][4], at = patch + table[2 * step + lane / 16];
            UNROLLED_FOR (j, SLAB / 16)
                load_matrices(b[j], filters + (16 * j * job.plan.filter_chunks() + 2 * step) *
                                                  CHUNK_BYTES);
            UNROLLED_FOR (strip, STRIPS)
                load_matrices(a[strip], at + windows[strip]);
            UNROLLED_FOR (strip, STRIPS)
                UNROLLED_FOR (j, SLAB / 8)
                    mma<T>(sums[strip][j], a[strip], b[j / 2][j % 2 * 2], b[j / 2][j % 2 * 2 + 1]);
        }
        UNROLLED_FOR (i, PIXELS)
            UNROLLED_FOR (j, N)
                y[i * N + j] = sums[i / 2][j / 2][i % 2 * 2 + j % 2];
    }

    /* The lane's share of one tile. */
    struct share {
        position first;
        uint32_t inside;   /* a bit for each pixel */
        int64_t starts[2]; /* in the residual and y */
    };

    DEVICE share locate(uint32_t tile) const {
        share own = {first_output(job.plan, tile)};
        position last;
        UNROLLED_FOR (s, SIDES)
            last.at[s] = min(job.plan.sides[s].out - own.first.at[s], job.plan.sides[s].tile) - 1;
        uint32_t limits = channel < job.plan.outputs ? last.packed() | position::GUARDS : 0;
        UNROLLED_FOR (i, PIXELS)
            own.inside |= (limits && !(~(limits - places[i]) & position::GUARDS)) << i;
        UNROLLED_FOR (which, 2)
            own.starts[which] = offset_of(job, PRODUCT_RESIDUAL + which, own.first) + channel;
        return own;
    }

    DEVICE void prefetch_residual(const share &own) const {
        UNROLLED_FOR (i, PIXELS)
            if (own.inside >> i & 1)
                asm volatile("prefetch.global.L2 [%0];" ::"l"((const T *)job.e.residual +
                                                              own.starts[0] + offsets[0][i]));
    }

    /* A weight that only pads, times an infinity or NaN, is a NaN that does not belong in a sum. */
    DEVICE void redo_nans(const share &own, float (&y)[PIXELS * N]) const {
        float all = 0;
        UNROLLED_FOR (i, PIXELS * N)
            all += y[i];
        if (__builtin_expect(!isnan(all), true))
            return;
#pragma unroll 1
        for (int i = 0; i < PIXELS * N; i++) {
            if (!(own.inside >> i / N & 1))
                continue;
            position o = position_of(job.plan, &side::by_tile, first_pixel + i / N * 8 + lane / 4);
            UNROLLED_FOR (s, SIDES)
                o.at[s] += own.first.at[s];
            float sum = sum_alone<T>(job, o.at[ACROSS], o.at[DOWN], o.at[IMAGES], channel + i % N);
            UNROLLED_FOR (j, PIXELS * N)
                y[j] = j == i && isnan(y[j]) ? sum : y[j];
        }
    }

    DEVICE void finish(const share &own, const channel_terms<T, N> &terms,
                       float (&y)[PIXELS * N]) const {
        if (job.plan.may_invent_nans)
            redo_nans(own, y);
        terms.template finish_pixels<PIXELS>(
            job.e, y, [&](int i) { return own.inside >> i & 1; },
            [&](int operand, int i) {
                return own.starts[operand - PRODUCT_RESIDUAL] +
                       offsets[operand - PRODUCT_RESIDUAL][i];
            });
    }
};

template <typename T, int SLAB>
static __global__ void __launch_bounds__(MOST_WARPS *WARP, 1)
    convolve_patches(const __grid_constant__ slab_job job) {
    extern __shared__ __align__(128) char memory[];
    using worker = slab_warp<T, SLAB>;
    const slab_plan &plan = job.plan;
    uint32_t panels = gridDim.x / plan.workers, tile = blockIdx.x / panels;
    int first = blockIdx.x % panels * plan.slabs * SLAB, first_input = plan.grouped ? first : 0;
    uint32_t patch = shared_address(memory) + plan.patch_at;
    uint32_t *table = (uint32_t *)(memory + plan.table_at);
    admit_next_kernel();
    fill_table(plan, table);
    const worker warp(job, first, shared_address(memory));
    await_earlier_kernels();
    if (plan.copies_filters)
        load_filters<SLAB, true>(job, first, memory);
    load_patch(job, tile, first_input, patch);
    if (!plan.copies_filters)
        load_filters<SLAB, false>(job, first, memory);
    const channel_terms<T, worker::N> terms(job.e, min(warp.channel, plan.outputs - worker::N),
                                            job.p.operand[PRODUCT_SCALE].col,
                                            job.p.operand[PRODUCT_BIAS].col);
    for (int flip = plan.patch_bytes; tile < plan.tiles;
         tile += plan.workers, patch += flip, flip = -flip) {
        await_copies<0>();
        __syncthreads();
        if (tile + plan.workers < plan.tiles)
            load_patch(job, tile + plan.workers, first_input, patch + flip);
        float y[worker::PIXELS * worker::N];
        auto own = warp.locate(tile);
        if (job.e.residual)
            warp.prefetch_residual(own);
        warp.multiply(patch, table, y);
        warp.finish(own, terms, y);
    }
}

#endif
