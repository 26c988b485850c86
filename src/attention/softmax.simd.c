#include "attention/softmax.h"
#include "simd/functions.h"

#include <float.h>
#include <math.h>
#include <sleef.h>

/* Independent chains, which hide the latency of a maximum or an addition. */
enum { CHAINS = 4 };

/* For x up to 0. The product's rounding grows with -x, but the weight shrinks much faster. */
SIMD_INLINE vf exp_of(vf x, bool strict) {
    const float log2_e = 1.442695041F, gives_zero = -127;
    return strict ? VF_SLEEF(exp, u10, x)
                  : vf_exp2_in_range(vf_max(vf_set(gives_zero), vf_mul(x, vf_set(log2_e))));
}

/* What to subtract from the scores: while all are -infinity, anything finite. */
SIMD_INLINE vf base_of(vf largest) {
    return vf_max(vf_set(-FLT_MAX), largest);
}

static void scale(float *values, int64_t count, float factor) {
    for (int64_t i = 0; i < count; i += LANES)
        vf_store_upto(values + i, vf_mul(vf_load_upto(values + i, count - i), vf_set(factor)),
                      count - i);
}

static void add_mask(float *scores, const float *mask, int64_t count) {
    for (int64_t i = 0; i < count; i += LANES) {
        vf added = vf_load_upto(mask + i, count - i), sum = vf_add(vf_load(scores + i), added);
        vf_store(scores + i, vf_select(vf_less(added, vf_set(-FLT_MAX)), added, sum));
    }
}

static void hide_in_columns(float *scores, int64_t keys, int64_t stride, const float *limits) {
    for (int64_t key = 0; key < keys; key++, scores += stride)
        for (int64_t i = 0; i < stride; i += LANES)
            vf_store(scores + i, vf_select(vf_less(vf_set((float)key), vf_load(limits + i)),
                                           vf_load(scores + i), vf_set(-INFINITY)));
}

/* The largest of `start` and `count` vectors. It skips NaN, which the weights then carry. */
SIMD_INLINE vf largest_of(vf start, const float *scores, int64_t count, int64_t step) {
    vf chains[CHAINS] = {start, start, start, start};
    int64_t i = 0;
    for (; i + CHAINS <= count; i += CHAINS)
        UNROLLED_FOR (c, CHAINS)
            chains[c] = vf_max(vf_load(scores + (i + c) * step), chains[c]);
    for (; i < count; i++)
        chains[0] = vf_max(vf_load(scores + i * step), chains[0]);
    return vf_max(vf_max(chains[0], chains[1]), vf_max(chains[2], chains[3]));
}

/* Replaces `count` vectors by exp(score - base), and returns their sum. */
SIMD_INLINE vf exponentiate_as(bool strict, float *scores, int64_t count, int64_t step, vf base) {
    vf total = vf_zero();
    int64_t i = 0;
    for (; i + CHAINS <= count && !strict; i += CHAINS) {
        vf weights[CHAINS];
        UNROLLED_FOR (c, CHAINS)
            weights[c] = exp_of(vf_sub(vf_load(scores + (i + c) * step), base), false);
        UNROLLED_FOR (c, CHAINS) {
            vf_store(scores + (i + c) * step, weights[c]);
            total = vf_add(total, weights[c]);
        }
    }
    for (; i < count; i++) {
        vf weight = exp_of(vf_sub(vf_load(scores + i * step), base), strict);
        vf_store(scores + i * step, weight);
        total = vf_add(total, weight);
    }
    return total;
}

static vf exponentiate(bool strict, float *scores, int64_t count, int64_t step, vf base) {
    return strict ? exponentiate_as(true, scores, count, step, base)
                  : exponentiate_as(false, scores, count, step, base);
}

static void weigh_columns(const running_softmax *s, float *scores, int64_t keys, int64_t stride) {
    for (int64_t i = 0; i < stride; i += LANES) {
        vf before = vf_load(s->largest + i), largest = largest_of(before, scores + i, keys, stride);
        vf base = base_of(largest), shrink = exp_of(vf_sub(before, base), s->strict);
        vf total = exponentiate(s->strict, scores + i, keys, stride, base);
        vf_store(s->largest + i, largest);
        vf_store(s->total + i, vf_fma(vf_load(s->total + i), shrink, total));
        for (float *sum = s->sums + i, *end = sum + s->v_dim * stride; sum < end; sum += stride)
            vf_store(sum, vf_mul(vf_load(sum), shrink));
    }
}

static void normalize_columns(const running_softmax *s, int64_t stride) {
    for (int64_t i = 0; i < stride; i += LANES) {
        vf total = vf_load(s->total + i), share = vf_div(vf_set(1), total);
        vmask blind = vf_less(total, vf_set(FLT_MIN));
        for (float *sum = s->sums + i, *end = sum + s->v_dim * stride; sum < end; sum += stride)
            vf_store(sum, vf_select(blind, vf_zero(), vf_mul(vf_load(sum), share)));
    }
}

/* One query's scores for LANES keys, of which only `keys` exist. */
SIMD_INLINE vf score_vector(const float *q, const float *k, int64_t keys, int64_t dim) {
    vf sums[LANES];
    UNROLLED_FOR (j, LANES)
        sums[j] = vf_zero();
    int64_t i = 0;
    for (; i + LANES <= dim; i += LANES)
        UNROLLED_FOR (j, LANES)
            if (j < keys)
                sums[j] = vf_fma(vf_load(q + i), vf_load(k + j * dim + i), sums[j]);
    if (i < dim)
        UNROLLED_FOR (j, LANES)
            if (j < keys)
                sums[j] = vf_fma(vf_load_n(q + i, (int)(dim - i)),
                                 vf_load_n(k + j * dim + i, (int)(dim - i)), sums[j]);
    vf_transpose(sums);
    UNROLLED_FOR (j, LANES - 1)
        sums[0] = vf_add(sums[0], sums[j + 1]);
    return sums[0];
}

static void score_rows(float *scores, int64_t stride, const float *q, int64_t rows, const float *k,
                       int64_t keys, int64_t dim, const void *const *ahead) {
    const int64_t share = ceil_div(LANES * dim * (int64_t)sizeof(float), rows);
    int64_t key = 0, fetched = 0, due = 0;
    for (; key + LANES <= keys; key += LANES)
        for (int64_t row = 0; row < rows; row++) {
            for (due += share; fetched < due; fetched += CACHE_LINE)
                UNROLLED_FOR (place, 2)
                    __builtin_prefetch((const char *)ahead[place] + fetched, 0, 2);
            vf_store(scores + row * stride + key,
                     score_vector(q + row * dim, k + key * dim, LANES, dim));
        }
    for (int64_t row = 0; row < rows && key < keys; row++) {
        float *last = scores + row * stride + key;
        vf_store(last, vf_set(-INFINITY));
        vf_store_n(last, score_vector(q + row * dim, k + key * dim, keys - key, dim),
                   (int)(keys - key));
    }
}

static void weigh_row(const running_softmax *s, float *scores, int64_t keys) {
    int64_t vectors = ceil_div(keys, LANES);
    float lanes[LANES], before = *s->largest;
    vf_store(lanes, largest_of(vf_set(before), scores, vectors, LANES));
    for (int i = 0; i < LANES; i++)
        *s->largest = lanes[i] > *s->largest ? lanes[i] : *s->largest;
    vf base = base_of(vf_set(*s->largest));
    if (*s->largest > before) {
        vf_store(lanes, exp_of(vf_sub(vf_set(before), base), s->strict));
        *s->total *= lanes[0];
        scale(s->sums, s->v_dim, lanes[0]);
    }
    *s->total += vf_sum(exponentiate(s->strict, scores, vectors, LANES, base));
}

static float dot(const float *a, const float *b, int64_t count) {
    vf sum = vf_zero();
    for (int64_t i = 0; i < count; i += LANES)
        sum = vf_fma(vf_load_upto(a + i, count - i), vf_load_upto(b + i, count - i), sum);
    return vf_sum(sum);
}

/* `plain` rows have no mask, no hidden key and default math. */
SIMD_INLINE void differentiate_as(bool plain, gradient_row row) {
    vf scale = vf_set(row.scale), lse = vf_set(row.lse), delta = vf_set(row.delta);
    for (int64_t i = 0; i < row.keys; i += LANES) {
        vf score = vf_mul(vf_load(row.p + i), scale);
        vf added = !plain && row.mask ? vf_load(row.mask + i) : vf_zero();
        vf gap = vf_sub(plain ? score : vf_add(score, added), lse);
        /* At most 0, but an infinity turns into NaN. */
        gap = vf_select(vf_less(vf_zero(), gap), vf_mul(gap, vf_zero()), gap);
        vf weight = exp_of(gap, !plain && row.strict);
        if (!plain) {
            weight = vf_select(vf_less(added, vf_set(-FLT_MAX)), vf_zero(), weight);
            weight = vf_first_upto(weight, row.visible - i, vf_zero());
        }
        vf_store(row.p + i, weight);
        vf_store(row.ds + i, vf_mul(weight, vf_sub(vf_load(row.ds + i), delta)));
    }
}

static void differentiate(const gradient_row *row) {
    if (!row->mask && row->visible >= row->keys && !row->strict)
        differentiate_as(true, *row);
    else
        differentiate_as(false, *row);
}

static void scale_and_add(float *sums, const float *added, int64_t count, float factor) {
    for (int64_t i = 0; i < count; i += LANES)
        vf_store(sums + i, vf_fma(vf_load(sums + i), vf_set(factor), vf_load(added + i)));
}

const attention_kernels SIMD_NAME(attention_kernels) = {
    scale,     add_mask, hide_in_columns, weigh_columns, normalize_columns, score_rows,
    weigh_row, dot,      differentiate,   scale_and_add};
