#include "act/epilogue.h"

const char *const residual_words[] = {"add", "add_after", "mul_after", NULL};

static const char *const operand_names[PRODUCT_OPERANDS] = {"the input", "the weights", "scale",
                                                            "bias",      "residual",    "y"};

ops_status analyze_epilogue(const epilogue_args *args, const ops_tensor *x, const ops_tensor *w,
                            epilogue *e) {
    const ops_tensor *operands[] = {x, w, args->scale, args->bias, args->residual, args->y};
    for (int i = 0; i < PRODUCT_OPERANDS; i++) {
        TRY(check_float(operand_names[i], operands[i]));
        if (operands[i])
            e->dtype[i] = operands[i]->dtype;
    }
    if ((unsigned)args->residual_mode > OPS_RESIDUAL_MUL_AFTER)
        return INVALID("residual_mode (%d) is not an ops_residual_mode", (int)args->residual_mode);
    e->alpha = args->alpha;
    e->beta = args->beta;
    e->residual_mode = args->residual ? args->residual_mode : OPS_RESIDUAL_ADD;
    e->act = args->act;
    return check_activation(&e->act);
}

ops_status check_all_f32(const epilogue_args *args, const ops_tensor *x, const ops_tensor *w) {
    const ops_tensor *operands[] = {x, w, args->scale, args->bias, args->residual, args->y};
    for (int i = 0; i < PRODUCT_OPERANDS; i++)
        if (operands[i] && operands[i]->dtype != OPS_F32)
            return UNSUPPORTED("the type of %s (%s) must be f32 on the CPU", operand_names[i],
                               dtype_names[operands[i]->dtype]);
    return OPS_OK;
}

void build_epilogue(const epilogue_spec *spec, int64_t channels, ops_tensor *tensors) {
    ops_tensor per_channel = ops_tensor_vector(tensors[PRODUCT_Y].dtype, NULL, channels);
    if (spec->scale)
        tensors[PRODUCT_SCALE] = per_channel;
    if (spec->bias)
        tensors[PRODUCT_BIAS] = per_channel;
    if (spec->residual)
        tensors[PRODUCT_RESIDUAL] = tensors[PRODUCT_Y];
}
