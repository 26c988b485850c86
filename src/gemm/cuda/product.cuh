/* A gpu_product as kernels take it, and finding its elements. */
#ifndef OPS_GEMM_CUDA_PRODUCT_CUH
#define OPS_GEMM_CUDA_PRODUCT_CUH

#include "cuda/epilogue.cuh"

extern "C" {
#include "gemm/cuda/engine.h"
}

/* Like divisor, for numbers below 2^63. */
struct wide_divisor {
    uint64_t value, multiplier;
    int shift;

    wide_divisor() = default;
    wide_divisor(int64_t by) : value(max64(by, 1)), shift(0) {
        while ((uint64_t)1 << shift < value)
            shift++;
        unsigned __int128 excess = ((uint64_t)1 << shift) - value;
        multiplier = (uint64_t)((excess << 64) / value + 1);
    }
    DEVICE int64_t peel(int64_t &n) const {
        int64_t whole = n;
        n = (__umul64hi(n, multiplier) + n) >> shift;
        return whole - n * value;
    }
};

DEVICE int bytes_of_type(ops_dtype dtype) {
    return dtype == OPS_F32 || dtype == OPS_S32 ? 4 : dtype == OPS_F16 || dtype == OPS_BF16 ? 2 : 1;
}

/* The stages of an epilogue: these, and the operands from PRODUCT_SCALE on. */
enum { STAGE_COLUMN_SCALE = PRODUCT_OPERANDS, STAGE_COLUMN_BIAS, STAGE_ACTIVATION, STAGE_BITS = 4 };

DEVICE int operand_of_stage(int stage) {
    static_assert(STAGE_COLUMN_BIAS - STAGE_COLUMN_SCALE == PRODUCT_BIAS - PRODUCT_SCALE);
    return stage < STAGE_COLUMN_SCALE ? stage : stage - STAGE_COLUMN_SCALE + PRODUCT_SCALE;
}

struct device_product : gpu_product {
    wide_divisor by_batch[MAX_BATCH_AXES], by_output[WINDOW_AXES];
    bool aligned_rows[PRODUCT_OPERANDS];
    bool column_bias, column_scale; /* only the quantized ending uses the second */
    bool stores_chunks;             /* rows of y are whole, aligned chunks */
    enum ending ending;
    uint32_t stages; /* in order, from the low bits up */

    device_product() = default;
    device_product(const gpu_product &p) : gpu_product(p) {
        for (int axis = 0; axis < batch_axes; axis++)
            by_batch[axis] = batch_shape[axis];
        for (int axis = 0; axis < WINDOW_AXES; axis++)
            by_output[axis] = window[axis].out;
        for (int i = 0; i < PRODUCT_OPERANDS; i++)
            aligned_rows[i] = has_aligned_rows(&p, i);
        column_bias = has_column_bias(&p);
        column_scale =
            is_quantized(&p) && operand[PRODUCT_SCALE].data && operand[PRODUCT_SCALE].row == 0;
        stores_chunks =
            aligned_rows[PRODUCT_Y] && n * element_bytes(&p, PRODUCT_Y) % CHUNK_BYTES == 0;
        ending = choose_ending(&p);
        list_stages();
    }

    void list_stages() {
        bool residual = operand[PRODUCT_RESIDUAL].data;
        bool residual_first = epilogue.residual_mode == OPS_RESIDUAL_ADD;
        stages = 0;
        auto prepend = [&](bool present, int stage) {
            stages = present ? stages << STAGE_BITS | stage : stages;
        };
        prepend(residual && !residual_first, PRODUCT_RESIDUAL);
        prepend(epilogue.act.kind != OPS_ACT_NONE, STAGE_ACTIVATION);
        prepend(residual && residual_first, PRODUCT_RESIDUAL);
        prepend(epilogue.beta != 0, PRODUCT_Y);
        prepend(operand[PRODUCT_BIAS].data && epilogue.dtype[PRODUCT_BIAS] != OPS_S32,
                column_bias ? (int)STAGE_COLUMN_BIAS : PRODUCT_BIAS);
        prepend(operand[PRODUCT_SCALE].data,
                column_scale ? (int)STAGE_COLUMN_SCALE : PRODUCT_SCALE);
    }

    /* For a kernel that honours `turn`. */
    DEVICE void await_operands() const {
        if (turn != TURN_LATER)
            await_earlier_kernels();
    }

    /* So that the kernel's end still implies that of all before it. */
    DEVICE void end_turn() const {
        if (turn == TURN_LATER && blockIdx.x == gridDim.x - 1)
            await_earlier_kernels();
    }

    DEVICE int64_t batch_offset(int which, int64_t batch) const {
        int64_t offset = operand[which].start;
        if (__builtin_expect(batch_axes == 0, true))
            return offset;
#pragma unroll 1
        for (int axis = batch_axes - 1; axis >= 0; axis--)
            offset += by_batch[axis].peel(batch) * operand[which].batch[axis];
        return offset;
    }

    /* For an operand of the epilogue. */
    DEVICE int64_t row_offset(int which, int64_t row) const {
        const gpu_matrix &a = operand[which];
        if (!a.by_pixel)
            return row * a.row;
        int64_t offset = 0;
#pragma unroll 1
        for (int axis = WINDOW_AXES - 1; axis >= 0; axis--)
            offset += by_output[axis].peel(row) * a.pixel[axis];
        return offset + row * a.pixel[IMAGE_AXIS];
    }

    DEVICE int64_t offset_of(int which, int64_t batch, int64_t row, int64_t col) const {
        return batch_offset(which, batch) + row_offset(which, row) + col * operand[which].col;
    }

    /* Calls `visit` for each tap of a row that meets the input, with the offsets of its first
     * channel in x and in the first row of w. */
    template <typename F>
    DEVICE void each_tap(int64_t batch, int64_t row, F visit) const {
        const gpu_matrix &x = operand[PRODUCT_X], &w = operand[PRODUCT_W];
        int64_t first[WINDOW_AXES] = {};
        if (x.by_pixel)
            UNROLLED_FOR (i, WINDOW_AXES) {
                int axis = WINDOW_AXES - 1 - i;
                first[axis] = by_output[axis].peel(row) * window[axis].stride - window[axis].pad;
            }
        auto along = [&](int axis, int64_t x_offset, int64_t w_offset, auto inner) {
            const window_axis &a = window[axis];
#pragma unroll 1
            for (int64_t tap = 0, at = first[axis]; tap < a.taps; tap++, at += a.dilation)
                if ((uint64_t)at < a.in)
                    inner(x_offset + at * x.pixel[axis], w_offset + tap * w.pixel[axis]);
        };
        auto line = [&](int64_t in_x, int64_t in_w) { along(2, in_x, in_w, visit); };
        auto plane = [&](int64_t in_x, int64_t in_w) { along(1, in_x, in_w, line); };
        along(0, batch_offset(PRODUCT_X, batch) + row * (x.by_pixel ? x.pixel[IMAGE_AXIS] : x.row),
              batch_offset(PRODUCT_W, batch), plane);
    }

    /* The epilogue and the store of one sum of floats. */
    DEVICE void finish(float sum, int64_t split, int64_t batch, int64_t row, int64_t col) const {
        auto offset = [&](int which) -> int64_t {
            return operand[which].data ? offset_of(which, batch, row, col) : 0;
        };
        finish_element({epilogue, operand[PRODUCT_SCALE].data, operand[PRODUCT_BIAS].data,
                        operand[PRODUCT_RESIDUAL].data, operand[PRODUCT_Y].data},
                       sum,
                       {offset(PRODUCT_SCALE), offset(PRODUCT_BIAS), offset(PRODUCT_RESIDUAL),
                        offset(PRODUCT_Y) + split * split_stride});
    }
};

#endif
