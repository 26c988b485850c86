/* Reading the pixels of a factor as rows of contiguous f32: where they lie if they are that
 * already, and else from a copy. */
#ifndef OPS_CONV_BACKWARD_READER_H
#define OPS_CONV_BACKWARD_READER_H

#include "conv/backward/backward.h"
#include "conv/cpu.h"

typedef struct reader {
    const copy_kernels *kernels;
    const gradient_factor *factor;
    view pixels; /* from the first channel to be read; `row` is from one pixel to the next */
    int64_t channels;
    int64_t joined; /* a row holds the pixels of so many neighbouring taps, end to end */
    const float *zeros;
} reader;

/* Reads `channels` of all the factor's groups. `zeros` has room for a row, and it clears that. */
reader reader_of(const launch *l, const gradient_factor *factor, progression channels,
                 int64_t joined, float *zeros);

/* Whether a reader of neighbouring channels needs no copies, but for joined pixels at an edge. */
bool reads_in_place(const weights_problem *p, const gradient_factor *factor);

/* What a copy costs for each element, in cycles. */
double copy_cycles(const machine *m, const weights_problem *p, const gradient_factor *factor);

/* Evenly spaced pixels of one row of an image, which may lie in the padding. */
typedef struct pixel_line {
    int64_t image, at[WIDTH];
    progression columns;
} pixel_line;

/* Sets a pointer for each pixel. `room` can hold all their rows. */
void read_line(const reader *r, const pixel_line *line, float *room, const float **rows);

/* The first of a range of the plain factor's pixels, up to the end of its row. */
pixel_line first_line(const gradient_factor *plain, range pixels);

/* The pixels of a factor that a tap of those meets. */
pixel_line line_met(const gradient_factor *factor, const pixel_line *outputs, const int64_t *tap);

#endif
