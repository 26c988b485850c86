/* The weight and bias gradients' public entry and description. */
#include "conv/backward/backward.h"
#include "core/gradients.h"
#include "core/run.h"

typedef ops_conv_backward_weights_args weights_args;

static const operand_def operands[WEIGHTS_OPERANDS] = {
    OPERAND(weights_args, dy, OPS_ROLE_INPUT),
    OPERAND(weights_args, x, OPS_ROLE_INPUT, .optional = true),
    OPERAND(weights_args, dw, OPS_ROLE_OUTPUT, .optional = true),
    OPERAND(weights_args, dbias, OPS_ROLE_OUTPUT, .optional = true),
};

ops_conv_args forward_of_weights(const weights_args *args) {
    ops_conv_args conv = ops_conv_defaults();
    conv.x = args->x, conv.w = args->dw, conv.y = args->dy;
    COPY_GEOMETRY(&conv, args);
    return conv;
}

static ops_status check(const weights_args *args) {
    const ops_tensor *dy = args->dy;
    ops_conv_args conv = forward_of_weights(args);
    TRY(check_flag("accumulate", args->accumulate));
    TRY(check_float("dy", dy));
    TRY(check_float("dbias", args->dbias));
    if (!args->dw && !args->dbias)
        return INVALID("dw or dbias is required");
    if (!args->dw != !args->x)
        return INVALID("x is %s", args->dw ? "required for dw" : "given, but dw is not");
    if (dy->rank < 3 || dy->rank > 2 + OPS_MAX_SPATIAL)
        return INVALID("dy's shape (%s) must be N, K and one to three spatial sizes",
                       SHAPE_TEXT(dy));
    if (args->dw)
        TRY(check_forward(&conv, "x", "dw"));
    return args->dbias ? check_shape("dbias", args->dbias, 1, &dy->shape[1]) : OPS_OK;
}

static gradient_factor plain_factor(const weights_args *args, int operand, int64_t groups) {
    const ops_tensor *t = operand == WEIGHTS_DY ? args->dy : args->x;
    gradient_factor f = {
        operand, t->shape[1] / groups, {stride_of(t, 0), t->shape[1] == 1 ? 1 : t->strides[1]}};
    for (int axis = 0; axis < AXES; axis++) {
        int own = axis + t->rank - AXES;
        int64_t size = own < 2 ? 1 : t->shape[own];
        f.axis[axis] = (conv_axis){size, size, 1, 1, 1, 0};
        f.strides.axis[axis] = own < 2 ? 0 : stride_of(t, own);
    }
    return f;
}

static int64_t count_pixels(const ops_tensor *t) {
    return ops_tensor_elements(t) / max64(t->shape[1], 1);
}

/* Whether a factor's pixels are evenly spaced across the end of each row into the next `axis`. */
static bool rows_join(const gradient_factor *f, int axis) {
    const conv_axis *row = &f->axis[WIDTH];
    return is_pointwise(row) && is_pointwise(&f->axis[axis]) &&
           (f->axis[axis].in == 1 || row->in == 1 ||
            f->strides.axis[axis] == row->in * f->strides.axis[WIDTH]);
}

static void join_rows(gradient_factor *f, int axis) {
    if (f->axis[WIDTH].in == 1)
        f->strides.axis[WIDTH] = f->strides.axis[axis];
    f->axis[WIDTH].in = f->axis[WIDTH].out *= f->axis[axis].out;
    f->axis[axis].in = f->axis[axis].out = 1, f->strides.axis[axis] = 0;
}

/* Solvers work along rows, so a filter of one tap takes a whole image as one where it can. */
static void lengthen_rows(weights_problem *p) {
    for (int axis = HEIGHT; axis >= DEPTH && p->dy_pixels && rows_join(&p->dy, axis); axis--)
        join_rows(&p->dy, axis);
    for (int axis = HEIGHT;
         axis >= DEPTH && p->pixels && rows_join(&p->plain, axis) && rows_join(&p->windowed, axis);
         axis--)
        join_rows(&p->plain, axis), join_rows(&p->windowed, axis);
}

static void describe_product(const weights_args *args, weights_problem *p) {
    const ops_tensor *dw = args->dw;
    p->groups = args->groups;
    p->plain = plain_factor(args, args->transposed ? WEIGHTS_X : WEIGHTS_DY, p->groups);
    p->windowed = plain_factor(args, args->transposed ? WEIGHTS_DY : WEIGHTS_X, p->groups);
    p->pixels =
        ops_tensor_elements(args->x) ? count_pixels(args->transposed ? args->x : args->dy) : 0;
    p->dw = (filter_strides){stride_of(dw, 0) * p->plain.channels, stride_of(dw, 0),
                             dw->shape[1] == 1 ? 1 : dw->strides[1]};
    p->dw_elements = ops_tensor_elements(dw);
    p->taps = 1;
    for (int own = 2; own < dw->rank; own++) {
        int axis = own + AXES - dw->rank, given = own - 2;
        conv_axis *a = &p->windowed.axis[axis];
        *a = (conv_axis){a->in,
                         p->plain.axis[axis].out,
                         dw->shape[own],
                         args->stride[given],
                         args->dilation[given],
                         args->pad_before[given]};
        p->dw.axis[axis] = stride_of(dw, own);
        p->taps *= p->dw_elements ? a->taps : 1;
    }
}

static ops_status analyze(const void *untyped, void *problem) {
    const weights_args *args = untyped;
    weights_problem *p = problem;
    TRY(check(args));
    for (int i = 0; i < WEIGHTS_OPERANDS; i++) {
        const ops_tensor *t = *operand_slot(&conv_backward_weights_op, args, i);
        if (t)
            p->dtype[i] = t->dtype;
    }
    p->batch = args->dy->shape[0];
    p->accumulate = args->accumulate;
    p->dy = plain_factor(args, WEIGHTS_DY, 1);
    p->dy_pixels = count_pixels(args->dy);
    if (args->dbias)
        p->dbias_stride = stride_of(args->dbias, 0);
    if (args->dw)
        describe_product(args, p);
    lengthen_rows(p);
    return OPS_OK;
}

static void defaults(void *args) {
    *(weights_args *)args = ops_conv_backward_weights_defaults();
}

static void refine_operand(const void *args, int operand, ops_operand *described) {
    (void)operand;
    refine_gradient(((const weights_args *)args)->accumulate, described);
}

static double flops(const void *args) {
    ops_conv_args conv = forward_of_weights(args);
    return conv.w ? conv_op.flops(&conv) : 0;
}

const op_def conv_backward_weights_op = {
    .name = "conv",
    .direction = "bwd_weights",
    .kind = OPS_KIND_CONV_BACKWARD_WEIGHTS,
    .args_bytes = sizeof(weights_args),
    .defaults = defaults,
    .operands = operands,
    .operand_count = WEIGHTS_OPERANDS,
    .analyze = analyze,
    .problem_bytes = sizeof(weights_problem),
    .refine_operand = refine_operand,
    .flops = flops,
    .cpu = &conv_weights_cpu_solvers,
    .cuda = IF_CUDA(&conv_weights_cuda_solvers),
    .reference = &conv_backward_weights_reference,
    .syntax = &conv_backward_weights_syntax,
};

ops_status ops_conv_backward_weights(ops_context *context, const weights_args *args) {
    return run_operator(context, &conv_backward_weights_op, args);
}
