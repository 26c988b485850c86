#include "gemm/cuda/wgmma.cuh"

ops_status launch_wgmma_fp8(const launch *l, const gpu_product *p, const wgmma_plan *plan,
                            const wgmma_maps *maps) {
    return launch_wgmma<e4m3>(l, *p, *plan, *maps);
}
