/* Hopper's asynchronous machinery: barriers in shared memory, clusters, the tensor memory
 * accelerator (TMA) and warpgroup matrix products (wgmma). Addresses are shared_address()es. */
#ifndef OPS_CUDA_HOPPER_CUH
#define OPS_CUDA_HOPPER_CUH

#include "cuda/mma.cuh"

extern "C" {
#include "cuda/tensor_map.h"
}

constexpr int WARPGROUP = 4 * WARP;

/* A barrier is 8 bytes. A phase ends when `arrivals` have come, and all the expected bytes. */
DEVICE void barrier_init(uint32_t barrier, int arrivals) {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(barrier), "r"(arrivals)
                 : "memory");
}

/* Follows the last barrier_init(), before the block or cluster synchronizes. */
DEVICE void publish_barriers() {
    asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
}

DEVICE void barrier_arrive(uint32_t barrier) {
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(barrier) : "memory");
}

DEVICE void barrier_arrive_expecting(uint32_t barrier, int bytes) {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(barrier), "r"(bytes)
                 : "memory");
}

/* The same address in another block of the cluster. */
DEVICE uint32_t in_block(uint32_t address, uint32_t rank) {
    asm("mapa.shared::cluster.u32 %0, %0, %1;" : "+r"(address) : "r"(rank));
    return address;
}

/* Arrives, without a branch, at a barrier that in_block() has named. */
DEVICE void barrier_arrive_if(bool condition, uint32_t barrier) {
    asm volatile(
        "{ .reg .pred p; setp.ne.b32 p, %1, 0; @p mbarrier.arrive.shared::cluster.b64 _, [%0]; }" ::
            "r"(barrier),
        "r"((int)condition)
        : "memory");
}

/* Waits for the end of the phase with this parity. On a new barrier, parity 1 passes at once. */
DEVICE void barrier_wait(uint32_t barrier, uint32_t parity) {
    asm volatile("{ .reg .pred over;\n"
                 "again: mbarrier.try_wait.parity.shared::cta.b64 over, [%0], %1;\n"
                 "@!over bra again; }" ::"r"(barrier),
                 "r"(parity)
                 : "memory");
}

/* Named barriers 1 to 15, for a part of the block. */
DEVICE void sync_threads(int name, int threads) {
    asm volatile("bar.sync %0, %1;" ::"r"(name), "r"(threads) : "memory");
}

DEVICE void signal_threads(int name, int threads) {
    asm volatile("bar.arrive %0, %1;" ::"r"(name), "r"(threads) : "memory");
}

DEVICE void sync_cluster() {
    asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory");
}

/* Like sync_cluster(), but orders only publish_barriers() and not other writes, which is faster. */
DEVICE void meet_cluster() {
    asm volatile("barrier.cluster.arrive.relaxed; barrier.cluster.wait;" ::: "memory");
}

DEVICE uint32_t cluster_rank() {
    uint32_t rank;
    asm("mov.u32 %0, %%cluster_ctarank;" : "=r"(rank));
    return rank;
}

/* True in one lane of a converged warp. */
DEVICE bool elect_one() {
    uint32_t elected;
    asm volatile("{ .reg .pred p; elect.sync _|p, 0xffffffff; selp.u32 %0, 1, 0, p; }"
                 : "=r"(elected));
    return elected;
}

template <int REGISTERS>
DEVICE void shrink_registers() {
    asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(REGISTERS));
}

template <int REGISTERS>
DEVICE void grow_registers() {
    asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(REGISTERS));
}

/* Makes this thread's writes to shared memory visible to TMA and wgmma. */
DEVICE void publish_shared() {
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

/* TMA. A map is a __grid_constant__ parameter, and coordinates start with the innermost. */
DEVICE void prefetch_map(const CUtensorMap &map) {
    asm volatile("prefetch.tensormap [%0];" ::"l"(&map) : "memory");
}

#define TMA_LOAD(rank, mode)                                                                       \
    "cp.async.bulk.tensor." rank ".shared::cluster.global" mode ".mbarrier::complete_tx::bytes"

DEVICE void tma_load(uint32_t to, const CUtensorMap &map, uint32_t barrier, int x, int y, int z) {
    asm volatile(TMA_LOAD("3d", "") " [%0], [%1, {%3,%4,%5}], [%2];" ::"r"(to), "l"(&map),
                 "r"(barrier), "r"(x), "r"(y), "r"(z)
                 : "memory");
}

DEVICE void tma_load(uint32_t to, const CUtensorMap &map, uint32_t barrier, int x, int y, int z,
                     int w) {
    asm volatile(TMA_LOAD("4d", "") " [%0], [%1, {%3,%4,%5,%6}], [%2];" ::"r"(to), "l"(&map),
                 "r"(barrier), "r"(x), "r"(y), "r"(z), "r"(w)
                 : "memory");
}

/* Loads into each block of the mask, at the same address and with the same barrier in each. */
DEVICE void tma_multicast(uint32_t to, const CUtensorMap &map, uint32_t barrier, uint16_t blocks,
                          int x, int y, int z) {
    asm volatile(
        TMA_LOAD("3d", "") ".multicast::cluster [%0], [%1, {%3,%4,%5}], [%2], %6;" ::"r"(to),
        "l"(&map), "r"(barrier), "r"(x), "r"(y), "r"(z), "h"(blocks)
        : "memory");
}

/* Either of those, for data that is read once: a multicast if there are `blocks`. Other loads take
 * no policy, since with evict_normal those of the same lines by many blocks are far slower. */
DEVICE void tma_stream(uint32_t to, const CUtensorMap &map, uint32_t barrier, uint16_t blocks,
                       int x, int y, int z) {
#define STREAM(multicast, operands)                                                                \
    asm volatile(TMA_LOAD("3d", "") multicast                                                      \
                 ".L2::cache_hint [%0], [%1, {%3,%4,%5}], [%2], " operands ";" ::"r"(to),          \
                 "l"(&map), "r"(barrier), "r"(x), "r"(y), "r"(z), "h"(blocks),                     \
                 "l"(cache_policy(true))                                                           \
                 : "memory")
    if (blocks)
        STREAM(".multicast::cluster", "%6, %7");
    else
        STREAM("", "%7");
#undef STREAM
}

/* Contiguous bytes, without a map. Both addresses and the length are multiples of 16. */
DEVICE void bulk_load(uint32_t to, const void *from, int bytes, uint32_t barrier) {
    asm volatile(
        "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" ::
            "r"(to),
        "l"(from), "r"(bytes), "r"(barrier)
        : "memory");
}

/* Where an im2col load starts: the first corner of a window, and the tap's offset from there. */
struct window_tap {
    int channel, image;
    int3 corner, tap;
};

/* Loads the pixels that one tap meets in consecutive windows, from a map of rank 5 if `deep` and
 * else of rank 4. With a mask of `blocks` it is a multicast. */
DEVICE void tma_load_im2col(uint32_t to, const CUtensorMap &map, uint32_t barrier, uint16_t blocks,
                            bool deep, const window_tap &at) {
#define IM2COL(rank, multicast, operands)                                                          \
    asm volatile(TMA_LOAD(rank, ".im2col") multicast " [%0], [%1, " operands ";" ::"r"(to),        \
                 "l"(&map), "r"(barrier), "r"(at.channel), "r"(at.corner.x), "r"(at.corner.y),     \
                 "r"(at.corner.z), "r"(at.image), "h"((uint16_t)at.tap.x),                         \
                 "h"((uint16_t)at.tap.y), "h"((uint16_t)at.tap.z), "h"(blocks)                     \
                 : "memory")
    if (deep && blocks)
        IM2COL("5d", ".multicast::cluster", "{%3,%4,%5,%6,%7}], [%2], {%8,%9,%10}, %11");
    else if (deep)
        IM2COL("5d", "", "{%3,%4,%5,%6,%7}], [%2], {%8,%9,%10}");
    else if (blocks)
        IM2COL("4d", ".multicast::cluster", "{%3,%4,%5,%7}], [%2], {%8,%9}, %11");
    else
        IM2COL("4d", "", "{%3,%4,%5,%7}], [%2], {%8,%9}");
#undef IM2COL
}
#undef TMA_LOAD

/* Starts to bring a box into L2. That is safe even while an earlier kernel may still write it. */
DEVICE void tma_prefetch(const CUtensorMap &map, int x, int y, int z) {
    asm volatile("cp.async.bulk.prefetch.tensor.3d.L2.global [%0, {%1,%2,%3}];" ::"l"(&map), "r"(x),
                 "r"(y), "r"(z)
                 : "memory");
}

DEVICE void tma_store(const CUtensorMap &map, uint32_t from, int x, int y, int z) {
    asm volatile(
        "cp.async.bulk.tensor.3d.global.shared::cta.bulk_group [%0, {%2,%3,%4}], [%1];" ::"l"(&map),
        "r"(from), "r"(x), "r"(y), "r"(z)
        : "memory");
}

/* Stores consecutive pixels from (x, y) of an image on, through an im2col map of rank 4. */
DEVICE void tma_store_pixels(const CUtensorMap &map, uint32_t from, int channel, int x, int y,
                             int image) {
    asm volatile("cp.async.bulk.tensor.4d.global.shared::cta.im2col_no_offs.bulk_group "
                 "[%0, {%2,%3,%4,%5}], [%1];" ::"l"(&map),
                 "r"(from), "r"(channel), "r"(x), "r"(y), "r"(image)
                 : "memory");
}

DEVICE void commit_stores() {
    asm volatile("cp.async.bulk.commit_group;" ::: "memory");
}

/* Waits until at most PENDING of this thread's groups of stores still read shared memory. */
template <int PENDING>
DEVICE void await_store_reads() {
    asm volatile("cp.async.bulk.wait_group.read %0;" ::"n"(PENDING) : "memory");
}

/* A wgmma operand in a swizzled() tile that starts at a multiple of 1024 bytes. Adding n to the
 * descriptor moves it by 16 n bytes. Where rows of the tile run along the depth, `panel_bytes` is
 * unused; where they run across it, that is the distance from one 64 elements to the next. */
DEVICE uint64_t matrix_descriptor(uint32_t address, uint32_t panel_bytes = 16) {
    constexpr uint64_t EIGHT_ROWS = 1024, SWIZZLE_128 = 1;
    return (address & 0x3ffff) >> 4 | panel_bytes >> 4 << 16 | EIGHT_ROWS >> 4 << 32 |
           SWIZZLE_128 << 62;
}

/* A lane's part of four first factors of wgmma, from f32 that lies across the depth in swizzled()
 * boxes of 32 depths by 32 rows. `row` is the first of the lane's two. */
DEVICE void load_across_the_depth(const char *boxes, int row, uint32_t (&a)[4][4]) {
    constexpr int BOX = 32, LINE_BYTES = BOX * sizeof(float);
    boxes += row / BOX * BOX * LINE_BYTES + row % 4 * sizeof(float);
    UNROLLED_FOR (i, 16)
        a[i / 4][i % 4] = *(
            const uint32_t *)(boxes + i / 4 * 8 * LINE_BYTES +
                              swizzled(threadIdx.x % 4 + i / 2 % 2 * 4, row % BOX / 4 + i % 2 * 2));
}

DEVICE void wgmma_begin() {
    asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
}

DEVICE void wgmma_commit() {
    asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

template <int PENDING>
DEVICE void wgmma_await() {
    asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(PENDING) : "memory");
}

/* Keeps the compiler from moving uses of the sums across a wgmma_await(). */
template <int N>
DEVICE void pin_registers(float (&sums)[N]) {
    UNROLLED_FOR (i, N)
        asm volatile("" : "+f"(sums[i])::"memory");
}

template <int N>
DEVICE void pin_registers(int (&sums)[N]) {
    UNROLLED_FOR (i, N)
        asm volatile("" : "+r"(sums[i])::"memory");
}

#include "cuda/wgmma.cuh"

#endif
