/* Elements in memory (float, half, bfloat) to and from the f32 that all arithmetic is in. */
#ifndef OPS_CUDA_TYPES_CUH
#define OPS_CUDA_TYPES_CUH

#include "cuda/kernel.cuh"

#include <cuda_bf16.h>
#include <cuda_fp16.h>

using bfloat = __nv_bfloat16;

/* Calls `f` with a value of the type that `dtype` names: [&](auto zero) { decltype(zero) ... } */
template <typename F>
ops_status with_float_type(ops_dtype dtype, F f) {
    return dtype == OPS_F16 ? f(half()) : dtype == OPS_BF16 ? f(bfloat()) : f(float());
}

HOST_DEVICE int float_bytes(ops_dtype dtype) {
    return dtype == OPS_F32 ? 4 : 2;
}

/* For a type that is known only at run time. */
DEVICE float load_float(ops_dtype dtype, const void *data, int64_t offset) {
    if (dtype == OPS_F32)
        return ((const float *)data)[offset];
    uint16_t bits = ((const uint16_t *)data)[offset];
    return dtype == OPS_F16 ? __half2float(__ushort_as_half(bits)) : __uint_as_float(bits << 16);
}

DEVICE void store_float(ops_dtype dtype, void *data, int64_t offset, float value) {
    if (dtype == OPS_F32)
        ((float *)data)[offset] = value;
    else
        ((uint16_t *)data)[offset] =
            dtype == OPS_F16 ? __half_as_ushort(half(value)) : __bfloat16_as_ushort(bfloat(value));
}

/* Two 16-bit elements in a word, the first in its low half. */
template <typename T>
DEVICE uint32_t pack_pair(float first, float second);
template <typename T>
DEVICE float2 unpack_pair(uint32_t word);

template <>
DEVICE uint32_t pack_pair<half>(float first, float second) {
    uint32_t word;
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(second), "f"(first));
    return word;
}

template <>
DEVICE uint32_t pack_pair<bfloat>(float first, float second) {
    uint32_t word;
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(second), "f"(first));
    return word;
}

template <>
DEVICE float2 unpack_pair<half>(uint32_t word) {
    return __half22float2(*(const half2 *)&word);
}

template <>
DEVICE float2 unpack_pair<bfloat>(uint32_t word) {
    return {__uint_as_float(word << 16), __uint_as_float(word & 0xffff0000)};
}

/* N elements that move as one access, or as several of 16 bytes. */
template <typename T, int N>
struct alignas(sizeof(T) * N < 16 ? sizeof(T) * N : 16) packet {
    T at[N];
};

/* `from` and `to` are aligned like a packet. */
template <int N, typename T>
DEVICE void load_floats(const T *from, float (&values)[N]) {
    packet<T, N> p = *(const packet<T, N> *)from;
    if constexpr (sizeof(T) == 2 && N % 2 == 0) {
        UNROLLED_FOR (i, N / 2) {
            float2 pair = unpack_pair<T>(((const uint32_t *)&p)[i]);
            values[2 * i] = pair.x, values[2 * i + 1] = pair.y;
        }
    } else {
        UNROLLED_FOR (i, N)
            values[i] = float(p.at[i]);
    }
}

template <int N, typename T>
DEVICE void store_floats(T *to, const float (&values)[N]) {
    if constexpr (sizeof(T) == 2 && N % 2 == 0) {
        packet<uint32_t, N / 2> p;
        UNROLLED_FOR (i, N / 2)
            p.at[i] = pack_pair<T>(values[2 * i], values[2 * i + 1]);
        *(packet<uint32_t, N / 2> *)to = p;
    } else {
        packet<T, N> p;
        UNROLLED_FOR (i, N)
            p.at[i] = T(values[i]);
        *(packet<T, N> *)to = p;
    }
}

#endif
