#include "gemm/cuda/tiles.cuh"

ops_status launch_mma_16_bits(const launch *l, const gpu_product *p) {
    return p->epilogue.dtype[PRODUCT_X] == OPS_F16 ? launch_mma<half>(l, p)
                                                   : launch_mma<bfloat>(l, p);
}
