/* For adapters that describe pooling and its gradient alike. */
#ifndef OPS_BACKENDS_POOL_OPTIONS_H
#define OPS_BACKENDS_POOL_OPTIONS_H

#include <ops/pool_backward.h>

#include <string.h>

/* The forward call, with dx and dy in the places of x and y. */
static inline ops_pool_args forward_pool(const ops_pool_backward_args *b) {
    ops_pool_args p = ops_pool_defaults();
    p.x = b->dx, p.y = b->dy, p.indices = b->indices;
    memcpy(p.kernel, b->kernel, sizeof p.kernel);
    memcpy(p.stride, b->stride, sizeof p.stride);
    memcpy(p.dilation, b->dilation, sizeof p.dilation);
    memcpy(p.pad_before, b->pad_before, sizeof p.pad_before);
    memcpy(p.pad_after, b->pad_after, sizeof p.pad_after);
    p.mode = b->mode, p.adaptive = b->adaptive, p.ceil_mode = b->ceil_mode;
    p.count_pad = b->count_pad, p.divisor = b->divisor;
    return p;
}

#endif
