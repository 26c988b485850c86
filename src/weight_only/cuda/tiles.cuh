/* Many rows times 4- or 8-bit weights on Hopper. The weights are dequantized in registers, as the
 * first factor of wgmma, so a block forms the transpose of its 128 columns of y.
 *
 *     one thread each for TMA                                    two warpgroups of 64 columns
 *     values, scales, zero points  -->  ring of weights  -->  (value - zero) * scale  --+
 *     x                            -->  ring of x        ------------------------->  wgmma
 *
 * A stage of weights has 128 bytes of each column, and the tables of its slices. A stage of x has
 * 64 depths of each row. Lane l of a warp, with g = l / 4, takes its columns 2 g and 2 g + 1.
 *
 * Registers: half as many sums as rows, and 16 words of weights that wgmma reads while the next 16
 * are made. */
#ifndef OPS_WEIGHT_ONLY_CUDA_TILES_CUH
#define OPS_WEIGHT_ONLY_CUDA_TILES_CUH

#include "cuda/hopper.cuh"
#include "weight_only/cuda/job.cuh"
#include "weight_only/cuda/slice.cuh"

constexpr int CONSUMERS = 2 * WARPGROUP, COLS = CONSUMERS / WARP * TILE_COLS;
constexpr int LINE_BYTES = 128, X_DEPTH = LINE_BYTES / 2;
constexpr int ROUND_DEPTH = 2 * X_DEPTH; /* of a turn of the consumers' loop */
constexpr int MOST_LEAN_ROWS = 64;       /* with the registers for two blocks on a processor */

/* Where the parts of a stage of weights are. */
constexpr int SCALES_AT = COLS * LINE_BYTES, ZEROS_AT = SCALES_AT + SLICES * COLS * sizeof(float);
constexpr int W_STAGE_BYTES = ZEROS_AT + SLICES * COLS;

constexpr int MOST_STAGES = 12, RING_BARRIER_BYTES = 2 * MOST_STAGES * 8;
constexpr int STAGED_PITCH = COLS + 4; /* of the sums, against bank conflicts */

template <int BITS>
constexpr int W_DEPTH = LINE_BYTES * 8 / BITS;

struct tile_job : job {
    CUtensorMap values, x;
    int w_stages, x_stages;
    bool scaled, narrow_scales; /* they have x's type, if there are any */
};

/* One thread's position in a ring. full() counts bytes, and empty() the consumers' warps. */
struct stage_ring {
    uint32_t start, stage_bytes, barriers;
    int stages, stage = 0, parity = 0;

    DEVICE uint32_t data() const {
        return start + stage * stage_bytes;
    }
    DEVICE uint32_t end() const {
        return start + stages * stage_bytes;
    }
    DEVICE uint32_t full() const {
        return barriers + 8 * stage;
    }
    DEVICE uint32_t empty() const {
        return full() + 8 * MOST_STAGES;
    }
    DEVICE void advance() {
        if (++stage == stages)
            stage = 0, parity ^= 1;
    }
    /* For a producer: waits until the stage is free, and announces its bytes. */
    DEVICE void claim(int bytes) const {
        barrier_wait(empty(), parity ^ 1);
        barrier_arrive_expecting(full(), bytes);
    }
    /* By a whole warp. */
    DEVICE void init(int producers) const {
        int lane = threadIdx.x % WARP;
        if (lane < 2 * MOST_STAGES)
            barrier_init(barriers + 8 * lane, lane < MOST_STAGES ? producers : CONSUMERS / WARP);
        publish_barriers();
    }
};

enum { LOADS_X, LOADS_VALUES, LOADS_SCALES, LOADS_ZEROS };

/* The first of the slices that share a line of the table has it. */
DEVICE void load_table(const tile_job &j, const share &s, stage_ring w, int stage_depth,
                       bool zeros) {
    const device_gemm &g = j.g;
    int size = zeros ? 1 : float_bytes(g.dtype(PRODUCT_GROUP_SCALE)),
        apart = j.sharing_slices * SLICE_DEPTH;
    int bytes = (g.p.n - s.col > TABLE_COLUMNS ? COLS : TABLE_COLUMNS) * size;
    int64_t line = g.p.strides[PRODUCT_GROUP_SCALE].row * size;
    const char *from =
        (const char *)g.data[zeros ? PRODUCT_W_ZERO : PRODUCT_GROUP_SCALE] + s.col * size;
#pragma unroll 1
    for (int depth = s.first; depth < s.end; depth += stage_depth, w.advance()) {
        int length = min(stage_depth, s.end - depth);
        w.claim((length + apart - 1) / apart * bytes);
#pragma unroll 1
        for (int at = 0; at < length; at += apart)
            bulk_load(w.data() + (zeros ? ZEROS_AT : SCALES_AT) + at / SLICE_DEPTH * COLS * size,
                      from + j.group_size.quotient(depth + at) * line, bytes, w.full());
    }
}

template <int BITS>
DEVICE void produce(const tile_job &j, const share &s, stage_ring w, stage_ring x, int role) {
    if (role == LOADS_X || !j.constant_weights)
        await_earlier_kernels();
    if (role == LOADS_X) {
#pragma unroll 1
        for (int depth = s.first; depth < s.end; depth += X_DEPTH, x.advance()) {
            x.claim(x.stage_bytes);
            tma_load(x.data(), j.x, x.full(), depth, (int)s.row, 0);
        }
    } else if (role == LOADS_VALUES) {
#pragma unroll 1
        for (int depth = s.first; depth < s.end; depth += W_DEPTH<BITS>, w.advance()) {
            w.claim(SCALES_AT);
            if (j.streams)
                tma_stream(w.data(), j.values, w.full(), 0, depth / (8 / BITS), (int)s.col, 0);
            else
                tma_load(w.data(), j.values, w.full(), depth / (8 / BITS), (int)s.col, 0);
        }
    } else if (role == LOADS_SCALES || j.g.data[PRODUCT_W_ZERO]) {
        load_table(j, s, w, W_DEPTH<BITS>, role == LOADS_ZEROS);
    }
}

template <typename T, int BITS, int ROWS>
struct tile_consumer {
    /* For a stage of x: wgmma's four first factors, two from each slice. */
    using weights = uint32_t[4][4];

    const tile_job &j;
    stage_ring w, x;
    int lane = threadIdx.x % WARP;
    int col = (threadIdx.x - WARPGROUP) / WARP * TILE_COLS + lane / 4 * 2;
    integer_decoder<T, BITS> decode = j.g.dtype(PRODUCT_W) == (BITS == 4 ? OPS_S4 : OPS_S8);
    float sums[ROWS / 2];

    /* A lane needs two depths of every eight. Pair i is those of a slice's eight number i, in the
     * low bits of the halves of a word. */
    DEVICE void read_pairs(int slice, int c, uint32_t (&pairs)[PAIRS]) const {
        constexpr int CHUNKS = BITS / 4;
        uint32_t words[CHUNKS][4];
        UNROLLED_FOR (i, CHUNKS)
            *(uint4 *)words[i] =
                *in_shared<uint4>(w.data() + swizzled(col + c, slice * CHUNKS + i));
        UNROLLED_FOR (i, PAIRS)
            if constexpr (BITS == 4)
                pairs[i] = permute_bytes(words[0][i], 0, 0x4440 + lane % 4) * 0x1001;
            else
                pairs[i] = permute_bytes(words[i / 2][i % 2 * 2], words[i / 2][i % 2 * 2 + 1],
                                         0x100 + lane % 4 * 0x202);
    }

    /* Either way a weight is rounded once. */
    template <bool NARROW_SCALES>
    DEVICE void dequantize(int first_slice, weights &a) const {
        UNROLLED_FOR (i, X_DEPTH / SLICE_DEPTH) {
            int slice = first_slice + i, entry = (slice & -j.sharing_slices) * COLS + col;
            const void *scales = in_shared<char>(w.data() + SCALES_AT);
            uint32_t zeros =
                j.g.data[PRODUCT_W_ZERO] ? *in_shared<uint16_t>(w.data() + ZEROS_AT + entry) : 0;
            uint32_t narrow = NARROW_SCALES && j.scaled
                                  ? *(const uint32_t *)((const T *)scales + entry)
                                  : pack_pair<T>(1, 1);
            zeros = decode(__byte_perm(zeros, 0, 0x1100));
            UNROLLED_FOR (c, 2) {
                uint32_t pairs[PAIRS];
                read_pairs(slice, c, pairs);
                float scale = NARROW_SCALES
                                  ? 1
                                  : load_float(j.g.dtype(PRODUCT_GROUP_SCALE), scales, entry + c);
                UNROLLED_FOR (k, PAIRS) {
                    uint32_t whole = subtract_pairs<T>(decode(pairs[k]), both_halves(zeros, c));
                    float2 wide = unpack_pair<T>(whole);
                    a[2 * i + k / 2][k % 2 * 2 + c] =
                        NARROW_SCALES ? multiply_pairs<T>(whole, both_halves(narrow, c))
                                      : pack_pair<T>(wide.x * scale, wide.y * scale);
                }
            }
        }
    }

    template <bool NARROW_SCALES>
    DEVICE void multiply(int depths) {
        uint32_t spent = 0; /* the barrier of the stage of x before this one */
        weights a[2];
#pragma unroll 1
        for (int depth = 0; depth < depths; depth += ROUND_DEPTH) {
            int slice = (uint32_t)depth % W_DEPTH<BITS> / SLICE_DEPTH;
            if (slice == 0)
                barrier_wait(w.full(), w.parity);
            UNROLLED_FOR (step, 2) {
                bool later = depth > 0 || step > 0;
                dequantize<NARROW_SCALES>(slice + step * X_DEPTH / SLICE_DEPTH, a[step]);
                barrier_wait(x.full(), x.parity);
                wgmma_begin();
                UNROLLED_FOR (i, 4)
                    wgmma<T, ROWS>(sums, a[step][i], matrix_descriptor(x.data()) + 2 * i,
                                   later || i > 0);
                wgmma_commit();
                wgmma_await<1>();
                barrier_arrive_if(lane == 0 && later, spent);
                spent = x.empty(), x.advance();
            }
            if (slice * SLICE_DEPTH + ROUND_DEPTH == W_DEPTH<BITS>) {
                __syncwarp();
                barrier_arrive_if(lane == 0, w.empty());
                w.advance();
            }
        }
        wgmma_await<0>();
        pin_registers(sums);
    }

    /* The rings take the sums, so that a thread can finish a run down one column. */
    DEVICE void finish(const share &s, float *staged) const {
        constexpr int RUN = 16;
        sync_threads(1, CONSUMERS);
        float *own = staged + lane % 4 * 2 * STAGED_PITCH + col;
        UNROLLED_FOR (eight, ROWS / 8)
            UNROLLED_FOR (i, 2)
                *(float2 *)(own + (8 * eight + i) * STAGED_PITCH) = {sums[4 * eight + i],
                                                                     sums[4 * eight + 2 + i]};
        sync_threads(1, CONSUMERS);
        await_earlier_kernels();
        int thread = threadIdx.x - WARPGROUP;
#pragma unroll 1
        for (int row = thread / COLS * RUN; row < ROWS; row += CONSUMERS / COLS * RUN) {
            float run[RUN];
            UNROLLED_FOR (i, RUN)
                run[i] = staged[(row + i) * STAGED_PITCH + thread % COLS];
            j.finish(s, run, s.row + row, s.col + thread % COLS);
        }
    }
};

template <typename T, int BITS, int ROWS>
static __global__ void __launch_bounds__(WARPGROUP + CONSUMERS, ROWS <= MOST_LEAN_ROWS ? 2 : 1)
    dequantize_tiles(const __grid_constant__ tile_job j) {
    extern __shared__ __align__(1024) char rings[];
    share s = j.locate(ROWS, COLS);
    stage_ring w = {shared_address(rings), W_STAGE_BYTES, 0, j.w_stages};
    stage_ring x = {w.end(), ROWS * LINE_BYTES, 0, j.x_stages};
    w.barriers = x.end(), x.barriers = w.barriers + RING_BARRIER_BYTES;
    int warp = __shfl_sync(WHOLE_WARP, threadIdx.x / WARP, 0);
    if (warp == LOADS_X || warp == LOADS_VALUES)
        prefetch_map(warp == LOADS_X ? j.x : j.values);
    else if (warp == LOADS_SCALES)
        w.init(j.g.data[PRODUCT_W_ZERO] ? 3 : 2);
    else if (warp == LOADS_ZEROS)
        x.init(1);
    __syncthreads();
    admit_next_kernel();
    if (warp < WARPGROUP / WARP) {
        shrink_registers<ROWS <= MOST_LEAN_ROWS ? 32 : 40>();
        if (elect_one())
            produce<BITS>(j, s, w, x, warp);
    } else {
        grow_registers<ROWS <= MOST_LEAN_ROWS ? 104 : 232>();
        tile_consumer<T, BITS, ROWS> consumer = {j, w, x};
        if (j.narrow_scales)
            consumer.template multiply<true>(s.end - s.first);
        else
            consumer.template multiply<false>(s.end - s.first);
        consumer.finish(s, (float *)rings);
    }
}

#endif
