/* The kernels that are exact for any weights. */
#include "int8/strip_kernels.h"

const dot_kernels SIMD_NAME(dot_kernels) = STRIP_KERNELS;
