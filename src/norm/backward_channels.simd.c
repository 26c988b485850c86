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

/* Plain calls have kernels of their own with no activation, and with SiLU. */
typedef enum form { BARE, GATED, ANY_CALL } form;

/* What a pass keeps in registers. */
typedef struct pass {
    row row;
    channel_terms terms;
    vector_terms constants;
    float low, high;
    bool clamps, stages, trains;
    bool gates, recalls; /* with SiLU; and its dz is read from where measuring kept it */
    int64_t piece;       /* the most elements of a row that are taken at a time */
    float *staged;       /* their dz */
} pass;

SIMD_INLINE pass start_pass(form how, bool across, const dnorm_sheet *s, const channel_terms *terms,
                            float *staged) {
    const activation *act = &s->problem->act;
    pass p = {.terms = *terms,
              .low = lower_kink(act),
              .high = upper_kink(act),
              .clamps = how == ANY_CALL && act->kind != OPS_ACT_NONE && is_clamp(act),
              .stages = how == ANY_CALL && !is_clamp(act),
              .gates = how == GATED,
              .trains = how != ANY_CALL || !s->problem->given_statistics,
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
    if (!p->recalls)
        prefetch_of(&p->row, DNORM_DY, at, AHEAD_BYTES);
    return vf_sub(load_of(&p->row, DNORM_X, at), TERM(p, mean, at));
}

SIMD_INLINE vf z_of(const pass *p, lanes_at at, vf centred) {
    return plus_optional(vf_fma(centred, TERM(p, gain, at), TERM(p, shift, at)), &p->row,
                         DNORM_RESIDUAL, at);
}

SIMD_INLINE void stage_piece(ops_dtype dtype, const pass *p, const dnorm_sheet *s, int64_t first,
                             int64_t end) {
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
    if (p->recalls)
        return vf_load(p->staged + (at.i & (SUMMED_ELEMENTS - 1)));
    vf dy = load_of(&p->row, DNORM_DY, at);
    if (p->gates)
        return vf_mul(dy, silu_derivative(z_of(p, at, centred), false));
    return p->clamps ? between_kinks(z_of(p, at, centred), p->low, p->high, dy) : dy;
}

SIMD_INLINE vf measured_dz(const pass *p, lanes_at at, vf centred) {
    vf dz = dz_of(p, at, centred);
    if (p->gates && p->terms.kept)
        vf_store(p->staged + (at.i & (SUMMED_ELEMENTS - 1)), dz);
    return dz;
}

SIMD_INLINE void measure_across(const pass *p, lanes_at at, column_sums to) {
    vf centred = centred_of(p, at), dz = measured_dz(p, at, centred);
    add_to(to.plain + at.i, dz);
    vf_store(to.weighted + at.i, vf_fma(dz, centred, vf_load(to.weighted + at.i)));
}

SIMD_INLINE void measure_along(const pass *p, lanes_at at, vf sums[2]) {
    vf centred = centred_of(p, at), dz = measured_dz(p, at, centred);
    sums[0] = vf_add(sums[0], only_lanes(at, dz));
    sums[1] = vf_add(sums[1], only_lanes(at, vf_mul(dz, centred)));
}

SIMD_INLINE void measure_as(ops_dtype dtype, form how, bool across, const dnorm_sheet *s,
                            const channel_terms *terms, column_sums to) {
    const int64_t length = s->length;
    float staged[STAGED];
    pass p = start_pass(how, across, s, terms, staged);
    for (int64_t index = 0; index < s->rows; index++) {
        start_row(&p, row_of(dtype, how != ANY_CALL, s, index), index);
        for (int64_t first = 0; first < length; first += p.piece) {
            const int64_t end = min64(first + p.piece, length);
            vf sums[2] = {vf_zero(), vf_zero()};
            aim_at_kept(&p, index, first);
            if (p.stages)
                stage_piece(dtype, &p, s, first, end);
            OVER_RUN(at, dtype, s->contiguous, first, end,
                     across ? measure_across(&p, at, to) : measure_along(&p, at, sums));
            if (!across)
                to.plain[index] += vf_sum(sums[0]), to.weighted[index] += vf_sum(sums[1]);
        }
    }
}

SIMD_INLINE gradients gradients_of(const pass *p, lanes_at at) {
    if (p->terms.next_x)
        prefetch_of(&p->row, DNORM_X, at, p->terms.next_x);
    vf centred = centred_of(p, at), dz = dz_of(p, at, centred), dx = vf_mul(dz, TERM(p, gain, at));
    if (p->trains) /* or else an infinite x must not reach dx */
        dx = vf_sub(dx, vf_fma(centred, TERM(p, slope, at), TERM(p, offset, at)));
    return (gradients){dx, dz};
}

SIMD_INLINE void apply_as(ops_dtype dtype, form how, bool across, const dnorm_sheet *s,
                          const channel_terms *terms) {
    const int64_t length = s->length;
    float staged[STAGED];
    pass p = start_pass(how, across, s, terms, staged);
    p.recalls = p.gates && terms->kept;
    for (int64_t index = 0; index < s->rows; index++) {
        start_row(&p, row_of(dtype, how != ANY_CALL, s, index), index);
        for (int64_t first = 0; first < length; first += p.piece) {
            const int64_t end = min64(first + p.piece, length);
            if (!aim_at_kept(&p, index, first) && p.stages)
                stage_piece(dtype, &p, s, first, end);
            WRITE_GRADIENTS(&p.row, dtype, s->contiguous, first, end, gradients_of, &p);
        }
    }
}

static form form_of(const dnorm_problem *p) {
    return !is_plain(p)                                    ? ANY_CALL
           : p->act.kind == OPS_ACT_NONE                   ? BARE
           : p->act.kind == OPS_ACT_SILU && !p->act.strict ? GATED
                                                           : ANY_CALL;
}

/* Calls function(type, form, across, s, terms, ...) with constants for the first three. */
#define WITH_FORM(function, s, ...)                                                                \
    (form_of((s)->problem) == BARE    ? WITH_ACROSS(function, BARE, s, __VA_ARGS__)                \
     : form_of((s)->problem) == GATED ? WITH_ACROSS(function, GATED, s, __VA_ARGS__)               \
                                      : WITH_ACROSS(function, ANY_CALL, s, __VA_ARGS__))
#define WITH_ACROSS(function, how, s, ...)                                                         \
    (terms->across                                                                                 \
         ? WITH_FLOAT_TYPE((s)->problem->dtype[DNORM_X], function, how, true, s, __VA_ARGS__)      \
         : WITH_FLOAT_TYPE((s)->problem->dtype[DNORM_X], function, how, false, s, __VA_ARGS__))

static void measure(const dnorm_sheet *s, const channel_terms *terms, column_sums to) {
    WITH_FORM(measure_as, s, terms, to);
}

static void apply(const dnorm_sheet *s, const channel_terms *terms) {
    WITH_FORM(apply_as, s, terms);
    if (s->stream)
        stream_fence();
}

const dnorm_channel_kernels SIMD_NAME(dnorm_channel_kernels) = {measure, apply};
