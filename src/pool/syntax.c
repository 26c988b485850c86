/* Pooling's case lines. `out` in place of `kernel` makes it adaptive. */
#include "case/syntax.h"
#include "core/arguments.h"
#include "pool/backward.h"

#include <string.h>

typedef struct pool_keys {
    int64_t n, c, divisor;
    size_list in, out, kernel, stride, pad, pad_after, dilation;
    int32_t indices, zero_point;
    case_layout layout;
} pool_keys;

typedef struct pool_spec {
    ops_pool_args args;
    pool_keys own;
} pool_spec;

typedef struct backward_spec {
    ops_pool_backward_args args;
    pool_keys own;
} backward_spec;

static const char *const mode_words[] = {"max", "avg", NULL};
static const char *const indexing_words[] = {"plane", "tensor", "column_major", NULL};

#define SHARED_KEYS(spec)                                                                          \
    KEY(spec, "mode", args.mode, KEY_WORD, NULL, .words = mode_words),                             \
        KEY(spec, "n", own.n, KEY_SIZE, "1", .always = true),                                      \
        KEY(spec, "c", own.c, KEY_SIZE, NULL), KEY(spec, "in", own.in, KEY_LIST, NULL),            \
        KEY(spec, "out", own.out, KEY_LIST, "()"),                                                 \
        KEY(spec, "kernel", own.kernel, KEY_LIST, "()"),                                           \
        KEY(spec, "stride", own.stride, KEY_LIST, "1"), KEY(spec, "pad", own.pad, KEY_LIST, "0"),  \
        KEY(spec, "pad_after", own.pad_after, KEY_LIST, "()"),                                     \
        KEY(spec, "dilation", own.dilation, KEY_LIST, "1"),                                        \
        KEY(spec, "ceil", args.ceil_mode, KEY_FLAG, "0"),                                          \
        KEY(spec, "count_pad", args.count_pad, KEY_FLAG, "0"),                                     \
        KEY(spec, "divisor", own.divisor, KEY_INTEGER, "0"),                                       \
        KEY(spec, "indices", own.indices, KEY_FLAG, "0"),                                          \
        KEY(spec, "indexing", args.indexing, KEY_WORD, "plane", .words = indexing_words),          \
        KEY(spec, "layout", own.layout, KEY_WORD, "nhwc", .words = layout_words)

static const case_key keys[] = {
    SHARED_KEYS(pool_spec),
    KEY(pool_spec, "zero_point", own.zero_point, KEY_FLAG, "0"),
};

static const case_key backward_keys[] = {
    SHARED_KEYS(backward_spec),
    KEY(backward_spec, "accumulate", args.accumulate, KEY_FLAG, "0"),
};

static ops_status find_output(pool_spec *spec, int axes, int64_t *out) {
    ops_pool_args *args = &spec->args;
    args->adaptive = spec->own.out.count > 0;
    if (args->adaptive == (spec->own.kernel.count > 0))
        return INVALID("exactly one of the keys kernel and out is required");
    if (args->adaptive)
        return expand_list("out", &spec->own.out, axes, out);
    TRY(expand_list("kernel", &spec->own.kernel, axes, args->kernel));
    TRY(expand_list("stride", &spec->own.stride, axes, args->stride));
    TRY(expand_list("dilation", &spec->own.dilation, axes, args->dilation));
    TRY(expand_list("pad", &spec->own.pad, axes, args->pad_before));
    TRY(expand_list("pad_after", spec->own.pad_after.count ? &spec->own.pad_after : &spec->own.pad,
                    axes, args->pad_after));
    for (int axis = 0; axis < axes; axis++)
        TRY(pool_output_size(args, axis, spec->own.in.at[axis], &out[axis]));
    return OPS_OK;
}

static ops_status build(void *untyped, ops_dtype dtype, ops_tensor *tensors) {
    pool_spec *spec = untyped;
    int axes = spec->own.in.count;
    if (axes < 1 || axes > OPS_MAX_SPATIAL)
        return INVALID("in (%s) must have one to three sizes",
                       sizes_text(axes, spec->own.in.at).text);
    int64_t x[OPS_MAX_RANK] = {spec->own.n, spec->own.c},
            y[OPS_MAX_RANK] = {spec->own.n, spec->own.c};
    TRY(expand_list("in", &spec->own.in, axes, x + 2));
    TRY(find_output(spec, axes, y + 2));
    tensors[POOL_X] = tensor_in_layout(spec->own.layout, dtype, axes + 2, x);
    tensors[POOL_Y] = tensor_in_layout(spec->own.layout, dtype, axes + 2, y);
    if (spec->own.indices)
        tensors[POOL_INDICES] = tensor_in_layout(spec->own.layout, OPS_S64, axes + 2, y);
    if (spec->own.zero_point)
        tensors[POOL_ZERO_POINT] = ops_tensor_dense(dtype, NULL, 0, y);
    return narrow_argument("divisor", spec->own.divisor, &spec->args.divisor);
}

static void describe(void *untyped) {
    pool_spec *spec = untyped;
    const ops_pool_args sliding = spec->args.adaptive ? ops_pool_defaults() : spec->args;
    const ops_tensor *x = spec->args.x;
    int axes = x->rank - 2;
    spec->own.n = x->shape[0], spec->own.c = x->shape[1];
    spec->own.in = list_of(axes, x->shape + 2);
    if (spec->args.adaptive)
        spec->own.out = list_of(axes, spec->args.y->shape + 2);
    else
        spec->own.kernel = list_of(axes, sliding.kernel);
    spec->own.stride = collapsed_list(axes, sliding.stride);
    spec->own.dilation = collapsed_list(axes, sliding.dilation);
    spec->own.pad = collapsed_list(axes, sliding.pad_before);
    if (memcmp(sliding.pad_before, sliding.pad_after, (size_t)axes * sizeof(int64_t)) != 0)
        spec->own.pad_after = collapsed_list(axes, sliding.pad_after);
    spec->own.divisor = spec->args.divisor;
    spec->own.indices = spec->args.indices != NULL;
    spec->own.zero_point = spec->args.zero_point != NULL;
    spec->own.layout = is_channels_last(x) ? LAYOUT_NHWC : LAYOUT_NCHW;
}

/* A maximum has x, unless it has indices. */
static ops_status build_backward(void *untyped, ops_dtype dtype, ops_tensor *tensors) {
    backward_spec *spec = untyped;
    pool_spec forward = {pool_forward_of(&spec->args), spec->own};
    ops_tensor built[POOL_OPERANDS] = {0};
    TRY(build(&forward, dtype, built));
    COPY_POOL_OPTIONS(&spec->args, &forward.args);
    tensors[DPOOL_DX] = built[POOL_X], tensors[DPOOL_DY] = built[POOL_Y];
    tensors[DPOOL_INDICES] = built[POOL_INDICES];
    if (spec->args.mode == OPS_POOL_MAX && !spec->own.indices)
        tensors[DPOOL_X] = built[POOL_X];
    return OPS_OK;
}

static void describe_backward(void *untyped) {
    backward_spec *spec = untyped;
    pool_spec forward = {.args = pool_forward_of(&spec->args)};
    describe(&forward);
    spec->own = forward.own;
}

const case_syntax pool_syntax = {keys, COUNT_OF(keys), false, build, describe};
const case_syntax pool_backward_syntax = {backward_keys, COUNT_OF(backward_keys), false,
                                          build_backward, describe_backward};
