/* Copy, fill, gather and binary as solvers on every device see them: one nest of loops over y. */
#ifndef OPS_TENSOR_ELEMENTWISE_H
#define OPS_TENSOR_ELEMENTWISE_H

#include "core/nest.h"
#include "core/solver.h"
#include "tensor/types.h"

#include <ops/elementwise.h>

/* The tensors of the nest. The first input is x or a; the second is indices or b. */
enum { FIRST_INPUT, SECOND_INPUT, RESULT, ELEMENTWISE_TENSORS };

typedef struct elementwise_problem {
    nest nest; /* in y's memory order */
    ops_dtype dtype[ELEMENTWISE_TENSORS];
    int operand[ELEMENTWISE_TENSORS]; /* each one's place among the call's operands, or -1 */
    ops_binary_fn fn;
    uint64_t constant;                /* fill: one element of y */
    int64_t table_rows, table_stride; /* gather: x along the axis; the nest leaves it out */
} elementwise_problem;

/* The loop along which an input lies in memory, if that is not y's innermost; else 0. */
int transposed_level(const elementwise_problem *p);

/* The row of x that an index names, or -1. */
ANY_DEVICE int64_t gathered_row(int64_t index, int64_t rows) {
    return index < -rows || index >= rows ? -1 : index < 0 ? index + rows : index;
}

ops_status check_binary_types(const void *untyped);

extern const solver_list copy_cpu_solvers, fill_cpu_solvers, gather_cpu_solvers, binary_cpu_solvers;
extern const solver_list copy_cuda_solvers, fill_cuda_solvers, gather_cuda_solvers,
    binary_cuda_solvers;
extern const struct case_syntax copy_syntax, fill_syntax, gather_syntax, binary_syntax;
extern const struct reference copy_reference, fill_reference, gather_reference, binary_reference;

#endif
