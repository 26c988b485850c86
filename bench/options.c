#include "bench/options.h"

#include "bench/foreign.h"
#include "bench/gbench.h"

#include <getopt.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

static void print_help(void) {
    puts("usage: ops-bench [OPTION...] CASE|FILE...\n"
         "Checks each case against the reference, then times it in turns with the peers.\n"
         "A case is a quoted line, such as 'gemm m=256 n=256 k=256'; a file has one on each\n"
         "line, and - is standard input. A log from OPS_LOG is such a file.\n\n"
         "  --device cpu|cuda         where to run (cpu)\n"
         "  --threads N               CPU threads, for every contender (all that are allowed)\n"
         "  --vs PEER,...             onednn, cblas:LIBRARY, cudnn, or the path of a plugin\n"
         "  --format table|jsonl|csv  how to report (table)\n"
         "  --rounds N                turns for each contender (15)\n"
         "  --cold                    empty the CPU's caches before each call\n"
         "  --solver NAME             force a solver, or one of its configurations\n"
         "  --solvers                 time every solver, or say why it refuses; with --solver,\n"
         "                            time each configuration of that one\n"
         "  --workspace-limit BYTES   the most workspace that a call may use\n"
         "  --tune                    tune each case first, and race it against its untuned self;\n"
         "                            OPS_TUNE_CACHE=FILE keeps the choices\n"
         "  --from FORMAT             read the files as benchdnn:conv, benchdnn:pool,\n"
         "                            benchdnn:matmul, onednn-log or miopen\n"
         "  --list                    print the cases as case lines, and run nothing\n"
         "  --benchmark_*             Google Benchmark's flags, such as --benchmark_out=FILE\n"
         "  --help, --version\n\n"
         "Exit status: 0 if all went well, 1 after a wrong result, 2 for a bad case or option.");
}

static bool read_number(const char *option, const char *text, long long low, long long high,
                        long long *value) {
    char *end;
    *value = strtoll(text, &end, 10);
    return (end != text && !*end && *value >= low && *value <= high) ||
           FAILED("--%s (%s) must be a whole number from %lld to %lld", option, text, low, high);
}

static bool read_peers(char *list, options *o) {
    for (const char *name; (name = strsep(&list, ","));) {
        if (!*name || o->peer_count == MAX_PEERS)
            return FAILED("--vs takes one to %d names, joined by commas", MAX_PEERS);
        for (int i = 0; i < o->peer_count; i++)
            if (!strcmp(o->peers[i], name))
                return FAILED("--vs names %s twice", name);
        o->peers[o->peer_count++] = name;
    }
    return true;
}

static bool read_format(const char *text, options *o) {
    static const char *const names[] = {"table", "jsonl", "csv"};
    for (o->format = FORMAT_TABLE; o->format <= FORMAT_CSV; o->format++)
        if (!strcasecmp(text, names[o->format]))
            return true;
    return FAILED("--format (%s) must be table, jsonl or csv", text);
}

static bool read_option(int letter, char *value, options *o) {
    long long number = 0;
    bool fine = true;
    switch (letter) {
    case 'd':
        o->context.device = strcasecmp(value, "cuda") ? OPS_DEVICE_CPU : OPS_DEVICE_CUDA;
        return o->context.device == OPS_DEVICE_CUDA || !strcasecmp(value, "cpu") ||
               FAILED("--device (%s) must be cpu or cuda", value);
    case 't':
        fine = read_number("threads", value, 1, OPS_MAX_THREADS, &number);
        o->context.threads = (int32_t)number;
        return fine;
    case 'r':
        fine = read_number("rounds", value, 1, MAX_ROUNDS, &number);
        o->rounds = (int)number;
        return fine;
    case 'w':
        fine = read_number("workspace-limit", value, 0, INT64_MAX, &number);
        o->context.workspace_limit = (size_t)number;
        return fine;
    case 'v': return read_peers(value, o);
    case 'f': return read_format(value, o);
    case 'c': o->cold = true; return true;
    case 's': o->solver = value; return true;
    case 'S': o->list_solvers = true; return true;
    case 'T': o->tune = true; return true;
    case 'F': o->from = value; return true;
    case 'l': o->list_cases = true; return true;
    case 'h': print_help(); exit(0);
    case 'V': printf("ops-bench %s\n", ops_version()); exit(0);
    default: return FAILED("see ops-bench --help");
    }
}

bool parse_options(int argc, char **argv, options *o) {
    static const struct option known[] = {
        {"device", required_argument, NULL, 'd'},
        {"threads", required_argument, NULL, 't'},
        {"vs", required_argument, NULL, 'v'},
        {"format", required_argument, NULL, 'f'},
        {"rounds", required_argument, NULL, 'r'},
        {"cold", no_argument, NULL, 'c'},
        {"solver", required_argument, NULL, 's'},
        {"solvers", no_argument, NULL, 'S'},
        {"workspace-limit", required_argument, NULL, 'w'},
        {"tune", no_argument, NULL, 'T'},
        {"from", required_argument, NULL, 'F'},
        {"list", no_argument, NULL, 'l'},
        {"help", no_argument, NULL, 'h'},
        {"version", no_argument, NULL, 'V'},
        {0},
    };
    *o = (options){.context = ops_context_defaults(), .rounds = 15};
    for (int i = 1; i < argc; i++)
        if (strstr(argv[i], "--benchmark_format") == argv[i])
            o->format = FORMAT_GBENCH;
    gbench_initialize(&argc, argv, print_help);
    for (int letter; (letter = getopt_long(argc, argv, "h", known, NULL)) != -1;)
        if (!read_option(letter, optarg, o))
            return false;
    if (o->tune && (o->solver || o->list_solvers))
        return FAILED("--tune chooses the solver, so it excludes --solver and --solvers");
    for (int i = optind; i < argc; i++)
        if (o->from ? !add_foreign_file(&o->cases, o->from, argv[i])
                    : !add_case_argument(&o->cases, argv[i]))
            return false;
    return o->cases.count > 0 || FAILED("there are no cases to run; see ops-bench --help");
}
