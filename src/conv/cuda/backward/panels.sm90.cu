/* The weight gradient's Hopper kernel. A block forms one tile over one split of the pixels.
 *
 *     four producer threads  -- TMA -->  ring of [ left panels | right panels ]  -->  wgmma
 *                         full[stage] counts bytes            empty[stage] counts warps
 *
 * A panel is 64 pixels by 64 channels, as it lies in a channels-last image, so wgmma reads both
 * factors across the depth. TMA's im2col mode finds the pixels that a tap meets, and gives zeros
 * for the padding. In TF32 a windowed panel is two boxes of 32 pixels by 32 channels, and a plain
 * one 64 channels by 32 pixels. Registers: a consumer thread has 32 sums for each panel of its
 * width. */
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
        first[WINDOWED] =
            g.by_tiles[WINDOWED].peel(rest) * (g.left == PLAIN ? g.across * g.width : g.down);
        first[PLAIN] =
            g.by_tiles[PLAIN].peel(rest) * (g.left == PLAIN ? g.down : g.across * g.width);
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
    bool is_left = index < g.down, windowed = is_left == (g.left == WINDOWED);
    uint32_t panel =
        (windowed ? b.first[WINDOWED] : b.first[PLAIN]) + index - (is_left ? 0 : g.down);
    panel_source source = {index < g.down + g.across * g.width && panel < g.panels[windowed],
                           windowed, b.bundle * g.bundle * (int)job.factor[windowed].channels};
    source.channel += (windowed ? g.by_tap_panels.peel(panel) : panel) * PANEL_CHANNELS;
    uint32_t tap = windowed ? panel : 0;
    source.shift.x = job.by_taps[WIDTH].fast.peel(tap) * (int)axis[WIDTH].dilation;
    source.shift.y = job.by_taps[HEIGHT].fast.peel(tap) * (int)axis[HEIGHT].dilation;
    source.shift.z = tap * (int)axis[DEPTH].dilation;
    return source;
}

template <typename T>
DEVICE void load_panel(const panel_grid &g, const panel_maps &maps, const panel_source &s,
                       uint32_t to, uint32_t barrier, int pixel, window_tap at) {
    constexpr int BOXES = sizeof(T) / 2;
    if (BOXES > 1 && !s.windowed)
        return tma_load(to, maps.factor[PLAIN], barrier, pixel, s.channel, 0);
    UNROLLED_FOR (box, BOXES) {
        if (g.flat[s.windowed])
            tma_load(to, maps.factor[s.windowed], barrier, at.channel, pixel, 0);
        else
            tma_load_im2col(to, maps.factor[s.windowed], barrier, 0, g.deep, at);
        to += PANEL_STEP_BYTES / BOXES, at.channel += PANEL_CHANNELS / BOXES;
    }
}

template <typename T>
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
        uint32_t pixel = (b.first_step + step) * g.step_pixels, image = pixel;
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
            if (s.exists)
                load_panel<T>(g, maps, s, to, b.full(stage), pixel,
                              {s.channel, (int)image, from, s.shift});
        }
        if (++stage == g.stages)
            stage = 0, parity ^= 1;
    }
}

/* Starts a step's products, from panels at these addresses. */
template <typename T, int WIDE>
DEVICE void multiply_step(float (&sums)[WIDE * PANEL_SUMS], uint32_t left, uint32_t right,
                          bool add) {
    constexpr int DEPTHS = 4, ADVANCE = PANEL_STEP_BYTES / DEPTHS / 16; /* descriptors count 16 B */
    uint64_t b = matrix_descriptor(right, PANEL_STEP_BYTES);
    if constexpr (sizeof(T) == 2) {
        wgmma_begin();
        UNROLLED_FOR (i, DEPTHS)
            wgmma<T, WIDE * PANEL_CHANNELS, true, true>(
                sums, matrix_descriptor(left, PANEL_STEP_BYTES) + i * ADVANCE, b + i * ADVANCE,
                add || i > 0);
    } else {
        uint32_t a[DEPTHS][4];
        load_across_the_depth((const char *)__cvta_shared_to_generic(left),
                              threadIdx.x % WARPGROUP / WARP * WARP_ROWS + threadIdx.x % WARP / 4,
                              a);
        wgmma_begin();
        UNROLLED_FOR (i, DEPTHS)
            wgmma<T, WIDE * PANEL_CHANNELS>(sums, a[i], b + 2 * i, add || i > 0);
    }
    wgmma_commit();
}

/* `left` and `right` are this warpgroup's first panels in a stage. */
template <typename T, int WIDE>
DEVICE void multiply(float (&sums)[WIDE * PANEL_SUMS], const panel_grid &g, const block_plan &b,
                     int left, int right) {
    constexpr int PENDING = sizeof(T) == 2; /* factors in registers must stay as they are */
    uint32_t empty = in_block(b.empty(0), 0);
#pragma unroll 1
    for (int step = 0, stage = 0, parity = 0, previous = 0; step < b.steps; step++) {
        uint32_t panels = b.ring + stage * b.stage_bytes;
        barrier_wait(b.full(stage), parity);
        multiply_step<T, WIDE>(sums, panels + left * PANEL_STEP_BYTES,
                               panels + right * PANEL_STEP_BYTES, step > 0);
        wgmma_await<PENDING>();
        barrier_arrive_if(threadIdx.x % WARP == 0 && step >= PENDING,
                          empty + 8 * (PENDING ? previous : stage));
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

/* The same for sums whose rows are the windowed factor's. A warpgroup transposes them together. */
template <int WIDE>
DEVICE void store_transposed_sums(const device_job &job, const panel_grid &g, const block_plan &b,
                                  const float (&sums)[WIDE * PANEL_SUMS], int first_plain,
                                  int panel) {
    constexpr int PANEL_FLOATS = PANEL_CHANNELS * STAGED_PITCH;
    int lane = threadIdx.x % WARP, group = threadIdx.x / WARPGROUP - 1;
    int row = threadIdx.x % WARPGROUP / WARP * WARP_ROWS;
    float *staged = (float *)__cvta_shared_to_generic(b.ring) + group * WIDE * PANEL_FLOATS;
    float *own = staged + lane % 4 * 2 * STAGED_PITCH + row + lane / 4;
    UNROLLED_FOR (i, WIDE * PANEL_SUMS)
        own[(i / 4 * 8 + i % 2) * STAGED_PITCH + i / 2 % 2 * 8] = sums[i];
    sync_threads(1, blockDim.x - WARPGROUP);
#pragma unroll 1
    for (int i = 0; i < min(WIDE, g.panels[PLAIN] - first_plain) && panel < g.panels[WINDOWED]; i++)
        store_panel(job,
                    locate_row(job, g, b, (first_plain + i) * PANEL_CHANNELS + row + lane, panel),
                    staged + i * PANEL_FLOATS + row * STAGED_PITCH);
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
            produce<T>(job, g, maps, b, warp);
        return;
    }
    int left = g.across > 1 ? 0 : group, right = g.across > 1 ? group * WIDE : 0;
    float sums[WIDE * PANEL_SUMS];
    multiply<T, WIDE>(sums, g, b, left, g.down + right);
    sync_threads(1, blockDim.x - WARPGROUP);
    await_earlier_kernels();
    if constexpr (sizeof(T) == 2)
        store_sums<WIDE>(job, g, b, sums,
                         (b.first[PLAIN] + left) * PANEL_CHANNELS + warp % 4 * WARP_ROWS,
                         b.first[WINDOWED] + right);
    else
        store_transposed_sums<WIDE>(job, g, b, sums, b.first[PLAIN] + right,
                                    b.first[WINDOWED] + left);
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
    return with_float_type(job->dtype, [&](auto zero) {
        return launch_kernel(l, kernel_of<decltype(zero)>(g.width), blocks, *maps, *job, g);
    });
}
