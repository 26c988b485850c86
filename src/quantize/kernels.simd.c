/* A chunk passes through buffers of f32: read, compute, write. The loops over narrow integers are
 * left to the compiler's vectorizer. */
#include "quantize/kernels.h"
#include "quantize/parameters.h"
#include "simd/pairs.h"

enum { AHEAD_BYTES = 4096 };

/* e4m3 has 3 bits of significand where f32 has 23, and an exponent bias 120 lower. */
enum { E4M3_SHIFT = 20, E4M3_REBIAS = 120 << 3, E4M3_NAN = 0x7f, E4M3_SMALLEST_NORMAL = 8 };

SIMD_INLINE uint32_t bits_of(float value) {
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

/* Masks, not branches, so that the loops around these are vectorized. */
SIMD_INLINE uint32_t choose(bool condition, uint32_t a, uint32_t b) {
    return b ^ ((a ^ b) & -(uint32_t)condition);
}

SIMD_INLINE float from_e4m3(int32_t byte) {
    int32_t size = byte & E4M3_NAN;
    uint32_t bits = choose(size < E4M3_SMALLEST_NORMAL, bits_of((float)size * 0x1p-9F),
                           (uint32_t)(size + E4M3_REBIAS) << E4M3_SHIFT);
    return float_from_bits(choose(size == E4M3_NAN, bits_of(NAN), bits) | (uint32_t)(byte >> 7)
                                                                              << 31);
}

/* For a value within the range, or NaN. */
SIMD_INLINE uint8_t to_e4m3(float value) {
    uint32_t size = bits_of(fabsf(value)), half = (1 << (E4M3_SHIFT - 1)) - 1;
    uint32_t normal = ((size + half + (size >> E4M3_SHIFT & 1)) >> E4M3_SHIFT) - E4M3_REBIAS;
    uint32_t small = bits_of(fabsf(value) + 0x1p14F) & 15; /* its last place is 2^-9 */
    uint32_t byte = choose(size < bits_of(0x1p-6F), small, normal);
    return (uint8_t)(choose(size > bits_of(INFINITY), E4M3_NAN, byte) | bits_of(value) >> 31 << 7);
}

/* The elements that can move as whole, neighbouring bytes. */
static range bytewise(line l, int64_t count) {
    if (l.step != 1)
        return (range){0, 0};
    int64_t head = is_4_bits(l.dtype) ? l.offset & 1 : 0;
    return (range){head, is_4_bits(l.dtype) ? (count - head) & -2 : count};
}

/* The first index from i on that is not in a range. */
static int64_t outside(range r, int64_t i) {
    return i == r.first ? i + r.count : i;
}

static uint8_t *byte_at(line l, int64_t i) {
    return (uint8_t *)l.data +
           (is_4_bits(l.dtype) ? (l.offset + i) / 2 : (l.offset + i) * dtypes[l.dtype].bytes);
}

static void read_bytes(float *restrict to, ops_dtype dtype, const uint8_t *restrict from,
                       int64_t count) {
    int flip = dtype == OPS_S8 ? 128 : dtype == OPS_S4 ? 8 : 0; /* the sign bit */
    if (dtype == OPS_S32)
        for (int64_t i = 0; i < count; i++)
            to[i] = (float)((const int32_t *)from)[i];
    else if (dtype == OPS_F8_E4M3)
        for (int64_t i = 0; i < count; i++)
            to[i] = from_e4m3(from[i]);
    else if (is_4_bits(dtype))
        for (int64_t i = 0; i < count / 2; i++) {
            to[2 * i] = (float)(((from[i] & 15) ^ flip) - flip);
            to[2 * i + 1] = (float)((from[i] >> 4 ^ flip) - flip);
        }
    else
        for (int64_t i = 0; i < count; i++)
            to[i] = (float)((from[i] ^ flip) - flip);
}

static void write_bytes(uint8_t *restrict to, ops_dtype dtype, const float *restrict from,
                        int64_t count) {
    if (dtype == OPS_F8_E4M3)
        for (int64_t i = 0; i < count; i++)
            to[i] = to_e4m3(from[i]);
    else if (is_4_bits(dtype))
        for (int64_t i = 0; i < count / 2; i++)
            to[i] = (uint8_t)(((int)from[2 * i] & 15) | ((int)from[2 * i + 1] & 15) << 4);
    else
        for (int64_t i = 0; i < count; i++)
            to[i] = (uint8_t)(int)from[i];
}

static bool is_real(ops_dtype dtype) {
    return dtype == OPS_F32 || dtype == OPS_F16 || dtype == OPS_BF16;
}

SIMD_INLINE void read_floats(ops_dtype dtype, float *to, line from, int64_t count) {
    int64_t i = 0;
    for (vf x[2]; from.step == 1 && i <= count - PAIR; i += PAIR) {
        load_pair_as(dtype, IN_ORDER, float_at(dtype, from.data, from.offset + i), x);
        store_pair_as(OPS_F32, IN_ORDER, to + i, x[0], x[1]);
    }
    for (; i < count; i += LANES)
        vf_store(to + i,
                 vf_gather_upto_as(dtype, float_at(dtype, from.data, from.offset + i * from.step),
                                   from.step, count - i));
}

static const float *read(line from, int64_t count, float *buffer) {
    if (from.dtype == OPS_F32 && (from.step == 1 || count == 1))
        return (const float *)from.data + from.offset;
    if (is_real(from.dtype)) {
        WITH_FLOAT_TYPE(from.dtype, read_floats, buffer, from, count);
        return buffer;
    }
    range whole = bytewise(from, count);
    if (whole.count > 0)
        read_bytes(buffer + whole.first, from.dtype, byte_at(from, whole.first), whole.count);
    for (int64_t i = outside(whole, 0); i < count; i = outside(whole, i + 1))
        buffer[i] = (float)ops_element_get(from.dtype, from.data, from.offset + i * from.step);
    return buffer;
}

static void write_narrow(line to, const float *from, int64_t count) {
    range whole = bytewise(to, count);
    if (whole.count > 0)
        write_bytes(byte_at(to, whole.first), to.dtype, from + whole.first, whole.count);
    for (int64_t i = outside(whole, 0); i < count; i = outside(whole, i + 1))
        ops_element_set(to.dtype, to.data, to.offset + i * to.step, from[i]);
}

/* A scale or zero point for each element of a chunk. Element i has data[i & mask]. */
typedef struct parameter {
    const float *data;
    int64_t mask;
} parameter;

enum { PADDED = CHUNK + MAX_LANES };

static parameter expand(const chunk *c, int tensor, float buffer[PADDED]) {
    line from = c->tensor[tensor];
    if (!from.dtype || from.step == 0 || c->first_group >= c->count) {
        vf_store(buffer, vf_set(from.dtype ? *read(from, 1, buffer) : 0));
        return (parameter){buffer, 0};
    }
    if (c->group_size == 1)
        return (parameter){read(from, c->count, buffer), -1};
    float own[PADDED];
    const float *value = read(from, ceil_div(c->count - c->first_group, c->group_size) + 1, own);
    for (int64_t first = 0, end = c->first_group; first < c->count;
         first = end, end += c->group_size) {
        vf all = vf_set(*value++);
        for (int64_t i = first; i < min64(end, c->count); i += LANES)
            vf_store(buffer + i, all);
    }
    return (parameter){buffer, -1};
}

SIMD_INLINE vf vector_of(parameter p, int64_t i, int64_t count) {
    return vf_load_upto(p.data + (i & p.mask), count);
}

SIMD_INLINE vf to_integer(vf x, vf zero, levels l) {
    const vf whole_numbers = vf_set(0x1.8p23F); /* adding it rounds to even */
    vf number = (vf)((vbits)x & (x == x));      /* NOLINT(misc-redundant-expression) */
    vf rounded = vf_sub(vf_add(number, whole_numbers), whole_numbers);
    return vf_clamp(vf_add(rounded, zero), vf_set(l.lowest), vf_set(l.highest));
}

SIMD_INLINE vf to_fp8_range(vf x, levels l, bool saturates) {
    vf limit = vf_set(saturates ? INFINITY : E4M3_OVERFLOW);
    vf clamped = vf_clamp(x, vf_set(l.lowest), vf_set(l.highest));
    return vf_select(vf_less(limit, vf_abs(x)), vf_set(NAN), clamped);
}

SIMD_INLINE vf quantize_vector(const chunk *c, bool to_fp8, vf x, parameter scale, parameter zero,
                               levels l, int64_t i, int64_t count) {
    vf steps = vf_div(x, vector_of(scale, i, count)), z = vector_of(zero, i, count);
    /* Unlike adding 0, subtracting it keeps the sign of -0. */
    return to_fp8 ? to_fp8_range(vf_sub(steps, vf_sub(vf_zero(), z)), l, c->saturates)
                  : to_integer(steps, z, l);
}

SIMD_INLINE void quantize_as(ops_dtype dtype, const chunk *c, const void *x, float *values) {
    float scales[PADDED], zeros[PADDED];
    const parameter scale = expand(c, QUANTIZE_SCALE, scales),
                    zero = expand(c, QUANTIZE_ZERO, zeros);
    const levels l = levels_of(c->tensor[QUANTIZE_Y].dtype);
    const bool to_fp8 = c->tensor[QUANTIZE_Y].dtype == OPS_F8_E4M3;
    int64_t i = 0;
    for (int64_t end = to_fp8 ? 0 : c->count & -LANES; i < end; i += LANES) {
        const void *from = float_at(dtype, x, i);
        prefetch_floats(from, AHEAD_BYTES, 1);
        vf_store(values + i,
                 quantize_vector(c, false, vf_load_as(dtype, from), scale, zero, l, i, LANES));
    }
    for (; i < c->count; i += LANES) {
        vf part = vf_load_upto_as(dtype, float_at(dtype, x, i), c->count - i);
        vf_store(values + i, quantize_vector(c, to_fp8, part, scale, zero, l, i, c->count - i));
    }
}

static void quantize(const chunk *c) {
    float values[PADDED];
    const line from = c->tensor[QUANTIZE_X];
    const bool in_place = is_real(from.dtype) && from.step == 1;
    const void *x =
        in_place ? float_at(from.dtype, from.data, from.offset) : read(from, c->count, values);
    WITH_FLOAT_TYPE(in_place ? from.dtype : OPS_F32, quantize_as, c, x, values);
    write_narrow(c->tensor[QUANTIZE_Y], values, c->count);
}

SIMD_INLINE vf dequantize_vector(const float *x, parameter scale, parameter zero, int64_t i,
                                 int64_t count) {
    return vf_mul(vf_sub(vf_load_upto(x + i, count), vector_of(zero, i, count)),
                  vector_of(scale, i, count));
}

SIMD_INLINE void dequantize_as(ops_dtype dtype, line to, const float *x, parameter scale,
                               parameter zero, int64_t count) {
    int64_t i = 0;
    for (; to.step == 1 && i <= count - PAIR; i += PAIR)
        store_pair_as(dtype, IN_ORDER, float_at(dtype, to.data, to.offset + i),
                      dequantize_vector(x, scale, zero, i, LANES),
                      dequantize_vector(x, scale, zero, i + LANES, LANES));
    for (; i < count; i += LANES)
        vf_scatter_upto_as(dtype, float_at(dtype, to.data, to.offset + i * to.step), to.step,
                           dequantize_vector(x, scale, zero, i, count - i), count - i);
}

static void dequantize(const chunk *c) {
    float values[PADDED], scales[PADDED], zeros[PADDED];
    const line to = c->tensor[QUANTIZE_Y];
    const float *x = read(c->tensor[QUANTIZE_X], c->count, values);
    const parameter scale = expand(c, QUANTIZE_SCALE, scales),
                    zero = expand(c, QUANTIZE_ZERO, zeros);
    WITH_FLOAT_TYPE(to.dtype, dequantize_as, to, x, scale, zero, c->count);
}

/* Compared as signed integers, the largest float is the most positive; unsigned, the most negative.
 */
static reach measure(line from, int64_t count) {
    const uint32_t sign = 0x80000000;
    float buffer[PADDED];
    uint32_t below = sign;
    int32_t above = 0;
    for (int64_t first = 0; first < count; first += CHUNK, from.offset += CHUNK * from.step) {
        int64_t length = min64(count - first, CHUNK);
        const float *x = read(from, length, buffer);
        for (int64_t i = 0; i < length; i++) {
            /* NOLINTNEXTLINE(clang-analyzer-core.CallAndMessage): read() fills all of them */
            uint32_t bits = bits_of(x[i]);
            below = bits > below ? bits : below;
            above = (int32_t)bits > above ? (int32_t)bits : above;
        }
    }
    return (reach){below ^ sign, (uint32_t)above};
}

const quantize_kernels SIMD_NAME(quantize_kernels) = {quantize, dequantize, read, measure};
