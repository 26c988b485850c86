/* The case lines of quantizing and dequantizing. */
#include "case/syntax.h"
#include "core/arguments.h"
#include "quantize/quantize.h"

/* What has a scale of its own, if there are no groups. */
typedef enum sharing { PER_TENSOR, PER_AXIS, PER_ROW } sharing;
static const char *const sharing_words[] = {"tensor", "axis", "row", NULL};

typedef struct quantize_spec {
    union {
        ops_quantize_args quantize;
        ops_dequantize_args dequantize;
    } args;
    size_list shape;
    ops_dtype output;
    sharing per;
    int64_t axis, group_size;
    int32_t zero_point, dynamic;
} quantize_spec;

#define SHARED_KEYS(usual_output)                                                                  \
    KEY(quantize_spec, "shape", shape, KEY_LIST, NULL),                                            \
        KEY(quantize_spec, "output", output, KEY_WORD, usual_output, .words = dtype_names),        \
        KEY(quantize_spec, "per", per, KEY_WORD, "tensor", .words = sharing_words),                \
        KEY(quantize_spec, "axis", axis, KEY_INTEGER, "-1"),                                       \
        KEY(quantize_spec, "group_size", group_size, KEY_SIZE, "0"),                               \
        KEY(quantize_spec, "zero_point", zero_point, KEY_FLAG, "0")

static const case_key quantize_keys[] = {
    SHARED_KEYS("s8"),
    KEY(quantize_spec, "dynamic", dynamic, KEY_FLAG, "0"),
    KEY(quantize_spec, "saturate", args.quantize.saturate, KEY_FLAG, "1"),
};

static const case_key dequantize_keys[] = {SHARED_KEYS("f32")};

static ops_status find_parameter_shape(const quantize_spec *spec, const ops_tensor *x,
                                       size_list *shape) {
    *shape = (size_list){0};
    if (spec->per == PER_TENSOR && !spec->group_size)
        return OPS_OK;
    int axis;
    TRY(resolve_axis((int)spec->axis, x, &axis));
    if (spec->per == PER_AXIS && !spec->group_size) {
        *shape = list_of(1, &x->shape[axis]);
    } else {
        *shape = spec->shape;
        shape->at[axis] = spec->group_size ? ceil_div(x->shape[axis], spec->group_size) : 1;
    }
    return OPS_OK;
}

static ops_status build(void *untyped, ops_dtype dtype, ops_tensor *tensors) {
    quantize_spec *spec = untyped;
    ops_quantize_args *q = &spec->args.quantize;
    ops_dequantize_args *d = &spec->args.dequantize;
    bool to_float = q->kind == OPS_KIND_DEQUANTIZE;
    TRY(narrow_argument("axis", spec->axis, to_float ? &d->axis : &q->axis));
    TRY(narrow_argument("group_size", spec->group_size,
                        to_float ? &d->group_size : &q->group_size));
    tensors[QUANTIZE_X] = ops_tensor_dense(dtype, NULL, spec->shape.count, spec->shape.at);
    tensors[QUANTIZE_Y] = ops_tensor_dense(spec->output, NULL, spec->shape.count, spec->shape.at);
    size_list shape;
    TRY(find_parameter_shape(spec, &tensors[QUANTIZE_X], &shape));
    ops_tensor *parameters = &tensors[spec->dynamic ? QUANTIZE_DYNAMIC_SCALE : QUANTIZE_SCALE];
    parameters[0] = ops_tensor_dense(OPS_F32, NULL, shape.count, shape.at);
    if (spec->zero_point)
        parameters[1] =
            ops_tensor_dense(to_float ? dtype : spec->output, NULL, shape.count, shape.at);
    return OPS_OK;
}

static void describe(void *untyped) {
    quantize_spec *spec = untyped;
    const ops_quantize_args args = as_quantize_args(&spec->args);
    const ops_tensor *scale = args.scale ? args.scale : args.dynamic_scale;
    spec->shape = list_of(args.x->rank, args.x->shape);
    spec->output = args.y->dtype;
    spec->axis = args.axis, spec->group_size = args.group_size;
    spec->zero_point = args.zero_point || args.dynamic_zero_point;
    spec->dynamic = args.dynamic_scale != NULL;
    bool has_axis = args.axis >= -args.x->rank && args.axis < args.x->rank;
    if (has_axis && scale && scale->rank > 0 && !args.group_size)
        spec->per = scale->rank > 1 ? PER_ROW : PER_AXIS;
}

const case_syntax quantize_syntax = {quantize_keys, COUNT_OF(quantize_keys), false, build,
                                     describe};
const case_syntax dequantize_syntax = {dequantize_keys, COUNT_OF(dequantize_keys), false, build,
                                       describe};
