/* To and from 8-bit integers, and the operators that compute in floats between the two. */
#include "operators/operators.h"

#include <ops/quantize.h>

/* An input that stands for floats is followed by its scale and its zero point. */
enum { SCALE = 1, ZERO, TRIPLE };

/* ONNX lets a vector of one element stand for a scalar. */
static const ops_tensor *parameter(planner *p, int index) {
    tensor t = input(p, index);
    return use(p, t.rank == 1 && t.shape[0] == 1 ? without_axis(t, 0) : t);
}

/* Sets what both calls take, for the scale at input `first`. */
#define SET_SCALING(p, n, args, first)                                                             \
    ((args).scale = parameter(p, first), (args).zero_point = parameter(p, (first) + 1),            \
     (args).group_size = (args).scale->rank ? (int32_t)int_attribute(n, "block_size", 0) : 0,      \
     (args).axis = (args).scale->rank ? (int32_t)int_attribute(n, "axis", 1) : -1)

static tensor converted(planner *p, tensor x, ops_dtype dtype) {
    tensor y = laid_out_like(x, x);
    y.dtype = dtype;
    return fresh(p, y);
}

static tensor dequantized(planner *p, const node *n, int index) {
    tensor y = converted(p, input(p, index), OPS_F32);
    ops_dequantize_args args = ops_dequantize_defaults();
    args.x = use(p, input(p, index)), args.y = use(p, y);
    SET_SCALING(p, n, args, index + SCALE);
    emit(p, &args);
    return y;
}

static void quantize_output(planner *p, const node *n, tensor x, int scale_index) {
    tensor y = converted(p, x, n->outputs[0]->dtype);
    ops_quantize_args args = ops_quantize_defaults();
    args.x = use(p, x), args.y = use(p, y);
    SET_SCALING(p, n, args, scale_index);
    emit(p, &args);
    set_output(p, 0, y);
}

static void lower_quantize(planner *p, const node *n) {
    quantize_output(p, n, input(p, 0), SCALE);
}

static void lower_dequantize(planner *p, const node *n) {
    set_output(p, 0, dequantized(p, n, 0));
}

static void lower_dynamic(planner *p, const node *n) {
    (void)n;
    tensor x = input(p, 0), y = converted(p, x, OPS_U8);
    tensor scale = fresh(p, shaped(OPS_F32, 0, NULL)), zero = fresh(p, shaped(OPS_U8, 0, NULL));
    ops_quantize_args args = ops_quantize_defaults();
    args.x = use(p, x), args.y = use(p, y);
    args.dynamic_scale = use(p, scale), args.dynamic_zero_point = use(p, zero);
    emit(p, &args);
    set_output(p, 0, y), set_output(p, SCALE, scale), set_output(p, ZERO, zero);
}

static void lower_binary(planner *p, const node *n) {
    tensor a = dequantized(p, n, 0), b = dequantized(p, n, TRIPLE);
    quantize_output(p, n, combined(p, (ops_binary_fn)n->op->variant, a, b), 2 * TRIPLE);
}

static void lower_global_average(planner *p, const node *n) {
    tensor x = dequantized(p, n, 0), y = x;
    for (int axis = 2; axis < y.rank; axis++)
        y.shape[axis] = 1;
    y = fresh(p, dense(y));
    ops_reduce_args args = ops_reduce_defaults();
    args.x = use(p, x), args.y = use(p, y), args.fn = OPS_REDUCE_MEAN;
    emit(p, &args);
    quantize_output(p, n, y, TRIPLE);
}

static bool computes_in_f32(const node *n) {
    return has_type(n->inputs[SCALE], FLOATS) && has_type(n->outputs[0], FLOATS | BYTES) &&
           !int_attribute(n, "precision", 0) && int_attribute(n, "block_size", 0) <= INT32_MAX;
}

static bool is_channels_first(const node *n) {
    return !int_attribute(n, "channels_last", 0);
}

const operation quantizers[] = {
    {"QuantizeLinear", 10, FLOATS, lower_quantize, .accepts = computes_in_f32, .is_glue = true},
    {"DequantizeLinear", 10, BYTES | 1 << OPS_S32, lower_dequantize, .accepts = computes_in_f32,
     .is_glue = true},
    {"DynamicQuantizeLinear", 11, FLOATS, lower_dynamic, .is_glue = true},
    {"com.microsoft.QLinearAdd", 1, BYTES, lower_binary, OPS_BINARY_ADD},
    {"com.microsoft.QLinearMul", 1, BYTES, lower_binary, OPS_BINARY_MUL},
    {"com.microsoft.QLinearGlobalAveragePool", 1, BYTES, lower_global_average,
     .accepts = is_channels_first},
    {0},
};
