/* What the weight gradient's CPU solvers share.
 *
 * A task sums a block of dw over one split of the pixels. With several splits it leaves partial
 * sums in the workspace, and a second pass adds those in a fixed order. */
#ifndef OPS_CONV_BACKWARD_CPU_H
#define OPS_CONV_BACKWARD_CPU_H

#include "conv/backward/backward.h"
#include "conv/backward/reader.h"
#include "tensor/carver.h"

enum {
    SUM_KNOB_SPLITS,
    SUM_KNOB_BIAS_SPLITS,
    SUM_KNOB_ROW_PARTS,
    SUM_KNOB_COL_PARTS,
    SUM_KNOB_DEPTH,   /* of a stretch of the sum, which is summed from zero */
    SUM_KNOB_VECTORS, /* in a panel */
    SUM_KNOB_TILING
};

/* One gradient of a call. The bias's is a depthwise one whose windowed factor is all ones. */
typedef struct sum_job {
    const launch *launch;
    const weights_problem *problem;
    const int64_t *knob;
    int output; /* the operand */
    int64_t splits;
} sum_job;

/* Where a split's sums go: the gradient or the partial sums, with their strides. */
typedef struct sum_target {
    const machine *machine;
    view first;
    filter_strides strides;
    bool accumulate;
} sum_target;
sum_target target_of(const sum_job *job, int64_t split);

/* The offset of a tap, counted in row-major order. */
int64_t tap_offset(const weights_problem *p, const filter_strides *strides, int64_t tap);

/* Stores rows x cols sums, which it may overwrite. `place` has the
 * offset of the first, and the strides. */
typedef struct sum_place {
    int64_t offset, row, col;
} sum_place;
void store_sums(const sum_target *to, sum_place place, matrix sums, int64_t rows, int64_t cols);

/* Runs the tasks of the weight gradient on a sum_job, adds their splits, and sums the bias. */
ops_status run_sums(const launch *l, task_fn task);

/* The counts of splits that are worth trying for so many tasks in each, of which it returns one
 * after another from `previous` = 0 on; 0 after the last. */
int64_t next_splits(const request *r, int64_t tasks, int64_t previous);

/* Offers `c`, which has its knobs and slot, with what the splits and the bias add. */
void offer_sums(const request *r, offers *to, config c, int64_t tasks, double cycles_per_task);

/* The lanes solver's task on a sum_job, and its slot, which also serve the bias. */
void sum_in_lanes(const void *state, int64_t task, void *slot);
int64_t lanes_slot_bytes(const weights_problem *p, int64_t parts);
int64_t lanes_parts(const weights_problem *p);

extern const solver conv_weights_lanes, conv_weights_winograd, conv_weights_direct;

#endif
