/* One axis of a convolution's output, cut into segments whose positions all use the same taps.
 *
 * With 3 taps and a padding of 1, an axis of 6 has three: [0], [1 2 3 4] and [5]. A transposed
 * convolution has such segments for each remainder of the position by the stride. */
#ifndef OPS_CONV_SEGMENTS_H
#define OPS_CONV_SEGMENTS_H

#include "conv/cpu.h"

/* Output i of the segment meets, with its tap j, the input at inputs.first + i * inputs.step +
 * j * input_per_tap. All of those lie within the input. */
typedef struct segment {
    progression outputs, inputs, taps;
    int64_t input_per_tap;
} segment;

typedef struct segment_walk {
    const conv_axis *axis;
    bool transposed;
    int64_t phase, position;
    segment whole; /* the current phase, with every tap and no regard for the input's ends */
} segment_walk;

/* The outputs of a transposed convolution with this remainder by the stride, and all their taps. */
segment transposed_phase(const conv_axis *a, int64_t phase);

segment_walk walk_segments(const conv_problem *p, int axis);

/* False after the last. */
bool next_segment(segment_walk *walk, segment *next);

#endif
