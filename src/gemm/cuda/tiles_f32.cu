#include "gemm/cuda/tiles.cuh"

ops_status launch_mma_tf32(const launch *l, const gpu_product *p) {
    return launch_mma<float>(l, p);
}

ops_status launch_fma(const launch *l, const gpu_product *p) {
    return launch_tiles<in_true_f32<SMALL_TILE>, in_true_f32<LARGE_TILE>>(l, p);
}
