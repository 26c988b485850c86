/* The solvers on a GPU. */
#include "conv/narrow.h"
#include "cuda/product_types.h"

static ops_status check_types(const void *untyped) {
    const ops_conv_args *args = untyped;
    return check_cuda_product_types(&EPILOGUE_ARGS(args), args->x, args->w);
}

static const solver *const solvers[] = {&conv_cuda_depthwise, &conv_cuda_grouped, &conv_cuda_narrow,
                                        NULL};

const solver_list conv_cuda_solvers = {check_types, solvers};
