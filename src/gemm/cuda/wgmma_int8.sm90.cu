#include "gemm/cuda/wgmma.cuh"

ops_status launch_wgmma_int8(const launch *l, const gpu_product *p, const wgmma_plan *plan,
                             const wgmma_maps *maps) {
    return launch_wgmma<int8_t>(l, *p, *plan, *maps);
}
