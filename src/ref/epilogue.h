/* What the references of GEMM and convolution share. docs/numerics.md derives the bounds. */
#ifndef OPS_REF_EPILOGUE_H
#define OPS_REF_EPILOGUE_H

#include "act/epilogue.h"
#include "ref/reference.h"

#include <math.h>

/* A sum of products, with what its error depends on. */
typedef struct product_sum {
    ops_dtype dtype; /* of the factors */
    int64_t terms;
    double value;
    double magnitude, squares;       /* the sums of |p| and p^2 over the finite products p */
    double extra_bound, extra_usual; /* what the algorithm adds to the errors of a plain sum */
    const ops_tensor *x_scale;       /* broadcasts to y; may be null */
    bool dequantized; /* the weights are longer than the type, until they are rounded */
} product_sum;

static inline void add_product(product_sum *sum, double product) {
    double size = fabs(product) < INFINITY ? fabs(product) : 0;
    sum->value += product;
    sum->magnitude += size;
    sum->squares += size * size;
}

/* The element that broadcasts to `index` within `rank` axes, or `absent` for a null tensor. */
double ref_optional(const ops_tensor *tensor, int rank, const int64_t *index, double absent);

/* Finishes the sum for y[index], and emits it. Scale and bias are read at `index` within
 * `channel_rank` axes. */
void ref_emit_product(ref_sink *sink, const epilogue_args *e, const product_sum *sum,
                      const int64_t *index, int channel_rank);

#endif
