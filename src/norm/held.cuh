/* A cluster of blocks holds a tile in shared memory, so that memory is read once however many
 * passes a norm makes. A tile is some whole groups of channels, over all the pixels that share
 * their statistics: a "set". Each block takes a slice of the pixels.
 *
 *                  lanes: a chunk of channels each (NHWC), or one channel (NCHW)
 *                +---+---+---+
 *         rows   |   |   |   |   run 0     A thread copies all its runs at once, and no other
 *                +---+---+---+             reads them. A run is a chunk: one pixel in NHWC, and
 *         rows   |   |   |   |   run 1     neighbouring pixels in NCHW.
 *                +---+---+---+
 *
 * A block loads, then sums, then stores. Memory stays busy because a processor has several blocks,
 * at different stages. */
#ifndef OPS_NORM_HELD_CUH
#define OPS_NORM_HELD_CUH

#include "cuda/team.cuh"

#include <initializer_list>

extern "C" {
#include "norm/held.h"
}

/* A tensor's data and strides. */
struct held_tensor {
    void *data;
    int64_t set, channel, pixel;
};

struct held_grid : held_tiling {
    divisor by_blocks, by_tiles, by_lanes, by_rows, by_group;

    held_grid() = default;
    held_grid(const held_tiling &g)
        : held_tiling(g), by_blocks(blocks), by_tiles(tiles), by_lanes(lanes), by_rows(rows),
          by_group(group_channels) {}
};

/* With ACROSS, the elements of a chunk are different channels. */
template <typename T, bool ACROSS>
struct holder {
    static constexpr int N = CHUNK_BYTES / sizeof(T);
    static constexpr int OWN = ACROSS ? N : 1; /* channels of a thread */
    using chunk = packet<T, N>;

    const held_grid &g;
    int set, rank, width; /* width: the channels that this tile has */
    int first_channel;
    int lane, row, runs;
    inbox mail;
    int tables = 0; /* that have been handed out */

    DEVICE holder(const held_grid &grid) : g(grid) {
        uint32_t block = blockIdx.x, outer = threadIdx.x;
        rank = g.by_blocks.peel(block), first_channel = g.by_tiles.peel(block) * g.width,
        set = block;
        width = min((int)g.channels - first_channel, g.width);
        const int inner = (ACROSS ? g.by_lanes : g.by_rows).peel(outer);
        lane = ACROSS ? inner : outer, row = ACROSS ? outer : inner;
        const int rest = is_active() ? max(g.set_runs - first_run(), 0) : 0;
        runs = min((int)g.by_rows.quotient(rest + g.rows - 1), g.runs);
        if (g.blocks > 1)
            mail.open();
    }

    /* Besides its runs, each of the first threads looks after one channel of the tile. */
    DEVICE bool has_channel() const {
        return threadIdx.x < width;
    }
    DEVICE int channel() const {
        return first_channel + (has_channel() ? threadIdx.x : 0);
    }
    DEVICE int group() const { /* in the set */
        return g.by_group.quotient(channel());
    }

    /* A thread's runs in a tensor. */
    struct cursor {
        T *first;
        int64_t step;

        DEVICE T *operator[](int run) const {
            return first + run * step;
        }
    };
    DEVICE cursor runs_in(const held_tensor &t) const {
        const int64_t step = ACROSS ? t.pixel : N;
        return {(T *)t.data + set * t.set + (first_channel + lane * OWN) * t.channel +
                    first_run() * step,
                g.rows * step};
    }

    /* Starts to copy the thread's runs of each tensor: the first, the rest of the first half, and
     * the second half. */
    template <int SLOTS>
    DEVICE void fetch(const held_tensor (&tensors)[SLOTS]) const {
        cursor from[SLOTS];
        UNROLLED_FOR (slot, SLOTS)
            from[slot] = runs_in(tensors[slot]);
        int run = 0;
        uint32_t to = shared_address(held(0, 0));
        for (int end : {min(runs, 1), half(), runs}) {
#pragma unroll 1
            for (; run < end; run++, to += g.threads * CHUNK_BYTES)
                UNROLLED_FOR (slot, SLOTS) {
                    copy_async(to + slot * g.slot_bytes, from[slot].first, CHUNK_BYTES);
                    from[slot].first += from[slot].step;
                }
            commit_copies();
        }
    }
    DEVICE void await_first_run() const {
        await_copies<2>();
    }

    /* Calls visit(run) for each run, as they arrive. */
    template <typename Visit>
    DEVICE void each_run(Visit visit) const {
        await_copies<1>();
#pragma unroll 2
        for (int run = 0; run < runs; run++) {
            if (run == half())
                await_copies<0>();
            visit(run);
        }
    }

    /* Blocks tend to keep in step, so memory would rest while they all sum. This has it bring a
     * later block's share of a dense tensor to the L2 cache meanwhile. */
    DEVICE void look_ahead(const held_tensor &t) const {
#if __CUDA_ARCH__ >= 900
        const int64_t block = (int64_t)blockIdx.x + g.ahead;
        if (g.share_bytes && block < gridDim.x && threadIdx.x == 0)
            asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"((char *)t.data +
                                                                            block * g.share_bytes),
                         "r"(g.share_bytes));
#endif
    }

    DEVICE void read(int slot, int run, float (&values)[N]) const {
        load_floats(held(slot, run)->at, values);
    }

    /* Adds up each channel's sums over the block, and returns where those totals are. */
    template <typename V>
    DEVICE const V *channel_totals(const V (&own)[OWN]) const {
        static_assert(sizeof(V) <= HELD_SUM_BYTES);
        V *all = (V *)space(g.sums_at), *totals = (V *)space(g.totals_at), sum = {};
        const int pitch = g.rows | 1; /* odd, to spread the banks */
        UNROLLED_FOR (c, OWN)
            if (is_active())
                all[(lane * OWN + c) * pitch + row] = own[c];
        __syncthreads();
        const int column = threadIdx.x >> (__ffs(g.adders) - 1),
                  adder = threadIdx.x & (g.adders - 1);
        const int end = column * pitch + (column < width ? g.rows : 0);
        for (int first = column * pitch + adder; first < end; first += OWN * g.adders)
            UNROLLED_FOR (i, OWN)
                if (first + i * g.adders < end)
                    sum = sum + all[first + i * g.adders];
#pragma unroll 1
        for (int apart = 1; apart < g.adders; apart *= 2)
            sum = sum + exchange(sum, apart);
        if (column < width && adder == 0)
            totals[column] = sum;
        __syncthreads();
        return totals;
    }

    /* The sum of term(c) over the blocks, and over the tile's channels c in channel()'s group. */
    template <typename Term>
    DEVICE auto group_total(Term term) {
        using V = decltype(term(0));
        V *slots = (V *)space(g.inboxes_at + mail.turn() * g.inbox_bytes), total = {};
        const int count = g.by_group.quotient(width) * g.blocks;
        if (g.blocks > 1)
            mail.expect(count * sizeof(V));
#pragma unroll 1
        for (int i = threadIdx.x; i < count; i += g.threads) {
            uint32_t group = i, block = g.by_blocks.peel(group);
            V sum = {};
#pragma unroll 4
            for (int c = 0; c < g.group_channels; c++)
                sum = sum + term(group * g.group_channels + c);
            g.blocks > 1 ? mail.send(sum, slots + group * g.blocks + rank, block)
                         : (void)(slots[i] = sum);
        }
        if (g.blocks == 1)
            __syncthreads();
        else if (has_channel())
            mail.receive();
        else
            mail.rounds++;
        slots += g.by_group.quotient(threadIdx.x) * g.blocks;
#pragma unroll 4
        for (int block = 0; block < (has_channel() ? g.blocks : 0); block++)
            total = total + slots[block];
        return total;
    }

    /* From a value of channel() to those of each thread's channels. Returns those of the tile. */
    template <typename V>
    DEVICE const V *hand_out(V value, V (&own)[OWN]) {
        static_assert(sizeof value <= HELD_TERM_BYTES);
        V *all = (V *)space(g.tables_at + tables++ * g.width * HELD_TERM_BYTES);
        if (has_channel())
            all[threadIdx.x] = value;
        __syncthreads();
        UNROLLED_FOR (c, OWN)
            own[c] = all[(is_active() ? lane * OWN : 0) + c];
        return all;
    }

  private:
    DEVICE bool is_active() const {
        return row < g.rows && lane * OWN < width;
    }
    DEVICE int half() const {
        return (runs + 1) / 2;
    }
    DEVICE int first_run() const {
        return rank * g.runs * g.rows + row;
    }
    DEVICE static char *space(int offset) {
        extern __shared__ __align__(CACHE_LINE_BYTES) char held_space[];
        return held_space + offset;
    }
    DEVICE chunk *held(int slot, int run) const {
        return (chunk *)space(slot * g.slot_bytes) + run * g.threads + threadIdx.x;
    }
};

template <typename Job>
ops_status launch_holders(const launch *l, void (*kernel)(Job), const Job &job) {
    const held_tiling &g = job.tile;
    return launch_kernel(
        l, kernel, {g.sets * g.tiles * g.blocks, g.threads, g.shared_bytes, g.blocks, true}, job);
}

#endif
