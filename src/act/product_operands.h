/* The forms of GEMM and convolution: which types go together, and which solvers serve them. */
#ifndef OPS_ACT_PRODUCT_OPERANDS_H
#define OPS_ACT_PRODUCT_OPERANDS_H

#include "act/epilogue.h"
#include "core/operator.h"

/* 0 for an absent operand. */
void list_product_types(const op_def *op, const void *args, ops_dtype types[QUANTIZED_OPERANDS]);

/* The form that the factors call for. */
product_form form_of(const ops_dtype types[QUANTIZED_OPERANDS]);

/* Checks the types of all operands, and the epilogue. */
ops_status analyze_product(const op_def *op, const void *args, const epilogue_args *given,
                           epilogue *e);

/* Refuses an int8 sum of so many terms if it could overflow. */
ops_status check_depth(const epilogue *e, const char *name, int64_t depth);

static inline bool is_single_element(int operand) {
    return operand >= PRODUCT_Y_SCALE && operand <= PRODUCT_RESIDUAL_ZERO;
}

ops_status check_single_element(const char *name, const ops_tensor *tensor);

/* Null where a device lacks the form. */
typedef struct form_solvers {
    const solver_list *cpu, *cuda;
} form_solvers;

/* For an op_def's pick_solvers(). Float products keep their list. */
ops_status pick_form_solvers(const form_solvers lists[FORMS], const epilogue *e, ops_device where,
                             const solver_list **list);

/* For an op_def's refine_operand(): values that use their types' ranges, and scales that bring a
 * sum of `depth` terms into the range of y. */
void give_typical_range(const op_def *op, const void *args, int64_t depth, int operand,
                        ops_operand *described);

#endif
