/* Convolution as gpu_products. */
#ifndef OPS_CONV_CUDA_LOWERING_H
#define OPS_CONV_CUDA_LOWERING_H

#include "conv/conv.h"
#include "gemm/cuda/engine.h"

extern const gpu_lowering conv_lowering;
extern const gpu_engine depthwise_int8_engine, first_layer_engine, few_channels_engine;

#endif
