/* Teams: the threads that share one reduction. A team is part of a warp, a block, a cluster of
 * blocks, or one lane of every warp of a block. */
#ifndef OPS_CUDA_TEAM_CUH
#define OPS_CUDA_TEAM_CUH

#include "cuda/streaming.cuh"

constexpr int TEAM_THREADS = 512; /* the most in a block */
constexpr int TEAM_BLOCKS = 8;    /* the largest cluster that every GPU with clusters runs */

struct team_shape {
    int size;    /* in one block: a power of two up to a warp, or whole warps, or `across` any */
    int blocks;  /* more than one needs a size above a warp */
    bool across; /* neighbouring lanes are in different teams */

    HOST_DEVICE int members() const {
        return size * blocks;
    }
    HOST_DEVICE int teams_in_block() const {
        return across ? WARP : size <= WARP ? 4 * WARP / size : 1;
    }
    grid grid_for(int64_t teams) const {
        return {ceil_div(teams, teams_in_block()) * blocks, teams_in_block() * size, 0, blocks,
                true};
    }
};

/* The smallest team with this many members, or else the largest. */
inline team_shape shape_team(const machine *m, int64_t members, bool across) {
    if (across && members > 1)
        return {(int)min64(members, TEAM_THREADS / WARP), 1, true};
    team_shape shape = {1, 1, false};
    while (shape.size < min64(members, WARP))
        shape.size *= 2;
    bool has_clusters = m->capability >= HOPPER && CAN_START_EARLY;
    while (has_clusters && shape.blocks < TEAM_BLOCKS && shape.blocks * TEAM_THREADS < members)
        shape.blocks *= 2;
    if (members > WARP)
        shape.size = (int)min64(round_up(ceil_div(members, shape.blocks), WARP), TEAM_THREADS);
    return shape;
}

template <typename V>
DEVICE V exchange(V value, int lane_mask) {
    static_assert(sizeof value % 4 == 0);
    uint32_t words[sizeof value / 4];
    memcpy(words, &value, sizeof value);
    UNROLLED_FOR (i, (int)sizeof value / 4)
        words[i] = __shfl_xor_sync(WHOLE_WARP, words[i], lane_mask);
    memcpy(&value, words, sizeof value);
    return value;
}

/* Every thread of a block makes the same calls, also those of a team that has no work. */
struct team {
    const team_shape &shape;
    int64_t index; /* of the team in the grid */
    int member;
    int reductions = 0;

    DEVICE team(const team_shape &s) : shape(s), index(blockIdx.x), member(threadIdx.x) {
        if (s.across) {
            index = index * WARP + member % WARP, member /= WARP;
        } else if (s.size <= WARP) {
            index = thread_position() >> (__ffs(s.size) - 1), member &= s.size - 1;
        } else if (s.blocks > 1) {
            index >>= __ffs(s.blocks) - 1, member += block_in_cluster() * s.size;
#if __CUDA_ARCH__ >= 900
            __cluster_barrier_arrive_relaxed(); /* no block may be written to before it runs */
#endif
        }
    }

    /* Combines the members' values in a fixed order. All get the same bits if `combine` commutes.
     */
    template <typename V, typename Combine>
    DEVICE V reduce(V value, Combine combine) {
        if (!shape.across) {
            UNROLLED_FOR (level, 5)
                if (1 << level < shape.size)
                    value = combine(value, exchange(value, 1 << level));
        }
        if (shape.across || shape.size > WARP)
            value = reduce_warps(value, combine);
        return shape.blocks > 1 ? reduce_blocks(value, combine) : value;
    }

    DEVICE float sum(float value) {
        return reduce(value, [](float a, float b) { return a + b; });
    }

  private:
    DEVICE int block_in_cluster() const {
        return blockIdx.x & (shape.blocks - 1);
    }

    template <typename V, typename Combine>
    DEVICE V reduce_warps(V value, Combine combine) {
        __shared__ V values[TEAM_THREADS];
        values[threadIdx.x] = value;
        __syncthreads();
        int first = shape.across ? threadIdx.x % WARP : 0;
        value = values[first];
        for (int i = first + WARP; i < blockDim.x; i += WARP)
            value = combine(value, values[i]);
        __syncthreads();
        return value;
    }

    /* Inboxes alternate, since one block may be a whole reduction ahead of another. */
    template <typename V, typename Combine>
    DEVICE V reduce_blocks(V value, Combine combine) {
#if __CUDA_ARCH__ >= 900
        __shared__ V inboxes[2][TEAM_BLOCKS];
        V *inbox = inboxes[reductions % 2];
        if (reductions++ == 0)
            __cluster_barrier_wait();
        if (threadIdx.x < shape.blocks)
            *(V *)__cluster_map_shared_rank(inbox + block_in_cluster(), threadIdx.x) = value;
        __cluster_barrier_arrive();
        __cluster_barrier_wait();
        value = inbox[0];
        for (int i = 1; i < shape.blocks; i++)
            value = combine(value, inbox[i]);
#endif
        return value;
    }
};

/* A team keeps a row in registers, ROW_VALUES for each member. A longer row is cut into segments,
 * which every pass loads anew. */
constexpr int ROW_VALUES = 32;

struct row_shape {
    team_shape team;
    int64_t length, segments;

    row_shape() = default;
    row_shape(const machine *m, int64_t row_length, bool across)
        : team(shape_team(m, ceil_div(row_length, ROW_VALUES), across)), length(row_length),
          segments(ceil_div(length, team.members() * ROW_VALUES)) {}
};

/* One member's share of a segment: runs of N elements that are `step` apart. */
template <int N>
struct row_share {
    static constexpr int RUNS = ROW_VALUES / N;
    int64_t first;
    int step, remaining;

    DEVICE row_share(const team &t, int64_t length, int64_t segment) : step(t.shape.members() * N) {
        first = segment * step * RUNS + t.member * N;
        remaining = (int)max(min(length - first, (int64_t)INT32_MAX), (int64_t)0);
    }

    DEVICE bool has(int run) const {
        return run * step < remaining;
    }

    /* Runs of more than one element are contiguous. */
    template <typename T>
    DEVICE T *address(T *row, int64_t stride, int run) const {
        return N > 1 ? row + first + run * step : row + (first + run * step) * stride;
    }

    /* What lies past the row's end is zero. */
    template <typename T>
    DEVICE void load(const T *row, int64_t stride, float (&values)[ROW_VALUES]) const {
        packet<T, N> runs[RUNS];
        UNROLLED_FOR (run, RUNS)
            runs[run] = load_if<N>(has(run), address(row, stride, run));
        UNROLLED_FOR (run, RUNS)
            load_floats(runs[run].at, part<N>(values, run));
    }

    template <typename T>
    DEVICE void store(T *row, int64_t stride, float (&values)[ROW_VALUES]) const {
        UNROLLED_FOR (run, RUNS)
            if (has(run))
                store_floats(address(row, stride, run), part<N>(values, run));
    }
};

#endif
