/* The two passes around a product: aligning a factor, and adding up partial sums. */
#include "gemm/cuda/product.cuh"

#include <stdlib.h>
#include <type_traits>

constexpr int THREADS = 256, TILE = 64;

/* A copy as tiles of lines. A line is the last axis; `across` is the axis that lines are counted
 * along in a tile. */
struct tiled_copy : aligning_copy {
    int across;
    bool read_across;
    wide_divisor by_tiles[OPS_MAX_RANK];
};

/* Reads a tile along its more nearly contiguous axis, and writes it in whole chunks. */
template <typename T>
static __global__ void __launch_bounds__(THREADS)
    copy_tiles(const __grid_constant__ tiled_copy c, const T *from, T *to) {
    constexpr int CHUNK = CHUNK_BYTES / sizeof(T), READS = TILE * TILE / THREADS;
    __shared__ T tile[TILE][TILE + 4 / sizeof(T)]; /* an odd number of words: no bank conflicts */
    int last = c.rank - 1, lines = 0, length = 0;
    int64_t block = blockIdx.x;
    for (int axis = last; axis >= 0; axis--) {
        int64_t at = c.by_tiles[axis].peel(block) * (axis == last || axis == c.across ? TILE : 1);
        from += at * c.from[axis], to += at * c.to[axis];
        int inside = (int)min(c.shape[axis] - at, (int64_t)TILE);
        length = axis == last ? inside : length, lines = axis == c.across ? inside : lines;
    }
    admit_next_kernel();
    await_earlier_kernels();

    int fast = threadIdx.x % TILE, slow = threadIdx.x / TILE;
    int64_t slow_stride = c.from[c.read_across ? last : c.across];
    from += fast * c.from[c.read_across ? c.across : last] + slow * slow_stride;
    int slow_count = fast >= (c.read_across ? lines : length) ? 0 : c.read_across ? length : lines;
    T values[READS];
    UNROLLED_FOR (i, READS)
        values[i] =
            slow + i * (TILE / READS) < slow_count ? from[i * (TILE / READS) * slow_stride] : 0;
    UNROLLED_FOR (i, READS) {
        int other = slow + i * (TILE / READS);
        (c.read_across ? tile[fast][other] : tile[other][fast]) = values[i];
    }
    __syncthreads();

    UNROLLED_FOR (i, READS / CHUNK) {
        int index = (i * THREADS + threadIdx.x) * CHUNK, line = index / TILE, at = index % TILE;
        const uint32_t *words = (const uint32_t *)&tile[line][at];
        if (line < lines && at < length)
            *(uint4 *)(to + line * c.to[c.across] + at) = {words[0], words[1], words[2], words[3]};
    }
}

/* Joins axes that are contiguous on both sides, such as the pixels of an image. */
static void merge_axes(aligning_copy &c) {
    for (int outer = 0, inner = 1; inner < c.rank - 1; inner++) {
        if (c.shape[inner] == 1)
            continue;
        if (c.from[outer] == c.from[inner] * c.shape[inner] &&
            c.to[outer] == c.to[inner] * c.shape[inner]) {
            c.shape[inner] *= c.shape[outer];
            c.shape[outer] = 1;
        }
        outer = inner;
    }
}

ops_status run_aligning_copy(const launch *l, const aligning_copy *copy, const void *from,
                             void *to) {
    tiled_copy c = {*copy};
    merge_axes(c);
    int last = c.rank - 1, nearest = 0, longest = 0;
    for (int axis = 1; axis < last; axis++) {
        if (c.shape[nearest] == 1 ||
            (c.shape[axis] > 1 && llabs(c.from[axis]) < llabs(c.from[nearest])))
            nearest = axis;
        if (c.shape[axis] > c.shape[longest])
            longest = axis;
    }
    c.read_across = c.shape[nearest] > 1 && llabs(c.from[nearest]) < llabs(c.from[last]);
    c.across = c.read_across ? nearest : longest;
    grid g = {1, THREADS, 0, 0, true};
    for (int axis = 0; axis <= last; axis++) {
        int64_t tiles = ceil_div(c.shape[axis], axis == last || axis == c.across ? TILE : 1);
        c.by_tiles[axis] = tiles;
        g.blocks *= tiles;
    }
    if (c.element_bytes == 1)
        return launch_kernel(l, copy_tiles<uint8_t>, g, c, (const uint8_t *)from, (uint8_t *)to);
    if (c.element_bytes == 2)
        return launch_kernel(l, copy_tiles<uint16_t>, g, c, (const uint16_t *)from, (uint16_t *)to);
    return launch_kernel(l, copy_tiles<uint32_t>, g, c, (const uint32_t *)from, (uint32_t *)to);
}

struct partial_sums {
    const float *data;
    int64_t splits, split_stride;
    wide_divisor by_pairs, by_rows;
};

/* Adds the parts of two neighbours in a fixed order, with many loads in flight. */
DEVICE float2 add_parts(const partial_sums &parts, int64_t index, bool has_second) {
    constexpr int IN_FLIGHT = 8;
    const float *from = parts.data + 2 * index;
    float2 sum = {0, 0};
    for (int left = (int)parts.splits; left > 0; left -= IN_FLIGHT) {
        float2 values[IN_FLIGHT];
        UNROLLED_FOR (i, IN_FLIGHT) {
            values[i] = {i < left ? from[0] : 0, i < left && has_second ? from[1] : 0};
            from += parts.split_stride;
        }
        UNROLLED_FOR (i, IN_FLIGHT)
            sum.x += values[i].x, sum.y += values[i].y;
    }
    return sum;
}

/* The usual ending, of type T. All that does not need the sums happens before they are awaited. */
template <typename T>
DEVICE void finish_pair(const device_product &p, const partial_sums &parts, int64_t index,
                        int64_t batch, int64_t row, int64_t col) {
    const gpu_matrix &y = p.operand[PRODUCT_Y], &bias = p.operand[PRODUCT_BIAS];
    T *to = (T *)y.data + p.batch_offset(PRODUCT_Y, batch) + row * y.row + col;
    const T *terms = (const T *)bias.data + p.batch_offset(PRODUCT_BIAS, batch) + col * bias.col;
    float low = p.epilogue.act.low, high = p.epilogue.act.high;
    await_earlier_kernels();
    T first = bias.data ? terms[0] : T(), second = bias.data ? terms[bias.col] : T();
    float2 sum = add_parts(parts, index, true);
    store_floats(to, {clamp_keeping_nan(sum.x + float(first), low, high),
                      clamp_keeping_nan(sum.y + float(second), low, high)});
}

/* T is void for any ending. */
template <typename T>
static __global__ void __launch_bounds__(THREADS)
    add_partial_sums(const __grid_constant__ device_product p, const partial_sums parts) {
    int64_t index = (int64_t)blockIdx.x * THREADS + threadIdx.x, batch = index;
    int64_t col = 2 * parts.by_pairs.peel(batch), row = parts.by_rows.peel(batch);
    admit_next_kernel();
    if (batch >= p.batches || col >= p.n)
        return;
    if constexpr (!std::is_void_v<T>) {
        finish_pair<T>(p, parts, index, batch, row, col);
    } else {
        await_earlier_kernels();
        float2 sum = add_parts(parts, index, col + 1 < p.n);
#pragma unroll 1
        for (int i = 0; i < 2 && col + i < p.n; i++)
            p.finish(i ? sum.y : sum.x, 0, batch, row, col + i);
    }
}

ops_status finish_split_sums(const launch *l, const gpu_product *whole, const gpu_product *parts) {
    const gpu_matrix &y = parts->operand[PRODUCT_Y];
    grid g = {ceil_div(parts->split_stride / 2, THREADS), THREADS, 0, 0, true};
    device_product p = *whole;
    const ops_dtype *types = p.epilogue.dtype;
    bool usual = p.ending == ENDING_CLAMPED && p.stores_chunks && !types[PRODUCT_RESIDUAL] &&
                 (!p.column_bias || types[PRODUCT_BIAS] == types[PRODUCT_Y]);
    auto kernel = !usual                        ? add_partial_sums<void>
                  : types[PRODUCT_Y] == OPS_F16 ? add_partial_sums<half>
                                                : add_partial_sums<bfloat>;
    return launch_kernel(
        l, kernel, g, p,
        {(const float *)y.data, parts->splits, parts->split_stride, y.row / 2, whole->m});
}
