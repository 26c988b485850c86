/* What the references of attention and of its gradients share. */
#ifndef OPS_REF_ATTENTION_H
#define OPS_REF_ATTENTION_H

#include "attention/attention.h"
#include "ref/reference.h"

enum { COLUMNS_AT_ONCE = 256, EXP_ROUNDOFFS = 8 };

typedef struct query {
    const ops_attention_args *args;
    ops_numerics score_numerics;
    int64_t batch, head, kv_head, token;
    int64_t length, visible; /* the sequence's keys, and those that the causal mask leaves */
    double largest, total;   /* of the scores; of exp(score - largest) */
} query;

/* Of the query at (n, head, token), without `largest` and `total`. */
query ref_query(const ops_attention_args *args, const int64_t *index, ops_numerics numerics);

double ref_attention_scale(const ops_attention_args *args);

/* -infinity for a hidden key. */
bounded ref_score(const query *self, int64_t key);

#endif
