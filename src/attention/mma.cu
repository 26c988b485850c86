/* Attention on the tensor cores of sm_80 and later, with any mask and with split keys.
 *
 * A warp takes 16 rows of a group. While it multiplies one block of keys, cp.async brings the next.
 * For decoding a thread block is one warp, and many of them share a processor.
 *
 *     shared memory:  q | k v | k v       each in swizzled panels of 64 columns */
#include "attention/fragments.cuh"

namespace {

enum { KNOB_WARPS = KNOB_SPLITS + 1 };
constexpr int MOST_WARPS = 4;

HOST_DEVICE constexpr int block_keys(int width, int warps) {
    return (warps > 1 ? 64 : 32) / (width == 256 ? 2 : 1);
}

HOST_DEVICE constexpr int shared_bytes(int width, int warps) {
    return (warps * WARP_QUERIES + 4 * block_keys(width, warps)) * width * 2;
}

/* As copy_async(), for data that is read only once, and so should be the first to leave L2. */
DEVICE void copy_async_once(uint32_t address, const void *from, int bytes) {
    uint64_t policy;
    asm("createpolicy.fractional.L2::evict_first.b64 %0, 1.0;" : "=l"(policy));
    asm volatile(
        "cp.async.cg.shared.global.L2::cache_hint.L2::128B [%0], [%1], 16, %2, %3;" ::"r"(address),
        "l"(from), "r"(bytes), "l"(policy)
        : "memory");
}

template <typename T, int WIDTH, int WARPS>
struct attender {
    static constexpr int ROWS = WARPS * WARP_QUERIES, KEYS = block_keys(WIDTH, WARPS);
    static constexpr int Q_BYTES = ROWS * WIDTH * 2, KV_BYTES = KEYS * WIDTH * 2;

    const attention_job &job;
    uint32_t tiles;
    int64_t group;
    int first_row, warp_row;

    DEVICE query query_at(int row) const {
        return job.query_at(group, min(first_row + row, (int)job.p.group_rows - 1));
    }

    /* A thread copies one chunk of every ROWS_AT_ONCE-th row. */
    static constexpr int CHUNKS = WIDTH / CHUNK, ROWS_AT_ONCE = WARPS * WARP / CHUNKS;

    DEVICE void load_queries() const {
        int chunk = threadIdx.x % CHUNKS, bytes = chunk * CHUNK < job.p.dim ? 16 : 0;
#pragma unroll 1
        for (int row = threadIdx.x / CHUNKS; row < ROWS; row += ROWS_AT_ONCE)
            copy_async(tiles + chunk_place<ROWS>(row, chunk),
                       job.row<T>(ATTENTION_Q, query_at(row)) + (bytes ? chunk * CHUNK : 0), bytes);
    }

    /* Starts to fill a tile of k or v, with zeros beyond its width and from key `end` on. */
    DEVICE void load_tile(uint32_t tile, int operand, int64_t width, int first, int end) const {
        int own_row = threadIdx.x / CHUNKS, chunk = threadIdx.x % CHUNKS;
        int bytes = chunk * CHUNK < width ? 16 : 0;
        int64_t stride = job.p.layout[operand].token, step = ROWS_AT_ONCE * stride;
        const T *start = job.keys<T>(operand, group);
        const T *from = start + (first + own_row) * stride + (bytes ? chunk * CHUNK : 0);
        if (first + KEYS <= end) {
            UNROLLED_FOR (i, KEYS / ROWS_AT_ONCE) {
                int row = i * ROWS_AT_ONCE;
                uint32_t to =
                    tile + row / 8 * 8 * PANEL_ROW + chunk_place<KEYS>(row % 8 + own_row, chunk);
                WARPS == 1 ? copy_async_once(to, from, bytes) : copy_async(to, from, bytes);
                from += step;
            }
            return;
        }
#pragma unroll 1
        for (int row = own_row; row < KEYS; row += ROWS_AT_ONCE, from += step) {
            bool inside = first + row < end;
            copy_async(tile + chunk_place<KEYS>(row, chunk), inside ? from : start,
                       inside ? bytes : 0);
        }
    }

    DEVICE uint32_t k_tile(int stage) const {
        return tiles + Q_BYTES + stage * 2 * KV_BYTES;
    }
    DEVICE void load_keys(int stage, int first, int end) const {
        if (first < end) {
            load_tile(k_tile(stage), ATTENTION_K, job.p.dim, first, end);
            load_tile(k_tile(stage) + KV_BYTES, ATTENTION_V, job.p.v_dim, first, end);
        }
        commit_copies();
    }

    /* Makes scores exponents of two. A finite mask stays finite. */
    DEVICE void scale_and_mask(float (&scores)[KEYS / 2], const int (&limits)[2],
                               int first_key) const {
        int64_t starts[2];
        UNROLLED_FOR (h, 2)
            starts[h] = job.offset(ATTENTION_MASK, query_at(warp_row + lane_row(h)));
        UNROLLED_FOR (i, KEYS / 2) {
            int key = first_key + lane_column() + column_of(i);
            bool masked = job.data[ATTENTION_MASK] && key < limits[half_of(i)];
            float added = masked ? job.mask_at(starts[half_of(i)], key) : 0;
            float score = added == -INFINITY ? added : fmaf(scores[i], job.p.scale, added);
            scores[i] = isfinite(score) ? fmaxf(score * LOG2_E, -FLT_MAX) : score;
        }
    }

    DEVICE void store_partial(const running_softmax &softmax, const float (&sums)[WIDTH / 2],
                              int split) const {
        UNROLLED_FOR (h, 2) {
            int row = first_row + warp_row + lane_row(h);
            if (row >= job.p.group_rows)
                continue;
            int64_t partial = job.partial(group, row, split);
            if (lane_column() == 0)
                job.statistics[partial] = softmax.statistic(h);
            UNROLLED_FOR (j, WIDTH / CHUNK)
                if (j * CHUNK < job.p.v_dim)
                    (float2 &)job.sums[partial * job.p.v_dim + j * CHUNK + lane_column()] = {
                        sums[4 * j + 2 * h], sums[4 * j + 2 * h + 1]};
        }
    }
};

template <typename T, int WIDTH, int WARPS>
__global__ void __launch_bounds__(WARPS *WARP)
    attend(const __grid_constant__ attention_job job, radix splits, radix row_blocks) {
    extern __shared__ __align__(128) char tiles[];
    using self = attender<T, WIDTH, WARPS>;
    int64_t group = blockIdx.x;
    int split = (int)splits.peel(group);
    /* The last rows first: under a causal mask they have the most keys. */
    int first_row = (int)(row_blocks.size - 1 - row_blocks.peel(group)) * self::ROWS;
    const self a = {job, shared_address(tiles), group, first_row,
                    (int)threadIdx.x / WARP * WARP_QUERIES};
    await_earlier_kernels();
    admit_next_kernel();

    int64_t length = job.length(group);
    auto limit_of = [&](int row) {
        return (int)visible_keys(&job.p, length, a.query_at(row).token);
    };
    range keys = job.stretch<self::KEYS>(limit_of(self::ROWS - 1), split);
    int end = (int)(keys.first + keys.count), seen_by_all = limit_of(a.warp_row);
    int limits[2] = {limit_of(a.warp_row + lane_row(0)), limit_of(a.warp_row + lane_row(1))};
    a.load_queries();
    a.load_keys(0, (int)keys.first, end);

    running_softmax softmax;
    float sums[WIDTH / 2] = {};
    bool prescales = job.data[ATTENTION_MASK] || job.p.scale <= 0;
    for (int key = (int)keys.first, stage = 0; key < end; key += self::KEYS, stage ^= 1) {
        a.load_keys(stage ^ 1, key + self::KEYS, end);
        await_copies<1>();
        __syncthreads();
        float scores[self::KEYS / 2] = {};
        add_scores<T, WIDTH, self::ROWS>(scores, a.tiles, a.warp_row, a.k_tile(stage));
        if (prescales)
            a.scale_and_mask(scores, limits, key);
        if (key + self::KEYS > seen_by_all)
            hide_keys(scores, limits, key);
        softmax.weigh(scores, prescales ? 1 : job.p.scale * LOG2_E);
        softmax.rescale(sums);
        uint32_t weights[self::KEYS / STEP][4];
        pack_weights<T>(weights, scores);
        add_weighted_rows<T>(sums, weights, a.k_tile(stage) + self::KV_BYTES);
        __syncthreads();
    }
    await_copies<0>();
    __syncthreads();

    softmax.finish();
    if (job.splits > 1)
        a.store_partial(softmax, sums, split);
    else
        store_results<T>(job, softmax, sums, tiles + a.warp_row * PANEL_ROW,
                         (int)job.p.group_rows - first_row - a.warp_row,
                         [&](int row) { return a.query_at(a.warp_row + row); });
}

int64_t row_blocks(const attention_problem *p, int64_t warps) {
    return ceil_div(p->group_rows, warps * WARP_QUERIES);
}

void propose(const request *r, offers *to) {
    /* Of a processor, for one element of a key, with all of its resident blocks at work. */
    const double cycles_per_warp = 0.025, cycles_per_block = 0.15;
    const int RESERVED_BYTES = 1024,
              MOST_RESIDENT = 4; /* with lone warps, one for each scheduler */
    const attention_problem *p = (const attention_problem *)r->problem;
    int width = padded_width(p), warps = p->group_rows <= WARP_QUERIES ? 1 : MOST_WARPS;
    int resident = min((r->machine->shared_bytes + RESERVED_BYTES) /
                           (shared_bytes(width, warps) + RESERVED_BYTES),
                       MOST_RESIDENT);
    double cycles = width * resident * (warps * cycles_per_warp + cycles_per_block);
    config c = {};
    c.knob[KNOB_WARPS] = warps;
    offer_splits(
        r, to, c,
        {p->batch * p->kv_heads * row_blocks(p, warps), resident, cycles / r->machine->clock});
}

ops_status run(const launch *l) {
    attention_job job = bind_attention(l);
    int warps = (int)l->config->knob[KNOB_WARPS];
    int64_t blocks = row_blocks(&job.p, warps);
    TRY(with_head_shape(&job.p, [&](auto zero, auto width) {
        using T = decltype(zero);
        constexpr int WIDTH = decltype(width)::value;
        grid g = {job.p.batch * job.p.kv_heads * blocks * job.splits, warps * WARP,
                  shared_bytes(WIDTH, warps), 0, true};
        return launch_kernel(l, warps == 1 ? attend<T, WIDTH, 1> : attend<T, WIDTH, MOST_WARPS>, g,
                             job, job.splits, blocks);
    }));
    return merge_stretches(l, job);
}

} // namespace

const solver attention_cuda_mma = {"attention.cuda_mma", refuse_tensor_cores, propose, run};
