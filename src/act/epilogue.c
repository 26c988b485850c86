#include "act/epilogue.h"

static const char *const operand_names[PRODUCT_OPERANDS] = {"the input", "the weights", "scale",
                                                            "bias",      "residual",    "y"};

ops_status check_all_f32(const epilogue_args *args, const ops_tensor *x, const ops_tensor *w) {
    const ops_tensor *operands[] = {x, w, args->scale, args->bias, args->residual, args->y};
    for (int i = 0; i < PRODUCT_OPERANDS; i++)
        if (operands[i] && operands[i]->dtype == OPS_F64)
            return UNSUPPORTED("the type of %s (%s) must be f32, f16 or bf16 on the CPU",
                               operand_names[i], dtype_names[operands[i]->dtype]);
    return OPS_OK;
}
