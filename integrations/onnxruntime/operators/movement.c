/* Operators that copy elements to new places. */
#include "operators/operators.h"

tensor joined(planner *p, const tensor *parts, int count, int axis) {
    tensor largest = parts[0], y = parts[0];
    int64_t total = 0;
    for (int i = 0; i < count; i++) {
        y.shape[axis] = parts[i].shape[axis];
        REQUIRE(same_shape(parts[i], y), "the shapes (%s and %s) may differ only along axis %d",
                shape_text(p, parts[0]), shape_text(p, parts[i]), axis);
        largest = elements(parts[i]) > elements(largest) ? parts[i] : largest;
        total += y.shape[axis];
    }
    if (largest.shape[axis] == total)
        return largest;
    y.shape[axis] = total;
    y = fresh(p, laid_out_like(y, largest));
    for (int64_t i = 0, first = 0; i < count; first += parts[i++].shape[axis])
        copy(p, parts[i], sliced(y, axis, first, parts[i].shape[axis]));
    return y;
}

static void lower_concat(planner *p, const node *n) {
    tensor *parts = NEW(plan_memory(p), tensor, n->input_count);
    for (int i = 0; i < n->input_count; i++)
        parts[i] = input(p, i);
    int axis = axis_of(int_attribute(n, "axis", 1), parts[0].rank);
    set_output(p, 0, joined(p, parts, n->input_count, axis));
}

static void lower_gather(planner *p, const node *n) {
    tensor x = input(p, 0), indices = input(p, 1);
    int axis = axis_of(int_attribute(n, "axis", 0), x.rank);
    if (n->inputs[1]->is_constant && indices.rank == 0) {
        int64_t index = early_ints(p, 1, NULL).at[0], size = x.shape[axis];
        if (index >= -size && index < size) {
            set_output(p, 0, without_axis(sliced(x, axis, (index + size) % size, 1), axis));
            return;
        }
    }
    tensor y = without_axis(x, axis);
    for (int i = 0; i < indices.rank; i++) {
        y = with_axis(y, axis + i);
        y.shape[axis + i] = indices.shape[i];
    }
    y = fresh(p, dense(y));
    check_indices(p, indices, -x.shape[axis], x.shape[axis]);
    ops_gather_args args = ops_gather_defaults();
    args.x = use(p, x), args.indices = use(p, indices), args.y = use(p, y);
    args.axis = axis;
    emit(p, &args);
    set_output(p, 0, y);
}

static void lower_tile(planner *p, const node *n) {
    (void)n;
    tensor x = input(p, 0);
    ints repeats = early_ints(p, 1, NULL);
    REQUIRE(repeats.count == x.rank, "repeats has %d entries, but must have %d", repeats.count,
            x.rank);
    for (int axis = 0; axis < x.rank; axis++) {
        tensor copies = with_axis(x, axis);
        copies.shape[axis] = repeats.at[axis], copies.strides[axis] = 0;
        x.shape[axis] = extent(copies, axis, axis + 2);
        x = reshaped(p, copies, x);
    }
    set_output(p, 0, x);
}

enum { CONSTANT, EDGE, REFLECT, WRAP };
static const char *const pad_modes[] = {"constant", "edge", "reflect", "wrap", NULL};

/* The element that is repeated at place i, outside an axis of `size`. */
static int64_t source_of(int mode, int64_t i, int64_t size) {
    if (mode == EDGE || size == 1)
        return clamp64(i, 0, size - 1);
    int64_t period = mode == WRAP ? size : 2 * (size - 1);
    i = (i % period + period) % period;
    return i < size ? i : period - i;
}

/* Fills an axis of y around the `size` elements from `first`. */
static void pad_axis(planner *p, int mode, tensor y, int axis, int64_t first, int64_t size) {
    tensor filler = input(p, 2);
    const int64_t ends[][2] = {{0, first}, {first + size, y.shape[axis]}};
    REQUIRE(mode == CONSTANT || size > 0 || y.shape[axis] == 0, "an empty axis has no edge");
    for (int side = 0; side < COUNT_OF(ends); side++) {
        tensor border = sliced(y, axis, ends[side][0], ends[side][1] - ends[side][0]);
        if (elements(border) == 0)
            continue;
        if (mode != CONSTANT)
            for (int64_t i = ends[side][0]; i < ends[side][1]; i++)
                copy(p, sliced(y, axis, first + source_of(mode, i - first, size), 1),
                     sliced(y, axis, i, 1));
        else if (filler.home)
            copy(p, reshaped(p, filler, shaped(y.dtype, 0, NULL)), border);
        else
            fill(p, border, 0);
    }
}

static void lower_pad(planner *p, const node *n) {
    tensor x = input(p, 0), y = x;
    ints pads = early_ints(p, 1, "pads"), axes = early_ints(p, 3, NULL);
    int count = n->inputs[3] ? axes.count : x.rank;
    int64_t before[OPS_MAX_RANK] = {0};
    REQUIRE(pads.count == 2 * count, "pads has %d entries, but must have %d", pads.count,
            2 * count);
    for (int i = 0; i < count; i++) {
        int axis = axis_of(axes.count ? axes.at[i] : i, x.rank);
        int64_t head = pads.at[i], tail = pads.at[count + i];
        int64_t kept = x.shape[axis] + min64(head, 0) + min64(tail, 0);
        REQUIRE(kept >= 0, "negative pads must not exceed the size (%" PRId64 ")", x.shape[axis]);
        x = sliced(x, axis, -min64(head, 0), kept);
        before[axis] = max64(head, 0);
        y.shape[axis] = before[axis] + kept + max64(tail, 0);
    }
    if (same_shape(x, y)) {
        set_output(p, 0, x);
        return;
    }
    y = fresh(p, laid_out_like(y, x));

    /* The finished part grows from x, one axis at a time. */
    tensor done[OPS_MAX_RANK + 1] = {y};
    for (int axis = 0; axis < x.rank; axis++)
        done[axis + 1] = sliced(done[axis], axis, before[axis], x.shape[axis]);
    copy(p, x, done[x.rank]);
    for (int axis = x.rank - 1; axis >= 0; axis--)
        pad_axis(p, choice_attribute(n, "mode", pad_modes), done[axis], axis, before[axis],
                 x.shape[axis]);
    set_output(p, 0, y);
}

static bool accepts_pad(const node *n) {
    return choice_attribute(n, "mode", pad_modes) >= 0 && float_attribute(n, "value", 0) == 0;
}

/* Both rearrangements copy between two views of shape (n, c, h, block, w, block). */
static void lower_blocks(planner *p, const node *n) {
    tensor x = input(p, 0);
    bool to_space = n->op->variant;
    int64_t side = int_attribute(n, "blocksize", 0), area = side * side;
    REQUIRE(x.rank == 4 && side > 0 && side <= INT32_MAX,
            "the input (%s) must have 4 axes, and blocksize be positive", shape_text(p, x));
    int64_t batch = x.shape[0], c = x.shape[1] / (to_space ? area : 1);
    int64_t h = x.shape[2] / (to_space ? 1 : side), w = x.shape[3] / (to_space ? 1 : side);
    tensor y = to_space ? SHAPED(x.dtype, batch, c, h * side, w * side)
                        : SHAPED(x.dtype, batch, c * area, h, w);
    y = fresh(p, laid_out_like(y, x));

    tensor space = reshaped(p, to_space ? y : x, SHAPED(x.dtype, batch, c, h, side, w, side));
    tensor depth = to_space ? x : y;
    if (equal(text_attribute(n, "mode", "DCR"), "CRD"))
        depth = PERMUTED(reshaped(p, depth, SHAPED(x.dtype, batch, c, side, side, h, w)), 0, 1, 4,
                         2, 5, 3);
    else
        depth = PERMUTED(reshaped(p, depth, SHAPED(x.dtype, batch, side, side, c, h, w)), 0, 3, 4,
                         1, 5, 2);
    copy(p, to_space ? depth : space, to_space ? space : depth);
    set_output(p, 0, y);
}

const operation movements[] = {
    {"Concat", 4, ANY_TYPE, lower_concat, .is_glue = true},
    {"Gather", 1, ANY_TYPE, lower_gather, .is_glue = true},
    {"Tile", 6, ANY_TYPE, lower_tile, .early = INPUT(1), .is_glue = true},
    {"Pad", 2, ANY_TYPE, lower_pad, .early = INPUT(1) | INPUT(3), accepts_pad, .is_glue = true},
    {"DepthToSpace", 1, ANY_TYPE, lower_blocks, true, .is_glue = true},
    {"SpaceToDepth", 1, ANY_TYPE, lower_blocks, false, .is_glue = true},
    {0},
};
