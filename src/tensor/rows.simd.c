#include "tensor/rows.h"
#include "simd/runs.h"

#include <math.h>

/* `extreme`, or `a` where that is NaN. */
SIMD_INLINE vf unless_nan(vf a, vf extreme) {
    return vf_select(vf_less(vf_min(vf_zero(), a), vf_set(1)), extreme, a);
}

SIMD_INLINE vf apply(ops_binary_fn fn, vf a, vf b) {
    switch (fn) {
    case OPS_BINARY_ADD: return vf_add(a, b);
    case OPS_BINARY_SUB: return vf_sub(a, b);
    case OPS_BINARY_MUL: return vf_mul(a, b);
    case OPS_BINARY_DIV: return vf_div(a, b);
    case OPS_BINARY_MIN: return unless_nan(a, vf_min(a, b));
    default: return unless_nan(a, vf_max(a, b));
    }
}

#define LOAD(from, i) vf_load_as(dtype, float_at(dtype, from, i))
#define LOAD_LAST(from, i) vf_load_upto_as(dtype, float_at(dtype, from, i), count - (i))

SIMD_INLINE void combine_row(ops_binary_fn fn, ops_dtype dtype, void *y, const void *a,
                             const void *b, int64_t count) {
    const pair_form form = fn == OPS_BINARY_MIN || fn == OPS_BINARY_MAX ? SELECTED : ANY_ORDER;
    int64_t i = 0;
    for (vf left[2], right[2]; i + PAIR <= count; i += PAIR) {
        load_pair_as(dtype, form, float_at(dtype, a, i), left);
        load_pair_as(dtype, form, float_at(dtype, b, i), right);
        store_pair_as(dtype, form, float_at(dtype, y, i), apply(fn, left[0], right[0]),
                      apply(fn, left[1], right[1]));
    }
    for (; i < count; i += LANES)
        vf_store_upto_as(dtype, float_at(dtype, y, i), apply(fn, LOAD_LAST(a, i), LOAD_LAST(b, i)),
                         count - i);
}

SIMD_INLINE void combine_as(ops_dtype dtype, ops_binary_fn fn, view y, view a, view b, int64_t rows,
                            int64_t count) {
    for (int64_t i = 0; i < rows; i++) {
        void *to = float_at(dtype, y.data, i * y.row);
        const void *left = float_at(dtype, a.data, i * a.row),
                   *right = float_at(dtype, b.data, i * b.row);
        switch (fn) {
        case OPS_BINARY_ADD: combine_row(OPS_BINARY_ADD, dtype, to, left, right, count); break;
        case OPS_BINARY_SUB: combine_row(OPS_BINARY_SUB, dtype, to, left, right, count); break;
        case OPS_BINARY_MUL: combine_row(OPS_BINARY_MUL, dtype, to, left, right, count); break;
        case OPS_BINARY_DIV: combine_row(OPS_BINARY_DIV, dtype, to, left, right, count); break;
        case OPS_BINARY_MIN: combine_row(OPS_BINARY_MIN, dtype, to, left, right, count); break;
        case OPS_BINARY_MAX: combine_row(OPS_BINARY_MAX, dtype, to, left, right, count); break;
        default:
            for (int64_t j = 0; j < count; j++)
                ((float *)to)[j] = powf(((const float *)left)[j], ((const float *)right)[j]);
        }
    }
}

static void combine(ops_binary_fn fn, view y, view a, view b, int64_t rows, int64_t count) {
    WITH_FLOAT_TYPE(y.dtype, combine_as, fn, y, a, b, rows, count);
}

SIMD_INLINE void merge_with(ops_binary_fn fn, ops_dtype dtype, float *into, const void *x,
                            int64_t count) {
    OVER_PAIRS(at, dtype, IN_ORDER, true, 0, count,
               vf_store_upto(into + at.i,
                             apply(fn, vf_load_upto(into + at.i, at.count), load_lanes(at, x, 1)),
                             at.count));
}

SIMD_INLINE void merge_as(ops_dtype dtype, ops_binary_fn fn, float *into, const void *x,
                          int64_t count) {
    fn == OPS_BINARY_ADD   ? merge_with(OPS_BINARY_ADD, dtype, into, x, count)
    : fn == OPS_BINARY_MIN ? merge_with(OPS_BINARY_MIN, dtype, into, x, count)
                           : merge_with(OPS_BINARY_MAX, dtype, into, x, count);
}

static void merge(ops_binary_fn fn, ops_dtype dtype, float *into, const void *x, int64_t count) {
    WITH_FLOAT_TYPE(dtype, merge_as, fn, into, x, count);
}

SIMD_INLINE float fold_with(ops_binary_fn fn, ops_dtype dtype, const void *x, int64_t count) {
    vf neutral = fn == OPS_BINARY_ADD ? vf_zero() : vf_set_as(dtype, x);
    vf chains[CHAINS] = {neutral, neutral, neutral, neutral};
    int64_t i = 0;
    for (vf terms[CHAINS]; i + STEP <= count; i += STEP) {
        load_step_as(dtype, ANY_ORDER, x, i, terms);
        UNROLLED_FOR (c, CHAINS)
            chains[c] = apply(fn, chains[c], terms[c]);
    }
    vf all = apply(fn, apply(fn, chains[0], chains[1]), apply(fn, chains[2], chains[3]));
    for (; i + LANES <= count; i += LANES)
        all = apply(fn, all, LOAD(x, i));
    if (fn == OPS_BINARY_ADD)
        return vf_sum(i < count ? vf_add(all, LOAD_LAST(x, i)) : all);

    float lanes[LANES];
    vf_store(lanes, all);
    for (int lane = 1; lane < LANES; lane++)
        all = apply(fn, all, vf_set(lanes[lane]));
    for (; i < count; i++)
        all = apply(fn, all, vf_set_as(dtype, float_at(dtype, x, i)));
    vf_store(lanes, all);
    return lanes[0];
}

SIMD_INLINE float fold_as(ops_dtype dtype, ops_binary_fn fn, const void *x, int64_t count) {
    return fn == OPS_BINARY_ADD   ? fold_with(OPS_BINARY_ADD, dtype, x, count)
           : fn == OPS_BINARY_MIN ? fold_with(OPS_BINARY_MIN, dtype, x, count)
                                  : fold_with(OPS_BINARY_MAX, dtype, x, count);
}

static float fold(ops_binary_fn fn, ops_dtype dtype, const void *x, int64_t count) {
    return WITH_FLOAT_TYPE(dtype, fold_as, fn, x, count);
}

const tensor_kernels SIMD_NAME(tensor_kernels) = {combine, merge, fold};
