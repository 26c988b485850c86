/* Softmax's case lines. */
#include "case/syntax.h"
#include "core/arguments.h"
#include "softmax/backward.h"

typedef struct softmax_keys {
    size_list shape;
    int64_t axis;
    case_layout layout;
} softmax_keys;

typedef struct softmax_spec {
    ops_softmax_args args;
    softmax_keys own;
} softmax_spec;

typedef struct backward_spec {
    ops_softmax_backward_args args;
    softmax_keys own;
} backward_spec;

#define SHARED_KEYS(spec)                                                                          \
    KEY(spec, "shape", own.shape, KEY_LIST, NULL), KEY(spec, "axis", own.axis, KEY_INTEGER, "-1"), \
        KEY(spec, "log", args.log, KEY_FLAG, "0"),                                                 \
        KEY(spec, "layout", own.layout, KEY_WORD, "nchw", .words = layout_words)

static const case_key keys[] = {SHARED_KEYS(softmax_spec)};

static const case_key backward_keys[] = {
    SHARED_KEYS(backward_spec),
    KEY(backward_spec, "accumulate", args.accumulate, KEY_FLAG, "0"),
};

static ops_tensor tensor_of(const softmax_keys *own, ops_dtype dtype) {
    return tensor_in_layout(own->layout, dtype, own->shape.count, own->shape.at);
}

static softmax_keys keys_of(const ops_tensor *x, int axis) {
    return (softmax_keys){list_of(x->rank, x->shape), axis == x->rank - 1 ? -1 : axis,
                          needs_nhwc(x) ? LAYOUT_NHWC : LAYOUT_NCHW};
}

static ops_status build(void *untyped, ops_dtype dtype, ops_tensor *tensors) {
    softmax_spec *spec = untyped;
    tensors[SOFTMAX_X] = tensors[SOFTMAX_Y] = tensor_of(&spec->own, dtype);
    return narrow_argument("axis", spec->own.axis, &spec->args.axis);
}

static void describe(void *untyped) {
    softmax_spec *spec = untyped;
    spec->own = keys_of(spec->args.x, spec->args.axis);
}

static ops_status build_backward(void *untyped, ops_dtype dtype, ops_tensor *tensors) {
    backward_spec *spec = untyped;
    for (int t = 0; t < DSOFTMAX_OPERANDS; t++)
        tensors[t] = tensor_of(&spec->own, dtype);
    return narrow_argument("axis", spec->own.axis, &spec->args.axis);
}

static void describe_backward(void *untyped) {
    backward_spec *spec = untyped;
    spec->own = keys_of(spec->args.y, spec->args.axis);
}

const case_syntax softmax_syntax = {keys, COUNT_OF(keys), false, build, describe};
const case_syntax softmax_backward_syntax = {backward_keys, COUNT_OF(backward_keys), false,
                                             build_backward, describe_backward};
