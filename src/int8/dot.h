/* The CPU kernels that make exact sums of products of bytes.
 *
 * They take one signedness for each factor. A factor of the other one has its top bit flipped on
 * the way in, which adds or subtracts 128; its zero point moves with it. */
#ifndef OPS_INT8_DOT_H
#define OPS_INT8_DOT_H

#include "conv/conv.h"

/* A strip is a stretch of a few rows of the input, in the kernel's type. Its rows are a little more
 * than a stretch apart, so that they fall into different sets of L1, a third of which they fill. */
enum { STRIP_ROWS = 6, STRETCH_BYTES = 2048, STRIP_ROW_BYTES = STRETCH_BYTES + CACHE_LINE };

/* Short rows would make little work for each call. So a strip may have several layers of STRIP_ROWS
 * rows, side by side; only a single layer may lack some. */
enum { MOST_LAYERS = 8 };

/* From one layer to the next. Staging a row may write a vector past its end. */
static inline int64_t layer_bytes(int64_t row_bytes) {
    return round_up(row_bytes + CACHE_LINE / 2, CACHE_LINE);
}

/* Depths are padded to a multiple of this, with weights of zero. */
enum { QUAD = 4 };

enum { TOP_BIT = 0x80 };

typedef struct input_axis {
    int64_t taps, in, dilation;
    int64_t step;    /* between taps, in bytes */
    int64_t *origin; /* for each row, the position of its first tap; it may be padding */
} input_axis;

/* Row i is `channels` bytes from data[at[i]] on, or with a window, so many for each tap. */
typedef struct int8_input {
    const uint8_t *data;
    int64_t *at;
    int64_t channels, step;
    uint8_t flip;
    bool has_window;
    uint8_t padding; /* the zero point's byte */
    input_axis axis[AXES];
} int8_input;

/* Weights as the caller has them. Their depth runs over the taps, and within each the channels. */
typedef struct int8_weights {
    const uint8_t *data;
    uint8_t flip;
    int64_t channels, channel_step, filter_step;
    int64_t taps[AXES], tap_step[AXES];
} int8_weights;

/* Weights as signed bytes, in panels of the kernels' `width` columns. Within a panel, the terms
 * that one instruction multiplies lie together:
 *
 *     [depth / DOT_TERMS][column][DOT_TERMS]
 */
typedef struct int8_panels {
    int8_t *data;
    int64_t stride; /* between panels */
} int8_panels;

/* A piece of the sums of one layer: `count` terms from each row's address on, against the weights
 * from term `first` on. A strip that is read in place has one for each tap and layer. */
typedef struct strip_run {
    const void *x[STRIP_ROWS];
    int64_t first, count;
} strip_run;

/* In place of the staged rows, such a strip has its runs and a row of padding. */
enum { MOST_RUNS = 128, MOST_PADDING = 4096 };
typedef struct run_table {
    strip_run runs[MOST_RUNS];
    uint8_t padding[MOST_PADDING];
} run_table;
_Static_assert(sizeof(run_table) <= (size_t)STRIP_ROWS * STRIP_ROW_BYTES, "they share memory");

/* The sums of a strip, modulo 2^32. Their rows are padded to whole panels. */
typedef struct strip_sums {
    uint32_t *data;
    int64_t stride, rows, cols;
    /* Optional: where each row will be stored as floats, to be fetched while it is summed. */
    const char *y;
    const int64_t *y_at;
    int64_t y_bytes; /* of an element */
} strip_sums;

typedef struct dot_kernels {
    int width;       /* of a panel */
    int stretch;     /* the terms in a row of a strip */
    ops_dtype input; /* OPS_U8 or OPS_S8 */
    double cycles;   /* for a vector of sums to gain QUAD terms */

    void (*stage)(const int8_input *x, range rows, range depth, void *strip);
    /* Lists the runs of each layer as they lie in x, with contiguous channels. */
    void (*locate)(const int8_input *x, range rows, run_table *to);
    /* Adds the first `depth` terms of each row to totals[]. */
    void (*sum_rows)(const void *strip, int64_t rows, int64_t depth, uint32_t *totals);
    /* Packs a block, and unless `totals` is null adds each column's sum to it. */
    void (*pack)(const int8_weights *w, range depth, range cols, int8_panels to, uint32_t *totals);
    /* Sets the sums to strip times panels, or with `resume` adds that to them. Each layer has
     * `count` runs. */
    void (*multiply)(const strip_run *runs, int64_t count, int8_panels w, const strip_sums *sums,
                     bool resume);
} dot_kernels;
DOT_DECLARE(dot_kernels, dot_kernels);

/* Depthwise convolution, where a panel is as wide as a vector has bytes; elsewhere null. Each tap
 * is QUAD terms: lane i of its vector v has the weight of column QUAD i + v in byte v, and zeros.
 */
typedef struct depthwise_dot_kernels {
    void (*multiply)(const int8_input *x, const run_table *table, int64_t count, int8_panels w,
                     const strip_sums *sums);
} depthwise_dot_kernels;
DOT_DECLARE(depthwise_dot_kernels, depthwise_dot_kernels);

#endif
