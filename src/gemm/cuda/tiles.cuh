/* The kernel of the mma and fma engines. A block of four warps computes one square tile of y.
 *
 *     x, w  -- cp.async, or element by element -->  ring of [ x: SIDE x 128 B | w: SIDE x 128 B ]
 *
 * Thread t loads chunk t % 8 of every 16th row. A warp has 16 x 64 of a small tile and 64 x 64 of a
 * large one, which is 128 sums a thread. */
#ifndef OPS_GEMM_CUDA_TILES_CUH
#define OPS_GEMM_CUDA_TILES_CUH

#include "gemm/cuda/ending.cuh"
#include "gemm/cuda/true_f32.cuh"

extern "C" {
#include "gemm/cuda/tiles.h"
}

constexpr int TILE_THREADS = 4 * WARP;
constexpr int LOADED_ROWS = TILE_THREADS / STEP_CHUNKS; /* in one pass of the block */

/* Tiles are walked down bands of this many, so that a wave of blocks shares factors in L2. */
constexpr int BAND = 16;

struct tile_grid {
    int64_t steps, split_steps, chunks;
    uint32_t row_tiles, col_tiles, batches;
    wide_divisor by_tap_chunks, by_taps[WINDOW_AXES];
    int padded; /* KNOB_COPIES: these factors have zeros up to a whole chunk */
    bool by_columns[2];
    /* For true f32. If no step has two taps, a thread takes every eighth word of a row instead of
     * a chunk, so that eight lanes read one sector. */
    int word_step;
};

/* The first corner of an output pixel's window, and that pixel's offset in x. */
struct window_corner {
    int64_t offset, at[WINDOW_AXES];
};

template <typename Multiplier, int SIDE>
struct tile_loader {
    using T = typename Multiplier::element;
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
        if constexpr (Multiplier::ACROSS)
            transpose_chunks(which, to, locate);
        else
            load_chunks(which, to, length, locate);
    }

    DEVICE static void transpose_chunk(char *to, int row, const T *from, int64_t stride,
                                       int count) {
        uint32_t own = shared_address(to) +
                       Multiplier::offset(threadIdx.x % STEP_CHUNKS, threadIdx.x / STEP_CHUNKS);
        UNROLLED_FOR (i, CHUNK)
            copy_word_async(own + Multiplier::offset(i * STEP_CHUNKS, row), from + i * stride,
                            i < count);
    }

    template <typename F>
    DEVICE void transpose_chunks(int which, char *to, F locate) const {
#pragma unroll 2
        for (int row = 0; row < SIDE; row += LOADED_ROWS) {
            const T *from;
            int count = locate(row, from);
            transpose_chunk(to, row, from, p.operand[which].col * g.word_step, count);
        }
    }

    template <typename F>
    DEVICE void load_chunks(int which, char *to, int length, F locate) const {
        int64_t stride = p.operand[which].col;
        to += swizzled(threadIdx.x / STEP_CHUNKS, threadIdx.x % STEP_CHUNKS);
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

    /* The factor already lies across the depth. A thread takes four rows, at several depths. */
    DEVICE void load_columns(int which, char *to, int64_t step, const T *first, int rows) const {
        constexpr int LINE_CHUNKS = SIDE / CHUNK;
        int first_row = threadIdx.x / STEP_CHUNKS, row = threadIdx.x % LINE_CHUNKS * CHUNK;
        int line = threadIdx.x / LINE_CHUNKS * PASSES;
        int64_t depth = step * STEP_CHUNKS * CHUNK + line, stride = p.operand[which].col;
        int bytes = max(min(rows + first_row - row, CHUNK), 0) * sizeof(T);
        int depths = part_inside(depth, p.channels, PASSES);
        const T *from = first + depth * stride + (row - first_row);
        UNROLLED_FOR (i, PASSES)
            copy_async(shared_address(to) + Multiplier::offset(line + i, row), from + i * stride,
                       i < depths ? bytes : 0);
    }

    DEVICE void load_rows(int which, char *to, int64_t step, const T *first, int64_t offset,
                          int rows, int count) const {
        const gpu_matrix &a = p.operand[which];
        if constexpr (Multiplier::ACROSS) {
            if (g.by_columns[which])
                return load_columns(which, to, step, first, rows);
            if (a.col == 1 && g.word_step > 1 && count == CHUNK && rows > SIDE - LOADED_ROWS) {
                UNROLLED_FOR (pass, PASSES)
                    transpose_chunk(to, pass * LOADED_ROWS,
                                    first + offset + pass * LOADED_ROWS * a.row, STEP_CHUNKS,
                                    CHUNK);
                return;
            }
        }
        load_factor(which, to, count, [&](int row, const T *&from) {
            from = first + offset + row * a.row;
            return row < rows ? count : 0;
        });
    }

    DEVICE void load_step(int64_t step, char *stage) const {
        const gpu_matrix &a = p.operand[PRODUCT_X], &b = p.operand[PRODUCT_W];
        int64_t chunk = step * STEP_CHUNKS + threadIdx.x % STEP_CHUNKS;
        bool inside = chunk < g.chunks;
        int64_t channel = (a.by_pixel ? g.by_tap_chunks.peel(chunk) : chunk) * CHUNK;
        int count = inside ? part_inside(channel, p.channels, CHUNK) : 0;
        if (Multiplier::ACROSS && g.word_step > 1) {
            channel -= threadIdx.x % STEP_CHUNKS * (CHUNK - 1);
            count = (part_inside(channel, p.channels, STEP_CHUNKS * CHUNK) + STEP_CHUNKS - 1) /
                    STEP_CHUNKS;
        }
        int64_t x_offset = channel * a.col, w_offset = channel * b.col;
        if (a.by_pixel) {
            int64_t shift[WINDOW_AXES];
            UNROLLED_FOR (i, WINDOW_AXES) {
                int axis = WINDOW_AXES - 1 - i;
                int64_t tap = axis ? g.by_taps[axis].peel(chunk) : chunk;
                shift[axis] = tap * p.window[axis].dilation;
                x_offset += (uint64_t)shift[axis] * a.pixel[axis], w_offset += tap * b.pixel[axis];
            }
            load_factor(PRODUCT_X, stage, count, [&](int row, const T *&from) {
                window_corner corner = corners[row];
                bool meets = row < x_rows;
                UNROLLED_FOR (axis, WINDOW_AXES)
                    meets &= (uint64_t)(corner.at[axis] + shift[axis]) < p.window[axis].in;
                from = x + x_offset + corner.offset;
                return meets ? count : 0;
            });
        } else {
            load_rows(PRODUCT_X, stage, step, x, x_offset, x_rows, count);
        }
        load_rows(PRODUCT_W, stage + Multiplier::FACTOR_BYTES, step, w, w_offset, w_rows, count);
    }
};

/* A multiplier takes one step of a warp's fragments, which lie one below the other. */
template <typename T, int SIDE>
struct on_tensor_cores {
    using element = T;
    static constexpr bool ACROSS = false;
    static constexpr int FACTOR_BYTES = SIDE * STEP_BYTES, STAGE_BYTES = 2 * FACTOR_BYTES;
    static constexpr int STRIPS = SIDE * SIDE / (TILE_THREADS * FRAGMENT_VALUES);

    DEVICE static void load(uint32_t (&words)[4], uint32_t address) {
        load_matrices(words, address);
        if constexpr (sizeof(T) == 4)
            UNROLLED_FOR (i, 4)
                asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(words[i]) : "f"(__uint_as_float(words[i])));
    }

    using four_sums = sum_type<T>[4];

    DEVICE static void multiply(const device_product &p,
                                sum_type<T> (&sums)[STRIPS * FRAGMENT_VALUES], const char *stage,
                                int row, int col) {
        if constexpr (sizeof(T) == 1)
            with_signs(signs_of(p), [&](auto signs) {
                multiply_with([](auto &...operands) { mma<decltype(signs)::value>(operands...); },
                              sums, stage, row, col);
            });
        else
            multiply_with([](auto &...operands) { mma<T>(operands...); }, sums, stage, row, col);
    }

    template <typename Instruction>
    DEVICE static void multiply_with(Instruction instruction, sum_type<T> *sums, const char *stage,
                                     int row, int col) {
        uint32_t x = shared_address(stage) + row * STEP_BYTES;
        uint32_t w = shared_address(stage) + FACTOR_BYTES + col * STEP_BYTES;
        int lane = lane_index();
        UNROLLED_FOR (depth, STEP_CHUNKS / 2) {
            uint32_t a[STRIPS][4], b[4];
            UNROLLED_FOR (strip, STRIPS)
                load(a[strip], x + strip * FRAGMENT_ROWS * STEP_BYTES +
                                   swizzled(lane % 16, 2 * depth + lane / 16));
            UNROLLED_FOR (j, 4) {
                load(b, w + j * 16 * STEP_BYTES +
                            swizzled(lane % 8 + lane / 16 * 8, 2 * depth + lane / 8 % 2));
                UNROLLED_FOR (strip, STRIPS)
                    UNROLLED_FOR (i, 2)
                        instruction(*(four_sums *)(sums + strip * FRAGMENT_VALUES + 8 * j + 4 * i),
                                    a[strip], b[2 * i], b[2 * i + 1]);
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

template <typename Multiplier, int SIDE>
DEVICE tile_loader<Multiplier, SIDE> start_loader(const device_product &p, const tile_grid &g,
                                                  const place &tile, window_corner *corners) {
    const gpu_matrix &a = p.operand[PRODUCT_X], &b = p.operand[PRODUCT_W];
    int row = threadIdx.x / STEP_CHUNKS;
    using T = typename Multiplier::element;
    tile_loader<Multiplier, SIDE> loader = {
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
__global__ void __launch_bounds__(TILE_THREADS, SIDE == LARGE_TILE ? 2 : SMALL_TILES_AT_ONCE)
    square_tiles(const __grid_constant__ device_product p, const __grid_constant__ tile_grid g) {
    using T = typename Multiplier::element;
    constexpr int ACROSS = SIDE / FRAGMENT_COLS, STRIPS = ACROSS * ACROSS;
    constexpr int RING = STAGES<SIDE>, STAGE_BYTES = Multiplier::STAGE_BYTES;
    extern __shared__ __align__(128) char ring[];
    place tile = locate_tile(p, g, SIDE);
    auto loader =
        start_loader<Multiplier, SIDE>(p, g, tile, (window_corner *)(ring + RING * STAGE_BYTES));
    int warp = threadIdx.x / WARP;
    int row = warp / ACROSS * STRIPS * FRAGMENT_ROWS, col = warp % ACROSS * FRAGMENT_COLS;
    int64_t first = tile.split * g.split_steps, steps = min(g.split_steps, g.steps - first);
    admit_next_kernel();
    await_earlier_kernels();

    constexpr bool MAY_BLOCK = SIDE == SMALL_TILE && Multiplier::ACROSS;
    sum_type<T> sums[STRIPS * FRAGMENT_VALUES] = {}, earlier[FRAGMENT_VALUES] = {};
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
            Multiplier::multiply(p, sums, stage, row, col);
        if (MAY_BLOCK && g.steps > LONG_SUM_STEPS && step % BLOCK_STEPS == BLOCK_STEPS - 1)
            UNROLLED_FOR (i, FRAGMENT_VALUES)
                earlier[i] += sums[i], sums[i] = 0;
    }
    if (MAY_BLOCK && g.steps > LONG_SUM_STEPS)
        UNROLLED_FOR (i, FRAGMENT_VALUES)
            sums[i] += earlier[i];

    column_terms<1> terms;
    terms.load<T>(p, tile.batch, tile.col + col);
    __syncthreads(); /* the ring becomes the warps' buffers */
    if constexpr (Multiplier::ACROSS) {
        Multiplier::arrange(sums, ring);
        __syncthreads();
    }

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
    if (sizeof(T) > 1 && p.ending == ENDING_GENERAL)
        finish_tile<T, true>(p, sums, terms, writer, locate);
    else
        finish_tile<T, false>(p, sums, terms, writer, locate);
}

template <typename Multiplier, int SIDE>
ops_status launch_tiles_of(const launch *l, const gpu_product &p) {
    int64_t row_tiles = ceil_div(p.m, SIDE), col_tiles = ceil_div(p.n, SIDE),
            steps = count_steps(&p);
    /* A lone tap is summed in the order of a plain matrix, which one image of it may become. */
    int64_t tap_chunks = round_up(count_tap_chunks(&p), product_taps(&p) == 1 ? STEP_CHUNKS : 1);
    tile_grid g = {steps,
                   ceil_div(steps, p.splits),
                   count_tap_chunks(&p) * product_taps(&p),
                   (uint32_t)row_tiles,
                   (uint32_t)col_tiles,
                   (uint32_t)p.batches,
                   tap_chunks};
    for (int axis = 0; axis < WINDOW_AXES; axis++)
        g.by_taps[axis] = p.window[axis].taps;
    g.padded = (int)l->config->knob[KNOB_COPIES];
    g.word_step = !p.operand[PRODUCT_X].by_pixel || tap_chunks % STEP_CHUNKS == 0 ? STEP_CHUNKS : 1;
    for (int i = PRODUCT_X; i <= PRODUCT_W; i++)
        g.by_columns[i] = has_plain_columns(&p, i);
    int shared_bytes = STAGES<SIDE> * Multiplier::STAGE_BYTES + SIDE * sizeof(window_corner);
    /* Blocks that start early crowd onto the first free processors, unless they lack the room. */
    int64_t blocks = row_tiles * col_tiles * p.batches * p.splits;
    int64_t fair_share = ceil_div(blocks, l->machine->processors);
    shared_bytes = (int)max64(shared_bytes, l->machine->shared_bytes / (fair_share + 1) + 1);
    return launch_kernel(l, square_tiles<Multiplier, SIDE>,
                         {blocks, TILE_THREADS, shared_bytes, 0, true}, p, g);
}

template <typename Small, typename Large>
ops_status launch_tiles(const launch *l, const gpu_product *p) {
    return l->config->knob[KNOB_ROWS] == LARGE_TILE ? launch_tiles_of<Large, LARGE_TILE>(l, *p)
                                                    : launch_tiles_of<Small, SMALL_TILE>(l, *p);
}

template <typename T>
ops_status launch_mma(const launch *l, const gpu_product *p) {
    return launch_tiles<on_tensor_cores<T, SMALL_TILE>, on_tensor_cores<T, LARGE_TILE>>(l, p);
}

#endif
