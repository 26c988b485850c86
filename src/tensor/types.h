/* The classes of element types that the tensor operators and attention take. */
#ifndef OPS_TENSOR_TYPES_H
#define OPS_TENSOR_TYPES_H

#include "core/tensor.h"

/* Each passes an absent tensor. Kernels compute with the float types that f32 holds. */
ops_status check_fits_f32(const char *name, const ops_tensor *tensor);
ops_status check_index_type(const char *name, const ops_tensor *tensor);

ops_status check_same_type(const char *name, const ops_tensor *tensor, const char *model_name,
                           const ops_tensor *model);

/* For functions that CPU and CUDA kernels share. */
#ifdef __CUDACC__
#define ANY_DEVICE static inline __host__ __device__
#else
#define ANY_DEVICE static inline
#endif

ANY_DEVICE int64_t load_index(const void *data, ops_dtype dtype, int64_t at) {
    return dtype == OPS_S32 ? ((const int32_t *)data)[at] : ((const int64_t *)data)[at];
}

#endif
