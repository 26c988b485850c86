/* ops-bench --tune. */
#ifndef OPS_BENCH_TUNING_H
#define OPS_BENCH_TUNING_H

#include "bench/race.h"
#include "harness/workload.h"

/* Warns of a tuning cache that cannot be read. With --tune, adds the companion "untuned": libops
 * on a context that has no tuned choices. */
bool tuning_open(arena *a);

/* With --tune, says what has become of the choices. */
void tuning_close(arena *a);

/* A case that cannot be tuned gets a warning, and runs as it is. */
void tune_workload(const workload *w, const listed_case *listed);

#endif
