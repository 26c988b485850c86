/* Where jobs come from, other than the user. */
#ifndef OPS_CHECK_CASES_H
#define OPS_CHECK_CASES_H

#include "check/options.h"

typedef void (*job_visitor)(void *state, const job *j);

/* Network layers, tile edges, and a fixed draw of random cases. */
void visit_suite(const options *o, job_visitor visit, void *state);

/* The inputs on which libraries have been known to go wrong. */
void visit_rules(const options *o, job_visitor visit, void *state);

/* Valid cases of the operators that the options choose. */
void visit_random(const options *o, int64_t count, uint64_t seed, job_visitor visit, void *state);

/* Whether --only leaves in the operator that a line starts with. */
bool is_chosen(const options *o, const char *line);

/* Fails for a name in --only that is no operator's. */
bool check_chosen(const options *o);

#endif
