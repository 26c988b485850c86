#include "ref/epilogue.h"

#include "ref/activation.h"

#include <math.h>

static double finite_part(double x) {
    return isfinite(x) ? fabs(x) : 0;
}

static bounded times(bounded x, double factor) {
    double value = x.value * factor;
    double carried = isinf(x.bound) ? x.bound : x.bound * finite_part(factor);
    return (bounded){value, carried + F32_ROUNDOFF * finite_part(value)};
}

/* The terms may be added in any order, or be the value that a long sum starts from. */
static bounded plus(bounded x, double term) {
    return (bounded){x.value + term,
                     x.bound + 4 * F32_ROUNDOFF * (finite_part(x.value) + finite_part(term))};
}

static double load_broadcast(const ops_tensor *tensor, int rank, const int64_t *index) {
    return ref_load(tensor, ref_broadcast_offset(tensor, rank, index));
}

bounded ref_epilogue(const epilogue_args *e, bounded sum, const int64_t *index, int channel_rank) {
    int rank = e->y->rank;
    double residual = e->residual ? load_broadcast(e->residual, rank, index) : 0;
    bounded y = e->alpha == 1 ? sum : times(sum, e->alpha);
    if (e->scale)
        y = times(y, load_broadcast(e->scale, channel_rank, index));
    if (e->bias)
        y = plus(y, load_broadcast(e->bias, channel_rank, index));
    if (e->beta != 0)
        y = plus(y, e->beta * load_broadcast(e->y, rank, index));
    if (e->residual && e->residual_mode == OPS_RESIDUAL_ADD)
        y = plus(y, residual);
    y = ref_activate(&e->act, y);
    if (e->residual && e->residual_mode == OPS_RESIDUAL_ADD_AFTER)
        y = plus(y, residual);
    if (e->residual && e->residual_mode == OPS_RESIDUAL_MUL_AFTER)
        y = times(y, residual);
    return y;
}
