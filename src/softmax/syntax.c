/* Softmax's case line. */
#include "case/syntax.h"
#include "core/arguments.h"
#include "softmax/softmax.h"

typedef struct softmax_spec {
    ops_softmax_args args;
    size_list shape;
    int64_t axis;
    case_layout layout;
} softmax_spec;

static const case_key keys[] = {
    KEY(softmax_spec, "shape", shape, KEY_LIST, NULL),
    KEY(softmax_spec, "axis", axis, KEY_INTEGER, "-1"),
    KEY(softmax_spec, "log", args.log, KEY_FLAG, "0"),
    KEY(softmax_spec, "layout", layout, KEY_WORD, "nchw", .words = layout_words),
};

static ops_status build(void *untyped, ops_dtype dtype, ops_tensor *tensors) {
    softmax_spec *spec = untyped;
    tensors[SOFTMAX_X] = tensors[SOFTMAX_Y] =
        tensor_in_layout(spec->layout, dtype, spec->shape.count, spec->shape.at);
    return narrow_argument("axis", spec->axis, &spec->args.axis);
}

static void describe(void *untyped) {
    softmax_spec *spec = untyped;
    const ops_tensor *x = spec->args.x;
    spec->shape = list_of(x->rank, x->shape);
    spec->axis = spec->args.axis == x->rank - 1 ? -1 : spec->args.axis;
    spec->layout = needs_nhwc(x) ? LAYOUT_NHWC : LAYOUT_NCHW;
}

const case_syntax softmax_syntax = {keys, COUNT_OF(keys), false, build, describe};
