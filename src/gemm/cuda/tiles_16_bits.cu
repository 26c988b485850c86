#include "gemm/cuda/tiles.cuh"

ops_status launch_mma_16_bits(const launch *l, const gpu_product *p) {
    return p->epilogue.dtype[PRODUCT_X] == OPS_F16 ? launch_tiles<on_tensor_cores<half>>(l, p)
                                                   : launch_tiles<on_tensor_cores<bfloat>>(l, p);
}
