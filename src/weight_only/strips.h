/* Narrow weights on the CPU. Kernels read them in strips, each one vector of columns wide:
 *
 *     values   a 32-bit word for each column holds 8 depths of 4 bits or 4 of 8, the first lowest;
 *              signed integers have their top bit flipped. 16-bit floats lie row by row
 *     scales   a row for each group, in their own type
 *     zeros    a row for each group: bf16, which is exact for integers, or else f32
 *
 * Packed weights are whole strips. Plain ones are staged in that form, a block at a time. */
#ifndef OPS_WEIGHT_ONLY_STRIPS_H
#define OPS_WEIGHT_ONLY_STRIPS_H

#include "gemm/copy.h"
#include "weight_only/weight_only.h"

enum {
    WORD_DEPTH = 8, /* a multiple of the depths in any word */
    HALF_BYTES = 2, /* of a word; kernels read so many past the values */
    STRIPS_AT_ONCE = 4,
    ROWS_AT_ONCE = 4 /* of a; more take further passes */
};

/* Some depths of neighbouring strips. */
typedef struct strips {
    ops_dtype value_type, scale_type, zero_type; /* the last two are 0 if absent */
    int64_t group_size;
    int64_t first_depth, first_group; /* those held; the depth is a multiple of WORD_DEPTH */
    char *values, *scales, *zeros;    /* of the first strip */
    int64_t stride;                   /* bytes from one strip to the next */
} strips;

/* A view whose first element may be the second in its byte. */
typedef struct narrow_view {
    const void *data;
    ops_dtype dtype;
    int64_t start, row, col;
} narrow_view;

/* From some depth and column on. `scales` and `zeros` start at that depth's group. */
typedef struct plain_weights {
    narrow_view values, scales, zeros;
} plain_weights;

typedef struct strip_kernels {
    /* sums += a * weights. The columns of `a` start at depth.first and are contiguous, and the rows
     * of `sums` are whole vectors. */
    void (*multiply)(matrix sums, matrix a, int64_t rows, const strips *b, int64_t cols,
                     range depth);
    /* Dequantizes into the panels, from their column `first` on. */
    void (*unpack)(panels to, int64_t first, const strips *b, int64_t cols, range depth);
} strip_kernels;
SIMD_DECLARE(strip_kernels, strip_kernels);

typedef struct staging_kernels {
    /* Columns past the last, up to a whole strip, become zeros. */
    void (*stage)(const strips *to, const plain_weights *from, int64_t depth, int64_t groups,
                  int64_t cols);
} staging_kernels;
SIMD_DECLARE(staging_kernels, staging_kernels);

extern const weight_layout weight_strips;

/* What a configuration that reads strips starts from. Plain weights need a slot to be staged in. */
config reading_strips(const request *r);
int64_t staging_bytes(const request *r);

/* The cycles that it takes to bring one weight from memory into strips in cache. */
double fetching_cycles(const request *r);

/* The weights of one batch. */
typedef struct strip_source {
    const launch *launch;
    int64_t batch;
    void *staging;
} strip_source;

/* Cuts staging_bytes() off the slot. */
strip_source open_strips(const launch *l, int64_t batch, char **slot);

/* Shows a part of the weights in one or more blocks. The first column is that of a strip. */
typedef void (*strip_visitor)(const void *state, const strips *b, range cols, range depth);
void visit_strips(const strip_source *from, range cols, range depth, strip_visitor visit,
                  const void *state);

#endif
