/* The CPU kernels of attention, apart from its matrix products.
 *
 * The softmax runs over one block of keys at a time. Each query keeps the largest score so far and
 * the total of exp(score - largest); when the largest grows, what was summed before shrinks. */
#ifndef OPS_ATTENTION_SOFTMAX_H
#define OPS_ATTENTION_SOFTMAX_H

#include "core/isa.h"

typedef struct running_softmax {
    float *largest, *total; /* for each query */
    float *sums;            /* of weights times values */
    int64_t v_dim;
    bool strict;
} running_softmax;

/* For the backward pass: one query against some keys, in rows of whole vectors. */
typedef struct gradient_row {
    float *p;          /* q . k, which becomes the weights */
    float *ds;         /* dy . v, which becomes the scores' gradient */
    const float *mask; /* or null */
    int64_t keys, visible;
    float scale, lse, delta;
    bool strict;
} gradient_row;

/* In "columns", a query is a column and `stride` a multiple of the vector length. In "rows", it is
 * a row that is padded to whole vectors. */
typedef struct attention_kernels {
    void (*scale)(float *values, int64_t count, float factor);
    /* A mask of -infinity replaces the score, even a NaN. */
    void (*add_mask)(float *scores, const float *mask, int64_t count);

    /* Hides, in each column, the keys from its own limit on. */
    void (*hide_in_columns)(float *scores, int64_t keys, int64_t stride, const float *limits);
    /* Turns scores into weights, and makes the running sums ready for their products. */
    void (*weigh_columns)(const running_softmax *s, float *scores, int64_t keys, int64_t stride);
    void (*normalize_columns)(const running_softmax *s, int64_t stride);

    /* The scores of `rows` queries for dense keys, rounded up to whole vectors with -infinity.
     * Meanwhile it prefetches as many bytes as the keys have from each of two places. */
    void (*score_rows)(float *scores, int64_t stride, const float *q, int64_t rows, const float *k,
                       int64_t keys, int64_t dim, const void *const *ahead);
    void (*weigh_row)(const running_softmax *s, float *scores, int64_t keys);

    float (*dot)(const float *a, const float *b, int64_t count);
    void (*differentiate)(const gradient_row *row);
    /* sums = factor * sums + added */
    void (*scale_and_add)(float *sums, const float *added, int64_t count, float factor);
} attention_kernels;
SIMD_DECLARE(attention_kernels, attention_kernels);

#endif
