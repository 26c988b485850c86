/* Attention on Hopper. A block stays on its processor, and takes one tile of queries after another.
 *
 * One thread loads q, k and v with TMA. Each further warpgroup owns 64 queries: it starts the
 * scores of the next keys and the sums of the last ones, and does the softmax while those run. The
 * warpgroups take turns to start their products, so that one's softmax meets another's products.
 *
 *     shared memory:  ring of q | ring of k | ring of v | 16 rows of y for each warp | barriers
 *     registers:      width / 2 sums, keys / 2 scores and keys / 4 packed weights */
#include "attention/fragments.cuh"
#include "cuda/hopper.cuh"

namespace {

enum { KNOB_TEAMS = KNOB_SPLITS + 1, KNOB_PAIRED };
constexpr int TEAM_ROWS = 64, TILE_ALIGNMENT = 1024, BARRIER_BYTES = 8, FIRST_TURN = 1;

/* Buffers that the loader fills and the warpgroups drain, in order. */
template <int STAGES, int BYTES>
struct ring {
    static constexpr int ALL_BYTES = STAGES * BYTES, ALL_BARRIERS = 2 * STAGES * BARRIER_BYTES;
    uint32_t buffers, barriers;
    uint32_t passed = 0;

    DEVICE uint32_t buffer() const {
        return buffers + passed % STAGES * BYTES;
    }
    DEVICE uint32_t filled() const {
        return barriers + passed % STAGES * 2 * BARRIER_BYTES;
    }
    DEVICE uint32_t drained() const {
        return filled() + BARRIER_BYTES;
    }
    DEVICE void init(int teams) const {
        for (ring r = *this; r.passed < STAGES; r.passed++) {
            barrier_init(r.filled(), 1);
            barrier_init(r.drained(), teams * WARPGROUP / WARP);
        }
    }
    template <int WIDTH>
    DEVICE void load(const CUtensorMap &map, int token, int head, int batch) {
        constexpr int PANELS = WIDTH / PANEL;
        barrier_wait(drained(), ~(passed / STAGES) & 1);
        barrier_arrive_expecting(filled(), BYTES);
        UNROLLED_FOR (panel, PANELS)
            tma_load(buffer() + panel * (BYTES / PANELS), map, filled(), panel * PANEL, token, head,
                     batch);
        passed++;
    }
    DEVICE void await() const {
        barrier_wait(filled(), passed / STAGES & 1);
    }
    DEVICE void release() {
        if (lane_id() == 0)
            barrier_arrive(drained());
        passed++;
    }
};

HOST_DEVICE constexpr int block_keys(int width) {
    return width == 256 ? 64 : 128;
}

template <int WIDTH_, int TEAMS_>
struct pipeline {
    static constexpr int WIDTH = WIDTH_, TEAMS = TEAMS_, ROWS = TEAMS * TEAM_ROWS,
                         KEYS = block_keys(WIDTH);
    using q_ring = ring<WIDTH == 256 ? 1 : 2, ROWS * WIDTH * 2>;
    using kv_ring = ring<WIDTH == 64 ? 4 : 2, KEYS * WIDTH * 2>;
    static constexpr int STAGING = q_ring::ALL_BYTES + 2 * kv_ring::ALL_BYTES;
    static constexpr int BARRIERS = STAGING + ROWS * PANEL_ROW;
    static constexpr int BYTES =
        BARRIERS + q_ring::ALL_BARRIERS + 2 * kv_ring::ALL_BARRIERS + TILE_ALIGNMENT;

    q_ring q;
    kv_ring k, v;

    DEVICE explicit pipeline(uint32_t start)
        : q{start, start + BARRIERS}, k{start + q_ring::ALL_BYTES,
                                        q.barriers + q_ring::ALL_BARRIERS},
          v{k.buffers + kv_ring::ALL_BYTES, k.barriers + kv_ring::ALL_BARRIERS} {}
};

struct tensor_maps {
    CUtensorMap q, k, v;
};

/* A unit of work is a tile of one head's queries. Under a causal mask it can be a pair, the i-th
 * from each end, so that all units take the same time. */
struct work_list {
    divisor units_per_head, heads, group_heads;
    uint32_t units;
    int tiles_per_head;
    int key_shift; /* token t sees the keys below t + key_shift */
    bool paired;
};

struct tile {
    int batch, head, token, key_blocks;
};

DEVICE int limit_of(const attention_job &job, const work_list &work, int token) {
    return min(token + work.key_shift, (int)job.p.kv_seq);
}

template <typename Pipeline, typename F>
DEVICE void for_each_tile(const attention_job &job, const work_list &work, F visit) {
    for (uint32_t step = 0, unit;
         (unit = blockIdx.x + (step >> work.paired) * gridDim.x) < work.units; step++) {
        int near = work.units_per_head.peel(unit), far = work.tiles_per_head - 1 - near;
        bool second = step & work.paired;
        if (second && near == far)
            continue;
        int head = work.heads.peel(unit), token = (second ? near : far) * Pipeline::ROWS;
        int keys = limit_of(job, work, min(token + Pipeline::ROWS, (int)job.p.seq) - 1);
        visit(tile{(int)unit, head, token, max((keys + Pipeline::KEYS - 1) / Pipeline::KEYS, 1)});
    }
}

template <typename Pipeline>
DEVICE void load_tiles(const attention_job &job, const work_list &work, const tensor_maps &maps,
                       Pipeline &pipe) {
    for_each_tile<Pipeline>(job, work, [&](tile t) {
        int kv_head = work.group_heads.quotient(t.head);
        pipe.q.template load<Pipeline::WIDTH>(maps.q, t.token, t.head, t.batch);
        for (int block = t.key_blocks - 1; block >= 0; block--) {
            pipe.k.template load<Pipeline::WIDTH>(maps.k, block * Pipeline::KEYS, kv_head, t.batch);
            pipe.v.template load<Pipeline::WIDTH>(maps.v, block * Pipeline::KEYS, kv_head, t.batch);
        }
    });
}

template <typename T, typename Pipeline>
struct team {
    static constexpr int WIDTH = Pipeline::WIDTH, KEYS = Pipeline::KEYS, TEAMS = Pipeline::TEAMS;

    Pipeline &pipe;
    int index;
    float scores[KEYS / 2], sums[WIDTH / 2];
    uint32_t weights[KEYS / STEP][4];

    DEVICE void await_turn() const {
        sync_threads(FIRST_TURN + index, 2 * WARPGROUP);
    }
    DEVICE void pass_turn() const {
        signal_threads(FIRST_TURN + (index + 1 == TEAMS ? 0 : index + 1), 2 * WARPGROUP);
    }

    DEVICE void start_scores() {
        uint64_t q = matrix_descriptor(pipe.q.buffer() + index * TEAM_ROWS * PANEL_ROW);
        uint64_t k = matrix_descriptor(pipe.k.buffer());
        wgmma_begin();
        UNROLLED_FOR (step, WIDTH / STEP)
            wgmma<T, KEYS>(scores, q + along_rows(step, Pipeline::ROWS), k + along_rows(step, KEYS),
                           step > 0);
        wgmma_commit();
    }

    DEVICE void start_sums() {
        uint64_t v = matrix_descriptor(pipe.v.buffer(), KEYS * PANEL_ROW);
        pipe.v.await();
        pin_registers(sums);
        wgmma_begin();
        UNROLLED_FOR (step, KEYS / STEP)
            wgmma<T, WIDTH, true>(sums, weights[step], v + step * STEP * PANEL_ROW / 16, true);
        wgmma_commit();
    }

    DEVICE void end_sums() {
        wgmma_await<0>();
        pin_registers(sums);
        pipe.v.release();
    }

    DEVICE void keep_weights() {
        pack_weights<T>(weights, scores);
        UNROLLED_FOR (i, KEYS / 4)
            asm volatile("" : "+r"(weights[i / 4][i % 4])::"memory");
    }

    /* The keys go from last to first, since only the last blocks need a mask. */
    DEVICE void attend(const attention_job &job, const work_list &work, tile t, char *staging) {
        int token = t.token + index * TEAM_ROWS + threadIdx.x % WARPGROUP / WARP * WARP_QUERIES;
        int seen_by_all = limit_of(job, work, t.token + index * TEAM_ROWS);
        int limits[2] = {limit_of(job, work, token + lane_row(0)),
                         limit_of(job, work, token + lane_row(1))};
        int key = (t.key_blocks - 1) * KEYS;
        running_softmax softmax;
        auto weigh = [&](bool masked) {
            pin_registers(scores);
            pipe.k.release();
            if (masked)
                hide_keys(scores, limits, key);
            softmax.weigh(scores, job.p.scale * LOG2_E);
            pin_registers(scores);
        };
        auto step = [&](bool masked) {
            pipe.k.await();
            await_turn();
            start_scores();
            start_sums();
            pass_turn();
            wgmma_await<1>();
            weigh(masked);
            end_sums();
            softmax.rescale(sums);
            keep_weights();
        };

        pipe.q.await();
        pipe.k.await();
        start_scores();
        wgmma_await<0>();
        weigh(key + KEYS > seen_by_all);
        keep_weights();
        UNROLLED_FOR (i, WIDTH / 2)
            sums[i] = 0;
        for (key -= KEYS; key >= 0 && key + KEYS > seen_by_all; key -= KEYS)
            step(true);
        for (; key >= 0; key -= KEYS)
            step(false);
        pipe.q.release();
        start_sums();
        softmax.finish();
        end_sums();
        store_results<T>(job, softmax, sums, staging, (int)job.p.seq - token, [&](int row) {
            return query{t.batch, t.head, token + row};
        });
    }
};

template <typename T, typename Pipeline>
__global__ void __launch_bounds__((Pipeline::TEAMS + 1) * WARPGROUP, 1)
    attend(const __grid_constant__ attention_job job, const __grid_constant__ work_list work,
           const __grid_constant__ tensor_maps maps) {
    constexpr int TEAMS = Pipeline::TEAMS;
    extern __shared__ char unaligned[];
    char *memory = unaligned + -shared_address(unaligned) % TILE_ALIGNMENT;
    Pipeline pipe(shared_address(memory));
    if (threadIdx.x == 0) {
        prefetch_map(maps.q), prefetch_map(maps.k), prefetch_map(maps.v);
        pipe.q.init(TEAMS), pipe.k.init(TEAMS), pipe.v.init(TEAMS);
        publish_barriers();
    }
    __syncthreads();
    await_earlier_kernels();
    admit_next_kernel();

    int warpgroup = uniform(threadIdx.x / WARPGROUP);
    if (warpgroup == 0) {
        shrink_registers<TEAMS == 2 ? 40 : 32>();
        if (threadIdx.x == 0)
            load_tiles(job, work, maps, pipe);
    } else {
        grow_registers<TEAMS == 2 ? 232 : 160>();
        team<T, Pipeline> self = {pipe, warpgroup - 1};
        char *staging = memory + Pipeline::STAGING +
                        (threadIdx.x - WARPGROUP) / WARP * WARP_QUERIES * PANEL_ROW;
        if (self.index == TEAMS - 1)
            self.pass_turn();
        for_each_tile<Pipeline>(job, work, [&](tile t) { self.attend(job, work, t, staging); });
        if (self.index == 0)
            self.await_turn();
    }
}

/* The sizes of q, k or v along their tokens, heads and batch, with the strides. */
tma_tensor tensor_of(const attention_problem *p, int operand, const void *data) {
    const head_layout &t = p->layout[operand];
    bool is_q = operand == ATTENTION_Q;
    return {data,
            t.dtype,
            4,
            {operand == ATTENTION_V ? p->v_dim : p->dim, is_q ? p->seq : p->kv_seq,
             is_q ? p->heads : p->kv_heads, p->batch},
            {1, t.token, t.head, t.batch}};
}

const char *refuse(const request *r) {
    const int64_t MOST_TILES = 1 << 30, LONGEST_STRIDE = (int64_t)1 << 38;
    const attention_problem *p = (const attention_problem *)r->problem;
    if (!is_hopper(r->machine))
        return "it needs a Hopper GPU";
    if (const char *refusal = refuse_tensor_cores(r))
        return refusal;
    if (p->layout[ATTENTION_MASK].dtype || p->layout[ATTENTION_KEY_LENGTHS].dtype || p->scale <= 0)
        return "it takes no mask, no key lengths, and only a positive scale";
    if (r->reproducible)
        return "reproducible math needs one solver for every batch and its strides";
    if (p->kv_seq == 0 || p->batch * p->heads * ceil_div(p->seq, TEAM_ROWS) > MOST_TILES)
        return "it needs a key, and at most 2^30 tiles of queries";
    for (int operand : {ATTENTION_Q, ATTENTION_K, ATTENTION_V}) {
        tma_tensor t = tensor_of(p, operand, nullptr);
        for (int axis = 1; axis < t.rank; axis++)
            if (t.shape[axis] > 1 && (t.strides[axis] <= 0 || t.strides[axis] > LONGEST_STRIDE))
                return "the strides of q, k and v must be positive, and at most 2^38";
    }
    return nullptr;
}

work_list work_of(const attention_problem *p, const config &c) {
    int64_t tiles = ceil_div(p->seq, c.knob[KNOB_TEAMS] * TEAM_ROWS);
    int64_t units = ceil_div(tiles, 1 + c.knob[KNOB_PAIRED]);
    int64_t shift = !p->causal                         ? p->kv_seq
                    : p->causal == OPS_CAUSAL_TOP_LEFT ? 1
                                                       : p->kv_seq - p->seq + 1;
    return {
        units,      p->heads,   p->group_heads,          (uint32_t)(p->batch * p->heads * units),
        (int)tiles, (int)shift, c.knob[KNOB_PAIRED] != 0};
}

double seconds_of(const request *r, const config &c) {
    /* Cycles for one team: a key's element, a key's softmax beyond that, and a tile's two ends. */
    const double per_element = 0.07, per_key[] = {2.9, 1.4}, per_tile = 1200;
    const attention_problem *p = (const attention_problem *)r->problem;
    work_list work = work_of(p, c);
    int width = padded_width(p), teams = (int)c.knob[KNOB_TEAMS];
    int64_t waves = ceil_div(work.units, r->machine->processors);
    double keys = (double)round_up(p->kv_seq, block_keys(width));
    double typical = fmin(keys * visible_share(p) + (p->causal ? teams * TEAM_ROWS / 2 : 0), keys);
    /* Unpaired, some block has only long tiles. */
    double unit_keys = work.paired ? 2 * typical : fmin(2 * typical, keys);
    double cycles = teams * (unit_keys * (width * per_element + per_key[teams - 2]) +
                             per_tile * (1 + work.paired));
    return CUDA_LAUNCH_SECONDS + (double)waves * cycles / r->machine->clock;
}

void propose(const request *r, offers *to) {
    const attention_problem *p = (const attention_problem *)r->problem;
    /* At the smallest width the softmax is the limit, and a third team has the registers it needs.
     */
    for (int teams = 2; teams <= (padded_width(p) == 64 ? 3 : 2); teams++)
        for (int paired = 0; paired <= (p->causal && p->seq > teams * TEAM_ROWS); paired++) {
            config c = {};
            c.knob[KNOB_SPLITS] = 1, c.knob[KNOB_TEAMS] = teams, c.knob[KNOB_PAIRED] = paired;
            c.seconds = seconds_of(r, c);
            offer(to, &c);
        }
}

template <typename T, typename Pipeline>
ops_status run_with(const launch *l) {
    attention_job job = bind_attention(l);
    tensor_maps maps;
    CUtensorMap *targets[] = {&maps.q, &maps.k, &maps.v};
    for (int operand : {ATTENTION_Q, ATTENTION_K, ATTENTION_V}) {
        tma_tensor t = tensor_of(&job.p, operand, job.data[operand]);
        int box[] = {PANEL, operand == ATTENTION_Q ? Pipeline::ROWS : Pipeline::KEYS, 1, 1};
        TRY(map_tiles(targets[operand], &t, box));
    }
    work_list work = work_of(&job.p, *l->config);
    grid g = {min64(work.units, l->machine->processors), (Pipeline::TEAMS + 1) * WARPGROUP,
              Pipeline::BYTES, 0, true};
    return launch_kernel(l, attend<T, Pipeline>, g, job, work, maps);
}

ops_status run(const launch *l) {
    return with_head_shape((const attention_problem *)l->problem, [&](auto zero, auto width) {
        constexpr int WIDTH = decltype(width)::value;
        if constexpr (WIDTH == 64)
            if (l->config->knob[KNOB_TEAMS] == 3)
                return run_with<decltype(zero), pipeline<WIDTH, 3>>(l);
        return run_with<decltype(zero), pipeline<WIDTH, 2>>(l);
    });
}

} // namespace

const solver attention_cuda_wgmma = {"attention.cuda_wgmma", refuse, propose, run};
