/* The one file that uses OpenMP. */
#include "core/parallel.h"

#include "core/context.h"
#include "core/quota.h"

#include <alloca.h>
#include <omp.h>
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>

enum {
    MAX_SHARES = 64,      /* more workers than this share their shares */
    REGION_CYCLES = 4000, /* to start and join a team that is spinning... */
    WORKER_CYCLES = 200,  /* ...and for each of its workers */
};

/* A forked child has lost OpenMP's threads, and would wait for them forever. */
static bool forked;

static void note_fork(void) {
    forked = true;
}

__attribute__((constructor)) static void watch_for_forks(void) {
    pthread_atfork(NULL, NULL, note_fork);
}

typedef struct share {
    _Alignas(CACHE_LINE) _Atomic int64_t next;
    int64_t end;
} share;

typedef struct team {
    const launch *launch;
    task_fn task;
    const void *state;
    int64_t count;
    int workers;
    int share_count; /* 0 if there is nothing to balance */
    share shares[MAX_SHARES];
} team;

int64_t slot_workspace_bytes(const config *c) {
    return c->slot_bytes > STACK_SLOT_BYTES ? slot_part(c->slot_bytes) * c->workers : 0;
}

static void work(void *state, int worker) {
    team *t = state;
    int64_t bytes = t->launch->config->slot_bytes;
    char *slot;
    if (bytes > STACK_SLOT_BYTES) {
        slot = t->launch->slots + worker * slot_part(bytes);
    } else {
        slot = alloca((size_t)bytes + CACHE_LINE);
        slot += -(uintptr_t)slot % CACHE_LINE;
    }
    if (t->share_count == 0) {
        for (int64_t task = worker; task < t->count; task += t->workers)
            t->task(t->state, task, slot);
        return;
    }
    for (int i = 0; i < t->share_count; i++) {
        share *s = &t->shares[(worker + i) % t->share_count];
        while (atomic_load_explicit(&s->next, memory_order_relaxed) < s->end) {
            int64_t task = atomic_fetch_add_explicit(&s->next, 1, memory_order_relaxed);
            if (task < s->end)
                t->task(t->state, task, slot);
        }
    }
}

void parallel_run(const launch *l, int64_t count, task_fn task, const void *state) {
    const ops_context_options *options = &l->context->options;
    int workers = forked ? 1 : (int)clamp64(count, 1, l->config->workers);
    team t;
    t.launch = l, t.task = task, t.state = state;
    t.count = count, t.workers = workers;
    t.share_count = workers == 1 || workers == count ? 0 : (int)min64(workers, MAX_SHARES);
    for (int i = 0; i < t.share_count; i++) {
        range part = split_evenly(count, 1, t.share_count, i);
        atomic_init(&t.shares[i].next, part.first);
        t.shares[i].end = part.first + part.count;
    }

    if (workers == 1) {
        work(&t, 0);
    } else if (options->parallel_for) {
        options->parallel_for(options->pool, workers, work, &t);
    } else {
        /* Always the whole team: libgomp ends and restarts threads whenever its size changes. */
#pragma omp parallel num_threads(l->context->machine.threads)
        for (int worker = omp_get_thread_num(); worker < workers; worker += omp_get_num_threads())
            work(&t, worker);
    }
}

void schedule(config *c, const machine *m, int64_t tasks, double cycles_per_task) {
    /* Workers never run at quite the same speed; on average the last one ends this part of a task
     * after the others. */
    const double straggle = 0.3;
    int64_t workers = clamp64(tasks, 1, m->threads);
    double alone = (double)tasks * cycles_per_task;
    double together = ((double)ceil_div(tasks, workers) + straggle) * cycles_per_task +
                      REGION_CYCLES + (double)(workers * WORKER_CYCLES);
    c->tasks = tasks;
    c->workers = together < alone ? (int)workers : 1;
    c->seconds = (together < alone ? together : alone) / CPU_HERTZ;
}

int default_thread_count(void) {
    int64_t threads = min64(omp_get_max_threads(), OPS_MAX_THREADS);
    cpu_set_t allowed;
    /* With bound threads, OpenMP has narrowed this thread's mask to one place. */
    if (omp_get_proc_bind() == omp_proc_bind_false &&
        sched_getaffinity(0, sizeof allowed, &allowed) == 0)
        threads = min64(threads, CPU_COUNT(&allowed));
    return (int)clamp64(cgroup_cpu_quota(""), 1, threads);
}
