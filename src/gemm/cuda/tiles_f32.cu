#include "gemm/cuda/tiles.cuh"

ops_status launch_mma_tf32(const launch *l, const gpu_product *p) {
    return launch_tiles<on_tensor_cores<float>>(l, p);
}

ops_status launch_fma(const launch *l, const gpu_product *p) {
    return launch_tiles<in_true_f32>(l, p);
}
