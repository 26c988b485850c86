/* Comparing a call's outputs with the reference, element by element. */
#include "core/context.h"
#include "core/plan.h"
#include "ref/reference.h"

#include <math.h>
#include <string.h>

typedef struct judge_sink {
    ref_sink sink;
    const call *after;
    bool exact;
    double largest_error, largest_value;
    ops_verdict verdict;
} judge_sink;

/* The most that rounding a number of this size to `dtype` can move it. */
static double rounding_bound(ops_dtype dtype, double magnitude) {
    const dtype_facts *facts = &dtypes[dtype];
    if (!is_float(dtype))
        return 0;
    return ldexp(fmax(magnitude, ldexp(1, facts->min_exponent)), -facts->significant_bits);
}

/* The error as a share of the bound: up to 1 passes. */
static double share_of_bound(ops_dtype dtype, bounded expected, double actual) {
    double rounded = round_to_dtype(dtype, expected.value);
    if (actual == rounded || (isnan(actual) && isnan(rounded)))
        return 0;
    if (isinf(expected.bound))
        return isfinite(expected.value) || !isfinite(actual) ? 0 : INFINITY;
    if (!isfinite(expected.value) || isnan(actual))
        return INFINITY;
    if (isinf(actual)) /* right if a value within the bound overflows */
        return round_to_dtype(dtype, expected.value + copysign(expected.bound, actual)) == actual
                   ? 1
                   : INFINITY;
    return expected.bound > 0 ? fabs(actual - expected.value) / expected.bound : INFINITY;
}

static void compare(ref_sink *sink, int operand, const int64_t *index, bounded expected) {
    judge_sink *judge = (judge_sink *)sink;
    const ops_tensor *tensor = operand_of(judge->after, operand);
    double actual = ref_load(tensor, offset_of(tensor, index));
    if (judge->exact)
        expected.bound = 0;
    else if (isfinite(expected.value))
        expected.bound += rounding_bound(tensor->dtype, fabs(expected.value) + expected.bound);
    double share = share_of_bound(tensor->dtype, expected, actual);

    ops_verdict *v = &judge->verdict;
    v->failed += !(share <= 1);
    if (isfinite(expected.value) && isfinite(actual)) {
        judge->largest_error = fmax(judge->largest_error, fabs(actual - expected.value));
        judge->largest_value = fmax(judge->largest_value, fabs(expected.value));
    }
    if (v->checked++ == 0 || share > v->worst_share) {
        v->worst_share = share;
        v->worst_operand = judge->after->op->operands[operand].name;
        v->worst_rank = tensor->rank;
        memcpy(v->worst_index, index, (size_t)tensor->rank * sizeof *index);
        v->worst_expected = expected.value;
        v->worst_actual = actual;
        v->worst_bound = expected.bound;
    }
}

static ops_status read_calls(const void *before_args, const void *after_args, call *before,
                             call *after) {
    any_problem problem;
    TRY(read_call(before_args, before));
    TRY(read_call(after_args, after));
    if (before->op != after->op || before->packed)
        return INVALID("before and after must be one operator's, and before needs plain weights");
    TRY(analyze_call(before, &problem));
    for (int i = 0; i < before->op->operand_count; i++) {
        const operand_def *def = &before->op->operands[i];
        const ops_tensor *was = operand_of(before, i), *is = operand_of(after, i);
        if (!was)
            continue;
        TRY(check_data_pointer(before, i));
        if (def->role == OPS_ROLE_INPUT)
            continue;
        if (!is || !same_shape(was, is))
            return INVALID("%s must have one shape before and after", def->name);
        TRY(check_tensor(def->name, is));
        TRY(check_data_pointer(after, i));
    }
    return OPS_OK;
}

/* One piece from each of `samples` even stretches, at a place that follows no stride. */
static int64_t sampled_piece(int64_t pieces, int64_t samples, int64_t sample) {
    range stretch = split_evenly(pieces, 1, samples, sample);
    if (sample == samples - 1)
        return pieces - 1;
    uint64_t mixed = (uint64_t)sample * 0x9e3779b97f4a7c15;
    return stretch.first + (int64_t)((mixed ^ mixed >> 29) % (uint64_t)stretch.count);
}

static ops_status judge_call(const void *before_args, const void *after_args,
                             const ops_judge_options *given, ops_verdict *verdict) {
    ops_judge_options options = ops_judge_defaults();
    if (given)
        TRY(read_sized("options", given, sizeof options, &options, sizeof options));
    call before, after;
    TRY(read_calls(before_args, after_args, &before, &after));

    const reference *ref = before.op->reference;
    judge_sink judge = {.sink = {options.numerics, compare},
                        .after = &after,
                        .exact = options.exact,
                        .verdict = ops_verdict_defaults()};
    int64_t pieces = ref->pieces(&before.args);
    int64_t samples = options.samples > 0 ? min64(options.samples, pieces) : pieces;
    for (int64_t i = 0; i < samples; i++)
        ref->compute(&before.args, samples < pieces ? sampled_piece(pieces, samples, i) : i,
                     &judge.sink);
    judge.verdict.passed = judge.verdict.failed == 0;
    judge.verdict.relative_error =
        judge.largest_error > 0 ? judge.largest_error / judge.largest_value : 0;
    return write_sized("verdict", verdict, &judge.verdict, sizeof judge.verdict);
}

ops_status ops_judge(const void *before, const void *after, const ops_judge_options *options,
                     ops_verdict *verdict) {
    return blame("judge", judge_call(before, after, options, verdict));
}
