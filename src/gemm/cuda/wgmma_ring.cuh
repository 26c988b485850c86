/* What the producers and consumers of the Hopper kernel share: the order of tiles, and the ring. */
#ifndef OPS_GEMM_CUDA_WGMMA_RING_CUH
#define OPS_GEMM_CUDA_WGMMA_RING_CUH

#include "cuda/hopper.cuh"
#include "gemm/cuda/product.cuh"

extern "C" {
#include "gemm/cuda/wgmma.h"
}

constexpr int PANEL_BYTES = PANEL * STEP_BYTES;

struct tile {
    int split, batch, row, col;
    int first_step, steps;
};

struct schedule : wgmma_plan {
    divisor by_matrix, by_batches, by_band, by_band_width, by_last_width, by_tap_steps, by_stages;
    divisor by_taps[WINDOW_AXES], by_output[WINDOW_AXES];

    schedule(const wgmma_plan &plan, const gpu_product &p)
        : wgmma_plan(plan), by_matrix(row_tiles * col_tiles), by_batches(p.batches),
          by_band(row_tiles * band), by_band_width(band), by_last_width((col_tiles - 1) % band + 1),
          by_tap_steps(tap_steps), by_stages(stages) {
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
        uint32_t last_row = row, last_col = by_last_width.peel(last_row),
                 in_band = by_band_width.peel(row);
        bool is_last = col + band > (uint32_t)col_tiles;
        row = is_last ? last_row : row, col += is_last ? last_col : in_band;
        row = shared == SHARES_W ? 2 * row + blockIdx.x % 2 : row;
        col = shared == SHARES_X ? 2 * col + blockIdx.x % 2 : col;
        int first = index * split_steps;
        return {(int)index,      (int)batch, (int)row * rows,
                (int)col * cols, first,      min(split_steps, steps - first)};
    }
};

/* The swizzle repeats after 1024 bytes. */
extern __shared__ __align__(1024) char swizzled_memory[];

/* The block's shared memory, and one thread's position in the ring. */
struct ring {
    uint32_t stages_start, stage_bytes, barriers;
    char *store_buffers;
    int stages, stage = 0, parity = 0;

    DEVICE ring(const schedule &s) : stage_bytes((s.rows + s.cols) * STEP_BYTES), stages(s.stages) {
        stages_start = shared_address(swizzled_memory);
        store_buffers = swizzled_memory + stages * stage_bytes;
        barriers = shared_address(store_buffers) + s.groups * s.teams * STORE_BYTES_PER_GROUP;
    }
    DEVICE uint32_t data() const {
        return stages_start + stage * stage_bytes;
    }
    DEVICE const char *stage_memory() const {
        return swizzled_memory + stage * stage_bytes;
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
    DEVICE void skip(int steps, const schedule &s) {
        uint32_t laps = stage + steps;
        stage = s.by_stages.peel(laps), parity ^= laps % 2;
    }
};

/* Batches and taps are the third coordinate of a map, which counts chunks from `data`. */
template <typename T>
DEVICE int slab_at(int64_t offset) {
    return (int)(offset >> (4 - sizeof(T) / 2));
}

#endif
