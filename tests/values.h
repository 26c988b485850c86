/* Tests with values that are worked out by hand. */
#ifndef OPS_TESTS_VALUES_H
#define OPS_TESTS_VALUES_H

#include "tests/solvers.h"

#include <math.h>

/* Visits the name of each float type that the device computes in. */
#define EACH_DTYPE(name) for (const char *const *each = float_dtypes, *name; (name = *each); each++)
extern const char *const float_dtypes[];

/* Small inputs reach only a kernel's tail, so worked examples are repeated so many times. */
enum { REPEAT_COUNTS = 4 };
extern const int repeat_counts[REPEAT_COUNTS];

/* Values for a tensor in row-major order. Each lasts for `hold` elements, and they repeat. */
typedef struct pattern {
    const char *tensor;
    int count;
    const double *values;
    int64_t hold; /* 0 is 1 */
} pattern;

#define VALUES(...)                                                                                \
    .count = LENGTH(((double[]){__VA_ARGS__})), .values = (double[]) {                             \
        __VA_ARGS__                                                                                \
    }
#define PATTERNS(...) ((const pattern[]){__VA_ARGS__, {0}})

/* Runs a case line, a printf format, on the given inputs with each solver. The outputs must be the
 * expected ones to within `tolerance` of each, and must pass the judge. */
void check_values(const pattern *given, const pattern *expected, double tolerance,
                  const char *format, ...) __attribute__((format(printf, 4, 5)));

/* Judges each solver on random data in which every `period`-th element of x is NaN or infinite. */
void check_special_values(int period, const char *line);

#endif
