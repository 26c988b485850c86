/* The Hopper kernel. A block stays on its processor and works through tiles of y.
 *
 *     producers: a thread each TMA      ring of stages in shared memory        consumer warpgroups
 *     x and w  ------------------->  [ rows x 128 B | cols x 128 B ] ... ---->  wgmma, epilogue
 *                          full[stage] counts bytes     empty[stage] counts warps
 *
 * The producers run ahead into the next tile during an epilogue. With several teams of consumers,
 * one multiplies while the others finish their tiles, in the order that turn[team] keeps.
 *
 * Registers: a consumer thread has up to 128 sums, and a fragment of 32 in the epilogue. */
#ifndef OPS_GEMM_CUDA_WGMMA_CUH
#define OPS_GEMM_CUDA_WGMMA_CUH

#include "gemm/cuda/ending.cuh"
#include "gemm/cuda/wgmma_loads.cuh"

constexpr int PRODUCER_REGISTERS = 56;

/* Hands fragments to TMA where it can take them, from a warp's two buffers in turn. */
struct tma_writer : row_writer {
    const CUtensorMap *map; /* null: it cannot */
    int flip;

    DEVICE void write(const device_product &p, const place &at, int64_t start,
                      const packed_fragment &words) {
        if (__builtin_expect(!map, false))
            return row_writer::write(p, at, start, words);
        buffer += flip, flip = -flip;
        await_store_reads<1>();
        __syncwarp();
        stage_fragment(words, buffer);
        publish_shared();
        __syncwarp();
        if (elect_one())
            tma_store(*map, shared_address(buffer), (int)at.col, (int)at.row, slab_at<half>(start));
        commit_stores();
    }
};

/* A warpgroup's share of a tile: STRIPS of 64 rows by COLS. */
template <typename T, int STRIPS, int COLS>
struct consumer {
    static constexpr int SUMS = STRIPS * COLS / 2, ACROSS = COLS / FRAGMENT_COLS;
    static constexpr int MOST_GROUPS = SUMS > 64 ? 2 : 3, REGISTERS = SUMS > 64 ? 224 : 152;

    const device_product &p;
    const schedule &s;
    ring r;
    int warp, team, group; /* `warp` counts the consumers' */

    /* Descriptors count 16 bytes, and an instruction takes 32 bytes or 16 rows of depth. */
    template <bool X_ACROSS, bool W_ACROSS>
    DEVICE void multiply_step(float (&sums)[SUMS], uint32_t x, uint32_t w, bool add) {
        constexpr int X_ADVANCE = X_ACROSS ? STEP_BYTES : 2, W_ADVANCE = W_ACROSS ? STEP_BYTES : 2;
        uint64_t high = matrix_descriptor(0) >> 32 << 32;
        barrier_wait(r.full(r.stage), r.parity);
        wgmma_begin();
        UNROLLED_FOR (i, 4)
            UNROLLED_FOR (strip, STRIPS)
                wgmma<T, COLS, X_ACROSS, W_ACROSS>(
                    *(float(*)[COLS / 2])(sums + strip * COLS / 2),
                    high | (x + strip * PANEL_BYTES / 16 + i * X_ADVANCE),
                    high | (w + i * W_ADVANCE), add || i > 0);
        wgmma_commit();
    }

    /* Lane b of each warp tells block b of the cluster that a stage is free again. */
    template <bool X_ACROSS, bool W_ACROSS>
    DEVICE void multiply_as(float (&sums)[SUMS], int steps) {
        uint32_t x = matrix_descriptor(r.stages_start + group * STRIPS * PANEL_BYTES, PANEL_BYTES);
        uint32_t w = matrix_descriptor(r.stages_start + s.rows * STEP_BYTES, PANEL_BYTES);
        bool tells = lane_index() < s.cluster_size();
        uint32_t empty = in_block(r.empty(0), tells ? lane_index() : 0);
        int previous = 0;
#pragma unroll 1
        for (int step = 0; step < steps; step++, previous = r.stage, r.advance()) {
            uint32_t offset = r.stage * (r.stage_bytes / 16);
            multiply_step<X_ACROSS, W_ACROSS>(sums, x + offset, w + offset, step > 0);
            wgmma_await<1>();
            barrier_arrive_if(tells && step > 0, empty + 8 * previous);
        }
        if (s.teams > 1 && elect_one())
            barrier_arrive(r.turn(team + 1 < s.teams ? team + 1 : 0));
        wgmma_await<0>();
        pin_registers(sums);
        barrier_arrive_if(tells, empty + 8 * previous);
    }

    DEVICE void multiply(float (&sums)[SUMS], int steps) {
        bool x_across = s.route[PRODUCT_X] == LOAD_COLUMNS;
        bool w_across = s.route[PRODUCT_W] == LOAD_COLUMNS;
        if constexpr (sizeof(T) == 4)
            multiply_as<false, false>(sums, steps);
        else if (__builtin_expect(!x_across && !w_across, true))
            multiply_as<false, false>(sums, steps);
        else if (!x_across)
            multiply_as<false, true>(sums, steps);
        else
            w_across ? multiply_as<true, true>(sums, steps) : multiply_as<true, false>(sums, steps);
    }

    template <bool GENERAL>
    DEVICE void run(const CUtensorMap &y_map) {
        tma_writer writer = {{r.store_buffers + 2 * warp * FRAGMENT_BYTES},
                             s.stores_by_tma ? &y_map : nullptr,
                             FRAGMENT_BYTES};
        int turn_parity = team == 0,
            first_row = group * STRIPS * WGMMA_ROWS + warp % 4 * FRAGMENT_ROWS;
        if (team > 0)
            r.skip(team * s.steps, s);
        for (uint32_t index = s.first_tile() + team * s.tile_stride(); index < s.tiles;
             index += s.teams * s.tile_stride(), turn_parity ^= 1) {
            tile t = s.locate(index);
            await_earlier_kernels();
            uint2 biases[ACROSS];
            load_column_bias(p, t.batch, t.col, biases);
            if (s.teams > 1)
                barrier_wait(r.turn(team), turn_parity);
            float sums[SUMS];
            multiply(sums, t.steps);
            finish_tile<T, GENERAL>(p, sums, biases, writer, [&](int f) {
                int row = t.row + first_row + f / ACROSS * WGMMA_ROWS,
                    col = t.col + f % ACROSS * FRAGMENT_COLS;
                return place{t.split,
                             t.batch,
                             row,
                             col,
                             min((int)p.m - row, FRAGMENT_ROWS),
                             min((int)p.n - col, FRAGMENT_COLS)};
            });
            r.skip((s.teams - 1) * s.steps, s);
        }
        await_store_reads<0>();
    }
};

DEVICE void set_up_barriers(const schedule &s, const wgmma_maps &maps, const ring &r) {
    constexpr int PRODUCERS = 2;
    int index = threadIdx.x, warps = s.groups * WARPGROUP / WARP;
    if (index < 2 * MOST_STAGES + MOST_TEAMS) {
        barrier_init(r.full(index), index < MOST_STAGES       ? PRODUCERS
                                    : index < 2 * MOST_STAGES ? warps * s.cluster_size()
                                                              : warps);
        publish_barriers();
    } else if (index == WARP) {
        prefetch_map(maps.factor[PRODUCT_X]);
        prefetch_map(maps.factor[PRODUCT_W]);
        if (s.stores_by_tma)
            prefetch_map(maps.y);
    }
    __syncthreads();
    if (s.shared)
        meet_cluster();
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
        if (warp < 3 && elect_one())
            produce<T>(p, s, maps, r, warp);
    } else {
        grow_registers<worker::REGISTERS>();
        worker w = {p, s, r, warp - 4, s.teams > 1 ? index : 0, s.teams > 1 ? 0 : index};
        if (p.ending == ENDING_GENERAL)
            w.template run<true>(maps.y);
        else
            w.template run<false>(maps.y);
    }
    /* A block's barriers must outlive the other block's last arrival at them. */
    __syncwarp();
    if (s.shared)
        meet_cluster();
}

template <typename T>
ops_status launch_wgmma(const launch *l, const gpu_product &p, const wgmma_plan &plan,
                        const wgmma_maps &maps) {
    bool tall = plan.rows > plan.groups * WGMMA_ROWS;
    auto kernel = plan.cols == 256   ? wgmma_tiles<T, 1, 256>
                  : plan.cols == 192 ? wgmma_tiles<T, 1, 192>
                  : plan.cols == 128 ? (tall ? wgmma_tiles<T, 2, 128> : wgmma_tiles<T, 1, 128>)
                                     : wgmma_tiles<T, 1, 64>;
    grid g = {plan.blocks, (1 + plan.groups * plan.teams) * WARPGROUP, plan.shared_bytes,
              plan.shared ? 2 : 0, true};
    return launch_kernel(l, kernel, g, maps, p, {plan, p});
}

#endif
