/* Softmax's gradient in two passes, the second from cache: the sum of dy * y, or of dy; then dx.
 * Each fetches one tensor's next row meanwhile. */
#include "softmax/chain.h"
#include "simd/functions.h"
#include "simd/runs.h"

#include <sleef.h>

enum { SUMMED_VECTORS = 256 }; /* terms of one f32 sum */

/* A run of each tensor, along the axis or across the rows. */
typedef struct runs {
    void *y, *dy, *dx;
    const int64_t *step;
    bool log, strict, accumulate, stream;
} runs;

SIMD_INLINE runs runs_at(const dsoftmax_block *b, const int64_t *step, const int64_t *apart,
                         int64_t index) {
    const softmax_problem *p = b->problem;
    void *at[DSOFTMAX_OPERANDS];
    UNROLLED_FOR (t, DSOFTMAX_OPERANDS)
        at[t] = float_at(p->dtype, b->data[t], index * apart[t]);
    return (runs){at[DSOFTMAX_Y], at[DSOFTMAX_DY], at[DSOFTMAX_DX], step,
                  p->log,         p->strict,       p->accumulate};
}

SIMD_INLINE vf term_of(const runs *r, lanes_at at) {
    vf dy = load_lanes(at, r->dy, r->step[DSOFTMAX_DY]);
    return r->log ? dy : vf_mul(dy, load_lanes(at, r->y, r->step[DSOFTMAX_Y]));
}

SIMD_INLINE vf dx_of(bool log, bool strict, vf y, vf dy, vf sum) {
    return log ? vf_fma(strict ? VF_SLEEF(exp, u10, y) : vf_exp(y), vf_sub(vf_zero(), sum), dy)
               : vf_mul(y, vf_sub(dy, sum));
}

SIMD_INLINE vf dx_at(const runs *r, lanes_at at, vf sum) {
    return dx_of(r->log, !at.whole && r->strict, load_lanes(at, r->y, r->step[DSOFTMAX_Y]),
                 load_lanes(at, r->dy, r->step[DSOFTMAX_DY]), sum);
}

SIMD_INLINE void store_dx(const runs *r, lanes_at at, vf sum) {
    store_gradient(at, r->dx, r->step[DSOFTMAX_DX], dx_at(r, at, sum), r->accumulate, r->stream);
}

SIMD_INLINE void store_dx_step(ops_dtype dtype, const runs *r, int64_t i, vf sum) {
    vf y[CHAINS], d[CHAINS];
    load_step_as(dtype, ANY_ORDER, r->y, i, y);
    load_step_as(dtype, ANY_ORDER, r->dy, i, d);
    UNROLLED_FOR (c, CHAINS)
        d[c] = dx_of(r->log, false, y[c], d[c], sum);
    if (r->accumulate)
        add_step(dtype, ANY_ORDER, r->dx, i, d);
    store_step_as(dtype, ANY_ORDER, r->dx, i, d, r->stream);
}

SIMD_INLINE void chain_row(ops_dtype dtype, runs r, int64_t length, const int64_t *apart) {
    vf total = vf_zero();
    int64_t i = 0;
    while (i <= length - STEP) {
        vf sum = vf_zero(), term[CHAINS];
        for (int64_t last = min64(length, i + SUMMED_VECTORS * STEP) - STEP; i <= last; i += STEP) {
            UNROLLED_FOR (c, CHAINS)
                term[c] = term_of(&r, whole_vector(dtype, i + c * LANES));
            sum = vf_add(sum, vf_add(vf_add(term[0], term[1]), vf_add(term[2], term[3])));
            prefetch_as(dtype, float_at(dtype, r.y, i), apart[DSOFTMAX_Y] * float_bytes(dtype),
                        STEP);
        }
        total = vf_add(total, sum);
    }
    for (; i < length; i += LANES)
        total = vf_add(
            total, vf_first_upto(term_of(&r, any_vector(dtype, i, length)), length - i, vf_zero()));
    total = vf_set(vf_sum(total));
    const int64_t whole = r.log && r.strict ? 0 : length;
    for (i = 0; i <= whole - STEP; i += STEP) {
        store_dx_step(dtype, &r, i, total);
        prefetch_as(dtype, float_at(dtype, r.dy, i), apart[DSOFTMAX_DY] * float_bytes(dtype), STEP);
    }
    for (; i <= whole - LANES; i += LANES)
        store_dx(&r, whole_vector(dtype, i), total);
    for (; i < length; i += LANES)
        store_dx(&r, any_vector(dtype, i, length), total);
}

static void rows(const dsoftmax_block *b) {
    const softmax_problem *p = b->problem;
    const int64_t *apart = p->rows.loops[0].stride;
    for (int64_t row = 0; row < b->count; row++) {
        runs r = runs_at(b, p->along.stride, apart, row);
        r.stream = b->stream && streams_whole(r.dx, p->along.size);
        WITH_FLOAT_TYPE(p->dtype, chain_row, r, p->along.size, apart);
    }
    if (b->stream)
        stream_fence();
}

SIMD_INLINE void chain_columns(ops_dtype dtype, const dsoftmax_block *b) {
    const softmax_problem *p = b->problem;
    const int64_t *across = p->rows.loops[0].stride, count = b->count,
                  vectors = ceil_div(count, LANES);
    const bool contiguous = across[DSOFTMAX_Y] == 1 && across[DSOFTMAX_DY] == 1 &&
                            across[DSOFTMAX_DX] == 1 && !(p->log && p->strict);
    vf sum[SOFTMAX_STRIP / LANES], total[SOFTMAX_STRIP / LANES];
    for (int64_t v = 0; v < vectors; v++)
        sum[v] = total[v] = vf_zero();
    for (int64_t i = 0; i < p->along.size; i++) {
        const runs r = runs_at(b, across, p->along.stride, i);
        vf *own = sum;
        OVER_RUN(at, dtype, contiguous, 0, count, *own = vf_add(*own, term_of(&r, at)), own++);
        for (int64_t v = 0;
             ((i + 1) % SUMMED_VECTORS == 0 || i + 1 == p->along.size) && v < vectors; v++)
            total[v] = vf_add(total[v], sum[v]), sum[v] = vf_zero();
    }
    for (int64_t i = 0; i < p->along.size; i++) {
        const runs r = runs_at(b, across, p->along.stride, i);
        const vf *own = total;
        int64_t j = 0;
        for (; contiguous && j <= count - PAIR; j += PAIR, own += 2)
            store_gradient_pair(
                whole_vector(dtype, j), r.dx, dx_at(&r, of_pair(dtype, IN_ORDER, j, 0), own[0]),
                dx_at(&r, of_pair(dtype, IN_ORDER, j, 1), own[1]), r.accumulate, false);
        OVER_RUN(at, dtype, contiguous, j, count, store_dx(&r, at, *own++));
    }
}

static void columns(const dsoftmax_block *b) {
    WITH_FLOAT_TYPE(b->problem->dtype, chain_columns, b);
}

const dsoftmax_kernels SIMD_NAME(dsoftmax_kernels) = {rows, columns};
