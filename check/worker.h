/* The child process that a backend runs in, so that it may crash or hang and the check go on. */
#ifndef OPS_CHECK_WORKER_H
#define OPS_CHECK_WORKER_H

#include "check/options.h"

#include <sys/types.h>

typedef struct worker {
    const options *options;
    char title[TEXT_SIZE]; /* of the backend */
    struct desk *desk;     /* memory that both processes see */
    int memory, socket;
    pid_t child; /* 0 while there is none */
} worker;

/* Starts the first child. On failure, *why tells a crash or a time-out from an error. */
bool worker_open(worker *w, const options *o, outcome *why);
void worker_close(worker *w);

/* Runs a job, in a new child if the last one cannot be trusted any more. */
result worker_run(worker *w, const job *j);

/* The child's main function. */
int worker_serve(const options *o);

#endif
