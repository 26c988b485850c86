/* Resize. */
#include "operators/operators.h"

enum { X, REGION, SCALES, SIZES };
enum { STRETCH, NOT_LARGER, NOT_SMALLER };

static const char *const policies[] = {"stretch", "not_larger", "not_smaller", NULL};

/* Each list starts with ONNX's default. Modes and coordinates are in the order of libops' enums. */
static const char *const modes[] = {"nearest", "linear", NULL};
static const char *const coordinates[] = {"half_pixel",           "asymmetric",
                                          "align_corners",        "pytorch_half_pixel",
                                          "half_pixel_symmetric", NULL};
static const char *const roundings[] = {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil",
                                        NULL};
static const ops_rounding rounding_of[] = {OPS_ROUNDING_HALF_DOWN, OPS_ROUNDING_HALF_UP,
                                           OPS_ROUNDING_FLOOR, OPS_ROUNDING_CEIL};

typedef struct target {
    tensor y;
    float scales[OPS_MAX_RANK]; /* 0: the ratio of the sizes */
} target;

static void keep_aspect(target *t, tensor x, unsigned axes, int policy) {
    float scale = policy == NOT_LARGER ? INFINITY : 0;
    for (int axis = 0; axis < x.rank; axis++)
        if (axes >> axis & 1) {
            float ratio = (float)t->y.shape[axis] / (float)x.shape[axis];
            scale = policy == NOT_LARGER ? fminf(scale, ratio) : fmaxf(scale, ratio);
        }
    for (int axis = 0; axis < x.rank; axis++)
        if (axes >> axis & 1) {
            t->scales[axis] = scale;
            t->y.shape[axis] = llroundf(scale * (float)x.shape[axis]);
        }
}

static target target_of(planner *p, const node *n, tensor x) {
    target t = {x};
    ints axes = ints_attribute(n, "axes"), sizes = early_ints(p, SIZES, NULL);
    tensor scales = input(p, SCALES);
    int count = axes.count ? axes.count : x.rank;
    REQUIRE((sizes.count || !scales.home ? sizes.count : elements(scales)) == count,
            "scales or sizes must have %d entries", count);
    for (int i = 0; i < count; i++) {
        int axis = axis_of(axes.count ? axes.at[i] : i, x.rank);
        float scale = t.scales[axis] = sizes.count ? 0 : (float)early_number(scales, i);
        float size = scale * (float)x.shape[axis];
        REQUIRE(sizes.count || (scale > 0 && size < (float)INT64_MAX),
                "a scale (%g) must be positive and finite", scale);
        t.y.shape[axis] = sizes.count ? sizes.at[i] : (int64_t)size;
    }
    int policy = choice_attribute(n, "keep_aspect_ratio_policy", policies);
    if (sizes.count && policy != STRETCH)
        keep_aspect(&t, x, axes.count ? axis_set(axes, x.rank) : ~0U, policy);
    return t;
}

static bool changes(const target *t, tensor x, int axis) {
    return t->y.shape[axis] != x.shape[axis] || (t->scales[axis] != 0 && t->scales[axis] != 1);
}

static tensor resize_image(planner *p, const node *n, tensor x, const target *t) {
    tensor y = fresh(p, laid_out_like(t->y, x));
    ops_resize_args args = ops_resize_defaults();
    args.x = use(p, x), args.y = use(p, y);
    args.mode = (ops_resize_mode)choice_attribute(n, "mode", modes);
    args.coordinates = OPS_COORDINATES_HALF_PIXEL +
                       choice_attribute(n, "coordinate_transformation_mode", coordinates);
    args.rounding = rounding_of[choice_attribute(n, "nearest_mode", roundings)];
    memcpy(args.scale, t->scales + 2, sizeof args.scale);
    emit(p, &args);
    return y;
}

/* The axis becomes the only spatial one, and all the later ones the channels. */
static tensor resize_axis(planner *p, const node *n, tensor x, const target *t, int axis) {
    int64_t before = extent(x, 0, axis), after = extent(x, axis + 1, x.rank);
    tensor lines = reshaped(p, x, SHAPED(x.dtype, before, x.shape[axis], after));
    x.shape[axis] = t->y.shape[axis];
    target one = {SHAPED(x.dtype, before, after, x.shape[axis]), {[2] = t->scales[axis]}};
    return reshaped(p, transposed(resize_image(p, n, transposed(lines), &one)), x);
}

static void lower_resize(planner *p, const node *n) {
    tensor x = input(p, X);
    target t = target_of(p, n, x);
    if (x.rank > 2 && x.rank <= 2 + OPS_MAX_SPATIAL && !changes(&t, x, 0) && !changes(&t, x, 1))
        x = resize_image(p, n, x, &t);
    else
        for (int axis = 0; axis < x.rank; axis++)
            x = changes(&t, x, axis) ? resize_axis(p, n, x, &t, axis) : x;
    set_output(p, 0, x);
}

static bool accepts_resize(const node *n) {
    return choice_attribute(n, "mode", modes) >= 0 &&
           choice_attribute(n, "coordinate_transformation_mode", coordinates) >= 0 &&
           choice_attribute(n, "nearest_mode", roundings) >= 0 &&
           choice_attribute(n, "keep_aspect_ratio_policy", policies) >= 0 &&
           !int_attribute(n, "antialias", 0);
}

const operation resizes[] = {
    {"Resize", 11, FLOATS, lower_resize, 0, INPUT(SCALES) | INPUT(SIZES), accepts_resize},
    {0},
};
