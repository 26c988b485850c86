/* Normalizing a sheet: evenly spaced rows of up to CHUNK elements. They are several rows of one
 * group or, where a group is one short row, several groups. */
#ifndef OPS_NORM_SHEET_H
#define OPS_NORM_SHEET_H

#include "norm/finish.h"

typedef struct sheet {
    const int64_t *offset, *step, *row_step; /* by tensor */
    int64_t length, rows;
} sheet;

/* Null for an absent tensor. */
SIMD_INLINE void *row_of(const norm_run *r, const sheet *s, int tensor, int64_t row) {
    void *data = r->data[tensor];
    return data ? float_at(r->problem->dtype[tensor], data,
                           s->offset[tensor] + row * s->row_step[tensor])
                : NULL;
}

/* The values of a row that are normalized: x, or for layernorm and RMSnorm x + residual. */
typedef struct source {
    const void *x, *residual;
    const int64_t *step;
    ops_dtype dtype;
} source;

SIMD_INLINE source source_of(const norm_run *r, const sheet *s, int64_t row) {
    return (source){row_of(r, s, NORM_X, row),
                    is_row_norm(r->problem->kind) ? row_of(r, s, NORM_RESIDUAL, row) : NULL,
                    s->step, r->dtype};
}

SIMD_INLINE bool is_contiguous(const source *from) {
    return from->step[NORM_X] == 1 && (!from->residual || from->step[NORM_RESIDUAL] == 1);
}

SIMD_INLINE void load_source_step(const source *from, pair_form form, int64_t i,
                                  vf values[CHAINS]) {
    load_step(from->dtype, form, from->x, i, values);
    if (from->residual)
        add_step(from->dtype, form, from->residual, i, values);
}

SIMD_INLINE vf load_source(const source *from, int64_t i, int64_t count) {
    vf x = load_run(from->dtype, from->x, from->step[NORM_X], i, count);
    return from->residual ? vf_add(x, load_any(from->dtype, from->residual,
                                               from->step[NORM_RESIDUAL], i, count))
                          : x;
}

/* The statistics of a sheet's rows: `step` is 1, or 0 if they share them. */
typedef struct row_statistics {
    const float *mean, *inv_std;
    int64_t step;
    int64_t ahead; /* the bytes from an element of x to one that is worth fetching */
} row_statistics;

/* A scale or shift as f32, with its whole steps in the order that x is loaded in. Rows mostly share
 * it, so it is converted only when it changes. */
typedef struct widened {
    const void *from;
    int64_t length;
    float values[CHUNK];
} widened;

/* What a task keeps from sheet to sheet. start_room() leaves the arrays as they are. */
typedef struct sheet_room {
    widened scale, shift;
    float results[CHUNK];
} sheet_room;

SIMD_INLINE void start_room(sheet_room *room) {
    room->scale.from = room->shift.from = NULL;
    room->scale.length = room->shift.length = 0;
}

#define normalize_sheet SIMD_NAME(normalize_sheet)
void normalize_sheet(const norm_run *r, const sheet *s, const row_statistics *by, sheet_room *room);

#endif
