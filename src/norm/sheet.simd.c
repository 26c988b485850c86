#include "norm/sheet.h"

/* What a loop knows of a sheet's steps when it is compiled. */
typedef enum sheet_form {
    FORM_UNIFORM, /* contiguous, with one scale and one shift for each row */
    FORM_SCALED,  /* with a scale for each element, and no residual or activation to follow */
    FORM_SHIFTED  /* with a shift for each element too */
} sheet_form;

/* One contiguous row of a sheet. */
typedef struct row {
    source from;
    void *sum;
    const void *scales, *shifts; /* as far as the form has them */
    ops_dtype parameter_type;    /* theirs: that of x, or f32 as as_floats() gives it */
    vf mean, inv_std, scale, shift;
    finish finish;
} row;

SIMD_INLINE vf normalized(sheet_form form, const row *w, vf x, vf scale, vf shift) {
    return vf_fma(vf_mul(vf_sub(x, w->mean), w->inv_std), form >= FORM_SCALED ? scale : w->scale,
                  form == FORM_SHIFTED ? shift : w->shift);
}

SIMD_INLINE void normalize_step(sheet_form form, const row *w, int64_t i, vf value[CHAINS]) {
    UNROLLED_FOR (pair, CHAINS / 2) {
        const int64_t at = i + pair * PAIR;
        vf scale[2] = {0}, shift[2] = {0};
        if (form >= FORM_SCALED)
            load_pair_as(w->parameter_type, ANY_ORDER, float_at(w->parameter_type, w->scales, at),
                         scale);
        if (form == FORM_SHIFTED)
            load_pair_as(w->parameter_type, ANY_ORDER, float_at(w->parameter_type, w->shifts, at),
                         shift);
        UNROLLED_FOR (c, 2)
            value[2 * pair + c] = normalized(form, w, value[2 * pair + c], scale[c], shift[c]);
    }
}

SIMD_INLINE vf normalize_vector(sheet_form form, const row *w, vf x, int64_t i, int64_t count) {
    return normalized(
        form, w, x, form >= FORM_SCALED ? load_run(w->parameter_type, w->scales, 1, i, count) : x,
        form == FORM_SHIFTED ? load_run(w->parameter_type, w->shifts, 1, i, count) : x);
}

SIMD_INLINE void normalize_dense_row(sheet_form form, pair_form order, const row *w, int64_t length,
                                     int64_t ahead) {
    const ops_dtype dtype = w->from.dtype;
    int64_t i = 0;
    for (vf value[CHAINS]; i <= length - STEP; i += STEP) {
        load_source_step(&w->from, order, i, value);
        if (w->sum)
            store_step(dtype, order, w->sum, i, value, false);
        normalize_step(form, w, i, value);
        prefetch_as(dtype, float_at(dtype, w->from.x, i), ahead, STEP);
        finish_step(&w->finish, order, i, value);
    }
    for (; i < length; i += LANES) {
        vf x = load_source(&w->from, i, length - i);
        if (w->sum)
            store_any(dtype, w->sum, 1, i, length - i, x);
        finish_vector(&w->finish, i, length - i, normalize_vector(form, w, x, i, length - i));
    }
}

static void widen(widened *to, ops_dtype x_type, ops_dtype dtype, const void *from,
                  int64_t length) {
    int64_t i = 0;
    for (vf value[CHAINS]; i <= length - STEP; i += STEP) {
        load_step(dtype, x_type == dtype ? ANY_ORDER : IN_ORDER, from, i, value);
        UNROLLED_FOR (pair, CHAINS / 2)
            if (x_type != dtype)
                reorder_pair(x_type, value + 2 * pair);
        store_step_as(OPS_F32, IN_ORDER, to->values, i, value, false);
    }
    for (; i < length; i += LANES)
        vf_store(to->values + i, load_any(dtype, from, 1, i, length - i));
    to->from = from, to->length = length;
}

SIMD_INLINE const float *as_floats(const norm_run *r, const sheet *s, int tensor, int64_t index,
                                   widened *kept) {
    const ops_dtype dtype = r->problem->dtype[tensor];
    const void *from = row_of(r, s, tensor, index);
    if (dtype == OPS_F32 && r->dtype != OPS_BF16)
        return from;
    if (kept->from != from || kept->length != s->length)
        widen(kept, r->dtype, dtype, from, s->length);
    return kept->values;
}

SIMD_INLINE vf parameter_at(const norm_run *r, const sheet *s, int tensor, int64_t index,
                            int64_t step, int64_t i) {
    const void *from = row_of(r, s, tensor, index);
    return from ? load_run(r->problem->dtype[tensor], from, step, i, s->length - i)
                : vf_set(tensor == NORM_SCALE);
}

/* Rows that differ from the first only in their statistics and places, which is the usual
 * layernorm. */
SIMD_INLINE void normalize_alike(sheet_form form, row w, const sheet *s, const row_statistics *by) {
    const ops_dtype dtype = w.from.dtype;
    const int64_t length = s->length, x_row = s->row_step[NORM_X], y_row = s->row_step[NORM_Y];
    const row_statistics own = *by;
    const void *x = w.from.x;
    void *y = w.finish.to;
    const bool stream = w.finish.stream;
    w.from.residual = w.sum = NULL; /* constants for the loop */
    for (int64_t i = 0, rows = s->rows; i < rows; i++) {
        w.from.x = float_at(dtype, x, i * x_row), w.finish.to = float_at(dtype, y, i * y_row);
        w.finish.stream = stream && can_stream(w.finish.to);
        w.mean = vf_set(own.mean[i * own.step]), w.inv_std = vf_set(own.inv_std[i * own.step]);
        normalize_dense_row(form, ANY_ORDER, &w, length, own.ahead);
    }
}

/* Without `room`, the scale and the shift have the type of x, and are read where they lie. */
SIMD_INLINE const void *parameters_of(const norm_run *r, const sheet *s, int tensor, int64_t index,
                                      sheet_room *room) {
    return !room
               ? row_of(r, s, tensor, index)
               : as_floats(r, s, tensor, index, tensor == NORM_SCALE ? &room->scale : &room->shift);
}

SIMD_INLINE row start_row(ops_dtype dtype, sheet_form form, const norm_run *r, const sheet *s,
                          const row_statistics *by, int64_t i, sheet_room *room) {
    const bool adds = form == FORM_UNIFORM && !is_row_norm(r->problem->kind);
    row w = {source_of(r, s, i),
             row_of(r, s, NORM_SUM, i),
             form >= FORM_SCALED ? parameters_of(r, s, NORM_SCALE, i, room) : NULL,
             form == FORM_SHIFTED ? parameters_of(r, s, NORM_SHIFT, i, room) : NULL,
             OPS_F32,
             vf_set(by->mean[i * by->step]),
             vf_set(by->inv_std[i * by->step]),
             form >= FORM_SCALED ? vf_zero() : parameter_at(r, s, NORM_SCALE, i, 0, 0),
             form == FORM_SHIFTED ? vf_zero() : parameter_at(r, s, NORM_SHIFT, i, 0, 0),
             finish_of(r, adds ? row_of(r, s, NORM_RESIDUAL, i) : NULL, row_of(r, s, NORM_Y, i),
                       s->length, room ? room->results : NULL)};
    w.from.dtype = w.finish.dtype = dtype;
    if (form >= FORM_SCALED)
        w.finish.to_type = dtype, w.finish.clamps = false;
    return w;
}

/* Whether a narrow scale and shift serve too few rows to be worth widening first. */
SIMD_INLINE bool reads_in_place(ops_dtype dtype, sheet_form form, const norm_problem *p) {
    enum { FEW_ROWS = 16 };
    return dtype != OPS_F32 && p->dtype[NORM_SCALE] == dtype &&
           (form != FORM_SHIFTED || p->dtype[NORM_SHIFT] == dtype) &&
           nest_size(&p->groups, 0) < FEW_ROWS;
}

SIMD_INLINE void normalize_as(ops_dtype dtype, sheet_form form, const norm_run *r, const sheet *s,
                              const row_statistics *by, sheet_room *room) {
    const bool alike = form >= FORM_SCALED && !r->data[NORM_RESIDUAL] && !r->data[NORM_SUM] &&
                       !s->row_step[NORM_SCALE] && !s->row_step[NORM_SHIFT];
    if (alike && reads_in_place(dtype, form, r->problem)) {
        row w = start_row(dtype, form, r, s, by, 0, NULL);
        w.parameter_type = dtype;
        normalize_alike(form, w, s, by);
    } else if (alike) {
        normalize_alike(form, start_row(dtype, form, r, s, by, 0, room), s, by);
    }
    for (int64_t i = 0; !alike && i < s->rows; i++) {
        const row w = start_row(dtype, form, r, s, by, i, room);
        if (dtype == OPS_BF16 && w.finish.to_type != dtype)
            normalize_dense_row(form, IN_ORDER, &w, s->length, by->ahead);
        else
            normalize_dense_row(form, ANY_ORDER, &w, s->length, by->ahead);
        finish_row(r, &w.finish, s->length);
    }
}

static void normalize_strided_row(const norm_run *r, const sheet *s, const row_statistics *by,
                                  int64_t index, float *results) {
    const int64_t *step = s->step, length = s->length;
    const source from = source_of(r, s, index);
    const void *residual = from.residual ? NULL : row_of(r, s, NORM_RESIDUAL, index);
    void *y = row_of(r, s, NORM_Y, index), *sum = row_of(r, s, NORM_SUM, index);
    for (int64_t i = 0; i < length; i += LANES) {
        vf x = load_source(&from, i, length - i);
        if (sum)
            store_any(r->dtype, sum, step[NORM_SUM], i, length - i, x);
        x = vf_mul(vf_sub(x, vf_set(by->mean[index * by->step])),
                   vf_set(by->inv_std[index * by->step]));
        x = vf_fma(x, parameter_at(r, s, NORM_SCALE, index, step[NORM_SCALE], i),
                   parameter_at(r, s, NORM_SHIFT, index, step[NORM_SHIFT], i));
        vf_store(results + i, residual ? vf_add(x, load_any(r->dtype, residual, step[NORM_RESIDUAL],
                                                            i, length - i))
                                       : x);
    }
    if (r->problem->act.kind != OPS_ACT_NONE)
        SIMD_NAME(activate_kernels)
            .activate(&r->problem->act, results, results, round_up(length, LANES));
    for (int64_t i = 0; i < length; i += LANES)
        store_run(r->dtype, y, step[NORM_Y], i, length - i, vf_load(results + i));
}

void normalize_sheet(const norm_run *r, const sheet *s, const row_statistics *by,
                     sheet_room *room) {
    const int64_t *step = s->step;
    const bool has_residual = r->data[NORM_RESIDUAL];
    bool dense = step[NORM_X] == 1 && step[NORM_Y] == 1 &&
                 (!has_residual || step[NORM_RESIDUAL] == 1) &&
                 (!r->data[NORM_SUM] || step[NORM_SUM] == 1);
    bool scaled = dense && (!has_residual || is_row_norm(r->problem->kind)) &&
                  r->problem->act.kind == OPS_ACT_NONE && step[NORM_SCALE] == 1;
    if (dense && step[NORM_SCALE] == 0 && step[NORM_SHIFT] == 0)
        WITH_FLOAT_TYPE(r->dtype, normalize_as, FORM_UNIFORM, r, s, by, room);
    else if (scaled && step[NORM_SHIFT] == 0)
        WITH_FLOAT_TYPE(r->dtype, normalize_as, FORM_SCALED, r, s, by, room);
    else if (scaled && step[NORM_SHIFT] == 1)
        WITH_FLOAT_TYPE(r->dtype, normalize_as, FORM_SHIFTED, r, s, by, room);
    else
        for (int64_t i = 0; i < s->rows; i++)
            normalize_strided_row(r, s, by, i, room->results);
}
