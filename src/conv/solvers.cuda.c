/* The solvers on a GPU. */
#include "conv/cuda/lowering.h"

#include "cuda/product_types.h"

static ops_status check_types(const void *untyped) {
    const ops_conv_args *args = untyped;
    return check_cuda_product_types(&EPILOGUE_ARGS(args), args->x, args->w);
}

extern const solver conv_cuda_depthwise, conv_cuda_grouped, conv_cuda_narrow;

LOWERED_SOLVER(wgmma, "conv.wgmma", conv_lowering, wgmma_engine);
LOWERED_SOLVER(mma, "conv.mma", conv_lowering, mma_engine);
LOWERED_SOLVER(plain_fma, "conv.fma", conv_lowering, fma_engine);

static const solver *const solvers[] = {&conv_cuda_depthwise,
                                        &conv_cuda_grouped,
                                        &conv_cuda_narrow,
                                        &conv_cuda_first_layer,
                                        &wgmma,
                                        &mma,
                                        &plain_fma,
                                        NULL};

const solver_list conv_cuda_solvers = {check_types, solvers};
