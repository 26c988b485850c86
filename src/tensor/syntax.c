/* The case lines of copy, fill, gather, binary and reduce. */
#include "case/syntax.h"
#include "core/arguments.h"
#include "tensor/elementwise.h"
#include "tensor/reduce.h"

static ops_tensor dense(ops_dtype dtype, const size_list *shape) {
    return ops_tensor_dense(dtype, NULL, shape->count, shape->at);
}

static size_list shape_of(const ops_tensor *t) {
    return list_of(t->rank, t->shape);
}

static case_layout layout_of(const ops_tensor *t) {
    return needs_nhwc(t) ? LAYOUT_NHWC : LAYOUT_NCHW;
}

static ops_tensor laid_out(case_layout layout, ops_dtype dtype, const size_list *shape) {
    return tensor_in_layout(layout, dtype, shape->count, shape->at);
}

typedef struct copy_spec {
    ops_copy_args args;
    size_list shape;
    case_layout from, to;
} copy_spec;

static const case_key copy_keys[] = {
    KEY(copy_spec, "shape", shape, KEY_LIST, NULL),
    KEY(copy_spec, "from", from, KEY_WORD, "nchw", .words = layout_words),
    KEY(copy_spec, "to", to, KEY_WORD, "nchw", .words = layout_words),
};

static ops_status build_copy(void *spec, ops_dtype dtype, ops_tensor *tensors) {
    const copy_spec *s = spec;
    tensors[0] = laid_out(s->from, dtype, &s->shape);
    tensors[1] = laid_out(s->to, dtype, &s->shape);
    return OPS_OK;
}

static void describe_copy(void *spec) {
    copy_spec *s = spec;
    s->shape = shape_of(s->args.y);
    s->from = layout_of(s->args.x), s->to = layout_of(s->args.y);
}

const case_syntax copy_syntax = {copy_keys, COUNT_OF(copy_keys), false, build_copy, describe_copy};

typedef struct fill_spec {
    ops_fill_args args;
    size_list shape;
} fill_spec;

static const case_key fill_keys[] = {
    KEY(fill_spec, "shape", shape, KEY_LIST, NULL),
    KEY(fill_spec, "value", args.value, KEY_FLOAT, "0"),
};

static ops_status build_fill(void *spec, ops_dtype dtype, ops_tensor *tensors) {
    tensors[0] = dense(dtype, &((const fill_spec *)spec)->shape);
    return OPS_OK;
}

static void describe_fill(void *spec) {
    fill_spec *s = spec;
    s->shape = shape_of(s->args.y);
}

const case_syntax fill_syntax = {fill_keys, COUNT_OF(fill_keys), false, build_fill, describe_fill};

typedef struct gather_spec {
    ops_gather_args args;
    size_list shape, indices;
    int64_t axis;
} gather_spec;

static const case_key gather_keys[] = {
    KEY(gather_spec, "shape", shape, KEY_LIST, NULL),
    KEY(gather_spec, "indices", indices, KEY_LIST, NULL),
    KEY(gather_spec, "axis", axis, KEY_INTEGER, "0"),
};

static ops_status build_gather(void *spec, ops_dtype dtype, ops_tensor *tensors) {
    gather_spec *s = spec;
    int axis;
    tensors[FIRST_INPUT] = dense(dtype, &s->shape);
    tensors[SECOND_INPUT] = dense(OPS_S64, &s->indices);
    TRY(narrow_argument("axis", s->axis, &s->args.axis));
    TRY(resolve_axis(s->args.axis, &tensors[FIRST_INPUT], &axis));
    /* The check of the call names a rank that is too high. */
    size_list y = {.count = (int)min64(s->shape.count - 1 + s->indices.count, OPS_MAX_RANK)};
    for (int i = 0, after = axis + s->indices.count; i < y.count; i++)
        y.at[i] = i < axis    ? s->shape.at[i]
                  : i < after ? s->indices.at[i - axis]
                              : s->shape.at[axis + 1 + i - after];
    tensors[RESULT] = dense(dtype, &y);
    return OPS_OK;
}

static void describe_gather(void *spec) {
    gather_spec *s = spec;
    s->shape = shape_of(s->args.x), s->indices = shape_of(s->args.indices);
    s->axis = s->args.axis;
}

const case_syntax gather_syntax = {gather_keys, COUNT_OF(gather_keys), false, build_gather,
                                   describe_gather};

typedef struct binary_spec {
    ops_binary_args args;
    size_list shape;
    case_layout layout;
} binary_spec;

static const char *const binary_words[] = {"add", "sub", "mul", "div", "min", "max", "pow", NULL};

static const case_key binary_keys[] = {
    KEY(binary_spec, "fn", args.fn, KEY_WORD, NULL, .words = binary_words),
    KEY(binary_spec, "shape", shape, KEY_LIST, NULL),
    KEY(binary_spec, "layout", layout, KEY_WORD, "nchw", .words = layout_words),
};

static ops_status build_binary(void *spec, ops_dtype dtype, ops_tensor *tensors) {
    const binary_spec *s = spec;
    for (int i = 0; i < ELEMENTWISE_TENSORS; i++)
        tensors[i] = laid_out(s->layout, dtype, &s->shape);
    return OPS_OK;
}

static void describe_binary(void *spec) {
    binary_spec *s = spec;
    s->shape = shape_of(s->args.y), s->layout = layout_of(s->args.y);
}

const case_syntax binary_syntax = {binary_keys, COUNT_OF(binary_keys), false, build_binary,
                                   describe_binary};

typedef struct reduce_spec {
    ops_reduce_args args;
    size_list shape, axes;
    case_layout layout;
} reduce_spec;

static const char *const reduce_words[] = {"sum", "mean", "min", "max", "argmin", "argmax", NULL};

static const case_key reduce_keys[] = {
    KEY(reduce_spec, "fn", args.fn, KEY_WORD, NULL, .words = reduce_words),
    KEY(reduce_spec, "shape", shape, KEY_LIST, NULL),
    KEY(reduce_spec, "axes", axes, KEY_LIST, "-1"),
    KEY(reduce_spec, "layout", layout, KEY_WORD, "nchw", .words = layout_words),
};

static ops_status build_reduce(void *spec, ops_dtype dtype, ops_tensor *tensors) {
    const reduce_spec *s = spec;
    size_list kept = s->shape;
    tensors[REDUCE_X] = laid_out(s->layout, dtype, &s->shape);
    for (int i = 0; i < s->axes.count; i++) {
        int32_t given, axis;
        TRY(narrow_argument("axes", s->axes.at[i], &given));
        TRY(resolve_axis(given, &tensors[REDUCE_X], &axis));
        kept.at[axis] = 1;
    }
    tensors[REDUCE_Y] = laid_out(s->layout, finds_position(s->args.fn) ? OPS_S64 : dtype, &kept);
    return OPS_OK;
}

static void describe_reduce(void *spec) {
    reduce_spec *s = spec;
    s->shape = shape_of(s->args.x), s->layout = layout_of(s->args.x);
    for (int axis = 0; axis < s->shape.count; axis++)
        if (s->args.y->shape[axis] != s->shape.at[axis])
            s->axes.at[s->axes.count++] = axis;
}

const case_syntax reduce_syntax = {reduce_keys, COUNT_OF(reduce_keys), false, build_reduce,
                                   describe_reduce};
