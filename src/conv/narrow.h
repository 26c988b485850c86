/* The CUDA solvers for groups of few channels. All read weights laid out as (tap, channel of the
 * group, output channel), and conv_cuda_narrow takes every call that such weights can be part of.
 */
#ifndef OPS_CONV_NARROW_H
#define OPS_CONV_NARROW_H

#include "conv/conv.h"
#include "cuda/streaming.h"

enum { NARROW_CHANNELS = 32 };

extern const solver conv_cuda_depthwise, conv_cuda_grouped, conv_cuda_narrow;
extern const weight_layout narrow_weights;

const char *refuse_narrow(const request *r);

/* Why x, y and the residual cannot all move in aligned chunks of channels of one type, or null. */
const char *refuse_chunks(const request *r);

/* The time of a call that only memory limits. */
double narrow_memory_seconds(const request *r);

#endif
