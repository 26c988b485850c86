/* The gradients' case lines: the forward call's keys, without those of the epilogue. */
#include "conv/syntax.h"
#include "conv/backward/backward.h"

typedef struct gradient_spec {
    /* The members after the pointers lie alike in both. */
    union {
        ops_conv_backward_data_args data;
        ops_conv_backward_weights_args args;
    };
    conv_sizes sizes;
    int32_t weights, bias;
} gradient_spec;

_Static_assert(offsetof(gradient_spec, data.accumulate) == offsetof(gradient_spec, args.accumulate),
               "one table of keys serves both gradients");

enum { KEYS_OF_WEIGHTS_ONLY = 2 };

static const case_key keys[] = {
    CONV_KEYS(gradient_spec),
    CONV_LAYOUT_KEY(gradient_spec),
    KEY(gradient_spec, "accumulate", args.accumulate, KEY_FLAG, "0"),
    KEY(gradient_spec, "weights", weights, KEY_FLAG, "1"),
    KEY(gradient_spec, "bias", bias, KEY_FLAG, "0"),
};

static ops_status build_tensors(gradient_spec *spec, ops_dtype dtype, ops_tensor *x, ops_tensor *w,
                                ops_tensor *y) {
    ops_conv_args conv = forward_of_weights(&spec->args);
    ops_tensor forward[PRODUCT_OPERANDS];
    TRY(build_conv(&spec->sizes, dtype, &conv, forward));
    COPY_GEOMETRY(&spec->args, &conv);
    *x = forward[PRODUCT_X], *w = forward[PRODUCT_W], *y = forward[PRODUCT_Y];
    return OPS_OK;
}

static ops_status build_data(void *spec, ops_dtype dtype, ops_tensor *tensors) {
    return build_tensors(spec, dtype, &tensors[DATA_DX], &tensors[DATA_W], &tensors[DATA_DY]);
}

static ops_status build_weights(void *untyped, ops_dtype dtype, ops_tensor *tensors) {
    gradient_spec *spec = untyped;
    ops_tensor x, dw;
    TRY(build_tensors(spec, dtype, &x, &dw, &tensors[WEIGHTS_DY]));
    if (spec->weights)
        tensors[WEIGHTS_X] = x, tensors[WEIGHTS_DW] = dw;
    if (spec->bias)
        tensors[WEIGHTS_DBIAS] = ops_tensor_vector(dtype, NULL, spec->sizes.k);
    return OPS_OK;
}

static void describe_data(void *untyped) {
    gradient_spec *spec = untyped;
    ops_conv_args conv = forward_of_data(&spec->data);
    describe_conv(&spec->sizes, &conv);
}

static void describe_weights(void *untyped) {
    gradient_spec *spec = untyped;
    ops_conv_backward_weights_args *args = &spec->args;
    ops_conv_args conv = forward_of_weights(args);
    ops_tensor one_tap = {.shape = {1, 1, 1, 1, 1}};
    spec->weights = !!args->dw, spec->bias = !!args->dbias;
    if (!args->dw) { /* any convolution with this dy will do */
        conv = ops_conv_defaults();
        conv.x = conv.y = args->dy, conv.w = &one_tap;
        COPY_GEOMETRY(args, &conv);
    }
    describe_conv(&spec->sizes, &conv);
}

const case_syntax conv_backward_data_syntax = {keys, COUNT_OF(keys) - KEYS_OF_WEIGHTS_ONLY, false,
                                               build_data, describe_data};
const case_syntax conv_backward_weights_syntax = {keys, COUNT_OF(keys), false, build_weights,
                                                  describe_weights};
