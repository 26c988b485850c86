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
    PRODUCT_OPERANDS
};

#define EPILOGUE_OPERANDS(type)                                                                    \
    OPERAND(type, scale, OPS_ROLE_INPUT, .optional = true),                                        \
        OPERAND(type, bias, OPS_ROLE_INPUT, .optional = true),                                     \
        OPERAND(type, residual, OPS_ROLE_INPUT, .optional = true, .may_be = "y"),                  \
        OPERAND(type, y, OPS_ROLE_OUTPUT)

/* The epilogue's members of either argument struct. */
typedef struct epilogue_args {
    const ops_tensor *scale, *bias, *residual, *y;
    float alpha, beta;
    ops_residual_mode residual_mode;
    activation act;
} epilogue_args;

#define EPILOGUE_ARGS(args)                                                                        \
    ((epilogue_args){(args)->scale, (args)->bias, (args)->residual, (args)->y, (args)->alpha,      \
                     (args)->beta, (args)->residual_mode, ACTIVATION_OF(args)})

/* The same, checked and without pointers, as part of a problem. */
typedef struct epilogue {
    ops_dtype dtype[PRODUCT_OPERANDS]; /* 0 for an absent operand */
    float alpha, beta;
    ops_residual_mode residual_mode;
    activation act;
} epilogue;

ops_status analyze_epilogue(const epilogue_args *args, const ops_tensor *x, const ops_tensor *w,
                            epilogue *e);

/* Refuses any operand that is not f32. */
ops_status check_all_f32(const epilogue_args *args, const ops_tensor *x, const ops_tensor *w);

/* Case lines: a spec has this as `epilogue`, and these among its keys. */
typedef struct epilogue_spec {
    int32_t scale, bias, residual;
} epilogue_spec;

#define EPILOGUE_KEYS(spec)                                                                        \
    KEY(spec, "alpha", args.alpha, KEY_FLOAT, "1"), KEY(spec, "beta", args.beta, KEY_FLOAT, "0"),  \
        KEY(spec, "scale", epilogue.scale, KEY_FLAG, "0"),                                         \
        KEY(spec, "bias", epilogue.bias, KEY_FLAG, "0"),                                           \
        KEY(spec, "residual", epilogue.residual, KEY_FLAG, "0"),                                   \
        KEY(spec, "residual_mode", args.residual_mode, KEY_WORD, "add", .words = residual_words),  \
        ACTIVATION_KEYS(spec)

#define EPILOGUE_SPEC(args) ((epilogue_spec){!!(args)->scale, !!(args)->bias, !!(args)->residual})

extern const char *const residual_words[];

/* Describes the tensors that the spec asks for, given tensors[PRODUCT_Y]. */
void build_epilogue(const epilogue_spec *spec, int64_t channels, ops_tensor *tensors);

#endif
