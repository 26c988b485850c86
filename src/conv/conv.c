/* Convolution's public entry and description. */
#include "conv/conv.h"

#include "act/product_operands.h"
#include "core/arguments.h"
#include "core/context.h"
#include "core/run.h"

#include <inttypes.h>

/* Bounds strides, dilations and pads, so that no position overflows. */
#define MAX_STEP ((int64_t)INT32_MAX)

static const operand_def operands[] = {
    OPERAND(ops_conv_args, x, OPS_ROLE_INPUT),
    OPERAND(ops_conv_args, w, OPS_ROLE_INPUT),
    EPILOGUE_OPERANDS(ops_conv_args),
    OPTIONAL_INPUT(ops_conv_args, x_scale),
    OPTIONAL_INPUT(ops_conv_args, x_zero_point),
    OPTIONAL_INPUT(ops_conv_args, w_zero_point),
};

ops_status conv_output_size(const ops_conv_args *args, int axis, int64_t in, int64_t taps,
                            int64_t *out) {
    int64_t stride = args->stride[axis], dilation = args->dilation[axis];
    TRY(check_axis_value("kernel", axis, taps, 1, MAX_STEP));
    TRY(check_axis_value("in", axis, in, 0, args->transposed ? MAX_STEP : MAX_EXTENT));
    TRY(check_axis_value("stride", axis, stride, 1, MAX_STEP));
    TRY(check_axis_value("dilation", axis, dilation, 1, MAX_STEP));
    TRY(check_axis_value("pad_before", axis, args->pad_before[axis], -MAX_STEP, MAX_STEP));
    TRY(check_axis_value("pad_after", axis, args->pad_after[axis], -MAX_STEP, MAX_STEP));
    TRY(check_axis_value("output_pad", axis, args->output_pad[axis], 0,
                         args->transposed ? max64(stride, dilation) - 1 : 0));
    int64_t span = (taps - 1) * dilation + 1, pads = args->pad_before[axis] + args->pad_after[axis];
    if (args->transposed) {
        *out = (in - 1) * stride + span - pads + args->output_pad[axis];
        if (*out < 1)
            return INVALID("the padding (%" PRId64 ") leaves no output along spatial axis %d", pads,
                           axis);
    } else {
        if (span > in + pads)
            return INVALID("the filter (%" PRId64 " with its dilation) must not be larger than the "
                           "padded input (%" PRId64 ") along spatial axis %d",
                           span, in + pads, axis);
        *out = (in + pads - span) / stride + 1;
    }
    return OPS_OK;
}

static ops_status check_channels(const ops_conv_args *args) {
    const ops_tensor *x = args->x, *w = args->w;
    int64_t groups = args->groups, channels = x->shape[1];
    if (groups < 1 || channels % groups)
        return INVALID("groups (%" PRId64 ") must divide the input channels (%" PRId64 ")", groups,
                       channels);
    if (!args->transposed && w->shape[0] % groups)
        return INVALID("groups (%" PRId64 ") must divide the output channels (%" PRId64 ")", groups,
                       w->shape[0]);
    if (args->transposed && w->shape[1] > MAX_EXTENT / groups)
        return INVALID("groups (%" PRId64 ") gives too many output channels", groups);
    int axis = args->transposed ? 0 : 1;
    int64_t wanted = args->transposed ? channels : channels / groups;
    if (w->shape[axis] != wanted)
        return INVALID("w's shape (%s) must have the %" PRId64 " input channels%s on axis %d",
                       SHAPE_TEXT(w), wanted, axis && groups > 1 ? " of a group" : "", axis);
    return OPS_OK;
}

static ops_status output_shape(const ops_conv_args *args, int64_t *shape) {
    const ops_tensor *x = args->x, *w = args->w;
    if (x->rank < 3 || x->rank > 2 + OPS_MAX_SPATIAL)
        return INVALID("x's shape (%s) must be N, C and one to three spatial sizes", SHAPE_TEXT(x));
    if (w->rank != x->rank)
        return INVALID("w's shape (%s) must have as many axes as x's (%s)", SHAPE_TEXT(w),
                       SHAPE_TEXT(x));
    if ((unsigned)args->transposed > 1)
        return INVALID("transposed (%d) must be 0 or 1", args->transposed);
    TRY(check_channels(args));
    shape[0] = x->shape[0];
    shape[1] = args->transposed ? w->shape[1] * args->groups : w->shape[0];
    for (int axis = 2; axis < x->rank; axis++)
        TRY(conv_output_size(args, axis - 2, x->shape[axis], w->shape[axis], &shape[axis]));
    return OPS_OK;
}

static ops_status find_strides(const char *name, const ops_tensor *t, const ops_tensor *like,
                               image_strides *found) {
    int64_t strides[OPS_MAX_RANK];
    TRY(broadcast_strides(name, t, like->rank, like->shape, strides));
    found->image = strides[0];
    found->channel = like->shape[1] == 1 ? 1 : strides[1];
    for (int axis = 2; axis < like->rank; axis++)
        found->axis[axis + AXES - like->rank] = strides[axis];
    return OPS_OK;
}

static ops_status find_channel_stride(const char *name, const ops_tensor *t, int64_t channels,
                                      int64_t *stride) {
    if (t)
        TRY(broadcast_strides(name, t, 1, &channels, stride));
    if (channels == 1)
        *stride = 1;
    return OPS_OK;
}

static void describe_geometry(const ops_conv_args *args, conv_problem *p) {
    const ops_tensor *x = args->x, *w = args->w;
    p->batch = x->shape[0], p->groups = args->groups;
    p->channels = x->shape[1] / p->groups, p->filters = args->y->shape[1] / p->groups;
    p->transposed = args->transposed;
    p->empty_sum = args->alpha == 0 || ops_tensor_elements(x) == 0;
    p->w.filter = stride_of(w, p->transposed ? 1 : 0);
    p->w.channel = stride_of(w, p->transposed ? 0 : 1);
    p->w.group = stride_of(w, 0) * (w->shape[0] / p->groups);
    for (int axis = 0; axis < AXES; axis++) {
        int own = axis + x->rank - AXES, given = own - 2;
        p->axis[axis] = given < 0 ? (conv_axis){1, 1, 1, 1, 1, 0}
                                  : (conv_axis){x->shape[own],         args->y->shape[own],
                                                w->shape[own],         args->stride[given],
                                                args->dilation[given], args->pad_before[given]};
        p->w.axis[axis] = given < 0 ? 0 : stride_of(w, own);
    }
}

static int64_t filter_size(const ops_conv_args *args) {
    return ops_tensor_elements(args->w) / max64(args->y->shape[1], 1);
}

static ops_status analyze(const void *untyped, void *problem) {
    const ops_conv_args *args = untyped;
    conv_problem *p = problem;
    const ops_tensor *y = args->y;
    int64_t shape[OPS_MAX_RANK];
    TRY(output_shape(args, shape));
    TRY(check_shape("y", y, args->x->rank, shape));
    TRY(analyze_product(&conv_op, args, &EPILOGUE_ARGS(args), &p->epilogue));
    TRY(check_depth(&p->epilogue, "the size of a filter", filter_size(args)));
    TRY(check_single_element("x_scale", args->x_scale));
    TRY(check_single_element("x_zero_point", args->x_zero_point));
    TRY(find_strides("x", args->x, args->x, &p->x));
    TRY(find_strides("y", y, y, &p->y));
    if (args->residual)
        TRY(find_strides("residual", args->residual, y, &p->residual));
    TRY(find_channel_stride("scale", args->scale, shape[1], &p->scale_stride));
    TRY(find_channel_stride("bias", args->bias, shape[1], &p->bias_stride));
    TRY(find_channel_stride("w_zero_point", args->w_zero_point, shape[1], &p->w_zero_stride));
    describe_geometry(args, p);
    return OPS_OK;
}

static void defaults(void *args) {
    *(ops_conv_args *)args = ops_conv_defaults();
}

static uint64_t weight_arrangement(const void *untyped) {
    const ops_conv_args *args = untyped;
    return (uint64_t)args->groups << 1 | (args->transposed != 0);
}

static void refine_operand(const void *args, int operand, ops_operand *described) {
    if (operand == PRODUCT_Y && ((const ops_conv_args *)args)->beta != 0)
        described->role = OPS_ROLE_UPDATED;
    give_typical_range(&conv_op, args, filter_size(args), operand, described);
}

static ops_status pick_solvers(const void *problem, ops_device where, const solver_list **list) {
    static const form_solvers lists[FORMS] = {
        [FORM_INT8] = {.cpu = &conv_int8_cpu_solvers, .cuda = IF_CUDA(&conv_cuda_int8_solvers)},
    };
    return pick_form_solvers(lists, &((const conv_problem *)problem)->epilogue, where, list);
}

static double flops(const void *untyped) {
    const ops_conv_args *args = untyped;
    const ops_tensor *slid_over = args->transposed ? args->x : args->y;
    return 2 * (double)ops_tensor_elements(args->w) * (double)ops_tensor_elements(slid_over) /
           (double)max64(slid_over->shape[1], 1);
}

const op_def conv_op = {
    .name = "conv",
    .kind = OPS_KIND_CONV,
    .args_bytes = sizeof(ops_conv_args),
    .defaults = defaults,
    .operands = operands,
    .operand_count = COUNT_OF(operands),
    .weights = PRODUCT_W,
    .packed_offset = offsetof(ops_conv_args, packed),
    .weight_arrangement = weight_arrangement,
    .analyze = analyze,
    .problem_bytes = sizeof(conv_problem),
    .refine_operand = refine_operand,
    .flops = flops,
    .cpu = &conv_cpu_solvers,
    .cuda = IF_CUDA(&conv_cuda_solvers),
    .pick_solvers = pick_solvers,
    .reference = &conv_reference,
    .syntax = &conv_syntax,
};

ops_status ops_conv(ops_context *context, const ops_conv_args *args) {
    return run_operator(context, &conv_op, args);
}

static ops_status describe_output(const ops_conv_args *args, ops_tensor *y) {
    REQUIRE(y);
    if (!args->x || !args->w)
        return INVALID("%s is required", args->x ? "w" : "x");
    TRY(check_tensor("x", args->x));
    TRY(check_tensor("w", args->w));
    int64_t shape[OPS_MAX_RANK];
    TRY(output_shape(args, shape));
    *y = is_channels_last(args->x)
             ? ops_tensor_channels_last(args->x->dtype, NULL, args->x->rank, shape)
             : ops_tensor_dense(args->x->dtype, NULL, args->x->rank, shape);
    return OPS_OK;
}

ops_status ops_conv_output(const ops_conv_args *args, ops_tensor *y) {
    call c;
    TRY(read_call_of(&conv_op, args, &c));
    return blame("conv", describe_output((const void *)&c.args, y));
}
