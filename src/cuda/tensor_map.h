/* Describing tensors to Hopper's tensor memory accelerator. */
#ifndef OPS_CUDA_TENSOR_MAP_H
#define OPS_CUDA_TENSOR_MAP_H

#include "core/base.h"

#include <cuda.h>

enum { TMA_MAX_RANK = 5, TMA_SPATIAL = 3, TMA_ALIGNMENT = 16 };

/* Coordinates are 32-bit, and a last box may reach past the end. */
#define TMA_MOST_COORDINATE ((int64_t)INT32_MAX - 1024)
#define TMA_MOST_STRIDE_BYTES (((int64_t)1 << 40) - 1)

/* Axes start with the innermost, which is contiguous. The data and the other strides are multiples
 * of TMA_ALIGNMENT bytes, except along an axis of size 1. Elements outside load as zero and are not
 * stored. */
typedef struct tma_tensor {
    const void *data;
    ops_dtype dtype;
    int rank;
    int64_t shape[TMA_MAX_RANK];
    int64_t strides[TMA_MAX_RANK]; /* in elements */
    bool as_tf32;                  /* f32 is rounded to TF32 as it loads */
} tma_tensor;

/* A box is 128 bytes wide, and lies swizzled() in shared memory. */
ops_status map_tiles(CUtensorMap *map, const tma_tensor *t, const int *box);

/* The windows of a filter over (channel, width, height, [depth,] image). Their first corners run
 * from `lower` to the last pixel plus `upper`, in steps of `stride`. */
typedef struct tma_windows {
    int lower[TMA_SPATIAL], upper[TMA_SPATIAL], stride[TMA_SPATIAL];
} tma_windows;

/* One axis of a filter: output i and tap t meet input i * stride + t * dilation - pad. */
typedef struct tma_filter_axis {
    int64_t in, out, taps, stride, dilation, pad;
} tma_filter_axis;

/* Sets the windows along one axis. Returns why TMA cannot walk them, or null. `deep` images have
 * three axes. */
const char *describe_windows(tma_windows *w, int axis, tma_filter_axis filter, bool deep);

/* A load gives 128 bytes of channels for each of `pixels` windows. */
ops_status map_windows(CUtensorMap *map, const tma_tensor *t, const tma_windows *w, int pixels);

#endif
