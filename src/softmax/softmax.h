/* A softmax as solvers on every device see it. */
#ifndef OPS_SOFTMAX_SOFTMAX_H
#define OPS_SOFTMAX_SOFTMAX_H

#include "core/nest.h"
#include "core/solver.h"

#include <ops/softmax.h>

/* The operands, which also number the strides of the loops. */
enum { SOFTMAX_X, SOFTMAX_Y, SOFTMAX_OPERANDS };

typedef struct softmax_problem {
    ops_dtype dtype;
    bool log, strict;
    bool accumulate; /* of the gradient, whose problem this is too */
    loop along;      /* the axis that sums to 1; its strides are 1 if its size is */
    nest rows;       /* all other axes */
} softmax_problem;

/* Sets `along` and `rows`, which follow the order of tensor `output`, from a loop for each axis. */
void find_softmax_rows(int rank, loop *loops, int axis, int output, softmax_problem *p);

extern const solver_list softmax_cpu_solvers, softmax_cuda_solvers;
extern const struct case_syntax softmax_syntax;
extern const struct reference softmax_reference;

#endif
