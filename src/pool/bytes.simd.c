/* Pooling of u8 and s8, in integers. Flipping the top bit makes an s8 the u8 that is 128 larger, so
 * one kernel serves both. A vector holds the same tap of neighbouring channels or, with the
 * channels first, of the windows at neighbouring columns, of which the stride then picks some. */
#include "pool/tile.h"

#include <string.h>

enum {
    BYTES = sizeof(vf),
    PAIR_TAPS = 257, /* so many bytes have a sum that fits 16 bits */
    FLOAT_TAPS = EXACT_BYTE_SUM / UINT8_MAX
};

typedef uint8_t vbytes __attribute__((vector_size(BYTES)));
typedef uint32_t vwords __attribute__((vector_size(BYTES)));

/* The taps of one window that lie in x. */
typedef struct byte_window {
    const uint8_t *first;
    int64_t count[AXES], step[AXES], taps;
    double divisor;
    uint8_t flip;
    int32_t zero; /* after the flip */
} byte_window;

/* Some lanes of a vector, `step` apart in memory. */
typedef struct byte_lanes {
    int64_t offset, step, count;
} byte_lanes;

#define EACH_TAP(x, w, offset)                                                                     \
    for (int64_t d = 0; d < (w)->count[DEPTH]; d++)                                                \
        for (int64_t h = 0; h < (w)->count[HEIGHT]; h++)                                           \
            for (int64_t i = 0, x = (offset) + d * (w)->step[DEPTH] + h * (w)->step[HEIGHT];       \
                 i < (w)->count[WIDTH]; i++, x += (w)->step[WIDTH])

SIMD_INLINE vbytes load_bytes(const byte_window *w, int64_t offset, byte_lanes at) {
    vbytes x = {0};
    if (at.step == 1)
        memcpy(&x, w->first + offset, (size_t)at.count);
    for (int64_t i = 0; at.step != 1 && i < at.count; i++)
        x[i] = w->first[offset + i * at.step];
    return x ^ w->flip;
}

SIMD_INLINE vbytes larger_bytes(vbytes a, vbytes b) {
    vbytes larger;
    for (int i = 0; i < BYTES; i++)
        larger[i] = a[i] > b[i] ? a[i] : b[i];
    return larger;
}

/* The average, less the zero point, before it is rounded and clamped. */
SIMD_INLINE vf quotient_of(const byte_window *w, vwords sums) {
    vbits centred = (vbits)(sums - (uint32_t)(w->zero * w->taps));
    if (w->taps <= FLOAT_TAPS)
        return vf_div(__builtin_convertvector(centred, vf), vf_set((float)w->divisor));
    vf rounded;
    for (int i = 0; i < LANES; i++)
        rounded[i] = (float)nearbyint(centred[i] / w->divisor);
    return rounded;
}

/* Each word of a vector is summed as two pairs of 16 bits, and those as four words. */
SIMD_INLINE vbytes average_bytes(const byte_window *w, byte_lanes at) {
    const uint32_t low_bytes = 0x00ff00ff;
    vwords sums[4] = {{0}}, even = {0}, odd = {0}, packed = {0};
    int64_t left = w->taps, room = min64(left, PAIR_TAPS);
    EACH_TAP(x, w, at.offset) {
        vwords words = (vwords)load_bytes(w, x, at);
        even += words & low_bytes, odd += words >> 8 & low_bytes;
        if (--room > 0)
            continue;
        sums[0] += even & UINT16_MAX, sums[1] += odd & UINT16_MAX;
        sums[2] += even >> 16, sums[3] += odd >> 16;
        even = odd = (vwords){0}, room = min64(left -= PAIR_TAPS, PAIR_TAPS);
    }
    const float units_last = 0x1.8p23F; /* adding it rounds to even, into the low bits */
    UNROLLED_FOR (k, 4) {
        vf q = vf_clamp(quotient_of(w, sums[k]), vf_set((float)-w->zero),
                        vf_set((float)(UINT8_MAX - w->zero)));
        packed |= (((vwords)vf_add(q, vf_set(units_last)) + (uint32_t)w->zero) & UINT8_MAX)
                  << 8 * k;
    }
    return (vbytes)packed;
}

SIMD_INLINE vbytes pool_lanes(bool is_max, const byte_window *w, byte_lanes at) {
    if (!is_max)
        return average_bytes(w, at) ^ w->flip;
    vbytes best = {0};
    EACH_TAP(x, w, at.offset)
    best = larger_bytes(best, load_bytes(w, x, at));
    return best ^ w->flip;
}

static vbytes pool_some_lanes(bool is_max, const byte_window *w, byte_lanes at) {
    return pool_lanes(is_max, w, at);
}

/* Returns the number of the window's first tap. */
SIMD_INLINE int64_t find_window(const pool_tile *t, int64_t channel, int64_t row, int64_t column,
                                byte_window *w) {
    const pool_problem *p = t->problem;
    const int64_t out[AXES] = {t->depth, row, column};
    int64_t number = t->image * p->numbering.image + channel * p->numbering.channel;
    w->first = (const uint8_t *)t->x + channel * p->x.channel;
    w->flip = p->dtype == OPS_S8 ? -INT8_MIN : 0;
    w->zero = (t->zero_point ? *t->zero_point : 0) ^ w->flip;
    w->taps = 1, w->divisor = 1;
    UNROLLED_FOR (axis, AXES) {
        pool_window part = window_of(&p->axis[axis], out[axis]);
        w->first += part.first * p->x.axis[axis], number += part.first * p->numbering.axis[axis];
        w->taps *= w->count[axis] = part.count;
        w->step[axis] = part.count > 1 ? p->axis[axis].dilation * p->x.axis[axis] : 0;
        w->divisor *= (double)(p->count_pad ? part.padded_count : part.count);
    }
    w->divisor = p->divisor ? p->divisor : w->divisor;
    return number;
}

/* The last vector of contiguous channels overlaps the one before. */
SIMD_INLINE void pool_pixel(bool is_max, const pool_problem *p, const byte_window *w,
                            int64_t offset, int64_t channels, uint8_t *y) {
    const bool whole = p->x.channel == 1 && p->y.channel == 1 && channels >= BYTES;
    for (int64_t c = 0; whole && c < channels; c += BYTES) {
        int64_t first = min64(c, channels - BYTES);
        vbytes result = pool_lanes(is_max, w, (byte_lanes){offset + first, 1, BYTES});
        memcpy(y + first, &result, BYTES);
    }
    for (int64_t c = 0; !whole && c < channels; c += BYTES) {
        byte_lanes at = {offset + c * p->x.channel, p->x.channel, min64(channels - c, BYTES)};
        vbytes result = pool_some_lanes(is_max, w, at);
        for (int64_t i = 0; i < at.count; i++)
            y[(c + i) * p->y.channel] = result[i];
    }
}

/* Windows that are alike, along a contiguous row. */
SIMD_INLINE void pool_columns(bool is_max, const pool_problem *p, const byte_window *w,
                              int64_t offset, int64_t windows, uint8_t *y) {
    const int64_t stride = p->axis[WIDTH].stride, span = (windows - 1) * stride + 1,
                  y_step = p->y.axis[WIDTH];
    for (int64_t done = 0; done < windows;) {
        int64_t first = clamp64(span - BYTES, 0, done * stride);
        vbytes result = span >= BYTES
                            ? pool_lanes(is_max, w, (byte_lanes){offset + first, 1, BYTES})
                            : pool_some_lanes(is_max, w, (byte_lanes){offset, 1, span});
        for (int64_t lane = done * stride - first, end = min64(span - first, BYTES); lane < end;
             lane += stride)
            y[done++ * y_step] = result[lane];
    }
}

SIMD_INLINE void pool_row(bool is_max, const pool_tile *t, int64_t row) {
    const pool_problem *p = t->problem;
    const pool_axis *a = &p->axis[WIDTH];
    const bool along_rows = p->x.axis[WIDTH] == 1 && a->stride < BYTES;
    for (int64_t column = t->columns.first, alike; column < t->columns.first + t->columns.count;
         column += alike) {
        byte_window w;
        find_window(t, t->channels.first, row, column, &w);
        alike = windows_alike(a, window_of(a, column), column, t->columns);
        uint8_t *y = output_at(t, t->channels.first, row, column);
        if (along_rows && alike > 1)
            for (int64_t c = 0; c < t->channels.count; c++)
                pool_columns(is_max, p, &w, c * p->x.channel, alike, y + c * p->y.channel);
        else
            for (int64_t i = 0; i < alike; i++)
                pool_pixel(is_max, p, &w, i * a->stride * p->x.axis[WIDTH], t->channels.count,
                           y + i * p->y.axis[WIDTH]);
    }
}

static void pool_with_index(const pool_tile *t, int64_t channel, int64_t row, int64_t column) {
    const pool_problem *p = t->problem;
    byte_window w;
    int64_t number = find_window(t, channel, row, column, &w), winner[AXES] = {0};
    int best = -1;
    EACH_TAP(x, &w, 0)
    if ((w.first[x] ^ w.flip) > best)
        best = w.first[x] ^ w.flip, winner[DEPTH] = d, winner[HEIGHT] = h, winner[WIDTH] = i;
    for (int axis = 0; axis < AXES; axis++)
        number += winner[axis] * p->axis[axis].dilation * p->numbering.axis[axis];
    *(uint8_t *)output_at(t, channel, row, column) = (uint8_t)(best ^ w.flip);
    store_index(t, offset_in(&p->indices, t, channel, row, column), number);
}

static void pool_bytes(const pool_tile *t) {
    EACH_IN (row, t->rows)
        if (t->indices)
            EACH_IN (column, t->columns)
                EACH_IN (channel, t->channels)
                    pool_with_index(t, channel, row, column);
        else if (t->problem->mode == OPS_POOL_MAX)
            pool_row(true, t, row);
        else
            pool_row(false, t, row);
}

const byte_pool_kernels SIMD_NAME(byte_pool_kernels) = {pool_bytes};
