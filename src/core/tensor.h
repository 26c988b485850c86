/* Checking and comparing tensor descriptors. */
#ifndef OPS_CORE_TENSOR_H
#define OPS_CORE_TENSOR_H

#include "core/dtype.h"

/* No tensor holds more elements, or spans more bytes, so sums of a few such figures fit 64 bits. */
#define MAX_EXTENT ((int64_t)1 << 56)

/* Checks the type, the rank, the sizes and that nothing overflows; not the data pointer. */
ops_status check_tensor(const char *name, const ops_tensor *tensor);

ops_status check_float(const char *name, const ops_tensor *tensor);

/* Checks that `tensor` has exactly this shape. */
ops_status check_shape(const char *name, const ops_tensor *tensor, int rank, const int64_t *shape);

/* Gives the strides of `tensor` broadcast to `shape` by NumPy's rule: 0 for size-1 and new axes. */
ops_status broadcast_strides(const char *name, const ops_tensor *tensor, int rank,
                             const int64_t *shape, int64_t *strides);

bool same_shape(const ops_tensor *a, const ops_tensor *b);

/* The same shape, and the same strides where they matter. */
bool same_layout(const ops_tensor *a, const ops_tensor *b);

/* Whether axis 1 is the innermost, as far as the strides tell. */
bool is_channels_last(const ops_tensor *tensor);

/* The stride of an axis, or 0 if its size is 1. */
static inline int64_t stride_of(const ops_tensor *tensor, int axis) {
    return tensor->shape[axis] > 1 ? tensor->strides[axis] : 0;
}

/* The offset of an element, and the index of the element at a row-major position. */
int64_t offset_of(const ops_tensor *tensor, const int64_t *index);
void unravel(int64_t position, int rank, const int64_t *shape, int64_t *index);

/* Sizes as "2x3x4", for use within one expression: sizes_text(rank, shape).text. */
typedef struct sizes_buffer {
    char text[OPS_MAX_RANK * 21];
} sizes_buffer;
sizes_buffer sizes_text(int count, const int64_t *sizes);
#define SHAPE_TEXT(tensor) (sizes_text((tensor)->rank, (tensor)->shape).text)

#endif
