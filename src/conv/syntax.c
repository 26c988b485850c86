/* Convolution's case line. */
#include "conv/syntax.h"

#include "act/product_syntax.h"

#include <inttypes.h>
#include <string.h>

typedef struct conv_spec {
    ops_conv_args args;
    conv_sizes sizes;
    epilogue_spec epilogue;
} conv_spec;

static const case_key keys[] = {
    CONV_KEYS(conv_spec),
    PRESENCE_KEY(conv_spec, "x_scale", PRODUCT_X_SCALE),
    PRESENCE_KEY(conv_spec, "x_zero_point", PRODUCT_X_ZERO),
    PRESENCE_KEY(conv_spec, "w_zero_point", PRODUCT_W_ZERO),
    EPILOGUE_KEYS(conv_spec),
    CONV_LAYOUT_KEY(conv_spec),
};

static ops_status expand_lists(const conv_sizes *sizes, int axes, ops_conv_args *args) {
    TRY(expand_list("stride", &sizes->stride, axes, args->stride));
    TRY(expand_list("dilation", &sizes->dilation, axes, args->dilation));
    TRY(expand_list("pad", &sizes->pad, axes, args->pad_before));
    TRY(expand_list("pad_after", sizes->pad_after.count ? &sizes->pad_after : &sizes->pad, axes,
                    args->pad_after));
    return expand_list("output_pad", &sizes->output_pad, axes, args->output_pad);
}

ops_status build_conv(const conv_sizes *sizes, ops_dtype dtype, ops_conv_args *args,
                      ops_tensor *tensors) {
    int axes = sizes->in.count;
    if (axes < 1 || axes > OPS_MAX_SPATIAL)
        return INVALID("in (%s) must have one to three sizes", sizes_text(axes, sizes->in.at).text);
    if (args->groups < 1 || sizes->c % args->groups || sizes->k % args->groups)
        return INVALID("groups (%" PRId64 ") must divide the input channels (%" PRId64
                       ") and the output channels (%" PRId64 ")",
                       args->groups, sizes->c, sizes->k);
    int64_t x[OPS_MAX_RANK] = {sizes->n, sizes->c}, y[OPS_MAX_RANK] = {sizes->n, sizes->k};
    int64_t w[OPS_MAX_RANK] = {args->transposed ? sizes->c : sizes->k,
                               (args->transposed ? sizes->k : sizes->c) / args->groups};
    TRY(expand_list("in", &sizes->in, axes, x + 2));
    TRY(expand_list("kernel", &sizes->kernel, axes, w + 2));
    TRY(expand_lists(sizes, axes, args));
    for (int axis = 0; axis < axes; axis++)
        TRY(conv_output_size(args, axis, x[2 + axis], w[2 + axis], &y[2 + axis]));
    tensors[PRODUCT_X] = tensor_in_layout(sizes->layout, dtype, axes + 2, x);
    tensors[PRODUCT_W] = tensor_in_layout(sizes->layout, dtype, axes + 2, w);
    tensors[PRODUCT_Y] = tensor_in_layout(sizes->layout, dtype, axes + 2, y);
    return OPS_OK;
}

void describe_conv(conv_sizes *sizes, const ops_conv_args *args) {
    const ops_tensor *x = args->x;
    int axes = x->rank - 2;
    sizes->n = x->shape[0], sizes->c = x->shape[1], sizes->k = args->y->shape[1];
    sizes->in = list_of(axes, x->shape + 2);
    sizes->kernel = list_of(axes, args->w->shape + 2);
    sizes->stride = collapsed_list(axes, args->stride);
    sizes->dilation = collapsed_list(axes, args->dilation);
    sizes->pad = collapsed_list(axes, args->pad_before);
    if (memcmp(args->pad_before, args->pad_after, (size_t)axes * sizeof(int64_t)) != 0)
        sizes->pad_after = collapsed_list(axes, args->pad_after);
    sizes->output_pad = collapsed_list(axes, args->output_pad);
    sizes->layout = is_channels_last(sizes->c > 1 ? x : args->y) ? LAYOUT_NHWC : LAYOUT_NCHW;
}

static ops_status build(void *untyped, ops_dtype dtype, ops_tensor *tensors) {
    conv_spec *spec = untyped;
    TRY(build_conv(&spec->sizes, dtype, &spec->args, tensors));
    build_epilogue(&spec->epilogue, spec->sizes.k, tensors);
    return OPS_OK;
}

static void describe(void *untyped) {
    conv_spec *spec = untyped;
    describe_conv(&spec->sizes, &spec->args);
    spec->epilogue = describe_epilogue(&conv_op, &spec->args);
}

const case_syntax conv_syntax = {keys, COUNT_OF(keys), true, build, describe};
