/* The public entries and descriptions of quantizing and dequantizing. */
#include "quantize/quantize.h"

#include "core/arguments.h"
#include "core/context.h"
#include "core/run.h"

#include <math.h>

static const operand_def quantize_operands[QUANTIZE_OPERANDS] = {
    OPERAND(ops_quantize_args, x, OPS_ROLE_INPUT),
    OPERAND(ops_quantize_args, y, OPS_ROLE_OUTPUT),
    OPERAND(ops_quantize_args, scale, OPS_ROLE_INPUT, .optional = true),
    OPERAND(ops_quantize_args, zero_point, OPS_ROLE_INPUT, .optional = true),
    OPERAND(ops_quantize_args, dynamic_scale, OPS_ROLE_OUTPUT, .optional = true),
    OPERAND(ops_quantize_args, dynamic_zero_point, OPS_ROLE_OUTPUT, .optional = true),
};

static const operand_def dequantize_operands[] = {
    OPERAND(ops_dequantize_args, x, OPS_ROLE_INPUT),
    OPERAND(ops_dequantize_args, y, OPS_ROLE_OUTPUT),
    OPERAND(ops_dequantize_args, scale, OPS_ROLE_INPUT),
    OPERAND(ops_dequantize_args, zero_point, OPS_ROLE_INPUT, .optional = true),
};

ops_quantize_args as_quantize_args(const void *args) {
    if (((const ops_args *)args)->kind == OPS_KIND_QUANTIZE)
        return *(const ops_quantize_args *)args;
    const ops_dequantize_args *d = args;
    return (ops_quantize_args){.kind = d->kind,
                               .x = d->x,
                               .y = d->y,
                               .scale = d->scale,
                               .zero_point = d->zero_point,
                               .axis = d->axis,
                               .group_size = d->group_size};
}

ops_tensor parameter_like(const ops_tensor *parameter, int rank, int axis) {
    ops_tensor full = {parameter->data, parameter->dtype, rank};
    int first = parameter->rank == 1 ? axis : rank - parameter->rank;
    for (int i = 0; i < rank; i++) {
        bool own = i >= first && i < first + parameter->rank;
        full.shape[i] = own ? parameter->shape[i - first] : 1;
        full.strides[i] = own ? stride_of(parameter, i - first) : 0;
    }
    return full;
}

static ops_status check_choice_of_scales(const ops_quantize_args *args) {
    if (!args->scale == !args->dynamic_scale)
        return INVALID("exactly one of scale and dynamic_scale is required");
    if (args->scale ? args->dynamic_zero_point : args->zero_point)
        return INVALID("zero_point goes with scale, and dynamic_zero_point with dynamic_scale");
    if (args->scale)
        return OPS_OK;
    const ops_tensor *scale = args->dynamic_scale, *zero = args->dynamic_zero_point;
    ops_dtype type = args->y->dtype;
    if (zero ? type == OPS_F8_E4M3 : dtypes[type].lowest == 0)
        return INVALID("the type of y (%s) %s dynamic_zero_point", dtype_names[type],
                       zero ? "takes no" : "needs a");
    return zero ? check_shape("dynamic_zero_point", zero, scale->rank, scale->shape) : OPS_OK;
}

static ops_status check_real(const char *name, const ops_tensor *t) {
    return is_float(t->dtype) && !is_tiny(t->dtype)
               ? OPS_OK
               : UNSUPPORTED("the type of %s (%s) must be f32, f16 or bf16", name,
                             dtype_names[t->dtype]);
}

static ops_status check_types(const ops_tensor *const *t, const char *const *names, bool to_float) {
    int real = to_float ? QUANTIZE_Y : QUANTIZE_X, narrow = to_float ? QUANTIZE_X : QUANTIZE_Y;
    ops_dtype type = t[narrow]->dtype;
    if (!is_int8(type) && !is_tiny(type) && !(to_float && type == OPS_S32))
        return UNSUPPORTED("the type of %s (%s) must be s8, u8, s4, u4%s or e4m3", names[narrow],
                           dtype_names[type], to_float ? ", s32" : "");
    TRY(check_real(names[real], t[real]));
    TRY(check_real(names[QUANTIZE_SCALE], t[QUANTIZE_SCALE]));
    const ops_tensor *zero = t[QUANTIZE_ZERO];
    if (zero && zero->dtype != type &&
        !(to_float && is_float(zero->dtype) && !is_tiny(zero->dtype)))
        return UNSUPPORTED("the type of %s (%s) must be that of %s (%s)%s", names[QUANTIZE_ZERO],
                           dtype_names[zero->dtype], names[narrow], dtype_names[type],
                           to_float ? ", or f32, f16 or bf16" : "");
    return OPS_OK;
}

/* Gives a parameter the rank of `whole`, which is x's shape with groups in place of elements. */
static ops_status fit_parameter(const char *name, const ops_tensor *given, const ops_tensor *whole,
                                int axis, ops_tensor *fitted) {
    bool fits = given->rank <= whole->rank || (given->rank == 1 && given->shape[0] == 1);
    if (fits)
        *fitted = parameter_like(given, whole->rank, axis);
    for (int i = 0; fits && i < whole->rank; i++)
        fits = fitted->shape[i] == 1 || fitted->shape[i] == whole->shape[i];
    if (fits)
        return OPS_OK;
    return given->rank == 1 && whole->rank > 0
               ? INVALID("%s's length (%s) must be 1, or %s to lie along axis %d", name,
                         SHAPE_TEXT(given), sizes_text(1, &whole->shape[axis]).text, axis)
               : INVALID("%s's shape (%s) must broadcast to %s", name, SHAPE_TEXT(given),
                         SHAPE_TEXT(whole));
}

static ops_status lay_out(const ops_tensor *const *given, const char *const *names, int axis,
                          quantize_problem *p) {
    const ops_tensor *x = given[QUANTIZE_X];
    ops_tensor whole = *x, t[QUANTIZE_STRIDED] = {*x, *given[QUANTIZE_Y]};
    if (p->group_size > 1)
        whole.shape[axis] = ceil_div(x->shape[axis], p->group_size);
    for (int i = QUANTIZE_SCALE; i <= QUANTIZE_ZERO; i++)
        if (given[i])
            TRY(fit_parameter(names[i], given[i], &whole, axis, &t[i]));
    if (p->dynamic)
        t[QUANTIZE_NUMBER] = ops_tensor_dense(OPS_S64, NULL, x->rank, t[QUANTIZE_SCALE].shape);

    loop elements[OPS_MAX_RANK] = {{0}}, parameters[OPS_MAX_RANK];
    for (int a = 0; a < x->rank; a++) {
        elements[a] = (loop){x->shape[a]};
        for (int i = 0; i < QUANTIZE_ALONG; i++)
            elements[a].stride[i] = stride_of(&t[i], a);
        parameters[a] = elements[a];
        parameters[a].size = t[QUANTIZE_SCALE].shape[a];
    }
    for (int i = QUANTIZE_SCALE; p->group_size > 1 && i < QUANTIZE_ALONG; i++) {
        p->group_stride[i] = elements[axis].stride[i];
        elements[axis].stride[i] = 0;
        elements[axis].stride[QUANTIZE_ALONG] |= p->group_stride[i] != 0;
    }
    /* Lines follow the narrow tensor, whose elements are the dearer to reach one by one. */
    p->elements = nest_of(x->rank, elements, p->dequantizes ? QUANTIZE_X : QUANTIZE_Y);
    p->parameters = nest_of(x->rank, parameters, QUANTIZE_NUMBER);
    return OPS_OK;
}

static ops_status analyze(const void *untyped, void *problem) {
    const ops_quantize_args args = as_quantize_args(untyped);
    quantize_problem *p = problem;
    p->dequantizes = args.kind == OPS_KIND_DEQUANTIZE;
    p->dynamic = args.dynamic_scale;
    p->saturates = args.saturate;
    p->group_size = max64(args.group_size, 1);
    TRY(check_flag("saturate", args.saturate));
    TRY(check_reserved(args.reserved));
    if (args.group_size < 0)
        return INVALID("group_size (%d) must not be negative", args.group_size);
    TRY(check_choice_of_scales(&args));

    const ops_tensor *t[] = {args.x, args.y, p->dynamic ? args.dynamic_scale : args.scale,
                             p->dynamic ? args.dynamic_zero_point : args.zero_point};
    const char *names[] = {"x", "y", p->dynamic ? "dynamic_scale" : "scale",
                           p->dynamic ? "dynamic_zero_point" : "zero_point"};
    TRY(check_types(t, names, p->dequantizes));
    TRY(check_shape("y", args.y, args.x->rank, args.x->shape));
    /* As in ONNX, parameters for the whole tensor need no axis. */
    bool needs_axis = args.group_size > 0;
    for (int i = 0; i < COUNT_OF(t); i++) {
        p->dtype[i] = t[i] ? t[i]->dtype : p->dtype[i];
        needs_axis |= i >= QUANTIZE_SCALE && t[i] && t[i]->rank == 1 && t[i]->shape[0] != 1;
    }
    int axis = 0;
    if (needs_axis)
        TRY(resolve_axis(args.axis, args.x, &axis));
    return lay_out(t, names, axis, p);
}

int64_t run_of_a_scale(const quantize_problem *p) {
    const loop *line = &p->elements.loops[0];
    int64_t run = lines_have_groups(p) ? min64(p->group_size, line->size) : line->size;
    if (!p->dynamic || run == 0 || line->stride[QUANTIZE_NUMBER])
        return 0;
    int64_t runs = ceil_div(line->size, run) * nest_size(&p->elements, 1);
    return runs == nest_size(&p->parameters, 0) ? run : 0;
}

const char *refuse_unless_runs(const request *r) {
    return run_of_a_scale(r->problem) ? NULL
                                      : "it finds dynamic scales, each for neighbouring elements";
}

double quantize_bytes(const quantize_problem *p) {
    int bits = ops_dtype_bits(p->dtype[QUANTIZE_X]) + ops_dtype_bits(p->dtype[QUANTIZE_Y]);
    return (double)nest_size(&p->elements, 0) * bits / 8;
}

ops_status check_quantize_types(const void *untyped) {
    const ops_quantize_args args = as_quantize_args(untyped);
    for (int i = 0; i < QUANTIZE_OPERANDS; i++) {
        const ops_tensor *t =
            *(const ops_tensor *const *)((const char *)&args + quantize_operands[i].offset);
        if (t && t->dtype == OPS_F64)
            return UNSUPPORTED("the type of %s (f64) must be f32, f16 or bf16 on this device",
                               quantize_operands[i].name);
    }
    return OPS_OK;
}

/* Values that use the narrow type's range, and sometimes pass it. */
static void refine_operand(const void *untyped, int operand, ops_operand *described) {
    const ops_quantize_args args = as_quantize_args(untyped);
    const ops_tensor *narrow = args.kind == OPS_KIND_QUANTIZE ? args.y : args.x;
    const dtype_facts *facts = &dtypes[narrow->dtype];
    double middle = ceil((facts->lowest + facts->highest) / 2), half = facts->highest - middle;
    if (operand == QUANTIZE_SCALE)
        described->low = 0.8 / half, described->high = 1.6 / half;
    else if (operand == QUANTIZE_ZERO)
        described->low = middle - 3, described->high = middle + 3;
    else if (operand == QUANTIZE_X && narrow == args.x)
        described->low = facts->lowest, described->high = facts->highest;
}

static void quantize_defaults(void *args) {
    *(ops_quantize_args *)args = ops_quantize_defaults();
}

static void dequantize_defaults(void *args) {
    *(ops_dequantize_args *)args = ops_dequantize_defaults();
}

const op_def quantize_op = {
    .name = "quantize",
    .kind = OPS_KIND_QUANTIZE,
    .args_bytes = sizeof(ops_quantize_args),
    .defaults = quantize_defaults,
    .operands = quantize_operands,
    .operand_count = COUNT_OF(quantize_operands),
    .takes_tiny_types = true,
    .analyze = analyze,
    .problem_bytes = sizeof(quantize_problem),
    .refine_operand = refine_operand,
    .cpu = &quantize_cpu_solvers,
    .cuda = IF_CUDA(&quantize_cuda_solvers),
    .reference = &quantize_reference,
    .syntax = &quantize_syntax,
};

const op_def dequantize_op = {
    .name = "dequantize",
    .kind = OPS_KIND_DEQUANTIZE,
    .args_bytes = sizeof(ops_dequantize_args),
    .defaults = dequantize_defaults,
    .operands = dequantize_operands,
    .operand_count = COUNT_OF(dequantize_operands),
    .takes_tiny_types = true,
    .analyze = analyze,
    .problem_bytes = sizeof(quantize_problem),
    .refine_operand = refine_operand,
    .cpu = &dequantize_cpu_solvers,
    .cuda = IF_CUDA(&dequantize_cuda_solvers),
    .reference = &dequantize_reference,
    .syntax = &dequantize_syntax,
};

ops_status ops_quantize(ops_context *context, const ops_quantize_args *args) {
    return run_operator(context, &quantize_op, args);
}

ops_status ops_dequantize(ops_context *context, const ops_dequantize_args *args) {
    return run_operator(context, &dequantize_op, args);
}

static ops_status check_weights_call(const ops_quantize_args *args) {
    if (!args->x || !args->y || !args->dynamic_scale)
        return INVALID("weights, b and group_scale are required");
    if (args->group_size < 1)
        return INVALID("group_size (%d) must be positive", args->group_size);
    if (args->x->rank < 2 || args->dynamic_scale->rank < 2)
        return INVALID("weights (rank %d) and group_scale (rank %d) must have at least two axes",
                       args->x->rank, args->dynamic_scale->rank);
    return OPS_OK;
}

ops_status ops_quantize_weights(ops_context *context, const ops_tensor *weights, int32_t group_size,
                                const ops_tensor *b, const ops_tensor *group_scale,
                                const ops_tensor *b_zero_point) {
    REQUIRE(context);
    ops_quantize_args args = ops_quantize_defaults();
    args.x = weights, args.y = b, args.axis = -2, args.group_size = group_size;
    args.dynamic_scale = group_scale, args.dynamic_zero_point = b_zero_point;
    TRY(report(context, blame("quantize_weights", check_weights_call(&args))));
    return ops_quantize(context, &args);
}
