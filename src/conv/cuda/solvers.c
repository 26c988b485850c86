/* The solvers on a GPU. */
#include "conv/cuda/lowering.h"

#include "cuda/product_types.h"

static ops_status check_types(const void *untyped) {
    const ops_conv_args *args = untyped;
    return check_cuda_product_types(&EPILOGUE_ARGS(args), args->x, args->w);
}

extern const solver conv_cuda_depthwise, conv_cuda_grouped, conv_cuda_narrow, conv_cuda_planes,
    conv_cuda_few_filters;

LOWERED_SOLVER(first_layer, "conv.first_layer", conv_lowering, first_layer_engine);
LOWERED_SOLVER(few_channels, "conv.few_channels", conv_lowering, few_channels_engine);
LOWERED_SOLVER(wgmma, "conv.wgmma", conv_lowering, wgmma_engine);
LOWERED_SOLVER(mma, "conv.mma", conv_lowering, mma_engine);
LOWERED_SOLVER(plain_fma, "conv.fma", conv_lowering, fma_engine);
LOWERED_SOLVER(direct, "conv.cuda_direct", conv_lowering, direct_engine);
LOWERED_SOLVER(depthwise_int8, "conv.cuda_depthwise_int8", conv_lowering, depthwise_int8_engine);

static ops_status check_quantized_types(const void *args) {
    return check_cuda_quantized_types(&conv_op, args);
}

static const solver *const solvers[] = {&conv_cuda_depthwise,
                                        &conv_cuda_grouped,
                                        &conv_cuda_narrow,
                                        &conv_cuda_planes,
                                        &first_layer,
                                        &conv_cuda_few_filters,
                                        &wgmma,
                                        &mma,
                                        &plain_fma,
                                        &few_channels,
                                        NULL};

static const solver *const int8_solvers[] = {&depthwise_int8, &first_layer, &wgmma, &mma,
                                             &direct,         NULL};

const solver_list conv_cuda_solvers = {check_types, solvers};
const solver_list conv_cuda_int8_solvers = {check_quantized_types, int8_solvers};
