/* Softmax's gradient, whose problem is a softmax_problem with strides for these operands. */
#ifndef OPS_SOFTMAX_BACKWARD_INTERNAL_H
#define OPS_SOFTMAX_BACKWARD_INTERNAL_H

#include "softmax/softmax.h"

#include <ops/softmax_backward.h>

enum { DSOFTMAX_Y, DSOFTMAX_DY, DSOFTMAX_DX, DSOFTMAX_OPERANDS };

extern const solver_list softmax_backward_cpu_solvers, softmax_backward_cuda_solvers;
extern const struct case_syntax softmax_backward_syntax;
extern const struct reference softmax_backward_reference;

#endif
