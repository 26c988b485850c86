/* The CPU kernels that quantize and dequantize a chunk of one line. */
#ifndef OPS_QUANTIZE_KERNELS_H
#define OPS_QUANTIZE_KERNELS_H

#include "quantize/quantize.h"

enum { CHUNK = 1024 }; /* elements; four buffers of floats take half of L1 */

/* Element i is at `offset + i * step`, counted in elements. */
typedef struct line {
    void *data;
    ops_dtype dtype;
    int64_t offset, step;
} line;

typedef struct chunk {
    line tensor[QUANTIZE_NUMBER];
    int64_t count;
    /* So many elements share each parameter, except that the first has `first_group` left. */
    int64_t group_size, first_group;
    bool saturates;
} chunk;

typedef struct quantize_kernels {
    void (*quantize)(const chunk *c);
    void (*dequantize)(const chunk *c);
    /* The values as f32, where they lie or else in the buffer. */
    const float *(*read)(line from, int64_t count, float *buffer);
    /* Of any number of elements. */
    reach (*measure)(line from, int64_t count);
} quantize_kernels;
SIMD_DECLARE(quantize_kernels, quantize_kernels);

#endif
