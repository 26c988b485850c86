/* One task's block of an int8 GEMM or convolution: the loops around the kernels, and their cost.
 *
 * A strip of rows is staged or located, multiplied by all the task's columns and finished before
 * the next one begins. So the strip and its sums stay in L1, and the task's weights in L2. */
#ifndef OPS_INT8_PRODUCT_H
#define OPS_INT8_PRODUCT_H

#include "int8/finish.h"
#include "int8/packed.h"

enum { INT8_ROW_PARTS, INT8_COL_PARTS, INT8_WEIGHT_SOURCE };

typedef enum weight_source {
    WEIGHTS_PACKED,     /* they are in panels already */
    WEIGHTS_EACH_TASK,  /* the first strip packs the task's columns into the slot */
    WEIGHTS_EACH_STRIP, /* the slot holds only a stretch, so that it fits the stack at any depth */
    WEIGHTS_IN_PLACE,   /* each row of a GEMM reads them where they lie */
} weight_source;

typedef struct int8_product {
    const launch *launch;
    const dot_kernels *kernels;
    char *slot;
    int64_t matrix;    /* which of the weights' matrices; the solver sets it */
    bool is_depthwise; /* x has a channel for each column, and QUAD terms for each tap */
    int64_t all_cols;
    range rows, cols;
    int8_input x;
    int8_weights w;
    int8_output out;
} int8_product;

/* Starts part `part` of an m x n product. The solver then sets the geometry of x and w, out.depth,
 * and the views of `out`, and fills the lists of rows. */
void int8_product_start(int8_product *p, const launch *l, int64_t m, int64_t n, int64_t part,
                        void *slot);
void int8_product_run(int8_product *p, const epilogue *e);

/* What the cost model needs to know of `count` independent m x n x k products. */
typedef struct int8_shape {
    int64_t m, n, k, count;
    int64_t runs;    /* in a row of the input */
    int64_t x_step;  /* within a run */
    double x_reuse;  /* how many rows hold each element of the input */
    bool w_is_dense; /* plain weights have a unit stride */
    const epilogue *epilogue;
    bool contiguous_y;
    int64_t taps;
    bool is_depthwise;
    bool is_gemm, w_by_columns; /* the latter: each column of plain weights is contiguous */
} int8_shape;

/* `layout` is null if the weights cannot be packed beforehand. */
void int8_propose(const request *r, offers *to, const int8_shape *shape,
                  const weight_layout *layout);

/* Whether the kernels can read x as it lies, in `taps` runs of `channels` for each row. */
bool can_locate_rows(const dot_kernels *k, const epilogue *e, weight_source source, int64_t taps,
                     int64_t channels, int64_t step);

/* The most layers of a strip that is staged, or else read in place with so many taps. */
int64_t staged_layers(const machine *m, const dot_kernels *k, int64_t depth, int64_t cols);
int64_t located_layers(const machine *m, int64_t taps, int64_t cols);

/* The slot that int8_product_start() needs. */
int64_t int8_slot_bytes(const machine *m, weight_source source, int64_t rows, int64_t cols,
                        int64_t depth);

/* Refuses f64, the only type that analyze() lets through and the kernels lack. */
ops_status check_int8_types(const void *args);

#endif
