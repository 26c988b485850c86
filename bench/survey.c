#include "bench/survey.h"

#include "bench/timer.h"
#include "harness/workload.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Of one solver's configurations, only those that the cost model likes best are timed. */
enum { MAX_ENTRIES = 48, SAMPLES = 100 };

typedef struct entry {
    ops_choice choice;
    const char *refusal;
    bool wrong;
    double seconds[MAX_ROUNDS];
} entry;

typedef struct survey {
    const char *only; /* a solver, or null for the best configuration of each */
    int count;
    entry entries[MAX_ENTRIES + 1]; /* by estimate, refusals last */
} survey;

static void collect(void *state, const ops_choice *choice, const char *refusal) {
    survey *s = state;
    if (s->only && strcmp(s->only, choice->solver) != 0)
        return;
    int at = s->count;
    for (int i = 0; i < s->count && !s->only; i++)
        if (!strcmp(s->entries[i].choice.solver, choice->solver))
            at = i;
    if (at < s->count && s->entries[at].choice.estimated_seconds <= choice->estimated_seconds)
        return;
    s->count += at == s->count && at < MAX_ENTRIES;
    for (; at > 0 && !refusal &&
           (s->entries[at - 1].refusal ||
            s->entries[at - 1].choice.estimated_seconds > choice->estimated_seconds);
         at--)
        s->entries[at] = s->entries[at - 1];
    s->entries[at] = (entry){.choice = *choice, .refusal = refusal};
}

static bool run_once(void *w) {
    return succeeded(((workload *)w)->context, workload_run(w));
}

static bool is_right(const arena *a, workload *w, const ops_choice *choice) {
    ops_judge_options judging = ops_judge_defaults();
    judging.numerics = choice->numerics, judging.context = a->host;
    judging.samples = SAMPLES;
    ops_verdict verdict;
    return workload_reset(w) && run_once(w) && workload_judge(w, &judging, &verdict) &&
           verdict.passed;
}

static bool take_turn(const arena *a, workload *w, entry *e, int round) {
    timer t = {
        .context = w->context, .cold = a->options->cold, .call = run_once, .state = w, .work = w};
    if (!succeeded(w->context, ops_set_solver(w->context, e->choice.configuration)) ||
        !workload_pack(w))
        return false;
    e->wrong = round == 0 && !is_right(a, w, &e->choice);
    bool fine = e->wrong || (timer_calibrate(&t) && timer_turn(&t, &e->seconds[round]));
    timer_release(&t);
    return fine;
}

static int print_survey(const survey *s, int rounds) {
    int status = 0;
    for (const entry *e = s->entries; e < s->entries + s->count; e++) {
        if (e->refusal)
            printf("  %-44s refuses: %s\n", e->choice.solver, e->refusal);
        else if (e->wrong)
            printf("  %-44s WRONG\n", e->choice.configuration);
        else
            printf("  %-44s %11.2f us, estimated %11.2f us, workspace %zu bytes\n",
                   e->choice.configuration, median(e->seconds, rounds) * 1e6,
                   e->choice.estimated_seconds * 1e6, e->choice.workspace_bytes);
        status = e->wrong ? EXIT_WRONG : status;
    }
    return status;
}

int survey_solvers(arena *a, const listed_case *listed) {
    survey *s = must_allocate(1, sizeof *s);
    s->only = a->options->solver;
    ops_case *model;
    workload w = {0};
    bool fine = succeeded(NULL, ops_case_parse(listed->line, &model)) &&
                workload_create(&w, a->context, model, PLACE_ON_DEVICE) &&
                workload_fill(&w, DATA_MODEST, 1) &&
                succeeded(a->context, ops_list_solvers(a->context, ops_case_args(w.live.call),
                                                       ops_case_wants_packing(model), collect, s));
    for (int round = 0; round < a->options->rounds; round++)
        for (entry *e = s->entries; fine && e < s->entries + s->count; e++)
            fine = e->refusal || e->wrong || take_turn(a, &w, e, round);
    if (fine && s->only && s->count == 0)
        fine = FAILED("this operator has no solver named %s", s->only);
    if (fine)
        puts(listed->line);
    else
        fprintf(stderr, "ops-bench: %s: %s\n", listed->place, failure());
    int status = fine ? print_survey(s, a->options->rounds) : EXIT_USAGE;
    workload_destroy(&w);
    ops_case_destroy(model);
    free(s);
    return status;
}
