/* Softmax in three passes, the later two from cache: the maximum m; w = exp(x - m) and its sum; and
 * y = w / sum or x - m - log(sum). A NaN may miss the maximum, but it reaches the sum.
 *
 * Each pass ends in a reduction that the next waits for. So short rows go through each pass in
 * batches, and one row's wait overlaps another's work. */
#include "softmax/kernels.h"
#include "simd/functions.h"

#include <math.h>
#include <sleef.h>

enum {
    CHAINS = 4,
    STEP = CHAINS * LANES,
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

SIMD_INLINE float row_maximum(const float *x, int64_t length) {
    vf lowest = vf_set(-INFINITY), top[CHAINS] = {lowest, lowest, lowest, lowest};
    int64_t i = 0;
    for (; i <= length - STEP; i += STEP)
        UNROLLED_FOR (c, CHAINS)
            top[c] = vf_max(top[c], vf_load(x + i + c * LANES));
    for (; i < length; i += LANES)
        top[0] = vf_max(top[0], vf_first_upto(vf_load_upto(x + i, length - i), length - i, lowest));
    return vf_max_of(vf_max(vf_max(top[0], top[1]), vf_max(top[2], top[3])));
}

/* Stores the weights unless `weights` is null. Meanwhile it fetches what is `ahead` bytes past x.
 */
SIMD_INLINE float row_weights(const float *x, float *weights, int64_t length, vf largest,
                              int64_t ahead, bool strict) {
    vf total = vf_zero();
    int64_t i = 0;
    while (i <= length - STEP) {
        vf sum = vf_zero();
        for (int64_t last = min64(length, i + SUMMED_VECTORS * STEP) - STEP; i <= last; i += STEP) {
            vf w[CHAINS];
            UNROLLED_FOR (c, CHAINS)
                w[c] = weight_of(vf_load(x + i + c * LANES), largest, strict);
            prefetch_floats(x + i, ahead, STEP);
            UNROLLED_FOR (c, CHAINS)
                if (weights)
                    vf_store(weights + i + c * LANES, w[c]);
            sum = vf_add(sum, vf_add(vf_add(w[0], w[1]), vf_add(w[2], w[3])));
        }
        total = vf_add(total, sum);
    }
    for (; i < length; i += LANES) {
        vf w = weight_of(vf_load_upto(x + i, length - i), largest, strict);
        if (weights)
            vf_store_upto(weights + i, w, length - i);
        total = vf_add(total, vf_first_upto(w, length - i, vf_zero()));
    }
    return vf_sum(total);
}

SIMD_INLINE void finish_row(bool log, const float *from, float *y, int64_t length, vf largest,
                            vf normalizer, bool stream) {
    int64_t i = 0;
#pragma GCC unroll 4
    for (; i <= length - LANES; i += LANES)
        vf_store_or_stream(y + i, finish(log, vf_load(from + i), largest, normalizer), stream);
    if (i < length)
        vf_store_upto(y + i, finish(log, vf_load_upto(from + i, length - i), largest, normalizer),
                      length - i);
}

SIMD_INLINE void batch_of_rows(const softmax_block *b, int64_t first, int count, bool strict) {
    const softmax_problem *p = b->problem;
    int64_t length = p->along.size;
    int64_t x_step = p->rows.loops[0].stride[SOFTMAX_X],
            y_step = p->rows.loops[0].stride[SOFTMAX_Y];
    const float *x = b->x + first * x_step;
    float *y = b->y + first * y_step, *weights = b->scratch ? b->scratch : y;
    int64_t weights_step = b->scratch ? length : y_step;
    int64_t ahead = length <= SOFTMAX_SCRATCH ? count * x_step * (int64_t)sizeof(float) : 0;
    float largest[BATCH], sum[BATCH] = {0};
    for (int r = 0; r < count; r++)
        largest[r] = row_maximum(x + r * x_step, length);
    for (int r = 0; r < count; r++)
        sum[r] = row_weights(x + r * x_step, p->log ? NULL : weights + r * weights_step, length,
                             vf_set(largest[r]), ahead, strict);
    vf_store(sum, normalizer_of(p, vf_load(sum)));
    for (int r = 0; r < count; r++) {
        float *to = y + r * y_step;
        bool stream = b->scratch && can_stream(to);
        if (p->log)
            finish_row(true, x + r * x_step, to, length, vf_set(largest[r]), vf_set(sum[r]),
                       stream);
        else
            finish_row(false, weights + r * weights_step, to, length, vf_zero(), vf_set(sum[r]),
                       stream);
    }
}

static void rows(const softmax_block *b) {
    int64_t batch = clamp64(BATCH_ELEMENTS / b->problem->along.size, 1, BATCH);
    for (int64_t first = 0; first < b->count; first += batch) {
        int count = (int)min64(batch, b->count - first);
        b->problem->strict ? batch_of_rows(b, first, count, true)
                           : batch_of_rows(b, first, count, false);
    }
    if (b->scratch)
        stream_fence();
}

/* Rows side by side: element i of lane j lies at i * along + j * across. */
typedef struct strip {
    float *data;
    int64_t along, across;
} strip;

SIMD_INLINE vf load_across(strip s, int64_t i, int v, int64_t lanes) {
    return vf_gather_upto(s.data + i * s.along + v * LANES * s.across, s.across, lanes);
}

SIMD_INLINE void store_across(strip s, int64_t i, int v, int64_t lanes, vf value) {
    vf_scatter_upto(s.data + i * s.along + v * LANES * s.across, s.across, value, lanes);
}

/* So many vectors, of so many lanes each. */
SIMD_INLINE void softmax_of_strip(const softmax_problem *p, strip x, strip y, int vectors,
                                  int64_t lanes, bool strict) {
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
            if (!log)
                store_across(y, i, v, lanes, w);
            sum[v] = vf_add(sum[v], w);
        }
        for (int v = 0; (i + 1) % SUMMED_VECTORS == 0 && v < vectors; v++)
            total[v] = vf_add(total[v], sum[v]), sum[v] = vf_zero();
    }
    for (int v = 0; v < vectors; v++)
        total[v] = normalizer_of(p, vf_add(total[v], sum[v]));
    for (int64_t i = 0; i < length; i++)
        for (int v = 0; v < vectors; v++)
            store_across(y, i, v, lanes,
                         finish(log, load_across(log ? x : y, i, v, lanes), largest[v], total[v]));
}

static void columns(const softmax_block *b) {
    const softmax_problem *p = b->problem;
    const int64_t *along = p->along.stride, *across = p->rows.loops[0].stride;
    strip x = {(float *)b->x, along[SOFTMAX_X], across[SOFTMAX_X]},
          y = {b->y, along[SOFTMAX_Y], across[SOFTMAX_Y]};
    int whole = x.across == 1 && y.across == 1 && !p->strict ? (int)(b->count / LANES) : 0;
    if (whole)
        softmax_of_strip(p, (strip){x.data, x.along, 1}, (strip){y.data, y.along, 1}, whole, LANES,
                         false);
    for (int64_t done = whole * LANES; done < b->count; done += LANES)
        softmax_of_strip(p, (strip){x.data + done * x.across, x.along, x.across},
                         (strip){y.data + done * y.across, y.along, y.across}, 1, b->count - done,
                         p->strict);
}

const softmax_kernels SIMD_NAME(softmax_kernels) = {rows, columns};
