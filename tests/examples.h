/* A small call of every operator, in each form that has solvers of its own. The rules that hold for
 * all operators are tested on these. */
#ifndef OPS_TESTS_EXAMPLES_H
#define OPS_TESTS_EXAMPLES_H

#include "tests/solvers.h"

typedef struct example {
    const char *format; /* a case line, with %lld for the size of the batch */
    const char *type;   /* what is appended to it */
} example;

/* Tries each example that the context's device takes, in f32 and f16 unless it names its type. A
 * false from `check` is printed with the failure message, and fails the test at the end.
 * OPS_TEST_EXAMPLES, a shell pattern such as "pool*", picks some. */
void check_examples(bool (*check)(const example *e));

/* The caller destroys the result. */
ops_case *example_case(const example *e, int64_t batch);

/* With random data, on the context. */
void make_example(workload *w, const example *e, int64_t batch);

/* Whether an operand has the batch as its first axis. */
bool is_batched(const example *e, int operand);

/* Whether to try all variations, where CI takes a sample: on a GPU, or with OPS_TEST_FULL set. */
bool is_full_test(void);

/* Whether to try the next variation. */
bool is_in_sample(void);

/* Forces in turn each solver that takes a call, in its best configuration, and calls `attempt`. */
bool with_each_solver(const ops_case *call, bool (*attempt)(void *state), void *state);

/* Runs a workload, packed if its case says so, from the outputs that it began with. Gives the
 * numeric class of what ran. */
bool run_afresh(workload *w, ops_numerics *numerics);

/* Judges a sample of a workload's outputs. */
bool sample_is_right(workload *w, ops_numerics numerics);

/* Both of those, on a workload. */
bool runs_right(void *w);

#endif
