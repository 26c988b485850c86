/* The two passes of batchnorm's and groupnorm's gradients, in memory order. With the channels last,
 * a sheet's rows are pixels and the terms are vectors from their arrays; with the channels first,
 * its rows are channels and the terms are constants. */
#include "norm/backward_sheet.h"

typedef struct vector_terms {
    vf mean, gain, shift, offset, slope;
} vector_terms;

/* The elements of a row that a pass takes at a time: few enough that their stores drain, and the
 * next ones arrive, during the other pass. An activation that is no clamp is a call for each. */
enum { PIECE = 256 };

/* The hardware fetches many streams a fifth faster than two, so the plainest call measures rows
 * from so many bands of a sheet at a time. Each is fetched less far ahead, to leave room in L1. */
enum { BANDS = 8, BAND_AHEAD_BYTES = AHEAD_BYTES / 4 };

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
    float *staged;       /* a piece's dz... */
    int64_t first;       /* ...and its place in the row */
} pass;

SIMD_INLINE pass start_pass(form how, bool across, const channel_sheet *of, float *staged) {
    const dnorm_sheet *s = &of->sheet;
    const activation *act = &s->problem->act;
    pass p = {.terms = of->terms,
              .low = lower_kink(act),
              .high = upper_kink(act),
              .clamps = how == ANY_CALL && act->kind != OPS_ACT_NONE && is_clamp(act),
              .stages = how == ANY_CALL && !is_clamp(act),
              .gates = how == GATED,
              .trains = how != ANY_CALL || !s->problem->given_statistics,
              .staged = staged};
    p.terms.across = across;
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
    float z[PIECE];
    OVER_RUN(at, dtype, s->contiguous, first, end, {
        vf_store(z + at.i - first, z_of(p, at, centred_of(p, at)));
        vf_store(p->staged + at.i - first, load_of(&p->row, DNORM_DY, at));
    });
    chain_floats(&s->problem->act, z, p->staged, end - first);
}

/* Makes the place where a piece's dz is kept, if there is one, that of staging. */
SIMD_INLINE bool aim_at_kept(pass *p, int64_t index, int64_t first) {
    p->first = first;
    if (p->terms.kept)
        p->staged = p->terms.kept + index * p->terms.kept_row + first;
    return p->terms.kept;
}

SIMD_INLINE vf dz_of(const pass *p, lanes_at at, vf centred) {
    if (p->recalls)
        prefetch_floats(p->staged + (at.i - p->first), PIECE * sizeof(float), at.fetched);
    if (p->stages | p->recalls) /* GCC turns `||` into one load, which keeps `p` in memory */
        return vf_load(p->staged + (at.i - p->first));
    vf dy = load_of(&p->row, DNORM_DY, at);
    if (p->gates)
        return vf_mul(dy, silu_derivative(z_of(p, at, centred), false));
    return p->clamps ? between_kinks(z_of(p, at, centred), p->low, p->high, dy) : dy;
}

SIMD_INLINE vf measured_dz(const pass *p, lanes_at at, vf centred) {
    vf dz = dz_of(p, at, centred);
    if (p->gates && p->terms.kept)
        vf_store(p->staged + (at.i - p->first), dz);
    return dz;
}

SIMD_INLINE void measure_across(const pass *p, lanes_at at, column_sums to) {
    vf centred = centred_of(p, at), dz = measured_dz(p, at, centred);
    add_to(to.plain + at.i, dz);
    vf_store(to.weighted + at.i, vf_fma(dz, centred, vf_load(to.weighted + at.i)));
}

SIMD_INLINE void measure_along(const pass *p, lanes_at at, vf sums[2]) {
    vf centred = centred_of(p, at), dz = only_lanes(at, measured_dz(p, at, centred));
    sums[0] = vf_add(sums[0], dz);
    sums[1] = vf_fma(dz, only_lanes(at, centred), sums[1]);
}

SIMD_INLINE void measure_in_bands(row r, const int64_t apart[2], const float *means, lanes_at at,
                                  column_sums to) {
    const vf mean = vf_load(means + at.i);
    vf plain = vf_load(to.plain + at.i), weighted = vf_load(to.weighted + at.i);
    UNROLLED_FOR (band, BANDS) {
        prefetch_of(&r, DNORM_X, at, BAND_AHEAD_BYTES);
        prefetch_of(&r, DNORM_DY, at, BAND_AHEAD_BYTES);
        vf dy = load_of(&r, DNORM_DY, at);
        plain = vf_add(plain, dy);
        weighted = vf_fma(dy, vf_sub(load_of(&r, DNORM_X, at), mean), weighted);
        r.data[DNORM_X] = float_at(at.dtype, r.data[DNORM_X], apart[0]);
        r.data[DNORM_DY] = float_at(at.dtype, r.data[DNORM_DY], apart[1]);
    }
    vf_store(to.plain + at.i, plain), vf_store(to.weighted + at.i, weighted);
}

/* Gives the number of rows that it took. */
SIMD_INLINE int64_t measure_bands(ops_dtype dtype, const dnorm_sheet *s, const float *means,
                                  column_sums to) {
    const int64_t rows = s->rows / BANDS, length = s->length;
    const int64_t apart[2] = {rows * s->row_step[DNORM_X], rows * s->row_step[DNORM_DY]};
    for (int64_t index = 0; index < rows; index++) {
        const row r = row_of(dtype, true, s, index);
        OVER_RUN(at, dtype, s->contiguous, 0, length, measure_in_bands(r, apart, means, at, to));
    }
    return rows * BANDS;
}

SIMD_INLINE void measure_piece(ops_dtype dtype, pass *p, const dnorm_sheet *s, int64_t index,
                               range piece, column_sums to, vf sums[2]) {
    const int64_t end = piece.first + piece.count;
    aim_at_kept(p, index, piece.first);
    if (p->stages)
        stage_piece(dtype, p, s, piece.first, end);
    OVER_PAIRS(at, dtype, IN_ORDER, s->contiguous, piece.first, end,
               p->terms.across ? measure_across(p, at, to) : measure_along(p, at, sums));
    if (!p->terms.across && (end % SUMMED_ELEMENTS == 0 || end == s->length)) {
        to.plain[index] += vf_sum(sums[0]), to.weighted[index] += vf_sum(sums[1]);
        sums[0] = sums[1] = vf_zero();
    }
}

SIMD_INLINE gradients gradients_of(const pass *p, lanes_at at) {
    vf centred = centred_of(p, at), dz = dz_of(p, at, centred), dx = vf_mul(dz, TERM(p, gain, at));
    if (p->trains) /* or else an infinite x must not reach dx */
        dx = vf_sub(dx, vf_fma(centred, TERM(p, slope, at), TERM(p, offset, at)));
    return (gradients){dx, dz};
}

SIMD_INLINE void write_piece(ops_dtype dtype, bool recalls, pass p, bool contiguous, int64_t first,
                             int64_t end) {
    p.recalls = recalls;
    WRITE_GRADIENTS(&p.row, dtype, IN_ORDER, contiguous, first, end, gradients_of, &p);
}

SIMD_INLINE void apply_piece(ops_dtype dtype, pass *p, const dnorm_sheet *s, int64_t index,
                             range piece) {
    const int64_t end = piece.first + piece.count;
    if (!aim_at_kept(p, index, piece.first) && p->stages)
        stage_piece(dtype, p, s, piece.first, end);
    if (p->gates && p->terms.kept)
        write_piece(dtype, true, *p, s->contiguous, piece.first, end);
    else
        write_piece(dtype, false, *p, s->contiguous, piece.first, end);
}

/* Applying comes first, since measuring overwrites the dz that was kept for it. */
SIMD_INLINE void relay_as(ops_dtype dtype, form how, bool across, const channel_sheet *applied,
                          const channel_sheet *measured, column_sums to) {
    const dnorm_sheet *old = &applied->sheet, *new = &measured->sheet;
    const int64_t length = new->length, old_rows = old->rows, new_rows = new->rows;
    const int64_t banded =
        how == BARE && across ? measure_bands(dtype, new, measured->terms.mean, to) : 0;
    float staged[PIECE];
    pass applying = start_pass(how, across, applied, staged);
    pass measuring = start_pass(how, across, measured, staged);
    for (int64_t index = old_rows ? 0 : banded; index < max64(old_rows, new_rows); index++) {
        const bool applies = index < old_rows, measures = index >= banded && index < new_rows;
        vf sums[2] = {vf_zero(), vf_zero()};
        if (applies)
            start_row(&applying, row_of(dtype, how != ANY_CALL, old, index), index);
        if (measures)
            start_row(&measuring, row_of(dtype, how != ANY_CALL, new, index), index);
        for (int64_t first = 0; first < length; first += PIECE) {
            const range piece = {first, min64(PIECE, length - first)};
            if (applies)
                apply_piece(dtype, &applying, old, index, piece);
            if (measures)
                measure_piece(dtype, &measuring, new, index, piece, to, sums);
        }
    }
}

static form form_of(const dnorm_problem *p) {
    return !is_plain(p)                                    ? ANY_CALL
           : p->act.kind == OPS_ACT_NONE                   ? BARE
           : p->act.kind == OPS_ACT_SILU && !p->act.strict ? GATED
                                                           : ANY_CALL;
}

/* In one function, so many loops would defeat the register allocator. */
#define DEFINE_RELAY(name, how, across)                                                            \
    static void name(const channel_sheet *applied, const channel_sheet *measured,                  \
                     column_sums to) {                                                             \
        WITH_FLOAT_TYPE(applied->sheet.problem->dtype[DNORM_X], relay_as, how, across, applied,    \
                        measured, to);                                                             \
    }
DEFINE_RELAY(bare_along, BARE, false)
DEFINE_RELAY(bare_across, BARE, true)
DEFINE_RELAY(gated_along, GATED, false)
DEFINE_RELAY(gated_across, GATED, true)
DEFINE_RELAY(any_along, ANY_CALL, false)
DEFINE_RELAY(any_across, ANY_CALL, true)

static void relay(const channel_sheet *applied, const channel_sheet *measured, column_sums to) {
    static const dnorm_channel_kernels forms[][2] = {[BARE] = {{bare_along}, {bare_across}},
                                                     [GATED] = {{gated_along}, {gated_across}},
                                                     [ANY_CALL] = {{any_along}, {any_across}}};
    forms[form_of(applied->sheet.problem)][applied->terms.across].relay(applied, measured, to);
    if (applied->sheet.stream && applied->sheet.rows)
        stream_fence();
}

const dnorm_channel_kernels SIMD_NAME(dnorm_channel_kernels) = {relay};
