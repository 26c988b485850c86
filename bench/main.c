/* ops-bench: checks and times operators, in turns with other libraries. */
#include "bench/report.h"
#include "bench/survey.h"
#include "harness/instance.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

/* A race holds the data as it was made, the tensors that run, and packed or reordered copies. */
enum { COPIES_IN_MEMORY = 3 };

static arena the_arena;
static const reporter *the_reporter;
static int exit_status;

static void complain(const char *place, const char *who, const char *message, int status) {
    fprintf(stderr, "ops-bench: %s%s%s%s%s\n", place, *place ? ": " : "", who, *who ? ": " : "",
            message);
    if (exit_status != EXIT_WRONG)
        exit_status = status;
}

static void show_progress(const listed_case *listed) {
    const case_list *all = &the_arena.options->cases;
    if (!isatty(STDERR_FILENO))
        return;
    fputs("\r\033[K", stderr);
    if (listed)
        fprintf(stderr, "[%td/%zu] %.60s", listed - all->cases + 1, all->count, listed->line);
}

static void set_counters(gbench_state *state, const case_result *r) {
    gbench_set_label(state, r->choice.solver);
    gbench_set_counter(state, "count", (double)r->listed->count);
    for (int i = 0; i < r->contender_count; i++) {
        const contender_result *c = &r->contenders[i];
        char name[OPS_MESSAGE_SIZE + 8];
        if (c->outcome != OUTCOME_TIMED)
            continue;
        snprintf(name, sizeof name, "%s_us", c->name);
        gbench_set_counter(state, name, c->seconds * 1e6);
        snprintf(name, sizeof name, "%s_ratio", c->name);
        if (i > 0)
            gbench_set_counter(state, name, c->ratio);
    }
}

static void run_case(gbench_state *state, void *listed) {
    case_result result = {.listed = listed};
    show_progress(listed);
    bool raced = race(&the_arena, state, &result);
    show_progress(NULL);
    if (!raced) {
        complain(result.listed->place, "", failure(), EXIT_USAGE);
        gbench_fail(state, failure());
        return;
    }
    for (int i = 0; i < result.contender_count; i++) {
        const contender_result *c = &result.contenders[i];
        if (c->outcome == OUTCOME_WRONG || (i == 0 && c->outcome == OUTCOME_DECLINED))
            complain(result.listed->place, c->name, c->note,
                     c->outcome == OUTCOME_WRONG ? EXIT_WRONG : EXIT_USAGE);
    }
    if (result.contenders[0].outcome == OUTCOME_TIMED)
        set_counters(state, &result);
    else
        gbench_fail(state, result.contenders[0].note);
    if (the_reporter->add)
        the_reporter->add(&the_arena, &result);
    fflush(stdout);
}

static bool fits_memory(const listed_case *listed) {
    double available = (double)sysconf(_SC_PHYS_PAGES) * (double)sysconf(_SC_PAGESIZE);
    ops_case *parsed;
    if (!succeeded(NULL, ops_case_parse(listed->line, &parsed)))
        return false;
    double needed = COPIES_IN_MEMORY * instance_bytes(parsed);
    ops_case_destroy(parsed);
    return needed <= available ||
           FAILED("%s: the case needs %.1f GiB of memory, but the machine has %.1f GiB",
                  listed->place, needed / 0x1p30, available / 0x1p30);
}

static void race_all(const options *o) {
    static const reporter none;
    const reporter *const reporters[] = {&table_reporter, &jsonl_reporter, &csv_reporter, &none};
    the_reporter = reporters[o->format];
    for (size_t i = 0; i < o->cases.count; i++)
        gbench_register(o->cases.cases[i].line, run_case, &o->cases.cases[i], o->rounds);
    if (the_reporter->begin)
        the_reporter->begin(&the_arena);
    if (gbench_run(o->format == FORMAT_GBENCH) == 0)
        complain("", "", "the filter selects no case", EXIT_USAGE);
    if (the_reporter->end)
        the_reporter->end(&the_arena);
}

static void survey_all(const options *o) {
    for (size_t i = 0; i < o->cases.count; i++) {
        int status = survey_solvers(&the_arena, &o->cases.cases[i]);
        exit_status = status && exit_status != EXIT_WRONG ? status : exit_status;
    }
}

static bool run_all(const options *o) {
    for (size_t i = 0; i < o->cases.count; i++)
        if (!fits_memory(&o->cases.cases[i]))
            return false;
    bool opened = arena_open(&the_arena, o);
    if (opened && o->list_solvers)
        survey_all(o);
    else if (opened)
        race_all(o);
    arena_close(&the_arena);
    return opened;
}

int main(int argc, char **argv) {
    static options o;
    if (!parse_options(argc, argv, &o) || (!o.list_cases && !run_all(&o)))
        complain("", "", failure(), EXIT_USAGE);
    for (size_t i = 0; o.list_cases && !exit_status && i < o.cases.count; i++)
        print_case(&o.cases.cases[i]);
    free_case_list(&o.cases);
    if (fflush(stdout) != 0 || ferror(stdout))
        complain("", "", "cannot write the report", EXIT_USAGE);
    return exit_status;
}
