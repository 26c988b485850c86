#include "ref/epilogue.h"

#include "ref/activation.h"

/* The epilogue's operands at one element of y. */
typedef struct element {
    const epilogue_args *e;
    double roundoff;
    double scale, bias, old, residual; /* `old` is beta * y */
} element;

static double finite_part(double x) {
    return isfinite(x) ? fabs(x) : 0;
}

static bounded times(const element *at, bounded x, double factor) {
    double value = x.value * factor;
    double carried = isinf(x.bound) ? x.bound : x.bound * finite_part(factor);
    return (bounded){value, carried + at->roundoff * finite_part(value)};
}

/* There are up to four terms, which may be added in any order. */
static bounded plus(const element *at, bounded x, double term) {
    return (bounded){x.value + term,
                     x.bound + 4 * at->roundoff * (finite_part(x.value) + finite_part(term))};
}

static bounded finish(const element *at, bounded sum) {
    const epilogue_args *e = at->e;
    bounded y = e->alpha == 1 ? sum : times(at, sum, e->alpha);
    if (e->scale)
        y = times(at, y, at->scale);
    if (e->bias)
        y = plus(at, y, at->bias);
    if (e->beta != 0)
        y = plus(at, y, at->old);
    if (e->residual && e->residual_mode == OPS_RESIDUAL_ADD)
        y = plus(at, y, at->residual);
    y = ref_activate(&e->act, y);
    if (e->residual && e->residual_mode == OPS_RESIDUAL_ADD_AFTER)
        y = plus(at, y, at->residual);
    if (e->residual && e->residual_mode == OPS_RESIDUAL_MUL_AFTER)
        y = times(at, y, at->residual);
    return y;
}

/* Without a scale, the sum may start from the terms that are added to it, as BLAS's does. */
static double starting_magnitude(const element *at) {
    const epilogue_args *e = at->e;
    double residual = e->residual_mode == OPS_RESIDUAL_ADD ? at->residual : 0;
    double terms = finite_part(at->bias) + finite_part(at->old) + finite_part(residual);
    return e->scale || e->alpha == 0 ? 0 : terms / fabs((double)e->alpha);
}

/* Matrix units, which take only short factors, truncate their f32 sums. */
static bool may_truncate(const ops_numerics *numerics, const product_sum *sum) {
    return numerics->input_bits || dtypes[sum->dtype].bytes < (int)sizeof(float);
}

/* The most that the RMS of a sum's error may be, if its terms are independent random numbers. */
static double usual_error(const ops_numerics *numerics, const product_sum *sum, double start) {
    double steps = sqrt((double)sum->terms);
    double drift = finite_part(sum->value) + start;
    double error = ref_roundoff(numerics) * (sum->magnitude + steps * drift / 2);
    if (numerics->input_bits)
        error += ldexp(4, -numerics->input_bits) * sqrt(sum->squares);
    if (may_truncate(numerics, sum))
        error += F32_ROUNDOFF * steps * sum->magnitude / 4;
    return error;
}

/* Factors of a 16-bit type are short already. There `input_bits` declares that the values between
 * the steps of the epilogue may be as short, as they are when it is not fused. */
static double epilogue_roundoff(const ops_numerics *numerics, ops_dtype output) {
    bool unfused = numerics->input_bits && dtypes[output].bytes < (int)sizeof(float);
    return fmax(ref_roundoff(numerics), unfused ? ldexp(1, -numerics->input_bits) : F32_ROUNDOFF);
}

static double load_or_zero(const ops_tensor *tensor, int rank, const int64_t *index) {
    return tensor ? ref_load(tensor, ref_broadcast_offset(tensor, rank, index)) : 0;
}

void ref_emit_product(ref_sink *sink, const epilogue_args *e, const product_sum *sum,
                      const int64_t *index, int channel_rank) {
    const ops_numerics *numerics = &sink->numerics;
    element at = {
        .e = e,
        .roundoff = epilogue_roundoff(numerics, e->y->dtype),
        .scale = load_or_zero(e->scale, channel_rank, index),
        .bias = load_or_zero(e->bias, channel_rank, index),
        .old = e->beta * load_or_zero(e->beta != 0 ? e->y : NULL, e->y->rank, index),
        .residual = load_or_zero(e->residual, e->y->rank, index),
    };
    double start = sum->terms ? starting_magnitude(&at) : 0;
    ops_numerics of_sums = {.accumulator_bits = numerics->accumulator_bits};
    double bound = ref_sum_bound(numerics, sum->magnitude, sum->terms) +
                   ref_sum_bound(&of_sums, start, sum->terms) + sum->extra_bound;
    if (may_truncate(numerics, sum)) /* those errors have one sign, so they add up in full */
        bound += F32_ROUNDOFF * (double)sum->terms * finite_part(sum->value) / 4;
    double usual = usual_error(numerics, sum, start) + sum->extra_usual;
    sink->usual = finish(&at, (bounded){sum->value, usual}).bound;
    sink->emit(sink, PRODUCT_Y, index, finish(&at, (bounded){sum->value, bound}));
}
