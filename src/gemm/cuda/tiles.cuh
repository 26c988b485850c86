/* The kernel of the mma and fma engines. A block of four warps computes one square tile of y.
 *
 *     x, w  -- cp.async, or element by element -->  ring of [ x: SIDE x 128 B | w: SIDE x 128 B ]
 *
 * Thread t loads chunk t % 8 of every 16th row. A warp has 16 x 64 of a small tile and 64 x 64 of a
 * large one, which is 128 sums a thread. */
#ifndef OPS_GEMM_CUDA_TILES_CUH
#define OPS_GEMM_CUDA_TILES_CUH

#include "gemm/cuda/ending.cuh"

extern "C" {
#include "gemm/cuda/tiles.h"
}

constexpr int TILE_THREADS = 4 * WARP, STEP_CHUNKS = STEP_BYTES / CHUNK_BYTES;
constexpr int LOADED_ROWS = TILE_THREADS / STEP_CHUNKS; /* in one pass of the block */

/* Tiles are walked down bands of this many, so that a wave of blocks shares factors in L2. */
constexpr int BAND = 16;

struct tile_grid {
    int64_t steps, split_steps, chunks;
    uint32_t row_tiles, col_tiles, batches;
    wide_divisor by_tap_chunks, by_taps[WINDOW_AXES];
    int padded; /* KNOB_COPIES: these factors have zeros up to a whole chunk */
};

/* The first corner of an output pixel's window, and that pixel's offset in x. */
struct window_corner {
    int64_t offset, at[WINDOW_AXES];
};

template <typename T, int SIDE>
struct tile_loader {
    static constexpr int CHUNK = CHUNK_BYTES / sizeof(T), PASSES = SIDE / LOADED_ROWS;

    const device_product &p;
    const tile_grid &g;
    const T *x, *w;     /* of this thread's first row; for windows, of the batch */
    int x_rows, w_rows; /* from this thread's first to the end of the tile or the factor */
    const window_corner *corners;

    DEVICE void find_corner(int64_t row, window_corner &corner) const {
        const gpu_matrix &a = p.operand[PRODUCT_X];
        uint64_t offset = 0; /* far out in the padding it may wrap, but then it is not used */
        UNROLLED_FOR (i, WINDOW_AXES) {
            int axis = WINDOW_AXES - 1 - i;
            int64_t at = p.by_output[axis].peel(row) * p.window[axis].stride - p.window[axis].pad;
            corner.at[axis] = at;
            offset += (uint64_t)at * a.pixel[axis];
        }
        corner.offset = offset + row * a.pixel[IMAGE_AXIS];
    }

    /* Fills a chunk with `count` elements and then zeros. */
    template <bool ALIGNED>
    DEVICE static void load_chunk(char *to, const T *from, int64_t stride, int count) {
        if constexpr (ALIGNED) {
            copy_async(shared_address(to), from, count ? CHUNK_BYTES : 0);
        } else {
            packet<T, CHUNK> chunk;
            UNROLLED_FOR (i, CHUNK)
                chunk.at[i] = i < count ? from[i * stride] : T();
            *(packet<T, CHUNK> *)to = chunk;
        }
    }

    /* Calls `locate` for the source and the count of each of this thread's chunks of a factor,
     * which is `length` or 0. */
    template <typename F>
    DEVICE void load_factor(int which, char *to, int length, F locate) const {
        int64_t stride = p.operand[which].col;
        if (p.aligned_rows[which] && (length % CHUNK == 0 || g.padded >> which & 1)) {
            UNROLLED_FOR (pass, PASSES) {
                const T *from;
                int count = locate(pass * LOADED_ROWS, from);
                load_chunk<true>(to + pass * LOADED_ROWS * STEP_BYTES, from, 1, count);
            }
        } else {
#pragma unroll 1
            for (int row = 0; row < SIDE; row += LOADED_ROWS) {
                const T *from;
                int count = locate(row, from);
                load_chunk<false>(to + row * STEP_BYTES, from, stride, count);
            }
        }
    }

    DEVICE void load_rows(int which, char *to, const T *first, int rows, int count) const {
        load_factor(which, to, count, [&](int row, const T *&from) {
            from = first + row * p.operand[which].row;
            return row < rows ? count : 0;
        });
    }

    DEVICE void load_step(int64_t step, char *stage) const {
        const gpu_matrix &a = p.operand[PRODUCT_X], &b = p.operand[PRODUCT_W];
        char *to = stage + swizzled(threadIdx.x / STEP_CHUNKS, threadIdx.x % STEP_CHUNKS);
        int64_t chunk = step * STEP_CHUNKS + threadIdx.x % STEP_CHUNKS;
        bool inside = chunk < g.chunks;
        int64_t channel = (a.by_pixel ? g.by_tap_chunks.peel(chunk) : chunk) * CHUNK;
        int count = inside ? part_inside(channel, p.channels, CHUNK) : 0;
        int64_t x_offset = channel * a.col, w_offset = channel * b.col;
        if (a.by_pixel) {
            int64_t shift[WINDOW_AXES];
            UNROLLED_FOR (i, WINDOW_AXES) {
                int axis = WINDOW_AXES - 1 - i;
                int64_t tap = axis ? g.by_taps[axis].peel(chunk) : chunk;
                shift[axis] = tap * p.window[axis].dilation;
                x_offset += (uint64_t)shift[axis] * a.pixel[axis], w_offset += tap * b.pixel[axis];
            }
            load_factor(PRODUCT_X, to, count, [&](int row, const T *&from) {
                window_corner corner = corners[row];
                bool meets = row < x_rows;
                UNROLLED_FOR (axis, WINDOW_AXES)
                    meets &= (uint64_t)(corner.at[axis] + shift[axis]) < p.window[axis].in;
                from = x + x_offset + corner.offset;
                return meets ? count : 0;
            });
        } else {
            load_rows(PRODUCT_X, to, x + x_offset, x_rows, count);
        }
        load_rows(PRODUCT_W, to + SIDE * STEP_BYTES, w + w_offset, w_rows, count);
    }
};

/* Each of the two multiplies one step of STRIPS fragments, one below the other. */
template <typename T>
struct on_tensor_cores {
    using element = T;

    DEVICE static void load(uint32_t (&words)[4], uint32_t address) {
        load_matrices(words, address);
        if constexpr (sizeof(T) == 4)
            UNROLLED_FOR (i, 4)
                asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(words[i]) : "f"(__uint_as_float(words[i])));
    }

    template <int STRIPS>
    DEVICE static void multiply(float (&sums)[STRIPS * FRAGMENT_VALUES], const char *x,
                                const char *w) {
        int lane = lane_index();
        UNROLLED_FOR (depth, STEP_CHUNKS / 2) {
            uint32_t a[STRIPS][4], b[4];
            UNROLLED_FOR (strip, STRIPS)
                load(a[strip], shared_address(x) + strip * FRAGMENT_ROWS * STEP_BYTES +
                                   swizzled(lane % 16, 2 * depth + lane / 16));
            UNROLLED_FOR (j, 4) {
                load(b, shared_address(w) + j * 16 * STEP_BYTES +
                            swizzled(lane % 8 + lane / 16 * 8, 2 * depth + lane / 8 % 2));
                UNROLLED_FOR (strip, STRIPS)
                    UNROLLED_FOR (i, 2)
                        mma<T>(*(float(*)[4])(sums + strip * FRAGMENT_VALUES + 8 * j + 4 * i),
                               a[strip], b[2 * i], b[2 * i + 1]);
            }
        }
    }
};

struct in_true_f32 {
    using element = float;

    template <int STRIPS>
    DEVICE static void multiply(float (&sums)[STRIPS * FRAGMENT_VALUES], const char *x,
                                const char *w) {
        int row = lane_index() / 4, col = lane_index() % 4 * 2;
#pragma unroll 1 /* unrolled, it runs out of registers in the right banks */
        for (int chunk = 0; chunk < STEP_CHUNKS; chunk++) {
            float a[2 * STRIPS][4], b[4];
            UNROLLED_FOR (r, 2 * STRIPS)
                load_floats((const float *)(x + swizzled(row, chunk) + 8 * r * STEP_BYTES), a[r]);
            UNROLLED_FOR (c, 16) {
                load_floats(
                    (const float *)(w + swizzled(col + c % 2, chunk) + c / 2 * 8 * STEP_BYTES), b);
                UNROLLED_FOR (depth, 4)
                    UNROLLED_FOR (r, 2 * STRIPS) {
                        float &sum = sums[r / 2 * FRAGMENT_VALUES + c / 2 * 4 + r % 2 * 2 + c % 2];
                        sum = fmaf(a[r][depth], b[depth], sum);
                    }
            }
        }
    }
};

DEVICE place locate_tile(const device_product &p, const tile_grid &g, int side) {
    uint32_t matrix = blockIdx.x / (g.row_tiles * g.col_tiles),
             index = blockIdx.x % (g.row_tiles * g.col_tiles);
    uint32_t first = index / g.row_tiles / BAND * BAND, width = min(g.col_tiles - first, BAND);
    index -= first * g.row_tiles;
    int64_t row = (int64_t)(index / width) * side, col = (int64_t)(first + index % width) * side;
    return {matrix / g.batches,          matrix % g.batches,         row, col,
            part_inside(row, p.m, side), part_inside(col, p.n, side)};
}

template <typename T, int SIDE>
DEVICE tile_loader<T, SIDE> start_loader(const device_product &p, const tile_grid &g,
                                         const place &tile, window_corner *corners) {
    const gpu_matrix &a = p.operand[PRODUCT_X], &b = p.operand[PRODUCT_W];
    int row = threadIdx.x / STEP_CHUNKS;
    tile_loader<T, SIDE> loader = {
        p,
        g,
        (const T *)a.data + p.batch_offset(PRODUCT_X, tile.batch) + (tile.row + row) * a.row,
        (const T *)b.data + p.batch_offset(PRODUCT_W, tile.batch) + (tile.col + row) * b.row,
        tile.rows - row,
        tile.cols - row,
        corners + row};
    if (a.by_pixel) {
        if (threadIdx.x < SIDE)
            loader.find_corner(tile.row + threadIdx.x, corners[threadIdx.x]);
        __syncthreads();
    }
    return loader;
}

/* Two blocks of large tiles fit on an A100's processor, and one on any other's. */
template <int SIDE>
constexpr int STAGES = SIDE == LARGE_TILE ? 2 : 4;

template <typename Multiplier, int SIDE>
__global__ void __launch_bounds__(TILE_THREADS, SIDE == LARGE_TILE ? 2 : 3)
    square_tiles(const __grid_constant__ device_product p, const __grid_constant__ tile_grid g) {
    using T = typename Multiplier::element;
    constexpr int ACROSS = SIDE / FRAGMENT_COLS, STRIPS = ACROSS * ACROSS;
    constexpr int RING = STAGES<SIDE>, STAGE_BYTES = 2 * SIDE * STEP_BYTES;
    extern __shared__ __align__(128) char ring[];
    place tile = locate_tile(p, g, SIDE);
    auto loader = start_loader<T, SIDE>(p, g, tile, (window_corner *)(ring + RING * STAGE_BYTES));
    int warp = threadIdx.x / WARP;
    int row = warp / ACROSS * STRIPS * FRAGMENT_ROWS, col = warp % ACROSS * FRAGMENT_COLS;
    int64_t first = tile.split * g.split_steps, steps = min(g.split_steps, g.steps - first);
    admit_next_kernel();
    await_earlier_kernels();

    constexpr bool MAY_BLOCK = SIDE == SMALL_TILE && std::is_same_v<Multiplier, in_true_f32>;
    float sums[STRIPS * FRAGMENT_VALUES] = {}, earlier[FRAGMENT_VALUES] = {};
#pragma unroll 1
    for (int64_t step = 1 - RING; step < steps; step++) {
        await_copies<RING - 2>();
        __syncthreads();
        if (step + RING - 1 < steps)
            loader.load_step(first + step + RING - 1,
                             ring + (uint32_t)(step + RING - 1) % RING * STAGE_BYTES);
        commit_copies();
        const char *stage = ring + (uint32_t)step % RING * STAGE_BYTES;
        if (step >= 0)
            Multiplier::template multiply<STRIPS>(sums, stage + row * STEP_BYTES,
                                                  stage + (SIDE + col) * STEP_BYTES);
        if (MAY_BLOCK && g.steps > LONG_SUM_STEPS && step % BLOCK_STEPS == BLOCK_STEPS - 1)
            UNROLLED_FOR (i, FRAGMENT_VALUES)
                earlier[i] += sums[i], sums[i] = 0;
    }
    if (MAY_BLOCK && g.steps > LONG_SUM_STEPS)
        UNROLLED_FOR (i, FRAGMENT_VALUES)
            sums[i] += earlier[i];

    uint2 bias[1];
    load_column_bias(p, tile.batch, tile.col + col, bias);
    __syncthreads(); /* the ring becomes the warps' buffers */

    row_writer writer = {ring + warp * FRAGMENT_BYTES};
    auto locate = [&](int strip) {
        int first_row = row + strip * FRAGMENT_ROWS;
        return place{tile.split,
                     tile.batch,
                     tile.row + first_row,
                     tile.col + col,
                     min(tile.rows - first_row, FRAGMENT_ROWS),
                     min(tile.cols - col, FRAGMENT_COLS)};
    };
    if (p.ending == ENDING_GENERAL)
        finish_tile<T, true>(p, sums, bias, writer, locate);
    else
        finish_tile<T, false>(p, sums, bias, writer, locate);
}

template <typename Multiplier, int SIDE>
ops_status launch_tiles_of(const launch *l, const gpu_product &p) {
    int64_t row_tiles = ceil_div(p.m, SIDE), col_tiles = ceil_div(p.n, SIDE),
            steps = count_steps(&p);
    tile_grid g = {steps,
                   ceil_div(steps, p.splits),
                   count_tap_chunks(&p) * product_taps(&p),
                   (uint32_t)row_tiles,
                   (uint32_t)col_tiles,
                   (uint32_t)p.batches,
                   count_tap_chunks(&p)};
    for (int axis = 0; axis < WINDOW_AXES; axis++)
        g.by_taps[axis] = p.window[axis].taps;
    g.padded = (int)l->config->knob[KNOB_COPIES];
    int shared_bytes = SIDE * (STAGES<SIDE> * 2 * STEP_BYTES + sizeof(window_corner));
    return launch_kernel(
        l, square_tiles<Multiplier, SIDE>,
        {row_tiles * col_tiles * p.batches * p.splits, TILE_THREADS, shared_bytes, 0, true}, p, g);
}

template <typename Multiplier>
ops_status launch_tiles(const launch *l, const gpu_product *p) {
    return l->config->knob[KNOB_ROWS] == LARGE_TILE
               ? launch_tiles_of<Multiplier, LARGE_TILE>(l, *p)
               : launch_tiles_of<Multiplier, SMALL_TILE>(l, *p);
}

#endif
