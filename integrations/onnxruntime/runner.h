/* What one run needs for itself. A session has as many runners as it had runs at once, and all its
 * groups of nodes share them. */
#ifndef PROVIDER_RUNNER_H
#define PROVIDER_RUNNER_H

#include "plan.h"

#include <pthread.h>

typedef struct runner {
    ops_context *context; /* on ONNX Runtime's threads */
    const OrtKernelContext *kernel;
    void *arena;
    int64_t arena_bytes;
    struct runner *next;
} runner;

typedef struct session {
    settings chosen;
    pthread_mutex_t lock;
    runner *idle;
} session;

/* Whatever it leaves in *taken must be returned, even after a failure. */
void take_runner(session *s, const OrtKernelContext *kernel, runner **taken);
void return_runner(session *s, runner *r);
void free_runners(session *s);

char *arena_of(runner *r, int64_t bytes);

#endif
