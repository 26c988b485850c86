/* The rules of ops-check's suite, with each solver. */
#include "check/cases.h"
#include "check/data.h"
#include "tests/examples.h"

typedef struct rule {
    workload w;
    bool exact;
} rule;

static bool keeps_rule(void *state) {
    rule *r = state;
    ops_judge_options judging = ops_judge_defaults();
    ops_verdict verdict;
    if (!run_afresh(&r->w, &judging.numerics))
        return false;
    judging.exact = r->exact && !judging.numerics.winograd;
    judging.samples = is_full_test() ? 0 : 100;
    if (!workload_judge(&r->w, &judging, &verdict))
        return false;
    if (!verdict.passed)
        explain_verdict(&verdict);
    return verdict.passed;
}

static void check_rule(void *failures, const job *j) {
    rule r = {.exact = j->exact};
    ops_case *model = parse_case("%s", j->line);
    MUST(workload_create(&r.w, context, model, PLACE_BEFORE_GUARD) &&
         fill_set(&r.w.before, SET_GIVEN, j) && workload_load(&r.w));
    if (!with_each_solver(model, keeps_rule, &r)) {
        print_error("%s: --values '%s' '%s' (on %s)\n  %s\n", j->name, j->values, j->line,
                    ops_context_isa(context), failure());
        ++*(int *)failures;
    }
    workload_destroy(&r.w);
    ops_case_destroy(model);
}

TEST(every_solver_keeps_every_rule) {
    int failures = 0;
    visit_rules(&(options){.sets = 1U << SET_GIVEN, .seed = 1}, check_rule, &failures);
    assert_int_equal(failures, 0);
}
