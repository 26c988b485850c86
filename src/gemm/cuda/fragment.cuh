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
using packed_fragment = uint32_t[FRAGMENT_VALUES / 2];

template <typename T>
constexpr ops_dtype DTYPE_OF = std::is_same_v<T, half>     ? OPS_F16
                               : std::is_same_v<T, bfloat> ? OPS_BF16
                                                           : OPS_F32;

/* Where a fragment lies. Only `rows` by `cols` of it are inside y. */
struct place {
    int64_t split, batch, row, col;
    int rows, cols;
};

DEVICE int signs_of(const device_product &p) {
    const ops_dtype *types = p.epilogue.dtype;
    return (types[PRODUCT_X] == OPS_S8 ? A_SIGNED : 0) |
           (types[PRODUCT_W] == OPS_S8 ? B_SIGNED : 0);
}

DEVICE int lane_index() {
    return threadIdx.x % WARP;
}

DEVICE int part_inside(int64_t first, int64_t end, int size) {
    return (int)min(end - first, (int64_t)size);
}

/* The operands of the epilogue that all rows share, for ACROSS fragments side by side. Lane l has
 * the bits of columns 2 l and 2 l + 1 of each. Nothing waits for them until convert_columns(), so
 * their latency hides behind the sums. */
template <int ACROSS>
struct column_terms {
    uint2 biases[ACROSS] = {}, scales[ACROSS] = {};
    uint32_t x_scale = 0; /* of one row for each lane */

    template <typename T>
    DEVICE void load(const device_product &p, int64_t batch, int64_t first_col) {
        if (p.column_bias)
            load(p, PRODUCT_BIAS, batch, first_col, biases);
        if (sizeof(T) == 1 && p.column_scale)
            load(p, PRODUCT_SCALE, batch, first_col, scales);
    }

    DEVICE static void load(const device_product &p, int which, int64_t batch, int64_t first_col,
                            uint2 (&bits)[ACROSS]) {
        const gpu_matrix &a = p.operand[which];
        int bytes = bytes_of_type(p.epilogue.dtype[which]);
        int64_t col = first_col + 2 * lane_index(), stride = a.col * bytes;
        const char *from =
            (const char *)a.data + p.batch_offset(which, batch) * bytes + col * stride;
        int inside = part_inside(col, p.n, ACROSS * FRAGMENT_COLS);
        UNROLLED_FOR (i, 2 * ACROSS) {
            int at = i / 2 * FRAGMENT_COLS + i % 2;
            start_load(i % 2 ? bits[i / 2].y : bits[i / 2].x, from + at * stride,
                       at < inside ? bytes : 0);
        }
    }

    DEVICE void load_x_scale(const device_product &p, int64_t batch, int64_t row) {
        const gpu_matrix &a = p.operand[PRODUCT_X_SCALE];
        int bytes = bytes_of_type(p.epilogue.dtype[PRODUCT_X_SCALE]);
        if (a.data)
            start_load(x_scale,
                       (const char *)a.data +
                           (p.batch_offset(PRODUCT_X_SCALE, batch) + row * a.row) * bytes,
                       row < p.m ? bytes : 0);
    }

    DEVICE static void start_load(uint32_t &word, const char *from, int bytes) {
        asm volatile(
            "{ .reg .pred wide, narrow; setp.eq.s32 wide, %2, 4; setp.eq.s32 narrow, %2, 2;\n"
            "@wide ld.global.b32 %0, [%1]; @narrow ld.global.u16 %0, [%1]; }"
            : "+r"(word)
            : "l"(from), "r"(bytes)
            : "memory");
    }
};

/* Those of fragment `f` of a warp. */
template <int ACROSS>
DEVICE uint2 pick_columns(const uint2 (&all)[ACROSS], int f) {
    uint2 bits = all[0];
    UNROLLED_FOR (i, ACROSS)
        bits = i == f % ACROSS ? all[i] : bits;
    return bits;
}

DEVICE float2 convert_columns(ops_dtype dtype, uint2 bits) {
    int shift = dtype == OPS_BF16 ? 16 : 0;
    float2 halves = unpack_pair<half>(bits.x | bits.y << 16);
    return dtype == OPS_F16
               ? halves
               : float2{__uint_as_float(bits.x << shift), __uint_as_float(bits.y << shift)};
}

/* Given the terms of columns 2 l and 2 l + 1 in lane l, calls `use` with the index of each value of
 * a fragment and the term of its column. */
template <typename V, typename F>
DEVICE void spread_columns(V even, V odd, F use) {
    UNROLLED_FOR (j, 8) {
        int owner = 4 * j + lane_index() % 4;
        V pair[2] = {__shfl_sync(WHOLE_WARP, even, owner), __shfl_sync(WHOLE_WARP, odd, owner)};
        UNROLLED_FOR (i, 4)
            use(4 * j + i, pair[i % 2]);
    }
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
    } else if (a.col == 0) {
        const float terms[] = {load_float(dtype, a.data, rows[0]),
                               load_float(dtype, a.data, rows[1])};
        UNROLLED_FOR (i, FRAGMENT_VALUES)
            use(i, terms[i / 2 % 2]);
    } else {
        UNROLLED_FOR (h, 2)
            each_value(at, h, a.col, [&](int i, int64_t offset) {
                use(i, load_float(dtype, a.data, rows[h] + offset));
            });
    }
}

/* The roundings are explicit, so that every path through here gives the same bits. */
DEVICE void add_column_bias(fragment &v, float2 bias) {
    spread_columns(bias.x, bias.y, [&](int i, float term) { v[i] = __fadd_rn(v[i], term); });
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
            activate_sums(p.epilogue.act, v);
        else
            apply_operand<T>(p, stage, at, v);
    }
}

template <typename T>
DEVICE void pack_fragment(const fragment &v, packed_fragment &words) {
    UNROLLED_FOR (i, FRAGMENT_VALUES / 2)
        words[i] = pack_pair<T>(v[2 * i], v[2 * i + 1]);
}

DEVICE void stage_fragment(const packed_fragment &words, char *buffer) {
    int lane = lane_index();
    UNROLLED_FOR (j, 4) {
#if __CUDA_ARCH__ >= 900
        store_matrices(shared_address(buffer) + swizzled(lane % 16, 2 * j + lane / 16),
                       {words[4 * j], words[4 * j + 1], words[4 * j + 2], words[4 * j + 3]});
#else
        UNROLLED_FOR (i, 4)
            ((uint32_t *)(buffer + swizzled(lane / 4 + i % 2 * 8, 2 * j + i / 2)))[lane % 4] =
                words[4 * j + i];
#endif
    }
}

/* Row r of the fragment starts at `start` + row_offset(r) + at.col in y. */
template <typename F>
DEVICE void store_staged_rows(const device_product &p, const place &at, const char *buffer,
                              int64_t start, F row_offset) {
    int lane = lane_index();
    uint16_t *y = (uint16_t *)p.operand[PRODUCT_Y].data + start + at.col;
    if (__builtin_expect(p.stores_chunks, true)) {
        uint4 chunks[4];
        UNROLLED_FOR (i, 4)
            chunks[i] = *(const uint4 *)(buffer + swizzled(4 * i + lane / 8, lane % 8));
        UNROLLED_FOR (i, 4) {
            int row = 4 * i + lane / 8, col = lane % 8 * 8;
            uint16_t *to = y + row_offset(row) + col;
            if (row < at.rows && col < at.cols)
                *(uint4 *)to = chunks[i];
        }
        return;
    }
#pragma unroll 1
    for (int first = 0; first < at.rows; first += 4) {
        uint16_t values[8];
        UNROLLED_FOR (i, 8)
            values[i] = ((const uint16_t *)(buffer + swizzled(first + i / 2,
                                                              i % 2 * 4 + lane / 8)))[lane % 8];
        UNROLLED_FOR (i, 8) {
            int row = first + i / 2, col = i % 2 * WARP + lane;
            uint16_t *to = y + row_offset(row) + col;
            if (row < at.rows && col < at.cols)
                *to = values[i];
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
    if constexpr (sizeof(T) == 2) {
        if (p.epilogue.dtype[PRODUCT_Y] == DTYPE_OF<T> && p.operand[PRODUCT_Y].col == 1) {
            packed_fragment words;
            pack_fragment<T>(v, words);
            __syncwarp();
            stage_fragment(words, buffer);
            __syncwarp();
            int64_t own = p.row_offset(PRODUCT_Y, at.row + lane_index() % FRAGMENT_ROWS);
            store_staged_rows(p, at, buffer, p.batch_offset(PRODUCT_Y, at.batch),
                              [&](int row) { return __shfl_sync(WHOLE_WARP, own, row); });
            return;
        }
    }
    store_from_registers(p, at, v);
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
