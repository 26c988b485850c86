/* From bits to numbers, inline, since the reference spends most of its time here. */
#ifndef OPS_CORE_DECODE_H
#define OPS_CORE_DECODE_H

#include <math.h>
#include <stdint.h>
#include <string.h>

/* For an exponent of a normal double. */
static inline double power_of_two(int exponent) {
    double value;
    memcpy(&value, &(uint64_t){(uint64_t)(exponent + 1023) << 52}, sizeof value);
    return value;
}

static inline float decode_f32(uint32_t bits) {
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

static inline float decode_bf16(uint16_t bits) {
    return decode_f32((uint32_t)bits << 16);
}

/* A whole number of last places. Signs and zeros are unpredictable, so they take no branch. */
static inline float decode_f16(uint16_t bits) {
    uint32_t sign = bits >> 15, exponent = bits >> 10 & 31, fraction = bits & 1023;
    if (exponent == 31)
        return copysignf(fraction ? NAN : INFINITY, sign ? -1.0F : 1.0F);
    uint32_t is_normal = exponent != 0;
    float last_place = decode_f32(sign << 31 | (exponent + 103 - is_normal) << 23);
    return (float)(int)(is_normal << 10 | fraction) * last_place;
}

#endif
