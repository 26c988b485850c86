/* A piece is one element. */
#include "act/act.h"
#include "ref/activation.h"

#include <math.h>

static int64_t pieces(const void *args) {
    return ops_tensor_elements(((const ops_act_args *)args)->y);
}

static void compute(const void *untyped, int64_t piece, ref_sink *sink) {
    const ops_act_args *args = untyped;
    const ops_tensor *x = args->x;
    int64_t index[OPS_MAX_RANK] = {0};
    unravel(piece, x->rank, x->shape, index);
    activation act = activation_of_act(args);
    bounded input = {ref_load(x, offset_of(x, index)), 0}, y = ref_activate(&act, input);
    if (args->slopes && !(input.value > 0)) { /* `act` has no room for a slope of f64 */
        y.value = input.value *
                  ref_load(args->slopes, ref_broadcast_offset(args->slopes, x->rank, index));
        y.bound = isfinite(y.value) ? F32_ROUNDOFF * fabs(y.value) : 0;
    }
    sink->emit(sink, ACT_Y, index, y);
}

const reference act_reference = {.pieces = pieces, .compute = compute};
