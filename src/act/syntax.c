/* The activation operator's case line. PReLU has a slope for each channel. */
#include "case/syntax.h"
#include "act/act.h"
#include "core/arguments.h"

typedef struct act_spec {
    ops_act_args args;
    size_list shape;
    case_layout layout;
} act_spec;

static const case_key keys[] = {
    KEY(act_spec, "fn", args.act, KEY_WORD, NULL, .words = activation_words),
    KEY(act_spec, "shape", shape, KEY_LIST, NULL),
    KEY(act_spec, "clamp_min", args.clamp_min, KEY_FLOAT, "0"),
    KEY(act_spec, "clamp_max", args.clamp_max, KEY_FLOAT, "6"),
    KEY(act_spec, "slope", args.slope, KEY_FLOAT, "0.01"),
    KEY(act_spec, "elu_alpha", args.elu_alpha, KEY_FLOAT, "1"),
    KEY(act_spec, "gate_slope", args.gate_slope, KEY_FLOAT, "0.16666667"),
    KEY(act_spec, "gate_offset", args.gate_offset, KEY_FLOAT, "0.5"),
    KEY(act_spec, "softplus_beta", args.softplus_beta, KEY_FLOAT, "1"),
    KEY(act_spec, "layout", layout, KEY_WORD, "nchw", .words = layout_words),
};

static ops_status build(void *untyped, ops_dtype dtype, ops_tensor *tensors) {
    const act_spec *spec = untyped;
    int rank = spec->shape.count;
    tensors[ACT_X] = tensors[ACT_Y] = tensor_in_layout(spec->layout, dtype, rank, spec->shape.at);
    if (spec->args.act == OPS_ACT_PRELU) {
        int64_t per_channel[OPS_MAX_RANK] = {spec->shape.at[1], 1, 1, 1, 1, 1, 1, 1};
        tensors[ACT_SLOPES] = ops_tensor_dense(dtype, NULL, rank ? rank - 1 : 0, per_channel);
    }
    return OPS_OK;
}

static void describe(void *untyped) {
    act_spec *spec = untyped;
    const ops_tensor *x = spec->args.x;
    spec->shape = list_of(x->rank, x->shape);
    spec->layout = needs_nhwc(x) ? LAYOUT_NHWC : LAYOUT_NCHW;
}

const case_syntax act_syntax = {keys, COUNT_OF(keys), false, build, describe};
