/* The CUDA solvers for groups of few channels. All read weights laid out as (tap, channel of the
 * group, output channel), and conv_cuda_narrow takes every call that such weights can be part of.
 * A transposed convolution is a plain one over spread pixels, and its taps are stored flipped. */
#ifndef OPS_CONV_CUDA_NARROW_H
#define OPS_CONV_CUDA_NARROW_H

#include "conv/conv.h"
#include "cuda/streaming.h"

enum { NARROW_CHANNELS = 32 };

extern const solver conv_cuda_depthwise, conv_cuda_grouped, conv_cuda_narrow, conv_cuda_planes;
extern const weight_layout narrow_weights;

/* Whether there are zeros between the pixels of that plain convolution. */
static inline bool spreads_pixels(const conv_problem *p) {
    return p->transposed &&
           (p->axis[DEPTH].stride > 1 || p->axis[HEIGHT].stride > 1 || p->axis[WIDTH].stride > 1);
}

const char *refuse_narrow(const request *r);

/* Why x, y and the residual cannot all move in aligned chunks of channels of one type, or null. */
const char *refuse_chunks(const request *r);

/* The time of a call that only memory limits. */
double narrow_memory_seconds(const request *r);

#endif
