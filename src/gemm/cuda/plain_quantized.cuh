/* The plain ending of an int8 or FP8 tile: terms for whole rows or columns, a clamp, and aligned
 * rows of y. Each step takes all of a warp's sums, so it costs one branch for the tile. The bits
 * are those of quantized_ending.cuh. */
#ifndef OPS_GEMM_CUDA_PLAIN_QUANTIZED_CUH
#define OPS_GEMM_CUDA_PLAIN_QUANTIZED_CUH

#include "gemm/cuda/quantized_ending.cuh"

template <typename S, int STRIPS, int ACROSS, typename Locate>
struct plain_quantized_ending {
    static constexpr int COUNT = STRIPS * ACROSS;
    using values = fragment[COUNT]; /* the bits of integers, until to_floats() */

    const device_product &p;
    const single_operands &single;
    const column_terms<ACROSS> &terms;
    Locate locate;

    /* v = f(v, the term of its column), where pair(i) is this lane's two of a fragment. */
    template <typename Pair, typename F>
    DEVICE static void by_columns(values &v, Pair pair, F f) {
        UNROLLED_FOR (across, ACROSS) {
            auto own = pair(across);
            spread_columns(own.x, own.y, [&](int i, auto term) {
                UNROLLED_FOR (strip, STRIPS)
                    v[strip * ACROSS + across][i] = f(v[strip * ACROSS + across][i], term);
            });
        }
    }

    DEVICE static float add_bits(float sum, uint32_t term) {
        return __uint_as_float(__float_as_uint(sum) + term);
    }

    DEVICE void subtract_x_zero_point(values &v) const {
        UNROLLED_FOR (r, 2 * STRIPS) {
            place at = locate(r / 2 * ACROSS);
            int64_t row = min(at.row + lane_index() / 4 + r % 2 * 8, p.m - 1);
            uint32_t factor = -zero_point(p, PRODUCT_X_ZERO, at.batch, row, 0);
            const uint32_t *line = w_sums_of_row(p, at.batch, row) + lane_index() % 4 * 2;
            UNROLLED_FOR (across, ACROSS) {
                int col =
                    min((int)at.col + across * FRAGMENT_COLS, (int)p.sums.line - FRAGMENT_COLS);
                UNROLLED_FOR (j, 8) {
                    uint2 sums = *(const uint2 *)(line + col + 8 * j);
                    float *pair = v[r / 2 * ACROSS + across] + 4 * j + r % 2 * 2;
                    pair[0] = add_bits(pair[0], factor * sums.x),
                    pair[1] = add_bits(pair[1], factor * sums.y);
                }
            }
        }
    }

    DEVICE void to_floats(values &v) const {
        const ops_dtype *types = p.epilogue.dtype;
        float own = p.epilogue.alpha;
        if (types[PRODUCT_X_SCALE])
            own *= convert_columns(types[PRODUCT_X_SCALE], {terms.x_scale, 0}).x;
        UNROLLED_FOR (r, 2 * STRIPS) {
            float factor = __shfl_sync(WHOLE_WARP, own, lane_index() / 4 + 8 * r);
            UNROLLED_FOR (i, ACROSS * 16) {
                float &sum = v[r / 2 * ACROSS + i / 16][i % 16 / 2 * 4 + r % 2 * 2 + i % 2];
                sum = __fmul_rn(std::is_same_v<S, int> ? (float)__float_as_int(sum) : sum, factor);
            }
        }
        if (p.column_scale)
            by_columns(
                v, [&](int i) { return convert_columns(types[PRODUCT_SCALE], terms.scales[i]); },
                [](float sum, float scale) { return __fmul_rn(sum, scale); });
        if (p.column_bias && types[PRODUCT_BIAS] != OPS_S32)
            by_columns(
                v, [&](int i) { return convert_columns(types[PRODUCT_BIAS], terms.biases[i]); },
                [](float sum, float bias) { return __fadd_rn(sum, bias); });
        const activation &act = p.epilogue.act;
        if (act.kind != OPS_ACT_NONE)
            UNROLLED_FOR (f, COUNT)
                UNROLLED_FOR (i, FRAGMENT_VALUES)
                    v[f][i] = clamp_keeping_nan(v[f][i], act.low, act.high);
    }

    DEVICE void store_bytes(const values &v, int64_t start, char *buffer) const {
        const gpu_matrix &y = p.operand[PRODUCT_Y];
        uint32_t words[COUNT * FRAGMENT_VALUES / 4];
        requantize<S>(p.epilogue.dtype[PRODUCT_Y], single,
                      (const float(&)[COUNT * FRAGMENT_VALUES]) v, words);
        __syncwarp();
        UNROLLED_FOR (f, COUNT)
            stage_bytes(*(const uint32_t(*)[8])(words + 8 * f), buffer + f * BYTE_FRAGMENT_BYTES);
        __syncwarp();
        UNROLLED_FOR (f, COUNT) {
            place at = locate(f);
            store_staged_bytes(at, buffer + f * BYTE_FRAGMENT_BYTES, [&](int h) {
                return (char *)y.data + start + (at.row + lane_index() / 4 + 8 * h) * y.row;
            });
        }
    }

    /* All but requantizing. A y of s32 stays in the bits of integers. */
    DEVICE void complete(const S (&sums)[COUNT * FRAGMENT_VALUES], values &v) const {
        UNROLLED_FOR (i, COUNT * FRAGMENT_VALUES)
            v[i / FRAGMENT_VALUES][i % FRAGMENT_VALUES] = __uint_as_float(sum_bits(sums[i]));
        if constexpr (std::is_same_v<S, int>) {
            if (p.epilogue.dtype[PRODUCT_BIAS] == OPS_S32)
                by_columns(
                    v, [&](int i) { return terms.biases[i]; },
                    [](float sum, uint32_t bias) { return add_bits(sum, bias); });
            if (p.sums.of_w)
                subtract_x_zero_point(v);
        }
        if (p.epilogue.dtype[PRODUCT_Y] != OPS_S32)
            to_floats(v);
    }
};

#endif
