/* The Hopper kernel. A block stays on its processor and works through tiles of y.
 *
 *     producer: one thread     TMA      ring of stages in shared memory        consumer warpgroups
 *     x and w  ------------------->  [ rows x 128 B | cols x 128 B ] ... ---->  wgmma, epilogue
 *                          full[stage] counts bytes     empty[stage] counts warps
 *
 * The producer runs ahead into the next tile during an epilogue. With several teams of consumers,
 * one multiplies while the others finish their tiles, in the order that turn[team] keeps.
 *
 * Registers: a consumer thread has up to 128 sums, and two fragments of 32 in the epilogue. */
#ifndef OPS_GEMM_CUDA_WGMMA_CUH
#define OPS_GEMM_CUDA_WGMMA_CUH

#include "cuda/hopper.cuh"
#include "gemm/cuda/fragment.cuh"

extern "C" {
#include "gemm/cuda/wgmma.h"
}

constexpr int PANEL_BYTES = PANEL * STEP_BYTES;
constexpr int PRODUCER_REGISTERS = 56;
constexpr uint16_t BOTH_BLOCKS = 3;

struct tile {
    int split, batch, row, col;
    int first_step, steps;
};

struct schedule : wgmma_plan {
    divisor by_matrix, by_batches, by_band, by_band_width, by_last_width, by_tap_steps;
    divisor by_taps[WINDOW_AXES], by_output[WINDOW_AXES];

    schedule(const wgmma_plan &plan, const gpu_product &p)
        : wgmma_plan(plan), by_matrix(row_tiles * col_tiles), by_batches(p.batches),
          by_band(row_tiles * band), by_band_width(band), by_last_width((col_tiles - 1) % band + 1),
          by_tap_steps(tap_steps) {
        for (int axis = 0; axis < WINDOW_AXES; axis++)
            by_taps[axis] = p.window[axis].taps, by_output[axis] = p.window[axis].out;
    }

    DEVICE int cluster_size() const {
        return shared ? 2 : 1;
    }
    DEVICE uint32_t first_tile() const {
        return shared ? blockIdx.x / 2 : blockIdx.x;
    }
    DEVICE uint32_t tile_stride() const {
        return shared ? blocks / 2 : blocks;
    }
    DEVICE tile locate(uint32_t index) const {
        uint32_t band_index = by_matrix.peel(index), batch = by_batches.peel(index);
        uint32_t row = by_band.peel(band_index), col = band_index * band;
        col += (col + band <= col_tiles ? by_band_width : by_last_width).peel(row);
        row = shared == SHARES_W ? 2 * row + blockIdx.x % 2 : row;
        col = shared == SHARES_X ? 2 * col + blockIdx.x % 2 : col;
        int first = index * split_steps;
        return {(int)index,      (int)batch, (int)row * rows,
                (int)col * cols, first,      min(split_steps, steps - first)};
    }
};

/* The block's shared memory, and one thread's position in the ring. */
struct ring {
    uint32_t stages_start, stage_bytes, barriers;
    char *store_buffers;
    int stages, stage = 0, parity = 0;

    DEVICE ring(const schedule &s) : stage_bytes((s.rows + s.cols) * STEP_BYTES), stages(s.stages) {
        extern __shared__ char memory[];
        uint32_t skip = -shared_address(memory) % SWIZZLE_PERIOD;
        stages_start = shared_address(memory) + skip;
        store_buffers = memory + skip + stages * stage_bytes;
        barriers = shared_address(store_buffers) + s.groups * s.teams * STORE_BYTES_PER_GROUP;
    }
    DEVICE uint32_t data() const {
        return stages_start + stage * stage_bytes;
    }
    DEVICE uint32_t full(int index) const {
        return barriers + 8 * index;
    }
    DEVICE uint32_t empty(int index) const {
        return full(MOST_STAGES + index);
    }
    DEVICE uint32_t turn(int team) const {
        return full(2 * MOST_STAGES + team);
    }
    DEVICE void advance() {
        if (++stage == stages)
            stage = 0, parity ^= 1;
    }
    DEVICE void skip(int steps) {
        int laps = (stage + steps) / stages;
        stage += steps - laps * stages, parity ^= laps % 2;
    }
};

/* Batches and taps are the third coordinate of a map, which counts chunks from `data`. */
template <typename T>
DEVICE int slab_at(int64_t offset) {
    return (int)(offset >> (sizeof(T) == 2 ? 3 : 2));
}

/* Loads one step of `size` rows of a factor, or this block's half of it. */
DEVICE void load_factor(const CUtensorMap &map, tma_route route, bool halved, uint32_t to,
                        uint32_t barrier, int size, int row, int channel, int slab) {
    auto load = [&](uint32_t address, int x, int y) {
        if (halved)
            tma_multicast(address, map, barrier, BOTH_BLOCKS, x, y, slab);
        else
            tma_load(address, map, barrier, x, y, slab);
    };
    int second = halved ? blockIdx.x % 2 : 0;
    if (route == LOAD_ROWS) {
        load(to + second * size / 2 * STEP_BYTES, channel, row + second * size / 2);
    } else {
#pragma unroll 1
        for (int at = 0; at < size; at += PANEL)
            load(to + (at + second * PANEL / 2) * STEP_BYTES, row + at,
                 channel + second * PANEL / 2);
    }
}

/* The first window that this block loads for a tile. */
DEVICE window_tap first_window(const device_product &p, const schedule &s, uint32_t row) {
    int corner[WINDOW_AXES];
    UNROLLED_FOR (i, WINDOW_AXES) {
        int axis = WINDOW_AXES - 1 - i;
        const window_axis &w = p.window[axis];
        corner[i] = (int)s.by_output[axis].peel(row) * (int)w.stride - (int)w.pad;
    }
    return {0, (int)row, {corner[0], corner[1], corner[2]}};
}

/* What one step of the sum covers. */
struct depth_step {
    int channel, w_slab;
    int3 tap; /* in pixels */
};

template <typename T>
DEVICE depth_step locate_step(const device_product &p, const schedule &s, uint32_t step) {
    constexpr int DEPTH = STEP_BYTES / sizeof(T);
    if (s.route[PRODUCT_X] < LOAD_WINDOWS)
        return {(int)step * DEPTH};
    int channel = s.by_tap_steps.peel(step) * DEPTH, w_slab = 0, tap[WINDOW_AXES];
    UNROLLED_FOR (i, WINDOW_AXES) {
        int axis = WINDOW_AXES - 1 - i, index = axis ? s.by_taps[axis].peel(step) : step;
        w_slab += index * slab_at<T>(p.operand[PRODUCT_W].pixel[axis]);
        tap[i] = index * (int)p.window[axis].dilation;
    }
    return {channel, w_slab, {tap[0], tap[1], tap[2]}};
}

/* While the kernel before this one ends, the first weights can already leave device memory. */
template <typename T>
DEVICE void prefetch_weights(const device_product &p, const schedule &s, const wgmma_maps &maps) {
    tile t = s.locate(s.first_tile());
    if (s.route[PRODUCT_W] != LOAD_ROWS || t.row >= s.rows * s.cluster_size())
        return;
    int slab = slab_at<T>(p.batch_offset(PRODUCT_W, t.batch));
    int col = t.col + (s.shared == SHARES_W ? blockIdx.x % 2 * s.cols / 2 : 0);
    if (lane_index() < min(t.steps, s.stages)) {
        depth_step at = locate_step<T>(p, s, t.first_step + lane_index());
        tma_prefetch(maps.factor[PRODUCT_W], at.channel, col, slab + at.w_slab);
    }
}

template <typename T>
DEVICE void produce(const device_product &p, const schedule &s, const wgmma_maps &maps, ring r) {
    tma_route x_route = s.route[PRODUCT_X];
    bool shares_x = s.shared == SHARES_X;
    int skipped_rows = shares_x ? blockIdx.x % 2 * s.rows / 2 : 0;
    for (uint32_t index = s.first_tile(); index < s.tiles; index += s.tile_stride()) {
        tile t = s.locate(index);
        int64_t x_start = p.batch_offset(PRODUCT_X, t.batch);
        int w_slab = slab_at<T>(p.batch_offset(PRODUCT_W, t.batch));
        window_tap window = first_window(p, s, t.row + skipped_rows);
#pragma unroll 1
        for (int step = 0; step < t.steps; step++, r.advance()) {
            depth_step at = locate_step<T>(p, s, t.first_step + step);
            uint32_t full = r.full(r.stage);
            barrier_wait(r.empty(r.stage), r.parity ^ 1);
            barrier_arrive_expecting(full, r.stage_bytes);
            if (x_route >= LOAD_WINDOWS) {
                window.channel = (int)x_start + at.channel, window.tap = at.tap;
                tma_load_im2col(r.data() + skipped_rows * STEP_BYTES, maps.factor[PRODUCT_X], full,
                                shares_x ? BOTH_BLOCKS : 0, x_route == LOAD_DEEP_WINDOWS, window);
            } else {
                load_factor(maps.factor[PRODUCT_X], x_route, shares_x, r.data(), full, s.rows,
                            t.row, at.channel, slab_at<T>(x_start));
            }
            load_factor(maps.factor[PRODUCT_W], s.route[PRODUCT_W], s.shared == SHARES_W,
                        r.data() + s.rows * STEP_BYTES, full, s.cols, t.col, at.channel,
                        w_slab + at.w_slab);
        }
    }
}

DEVICE void release_stage(const schedule &s, const ring &r, int stage) {
    if (s.shared && lane_index() < 2)
        barrier_arrive_in_block(r.empty(stage), lane_index());
    else if (!s.shared && lane_index() == 0)
        barrier_arrive(r.empty(stage));
}

/* A warpgroup's share of a tile: STRIPS of 64 rows by COLS. */
template <typename T, int STRIPS, int COLS>
struct consumer {
    static constexpr int SUMS = STRIPS * COLS / 2, ACROSS = COLS / FRAGMENT_COLS;
    static constexpr int MOST_GROUPS = SUMS > 64 ? 2 : 3, REGISTERS = SUMS > 64 ? 224 : 152;

    const device_product &p;
    const schedule &s;
    ring r;
    int team, group, stores = 0;
    float sums[SUMS];

    template <bool X_ACROSS, bool W_ACROSS>
    DEVICE void multiply_as(int steps) {
        /* Descriptors count 16 bytes, and an instruction takes 32 bytes or 16 rows of depth. */
        constexpr int X_ADVANCE = X_ACROSS ? STEP_BYTES : 2, W_ADVANCE = W_ACROSS ? STEP_BYTES : 2;
        int previous = 0;
#pragma unroll 1
        for (int step = 0; step < steps; step++, previous = r.stage, r.advance()) {
            uint64_t x = matrix_descriptor(r.data() + group * STRIPS * PANEL_BYTES, PANEL_BYTES);
            uint64_t w = matrix_descriptor(r.data() + s.rows * STEP_BYTES, PANEL_BYTES);
            barrier_wait(r.full(r.stage), r.parity);
            wgmma_begin();
            UNROLLED_FOR (i, 4)
                UNROLLED_FOR (strip, STRIPS)
                    wgmma<T, COLS, X_ACROSS, W_ACROSS>(
                        *(float(*)[COLS / 2])(sums + strip * COLS / 2),
                        x + strip * PANEL_BYTES / 16 + i * X_ADVANCE, w + i * W_ADVANCE,
                        step > 0 || i > 0);
            wgmma_commit();
            wgmma_await<1>();
            if (step > 0)
                release_stage(s, r, previous);
        }
        if (s.teams > 1 && lane_index() == 0)
            barrier_arrive(r.turn(team + 1 < s.teams ? team + 1 : 0));
        wgmma_await<0>();
        pin_registers(sums);
        release_stage(s, r, previous);
    }

    DEVICE void multiply(int steps) {
        bool x_across = s.route[PRODUCT_X] == LOAD_COLUMNS;
        bool w_across = s.route[PRODUCT_W] == LOAD_COLUMNS;
        if constexpr (sizeof(T) == 4)
            multiply_as<false, false>(steps);
        else if (x_across)
            w_across ? multiply_as<true, true>(steps) : multiply_as<true, false>(steps);
        else
            w_across ? multiply_as<false, true>(steps) : multiply_as<false, false>(steps);
    }

    DEVICE void store(const CUtensorMap &map, const place &at, int slab, const fragment &v) {
        int warp = (threadIdx.x - WARPGROUP) / WARP;
        char *buffer = r.store_buffers + (2 * warp + stores++ % 2) * FRAGMENT_BYTES;
        if (sizeof(T) == 2 && s.stores_by_tma) {
            await_store_reads<1>();
            __syncwarp();
            stage_fragment<T>(v, buffer);
            publish_shared();
            __syncwarp();
            if (lane_index() == 0) {
                tma_store(map, shared_address(buffer), (int)at.col, (int)at.row, slab);
                commit_stores();
            }
        } else {
            store_fragment<T>(p, at, v, buffer);
        }
    }

    DEVICE void finish(const CUtensorMap &map, const tile &t, const float2 (&biases)[ACROSS]) {
        int first_row =
            t.row + group * STRIPS * WGMMA_ROWS + threadIdx.x / WARP % 4 * FRAGMENT_ROWS;
        int slab = slab_at<T>(p.batch_offset(PRODUCT_Y, t.batch));
#pragma unroll 1
        for (int f = 0; f < STRIPS * ACROSS; f++) {
            int row = first_row + f / ACROSS * WGMMA_ROWS, col = t.col + f % ACROSS * FRAGMENT_COLS;
            place at = {t.split,
                        t.batch,
                        row,
                        col,
                        min((int)p.m - row, FRAGMENT_ROWS),
                        min((int)p.n - col, FRAGMENT_COLS)};
            if (at.rows <= 0 || at.cols <= 0)
                continue;
            fragment v;
            pick_fragment(sums, f, p.epilogue.alpha, v);
            float2 bias = biases[0];
            UNROLLED_FOR (i, ACROSS)
                bias = i == f % ACROSS ? biases[i] : bias;
            apply_epilogue<T>(p, at, bias, v);
            store(map, at, slab, v);
        }
    }

    DEVICE void run(const CUtensorMap &y_map) {
        int turn_parity = team == 0;
        r.skip(team * s.steps);
        for (uint32_t index = s.first_tile() + team * s.tile_stride(); index < s.tiles;
             index += s.teams * s.tile_stride(), turn_parity ^= 1) {
            tile t = s.locate(index);
            float2 biases[ACROSS];
            UNROLLED_FOR (i, ACROSS)
                biases[i] = load_column_bias(p, t.batch, t.col + i * FRAGMENT_COLS);
            if (s.teams > 1)
                barrier_wait(r.turn(team), turn_parity);
            multiply(t.steps);
            finish(y_map, t, biases);
            if (s.teams > 1)
                r.skip((s.teams - 1) * s.steps);
        }
        await_store_reads<0>();
    }
};

DEVICE void set_up_barriers(const schedule &s, const wgmma_maps &maps, const ring &r) {
    int index = threadIdx.x, warps = s.groups * WARPGROUP / WARP;
    if (index < s.stages) {
        barrier_init(r.full(index), 1);
        barrier_init(r.empty(index), warps * s.cluster_size());
        if (index == 0)
            UNROLLED_FOR (team, MOST_TEAMS)
                barrier_init(r.turn(team), warps);
        publish_barriers();
    } else if (index == WARP) {
        prefetch_map(maps.factor[PRODUCT_X]);
        prefetch_map(maps.factor[PRODUCT_W]);
        if (s.stores_by_tma)
            prefetch_map(maps.y);
    }
    __syncwarp();
    s.shared ? sync_cluster() : __syncthreads();
}

template <typename T, int STRIPS, int COLS>
__global__ void __launch_bounds__((consumer<T, STRIPS, COLS>::MOST_GROUPS + 1) * WARPGROUP, 1)
    wgmma_tiles(const __grid_constant__ wgmma_maps maps, const __grid_constant__ device_product p,
                const __grid_constant__ schedule s) {
    using worker = consumer<T, STRIPS, COLS>;
    ring r(s);
    set_up_barriers(s, maps, r);
    admit_next_kernel();
    int warp = __shfl_sync(WHOLE_WARP, threadIdx.x / WARP, 0), index = warp / 4 - 1;
    if (index < 0) {
        shrink_registers<PRODUCER_REGISTERS>();
        if (warp == 1)
            prefetch_weights<T>(p, s, maps);
        if (warp == 0 && elect_one()) {
            await_earlier_kernels();
            produce<T>(p, s, maps, r);
        }
    } else {
        grow_registers<worker::REGISTERS>();
        worker w = {p, s, r, s.teams > 1 ? index : 0, s.teams > 1 ? 0 : index};
        await_earlier_kernels();
        w.run(maps.y);
    }
    /* A block's barriers must outlive the other block's last arrival at them. */
    __syncwarp();
    if (s.shared)
        sync_cluster();
}

template <typename T>
ops_status launch_wgmma(const launch *l, const gpu_product &p, const wgmma_plan &plan,
                        const wgmma_maps &maps) {
    bool tall = plan.rows > plan.groups * WGMMA_ROWS;
    auto kernel = plan.cols == 256   ? wgmma_tiles<T, 1, 256>
                  : plan.cols == 192 ? wgmma_tiles<T, 1, 192>
                  : plan.cols == 128 ? (tall ? wgmma_tiles<T, 2, 128> : wgmma_tiles<T, 1, 128>)
                                     : (tall ? wgmma_tiles<T, 2, 64> : wgmma_tiles<T, 1, 64>);
    grid g = {plan.blocks, (1 + plan.groups * plan.teams) * WARPGROUP, plan.shared_bytes,
              plan.shared ? 2 : 0, true};
    return launch_kernel(l, kernel, g, maps, p, {plan, p});
}

#endif
