/* A weights_job as kernels take it, and storing its sums. */
#ifndef OPS_CONV_CUDA_BACKWARD_JOB_CUH
#define OPS_CONV_CUDA_BACKWARD_JOB_CUH

#include "cuda/index.cuh"
#include "cuda/mma.cuh"

extern "C" {
#include "conv/cuda/backward/job.h"
}

constexpr int QUAD = 4;

struct device_job : weights_job {
    radix by_output[AXES], by_taps[AXES];
    bool stores_quads; /* the destination has its channels in aligned fours */

    device_job() = default;
    device_job(const weights_job &job) : weights_job(job) {
        const filter_strides &s = to.strides;
        int64_t others = s.group | s.filter | factor[WINDOWED].channels;
        for (int axis = 0; axis < AXES; axis++) {
            const conv_axis &a = factor[WINDOWED].axis[axis];
            by_output[axis] = a.out, by_taps[axis] = a.taps;
            others |= s.axis[axis];
        }
        stores_quads = s.channel == 1 && others % QUAD == 0 &&
                       (uintptr_t)to.data % (QUAD * float_bytes(to.dtype)) == 0;
    }

    DEVICE int64_t tap_offset(int64_t tap) const {
        int64_t offset = by_taps[WIDTH].peel(tap) * to.strides.axis[WIDTH];
        offset += by_taps[HEIGHT].peel(tap) * to.strides.axis[HEIGHT];
        return offset + tap * to.strides.axis[DEPTH];
    }

    DEVICE void store(int64_t offset, float sum) const {
        if (to.accumulate)
            sum += load_float(to.dtype, to.data, offset);
        store_float(to.dtype, to.data, offset, sum);
    }

    template <typename T>
    DEVICE void store_quad(T *at, float4 sum) const {
        float sums[QUAD] = {sum.x, sum.y, sum.z, sum.w}, held[QUAD];
        if (to.accumulate) {
            load_floats(at, held);
            UNROLLED_FOR (i, QUAD)
                sums[i] += held[i];
        }
        store_floats(at, sums);
    }

    /* Calls `f` with the destination's data as a pointer to its type. */
    template <typename F>
    DEVICE void with_destination(F f) const {
        if (to.dtype == OPS_F32)
            f((float *)to.data);
        else if (to.dtype == OPS_F16)
            f((half *)to.data);
        else
            f((bfloat *)to.data);
    }
};

#endif
