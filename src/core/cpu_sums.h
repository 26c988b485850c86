/* Broadcast sums on the CPU. A long one is cut into parts, by its length alone. */
#ifndef OPS_CORE_CPU_SUMS_H
#define OPS_CORE_CPU_SUMS_H

#include "core/broadcast_sum.h"
#include "core/solver.h"

enum { TERM_RUN = 256 }; /* the most terms of one call, and of one f32 sum */

/* Writes the terms of a run of elements, in whole vectors. Both arrays are by tensor. */
typedef void (*term_kernel)(const void *state, const int64_t *offset, const int64_t *step,
                            int64_t count, float *terms);

typedef struct term_source {
    term_kernel kernel;
    const void *state;
} term_source;

int64_t cpu_sum_workspace_bytes(const broadcast_sum *s);

/* Uses the configuration's tasks and workers. `partial` has cpu_sum_workspace_bytes(). */
void run_cpu_sum(const launch *l, const broadcast_sum *s, term_source of, sum_target to,
                 void *partial);

/* Rows of f32, `pitch` apart. */
typedef struct float_rows {
    const float *data;
    int64_t rows, pitch;
} float_rows;

/* A run of a sum_target's elements. */
typedef struct target_run {
    sum_target to;
    int64_t offset, step, count;
} target_run;

typedef struct sum_kernels {
    /* sums[i] is a part of the sum that is `i` after `first` along the innermost kept loop. There
     * is room for TERM_RUN. */
    void (*add_terms)(const broadcast_sum *s, term_source of, const cursor *first, int64_t count,
                      range part, float *sums);
    /* Stores the sum of each column, unless the target's data is null. */
    void (*store_columns)(target_run run, float_rows from);
} sum_kernels;
SIMD_DECLARE(sum_kernels, sum_kernels);

#endif
