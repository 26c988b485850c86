/* The fused epilogue, and what else GEMM and convolution share as sums of products. */
#ifndef OPS_ACT_EPILOGUE_H
#define OPS_ACT_EPILOGUE_H

#include "act/activation.h"
#include "core/tensor.h"

/* The operands of both. X is GEMM's a, and W its b. */
enum {
    PRODUCT_X,
    PRODUCT_W,
    PRODUCT_SCALE,
    PRODUCT_BIAS,
    PRODUCT_RESIDUAL,
    PRODUCT_Y,
    PRODUCT_OPERANDS,

    /* Quantized products have these as well. The first four are single elements. */
    PRODUCT_Y_SCALE = PRODUCT_OPERANDS,
    PRODUCT_Y_ZERO,
    PRODUCT_RESIDUAL_SCALE,
    PRODUCT_RESIDUAL_ZERO,
    PRODUCT_X_SCALE,
    PRODUCT_X_ZERO,
    PRODUCT_W_ZERO,
    PRODUCT_GROUP_SCALE, /* GEMM only */
    QUANTIZED_OPERANDS
};

/* The rows of the table of types in ops/gemm.h. Each has its own list of solvers. */
typedef enum product_form { FORM_FLOAT, FORM_INT8, FORM_WEIGHT_ONLY, FORM_FP8, FORMS } product_form;

#define OPTIONAL_INPUT(type, member) OPERAND(type, member, OPS_ROLE_INPUT, .optional = true)

#define EPILOGUE_OPERANDS(type)                                                                    \
    OPTIONAL_INPUT(type, scale), OPTIONAL_INPUT(type, bias),                                       \
        OPERAND(type, residual, OPS_ROLE_INPUT, .optional = true, .may_be = "y"),                  \
        OPERAND(type, y, OPS_ROLE_OUTPUT), OPTIONAL_INPUT(type, y_scale),                          \
        OPTIONAL_INPUT(type, y_zero_point), OPTIONAL_INPUT(type, residual_scale),                  \
        OPTIONAL_INPUT(type, residual_zero_point)

/* The epilogue's members of either argument struct. */
typedef struct epilogue_args {
    const ops_tensor *scale, *bias, *residual, *y;
    float alpha, beta;
    ops_residual_mode residual_mode;
    activation act;
    const ops_tensor *y_scale, *y_zero_point, *residual_scale, *residual_zero_point;
} epilogue_args;

#define EPILOGUE_ARGS(args)                                                                        \
    ((epilogue_args){(args)->scale, (args)->bias, (args)->residual, (args)->y, (args)->alpha,      \
                     (args)->beta, (args)->residual_mode, ACTIVATION_OF(args), (args)->y_scale,    \
                     (args)->y_zero_point, (args)->residual_scale, (args)->residual_zero_point})

/* The same, checked and without pointers, as part of a problem. */
typedef struct epilogue {
    ops_dtype dtype[QUANTIZED_OPERANDS]; /* 0 for an absent operand */
    product_form form;
    float alpha, beta;
    ops_residual_mode residual_mode;
    activation act;
} epilogue;

/* Refuses any operand that is not f32. */
ops_status check_all_f32(const epilogue_args *args, const ops_tensor *x, const ops_tensor *w);

#endif
