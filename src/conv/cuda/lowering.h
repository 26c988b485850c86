/* Convolution as gpu_products. */
#ifndef OPS_CONV_CUDA_LOWERING_H
#define OPS_CONV_CUDA_LOWERING_H

#include "conv/conv.h"
#include "gemm/cuda/engine.h"

extern const gpu_lowering conv_lowering;
extern const gpu_engine depthwise_int8_engine;
extern const solver conv_cuda_first_layer;

#endif
