/* Elements whose type is known only at run time, for the kernels of the tensor operators. */
#ifndef OPS_TENSOR_ROWS_CUH
#define OPS_TENSOR_ROWS_CUH

#include "cuda/streaming.cuh"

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

#endif
