/* Timing one contender's turns. */
#ifndef OPS_BENCH_TIMER_H
#define OPS_BENCH_TIMER_H

#include "harness/workload.h"

typedef struct timer {
    ops_context *context;
    bool cold;
    bool (*call)(void *state); /* runs the operator once */
    void *state;
    workload *work; /* what `call` runs on; without it, a GPU is timed by the host's clock */
    int64_t calls;  /* in a turn */
    struct replay *replay;
} timer;

/* Readies a new context for timing. */
bool timer_open(ops_context *context);

/* Warms up, and chooses how many calls make a turn. */
bool timer_calibrate(timer *t);

/* Runs a turn, and gives the seconds of one call. */
bool timer_turn(timer *t, double *seconds);

/* Undoes timer_calibrate(), also a failed one. */
void timer_release(timer *t);

/* A copy that is much larger than the caches. It starts as zeros, and allocates on first use. */
typedef struct copier {
    block from, to;
    timer timer;
    double bandwidth; /* bytes per second, read plus written, as last measured */
} copier;

bool copier_measure(copier *c, ops_context *context);
void copier_close(copier *c);

#endif
