/* Elements whose type, float or quantized, is known only at run time. */
#ifndef OPS_CUDA_ANY_TYPE_CUH
#define OPS_CUDA_ANY_TYPE_CUH

#include "cuda/index.cuh"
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

/* The last place of this float is 1, and stays so within 2^22 of it. Going by way of its
 * significand is several times faster than the instructions that convert and round. */
constexpr float WHOLE_NUMBERS = 0x1.8p23F;

/* The value of the element in the low bits of a word. */
template <ops_dtype DTYPE>
DEVICE float decode(uint32_t bits) {
    constexpr uint32_t MASK = 0xffffffff >> (32 - bits_of(DTYPE));
    constexpr uint32_t SIGN = DTYPE == OPS_S8 || DTYPE == OPS_S4 ? MASK / 2 + 1 : 0;
    switch (DTYPE) {
    case OPS_F32: return __uint_as_float(bits);
    case OPS_F16: return __half2float(__ushort_as_half(bits));
    case OPS_BF16: return __uint_as_float(bits << 16);
    case OPS_S32: return (float)(int32_t)bits;
    case OPS_F8_E4M3: return __half2float(__nv_cvt_fp8_to_halfraw(bits, __NV_E4M3));
    default:
        return __uint_as_float((bits & MASK) ^ (SIGN | __float_as_uint(WHOLE_NUMBERS))) -
               (WHOLE_NUMBERS + SIGN);
    }
}

/* The reverse, but not to s32. An integer must be whole and in range; FP8 saturates. */
template <ops_dtype DTYPE>
DEVICE uint32_t encode(float value) {
    switch (DTYPE) {
    case OPS_F32: return __float_as_uint(value);
    case OPS_F16: return __half_as_ushort(half(value));
    case OPS_BF16: return __bfloat16_as_ushort(bfloat(value));
    case OPS_F8_E4M3: return __nv_cvt_float_to_fp8(value, __NV_SATFINITE, __NV_E4M3);
    default: return __float_as_uint(value + WHOLE_NUMBERS) & 0xffffffff >> (32 - bits_of(DTYPE));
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

#define EACH_ELEMENT(o, e, count)                                                                  \
    UNROLLED_FOR (o, count)                                                                        \
        UNROLLED_FOR (e, OCTET)

/* Some octets of a line, for which the type is looked at only once. Element e of octet o has the
 * index o * apart + e, and exists if that is below `count`. It lies at offset + index * step. */
struct octets {
    ops_dtype dtype;
    void *data;
    int64_t offset, step, count;
    int64_t apart; /* a multiple of OCTET */
    bool regular;  /* they are known to be packets, and to lie within groups */

    DEVICE char *address(int bits, int64_t index) const {
        return (char *)data + ((offset + index) * bits >> 3);
    }

    /* Whether each is whole or absent, and aligned. It has as many bytes as an element has bits. */
    DEVICE bool are_packets(int n) const {
        int bits = bits_of(dtype);
        return step == 1 && (count % OCTET == 0 || count >= (n - 1) * apart + OCTET) &&
               (offset * bits & 7) == 0 && ((uintptr_t)address(bits, 0) & (min(bits, 16) - 1)) == 0;
    }

    /* Absent elements are 0. */
    template <int N>
    DEVICE void load(float (&values)[N][OCTET]) const {
        if (!regular && !are_packets(N)) {
            EACH_ELEMENT (o, e, N) {
                int64_t i = o * apart + e;
                values[o][e] = i < count ? load_any(dtype, data, offset + i * step) : 0;
            }
            return;
        }
        with_any_type(dtype, [&](auto tag) {
            constexpr int BITS = decltype(tag)::bits;
            packet<uint32_t, BITS / 4> words[N] = {};
            UNROLLED_FOR (o, N)
                if (o * apart < count)
                    words[o] = *(const packet<uint32_t, BITS / 4> *)address(BITS, o * apart);
            EACH_ELEMENT (o, e, N)
                values[o][e] =
                    decode<decltype(tag)::dtype>(words[o].at[e * BITS / 32] >> e * BITS % 32);
        });
    }

    template <int N>
    DEVICE void store(const float (&values)[N][OCTET]) const {
        if (!regular && !are_packets(N)) {
            EACH_ELEMENT (o, e, N)
                if (o * apart + e < count)
                    store_any(dtype, data, offset + (o * apart + e) * step, values[o][e]);
            return;
        }
        with_any_type(dtype, [&](auto tag) {
            constexpr int BITS = decltype(tag)::bits;
            UNROLLED_FOR (o, N) {
                packet<uint32_t, BITS / 4> words = {};
                UNROLLED_FOR (e, OCTET)
                    words.at[e * BITS / 32] |= encode<decltype(tag)::dtype>(values[o][e])
                                               << e * BITS % 32;
                if (o * apart < count)
                    *(packet<uint32_t, BITS / 4> *)address(BITS, o * apart) = words;
            }
        });
    }
};

/* The scales or zero points of a line: index i has the one at offset + i / group * step. */
struct grouped_values {
    ops_dtype dtype;
    const void *data;
    int64_t offset, step;
    const radix &group;

    DEVICE float at(int64_t i) const {
        int64_t place = offset + (step ? group.quotient(i) * step : 0);
        if (bits_of(dtype) >= 16 && dtype != OPS_S32)
            return load_float(dtype, data, place);
        return load_any(dtype, data, place);
    }

    /* For octets that begin at index `first`, a multiple of OCTET. Null data gives `absent`. */
    template <int N>
    DEVICE void load(const octets &of, int64_t first, float absent,
                     float (&values)[N][OCTET]) const {
        if (!of.regular && data && step && group.size % OCTET && group.size < first + of.count) {
            float staged[N * OCTET];
#pragma unroll 1
            for (int i = 0; i < N * OCTET; i++)
                staged[i] = at(first + min(i / OCTET * of.apart + i % OCTET, of.count - 1));
            memcpy(values, staged, sizeof staged);
            return;
        }
        UNROLLED_FOR (o, N) {
            float value = !data        ? absent
                          : o && !step ? values[0][0]
                                       : at(first + min(o * of.apart, of.count - 1));
            UNROLLED_FOR (e, OCTET)
                values[o][e] = value;
        }
    }
};

/* Calls `f` with the tags of an integer type of 4 or 8 bits, and of a float type. A kernel that has
 * these as constants needs half the registers. */
template <typename F>
auto with_integer_and_float(ops_dtype integer, ops_dtype real, F f) {
    auto with_float = [&](auto tag) {
        return real == OPS_F32   ? f(tag, type_tag<OPS_F32>())
               : real == OPS_F16 ? f(tag, type_tag<OPS_F16>())
                                 : f(tag, type_tag<OPS_BF16>());
    };
    return integer == OPS_S4   ? with_float(type_tag<OPS_S4>())
           : integer == OPS_U4 ? with_float(type_tag<OPS_U4>())
           : integer == OPS_S8 ? with_float(type_tag<OPS_S8>())
                               : with_float(type_tag<OPS_U8>());
}

/* As a template argument: the type is known only at run time. */
constexpr ops_dtype ANY_TYPE = (ops_dtype)0;

#endif
