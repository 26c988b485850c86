/* Resizing, and the one pass from a u8 image to a network's input. Neither filters before it
 * shrinks (PyTorch's antialias=False).
 *
 * Errors    OPS_INVALID_ARGUMENT for shapes that do not fit or operands that overlap;
 *           OPS_UNSUPPORTED for other types than those named. */
#ifndef OPS_RESIZE_H
#define OPS_RESIZE_H

#include <ops/call.h>

typedef enum ops_resize_mode {
    OPS_RESIZE_NEAREST = 0,
    OPS_RESIZE_LINEAR = 1 /* along each axis; an element of weight 0 has no effect */
} ops_resize_mode;

/* Where element i of an axis of y lies in x, for sizes `in` and `out` and the axis's scale s. These
 * are ONNX's modes. A place outside x moves to its edge. */
typedef enum ops_coordinates {
    OPS_COORDINATES_DEFAULT = 0,             /* as PyTorch: nearest asymmetric, linear half-pixel */
    OPS_COORDINATES_HALF_PIXEL = 1,          /* (i + 0.5) / s - 0.5 */
    OPS_COORDINATES_ASYMMETRIC = 2,          /* i / s */
    OPS_COORDINATES_ALIGN_CORNERS = 3,       /* i (in - 1) / (s in - 1), or 0 if out is 1 */
    OPS_COORDINATES_PYTORCH_HALF_PIXEL = 4,  /* half-pixel, or 0 if out is 1 */
    OPS_COORDINATES_HALF_PIXEL_SYMMETRIC = 5 /* half-pixel + (in - out / s) / 2 */
} ops_coordinates;

/* How the nearest mode rounds a place. PyTorch's "nearest-exact" is half-pixel with HALF_UP. */
typedef enum ops_rounding {
    OPS_ROUNDING_FLOOR = 0,
    OPS_ROUNDING_CEIL = 1,
    OPS_ROUNDING_HALF_DOWN = 2, /* ONNX's round_prefer_floor */
    OPS_ROUNDING_HALF_UP = 3    /* ONNX's round_prefer_ceil */
} ops_rounding;

/* Shapes    x (n, c, spatial...) with one to three spatial axes; y (n, c, as many of any sizes).
 * Types     each f32, f16, bf16, u8 or s8; computed in f32. */
typedef struct ops_resize_args {
    uint32_t size;
    ops_kind kind;
    ops_math math;
    int32_t reproducible;

    const ops_tensor *x, *y;
    ops_resize_mode mode;
    ops_coordinates coordinates;
    ops_rounding rounding;
    float scale[OPS_MAX_SPATIAL]; /* for each spatial axis; 0 stands for exactly out / in */
} ops_resize_args;

static inline ops_resize_args ops_resize_defaults(void) {
    static ops_resize_args zeros;
    ops_resize_args args = zeros;
    args.size = sizeof args;
    args.kind = OPS_KIND_RESIZE;
    return args;
}

OPS_API ops_status ops_resize(ops_context *context, const ops_resize_args *args);

#define OPS_MAX_IMAGE_CHANNELS 4

/* y = (resize(x) / 255 - mean[c]) / deviation[c], with no rounding to u8 in between.
 *
 * Shapes    x (n, c, h, w) with at most 4 channels; y (n, c, any, any). A crop, padded rows, a
 *           skipped alpha channel or BGR order (a channel stride of -1) is a choice of strides.
 * Types     x u8; y f32, f16 or bf16. */
typedef struct ops_preprocess_args {
    uint32_t size;
    ops_kind kind;
    ops_math math;
    int32_t reproducible;

    const ops_tensor *x, *y;
    ops_resize_mode mode; /* linear by default */
    ops_coordinates coordinates;
    ops_rounding rounding;
    float mean[OPS_MAX_IMAGE_CHANNELS], deviation[OPS_MAX_IMAGE_CHANNELS]; /* 0 and 1 by default */
    int32_t reserved;                                                      /* 0 */
} ops_preprocess_args;

static inline ops_preprocess_args ops_preprocess_defaults(void) {
    static ops_preprocess_args zeros;
    ops_preprocess_args args = zeros;
    args.size = sizeof args;
    args.kind = OPS_KIND_PREPROCESS;
    args.mode = OPS_RESIZE_LINEAR;
    for (int c = 0; c < OPS_MAX_IMAGE_CHANNELS; c++)
        args.deviation[c] = 1;
    return args;
}

OPS_API ops_status ops_preprocess(ops_context *context, const ops_preprocess_args *args);

#endif
