/* The solvers on a GPU. */
#include "cuda/product_types.h"
#include "gemm/gemm.h"

static ops_status check_types(const void *untyped) {
    const ops_gemm_args *args = untyped;
    return check_cuda_product_types(&EPILOGUE_ARGS(args), args->a, args->b);
}

static const solver *const solvers[] = {NULL};

const solver_list gemm_cuda_solvers = {check_types, solvers};
