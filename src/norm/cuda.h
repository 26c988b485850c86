/* The norms' solvers on a GPU. */
#ifndef OPS_NORM_CUDA_H
#define OPS_NORM_CUDA_H

#include "norm/norm.h"

extern const solver norm_cuda_short_rows, norm_cuda_rows, norm_cuda_held, norm_cuda_channels,
    norm_cuda_any;

/* Whether a tensor is absent, or starts at a multiple of 16 bytes. */
bool starts_at_chunk(const request *r, int tensor);

/* With one pixel or one channel, both layouts hold; runs then go along the longer axis. */
static inline bool is_nhwc(const channel_view *v) {
    return v->nhwc && (!v->nchw || v->pixels == 1);
}

/* Whether the rows of a layernorm or RMSnorm are evenly spaced runs of chunks, in every tensor. */
bool has_row_chunks(const request *r);

/* Whether dense NHWC or NCHW tensors can be accessed in chunks. */
bool has_dense_chunks(const request *r);

static inline double norm_elements(const norm_problem *p) {
    return (double)nest_size(&p->groups, 0) * (double)nest_size(&p->members, 0);
}

#endif
