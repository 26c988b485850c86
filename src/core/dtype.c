#include "core/dtype.h"

#include "core/decode.h"

#include <float.h>
#include <math.h>
#include <string.h>

const char *const dtype_names[] = {"",    "f32", "f16",  "bf16", "f64", "s8",   "u8",
                                   "s32", "s64", "bool", "s4",   "u4",  "e4m3", NULL};

const dtype_facts dtypes[DTYPE_END] = {
    [OPS_F32] = {4, 24, -126, -FLT_MAX, FLT_MAX},
    [OPS_F16] = {2, 11, -14, -65504, 65504},
    [OPS_BF16] = {2, 8, -126, -0x1.fep127, 0x1.fep127},
    [OPS_F64] = {8, 53, -1022, -DBL_MAX, DBL_MAX},
    [OPS_S8] = {1, 0, 0, INT8_MIN, INT8_MAX},
    [OPS_U8] = {1, 0, 0, 0, UINT8_MAX},
    [OPS_S32] = {4, 0, 0, INT32_MIN, INT32_MAX},
    [OPS_S64] = {8, 0, 0, -0x1p63, 0x1.fffffffffffffp62},
    [OPS_BOOL] = {1, 0, 0, 0, 1},
    [OPS_S4] = {1, 0, 0, -8, 7},
    [OPS_U4] = {1, 0, 0, 0, 15},
    [OPS_F8_E4M3] = {1, 4, -6, -448, 448},
};

size_t ops_dtype_size(ops_dtype dtype) {
    return (unsigned)dtype < DTYPE_END ? (size_t)dtypes[dtype].bytes : 0;
}

int ops_dtype_bits(ops_dtype dtype) {
    return is_4_bits(dtype) ? 4 : 8 * (int)ops_dtype_size(dtype);
}

const char *ops_dtype_name(ops_dtype dtype) {
    return ops_dtype_size(dtype) ? dtype_names[dtype] : "unknown";
}

double round_to_dtype(ops_dtype dtype, double value) {
    const dtype_facts *facts = &dtypes[dtype];
    if (dtype == OPS_BOOL)
        return value != 0;
    if (!is_float(dtype))
        return isnan(value) ? 0 : fmin(fmax(nearbyint(value), facts->lowest), facts->highest);
    if (dtype == OPS_F8_E4M3 && fabs(value) > facts->highest)
        return copysign(facts->highest, value);
    if (dtype == OPS_F64 || value == 0 || !isfinite(value))
        return value;
    int last_bit = (int)max64(ilogb(value), facts->min_exponent) - facts->significant_bits + 1;
    double rounded = nearbyint(value * power_of_two(-last_bit)) * power_of_two(last_bit);
    return fabs(rounded) > facts->highest ? copysign(INFINITY, value) : rounded;
}

static uint32_t bits_of(float value) {
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

/* `value` is already an f16 number. */
static uint16_t encode_f16(float value) {
    float magnitude = fabsf(value);
    uint32_t bits = isnan(value)           ? 0x7e00
                    : isinf(value)         ? 0x7c00
                    : magnitude < 0x1p-14F ? (uint32_t)(magnitude * 0x1p24F)
                                           : (bits_of(magnitude) >> 13) - (112 << 10);
    return (uint16_t)(bits | (signbit(value) ? 0x8000 : 0));
}

static double decode_e4m3(uint8_t bits) {
    uint32_t exponent = bits >> 3 & 15, fraction = bits & 7;
    float magnitude = exponent == 0           ? (float)fraction * 0x1p-9F
                      : (bits & 0x7f) == 0x7f ? NAN
                                              : decode_f32((exponent + 120) << 23 | fraction << 20);
    return bits >> 7 ? -magnitude : magnitude;
}

/* `value` is already an e4m3 number. */
static uint8_t encode_e4m3(float value) {
    float magnitude = fabsf(value);
    uint32_t bits = isnan(value)          ? 0x7f
                    : magnitude < 0x1p-6F ? (uint32_t)(magnitude * 0x1p9F)
                                          : (bits_of(magnitude) >> 20) - (120 << 3);
    return (uint8_t)(bits | (signbit(value) ? 0x80 : 0));
}

static int get_half_byte(const uint8_t *data, int64_t index) {
    return data[floor_div(index, 2)] >> (index & 1) * 4 & 15;
}

/* Atomic, since another thread may be writing the byte's other half. */
static void set_half_byte(void *data, int64_t index, int value) {
    uint8_t *byte = (uint8_t *)data + floor_div(index, 2);
    int shift = (int)(index & 1) * 4;
    __atomic_fetch_and(byte, (uint8_t)(0xf0 >> shift), __ATOMIC_RELAXED);
    __atomic_fetch_or(byte, (uint8_t)((value & 15) << shift), __ATOMIC_RELAXED);
}

double ops_element_get(ops_dtype dtype, const void *data, int64_t index) {
    switch (dtype) {
    case OPS_F32: return ((const float *)data)[index];
    case OPS_F16: return decode_f16(((const uint16_t *)data)[index]);
    case OPS_BF16: return decode_bf16(((const uint16_t *)data)[index]);
    case OPS_F64: return ((const double *)data)[index];
    case OPS_S8: return ((const int8_t *)data)[index];
    case OPS_U8: return ((const uint8_t *)data)[index];
    case OPS_S32: return ((const int32_t *)data)[index];
    case OPS_S64: return (double)((const int64_t *)data)[index];
    case OPS_BOOL: return ((const uint8_t *)data)[index] != 0;
    case OPS_S4: return (get_half_byte(data, index) ^ 8) - 8;
    case OPS_U4: return get_half_byte(data, index);
    case OPS_F8_E4M3: return decode_e4m3(((const uint8_t *)data)[index]);
    }
    return NAN;
}

void ops_element_set(ops_dtype dtype, void *data, int64_t index, double value) {
    if (!ops_dtype_size(dtype))
        return;
    if (dtype != OPS_F32)
        value = round_to_dtype(dtype, value);
    switch (dtype) {
    case OPS_F32: ((float *)data)[index] = (float)value; break;
    case OPS_F16: ((uint16_t *)data)[index] = encode_f16((float)value); break;
    case OPS_BF16: ((uint16_t *)data)[index] = (uint16_t)(bits_of((float)value) >> 16); break;
    case OPS_F64: ((double *)data)[index] = value; break;
    case OPS_S8: ((int8_t *)data)[index] = (int8_t)value; break;
    case OPS_U8:
    case OPS_BOOL: ((uint8_t *)data)[index] = (uint8_t)value; break;
    case OPS_S32: ((int32_t *)data)[index] = (int32_t)value; break;
    case OPS_S64: ((int64_t *)data)[index] = (int64_t)value; break;
    case OPS_S4:
    case OPS_U4: set_half_byte(data, index, (int)value); break;
    case OPS_F8_E4M3: ((uint8_t *)data)[index] = encode_e4m3((float)value); break;
    }
}
