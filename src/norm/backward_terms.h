/* The norms' gradients at any strides and broadcasts, as a series of broadcast sums. The first four
 * fill a table in the workspace with a value for each group, which the later ones read. */
#ifndef OPS_NORM_BACKWARD_TERMS_H
#define OPS_NORM_BACKWARD_TERMS_H

#include "core/broadcast_sum.h"
#include "norm/backward.h"

typedef enum dnorm_term {
    TERM_MEAN,
    TERM_INV_STD,
    TERM_PLAIN,    /* g over the number of members */
    TERM_WEIGHTED, /* the same times `normal` */
    TABLE_TERMS,
    TERM_DX = TABLE_TERMS,
    TERM_DRESIDUAL,
    TERM_DSCALE,
    TERM_DSHIFT,
    TERMS
} dnorm_term;

/* The tensors of a sum's nests, after DNORM_X up to DNORM_DSUM. For the first two terms, the
 * statistic has the place of x. */
enum { AT_SCALE = DNORM_DSUM + 1, AT_SHIFT, AT_GROUP, AT_TARGET };

/* Whether a term takes part in the call. A value of the table that does not counts as 0. */
bool has_term(const dnorm_problem *p, dnorm_term term);

broadcast_sum sum_of_term(const dnorm_problem *p, dnorm_term term);
sum_target target_of_term(const launch *l, dnorm_term term);

/* The table is at the start of the workspace, one term after the other. */
static inline int64_t table_bytes(const dnorm_problem *p) {
    return round_up(TABLE_TERMS * p->groups * (int64_t)sizeof(float), DEVICE_ALIGNMENT);
}

#endif
