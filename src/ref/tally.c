#include "ref/tally.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

/* The limits for many pieces, and the standard errors that a small sample may add to them. */
#define RMS_LIMIT 1.0
#define BIAS_LIMIT 0.5
#define SAMPLING_ALLOWANCE 4.0

/* Below these, mlu-ops' diff3 takes the absolute error. */
#define DIFF3_TINY 1e-6
#define DIFF3_TINY_16_BITS 1e-4

static int64_t common_divisor(int64_t a, int64_t b) {
    return b ? common_divisor(b, a % b) : a;
}

/* Widens the region of wrong elements to hold another one. */
static void widen_region(ops_verdict *v, const ops_verdict *other) {
    if (!other->failed_operand || (v->failed_operand && v->failed_operand != other->failed_operand))
        return;
    const ops_verdict *old = v->failed_operand ? v : other;
    for (int axis = 0; axis < OPS_MAX_RANK; axis++) {
        int64_t apart = llabs(old->failed_first[axis] - other->failed_first[axis]);
        int64_t step = common_divisor(old->failed_step[axis], other->failed_step[axis]);
        v->failed_step[axis] = common_divisor(step, apart);
        v->failed_first[axis] = min64(old->failed_first[axis], other->failed_first[axis]);
        v->failed_last[axis] = max64(old->failed_last[axis], other->failed_last[axis]);
    }
    v->failed_operand = other->failed_operand;
}

static void merge_places(ops_verdict *v, const ops_verdict *other) {
    widen_region(v, other);
    if (!other->worst_operand || (v->worst_operand && other->worst_share <= v->worst_share))
        return;
    v->worst_share = other->worst_share;
    v->worst_operand = other->worst_operand;
    v->worst_rank = other->worst_rank;
    memcpy(v->worst_index, other->worst_index, sizeof v->worst_index);
    v->worst_expected = other->worst_expected;
    v->worst_actual = other->worst_actual;
    v->worst_bound = other->worst_bound;
}

static void note_place(ops_verdict *v, const comparison *c, bool failed) {
    ops_verdict one = {.worst_share = c->share,
                       .worst_operand = c->operand,
                       .worst_rank = c->rank,
                       .worst_expected = c->expected.value,
                       .worst_actual = c->actual,
                       .worst_bound = c->expected.bound,
                       .failed_operand = failed ? c->operand : NULL};
    for (int axis = 0; axis < c->rank; axis++)
        one.worst_index[axis] = one.failed_first[axis] = one.failed_last[axis] = c->index[axis];
    merge_places(v, &one);
}

static void measure(tally *t, const comparison *c) {
    double size = fabs(c->expected.value), error = fabs(c->actual - c->expected.value);
    t->largest_error = fmax(t->largest_error, error);
    t->largest_value = fmax(t->largest_value, size);
    if (!is_float(c->dtype))
        return;
    t->verdict.ulps = fmax(t->verdict.ulps, error / c->last_place);
    double tiny = dtypes[c->dtype].bytes < (int)sizeof(float) ? DIFF3_TINY_16_BITS : DIFF3_TINY;
    t->verdict.diff3 = fmax(t->verdict.diff3, size < tiny ? error : error / size);
    t->errors += error, t->squared_errors += error * error;
    t->values += size, t->squared_values += size * size;

    /* Correct rounding counts as no error, so a value that repeats cannot look like a bias. */
    double outward = c->expected.value < 0 ? -1 : 1;
    double scaled = c->share > 0 ? outward * (c->actual - c->expected.value) / c->usual : 0;
    t->scaled_count++;
    t->scaled_errors += scaled, t->squared_scaled_errors += scaled * scaled;
}

void tally_add(tally *t, const comparison *c) {
    ops_verdict *v = &t->verdict;
    bool failed = !(c->share <= 1);
    if (failed || c->share > v->worst_share || !v->checked)
        note_place(v, c, failed);
    v->checked++;
    v->failed += failed;
    if (isfinite(c->expected.value) && isfinite(c->actual))
        measure(t, c);
}

void tally_merge(tally *t, const tally *other) {
    ops_verdict *v = &t->verdict;
    merge_places(v, &other->verdict);
    v->checked += other->verdict.checked;
    v->failed += other->verdict.failed;
    v->ulps = fmax(v->ulps, other->verdict.ulps);
    v->diff3 = fmax(v->diff3, other->verdict.diff3);
    t->largest_error = fmax(t->largest_error, other->largest_error);
    t->largest_value = fmax(t->largest_value, other->largest_value);
    t->errors += other->errors, t->squared_errors += other->squared_errors;
    t->values += other->values, t->squared_values += other->squared_values;
    t->scaled_count += other->scaled_count;
    t->scaled_errors += other->scaled_errors;
    t->squared_scaled_errors += other->squared_scaled_errors;
}

/* No error is no error, even among zeros. */
static double ratio(double error, double whole) {
    return error != 0 ? error / whole : 0;
}

ops_verdict tally_verdict(const tally *t, int64_t pieces, bool random_data) {
    ops_verdict v = t->verdict;
    v.size = sizeof v;
    v.relative_error = ratio(t->largest_error, t->largest_value);
    v.nmse = ratio(t->squared_errors, t->squared_values);
    v.diff1 = ratio(t->errors, t->values);
    v.diff2 = sqrt(v.nmse);
    v.rms = sqrt(ratio(t->squared_scaled_errors, (double)t->scaled_count));
    v.bias = ratio(t->scaled_errors, (double)t->scaled_count);
    double allowance = SAMPLING_ALLOWANCE / sqrt((double)max64(min64(pieces, t->scaled_count), 1));
    v.rms_limit = RMS_LIMIT + allowance;
    v.bias_limit = BIAS_LIMIT + allowance;
    v.passed =
        !v.failed && (!random_data || (v.rms <= v.rms_limit && fabs(v.bias) <= v.bias_limit));
    return v;
}
