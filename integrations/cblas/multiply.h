#ifndef CBLAS_MULTIPLY_H
#define CBLAS_MULTIPLY_H

#include <ops/tensor.h>

#include <stdbool.h>

/* y = alpha * a b + beta * y on matrices, from any thread. Returns false, and leaves y as it was,
 * if y overlaps a factor. BLAS cannot report any other failure, so one ends the process. */
bool multiply(float alpha, ops_tensor a, ops_tensor b, float beta, ops_tensor y);

#endif
