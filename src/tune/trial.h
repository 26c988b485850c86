/* A private copy of a call, on which its candidates are timed. */
#ifndef OPS_TUNE_TRIAL_H
#define OPS_TUNE_TRIAL_H

#include "case/case.h"
#include "core/choose.h"

enum { MAX_CANDIDATES = 12 };

typedef struct trial {
    ops_context *context;
    plan_purpose purpose;
    ops_case copy;
    plan plan;
    void *memory[OPS_MAX_OPERANDS];
    buffer workspace;
    ops_packed *packed[MAX_CANDIDATES]; /* one for each format */
    int packed_count;
} trial;

/* Describes a call without what cannot change its plan: being in place, and any more of its
 * addresses than their alignment class. */
ops_status draft_for_tuning(const ops_context *context, const call *c, plan_purpose purpose,
                            ops_case *draft);

/* `p` is any plan of the call. End the trial after a failure too. */
ops_status start_trial(trial *t, ops_context *context, const call *c, plan_purpose purpose,
                       const plan *p);
void end_trial(trial *t);

/* Gives the time of one of `repeats` runs in a row. With `warm_up`, an untimed run comes first. */
ops_status time_method(trial *t, const method *m, int repeats, bool warm_up, double *seconds);

#endif
