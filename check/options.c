#include "check/options.h"

#include <argp.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

enum {
    KEY_DEVICE = 256,
    KEY_BACKEND,
    KEY_SOLVER,
    KEY_THREADS,
    KEY_TIME_LIMIT,
    KEY_RANDOM,
    KEY_ONLY,
    KEY_LIST,
    KEY_SEED,
    KEY_DATA,
    KEY_VALUES,
    KEY_EXACT,
    KEY_SAMPLES,
    KEY_FORMAT,
    KEY_SHRINK,
    KEY_INPUT_BITS,
    KEY_ACCUMULATOR_BITS,
    KEY_FUNCTION_BITS,
    KEY_WINOGRAD,
    KEY_VERSION,
    KEY_WORKER
};

static const struct argp_option known[] = {
    {.doc = "What is judged:", .group = 1},
    {"device", KEY_DEVICE, "cpu|cuda", 0, "where to run (cpu)"},
    {"backend", KEY_BACKEND, "NAME|PATH", 0,
     "a plugin, with an optional :ARGUMENT (libops itself)"},
    {"solver", KEY_SOLVER, "NAME", 0, "force one of libops's solvers"},
    {"threads", KEY_THREADS, "N", 0, "CPU threads (all that are allowed)"},
    {"time-limit", KEY_TIME_LIMIT, "SECONDS", 0, "for each call into the backend (60)"},
    {.doc = "Cases and data:"},
    {"random", KEY_RANDOM, "N", 0, "draw N cases, in place of the built-in suite"},
    {"only", KEY_ONLY, "OPERATOR,...", 0, "leave out the other operators"},
    {"list", KEY_LIST, NULL, 0, "print the cases, and run nothing"},
    {"seed", KEY_SEED, "S", 0, "of the random cases and of all data (1)"},
    {"data", KEY_DATA, "SET,...", 0,
     "some of random, integers, short, extreme, nan, inf, end, start and given (all)"},
    {"values", KEY_VALUES, "'NAME=LIST ...'", 0, "run on these inputs, as in 'a=1,nan,0*64 b=2'"},
    {"exact", KEY_EXACT, NULL, 0, "with --values, allow no rounding error"},
    {"samples", KEY_SAMPLES, "N", 0, "judge only N elements or rows; 0: all (all, up to 4 GFLOP)"},
    {.doc = "The report:"},
    {"format", KEY_FORMAT, "table|jsonl|junit", 0, "(table)"},
    {"shrink", KEY_SHRINK, "N", 0, "shrink the first N failures to small cases (20)"},
    {.doc = "For verify, the numeric class of what made the results:"},
    {"input-bits", KEY_INPUT_BITS, "N", 0, "factors are rounded to N significant bits (TF32: 11)"},
    {"accumulator-bits", KEY_ACCUMULATOR_BITS, "N", 0, "sums have N significant bits (24)"},
    {"function-bits", KEY_FUNCTION_BITS, "N", 0, "activations and softmax are right to N bits"},
    {"winograd", KEY_WINOGRAD, NULL, 0, "convolutions use Winograd's transforms"},
    {"version", KEY_VERSION, NULL, 0, "Print the version", -1},
    {"worker", KEY_WORKER, "CHANNEL", OPTION_HIDDEN},
    {0},
};

typedef struct argument {
    struct argp_state *state;
    const char *option;
    char *text;
} argument;

static int64_t whole_number(const argument *a, long long low, long long high) {
    char *end;
    errno = 0;
    long long value = strtoll(a->text, &end, 10);
    if (end == a->text || *end || errno || value < low || value > high)
        argp_error(a->state, "--%s (%s) must be a whole number from %lld to %lld", a->option,
                   a->text, low, high);
    return value;
}

static double seconds(const argument *a) {
    char *end;
    double value = strtod(a->text, &end);
    if (*end || !(value > 0))
        argp_error(a->state, "--%s (%s) must be a positive number of seconds", a->option, a->text);
    return value;
}

static int one_of(const argument *a, const char *word, const char *const *words, int count) {
    char all[LABEL_SIZE] = "";
    for (int i = 0; i < count; i++) {
        if (!strcasecmp(word, words[i]))
            return i;
        APPEND(all, "%s%s", i == 0 ? "" : i < count - 1 ? ", " : " or ", words[i]);
    }
    argp_error(a->state, "--%s (%s) must be %s", a->option, word, all);
    return 0;
}

static unsigned data_sets(const argument *a) {
    char copy[LABEL_SIZE] = "", *rest = copy;
    APPEND(copy, "%s", a->text);
    unsigned sets = 0;
    for (const char *name; (name = strsep(&rest, ","));)
        sets |= 1U << one_of(a, name, set_names, DATA_SETS);
    return sets;
}

static void check_together(const options *o, struct argp_state *state) {
    if (o->backend && o->solver)
        argp_error(state, "--solver is for libops, so it does not go with --backend");
    if (o->exact && !o->values)
        argp_error(state, "--exact needs --values");
    if (o->values && (!o->argument_count || o->random))
        argp_error(state, "--values needs cases of your own, and no --random");
    if (o->values && strlen(o->values) >= VALUES_SIZE)
        argp_error(state, "--values must be shorter than %d bytes", VALUES_SIZE);
    if (o->has_numerics && (!o->argument_count || strcmp(o->arguments[0], "verify") != 0))
        argp_error(state, "only verify takes a numeric class; a backend declares its own");
}

static error_t read_option(int key, char *text, struct argp_state *state) {
    static const char *const devices[] = {"cpu", "cuda"};
    static const char *const formats[] = {"table", "jsonl", "junit"};
    enum { MOST_CASES = 1000000000, MOST_BITS = 53 };
    options *o = state->input;
    argument a = {state, NULL, text};
    for (int i = 0; i < LENGTH(known); i++)
        a.option = known[i].key == key ? known[i].name : a.option;
    o->has_numerics |= key >= KEY_INPUT_BITS && key <= KEY_WINOGRAD;
    switch (key) {
    case KEY_DEVICE: o->device = one_of(&a, text, devices, LENGTH(devices)); break;
    case KEY_BACKEND: o->backend = strcmp(text, "libops") != 0 ? text : NULL; break;
    case KEY_SOLVER: o->solver = text; break;
    case KEY_THREADS: o->threads = (int)whole_number(&a, 1, OPS_MAX_THREADS); break;
    case KEY_TIME_LIMIT: o->time_limit = seconds(&a); break;
    case KEY_RANDOM: o->random = whole_number(&a, 1, MOST_CASES); break;
    case KEY_ONLY: o->only = text; break;
    case KEY_LIST: o->list = true; break;
    case KEY_SEED: o->seed = (uint64_t)whole_number(&a, 0, INT64_MAX); break;
    case KEY_DATA: o->sets = data_sets(&a); break;
    case KEY_VALUES: o->values = text; break;
    case KEY_EXACT: o->exact = true; break;
    case KEY_SAMPLES: o->samples = whole_number(&a, 0, INT64_MAX); break;
    case KEY_FORMAT: o->format = one_of(&a, text, formats, LENGTH(formats)); break;
    case KEY_SHRINK: o->shrink = whole_number(&a, 0, MOST_CASES); break;
    case KEY_INPUT_BITS: o->numerics.input_bits = (int)whole_number(&a, 2, MOST_BITS); break;
    case KEY_ACCUMULATOR_BITS:
        o->numerics.accumulator_bits = (int)whole_number(&a, 2, MOST_BITS);
        break;
    case KEY_FUNCTION_BITS: o->numerics.function_bits = (int)whole_number(&a, 2, MOST_BITS); break;
    case KEY_WINOGRAD: o->numerics.winograd = 1; break;
    case KEY_VERSION: printf("ops-check %s\n", ops_version()); exit(0);
    case KEY_WORKER: o->worker = text; break;
    case ARGP_KEY_ARGS:
        o->arguments = state->argv + state->next;
        o->argument_count = state->argc - state->next;
        break;
    case ARGP_KEY_SUCCESS: check_together(o, state); break;
    default: return ARGP_ERR_UNKNOWN;
    }
    return 0;
}

options read_options(int argc, char **argv) {
    static const struct argp parser = {
        known, read_option, "[CASE|FILE...]\ngen CASE DIR\nverify DIR",
        "Judges libops, or a backend plugin, against the double-precision reference. A case is a "
        "quoted line, such as 'gemm m=17 n=33 k=65'; a file has one on each line, and - is "
        "standard "
        "input. Without cases it runs the built-in suite.\n\n"
        "gen writes a case's inputs as .npy files, for a backend that runs elsewhere, and verify "
        "judges the results that you put beside them.\v"
        "Exit status: 0 if all passed, 1 after a failure or if nothing was supported, 2 for bad "
        "usage."};
    options o = {.seed = 1, .sets = ~0U, .samples = -1, .time_limit = 60, .shrink = 20};
    o.command = memcpy(must_allocate((size_t)argc + 1, sizeof *argv), argv, argc * sizeof *argv);
    argp_err_exit_status = EXIT_USAGE;
    argp_parse(&parser, argc, argv, 0, NULL, &o);
    return o;
}

job job_for(const options *o, const char *line, const char *name) {
    job j = {.exact = o->exact, .seed = o->seed};
    j.sets = o->values ? 1U << SET_GIVEN : o->sets & ~(1U << SET_GIVEN);
    APPEND(j.line, "%s", line);
    APPEND(j.name, "%s", name);
    APPEND(j.values, "%s", o->values ? o->values : "");
    return j;
}
