/* The general epilogue, in three passes over sums that are in cache: the terms before the
 * activation, the activation, and the store. */
#include "gemm/output.h"
#include "act/activate.h"
#include "simd/simd.h"

/* A pass covers about this many sums before the next one follows: a third of L1. */
enum { SUMS_AT_ONCE = 2560 };

SIMD_INLINE vf from_list(row_list list, int64_t i, int64_t j, int64_t count) {
    return vf_gather_upto(list.data + list.at[i] + j * list.col, list.col, count);
}

SIMD_INLINE vf from_matrix(matrix m, int64_t i, int64_t j, int64_t count) {
    return vf_gather_upto(matrix_at(m, i, j).data, m.col, count);
}

static void add_terms(output_block out, matrix sums, int64_t rows, int64_t cols) {
    const epilogue e = *out.epilogue;
    bool adds_residual = out.residual.data && e.residual_mode == OPS_RESIDUAL_ADD;
    for (int64_t i = 0; i < rows; i++)
        for (int64_t j = 0; j < cols; j += LANES) {
            float *at = sums.data + i * sums.row + j;
            vf y = vf_mul(vf_load(at), vf_set(e.alpha));
            if (out.scale.data)
                y = vf_mul(y, from_matrix(out.scale, i, j, cols - j));
            if (out.bias.data)
                y = vf_add(y, from_matrix(out.bias, i, j, cols - j));
            if (e.beta != 0)
                y = vf_fma(vf_set(e.beta), from_list(out.y, i, j, cols - j), y);
            if (adds_residual)
                y = vf_add(y, from_list(out.residual, i, j, cols - j));
            vf_store(at, y);
        }
}

static void apply_late_residual(output_block out, matrix sums, int64_t rows, int64_t cols) {
    bool multiplies = out.epilogue->residual_mode == OPS_RESIDUAL_MUL_AFTER;
    for (int64_t i = 0; i < rows; i++)
        for (int64_t j = 0; j < cols; j += LANES) {
            float *at = sums.data + i * sums.row + j;
            vf residual = from_list(out.residual, i, j, cols - j);
            vf_store(at,
                     multiplies ? vf_mul(vf_load(at), residual) : vf_add(vf_load(at), residual));
        }
}

static void store(row_list y, matrix sums, int64_t rows, int64_t cols) {
    for (int64_t i = 0, span; i < rows; i += span) {
        span = even_span(y.at + i, rows - i);
        matrix to = {y.data + y.at[i], span > 1 ? y.at[i + 1] - y.at[i] : 0, y.col};
        SIMD_NAME(copy_kernels).copy(to, matrix_at(sums, i, 0), span, cols);
    }
}

static void finish(const output_block *out, float *sums, int64_t stride, int64_t rows,
                   int64_t cols) {
    const epilogue *e = out->epilogue;
    int64_t step = max64(SUMS_AT_ONCE / stride, 1);
    for (int64_t i = 0; i < rows; i += step) {
        output_block part = output_at(out, i, 0);
        matrix block = {sums + i * stride, stride, 1};
        int64_t count = min64(step, rows - i);
        add_terms(part, block, count, cols);
        if (e->act.kind != OPS_ACT_NONE)
            SIMD_NAME(activate_kernels).activate(&e->act, block.data, block.data, count * stride);
        if (e->residual_mode != OPS_RESIDUAL_ADD)
            apply_late_residual(part, block, count, cols);
        if (out->y.col == 1)
            store(part.y, block, count, cols);
    }
    if (out->y.col != 1) /* a transposing store wants many rows */
        store(out->y, (matrix){sums, stride, 1}, rows, cols);
}

const output_kernels SIMD_NAME(output_kernels) = {finish};
