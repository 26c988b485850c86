/* A few rows times 4- or 8-bit weights, where reading the weights once is all that should cost.
 *
 * A block takes 64 columns and up to 16 rows. It goes down the depth in steps of 256, through a
 * ring of stages in shared memory, and each of its 8 warps multiplies one slice of a step. At the
 * end the warps add up their sums. Where the columns are too few to fill the GPU, blocks split the
 * depth as well.
 *
 * Issuing instructions takes nearly as long as reading, so the loop computes few addresses. */
#ifndef OPS_WEIGHT_ONLY_CUDA_STREAM_CUH
#define OPS_WEIGHT_ONLY_CUDA_STREAM_CUH

#include "weight_only/cuda/gemm.cuh"
#include "weight_only/cuda/slice.cuh"

constexpr int SLICES = 8, STEP_DEPTH = SLICES * SLICE_DEPTH, THREADS = SLICES * WARP;
constexpr int TILES = 4, COLS = TILES * TILE_COLS;
constexpr int RESIDENT = 2; /* blocks on a processor: one computes while the other waits */
constexpr int CHUNK = 16;   /* bytes in a copy */
/* A slice's scales, and then its zero points. */
constexpr int SCALE_BYTES = COLS * sizeof(float), TABLE_BYTES = SCALE_BYTES + COLS;

/* Where the parts of a stage are, in bytes. The values come first. */
struct ring_layout {
    int stages, column_bytes, row_bytes, tables, x, stage_bytes;

    /* Two blocks fit on Hopper, and leave some L1 for x. Padding spreads the columns, and the rows,
     * that a warp reads over all banks. */
    HOST_DEVICE constexpr ring_layout(int x_bytes, int bits, int row_tiles)
        : stages(bits == 4 ? 4 : 3), column_bytes((STEP_DEPTH + SLICE_DEPTH) * bits / 8),
          row_bytes(STEP_DEPTH * x_bytes + (x_bytes == 2 ? 4 : 1) * CHUNK),
          tables(COLS * column_bytes), x(tables + SLICES * TABLE_BYTES),
          stage_bytes(x + row_tiles * TILE_ROWS * row_bytes) {}
};

struct job {
    divisor splits, row_blocks, col_blocks, group_size;
    int split_depth;
    int sharing_slices;    /* a power of two: so many always lie in one group */
    bool constant_weights; /* no earlier kernel writes them */
    float *partial_sums;   /* splits x batches x m x n; null for one split */
    device_gemm g;
};

/* A block's part of the product. */
struct share {
    int64_t batch, row, col;
    int split, first, end;
};

/* Keeps a value in its register: the compiler would rather compute it again at each step. */
template <typename T>
DEVICE void hold(T &value) {
    if constexpr (sizeof(T) == 8)
        asm volatile("" : "+l"(value));
    else
        asm volatile("" : "+r"(value));
}

/* A chunk that a thread copies in each step that starts below `limit`. */
struct feed {
    const char *from;
    uint32_t to;
    int limit;

    DEVICE void set(const void *source, uint32_t address, int end) {
        from = (const char *)source, to = address, limit = end;
        hold(from), hold(to), hold(limit);
    }
};

/* For the activations, which the processor's other block reads at about the same time. */
DEVICE void copy_through_l1(uint32_t address, const void *from) {
    asm volatile("cp.async.ca.shared.global [%0], [%1], 16;" ::"r"(address), "l"(from) : "memory");
}

template <typename Element>
DEVICE const Element *in_shared(uint32_t address) {
    return (const Element *)__cvta_shared_to_generic(address);
}

template <typename T, int BITS, int ROW_TILES>
struct block_product {
    static constexpr int ROWS = ROW_TILES * TILE_ROWS, X_CHUNKS = sizeof(T) / 2;
    static constexpr int COLUMN_CHUNKS = STEP_DEPTH * BITS / 8 / CHUNK;
    static constexpr int W_FEEDS = COLS * COLUMN_CHUNKS / THREADS, X_FEEDS = ROW_TILES * X_CHUNKS;
    static DEVICE constexpr ring_layout layout() {
        return {sizeof(T), BITS, ROW_TILES};
    }
    using decoder = integer_decoder<factor_type<T>, BITS>;

    const job &j;
    share s;
    int slice = threadIdx.x / WARP, lane = threadIdx.x % WARP;
    feed values[W_FEEDS], table, x[X_FEEDS];
    int table_row;                         /* in bytes */
    uint32_t own_values, own_table, own_x; /* what it reads of the first stage */
    float sums[TILES][ROW_TILES][4] = {};

    DEVICE block_product(const job &of, uint32_t ring) : j(of) {
        constexpr ring_layout L = layout();
        uint32_t rest = blockIdx.x;
        s.split = j.splits.peel(rest);
        s.row = (int64_t)j.row_blocks.peel(rest) * ROWS;
        s.col = (int64_t)j.col_blocks.peel(rest) * COLS;
        s.batch = rest;
        s.first = s.split * j.split_depth;
        s.end = min(s.first + j.split_depth, (int)j.g.p.k);
        own_values = ring + lane / 4 * L.column_bytes + (slice * 4 + lane % 4) * BITS;
        own_table = ring + L.tables + (slice & -j.sharing_slices) * TABLE_BYTES;
        own_x = ring + L.x + lane / 4 * L.row_bytes + (slice * 4 + lane % 4) * X_CHUNKS * CHUNK;
        hold(own_values), hold(own_table), hold(own_x);
        aim_at_values(ring);
        aim_at_table();
    }

    /* A stage has the even columns of each tile, and then its odd ones. */
    DEVICE void aim_at_values(uint32_t ring) {
        const device_gemm &g = j.g;
        int chunk = threadIdx.x % COLUMN_CHUNKS;
        int64_t start = g.offset(PRODUCT_W, s.batch, 0, 0);
        UNROLLED_FOR (i, W_FEEDS) {
            int place = (i * THREADS + threadIdx.x) / COLUMN_CHUNKS, in_tile = place % TILE_COLS;
            int64_t col = min(s.col + (place - in_tile + in_tile % 8 * 2 + in_tile / 8), g.p.n - 1);
            int64_t offset = (start + col * g.p.strides[PRODUCT_W].col) >> (BITS == 4);
            values[i].set((const char *)g.data[PRODUCT_W] + offset + chunk * CHUNK,
                          ring + place * layout().column_bytes + chunk * CHUNK,
                          s.end - chunk * (CHUNK * 8 / BITS));
        }
    }

    /* The first of the slices that share a table copies it. */
    DEVICE void aim_at_table() {
        const device_gemm &g = j.g;
        const char *scales = (const char *)g.data[PRODUCT_GROUP_SCALE];
        const char *zeros = (const char *)g.data[PRODUCT_W_ZERO];
        int64_t start = g.offset(PRODUCT_GROUP_SCALE, s.batch, 0, s.col);
        int byte = lane * CHUNK, size = byte < SCALE_BYTES ? sizeof(float) : 1;
        bool copies =
            byte < (zeros ? TABLE_BYTES : SCALE_BYTES) && !(slice & (j.sharing_slices - 1));
        table.set((byte < SCALE_BYTES ? scales + byte : zeros + (byte - SCALE_BYTES)) +
                      start * size,
                  own_table + byte, copies ? s.end - slice * SLICE_DEPTH : 0);
        table_row = (int)g.p.strides[PRODUCT_GROUP_SCALE].row * size;
        hold(table_row);
    }

    /* What a missing row leaves in the stage reaches only its own sums. */
    DEVICE void aim_at_x(uint32_t ring) {
        constexpr int ROW_CHUNKS = STEP_DEPTH * sizeof(T) / CHUNK;
        const device_gemm &g = j.g;
        int chunk = threadIdx.x % ROW_CHUNKS, depth = chunk * (CHUNK / sizeof(T));
        const T *first =
            (const T *)g.data[PRODUCT_X] + g.offset(PRODUCT_X, s.batch, s.row, 0) + depth;
        UNROLLED_FOR (i, X_FEEDS) {
            int row = (i * THREADS + threadIdx.x) / ROW_CHUNKS;
            x[i].set(first + row * g.p.strides[PRODUCT_X].row,
                     ring + layout().x + row * layout().row_bytes + chunk * CHUNK,
                     s.row + row < g.p.m ? s.end - depth : 0);
        }
    }

    /* `stage` is an offset in the ring. */
    DEVICE void fetch_weights(uint32_t stage, int depth) const {
        UNROLLED_FOR (i, W_FEEDS)
            if (depth < values[0].limit)
                copy_async(values[i].to + stage, values[i].from + (uint32_t)depth / (8 / BITS),
                           CHUNK);
        if (depth < table.limit) {
            int group = j.group_size.quotient(depth + slice * SLICE_DEPTH);
            copy_async(table.to + stage, advanced(table.from, group, table_row), CHUNK);
        }
    }

    DEVICE void fetch_x(uint32_t stage, int depth) const {
        UNROLLED_FOR (i, X_FEEDS)
            if (depth < x[i].limit)
                copy_through_l1(x[i].to + stage, x[i].from + (uint32_t)depth * sizeof(T));
    }

    /* A lane's part of a slice. */
    struct operands {
        uint4 x[ROW_TILES][X_CHUNKS];
        packet<uint32_t, BITS / 4> values[TILES][2];
        float2 scales[TILES];
        uint32_t zeros[TILES];
    };

    template <bool HAS_ZEROS>
    DEVICE operands read(uint32_t stage) const {
        operands o;
        UNROLLED_FOR (r, ROW_TILES)
            UNROLLED_FOR (c, X_CHUNKS)
                o.x[r][c] = in_shared<uint4>(own_x + stage + r * TILE_ROWS * layout().row_bytes)[c];
        UNROLLED_FOR (t, TILES) {
            int pair = t * TILE_COLS / 2 + lane / 4;
            UNROLLED_FOR (c, 2)
                o.values[t][c] = *in_shared<packet<uint32_t, BITS / 4>>(
                    own_values + stage + (t * TILE_COLS + c * 8) * layout().column_bytes);
            o.scales[t] = in_shared<float2>(own_table + stage)[pair];
            o.zeros[t] = HAS_ZEROS ? in_shared<uint16_t>(own_table + stage + SCALE_BYTES)[pair] : 0;
        }
        return o;
    }

    DEVICE void multiply(const operands &o, decoder decode) {
        x_fragment<T> rows[ROW_TILES];
        UNROLLED_FOR (r, ROW_TILES)
            rows[r].split(o.x[r]);
        UNROLLED_FOR (t, TILES) {
            uint32_t w[2][PAIRS];
            UNROLLED_FOR (c, 2)
                decode_column(o.values[t][c], decode,
                              decode(__byte_perm(o.zeros[t], 0, 0x1111 * c)), w[c]);
            UNROLLED_FOR (r, ROW_TILES)
                add_tile(sums[t][r], w, o.scales[t], rows[r]);
        }
    }

    /* Reads of shared memory would queue behind the copies, so they go first. */
    template <bool HAS_ZEROS>
    DEVICE void go_down_the_depth() {
        constexpr int STAGE = layout().stage_bytes, AHEAD = layout().stages - 1;
        decoder decode(j.g.dtype(PRODUCT_W) == (BITS == 4 ? OPS_S4 : OPS_S8));
        hold(decode.flips);
        uint32_t stage = 0, spare = AHEAD * STAGE;
#pragma unroll 1
        for (int depth = s.first; depth < s.end; depth += STEP_DEPTH) {
            await_copies<AHEAD - 1>();
            __syncthreads();
            operands o = read<HAS_ZEROS>(stage);
            fetch_x(spare, depth + AHEAD * STEP_DEPTH);
            fetch_weights(spare, depth + AHEAD * STEP_DEPTH);
            commit_copies();
            if (depth + slice * SLICE_DEPTH < s.end)
                multiply(o, decode);
            spare = stage, stage = stage == AHEAD * STAGE ? 0 : stage + STAGE;
        }
    }

    /* At the end a thread has one column, and so many neighbouring rows. */
    static constexpr int OWN_ROWS = ROWS * COLS / THREADS;

    DEVICE void add_slices(float *memory, float (&totals)[OWN_ROWS]) const {
        constexpr int ROW = COLS + 4; /* padded against conflicts */
        static_assert(SLICES * ROWS * ROW * sizeof(float) <=
                      layout().stages * layout().stage_bytes);
        __syncthreads();
        float *own = memory + (slice * ROWS + lane % 4 * 2) * ROW + lane / 4 * 2;
        UNROLLED_FOR (t, TILES)
            UNROLLED_FOR (r, ROW_TILES)
                UNROLLED_FOR (i, 2)
                    *(float2 *)&own[(r * TILE_ROWS + i) * ROW + t * TILE_COLS] = {
                        sums[t][r][i], sums[t][r][i + 2]};
        __syncthreads();
        own = memory + threadIdx.x / COLS * OWN_ROWS * ROW + threadIdx.x % COLS;
        UNROLLED_FOR (i, OWN_ROWS) {
            totals[i] = 0;
            UNROLLED_FOR (part, SLICES)
                totals[i] += own[(part * ROWS + i) * ROW];
        }
    }

    DEVICE void finish(float *memory) const {
        const gemm_problem &p = j.g.p;
        float totals[OWN_ROWS];
        add_slices(memory, totals);
        int64_t row = s.row + threadIdx.x / COLS * OWN_ROWS, col = s.col + threadIdx.x % COLS;
        if (col >= p.n || row >= p.m)
            return;
        int rows = (int)min(p.m - row, (int64_t)OWN_ROWS);
        if (!j.partial_sums) {
            j.g.finish(totals, rows, s.batch, row, col);
            return;
        }
        float *to = j.partial_sums + ((s.split * p.batches + s.batch) * p.m + row) * p.n + col;
        UNROLLED_FOR (i, OWN_ROWS)
            if (i < rows)
                to[i * p.n] = totals[i];
    }
};

template <typename T, int BITS, int ROW_TILES>
static __global__ void __launch_bounds__(THREADS, RESIDENT)
    stream_weights(const __grid_constant__ job j) {
    extern __shared__ __align__(16) float ring[];
    admit_next_kernel();
    block_product<T, BITS, ROW_TILES> block(j, shared_address(ring));
    constexpr ring_layout L = decltype(block)::layout();

    if (!j.constant_weights)
        await_earlier_kernels();
    UNROLLED_FOR (i, L.stages - 1)
        block.fetch_weights(i * L.stage_bytes, block.s.first + i * STEP_DEPTH);
    block.aim_at_x(shared_address(ring));
    await_earlier_kernels();
    UNROLLED_FOR (i, L.stages - 1) {
        block.fetch_x(i * L.stage_bytes, block.s.first + i * STEP_DEPTH);
        commit_copies();
    }
    if (j.g.data[PRODUCT_W_ZERO])
        block.template go_down_the_depth<true>();
    else
        block.template go_down_the_depth<false>();
    block.finish(ring);
}

#endif
