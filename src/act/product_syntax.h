/* What the case lines of GEMM and convolution share. */
#ifndef OPS_ACT_PRODUCT_SYNTAX_H
#define OPS_ACT_PRODUCT_SYNTAX_H

#include "act/epilogue.h"
#include "case/syntax.h"

/* A spec has this as `epilogue`, and EPILOGUE_KEYS among its keys. */
typedef struct epilogue_spec {
    ops_dtype weights, output;       /* 0: what the input's type suggests */
    int32_t has[QUANTIZED_OPERANDS]; /* for the optional operands */
} epilogue_spec;

extern const char *const residual_words[], *const product_type_words[];

#define PRESENCE_KEY(spec, text, operand) KEY(spec, text, epilogue.has[operand], KEY_FLAG, "0")

#define EPILOGUE_KEYS(spec)                                                                        \
    KEY(spec, "alpha", args.alpha, KEY_FLOAT, "1"), KEY(spec, "beta", args.beta, KEY_FLOAT, "0"),  \
        PRESENCE_KEY(spec, "scale", PRODUCT_SCALE), PRESENCE_KEY(spec, "bias", PRODUCT_BIAS),      \
        PRESENCE_KEY(spec, "residual", PRODUCT_RESIDUAL),                                          \
        PRESENCE_KEY(spec, "residual_scale", PRODUCT_RESIDUAL_SCALE),                              \
        PRESENCE_KEY(spec, "residual_zero_point", PRODUCT_RESIDUAL_ZERO),                          \
        KEY(spec, "residual_mode", args.residual_mode, KEY_WORD, "add", .words = residual_words),  \
        ACTIVATION_KEYS(spec), PRESENCE_KEY(spec, "y_scale", PRODUCT_Y_SCALE),                     \
        PRESENCE_KEY(spec, "y_zero_point", PRODUCT_Y_ZERO),                                        \
        KEY(spec, "weights", epilogue.weights, KEY_WORD, "auto", .words = product_type_words),     \
        KEY(spec, "output", epilogue.output, KEY_WORD, "auto", .words = product_type_words)

/* Given the factors and y, all of the input's type, sets their types and describes the optional
 * operands. Those of the weights have one element for each channel, and the others a single one. */
void build_epilogue(const epilogue_spec *spec, int64_t channels, ops_tensor *tensors);

epilogue_spec describe_epilogue(const op_def *op, const void *args);

#endif
