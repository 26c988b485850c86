/* Convolutions that feed one another, and the CPU's way of running them strip by strip. */
#ifndef OPS_CONV_STRIPS_H
#define OPS_CONV_STRIPS_H

#include "core/plan.h"

#include <ops/conv_chain.h>

/* Calls that have been checked, each with its launch for the sake of the data pointers. */
typedef struct chain {
    ops_context *context;
    int count;
    call calls[OPS_MAX_CHAIN];
    launch launches[OPS_MAX_CHAIN];
} chain;

static inline const ops_conv_args *layer_of(const chain *c, int index) {
    return (const ops_conv_args *)&c->calls[index].args;
}

/* Runs a chain whose form allows it. False, with nothing done, where that would not pay or there is
 * no memory for it. */
bool run_in_strips(const chain *c);

#endif
