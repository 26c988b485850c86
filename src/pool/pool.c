/* Pooling's public entry and description. */
#include "pool/pool.h"

#include "core/arguments.h"
#include "core/context.h"
#include "core/float_types.h"
#include "core/run.h"

#include <inttypes.h>

extern const op_def pool_op;

/* So many differences of two bytes have a sum that fits 32 bits. */
enum { MOST_BYTE_TAPS = 1 << 23 };

static const operand_def operands[POOL_OPERANDS] = {
    OPERAND(ops_pool_args, x, OPS_ROLE_INPUT),
    OPERAND(ops_pool_args, y, OPS_ROLE_OUTPUT),
    OPERAND(ops_pool_args, indices, OPS_ROLE_OUTPUT, .optional = true),
    OPERAND(ops_pool_args, zero_point, OPS_ROLE_INPUT, .optional = true),
};

static pool_axis sliding_axis(const ops_pool_args *args, int axis, int64_t in, int64_t out) {
    return (pool_axis){.in = in,
                       .out = out,
                       .taps = args->kernel[axis],
                       .stride = args->stride[axis],
                       .dilation = args->dilation[axis],
                       .pad_before = args->pad_before[axis],
                       .pad_after = args->pad_after[axis]};
}

static pool_axis adaptive_axis(int64_t in, int64_t out) {
    bool uneven = in % out != 0;
    return (pool_axis){.in = in,
                       .out = out,
                       .taps = ceil_div(in, out) + uneven,
                       .stride = max64(in / out, 1),
                       .dilation = 1,
                       .adaptive = uneven};
}

/* Between the first window and the last, one can be empty only by stepping over the whole input.
 * Its taps are then at one of dilation - in bad phases, which shows within in + 1 windows. */
static ops_status check_windows(const pool_axis *a, int axis) {
    int64_t suspects = a->dilation > a->in ? min64(a->out - 1, a->in + 1) : 1;
    for (int64_t i = 0; i <= suspects; i++) {
        int64_t out = i < suspects ? i : a->out - 1;
        if (window_of(a, out).count < 1)
            return INVALID("window %" PRId64 " along spatial axis %d holds only padding: kernel "
                           "(%" PRId64 "), dilation (%" PRId64 ") and the pads (%" PRId64
                           ", %" PRId64 ") must leave each an element",
                           out, axis, a->taps, a->dilation, a->pad_before, a->pad_after);
    }
    return OPS_OK;
}

ops_status pool_output_size(const ops_pool_args *args, int axis, int64_t in, int64_t *out) {
    TRY(check_axis_value("in", axis, in, 1, MAX_POOL_AXIS));
    TRY(check_axis_value("kernel", axis, args->kernel[axis], 1, MAX_POOL_AXIS));
    TRY(check_axis_value("stride", axis, args->stride[axis], 1, MAX_POOL_AXIS));
    TRY(check_axis_value("dilation", axis, args->dilation[axis], 1, MAX_POOL_AXIS));
    TRY(check_axis_value("pad_before", axis, args->pad_before[axis], 0, MAX_POOL_AXIS - in));
    TRY(check_axis_value("pad_after", axis, args->pad_after[axis], 0,
                         MAX_POOL_AXIS - in - args->pad_before[axis]));
    pool_axis a = sliding_axis(args, axis, in, 0);
    int64_t span = (a.taps - 1) * a.dilation + 1, padded = in + a.pad_before + a.pad_after;
    a.out = (args->ceil_mode ? ceil_div : floor_div)(padded - span, a.stride) + 1;
    if (a.out < 1)
        return INVALID("the kernel (%" PRId64 " with its dilation) must not be larger than the "
                       "padded input (%" PRId64 ") along spatial axis %d",
                       span, padded, axis);
    if (args->ceil_mode && a.out > 1 && (a.out - 1) * a.stride >= in + a.pad_before)
        a.out--;
    *out = a.out;
    return check_windows(&a, axis);
}

/* With `adaptive`, the spatial sizes are those of `given`, or 1 without it. */
static ops_status output_shape(const ops_pool_args *args, const char *x_name,
                               const ops_tensor *given, int64_t *shape) {
    const ops_tensor *x = args->x;
    if (x->rank < 3 || x->rank > 2 + OPS_MAX_SPATIAL)
        return INVALID("%s's shape (%s) must be N, C and one to three spatial sizes", x_name,
                       SHAPE_TEXT(x));
    TRY(check_flag("adaptive", args->adaptive));
    TRY(check_flag("ceil_mode", args->ceil_mode));
    shape[0] = x->shape[0], shape[1] = x->shape[1];
    for (int axis = 2; axis < x->rank; axis++) {
        if (!args->adaptive) {
            TRY(pool_output_size(args, axis - 2, x->shape[axis], &shape[axis]));
            continue;
        }
        shape[axis] = given && axis < given->rank ? given->shape[axis] : 1;
        TRY(check_axis_value("in", axis - 2, x->shape[axis], 1, MAX_POOL_AXIS));
        TRY(check_axis_value("out", axis - 2, shape[axis], 1, MAX_POOL_AXIS));
    }
    return OPS_OK;
}

image_strides pool_strides_of(const ops_tensor *t) {
    image_strides found = {stride_of(t, 0), t->shape[1] == 1 ? 1 : t->strides[1], {0}};
    for (int axis = 2; axis < t->rank; axis++)
        found.axis[axis + AXES - t->rank] = stride_of(t, axis);
    return found;
}

int64_t number_positions(pool_problem *p, ops_pool_indexing indexing) {
    int64_t count = 1;
    for (int i = 0; i < AXES; i++) {
        int axis = indexing == OPS_INDEX_COLUMN_MAJOR ? i : AXES - 1 - i;
        p->numbering.axis[axis] = count;
        count *= p->axis[axis].in;
    }
    if (indexing != OPS_INDEX_PLANE) {
        p->numbering.channel = count;
        p->numbering.image = count * p->channels;
        count *= p->channels * p->batch;
    }
    return count;
}

static ops_status analyze_indices(const ops_pool_args *args, pool_problem *p) {
    const ops_tensor *indices = args->indices;
    if (args->mode != OPS_POOL_MAX)
        return INVALID("indices must be null, since an average has none");
    if (indices->dtype != OPS_S64 && indices->dtype != OPS_S32)
        return UNSUPPORTED("the type of indices (%s) must be s64 or s32",
                           dtype_names[indices->dtype]);
    TRY(check_shape("indices", indices, args->y->rank, args->y->shape));
    int64_t count = number_positions(p, args->indexing);
    if (indices->dtype == OPS_S32 && count - 1 > INT32_MAX)
        return INVALID("the type of indices (s32) must be s64 to count %" PRId64 " elements",
                       count);
    p->index_dtype = indices->dtype;
    p->indices = pool_strides_of(indices);
    return OPS_OK;
}

static ops_status check_options(const ops_pool_args *args) {
    if ((unsigned)args->mode > OPS_POOL_AVERAGE)
        return INVALID("mode (%d) is not an ops_pool_mode", (int)args->mode);
    if ((unsigned)args->indexing > OPS_INDEX_COLUMN_MAJOR)
        return INVALID("indexing (%d) is not an ops_pool_indexing", (int)args->indexing);
    return check_flag("count_pad", args->count_pad);
}

ops_status analyze_windows(const ops_pool_args *args, const char *x_name, const char *y_name,
                           pool_problem *p) {
    const ops_tensor *x = args->x, *y = args->y;
    int64_t shape[OPS_MAX_RANK];
    TRY(check_options(args));
    TRY(output_shape(args, x_name, y, shape));
    TRY(check_shape(y_name, y, x->rank, shape));
    p->dtype = x->dtype, p->mode = args->mode;
    p->count_pad = args->count_pad, p->divisor = args->divisor;
    p->batch = x->shape[0], p->channels = x->shape[1];
    p->x = pool_strides_of(x), p->y = pool_strides_of(y);
    for (int axis = 0; axis < AXES; axis++) {
        int own = axis + x->rank - AXES;
        p->axis[axis] = own < 2          ? adaptive_axis(1, 1)
                        : args->adaptive ? adaptive_axis(x->shape[own], shape[own])
                                         : sliding_axis(args, own - 2, x->shape[own], shape[own]);
    }
    return args->indices ? analyze_indices(args, p) : OPS_OK;
}

static ops_status check_bytes(const ops_pool_args *args, const pool_problem *p) {
    const ops_tensor *zero_point = args->zero_point;
    const char *type = dtype_names[p->dtype];
    if (args->y->dtype != p->dtype)
        return UNSUPPORTED("the type of y (%s) must be that of x (%s)", dtype_names[args->y->dtype],
                           type);
    if (zero_point && zero_point->dtype != p->dtype)
        return UNSUPPORTED("the type of zero_point (%s) must be that of x (%s)",
                           dtype_names[zero_point->dtype], type);
    if (zero_point && ops_tensor_elements(zero_point) != 1)
        return INVALID("zero_point's shape (%s) must hold one element", SHAPE_TEXT(zero_point));
    double taps = 1;
    for (int axis = 0; axis < AXES; axis++)
        taps *= (double)min64(p->axis[axis].taps, p->axis[axis].in);
    if (p->mode == OPS_POOL_AVERAGE && taps > MOST_BYTE_TAPS)
        return UNSUPPORTED(
            "a window (%.0f elements) of %s must have at most %d, or its sum could overflow", taps,
            type, MOST_BYTE_TAPS);
    return OPS_OK;
}

static ops_status analyze(const void *untyped, void *problem) {
    const ops_pool_args *args = untyped;
    ops_dtype dtype = args->x->dtype;
    TRY(analyze_windows(args, "x", "y", problem));
    if (is_byte_type(dtype))
        return check_bytes(args, problem);
    if (!is_float(dtype))
        return UNSUPPORTED("the type of x (%s) must be f32, f16, bf16, u8 or s8",
                           dtype_names[dtype]);
    if (args->zero_point)
        return INVALID("zero_point must be null, since the type of x (%s) is not u8 or s8",
                       dtype_names[dtype]);
    return check_float("y", args->y);
}

ops_status check_pool_types(const void *args) {
    return is_byte_type(((const ops_pool_args *)args)->x->dtype) ? OPS_OK
                                                                 : check_one_float_type(args);
}

static void refine_operand(const void *args, int operand, ops_operand *described) {
    (void)args, (void)operand;
    ops_dtype dtype = described->tensor->dtype;
    if (is_byte_type(dtype))
        described->low = dtypes[dtype].lowest, described->high = dtypes[dtype].highest;
}

static void defaults(void *args) {
    *(ops_pool_args *)args = ops_pool_defaults();
}

const op_def pool_op = {
    .name = "pool",
    .kind = OPS_KIND_POOL,
    .args_bytes = sizeof(ops_pool_args),
    .defaults = defaults,
    .operands = operands,
    .operand_count = POOL_OPERANDS,
    .analyze = analyze,
    .problem_bytes = sizeof(pool_problem),
    .refine_operand = refine_operand,
    .cpu = &pool_cpu_solvers,
    .reference = &pool_reference,
    .syntax = &pool_syntax,
    .cuda = IF_CUDA(&pool_cuda_solvers),
};

ops_status ops_pool(ops_context *context, const ops_pool_args *args) {
    return run_operator(context, &pool_op, args);
}

static ops_status describe_output(const ops_pool_args *args, ops_tensor *y) {
    const ops_tensor *x = args->x;
    REQUIRE(x);
    REQUIRE(y);
    TRY(check_tensor("x", x));
    int64_t shape[OPS_MAX_RANK];
    TRY(output_shape(args, "x", NULL, shape));
    *y = (is_channels_last(x) ? ops_tensor_channels_last : ops_tensor_dense)(x->dtype, NULL,
                                                                             x->rank, shape);
    return OPS_OK;
}

ops_status ops_pool_output(const ops_pool_args *args, ops_tensor *y) {
    call c;
    TRY(read_call_of(&pool_op, args, &c));
    return blame("pool", describe_output((const void *)&c.args, y));
}
