/* The engine for a few rows of x, where reading w once is all that costs. It reads w in memory
 * order with many loads in flight, and multiplies in f32 without shared memory or tensor cores.
 *
 *     w's rows run along the depth:   a warp takes a row or four, and its lanes the chunks in turn
 *     they run across it:             a block takes 16 chunks of columns by 16 runs of depths
 *
 * True f32 has no tensor cores to turn to, so it takes more rows, in bands whose blocks run side by
 * side and share w in L2. A product of few columns runs as its transpose. */
#include "cuda/mma.cuh"
#include "gemm/cuda/product.cuh"

constexpr int THREADS = 256, FEW_ROWS = 4, BAND_ROWS = 8, MOST_F32_ROWS = 4 * BAND_ROWS;
constexpr int IN_FLIGHT = 8;    /* chunks of w for each thread */
constexpr int STRIPE = 16;      /* chunks of columns in a block */
constexpr int STEP_DEPTH = 256; /* the unit that sums are split in */

/* The rows of w that a warp takes along the depth. With several, it loads x less often. */
HOST_DEVICE constexpr int warp_columns(int rows) {
    return rows == BAND_ROWS ? WARP / BAND_ROWS : 1;
}

struct partition {
    uint32_t bands, col_blocks;
    int64_t depth;
    bool streams;
};

/* A block's part of the product. */
struct share {
    int64_t split, batch, col, first, end;
    int row, rows;
};

template <int ROWS>
DEVICE share locate_share(const device_product &p, const partition &parts, int cols) {
    const uint32_t bands = ROWS == BAND_ROWS ? parts.bands : 1, block = blockIdx.x / bands;
    const uint32_t matrix = block / parts.col_blocks, split = matrix / (uint32_t)p.batches;
    const int row = blockIdx.x % bands * ROWS;
    return {split,
            matrix % (uint32_t)p.batches,
            (int64_t)(block % parts.col_blocks) * cols,
            split * parts.depth,
            min((split + 1) * parts.depth, p.channels),
            row,
            min((int)p.m - row, ROWS)};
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
static __global__ void __launch_bounds__(THREADS, ROWS == BAND_ROWS ? 2 : 0)
    along_depth(const __grid_constant__ device_product p, const partition parts) {
    const uint64_t policy = cache_policy(parts.streams);
    constexpr int CHUNK = CHUNK_BYTES / sizeof(T), STRIDE = WARP * CHUNK;
    constexpr int COLS = warp_columns(ROWS), STEPS = IN_FLIGHT / COLS;
    const share s = locate_share<ROWS>(p, parts, THREADS / WARP * COLS);
    const int64_t first_col = s.col + threadIdx.x / WARP * COLS, x_row = p.operand[PRODUCT_X].row;
    const int lane = threadIdx.x % WARP;
    const T *x = factor_start<T>(p, PRODUCT_X, s.batch) + s.row * x_row, *w[COLS];
    UNROLLED_FOR (col, COLS)
        w[col] = factor_start<T>(p, PRODUCT_W, s.batch) +
                 min(first_col + col, p.n - 1) * p.operand[PRODUCT_W].row;
    admit_next_kernel();
    await_earlier_kernels();
    if (first_col >= p.n)
        return;

    float sums[ROWS * COLS] = {}, a[CHUNK], b[COLS][CHUNK];
    const int64_t whole = s.end / CHUNK * CHUNK;
    for (int64_t at = s.first + lane * CHUNK; at < whole; at += STEPS * STRIDE) {
        uint4 chunks[STEPS][COLS];
        float block[ROWS * COLS] = {}; /* keeps the rounding errors of a long sum from piling up */
        UNROLLED_FOR (i, STEPS)
            UNROLLED_FOR (col, COLS)
                chunks[i][col] = at + i * STRIDE < whole
                                     ? stream_chunk(w[col] + at + i * STRIDE, policy)
                                     : uint4{};
        UNROLLED_FOR (i, STEPS) {
            UNROLLED_FOR (col, COLS)
                load_floats((const T *)&chunks[i][col], b[col]);
            UNROLLED_FOR (row, ROWS) { /* without a branch, so that the loads overlap */
                bool inside = row < s.rows && at + i * STRIDE < whole;
                uint4 chunk =
                    inside ? *(const uint4 *)(x + row * x_row + at + i * STRIDE) : uint4{};
                load_floats((const T *)&chunk, a);
                UNROLLED_FOR (col, COLS)
                    UNROLLED_FOR (j, CHUNK)
                        block[row * COLS + col] = fmaf(a[j], b[col][j], block[row * COLS + col]);
            }
        }
        UNROLLED_FOR (i, ROWS * COLS)
            sums[i] += block[i];
    }
    if (whole + lane < s.end)
        UNROLLED_FOR (i, ROWS * COLS)
            if (i / COLS < s.rows)
                sums[i] +=
                    float(x[i / COLS * x_row + whole + lane]) * float(w[i % COLS][whole + lane]);
    float own = 0;
    UNROLLED_FOR (i, ROWS * COLS) {
        UNROLLED_FOR (level, 5)
            sums[i] += __shfl_xor_sync(WHOLE_WARP, sums[i], 1 << level);
        own = lane == i ? sums[i] : own;
    }
    if (lane / COLS < s.rows && first_col + lane % COLS < p.n)
        p.finish(own, s.split, s.batch, s.row + lane / COLS, first_col + lane % COLS);
}

template <typename T, int ROWS>
static __global__ void __launch_bounds__(THREADS, 2)
    across_depth(const __grid_constant__ device_product p, const partition parts) {
    const uint64_t policy = cache_policy(parts.streams);
    constexpr int CHUNK = CHUNK_BYTES / sizeof(T), COLS = STRIPE * CHUNK, LAYERS = THREADS / STRIPE;
    __shared__ __align__(16) float layers[LAYERS][ROWS * COLS];
    const share s = locate_share<ROWS>(p, parts, COLS);
    int layer = threadIdx.x / STRIPE, col = threadIdx.x % STRIPE * CHUNK, rows = s.rows;
    const T *x = factor_start<T>(p, PRODUCT_X, s.batch) + s.row * p.operand[PRODUCT_X].row;
    const T *w = factor_start<T>(p, PRODUCT_W, s.batch) + s.col + col;
    int64_t x_row = p.operand[PRODUCT_X].row, w_step = p.operand[PRODUCT_W].col;
    admit_next_kernel();
    await_earlier_kernels();

    float sums[ROWS][CHUNK] = {}, a[IN_FLIGHT], b[IN_FLIGHT][CHUNK];
    auto row_of_x = [&](int row) { return x + min(row, rows - 1) * x_row; };
    const int64_t end = s.col + col < p.n ? s.end : 0, whole = end / IN_FLIGHT * IN_FLIGHT;
    for (int64_t at = s.first + layer * IN_FLIGHT; at < whole; at += IN_FLIGHT * LAYERS) {
        uint4 chunks[IN_FLIGHT];
        UNROLLED_FOR (i, IN_FLIGHT)
            chunks[i] = stream_chunk(w + (at + i) * w_step, policy);
        UNROLLED_FOR (i, IN_FLIGHT)
            load_floats((const T *)&chunks[i], b[i]);
        UNROLLED_FOR (row, ROWS) {
            load_floats(row_of_x(row) + at, a);
            UNROLLED_FOR (i, IN_FLIGHT)
                UNROLLED_FOR (j, CHUNK)
                    sums[row][j] = fmaf(a[i], b[i][j], sums[row][j]);
        }
    }
    if (whole + layer < end) {
        load_floats(w + (whole + layer) * w_step, b[0]);
        UNROLLED_FOR (row, ROWS)
            UNROLLED_FOR (j, CHUNK)
                sums[row][j] = fmaf(float(row_of_x(row)[whole + layer]), b[0][j], sums[row][j]);
    }
    UNROLLED_FOR (row, ROWS)
        store_floats(&layers[layer][row * COLS + col], sums[row]);
    __syncthreads();
    for (int i = threadIdx.x; i < rows * COLS; i += THREADS) {
        float sum = 0;
        UNROLLED_FOR (l, LAYERS)
            sum += layers[l][i];
        if (s.col + i % COLS < p.n)
            p.finish(sum, s.split, s.batch, s.row + i / COLS, s.col + i % COLS);
    }
}

static bool runs_transposed(const gpu_product *p) {
    return p->m > max64(p->n, FEW_ROWS);
}

static gpu_product as_it_runs(const gpu_product *p) {
    return runs_transposed(p) ? transposed_product(p) : *p;
}

static const char *refuse(const request *r, const gpu_product *p) {
    if (r->reproducible)
        return "its sums depend on the number of rows";
    if (p->channels == 0)
        return "the sum is empty";
    return min64(p->m, p->n) > (element_bytes(p, PRODUCT_X) == 4 ? MOST_F32_ROWS : FEW_ROWS)
               ? "it takes up to four rows or columns, or 32 in f32"
               : nullptr;
}

static bool reads(const gpu_product *p, int operand) {
    const bool is_long = operand == (runs_transposed(p) ? PRODUCT_X : PRODUCT_W);
    return has_aligned_rows(p, operand) ||
           (is_long && has_aligned_columns(p, operand) && as_it_runs(p).n % chunk_elements(p) == 0);
}

static int block_rows(const gpu_product *p) {
    return p->m == 1 ? 1 : p->m <= FEW_ROWS ? FEW_ROWS : BAND_ROWS;
}

static int block_columns(const gpu_product *p) {
    return has_aligned_rows(p, PRODUCT_W) ? THREADS / WARP * warp_columns(block_rows(p))
                                          : STRIPE * chunk_elements(p);
}

/* It takes this many bytes in flight on each processor to saturate the memory. */
constexpr double SATURATING_BYTES = 40e3, START_SECONDS = 2.2e-6, SLOWDOWN_PER_ROW = 0.15;
constexpr double SLOWDOWN_PER_BAND = 0.4, BAND_ENDING_SECONDS = 1.5e-6; /* of one block */
constexpr double SEVERAL_ROWS_SECONDS = 1.5e-6; /* x takes several trips to L2 */

constexpr double TERM_SECONDS = 0.3e-9; /* a warp waits for its loads, trip after trip */

static double cost(const machine *m, const gpu_product *given, const int64_t *knob) {
    const gpu_product product = as_it_runs(given), *p = &product;
    double blocks = (double)ceil_div(p->n, knob[KNOB_COLS]) * p->batches * p->splits;
    double in_flight = blocks * THREADS * IN_FLIGHT * CHUNK_BYTES / m->processors;
    double bands = p->m > FEW_ROWS ? ceil_div(p->m, BAND_ROWS) : 0;
    double slowdown = bands                            ? SLOWDOWN_PER_BAND * bands
                      : has_aligned_rows(p, PRODUCT_W) ? SLOWDOWN_PER_ROW * (p->m - 1)
                                                       : 0;
    double seconds = cuda_memory_seconds(m, product_bytes(p)) * (1 + slowdown);
    /* A short row leaves most of a warp idle. */
    double busy = fmin(1, (double)p->channels * element_bytes(p, PRODUCT_W) *
                              warp_columns(knob[KNOB_ROWS]) / (WARP * IN_FLIGHT * CHUNK_BYTES));
    return START_SECONDS + (p->m > 1 ? SEVERAL_ROWS_SECONDS : 0) +
           TERM_SECONDS * (double)p->channels / p->splits +
           fmax(seconds * fmax(1, SATURATING_BYTES / in_flight) / sqrt(busy),
                blocks * bands / m->processors * BAND_ENDING_SECONDS);
}

static void propose(const machine *, const gpu_product *given, tilings *to) {
    constexpr int BLOCKS_PER_PROCESSOR = 4;
    const gpu_product product = as_it_runs(given), *p = &product;
    int64_t knob[MAX_KNOBS] = {block_rows(p), block_columns(p)};
    int64_t blocks = ceil_div(p->n, knob[KNOB_COLS]) * p->batches;
    offer_tiling(to, knob, ceil_div(blocks, BLOCKS_PER_PROCESSOR),
                 ceil_div(p->channels, STEP_DEPTH), cost);
}

template <typename T, int ROWS>
static ops_status run_as(const launch *l, const gpu_product *p) {
    const partition parts = {(uint32_t)ceil_div(p->m, ROWS),
                             (uint32_t)ceil_div(p->n, block_columns(p)),
                             ceil_div(ceil_div(p->channels, STEP_DEPTH), p->splits) * STEP_DEPTH,
                             p->m <= ROWS && has_large_weights(l->machine, p)};
    const int64_t blocks = ceil_div(p->n, block_columns(p)) * parts.bands * p->batches * p->splits;
    return launch_kernel(
        l, has_aligned_rows(p, PRODUCT_W) ? along_depth<T, ROWS> : across_depth<T, ROWS>,
        {blocks, THREADS, 0, 0, true}, *p, parts);
}

static ops_status run(const launch *l, const gpu_product *given) {
    const gpu_product product = as_it_runs(given), *p = &product;
    if (p->m > FEW_ROWS)
        return run_as<float, BAND_ROWS>(l, p);
    return with_float_type(p->epilogue.dtype[PRODUCT_X], [&](auto zero) {
        using T = decltype(zero);
        return p->m > 1 ? run_as<T, FEW_ROWS>(l, p) : run_as<T, 1>(l, p);
    });
}

const gpu_engine few_rows_engine = {refuse, reads, false, false, propose, run};
