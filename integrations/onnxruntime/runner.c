#include "runner.h"

#include <stdlib.h>

typedef struct team {
    void (*work)(void *state, int worker);
    void *state;
} team;

static void run_worker(void *state, size_t worker) {
    const team *t = state;
    t->work(t->state, (int)worker);
}

/* ONNX Runtime's threads spin between jobs, and would fight a second pool for the cores. */
static void parallel_for(void *state, int workers, void (*work)(void *, int), void *work_state) {
    const runner *r = state;
    team t = {work, work_state};
    /* It fails only without a kernel context. */
    ort->ReleaseStatus(
        ort->KernelContext_ParallelFor(r->kernel, run_worker, (size_t)workers, 0, &t));
}

void take_runner(session *s, const OrtKernelContext *kernel, runner **taken) {
    pthread_mutex_lock(&s->lock);
    runner *r = s->idle;
    if (r)
        s->idle = r->next;
    pthread_mutex_unlock(&s->lock);
    if (!r)
        r = memset(allocate(sizeof *r), 0, sizeof *r);
    r->kernel = kernel;
    *taken = r;
    if (!r->context) {
        ops_context_options options = ops_context_defaults();
        options.threads = s->chosen.threads;
        options.parallel_for = parallel_for, options.pool = r;
        check_ops(NULL, ops_context_create(&options, &r->context));
    }
}

void return_runner(session *s, runner *r) {
    pthread_mutex_lock(&s->lock);
    r->next = s->idle;
    s->idle = r;
    pthread_mutex_unlock(&s->lock);
}

void free_runners(session *s) {
    while (s->idle) {
        runner *r = s->idle;
        s->idle = r->next;
        ops_free(r->context, r->arena);
        ops_context_destroy(r->context);
        free(r);
    }
}

char *arena_of(runner *r, int64_t bytes) {
    if (!r->arena || r->arena_bytes < bytes) {
        ops_free(r->context, r->arena);
        r->arena = NULL;
        check_ops(r->context, ops_malloc(r->context, (size_t)bytes, &r->arena));
        r->arena_bytes = bytes;
    }
    return r->arena;
}
