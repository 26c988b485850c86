/* A nest of loops as kernels walk it: each thread takes its position apart. */
#ifndef OPS_TENSOR_LOOPS_CUH
#define OPS_TENSOR_LOOPS_CUH

#include "cuda/index.cuh"
#include "cuda/types.cuh"

extern "C" {
#include "core/nest.h"
#include "core/solver.h"
}

/* The first TENSORS tensors of a nest, whose innermost loop goes in steps of `step`. */
template <int TENSORS>
struct stepped_nest {
    int rank;
    int64_t count;
    radix size[OPS_MAX_RANK];
    int64_t stride[OPS_MAX_RANK][TENSORS];

    stepped_nest() = default;
    stepped_nest(const nest &n, int64_t step) : rank(n.rank), count(1) {
        for (int level = 0; level < rank; level++, step = 1) {
            size[level] = ceil_div(n.loops[level].size, step);
            count *= size[level].size;
            for (int t = 0; t < TENSORS; t++)
                stride[level][t] = n.loops[level].stride[t] * step;
        }
    }

    /* Returns the index along the innermost loop. */
    DEVICE int64_t locate(int64_t position, int64_t (&offset)[TENSORS]) const {
        int64_t inner = rank > 1 ? size[0].peel(position) : position;
        UNROLLED_FOR (t, TENSORS)
            offset[t] = inner * stride[0][t];
#pragma unroll 1
        for (int level = 1; level < rank; level++) {
            int64_t index = level + 1 < rank ? size[level].peel(position) : position;
            UNROLLED_FOR (t, TENSORS)
                offset[t] += index * stride[level][t];
        }
        return inner;
    }
};

/* Whether all loops from `first` on keep a tensor at multiples of `elements`. */
inline bool keeps_alignment(const nest &n, int first, int tensor, int64_t elements) {
    for (int level = first; level < n.rank; level++)
        if (n.loops[level].stride[tensor] % elements)
            return false;
    return true;
}

/* N aligned elements of a type that is known only at run time, or one element N times. */
template <int N>
DEVICE void load_row(ops_dtype dtype, const void *data, int64_t offset, float (&values)[N],
                     bool repeats = false) {
    if (N == 1 || repeats) {
        float value = load_float(dtype, data, offset);
        UNROLLED_FOR (i, N)
            values[i] = value;
    } else if (dtype == OPS_F32) {
        load_floats((const float *)data + offset, values);
    } else if (dtype == OPS_F16) {
        load_floats((const half *)data + offset, values);
    } else {
        load_floats((const bfloat *)data + offset, values);
    }
}

template <int N>
DEVICE void store_row(ops_dtype dtype, void *data, int64_t offset, const float (&values)[N]) {
    if (dtype == OPS_F32)
        store_floats((float *)data + offset, values);
    else if (dtype == OPS_F16)
        store_floats((half *)data + offset, values);
    else
        store_floats((bfloat *)data + offset, values);
}

/* Rounds to even and saturates; NaN gives 0. */
template <typename Real>
DEVICE int64_t whole_within(Real value, int64_t low, int64_t high) {
    return value != value ? 0 : max(low, min(high, (int64_t)llrint(value)));
}

/* The one configuration of a kernel that memory bounds. */
inline void offer_pass(const request *r, offers *to, int64_t knob, double bytes) {
    config c = {};
    c.knob[0] = knob;
    c.seconds = CUDA_LAUNCH_SECONDS + cuda_memory_seconds(r->machine, bytes);
    offer(to, &c);
}

#endif
