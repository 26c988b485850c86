/* Pooling out of one step, the fold: to[i] = op(from[i], from[i + step], ...) for a run of i.
 *
 *     channels    a fold along each row of a window, over the channels, into y
 *     separable   a fold down the windows' rows, over whole rows of pixels, into scratch; then one
 *                 along each window. Overlapping windows take k + k operations, not k * k.
 *     rows        the same for one channel at a time: see pool_rows()
 *
 * So a long sum is one of short sums. */
#include "pool/tile.h"

enum {
    ROW_AHEAD_BYTES = 1024, /* of each of several rows: together they cover the latency of memory */
    STREAMS = 9,            /* a larger window is read row by row, as prefetchers can follow... */
    PARTIAL_FLOATS = 4096   /* ...into so many f32 sums */
};

/* A count of things that lie `step` apart. */
typedef struct series {
    int64_t count, step;
} series;

#define ONCE ((series){1, 0})

typedef struct fold {
    const void *from;
    void *to;
    ops_dtype from_type, to_type;
    int64_t count;
    series taps, rows; /* a window */
    series runs;       /* the fold is repeated, with each pointer moved on by its step */
    int64_t to_step;
    float factor;      /* of a sum */
    bool large;        /* `from` is fetched ahead, and `to` may be stored past the caches */
    const float *onto; /* one more term, or null; it may be `to` */
    int64_t onto_step;
} fold;

SIMD_INLINE vf combine_three(bool is_max, vf a, vf b, vf c) {
    return is_max ? vf_max3_or_nan(a, b, c) : vf_add(vf_add(a, b), c);
}

SIMD_INLINE vf load_tap(const fold *f, int64_t offset, int64_t lanes) {
    return vf_load_upto_as(f->from_type, float_at(f->from_type, f->from, offset), lanes);
}

SIMD_INLINE void finish_fold(bool is_max, const fold *f, int64_t i, int vectors, int64_t lanes,
                             vf value[CHAINS]) {
    UNROLLED_FOR (c, CHAINS)
        if (c < vectors && f->onto)
            value[c] = combine(is_max, vf_load_upto(f->onto + i + c * LANES, lanes), value[c]);
    UNROLLED_FOR (c, CHAINS)
        if (c < vectors && !is_max)
            value[c] = vf_mul(value[c], vf_set(f->factor));
    if (vectors == CHAINS)
        store_step(f->to_type, is_max ? SELECTED_IN_ORDER : IN_ORDER, f->to, i, value, f->large);
    else
        vf_store_upto_as(f->to_type, float_at(f->to_type, f->to, i), value[0], lanes);
}

SIMD_INLINE void fold_vectors(bool is_max, const fold *f, int64_t i, int vectors, int64_t lanes) {
    vf value[CHAINS];
    UNROLLED_FOR (c, CHAINS)
        if (c < vectors)
            value[c] = load_tap(f, i + c * LANES, lanes);
#pragma GCC unroll 3
    for (int64_t row = 0; row < f->rows.count; row++) {
        int64_t first = i + row * f->rows.step, tap = row == 0, step = f->taps.step;
        for (; tap + 1 < f->taps.count; tap += 2)
            UNROLLED_FOR (c, CHAINS)
                if (c < vectors)
                    value[c] = combine_three(
                        is_max, load_tap(f, first + tap * step + c * LANES, lanes),
                        load_tap(f, first + (tap + 1) * step + c * LANES, lanes), value[c]);
        UNROLLED_FOR (c, CHAINS)
            if (c < vectors && tap < f->taps.count)
                value[c] =
                    combine(is_max, load_tap(f, first + tap * step + c * LANES, lanes), value[c]);
        /* Of three overlapping rows or columns, the first is in cache already. */
        for (tap = 1; f->large && vectors == CHAINS && row + 2 >= f->rows.count &&
                      tap <= min64(f->taps.count, 2);
             tap++)
            prefetch_as(f->from_type,
                        float_at(f->from_type, f->from, first + (f->taps.count - tap) * step),
                        ROW_AHEAD_BYTES, STEP);
    }
    finish_fold(is_max, f, i, vectors, lanes, value);
}

SIMD_INLINE void next_run(fold *f) {
    f->from = float_at(f->from_type, f->from, f->runs.step);
    f->to = float_at(f->to_type, f->to, f->to_step);
    f->onto = f->onto ? f->onto + f->onto_step : NULL;
}

/* The last vector of each run, where it cannot overlap the one before. */
static void fold_tails(bool is_max, fold f) {
    for (int64_t run = 0, rest = f.count % LANES; run < f.runs.count; run++, next_run(&f))
        fold_vectors(is_max, &f, f.count - rest, 1, rest);
}

SIMD_INLINE void fold_runs(bool is_max, fold f, int64_t rows, int64_t taps, bool large) {
    f.rows.count = rows, f.taps.count = taps, f.large = large;
    if (f.count < LANES) {
        for (int64_t run = 0; f.count > 0 && run < f.runs.count; run++, next_run(&f))
            fold_vectors(is_max, &f, 0, 1, f.count);
        return;
    }
    for (int64_t run = 0; run < f.runs.count; run++, next_run(&f)) {
        int64_t i = 0;
        for (; i <= f.count - STEP; i += STEP)
            fold_vectors(is_max, &f, i, CHAINS, LANES);
        for (; i < f.count; i += LANES)
            fold_vectors(is_max, &f, min64(i, f.count - LANES), 1, LANES);
    }
}

/* The most common windows get loops without a loop inside. */
SIMD_INLINE void fold_any_window(ops_dtype from_type, bool is_max, fold f) {
    int64_t rows = f.rows.count, taps = f.taps.count;
    f.from_type = from_type;
    if (rows == 1 && taps == 2)
        fold_runs(is_max, f, 1, 2, false);
    else if (rows == 1 && taps == 3)
        fold_runs(is_max, f, 1, 3, false);
    else if (rows == 1)
        fold_runs(is_max, f, 1, taps, false);
    else if (rows == 2 && taps == 2)
        fold_runs(is_max, f, 2, 2, f.large);
    else if (rows == 3 && taps == 3)
        fold_runs(is_max, f, 3, 3, f.large);
    else
        fold_runs(is_max, f, rows, taps, false);
}

static void run_fold(bool is_max, fold f) {
    if (f.count > LANES && f.count % LANES && f.onto == f.to) {
        fold_tails(is_max, f);
        f.count -= f.count % LANES;
    }
    if (is_max)
        WITH_FLOAT_TYPE(f.from_type, fold_any_window, true, f);
    else
        WITH_FLOAT_TYPE(f.from_type, fold_any_window, false, f);
}

/* The input rows under one row of outputs. */
typedef struct band {
    const void *first;
    ops_dtype dtype;
    int64_t layers, layer_step, rows, row_step;
    float divisor; /* but for the width */
} band;

SIMD_INLINE band band_of(const pool_tile *t, int64_t channel, int64_t row) {
    const pool_problem *p = t->problem;
    pool_window d = window_of(&p->axis[DEPTH], t->depth), h = window_of(&p->axis[HEIGHT], row);
    const int64_t *step = p->x.axis;
    return (band){float_at(p->dtype, t->x,
                           channel * p->x.channel + d.first * step[DEPTH] + h.first * step[HEIGHT]),
                  p->dtype,
                  d.count,
                  d.count > 1 ? step[DEPTH] * p->axis[DEPTH].dilation : 0,
                  h.count,
                  h.count > 1 ? step[HEIGHT] * p->axis[HEIGHT].dilation : 0,
                  p->divisor ? (float)p->divisor : counted(p, d) * counted(p, h)};
}

/* Folds `count` elements of each of a band's rows, from `offset` on, into one row. */
SIMD_INLINE void fold_band(bool is_max, const band *b, int64_t offset, int64_t count, float *to,
                           series runs, int64_t to_step) {
    for (int64_t layer = 0; layer < b->layers; layer++)
        for (int64_t row = 0; row < b->rows; row += SUMMED_TAPS) {
            series taps = {min64(b->rows - row, SUMMED_TAPS), b->row_step};
            const void *from =
                float_at(b->dtype, b->first, layer * b->layer_step + row * b->row_step + offset);
            run_fold(is_max, (fold){from, to, b->dtype, OPS_F32, count, taps, ONCE, runs, to_step,
                                    1, .onto = layer || row ? to : NULL, .onto_step = to_step});
        }
}

/* Completes a fold that has all but its taps with a window that needs several. Those before the
 * last go to f32 sums, since y may be narrower. */
static void fold_in_steps(bool is_max, const band *b, fold last, int64_t taps) {
    float partial[PARTIAL_FLOATS];
    fold f = last;
    f.to = partial, f.to_type = OPS_F32, f.to_step = f.onto_step = f.count, f.factor = 1;
    for (int64_t layer = 0; layer < b->layers; layer++)
        for (int64_t row = 0; row < b->rows; row += f.rows.count)
            for (int64_t tap = 0; tap < taps; tap += SUMMED_TAPS, f.onto = partial) {
                if (layer == b->layers - 1 && row + f.rows.count == b->rows &&
                    tap + SUMMED_TAPS >= taps)
                    f.to = last.to, f.to_type = last.to_type, f.to_step = last.to_step,
                    f.factor = last.factor;
                f.from = float_at(b->dtype, last.from,
                                  layer * b->layer_step + row * b->row_step + tap * f.taps.step);
                f.taps.count = min64(taps - tap, SUMMED_TAPS);
                run_fold(is_max, f);
            }
}

/* Pools a row of outputs from a band whose columns lie `pixel` apart, and start at `origin`. Unless
 * each window is one fold, there are at most PARTIAL_FLOATS channels. */
static void fold_windows(const pool_tile *t, const band *b, int64_t origin, int64_t pixel,
                         int64_t channels, void *y) {
    const pool_problem *p = t->problem;
    const pool_axis *a = &p->axis[WIDTH];
    for (int64_t column = t->columns.first, alike; column < t->columns.first + t->columns.count;
         column += alike) {
        pool_window w = window_of(a, column);
        int64_t rows = b->rows * w.count <= STREAMS ? b->rows : 1;
        bool in_one_fold = b->layers == 1 && rows == b->rows && w.count <= SUMMED_TAPS;
        alike = windows_alike(a, w, column, t->columns);
        alike = in_one_fold ? alike : min64(alike, PARTIAL_FLOATS / channels);
        fold f = {float_at(b->dtype, b->first, (w.first - origin) * pixel),
                  float_at(p->dtype, y, column * p->y.axis[WIDTH]),
                  b->dtype,
                  p->dtype,
                  channels,
                  .taps = {w.count, w.count > 1 ? pixel * a->dilation : 0},
                  .rows = {rows, b->row_step},
                  .runs = {alike, alike > 1 ? pixel * a->stride : 0},
                  .to_step = p->y.axis[WIDTH],
                  .factor = 1 / (b->divisor * counted(p, w))};
        f.large = t->stream && in_one_fold && f.count % STEP == 0 && can_stream(f.to) &&
                  can_stream(float_at(p->dtype, f.to, (alike > 1) * f.to_step));
        if (in_one_fold)
            run_fold(p->mode == OPS_POOL_MAX, f);
        else
            fold_in_steps(p->mode == OPS_POOL_MAX, b, f, w.count);
    }
}

static void pool_channels(const pool_tile *t) {
    const int64_t end = t->channels.first + t->channels.count;
    EACH_IN (row, t->rows)
        for (int64_t channel = t->channels.first; channel < end; channel += PARTIAL_FLOATS) {
            band b = band_of(t, channel, row);
            fold_windows(t, &b, 0, t->problem->x.axis[WIDTH], min64(end - channel, PARTIAL_FLOATS),
                         output_at(t, channel, row, 0));
        }
    if (t->stream)
        stream_fence();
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
    int64_t channels = t->problem->channels;
    range input = input_columns(t);
    EACH_IN (row, t->rows) {
        band b = band_of(t, 0, row), folded = {t->scratch, OPS_F32, 1, 0, 1, 0, b.divisor};
        fold_band(t->problem->mode == OPS_POOL_MAX, &b, input.first * channels,
                  input.count * channels, t->scratch, ONCE, 0);
        fold_windows(t, &folded, input.first, channels, channels, output_at(t, 0, row, 0));
    }
}

SIMD_INLINE vf picked(const float *all, int64_t stride, const float *factors, float factor,
                      int64_t i, int64_t count) {
    vf value = stride == 2 ? vf_evens(vf_load(all + 2 * i), vf_load(all + 2 * i + LANES))
                           : vf_gather_upto(all + i * stride, stride, count);
    return factors ? vf_mul(value, vf_mul(vf_load_upto(factors + i, count), vf_set(factor)))
                   : value;
}

/* y[i] = all[i * stride], for an average times factors[i] * factor. */
SIMD_INLINE void pick(ops_dtype dtype, const float *all, int64_t stride, const float *factors,
                      float factor, void *y, int64_t count) {
    int64_t next = 0;
    for (; next <= count - PAIR; next += PAIR)
        store_pair_as(dtype, IN_ORDER, float_at(dtype, y, next),
                      picked(all, stride, factors, factor, next, LANES),
                      picked(all, stride, factors, factor, next + LANES, LANES));
    for (; next < count; next += LANES) {
        int64_t i = clamp64(count - LANES, 0, next); /* the last vector overlaps the one before */
        vf_store_upto_as(dtype, float_at(dtype, y, i),
                         picked(all, stride, factors, factor, i, count - i), count - i);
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
    float *padded = t->scratch, *all = padded + HALF, factors[HALF], divisors[MOST_LINES];
    void *y[MOST_LINES];
    for (int64_t i = 0; i < batch * pitch + ROW_SLACK; i++)
        padded[i] = all[i] = identity_of(is_max);
    for (int64_t i = 0; !is_max && i < t->columns.count; i++)
        factors[i] = 1 / counted(p, window_of(a, t->columns.first + i));

    const pool_axis *down = &p->axis[HEIGHT];
    int64_t lines = 0, end = t->rows.first + t->rows.count;
    EACH_IN (channel, t->channels)
        for (int64_t row = t->rows.first; row < end;) {
            band b = band_of(t, channel, row);
            int64_t alike =
                min64(windows_alike(down, window_of(down, row), row, t->rows), batch - lines);
            fold_band(is_max, &b, input.first, input.count,
                      padded + lines * pitch + input.first - tile_start(t),
                      (series){alike, alike > 1 ? down->stride * p->x.axis[HEIGHT] : 0}, pitch);
            for (int64_t i = 0; i < alike; i++, left--) {
                divisors[lines] = b.divisor;
                y[lines++] = output_at(t, channel, row++, t->columns.first);
            }
            if (left > 0 && lines < batch)
                continue;
            int64_t starts = round_up(lines * pitch - (a->taps - 1) * a->dilation, LANES);
            run_fold(is_max, (fold){padded,
                                    all,
                                    OPS_F32,
                                    OPS_F32,
                                    starts,
                                    {a->taps, a->dilation},
                                    ONCE,
                                    ONCE,
                                    0,
                                    1});
            for (int64_t i = 0; i < lines; i++)
                WITH_FLOAT_TYPE(p->dtype, pick, all + i * pitch, a->stride, is_max ? NULL : factors,
                                1 / divisors[i], y[i], t->columns.count);
            lines = 0;
        }
}

SIMD_INLINE float reduce_plane(ops_dtype dtype, bool is_max, const void *x, int64_t count) {
    vf identity = vf_set(identity_of(is_max)), total = identity, v[CHAINS];
    int64_t i = 0;
    while (i <= count - STEP) {
        vf part = identity;
        for (int64_t last = min64(count, i + SUMMED_TAPS * STEP) - STEP; i <= last; i += STEP) {
            load_step_as(dtype, ANY_ORDER, x, i, v);
            part = combine(
                is_max, combine(is_max, combine(is_max, v[0], v[1]), combine(is_max, v[2], v[3])),
                part);
        }
        total = combine(is_max, part, total);
    }
    for (; i < count; i += LANES)
        total = combine(is_max, load_or(dtype, x, i, count, identity), total);
    if (!is_max)
        return vf_sum(total);
    return isnan(vf_sum(vf_abs(total))) ? NAN : vf_max_of(total);
}

static void pool_planes(const pool_tile *t) {
    const pool_problem *p = t->problem;
    int64_t count = input_pixels(p);
    float divisor = global_divisor(p);
    const int64_t end = t->channels.first + t->channels.count;
    for (int64_t first = t->channels.first; first < end; first += LANES) {
        float y[LANES] = {0};
        for (int64_t i = 0; i < min64(end - first, LANES); i++) {
            const void *x = float_at(p->dtype, t->x, (first + i) * p->x.channel);
            y[i] = p->mode == OPS_POOL_MAX
                       ? WITH_FLOAT_TYPE(p->dtype, reduce_plane, true, x, count)
                       : WITH_FLOAT_TYPE(p->dtype, reduce_plane, false, x, count) / divisor;
        }
        store_any(p->dtype, output_at(t, first, 0, 0), p->y.channel, 0, end - first, vf_load(y));
    }
}

const pool_kernels SIMD_NAME(pool_kernels) = {pool_channels, pool_separable, pool_rows,
                                              pool_planes};
