/* The end of a tile of an int8 or FP8 product, a fragment at a time. */
#ifndef OPS_GEMM_CUDA_QUANTIZED_ENDING_CUH
#define OPS_GEMM_CUDA_QUANTIZED_ENDING_CUH

#include "gemm/cuda/fragment.cuh"
#include "gemm/cuda/quantized.cuh"

using fragment_bits = uint32_t[FRAGMENT_VALUES];

DEVICE uint32_t sum_bits(int sum) {
    return sum;
}

DEVICE uint32_t sum_bits(float sum) {
    return __float_as_uint(sum);
}

/* Word j has columns 8 j + 2 t and the next of both of a lane's rows. Four lanes trade those
 * through shared memory, so that each has 16 columns of both rows. */
constexpr int BYTE_FRAGMENT_BYTES = FRAGMENT_ROWS * FRAGMENT_COLS;

DEVICE void stage_bytes(const uint32_t (&words)[8], char *buffer) {
    UNROLLED_FOR (j, 8)
        ((uint32_t *)(buffer + swizzled(lane_index() / 4, j)))[lane_index() % 4] = words[j];
}

/* row_start(h) is where half `h` of the lane's rows is in y. */
template <typename F>
DEVICE void store_staged_bytes(const place &at, const char *buffer, F row_start) {
    int g = lane_index() / 4, t = lane_index() % 4;
    uint4 a = *(const uint4 *)(buffer + swizzled(g, 2 * t)),
          b = *(const uint4 *)(buffer + swizzled(g, 2 * t + 1));
    UNROLLED_FOR (h, 2) {
        int halves = h ? 0x7632 : 0x5410;
        char *to = row_start(h) + at.col + 16 * t;
        if (g + 8 * h < at.rows && 16 * t < at.cols)
            *(packet<uint32_t, 4> *)to = {
                __byte_perm(a.x, a.y, halves), __byte_perm(a.z, a.w, halves),
                __byte_perm(b.x, b.y, halves), __byte_perm(b.z, b.w, halves)};
    }
}

/* The row of y that a lane has in half `h` of a fragment, or else the last. */
DEVICE int64_t own_row(const place &at, int h) {
    return at.row + min(lane_index() / 4 + 8 * h, at.rows - 1);
}

DEVICE void read_bits(const device_product &p, int which, const place &at, fragment_bits &bits) {
    const gpu_matrix &a = p.operand[which];
    int64_t start = p.batch_offset(which, at.batch), rows[2];
    UNROLLED_FOR (h, 2)
        rows[h] = start + p.row_offset(which, own_row(at, h));
    with_bits_of(p.epilogue.dtype[which], [&](auto zero) {
        using B = decltype(zero);
        const B *data = (const B *)a.data;
        if (p.aligned_rows[which] && at.cols == FRAGMENT_COLS) {
            UNROLLED_FOR (i, FRAGMENT_VALUES / 2) {
                auto pair = ((const packet<B, 2> *)(data + rows[i % 2] +
                                                    at.col))[i / 2 * 4 + lane_index() % 4];
                bits[2 * i] = pair.at[0], bits[2 * i + 1] = pair.at[1];
            }
        } else {
            UNROLLED_FOR (i, FRAGMENT_VALUES)
                bits[i] = 0;
            UNROLLED_FOR (h, 2)
                each_value(at, h, a.col,
                           [&](int i, int64_t offset) { bits[i] = data[rows[h] + offset]; });
        }
    });
}

template <typename S>
struct quantized_fragment {
    const device_product &p;
    const single_operands &single;
    place at;

    DEVICE void subtract_zero_points(fragment_bits &sums) const {
        if (p.sums.of_w)
            UNROLLED_FOR (h, 2) {
                int zero = zero_point(p, PRODUCT_X_ZERO, at.batch, own_row(at, h), 0);
                auto line = (const uint2 *)(w_sums_of_row(p, at.batch, own_row(at, h)) + at.col);
                UNROLLED_FOR (j, 8) {
                    uint2 pair = line[4 * j + lane_index() % 4];
                    sums[4 * j + 2 * h] -= zero * pair.x, sums[4 * j + 2 * h + 1] -= zero * pair.y;
                }
            }
        if (p.sums.of_x) {
            uint32_t zeros[2], rows[2];
            UNROLLED_FOR (i, 2) {
                int64_t col = at.col + min(2 * lane_index() + i, at.cols - 1);
                zeros[i] = zero_point(p, PRODUCT_W_ZERO, at.batch, 0, col);
                rows[i] = p.sums.of_x[at.batch * p.m + own_row(at, i)];
            }
            spread_columns(zeros[0], zeros[1],
                           [&](int i, uint32_t zero) { sums[i] -= zero * rows[i / 2 % 2]; });
        }
    }

    DEVICE void add_integer_bias(fragment_bits &sums, uint2 bias) const {
        if (p.column_bias)
            return spread_columns(bias.x, bias.y, [&](int i, uint32_t term) { sums[i] += term; });
        UNROLLED_FOR (h, 2) {
            const int *row = (const int *)p.operand[PRODUCT_BIAS].data +
                             p.offset_of(PRODUCT_BIAS, at.batch, own_row(at, h), 0);
            each_value(at, h, p.operand[PRODUCT_BIAS].col,
                       [&](int i, int64_t offset) { sums[i] += row[offset]; });
        }
    }

    DEVICE void scale(const fragment_bits &sums, uint2 scales, uint2 biases, fragment &v) const {
        float factors[2] = {row_factor(p, at.batch, own_row(at, 0)),
                            row_factor(p, at.batch, own_row(at, 1))};
        UNROLLED_FOR (i, FRAGMENT_VALUES)
            v[i] =
                __fmul_rn(std::is_same_v<S, int> ? (float)(int)sums[i] : __uint_as_float(sums[i]),
                          factors[i / 2 % 2]);
        apply_stages(p, single, v, [&](int stage, fragment &other) {
            int which = operand_of_stage(stage);
            if (__builtin_expect(which != stage, true)) {
                float2 own = convert_columns(p.epilogue.dtype[which],
                                             which == PRODUCT_SCALE ? scales : biases);
                spread_columns(own.x, own.y, [&](int i, float value) { other[i] = value; });
            } else {
                fragment_bits bits;
                read_bits(p, which, at, bits);
                decode_bits(p.epilogue.dtype[which], bits, other);
            }
        });
    }

    /* value(i) is the bits of one. */
    template <typename B, typename F>
    DEVICE void store_singly(F value) const {
        const gpu_matrix &y = p.operand[PRODUCT_Y];
        UNROLLED_FOR (h, 2) {
            B *row = (B *)y.data + at.split * p.split_stride +
                     p.offset_of(PRODUCT_Y, at.batch, own_row(at, h), 0);
            if (lane_index() / 4 + 8 * h < at.rows)
                each_value(at, h, y.col, [&](int i, int64_t offset) { row[offset] = (B)value(i); });
        }
    }

    DEVICE void store_bytes(const uint32_t (&words)[8], char *buffer) const {
        __syncwarp();
        stage_bytes(words, buffer);
        __syncwarp();
        store_staged_bytes(at, buffer, [&](int h) {
            return (char *)p.operand[PRODUCT_Y].data +
                   p.offset_of(PRODUCT_Y, at.batch, own_row(at, h), 0);
        });
    }

    template <typename Writer>
    DEVICE void store_narrow(const fragment &v, Writer &writer) const {
        const gpu_matrix &y = p.operand[PRODUCT_Y];
        ops_dtype dtype = p.epilogue.dtype[PRODUCT_Y];
        if (bytes_of_type(dtype) == 1) {
            uint32_t words[FRAGMENT_VALUES / 4];
            requantize<S>(dtype, single, v, words);
            if (p.stores_chunks)
                return store_bytes(words, writer.buffer);
            return store_singly<uint8_t>([&](int i) { return words[i / 4] >> i % 4 * 8; });
        }
        packed_fragment words;
        dtype == OPS_F16 ? pack_fragment<half>(v, words) : pack_fragment<bfloat>(v, words);
        if (y.col == 1 && !y.by_pixel)
            return writer.write(p, at, p.batch_offset(PRODUCT_Y, at.batch), words);
        store_singly<uint16_t>([&](int i) { return words[i / 2] >> i % 2 * 16; });
    }

    template <typename Writer>
    DEVICE void finish(fragment_bits &sums, uint2 scales, uint2 biases, Writer &writer) const {
        ops_dtype dtype = p.epilogue.dtype[PRODUCT_Y];
        fragment v;
        if constexpr (std::is_same_v<S, int>) {
            subtract_zero_points(sums);
            if (p.epilogue.dtype[PRODUCT_BIAS] == OPS_S32)
                add_integer_bias(sums, biases);
        }
        if (dtype == OPS_S32)
            UNROLLED_FOR (i, FRAGMENT_VALUES)
                v[i] = __uint_as_float(sums[i]);
        else
            scale(sums, scales, biases, v);
        if (bytes_of_type(dtype) < 4)
            store_narrow(v, writer);
        else if (p.stores_chunks && !p.operand[PRODUCT_Y].by_pixel)
            writer.write(p, at, p.batch_offset(PRODUCT_Y, at.batch), v);
        else
            store_singly<uint32_t>([&](int i) { return __float_as_uint(v[i]); });
    }
};

/* Like finish_tile(). */
template <typename S, int VALUES, int ACROSS, typename Locate, typename Writer>
DEVICE void finish_quantized_tile(const device_product &p, const S (&sums)[VALUES],
                                  const column_terms<ACROSS> &terms, Writer &writer,
                                  Locate locate) {
    single_operands single(p);
#pragma unroll 1
    for (int f = 0; f < VALUES / FRAGMENT_VALUES; f++) {
        place at = locate(f);
        if (at.rows <= 0 || at.cols <= 0)
            continue;
        fragment_bits bits;
        UNROLLED_FOR (own, VALUES / FRAGMENT_VALUES)
            if (own == f)
                UNROLLED_FOR (i, FRAGMENT_VALUES)
                    asm volatile("mov.b32 %0, %1;"
                                 : "=r"(bits[i])
                                 : "r"(sum_bits(sums[own * FRAGMENT_VALUES + i])));
        quantized_fragment<S>{p, single, at}.finish(bits, pick_columns(terms.scales, f),
                                                    pick_columns(terms.biases, f), writer);
    }
}

#endif
