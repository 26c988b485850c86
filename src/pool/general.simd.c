/* Pooling at any strides and with indices: one window at a time, with vectors across channels. */
#include "pool/tile.h"

#include <string.h>

/* A running maximum or sum, with each maximum's 64-bit index as the bits of two vectors. */
typedef struct tally {
    vf value, low, high;
} tally;

SIMD_INLINE void challenge(tally *best, vf value, int64_t number) {
    vf larger = vf_max_or_nan(value, best->value);
    vbits wins = (larger != best->value) &
                 (best->value == best->value); /* NOLINT(misc-redundant-expression) */
    best->low = (vf)(((vbits)best->low & ~wins) | (wins & (int32_t)number));
    best->high = (vf)(((vbits)best->high & ~wins) | (wins & (int32_t)(number >> 32)));
    best->value = larger;
}

SIMD_INLINE tally tally_window(const pool_problem *p, const void *x, const pool_window *w,
                               int64_t lanes) {
    bool is_max = p->mode == OPS_POOL_MAX;
    tally all = {vf_set(identity_of(is_max)), vf_zero(), vf_zero()};
    vf total = all.value;
    int64_t taps = 0;
    for (int64_t d = 0; d < w[DEPTH].count; d++)
        for (int64_t h = 0; h < w[HEIGHT].count; h++)
            for (int64_t i = 0; i < w[WIDTH].count; i++) {
                const int64_t tap[AXES] = {d, h, i};
                int64_t offset = 0, number = 0; /* from the window's first tap */
                UNROLLED_FOR (axis, AXES) {
                    offset += tap[axis] * p->axis[axis].dilation * p->x.axis[axis];
                    number += tap[axis] * p->axis[axis].dilation * p->numbering.axis[axis];
                }
                vf value =
                    vf_gather_upto_as(p->dtype, float_at(p->dtype, x, offset), p->x.channel, lanes);
                if (is_max)
                    challenge(&all, value, number);
                else
                    all.value = vf_add(all.value, value);
                if (!is_max && ++taps % SUMMED_TAPS == 0)
                    total = vf_add(total, all.value), all.value = vf_zero();
            }
    all.value = combine(is_max, total, all.value);
    return all;
}

SIMD_INLINE void store_indices(const pool_tile *t, const tally *best, int64_t first, int64_t offset,
                               int64_t lanes) {
    const pool_problem *p = t->problem;
    uint32_t low[LANES], high[LANES];
    memcpy(low, &best->low, sizeof low);
    memcpy(high, &best->high, sizeof high);
    for (int64_t i = 0; i < lanes; i++) {
        int64_t number =
            first + i * p->numbering.channel + (int64_t)((uint64_t)high[i] << 32 | low[i]);
        store_index(t, offset + i * p->indices.channel, number);
    }
}

SIMD_INLINE void pool_vector(const pool_tile *t, int64_t channel, int64_t lanes, int64_t row,
                             int64_t column) {
    const pool_problem *p = t->problem;
    const int64_t out[AXES] = {t->depth, row, column};
    pool_window w[AXES];
    int64_t corner = channel * p->x.channel;
    int64_t number = t->image * p->numbering.image + channel * p->numbering.channel;
    float divisor = p->divisor ? (float)p->divisor : 1;
    UNROLLED_FOR (axis, AXES) {
        w[axis] = window_of(&p->axis[axis], out[axis]);
        corner += w[axis].first * p->x.axis[axis];
        number += w[axis].first * p->numbering.axis[axis];
        divisor *= counted(p, w[axis]);
    }
    tally all = tally_window(p, float_at(p->dtype, t->x, corner), w, lanes);
    vf_scatter_upto_as(p->dtype, output_at(t, channel, row, column), p->y.channel,
                       p->mode == OPS_POOL_MAX ? all.value : vf_div(all.value, vf_set(divisor)),
                       lanes);
    if (t->indices)
        store_indices(t, &all, number, offset_in(&p->indices, t, channel, row, column), lanes);
}

static void pool_general(const pool_tile *t) {
    EACH_IN (row, t->rows)
        for (int64_t done = 0; done < t->channels.count; done += LANES)
            EACH_IN (column, t->columns)
                pool_vector(t, t->channels.first + done, min64(t->channels.count - done, LANES),
                            row, column);
}

const general_pool_kernels SIMD_NAME(general_pool_kernels) = {pool_general};
