/* The attributes that convolutions and pools share. */
#include "operators/operators.h"

enum { EXPLICIT, VALID, SAME_UPPER, SAME_LOWER };
static const char *const paddings[] = {"NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER", NULL};

bool accepts_window(const node *n) {
    return n->inputs[0]->rank <= 2 + OPS_MAX_SPATIAL &&
           ints_attribute(n, "kernel_shape").count <= OPS_MAX_SPATIAL &&
           choice_attribute(n, "auto_pad", paddings) >= 0;
}

/* Entry `index` of an attribute that has `count` entries, or none. */
static int64_t entry(const node *n, const char *name, int count, int index, int64_t otherwise) {
    ints list = ints_attribute(n, name);
    REQUIRE(list.count == 0 || list.count == count, "%s has %d entries, but must have %d", name,
            list.count, count);
    return list.count ? list.at[index] : otherwise;
}

static window explicit_window(const node *n, tensor x, ints kernel) {
    int axes = kernel.count;
    REQUIRE(axes == x.rank - 2 && axes >= 1 && axes <= OPS_MAX_SPATIAL,
            "the input has %d spatial axes and the kernel %d, but both must have the same 1 to %d",
            x.rank - 2, axes, OPS_MAX_SPATIAL);
    window w = {.kernel = {1, 1, 1}, .stride = {1, 1, 1}, .dilation = {1, 1, 1}};
    for (int i = 0; i < axes; i++) {
        w.kernel[i] = kernel.at[i];
        w.stride[i] = entry(n, "strides", axes, i, 1);
        w.dilation[i] = entry(n, "dilations", axes, i, 1);
        REQUIRE(w.stride[i] > 0, "a stride (%" PRId64 ") must be positive", w.stride[i]);
        if (choice_attribute(n, "auto_pad", paddings) == EXPLICIT) {
            w.pad_before[i] = entry(n, "pads", 2 * axes, i, 0);
            w.pad_after[i] = entry(n, "pads", 2 * axes, axes + i, 0);
        }
    }
    return w;
}

static int64_t span(const window *w, int axis) {
    return (w->kernel[axis] - 1) * w->dilation[axis] + 1;
}

/* A negative total goes to the end alone. */
static void share_padding(window *w, int axis, int64_t total, int padding) {
    w->pad_before[axis] = (max64(total, 0) + (padding != SAME_UPPER)) / 2;
    w->pad_after[axis] = total - w->pad_before[axis];
}

window window_of(const node *n, tensor x, ints kernel) {
    window w = explicit_window(n, x, kernel);
    int padding = choice_attribute(n, "auto_pad", paddings);
    for (int i = 0; i < kernel.count && padding >= SAME_UPPER; i++) {
        int64_t in = x.shape[2 + i], out = ceil_div(in, w.stride[i]);
        share_padding(&w, i, max64((out - 1) * w.stride[i] + span(&w, i) - in, 0), padding);
    }
    return w;
}

/* The output padding is taken off the padding at the end. */
window transposed_window_of(const node *n, tensor x, ints kernel) {
    window w = explicit_window(n, x, kernel);
    int padding = choice_attribute(n, "auto_pad", paddings), axes = kernel.count;
    ints wanted = ints_attribute(n, "output_shape"); /* with or without N and C */
    for (int i = 0; i < axes; i++) {
        int64_t in = x.shape[2 + i], extra = entry(n, "output_padding", axes, i, 0);
        int64_t full = (in - 1) * w.stride[i] + span(&w, i) + extra;
        if (wanted.count >= axes)
            share_padding(&w, i, full - wanted.at[wanted.count - axes + i], padding);
        else if (padding >= SAME_UPPER)
            share_padding(&w, i, max64(full - in * w.stride[i], 0), padding);
        w.pad_after[i] -= extra;
    }
    return w;
}
