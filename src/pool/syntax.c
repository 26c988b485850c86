/* Pooling's case line. `out` in place of `kernel` makes it adaptive. */
#include "case/syntax.h"
#include "core/arguments.h"
#include "pool/pool.h"

#include <string.h>

typedef struct pool_spec {
    ops_pool_args args;
    int64_t n, c, divisor;
    size_list in, out, kernel, stride, pad, pad_after, dilation;
    int32_t indices;
    case_layout layout;
} pool_spec;

static const char *const mode_words[] = {"max", "avg", NULL};
static const char *const indexing_words[] = {"plane", "tensor", "column_major", NULL};

static const case_key keys[] = {
    KEY(pool_spec, "mode", args.mode, KEY_WORD, NULL, .words = mode_words),
    KEY(pool_spec, "n", n, KEY_SIZE, "1", .always = true),
    KEY(pool_spec, "c", c, KEY_SIZE, NULL),
    KEY(pool_spec, "in", in, KEY_LIST, NULL),
    KEY(pool_spec, "out", out, KEY_LIST, "()"),
    KEY(pool_spec, "kernel", kernel, KEY_LIST, "()"),
    KEY(pool_spec, "stride", stride, KEY_LIST, "1"),
    KEY(pool_spec, "pad", pad, KEY_LIST, "0"),
    KEY(pool_spec, "pad_after", pad_after, KEY_LIST, "()"),
    KEY(pool_spec, "dilation", dilation, KEY_LIST, "1"),
    KEY(pool_spec, "ceil", args.ceil_mode, KEY_FLAG, "0"),
    KEY(pool_spec, "count_pad", args.count_pad, KEY_FLAG, "0"),
    KEY(pool_spec, "divisor", divisor, KEY_INTEGER, "0"),
    KEY(pool_spec, "indices", indices, KEY_FLAG, "0"),
    KEY(pool_spec, "indexing", args.indexing, KEY_WORD, "plane", .words = indexing_words),
    KEY(pool_spec, "layout", layout, KEY_WORD, "nhwc", .words = layout_words),
};

static ops_status find_output(pool_spec *spec, int axes, int64_t *out) {
    ops_pool_args *args = &spec->args;
    args->adaptive = spec->out.count > 0;
    if (args->adaptive == (spec->kernel.count > 0))
        return INVALID("exactly one of the keys kernel and out is required");
    if (args->adaptive)
        return expand_list("out", &spec->out, axes, out);
    TRY(expand_list("kernel", &spec->kernel, axes, args->kernel));
    TRY(expand_list("stride", &spec->stride, axes, args->stride));
    TRY(expand_list("dilation", &spec->dilation, axes, args->dilation));
    TRY(expand_list("pad", &spec->pad, axes, args->pad_before));
    TRY(expand_list("pad_after", spec->pad_after.count ? &spec->pad_after : &spec->pad, axes,
                    args->pad_after));
    for (int axis = 0; axis < axes; axis++)
        TRY(pool_output_size(args, axis, spec->in.at[axis], &out[axis]));
    return OPS_OK;
}

static ops_status build(void *untyped, ops_dtype dtype, ops_tensor *tensors) {
    pool_spec *spec = untyped;
    int axes = spec->in.count;
    if (axes < 1 || axes > OPS_MAX_SPATIAL)
        return INVALID("in (%s) must have one to three sizes", sizes_text(axes, spec->in.at).text);
    int64_t x[OPS_MAX_RANK] = {spec->n, spec->c}, y[OPS_MAX_RANK] = {spec->n, spec->c};
    TRY(expand_list("in", &spec->in, axes, x + 2));
    TRY(find_output(spec, axes, y + 2));
    tensors[POOL_X] = tensor_in_layout(spec->layout, dtype, axes + 2, x);
    tensors[POOL_Y] = tensor_in_layout(spec->layout, dtype, axes + 2, y);
    if (spec->indices)
        tensors[POOL_INDICES] = tensor_in_layout(spec->layout, OPS_S64, axes + 2, y);
    return narrow_argument("divisor", spec->divisor, &spec->args.divisor);
}

static void describe(void *untyped) {
    pool_spec *spec = untyped;
    const ops_pool_args sliding = spec->args.adaptive ? ops_pool_defaults() : spec->args;
    const ops_tensor *x = spec->args.x;
    int axes = x->rank - 2;
    spec->n = x->shape[0], spec->c = x->shape[1];
    spec->in = list_of(axes, x->shape + 2);
    if (spec->args.adaptive)
        spec->out = list_of(axes, spec->args.y->shape + 2);
    else
        spec->kernel = list_of(axes, sliding.kernel);
    spec->stride = collapsed_list(axes, sliding.stride);
    spec->dilation = collapsed_list(axes, sliding.dilation);
    spec->pad = collapsed_list(axes, sliding.pad_before);
    if (memcmp(sliding.pad_before, sliding.pad_after, (size_t)axes * sizeof(int64_t)) != 0)
        spec->pad_after = collapsed_list(axes, sliding.pad_after);
    spec->divisor = spec->args.divisor;
    spec->indices = spec->args.indices != NULL;
    spec->layout = is_channels_last(x) ? LAYOUT_NHWC : LAYOUT_NCHW;
}

const case_syntax pool_syntax = {keys, COUNT_OF(keys), false, build, describe};
