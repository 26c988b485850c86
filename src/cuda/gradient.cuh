#ifndef OPS_CUDA_GRADIENT_CUH
#define OPS_CUDA_GRADIENT_CUH

#include "cuda/types.cuh"

/* store_floats(), after adding what `to` holds if the call accumulates. */
template <int N, typename T>
DEVICE void store_gradient(T *to, const float (&gradient)[N], bool accumulate) {
    float sum[N];
    UNROLLED_FOR (i, N)
        sum[i] = gradient[i];
    if (accumulate) {
        load_floats(to, sum);
        UNROLLED_FOR (i, N)
            sum[i] += gradient[i];
    }
    store_floats(to, sum);
}

#endif
