/* The activation operator as solvers on every device see it. */
#ifndef OPS_ACT_ACT_H
#define OPS_ACT_ACT_H

#include "act/activation.h"
#include "core/nest.h"
#include "core/solver.h"

#include <ops/act.h>

/* The operands, which also number the strides of the nest. */
enum { ACT_X, ACT_SLOPES, ACT_Y, ACT_OPERANDS };

typedef struct act_problem {
    ops_dtype dtype;
    activation act;
    nest elements; /* in y's order: one loop if all tensors are dense in one layout */
} act_problem;

activation activation_of_act(const ops_act_args *args);

/* Checks all that concerns the function and its parameters. */
ops_status analyze_function(const ops_act_args *args, activation *act);

/* Sets the range of typical values of a function's x. */
void refine_argument(ops_activation kind, ops_operand *x);

extern const solver_list act_cpu_solvers, act_cuda_solvers;
extern const struct case_syntax act_syntax;
extern const struct reference act_reference;

#endif
