/* The engine for a few rows of x, where reading w once is all that costs. It reads w in memory
 * order with many loads in flight, and multiplies in f32 without shared memory or tensor cores.
 *
 *     w's rows run along the depth:   a warp takes one row, and its lanes the chunks in turn
 *     they run across it:             a block takes 16 chunks of columns, and 16 depths at a time
 */
#include "cuda/mma.cuh"
#include "gemm/cuda/product.cuh"

constexpr int THREADS = 256, MOST_ROWS = 4;
constexpr int IN_FLIGHT = 8;    /* chunks of w for each thread */
constexpr int STRIPE = 16;      /* chunks of columns in a block */
constexpr int STEP_DEPTH = 256; /* the unit that sums are split in */

/* A block's part of the product. */
struct share {
    int64_t split, batch, col, first, end;
};

DEVICE share locate_share(const device_product &p, uint32_t col_blocks, int cols, int64_t depth) {
    uint32_t matrix = blockIdx.x / col_blocks, split = matrix / (uint32_t)p.batches;
    return {split, matrix % (uint32_t)p.batches, (int64_t)(blockIdx.x % col_blocks) * cols,
            split * depth, min((split + 1) * depth, p.channels)};
}

template <typename T>
DEVICE const T *factor_start(const device_product &p, int which, int64_t batch) {
    return (const T *)p.operand[which].data + p.batch_offset(which, batch);
}

/* Loads past the L1 cache, which is left to x. */
template <typename T>
DEVICE uint4 stream_chunk(const T *from, uint64_t policy) {
    uint4 chunk;
    asm volatile("ld.global.L1::no_allocate.L2::cache_hint.L2::256B.v4.b32 {%0,%1,%2,%3}, [%4], %5;"
                 : "=r"(chunk.x), "=r"(chunk.y), "=r"(chunk.z), "=r"(chunk.w)
                 : "l"(from), "l"(policy));
    return chunk;
}

template <typename T, int ROWS>
static __global__ void __launch_bounds__(THREADS)
    along_depth(const __grid_constant__ device_product p, uint32_t col_blocks, int64_t depth,
                bool streams) {
    const uint64_t policy = cache_policy(streams);
    constexpr int CHUNK = CHUNK_BYTES / sizeof(T), STRIDE = WARP * CHUNK;
    share s = locate_share(p, col_blocks, THREADS / WARP, depth);
    int64_t col = s.col + threadIdx.x / WARP, x_row = p.operand[PRODUCT_X].row;
    int lane = threadIdx.x % WARP, rows = (int)p.m;
    const T *x = factor_start<T>(p, PRODUCT_X, s.batch);
    const T *w = factor_start<T>(p, PRODUCT_W, s.batch) + col * p.operand[PRODUCT_W].row;
    admit_next_kernel();
    await_earlier_kernels();
    if (col >= p.n)
        return;

    float sums[ROWS] = {}, a[CHUNK], b[CHUNK];
    int64_t whole = s.end / CHUNK * CHUNK;
    for (int64_t at = s.first + lane * CHUNK; at < whole; at += IN_FLIGHT * STRIDE) {
        uint4 chunks[IN_FLIGHT];
        float block[ROWS] = {}; /* keeps the rounding errors of a long sum from piling up */
        UNROLLED_FOR (i, IN_FLIGHT)
            chunks[i] =
                at + i * STRIDE < whole ? stream_chunk(w + at + i * STRIDE, policy) : uint4{};
        UNROLLED_FOR (i, IN_FLIGHT) {
            load_floats((const T *)&chunks[i], b);
            UNROLLED_FOR (row, ROWS) { /* without a branch, so that the loads overlap */
                bool inside = row < rows && at + i * STRIDE < whole;
                uint4 chunk =
                    inside ? *(const uint4 *)(x + row * x_row + at + i * STRIDE) : uint4{};
                load_floats((const T *)&chunk, a);
                UNROLLED_FOR (j, CHUNK)
                    block[row] = fmaf(a[j], b[j], block[row]);
            }
        }
        UNROLLED_FOR (row, ROWS)
            sums[row] += block[row];
    }
    float own = 0;
    UNROLLED_FOR (row, ROWS) {
        if (row < rows && whole + lane < s.end)
            sums[row] += float(x[row * x_row + whole + lane]) * float(w[whole + lane]);
        UNROLLED_FOR (level, 5)
            sums[row] += __shfl_xor_sync(WHOLE_WARP, sums[row], 1 << level);
        own = lane == row ? sums[row] : own;
    }
    if (lane < rows)
        p.finish(own, s.split, s.batch, lane, col);
}

template <typename T, int ROWS>
static __global__ void __launch_bounds__(THREADS)
    across_depth(const __grid_constant__ device_product p, uint32_t col_blocks, int64_t depth,
                 bool streams) {
    const uint64_t policy = cache_policy(streams);
    constexpr int CHUNK = CHUNK_BYTES / sizeof(T), COLS = STRIPE * CHUNK, LAYERS = THREADS / STRIPE;
    __shared__ __align__(16) float layers[LAYERS][ROWS * COLS];
    share s = locate_share(p, col_blocks, COLS, depth);
    int layer = threadIdx.x / STRIPE, col = threadIdx.x % STRIPE * CHUNK, rows = (int)p.m;
    const T *x = factor_start<T>(p, PRODUCT_X, s.batch);
    const T *w = factor_start<T>(p, PRODUCT_W, s.batch) + s.col + col;
    int64_t x_row = p.operand[PRODUCT_X].row, w_step = p.operand[PRODUCT_W].col;
    admit_next_kernel();
    await_earlier_kernels();

    float sums[ROWS][CHUNK] = {}, b[CHUNK];
    for (int64_t at = s.first + layer; at < s.end && s.col + col < p.n; at += IN_FLIGHT * LAYERS) {
        uint4 chunks[IN_FLIGHT];
        UNROLLED_FOR (i, IN_FLIGHT)
            chunks[i] = at + i * LAYERS < s.end
                            ? stream_chunk(w + (at + i * LAYERS) * w_step, policy)
                            : uint4{};
        UNROLLED_FOR (i, IN_FLIGHT) {
            load_floats((const T *)&chunks[i], b);
            UNROLLED_FOR (row, ROWS) {
                float a = row < rows && at + i * LAYERS < s.end
                              ? float(x[row * x_row + at + i * LAYERS])
                              : 0;
                UNROLLED_FOR (j, CHUNK)
                    sums[row][j] = fmaf(a, b[j], sums[row][j]);
            }
        }
    }
    UNROLLED_FOR (row, ROWS)
        store_floats(&layers[layer][row * COLS + col], sums[row]);
    __syncthreads();
    for (int i = threadIdx.x; i < rows * COLS; i += THREADS) {
        float sum = 0;
        UNROLLED_FOR (l, LAYERS)
            sum += layers[l][i];
        if (s.col + i % COLS < p.n)
            p.finish(sum, s.split, s.batch, i / COLS, s.col + i % COLS);
    }
}

static const char *refuse(const request *r, const gpu_product *p) {
    if (r->reproducible)
        return "its sums depend on the number of rows";
    if (p->channels == 0)
        return "the sum is empty";
    return p->m > MOST_ROWS ? "there are more than four rows" : nullptr;
}

static bool reads(const gpu_product *p, int operand) {
    return has_aligned_rows(p, operand) ||
           (operand == PRODUCT_W && has_aligned_columns(p, operand) &&
            p->n % chunk_elements(p) == 0);
}

static int block_columns(const gpu_product *p) {
    return has_aligned_rows(p, PRODUCT_W) ? THREADS / WARP : STRIPE * chunk_elements(p);
}

/* It takes this many bytes in flight on each processor to saturate the memory. */
constexpr double SATURATING_BYTES = 40e3, START_SECONDS = 2.2e-6, SLOWDOWN_PER_ROW = 0.15;
constexpr double SEVERAL_ROWS_SECONDS = 1.5e-6; /* x takes several trips to L2 */

constexpr double TERM_SECONDS = 0.3e-9; /* a warp waits for its loads, trip after trip */

static double cost(const machine *m, const gpu_product *p, const int64_t *knob) {
    double blocks = (double)ceil_div(p->n, knob[KNOB_COLS]) * p->batches * p->splits;
    double in_flight = blocks * THREADS * IN_FLIGHT * CHUNK_BYTES / m->processors;
    double seconds = cuda_memory_seconds(m, product_bytes(p)) * (1 + SLOWDOWN_PER_ROW * (p->m - 1));
    /* A short row leaves most of a warp idle. */
    double busy = fmin(1, (double)p->channels * element_bytes(p, PRODUCT_W) /
                              (WARP * IN_FLIGHT * CHUNK_BYTES));
    return START_SECONDS + (p->m > 1 ? SEVERAL_ROWS_SECONDS : 0) +
           TERM_SECONDS * (double)p->channels / p->splits +
           seconds * fmax(1, SATURATING_BYTES / in_flight) / sqrt(busy);
}

static void propose(const machine *, const gpu_product *p, tilings *to) {
    constexpr int BLOCKS_PER_PROCESSOR = 4;
    int64_t knob[MAX_KNOBS] = {p->m > 1 ? MOST_ROWS : 1, block_columns(p)};
    int64_t blocks = ceil_div(p->n, knob[KNOB_COLS]) * p->batches;
    offer_tiling(to, knob, ceil_div(blocks, BLOCKS_PER_PROCESSOR),
                 ceil_div(p->channels, STEP_DEPTH), cost);
}

static ops_status run(const launch *l, const gpu_product *p) {
    int64_t col_blocks = ceil_div(p->n, block_columns(p));
    int64_t depth = ceil_div(ceil_div(p->channels, STEP_DEPTH), p->splits) * STEP_DEPTH;
    return with_float_type(p->epilogue.dtype[PRODUCT_X], [&](auto zero) {
        using T = decltype(zero);
        auto kernel = has_aligned_rows(p, PRODUCT_W)
                          ? (p->m > 1 ? along_depth<T, MOST_ROWS> : along_depth<T, 1>)
                          : (p->m > 1 ? across_depth<T, MOST_ROWS> : across_depth<T, 1>);
        return launch_kernel(l, kernel, {col_blocks * p->batches * p->splits, THREADS, 0, 0, true},
                             *p, (uint32_t)col_blocks, depth, has_large_weights(l->machine, p));
    });
}

const gpu_engine few_rows_engine = {refuse, reads, false, false, propose, run};
