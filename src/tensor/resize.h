/* Resize and preprocess as solvers on every device see them. */
#ifndef OPS_TENSOR_RESIZE_H
#define OPS_TENSOR_RESIZE_H

#include "core/solver.h"
#include "tensor/types.h"

#include <ops/resize.h>

#include <math.h>

enum { RESIZE_X, RESIZE_Y, RESIZE_OPERANDS };
enum { RESIZE_DEPTH, RESIZE_HEIGHT, RESIZE_WIDTH, RESIZE_AXES };

/* Element i of y lies at (i * step + start) / divisor in x. All three are whole numbers unless a
 * scale is given, so a tie is met exactly. */
typedef struct resize_axis {
    int64_t in, out;
    int64_t stride[RESIZE_OPERANDS];
    double step, start, divisor;
} resize_axis;

/* Missing spatial axes come first, with size 1. */
typedef struct resize_problem {
    int64_t batch, channels;
    int64_t batch_stride[RESIZE_OPERANDS], channel_stride[RESIZE_OPERANDS];
    resize_axis axis[RESIZE_AXES];
    ops_dtype dtype[RESIZE_OPERANDS];
    ops_resize_mode mode;
    ops_rounding rounding;
    bool normalizes; /* y = resized * gain[c] + shift[c] */
    float gain[OPS_MAX_IMAGE_CHANNELS], shift[OPS_MAX_IMAGE_CHANNELS];
} resize_problem;

/* Element `first` of x's axis, and with a weight above 0 also the next one. */
typedef struct taps {
    int64_t first;
    float first_weight, next_weight;
} taps;

ANY_DEVICE taps taps_of(const resize_problem *p, int axis, int64_t i) {
    const resize_axis *a = &p->axis[axis];
    double place =
        fmin(fmax(((double)i * a->step + a->start) / a->divisor, 0.0), (double)(a->in - 1));
    double below = floor(place), part = place - below;
    taps found = {(int64_t)below, 1, 0};
    if (p->mode == OPS_RESIZE_LINEAR)
        found.first_weight = (float)(1 - part), found.next_weight = (float)part;
    else
        found.first += p->rounding == OPS_ROUNDING_CEIL        ? part > 0
                       : p->rounding == OPS_ROUNDING_HALF_DOWN ? part > 0.5
                       : p->rounding == OPS_ROUNDING_HALF_UP   ? part >= 0.5
                                                               : 0;
    return found;
}

ops_status check_resize_types(const void *untyped);
ops_status check_preprocess_types(const void *args);

extern const solver_list resize_cpu_solvers, resize_cuda_solvers;
extern const solver_list preprocess_cpu_solvers, preprocess_cuda_solvers;
extern const struct case_syntax resize_syntax, preprocess_syntax;
extern const struct reference resize_reference, preprocess_reference;

#endif
