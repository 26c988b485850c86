/* Tasks without barriers, on OpenMP or the caller's pool. */
#ifndef OPS_CORE_PARALLEL_H
#define OPS_CORE_PARALLEL_H

#include "core/solver.h"

/* Slots up to this size lie on the workers' stacks and need no workspace. */
enum { STACK_SLOT_BYTES = 64 << 10 };

/* `slot` is the worker's own config->slot_bytes of scratch, aligned to a cache line. */
typedef void (*task_fn)(const void *state, int64_t task, void *slot);

/* Runs tasks 0 to count - 1 on the configuration's workers. Each worker starts on its own
 * contiguous share, so that neighbouring tasks, and the same tasks of the next call, meet warm
 * caches; then it helps the others. */
void parallel_run(const launch *l, int64_t count, task_fn task, const void *state);

/* The workspace that the slots of a configuration take. */
int64_t slot_workspace_bytes(const config *c);

/* Cuts `bytes` off the front of a slot, keeping the rest aligned. Count with slot_part(). */
static inline int64_t slot_part(int64_t bytes) {
    return round_up(bytes, CACHE_LINE);
}

static inline void *take_from_slot(char **slot, int64_t bytes) {
    void *taken = *slot;
    *slot += slot_part(bytes);
    return taken;
}

/* Sets a configuration's tasks, workers and seconds for equal tasks of so many cycles each. Work
 * that would not pay for a parallel region gets one worker. */
void schedule(config *c, const machine *m, int64_t tasks, double cycles_per_task);

/* The clock that CPU cost models assume. */
#define CPU_HERTZ 3e9

/* What OMP_NUM_THREADS, the affinity mask and the cgroup CPU quota allow. */
int default_thread_count(void);

/* On a Xeon, lines that several cores hold do not stay in their L2: two cores read one 512 KiB at
 * half the speed at which each reads its own. How hard that hits so many bytes, from 0 to 1. */
static inline double sharing_loss(const machine *m, double bytes) {
    const double loss = 2 * bytes / (double)m->l2_bytes;
    return m->lanes <= 8 || m->threads == 1 ? 0 : loss < 1 ? loss : 1;
}

#endif
