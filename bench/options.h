/* ops-bench's command line. */
#ifndef OPS_BENCH_OPTIONS_H
#define OPS_BENCH_OPTIONS_H

#include "harness/case_list.h"

enum { EXIT_WRONG = 1, EXIT_USAGE = 2 };
enum { MAX_PEERS = 8, MAX_ROUNDS = 255 };

typedef enum output_format {
    FORMAT_TABLE,
    FORMAT_JSONL,
    FORMAT_CSV,
    FORMAT_GBENCH /* Google Benchmark's own, after --benchmark_format */
} output_format;

typedef struct options {
    ops_context_options context;
    const char *peers[MAX_PEERS];
    int peer_count;
    output_format format;
    int rounds;
    bool cold;
    const char *solver;
    bool list_solvers, list_cases, tune;
    const char *from; /* the format of the files, or null for case lines */
    case_list cases;
} options;

/* The options point into `argv`. --help and --version print and exit. */
bool parse_options(int argc, char **argv, options *o);

#endif
