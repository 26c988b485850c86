/* The general epilogue, in three passes over sums that are in cache: the terms before the
 * activation, the activation, and the store. A simple one takes a single pass. */
#include "gemm/output.h"
#include "act/activate.h"
#include "simd/narrow.h"

/* A pass covers about this many sums before the next one follows: a third of L1. */
enum { SUMS_AT_ONCE = 2560 };

SIMD_INLINE vf from_list(row_view list, int64_t i, int64_t j, int64_t count) {
    return vf_gather_upto_as(list.dtype, float_at(list.dtype, list.data, list.at[i] + j * list.col),
                             list.col, count);
}

SIMD_INLINE vf from_view(view v, int64_t i, int64_t j, int64_t count) {
    return vf_gather_upto_as(v.dtype, float_at(v.dtype, v.data, i * v.row + j * v.col), v.col,
                             count);
}

static void add_bias(view bias, matrix sums, int64_t rows, int64_t cols) {
    for (int64_t j = 0; j < cols; j += LANES) {
        vf term = from_view(bias, 0, j, cols - j);
        float *at = sums.data + j;
#pragma GCC unroll 4
        for (int64_t i = 0; i < rows; i++, at += sums.row)
            vf_store(at, vf_add(vf_load(at), term));
    }
}

static void add_terms(output_block out, matrix sums, int64_t rows, int64_t cols) {
    const epilogue e = *out.epilogue;
    bool adds_residual = out.residual.data && e.residual_mode == OPS_RESIDUAL_ADD;
    bool at_most_bias = e.alpha == 1 && e.beta == 0 && !out.scale.data && !adds_residual;
    if (at_most_bias && !out.bias.data)
        return;
    if (at_most_bias && out.bias.row == 0) {
        add_bias(out.bias, sums, rows, cols);
        return;
    }
    for (int64_t i = 0; i < rows; i++)
        for (int64_t j = 0; j < cols; j += LANES) {
            float *at = sums.data + i * sums.row + j;
            vf y = vf_load(at), factor = vf_set(e.alpha);
            if (out.scale.data)
                y = vf_mul(y, factor), factor = from_view(out.scale, i, j, cols - j);
            y = vf_fma(y, factor,
                       out.bias.data ? from_view(out.bias, i, j, cols - j) : vf_set(-0.0F));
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

static void store(row_view y, matrix sums, int64_t rows, int64_t cols) {
    for (int64_t i = 0, span; i < rows; i += span) {
        view to = even_rows(y, i, rows - i, &span);
        SIMD_NAME(copy_kernels).copy(to, as_view(matrix_at(sums, i, 0)), span, cols);
    }
}

/* The activation as the store, into an f32 y whose rows are contiguous. */
static void activate_into(row_view y, const activation *act, matrix sums, int64_t rows,
                          int64_t cols) {
    for (int64_t i = 0, span; i < rows; i += span) {
        for (span = 1;
             cols == sums.row && i + span < rows && y.at[i + span] == y.at[i] + span * cols;)
            span++;
        SIMD_NAME(activate_kernels)
            .activate(act, sums.data + i * sums.row, (float *)y.data + y.at[i], span * cols);
    }
}

static void finish(const output_block *out, float *sums, int64_t stride, int64_t rows,
                   int64_t cols) {
    const epilogue *e = out->epilogue;
    bool activates = e->act.kind != OPS_ACT_NONE, late = e->residual_mode != OPS_RESIDUAL_ADD;
    int64_t step = max64(SUMS_AT_ONCE / stride, 1);
    for (int64_t i = 0; i < rows; i += step) {
        output_block part = output_at(out, i, 0);
        matrix block = {sums + i * stride, stride, 1};
        int64_t count = min64(step, rows - i);
        add_terms(part, block, count, cols);
        if (activates && !late && out->y.col == 1 && out->y.dtype == OPS_F32) {
            activate_into(part.y, &e->act, block, count, cols);
            continue;
        }
        if (activates)
            SIMD_NAME(activate_kernels).activate(&e->act, block.data, block.data, count * stride);
        if (late)
            apply_late_residual(part, block, count, cols);
        if (out->y.col == 1)
            store(part.y, block, count, cols);
    }
    if (out->y.col != 1) /* a transposing store wants many rows */
        store(out->y, (matrix){sums, stride, 1}, rows, cols);
}

#define EACH_COLUMN(v)                                                                             \
    UNROLLED_FOR (v, MAX_ENDING_VECTORS)                                                           \
        if ((v) < vectors)

/* Only the last vector can lie partly beyond the `cols` columns that are left. */
#define LANES_OF(v) ((v) < vectors - 1 ? LANES : cols - (v)*LANES)

SIMD_INLINE void end_tile(ops_dtype dtype, int vectors, const output_block *out, const float *sums,
                          int64_t row, int rows, int64_t col, int64_t cols) {
    const epilogue *e = out->epilogue;
    const view bias = out->bias;
    const row_view y = out->y, addend = e->beta != 0 ? y : out->residual;
    vf alpha = vf_set(e->alpha), beta = vf_set(e->beta != 0 ? e->beta : 1);
    vf low = vf_set(e->act.low), high = vf_set(e->act.high), offsets[MAX_ENDING_VECTORS];
    EACH_COLUMN (v)
        offsets[v] =
            bias.data && bias.col
                ? vf_load_upto_as(bias.dtype, float_at(bias.dtype, bias.data, col + v * LANES),
                                  LANES_OF(v))
                : vf_set(-0.0F);
    for (int64_t i = row; i < row + rows; i++, sums += vectors * LANES) {
        vf line[MAX_ENDING_VECTORS];
        if (bias.data && !bias.col)
            EACH_COLUMN (v)
                offsets[v] = vf_set_as(bias.dtype, float_at(bias.dtype, bias.data, i * bias.row));
        EACH_COLUMN (v)
            line[v] = vf_fma(vf_load(sums + v * LANES), alpha, offsets[v]);
        if (addend.data)
            EACH_COLUMN (v) {
                const void *term = float_at(dtype, addend.data, addend.at[i] + col + v * LANES);
                line[v] = vf_fma(beta, vf_load_upto_as(dtype, term, LANES_OF(v)), line[v]);
            }
        void *to = float_at(dtype, y.data, y.at[i] + col);
        EACH_COLUMN (v)
            vf_store_upto_as(dtype, float_at(dtype, to, v * LANES), vf_clamp(line[v], low, high),
                             LANES_OF(v));
    }
}

#define DEFINE_ENDING(vectors)                                                                     \
    static void end_##vectors(const output_block *out, const float *sums, int64_t row, int rows,   \
                              int64_t col, int64_t cols) {                                         \
        WITH_FLOAT_TYPE(out->y.dtype, end_tile, vectors, out, sums, row, rows, col, cols);         \
    }
DEFINE_ENDING(1)
DEFINE_ENDING(2)
DEFINE_ENDING(3)
DEFINE_ENDING(4)

const output_kernels SIMD_NAME(output_kernels) = {finish, {NULL, end_1, end_2, end_3, end_4}};
