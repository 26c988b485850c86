/* Convolution's case line. The weights have the layout of the images. */
#include "act/product_syntax.h"
#include "conv/conv.h"

#include <inttypes.h>
#include <string.h>

typedef struct conv_spec {
    ops_conv_args args;
    int64_t n, c, k;
    size_list in, kernel, stride, pad, pad_after, dilation, output_pad;
    case_layout layout;
    epilogue_spec epilogue;
} conv_spec;

static const case_key keys[] = {
    KEY(conv_spec, "n", n, KEY_SIZE, "1", .always = true),
    KEY(conv_spec, "c", c, KEY_SIZE, NULL),
    KEY(conv_spec, "in", in, KEY_LIST, NULL),
    KEY(conv_spec, "k", k, KEY_SIZE, NULL),
    KEY(conv_spec, "kernel", kernel, KEY_LIST, NULL),
    KEY(conv_spec, "stride", stride, KEY_LIST, "1"),
    KEY(conv_spec, "pad", pad, KEY_LIST, "0"),
    KEY(conv_spec, "pad_after", pad_after, KEY_LIST, "()"),
    KEY(conv_spec, "dilation", dilation, KEY_LIST, "1"),
    KEY(conv_spec, "groups", args.groups, KEY_SIZE, "1"),
    KEY(conv_spec, "transposed", args.transposed, KEY_FLAG, "0"),
    KEY(conv_spec, "output_pad", output_pad, KEY_LIST, "0"),
    PRESENCE_KEY(conv_spec, "x_scale", PRODUCT_X_SCALE),
    PRESENCE_KEY(conv_spec, "x_zero_point", PRODUCT_X_ZERO),
    PRESENCE_KEY(conv_spec, "w_zero_point", PRODUCT_W_ZERO),
    EPILOGUE_KEYS(conv_spec),
    KEY(conv_spec, "layout", layout, KEY_WORD, "nhwc", .words = layout_words),
};

static ops_status expand_lists(conv_spec *spec, int axes) {
    ops_conv_args *args = &spec->args;
    TRY(expand_list("stride", &spec->stride, axes, args->stride));
    TRY(expand_list("dilation", &spec->dilation, axes, args->dilation));
    TRY(expand_list("pad", &spec->pad, axes, args->pad_before));
    TRY(expand_list("pad_after", spec->pad_after.count ? &spec->pad_after : &spec->pad, axes,
                    args->pad_after));
    return expand_list("output_pad", &spec->output_pad, axes, args->output_pad);
}

static ops_status build(void *untyped, ops_dtype dtype, ops_tensor *tensors) {
    conv_spec *spec = untyped;
    const ops_conv_args *args = &spec->args;
    int axes = spec->in.count;
    if (axes < 1 || axes > OPS_MAX_SPATIAL)
        return INVALID("in (%s) must have one to three sizes", sizes_text(axes, spec->in.at).text);
    if (args->groups < 1 || spec->c % args->groups || spec->k % args->groups)
        return INVALID("groups (%" PRId64 ") must divide the input channels (%" PRId64
                       ") and the output channels (%" PRId64 ")",
                       args->groups, spec->c, spec->k);
    int64_t x[OPS_MAX_RANK] = {spec->n, spec->c}, y[OPS_MAX_RANK] = {spec->n, spec->k};
    int64_t w[OPS_MAX_RANK] = {args->transposed ? spec->c : spec->k,
                               (args->transposed ? spec->k : spec->c) / args->groups};
    TRY(expand_list("in", &spec->in, axes, x + 2));
    TRY(expand_list("kernel", &spec->kernel, axes, w + 2));
    TRY(expand_lists(spec, axes));
    for (int axis = 0; axis < axes; axis++)
        TRY(conv_output_size(args, axis, x[2 + axis], w[2 + axis], &y[2 + axis]));
    tensors[PRODUCT_X] = tensor_in_layout(spec->layout, dtype, axes + 2, x);
    tensors[PRODUCT_W] = tensor_in_layout(spec->layout, dtype, axes + 2, w);
    tensors[PRODUCT_Y] = tensor_in_layout(spec->layout, dtype, axes + 2, y);
    build_epilogue(&spec->epilogue, spec->k, tensors);
    return OPS_OK;
}

static void describe(void *untyped) {
    conv_spec *spec = untyped;
    const ops_conv_args *args = &spec->args;
    const ops_tensor *x = args->x;
    int axes = x->rank - 2;
    spec->n = x->shape[0], spec->c = x->shape[1], spec->k = args->y->shape[1];
    spec->in = list_of(axes, x->shape + 2);
    spec->kernel = list_of(axes, args->w->shape + 2);
    spec->stride = collapsed_list(axes, args->stride);
    spec->dilation = collapsed_list(axes, args->dilation);
    spec->pad = collapsed_list(axes, args->pad_before);
    if (memcmp(args->pad_before, args->pad_after, (size_t)axes * sizeof(int64_t)) != 0)
        spec->pad_after = collapsed_list(axes, args->pad_after);
    spec->output_pad = collapsed_list(axes, args->output_pad);
    spec->layout = is_channels_last(spec->c > 1 ? x : args->y) ? LAYOUT_NHWC : LAYOUT_NCHW;
    spec->epilogue = describe_epilogue(&conv_op, args);
}

const case_syntax conv_syntax = {keys, COUNT_OF(keys), true, build, describe};
