/* Softmax in three passes, the later two from cache: the maximum m; w = exp(x - m) and its sum; and
 * y = w / sum or x - m - log(sum). A NaN may miss the maximum, but it reaches the sum.
 *
 * Each pass ends in a reduction that the next waits for. So short rows go through each pass in
 * batches, and one row's wait overlaps another's work. */
#include "softmax/kernels.h"
#include "simd/functions.h"
#include "simd/runs.h"

#include <math.h>
#include <sleef.h>

enum {
    BATCH = LANES,         /* rows: one vector of sums */
    BATCH_ELEMENTS = 2048, /* x and y of a batch take half of L1 */
    SUMMED_VECTORS = 256   /* terms of one f32 sum */
};

SIMD_INLINE vf weight_of(vf x, vf largest, bool strict) {
    return strict ? VF_SLEEF(exp, u10, vf_sub(x, largest)) : vf_exp_capped(vf_sub(x, largest));
}

/* What the last pass multiplies by, or subtracts. */
SIMD_INLINE vf normalizer_of(const softmax_problem *p, vf sum) {
    if (!p->log)
        return vf_div(vf_set(1), sum);
    return p->strict ? VF_SLEEF(log, u10, sum) : vf_log(sum);
}

SIMD_INLINE vf finish(bool log, vf value, vf largest, vf normalizer) {
    return log ? vf_sub(vf_sub(value, largest), normalizer) : vf_mul(value, normalizer);
}

SIMD_INLINE float row_maximum(ops_dtype dtype, const void *x, int64_t length) {
    vf lowest = vf_set(-INFINITY), top[CHAINS] = {lowest, lowest, lowest, lowest};
    int64_t i = 0;
    for (vf value[CHAINS]; i <= length - STEP; i += STEP) {
        load_step_as(dtype, ANY_ORDER, x, i, value);
        UNROLLED_FOR (c, CHAINS)
            top[c] = vf_max(top[c], value[c]);
    }
    for (; i < length; i += LANES)
        top[0] = vf_max(top[0], load_or(dtype, x, i, length, lowest));
    return vf_max_of(vf_max(vf_max(top[0], top[1]), vf_max(top[2], top[3])));
}

typedef struct row {
    const void *x;
    void *y;
    float *weights; /* or null; each whole step of them lies in the order that it was loaded in */
    int64_t length;
    ops_dtype dtype;
    bool strict;
} row;

/* Meanwhile it fetches what is `ahead` bytes past x. */
SIMD_INLINE float row_weights(row r, vf largest, int64_t ahead) {
    vf total = vf_zero();
    int64_t i = 0;
    while (i <= r.length - STEP) {
        vf sum = vf_zero(), w[CHAINS];
        for (int64_t last = min64(r.length, i + SUMMED_VECTORS * STEP) - STEP; i <= last;
             i += STEP) {
            load_step(r.dtype, ANY_ORDER, r.x, i, w);
            UNROLLED_FOR (c, CHAINS)
                w[c] = weight_of(w[c], largest, r.strict);
            prefetch_floats(float_at(r.dtype, r.x, i), ahead, STEP);
            if (r.weights)
                store_step_as(OPS_F32, IN_ORDER, r.weights, i, w, false);
            sum = vf_add(sum, vf_add(vf_add(w[0], w[1]), vf_add(w[2], w[3])));
        }
        total = vf_add(total, sum);
    }
    for (; i < r.length; i += LANES) {
        vf w = weight_of(load_run(r.dtype, r.x, 1, i, r.length - i), largest, r.strict);
        if (r.weights)
            vf_store_upto(r.weights + i, w, r.length - i);
        total = vf_add(total, vf_first_upto(w, r.length - i, vf_zero()));
    }
    return vf_sum(total);
}

SIMD_INLINE pair_form form_of(bool log, bool strict) {
    return log || strict ? ANY_ORDER : APPROXIMATED;
}

SIMD_INLINE vf finished(bool log, const row *r, lanes_at at, vf largest, vf normalizer) {
    vf value = log ? load_lanes(at, r->x, 1) : vf_load_upto(r->weights + at.i, at.count);
    return vf_settle(at.dtype, form_of(log, r->strict), finish(log, value, largest, normalizer));
}

SIMD_INLINE void finish_row(ops_dtype dtype, bool log, row r, vf largest, vf normalizer,
                            bool stream) {
    int64_t i = 0;
    for (vf y[CHAINS]; i <= r.length - STEP; i += STEP) {
        load_step_as(log ? dtype : OPS_F32, ANY_ORDER, log ? r.x : r.weights, i, y);
        UNROLLED_FOR (c, CHAINS)
            y[c] = finish(log, y[c], largest, normalizer);
        store_step_as(dtype, form_of(log, r.strict), r.y, i, y, stream);
    }
    OVER_RUN(at, dtype, true, i, r.length,
             store_lanes(at, r.y, 1, finished(log, &r, at, largest, normalizer), stream));
}

static void weigh_again(row r, vf largest, vf normalizer) {
    for (int64_t i = 0; i < r.length; i += LANES) {
        vf w = weight_of(load_run(r.dtype, r.x, 1, i, r.length - i), largest, r.strict);
        store_run(r.dtype, r.y, 1, i, r.length - i,
                  vf_settle(r.dtype, form_of(false, r.strict), vf_mul(w, normalizer)));
    }
}

SIMD_INLINE row row_of(const softmax_block *b, int64_t first, int index, bool strict) {
    const softmax_problem *p = b->problem;
    const int64_t *apart = p->rows.loops[0].stride;
    row r = {float_at(p->dtype, b->x, (first + index) * apart[SOFTMAX_X]),
             float_at(p->dtype, b->y, (first + index) * apart[SOFTMAX_Y]),
             NULL,
             p->along.size,
             p->dtype,
             strict};
    if (!p->log)
        r.weights = b->scratch ? b->scratch + index * r.length : r.dtype == OPS_F32 ? r.y : NULL;
    return r;
}

SIMD_INLINE void batch_of_rows(const softmax_block *b, int64_t first, int count, bool strict) {
    const softmax_problem *p = b->problem;
    int64_t length = p->along.size,
            row_bytes = p->rows.loops[0].stride[SOFTMAX_X] * float_bytes(p->dtype);
    int64_t ahead = length <= SOFTMAX_SCRATCH ? count * row_bytes : 0;
    float largest[BATCH], sum[BATCH] = {0};
    for (int i = 0; i < count; i++)
        largest[i] = WITH_FLOAT_TYPE(p->dtype, row_maximum, row_of(b, first, i, strict).x, length);
    for (int i = 0; i < count; i++)
        sum[i] = row_weights(row_of(b, first, i, strict), vf_set(largest[i]), ahead);
    vf_store(sum, normalizer_of(p, vf_load(sum)));
    for (int i = 0; i < count; i++) {
        row r = row_of(b, first, i, strict);
        bool stream = b->stream && can_stream(r.y);
        if (p->log)
            WITH_FLOAT_TYPE(p->dtype, finish_row, true, r, vf_set(largest[i]), vf_set(sum[i]),
                            stream);
        else if (r.weights)
            WITH_FLOAT_TYPE(p->dtype, finish_row, false, r, vf_zero(), vf_set(sum[i]), stream);
        else
            weigh_again(r, vf_set(largest[i]), vf_set(sum[i]));
    }
}

static void rows(const softmax_block *b) {
    int64_t batch = clamp64(BATCH_ELEMENTS / b->problem->along.size, 1, BATCH);
    for (int64_t first = 0; first < b->count; first += batch) {
        int count = (int)min64(batch, b->count - first);
        b->problem->strict ? batch_of_rows(b, first, count, true)
                           : batch_of_rows(b, first, count, false);
    }
    if (b->stream)
        stream_fence();
}

/* Rows side by side: element i of lane j lies at i * along + j * across. */
typedef struct strip {
    void *data;
    ops_dtype dtype;
    int64_t along, across;
} strip;

SIMD_INLINE vf load_across(strip s, int64_t i, int v, int64_t lanes) {
    return load_run(s.dtype, float_at(s.dtype, s.data, i * s.along), s.across, v * LANES, lanes);
}

SIMD_INLINE void store_across(strip s, int64_t i, int v, int64_t lanes, vf value) {
    store_run(s.dtype, float_at(s.dtype, s.data, i * s.along), s.across, v * LANES, lanes, value);
}

/* So many vectors, of so many lanes each. The weights' data may be null. */
SIMD_INLINE void softmax_of_strip(const softmax_problem *p, strip x, strip y, strip weights,
                                  int vectors, int64_t lanes, bool strict) {
    int64_t length = p->along.size;
    bool log = p->log;
    vf largest[SOFTMAX_STRIP / LANES], sum[SOFTMAX_STRIP / LANES], total[SOFTMAX_STRIP / LANES];
    for (int v = 0; v < vectors; v++)
        largest[v] = vf_set(-INFINITY), sum[v] = total[v] = vf_zero();
    for (int64_t i = 0; i < length; i++)
        for (int v = 0; v < vectors; v++)
            largest[v] = vf_max(largest[v], load_across(x, i, v, lanes));
    for (int64_t i = 0; i < length; i++) {
        for (int v = 0; v < vectors; v++) {
            vf w = weight_of(load_across(x, i, v, lanes), largest[v], strict);
            if (weights.data)
                store_across(weights, i, v, lanes, w);
            sum[v] = vf_add(sum[v], w);
        }
        for (int v = 0; (i + 1) % SUMMED_VECTORS == 0 && v < vectors; v++)
            total[v] = vf_add(total[v], sum[v]), sum[v] = vf_zero();
    }
    for (int v = 0; v < vectors; v++)
        total[v] = normalizer_of(p, vf_add(total[v], sum[v]));
    for (int64_t i = 0; i < length; i++)
        for (int v = 0; v < vectors; v++) {
            vf value =
                weights.data ? load_across(weights, i, v, lanes) : load_across(x, i, v, lanes);
            if (!log && !weights.data)
                value = weight_of(value, largest[v], strict);
            store_across(y, i, v, lanes, finish(log, value, largest[v], total[v]));
        }
}

/* The block's strip from column `first` on. */
SIMD_INLINE void strip_as(ops_dtype dtype, const softmax_block *b, int64_t first, bool contiguous,
                          int vectors, int64_t lanes) {
    const softmax_problem *p = b->problem;
    const int64_t *along = p->along.stride, *across = p->rows.loops[0].stride;
    strip x = {float_at(dtype, b->x, first * across[SOFTMAX_X]), dtype, along[SOFTMAX_X],
               contiguous ? 1 : across[SOFTMAX_X]};
    strip y = {float_at(dtype, b->y, first * across[SOFTMAX_Y]), dtype, along[SOFTMAX_Y],
               contiguous ? 1 : across[SOFTMAX_Y]};
    strip weights = dtype == OPS_F32 ? y : (strip){b->scratch, OPS_F32, vectors * LANES, 1};
    weights.data = p->log ? NULL : weights.data;
    softmax_of_strip(p, x, y, weights, vectors, lanes, !contiguous && p->strict);
}

static void columns(const softmax_block *b) {
    const softmax_problem *p = b->problem;
    const int64_t *across = p->rows.loops[0].stride;
    int whole = across[SOFTMAX_X] == 1 && across[SOFTMAX_Y] == 1 && !p->strict
                    ? (int)(b->count / LANES)
                    : 0;
    if (whole)
        WITH_FLOAT_TYPE(p->dtype, strip_as, b, 0, true, whole, LANES);
    for (int64_t done = whole * LANES; done < b->count; done += LANES)
        strip_as(p->dtype, b, done, false, 1, b->count - done);
}

const softmax_kernels SIMD_NAME(softmax_kernels) = {rows, columns};
