/* The kernels for split weights, where the instruction set has a quicker product that saturates. */
#define DOT_MAY_SATURATE
#include "int8/split.h"
#include "simd/integer.h"

#ifdef DOT_SATURATES
#include "int8/strip_kernels.h"
const dot_kernels SIMD_NAME(split_kernels) = STRIP_KERNELS;
#else
const dot_kernels SIMD_NAME(split_kernels) = {0};
#endif
