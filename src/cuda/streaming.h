/* Host code that the solvers of memory-bound operators share. */
#ifndef OPS_CUDA_STREAMING_H
#define OPS_CUDA_STREAMING_H

#include "core/nest.h"
#include "cuda/runtime.h"

/* The widest access of a thread. A chunk is so many bytes of neighbouring elements. */
enum { CHUNK_BYTES = 16 };

static inline int chunk_elements(ops_dtype dtype) {
    return CHUNK_BYTES / (int)ops_dtype_size(dtype);
}

/* Whether a tensor's strides in the loops from `first` outwards are multiples of `elements`. */
bool steps_by(const nest *n, int first, int tensor, int64_t elements);

static inline bool steps_by_chunks(const nest *n, int first, int tensor, ops_dtype dtype) {
    return steps_by(n, first, tensor, chunk_elements(dtype));
}

/* Offers one configuration, whose time is that of one kernel that moves so many elements. */
void offer_streaming(const request *r, offers *to, int64_t knob, double elements, ops_dtype dtype);

/* Refuses an x that is not f32, f16 or bf16. */
ops_status check_cuda_float(const ops_tensor *x);

/* Refuses a tensor, unless it is null, whose type is not x's or, with `or_f32`, f32. */
ops_status check_type_like(const char *name, const ops_tensor *t, const ops_tensor *x, bool or_f32);

#endif
