/* The weight gradient's Hopper kernel. A block forms one tile over one split of the pixels.
 *
 *     four producer threads  -- TMA -->  ring of [ plain panels | windowed panels ]  -->  wgmma
 *                         full[stage] counts bytes            empty[stage] counts warps
 *
 * A panel is 64 pixels by 64 channels, as it lies in a channels-last image, so wgmma reads both
 * factors across the depth. TMA's im2col mode finds the pixels that a tap meets, and gives zeros
 * for the padding. Registers: a consumer thread has 32 sums for each panel of its width. */
#include "conv/cuda/backward/job.cuh"
#include "cuda/hopper.cuh"

extern "C" {
#include "conv/cuda/backward/wgmma.h"
}

constexpr int PRODUCERS = WARPGROUP / WARP, PRODUCER_PANELS = MOST_TILE_PANELS / PRODUCERS;
constexpr int PANEL_SUMS = PANEL_CHANNELS / 2, WARP_ROWS = 16;
constexpr int STAGED_PITCH =
    PANEL_CHANNELS + 8; /* keeps four rows of a fragment in different banks */

struct panel_grid : panel_plan {
    divisor by_tiles[FACTORS], by_bundles, by_tap_panels, by_filters;
};

/* A block's work, and its shared memory. */
struct block_plan {
    int split, bundle, first[FACTORS]; /* the tile's first panels */
    int first_step, steps;
    uint32_t ring, stage_bytes, barriers;

    DEVICE block_plan(const panel_grid &g) {
        extern __shared__ __align__(ACCESS_BYTES) char memory[];
        uint32_t rest = blockIdx.x;
        first[WINDOWED] = g.by_tiles[WINDOWED].peel(rest) * g.across * g.width;
        first[PLAIN] = g.by_tiles[PLAIN].peel(rest) * g.down;
        bundle = g.by_bundles.peel(rest), split = rest;
        first_step = split * g.split_steps, steps = min(g.split_steps, g.steps - first_step);
        barriers = shared_address(memory), ring = barriers + RING_BARRIER_BYTES;
        ring += -ring % RING_ALIGNMENT;
        stage_bytes = (g.down + g.across * g.width) * PANEL_STEP_BYTES;
    }
    DEVICE uint32_t full(int stage) const {
        return barriers + 8 * stage;
    }
    DEVICE uint32_t empty(int stage) const {
        return full(DEEPEST_RING + stage);
    }
};

/* Where one panel of a tile comes from. One beyond the factor is not loaded, nor its sums kept. */
struct panel_source {
    bool exists, windowed;
    int channel;
    int3 shift;
};

DEVICE panel_source locate_panel(const device_job &job, const panel_grid &g, const block_plan &b,
                                 int index) {
    const conv_axis *axis = job.factor[WINDOWED].axis;
    bool windowed = index >= g.down;
    uint32_t panel = windowed ? b.first[WINDOWED] + index - g.down : b.first[PLAIN] + index;
    panel_source source = {index < g.down + g.across * g.width && panel < g.panels[windowed],
                           windowed, b.bundle * g.bundle * (int)job.factor[windowed].channels};
    source.channel += (windowed ? g.by_tap_panels.peel(panel) : panel) * PANEL_CHANNELS;
    uint32_t tap = windowed ? panel : 0;
    source.shift.x = job.by_taps[WIDTH].fast.peel(tap) * (int)axis[WIDTH].dilation;
    source.shift.y = job.by_taps[HEIGHT].fast.peel(tap) * (int)axis[HEIGHT].dilation;
    source.shift.z = tap * (int)axis[DEPTH].dilation;
    return source;
}

DEVICE void produce(const device_job &job, const panel_grid &g, const panel_maps &maps,
                    const block_plan &b, int producer) {
    panel_source sources[PRODUCER_PANELS];
    int bytes = 0;
    UNROLLED_FOR (i, PRODUCER_PANELS) {
        sources[i] = locate_panel(job, g, b, producer + i * PRODUCERS);
        bytes += sources[i].exists ? PANEL_STEP_BYTES : 0;
    }
    await_earlier_kernels();
#pragma unroll 1
    for (int step = 0, stage = 0, parity = 1; step < b.steps; step++) {
        uint32_t pixel = (b.first_step + step) * STEP_PIXELS, image = pixel;
        int at[AXES], corner[AXES];
        UNROLLED_FOR (i, AXES) {
            const conv_axis &a = job.factor[WINDOWED].axis[WIDTH - i];
            at[i] = job.by_output[WIDTH - i].fast.peel(image);
            corner[i] = at[i] * (int)a.stride - (int)a.pad;
        }
        barrier_wait(b.empty(stage), parity);
        barrier_arrive_expecting(b.full(stage), bytes);
        UNROLLED_FOR (i, PRODUCER_PANELS) {
            const panel_source &s = sources[i];
            uint32_t to =
                b.ring + stage * b.stage_bytes + (producer + i * PRODUCERS) * PANEL_STEP_BYTES;
            int3 from =
                s.windowed ? int3{corner[0], corner[1], corner[2]} : int3{at[0], at[1], at[2]};
            if (s.exists && g.flat[s.windowed])
                tma_load(to, maps.factor[s.windowed], b.full(stage), s.channel, pixel, 0);
            else if (s.exists)
                tma_load_im2col(to, maps.factor[s.windowed], b.full(stage), 0, g.deep,
                                {s.channel, (int)image, from, s.shift});
        }
        if (++stage == g.stages)
            stage = 0, parity ^= 1;
    }
}

/* `plain` and `windowed` are this warpgroup's first panels in a stage. */
template <typename T, int WIDE>
DEVICE void multiply(float (&sums)[WIDE * PANEL_SUMS], const panel_grid &g, const block_plan &b,
                     int plain, int windowed) {
    constexpr int DEPTHS = 4, ADVANCE = PANEL_STEP_BYTES / DEPTHS / 16; /* descriptors count 16 B */
    uint64_t left = matrix_descriptor(b.ring + plain * PANEL_STEP_BYTES, PANEL_STEP_BYTES);
    uint64_t right = matrix_descriptor(b.ring + windowed * PANEL_STEP_BYTES, PANEL_STEP_BYTES);
    uint32_t empty = in_block(b.empty(0), 0);
#pragma unroll 1
    for (int step = 0, stage = 0, parity = 0, previous = 0; step < b.steps; step++) {
        uint32_t offset = stage * (b.stage_bytes / 16);
        barrier_wait(b.full(stage), parity);
        wgmma_begin();
        UNROLLED_FOR (i, DEPTHS)
            wgmma<T, WIDE * PANEL_CHANNELS, true, true>(
                sums, left + offset + i * ADVANCE, right + offset + i * ADVANCE, step > 0 || i > 0);
        wgmma_commit();
        wgmma_await<1>();
        barrier_arrive_if(threadIdx.x % WARP == 0 && step > 0, empty + 8 * previous);
        previous = stage;
        if (++stage == g.stages)
            stage = 0, parity ^= 1;
    }
    wgmma_await<0>();
    pin_registers(sums);
}

/* A row of sums in one panel of the windowed factor: column `col` of the panel, if it is one of the
 * `count` from `begin` on, goes to offset + col * the channel stride. */
struct row_target {
    int64_t offset;
    int begin, count;

    DEVICE row_target of_lane(int lane) const {
        return {__shfl_sync(WHOLE_WARP, offset, lane), __shfl_sync(WHOLE_WARP, begin, lane),
                __shfl_sync(WHOLE_WARP, count, lane)};
    }
    DEVICE bool keeps(int col) const {
        return is_below(col - begin, count);
    }
};

DEVICE row_target locate_row(const device_job &job, const panel_grid &g, const block_plan &b,
                             uint32_t row, uint32_t panel) {
    const filter_strides &s = job.to.strides;
    int channels = (int)job.factor[WINDOWED].channels;
    int filter = g.by_filters.peel(row), group = b.bundle * g.bundle + row;
    int begin = row * channels - g.by_tap_panels.peel(panel) * PANEL_CHANNELS;
    return {b.split * job.to.split_stride + group * s.group + filter * s.filter +
                job.tap_offset(panel) - begin * s.channel,
            begin, row < g.bundle && group < job.groups ? channels : 0};
}

/* Stores a warp's staged sums of one panel, in whole rows. Lane l has the target of row l. */
DEVICE void store_panel(const device_job &job, const row_target &own, const float *staged) {
    constexpr int ACROSS = PANEL_CHANNELS / QUAD;
    int lane = threadIdx.x % WARP;
    if (job.stores_quads)
        return job.with_destination([&](auto *data) {
            UNROLLED_FOR (i, WARP_ROWS * ACROSS / WARP) {
                int row = i * WARP / ACROSS + lane / ACROSS, col = lane % ACROSS * QUAD;
                row_target t = own.of_lane(row);
                float4 sums = *(const float4 *)(staged + row * STAGED_PITCH + col);
                if (t.keeps(col))
                    job.store_quad(data + t.offset + col, sums);
            }
        });
#pragma unroll 2
    for (int at = lane; at < WARP_ROWS * PANEL_CHANNELS; at += WARP) {
        int row = at / PANEL_CHANNELS, col = at % PANEL_CHANNELS;
        row_target t = own.of_lane(row);
        if (t.keeps(col))
            job.store(t.offset + col * job.to.strides.channel, staged[row * STAGED_PITCH + col]);
    }
}

/* `row` is the warp's first. The ring, which all consumers have left, takes the sums. */
template <int WIDE>
DEVICE void store_sums(const device_job &job, const panel_grid &g, const block_plan &b,
                       const float (&sums)[WIDE * PANEL_SUMS], int row, int first_panel) {
    constexpr int PANEL_FLOATS = WARP_ROWS * STAGED_PITCH;
    int lane = threadIdx.x % WARP, warp = threadIdx.x / WARP - PRODUCERS;
    float *staged = (float *)__cvta_shared_to_generic(b.ring) + warp * WIDE * PANEL_FLOATS;
    float *own = staged + lane / 4 * STAGED_PITCH + lane % 4 * 2;
    UNROLLED_FOR (i, WIDE * PANEL_SUMS / 2) {
        int panel = i / (PANEL_SUMS / 2), col = i % (PANEL_SUMS / 2) / 2 * 8;
        *(float2 *)(own + panel * PANEL_FLOATS + i % 2 * 8 * STAGED_PITCH +
                    col) = {sums[2 * i], sums[2 * i + 1]};
    }
    __syncwarp();
#pragma unroll 1
    for (int i = 0; i < min(WIDE, g.panels[WINDOWED] - first_panel); i++)
        store_panel(job, locate_row(job, g, b, row + lane, first_panel + i),
                    staged + i * PANEL_FLOATS);
}

template <int WIDE>
constexpr int MOST_GROUPS = WIDE > 3 ? 2 : 3;

template <typename T, int WIDE>
static __global__ void __launch_bounds__((1 + MOST_GROUPS<WIDE>)*WARPGROUP, 1)
    panel_sums(const __grid_constant__ panel_maps maps, const __grid_constant__ device_job job,
               const __grid_constant__ panel_grid g) {
    block_plan b(g);
    if (threadIdx.x < 2 * DEEPEST_RING) {
        barrier_init(b.full(threadIdx.x),
                     threadIdx.x < DEEPEST_RING ? PRODUCERS : blockDim.x / WARP - PRODUCERS);
        publish_barriers();
    } else if (threadIdx.x == WARP) {
        prefetch_map(maps.factor[PLAIN]);
        prefetch_map(maps.factor[WINDOWED]);
    }
    __syncthreads();
    admit_next_kernel();
    int warp = __shfl_sync(WHOLE_WARP, threadIdx.x / WARP, 0), group = warp / 4 - 1;
    if (group < 0) {
        if (elect_one())
            produce(job, g, maps, b, warp);
        return;
    }
    int plain = g.across > 1 ? 0 : group, windowed = g.across > 1 ? group * WIDE : 0;
    float sums[WIDE * PANEL_SUMS];
    multiply<T, WIDE>(sums, g, b, plain, g.down + windowed);
    sync_threads(1, blockDim.x - WARPGROUP);
    await_earlier_kernels();
    int row = (b.first[PLAIN] + plain) * PANEL_CHANNELS + warp % 4 * WARP_ROWS;
    store_sums<WIDE>(job, g, b, sums, row, b.first[WINDOWED] + windowed);
}

template <typename T>
static auto kernel_of(int width) {
    return width == 1   ? panel_sums<T, 1>
           : width == 2 ? panel_sums<T, 2>
           : width == 3 ? panel_sums<T, 3>
                        : panel_sums<T, 4>;
}

ops_status launch_panels(const launch *l, const weights_job *job, const panel_plan *plan,
                         const panel_maps *maps) {
    panel_grid g = {*plan,
                    {plan->tiles[PLAIN], plan->tiles[WINDOWED]},
                    plan->bundles,
                    plan->tap_panels[WINDOWED],
                    job->factor[PLAIN].channels};
    int ring_bytes = g.stages * (g.down + g.across * g.width) * PANEL_STEP_BYTES;
    int staged_bytes = g.down * g.across * g.width * PANEL_CHANNELS * STAGED_PITCH * 4;
    grid blocks = {job->splits * g.bundles * g.tiles[PLAIN] * g.tiles[WINDOWED],
                   (1 + g.down * g.across) * WARPGROUP,
                   RING_BARRIER_BYTES + RING_ALIGNMENT + max(ring_bytes, staged_bytes), 0, true};
    auto kernel = job->dtype == OPS_F16 ? kernel_of<half>(g.width) : kernel_of<bfloat>(g.width);
    return launch_kernel(l, kernel, blocks, *maps, *job, g);
}
