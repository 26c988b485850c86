/* A block of y on the CPU, with the epilogue's operands, and the kernel that finishes it. */
#ifndef OPS_GEMM_OUTPUT_H
#define OPS_GEMM_OUTPUT_H

#include "act/epilogue.h"
#include "gemm/copy.h"

/* Element (i, j) is data[at[i] + j * col]. Listing the rows lets a block cross the rows of an
 * image, and the images of a batch. */
typedef struct row_list {
    float *data;
    int64_t *at;
    int64_t col;
} row_list;

/* Absent operands have null data. */
typedef struct output_block {
    const epilogue *epilogue;
    row_list y, residual;
    matrix scale, bias;
} output_block;

/* The block that starts at row i and column j of another. */
static inline output_block output_at(const output_block *out, int64_t i, int64_t j) {
    output_block part = *out;
    part.y.data += j * out->y.col, part.y.at += i;
    if (out->residual.data)
        part.residual.data += j * out->residual.col, part.residual.at += i;
    if (out->scale.data)
        part.scale = matrix_at(out->scale, i, j);
    if (out->bias.data)
        part.bias = matrix_at(out->bias, i, j);
    return part;
}

/* Whether kernels can apply an epilogue in registers, given contiguous rows: alpha, a bias, one
 * addend and a clamp. They keep the order of finish(), so the bits are the same. */
static inline bool epilogue_is_simple(const epilogue *e) {
    return is_clamp(&e->act) && !e->dtype[PRODUCT_SCALE] && e->residual_mode == OPS_RESIDUAL_ADD &&
           (e->beta == 0 || !e->dtype[PRODUCT_RESIDUAL]);
}

static inline bool output_is_simple(const output_block *out) {
    return epilogue_is_simple(out->epilogue) && out->y.col == 1 &&
           (!out->residual.data || out->residual.col == 1) &&
           (!out->bias.data || (out->bias.col == 1 && out->bias.row == 0));
}

/* The cost of finish() for one element, in cycles. */
static inline double finish_cycles(const epilogue *e, bool contiguous, int lanes) {
    return (3.0 + (is_clamp(&e->act) ? 0 : 8) + (contiguous ? 0 : 6)) / lanes;
}

typedef struct output_kernels {
    /* Applies any epilogue to rows x cols sums and stores y. The rows of `sums` are `stride` apart,
     * a multiple of the vector length, and it overwrites them up to that. */
    void (*finish)(const output_block *out, float *sums, int64_t stride, int64_t rows,
                   int64_t cols);
} output_kernels;
SIMD_DECLARE(output_kernels, output_kernels);

#endif
