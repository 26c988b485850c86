/* What GEMM's CPU solvers share. */
#ifndef OPS_GEMM_CPU_H
#define OPS_GEMM_CPU_H

#include "gemm/gemm.h"
#include "gemm/product.h"

/* 1: the solver computes the transpose of y from those of b and a. */
enum { KNOB_SWAP = KNOB_OWN, KNOB_SPLITS };

/* One matrix of each operand. */
typedef struct gemm_view {
    int64_t m, n, k;
    view operand[PRODUCT_OPERANDS];
    int64_t b_matrix;
} gemm_view;

/* Without `data`, the view has only sizes and strides. */
gemm_view view_of(const gemm_problem *p, void *const *data, int64_t batch, bool swap);

/* Whether y and the residual have contiguous rows, and the bias is a row or a column. */
bool has_contiguous_outputs(const gemm_problem *p, bool swap);

product_shape shape_of(const gemm_problem *p, bool swap);

/* Whether the swapped problem is worth proposing as well. */
bool may_swap(const request *r);

/* Points `out` at a block of the view, filling its lists of rows. */
void aim_output(output_block *out, const launch *l, const gemm_view *v, range rows, range cols);

/* B from a column on, plain or as `product` describes a packed one. */
view block_of_b(const launch *l, const gemm_view *v, int64_t col);

/* Starts a product on a block of the view. */
void start_block(product *p, const launch *l, const gemm_view *v, range rows, range cols,
                 void *slot);

/* Runs a configuration from product_propose(), each task over the whole reduction. */
ops_status run_blocks(const launch *l);

/* Each matrix of b in panels; the variant is their width in vectors. */
extern const weight_layout gemm_panels;

extern const solver gemm_small, gemm_skinny, gemm_split_k, gemm_blocked;

#endif
