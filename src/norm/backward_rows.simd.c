/* Layernorm's and RMSnorm's gradients. The first pass over a row takes all four sums and the
 * second, from cache, writes dx; each fetches part of a later row meanwhile. Plain calls take two
 * rows at a time, which halves the traffic of the scale and the columns' sums. Those are kept in
 * the order in which contiguous pairs load fastest.
 *
 * And the terms of the solver that takes any call. */
#include "norm/backward_sheet.h"

enum { TOGETHER = 2 };

#define EACH_ROW(k, count)                                                                         \
    UNROLLED_FOR (k, TOGETHER)                                                                     \
        if ((k) < (count))

typedef struct row_terms {
    const float *scale;
    bool centred; /* false only if there is no mean, and no dshift */
    vf mean, inv_std;
    vf plain, weighted; /* the sums of g and g * normal, and then their terms of dx */
    int64_t ahead[DNORM_DSUM + 1];
} row_terms;

SIMD_INLINE vf centred_of(const row *r, const row_terms *t, lanes_at at) {
    vf x = plus_optional(load_of(r, DNORM_X, at), r, DNORM_RESIDUAL, at);
    return t->centred ? vf_sub(x, t->mean) : x;
}

SIMD_INLINE void measure_vector(int count, const row *r, row_terms *t, column_sums to,
                                lanes_at at) {
    const vf scale = vf_load(t->scale + at.i);
    vf dy[TOGETHER], product[TOGETHER];
    EACH_ROW (k, count) {
        dy[k] = only_lanes(at, load_of(r + k, DNORM_DY, at));
        vf normal = vf_mul(centred_of(r + k, t + k, at), t[k].inv_std);
        product[k] = only_lanes(at, vf_mul(dy[k], normal));
        if (t->centred)
            t[k].plain = vf_fma(dy[k], scale, t[k].plain);
        t[k].weighted = vf_fma(product[k], scale, t[k].weighted);
        prefetch_of(r + k, DNORM_X, at, t->ahead[DNORM_X]);
        prefetch_of(r + k, DNORM_DSUM, at, 0);
    }
    if (t->centred && to.plain)
        add_to(to.plain + at.i, count > 1 ? vf_add(dy[0], dy[1]) : dy[0]);
    if (to.weighted)
        add_to(to.weighted + at.i, count > 1 ? vf_add(product[0], product[1]) : product[0]);
}

SIMD_INLINE gradients gradients_of(const row *r, const row_terms *t, lanes_at at) {
    vf shared = vf_fma(centred_of(r, t, at), t->weighted, t->plain);
    vf dx = vf_mul(vf_fma(load_of(r, DNORM_DY, at), vf_load(t->scale + at.i), shared), t->inv_std);
    dx = plus_optional(dx, r, DNORM_DSUM, at);
    prefetch_of(r, DNORM_DY, at, t->ahead[DNORM_DY]);
    prefetch_of(r, DNORM_RESIDUAL, at, t->ahead[DNORM_RESIDUAL]);
    return (gradients){dx, dx};
}

SIMD_INLINE vf statistic(const dnorm_sheet *s, int tensor, int64_t index) {
    ops_dtype dtype = s->problem->dtype[tensor];
    return dtype ? vf_set_as(dtype, float_at(dtype, s->data[tensor], index * s->row_step[tensor]))
                 : vf_zero();
}

SIMD_INLINE void chain_rows_as(ops_dtype dtype, bool plain, bool centred, const dnorm_sheet *s,
                               range rows, const float *scale, column_sums to) {
    const int count = plain ? TOGETHER : 1;
    const int64_t length = s->length;
    const double minus_share = -1 / (double)length;
    row_terms t[TOGETHER] = {{scale, centred}};
    UNROLLED_FOR (tensor, DNORM_DSUM + 1)
        t->ahead[tensor] = count * s->row_step[tensor] * float_bytes(dtype);
    t[1] = t[0];
    for (int64_t index = rows.first; index < rows.first + rows.count; index += count) {
        row r[TOGETHER];
        double sums[TOGETHER][2] = {{0}};
        EACH_ROW (k, count) {
            r[k] = row_of(dtype, plain, s, index + k);
            t[k].mean = statistic(s, DNORM_MEAN, index + k);
            t[k].inv_std = statistic(s, DNORM_INV_STD, index + k);
        }
        for (int64_t first = 0; first < length; first += SUMMED_ELEMENTS) {
            const int64_t end = min64(first + SUMMED_ELEMENTS, length);
            EACH_ROW (k, count)
                t[k].plain = t[k].weighted = vf_zero();
            OVER_PAIRS(at, dtype, ANY_ORDER, s->contiguous, first, end,
                       measure_vector(count, r, t, to, at));
            EACH_ROW (k, count)
                sums[k][0] += vf_sum(t[k].plain), sums[k][1] += vf_sum(t[k].weighted);
        }
        for (int k = 0; k < count; k++) {
            const row own = k ? r[count - 1] : r[0];
            row_terms terms = k ? t[count - 1] : t[0];
            terms.centred = centred;
            terms.plain = vf_set(s->data[DNORM_MEAN] ? (float)(sums[k][0] * minus_share) : 0);
            terms.weighted = vf_mul(vf_set((float)(sums[k][1] * minus_share)), terms.inv_std);
            if (has(&own, DNORM_DX) || has(&own, DNORM_DRESIDUAL))
                WRITE_GRADIENTS(&own, dtype, ANY_ORDER, s->contiguous, 0, length, gradients_of,
                                &own, &terms);
        }
    }
}

static void reorder(const dnorm_problem *p, float *values, bool back) {
    if (!values || p->dtype[DNORM_X] != OPS_BF16 || !is_contiguous_along(p, PIXELS))
        return;
    for (int64_t i = 0; i <= p->members - PAIR; i += PAIR) {
        vf pair[2];
        load_pair_as(OPS_F32, IN_ORDER, values + i, pair);
        back ? restore_pair(OPS_BF16, pair) : reorder_pair(OPS_BF16, pair);
        store_pair_as(OPS_F32, IN_ORDER, values + i, pair[0], pair[1]);
    }
}

static void arrange(const dnorm_problem *p, float *scale) {
    reorder(p, scale, false);
}

static void chain_rows(const dnorm_sheet *s, const float *scale, column_sums to) {
    const ops_dtype dtype = s->problem->dtype[DNORM_X];
    const range plain = {0, is_plain(s->problem) ? s->rows / TOGETHER * TOGETHER : 0};
    const range others = {plain.count, s->rows - plain.count};
    if (!s->data[DNORM_MEAN] && !to.plain)
        WITH_FLOAT_TYPE(dtype, chain_rows_as, true, false, s, plain, scale, to);
    else
        WITH_FLOAT_TYPE(dtype, chain_rows_as, true, true, s, plain, scale, to);
    WITH_FLOAT_TYPE(dtype, chain_rows_as, false, true, s, others, scale, to);
    reorder(s->problem, to.plain, true);
    reorder(s->problem, to.weighted, true);
    if (s->stream)
        stream_fence();
}

/* Some elements of a run of a broadcast sum's nests. */
typedef struct term_lanes {
    const dnorm_terms *terms;
    const int64_t *offset, *step;
    int64_t i, count;
} term_lanes;

static vf operand_at(const term_lanes *at, int tensor, int slot, float absent) {
    const launch *l = at->terms->launch;
    ops_dtype dtype = ((const dnorm_problem *)l->problem)->dtype[tensor];
    return dtype ? load_run(dtype, float_at(dtype, dnorm_data(l, tensor), at->offset[slot]),
                            at->step[slot], at->i, at->count)
                 : vf_set(absent);
}

static vf of_group(const term_lanes *at, dnorm_term term) {
    const float *table = at->terms->table[term];
    return table ? load_run(OPS_F32, table + at->offset[AT_GROUP], at->step[AT_GROUP], at->i,
                            at->count)
                 : vf_zero();
}

static vf term_of_element(const dnorm_problem *p, dnorm_term term, const term_lanes *at) {
    bool rows = is_row_norm(p->kind);
    vf x = operand_at(at, DNORM_X, DNORM_X, 0),
       residual = operand_at(at, DNORM_RESIDUAL, DNORM_RESIDUAL, 0);
    vf dz = operand_at(at, DNORM_DY, DNORM_DY, 0), scale = operand_at(at, DNORM_SCALE, AT_SCALE, 1);
    vf inv_std = of_group(at, TERM_INV_STD);
    vf normal = vf_mul(vf_sub(rows ? vf_add(x, residual) : x, of_group(at, TERM_MEAN)), inv_std);
    if (p->act.kind != OPS_ACT_NONE)
        dz = chain_any(
            &p->act,
            vf_add(vf_fma(normal, scale, operand_at(at, DNORM_SHIFT, AT_SHIFT, 0)), residual), dz);
    vf g = vf_mul(dz, scale);
    if (term == TERM_PLAIN || term == TERM_WEIGHTED)
        return vf_mul(term == TERM_PLAIN ? g : vf_mul(g, normal), vf_set(1 / (float)p->members));
    if (term != TERM_DX && !(term == TERM_DRESIDUAL && rows))
        return term == TERM_DSCALE ? vf_mul(dz, normal) : dz;
    if (!p->given_statistics)
        g = vf_sub(g, vf_fma(normal, of_group(at, TERM_WEIGHTED), of_group(at, TERM_PLAIN)));
    return vf_fma(g, inv_std, operand_at(at, DNORM_DSUM, DNORM_DSUM, 0));
}

static void any_terms(const void *state, const int64_t *offset, const int64_t *step, int64_t count,
                      float *terms) {
    term_lanes at = {state, offset, step, 0, count};
    const dnorm_problem *p = at.terms->launch->problem;
    const dnorm_term term = at.terms->term;
    for (; at.count > 0; at.i += LANES, at.count -= LANES) {
        vf value =
            term > TERM_INV_STD
                ? term_of_element(p, term, &at)
                : operand_at(&at, term == TERM_MEAN ? DNORM_MEAN : DNORM_INV_STD, DNORM_X, 0);
        if (term == TERM_INV_STD && p->given_statistics)
            value = vf_div(vf_set(1), vf_sqrt(vf_add(value, vf_set(p->epsilon))));
        vf_store(terms + at.i, value);
    }
}

const dnorm_row_kernels SIMD_NAME(dnorm_row_kernels) = {arrange, chain_rows, any_terms};
