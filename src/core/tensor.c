#include "core/tensor.h"

#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static bool has_valid_rank(const ops_tensor *tensor) {
    return tensor->rank >= 0 && tensor->rank <= OPS_MAX_RANK;
}

/* Lays the axes out from the innermost to the outermost. A bad rank or an overflow
 * gives a descriptor that check_tensor() refuses. */
static ops_tensor lay_out(ops_dtype dtype, void *data, int rank, const int64_t *shape,
                          bool channels_last) {
    ops_tensor tensor = {.data = data, .dtype = dtype, .rank = rank};
    if (!has_valid_rank(&tensor))
        return tensor;
    uint64_t stride = 1;
    for (int i = 0; i < rank; i++) {
        int axis = rank - 1 - i;
        if (channels_last && axis > 0)
            axis = i == 0 ? 1 : axis + 1;
        tensor.shape[axis] = shape[axis];
        tensor.strides[axis] = (int64_t)stride;
        stride *= (uint64_t)max64(shape[axis], 1);
    }
    return tensor;
}

ops_tensor ops_tensor_dense(ops_dtype dtype, const void *data, int rank, const int64_t *shape) {
    return lay_out(dtype, (void *)data, rank, shape, false);
}

ops_tensor ops_tensor_channels_last(ops_dtype dtype, const void *data, int rank,
                                    const int64_t *shape) {
    return lay_out(dtype, (void *)data, rank, shape, true);
}

ops_tensor ops_tensor_vector(ops_dtype dtype, const void *data, int64_t length) {
    return ops_tensor_dense(dtype, data, 1, &length);
}

ops_tensor ops_tensor_matrix(ops_dtype dtype, const void *data, int64_t rows, int64_t cols) {
    return ops_tensor_dense(dtype, data, 2, (int64_t[]){rows, cols});
}

ops_tensor ops_tensor_nhwc(ops_dtype dtype, const void *data, int64_t n, int64_t h, int64_t w,
                           int64_t c) {
    return ops_tensor_channels_last(dtype, data, 4, (int64_t[]){n, c, h, w});
}

ops_tensor ops_tensor_nchw(ops_dtype dtype, const void *data, int64_t n, int64_t c, int64_t h,
                           int64_t w) {
    return ops_tensor_dense(dtype, data, 4, (int64_t[]){n, c, h, w});
}

ops_tensor ops_tensor_transposed(ops_tensor tensor) {
    ops_tensor result = tensor;
    if (tensor.rank < 2 || tensor.rank > OPS_MAX_RANK)
        return result;
    for (int i = 0; i < 2; i++) {
        result.shape[tensor.rank - 1 - i] = tensor.shape[tensor.rank - 2 + i];
        result.strides[tensor.rank - 1 - i] = tensor.strides[tensor.rank - 2 + i];
    }
    return result;
}

ops_tensor ops_tensor_slice(ops_tensor tensor, int axis, int64_t first, int64_t count) {
    ops_tensor refused = {.dtype = tensor.dtype, .rank = -1};
    if (!has_valid_rank(&tensor) || axis < -tensor.rank || axis >= tensor.rank)
        return refused;
    axis += axis < 0 ? tensor.rank : 0;
    int64_t offset, bits;
    if (first < 0 || count < 0 || first > tensor.shape[axis] ||
        count > tensor.shape[axis] - first ||
        __builtin_mul_overflow(count ? first : 0, tensor.strides[axis], &offset) ||
        __builtin_mul_overflow(offset, ops_dtype_bits(tensor.dtype), &bits) || bits % CHAR_BIT)
        return refused;
    if (tensor.data)
        tensor.data = (char *)tensor.data + bits / CHAR_BIT;
    tensor.shape[axis] = count;
    return tensor;
}

int64_t ops_tensor_elements(const ops_tensor *tensor) {
    if (!has_valid_rank(tensor))
        return 0;
    uint64_t elements = 1;
    for (int axis = 0; axis < tensor->rank; axis++)
        elements *= (uint64_t)tensor->shape[axis];
    return (int64_t)elements;
}

size_t ops_tensor_bytes(const ops_tensor *tensor, size_t *before) {
    size_t below = 0, above = 0, element = ops_dtype_size(tensor->dtype);
    if (ops_tensor_elements(tensor) > 0) {
        above = 1;
        for (int axis = 0; axis < tensor->rank; axis++) {
            size_t reach = (size_t)(tensor->shape[axis] - 1) * (size_t)stride_of(tensor, axis);
            if (tensor->strides[axis] < 0)
                below -= reach;
            else
                above += reach;
        }
    }
    if (is_4_bits(tensor->dtype))
        below = (below + 1) / 2, above = (above + 1) / 2;
    if (before)
        *before = below * element;
    return (below + above) * element;
}

sizes_buffer sizes_text(int count, const int64_t *sizes) {
    sizes_buffer buffer = {"()"};
    size_t used = 0;
    for (int i = 0; i < count; i++)
        used += (size_t)snprintf(buffer.text + used, sizeof buffer.text - used, "%s%" PRId64,
                                 i ? "x" : "", sizes[i]);
    return buffer;
}

ops_status check_tensor(const char *name, const ops_tensor *tensor) {
    if (!ops_dtype_size(tensor->dtype))
        return INVALID("%s has an unknown type (%d)", name, (int)tensor->dtype);
    if (!has_valid_rank(tensor))
        return INVALID("%s's rank (%d) must be from 0 to %d", name, tensor->rank, OPS_MAX_RANK);
    double elements = 1, span = 1;
    for (int axis = 0; axis < tensor->rank; axis++) {
        if (tensor->shape[axis] < 0)
            return INVALID("%s's shape (%s) must not be negative", name, SHAPE_TEXT(tensor));
        double size = (double)max64(tensor->shape[axis], 1);
        elements *= size;
        span += (size - 1) * __builtin_fabs((double)tensor->strides[axis]);
    }
    if (elements > (double)MAX_EXTENT || span * dtypes[tensor->dtype].bytes > (double)MAX_EXTENT)
        return INVALID("%s (shape %s, strides %s) is too large: the limit is 2^56 bytes", name,
                       SHAPE_TEXT(tensor), sizes_text(tensor->rank, tensor->strides).text);
    return OPS_OK;
}

ops_status check_float(const char *name, const ops_tensor *tensor) {
    if (tensor && !is_float(tensor->dtype))
        return UNSUPPORTED("the type of %s (%s) must be a float type: f32, f16 or bf16", name,
                           dtype_names[tensor->dtype]);
    return OPS_OK;
}

ops_status check_shape(const char *name, const ops_tensor *tensor, int rank, const int64_t *shape) {
    if (tensor->rank != rank || memcmp(tensor->shape, shape, (size_t)rank * sizeof *shape) != 0)
        return INVALID("%s's shape (%s) must be %s", name, SHAPE_TEXT(tensor),
                       sizes_text(rank, shape).text);
    return OPS_OK;
}

ops_status broadcast_strides(const char *name, const ops_tensor *tensor, int rank,
                             const int64_t *shape, int64_t *strides) {
    bool fits = tensor->rank <= rank;
    for (int axis = 0; fits && axis < rank; axis++) {
        int own = axis - (rank - tensor->rank);
        fits = own < 0 || tensor->shape[own] == 1 || tensor->shape[own] == shape[axis];
        strides[axis] = own < 0 ? 0 : stride_of(tensor, own);
    }
    if (!fits)
        return INVALID("%s's shape (%s) must broadcast to %s", name, SHAPE_TEXT(tensor),
                       sizes_text(rank, shape).text);
    return OPS_OK;
}

bool same_shape(const ops_tensor *a, const ops_tensor *b) {
    return a->rank == b->rank && !memcmp(a->shape, b->shape, (size_t)a->rank * sizeof *a->shape);
}

bool same_layout(const ops_tensor *a, const ops_tensor *b) {
    if (!same_shape(a, b))
        return false;
    for (int axis = 0; axis < a->rank; axis++)
        if (stride_of(a, axis) != stride_of(b, axis))
            return false;
    return true;
}

bool is_channels_last(const ops_tensor *tensor) {
    for (int axis = 2; axis < tensor->rank; axis++)
        if (tensor->shape[axis] > 1 && tensor->strides[axis] == 1 && tensor->strides[1] != 1)
            return false;
    return true;
}

int64_t offset_of(const ops_tensor *tensor, const int64_t *index) {
    int64_t offset = 0;
    for (int axis = 0; axis < tensor->rank; axis++)
        offset += index[axis] * stride_of(tensor, axis);
    return offset;
}

void unravel(int64_t position, int rank, const int64_t *shape, int64_t *index) {
    for (int axis = rank - 1; axis >= 0; axis--) {
        index[axis] = position % shape[axis];
        position /= shape[axis];
    }
}
