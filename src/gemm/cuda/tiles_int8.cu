#include "gemm/cuda/tiles.cuh"

ops_status launch_mma_int8(const launch *l, const gpu_product *p) {
    return launch_mma<int8_t>(l, p);
}
