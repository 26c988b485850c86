/* Dynamic scales and zero points, for the host and the GPU alike. */
#ifndef OPS_QUANTIZE_PARAMETERS_H
#define OPS_QUANTIZE_PARAMETERS_H

#include "quantize/quantize.h"

#include <math.h>
#include <string.h>

#ifdef __CUDACC__
#define ON_ANY_DEVICE static inline __host__ __device__
#else
#define ON_ANY_DEVICE static inline
#endif

/* The values of a quantized type. */
typedef struct levels {
    float lowest, highest;
} levels;

static inline levels levels_of(ops_dtype dtype) {
    levels l = {(float)dtypes[dtype].lowest, (float)dtypes[dtype].highest};
    return l;
}

/* Beyond this, half a step past 448, FP8 without saturation has only NaN. */
#define E4M3_OVERFLOW 464.0F

ON_ANY_DEVICE float float_from_bits(uint32_t bits) {
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

/* Before it is rounded to its type. */
ON_ANY_DEVICE float scale_for(reach r, levels l, bool has_zero_point) {
    if (!has_zero_point)
        return float_from_bits(r.below > r.above ? r.below : r.above) / l.highest;
    float below = float_from_bits(r.below), above = float_from_bits(r.above);
    float steps = l.highest - l.lowest;
    return below + above < INFINITY ? (below + above) / steps : below / steps + above / steps;
}

ON_ANY_DEVICE float zero_point_for(reach r, levels l, float scale) {
    float zero = rintf(l.lowest + float_from_bits(r.below) / scale);
    return zero < l.highest ? zero : zero >= l.highest ? l.highest : 0; /* the last is for NaN */
}

#endif
