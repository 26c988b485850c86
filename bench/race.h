/* One case: each contender is checked against the reference, then all are timed in turns. */
#ifndef OPS_BENCH_RACE_H
#define OPS_BENCH_RACE_H

#include "bench/gbench.h"
#include "bench/result.h"
#include "bench/timer.h"
#include "harness/plugin.h"

/* What all races of a run share. */
typedef struct arena {
    const options *options;
    ops_context *context;
    ops_context *host;                /* whose threads share the judging */
    ops_context *untuned;             /* with --tune: the last companion, which is no plugin */
    plugin peers[MAX_CONTENDERS - 1]; /* then their companions */
    int peer_count;                   /* with the companions */
    copier copier;
} arena;

bool arena_open(arena *a, const options *o);
void arena_close(arena *a);

/* Fills `result`, whose `listed` is set. False if the case could not be set up. */
bool race(arena *a, gbench_state *rounds, case_result *result);

double median(const double *values, int count);

#endif
