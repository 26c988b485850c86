/* The end of a tile. A kernel has few warps, so an epilogue takes as long as its chain of
 * instructions, branches above all. The usual epilogues are therefore straight-line code here; the
 * rest take the general one in fragment.cuh, which gives the same bits. */
#ifndef OPS_GEMM_CUDA_ENDING_CUH
#define OPS_GEMM_CUDA_ENDING_CUH

#include "gemm/cuda/quantized_ending.cuh"

/* Stores packed fragments through a warp's own FRAGMENT_BYTES of shared memory. */
struct row_writer {
    char *buffer;

    DEVICE void write(const device_product &p, const place &at, int64_t start,
                      const packed_fragment &words) {
        int64_t stride = p.operand[PRODUCT_Y].row;
        __syncwarp();
        stage_fragment(words, buffer);
        __syncwarp();
        store_staged_rows(p, at, buffer, start + at.row * stride,
                          [&](int row) { return row * stride; });
    }

    /* Four lanes fill a sector, so elements of 32 bits need no shared memory. */
    DEVICE void write(const device_product &p, const place &at, int64_t start, const fragment &v) {
        const gpu_matrix &y = p.operand[PRODUCT_Y];
        int row = lane_index() / 4, col = lane_index() % 4 * 2;
        float *to = (float *)y.data + start + at.split * p.split_stride + (at.row + row) * y.row +
                    at.col + col;
        UNROLLED_FOR (h, 2)
            UNROLLED_FOR (j, 8)
                if (row + 8 * h < at.rows && col + 8 * j < at.cols)
                    *(float2 *)(to + 8 * h * y.row + 8 * j) = {v[4 * j + 2 * h],
                                                               v[4 * j + 2 * h + 1]};
    }
};

/* Finishes the fragments in a warp's sums, which has ACROSS of them in each strip of 16 rows.
 * locate(f) is the place of one, and may be empty. */
template <typename T, int COUNT, int ACROSS, typename Locate, typename Writer>
struct tile_ending {
    const device_product &p;
    const float (&sums)[COUNT * FRAGMENT_VALUES];
    const uint2 (&biases)[ACROSS];
    Locate locate;
    Writer &writer;

    DEVICE float2 bias_of(int f) const {
        return convert_columns(p.epilogue.dtype[PRODUCT_BIAS], pick_columns(biases, f));
    }

    /* v = with(v, the residual) */
    template <typename Y, typename F>
    DEVICE void merge_residual(const place &at, fragment &v, F with) const {
        const gpu_matrix &residual = p.operand[PRODUCT_RESIDUAL];
        int col = lane_index() % 4 * 2;
        const Y *first =
            (const Y *)residual.data + p.batch_offset(PRODUCT_RESIDUAL, at.batch) + at.col + col;
        UNROLLED_FOR (h, 2) {
            const Y *from =
                first + (at.row + min(lane_index() / 4 + 8 * h, at.rows - 1)) * residual.row;
            UNROLLED_FOR (j, 8) {
                float pair[2];
                load_floats(from + (8 * j < at.cols ? 8 * j : 0), pair);
                UNROLLED_FOR (i, 2)
                    v[4 * j + 2 * h + i] = with(v[4 * j + 2 * h + i], pair[i]);
            }
        }
    }

    template <typename Y>
    DEVICE void add_terms(int f, const place &at, fragment &v, bool with_residual = true) const {
        if (p.column_bias)
            add_column_bias(v, bias_of(f));
        if (__builtin_expect(with_residual && p.operand[PRODUCT_RESIDUAL].data, false))
            merge_residual<Y>(at, v, [](float a, float b) { return __fadd_rn(a, b); });
    }

    template <typename Y, typename F>
    DEVICE void each_fragment_unrolled(F finish) const {
        UNROLLED_FOR (f, COUNT) {
            place at = locate(f);
            if (at.rows > 0 && at.cols > 0) {
                fragment v;
                UNROLLED_FOR (i, FRAGMENT_VALUES)
                    v[i] = sums[f * FRAGMENT_VALUES + i];
                add_terms<Y>(f, at, v);
                finish(at, v);
            }
        }
    }

    template <typename F>
    DEVICE void each_fragment_rolled(F finish) const {
#pragma unroll 1
        for (int f = 0; f < COUNT; f++) {
            place at = locate(f);
            if (at.rows > 0 && at.cols > 0) {
                fragment v;
                pick_fragment(sums, f, p.epilogue.alpha, v);
                finish(f, at, v);
            }
        }
    }

    DEVICE void clamped(int64_t start) const {
        const activation &act = p.epilogue.act;
        uint32_t low = pack_pair<T>(act.low, act.low), high = pack_pair<T>(act.high, act.high);
        each_fragment_unrolled<T>([&](const place &at, fragment &v) {
            packed_fragment words;
            pack_fragment<T>(v, words);
            UNROLLED_FOR (i, FRAGMENT_VALUES / 2)
                words[i] = clamp_pair<T>(words[i], low, high);
            writer.write(p, at, start, words);
        });
    }

    DEVICE void activated(int64_t start) const {
        const int mode = p.epilogue.residual_mode;
        each_fragment_rolled([&](int f, const place &at, fragment &v) {
            packed_fragment words;
            add_terms<T>(f, at, v, mode == OPS_RESIDUAL_ADD);
            activate_sums(p.epilogue.act, v);
            if (__builtin_expect(mode != OPS_RESIDUAL_ADD, false))
                merge_residual<T>(at, v, [&](float a, float b) {
                    return mode == OPS_RESIDUAL_MUL_AFTER ? __fmul_rn(a, b) : __fadd_rn(a, b);
                });
            pack_fragment<T>(v, words);
            writer.write(p, at, start, words);
        });
    }

    DEVICE void in_f32(int64_t start) const {
        const activation &act = p.epilogue.act;
        each_fragment_unrolled<float>([&](const place &at, fragment &v) {
            if (act.kind != OPS_ACT_NONE)
                UNROLLED_FOR (i, FRAGMENT_VALUES)
                    v[i] = clamp_keeping_nan(v[i], act.low, act.high);
            writer.write(p, at, start, v);
        });
    }

    /* Eight lanes fill a sector. */
    DEVICE void transposed(int64_t start) const {
        const gpu_matrix &y = p.operand[PRODUCT_Y], &bias = p.operand[PRODUCT_BIAS];
        const activation &act = p.epilogue.act;
        each_fragment_rolled([&](int, const place &at, fragment &v) {
            UNROLLED_FOR (h, 2) {
                int row = lane_index() / 4 + 8 * h;
                if (row >= at.rows)
                    continue;
                float term = bias.data
                                 ? load_float(p.epilogue.dtype[PRODUCT_BIAS], bias.data,
                                              p.offset_of(PRODUCT_BIAS, at.batch, at.row + row, 0))
                                 : -0.0F;
                float *to = (float *)y.data + start + at.split * p.split_stride + at.row + row;
                each_value(at, h, y.col, [&](int i, int64_t offset) {
                    to[offset] = clamp_keeping_nan(__fadd_rn(v[i], term), act.low, act.high);
                });
            }
        });
    }

    DEVICE void general() const {
        each_fragment_rolled([&](int f, const place &at, fragment &v) {
            apply_epilogue<T>(p, at, bias_of(f), v);
            store_fragment<T>(p, at, v, writer.buffer);
        });
    }

    DEVICE void simple() const {
        int64_t start = p.batch_offset(PRODUCT_Y, locate(0).batch);
        if constexpr (sizeof(T) == 4)
            p.ending == ENDING_F32 ? in_f32(start) : transposed(start);
        else if (p.ending == ENDING_CLAMPED)
            clamped(start);
        else if (p.ending == ENDING_F32)
            in_f32(start);
        else
            activated(start);
    }
};

/* GENERAL says whether p.ending is ENDING_GENERAL. A kernel with a loop over tiles has a copy of
 * that loop for each answer, or the general epilogue's registers would crowd both. */
template <typename T, bool GENERAL, int VALUES, int ACROSS, typename Locate, typename Writer>
DEVICE void finish_tile(const device_product &p, const sum_type<T> (&sums)[VALUES],
                        const column_terms<ACROSS> &terms, Writer &writer, Locate locate) {
    if constexpr (sizeof(T) == 1) {
        finish_quantized_tile(p, sums, terms, writer, locate);
    } else {
        tile_ending<T, VALUES / FRAGMENT_VALUES, ACROSS, Locate, Writer> ending = {
            p, sums, terms.biases, locate, writer};
        if constexpr (GENERAL)
            ending.general();
        else
            ending.simple();
    }
}

#endif
