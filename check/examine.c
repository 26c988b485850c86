#include "check/examine.h"

#include "check/data.h"
#include "harness/workload.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

/* Without --samples, the reference does about this much arithmetic for one data set. */
#define MOST_FLOPS 4e9

/* The sets at inaccessible pages are there to crash, and other sets have judged the values. */
enum { GUARDED_SAMPLES = 1000 };

enum { F32_BITS = 24, LARGEST_PRODUCT = 9, EPILOGUE_BITS = 5 };

static int64_t output_elements(const ops_case *c) {
    int64_t count = 0;
    EACH_OPERAND (i, operand, c)
        count += operand->role != OPS_ROLE_INPUT ? ops_tensor_elements(operand->tensor) : 0;
    return count;
}

/* The length of a GEMM's or a convolution's sums. */
static double depth_of(const ops_case *c) {
    return ops_case_flops(c) / 2 / fmax((double)output_elements(c), 1);
}

static int64_t samples_for(const evidence *e) {
    if (e->samples < 0 && (e->set == SET_END || e->set == SET_START))
        return GUARDED_SAMPLES;
    if (e->samples >= 0 || ops_case_flops(e->before) <= MOST_FLOPS)
        return e->samples > 0 ? e->samples : 0;
    double pieces = (double)output_elements(e->before);
    if (is_attention(e->before)) { /* a piece is a row */
        const ops_tensor *q = ops_case_operand(e->before, 0)->tensor;
        pieces /= (double)q->shape[q->rank - 1];
    }
    return (int64_t)ceil(pieces * MOST_FLOPS / ops_case_flops(e->before));
}

/* Whether the line has this key, with one of these values: "|max|min|". */
static bool has_value(const char *line, const char *key, const char *values) {
    const char *at = strstr(line, key);
    char value[LABEL_SIZE] = "";
    if (at)
        APPEND(value, "|%.*s|", (int)strcspn(at + strlen(key), " "), at + strlen(key));
    return strstr(values, at ? value : "||");
}

/* Whether every step is exact on small integers, in any order. */
static bool is_exact_on_integers(const evidence *e) {
    char line[OPS_LINE_SIZE];
    ops_case_format(e->before, line);
    switch (kind_of(e->before)) {
    case OPS_KIND_GEMM:
    case OPS_KIND_CONV: {
        int bits = e->declared.accumulator_bits ? e->declared.accumulator_bits : F32_BITS;
        const char *halves = "||-2|-1|-0.5|0|0.5|1|2|";
        bool rounds_twice =
            e->declared.input_bits &&
            ops_dtype_size(find_named(e->before, "y")->tensor->dtype) < sizeof(float);
        bool is_quantized = is_integer_type(ops_case_operand(e->before, 1)->tensor->dtype) ||
                            find_named(e->before, "y_scale");
        return !is_quantized && !e->declared.winograd && !rounds_twice &&
               has_value(line, " act=", "||relu|") && has_value(line, " alpha=", halves) &&
               has_value(line, " beta=", halves) &&
               LARGEST_PRODUCT * (depth_of(e->before) + 1) < ldexp(1, bits - EPILOGUE_BITS);
    }
    case OPS_KIND_CONV_BACKWARD_DATA:
    case OPS_KIND_CONV_BACKWARD_WEIGHTS: { /* no sum has more terms than dy has elements */
        const ops_tensor *dy = find_named(e->before, "dy")->tensor;
        return !e->declared.winograd && !e->declared.input_bits && !e->declared.accumulator_bits &&
               LARGEST_PRODUCT * (double)(ops_tensor_elements(dy) + 1) < ldexp(1, F32_BITS);
    }
    case OPS_KIND_BINARY: return has_value(line, " fn=", "|add|sub|mul|min|max|");
    case OPS_KIND_REDUCE: return has_value(line, " fn=", "|sum|min|max|argmax|");
    default: return false; /* those that only move or select values have bounds of 0 anyway */
    }
}

static bool judge_as(const evidence *e, ops_numerics numerics, ops_verdict *verdict) {
    ops_judge_options options = ops_judge_defaults();
    options.exact =
        e->set == SET_GIVEN ? e->exact : e->set == SET_INTEGERS && is_exact_on_integers(e);
    options.numerics = numerics;
    options.samples = samples_for(e);
    options.random_data = e->set == SET_RANDOM || e->set == SET_SHORT;
    options.context = e->context;
    *verdict = ops_verdict_defaults();
    return succeeded(
        NULL, ops_judge(ops_case_args(e->before), ops_case_args(e->after), &options, verdict));
}

static const char *axis_name(const ops_case *c, int rank, int axis) {
    static const char *const matrix[] = {"column", "row", "batch"};
    static const char *const image[] = {"column", "row", "plane"};
    int from_end = rank - 1 - axis;
    switch (kind_of(c)) {
    case OPS_KIND_CONV_BACKWARD_WEIGHTS:
        return axis == 0 ? "filter" : axis == 1 ? "channel" : image[from_end < 2 ? from_end : 2];
    case OPS_KIND_CONV:
    case OPS_KIND_CONV_BACKWARD_DATA:
    case OPS_KIND_POOL:
    case OPS_KIND_BATCHNORM:
    case OPS_KIND_GROUPNORM:
    case OPS_KIND_RESIZE:
    case OPS_KIND_PREPROCESS:
        return rank == 1   ? "channel"
               : axis == 0 ? "image"
               : axis == 1 ? "channel"
                           : image[from_end < 2 ? from_end : 2];
    case OPS_KIND_ATTENTION:
    case OPS_KIND_ATTENTION_BACKWARD:
        return from_end < 2 ? matrix[from_end] : from_end == 2 ? "head" : "batch";
    default: return matrix[from_end < 2 ? from_end : 2];
    }
}

static void describe_stretch(result *r, const char *name, int64_t size, int64_t first, int64_t last,
                             int64_t step) {
    if (first == 0 && last == size - 1 && step <= 1)
        return;
    APPEND(r->where, "%s", *r->where ? ", " : "");
    if (first == last && (first == 0 || first == size - 1))
        APPEND(r->where, "%s %s", first ? "last" : "first", name);
    else if (first == last)
        APPEND(r->where, "%s %" PRId64, name, first);
    else if (step == size - 1)
        APPEND(r->where, "first and last %s", name);
    else
        APPEND(r->where, "%s %" PRId64 " to %" PRId64, name, first, last);
    if (step > 1 && step < size - 1)
        APPEND(r->where, " in steps of %" PRId64, step);
}

static void describe_region(const evidence *e, const ops_verdict *v, result *r) {
    const ops_tensor *t = find_named(e->after, v->failed_operand)->tensor;
    for (int axis = 0; axis < t->rank; axis++)
        describe_stretch(r, axis_name(e->after, t->rank, axis), t->shape[axis],
                         v->failed_first[axis], v->failed_last[axis], v->failed_step[axis]);
    APPEND(r->where, "%s",
           *r->where                    ? " only"
           : v->failed * 2 > v->checked ? "throughout"
                                        : "scattered");
}

static bool still_holds_poison(const ops_tensor *t, const int64_t *index) {
    int64_t offset = 0;
    for (int axis = 0; axis < t->rank; axis++)
        offset += index[axis] * t->strides[axis];
    /* In an integer of one byte, the poison is an ordinary value. */
    return (ops_dtype_size(t->dtype) > 1 || !is_integer_type(t->dtype)) &&
           !memcmp(element_address(t, offset), &(uint64_t){UINT64_MAX}, ops_dtype_size(t->dtype));
}

static void explain(const evidence *e, const ops_verdict *v, result *r) {
    if (!v->failed) {
        set_failure("each element is within its bound, but the errors are too %s for the declared "
                    "class: RMS %.3g (limit %.2f), bias %.3g (limit %.2f)",
                    v->rms > v->rms_limit ? "large" : "one-sided", v->rms, v->rms_limit, v->bias,
                    v->bias_limit);
        return;
    }
    explain_verdict(v);
    if (still_holds_poison(find_named(e->after, v->worst_operand)->tensor, v->worst_index))
        set_failure("%s; that is the poison, so it was never written, or made from memory that is "
                    "no input",
                    failure());
    else if (isnan(v->worst_expected))
        set_failure("%s; a NaN is lost", failure());
    else if (e->set == SET_EXTREME && is_int8_product(e->before))
        set_failure("%s; the factors are at the ends of their ranges, where sums of pairs of "
                    "products saturate 16 bits",
                    failure());
    if (v->checked > 1)
        describe_region(e, v, r);
}

void describe_class(const ops_numerics *numerics, char text[LABEL_SIZE]) {
    text[0] = '\0';
    if (numerics->input_bits)
        append_text(text, LABEL_SIZE, "inputs of %d bits", numerics->input_bits);
    if (numerics->accumulator_bits)
        append_text(text, LABEL_SIZE, "%ssums of %d bits", *text ? ", " : "",
                    numerics->accumulator_bits);
    if (numerics->function_bits)
        append_text(text, LABEL_SIZE, "%sfunctions of %d bits", *text ? ", " : "",
                    numerics->function_bits);
    append_text(text, LABEL_SIZE, "%s%s", *text ? "" : "f32",
                numerics->winograd ? ", Winograd" : "");
}

static bool fits(const evidence *e, ops_numerics numerics) {
    ops_verdict verdict;
    return judge_as(e, numerics, &verdict) && verdict.passed;
}

/* Rounding both factors to b bits leaves a relative RMS error of this much times 2^-b. Rounding
 * each partial sum of n leaves half of it times the square root of n. */
#define ERROR_OF_ROUNDED_FACTORS 0.6

static void guess_from_random(const evidence *e, const ops_verdict *declared, clues *found,
                              result *r) {
    static const ops_numerics plain, winograd = {.winograd = 1};
    ops_verdict v = *declared;
    if (memcmp(&e->declared, &plain, sizeof plain) != 0 && !judge_as(e, plain, &v))
        return;
    found->bits = -log2(v.diff2 / ERROR_OF_ROUNDED_FACTORS);
    /* A few wild errors are a fault, and tell nothing about precision. */
    bool widespread = found->bits > 3 && found->bits < F32_BITS &&
                      (v.failed * 10 > v.checked || v.worst_share < 4);
    if (v.passed)
        APPEND(r->appears, "f32");
    else if (is_convolution(e->before) && e->declared.winograd && fits(e, winograd))
        APPEND(r->appears, "f32, Winograd");
    else if (widespread && isfinite(v.worst_share)) {
        found->undecided = is_product(e->before) ? r : NULL;
        APPEND(r->appears, "%s%.0f bits", v.bias < -v.rms / 2 ? "truncated, " : "", found->bits);
    }
}

static void guess_from_short(const evidence *e, const clues *found) {
    result *r = found->undecided;
    bool truncates = strstr(r->appears, "truncated");
    r->appears[0] = '\0';
    if (fits(e, (ops_numerics){0}))
        APPEND(r->appears, "inputs of %.0f bits%s", found->bits + truncates,
               truncates ? ", truncated" : "");
    else if (truncates)
        APPEND(r->appears, "truncated sums");
    else if (is_convolution(e->before) && fits(e, (ops_numerics){.winograd = 1}))
        APPEND(r->appears, "f32, Winograd");
    else
        APPEND(r->appears, "sums of about %.0f bits",
               found->bits + log2(fmax(sqrt(depth_of(e->before)) / 2, 1)));
}

bool examine(const evidence *e, clues *found, result *r) {
    ops_numerics allowed = e->declared;
    if (((const ops_args *)ops_case_args(e->before))->math == OPS_MATH_STRICT)
        allowed.winograd = allowed.function_bits = 0;
    if (e->set == SET_SHORT && found->undecided)
        guess_from_short(e, found);
    if (r->outcome != OUTCOME_PASS)
        return false;
    r->set = e->set;
    ops_verdict v;
    if (!judge_as(e, allowed, &v))
        return conclude(r, OUTCOME_ERROR);
    if (!r->measures.size) {
        r->elements = output_elements(e->before);
        r->measures = v;
        r->measures.worst_operand = r->measures.failed_operand = NULL;
    }
    if (e->set == SET_RANDOM && v.passed && is_int8_product(e->before))
        APPEND(r->appears, "s32");
    else if (e->set == SET_RANDOM && v.checked)
        guess_from_random(e, &v, found, r);
    if (v.passed)
        return true;
    explain(e, &v, r);
    r->is_only_wrong = true;
    return conclude(r, OUTCOME_FAIL);
}
