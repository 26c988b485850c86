/* Tensor descriptors: plain values that say where the elements of a tensor lie. */
#ifndef OPS_TENSOR_H
#define OPS_TENSOR_H

#include <ops/status.h>

#include <stddef.h>
#include <stdint.h>

#define OPS_MAX_RANK 8
#define OPS_MAX_SPATIAL 3 /* the axes of an image, after N and C */

typedef enum ops_dtype {
    OPS_F32 = 1,
    OPS_F16 = 2,
    OPS_BF16 = 3,
    OPS_F64 = 4, /* computed with on the reference device only */
    OPS_S8 = 5,
    OPS_U8 = 6,
    OPS_S32 = 7,
    OPS_S64 = 8,
    OPS_BOOL = 9, /* one byte; any value but 0 is true */

    /* Only GEMM and the quantizing operators take these. */
    OPS_S4 = 10,
    OPS_U4 = 11,
    OPS_F8_E4M3 = 12 /* FP8 with NaN but no infinities; larger values become +-448 */
} ops_dtype;

/* Element (i0, i1, ...) lies at data + i0 * strides[0] + i1 * strides[1] + ..., counted in
 * elements. The context of a call says which device the memory is on.
 *
 * - Axes are always in logical order (N, C, spatial...); a layout is only a choice of strides.
 * - Strides may be negative, and an input's may be 0. The stride of a size-1 axis is ignored.
 * - 4-bit elements lie two to a byte, low half first: the one at offset i is in byte floor(i / 2).
 * - `data` needs only its element's alignment, and may be null if the tensor is empty.
 * - An output must not share elements with itself or with another operand, except in the in-place
 *   forms that its operator's header names. */
typedef struct ops_tensor {
    void *data;
    ops_dtype dtype;
    int32_t rank;
    int64_t shape[OPS_MAX_RANK];
    int64_t strides[OPS_MAX_RANK];
} ops_tensor;

/* The functions that describe memory do not read it. Unless it is told so, GCC warns of outputs
 * that are still uninitialized. */
#if __GNUC__ >= 11
#define OPS_DESCRIBES_DATA __attribute__((access(none, 2)))
#else
#define OPS_DESCRIBES_DATA
#endif

/* A row-major tensor: the last axis is contiguous. */
OPS_API ops_tensor ops_tensor_dense(ops_dtype dtype, const void *data, int rank,
                                    const int64_t *shape) OPS_DESCRIBES_DATA;

/* A tensor of logical shape (N, C, spatial...) whose channels are contiguous. */
OPS_API ops_tensor ops_tensor_channels_last(ops_dtype dtype, const void *data, int rank,
                                            const int64_t *shape) OPS_DESCRIBES_DATA;

OPS_API ops_tensor ops_tensor_vector(ops_dtype dtype, const void *data,
                                     int64_t length) OPS_DESCRIBES_DATA;
OPS_API ops_tensor ops_tensor_matrix(ops_dtype dtype, const void *data, int64_t rows,
                                     int64_t cols) OPS_DESCRIBES_DATA;

/* Images. The sizes are given in memory order; both results have the shape (n, c, h, w). */
OPS_API ops_tensor ops_tensor_nhwc(ops_dtype dtype, const void *data, int64_t n, int64_t h,
                                   int64_t w, int64_t c) OPS_DESCRIBES_DATA;
OPS_API ops_tensor ops_tensor_nchw(ops_dtype dtype, const void *data, int64_t n, int64_t c,
                                   int64_t h, int64_t w) OPS_DESCRIBES_DATA;
#undef OPS_DESCRIBES_DATA

/* The same memory with its last two axes exchanged. */
OPS_API ops_tensor ops_tensor_transposed(ops_tensor tensor);

/* `count` positions of one axis, from `first` on: a crop, or one part of a concatenation. If they
 * lie outside the tensor, or start within a byte, the result has rank -1, which calls refuse. */
OPS_API ops_tensor ops_tensor_slice(ops_tensor tensor, int axis, int64_t first, int64_t count);

OPS_API int64_t ops_tensor_elements(const ops_tensor *tensor);

/* The bytes from a tensor's lowest element to the end of its highest. Negative strides put some
 * of them before `data`; `before`, unless null, receives how many. */
OPS_API size_t ops_tensor_bytes(const ops_tensor *tensor, size_t *before);

/* The size of an element, or 0 for an unknown type. In bytes, that of a 4-bit type rounds up to 1;
 * ops_tensor_bytes() tells how much memory a tensor takes. */
OPS_API size_t ops_dtype_size(ops_dtype dtype);
OPS_API int ops_dtype_bits(ops_dtype dtype);

/* "f32", "bf16", ..., or "unknown". */
OPS_API const char *ops_dtype_name(ops_dtype dtype);

/* Reads or writes data[index] in host memory. Writing rounds to even; integers and FP8
 * saturate. */
OPS_API double ops_element_get(ops_dtype dtype, const void *data, int64_t index);
OPS_API void ops_element_set(ops_dtype dtype, void *data, int64_t index, double value);

#endif
