/* The Hopper kernel. A block stays on its processor and works through tiles of y.
 *
 *     producers: a thread each TMA      ring of stages in shared memory        consumer warpgroups
 *     x and w  ------------------->  [ rows x 128 B | cols x 128 B ] ... ---->  wgmma, epilogue
 *                          full[stage] counts bytes     empty[stage] counts warps
 *
 * The producers run ahead into the next tile during an epilogue. With several teams of consumers,
 * one multiplies while the others finish their tiles, in the order that turn[team] keeps.
 *
 * Registers: a consumer thread has up to 128 sums, and up to 64 more for an FP8 step's sums, a
 * residual or fragments that wait to be stored. */
#ifndef OPS_GEMM_CUDA_WGMMA_CUH
#define OPS_GEMM_CUDA_WGMMA_CUH

#include "gemm/cuda/wgmma_loads.cuh"
#include "gemm/cuda/wgmma_quantized.cuh"

/* After so many steps of the next tile, TMA has emptied the store buffers. */
constexpr int DRAINING_STEPS = 3;

struct nothing {
    template <typename... Arguments>
    DEVICE void operator()(Arguments...) const {}
};

/* A warpgroup's share of a tile: STRIPS of 64 rows by COLS. */
template <typename T, int STRIPS, int COLS>
struct consumer {
    static constexpr int SUMS = STRIPS * COLS / 2, ACROSS = COLS / FRAGMENT_COLS;
    static constexpr bool IS_FP8 = std::is_same_v<T, e4m3>;
    static constexpr int MOST_GROUPS = SUMS > 64 ? 2 : 3;
    static constexpr int PRODUCER_REGISTERS = IS_FP8 ? 40 : 56;
    static constexpr int REGISTERS = SUMS <= 64 ? 152 : IS_FP8 ? 232 : 224;

    const device_product &p;
    const schedule &s;
    ring r;
    int warp, team, group; /* `warp` counts the consumers' */

    using tile_sums = sum_type<T>[SUMS];

    /* Of this warp, in a tile. */
    DEVICE int first_row() const {
        return group * STRIPS * WGMMA_ROWS + warp % 4 * FRAGMENT_ROWS;
    }

    /* Descriptors count 16 bytes, and an instruction takes 32 bytes or 16 rows of depth. */
    DEVICE static uint64_t descriptor(uint32_t low, int instruction, bool across = false) {
        return matrix_descriptor(0) >> 32 << 32 | (low + instruction * (across ? STEP_BYTES : 2));
    }

    /* FORM is the signs of int8 factors, or which other factors lie across the depth. */
    template <int FORM>
    DEVICE static void start_step(tile_sums &sums, uint32_t x, uint32_t w, bool add) {
        constexpr bool X_ACROSS = sizeof(T) == 2 && FORM & 1, W_ACROSS = sizeof(T) == 2 && FORM & 2;
        wgmma_begin();
        UNROLLED_FOR (i, 4)
            UNROLLED_FOR (strip, STRIPS) {
                auto &own = *(sum_type<T>(*)[COLS / 2])(sums + strip * COLS / 2);
                uint64_t a = descriptor(x + strip * PANEL_BYTES / 16, i, X_ACROSS),
                         b = descriptor(w, i, W_ACROSS);
                if constexpr (std::is_same_v<T, int8_t>)
                    wgmma<FORM, COLS>(own, a, b, add || i > 0);
                else
                    wgmma<T, COLS, X_ACROSS, W_ACROSS>(own, a, b, add || i > 0);
            }
        wgmma_commit();
    }

    /* Tensor cores keep only 14 bits of an FP8 sum, so each step's is added to `sums` in f32. */
    template <typename F>
    DEVICE static void add_fp8_step(tile_sums &sums, uint32_t x, uint32_t w, F release) {
        constexpr int PIECES = SUMS > 96 ? 2 : 1, WIDTH = STRIPS * COLS / PIECES;
        UNROLLED_FOR (piece, PIECES) {
            float part[WIDTH / 2];
            wgmma_begin();
            UNROLLED_FOR (i, 4)
                wgmma<T, WIDTH>(
                    part, descriptor(x + (STRIPS > 1 ? piece * PANEL_BYTES / 16 : 0), i),
                    descriptor(w + (STRIPS > 1 ? 0 : piece * WIDTH * STEP_BYTES / 16), i), i > 0);
            wgmma_commit();
            wgmma_await<0>();
            pin_registers(part);
            if (piece == PIECES - 1)
                release();
            UNROLLED_FOR (i, WIDTH / 2)
                sums[piece * WIDTH / 2 + i] += part[i];
        }
    }

    /* An f32 x across the depth goes through registers. */
    DEVICE void add_transposing_step(tile_sums &sums, uint32_t w, bool add) const {
        uint32_t a[STRIPS][4][4];
        UNROLLED_FOR (strip, STRIPS)
            load_across_the_depth(r.stage_memory() + strip * PANEL_BYTES,
                                  first_row() + lane_index() / 4, a[strip]);
        wgmma_begin();
        UNROLLED_FOR (i, 4)
            UNROLLED_FOR (strip, STRIPS)
                wgmma<T, COLS>(*(float(*)[COLS / 2])(sums + strip * COLS / 2), a[strip][i],
                               descriptor(w, i), add || i > 0);
        wgmma_commit();
        wgmma_await<0>();
    }

    /* Lane b of each warp tells block b of the cluster that a stage is free again. */
    template <int FORM, typename F>
    DEVICE void multiply_as(tile_sums &sums, int steps, F meanwhile) {
        constexpr bool TRANSPOSES = sizeof(T) == 4 && FORM == 1;
        uint32_t x = matrix_descriptor(r.stages_start + group * STRIPS * PANEL_BYTES, PANEL_BYTES);
        uint32_t w = matrix_descriptor(r.stages_start + s.rows * STEP_BYTES, PANEL_BYTES);
        bool tells = lane_index() < s.cluster_size();
        uint32_t empty = in_block(r.empty(0), tells ? lane_index() : 0);
        int previous = 0;
        if constexpr (sizeof(T) == 1) /* left undefined, they would stay live through the ending */
            UNROLLED_FOR (i, SUMS)
                sums[i] = 0;
#pragma unroll 1
        for (int step = 0; step < steps; step++, previous = r.stage, r.advance()) {
            uint32_t offset = r.stage * (r.stage_bytes / 16);
            barrier_wait(r.full(r.stage), r.parity);
            if constexpr (IS_FP8) {
                add_fp8_step(sums, x + offset, w + offset,
                             [&] { barrier_arrive_if(tells, empty + 8 * r.stage); });
            } else if constexpr (TRANSPOSES) {
                add_transposing_step(sums, w + offset, step > 0);
                barrier_arrive_if(tells, empty + 8 * r.stage);
            } else {
                start_step<FORM>(sums, x + offset, w + offset, step > 0);
                wgmma_await<1>();
                barrier_arrive_if(tells && step > 0, empty + 8 * previous);
                if (step == min(steps - 1, DRAINING_STEPS))
                    meanwhile();
            }
        }
        if (s.teams > 1 && elect_one())
            barrier_arrive(r.turn(team + 1 < s.teams ? team + 1 : 0));
        if constexpr (!IS_FP8) {
            wgmma_await<0>();
            pin_registers(sums);
            barrier_arrive_if(tells && !TRANSPOSES, empty + 8 * previous);
        }
    }

    /* Calls `meanwhile` once, with the tensor cores at work. */
    template <typename F>
    DEVICE void multiply(tile_sums &sums, int steps, F meanwhile) {
        bool x_across = s.route[PRODUCT_X] == LOAD_COLUMNS;
        bool w_across = s.route[PRODUCT_W] == LOAD_COLUMNS;
        if constexpr (std::is_same_v<T, int8_t>)
            with_signs(signs_of(p),
                       [&](auto signs) { multiply_as<signs.value>(sums, steps, meanwhile); });
        else if constexpr (sizeof(T) == 1)
            multiply_as<0>(sums, steps, meanwhile);
        else if constexpr (sizeof(T) == 4)
            x_across ? multiply_as<1>(sums, steps, meanwhile)
                     : multiply_as<0>(sums, steps, meanwhile);
        else if (__builtin_expect(!x_across && !w_across, true))
            multiply_as<0>(sums, steps, meanwhile);
        else if (!x_across)
            multiply_as<2>(sums, steps, meanwhile);
        else
            w_across ? multiply_as<3>(sums, steps, meanwhile)
                     : multiply_as<1>(sums, steps, meanwhile);
    }

    /* begin(locate) and finish(sums, terms, locate) frame the sums of a tile, where locate(f) is
     * the place of a fragment. */
    template <typename Finish, typename Meanwhile = nothing, typename Begin = nothing>
    DEVICE void each_tile(Finish finish, Meanwhile meanwhile = {}, Begin begin = {}) {
        int turn_parity = team == 0;
        if (team > 0)
            r.skip(team * s.steps, s);
        for (uint32_t index = s.first_tile() + team * s.tile_stride(); index < s.tiles;
             index += s.teams * s.tile_stride(), turn_parity ^= 1) {
            tile t = s.locate(index);
            auto locate = [&](int f) {
                int row = t.row + first_row() + f / ACROSS * WGMMA_ROWS,
                    col = t.col + f % ACROSS * FRAGMENT_COLS;
                return place{t.split,
                             t.batch,
                             row,
                             col,
                             min((int)p.m - row, FRAGMENT_ROWS),
                             min((int)p.n - col, FRAGMENT_COLS)};
            };
            p.await_operands();
            admit_next_kernel();
            begin(locate);
            column_terms<ACROSS> terms;
            terms.template load<T>(p, t.batch, t.col);
            if constexpr (sizeof(T) == 1)
                terms.load_x_scale(p, t.batch,
                                   t.row + first_row() + lane_index() % 16 +
                                       lane_index() / 16 * WGMMA_ROWS);
            if (s.teams > 1)
                barrier_wait(r.turn(team), turn_parity);
            tile_sums sums;
            multiply(sums, t.steps, meanwhile);
            finish(sums, terms, locate);
            r.skip((s.teams - 1) * s.steps, s);
        }
    }

    DEVICE char *store_buffers() const {
        return r.store_buffers + 2 * warp * FRAGMENT_BYTES;
    }

    DEVICE void run_plainly(const CUtensorMap &y_map) {
        plain_ending<T, STRIPS * ACROSS, ACROSS> ending = {y_map, store_buffers(), &s};
        each_tile(
            [&](tile_sums &sums, const column_terms<ACROSS> &terms, auto locate) {
                ending.template finish<false>(p, sums, terms.biases, locate(0));
                if (s.teams > 1)
                    ending.store_held();
            },
            [&] { ending.store_held(); });
        ending.store_held();
    }

    DEVICE void run_with_residual(const CUtensorMap &y_map) {
        plain_ending<T, STRIPS * ACROSS, ACROSS> ending = {y_map, store_buffers()};
        each_tile(
            [&](tile_sums &sums, const column_terms<ACROSS> &terms, auto locate) {
                ending.template finish<true>(p, sums, terms.biases, locate(0));
                ending.store_held();
            },
            nothing(), [&](auto locate) { ending.load_residual(p, locate); });
    }

    DEVICE void run_plainly_quantized(const CUtensorMap &y_map) {
        tma_writer writer = {{store_buffers()}, &y_map, FRAGMENT_BYTES};
        await_earlier_kernels();
        const single_operands single(p);
        each_tile([&](tile_sums &sums, const column_terms<ACROSS> &terms, auto locate) {
            using ending = plain_quantized_ending<sum_type<T>, STRIPS, ACROSS, decltype(locate)>;
            finish_plainly(ending{p, single, terms, locate}, sums, writer);
        });
    }

    template <bool GENERAL>
    DEVICE void run_with(const CUtensorMap &y_map) {
        tma_writer writer = {{store_buffers()}, s.stores_by_tma ? &y_map : nullptr, FRAGMENT_BYTES};
        each_tile([&](tile_sums &sums, const column_terms<ACROSS> &terms, auto locate) {
            finish_tile<T, GENERAL>(p, sums, terms, writer, locate);
        });
    }

    template <bool GENERAL>
    DEVICE void run(const CUtensorMap &y_map) {
        if constexpr (GENERAL)
            run_with<true>(y_map);
        else if constexpr (sizeof(T) == 1)
            s.ends_plainly ? run_plainly_quantized(y_map) : run_with<true>(y_map);
        else if constexpr (sizeof(T) == 4)
            p.ending == ENDING_GENERAL ? run_with<true>(y_map) : run_with<false>(y_map);
        else if (!s.ends_plainly)
            run_with<false>(y_map);
        else
            p.operand[PRODUCT_RESIDUAL].data ? run_with_residual(y_map) : run_plainly(y_map);
        await_store_reads<0>();
    }
};

/* One thread's barriers take a few cycles each, but those of a warp's lanes a hundred. */
template <int COUNT>
DEVICE void init_barriers(uint32_t first, int arrivals) {
    if (elect_one()) {
        UNROLLED_FOR (i, COUNT)
            barrier_init(first + 8 * i, arrivals);
        publish_barriers();
    }
}

DEVICE void set_up(const schedule &s, const wgmma_maps &maps, const ring &r, int warp) {
    constexpr int PRODUCERS = 2;
    int warps = s.groups * WARPGROUP / WARP;
    if (warp == 4)
        init_barriers<MOST_STAGES>(r.full(0), PRODUCERS);
    else if (warp == 5)
        init_barriers<MOST_STAGES>(r.empty(0), warps * s.cluster_size());
    else if (warp == 6)
        init_barriers<MOST_TEAMS>(r.turn(0), warps);
    else if (warp < 2 + s.stores_by_tma && elect_one())
        prefetch_map(warp < 2 ? maps.factor[warp] : maps.y);
    __syncthreads();
    if (s.shared)
        meet_cluster();
}

/* The general ending of 16-bit tiles has a kernel of its own. It spills registers, and then the
 * compiler schedules a whole kernel to save them, which halves the speed of activations. */
template <typename T, int STRIPS, int COLS, bool GENERAL>
__global__ void __launch_bounds__((consumer<T, STRIPS, COLS>::MOST_GROUPS + 1) * WARPGROUP, 1)
    wgmma_tiles(const __grid_constant__ wgmma_maps maps, const __grid_constant__ device_product p,
                const __grid_constant__ schedule s) {
    using worker = consumer<T, STRIPS, COLS>;
    ring r(s);
    int warp = __shfl_sync(WHOLE_WARP, threadIdx.x / WARP, 0), index = warp / 4 - 1;
    set_up(s, maps, r, warp);
    /* Beside a lean block there is room for one more, which must be of the very next kernel. */
    if (!s.lean && p.turn != TURN_FIRST)
        admit_next_kernel();
    if (index < 0) {
        shrink_registers<worker::PRODUCER_REGISTERS>();
        if (elect_one())
            produce<T>(p, s, maps, r, warp);
    } else {
        grow_registers<worker::REGISTERS>();
        worker w = {p, s, r, warp - 4, s.teams > 1 ? index : 0, s.teams > 1 ? 0 : index};
        w.template run<GENERAL>(maps.y);
        p.end_turn();
    }
    /* A block's barriers must outlive the other block's last arrival at them. */
    __syncwarp();
    if (s.shared)
        meet_cluster();
}

using wgmma_kernel = void(wgmma_maps, device_product, schedule);

template <typename T, bool GENERAL>
wgmma_kernel *kernel_for(const wgmma_plan &plan) {
    if (plan.rows > plan.groups * WGMMA_ROWS)
        return wgmma_tiles<T, 2, 128, GENERAL>;
    return plan.cols == 256   ? wgmma_tiles<T, 1, 256, GENERAL>
           : plan.cols == 192 ? wgmma_tiles<T, 1, 192, GENERAL>
           : plan.cols == 128 ? wgmma_tiles<T, 1, 128, GENERAL>
                              : wgmma_tiles<T, 1, 64, GENERAL>;
}

template <typename T>
ops_status launch_wgmma(const launch *l, const gpu_product &p, const wgmma_plan &plan,
                        const wgmma_maps &maps) {
    auto kernel = choose_ending(&p) == ENDING_GENERAL && !plan.ends_plainly
                      ? kernel_for<T, sizeof(T) == 2>(plan)
                      : kernel_for<T, false>(plan);
    grid g = {plan.blocks, (1 + plan.groups * plan.teams) * WARPGROUP, plan.shared_bytes,
              plan.shared ? 2 : 0, true};
    return launch_kernel(l, kernel, g, maps, p, {plan, p});
}

#endif
