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

/* The zero point or the scale of a group of the column of b that y[index] is the sum over. */
static double of_group(const ops_tensor *t, int rank, const int64_t *index, int64_t group,
                       double absent) {
    int64_t own[OPS_MAX_RANK];
    memcpy(own, index, sizeof own);
    own[rank - 2] = group;
    return ref_optional(t, rank, own, absent);
}

/* A float sum may leave b's zero point out, and subtract it times the sum of a afterwards. */
static void allow_for_zero_point(product_sum *sum, double scaled_a, double b, double zero) {
    if (isfinite(scaled_a))
        sum->magnitude += fabs(scaled_a) * (fabs(b) + fabs(zero) - fabs(b - zero));
    else
        sum->extra_bound = INFINITY;
}

static product_sum sum_at(const ops_gemm_args *gemm, const int64_t *index) {
    const ops_tensor *a = gemm->a, *b = gemm->b;
    int rank = gemm->y->rank;
    int64_t row = start_of(a, rank, index, rank - 1), col = start_of(b, rank, index, rank - 2);
    product_sum sum = {a->dtype, gemm->alpha == 0 ? 0 : a->shape[a->rank - 1],
                       .x_scale = gemm->a_scale,
                       .dequantized = b->dtype != a->dtype || gemm->group_scale};
    int64_t group_size = gemm->group_size ? gemm->group_size : sum.terms;
    double a_zero = ref_optional(gemm->a_zero_point, rank, index, 0);
    for (int64_t group = 0, p = 0; p < sum.terms; group++) {
        double zero = of_group(gemm->b_zero_point, rank, index, group, 0);
        double scale = of_group(gemm->group_scale, rank, index, group, 1);
        for (int64_t end = min64(p + group_size, sum.terms); p < end; p++) {
            double x = ref_load(a, row + p * a->strides[a->rank - 1]) - a_zero;
            double w = ref_load(b, col + p * b->strides[b->rank - 2]);
            add_product(&sum, x * ((w - zero) * scale));
            if (zero != 0)
                allow_for_zero_point(&sum, x * scale, w, zero);
        }
    }
    return sum;
}

static void compute(const void *args, int64_t piece, ref_sink *sink) {
    const ops_gemm_args *gemm = args;
    int64_t index[OPS_MAX_RANK] = {0};
    unravel(piece, gemm->y->rank, gemm->y->shape, index);
    product_sum sum = sum_at(gemm, index);
    ref_emit_product(sink, &EPILOGUE_ARGS(gemm), &sum, index, gemm->y->rank);
}

const reference gemm_reference = {pieces, compute};
