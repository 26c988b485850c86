#include "act/product_syntax.h"

#include "act/product_operands.h"

const char *const residual_words[] = {"add", "add_after", "mul_after", NULL};

const char *const product_type_words[] = {"auto", "f32", "f16", "bf16", "f64", "s8",   "u8",
                                          "s32",  "",    "",    "s4",   "u4",  "e4m3", NULL};

static ops_dtype usual_weights(ops_dtype input) {
    return is_int8(input) ? OPS_S8 : input;
}

/* The type of y and of the scales. */
static ops_dtype usual_float(ops_dtype input) {
    return dtypes[input].bytes == 1 ? OPS_F32 : input;
}

void build_epilogue(const epilogue_spec *spec, int64_t channels, ops_tensor *tensors) {
    ops_dtype x = tensors[PRODUCT_X].dtype, real = usual_float(x);
    ops_dtype w = tensors[PRODUCT_W].dtype = spec->weights ? spec->weights : usual_weights(x);
    ops_dtype y = tensors[PRODUCT_Y].dtype = spec->output ? spec->output : real;
    const ops_tensor optional[QUANTIZED_OPERANDS] = {
        [PRODUCT_SCALE] = ops_tensor_vector(real, NULL, channels),
        [PRODUCT_BIAS] = ops_tensor_vector(is_int8(x) ? OPS_S32 : real, NULL, channels),
        [PRODUCT_RESIDUAL] = tensors[PRODUCT_Y],
        [PRODUCT_Y_SCALE] = {.dtype = real},
        [PRODUCT_Y_ZERO] = {.dtype = y},
        [PRODUCT_RESIDUAL_SCALE] = {.dtype = real},
        [PRODUCT_RESIDUAL_ZERO] = {.dtype = y},
        [PRODUCT_X_SCALE] = {.dtype = real},
        [PRODUCT_X_ZERO] = {.dtype = x},
        [PRODUCT_W_ZERO] = ops_tensor_vector(w, NULL, channels),
        [PRODUCT_GROUP_SCALE] = ops_tensor_vector(real, NULL, channels),
    };
    for (int i = 0; i < QUANTIZED_OPERANDS; i++)
        if (spec->has[i] && optional[i].dtype)
            tensors[i] = optional[i];
}

epilogue_spec describe_epilogue(const op_def *op, const void *args) {
    ops_dtype types[QUANTIZED_OPERANDS];
    list_product_types(op, args, types);
    ops_dtype x = types[PRODUCT_X], w = types[PRODUCT_W], y = types[PRODUCT_Y];
    epilogue_spec spec = {0};
    if (form_of(types) != FORM_FLOAT) /* a mix of floats is spelt tensor by tensor */
        spec = (epilogue_spec){w == usual_weights(x) ? 0 : w, y == usual_float(x) ? 0 : y};
    for (int i = 0; i < QUANTIZED_OPERANDS; i++)
        spec.has[i] = types[i] != 0;
    return spec;
}
