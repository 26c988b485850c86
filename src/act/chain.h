/* The CPU kernels of an activation's gradients. */
#ifndef OPS_ACT_CHAIN_H
#define OPS_ACT_CHAIN_H

#include "act/backward.h"
#include "core/cpu_sums.h"

/* Elements along the problem's innermost loop. */
typedef struct chain_run {
    const act_backward_problem *problem;
    void *data[DACT_DSLOPES];
    int64_t count;
    bool stream; /* dx is stored past the caches where its alignment allows */
} chain_run;

typedef struct chain_kernels {
    void (*chain)(const chain_run *r);
    term_kernel slope_terms; /* its state is the launch */
} chain_kernels;
SIMD_DECLARE(chain_kernels, chain_kernels);

#endif
