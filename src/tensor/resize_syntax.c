/* The case lines of resize and preprocess. */
#include "case/syntax.h"
#include "tensor/resize.h"

static const char *const mode_words[] = {"nearest", "linear", NULL};
static const char *const coordinate_words[] = {"default",
                                               "half_pixel",
                                               "asymmetric",
                                               "align_corners",
                                               "pytorch_half_pixel",
                                               "half_pixel_symmetric",
                                               NULL};
static const char *const rounding_words[] = {"floor", "ceil", "half_down", "half_up", NULL};

typedef struct image_sizes {
    int64_t n, c;
    size_list in, out;
    case_layout layout;
} image_sizes;

#define IMAGE_KEYS(spec, usual_mode, usual_channels)                                               \
    KEY(spec, "mode", args.mode, KEY_WORD, usual_mode, .words = mode_words, .always = true),       \
        KEY(spec, "n", sizes.n, KEY_SIZE, "1", .always = true),                                    \
        KEY(spec, "c", sizes.c, KEY_SIZE, usual_channels, .always = true),                         \
        KEY(spec, "in", sizes.in, KEY_LIST, NULL), KEY(spec, "out", sizes.out, KEY_LIST, NULL),    \
        KEY(spec, "coordinates", args.coordinates, KEY_WORD, "default",                            \
            .words = coordinate_words),                                                            \
        KEY(spec, "rounding", args.rounding, KEY_WORD, "floor", .words = rounding_words),          \
        KEY(spec, "layout", sizes.layout, KEY_WORD, "nhwc", .words = layout_words)

static ops_status build_images(const image_sizes *s, case_layout x_layout, ops_dtype x_type,
                               ops_dtype y_type, ops_tensor *tensors) {
    int64_t x[OPS_MAX_RANK] = {s->n, s->c}, y[OPS_MAX_RANK] = {s->n, s->c};
    if (s->in.count < 1 || s->in.count > RESIZE_AXES)
        return INVALID("in (%s) must have one to three sizes",
                       sizes_text(s->in.count, s->in.at).text);
    TRY(expand_list("in", &s->in, s->in.count, x + 2));
    TRY(expand_list("out", &s->out, s->in.count, y + 2));
    tensors[RESIZE_X] = tensor_in_layout(x_layout, x_type, 2 + s->in.count, x);
    tensors[RESIZE_Y] = tensor_in_layout(s->layout, y_type, 2 + s->in.count, y);
    return OPS_OK;
}

static image_sizes sizes_of(const ops_tensor *x, const ops_tensor *y) {
    return (image_sizes){x->shape[0], x->shape[1], list_of(x->rank - 2, x->shape + 2),
                         list_of(y->rank - 2, y->shape + 2),
                         is_channels_last(y) ? LAYOUT_NHWC : LAYOUT_NCHW};
}

typedef struct resize_spec {
    ops_resize_args args;
    image_sizes sizes;
} resize_spec;

static const case_key resize_keys[] = {
    IMAGE_KEYS(resize_spec, "nearest", NULL),
    KEY(resize_spec, "scale0", args.scale[0], KEY_FLOAT, "0"),
    KEY(resize_spec, "scale1", args.scale[1], KEY_FLOAT, "0"),
    KEY(resize_spec, "scale2", args.scale[2], KEY_FLOAT, "0"),
};

static ops_status build_resize(void *spec, ops_dtype dtype, ops_tensor *tensors) {
    const image_sizes *sizes = &((const resize_spec *)spec)->sizes;
    return build_images(sizes, sizes->layout, dtype, dtype, tensors);
}

static void describe_resize(void *spec) {
    resize_spec *s = spec;
    s->sizes = sizes_of(s->args.x, s->args.y);
}

const case_syntax resize_syntax = {resize_keys, COUNT_OF(resize_keys), false, build_resize,
                                   describe_resize};

typedef struct preprocess_spec {
    ops_preprocess_args args;
    image_sizes sizes;
} preprocess_spec;

#define CHANNEL_KEYS(c)                                                                            \
    KEY(preprocess_spec, "mean" #c, args.mean[c], KEY_FLOAT, "0"),                                 \
        KEY(preprocess_spec, "deviation" #c, args.deviation[c], KEY_FLOAT, "1")

static const case_key preprocess_keys[] = {
    IMAGE_KEYS(preprocess_spec, "linear", "3"),
    CHANNEL_KEYS(0),
    CHANNEL_KEYS(1),
    CHANNEL_KEYS(2),
    CHANNEL_KEYS(3),
};

/* `dtype` is y's. A printed line gives x's there, u8, which stands for an f32 y. */
static ops_status build_preprocess(void *spec, ops_dtype dtype, ops_tensor *tensors) {
    return build_images(&((const preprocess_spec *)spec)->sizes, LAYOUT_NHWC, OPS_U8,
                        dtype == OPS_U8 ? OPS_F32 : dtype, tensors);
}

static void describe_preprocess(void *spec) {
    preprocess_spec *s = spec;
    s->sizes = sizes_of(s->args.x, s->args.y);
}

const case_syntax preprocess_syntax = {preprocess_keys, COUNT_OF(preprocess_keys), false,
                                       build_preprocess, describe_preprocess};
