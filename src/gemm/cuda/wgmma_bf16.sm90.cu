#include "gemm/cuda/wgmma.cuh"

ops_status launch_wgmma_bf16(const launch *l, const gpu_product *p, const wgmma_plan *plan,
                             const wgmma_maps *maps) {
    return launch_wgmma<bfloat>(l, *p, *plan, *maps);
}
