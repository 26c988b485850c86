/* The report on standard output. */
#ifndef OPS_CHECK_REPORT_H
#define OPS_CHECK_REPORT_H

#include "check/options.h"

#include <stdio.h>

/* All that is known about one job. */
typedef struct entry {
    const job *job;
    const result *result;
    const result *shrunk; /* of the command, if that has a smaller case; else null */
    const char *command;  /* that repeats a fault; else "" */
} entry;

typedef struct report {
    report_format format;
    const char *title;
    int64_t counts[OUTCOMES], faults_by_set[DATA_SETS];
    FILE *held; /* JUnit's cases, which must follow their counts */
    char *held_text;
    size_t held_size;
} report;

void report_begin(report *r, report_format format, const char *title);
void report_add(report *r, const entry *e);

/* Returns the program's exit status. */
int report_end(report *r);

/* The formats. */
typedef struct report_writer {
    void (*begin)(report *r); /* optional */
    void (*add)(report *r, const entry *e);
    void (*end)(report *r); /* optional */
} report_writer;

extern const report_writer table_writer, jsonl_writer, junit_writer;
extern const char *const outcome_names[OUTCOMES];

/* The lines that explain a result other than a pass, each after `indent`. */
void print_details(FILE *to, const entry *e, const char *indent);

#endif
