/* Cost models for CPU solvers that do little but move memory. */
#ifndef OPS_CORE_STREAMING_H
#define OPS_CORE_STREAMING_H

#include "core/parallel.h"

/* Schedules equal items as tasks of several items each. */
void spread(config *c, const machine *m, int64_t items, double cycles_per_item);

/* The items of one such task. */
static inline range items_of_task(const launch *l, int64_t items, int64_t task) {
    return split_evenly(items, 1, l->config->tasks, task);
}

/* Offers a configuration with plain stores, and with knob `stream` set for stores that bypass the
 * caches. Those save reading an output that would not stay in cache anyway. */
void offer_both_stores(offers *to, config c, int stream, int64_t output_elements);

#endif
