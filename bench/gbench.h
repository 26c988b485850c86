/* The part of Google Benchmark that ops-bench uses, for C. */
#ifndef OPS_BENCH_GBENCH_H
#define OPS_BENCH_GBENCH_H

#include <stdbool.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct gbench_state gbench_state;
typedef void (*gbench_body)(gbench_state *state, void *argument);

/* Takes the --benchmark_* flags out of the arguments. `help` prints the text for --help. */
void gbench_initialize(int *argc, char **argv, void (*help)(void));

/* A benchmark that times its own iterations. */
void gbench_register(const char *name, gbench_body body, void *argument, int iterations);

/* Runs the benchmarks that the filter selects, and gives their number. With `display`, Google
 * Benchmark prints its own report; --benchmark_out is written either way. */
int gbench_run(bool display);

/* Whether another iteration is due. Each ends with gbench_set_time(). */
bool gbench_next(gbench_state *state);
void gbench_set_time(gbench_state *state, double seconds);
void gbench_set_counter(gbench_state *state, const char *name, double value);
void gbench_set_label(gbench_state *state, const char *label);
void gbench_fail(gbench_state *state, const char *message);

#ifdef __cplusplus
}
#endif

#endif
