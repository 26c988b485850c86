/* The weight gradient as products on the forward tile kernel. Rows are the plain factor's channels,
 * and a step of the sum is a pixel, or for Winograd a tile. Both factors are packed as they lie in
 * a channels-last image, so neither is transposed:
 *
 *     [panel][step of a stretch][channel of the panel]
 *
 * For a plain factor that lies in planes, the same holds of panels that are one channel wide.
 */
#ifndef OPS_CONV_BACKWARD_BLOCKS_H
#define OPS_CONV_BACKWARD_BLOCKS_H

#include "conv/backward/cpu.h"

/* The sizes of the largest block, and a worker's arrays for it. */
typedef struct block_space {
    int64_t rows, cols;                   /* in whole panels */
    int64_t sums_row, depth;              /* the stride of the sums, and the steps of a stretch */
    panels a, b;                          /* those of the first point... */
    int64_t a_point, b_point, sums_point; /* ...and the strides to the next one's */
    float *sums;
    int64_t *a_rows;
} block_space;

/* What the cost model and the tasks know of a solver's products. Each step has `points` of them,
 * which add to `sum_points` matrices of sums. */
typedef struct block_shape {
    int64_t cols, steps;
    int64_t repeats; /* tasks for each block of a group */
    int points, sum_points;
    bool planar_rows;
    double row_cycles, col_cycles; /* to pack one channel of one step... */
    double step_cycles;            /* ...and to find its pixels */
    double sum_cycles;             /* to finish one element */
    /* What a worker needs beyond its block_space. */
    int64_t (*slot_bytes)(const machine *m, const weights_problem *p, const block_space *s,
                          const int64_t *knob);
} block_shape;

typedef struct block_task {
    int64_t split, group, repeat;
    range rows, cols, steps;
    block_space space;
} block_task;

/* Cuts the block_space off the slot. */
block_task start_sums(const sum_job *job, const block_shape *shape, int64_t task, carver *slot);

/* Multiplies the first `steps` packed steps of a point, and adds them to a matrix of sums, or if
 * that is `fresh`, starts it. */
void add_to_sums(const sum_job *job, const block_task *t, int64_t steps, int point, int sum_point,
                 bool fresh);

/* Offers the blockings of a shape; `base` has the solver's own knob and the numerics. */
void propose_blocks(const request *r, offers *to, const block_shape *shape, config base);

#endif
