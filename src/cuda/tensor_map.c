#include "cuda/tensor_map.h"

#include "core/dtype.h"
#include "cuda/runtime.h"

#include <cudaTypedefs.h>
#include <pthread.h>

enum { FIRST_DRIVER_WITH_TMA = 12000, ROW_BYTES = 128 };

/* The driver's functions come through the runtime, so that the library loads without a driver. */
static PFN_cuTensorMapEncodeTiled_v12000 encode_tiled;
static PFN_cuTensorMapEncodeIm2col_v12000 encode_im2col;

static void find_encoders(void) {
    (void)cudaGetDriverEntryPointByVersion("cuTensorMapEncodeTiled", (void **)&encode_tiled,
                                           FIRST_DRIVER_WITH_TMA, cudaEnableDefault, NULL);
    (void)cudaGetDriverEntryPointByVersion("cuTensorMapEncodeIm2col", (void **)&encode_im2col,
                                           FIRST_DRIVER_WITH_TMA, cudaEnableDefault, NULL);
}

/* A tensor in the driver's terms. */
typedef struct encoding {
    CUtensorMapDataType type;
    cuuint64_t shape[TMA_MAX_RANK], byte_strides[TMA_MAX_RANK];
    cuuint32_t steps[TMA_MAX_RANK];
} encoding;

static ops_status prepare(const tma_tensor *t, encoding *e) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, find_encoders);
    if (!encode_tiled || !encode_im2col)
        return UNSUPPORTED("the CUDA driver lacks tensor maps");
    e->type = t->dtype == OPS_F16           ? CU_TENSOR_MAP_DATA_TYPE_FLOAT16
              : t->dtype == OPS_BF16        ? CU_TENSOR_MAP_DATA_TYPE_BFLOAT16
              : dtypes[t->dtype].bytes == 1 ? CU_TENSOR_MAP_DATA_TYPE_UINT8
              : t->dtype == OPS_S32         ? CU_TENSOR_MAP_DATA_TYPE_INT32
              : t->as_tf32                  ? CU_TENSOR_MAP_DATA_TYPE_TFLOAT32
                                            : CU_TENSOR_MAP_DATA_TYPE_FLOAT32;
    for (int axis = 0; axis < t->rank; axis++) {
        e->shape[axis] = (cuuint64_t)t->shape[axis];
        e->byte_strides[axis] = t->shape[axis] == 1
                                    ? TMA_ALIGNMENT
                                    : (cuuint64_t)(t->strides[axis] * dtypes[t->dtype].bytes);
        e->steps[axis] = 1;
    }
    return OPS_OK;
}

static ops_status encoded(CUresult result) {
    return result == CUDA_SUCCESS
               ? OPS_OK
               : FAIL(OPS_DEVICE_ERROR, "the CUDA driver refuses a tensor map (error %d)", result);
}

ops_status map_tiles(CUtensorMap *map, const tma_tensor *t, const int *box) {
    encoding e;
    TRY(prepare(t, &e));
    return encoded(encode_tiled(
        map, e.type, (cuuint32_t)t->rank, (void *)t->data, e.shape, e.byte_strides + 1,
        (const cuuint32_t *)box, e.steps, CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B,
        CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE));
}

const char *describe_windows(tma_windows *w, int axis, tma_filter_axis filter, bool deep) {
    enum { MOST_STRIDE = 8, SPAN = 256, DEEP_SPAN = 32 }; /* of corners, and of the taps' offsets */
    int64_t span = deep ? DEEP_SPAN : SPAN, lower = -filter.pad;
    int64_t upper = lower + (filter.out - 1) * filter.stride - (filter.in - 1);
    if (min64(lower, upper) < -span / 2 || max64(lower, upper) >= span / 2 ||
        (filter.taps - 1) * filter.dilation >= span || filter.stride > MOST_STRIDE ||
        filter.in > TMA_MOST_COORDINATE)
        return "the padding, stride or dilation is beyond what TMA takes";
    w->lower[axis] = (int)lower, w->upper[axis] = (int)upper, w->stride[axis] = (int)filter.stride;
    return NULL;
}

ops_status map_windows(CUtensorMap *map, const tma_tensor *t, const tma_windows *w, int pixels) {
    encoding e;
    TRY(prepare(t, &e));
    for (int axis = 0; axis < t->rank - 2; axis++)
        e.steps[1 + axis] = (cuuint32_t)w->stride[axis];
    return encoded(encode_im2col(
        map, e.type, (cuuint32_t)t->rank, (void *)t->data, e.shape, e.byte_strides + 1, w->lower,
        w->upper, (cuuint32_t)(ROW_BYTES / dtypes[t->dtype].bytes), (cuuint32_t)pixels, e.steps,
        CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B,
        CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE));
}
