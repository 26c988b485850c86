#include "ref/epilogue.h"

#include "ref/activation.h"

/* The epilogue's operands at one element of y. */
typedef struct element {
    const epilogue_args *e;
    double roundoff;
    double x_scale, scale, bias, old, residual; /* `old` is beta * y */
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
    if (at->x_scale != 1)
        y = times(at, y, at->x_scale);
    if (e->scale)
        y = times(at, y, at->scale);
    if (e->bias && is_float(e->bias->dtype))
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
    if (e->residual_scale && e->residual_mode == OPS_RESIDUAL_MUL_AFTER)
        y = times(at, y, 1); /* the rounding of the residual itself */
    return y;
}

/* Without a scale, the sum may start from the terms that are added to it, as BLAS's does. */
static double starting_magnitude(const element *at) {
    const epilogue_args *e = at->e;
    double residual = e->residual_mode == OPS_RESIDUAL_ADD ? at->residual : 0;
    double terms = finite_part(at->bias) + finite_part(at->old) + finite_part(residual);
    return e->scale || at->x_scale != 1 || e->alpha == 0 ? 0 : terms / fabs((double)e->alpha);
}

/* Matrix units, which take only short factors, truncate their f32 sums. */
static bool may_truncate(const ops_numerics *numerics, const product_sum *sum) {
    return numerics->input_bits || dtypes[sum->dtype].bytes < (int)sizeof(float);
}

/* Those for FP8 keep fewer bits than f32 has. */
static double truncation(const ops_numerics *numerics, const product_sum *sum) {
    return sum->dtype == OPS_F8_E4M3 ? ref_roundoff(numerics) : F32_ROUNDOFF;
}

/* The most that the RMS of a sum's error may be, if its terms are independent random numbers. */
static double usual_error(const ops_numerics *numerics, const product_sum *sum, double start) {
    double steps = sqrt((double)sum->terms);
    double drift = finite_part(sum->value) + start;
    double error = ref_roundoff(numerics) * (sum->magnitude + steps * drift / 2);
    if (numerics->input_bits)
        error += ldexp(4, -numerics->input_bits) * sqrt(sum->squares);
    if (may_truncate(numerics, sum))
        error += truncation(numerics, sum) * steps * sum->magnitude / 4;
    return error;
}

/* Factors of a 16-bit type are short already. There `input_bits` declares that the values between
 * the steps of the epilogue may be as short, as they are when it is not fused. */
static double epilogue_roundoff(const ops_numerics *numerics, ops_dtype output) {
    bool unfused = numerics->input_bits && dtypes[output].bytes < (int)sizeof(float);
    return fmax(ref_roundoff(numerics), unfused ? ldexp(1, -numerics->input_bits) : F32_ROUNDOFF);
}

double ref_optional(const ops_tensor *tensor, int rank, const int64_t *index, double absent) {
    if (!tensor)
        return absent;
    return ref_load(
        tensor, ops_tensor_elements(tensor) == 1 ? 0 : ref_broadcast_offset(tensor, rank, index));
}

static double single(const ops_tensor *tensor, double absent) {
    return tensor ? ref_load(tensor, 0) : absent;
}

/* A sum as it enters the epilogue. */
typedef struct summed {
    double value, bound, usual;
} summed;

/* The class of the sum alone: rounding a factor to as many bits as it has changes nothing. */
static ops_numerics class_of_sum(ops_numerics declared, const product_sum *sum) {
    if (ops_dtype_bits(sum->dtype) == 16 && !sum->dequantized &&
        declared.input_bits >= dtypes[sum->dtype].significant_bits)
        declared.input_bits = 0;
    return declared;
}

/* Before an epilogue that is not fused, the sum waits in y's type. */
static summed handed_over(const ops_numerics *numerics, const element *at, summed s) {
    double smallest_normal = ldexp(1, dtypes[at->e->y->dtype].min_exponent);
    double size = fmax(finite_part(s.value) + s.bound, smallest_normal);
    double rounding = at->roundoff > ref_roundoff(numerics) ? at->roundoff * size : 0;
    return (summed){s.value, s.bound + rounding, s.usual + rounding};
}

static summed float_sum(const ops_numerics *declared, const element *at, const product_sum *sum) {
    const ops_numerics of_sum = class_of_sum(*declared, sum), *numerics = &of_sum;
    double start = sum->terms ? starting_magnitude(at) : 0;
    ops_numerics of_sums = {.accumulator_bits = numerics->accumulator_bits};
    double bound = ref_sum_bound(numerics, sum->magnitude, sum->terms) +
                   ref_sum_bound(&of_sums, start, sum->terms) + sum->extra_bound;
    if (may_truncate(numerics, sum)) /* those errors have one sign, so they add up in full */
        bound += truncation(numerics, sum) * (double)sum->terms * finite_part(sum->value) / 4;
    double usual = usual_error(numerics, sum, start) + sum->extra_usual;
    return handed_over(numerics, at, (summed){sum->value, bound, usual});
}

/* It is exact until it becomes a float. An s32 bias may be converted and scaled apart from it. */
static summed integer_sum(const element *at, const product_sum *sum) {
    const epilogue_args *e = at->e;
    double bias = e->bias && e->bias->dtype == OPS_S32 ? at->bias : 0;
    double wrapped = (int32_t)(uint32_t)(int64_t)(sum->value + bias);
    double bound = e->y->dtype == OPS_S32 ? 0 : 4 * at->roundoff * (fabs(sum->value) + fabs(bias));
    return (summed){wrapped, bound, bound};
}

/* Multiplying by a reciprocal rounds twice. */
static bounded over_y_scale(const element *at, bounded y) {
    if (!at->e->y_scale)
        return y;
    double scale = single(at->e->y_scale, 1), value = y.value / scale;
    return (bounded){value, times(at, y, 1 / scale).bound + at->roundoff * finite_part(value)};
}

static double requantized(const epilogue_args *e, double value) {
    return round_to_dtype(e->y->dtype,
                          (isnan(value) ? 0 : nearbyint(value)) + single(e->y_zero_point, 0));
}

/* An integer may be whichever a value within the bound gives. */
static bounded convert(const element *at, bounded real) {
    const epilogue_args *e = at->e;
    bounded y = over_y_scale(at, real);
    double highest = dtypes[e->y->dtype].highest;
    if (e->y->dtype == OPS_F8_E4M3 && fabs(y.value) > highest)
        y.value = copysign(highest, y.value);
    if (!is_int8(e->y->dtype))
        return y;
    double value = requantized(e, y.value);
    return (bounded){value, fmax(requantized(e, y.value + y.bound) - value,
                                 value - requantized(e, y.value - y.bound))};
}

void ref_emit_product(ref_sink *sink, const epilogue_args *e, const product_sum *sum,
                      const int64_t *index, int channel_rank) {
    int rank = e->y->rank;
    element at = {
        .e = e,
        .roundoff = epilogue_roundoff(&sink->numerics, e->y->dtype),
        .x_scale = ref_optional(sum->x_scale, rank, index, 1),
        .scale = ref_optional(e->scale, channel_rank, index, 1),
        .bias = ref_optional(e->bias, channel_rank, index, 0),
        .old = e->beta * ref_optional(e->beta != 0 ? e->y : NULL, rank, index, 0),
        .residual = single(e->residual_scale, 1) *
                    (ref_optional(e->residual, rank, index, 0) - single(e->residual_zero_point, 0)),
    };
    summed s = is_int8(sum->dtype) ? integer_sum(&at, sum) : float_sum(&sink->numerics, &at, sum);
    sink->usual = over_y_scale(&at, finish(&at, (bounded){s.value, s.usual})).bound;
    sink->emit(sink, PRODUCT_Y, index, convert(&at, finish(&at, (bounded){s.value, s.bound})));
}
