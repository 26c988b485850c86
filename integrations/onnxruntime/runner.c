#include "runner.h"

#include <stdlib.h>
#include <sys/mman.h>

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

/* Every run streams all the packed weights past the TLB, so large blocks ask for huge pages. */
static void *allocate_pages(void *state, size_t bytes, size_t alignment) {
    (void)state;
    void *memory;
    if (posix_memalign(&memory, bytes >= HUGE_PAGE ? HUGE_PAGE : alignment, bytes))
        return NULL;
    if (bytes >= HUGE_PAGE)
        madvise(memory, bytes - bytes % HUGE_PAGE, MADV_HUGEPAGE);
    return memory;
}

static void release_pages(void *state, void *memory) {
    (void)state;
    free(memory);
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
        options.allocator = (ops_allocator){allocate_pages, release_pages};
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
        ops_context_destroy(r->context);
        free(r->arena);
        free(r);
    }
}

char *arena_of(runner *r, int64_t bytes) {
    if (!r->arena || r->arena_bytes < bytes) {
        free(r->arena);
        r->arena = allocate_pages(NULL, (size_t)bytes, ALIGNMENT);
        REQUIRE(r->arena, "out of memory for an arena of %" PRId64 " bytes", bytes);
        r->arena_bytes = bytes;
    }
    return r->arena;
}
