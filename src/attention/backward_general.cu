/* Backward attention in plain f32 arithmetic, for any type, strides and widths; and the mask's
 * gradient, for every solver.
 *
 * Each product is of two 64 x 64 tiles in shared memory, and a thread has 4 x 4 of its sums. A
 * block makes up to 128 columns of one gradient, for 64 rows or keys. */
#include "attention/backward_job.cuh"

namespace {

constexpr int TILE = 64, PATCH = 4, ACROSS = TILE / PATCH, THREADS = ACROSS * ACROSS;
constexpr int PITCH = TILE + 4, COLUMN_TILES = 2, RESIDENT = 2;

using patch = float[PATCH][PATCH];

struct alignas(16) tiles {
    float a[TILE][PITCH], b[TILE][PITCH]; /* the depth runs down both */
    int64_t starts[SIDES][2][TILE];       /* of the rows of q and dy, and of k and v */
    int64_t mask_starts[TILE];
    int visible[TILE]; /* of the tile's keys, for each row */
    float lse[TILE], delta[TILE];
};

/* Rows of a group that are `step` apart. */
struct row_set {
    int64_t group, first, step, count;
};

template <typename T>
struct tile_worker {
    const backward_job &job;
    tiles &t;
    side own;
    int counts[SIDES];
    int64_t first_key;

    DEVICE side other() const {
        return own == KEY_SIDE ? QUERY_SIDE : KEY_SIDE;
    }
    DEVICE int patch_row(int i) const {
        return threadIdx.x / ACROSS * PATCH + i;
    }
    DEVICE int patch_column(int j) const {
        return threadIdx.x % ACROSS * PATCH + j;
    }

    /* Moves to these rows and keys, or to the first TILE of each. */
    DEVICE void enter(row_set rows, int64_t key, int64_t length) {
        counts[QUERY_SIDE] = (int)min(rows.count, (int64_t)TILE);
        counts[KEY_SIDE] = (int)min(length - key, (int64_t)TILE), first_key = key;
        int i = threadIdx.x;
        __syncthreads();
        if (i >= TILE)
            return;
        int64_t row = rows.first + min(i, counts[QUERY_SIDE] - 1) * rows.step;
        query q = job.query_at(rows.group, row), k = job.row_at(KEY_SIDE, rows.group, key + i);
        t.starts[QUERY_SIDE][0][i] = job.offset(ATTENTION_Q, q);
        t.starts[QUERY_SIDE][1][i] = job.offset(ATTENTION_DY, q);
        t.starts[KEY_SIDE][0][i] = job.offset(ATTENTION_K, k);
        t.starts[KEY_SIDE][1][i] = job.offset(ATTENTION_V, k);
        t.mask_starts[i] = job.offset(ATTENTION_MASK, q);
        int64_t visible = i < counts[QUERY_SIDE] ? visible_keys(&job.p, length, q.token) - key : 0;
        t.visible[i] = (int)max(min(visible, (int64_t)TILE), (int64_t)0);
        t.lse[i] = job.lse[rows.group * job.padded_rows + row];
        t.delta[i] = job.delta[rows.group * job.padded_rows + row];
    }

    /* Copies TILE columns of q or k (0), or of dy or v (1), with zeros beyond the ends. A warp
     * takes 8 columns of 4 rows at a time, which meet no bank twice when they are transposed. */
    template <bool TRANSPOSED>
    DEVICE void fill(float (&tile)[TILE][PITCH], side s, int which, int64_t first) const {
        constexpr int COLUMNS = 8, ROWS = WARP / COLUMNS;
        int operand = pair_operand(s, which),
            column = threadIdx.x / WARP * COLUMNS + threadIdx.x % COLUMNS;
        bool inside = first + column < (which ? job.p.v_dim : job.p.dim);
        const T *from = (const T *)job.data[operand] + (first + column) * job.p.layout[operand].col;
        int count = !inside ? 0 : s == KEY_SIDE ? counts[KEY_SIDE] : counts[QUERY_SIDE];
#pragma unroll 8
        for (int i = 0; i < TILE / ROWS; i++) {
            int row = i * ROWS + lane_id() / COLUMNS;
            (TRANSPOSED ? tile[column][row] : tile[row][column]) =
                row < count ? float(from[t.starts[s][which][row]]) : 0;
        }
    }

    /* Each tile's product starts from zero, which keeps long sums accurate. */
    DEVICE void add_product(patch &sums, int depth) const {
        patch part = {};
        __syncthreads();
#pragma unroll 4
        for (int d = 0; d < depth; d++) {
            float a[PATCH], b[PATCH];
            load_floats(&t.a[d][patch_row(0)], a), load_floats(&t.b[d][patch_column(0)], b);
            UNROLLED_FOR (e, PATCH * PATCH)
                part[e / PATCH][e % PATCH] += a[e / PATCH] * b[e % PATCH];
        }
        UNROLLED_FOR (e, PATCH * PATCH)
            sums[e / PATCH][e % PATCH] += part[e / PATCH][e % PATCH];
    }

    /* The own rows of q or k (0), or of dy or v (1), times the other side's. */
    DEVICE void add_dots(patch &sums, int which) const {
        int64_t width = which ? job.p.v_dim : job.p.dim;
        for (int64_t first = 0; first < width; first += TILE) {
            __syncthreads();
            fill<true>(t.a, own, which, first), fill<true>(t.b, other(), which, first);
            add_product(sums, (int)min(width - first, (int64_t)TILE));
        }
    }

    /* Forms ds, or only p. */
    DEVICE void differentiate(patch &result, bool only_weights) const {
        patch scores = {}, surprises = {};
        add_dots(scores, 0);
        if (!only_weights)
            add_dots(surprises, 1);
        __syncthreads();
        UNROLLED_FOR (e, PATCH * PATCH) {
            int i = e / PATCH, j = e % PATCH;
            int row = own == KEY_SIDE ? patch_column(j) : patch_row(i);
            int key = own == KEY_SIDE ? patch_row(i) : patch_column(j);
            float added = key < t.visible[row] ? 0 : -INFINITY;
            if (added == 0 && job.data[ATTENTION_MASK])
                added = job.mask_at(t.mask_starts[row], first_key + key);
            float p = expf(capped_gap(fmaf(scores[i][j], job.p.scale, added) - t.lse[row]));
            result[i][j] = added == -INFINITY ? 0
                           : only_weights     ? p
                                              : p * (surprises[i][j] - t.delta[row]);
        }
    }

    /* Puts a patch, transposed, into the first factor. */
    DEVICE void share(const patch &values) const {
        UNROLLED_FOR (j, PATCH)
            (float4 &)t.a[patch_column(j)][patch_row(0)] = {values[0][j], values[1][j],
                                                            values[2][j], values[3][j]};
    }

    DEVICE void store(int gradient, const block_place &at, int64_t first_column,
                      const patch &sums) {
        __syncthreads();
        share(sums);
        __syncthreads();
        for (int e = threadIdx.x; e < TILE * TILE; e += THREADS) {
            int64_t row = at.first + e / TILE, column = first_column + e % TILE;
            float sum = t.a[e % TILE][e / TILE];
            if (row >= rows_on(job.p, own) || column >= job.width_of(gradient))
                continue;
            if (own == KEY_SIDE && row >= job.length(at.group)) /* it may hold 0 * NaN */
                sum = 0;
            if (job.splits > 1)
                job.partial_row(gradient, at.group, row, at.split)[column] = sum;
            else
                job.store_gradient(gradient, job.row_at(own, at.group, row), column, sum);
        }
    }
};

HOST_DEVICE int column_blocks(const attention_problem &p, int gradient) {
    int64_t width = gradient == ATTENTION_DV ? p.v_dim : p.dim, each = COLUMN_TILES * TILE;
    return has_operand(&p, gradient) ? (int)((width + each - 1) / each) : 0;
}

HOST_DEVICE int column_blocks_on(const attention_problem &p, side own) {
    return own == KEY_SIDE ? column_blocks(p, ATTENTION_DK) + column_blocks(p, ATTENTION_DV)
                           : column_blocks(p, ATTENTION_DQ);
}

template <typename T>
__global__ void __launch_bounds__(THREADS, RESIDENT)
    differentiate(const __grid_constant__ backward_job job) {
    __shared__ tiles t;
    int blocks = column_blocks_on(job.p, job.own), block = blockIdx.x % blocks;
    int of_dk = column_blocks(job.p, ATTENTION_DK);
    bool is_dv = job.own == KEY_SIDE && block >= of_dk;
    int gradient = is_dv ? ATTENTION_DV : job.own == KEY_SIDE ? ATTENTION_DK : ATTENTION_DQ;
    int64_t first_column = (int64_t)(block - is_dv * of_dk) * COLUMN_TILES * TILE;
    block_place at = job.place_of(blockIdx.x / blocks, TILE);
    int64_t length = job.length(at.group);
    range all = job.streamed<TILE>(at, TILE, length);

    tile_worker<T> w = {job, t, job.own};
    patch sums[COLUMN_TILES] = {};
    for (int64_t first = all.first; first < all.first + all.count; first += TILE) {
        int64_t row = job.own == KEY_SIDE ? first : at.first;
        w.enter({at.group, row, 1, job.p.group_rows - row}, job.own == KEY_SIDE ? at.first : first,
                length);
        patch factors;
        w.differentiate(factors, is_dv);
        w.share(factors);
        UNROLLED_FOR (c, COLUMN_TILES)
            if (first_column + c * TILE < job.width_of(gradient)) {
                __syncthreads();
                w.template fill<false>(t.b, w.other(), is_dv, first_column + c * TILE);
                w.add_product(sums[c], TILE);
            }
    }
    UNROLLED_FOR (c, COLUMN_TILES)
        w.store(gradient, at, first_column + c * TILE, sums[c]);
}

/* Adds one head's ds, for these tokens and keys, to a tile. */
template <typename T>
DEVICE void add_head(tile_worker<T> &w, patch &sums, query head, range tokens, range keys) {
    const attention_problem &p = w.job.p;
    int64_t member = w.job.group_heads.peel(head.head), group = head.batch * p.kv_heads + head.head;
    int64_t length = w.job.length(group), end = tokens.first + tokens.count;
    for (int64_t token = tokens.first; token < end; token += TILE) {
        int64_t seen =
            min(visible_keys(&p, length, min(token + TILE, end) - 1), keys.first + keys.count);
        for (int64_t key = keys.first; key < seen; key += TILE) {
            w.enter({group, token * p.group_heads + member, p.group_heads, end - token}, key,
                    length);
            patch ds;
            w.differentiate(ds, false);
            UNROLLED_FOR (e, PATCH * PATCH)
                sums[e / PATCH][e % PATCH] += ds[e / PATCH][e % PATCH];
        }
    }
}

/* A block makes one tile of dmask. Where that has one token or one key, it adds up the tile's. */
template <typename T>
__global__ void __launch_bounds__(THREADS, RESIDENT)
    differentiate_mask(const __grid_constant__ backward_job job, radix heads, radix token_tiles,
                       radix key_tiles) {
    __shared__ tiles t;
    const int64_t *shape = job.p.dmask_shape;
    int64_t batch = blockIdx.x, key = key_tiles.peel(batch) * TILE;
    int64_t token = token_tiles.peel(batch) * TILE, head = heads.peel(batch);
    range batches = pairs_behind(&job.p, 0, batch, 1), members = pairs_behind(&job.p, 1, head, 1);
    tile_worker<T> w = {job, t, QUERY_SIDE};
    patch sums = {};
    for (int64_t n = 0; n < batches.count; n++)
        for (int64_t h = 0; h < members.count; h++)
            add_head(w, sums, {batches.first + n, members.first + h},
                     pairs_behind(&job.p, 2, token, TILE), pairs_behind(&job.p, 3, key, TILE));
    __syncthreads();
    w.share(sums);
    __syncthreads();
    int rows = shape[2] == 1 ? TILE : 1, columns = shape[3] == 1 ? TILE : 1;
    for (int e = threadIdx.x; e < TILE * TILE; e += THREADS) {
        int row = e / TILE, column = e % TILE;
        if (token + row >= shape[2] || key + column >= shape[3])
            continue;
        float sum = 0;
        for (int i = 0; i < rows * columns; i++)
            sum += t.a[column + i / rows][row + i % rows];
        job.store_gradient(ATTENTION_DMASK, {batch, head, token + row}, key + column, sum);
    }
}

pass_model model(const attention_problem *p, side own) {
    const double cycles_per_depth = 200; /* of one product of tiles, with two blocks at work */
    int64_t depth = p->dim + p->v_dim + min64(round_up(p->dim, TILE), COLUMN_TILES * TILE);
    return {TILE, TILE, column_blocks_on(*p, own), RESIDENT, cycles_per_depth * (double)depth};
}

ops_status launch_pass(const launch *l, const backward_job &job, int64_t blocks) {
    return with_float_type(job.p.layout[ATTENTION_Q].dtype, [&](auto zero) {
        return launch_kernel(l, differentiate<decltype(zero)>, {blocks, THREADS}, job);
    });
}

void propose(const request *r, offers *to) {
    propose_backward(r, to, {model, launch_pass});
}

ops_status run(const launch *l) {
    return run_backward(l, {model, launch_pass});
}

} // namespace

ops_status launch_mask_gradient(const launch *l, const backward_job &job) {
    const int64_t *shape = job.p.dmask_shape;
    int64_t token_tiles = ceil_div(shape[2], TILE), key_tiles = ceil_div(shape[3], TILE);
    int64_t blocks = shape[0] * shape[1] * token_tiles * key_tiles;
    if (blocks == 0)
        return OPS_OK;
    return with_float_type(job.p.layout[ATTENTION_Q].dtype, [&](auto zero) {
        return launch_kernel(l, differentiate_mask<decltype(zero)>, {blocks, THREADS}, job,
                             shape[1], token_tiles, key_tiles);
    });
}

const solver attention_backward_cuda_general = {"attention.backward_cuda_general", nullptr, propose,
                                                run};
