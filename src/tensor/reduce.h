/* A reduction as solvers on every device see it. */
#ifndef OPS_TENSOR_REDUCE_H
#define OPS_TENSOR_REDUCE_H

#include "core/nest.h"
#include "core/solver.h"
#include "tensor/types.h"

#include <ops/reduce.h>

enum { REDUCE_X, REDUCE_Y, REDUCE_OPERANDS };

typedef struct reduce_problem {
    nest kept;    /* in x's memory order */
    nest reduced; /* likewise, but in row-major order where positions matter */
    int64_t outputs, terms;
    ops_dtype dtype[REDUCE_OPERANDS];
    ops_reduce_fn fn;
} reduce_problem;

ANY_DEVICE bool is_sum(ops_reduce_fn fn) {
    return fn == OPS_REDUCE_SUM || fn == OPS_REDUCE_MEAN;
}

ANY_DEVICE bool finds_position(ops_reduce_fn fn) {
    return fn == OPS_REDUCE_ARGMIN || fn == OPS_REDUCE_ARGMAX;
}

ANY_DEVICE bool seeks_least(ops_reduce_fn fn) {
    return fn == OPS_REDUCE_MIN || fn == OPS_REDUCE_ARGMIN;
}

/* Whether `value` is strictly more extreme than `best`. */
ANY_DEVICE bool beats(ops_reduce_fn fn, float value, float best) {
    return best == best && !(seeks_least(fn) ? value >= best : value <= best);
}

/* Whether neighbouring outputs, and not the terms of one, are neighbours in x. */
bool reduces_across(const reduce_problem *p);

ops_status check_reduce_types(const void *untyped);

extern const solver_list reduce_cpu_solvers, reduce_cuda_solvers;
extern const struct case_syntax reduce_syntax;
extern const struct reference reduce_reference;

#endif
