/* Running a case through every solver and configuration that takes it. */
#ifndef OPS_TESTS_SOLVERS_H
#define OPS_TESTS_SOLVERS_H

#include "tests/support.h"

/* Runs a workload once with each configuration, packing if its case says so, from poisoned outputs
 * and workspace, and gives `check` the host's view of the tensors. Nothing but the outputs may have
 * changed. A false from `check` fails the test with the case line and the configuration. */
typedef bool (*result_check)(workload *w, const instance *after, const ops_choice *choice,
                             void *state);
void for_each_solver(workload *w, result_check check, void *state);

/* Holds a workload's present data to the reference's bounds, or with `exact` to its very values
 * (except under Winograd), with each configuration. */
void judge_each_solver(workload *w, bool exact);

/* Both check a case line, a printf format, with tensors beside guard pages. The first uses random
 * data. The second adds small integers that must match exactly, for cases whose arithmetic is then
 * exact. */
void check_case(const char *format, ...) __attribute__((format(printf, 1, 2)));
void check_exact_case(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* Whether for_each_solver() has run a solver of this name in this program. */
bool solver_has_run(const char *name);

/* A workload of a case line, with random data. */
void make_workload(workload *w, const char *format, ...) __attribute__((format(printf, 2, 3)));

/* The tensor of an instance with this name. */
const ops_tensor *tensor_named(const instance *in, const char *name);

/* The element at a row-major position, whatever the strides. */
double get_element(const ops_tensor *tensor, int64_t position);
void set_element(const ops_tensor *tensor, int64_t position, double value);

#endif
