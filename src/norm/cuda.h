/* The norms' solvers on a GPU. */
#ifndef OPS_NORM_CUDA_H
#define OPS_NORM_CUDA_H

#include "norm/norm.h"

extern const solver norm_cuda_rows, norm_cuda_channels, norm_cuda_any;

/* Whether a tensor is absent, or starts at a multiple of 16 bytes. */
bool starts_at_chunk(const request *r, int tensor);

static inline double norm_elements(const norm_problem *p) {
    return (double)nest_size(&p->groups, 0) * (double)nest_size(&p->members, 0);
}

#endif
