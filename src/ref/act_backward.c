/* A piece is one element, or with dslopes one slope and all of its elements. */
#include "act/backward.h"
#include "ref/activation.h"
#include "ref/gradient.h"

static const ops_tensor *piece_tensor(const ops_act_backward_args *args) {
    return args->dslopes ? args->dslopes : args->dy;
}

static int64_t pieces(const void *args) {
    return ops_tensor_elements(piece_tensor(args));
}

static void compute(const void *untyped, int64_t piece, ref_sink *sink) {
    const ops_act_backward_args *args = untyped;
    const ops_act_args forward = act_forward_of(args);
    const ops_tensor *owner = piece_tensor(args);
    int64_t own[OPS_MAX_RANK] = {0}, index[OPS_MAX_RANK] = {0};
    unravel(piece, owner->rank, owner->shape, own);
    ref_box box = ref_broadcast_box(args->dy, owner, own);
    activation act = activation_of_act(&forward);
    ref_sum dslope = {0};
    for (int64_t i = 0; i < box.count; i++) {
        ref_index_in_box(&box, i, index);
        double dy = ref_element(args->dy, index),
               given = ref_element(args->x ? args->x : args->y, index);
        bounded derivative = args->x ? ref_derivative(&act, (bounded){given, 0})
                                     : ref_derivative_from_y(&act, given);
        if (args->slopes && !(given > 0))
            derivative.value =
                ref_load(args->slopes, ref_broadcast_offset(args->slopes, box.rank, index));
        ref_add(&dslope, (bounded){given > 0 ? 0 : dy * given, 0});
        if (args->dx)
            ref_emit_gradient(sink, (ref_gradient){args->dx, DACT_DX, args->accumulate}, index,
                              ref_chain(&act, derivative, dy));
    }
    if (args->dslopes)
        ref_emit_gradient(sink, (ref_gradient){args->dslopes, DACT_DSLOPES, args->accumulate}, own,
                          ref_total(&dslope, &sink->numerics));
}

const reference act_backward_reference = {.pieces = pieces, .compute = compute};
