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
    DATA_RANDOM,   /* uniform over each operand's range */
    DATA_INTEGERS, /* small integers, so that sums of products are exact */
    /* Random, but the weights of an int8 product have 7 bits, as among the integers. Libraries that
     * add pairs of products in 16 bits then do not saturate. */
    DATA_MODEST
} data_kind;

/* Fills the inputs of an instance on the host, and poisons its outputs. */
void instance_fill(instance *self, data_kind kind, uint64_t seed);

/* Copies all tensors, or only those that a call writes, and waits for the copy. */
bool instance_copy(instance *to, const instance *from, ops_context *context, bool outputs_only);

/* The memory that an instance of a case takes. */
double instance_bytes(const ops_case *model);

bool is_integer_type(ops_dtype dtype);

/* The elements that a block has room for. */
static inline int64_t block_elements(const block *b, ops_dtype dtype) {
    return (int64_t)b->bytes * 8 / ops_dtype_bits(dtype);
}

/* The first or only byte of the element at an offset. */
static inline char *element_address(const ops_tensor *t, int64_t offset) {
    int bits = ops_dtype_bits(t->dtype);
    return (char *)t->data + (bits == 4 ? (offset - (offset & 1)) / 2 : offset * (bits / 8));
}

/* The next of a sequence of pseudo-random numbers (SplitMix64). */
uint64_t next_random(uint64_t *state);

#endif
