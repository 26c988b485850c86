/* The data sets. */
#ifndef OPS_CHECK_DATA_H
#define OPS_CHECK_DATA_H

#include "check/job.h"
#include "harness/elements.h"

static inline ops_kind kind_of(const ops_case *c) {
    return ((const ops_args *)ops_case_args(c))->kind;
}

/* Whether it is a convolution, or a gradient of one. */
static inline bool is_convolution(const ops_case *c) {
    return kind_of(c) == OPS_KIND_CONV || kind_of(c) == OPS_KIND_CONV_BACKWARD_DATA ||
           kind_of(c) == OPS_KIND_CONV_BACKWARD_WEIGHTS;
}

/* Whether it is that, or a GEMM: a sum of products of its first two operands. */
static inline bool is_product(const ops_case *c) {
    return kind_of(c) == OPS_KIND_GEMM || is_convolution(c);
}

static inline bool is_int8_product(const ops_case *c) {
    return is_product(c) && is_integer_type(ops_case_operand(c, 0)->tensor->dtype);
}

static inline bool is_attention(const ops_case *c) {
    return kind_of(c) == OPS_KIND_ATTENTION || kind_of(c) == OPS_KIND_ATTENTION_BACKWARD;
}

/* The operand with this name, or null. */
const ops_operand *find_named(const ops_case *c, const char *name);

bool set_suits(const ops_case *c, data_set set);

/* Fills the inputs of an instance on the host, and poisons its outputs. It fails only for a job's
 * values that do not fit the case. */
bool fill_set(instance *self, data_set set, const job *j);

#endif
