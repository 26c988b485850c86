/* A bound_gemm as kernels take it, and finding its elements. */
#ifndef OPS_WEIGHT_ONLY_CUDA_GEMM_CUH
#define OPS_WEIGHT_ONLY_CUDA_GEMM_CUH

#include "cuda/epilogue.cuh"
#include "cuda/index.cuh"

extern "C" {
#include "weight_only/cuda/formats.h"
}

struct device_gemm : bound_gemm {
    radix by_batch[MAX_BATCH_AXES], by_group;

    device_gemm() = default;
    device_gemm(const bound_gemm &g) : bound_gemm(g), by_group(g.p.group_size) {
        for (int axis = 0; axis < p.batch_axes; axis++)
            by_batch[axis] = p.batch_shape[axis];
    }

    DEVICE ops_dtype dtype(int operand) const {
        return p.epilogue.dtype[operand];
    }

    DEVICE int64_t offset(int operand, int64_t batch, int64_t row, int64_t col) const {
        const gemm_strides &s = p.strides[operand];
        int64_t at = row * s.row + col * s.col;
#pragma unroll 1
        for (int axis = p.batch_axes - 1; batch > 0; axis--)
            at += by_batch[axis].peel(batch) * s.batch[axis];
        return at;
    }

    /* The epilogue and the store for `rows` sums of one column. Taking each step for all of them
     * costs hardly more than finish_element() does for one. */
    template <int N>
    DEVICE void finish(float (&y)[N], int rows, int64_t batch, int64_t row, int64_t col) const {
        const epilogue &e = p.epilogue;
        auto combine = [&](int operand, auto with) {
            int64_t at = offset(operand, batch, row, col), step = p.strides[operand].row;
            UNROLLED_FOR (i, N)
                y[i] = with(
                    y[i], load_float(dtype(operand), data[operand], at + min(i, rows - 1) * step));
        };
        auto plus = [](float a, float b) { return a + b; };
        UNROLLED_FOR (i, N)
            y[i] *= e.alpha;
        if (dtype(PRODUCT_SCALE))
            combine(PRODUCT_SCALE, [](float a, float b) { return a * b; });
        if (dtype(PRODUCT_BIAS))
            combine(PRODUCT_BIAS, plus);
        if (e.beta != 0)
            combine(PRODUCT_Y, [&](float a, float b) { return a + e.beta * b; });
        if (dtype(PRODUCT_RESIDUAL) && e.residual_mode == OPS_RESIDUAL_ADD)
            combine(PRODUCT_RESIDUAL, plus);
        if (e.act.kind != OPS_ACT_NONE)
            activate_sums(e.act, y);
        if (e.residual_mode != OPS_RESIDUAL_ADD)
            combine(PRODUCT_RESIDUAL, [&](float a, float b) {
                return e.residual_mode == OPS_RESIDUAL_MUL_AFTER ? a * b : a + b;
            });
        int64_t at = offset(PRODUCT_Y, batch, row, col);
        UNROLLED_FOR (i, N)
            if (i < rows)
                store_float(dtype(PRODUCT_Y), data[PRODUCT_Y], at + i * p.strides[PRODUCT_Y].row,
                            y[i]);
    }
};

#endif
