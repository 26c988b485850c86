/* Printing results, each as soon as it is known. */
#ifndef OPS_BENCH_REPORT_H
#define OPS_BENCH_REPORT_H

#include "bench/race.h"

typedef struct reporter {
    void (*begin)(const arena *a);                     /* optional */
    void (*add)(const arena *a, const case_result *r); /* optional */
    void (*end)(const arena *a);                       /* optional */
} reporter;

extern const reporter table_reporter, jsonl_reporter, csv_reporter;

#endif
