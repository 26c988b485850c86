/* Reading small operands, such as a bias, whose type is known only at run time. */
#ifndef OPS_CUDA_PARAMETERS_CUH
#define OPS_CUDA_PARAMETERS_CUH

#include "cuda/types.cuh"

/* data[offset], or `absent` for null, on its way. It has no branch, so that several such loads
 * overlap, and the thread waits only in value(). */
struct pending_float {
    uint32_t wide;
    uint16_t narrow;
    ops_dtype dtype;

    pending_float() = default;
    DEVICE pending_float(float absent, ops_dtype type, const void *data, int64_t offset) {
        wide = __float_as_uint(absent), narrow = 0, dtype = data ? type : OPS_F32;
        asm volatile("{ .reg .pred w, n; setp.ne.b32 w, %2, 0; setp.ne.b32 n, %3, 0;\n"
                     "@w ld.global.b32 %0, [%4]; @n ld.global.b16 %1, [%4]; }"
                     : "+r"(wide), "+h"(narrow)
                     : "r"((int)(data && dtype == OPS_F32)), "r"((int)(dtype != OPS_F32)),
                       "l"((const char *)data + offset * float_bytes(type)));
    }

    DEVICE float value() const {
        float widened = dtype == OPS_F16 ? __half2float(__ushort_as_half(narrow))
                                         : __uint_as_float((uint32_t)narrow << 16);
        return dtype == OPS_F32 ? __uint_as_float(wide) : widened;
    }

    /* value(), where the compiler may not move it ahead of the loads and stores before it. */
    DEVICE float await() {
        asm volatile("" : "+r"(wide), "+h"(narrow)::"memory");
        return value();
    }
};

DEVICE float load_or(float absent, ops_dtype dtype, const void *data, int64_t offset) {
    return pending_float(absent, dtype, data, offset).value();
}

#endif
