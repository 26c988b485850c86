/* Reading small operands, such as a bias, whose type is known only at run time. */
#ifndef OPS_CUDA_PARAMETERS_CUH
#define OPS_CUDA_PARAMETERS_CUH

#include "cuda/types.cuh"

/* data[offset], or `absent` for null. It has no branch, so that several such loads overlap. */
DEVICE float load_or(float absent, ops_dtype dtype, const void *data, int64_t offset) {
    uint32_t wide = __float_as_uint(absent);
    uint16_t narrow = 0;
    bool is_wide = data && dtype == OPS_F32, is_narrow = data && dtype != OPS_F32;
    asm volatile("{ .reg .pred w, n; setp.ne.b32 w, %2, 0; setp.ne.b32 n, %3, 0;\n"
                 "@w ld.global.b32 %0, [%4]; @n ld.global.b16 %1, [%4]; }"
                 : "+r"(wide), "+h"(narrow)
                 : "r"((int)is_wide), "r"((int)is_narrow),
                   "l"((const char *)data + offset * float_bytes(dtype)));
    float widened = dtype == OPS_F16 ? __half2float(__ushort_as_half(narrow))
                                     : __uint_as_float((uint32_t)narrow << 16);
    return is_narrow ? widened : __uint_as_float(wide);
}

#endif
