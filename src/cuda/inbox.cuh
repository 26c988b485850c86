/* Passing small values between the blocks of a cluster. A sender writes into the receiver's shared
 * memory, where a barrier counts the bytes. That spares the fence of a cluster barrier, which waits
 * for all of a thread's accesses to device memory; and a block that has its values may end. */
#ifndef OPS_CUDA_INBOX_CUH
#define OPS_CUDA_INBOX_CUH

#include "cuda/hopper.cuh"

/* Every thread of the cluster makes the same calls, but for send(). Rounds take turns between two
 * sets of slots, since one block may be a whole round ahead of another. The block synchronizes
 * between receive() and the next round's send(). */
struct inbox {
    static constexpr int TURNS = 2;
    int rounds = 0;

    DEVICE int turn() const {
        return rounds % TURNS;
    }

#if __CUDA_ARCH__ >= 900
    DEVICE void open() const {
        if (threadIdx.x == 0) {
            UNROLLED_FOR (i, TURNS)
                barrier_init(barrier(i), 1);
            publish_barriers();
        }
        __cluster_barrier_arrive_relaxed();
    }

    /* Starts a round in which so many bytes come to this block. */
    DEVICE void expect(int bytes) const {
        if (rounds == 0)
            __cluster_barrier_wait(); /* until all are open */
        if (threadIdx.x == 0)
            barrier_arrive_expecting(barrier(turn()), bytes);
    }

    template <typename V>
    DEVICE void send(V value, V *slot, int block) const {
        uint32_t words[sizeof value / 4];
        memcpy(words, &value, sizeof value);
        const uint32_t to = in_block(shared_address(slot), block),
                       counter = in_block(barrier(turn()), block);
        UNROLLED_FOR (i, (int)sizeof value / 4)
            asm volatile(
                "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.b32 [%0], %1, [%2];" ::
                    "r"(to + 4 * i),
                "r"(words[i]), "r"(counter)
                : "memory");
    }

    DEVICE void receive() {
        barrier_wait(barrier(turn()), rounds / TURNS % 2);
        rounds++;
    }

  private:
    DEVICE static uint32_t barrier(int turn) {
        __shared__ uint64_t barriers[TURNS];
        return shared_address(barriers + turn);
    }
#else /* no cluster has two blocks */
    DEVICE void open() const {}
    DEVICE void expect(int) const {}
    template <typename V>
    DEVICE void send(V, V *, int) const {}
    DEVICE void receive() {}
#endif
};

#endif
