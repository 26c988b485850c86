/* A case with memory for its tensors. */
#ifndef OPS_HARNESS_INSTANCE_H
#define OPS_HARNESS_INSTANCE_H

#include "harness/memory.h"

/* Visits each operand of a case as `operand`, with its index as `i`. */
#define EACH_OPERAND(i, operand, of)                                                               \
    for (int i = 0, once = 1; once; once = 0)                                                      \
        for (const ops_operand *operand; (operand = ops_case_operand(of, i)); i++)

typedef struct instance {
    ops_case *call;                 /* its tensors point into the blocks */
    block blocks[OPS_MAX_OPERANDS]; /* by operand; empty for one that is in place */
} instance;

bool instance_create(instance *self, const ops_case *model, ops_context *context, placement where);
void instance_destroy(instance *self);

typedef enum data_kind {
    DATA_RANDOM,  /* uniform over each operand's range */
    DATA_INTEGERS /* small integers, so that sums of products are exact */
} data_kind;

/* Fills the inputs of an instance on the host, and poisons its outputs. */
void instance_fill(instance *self, data_kind kind, uint64_t seed);

/* Copies all tensors, or only those that a call writes, and waits for the copy. */
bool instance_copy(instance *to, const instance *from, ops_context *context, bool outputs_only);

/* The memory that an instance of a case takes. */
double instance_bytes(const ops_case *model);

bool is_integer_type(ops_dtype dtype);

/* The next of a sequence of pseudo-random numbers (SplitMix64). */
uint64_t next_random(uint64_t *state);

#endif
