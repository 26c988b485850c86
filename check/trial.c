#include "check/trial.h"

#include "check/data.h"
#include "check/examine.h"

#include <inttypes.h>
#include <string.h>
#include <unistd.h>

typedef struct trial {
    subject *subject;
    const job *job;
    const ops_case *model;
    clues clues;
    result *result;
} trial;

bool fits_in_memory(const ops_case *model) {
    enum { COPIES = 3 };
    double memory = (double)sysconf(_SC_PHYS_PAGES) * (double)sysconf(_SC_PAGESIZE);
    return COPIES * instance_bytes(model) < memory ||
           FAILED("the case's tensors (%.3g GB) must fit %d times in memory (%.3g GB)",
                  instance_bytes(model) / 1e9, COPIES, memory / 1e9);
}

static bool bands_are_intact(const instance *live) {
    EACH_OPERAND (i, operand, live->call) {
        bool strayed;
        ptrdiff_t at;
        if (!block_find_stray_write(&live->blocks[i], &strayed, &at))
            return false;
        if (strayed)
            return FAILED("memory %s %s was written, from byte %td outside it",
                          at < 0 ? "before the start of" : "past the end of", operand->name,
                          at < 0 ? -at : at - (ptrdiff_t)live->blocks[i].bytes + 1);
    }
    return true;
}

/* Keeps the first finding. */
static bool find(const trial *t, outcome o) {
    return t->result->outcome == OUTCOME_PASS && conclude(t->result, o);
}

/* Runs what w->before holds, and gives the tensors afterwards, or null. */
static const instance *run_loaded(const trial *t, workload *w) {
    outcome why = OUTCOME_ERROR;
    const instance *after = NULL;
    if (workload_load(w) && subject_run(t->subject, w, t->result, &why) &&
        (after = workload_fetch(w, false)) && bands_are_intact(&w->live) &&
        only_outputs_changed(&w->before, after))
        return after;
    find(t, why);
    return NULL;
}

/* The line of a GEMM's first row, or of another operator's first image; false if there is none. */
static bool line_of_first(const ops_case *model, char line[OPS_LINE_SIZE]) {
    char whole[OPS_LINE_SIZE];
    ops_case_format(model, whole);
    const char *key = strstr(whole, kind_of(model) == OPS_KIND_GEMM ? " m=" : " n=");
    line[0] = '\0';
    if (key)
        append_text(line, OPS_LINE_SIZE, "%.*s1%s", (int)(key + 3 - whole), whole,
                    key + 3 + strcspn(key + 3, " "));
    return key && strcmp(line, whole) != 0;
}

/* The part of `whole` that has the shape of `part`. */
static ops_tensor corner(const ops_case *whole, int index, const ops_tensor *part) {
    ops_tensor t = *ops_case_operand(whole, index)->tensor;
    memcpy(t.shape, part->shape, sizeof t.shape);
    return t;
}

static bool same_bits(const ops_tensor *a, const ops_tensor *b, int64_t position) {
    if (ops_dtype_bits(a->dtype) == 4)
        return element_at(a, position) == element_at(b, position);
    return !memcmp(address_at(a, position), address_at(b, position), ops_dtype_size(a->dtype));
}

static bool same_as_in_batch(const instance *alone, const instance *batch) {
    EACH_OPERAND (i, operand, alone->call) {
        ops_tensor t = corner(batch->call, i, operand->tensor);
        for (int64_t p = 0; operand->role != OPS_ROLE_INPUT && p < ops_tensor_elements(&t); p++)
            if (!same_bits(&t, operand->tensor, p))
                return FAILED("it is not reproducible: element %" PRId64 " of %s is %.9g in the "
                              "batch, but %.9g when the first item runs alone",
                              p, operand->name, element_at(&t, p), element_at(operand->tensor, p));
    }
    return true;
}

/* A reproducible call gives its first item the same bits alone as in the batch. */
static void try_first_alone(const trial *t, const instance *before, const instance *after) {
    char line[OPS_LINE_SIZE];
    ops_case *single = NULL;
    if (!((const ops_args *)ops_case_args(t->model))->reproducible ||
        kind_of(t->model) == OPS_KIND_CONV_BACKWARD_WEIGHTS || /* it sums over the batch */
        !ops_tensor_elements(ops_case_operand(t->model, 0)->tensor) ||
        !line_of_first(t->model, line) || ops_case_parse(line, &single) != OPS_OK)
        return;
    workload w;
    subject_forget(t->subject);
    if (workload_create(&w, t->subject->context, single, PLACE_IN_BANDS)) {
        instance_fill(&w.before, DATA_RANDOM, t->job->seed);
        EACH_OPERAND (i, operand, w.before.call) {
            ops_tensor from = corner(before->call, i, operand->tensor);
            for (int64_t p = 0; p < ops_tensor_elements(&from); p++)
                set_element_at(operand->tensor, p, element_at(&from, p));
        }
        const instance *alone = run_loaded(t, &w);
        if (alone && !same_as_in_batch(alone, after))
            find(t, OUTCOME_FAIL);
    } else {
        find(t, OUTCOME_ERROR);
    }
    subject_forget(t->subject);
    workload_destroy(&w);
    ops_case_destroy(single);
}

static void try_set(trial *t, workload *w, data_set set) {
    if (!fill_set(&w->before, set, t->job)) {
        find(t, OUTCOME_ERROR);
        return;
    }
    const instance *after = run_loaded(t, w);
    if (!after)
        return;
    evidence e = {.before = w->before.call,
                  .after = after->call,
                  .set = set,
                  .exact = t->job->exact,
                  .declared = t->result->declared,
                  .samples = t->subject->options->samples,
                  .context = t->subject->host};
    if (examine(&e, &t->clues, t->result) && (set == SET_RANDOM || set == SET_GIVEN))
        try_first_alone(t, &w->before, after);
}

static bool is_wanted(const trial *t, data_set set) {
    bool chosen =
        t->job->sets >> set & 1 && set_suits(t->model, set) && t->result->outcome == OUTCOME_PASS;
    if (set == SET_SHORT) /* it finds nothing that the random set does not */
        return t->clues.undecided || (chosen && !(t->job->sets >> SET_RANDOM & 1));
    return chosen &&
           ((set != SET_END && set != SET_START) || t->subject->options->device == OPS_DEVICE_CPU);
}

void run_trial(subject *s, const job *j, result *r) {
    ops_case *model;
    trial t = {.subject = s, .job = j, .result = r};
    bool usable = succeeded(NULL, ops_case_parse(j->line, &model)) && fits_in_memory(model);
    t.model = model;
    if (!usable)
        find(&t, OUTCOME_ERROR);
    bool tried = false;
    for (data_set set = 0; usable && set < DATA_SETS; set++) {
        if (!is_wanted(&t, set))
            continue;
        tried = true;
        r->set = r->outcome == OUTCOME_PASS ? set : r->set;
        placement where = set == SET_END     ? PLACE_BEFORE_GUARD
                          : set == SET_START ? PLACE_AFTER_GUARD
                                             : PLACE_IN_BANDS;
        workload w;
        if (workload_create(&w, s->context, model, where))
            try_set(&t, &w, set);
        else
            find(&t, OUTCOME_ERROR);
        workload_destroy(&w);
    }
    set_failure("none of the chosen data sets applies");
    if (!tried)
        find(&t, OUTCOME_UNSUPPORTED);
    subject_forget(s);
    ops_case_destroy(model);
}
