#include "core/streaming.h"

enum {
    TASK_CYCLES = 8000,       /* drawing a task and restarting the prefetcher cost 1-2% of this */
    TASKS_PER_THREAD = 16,    /* enough to even out threads of unequal speed */
    STREAMED_BYTES = 16 << 20 /* with its input, this overflows a last-level cache of 32 MiB */
};

void spread(config *c, const machine *m, int64_t items, double cycles_per_item) {
    double cycles = (double)items * cycles_per_item, each = cycles / TASK_CYCLES / m->threads;
    int64_t tasks = each < 1
                        ? (int64_t)(cycles / TASK_CYCLES) + 1
                        : m->threads * (each < TASKS_PER_THREAD ? (int64_t)each : TASKS_PER_THREAD);
    tasks = clamp64(items, 1, tasks);
    schedule(c, m, tasks, cycles / (double)tasks);
}

void offer_both_stores(offers *to, config c, int stream, int64_t output_elements) {
    offer(to, &c);
    c.knob[stream] = 1;
    c.seconds *= output_elements * (int64_t)sizeof(float) >= STREAMED_BYTES ? 2.0 / 3 : 2;
    offer(to, &c);
}
