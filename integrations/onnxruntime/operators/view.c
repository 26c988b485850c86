/* Operators that move nothing: their outputs are views of their inputs, or known while planning. */
#include "operators/operators.h"

static void lower_identity(planner *p, const node *n) {
    (void)n;
    set_output(p, 0, input(p, 0));
}

static void lower_reshape(planner *p, const node *n) {
    tensor x = input(p, 0);
    ints sizes = early_ints(p, 1, NULL);
    tensor y = with_rank(shaped(x.dtype, 0, NULL), sizes.count);
    int inferred = -1;
    for (int axis = 0; axis < y.rank; axis++) {
        if (sizes.at[axis] == -1 && inferred < 0)
            inferred = axis;
        else if (sizes.at[axis] == 0 && !int_attribute(n, "allowzero", 0))
            y.shape[axis] = x.shape[axis_of(axis, x.rank)];
        else
            y.shape[axis] = sizes.at[axis];
    }
    if (inferred >= 0)
        y.shape[inferred] = elements(x) / max64(elements(y), 1);
    set_output(p, 0, reshaped(p, x, y));
}

static void lower_flatten(planner *p, const node *n) {
    tensor x = input(p, 0);
    int64_t given = int_attribute(n, "axis", 1);
    int axis = given == x.rank ? x.rank : axis_of(given, x.rank);
    set_output(p, 0, reshaped(p, x, SHAPED(x.dtype, extent(x, 0, axis), extent(x, axis, x.rank))));
}

static void lower_squeeze(planner *p, const node *n) {
    (void)n;
    tensor x = input(p, 0);
    unsigned axes = axis_set(early_ints(p, 1, "axes"), x.rank);
    for (int axis = x.rank - 1; axis >= 0; axis--)
        if (axes ? axes >> axis & 1 : x.shape[axis] == 1) {
            REQUIRE(x.shape[axis] == 1, "axis %d has size %" PRId64 ", but must have size 1", axis,
                    x.shape[axis]);
            x = without_axis(x, axis);
        }
    set_output(p, 0, x);
}

static void lower_unsqueeze(planner *p, const node *n) {
    (void)n;
    tensor x = input(p, 0);
    ints list = early_ints(p, 1, "axes");
    unsigned axes = axis_set(list, x.rank + list.count);
    REQUIRE(__builtin_popcount(axes) == list.count, "no axis may be named twice");
    for (int axis = 0; axes >> axis; axis++)
        if (axes >> axis & 1)
            x = with_axis(x, axis);
    set_output(p, 0, x);
}

static void lower_transpose(planner *p, const node *n) {
    tensor x = input(p, 0);
    ints given = ints_attribute(n, "perm");
    REQUIRE(!given.count ||
                (given.count == x.rank && axis_set(given, x.rank) == (1U << x.rank) - 1),
            "perm must name each of the %d axes once", x.rank);
    int64_t order[OPS_MAX_RANK];
    for (int axis = 0; axis < x.rank; axis++)
        order[axis] = axis_of(given.count ? given.at[axis] : -1 - axis, x.rank);
    set_output(p, 0, permuted(x, order));
}

static void lower_expand(planner *p, const node *n) {
    (void)n;
    tensor x = input(p, 0);
    ints sizes = early_ints(p, 1, NULL);
    set_output(p, 0, broadcast(x, common_shape(p, x, shaped(x.dtype, sizes.count, sizes.at))));
}

/* x[start:end:step] along an axis, by Python's rules. */
static tensor slice_axis(tensor x, int axis, int64_t start, int64_t end, int64_t stride) {
    int64_t size = x.shape[axis], back = stride < 0;
    REQUIRE(stride != 0, "a step must not be 0");
    if (size == 0)
        return x;
    start = clamp64(start < 0 ? start + size : start, 0, size - back);
    end = clamp64(end < 0 ? end + size : end, -back, size - back);
    stride = clamp64(stride, -size, size);
    int64_t count = back ? ceil_div(start - end, -stride) : ceil_div(end - start, stride);
    return stepped(x, axis, start, max64(count, 0), stride);
}

static void lower_slice(planner *p, const node *n) {
    (void)n;
    tensor x = input(p, 0);
    ints starts = early_ints(p, 1, "starts"), ends = early_ints(p, 2, "ends");
    ints axes = early_ints(p, 3, "axes"), steps = early_ints(p, 4, NULL);
    REQUIRE(ends.count == starts.count && (!axes.count || axes.count == starts.count) &&
                (!steps.count || steps.count == starts.count),
            "ends, axes and steps must have as many entries as starts (%d)", starts.count);
    for (int i = 0; i < starts.count; i++)
        x = slice_axis(x, axis_of(axes.count ? axes.at[i] : i, x.rank), starts.at[i], ends.at[i],
                       steps.count ? steps.at[i] : 1);
    set_output(p, 0, x);
}

static void lower_split(planner *p, const node *n) {
    tensor x = input(p, 0);
    int axis = axis_of(int_attribute(n, "axis", 0), x.rank);
    ints sizes = early_ints(p, 1, "split");
    int64_t total = x.shape[axis], left = total;
    REQUIRE(!sizes.count || sizes.count == n->output_count,
            "split has %d entries, but must have one for each of the %d outputs", sizes.count,
            n->output_count);
    for (int i = 0; i < n->output_count; i++) {
        int64_t size = sizes.count ? sizes.at[i] : min64(ceil_div(total, n->output_count), left);
        REQUIRE(size >= 0 && size <= left && (size == left || i < n->output_count - 1),
                "the parts must add up to the axis's size (%" PRId64 ")", total);
        set_output(p, i, sliced(x, axis, total - left, size));
        left -= size;
    }
}

static void lower_shape(planner *p, const node *n) {
    tensor x = input(p, 0), sizes = literal(p, SHAPED(OPS_S64, x.rank), x.shape);
    int64_t start = int_attribute(n, "start", 0), end = int_attribute(n, "end", x.rank);
    set_output(p, 0, slice_axis(sizes, 0, start, end, 1));
}

static void lower_size(planner *p, const node *n) {
    (void)n;
    set_output(p, 0, literal(p, shaped(OPS_S64, 0, NULL), &(int64_t){elements(input(p, 0))}));
}

static void lower_constant_of_shape(planner *p, const node *n) {
    const attribute *given = find_attribute(n, "value");
    tensor element = given ? literal(p, shaped(given->tensor->dtype, 0, NULL), given->tensor->data)
                           : scalar(p, 0);
    ints sizes = early_ints(p, 0, NULL);
    set_output(p, 0, broadcast(element, shaped(element.dtype, sizes.count, sizes.at)));
}

static bool has_one_value(const node *n) {
    const attribute *given = find_attribute(n, "value");
    return !given || (given->tensor && given->tensor->dtype && element_count(given->tensor) == 1);
}

static void lower_range(planner *p, const node *n) {
    (void)n;
    int64_t bounds[3]; /* start, limit and step */
    for (int i = 0; i < COUNT_OF(bounds); i++) {
        ints given = early_ints(p, i, NULL);
        REQUIRE(given.count == 1, "start, limit and delta must be scalars");
        bounds[i] = given.at[0];
    }
    int64_t length;
    REQUIRE(bounds[2] != 0, "delta must not be 0");
    REQUIRE(!__builtin_sub_overflow(bounds[1], bounds[0], &length), "the range is too long");
    int64_t count = (int64_t)fmax(ceil((double)length / (double)bounds[2]), 0);
    tensor y = SHAPED(OPS_S64, count);
    int64_t *numbers = NEW(plan_memory(p), int64_t, count);
    for (int64_t i = 0; i < count; i++)
        numbers[i] = bounds[0] + i * bounds[2];
    set_output(p, 0, copied(p, literal(p, y, numbers), SHAPED(input(p, 0).dtype, count)));
}

#define ALL_BUT_FIRST (~INPUT(0))

const operation views[] = {
    {"Identity", 1, ANY_TYPE, lower_identity, .is_glue = true},
    {"Reshape", 5, ANY_TYPE, lower_reshape, .early = INPUT(1), .is_glue = true},
    {"Flatten", 1, ANY_TYPE, lower_flatten, .is_glue = true},
    {"Squeeze", 1, ANY_TYPE, lower_squeeze, .early = INPUT(1), .is_glue = true},
    {"Unsqueeze", 1, ANY_TYPE, lower_unsqueeze, .early = INPUT(1), .is_glue = true},
    {"Transpose", 1, ANY_TYPE, lower_transpose, .is_glue = true},
    {"Expand", 8, ANY_TYPE, lower_expand, .early = INPUT(1), .is_glue = true},
    {"Slice", 1, ANY_TYPE, lower_slice, .early = ALL_BUT_FIRST, .is_glue = true},
    {"Split", 2, ANY_TYPE, lower_split, .early = INPUT(1), .is_glue = true},
    {"Shape", 1, ANY_TYPE, lower_shape, .is_glue = true},
    {"Size", 1, ANY_TYPE, lower_size, .is_glue = true},
    {"ConstantOfShape", 9, INDICES, lower_constant_of_shape, .early = INPUT(0),
     .accepts = has_one_value, .is_glue = true},
    {"Range", 11, INDICES, lower_range, .early = ~0U, .is_glue = true},
    {0},
};
