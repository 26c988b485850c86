/* The gradients' case lines: the forward call's keys, without those of the epilogue. */
#include "case/syntax.h"
#include "conv/backward/backward.h"

#include <inttypes.h>

typedef struct gradient_spec {
    /* The members after the pointers lie alike in both. */
    union {
        ops_conv_backward_data_args data;
        ops_conv_backward_weights_args args;
    };
    int64_t n, c, k;
    size_list in, kernel, stride, pad, pad_after, dilation, output_pad;
    case_layout layout;
    int32_t weights, bias;
} gradient_spec;

_Static_assert(offsetof(gradient_spec, data.accumulate) == offsetof(gradient_spec, args.accumulate),
               "one table of keys serves both gradients");

enum { KEYS_OF_WEIGHTS_ONLY = 2 };

static const case_key keys[] = {
    KEY(gradient_spec, "n", n, KEY_SIZE, "1", .always = true),
    KEY(gradient_spec, "c", c, KEY_SIZE, NULL),
    KEY(gradient_spec, "in", in, KEY_LIST, NULL),
    KEY(gradient_spec, "k", k, KEY_SIZE, NULL),
    KEY(gradient_spec, "kernel", kernel, KEY_LIST, NULL),
    KEY(gradient_spec, "stride", stride, KEY_LIST, "1"),
    KEY(gradient_spec, "pad", pad, KEY_LIST, "0"),
    KEY(gradient_spec, "pad_after", pad_after, KEY_LIST, "()"),
    KEY(gradient_spec, "dilation", dilation, KEY_LIST, "1"),
    KEY(gradient_spec, "groups", args.groups, KEY_SIZE, "1"),
    KEY(gradient_spec, "transposed", args.transposed, KEY_FLAG, "0"),
    KEY(gradient_spec, "output_pad", output_pad, KEY_LIST, "0"),
    KEY(gradient_spec, "layout", layout, KEY_WORD, "nhwc", .words = layout_words),
    KEY(gradient_spec, "accumulate", args.accumulate, KEY_FLAG, "0"),
    KEY(gradient_spec, "weights", weights, KEY_FLAG, "1"),
    KEY(gradient_spec, "bias", bias, KEY_FLAG, "0"),
};

static ops_status expand_geometry(gradient_spec *spec, int axes, ops_conv_args *conv) {
    ops_conv_backward_weights_args *args = &spec->args;
    if (axes < 1 || axes > OPS_MAX_SPATIAL)
        return INVALID("in (%s) must have one to three sizes", sizes_text(axes, spec->in.at).text);
    if (args->groups < 1 || spec->c % args->groups || spec->k % args->groups)
        return INVALID("groups (%" PRId64 ") must divide c (%" PRId64 ") and k (%" PRId64 ")",
                       args->groups, spec->c, spec->k);
    const size_list *after = spec->pad_after.count ? &spec->pad_after : &spec->pad;
    TRY(expand_list("stride", &spec->stride, axes, args->stride));
    TRY(expand_list("dilation", &spec->dilation, axes, args->dilation));
    TRY(expand_list("pad", &spec->pad, axes, args->pad_before));
    TRY(expand_list("pad_after", after, axes, args->pad_after));
    TRY(expand_list("output_pad", &spec->output_pad, axes, args->output_pad));
    *conv = forward_of_weights(args);
    return OPS_OK;
}

static ops_status build_tensors(gradient_spec *spec, ops_dtype dtype, ops_tensor *x, ops_tensor *w,
                                ops_tensor *y) {
    int axes = spec->in.count;
    ops_conv_args conv;
    TRY(expand_geometry(spec, axes, &conv));
    int64_t in[OPS_MAX_RANK] = {spec->n, spec->c}, out[OPS_MAX_RANK] = {spec->n, spec->k};
    int64_t filter[OPS_MAX_RANK] = {conv.transposed ? spec->c : spec->k,
                                    (conv.transposed ? spec->k : spec->c) / conv.groups};
    TRY(expand_list("in", &spec->in, axes, in + 2));
    TRY(expand_list("kernel", &spec->kernel, axes, filter + 2));
    for (int axis = 2; axis < axes + 2; axis++)
        TRY(conv_output_size(&conv, axis - 2, in[axis], filter[axis], &out[axis]));
    *x = tensor_in_layout(spec->layout, dtype, axes + 2, in);
    *w = tensor_in_layout(spec->layout, dtype, axes + 2, filter);
    *y = tensor_in_layout(spec->layout, dtype, axes + 2, out);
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
        tensors[WEIGHTS_DBIAS] = ops_tensor_vector(dtype, NULL, spec->k);
    return OPS_OK;
}

static void describe_forward(gradient_spec *spec, const ops_conv_args *conv) {
    const ops_tensor *x = conv->x;
    int axes = x->rank - 2;
    spec->n = x->shape[0], spec->c = x->shape[1], spec->k = conv->y->shape[1];
    spec->in = list_of(axes, x->shape + 2), spec->kernel = list_of(axes, conv->w->shape + 2);
    spec->stride = collapsed_list(axes, conv->stride);
    spec->dilation = collapsed_list(axes, conv->dilation);
    spec->output_pad = collapsed_list(axes, conv->output_pad);
    spec->pad = collapsed_list(axes, conv->pad_before);
    if (memcmp(conv->pad_before, conv->pad_after, (size_t)axes * sizeof(int64_t)) != 0)
        spec->pad_after = collapsed_list(axes, conv->pad_after);
    spec->layout = is_channels_last(spec->c > 1 ? x : conv->y) ? LAYOUT_NHWC : LAYOUT_NCHW;
}

static void describe_data(void *untyped) {
    gradient_spec *spec = untyped;
    ops_conv_args conv = forward_of_data(&spec->data);
    describe_forward(spec, &conv);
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
    describe_forward(spec, &conv);
}

const case_syntax conv_backward_data_syntax = {keys, COUNT_OF(keys) - KEYS_OF_WEIGHTS_ONLY, false,
                                               build_data, describe_data};
const case_syntax conv_backward_weights_syntax = {keys, COUNT_OF(keys), false, build_weights,
                                                  describe_weights};
