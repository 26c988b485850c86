/* The epilogue of every tiled kernel. It works on fragments: 16 rows by 64 columns of y that one
 * warp holds as eight of mma()'s results side by side.
 *
 *     value 4 j + 2 h + i of lane l is at row l / 4 + 8 h, column 8 j + 2 (l % 4) + i
 *
 * A 16-bit fragment passes through a swizzled() buffer in shared memory, so that whole rows of 128
 * bytes reach device memory. */
#ifndef OPS_GEMM_CUDA_FRAGMENT_CUH
#define OPS_GEMM_CUDA_FRAGMENT_CUH

#include "cuda/mma.cuh"
#include "gemm/cuda/product.cuh"

constexpr int FRAGMENT_ROWS = 16, FRAGMENT_COLS = 64, FRAGMENT_VALUES = 32;
constexpr int FRAGMENT_BYTES = FRAGMENT_ROWS * FRAGMENT_COLS * 2;

using fragment = float[FRAGMENT_VALUES];

template <typename T>
constexpr ops_dtype DTYPE_OF = std::is_same_v<T, half>     ? OPS_F16
                               : std::is_same_v<T, bfloat> ? OPS_BF16
                                                           : OPS_F32;

/* Where a fragment lies. Only `rows` by `cols` of it are inside y, and neither is 0. */
struct place {
    int64_t split, batch, row, col;
    int rows, cols;
};

DEVICE int lane_index() {
    return threadIdx.x % WARP;
}

DEVICE int part_inside(int64_t first, int64_t end, int size) {
    return (int)min(end - first, (int64_t)size);
}

/* Columns 2 l and 2 l + 1 of a column_bias, in lane l. It is loaded long before it is needed. */
DEVICE float2 load_column_bias(const device_product &p, int64_t batch, int64_t first_col) {
    if (!p.column_bias)
        return {0, 0};
    const gpu_matrix &bias = p.operand[PRODUCT_BIAS];
    ops_dtype dtype = p.epilogue.dtype[PRODUCT_BIAS];
    int64_t start = p.batch_offset(PRODUCT_BIAS, batch), col = first_col + 2 * lane_index();
    return {load_float(dtype, bias.data, start + min(col, p.n - 1) * bias.col),
            load_float(dtype, bias.data, start + min(col + 1, p.n - 1) * bias.col)};
}

/* Calls `visit` with the index and the offset from the row's start of each value of row half `h`
 * that is inside y. */
template <typename F>
DEVICE void each_value(const place &at, int h, int64_t stride, F visit) {
    int col = lane_index() % 4 * 2;
    int64_t offset = (at.col + col) * stride;
    UNROLLED_FOR (j, 8) {
        UNROLLED_FOR (i, 2)
            if (8 * j + i < at.cols - col)
                visit(4 * j + 2 * h + i, offset + i * stride);
        offset += 8 * stride;
    }
}

/* Calls `use` with the index and the value of each element of an operand's fragment. */
template <typename T, typename F>
DEVICE void read_fragment(const device_product &p, int which, const place &at, F use) {
    const gpu_matrix &a = p.operand[which];
    ops_dtype dtype = p.epilogue.dtype[which];
    int64_t start = p.batch_offset(which, at.batch), rows[2];
    UNROLLED_FOR (h, 2)
        rows[h] = start + p.row_offset(which, at.row + min(lane_index() / 4 + 8 * h, at.rows - 1));
    if (dtype == DTYPE_OF<T> && p.aligned_rows[which] && at.cols == FRAGMENT_COLS) {
        UNROLLED_FOR (i, FRAGMENT_VALUES / 2) {
            float pair[2];
            load_floats((const T *)a.data + rows[i % 2] + at.col + lane_index() % 4 * 2 + i / 2 * 8,
                        pair);
            use(2 * i, pair[0]), use(2 * i + 1, pair[1]);
        }
    } else {
        UNROLLED_FOR (h, 2)
            each_value(at, h, a.col, [&](int i, int64_t offset) {
                use(i, load_float(dtype, a.data, rows[h] + offset));
            });
    }
}

/* The roundings are explicit, so that every path through here gives the same bits. */
DEVICE void add_column_bias(fragment &v, float2 bias) {
    UNROLLED_FOR (j, 8) {
        int owner = 4 * j + lane_index() % 4;
        float pair[2] = {__shfl_sync(WHOLE_WARP, bias.x, owner),
                         __shfl_sync(WHOLE_WARP, bias.y, owner)};
        UNROLLED_FOR (i, 4)
            v[4 * j + i] = __fadd_rn(v[4 * j + i], pair[i % 2]);
    }
}

/* Applies one tensor of the epilogue: v * tensor, or v + factor * tensor. */
template <typename T>
DEVICE void apply_operand(const device_product &p, int which, const place &at, fragment &v) {
    bool multiplies =
        which == PRODUCT_SCALE ||
        (which == PRODUCT_RESIDUAL && p.epilogue.residual_mode == OPS_RESIDUAL_MUL_AFTER);
    float factor = which == PRODUCT_Y ? p.epilogue.beta : 1;
    read_fragment<T>(p, which, at, [&](int i, float other) {
        v[i] = multiplies ? __fmul_rn(v[i], other) : fmaf(factor, other, v[i]);
    });
}

/* `v` is alpha times the sums. A loop over the stages keeps one copy of each in the kernel. */
template <typename T>
DEVICE void apply_epilogue(const device_product &p, const place &at, float2 bias, fragment &v) {
#pragma unroll 1
    for (uint32_t stages = p.stages; stages; stages >>= STAGE_BITS) {
        int stage = stages % (1 << STAGE_BITS);
        if (stage == STAGE_COLUMN_BIAS)
            add_column_bias(v, bias);
        else if (stage == STAGE_ACTIVATION)
            activate(p.epilogue.act, v);
        else
            apply_operand<T>(p, stage, at, v);
    }
}

/* Whether fragments of y pass through shared memory. */
template <typename T>
HOST_DEVICE bool is_staged(const device_product &p) {
    return sizeof(T) == 2 && p.epilogue.dtype[PRODUCT_Y] == DTYPE_OF<T> &&
           p.operand[PRODUCT_Y].col == 1;
}

template <typename T>
DEVICE void stage_fragment(const fragment &v, char *buffer) {
    if constexpr (sizeof(T) == 2) {
        int lane = lane_index();
        UNROLLED_FOR (j, 4) {
            uint32_t words[4];
            UNROLLED_FOR (i, 4)
                words[i] = pack_pair<T>(v[8 * j + 2 * i], v[8 * j + 2 * i + 1]);
#if __CUDA_ARCH__ >= 900
            store_matrices(shared_address(buffer) + swizzled(lane % 16, 2 * j + lane / 16), words);
#else
            UNROLLED_FOR (i, 4)
                ((uint32_t *)(buffer + swizzled(lane / 4 + i % 2 * 8, 2 * j + i / 2)))[lane % 4] =
                    words[i];
#endif
        }
    }
}

DEVICE void store_staged_rows(const device_product &p, const place &at, const char *buffer) {
    int lane = lane_index();
    uint16_t *y =
        (uint16_t *)p.operand[PRODUCT_Y].data + p.batch_offset(PRODUCT_Y, at.batch) + at.col;
    int64_t own_row = p.row_offset(PRODUCT_Y, at.row + lane % FRAGMENT_ROWS);
    if (p.aligned_rows[PRODUCT_Y] && at.cols % 8 == 0) {
        UNROLLED_FOR (i, 4) {
            int row = 4 * i + lane / 8, chunk = lane % 8;
            uint16_t *to = y + __shfl_sync(WHOLE_WARP, own_row, row) + 8 * chunk;
            if (row < at.rows && 8 * chunk < at.cols)
                *(uint4 *)to = *(const uint4 *)(buffer + swizzled(row, chunk));
        }
        return;
    }
#pragma unroll 8
    for (int row = 0; row < FRAGMENT_ROWS; row++) {
        uint16_t *to = y + __shfl_sync(WHOLE_WARP, own_row, row);
        UNROLLED_FOR (half_row, 2) {
            int col = WARP * half_row + lane;
            uint16_t value = ((const uint16_t *)(buffer + swizzled(row, col / 8)))[col % 8];
            if (row < at.rows && col < at.cols)
                to[col] = value;
        }
    }
}

DEVICE void store_from_registers(const device_product &p, const place &at, const fragment &v) {
    const gpu_matrix &y = p.operand[PRODUCT_Y];
    ops_dtype dtype = p.epilogue.dtype[PRODUCT_Y];
    int64_t start = p.batch_offset(PRODUCT_Y, at.batch) + at.split * p.split_stride;
    UNROLLED_FOR (h, 2) {
        int row = lane_index() / 4 + 8 * h;
        if (row >= at.rows)
            continue;
        int64_t first = start + p.row_offset(PRODUCT_Y, at.row + row);
        if (dtype == OPS_F32 && p.aligned_rows[PRODUCT_Y] && at.cols == FRAGMENT_COLS) {
            float2 *to = (float2 *)((float *)y.data + first + at.col) + lane_index() % 4;
            UNROLLED_FOR (j, 8)
                to[4 * j] = {v[4 * j + 2 * h], v[4 * j + 2 * h + 1]};
        } else {
            each_value(at, h, y.col, [&](int i, int64_t offset) {
                store_float(dtype, y.data, first + offset, v[i]);
            });
        }
    }
}

/* `buffer` is this warp's own FRAGMENT_BYTES. */
template <typename T>
DEVICE void store_fragment(const device_product &p, const place &at, const fragment &v,
                           char *buffer) {
    if (is_staged<T>(p)) {
        __syncwarp();
        stage_fragment<T>(v, buffer);
        __syncwarp();
        store_staged_rows(p, at, buffer);
    } else {
        store_from_registers(p, at, v);
    }
}

/* Takes fragment `index` of a warp's sums, times alpha. Registers have no run-time index, so this
 * is what lets one copy of the epilogue serve them all. */
template <int COUNT>
DEVICE void pick_fragment(const float (&sums)[COUNT], int index, float alpha, fragment &v) {
    UNROLLED_FOR (f, COUNT / FRAGMENT_VALUES)
        if (f == index)
            UNROLLED_FOR (i, FRAGMENT_VALUES)
                asm volatile("mul.rn.f32 %0, %1, %2;"
                             : "=f"(v[i])
                             : "f"(sums[f * FRAGMENT_VALUES + i]), "f"(alpha));
}

#endif
