#include "tests/solvers.h"

#include "harness/elements.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_CHOICES = 4096, MAX_SOLVERS = 128 };

typedef struct choices {
    ops_choice list[MAX_CHOICES];
    int count;
} choices;

static char solvers_run[MAX_SOLVERS][OPS_SOLVER_NAME_SIZE];

bool solver_has_run(const char *name) {
    for (int i = 0; i < MAX_SOLVERS; i++)
        if (!strcmp(solvers_run[i], name))
            return true;
    return false;
}

static void note_solver(const ops_choice *choice) {
    for (int i = 0; i < MAX_SOLVERS && !solver_has_run(choice->solver); i++)
        if (!solvers_run[i][0])
            memcpy(solvers_run[i], choice->solver, sizeof choice->solver);
}

static void collect(void *state, const ops_choice *choice, const char *refusal) {
    choices *all = state;
    assert_true(all->count < MAX_CHOICES);
    if (!refusal)
        all->list[all->count++] = *choice;
}

double get_element(const ops_tensor *tensor, int64_t position) {
    return element_at(tensor, position);
}

void set_element(const ops_tensor *tensor, int64_t position, double value) {
    set_element_at(tensor, position, value);
}

const ops_tensor *tensor_named(const instance *in, const char *name) {
    EACH_OPERAND (i, operand, in->call)
        if (!strcmp(operand->name, name))
            return operand->tensor;
    set_failure("the case has no tensor %s", name);
    MUST(false);
}

static bool run_choice(workload *w, const ops_choice *choice, result_check check, void *state) {
    ops_context *c = w->context;
    block workspace;
    const instance *after = NULL;
    bool passed = block_create(&workspace, c, testing_cuda() ? PLACE_ON_DEVICE : PLACE_BEFORE_GUARD,
                               choice->workspace_bytes, 0) &&
                  block_poison(&workspace) &&
                  succeeded(c, ops_set_solver(c, choice->configuration)) && workload_reset(w);
    ops_set_workspace(c, workspace.start, workspace.bytes);
    passed = passed && succeeded(c, workload_run(w)) && (after = workload_fetch(w, false)) &&
             only_outputs_changed(&w->before, after) && check(w, after, choice, state);
    ops_set_workspace(c, NULL, 0);
    block_destroy(&workspace);
    note_solver(choice);
    return passed;
}

static void name_the_culprit(const workload *w, const char *configuration) {
    char line[OPS_LINE_SIZE];
    ops_case_format(w->before.call, line);
    set_failure("%s\n  ops-bench --threads %d --solver %s '%s'   (on %s)", failure(),
                ops_context_threads(w->context), configuration, line, ops_context_isa(w->context));
}

void for_each_solver(workload *w, result_check check, void *state) {
    ops_context *c = w->context;
    choices *all = must_allocate(1, sizeof *all);
    const void *args = ops_case_args(w->live.call);
    ops_case_set_packed(w->live.call, NULL);
    MUST(succeeded(c, ops_set_solver(c, NULL)) &&
         succeeded(c,
                   ops_list_solvers(c, args, ops_case_wants_packing(w->live.call), collect, all)));
    if (all->count == 0) { /* right only if there is nothing to compute */
        all->list[0] = ops_choice_defaults();
        all->count = 1;
    }
    for (int i = 0; i < all->count; i++) {
        const ops_choice *choice = &all->list[i];
        if (!succeeded(c, ops_set_solver(c, choice->configuration)) || !workload_pack(w) ||
            !run_choice(w, choice, check, state)) {
            name_the_culprit(w, choice->configuration);
            MUST(false);
        }
    }
    ops_set_solver(c, NULL);
    free(all);
}

/* Most configurations give the same bits, so each result is judged only once. */
typedef struct judging {
    bool exact;
    int count;
    uint64_t passed[MAX_CHOICES];
} judging;

static uint64_t fingerprint(const instance *after, const ops_numerics *numerics) {
    uint64_t hash = (uint64_t)numerics->winograd << 16 | (uint64_t)numerics->input_bits;
    EACH_OPERAND (i, operand, after->call) {
        const block *b = &after->blocks[i];
        for (size_t at = 0; operand->role != OPS_ROLE_INPUT && at < b->bytes; at += 8) {
            uint64_t word = 0;
            memcpy(&word, b->start + at, b->bytes - at < 8 ? b->bytes - at : 8);
            hash ^= word;
            hash = next_random(&hash);
        }
    }
    return hash;
}

static bool judge(workload *w, const instance *after, const ops_choice *choice, void *state) {
    judging *j = state;
    uint64_t hash = fingerprint(after, &choice->numerics);
    for (int i = 0; i < j->count; i++)
        if (j->passed[i] == hash)
            return true;
    ops_judge_options options = ops_judge_defaults();
    options.numerics = choice->numerics;
    options.exact = j->exact && !choice->numerics.winograd;
    ops_verdict verdict;
    if (!workload_judge(w, &options, &verdict))
        return false;
    if (verdict.passed)
        j->passed[j->count++] = hash;
    else
        explain_verdict(&verdict);
    return verdict.passed;
}

void judge_each_solver(workload *w, bool exact) {
    for_each_solver(w, judge, &(judging){.exact = exact});
}

static void make_from(workload *w, placement where, const char *format, va_list values) {
    char line[OPS_LINE_SIZE];
    vsnprintf(line, sizeof line, format, values);
    ops_case *model = parse_case("%s", line);
    MUST(workload_create(w, context, model, where) &&
         workload_fill(w, DATA_RANDOM, (uint64_t)random_between(0, 1 << 30)));
    ops_case_destroy(model);
}

void make_workload(workload *w, const char *format, ...) {
    va_list values;
    va_start(values, format);
    make_from(w, PLACE_BEFORE_GUARD, format, values);
    va_end(values);
}

static void check_data(data_kind kind, placement where, const char *format, va_list values) {
    workload w;
    make_from(&w, where, format, values);
    if (kind == DATA_INTEGERS)
        MUST(workload_fill(&w, kind, (uint64_t)random_between(0, 1 << 30)));
    judge_each_solver(&w, kind == DATA_INTEGERS);
    workload_destroy(&w);
}

void check_case(const char *format, ...) {
    va_list values;
    va_start(values, format);
    check_data(DATA_RANDOM, PLACE_BEFORE_GUARD, format, values);
    va_end(values);
}

void check_exact_case(const char *format, ...) {
    va_list values, again;
    va_start(values, format);
    va_copy(again, values);
    check_data(DATA_RANDOM, PLACE_BEFORE_GUARD, format, values);
    check_data(DATA_INTEGERS, PLACE_AFTER_GUARD, format, again);
    va_end(again);
    va_end(values);
}
