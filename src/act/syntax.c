/* The activation operator's case lines. PReLU has a slope for each channel. */
#include "case/syntax.h"
#include "act/backward.h"
#include "core/arguments.h"

typedef struct act_spec {
    ops_act_args args;
    size_list shape;
    case_layout layout;
} act_spec;

typedef struct backward_spec {
    ops_act_backward_args args;
    size_list shape;
    case_layout layout;
    int32_t from_y, dx, dslopes;
} backward_spec;

#define SHARED_KEYS(spec)                                                                          \
    KEY(spec, "fn", args.act, KEY_WORD, NULL, .words = activation_words),                          \
        KEY(spec, "shape", shape, KEY_LIST, NULL),                                                 \
        KEY(spec, "clamp_min", args.clamp_min, KEY_FLOAT, "0"),                                    \
        KEY(spec, "clamp_max", args.clamp_max, KEY_FLOAT, "6"),                                    \
        KEY(spec, "slope", args.slope, KEY_FLOAT, "0.01"),                                         \
        KEY(spec, "elu_alpha", args.elu_alpha, KEY_FLOAT, "1"),                                    \
        KEY(spec, "gate_slope", args.gate_slope, KEY_FLOAT, "0.16666667"),                         \
        KEY(spec, "gate_offset", args.gate_offset, KEY_FLOAT, "0.5"),                              \
        KEY(spec, "softplus_beta", args.softplus_beta, KEY_FLOAT, "1"),                            \
        KEY(spec, "layout", layout, KEY_WORD, "nchw", .words = layout_words)

static const case_key keys[] = {SHARED_KEYS(act_spec)};

static const char *const source_words[] = {"x", "y", NULL};

static const case_key backward_keys[] = {
    SHARED_KEYS(backward_spec),
    KEY(backward_spec, "from", from_y, KEY_WORD, "x", .words = source_words),
    KEY(backward_spec, "dx", dx, KEY_FLAG, "1"),
    KEY(backward_spec, "dslopes", dslopes, KEY_FLAG, "1"),
    KEY(backward_spec, "accumulate", args.accumulate, KEY_FLAG, "0"),
};

static ops_tensor slopes_for(const ops_tensor *x) {
    int64_t per_channel[OPS_MAX_RANK] = {x->shape[1], 1, 1, 1, 1, 1, 1, 1};
    return ops_tensor_dense(x->dtype, NULL, x->rank ? x->rank - 1 : 0, per_channel);
}

static ops_status build(void *untyped, ops_dtype dtype, ops_tensor *tensors) {
    const act_spec *spec = untyped;
    tensors[ACT_X] = tensors[ACT_Y] =
        tensor_in_layout(spec->layout, dtype, spec->shape.count, spec->shape.at);
    if (spec->args.act == OPS_ACT_PRELU)
        tensors[ACT_SLOPES] = slopes_for(&tensors[ACT_X]);
    return OPS_OK;
}

static void describe(void *untyped) {
    act_spec *spec = untyped;
    const ops_tensor *x = spec->args.x;
    spec->shape = list_of(x->rank, x->shape);
    spec->layout = needs_nhwc(x) ? LAYOUT_NHWC : LAYOUT_NCHW;
}

const case_syntax act_syntax = {keys, COUNT_OF(keys), false, build, describe};

static ops_status build_backward(void *untyped, ops_dtype dtype, ops_tensor *tensors) {
    const backward_spec *spec = untyped;
    ops_tensor x = tensor_in_layout(spec->layout, dtype, spec->shape.count, spec->shape.at);
    tensors[DACT_DY] = tensors[spec->from_y ? DACT_Y : DACT_X] = x;
    if (spec->dx)
        tensors[DACT_DX] = x;
    if (spec->args.act == OPS_ACT_PRELU)
        tensors[DACT_SLOPES] = slopes_for(&x);
    if (spec->dslopes)
        tensors[DACT_DSLOPES] = tensors[DACT_SLOPES];
    return OPS_OK;
}

static void describe_backward(void *untyped) {
    backward_spec *spec = untyped;
    const ops_act_backward_args *args = &spec->args;
    spec->shape = list_of(args->dy->rank, args->dy->shape);
    spec->layout = needs_nhwc(args->dy) ? LAYOUT_NHWC : LAYOUT_NCHW;
    spec->from_y = args->y != NULL;
    spec->dx = args->dx != NULL;
    spec->dslopes = args->dslopes || !args->slopes;
}

const case_syntax act_backward_syntax = {backward_keys, COUNT_OF(backward_keys), false,
                                         build_backward, describe_backward};
