/* ops-bench --solvers. */
#ifndef OPS_BENCH_SURVEY_H
#define OPS_BENCH_SURVEY_H

#include "bench/race.h"

/* Prints each solver's time for a case, or its reason for refusing. With --solver, it prints that
 * solver's configurations instead. Gives the exit status. */
int survey_solvers(arena *a, const listed_case *listed);

#endif
