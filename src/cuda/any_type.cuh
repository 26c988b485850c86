/* Elements whose type, float or quantized, is known only at run time. */
#ifndef OPS_CUDA_ANY_TYPE_CUH
#define OPS_CUDA_ANY_TYPE_CUH

#include "cuda/types.cuh"

#include <cuda_fp8.h>

/* So many elements move together: the fewest 4-bit ones that fill a word. */
constexpr int OCTET = 8;

HOST_DEVICE constexpr int bits_of(ops_dtype dtype) {
    return dtype == OPS_S4 || dtype == OPS_U4      ? 4
           : dtype == OPS_F16 || dtype == OPS_BF16 ? 16
           : dtype == OPS_F32 || dtype == OPS_S32  ? 32
                                                   : 8;
}

/* The value of the element in the low bits of a word. */
template <ops_dtype DTYPE>
DEVICE float decode(uint32_t bits) {
    switch (DTYPE) {
    case OPS_F16: return __half2float(__ushort_as_half(bits));
    case OPS_BF16: return __uint_as_float(bits << 16);
    case OPS_S32: return (float)(int32_t)bits;
    case OPS_S8: return (int8_t)bits;
    case OPS_U8: return (uint8_t)bits;
    case OPS_S4: return (int32_t)(bits << 28) >> 28;
    case OPS_U4: return bits & 15;
    case OPS_F8_E4M3: return __half2float(__nv_cvt_fp8_to_halfraw(bits, __NV_E4M3));
    default: return __uint_as_float(bits);
    }
}

/* The reverse. An integer must be whole and in range; FP8 saturates. */
template <ops_dtype DTYPE>
DEVICE uint32_t encode(float value) {
    switch (DTYPE) {
    case OPS_F32: return __float_as_uint(value);
    case OPS_F16: return __half_as_ushort(half(value));
    case OPS_BF16: return __bfloat16_as_ushort(bfloat(value));
    case OPS_F8_E4M3: return __nv_cvt_float_to_fp8(value, __NV_SATFINITE, __NV_E4M3);
    default: return (uint32_t)(int)value & 0xffffffff >> (32 - bits_of(DTYPE));
    }
}

template <ops_dtype DTYPE>
struct type_tag {
    static constexpr ops_dtype dtype = DTYPE;
    static constexpr int bits = bits_of(DTYPE);
};

template <typename F>
DEVICE void with_any_type(ops_dtype dtype, F f) {
    switch (dtype) {
    case OPS_F16: return f(type_tag<OPS_F16>());
    case OPS_BF16: return f(type_tag<OPS_BF16>());
    case OPS_S32: return f(type_tag<OPS_S32>());
    case OPS_S8: return f(type_tag<OPS_S8>());
    case OPS_U8: return f(type_tag<OPS_U8>());
    case OPS_S4: return f(type_tag<OPS_S4>());
    case OPS_U4: return f(type_tag<OPS_U4>());
    case OPS_F8_E4M3: return f(type_tag<OPS_F8_E4M3>());
    default: return f(type_tag<OPS_F32>());
    }
}

static __device__ __noinline__ float load_any(ops_dtype dtype, const void *data, int64_t offset) {
    int bits = bits_of(dtype);
    uint32_t word = bits == 32   ? ((const uint32_t *)data)[offset]
                    : bits == 16 ? ((const uint16_t *)data)[offset]
                    : bits == 8  ? ((const uint8_t *)data)[offset]
                                 : ((const uint8_t *)data)[offset >> 1] >> (offset & 1) * 4;
    float value;
    with_any_type(dtype, [&](auto tag) { value = decode<decltype(tag)::dtype>(word); });
    return value;
}

/* Another thread may be writing the other half of the byte. The word around it is read and written
 * atomically, which leaves its other bytes as they are. */
DEVICE void store_half_byte(void *data, int64_t offset, uint32_t value) {
    uintptr_t address = (uintptr_t)data + (offset >> 1);
    int shift = (int)(address % 4) * 8 + (int)(offset & 1) * 4;
    atomicAnd((uint32_t *)(address / 4 * 4), ~(15U << shift));
    atomicOr((uint32_t *)(address / 4 * 4), value << shift);
}

static __device__ __noinline__ void store_any(ops_dtype dtype, void *data, int64_t offset,
                                              float value) {
    uint32_t word;
    with_any_type(dtype, [&](auto tag) { word = encode<decltype(tag)::dtype>(value); });
    switch (bits_of(dtype)) {
    case 4: store_half_byte(data, offset, word); break;
    case 8: ((uint8_t *)data)[offset] = word; break;
    case 16: ((uint16_t *)data)[offset] = word; break;
    default: ((uint32_t *)data)[offset] = word;
    }
}

/* `count` elements, at most an octet, that lie `step` apart from `offset` on. */
struct octet {
    ops_dtype dtype;
    void *data;
    int64_t offset, step;
    int count;

    DEVICE char *address() const {
        return (char *)data + (offset * bits_of(dtype) >> 3);
    }

    /* An octet takes as many bytes as an element has bits. */
    DEVICE bool is_packet() const {
        int bits = bits_of(dtype);
        return step == 1 && count == OCTET && (offset * bits & 7) == 0 &&
               ((uintptr_t)address() & (min(bits, 16) - 1)) == 0;
    }

    /* Elements past the count are 0. */
    DEVICE void load(float (&values)[OCTET]) const {
        if (!is_packet()) {
            UNROLLED_FOR (i, OCTET)
                values[i] = i < count ? load_any(dtype, data, offset + i * step) : 0;
            return;
        }
        with_any_type(dtype, [&](auto tag) {
            constexpr int BITS = decltype(tag)::bits;
            auto words = *(const packet<uint32_t, BITS / 4> *)address();
            UNROLLED_FOR (i, OCTET)
                values[i] = decode<decltype(tag)::dtype>(words.at[i * BITS / 32] >> i * BITS % 32);
        });
    }

    DEVICE void store(const float (&values)[OCTET]) const {
        if (!is_packet()) {
            UNROLLED_FOR (i, OCTET)
                if (i < count)
                    store_any(dtype, data, offset + i * step, values[i]);
            return;
        }
        with_any_type(dtype, [&](auto tag) {
            constexpr int BITS = decltype(tag)::bits;
            packet<uint32_t, BITS / 4> words = {};
            UNROLLED_FOR (i, OCTET)
                words.at[i * BITS / 32] |= encode<decltype(tag)::dtype>(values[i]) << i * BITS % 32;
            *(packet<uint32_t, BITS / 4> *)address() = words;
        });
    }
};

#endif
