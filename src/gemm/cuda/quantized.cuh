/* The epilogue of int8 and FP8 products, for N outputs at a time. All kernels use these steps, so
 * one sum gives the same bits in each. */
#ifndef OPS_GEMM_CUDA_QUANTIZED_CUH
#define OPS_GEMM_CUDA_QUANTIZED_CUH

#include "cuda/mma.cuh"
#include "gemm/cuda/product.cuh"

#include <cuda_fp8.h>

/* Calls `f` with an unsigned number of the size of a `dtype`. */
template <typename F>
DEVICE void with_bits_of(ops_dtype dtype, F f) {
    int bytes = bytes_of_type(dtype);
    bytes == 4 ? f(uint32_t()) : bytes == 2 ? f(uint16_t()) : f(uint8_t());
}

DEVICE int widen_byte(ops_dtype dtype, uint32_t bits) {
    int sign = dtype == OPS_S8 ? 0x80 : 0;
    return (int)(bits ^ sign) - sign;
}

DEVICE int load_byte(const device_product &p, int which, int64_t offset) {
    return widen_byte(p.epilogue.dtype[which], ((const uint8_t *)p.operand[which].data)[offset]);
}

/* From the bits of floats, u8 or s8. */
template <int N>
DEVICE void decode_bits(ops_dtype dtype, const uint32_t (&bits)[N], float (&values)[N]) {
    if (dtype == OPS_F32 || dtype == OPS_BF16)
        UNROLLED_FOR (i, N)
            values[i] = __uint_as_float(bits[i] << (dtype == OPS_BF16 ? 16 : 0));
    else if (dtype == OPS_F16)
        UNROLLED_FOR (i, N)
            values[i] = unpack_pair<half>(bits[i]).x;
    else
        UNROLLED_FOR (i, N)
            values[i] = (float)widen_byte(dtype, bits[i]);
}

/* The operands of one element. Kernels read them once, after await_earlier_kernels(). */
struct single_operands {
    float y_factor, residual_scale, residual_zero;
    int y_zero;

    DEVICE single_operands(const device_product &p) {
        auto scale = [&](int which) {
            const void *data = p.operand[which].data;
            return data ? load_float(p.epilogue.dtype[which], data, 0) : 1;
        };
        auto zero = [&](int which) { return p.operand[which].data ? load_byte(p, which, 0) : 0; };
        y_factor = __frcp_rn(scale(PRODUCT_Y_SCALE)), y_zero = zero(PRODUCT_Y_ZERO);
        residual_scale = scale(PRODUCT_RESIDUAL_SCALE);
        residual_zero = (float)zero(PRODUCT_RESIDUAL_ZERO);
    }
};

/* What a row's sums are multiplied by. */
DEVICE float row_factor(const device_product &p, int64_t batch, int64_t row) {
    const gpu_matrix &scale = p.operand[PRODUCT_X_SCALE];
    if (!scale.data)
        return p.epilogue.alpha;
    return p.epilogue.alpha * load_float(p.epilogue.dtype[PRODUCT_X_SCALE], scale.data,
                                         p.batch_offset(PRODUCT_X_SCALE, batch) + row * scale.row);
}

/* 0 if there is none. */
DEVICE int zero_point(const device_product &p, int which, int64_t batch, int64_t row, int64_t col) {
    const gpu_matrix &zero = p.operand[which];
    if (!zero.data)
        return 0;
    return load_byte(p, which, p.batch_offset(which, batch) + row * zero.row + col * zero.col);
}

/* The line of zero_point_sums::of_w that a row uses. */
DEVICE const uint32_t *w_sums_of_row(const device_product &p, int64_t batch, int64_t row) {
    const zero_point_sums &sums = p.sums;
    return sums.of_w + (batch * sums.borders + (sums.border ? sums.border[row] : 0)) * sums.line;
}

/* `v` is the sums times row_factor(). read(stage, values) gives the operand of a stage. */
template <int N, typename Read>
DEVICE void apply_stages(const device_product &p, const single_operands &single, float (&v)[N],
                         Read read) {
#pragma unroll 1
    for (uint32_t stages = p.stages; stages; stages >>= STAGE_BITS) {
        int stage = stages % (1 << STAGE_BITS);
        if (stage == STAGE_ACTIVATION) {
            activate(p.epilogue.act, v);
            continue;
        }
        float other[N];
        read(stage, other);
        bool is_residual = stage == PRODUCT_RESIDUAL;
        if (is_residual)
            UNROLLED_FOR (i, N)
                other[i] = __fmul_rn(other[i] - single.residual_zero, single.residual_scale);
        if (is_residual ? p.epilogue.residual_mode == OPS_RESIDUAL_MUL_AFTER
                        : operand_of_stage(stage) == PRODUCT_SCALE)
            UNROLLED_FOR (i, N)
                v[i] = __fmul_rn(v[i], other[i]);
        else
            UNROLLED_FOR (i, N)
                v[i] = fmaf(stage == PRODUCT_Y ? p.epilogue.beta : 1, other[i], v[i]);
    }
}

/* The two lowest bytes of the result are the saturated numbers, and the others the lowest of
 * `above`. */
template <bool SIGNED>
DEVICE uint32_t pack_bytes(int first, int second, uint32_t above) {
    uint32_t word;
    if constexpr (SIGNED)
        asm("cvt.pack.sat.s8.s32.b32 %0, %1, %2, %3;"
            : "=r"(word)
            : "r"(second), "r"(first), "r"(above));
    else
        asm("cvt.pack.sat.u8.s32.b32 %0, %1, %2, %3;"
            : "=r"(word)
            : "r"(second), "r"(first), "r"(above));
    return word;
}

/* Conversions saturate, and turn NaN into 0. */
template <bool SIGNED, int N>
DEVICE void requantize_as(const single_operands &single, const float (&v)[N],
                          uint32_t (&words)[N / 4]) {
    auto pack = [&](auto level) {
        UNROLLED_FOR (i, N / 4)
            words[i] =
                pack_bytes<SIGNED>(level(4 * i), level(4 * i + 1),
                                   pack_bytes<SIGNED>(level(4 * i + 2), level(4 * i + 3), 0));
    };
    if (single.y_zero == 0) /* rounding and packing become one fast instruction */
        return pack([&](int i) { return __float2int_rn(v[i] * single.y_factor); });
    pack([&](int i) {
        int rounded; /* 16 bits leave room for the zero point */
        asm("cvt.rni.s16.f32 %0, %1;" : "=r"(rounded) : "f"(v[i] * single.y_factor));
        return rounded + single.y_zero;
    });
}

/* To a y of 8 bits, four in a word. */
template <typename S, int N>
DEVICE void requantize(ops_dtype dtype, const single_operands &single, const float (&v)[N],
                       uint32_t (&words)[N / 4]) {
    if constexpr (std::is_same_v<S, int>) {
        dtype == OPS_S8 ? requantize_as<true>(single, v, words)
                        : requantize_as<false>(single, v, words);
    } else {
        auto pair = [&](int i) -> uint32_t {
            return __nv_cvt_float2_to_fp8x2({v[i] * single.y_factor, v[i + 1] * single.y_factor},
                                            __NV_SATFINITE, __NV_E4M3);
        };
        UNROLLED_FOR (i, N / 4)
            words[i] = pair(4 * i) | pair(4 * i + 2) << 16;
    }
}

/* Integer sums wrap, since the terms for zero points may overflow where their total does not. */
DEVICE uint32_t complete_integer_sum(const device_product &p, uint32_t sum, int64_t batch,
                                     int64_t row, int64_t col) {
    if (p.sums.of_w)
        sum -= zero_point(p, PRODUCT_X_ZERO, batch, row, 0) * w_sums_of_row(p, batch, row)[col];
    if (p.sums.of_x)
        sum -= zero_point(p, PRODUCT_W_ZERO, batch, 0, col) * p.sums.of_x[batch * p.m + row];
    if (p.epilogue.dtype[PRODUCT_BIAS] == OPS_S32)
        sum +=
            ((const int *)p.operand[PRODUCT_BIAS].data)[p.offset_of(PRODUCT_BIAS, batch, row, col)];
    return sum;
}

/* The epilogue and the store of one sum. */
template <typename S>
DEVICE void finish_quantized(const device_product &p, S sum, int64_t batch, int64_t row,
                             int64_t col) {
    ops_dtype dtype = p.epilogue.dtype[PRODUCT_Y];
    void *y = p.operand[PRODUCT_Y].data;
    int64_t offset = p.offset_of(PRODUCT_Y, batch, row, col);
    if constexpr (std::is_same_v<S, int>) {
        sum = complete_integer_sum(p, sum, batch, row, col);
        if (dtype == OPS_S32) {
            ((int *)y)[offset] = sum;
            return;
        }
    }
    single_operands single(p);
    float v[1] = {__fmul_rn((float)sum, row_factor(p, batch, row))};
    apply_stages(p, single, v, [&](int stage, float(&other)[1]) {
        int which = operand_of_stage(stage);
        uint32_t bits[1];
        with_bits_of(p.epilogue.dtype[which], [&](auto zero) {
            bits[0] = ((const decltype(zero) *)p.operand[which]
                           .data)[p.offset_of(which, batch, row, col)];
        });
        decode_bits(p.epilogue.dtype[which], bits, other);
    });
    if (bytes_of_type(dtype) > 1)
        return store_float(dtype, y, offset, v[0]);
    uint32_t word[1];
    requantize<S>(dtype, single, {v[0], 0.0F, 0.0F, 0.0F}, word);
    ((uint8_t *)y)[offset] = (uint8_t)word[0];
}

#endif
