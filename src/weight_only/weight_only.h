/* GEMM of float activations and narrow weights: what its solvers on every device share. */
#ifndef OPS_WEIGHT_ONLY_WEIGHT_ONLY_H
#define OPS_WEIGHT_ONLY_WEIGHT_ONLY_H

#include "gemm/gemm.h"

/* The problem with one batch for each of b's matrices, in the order of GEMM_B_MATRIX. */
gemm_problem each_b_matrix(const gemm_problem *p);

static inline int64_t group_count(const gemm_problem *p) {
    return ceil_div(p->k, p->group_size);
}

static inline int weight_bits(const gemm_problem *p) {
    return ops_dtype_bits(p->epilogue.dtype[PRODUCT_W]);
}

/* The type in which packed weights keep their zero points: integers take a byte, and floats f32.
 * 0 if there are none. */
ops_dtype packed_zero_type(const gemm_problem *p);

/* The data pointers of the call that a weight_layout packs. */
void list_packing_data(const launch *l, void *data[QUANTIZED_OPERANDS]);

ops_status check_weight_only_types(const void *untyped);

/* The CPU's solvers, which float products with packed 16-bit weights use as well. */
extern const solver gemm_strips, gemm_unpacked;

extern const solver_list weight_only_cpu_solvers, weight_only_cuda_solvers;

#endif
