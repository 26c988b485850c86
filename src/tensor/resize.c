/* The public entries and descriptions of resize and preprocess. */
#include "tensor/resize.h"

#include "core/arguments.h"
#include "core/run.h"

static ops_status check_args(const ops_resize_args *args) {
    const ops_tensor *x = args->x, *y = args->y;
    if (x->rank < 3 || x->rank > 2 + RESIZE_AXES)
        return INVALID("x (%s) must have a batch, channels and one to three spatial axes",
                       SHAPE_TEXT(x));
    if (y->rank != x->rank || y->shape[0] != x->shape[0] || y->shape[1] != x->shape[1])
        return INVALID("y (%s) must have the rank, batch and channels of x (%s)", SHAPE_TEXT(y),
                       SHAPE_TEXT(x));
    if (ops_tensor_elements(x) == 0 && ops_tensor_elements(y) > 0)
        return INVALID("x (%s) must not be empty unless y (%s) is", SHAPE_TEXT(x), SHAPE_TEXT(y));
    for (int i = 0; i < RESIZE_AXES; i++)
        if (!isfinite(args->scale[i]) || args->scale[i] < 0)
            return INVALID("scale[%d] (%g) must be positive and finite, or 0", i, args->scale[i]);
    TRY(check_choice("mode", args->mode, OPS_RESIZE_LINEAR));
    TRY(check_choice("coordinates", args->coordinates, OPS_COORDINATES_HALF_PIXEL_SYMMETRIC));
    return check_choice("rounding", args->rounding, OPS_ROUNDING_HALF_UP);
}

static void map_axis(resize_axis *a, ops_coordinates coordinates, float scale) {
    double in = (double)a->in, out = (double)a->out;
    double over = scale ? scale : out, under = scale ? 1 : in; /* the scale, as a fraction */
    a->step = 2 * under, a->start = under - over, a->divisor = 2 * over;
    bool corners = coordinates == OPS_COORDINATES_ALIGN_CORNERS;
    if (coordinates == OPS_COORDINATES_ASYMMETRIC)
        a->start = 0;
    if (coordinates == OPS_COORDINATES_HALF_PIXEL_SYMMETRIC)
        a->start += in * over - out * under;
    if (corners)
        a->step = in - 1, a->start = 0, a->divisor = (scale ? scale * in : out) - 1;
    if (a->divisor <= 0 ||
        (a->out == 1 && (corners || coordinates == OPS_COORDINATES_PYTORCH_HALF_PIXEL)))
        a->step = a->start = 0, a->divisor = 1;
}

static ops_status analyze_resize(const void *untyped, void *problem) {
    const ops_resize_args *args = untyped;
    const ops_tensor *x = args->x, *y = args->y, *tensors[] = {x, y};
    resize_problem *p = problem;
    TRY(check_args(args));
    p->batch = x->shape[0], p->channels = x->shape[1];
    p->mode = args->mode, p->rounding = args->rounding;
    for (int t = 0; t < RESIZE_OPERANDS; t++) {
        p->batch_stride[t] = stride_of(tensors[t], 0);
        p->channel_stride[t] = p->channels > 1 ? tensors[t]->strides[1] : 1;
        p->dtype[t] = tensors[t]->dtype;
    }
    ops_coordinates usual =
        p->mode == OPS_RESIZE_LINEAR ? OPS_COORDINATES_HALF_PIXEL : OPS_COORDINATES_ASYMMETRIC;
    for (int i = 0; i < RESIZE_AXES; i++) {
        int own = i + x->rank - RESIZE_AXES;
        p->axis[i] = (resize_axis){1, 1, .divisor = 1};
        if (own < 2)
            continue;
        p->axis[i] =
            (resize_axis){x->shape[own], y->shape[own], {stride_of(x, own), stride_of(y, own)}};
        map_axis(&p->axis[i], args->coordinates ? args->coordinates : usual, args->scale[own - 2]);
    }
    return OPS_OK;
}

static ops_status check_pixel_type(const char *name, const ops_tensor *t) {
    if (t->dtype == OPS_U8 || t->dtype == OPS_S8 || check_fits_f32(name, t) == OPS_OK)
        return OPS_OK;
    return UNSUPPORTED("the type of %s (%s) must be f32, f16, bf16, u8 or s8", name,
                       dtype_names[t->dtype]);
}

ops_status check_resize_types(const void *untyped) {
    const ops_resize_args *args = untyped;
    TRY(check_pixel_type("x", args->x));
    return check_pixel_type("y", args->y);
}

static void refine_pixels(const void *args, int operand, ops_operand *described) {
    (void)args;
    const dtype_facts *type = &dtypes[described->tensor->dtype];
    if (operand == RESIZE_X && type->bytes == 1)
        described->low = type->lowest, described->high = type->highest;
}

static const operand_def resize_operands[RESIZE_OPERANDS] = {
    OPERAND(ops_resize_args, x, OPS_ROLE_INPUT),
    OPERAND(ops_resize_args, y, OPS_ROLE_OUTPUT),
};

static void resize_defaults(void *args) {
    *(ops_resize_args *)args = ops_resize_defaults();
}

const op_def resize_op = {
    .name = "resize",
    .kind = OPS_KIND_RESIZE,
    .args_bytes = sizeof(ops_resize_args),
    .defaults = resize_defaults,
    .operands = resize_operands,
    .operand_count = RESIZE_OPERANDS,
    .analyze = analyze_resize,
    .problem_bytes = sizeof(resize_problem),
    .refine_operand = refine_pixels,
    .cpu = &resize_cpu_solvers,
    .cuda = IF_CUDA(&resize_cuda_solvers),
    .reference = &resize_reference,
    .syntax = &resize_syntax,
};

ops_status ops_resize(ops_context *context, const ops_resize_args *args) {
    return run_operator(context, &resize_op, args);
}

static ops_status analyze_preprocess(const void *untyped, void *problem) {
    const ops_preprocess_args *args = untyped;
    resize_problem *p = problem;
    if (args->x->rank != 4 || args->x->shape[1] > OPS_MAX_IMAGE_CHANNELS)
        return INVALID("x (%s) must be (n, c, h, w) with at most %d channels", SHAPE_TEXT(args->x),
                       OPS_MAX_IMAGE_CHANNELS);
    if (args->x->dtype != OPS_U8)
        return UNSUPPORTED("the type of x (%s) must be u8", dtype_names[args->x->dtype]);
    TRY(check_float("y", args->y));
    TRY(check_reserved(args->reserved));
    p->normalizes = true;
    for (int c = 0; c < args->x->shape[1]; c++) {
        p->gain[c] = (float)(1 / ((double)UINT8_MAX * args->deviation[c]));
        p->shift[c] = -args->mean[c] / args->deviation[c];
        if (!isnormal(p->gain[c]) || !isfinite(p->shift[c]))
            return INVALID("mean[%d] (%g) must be finite, and deviation[%d] (%g) finite and not 0",
                           c, args->mean[c], c, args->deviation[c]);
    }
    return analyze_resize(&(ops_resize_args){.x = args->x,
                                             .y = args->y,
                                             .mode = args->mode,
                                             .coordinates = args->coordinates,
                                             .rounding = args->rounding},
                          p);
}

ops_status check_preprocess_types(const void *args) {
    return check_fits_f32("y", ((const ops_preprocess_args *)args)->y);
}

static const operand_def preprocess_operands[RESIZE_OPERANDS] = {
    OPERAND(ops_preprocess_args, x, OPS_ROLE_INPUT),
    OPERAND(ops_preprocess_args, y, OPS_ROLE_OUTPUT),
};

static void preprocess_defaults(void *args) {
    *(ops_preprocess_args *)args = ops_preprocess_defaults();
}

const op_def preprocess_op = {
    .name = "preprocess",
    .kind = OPS_KIND_PREPROCESS,
    .args_bytes = sizeof(ops_preprocess_args),
    .defaults = preprocess_defaults,
    .operands = preprocess_operands,
    .operand_count = RESIZE_OPERANDS,
    .analyze = analyze_preprocess,
    .problem_bytes = sizeof(resize_problem),
    .refine_operand = refine_pixels,
    .cpu = &preprocess_cpu_solvers,
    .cuda = IF_CUDA(&preprocess_cuda_solvers),
    .reference = &preprocess_reference,
    .syntax = &preprocess_syntax,
};

ops_status ops_preprocess(ops_context *context, const ops_preprocess_args *args) {
    return run_operator(context, &preprocess_op, args);
}
