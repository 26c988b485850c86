/* ops-check: judges libops, or a backend plugin, against the reference. */
#include "check/cases.h"
#include "check/offline.h"
#include "check/report.h"
#include "check/shrink.h"
#include "check/text.h"
#include "harness/case_list.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum { COMMAND_SIZE = 4 * OPS_LINE_SIZE };

typedef struct session {
    const options *options;
    worker worker;
    report report;
    int64_t faults;
} session;

static void append_option(char *command, const char *name, const char *value) {
    if (value) {
        append_word(command, COMMAND_SIZE, name);
        append_word(command, COMMAND_SIZE, value);
    }
}

static void write_command(const options *o, const job *j, outcome expected,
                          char command[COMMAND_SIZE]) {
    append_word(command, COMMAND_SIZE, o->command[0]);
    append_option(command, "--device", o->device == OPS_DEVICE_CUDA ? "cuda" : NULL);
    append_option(command, "--backend", o->backend);
    append_option(command, "--solver", o->solver);
    if (o->threads)
        append_text(command, COMMAND_SIZE, " --threads %d", o->threads);
    if (o->samples >= 0)
        append_text(command, COMMAND_SIZE, " --samples %" PRId64, o->samples);
    if (expected == OUTCOME_TIMEOUT)
        append_text(command, COMMAND_SIZE, " --time-limit %g", o->time_limit);
    append_text(command, COMMAND_SIZE, " --seed %" PRIu64 "%s", j->seed,
                j->exact ? " --exact" : "");
    char sets[LABEL_SIZE] = "";
    for (data_set set = 0; set < DATA_SETS; set++)
        if (j->sets >> set & 1)
            APPEND(sets, "%s%s", *sets ? "," : "", set_names[set]);
    append_option(command, *j->values ? "--values" : "--data", *j->values ? j->values : sets);
    append_word(command, COMMAND_SIZE, j->line);
}

static void list_job(void *state, const job *j) {
    const session *s = state;
    if (j->sets && !*j->values && is_chosen(s->options, j->line))
        puts(j->line);
}

static void check_job(void *state, const job *j) {
    session *s = state;
    if (!j->sets || !is_chosen(s->options, j->line))
        return;
    result found = worker_run(&s->worker, j), smallest = found;
    job small = *j;
    char command[COMMAND_SIZE] = "";
    if (is_fault(found.outcome)) {
        small.sets &= (2U << found.set) - 1;
        if (s->faults++ < s->options->shrink)
            shrink(&s->worker, &small, &smallest);
        write_command(s->options, &small, found.outcome, command);
    }
    bool shrank = strcmp(small.line, j->line) != 0;
    report_add(&s->report, &(entry){j, &found, shrank ? &smallest : NULL, command});
}

static void visit_jobs(session *s, const case_list *given, job_visitor visit) {
    const options *o = s->options;
    for (size_t i = 0; i < given->count; i++) {
        job j = job_for(o, given->cases[i].line, given->cases[i].name);
        visit(s, &j);
    }
    visit_random(o, o->random, o->seed, visit, s);
    if (!o->argument_count && !o->random)
        visit_suite(o, visit, s);
}

static bool read_cases(const options *o, case_list *given) {
    for (int i = 0; i < o->argument_count; i++)
        if (!add_case_argument(given, o->arguments[i]))
            return false;
    if (o->argument_count && !given->count)
        return FAILED("%s holds no cases", o->arguments[0]);
    return check_chosen(o);
}

static int complain(int status) {
    fprintf(stderr, "ops-check: %s\n", failure());
    return status;
}

static int check_cases(session *s, const case_list *given) {
    outcome why;
    int status;
    if (worker_open(&s->worker, s->options, &why)) {
        report_begin(&s->report, s->options->format, s->worker.title);
        visit_jobs(s, given, check_job);
        status = report_end(&s->report);
    } else {
        status = complain(is_fault(why) ? EXIT_FAULT : EXIT_USAGE);
    }
    worker_close(&s->worker);
    return status;
}

static int run(const options *o) {
    const char *first = o->argument_count ? o->arguments[0] : "";
    int status = 0;
    if (o->worker)
        return worker_serve(o);
    if (!strcmp(first, "gen"))
        return generate_folder(o) ? 0 : complain(EXIT_USAGE);
    if (!strcmp(first, "verify"))
        return verify_folder(o, &status) ? status : complain(EXIT_USAGE);

    session s = {.options = o};
    case_list given = {0};
    if (!read_cases(o, &given))
        status = complain(EXIT_USAGE);
    else if (o->list)
        visit_jobs(&s, &given, list_job);
    else
        status = check_cases(&s, &given);
    free_case_list(&given);
    return status;
}

int main(int argc, char **argv) {
    options o = read_options(argc, argv);
    int status = run(&o);
    free(o.command);
    return status;
}
