/* Copying a window of x to scratch: f32, channels last and with its padding as zeros. */
#ifndef OPS_CONV_STAGE_H
#define OPS_CONV_STAGE_H

#include "conv/cpu.h"

typedef struct window {
    int64_t image;
    progression axis[AXES]; /* input positions, which may lie outside x */
    range channels;         /* of the copy, which holds each channel of x `repeats` times over */
    int64_t repeats;
    int64_t pixel_stride; /* of the copy */
} window;

/* The strides of the copy. */
image_strides window_strides(const window *w);

void stage_window(const launch *l, const window *w, float *to);

/* The cycles that it takes for each element. */
double stage_cycles(const machine *m, const conv_problem *p, int64_t channels);

#endif
