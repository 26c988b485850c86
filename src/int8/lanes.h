/* The CPU kernels for int8 convolutions with small groups: each lane is one output channel.
 *
 * The factors are whole numbers from -255 to 255. With an even number of inputs, a lane holds two
 * of them in 16 bits each, and a "term" is such a pair. Otherwise it holds one as f32, which is
 * exact here: there are so few terms that no sum reaches 2^24. */
#ifndef OPS_INT8_LANES_H
#define OPS_INT8_LANES_H

#include "int8/dot.h"

#include <string.h>

enum { MOST_EXACT_TERMS = (1 << 24) / (UINT8_MAX * UINT8_MAX) };

static inline int64_t inputs_per_term(int64_t inputs) {
    return inputs % 2 ? 1 : 2;
}

/* Sets input `i` of a term. */
static inline void set_factor(float *term, int64_t inputs, int64_t i, int value) {
    const int16_t half = (int16_t)value;
    if (inputs_per_term(inputs) == 1)
        *term = (float)value;
    else
        memcpy((int16_t *)term + i % 2, &half, sizeof half);
}

/* In place of an offset, where a position is padding or lies between two pixels. */
#define NO_PIXEL INT64_MIN

/* A row of pixels to be staged, less the zero point, as
 *
 *     [pixel][input or pair of the group][output channel, padded to `stride`]
 */
typedef struct lanes_row {
    const uint8_t *x; /* at channel 0 */
    const int64_t *at;
    int64_t pixels;
    int64_t step;            /* between x's channels */
    int64_t inputs, outputs; /* of one group */
    range channels;          /* of y */
    int64_t stride;
    uint8_t flip;
    int32_t zero; /* of the flipped bytes */
} lanes_row;

/* sums[i][j] = sum over t of x[at[i] + offset[t] + j] * weight t of channel j
 *
 * The weights are [block of QUAD vectors of channels][term][channel]. `at` always has STRIP_ROWS
 * entries. */
typedef struct lanes_strip {
    const float *x, *w;
    const int64_t *at, *offset;
    int64_t terms;
    bool in_pairs;
} lanes_strip;

typedef struct lanes_kernels {
    void (*stage)(const lanes_row *row, float *to);
    void (*multiply)(const lanes_strip *strip, const strip_sums *sums);
} lanes_kernels;
SIMD_DECLARE(lanes_kernels, lanes_kernels);

/* Whether whole vectors of x can be staged, as opposed to single bytes. */
static inline bool stages_vectors(int64_t step, int64_t inputs, int64_t outputs, int lanes) {
    return step == 1 && inputs == outputs && lanes % inputs == 0;
}

#endif
