/* What the CPU solvers of attention share: one group's rows, and their way in and out. */
#ifndef OPS_ATTENTION_CPU_H
#define OPS_ATTENTION_CPU_H

#include "attention/attention.h"
#include "tensor/convert.h"

/* Some consecutive rows of one group, or of one of its heads. */
typedef struct query_block {
    const launch *launch;
    const attention_problem *problem;
    const convert_kernels *converter;
    int64_t batch, kv_head;
    range heads, rows; /* the heads take turns along the rows */
    int64_t length;    /* the sequence's keys */
    view k, v;         /* a row for each key */
} query_block;

/* `group` counts over the batch and the heads of k and v. */
query_block query_block_of(const launch *l, int64_t group, range rows);
query_block query_block_of_head(const launch *l, int64_t batch, int64_t head, range tokens);

/* A tensor's rows, from one token on. */
view rows_of(const launch *l, int operand, int64_t batch, int64_t head, int64_t token);

/* How many of the first keys the causal mask lets a row of the block see. */
int64_t keys_of_row(const query_block *b, int64_t row);

/* These move the block's rows of an operand, which are `stride` floats apart in the buffer. The
 * mask arrives as numbers to add. */
void load_rows(const query_block *b, int operand, range cols, float *to, int64_t stride);
void store_rows(const query_block *b, int operand, int64_t cols, const float *from, int64_t stride);
void load_queries(const query_block *b, float *to, int64_t stride);
void load_mask(const query_block *b, range keys, float *to, int64_t stride);
void store_results(const query_block *b, const float *from, int64_t stride, const float *largest,
                   const float *total);

/* Fills `at` with the offsets of `count` rows. */
void list_rows(int64_t *at, int64_t count, int64_t stride);

extern const solver attention_flash, attention_decode;

#endif
