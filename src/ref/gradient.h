/* What the references of backward operators share. */
#ifndef OPS_REF_GRADIENT_H
#define OPS_REF_GRADIENT_H

#include "ref/reference.h"

#include <math.h>

/* A sum of terms that have errors of their own. */
typedef struct ref_sum {
    double value, magnitude, inherited;
    int64_t terms;
} ref_sum;

static inline void ref_add(ref_sum *sum, bounded term) {
    sum->value += term.value, sum->magnitude += fabs(term.value), sum->inherited += term.bound;
    sum->terms++;
}

static inline bounded ref_total(const ref_sum *sum, const ops_numerics *numerics) {
    return (bounded){sum->value,
                     sum->inherited + ref_sum_bound(numerics, sum->magnitude, sum->terms)};
}

static inline bounded ref_product(bounded a, bounded b) {
    double value = a.value * b.value;
    return (bounded){value, fabs(a.value) * b.bound + (fabs(b.value) + b.bound) * a.bound +
                                F32_ROUNDOFF * fabs(value)};
}

static inline double ref_element(const ops_tensor *t, const int64_t *index) {
    return ref_load(t, offset_of(t, index));
}

/* An output of a backward call. */
typedef struct ref_gradient {
    const ops_tensor *tensor;
    int operand;
    bool accumulate;
} ref_gradient;

/* Whether a gradient that is not finite is infinite or NaN depends on the order of operations. */
static inline void ref_emit_gradient(ref_sink *sink, ref_gradient to, const int64_t *index,
                                     bounded g) {
    if (to.accumulate) {
        double old = ref_element(to.tensor, index);
        g = (bounded){g.value + old, g.bound + F32_ROUNDOFF * (fabs(g.value) + fabs(old))};
    }
    if (!isfinite(g.value) || isnan(g.bound))
        g.bound = INFINITY;
    sink->emit(sink, to.operand, index, g);
}

/* The elements of a tensor of shape `whole` to which one element of `part` broadcasts. */
typedef struct ref_box {
    int rank;
    int64_t start[OPS_MAX_RANK], shape[OPS_MAX_RANK], count;
} ref_box;

static inline ref_box ref_broadcast_box(const ops_tensor *whole, const ops_tensor *part,
                                        const int64_t *index) {
    ref_box box = {.rank = whole->rank, .count = 1};
    for (int axis = 0; axis < whole->rank; axis++) {
        int own = axis - (whole->rank - part->rank);
        bool spreads = own < 0 || part->shape[own] == 1;
        box.start[axis] = spreads ? 0 : index[own];
        box.count *= box.shape[axis] = spreads ? whole->shape[axis] : 1;
    }
    return box;
}

static inline void ref_index_in_box(const ref_box *box, int64_t position, int64_t *index) {
    unravel(position, box->rank, box->shape, index);
    for (int axis = 0; axis < box->rank; axis++)
        index[axis] += box->start[axis];
}

#endif
