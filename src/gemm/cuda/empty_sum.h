/* A product without taps, such as three of the four phases of a 1x1 filter with a stride of 2. */
#ifndef OPS_GEMM_CUDA_EMPTY_SUM_H
#define OPS_GEMM_CUDA_EMPTY_SUM_H

#include "gemm/cuda/product.h"

/* Applies a float epilogue to sums of zero. */
ops_status finish_empty_sum(const launch *l, const gpu_product *product);

#endif
