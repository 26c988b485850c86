/* Comparing a call's outputs with the reference, element by element. */
#include "core/parallel.h"
#include "core/plan.h"
#include "ref/tally.h"

#include <math.h>

/* The pieces are tallied in so many parts, whatever the threads, so that a verdict repeats. */
enum { PARTS = 16 };

typedef struct trial {
    call before, after;
    ops_judge_options options;
    int64_t pieces, samples;
    tally *parts;
} trial;

typedef struct judge_sink {
    ref_sink sink;
    const trial *trial;
    tally tally;
} judge_sink;

/* The distance between the numbers of `dtype` around this magnitude. */
static double last_place(ops_dtype dtype, double magnitude) {
    const dtype_facts *facts = &dtypes[dtype];
    if (!is_float(dtype))
        return 1;
    int exponent = ilogb(fmin(fmax(magnitude, power_of_two(facts->min_exponent)), facts->highest));
    return power_of_two(exponent) * power_of_two(1 - facts->significant_bits);
}

/* The most that rounding a number of this size to `dtype` can move it. */
static double rounding_bound(ops_dtype dtype, double magnitude) {
    return is_float(dtype) ? last_place(dtype, magnitude) / 2 : 0;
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

/* What a class that approximates its functions adds to the error of a value of this size. */
static double approximation_error(const trial *t, double size) {
    int bits = t->options.numerics.function_bits;
    return bits && isfinite(size) ? ldexp(fmax(size, 1), -bits) : 0;
}

static void compare(ref_sink *sink, int operand, const int64_t *index, bounded expected) {
    judge_sink *judge = (judge_sink *)sink;
    const call *after = &judge->trial->after;
    const ops_tensor *tensor = operand_of(after, operand);
    ops_dtype dtype = tensor->dtype;
    double actual = ref_load(tensor, offset_of(tensor, index)), size = fabs(expected.value);
    double usual =
        (sink->usual > 0 ? sink->usual : expected.bound / 2) + rounding_bound(dtype, size);
    double approximation = approximation_error(judge->trial, size);
    usual += approximation, expected.bound += approximation;
    if (judge->trial->options.exact)
        expected.bound = 0;
    else if (isfinite(size))
        expected.bound += rounding_bound(dtype, size + expected.bound);
    tally_add(&judge->tally, &(comparison){.operand = after->op->operands[operand].name,
                                           .rank = tensor->rank,
                                           .index = index,
                                           .expected = expected,
                                           .actual = actual,
                                           .share = share_of_bound(dtype, expected, actual),
                                           .usual = usual,
                                           .last_place = last_place(dtype, size),
                                           .dtype = dtype});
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
    return stretch.first + (int64_t)((mixed ^ mixed >> 29) % (uint64_t)max64(stretch.count, 1));
}

static void judge_part(const void *state, int64_t part, void *slot) {
    (void)slot;
    const trial *t = state;
    judge_sink judge = {{t->options.numerics, compare}, t};
    range mine = split_evenly(t->samples, 1, PARTS, part);
    for (int64_t i = mine.first; i < mine.first + mine.count; i++) {
        int64_t piece = t->samples < t->pieces ? sampled_piece(t->pieces, t->samples, i) : i;
        t->before.op->reference->compute(&t->before.args, piece, &judge.sink);
    }
    t->parts[part] = judge.tally;
}

static ops_status check_bits(const char *name, int bits) {
    int most = dtypes[OPS_F64].significant_bits;
    return bits >= 0 && bits <= most ? OPS_OK
                                     : INVALID("%s (%d) must be from 0 to %d", name, bits, most);
}

static ops_status read_options(const ops_judge_options *given, ops_judge_options *options) {
    *options = ops_judge_defaults();
    if (given)
        TRY(read_sized("options", given, sizeof given->size, options, sizeof *options));
    if (options->context && options->context->machine.device == OPS_DEVICE_CUDA)
        return INVALID("context is a GPU's, but judging needs a CPU's or none");
    TRY(check_bits("function_bits", options->numerics.function_bits));
    TRY(check_bits("input_bits", options->numerics.input_bits));
    return check_bits("accumulator_bits", options->numerics.accumulator_bits);
}

static ops_status judge_call(const void *before, const void *after, const ops_judge_options *given,
                             ops_verdict *verdict) {
    tally parts[PARTS];
    trial t = {.parts = parts};
    TRY(read_options(given, &t.options));
    TRY(read_calls(before, after, &t.before, &t.after));
    t.pieces = t.before.op->reference->pieces(&t.before.args);
    t.samples = t.options.samples > 0 ? min64(t.options.samples, t.pieces) : t.pieces;

    ops_context *context = t.options.context;
    if (context) {
        config all_threads = {.workers = context->machine.threads};
        launch l = {.context = context, .machine = &context->machine, .config = &all_threads};
        parallel_run(&l, PARTS, judge_part, &t);
    } else {
        for (int part = 0; part < PARTS; part++)
            judge_part(&t, part, NULL);
    }
    for (int part = 1; part < PARTS; part++)
        tally_merge(&parts[0], &parts[part]);
    ops_verdict full = tally_verdict(&parts[0], t.samples, t.options.random_data);
    return write_sized("verdict", verdict, &full, sizeof full);
}

ops_status ops_judge(const void *before, const void *after, const ops_judge_options *options,
                     ops_verdict *verdict) {
    return blame("judge", judge_call(before, after, options, verdict));
}
