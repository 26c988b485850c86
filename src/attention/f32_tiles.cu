/* Attention in true f32, on tiles of registers.
 *
 * A block takes 128 rows of a group through the keys, 64 at a time. A warp is 4 teams of 8 lanes. A
 * team has every fourth of its warp's rows, and a lane every eighth key, or every eighth quad of
 * the columns of y. All operands are read as quads, from rows that are padded to spread the banks.
 *
 *     shared memory:  q | k | v | weights      v arrives during the scores, the next k after them
 *
 * Registers: 32 scores, WIDTH / 2 sums, and 20 operands. */
#include "attention/fragments.cuh"

namespace {

constexpr int ROWS = 128, KEYS = 64, QUAD = 4;
constexpr int TEAM = 8, TEAMS = WARP / TEAM, OWN_KEYS = KEYS / TEAM;
constexpr int OWN_ROWS = 4, THREADS = ROWS / OWN_ROWS * TEAM; /* 8 rows leave too few warps */
constexpr int NARROW = 64, WIDE = 128;

template <int WIDTH>
struct tiles {
    float q[ROWS][WIDTH + QUAD], k[KEYS][WIDTH + QUAD], v[KEYS][WIDTH];
    float weights[ROWS][KEYS + TEAM];
};

template <typename F>
DEVICE float across_team(float value, F combine) {
    UNROLLED_FOR (level, 3)
        value = combine(value, __shfl_xor_sync(WHOLE_WARP, value, 1 << level));
    return value;
}

template <int WIDTH>
struct attender {
    static constexpr int OWN_QUADS = WIDTH / QUAD / TEAM;
    const attention_job &job;
    tiles<WIDTH> &t;
    int64_t group;
    int first_row, own_row, member;           /* own_row: the lane's first, in the block */
    float largest[OWN_ROWS], total[OWN_ROWS]; /* the total of this lane's keys */
    float sums[OWN_ROWS][OWN_QUADS * QUAD];

    DEVICE query query_at(int row) const {
        return job.query_at(group, min(first_row + row, (int)job.p.group_rows - 1));
    }
    DEVICE int limit_of(int row, int64_t length) const {
        return (int)visible_keys(&job.p, length, query_at(row).token);
    }

    /* Starts to fill a tile from start(row), with zeros beyond `rows` and `width`. */
    template <int HEIGHT, int PITCH, typename Start>
    DEVICE static void load(float (&tile)[HEIGHT][PITCH], int rows, int64_t width, Start start) {
        constexpr int QUADS = WIDTH / QUAD;
        const int column = threadIdx.x % QUADS * QUAD;
#pragma unroll 4
        for (int row = threadIdx.x / QUADS; row < HEIGHT; row += THREADS / QUADS) {
            const bool inside = row < rows && column < width;
            copy_async(shared_address(&tile[row][column]), inside ? start(row) + column : start(0),
                       inside ? sizeof(float4) : 0);
        }
        commit_copies();
    }
    template <int PITCH>
    DEVICE void load_keys(float (&tile)[KEYS][PITCH], int operand, int64_t width, int first,
                          int end) const {
        const int64_t stride = job.p.layout[operand].token;
        const float *start = job.keys<float>(operand, group) + first * stride;
        if (first < end)
            load(tile, end - first, width, [&](int row) { return start + row * stride; });
    }

    DEVICE void score(float (&scores)[OWN_ROWS][OWN_KEYS]) const {
#pragma unroll 2
        for (int depth = 0; depth < (int)job.p.dim; depth += QUAD) {
            float q[OWN_ROWS][QUAD], k[QUAD];
            UNROLLED_FOR (r, OWN_ROWS)
                load_floats(&t.q[own_row + r * TEAMS][depth], q[r]);
            UNROLLED_FOR (j, OWN_KEYS) {
                load_floats(&t.k[member + j * TEAM][depth], k);
                UNROLLED_FOR (i, QUAD)
                    UNROLLED_FOR (r, OWN_ROWS)
                        scores[r][j] = fmaf(q[r][i], k[i], scores[r][j]);
            }
        }
    }

    /* Scales the scores of a row, adds the mask, and hides the keys that the row does not see. */
    DEVICE void mask(float (&scores)[OWN_KEYS], int row, int first_key, int64_t length) const {
        const int limit = limit_of(row, length);
        const int64_t start = job.offset(ATTENTION_MASK, query_at(row));
        UNROLLED_FOR (j, OWN_KEYS) {
            const int key = first_key + member + j * TEAM;
            const float added = key >= limit               ? -INFINITY
                                : job.data[ATTENTION_MASK] ? job.mask_at(start, key)
                                                           : 0;
            scores[j] = added == -INFINITY ? added : scores[j] + added;
        }
    }

    DEVICE void weigh(const float (&scores)[OWN_KEYS], int r) {
        float grown = largest[r];
        UNROLLED_FOR (j, OWN_KEYS)
            grown = fmaxf(grown, scores[j]);
        grown = across_team(grown, [](float a, float b) { return fmaxf(a, b); });
        const float shrink = fast_exp2((largest[r] - grown) * LOG2_E);
        largest[r] = grown, total[r] *= shrink;
        UNROLLED_FOR (j, OWN_KEYS) {
            const float weight = fast_exp2((scores[j] - grown) * LOG2_E);
            total[r] += weight;
            t.weights[own_row + r * TEAMS][member + j * TEAM] = weight;
        }
        UNROLLED_FOR (c, OWN_QUADS * QUAD)
            sums[r][c] *= shrink;
    }

    DEVICE void add_values(int keys) {
#pragma unroll 2
        for (int key = 0; key < keys; key += QUAD) {
            float weights[OWN_ROWS][QUAD], v[QUAD];
            UNROLLED_FOR (r, OWN_ROWS)
                load_floats(&t.weights[own_row + r * TEAMS][key], weights[r]);
            UNROLLED_FOR (i, QUAD)
                UNROLLED_FOR (quad, OWN_QUADS) {
                    load_floats(&t.v[key + i][(quad * TEAM + member) * QUAD], v);
                    UNROLLED_FOR (r, OWN_ROWS)
                        UNROLLED_FOR (c, QUAD)
                            sums[r][quad * QUAD + c] =
                                fmaf(weights[r][i], v[c], sums[r][quad * QUAD + c]);
                }
        }
    }

    DEVICE void store(int r, int split) const {
        const int row = own_row + r * TEAMS;
        const float2 statistic = {largest[r],
                                  across_team(total[r], [](float a, float b) { return a + b; })};
        if (first_row + row >= job.p.group_rows)
            return;
        const query q = query_at(row);
        const int64_t partial = job.partial(group, first_row + row, split);
        float *y =
            job.splits > 1 ? job.sums + partial * job.p.v_dim : job.row<float>(ATTENTION_Y, q);
        const float share = job.splits > 1 ? 1 : 1 / statistic.y;
        UNROLLED_FOR (quad, OWN_QUADS) {
            float values[QUAD];
            UNROLLED_FOR (c, QUAD)
                values[c] = statistic.y == 0 ? 0 : sums[r][quad * QUAD + c] * share;
            if ((quad * TEAM + member) * QUAD < job.p.v_dim)
                store_floats(y + (quad * TEAM + member) * QUAD, values);
        }
        if (member == 0 && job.splits > 1)
            job.statistics[partial] = statistic;
        else if (member == 0)
            job.store_lse(q, statistic);
    }
};

DEVICE void await_tile() {
    await_copies<0>();
    __syncthreads();
}

template <int WIDTH>
__global__ void __launch_bounds__(THREADS, WIDE / WIDTH)
    attend(const __grid_constant__ attention_job job, radix splits, radix row_blocks) {
    extern __shared__ float4 space[];
    int64_t group = blockIdx.x;
    const int split = (int)splits.peel(group), warp_row = threadIdx.x / WARP * OWN_ROWS * TEAMS;
    /* The last rows first: under a causal mask they have the most keys. */
    const int first_row = (int)(row_blocks.size - 1 - row_blocks.peel(group)) * ROWS;
    attender<WIDTH> a = {job,       *(tiles<WIDTH> *)space,      group,
                         first_row, warp_row + lane_id() / TEAM, lane_id() % TEAM};
    UNROLLED_FOR (r, OWN_ROWS)
        a.largest[r] = -FLT_MAX;
    await_earlier_kernels();
    admit_next_kernel();

    const int64_t length = job.length(group);
    const range keys = job.stretch<KEYS>(a.limit_of(ROWS - 1, length), split);
    const int end = (int)(keys.first + keys.count), seen_by_all = a.limit_of(warp_row, length);
    const int seen_by_any = first_row + warp_row < job.p.group_rows
                                ? a.limit_of(warp_row + OWN_ROWS * TEAMS - 1, length)
                                : 0;
    a.load(a.t.q, ROWS, job.p.dim,
           [&](int row) { return job.row<float>(ATTENTION_Q, a.query_at(row)); });
    a.load_keys(a.t.k, ATTENTION_K, job.p.dim, (int)keys.first, end);
    for (int key = (int)keys.first; key < end; key += KEYS) {
        await_tile();
        a.load_keys(a.t.v, ATTENTION_V, job.p.v_dim, key, end);
        if (key < seen_by_any) {
            float scores[OWN_ROWS][OWN_KEYS] = {};
            a.score(scores);
            UNROLLED_FOR (i, OWN_ROWS * OWN_KEYS)
                scores[i / OWN_KEYS][i % OWN_KEYS] *= job.p.scale;
            if (job.data[ATTENTION_MASK] || key + KEYS > seen_by_all) {
                UNROLLED_FOR (r, OWN_ROWS)
                    a.mask(scores[r], a.own_row + r * TEAMS, key, length);
            }
            UNROLLED_FOR (r, OWN_ROWS)
                a.weigh(scores[r], r);
        }
        await_tile();
        a.load_keys(a.t.k, ATTENTION_K, job.p.dim, key + KEYS, end);
        a.add_values(min(seen_by_any - key, KEYS));
    }
    await_copies<0>();
    UNROLLED_FOR (r, OWN_ROWS)
        a.store(r, split);
}

bool is_narrow(const attention_problem *p) {
    return max64(p->dim, p->v_dim) <= NARROW;
}

int shared_bytes(const attention_problem *p) {
    return is_narrow(p) ? sizeof(tiles<NARROW>) : sizeof(tiles<WIDE>);
}

const char *refuse(const request *r) {
    const attention_problem *p = (const attention_problem *)r->problem;
    if (p->layout[ATTENTION_Q].dtype != OPS_F32 || p->strict)
        return "it needs f32, and math that is not strict";
    if (max64(p->dim, p->v_dim) > WIDE || shared_bytes(p) > r->machine->shared_bytes)
        return "dim and v_dim must be at most 128, or before Hopper 64";
    return refuse_unless_chunks(r);
}

void propose(const request *r, offers *to) {
    const double cycles_per_element = 1.85; /* of a processor, for a key's k and v */
    const double least_share = 0.5;         /* of that, when most warps have no rows */
    const attention_problem *p = (const attention_problem *)r->problem;
    const double cycles = cycles_per_element * (double)(p->dim + (is_narrow(p) ? NARROW : WIDE)) *
                          fmin(fmax((double)p->group_rows / ROWS, least_share), 1);
    offer_splits(
        r, to, {},
        {p->batch * p->kv_heads * ceil_div(p->group_rows, ROWS), 1, cycles / r->machine->clock});
}

ops_status run(const launch *l) {
    const attention_job job = bind_attention(l);
    const int64_t blocks = ceil_div(job.p.group_rows, ROWS);
    TRY(launch_kernel(l, is_narrow(&job.p) ? attend<NARROW> : attend<WIDE>,
                      {job.p.batch * job.p.kv_heads * blocks * job.splits, THREADS,
                       shared_bytes(&job.p), 0, true},
                      job, job.splits, blocks));
    return merge_stretches(l, job);
}

} // namespace

const solver attention_cuda_f32 = {"attention.cuda_f32", refuse, propose, run};
