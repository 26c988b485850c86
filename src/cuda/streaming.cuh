/* Device code that the kernels of memory-bound operators share. */
#ifndef OPS_CUDA_STREAMING_CUH
#define OPS_CUDA_STREAMING_CUH

#include "cuda/index.cuh"
#include "cuda/types.cuh"

#include <type_traits>

extern "C" {
#include "cuda/streaming.h"
}

/* Asynchronous copies fetch every sector twice unless their place in shared memory is aligned like
 * that in device memory, within a cache line. */
constexpr int CACHE_LINE_BYTES = 128;

/* Calls f(zero, width) with the element type, and as a constant the elements of one access. */
template <typename F>
ops_status with_access(ops_dtype dtype, bool chunks, F f) {
    return with_float_type(dtype, [&](auto zero) {
        return chunks ? f(zero, std::integral_constant<int, CHUNK_BYTES / sizeof zero>())
                      : f(zero, std::integral_constant<int, 1>());
    });
}

/* A grid whose kernel begins with follow_earlier_kernels(). */
inline grid early_grid(int64_t blocks, int threads) {
    return {blocks, threads, 0, 0, true};
}

DEVICE void follow_earlier_kernels() {
    admit_next_kernel();
    await_earlier_kernels();
}

template <int TENSORS>
struct offsets {
    int64_t of[TENSORS];
};

/* A nest with the strides of its first TENSORS tensors. Its innermost loop may go in steps of
 * several elements. */
template <int TENSORS>
struct device_nest {
    int rank;
    int64_t size;
    radix sizes[OPS_MAX_RANK];
    int64_t strides[OPS_MAX_RANK][TENSORS];

    device_nest() = default;
    device_nest(const nest &n, int64_t step = 1) : rank(n.rank), size(1), sizes(), strides() {
        for (int i = 0; i < rank; i++, step = 1) {
            sizes[i] = ceil_div(n.loops[i].size, step), size *= sizes[i].size;
            for (int t = 0; t < TENSORS; t++)
                strides[i][t] = n.loops[i].stride[t] * step;
        }
    }

    DEVICE int64_t inner_index(int64_t position) const {
        return rank > 1 ? sizes[0].peel(position) : position;
    }
    DEVICE offsets<TENSORS> at(int64_t position, offsets<TENSORS> start = {}) const {
        int64_t index = rank > 1 ? sizes[0].peel(position) : position;
        UNROLLED_FOR (t, TENSORS)
            start.of[t] += index * strides[0][t];
#pragma unroll 1
        for (int i = 1; i < rank; i++) {
            index = i + 1 < rank ? sizes[i].peel(position) : position;
            UNROLLED_FOR (t, TENSORS)
                start.of[t] += index * strides[i][t];
        }
        return start;
    }
};

/* Part `index` of an array that is cut into parts of N. */
template <int N, int SIZE>
DEVICE float (&part(float (&values)[SIZE], int index))[N] {
    return *(float(*)[N])(values + index * N);
}

/* Loads are kept apart from conversions so that several can be under way at once. */
template <int N, typename T>
DEVICE packet<T, N> load_if(bool wanted, const T *from) {
    using bits = std::conditional_t<sizeof(T) * N == CHUNK_BYTES, uint4,
                                    std::conditional_t<sizeof(T) * N == 4, uint32_t, uint16_t>>;
    static_assert(sizeof(bits) == sizeof(T) * N);
    bits loaded = {};
    if (wanted)
        loaded = *(const bits *)from;
    return (packet<T, N> &)loaded;
}

#endif
