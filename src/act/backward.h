/* The gradients of an activation as solvers on every device see them. */
#ifndef OPS_ACT_BACKWARD_INTERNAL_H
#define OPS_ACT_BACKWARD_INTERNAL_H

#include "act/act.h"
#include "core/broadcast_sum.h"

#include <ops/act_backward.h>

#include <math.h>

/* The operands, which also number the strides of the nest. There, y has the place of x. */
enum { DACT_DY, DACT_X, DACT_SLOPES, DACT_DX, DACT_DSLOPES, DACT_Y, DACT_OPERANDS };

typedef struct act_backward_problem {
    ops_dtype dtype, dslopes_dtype; /* the second is 0 without dslopes */
    activation act;
    bool from_y, has_dx, accumulate;
    nest elements; /* in dx's order */
    nest slopes;   /* the elements of dslopes, which an empty x still owes their zeros */
} act_backward_problem;

/* The forward x or y, whichever the call has. */
static inline void *act_source(const launch *l) {
    return l->data[((const act_backward_problem *)l->problem)->from_y ? DACT_Y : DACT_X];
}

/* Where is_clamp(), the derivative is 0 at or beyond these. A side without a limit has NaN, which
 * not even an infinity reaches. */
static inline float lower_kink(const activation *act) {
    return act->kind == OPS_ACT_NONE ? NAN : act->low;
}

static inline float upper_kink(const activation *act) {
    return act->kind == OPS_ACT_CLAMP ? act->high : NAN;
}

/* The forward call, with x and y of dy's shape. */
ops_act_args act_forward_of(const ops_act_backward_args *args);

broadcast_sum sum_of_slopes(const act_backward_problem *p);

ops_status check_act_backward_types(const void *args);

extern const solver_list act_backward_cpu_solvers, act_backward_cuda_solvers;
extern const struct case_syntax act_backward_syntax;
extern const struct reference act_backward_reference;

#endif
