/* Finding the fastest of a call's candidates by timing them. */
#ifndef OPS_TUNE_CONTEST_H
#define OPS_TUNE_CONTEST_H

#include "tune/trial.h"

enum { MAX_ROUNDS = 15 };

typedef struct candidate {
    method method;
    int rounds; /* that it has finished */
    double seconds[MAX_ROUNDS];
} candidate;

typedef struct contest {
    candidate candidates[MAX_CANDIDATES]; /* the model's pick first */
    int count;
} contest;

/* Lists the candidates for a call, given the model's plan. */
ops_status nominate(ops_context *context, const call *c, plan_purpose purpose, const plan *model,
                    contest *field);

/* Times the candidates in turns until `deadline`. Those for which it leaves no time are dropped. */
ops_status hold_contest(contest *field, trial *t, double deadline);

/* The fastest of those that clearly beat the model's pick, or else that. */
const candidate *winner_of(const contest *field);

/* The time of a candidate: the model's median, times the median of its ratios to the model's. */
double seconds_of(const contest *field, const candidate *k);

#endif
