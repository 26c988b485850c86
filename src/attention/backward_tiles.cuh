/* Both passes of backward attention on tensor cores. They differ only in which side is which:
 *
 *     own      streamed    p from     ds from      sums
 *     q, dy    k, v        q . k^T    dy . v^T     dq += ds . k
 *     k, v     q, dy       k . q^T    v . dy^T     dk += ds^T . q,   dv += p^T . dy
 *
 * A team of four warps has 64 own rows and up to 128 columns of the sums. p and ds never leave its
 * registers. While it works on one streamed tile, cp.async brings the next.
 *
 *     shared memory:  own pair | streamed pair | streamed pair | lse, delta | lse, delta
 *     registers:      columns / 2 for each of the sums; streamed / 2 each for p and ds
 *
 * A Unit gives the matrix instructions: start_scores(), start_sums(), await() and publish(). Its
 * kernels have the code for a mask only if it says TAKES_MASK. */
#ifndef OPS_ATTENTION_BACKWARD_TILES_CUH
#define OPS_ATTENTION_BACKWARD_TILES_CUH

#include "attention/backward_job.cuh"

constexpr int TEAM_ROWS = 64, TILE_ALIGNMENT = 1024;

template <side OWN_, int WIDTH_, int OWN_ROWS_, int STREAMED_, int RESIDENT_>
struct tiling {
    static constexpr side OWN = OWN_, OTHER = OWN == KEY_SIDE ? QUERY_SIDE : KEY_SIDE;
    static constexpr int WIDTH = WIDTH_, OWN_ROWS = OWN_ROWS_, STREAMED = STREAMED_;
    static constexpr int RESIDENT = RESIDENT_; /* blocks on a processor */
    static constexpr int COLUMNS = WIDTH < 128 ? WIDTH : 128, ROW_WARPS = OWN_ROWS / WARP_QUERIES;
    static constexpr int THREADS = ROW_WARPS * WARP * (WIDTH / COLUMNS);
    static constexpr int OWN_BYTES = OWN_ROWS * WIDTH * 2, STREAMED_BYTES = STREAMED * WIDTH * 2;
    static constexpr int STATISTICS = 2 * OWN_BYTES + 4 * STREAMED_BYTES;
    static constexpr int BYTES = STATISTICS + 4 * STREAMED * sizeof(float);
    /* At the end each warp's sums pass through rows of so many floats, which meet no bank twice. */
    static constexpr int PITCH = COLUMNS + 8;
    static_assert(THREADS / WARP * WARP_QUERIES * PITCH * sizeof(float) <= STATISTICS);

    /* From the cycles that a pair takes for one column of a product, and for its weight. */
    static pass_model model(double per_column, double per_weight) {
        int products = 2 * WIDTH / COLUMNS + (OWN == KEY_SIDE ? 2 : 1);
        double pairs = RESIDENT * OWN_ROWS * STREAMED;
        return {OWN_ROWS, STREAMED, 1, RESIDENT,
                pairs * (products * WIDTH * per_column + WIDTH / COLUMNS * per_weight)};
    }
};

template <typename T, typename Tiling, typename Unit>
struct tile_pass : Tiling {
    using Tiling::COLUMNS, Tiling::OTHER, Tiling::OWN, Tiling::STREAMED;
    static constexpr int PAIRS = STREAMED / 2; /* of a lane, in one step */

    const backward_job &job;
    char *memory;
    block_place at;
    int length, warp_row, first_column;
    const T *streamed_rows[2];
    /* For the lane's two own rows: where their visible keys end, or the rows that see them start.
     */
    int limits[2];
    float own_lse[2], own_delta[2];
    int64_t mask_start;

    DEVICE const T *first_row_of(side s, int which) const {
        return job.row<T>(pair_operand(s, which), job.row_at(s, at.group, 0));
    }
    /* From a group's first row. Unlike job.offset() it calls nothing, which wgmma could not bear.
     */
    DEVICE int64_t offset_in_group(side s, int operand, uint32_t row) const {
        const head_layout &layout = job.p.layout[operand];
        uint32_t member = s == QUERY_SIDE ? job.group_heads.fast.peel(row) : 0;
        return member * layout.head + row * layout.token;
    }
    DEVICE uint32_t own_tile(int which) const {
        return shared_address(memory) + which * Tiling::OWN_BYTES;
    }
    DEVICE uint32_t streamed_tile(int stage, int which) const {
        return own_tile(2) + (2 * stage + which) * Tiling::STREAMED_BYTES;
    }
    DEVICE float *streamed_statistics(int stage) const {
        return (float *)(memory + Tiling::STATISTICS) + 2 * STREAMED * stage;
    }

    /* Starts to fill two tiles, with zeros beyond their widths and the side's last row. */
    template <side SIDE, int ROWS>
    DEVICE void load_pair(uint32_t tiles, const T *const (&starts)[2], int first) const {
        constexpr int CHUNKS = Tiling::WIDTH / CHUNK, ROWS_AT_ONCE = Tiling::THREADS / CHUNKS;
        int chunk = threadIdx.x % CHUNKS, own_row = threadIdx.x / CHUNKS;
        int end = SIDE == KEY_SIDE ? length : (int)job.p.group_rows;
        tiles += chunk_place<ROWS>(own_row, chunk);
        UNROLLED_FOR (i, ROWS / ROWS_AT_ONCE) {
            int row = first + own_row + i * ROWS_AT_ONCE;
            UNROLLED_FOR (which, 2) {
                bool inside = row < end && chunk * CHUNK < (int)(which ? job.p.v_dim : job.p.dim);
                int64_t offset = offset_in_group(SIDE, pair_operand(SIDE, which), row);
                copy_async(tiles + which * ROWS * Tiling::WIDTH * 2 + i * ROWS_AT_ONCE * PANEL_ROW,
                           starts[which] + offset + chunk * CHUNK, inside ? 16 : 0);
            }
        }
    }

    DEVICE void load_streamed(int stage, int first) const {
        constexpr int FLOATS = 4, COPIES = STREAMED / FLOATS;
        load_pair<OTHER, STREAMED>(streamed_tile(stage, 0), streamed_rows, first);
        if (OWN == KEY_SIDE && threadIdx.x < 2 * COPIES)
            copy_async(shared_address(streamed_statistics(stage) + threadIdx.x * FLOATS),
                       (threadIdx.x < COPIES ? job.lse : job.delta) + at.group * job.padded_rows +
                           first + threadIdx.x % COPIES * FLOATS,
                       16);
    }

    DEVICE int own_row(int half) const {
        return (int)at.first + warp_row + lane_row(half);
    }

    DEVICE void start() {
        length = uniform((int)job.length(at.group));
        load_pair<OWN, Tiling::OWN_ROWS>(own_tile(0), {first_row_of(OWN, 0), first_row_of(OWN, 1)},
                                         (int)at.first);
        mask_start = job.offset(ATTENTION_MASK, job.query_at(at.group, 0));
        UNROLLED_FOR (i, 2) {
            streamed_rows[i] = first_row_of(OTHER, i);
            if constexpr (OWN == KEY_SIDE) {
                limits[i] = (int)first_row_seeing(&job.p, length, own_row(i));
            } else {
                int token = job.group_heads.fast.quotient(own_row(i));
                limits[i] = (int)visible_keys(&job.p, length, token);
                own_lse[i] = job.lse[at.group * job.padded_rows + own_row(i)];
                own_delta[i] = job.delta[at.group * job.padded_rows + own_row(i)];
            }
        }
    }

    /* The lse (0) or delta (1) of the query of a lane's element i. */
    DEVICE float statistic(int stage, int which, int i) const {
        if constexpr (OWN == QUERY_SIDE)
            return which ? own_delta[half_of(i)] : own_lse[half_of(i)];
        const float *pair =
            streamed_statistics(stage) + which * STREAMED + lane_column() + column_of(i) / 2 * 2;
        return i % 2 ? ((const float2 *)pair)->y : ((const float2 *)pair)->x;
    }

    DEVICE float mask_value(uint8_t shown) const {
        return shown ? 0 : -INFINITY;
    }
    DEVICE float mask_value(uint16_t bits) const {
        bool is_half = job.p.layout[ATTENTION_MASK].dtype == OPS_F16;
        return is_half ? unpack_pair<half>(bits).x : unpack_pair<bfloat>(bits).x;
    }
    DEVICE float mask_value(float value) const {
        return value;
    }

    /* Pairs past the end read the last ones' mask, so that no load waits for a branch. */
    template <typename Element>
    DEVICE void exponents_with_mask(float (&p)[PAIRS], int stage, int first) const {
        const Element *mask = (const Element *)job.data[ATTENTION_MASK] + mask_start;
        int first_own = own_row(0);
        /* Or the compiler would keep the addresses' common parts in registers, with or without a
         * mask. */
        asm volatile("" : "+r"(first_own));
        UNROLLED_FOR (i, PAIRS) {
            int own = first_own + 8 * half_of(i), other = first + lane_column() + column_of(i);
            int row = min(OWN == QUERY_SIDE ? own : other, (int)job.p.group_rows - 1);
            uint32_t key = min(OWN == QUERY_SIDE ? other : own, length - 1);
            float added = mask_value(mask[offset_in_group(QUERY_SIDE, ATTENTION_MASK, row) +
                                          key * job.p.layout[ATTENTION_MASK].col]);
            float gap = fmaf(p[i], job.p.scale, added) - statistic(stage, 0, i);
            p[i] = added == -INFINITY ? added : capped_gap(gap) * LOG2_E;
        }
    }

    /* Turns the products q . k into weights. */
    DEVICE void weigh(float (&p)[PAIRS], int stage, int first) const {
        ops_dtype mask = job.p.layout[ATTENTION_MASK].dtype;
        if (!Unit::TAKES_MASK || !mask) {
            UNROLLED_FOR (i, PAIRS)
                p[i] = fmaf(p[i], job.p.scale * LOG2_E, -statistic(stage, 0, i));
        } else if (mask == OPS_BOOL) {
            exponents_with_mask<uint8_t>(p, stage, first);
        } else if (mask == OPS_F32) {
            exponents_with_mask<float>(p, stage, first);
        } else {
            exponents_with_mask<uint16_t>(p, stage, first);
        }
        bool cut = OWN == KEY_SIDE ? first < limits[1] : first + STREAMED > limits[0];
        if (__any_sync(WHOLE_WARP, cut))
            UNROLLED_FOR (i, PAIRS)
                if ((column_of(i) < limits[half_of(i)] - first - lane_column()) ==
                    (OWN == KEY_SIDE))
                    p[i] = -INFINITY;
        UNROLLED_FOR (i, PAIRS)
            p[i] = fast_exp2(p[i]);
    }

    /* `prefetch` runs while the first products do. */
    template <typename F>
    DEVICE void step(float (&sums)[2][COLUMNS / 2], int stage, int first, F prefetch) const {
        float p[PAIRS], ds[PAIRS];
        uint32_t packed_p[STREAMED / STEP][4], packed_ds[STREAMED / STEP][4];
        uint32_t columns = first_column / PANEL * STREAMED * PANEL_ROW;
        Unit::template start_scores<T, Tiling>(p, own_tile(0), warp_row, streamed_tile(stage, 0));
        Unit::template start_scores<T, Tiling>(ds, own_tile(1), warp_row, streamed_tile(stage, 1));
        prefetch();
        Unit::template await<1>(p);
        weigh(p, stage, first);
        if constexpr (OWN == KEY_SIDE) {
            pack_weights<T>(packed_p, p);
            Unit::template start_sums<T, Tiling>(sums[1], packed_p,
                                                 streamed_tile(stage, 1) + columns);
        }
        Unit::template await<OWN == KEY_SIDE>(ds);
        UNROLLED_FOR (i, PAIRS)
            ds[i] = p[i] * (ds[i] - statistic(stage, 1, i));
        pack_weights<T>(packed_ds, ds);
        Unit::template start_sums<T, Tiling>(sums[0], packed_ds, streamed_tile(stage, 0) + columns);
        Unit::template await<0>(sums[0]);
        if constexpr (OWN == KEY_SIDE)
            Unit::template await<0>(sums[1]);
    }

    DEVICE void store_chunk(int gradient, int row, int column, const float *staged) const {
        float values[CHUNK], old[CHUNK] = {};
        load_floats(staged, values);
        if (OWN == KEY_SIDE && row >= length) /* it may hold 0 * NaN */
            UNROLLED_FOR (i, CHUNK)
                values[i] = 0;
        if (job.splits > 1)
            return store_floats(job.partial_row(gradient, at.group, row, at.split) + column,
                                values);
        T *to = job.row<T>(gradient, job.row_at(OWN, at.group, 0)) +
                offset_in_group(OWN, gradient, row) + column;
        if (job.p.accumulate)
            load_floats(to, old);
        UNROLLED_FOR (i, CHUNK)
            values[i] = fmaf(values[i], job.factor_of(gradient), old[i]);
        store_floats(to, values);
    }

    /* The sums pass through shared memory, so that they leave in whole lines. */
    DEVICE void store(int gradient, const float (&sums)[COLUMNS / 2]) const {
        constexpr int PITCH = Tiling::PITCH, CHUNKS = COLUMNS / CHUNK;
        float *staging = (float *)memory + threadIdx.x / WARP * WARP_QUERIES * PITCH;
        __syncwarp();
        UNROLLED_FOR (pair, COLUMNS / 4) {
            int i = 2 * pair;
            (float2 &)staging[lane_row(half_of(i)) * PITCH + lane_column() + column_of(i)] = {
                sums[i], sums[i + 1]};
        }
        __syncwarp();
        int column = lane_id() % CHUNKS * CHUNK, first = (int)at.first + warp_row;
        if (!job.data[gradient] || first_column + column >= job.width_of(gradient))
            return;
        int rows = min((int)rows_on(job.p, OWN) - first, WARP_QUERIES);
#pragma unroll 2
        for (int row = lane_id() / CHUNKS; row < rows; row += WARP / CHUNKS)
            store_chunk(gradient, first + row, first_column + column,
                        staging + row * PITCH + column);
    }
};

template <typename T, typename Tiling, typename Unit>
__global__ void __launch_bounds__(Tiling::THREADS, Tiling::RESIDENT)
    differentiate(const __grid_constant__ backward_job job) {
    constexpr int STREAMED = Tiling::STREAMED;
    constexpr bool OWNS_KEYS = Tiling::OWN == KEY_SIDE;
    extern __shared__ __align__(TILE_ALIGNMENT) char memory[];
    __builtin_assume(job.p.group_rows <= LONGEST_SEQUENCE && job.p.kv_seq <= LONGEST_SEQUENCE);
    int warp = uniform(threadIdx.x / WARP);
    tile_pass<T, Tiling, Unit> pass = {{}, job, memory, job.place_of(blockIdx.x, Tiling::OWN_ROWS)};
    pass.warp_row = warp % Tiling::ROW_WARPS * WARP_QUERIES;
    pass.first_column =
        Tiling::WIDTH > Tiling::COLUMNS ? warp / Tiling::ROW_WARPS * Tiling::COLUMNS : 0;
    await_earlier_kernels();
    admit_next_kernel();
    pass.start();

    /* Under a causal mask all of a group's blocks then start on the same tile, and share it in L2.
     */
    range all = job.streamed<STREAMED>(pass.at, Tiling::OWN_ROWS, pass.length);
    int steps = uniform(((int)all.count + STREAMED - 1) / STREAMED);
    int first = uniform((int)all.first + (OWNS_KEYS ? (steps - 1) * STREAMED : 0));
    int stride = OWNS_KEYS ? -STREAMED : STREAMED;
    if (steps > 0)
        pass.load_streamed(0, first);
    commit_copies();
    float sums[2][Tiling::COLUMNS / 2] = {};
    for (int stage = 0; steps > 0; steps--, stage ^= 1, first += stride) {
        await_copies<0>();
        Unit::publish();
        __syncthreads();
        pass.step(sums, stage, first, [&] {
            if (steps > 1)
                pass.load_streamed(stage ^ 1, first + stride);
            commit_copies();
        });
    }
    await_copies<0>();
    __syncthreads();
    pass.store(OWNS_KEYS ? ATTENTION_DK : ATTENTION_DQ, sums[0]);
    if constexpr (OWNS_KEYS)
        pass.store(ATTENTION_DV, sums[1]);
}

/* A solver, from a Unit that also names its tiling<OWN, WIDTH> and the constants of its cost. */
template <typename Unit>
struct tile_solver {
    /* Calls f(zero of the element type, the pass's tiling). */
    template <typename F>
    static ops_status with_tiling(const attention_problem *p, side own, F f) {
        return with_head_shape(p, [&](auto zero, auto width) {
            constexpr int WIDTH = decltype(width)::value;
            return own == KEY_SIDE ? f(zero, typename Unit::template tiles<KEY_SIDE, WIDTH>())
                                   : f(zero, typename Unit::template tiles<QUERY_SIDE, WIDTH>());
        });
    }

    static pass_model model(const attention_problem *p, side own) {
        pass_model found;
        with_tiling(p, own, [&](auto, auto tiles) {
            found = tiles.model(Unit::PER_COLUMN, Unit::PER_WEIGHT);
            return OPS_OK;
        });
        return found;
    }

    static ops_status launch_pass(const launch *l, const backward_job &job, int64_t blocks) {
        return with_tiling(&job.p, job.own, [&](auto zero, auto tiles) {
            return launch_kernel(l, differentiate<decltype(zero), decltype(tiles), Unit>,
                                 {blocks, tiles.THREADS, tiles.BYTES, 0, true}, job);
        });
    }

    static const char *refuse(const request *r) {
        const char *refusal = refuse_tensor_cores(r);
        for (side own : {QUERY_SIDE, KEY_SIDE})
            with_tiling((const attention_problem *)r->problem, own, [&](auto, auto tiles) {
                if (!refusal && tiles.BYTES > r->machine->shared_bytes)
                    refusal = "its tiles of this width do not fit the GPU's shared memory";
                return OPS_OK;
            });
        return refusal;
    }
    static void propose(const request *r, offers *to) {
        propose_backward(r, to, {model, launch_pass, true});
    }
    static ops_status run(const launch *l) {
        return run_backward(l, {model, launch_pass, true});
    }
};

#endif
