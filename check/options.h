/* The command line. */
#ifndef OPS_CHECK_OPTIONS_H
#define OPS_CHECK_OPTIONS_H

#include "check/job.h"

enum { EXIT_FAULT = 1, EXIT_USAGE = 2 };

typedef enum report_format { FORMAT_TABLE, FORMAT_JSONL, FORMAT_JUNIT } report_format;

typedef struct options {
    ops_device device;
    const char *backend, *solver; /* null: libops, and its own choice */
    int threads;
    int64_t random; /* cases to draw */
    uint64_t seed;
    const char *only; /* operators, joined by commas, or null */
    unsigned sets;
    const char *values;
    bool exact, list;
    int64_t samples; /* -1: by the case's size */
    double time_limit;
    int64_t shrink; /* failures */
    report_format format;
    ops_numerics numerics; /* for verify */
    bool has_numerics;
    const char *worker; /* in the child process: its channel to the parent */
    char **command;     /* the whole command line, as it was given */
    char **arguments;   /* those that are not options */
    int argument_count;
} options;

/* Ends the program after --help, --version or bad usage. Free `command` afterwards. */
options read_options(int argc, char **argv);

/* A job for a line, with the data that the options ask for. */
job job_for(const options *o, const char *line, const char *name);

#endif
