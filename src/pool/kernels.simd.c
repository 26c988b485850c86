/* Pooling out of one step, the fold: to[i] = op(from[i], from[i + step], ...) for a run of i.
 *
 *     channels    a fold along each row of a window, over the channels, into y
 *     separable   a fold down the windows' rows, over whole rows of pixels, into scratch; then one
 *                 along each window. Overlapping windows take k + k operations, not k * k.
 *     rows        the same for one channel at a time: see pool_rows()
 *
 * So a long sum is one of short sums. */
#include "pool/kernels.h"
#include "simd/simd.h"

#include <math.h>
#include <string.h>

enum { CHAINS = 4, STEP = CHAINS * LANES, SUMMED_TAPS = 256 };

SIMD_INLINE vf combine(bool is_max, vf a, vf b) {
    return is_max ? vf_max_or_nan(a, b) : vf_add(a, b);
}

SIMD_INLINE float identity_of(bool is_max) {
    return is_max ? -INFINITY : 0;
}

typedef struct fold {
    const float *from;
    float *to;
    int64_t count, taps, step;
    bool onto;    /* `to` is one more term */
    float factor; /* of a sum */
} fold;

SIMD_INLINE void fold_vectors(bool is_max, const fold *f, int64_t taps, int64_t i, int vectors,
                              int64_t lanes) {
    const float *from = f->from + i;
    vf value[CHAINS];
    UNROLLED_FOR (c, CHAINS)
        if (c < vectors)
            value[c] = vf_load_upto(from + c * LANES, lanes);
    for (int64_t tap = 1; tap < taps; tap++)
        UNROLLED_FOR (c, CHAINS)
            if (c < vectors)
                value[c] = combine(is_max, vf_load_upto(from + tap * f->step + c * LANES, lanes),
                                   value[c]);
    UNROLLED_FOR (c, CHAINS)
        if (c < vectors && f->onto)
            value[c] = combine(is_max, vf_load_upto(f->to + i + c * LANES, lanes), value[c]);
    UNROLLED_FOR (c, CHAINS)
        if (c < vectors)
            vf_store_upto(f->to + i + c * LANES,
                          is_max ? value[c] : vf_mul(value[c], vf_set(f->factor)), lanes);
}

SIMD_INLINE void fold_run(bool is_max, const fold *f) {
    int64_t i = 0;
    /* The most common windows get loops without a loop inside. */
    for (; f->taps == 2 && i <= f->count - STEP; i += STEP)
        fold_vectors(is_max, f, 2, i, CHAINS, LANES);
    for (; f->taps == 3 && i <= f->count - STEP; i += STEP)
        fold_vectors(is_max, f, 3, i, CHAINS, LANES);
    for (; i <= f->count - STEP; i += STEP)
        fold_vectors(is_max, f, f->taps, i, CHAINS, LANES);
    for (; i <= f->count - LANES; i += LANES)
        fold_vectors(is_max, f, f->taps, i, 1, LANES);
    if (i < f->count)
        fold_vectors(is_max, f, f->taps, i, 1, f->count - i);
}

SIMD_INLINE void run_fold(bool is_max, fold f) {
    if (is_max)
        fold_run(true, &f);
    else
        fold_run(false, &f);
}

/* What one axis adds to the divisor of an average. */
SIMD_INLINE float counted(const pool_problem *p, pool_window w) {
    return p->divisor ? 1 : (float)(p->count_pad ? w.padded_count : w.count);
}

/* The input rows under one row of outputs. */
typedef struct band {
    const float *first;
    int64_t layers, layer_step, rows, row_step;
    float divisor; /* but for the width */
} band;

SIMD_INLINE band band_of(const pool_tile *t, int64_t channel, int64_t row) {
    const pool_problem *p = t->problem;
    pool_window d = window_of(&p->axis[DEPTH], t->depth), h = window_of(&p->axis[HEIGHT], row);
    const int64_t *step = p->x.axis;
    return (band){t->x + channel * p->x.channel + d.first * step[DEPTH] + h.first * step[HEIGHT],
                  d.count,
                  d.count > 1 ? step[DEPTH] * p->axis[DEPTH].dilation : 0,
                  h.count,
                  h.count > 1 ? step[HEIGHT] * p->axis[HEIGHT].dilation : 0,
                  p->divisor ? (float)p->divisor : counted(p, d) * counted(p, h)};
}

SIMD_INLINE int64_t offset_in(const image_strides *s, const pool_tile *t, int64_t channel,
                              int64_t row, int64_t column) {
    return channel * s->channel + t->depth * s->axis[DEPTH] + row * s->axis[HEIGHT] +
           column * s->axis[WIDTH];
}

SIMD_INLINE float *output_at(const pool_tile *t, int64_t channel, int64_t row, int64_t column) {
    return t->y + offset_in(&t->problem->y, t, channel, row, column);
}

/* Folds `count` elements of each of a band's rows, from `offset` on, into one row. */
static void fold_band(bool is_max, const band *b, int64_t offset, int64_t count, float *to) {
    for (int64_t layer = 0; layer < b->layers; layer++)
        for (int64_t row = 0; row < b->rows; row += SUMMED_TAPS)
            run_fold(is_max, (fold){b->first + layer * b->layer_step + row * b->row_step + offset,
                                    to, count, min64(b->rows - row, SUMMED_TAPS), b->row_step,
                                    layer || row, 1});
}

#define EACH_IN(i, part) for (int64_t i = (part).first; i < (part).first + (part).count; i++)

SIMD_INLINE void fold_window(const pool_tile *t, const band *b, pool_window w, float *y) {
    const pool_problem *p = t->problem;
    int64_t pixel = p->x.axis[WIDTH], step = w.count > 1 ? pixel * p->axis[WIDTH].dilation : 0;
    float factor = 1 / (b->divisor * counted(p, w));
    for (int64_t layer = 0; layer < b->layers; layer++)
        for (int64_t row = 0; row < b->rows; row++)
            for (int64_t tap = 0; tap < w.count; tap += SUMMED_TAPS) {
                const float *from = b->first + layer * b->layer_step + row * b->row_step +
                                    w.first * pixel + tap * step;
                bool last =
                    layer == b->layers - 1 && row == b->rows - 1 && tap + SUMMED_TAPS >= w.count;
                run_fold(p->mode == OPS_POOL_MAX,
                         (fold){from, y, t->channels.count, min64(w.count - tap, SUMMED_TAPS), step,
                                layer || row || tap, last ? factor : 1});
            }
}

static void pool_channels(const pool_tile *t) {
    EACH_IN (row, t->rows) {
        band b = band_of(t, t->channels.first, row);
        EACH_IN (column, t->columns)
            fold_window(t, &b, window_of(&t->problem->axis[WIDTH], column),
                        output_at(t, t->channels.first, row, column));
    }
}

/* Where a tile's first window starts, padding included, and the input columns that it reads. */
SIMD_INLINE int64_t tile_start(const pool_tile *t) {
    return t->columns.first * t->problem->axis[WIDTH].stride - t->problem->axis[WIDTH].pad_before;
}

SIMD_INLINE range input_columns(const pool_tile *t) {
    const pool_axis *a = &t->problem->axis[WIDTH];
    int64_t first = max64(tile_start(t), 0);
    return (range){first, min64(tile_start(t) + input_span(a, t->columns.count), a->in) - first};
}

static void pool_separable(const pool_tile *t) {
    const pool_problem *p = t->problem;
    const pool_axis a = p->axis[WIDTH];
    bool is_max = p->mode == OPS_POOL_MAX;
    int64_t channels = p->channels;
    range input = input_columns(t);
    EACH_IN (row, t->rows) {
        band b = band_of(t, 0, row);
        fold_band(is_max, &b, input.first * channels, input.count * channels, t->scratch);
        float *y = output_at(t, 0, row, 0);
        EACH_IN (column, t->columns) {
            pool_window w = window_of(&a, column);
            run_fold(is_max,
                     (fold){t->scratch + (w.first - input.first) * channels,
                            y + column * p->y.axis[WIDTH], channels, w.count, a.dilation * channels,
                            false, is_max ? 1 : 1 / (b.divisor * counted(p, w))});
        }
    }
}

/* y[i] = all[i * stride], for an average times factors[i] * factor. */
SIMD_INLINE void pick(const float *all, int64_t stride, const float *factors, float factor,
                      float *y, int64_t count) {
    for (int64_t i = 0; i < count; i += LANES) {
        vf value = stride == 2 ? vf_evens(vf_load(all + 2 * i), vf_load(all + 2 * i + LANES))
                               : vf_gather_upto(all + i * stride, stride, count - i);
        if (factors)
            value = vf_mul(value, vf_mul(vf_load_upto(factors + i, count - i), vf_set(factor)));
        vf_store_upto(y + i, value, count - i);
    }
}

/* Lines, one for each channel and row of the tile, go through scratch several at a time:
 *
 *     [pad | band folded | pad][pad | band folded | pad]...   one fold along all of that gives
 *     [windows at every column][windows at every column]...   and pick() takes those of the stride.
 */
static void pool_rows(const pool_tile *t) {
    enum { HALF = POOL_SCRATCH / 2, MOST_LINES = 32 };
    const pool_problem *p = t->problem;
    const pool_axis *a = &p->axis[WIDTH];
    bool is_max = p->mode == OPS_POOL_MAX;
    range input = input_columns(t);
    int64_t pitch = input_span(a, t->columns.count), left = t->channels.count * t->rows.count;
    int64_t batch = min64(min64((HALF - ROW_SLACK) / pitch, MOST_LINES), left);
    float *padded = t->scratch, *all = padded + HALF, factors[HALF], divisors[MOST_LINES],
          *y[MOST_LINES];
    for (int64_t i = 0; i < batch * pitch + ROW_SLACK; i++)
        padded[i] = all[i] = identity_of(is_max);
    for (int64_t i = 0; !is_max && i < t->columns.count; i++)
        factors[i] = 1 / counted(p, window_of(a, t->columns.first + i));

    int64_t lines = 0;
    EACH_IN (channel, t->channels)
        EACH_IN (row, t->rows) {
            band b = band_of(t, channel, row);
            fold_band(is_max, &b, input.first, input.count,
                      padded + lines * pitch + input.first - tile_start(t));
            divisors[lines] = b.divisor;
            y[lines++] = output_at(t, channel, row, t->columns.first);
            if (--left > 0 && lines < batch)
                continue;
            int64_t starts = round_up(lines * pitch - (a->taps - 1) * a->dilation, LANES);
            run_fold(is_max, (fold){padded, all, starts, a->taps, a->dilation, false, 1});
            for (int64_t i = 0; i < lines; i++)
                pick(all + i * pitch, a->stride, is_max ? NULL : factors, 1 / divisors[i], y[i],
                     t->columns.count);
            lines = 0;
        }
}

SIMD_INLINE float reduce_plane(bool is_max, const float *x, int64_t count) {
    vf identity = vf_set(identity_of(is_max)), total = identity;
    int64_t i = 0;
    while (i <= count - STEP) {
        vf part = identity;
        for (int64_t last = min64(count, i + SUMMED_TAPS * STEP) - STEP; i <= last; i += STEP)
            part = combine(
                is_max,
                combine(is_max, combine(is_max, vf_load(x + i), vf_load(x + i + LANES)),
                        combine(is_max, vf_load(x + i + 2 * LANES), vf_load(x + i + 3 * LANES))),
                part);
        total = combine(is_max, part, total);
    }
    for (; i < count; i += LANES)
        total = combine(is_max, vf_first_upto(vf_load_upto(x + i, count - i), count - i, identity),
                        total);
    if (!is_max)
        return vf_sum(total);
    return isnan(vf_sum(vf_abs(total))) ? NAN : vf_max_of(total);
}

static void pool_planes(const pool_tile *t) {
    const pool_problem *p = t->problem;
    int64_t count = p->axis[DEPTH].in * p->axis[HEIGHT].in * p->axis[WIDTH].in;
    float divisor = band_of(t, 0, 0).divisor * counted(p, window_of(&p->axis[WIDTH], 0));
    EACH_IN (channel, t->channels) {
        const float *x = t->x + channel * p->x.channel;
        t->y[channel * p->y.channel] = p->mode == OPS_POOL_MAX
                                           ? reduce_plane(true, x, count)
                                           : reduce_plane(false, x, count) / divisor;
    }
}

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

SIMD_INLINE tally tally_window(const pool_problem *p, const float *x, const pool_window *w,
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
                vf value = vf_gather_upto(x + offset, p->x.channel, lanes);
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
        if (p->index_dtype == OPS_S64)
            ((int64_t *)t->indices)[offset + i * p->indices.channel] = number;
        else
            ((int32_t *)t->indices)[offset + i * p->indices.channel] = (int32_t)number;
    }
}

SIMD_INLINE void pool_vector(const pool_tile *t, int64_t channel, int64_t lanes, int64_t row,
                             int64_t column) {
    const pool_problem *p = t->problem;
    const int64_t out[AXES] = {t->depth, row, column};
    pool_window w[AXES];
    const float *x = t->x + channel * p->x.channel;
    int64_t number = t->image * p->numbering.image + channel * p->numbering.channel;
    float divisor = p->divisor ? (float)p->divisor : 1;
    UNROLLED_FOR (axis, AXES) {
        w[axis] = window_of(&p->axis[axis], out[axis]);
        x += w[axis].first * p->x.axis[axis];
        number += w[axis].first * p->numbering.axis[axis];
        divisor *= counted(p, w[axis]);
    }
    tally all = tally_window(p, x, w, lanes);
    vf_scatter_upto(output_at(t, channel, row, column), p->y.channel,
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

const pool_kernels SIMD_NAME(pool_kernels) = {pool_channels, pool_separable, pool_rows, pool_planes,
                                              pool_general};
