/* A piece is one row along the axis. */
#include "ref/gradient.h"
#include "softmax/backward.h"

/* Below this, an exponential or a product may be flushed to zero. */
#define UNDERFLOW 1e-37

static ops_tensor rows_of(const ops_softmax_backward_args *args) {
    ops_tensor rows = *args->y;
    rows.shape[(args->axis + rows.rank) % rows.rank] = 1;
    return rows;
}

static int64_t pieces(const void *args) {
    ops_tensor rows = rows_of(args);
    return ops_tensor_elements(&rows);
}

/* The exponential magnifies the error of converting its argument to base 2. */
static bounded probability(const ops_softmax_backward_args *args, double y) {
    if (!args->log)
        return (bounded){y, 0};
    return (bounded){exp(y), (8 + 2 * fmin(fabs(y), 128)) * F32_ROUNDOFF * exp(y) + UNDERFLOW};
}

static void compute(const void *untyped, int64_t piece, ref_sink *sink) {
    const ops_softmax_backward_args *args = untyped;
    ops_tensor rows = rows_of(args);
    int64_t index[OPS_MAX_RANK] = {0};
    unravel(piece, rows.rank, rows.shape, index);
    ref_box row = ref_broadcast_box(args->y, &rows, index);

    ref_sum sum = {0};
    for (int64_t i = 0; i < row.count; i++) {
        ref_index_in_box(&row, i, index);
        double weight = args->log ? 1 : ref_element(args->y, index);
        ref_add(&sum, (bounded){ref_element(args->dy, index) * weight, 0});
    }
    bounded total = ref_total(&sum, &sink->numerics);
    for (int64_t i = 0; i < row.count; i++) {
        ref_index_in_box(&row, i, index);
        double y = ref_element(args->y, index),
               own = ref_element(args->dy, index) * (args->log ? 1 : y);
        bounded shared = ref_product(probability(args, y), total);
        double rounding = 2 * F32_ROUNDOFF * (fabs(own) + fabs(shared.value)) + UNDERFLOW;
        ref_emit_gradient(sink, (ref_gradient){args->dx, DSOFTMAX_DX, args->accumulate}, index,
                          (bounded){own - shared.value, shared.bound + rounding});
    }
}

const reference softmax_backward_reference = {.pieces = pieces, .compute = compute};
