/* What the solvers of int8 convolution share on the CPU. */
#ifndef OPS_INT8_CONV_H
#define OPS_INT8_CONV_H

#include "conv/cpu.h"
#include "int8/finish.h"

/* Points `out` at a range of the output channels, and leaves its lists of rows alone. */
void aim_int8_output(int8_output *out, const launch *l, range channels);

/* Whether y and the residual have contiguous channels. */
static inline bool has_contiguous_channels(const conv_problem *p) {
    return p->y.channel == 1 && (!p->epilogue.dtype[PRODUCT_RESIDUAL] || p->residual.channel == 1);
}

extern const solver conv_int8_lanes;

#endif
