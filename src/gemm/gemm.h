/* A GEMM as solvers on every device see it. */
#ifndef OPS_GEMM_GEMM_H
#define OPS_GEMM_GEMM_H

#include "act/epilogue.h"
#include "core/solver.h"

enum {
    MAX_BATCH_AXES = OPS_MAX_RANK - 2,
    /* Not an operand: its "offset" is which of b's matrices a batch uses, in row-major order. */
    GEMM_B_MATRIX = QUANTIZED_OPERANDS,
    GEMM_STRIDED
};

/* In elements; 0 along a broadcast axis. Where an axis has size 1, `row` is 0 and `col` 1.
 * The rows of b's zero points and scales are its groups. */
typedef struct gemm_strides {
    int64_t row, col, batch[MAX_BATCH_AXES];
} gemm_strides;

/* Batch axes are merged where the strides allow, and become rows of a where b is shared. */
typedef struct gemm_problem {
    int64_t m, n, k;    /* k is 0 if alpha is */
    int64_t group_size; /* b's rows that share a scale and a zero point; k or more if all do */
    int64_t batches;
    int64_t batch_shape[MAX_BATCH_AXES];
    int batch_axes;
    epilogue epilogue;
    gemm_strides strides[GEMM_STRIDED];
} gemm_problem;

static inline void gemm_batch_offsets(const gemm_problem *p, int64_t batch,
                                      int64_t offsets[GEMM_STRIDED]) {
    for (int i = 0; i < GEMM_STRIDED; i++)
        offsets[i] = 0;
    for (int axis = p->batch_axes - 1; axis >= 0; batch /= p->batch_shape[axis--])
        for (int i = 0; i < GEMM_STRIDED; i++)
            offsets[i] += batch % p->batch_shape[axis] * p->strides[i].batch[axis];
}

extern const struct op_def gemm_op;
extern const solver_list gemm_cpu_solvers, gemm_cuda_solvers;
extern const solver_list gemm_int8_cpu_solvers, gemm_cuda_int8_solvers, gemm_cuda_fp8_solvers;
extern const struct case_syntax gemm_syntax;
extern const struct reference gemm_reference;

#endif
