/* The producers of the Hopper kernel. One thread loads each factor, and a step of a small tile
 * leaves it only about a hundred cycles, so every route has a loop of its own. */
#ifndef OPS_GEMM_CUDA_WGMMA_LOADS_CUH
#define OPS_GEMM_CUDA_WGMMA_LOADS_CUH

#include "gemm/cuda/wgmma_ring.cuh"

constexpr uint16_t BOTH_BLOCKS = 3;

/* Walks the depth of a sum: the channels of each tap in turn. */
template <typename T>
struct depth_cursor {
    static constexpr int DEPTH = STEP_BYTES / sizeof(T);
    int channel, next_tap;
    int w_slab = 0;
    int3 shift = {0, 0, 0}; /* of the tap, in pixels */

    DEVICE depth_cursor(const device_product &p, const schedule &s, uint32_t step) {
        channel = s.by_tap_steps.peel(step) * DEPTH;
        next_tap = step;
        enter_tap(p, s);
    }
    DEVICE void enter_tap(const device_product &p, const schedule &s) {
        uint32_t tap = next_tap++;
        int index[WINDOW_AXES];
        w_slab = 0;
        UNROLLED_FOR (i, WINDOW_AXES) {
            int axis = WINDOW_AXES - 1 - i;
            index[i] = axis ? s.by_taps[axis].peel(tap) : tap;
            w_slab += index[i] * slab_at<T>(p.operand[PRODUCT_W].pixel[axis]);
            index[i] *= (int)p.window[axis].dilation;
        }
        shift = {index[0], index[1], index[2]};
    }
    DEVICE void advance(const device_product &p, const schedule &s) {
        channel += DEPTH;
        if (channel >= (int)p.channels) {
            channel = 0;
            enter_tap(p, s);
        }
    }
};

/* The first corner of the window of an output pixel. */
DEVICE window_tap window_of(const device_product &p, const schedule &s, uint32_t row) {
    int corner[WINDOW_AXES];
    UNROLLED_FOR (i, WINDOW_AXES) {
        int axis = WINDOW_AXES - 1 - i;
        const window_axis &w = p.window[axis];
        corner[i] = (int)s.by_output[axis].peel(row) * (int)w.stride - (int)w.pad;
    }
    return {0, (int)row, {corner[0], corner[1], corner[2]}};
}

/* With HALVED this block loads half of each step of the factor, for both blocks of the cluster. */
template <typename T, int WHICH, tma_route ROUTE, bool HALVED>
DEVICE void load_factor(const device_product &p, const schedule &s, const CUtensorMap &map,
                        ring r) {
    constexpr int DEPTH = depth_cursor<T>::DEPTH; /* also the width of a box across the depth */
    int size = WHICH == PRODUCT_X ? s.rows : s.cols;
    int skipped = HALVED ? blockIdx.x % 2 * (ROUTE == LOAD_COLUMNS ? DEPTH : size) / 2 : 0;
    r.stages_start += ((WHICH == PRODUCT_X ? 0 : s.rows) + skipped) * STEP_BYTES;
    auto load = [&](uint32_t to, int x, int y, int slab) {
        if (WHICH == PRODUCT_W && s.streams_w)
            tma_stream(to, map, r.full(r.stage), HALVED ? BOTH_BLOCKS : 0, x, y, slab);
        else if (HALVED)
            tma_multicast(to, map, r.full(r.stage), BOTH_BLOCKS, x, y, slab);
        else
            tma_load(to, map, r.full(r.stage), x, y, slab);
    };
    for (uint32_t index = s.first_tile(); index < s.tiles; index += s.tile_stride()) {
        tile t = s.locate(index);
        int64_t start = p.batch_offset(WHICH, t.batch);
        int row = WHICH == PRODUCT_X ? t.row : t.col;
        window_tap window = window_of(p, s, row + skipped);
        depth_cursor<T> at(p, s, t.first_step);
        p.await_operands();
#pragma unroll 1
        for (int step = 0; step < t.steps; step++, r.advance(), at.advance(p, s)) {
            int slab = slab_at<T>(start) + (WHICH == PRODUCT_W ? at.w_slab : 0);
            barrier_wait(r.empty(r.stage), r.parity ^ 1);
            barrier_arrive_expecting(r.full(r.stage), size * STEP_BYTES);
            if constexpr (ROUTE == LOAD_ROWS) {
                load(r.data(), at.channel, row + skipped, slab);
            } else if constexpr (ROUTE == LOAD_COLUMNS) {
#pragma unroll 1
                for (int first = 0; first < size; first += DEPTH)
                    load(r.data() + first * STEP_BYTES, row + first, at.channel + skipped, slab);
            } else {
                window.channel = (int)start + at.channel, window.tap = at.shift;
                tma_load_im2col(r.data(), map, r.full(r.stage), HALVED ? BOTH_BLOCKS : 0,
                                ROUTE == LOAD_DEEP_WINDOWS, window);
            }
        }
    }
}

template <typename T, int WHICH, bool HALVED>
DEVICE void route_factor(const device_product &p, const schedule &s, const wgmma_maps &maps,
                         const ring &r) {
    tma_route route = s.route[WHICH];
    const CUtensorMap &map = maps.factor[WHICH];
    if constexpr (WHICH == PRODUCT_X && !std::is_same_v<T, e4m3>) {
        if (route == LOAD_WINDOWS)
            return load_factor<T, WHICH, LOAD_WINDOWS, HALVED>(p, s, map, r);
        if (route == LOAD_DEEP_WINDOWS)
            return load_factor<T, WHICH, LOAD_DEEP_WINDOWS, HALVED>(p, s, map, r);
    }
    if constexpr (sizeof(T) == 2 || (sizeof(T) == 4 && WHICH == PRODUCT_X))
        if (route == LOAD_COLUMNS)
            return load_factor<T, WHICH, LOAD_COLUMNS, HALVED>(p, s, map, r);
    load_factor<T, WHICH, LOAD_ROWS, HALVED>(p, s, map, r);
}

/* While the kernel before this one ends, the first weights can already leave device memory. Lean
 * blocks start so early that they fetch all of both factors, each block its part. */
template <typename T>
DEVICE void prefetch_factor(const device_product &p, const schedule &s, const CUtensorMap &map,
                            int which) {
    bool is_w = which == PRODUCT_W, halved = s.shared == (is_w ? SHARES_W : SHARES_X);
    if (s.route[which] != LOAD_ROWS || !(is_w || s.lean))
        return;
    tile t = s.locate(s.first_tile());
    int reader = (is_w ? t.row / s.rows : t.col / s.cols) / (halved ? 2 : 1);
    int readers = s.lean ? (int)(is_w ? s.row_tiles : s.col_tiles) : 1;
    int row = (is_w ? t.col : t.row) + (halved ? blockIdx.x % 2 * (is_w ? s.cols : s.rows) / 2 : 0);
    int slab = slab_at<T>(p.batch_offset(which, t.batch));
    int end = reader >= readers ? 0 : s.lean ? t.steps : min(t.steps, s.stages);
#pragma unroll 1
    for (int step = reader; step < end; step += readers) {
        depth_cursor<T> at(p, s, t.first_step + step);
        tma_prefetch(map, at.channel, row, slab + (is_w ? at.w_slab : 0));
    }
}

/* `role` is a factor to load, or 2 more than one to prefetch. */
template <typename T>
DEVICE void produce(const device_product &p, const schedule &s, const wgmma_maps &maps,
                    const ring &r, int role) {
    if (role == PRODUCT_X)
        s.shared == SHARES_X ? route_factor<T, PRODUCT_X, true>(p, s, maps, r)
                             : route_factor<T, PRODUCT_X, false>(p, s, maps, r);
    else if (role == PRODUCT_W)
        s.shared == SHARES_W ? route_factor<T, PRODUCT_W, true>(p, s, maps, r)
                             : route_factor<T, PRODUCT_W, false>(p, s, maps, r);
    else
        prefetch_factor<T>(p, s, maps.factor[role - 2], role - 2);
}

#endif
