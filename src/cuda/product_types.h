/* The types of GEMM and convolution on a GPU. */
#ifndef OPS_CUDA_PRODUCT_TYPES_H
#define OPS_CUDA_PRODUCT_TYPES_H

#include "act/product_operands.h"

/* Every operand is f32, f16 or bf16, and the two factors are alike. */
static inline ops_status check_cuda_product_types(const epilogue_args *e, const ops_tensor *x,
                                                  const ops_tensor *w) {
    static const char *const names[] = {"the input", "the weights", "scale",
                                        "bias",      "residual",    "y"};
    const ops_tensor *operands[] = {x, w, e->scale, e->bias, e->residual, e->y};
    for (int i = 0; i < PRODUCT_OPERANDS; i++) {
        ops_dtype dtype = operands[i] ? operands[i]->dtype : OPS_F32;
        if (dtype != OPS_F32 && dtype != OPS_F16 && dtype != OPS_BF16)
            return UNSUPPORTED("the type of %s (%s) must be f32, f16 or bf16 on a GPU", names[i],
                               dtype_names[dtype]);
    }
    if (x->dtype != w->dtype)
        return UNSUPPORTED("the input (%s) and the weights (%s) must have one type on a GPU",
                           dtype_names[x->dtype], dtype_names[w->dtype]);
    return OPS_OK;
}

/* An int8 or FP8 product takes all that analyze() does, but f64. */
static inline ops_status check_cuda_quantized_types(const op_def *op, const void *args) {
    ops_dtype types[QUANTIZED_OPERANDS];
    list_product_types(op, args, types);
    for (int i = 0; i < QUANTIZED_OPERANDS; i++)
        if (types[i] == OPS_F64)
            return UNSUPPORTED("the type of %s (f64) must be f32, f16 or bf16 on a GPU",
                               op->operands[i].name);
    return OPS_OK;
}

#endif
