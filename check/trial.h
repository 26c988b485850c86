#ifndef OPS_CHECK_TRIAL_H
#define OPS_CHECK_TRIAL_H

#include "check/subject.h"

/* Runs a job's data sets until one fails. `r` is kept up to date on the way, so that it tells how
 * far a backend got before it crashed. */
void run_trial(subject *s, const job *j, result *r);

/* Whether the machine's memory holds the copies of a case that checking it takes. */
bool fits_in_memory(const ops_case *model);

#endif
