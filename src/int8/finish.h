/* The epilogue of int8 products on the CPU: from exact sums to y. */
#ifndef OPS_INT8_FINISH_H
#define OPS_INT8_FINISH_H

#include "gemm/output.h"
#include "int8/dot.h"

/* Rows of sums, and all that there is one of for each column, are padded to a multiple of this. */
static inline int64_t padded_columns(const machine *m, int64_t cols) {
    return round_up(cols, (int64_t)QUAD * m->lanes);
}

/* A block of y, with the epilogue's operands. Absent ones have null data. */
typedef struct int8_output {
    output_block block;
    view x_scale, x_zero, w_zero;
    void *const *data; /* the launch's, for the operands that are single elements */
    int64_t cols;

    /* The kernels sum (x + x_shift) * (w + w_shift) over `depth` terms. With null `column_sums`,
     * they have subtracted the zero points themselves. */
    int32_t x_shift, w_shift;
    int64_t depth;
    const uint32_t *column_sums; /* of w + w_shift */
} int8_output;

/* The same, worked out for the kernel. If the activation is a clamp, 1 / y_scale is part of every
 * factor and term; `late_factor` is what remains of it. */
typedef struct ending {
    int8_output out;
    uint32_t *addend, *w_zero;
    float *factor, *term;
    float early_factor, late_factor, low, high;
    float residual_scale, residual_zero;
    uint8_t y_zero;
} ending;

/* The scratch of an ending, for each padded column. */
enum { ENDING_BYTES = 16 };

static inline bool needs_row_sums(const int8_output *out) {
    return out->column_sums && (out->w_zero.data || out->w_shift);
}

/* The cost of finish() for one row. */
static inline double ending_cycles(const machine *m, const epilogue *e, bool contiguous,
                                   int64_t cols) {
    double each = 3.5 + (e->dtype[PRODUCT_RESIDUAL] ? 2 : 0) + (is_clamp(&e->act) ? 0 : 10);
    return 8 + (double)padded_columns(m, cols) * (each / m->lanes + (contiguous ? 0 : 1.5));
}

typedef struct finish_kernels {
    /* Fills in the rest of an ending whose `out` is set. */
    void (*start)(ending *n, void *scratch);
    /* Stores the rows of y from `row` on, and overwrites the sums. `row_sums` are those of
     * x + x_shift, if they are needed. */
    void (*finish)(const ending *n, int64_t row, const strip_sums *sums, const uint32_t *row_sums);
} finish_kernels;
SIMD_DECLARE(finish_kernels, finish_kernels);

#endif
