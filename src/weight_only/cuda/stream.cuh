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

#include "weight_only/cuda/job.cuh"
#include "weight_only/cuda/slice.cuh"

constexpr int THREADS = SLICES * WARP;
constexpr int TILES = 4, COLS = TILES * TILE_COLS, LANE_COLS = 2 * TILES;
constexpr int RESIDENT = 2; /* blocks on a processor: one computes while the other waits */
/* A slice's scales, with room for f32, and then its zero points. */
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

/* For the weights. L2 also fetches a column's next 128 bytes. */
DEVICE void copy_streaming(uint32_t address, const void *from, uint64_t policy) {
    asm volatile(
        "cp.async.cg.shared.global.L2::cache_hint.L2::256B [%0], [%1], 16, %2;" ::"r"(address),
        "l"(from), "l"(policy)
        : "memory");
}

/* For the activations, which the processor's other block reads at about the same time. */
DEVICE void copy_through_l1(uint32_t address, const void *from) {
    asm volatile("cp.async.ca.shared.global [%0], [%1], 16;" ::"r"(address), "l"(from) : "memory");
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
    uint64_t policy = cache_policy(j.streams);
    float sums[TILES][ROW_TILES][4] = {};

    DEVICE block_product(const job &of, uint32_t ring) : j(of), s(of.locate(ROWS, COLS)) {
        constexpr ring_layout L = layout();
        own_values = ring + lane / 4 * L.column_bytes + (slice * 4 + lane % 4) * BITS;
        own_table = ring + L.tables + (slice & -j.sharing_slices) * TABLE_BYTES;
        own_x = ring + L.x + lane / 4 * L.row_bytes + (slice * 4 + lane % 4) * X_CHUNKS * CHUNK;
        hold(own_values), hold(own_table), hold(own_x);
        aim_at_values(ring);
        aim_at_table();
    }

    /* Lanes 4 g to 4 g + 3 have columns 8 g to 8 g + 7, whose tables they read at once. A stage has
     * the first of each eight columns, then the second, and so on. */
    DEVICE void aim_at_values(uint32_t ring) {
        const device_gemm &g = j.g;
        int chunk = threadIdx.x % COLUMN_CHUNKS;
        int64_t start = g.offset(PRODUCT_W, s.batch, 0, 0);
        UNROLLED_FOR (i, W_FEEDS) {
            int place = (i * THREADS + threadIdx.x) / COLUMN_CHUNKS;
            int64_t col = min(s.col + (place % 8 * LANE_COLS + place / 8), g.p.n - 1);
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
        int byte = lane * CHUNK;
        int size = byte < SCALE_BYTES ? float_bytes(g.dtype(PRODUCT_GROUP_SCALE)) : 1;
        bool copies = (byte < SCALE_BYTES ? byte < COLS * size : zeros && byte < TABLE_BYTES) &&
                      !(slice & (j.sharing_slices - 1));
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
                copy_streaming(values[i].to + stage, values[i].from + (uint32_t)depth / (8 / BITS),
                               policy);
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
    template <typename Scale>
    struct operands {
        uint4 x[ROW_TILES][X_CHUNKS];
        packet<uint32_t, BITS / 4> values[TILES][2];
        packet<Scale, LANE_COLS> scales;
        packet<uint32_t, LANE_COLS / 4> zeros;
    };

    template <typename Scale, bool HAS_ZEROS>
    DEVICE operands<Scale> read(uint32_t stage) const {
        operands<Scale> o;
        UNROLLED_FOR (r, ROW_TILES)
            UNROLLED_FOR (c, X_CHUNKS)
                o.x[r][c] = in_shared<uint4>(own_x + stage + r * TILE_ROWS * layout().row_bytes)[c];
        UNROLLED_FOR (t, TILES)
            UNROLLED_FOR (c, 2)
                o.values[t][c] = *in_shared<packet<uint32_t, BITS / 4>>(
                    own_values + stage + (t * TILE_COLS + c * 8) * layout().column_bytes);
        o.scales = in_shared<decltype(o.scales)>(own_table + stage)[lane / 4];
        o.zeros = HAS_ZEROS
                      ? in_shared<decltype(o.zeros)>(own_table + stage + SCALE_BYTES)[lane / 4]
                      : decltype(o.zeros){};
        return o;
    }

    template <typename Scale>
    DEVICE void multiply(const operands<Scale> &o, decoder decode) {
        x_fragment<T> rows[ROW_TILES];
        UNROLLED_FOR (r, ROW_TILES)
            rows[r].split(o.x[r]);
        UNROLLED_FOR (t, TILES) {
            uint32_t w[2][PAIRS],
                zeros = decode(__byte_perm(o.zeros.at[t / 2], 0, 0x1100 + t % 2 * 0x2222));
            UNROLLED_FOR (c, 2)
                decode_column(o.values[t][c], decode, both_halves(zeros, c), w[c]);
            float scales[2];
            load_floats(o.scales.at + 2 * t, scales);
            UNROLLED_FOR (r, ROW_TILES)
                add_tile(sums[t][r], w, {scales[0], scales[1]}, rows[r]);
        }
    }

    /* Reads of shared memory would queue behind the copies, so they go first. */
    template <typename Scale, bool HAS_ZEROS>
    DEVICE void go_down_the_depth() {
        constexpr int STAGE = layout().stage_bytes, AHEAD = layout().stages - 1;
        decoder decode(j.g.dtype(PRODUCT_W) == (BITS == 4 ? OPS_S4 : OPS_S8));
        hold(decode.flips);
        uint32_t stage = 0, spare = AHEAD * STAGE;
#pragma unroll 1
        for (int depth = s.first; depth < s.end; depth += STEP_DEPTH) {
            await_copies<AHEAD - 1>();
            __syncthreads();
            operands<Scale> o = read<Scale, HAS_ZEROS>(stage);
            fetch_x(spare, depth + AHEAD * STEP_DEPTH);
            fetch_weights(spare, depth + AHEAD * STEP_DEPTH);
            commit_copies();
            if (depth + slice * SLICE_DEPTH < s.end)
                multiply(o, decode);
            spare = stage, stage = stage == AHEAD * STAGE ? 0 : stage + STAGE;
        }
    }

    template <typename Scale>
    DEVICE void go_down_the_depth() {
        j.g.data[PRODUCT_W_ZERO] ? go_down_the_depth<Scale, true>()
                                 : go_down_the_depth<Scale, false>();
    }

    /* At the end a thread has one column, and so many neighbouring rows. */
    static constexpr int OWN_ROWS = ROWS * COLS / THREADS;

    DEVICE void add_slices(float *memory, float (&totals)[OWN_ROWS]) const {
        constexpr int ROW = COLS + 1; /* padded against conflicts */
        static_assert(SLICES * ROWS * ROW * sizeof(float) <=
                      layout().stages * layout().stage_bytes);
        __syncthreads();
        float *own = memory + (slice * ROWS + lane % 4 * 2) * ROW + lane / 4 * LANE_COLS;
        UNROLLED_FOR (t, TILES)
            UNROLLED_FOR (r, ROW_TILES)
                UNROLLED_FOR (i, 4)
                    own[(r * TILE_ROWS + i % 2) * ROW + 2 * t + i / 2] = sums[t][r][i];
        __syncthreads();
        own = memory + threadIdx.x / COLS * OWN_ROWS * ROW + threadIdx.x % COLS;
        UNROLLED_FOR (i, OWN_ROWS) {
            totals[i] = 0;
            UNROLLED_FOR (part, SLICES)
                totals[i] += own[(part * ROWS + i) * ROW];
        }
    }

    DEVICE void finish(float *memory) const {
        float totals[OWN_ROWS];
        add_slices(memory, totals);
        j.finish(s, totals, s.row + threadIdx.x / COLS * OWN_ROWS, s.col + threadIdx.x % COLS);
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
    if (j.g.dtype(PRODUCT_GROUP_SCALE) == OPS_F32)
        block.template go_down_the_depth<float>();
    else if (j.g.dtype(PRODUCT_GROUP_SCALE) == OPS_F16)
        block.template go_down_the_depth<half>();
    else
        block.template go_down_the_depth<bfloat>();
    block.finish(ring);
}

#endif
