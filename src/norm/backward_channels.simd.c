/* The two passes of batchnorm's and groupnorm's gradients, in memory order. With the channels last,
 * a sheet's rows are pixels and the terms are vectors from their arrays; with the channels first,
 * its rows are channels and the terms are constants. */
#include "norm/backward_sheet.h"

typedef struct vector_terms {
    vf mean, gain, shift, offset, slope;
} vector_terms;

/* An activation that is no clamp has a kernel of its own, which takes so many elements at a time:
 * few enough that reading the next ones overlaps it. */
enum { STAGED = 256 };

/* What a pass keeps in registers. */
typedef struct pass {
    row row;
    channel_terms terms;
    vector_terms constants;
    float low, high;
    bool clamps, stages, trains;
    bool gates;    /* with SiLU, which is common enough to be worked out while x is read */
    int64_t piece; /* the most elements of a row that are taken at a time */
    float *staged; /* their dz */
} pass;

SIMD_INLINE pass start_pass(bool plain, bool across, const dnorm_sheet *s,
                            const channel_terms *terms, float *staged) {
    const activation *act = &s->problem->act;
    pass p = {.terms = *terms,
              .low = lower_kink(act),
              .high = upper_kink(act),
              .clamps = !plain && act->kind != OPS_ACT_NONE && is_clamp(act),
              .stages = !plain && !is_clamp(act),
              .gates = act->kind == OPS_ACT_SILU && !act->strict,
              .trains = plain || !s->problem->given_statistics,
              .staged = staged};
    p.terms.across = across;
    p.piece = p.stages ? STAGED : SUMMED_ELEMENTS;
    return p;
}

SIMD_INLINE void start_row(pass *p, row r, int64_t index) {
    const channel_terms *t = &p->terms;
    p->row = r;
    if (!t->across)
        p->constants =
            (vector_terms){vf_set(t->mean[index]), vf_set(t->gain[index]), vf_set(t->shift[index]),
                           vf_set(t->offset[index]), vf_set(t->slope[index])};
}

#define TERM(p, name, at)                                                                          \
    ((p)->terms.across ? vf_load((p)->terms.name + (at).i) : (p)->constants.name)

SIMD_INLINE vf centred_of(const pass *p, lanes_at at) {
    prefetch_of(&p->row, DNORM_X, at, AHEAD_BYTES);
    prefetch_of(&p->row, DNORM_DY, at, AHEAD_BYTES);
    return vf_sub(load_of(&p->row, DNORM_X, at), TERM(p, mean, at));
}

SIMD_INLINE vf z_of(const pass *p, lanes_at at, vf centred) {
    return plus_optional(vf_fma(centred, TERM(p, gain, at), TERM(p, shift, at)), &p->row,
                         DNORM_RESIDUAL, at);
}

SIMD_INLINE void stage_piece(ops_dtype dtype, const pass *p, const dnorm_sheet *s, int64_t first,
                             int64_t end) {
    if (p->gates) {
        OVER_PAIRS(at, dtype, s->contiguous, first, end,
                   vf_store(p->staged + at.i - first,
                            vf_mul(load_of(&p->row, DNORM_DY, at),
                                   silu_derivative(z_of(p, at, centred_of(p, at)), false))));
        return;
    }
    float z[STAGED];
    OVER_RUN(at, dtype, s->contiguous, first, end, {
        vf_store(z + at.i - first, z_of(p, at, centred_of(p, at)));
        vf_store(p->staged + at.i - first, load_of(&p->row, DNORM_DY, at));
    });
    chain_floats(&s->problem->act, z, p->staged, end - first);
}

/* Makes the place where a piece's dz is kept, if there is one, that of staging. */
SIMD_INLINE bool aim_at_kept(pass *p, int64_t index, int64_t first) {
    if (p->terms.kept)
        p->staged = p->terms.kept + index * p->terms.kept_row + first;
    return p->terms.kept;
}

SIMD_INLINE vf dz_of(const pass *p, lanes_at at, vf centred) {
    if (p->stages)
        return vf_load(p->staged + (at.i & (STAGED - 1)));
    vf dy = load_of(&p->row, DNORM_DY, at);
    return p->clamps ? between_kinks(z_of(p, at, centred), p->low, p->high, dy) : dy;
}

SIMD_INLINE void measure_across(const pass *p, lanes_at at, column_sums to) {
    vf centred = centred_of(p, at), dz = dz_of(p, at, centred);
    add_to(to.plain + at.i, dz);
    vf_store(to.weighted + at.i, vf_fma(dz, centred, vf_load(to.weighted + at.i)));
}

SIMD_INLINE void measure_along(const pass *p, lanes_at at, vf sums[2]) {
    vf centred = centred_of(p, at), dz = dz_of(p, at, centred);
    sums[0] = vf_add(sums[0], only_lanes(at, dz));
    sums[1] = vf_add(sums[1], only_lanes(at, vf_mul(dz, centred)));
}

SIMD_INLINE void measure_as(ops_dtype dtype, bool plain, bool across, const dnorm_sheet *s,
                            const channel_terms *terms, column_sums to) {
    const int64_t length = s->length;
    float staged[STAGED];
    pass p = start_pass(plain, across, s, terms, staged);
    for (int64_t index = 0; index < s->rows; index++) {
        start_row(&p, row_of(dtype, plain, s, index), index);
        for (int64_t first = 0; first < length; first += p.piece) {
            const int64_t end = min64(first + p.piece, length);
            vf sums[2] = {vf_zero(), vf_zero()};
            if (p.stages) {
                aim_at_kept(&p, index, first);
                stage_piece(dtype, &p, s, first, end);
            }
            OVER_RUN(at, dtype, s->contiguous, first, end,
                     across ? measure_across(&p, at, to) : measure_along(&p, at, sums));
            if (!across)
                to.plain[index] += vf_sum(sums[0]), to.weighted[index] += vf_sum(sums[1]);
        }
    }
}

SIMD_INLINE gradients gradients_of(const pass *p, lanes_at at) {
    vf centred = centred_of(p, at), dz = dz_of(p, at, centred), dx = vf_mul(dz, TERM(p, gain, at));
    if (p->trains) /* or else an infinite x must not reach dx */
        dx = vf_sub(dx, vf_fma(centred, TERM(p, slope, at), TERM(p, offset, at)));
    return (gradients){dx, dz};
}

SIMD_INLINE void apply_as(ops_dtype dtype, bool plain, bool across, const dnorm_sheet *s,
                          const channel_terms *terms) {
    const int64_t length = s->length;
    float staged[STAGED];
    pass p = start_pass(plain, across, s, terms, staged);
    for (int64_t index = 0; index < s->rows; index++) {
        start_row(&p, row_of(dtype, plain, s, index), index);
        for (int64_t first = 0; first < length; first += p.piece) {
            const int64_t end = min64(first + p.piece, length);
            if (p.stages && !aim_at_kept(&p, index, first))
                stage_piece(dtype, &p, s, first, end);
            WRITE_GRADIENTS(&p.row, dtype, s->contiguous, first, end, gradients_of, &p);
        }
    }
}

/* Calls function(type, plain, across, s, terms, ...) with constants for the first three. */
#define WITH_FORM(function, s, ...)                                                                \
    (is_plain((s)->problem) ? WITH_ACROSS(function, true, s, __VA_ARGS__)                          \
                            : WITH_ACROSS(function, false, s, __VA_ARGS__))
#define WITH_ACROSS(function, plain, s, ...)                                                       \
    (terms->across                                                                                 \
         ? WITH_FLOAT_TYPE((s)->problem->dtype[DNORM_X], function, plain, true, s, __VA_ARGS__)    \
         : WITH_FLOAT_TYPE((s)->problem->dtype[DNORM_X], function, plain, false, s, __VA_ARGS__))

static void measure(const dnorm_sheet *s, const channel_terms *terms, column_sums to) {
    WITH_FORM(measure_as, s, terms, to);
}

static void apply(const dnorm_sheet *s, const channel_terms *terms) {
    WITH_FORM(apply_as, s, terms);
    if (s->stream)
        stream_fence();
}

const dnorm_channel_kernels SIMD_NAME(dnorm_channel_kernels) = {measure, apply};
