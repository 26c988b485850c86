/* Device code that the kernels of memory-bound operators share. */
#ifndef OPS_CUDA_STREAMING_CUH
#define OPS_CUDA_STREAMING_CUH

#include "cuda/index.cuh"
#include "cuda/types.cuh"

#include <type_traits>

extern "C" {
#include "cuda/streaming.h"
}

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

/* A nest with the strides of its first TENSORS tensors. */
template <int TENSORS>
struct device_nest {
    int rank;
    int64_t size;
    radix sizes[OPS_MAX_RANK];
    int64_t strides[OPS_MAX_RANK][TENSORS];

    device_nest() = default;
    device_nest(const nest &n) : rank(n.rank), size(nest_size(&n, 0)), sizes(), strides() {
        for (int i = 0; i < rank; i++) {
            sizes[i] = n.loops[i].size;
            memcpy(strides[i], n.loops[i].stride, sizeof strides[i]);
        }
    }

    DEVICE offsets<TENSORS> at(int64_t position, offsets<TENSORS> start = {}) const {
#pragma unroll 1
        for (int i = 0; i + 1 < rank; i++) {
            int64_t index = sizes[i].peel(position);
            UNROLLED_FOR (t, TENSORS)
                start.of[t] += index * strides[i][t];
        }
        UNROLLED_FOR (t, TENSORS)
            start.of[t] += position * strides[rank - 1][t];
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
