/* Attention in plain f32 arithmetic, for any type, strides and widths.
 *
 * A block takes 32 rows of a group and up to 128 columns of y through the keys, 32 at a time. A
 * warp owns 8 rows. For the scores a lane is a key; for the sums it is two or four columns. */
#include "attention/job.cuh"

namespace {

constexpr int WARPS = 4, THREADS = WARPS * WARP, WARP_ROWS = 8, ROWS = WARPS * WARP_ROWS;
constexpr int KEYS = WARP, DEPTH = 64, MOST_COLUMNS = 4 * WARP;
constexpr int RESIDENT = 3; /* blocks on a processor, as the registers allow */

struct alignas(16) tiles {
    float q[ROWS][DEPTH];
    float k[KEYS][DEPTH + 4]; /* padded, so that lanes read their rows from different banks */
    float v[KEYS][MOST_COLUMNS];
    float weights[ROWS][KEYS];
    int64_t q_rows[ROWS], mask_rows[ROWS], limits[ROWS];
};

/* Fills a tile with element(row, column), or with zeros beyond `rows` and `columns`. */
template <int WIDTH, int PITCH, typename Element>
DEVICE void fill(float (&tile)[WARP][PITCH], int64_t rows, int64_t columns, Element element) {
#pragma unroll 8
    for (int i = 0; i < WARP * WIDTH / THREADS; i++) {
        int at = i * THREADS + threadIdx.x, row = at / WIDTH, column = at % WIDTH;
        tile[row][column] = row < rows && column < columns ? float(element(row, column)) : 0;
    }
}

DEVICE float dot(float4 a, float4 b, float sum) {
    return fmaf(a.w, b.w, fmaf(a.z, b.z, fmaf(a.y, b.y, fmaf(a.x, b.x, sum))));
}

template <typename F>
DEVICE float across_warp(float value, F combine) {
    for (int distance = WARP / 2; distance > 0; distance /= 2)
        value = combine(value, __shfl_xor_sync(WHOLE_WARP, value, distance));
    return value;
}

struct block_place {
    int64_t group, first_row, first_column;
    int split;
};

/* A lane has SHARE columns of y. */
template <typename T, int SHARE>
struct attender {
    const attention_job &job;
    tiles &t;
    block_place at;
    int lane, warp_row;
    float largest[WARP_ROWS], total[WARP_ROWS]; /* the total of this lane's keys */
    float sums[WARP_ROWS][SHARE];

    DEVICE int64_t rows() const {
        return min((int64_t)ROWS, job.p.group_rows - at.first_row);
    }
    DEVICE query query_at(int row) const {
        return job.query_at(at.group, at.first_row + min((int64_t)row, rows() - 1));
    }

    DEVICE void score(range keys, bool has_q, float (&scores)[WARP_ROWS]) {
        const head_layout &q = job.p.layout[ATTENTION_Q], &k = job.p.layout[ATTENTION_K];
        const T *k_rows = job.keys<T>(ATTENTION_K, at.group) + keys.first * k.token;
        for (int64_t first = 0; first < job.p.dim; first += DEPTH) {
            __syncthreads();
            if (!has_q)
                fill<DEPTH>(t.q, rows(), job.p.dim - first, [&](int row, int i) {
                    return ((const T *)job.data[ATTENTION_Q])[t.q_rows[row] + (first + i) * q.col];
                });
            fill<DEPTH>(t.k, keys.count, job.p.dim - first, [&](int row, int i) {
                return k_rows[row * k.token + (first + i) * k.col];
            });
            __syncthreads();
#pragma unroll 4
            for (int i = 0; i < DEPTH && warp_row < rows(); i += 4)
                UNROLLED_FOR (r, WARP_ROWS)
                    scores[r] =
                        dot((float4 &)t.q[warp_row + r][i], (float4 &)t.k[lane][i], scores[r]);
        }
    }

    DEVICE void weigh(range keys, const float (&scores)[WARP_ROWS]) {
        UNROLLED_FOR (r, WARP_ROWS) {
            int64_t key = keys.first + lane;
            float added = key < t.limits[warp_row + r] ? 0 : -INFINITY;
            if (added == 0 && job.data[ATTENTION_MASK])
                added = job.mask_at(t.mask_rows[warp_row + r], key);
            float score = added == -INFINITY ? added : scores[r] * job.p.scale + added;
            float grown =
                fmaxf(largest[r], across_warp(score, [](float a, float b) { return fmaxf(a, b); }));
            float shrink = expf(largest[r] - grown), weight = expf(score - grown);
            largest[r] = grown;
            total[r] = total[r] * shrink + weight;
            t.weights[warp_row + r][lane] = weight;
            UNROLLED_FOR (c, SHARE)
                sums[r][c] *= shrink;
        }
    }

    DEVICE void add_values(range keys) {
        const head_layout &v = job.p.layout[ATTENTION_V];
        const T *v_rows =
            job.keys<T>(ATTENTION_V, at.group) + keys.first * v.token + at.first_column * v.col;
        __syncthreads();
        fill<SHARE * WARP>(t.v, keys.count, job.p.v_dim - at.first_column,
                           [&](int row, int i) { return v_rows[row * v.token + i * v.col]; });
        __syncthreads();
#pragma unroll 2
        for (int key = 0; key < KEYS && warp_row < rows(); key += 4)
            UNROLLED_FOR (c, SHARE) {
                int column = c * WARP + lane;
                float4 values = {t.v[key][column], t.v[key + 1][column], t.v[key + 2][column],
                                 t.v[key + 3][column]};
                UNROLLED_FOR (r, WARP_ROWS)
                    sums[r][c] = dot((float4 &)t.weights[warp_row + r][key], values, sums[r][c]);
            }
    }

    DEVICE void store_row(int row, float2 statistic, const float (&row_sums)[SHARE]) const {
        query q = query_at(row);
        int64_t partial = job.partial(at.group, at.first_row + row, at.split);
        UNROLLED_FOR (c, SHARE) {
            int64_t column = at.first_column + c * WARP + lane;
            if (column < job.p.v_dim && job.splits > 1)
                job.sums[partial * job.p.v_dim + column] = row_sums[c];
            else if (column < job.p.v_dim)
                job.row<T>(ATTENTION_Y, q)[column * job.p.layout[ATTENTION_Y].col] =
                    T(normalized(row_sums[c], statistic.y));
        }
        if (at.first_column + lane == 0 && job.splits > 1)
            job.statistics[partial] = statistic;
        else if (at.first_column + lane == 0)
            job.store_lse(q, statistic);
    }
};

template <typename T, int SHARE>
__global__ void __launch_bounds__(THREADS, RESIDENT)
    attend(const __grid_constant__ attention_job job, radix splits, radix column_blocks,
           radix row_blocks) {
    __shared__ tiles t;
    block_place at = {blockIdx.x};
    at.split = (int)splits.peel(at.group);
    at.first_column = column_blocks.peel(at.group) * MOST_COLUMNS;
    at.first_row = (row_blocks.size - 1 - row_blocks.peel(at.group)) * ROWS;
    attender<T, SHARE> a = {job, t, at, (int)threadIdx.x % WARP,
                            (int)threadIdx.x / WARP * WARP_ROWS};
    if (threadIdx.x < ROWS) {
        query q = a.query_at(threadIdx.x);
        t.q_rows[threadIdx.x] = job.offset(ATTENTION_Q, q);
        t.mask_rows[threadIdx.x] = job.offset(ATTENTION_MASK, q);
        t.limits[threadIdx.x] = visible_keys(&job.p, job.length(at.group), q.token);
    }
    __syncthreads();
    UNROLLED_FOR (r, WARP_ROWS)
        a.largest[r] = -FLT_MAX;

    range all = job.stretch<KEYS>(t.limits[ROWS - 1], at.split);
    for (int64_t done = 0; done < all.count; done += KEYS) {
        range keys = {all.first + done, all.count - done};
        float scores[WARP_ROWS] = {};
        a.score(keys, done > 0 && job.p.dim <= DEPTH, scores);
        if (a.warp_row < a.rows())
            a.weigh(keys, scores);
        a.add_values(keys);
    }
    UNROLLED_FOR (r, WARP_ROWS) {
        float total = across_warp(a.total[r], [](float x, float y) { return x + y; });
        if (a.warp_row + r < a.rows())
            a.store_row(a.warp_row + r, {a.largest[r], total}, a.sums[r]);
    }
}

int64_t column_blocks(const attention_problem *p) {
    return max64(ceil_div(p->v_dim, MOST_COLUMNS), 1);
}

int64_t blocks_of(const attention_problem *p) {
    return p->batch * p->kv_heads * ceil_div(p->group_rows, ROWS) * column_blocks(p);
}

void propose(const request *r, offers *to) {
    const double cycles_per_element = 3.5; /* of a key's k and v */
    const attention_problem *p = (const attention_problem *)r->problem;
    double cycles = cycles_per_element * (double)(round_up(p->dim, DEPTH) + MOST_COLUMNS);
    offer_splits(r, to, {}, {blocks_of(p), RESIDENT, cycles / r->machine->clock});
}

ops_status run(const launch *l) {
    attention_job job = bind_attention(l);
    TRY(with_float_type(job.p.layout[ATTENTION_Q].dtype, [&](auto zero) {
        using T = decltype(zero);
        return launch_kernel(l, job.p.v_dim <= 2 * WARP ? attend<T, 2> : attend<T, 4>,
                             {blocks_of(&job.p) * job.splits, THREADS}, job, job.splits,
                             column_blocks(&job.p), ceil_div(job.p.group_rows, ROWS));
    }));
    return merge_stretches(l, job);
}

} // namespace

const solver attention_cuda_general = {"attention.cuda_general", nullptr, propose, run};
