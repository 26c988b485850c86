/* A piece is one element of y. */
#include "ref/epilogue.h"

#include <string.h>

static int64_t pieces(const void *args) {
    return ops_tensor_elements(((const ops_gemm_args *)args)->y);
}

/* The offset of the row of a, or the column of b, that y[index] is the sum over. */
static int64_t start_of(const ops_tensor *factor, int rank, const int64_t *index, int summed_axis) {
    int64_t own[OPS_MAX_RANK];
    memcpy(own, index, sizeof own);
    own[summed_axis] = 0;
    return ref_broadcast_offset(factor, rank, own);
}

static void compute(const void *args, int64_t piece, ref_sink *sink) {
    const ops_gemm_args *gemm = args;
    const ops_tensor *a = gemm->a, *b = gemm->b;
    int rank = gemm->y->rank;
    int64_t index[OPS_MAX_RANK] = {0};
    unravel(piece, rank, gemm->y->shape, index);

    int64_t row = start_of(a, rank, index, rank - 1), col = start_of(b, rank, index, rank - 2);
    product_sum sum = {a->dtype, gemm->alpha == 0 ? 0 : a->shape[a->rank - 1]};
    for (int64_t p = 0; p < sum.terms; p++)
        add_product(&sum, ref_load(a, row + p * a->strides[a->rank - 1]) *
                              ref_load(b, col + p * b->strides[b->rank - 2]));
    ref_emit_product(sink, &EPILOGUE_ARGS(gemm), &sum, index, rank);
}

const reference gemm_reference = {pieces, compute};
