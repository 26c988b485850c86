/* The gradient of a broadcast operand: each of its elements is the sum of a term over the elements
 * that it was broadcast to. core/cpu_sums.h and cuda/broadcast_sum.cuh compute it. */
#ifndef OPS_CORE_BROADCAST_SUM_H
#define OPS_CORE_BROADCAST_SUM_H

#include "core/nest.h"

typedef struct broadcast_sum {
    nest kept, summed;
    int target;  /* the gradient's number among the nests' tensors */
    bool across; /* neighbours in memory belong to different sums */
} broadcast_sum;

/* Sorts loops by whether `target` moves along them, and orders each kind as `leader` lies. The
 * order of a sum's terms is that of its own loops unless `may_cross` allows `across`. */
broadcast_sum split_loops(int count, const loop *loops, int leader, int target, bool may_cross);

/* Where sums are stored. */
typedef struct sum_target {
    void *data;
    ops_dtype dtype;
    bool accumulate;
} sum_target;

#endif
