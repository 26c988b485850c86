/* Teams: the threads that share one reduction. A team is part of a warp, a block, a cluster of
 * blocks, or one lane of every warp of a block. */
#ifndef OPS_CUDA_TEAM_CUH
#define OPS_CUDA_TEAM_CUH

#include "cuda/inbox.cuh"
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

inline bool has_clusters(const machine *m) {
    return m->capability >= HOPPER && CAN_START_EARLY;
}

/* The smallest team with this many members, or else the largest. */
inline team_shape shape_team(const machine *m, int64_t members, bool across) {
    if (across && members > 1)
        return {(int)min64(members, TEAM_THREADS / WARP), 1, true};
    team_shape shape = {1, 1, false};
    while (shape.size < min64(members, WARP))
        shape.size *= 2;
    while (has_clusters(m) && shape.blocks < TEAM_BLOCKS && shape.blocks * TEAM_THREADS < members)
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
    inbox mail;

    DEVICE team(const team_shape &s) : shape(s), index(blockIdx.x), member(threadIdx.x) {
        if (s.across) {
            index = index * WARP + member % WARP, member /= WARP;
        } else if (s.size <= WARP) {
            index = thread_position() >> (__ffs(s.size) - 1), member &= s.size - 1;
        } else if (s.blocks > 1) {
            index >>= __ffs(s.blocks) - 1, member += block_in_cluster() * s.size;
            mail.open();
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

    template <typename V, typename Combine>
    DEVICE V reduce_blocks(V value, Combine combine) {
        __shared__ V all_slots[inbox::TURNS][TEAM_BLOCKS];
        V *slots = all_slots[mail.turn()];
        mail.expect(shape.blocks * sizeof value);
        if (threadIdx.x < shape.blocks)
            mail.send(value, slots + block_in_cluster(), threadIdx.x);
        mail.receive();
        value = slots[0];
        for (int i = 1; i < shape.blocks; i++)
            value = combine(value, slots[i]);
        return value;
    }
};

/* A team keeps a row in registers, up to ROW_VALUES for each member. A longer row is cut into
 * segments, which every pass loads anew. */
constexpr int ROW_VALUES = 32;

struct row_shape {
    team_shape team;
    int64_t length, segments;

    row_shape() = default;
    row_shape(const machine *m, int64_t row_length, bool across, int values = ROW_VALUES)
        : team(shape_team(m, ceil_div(row_length, values), across)), length(row_length),
          segments(ceil_div(length, team.members() * values)) {}
};

/* One member's share of a segment: runs of N elements that are `step` apart. */
template <int N, int VALUES = ROW_VALUES>
struct row_share {
    static constexpr int RUNS = VALUES / N;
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
    DEVICE void fetch(const T *row, int64_t stride, packet<T, N> (&runs)[RUNS]) const {
        UNROLLED_FOR (run, RUNS)
            runs[run] = load_if<N>(has(run), address(row, stride, run));
    }
    template <typename T>
    DEVICE void load(const T *row, int64_t stride, float (&values)[VALUES]) const {
        packet<T, N> runs[RUNS];
        fetch(row, stride, runs);
        UNROLLED_FOR (run, RUNS)
            load_floats(runs[run].at, part<N>(values, run));
    }

    template <typename T>
    DEVICE void store(T *row, int64_t stride, float (&values)[VALUES]) const {
        UNROLLED_FOR (run, RUNS)
            if (has(run))
                store_floats(address(row, stride, run), part<N>(values, run));
    }
};

#endif
