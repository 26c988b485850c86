/* The norms' arithmetic with vectors along the members of a group.
 *
 * A group is summed about a pivot near its mean, and summed again if the pivot proves too far off,
 * so the variance does not cancel. The loops work on sheets of evenly spaced rows: several rows of
 * one group, or, where a group is one short row, several groups. */
#include "norm/finish.h"

enum {
    CHUNK = 4096,   /* elements of a sheet: of one f32 sum, and of a y that is activated in L1 */
    MOST_PASSES = 3 /* a constant group needs them all to find its exact mean */
};

typedef struct sheet {
    const int64_t *offset, *step, *row_step; /* by tensor */
    int64_t length, rows;
} sheet;

SIMD_INLINE float *row_of(const norm_run *r, const sheet *s, int tensor, int64_t row) {
    return r->data[tensor] + s->offset[tensor] + row * s->row_step[tensor];
}

/* Some members of one group, sheet by sheet. */
typedef struct walk {
    const nest *members;
    cursor at;
    int64_t left;
    sheet sheet;
} walk;

SIMD_INLINE void start_walk(walk *w, const norm_run *r, const cursor *group, range members) {
    w->members = &r->problem->members;
    w->at = cursor_at(w->members, members.first);
    w->left = members.count;
    for (int t = 0; t < NEST_TENSORS; t++)
        w->at.offset[t] += group->offset[t];
    w->sheet =
        (sheet){w->at.offset, w->members->loops[0].stride, w->members->loops[1].stride, 0, 0};
}

static bool next_sheet(walk *w) {
    const nest *n = w->members;
    sheet *s = &w->sheet;
    w->left -= s->rows * s->length;
    if (w->left == 0)
        return false;
    if (s->rows) {
        move_cursor(&w->at, n, 1, s->rows - 1);
        advance(&w->at, n, s->length);
    }
    int64_t room = min64(w->left, CHUNK);
    s->length = min64(room, run_length(&w->at, n));
    bool whole_rows = n->rank > 1 && s->length == n->loops[0].size;
    s->rows = whole_rows ? min64(room / s->length, n->loops[1].size - w->at.index[1]) : 1;
    return true;
}

/* Where the values to normalize are: layernorm first writes x + residual to an output. */
SIMD_INLINE int source_of(const norm_run *r) {
    if (!r->data[NORM_RESIDUAL] || !is_row_norm(r->problem->kind))
        return NORM_X;
    return r->data[NORM_SUM] ? NORM_SUM : NORM_Y;
}

static void add_residual(const norm_run *r, const sheet *s) {
    int target = source_of(r);
    int64_t x_step = s->step[NORM_X], residual_step = s->step[NORM_RESIDUAL],
            sum_step = s->step[target];
    int64_t length = s->length,
            dense = x_step == 1 && residual_step == 1 && sum_step == 1 ? length : 0;
    for (int64_t row = 0; row < s->rows; row++) {
        const float *x = row_of(r, s, NORM_X, row), *residual = row_of(r, s, NORM_RESIDUAL, row);
        float *sum = row_of(r, s, target, row);
        int64_t i = 0;
        for (; i <= dense - LANES; i += LANES)
            vf_store(sum + i, vf_add(vf_load(x + i), vf_load(residual + i)));
        for (; i < length; i++)
            sum[i * sum_step] = x[i * x_step] + residual[i * residual_step];
    }
}

/* Of the values less a pivot. Without `centred` the pivot is 0, and only the squares are summed. */
typedef struct sums {
    vf plain, squares;
} sums;

SIMD_INLINE void add_value(bool centred, vf value, sums *to) {
    if (centred)
        to->plain = vf_add(to->plain, value);
    to->squares = vf_fma(value, value, to->squares);
}

SIMD_INLINE sums add_sums(sums a, sums b) {
    return (sums){vf_add(a.plain, b.plain), vf_add(a.squares, b.squares)};
}

SIMD_INLINE sums sum_row(bool centred, const float *x, int64_t step, int64_t length, vf pivot) {
    sums chain[CHAINS];
    UNROLLED_FOR (c, CHAINS)
        chain[c] = (sums){vf_zero(), vf_zero()};
    pivot = centred ? pivot : vf_zero();
    int64_t i = 0;
    for (; step == 1 && i <= length - STEP; i += STEP)
        UNROLLED_FOR (c, CHAINS)
            add_value(centred, vf_sub(vf_load(x + i + c * LANES), pivot), &chain[c]);
    for (; i < length; i += LANES) {
        vf value = vf_sub(vf_gather_upto(x + i * step, step, length - i), pivot);
        add_value(centred, vf_first_upto(value, length - i, vf_zero()), &chain[0]);
    }
    return add_sums(add_sums(chain[0], chain[1]), add_sums(chain[2], chain[3]));
}

/* The mean of a row's first vector. */
SIMD_INLINE float guess_mean(const float *x, int64_t step, int64_t length) {
    float share = length >= LANES ? 1.0F / LANES : 1 / (float)length;
    return vf_sum(
        vf_mul(vf_first_upto(vf_gather_upto(x, step, length), length, vf_zero()), vf_set(share)));
}

/* Whether `excess`, due to the pivot, can be taken off the squares at a loss of at most one bit. */
SIMD_INLINE bool is_sound(double squares, double excess) {
    return excess <= squares / 2 && squares < INFINITY;
}

static moments measure_source(const norm_run *r, const cursor *group, range members) {
    int source = source_of(r);
    bool centred = r->problem->kind != OPS_KIND_RMSNORM;
    double count = (double)members.count;
    float pivot = 0;
    for (int pass = 1; members.count > 0; pass++) {
        double plain = 0, squares = 0;
        walk w;
        for (start_walk(&w, r, group, members); next_sheet(&w);) {
            const sheet *s = &w.sheet;
            if (centred && pass == 1 && w.left == members.count)
                pivot = guess_mean(row_of(r, s, source, 0), s->step[source], s->length);
            sums all = {vf_zero(), vf_zero()};
            for (int64_t row = 0; row < s->rows; row++)
                all = add_sums(all, sum_row(true, row_of(r, s, source, row), s->step[source],
                                            s->length, vf_set(pivot)));
            plain += centred ? vf_sum(all.plain) : 0;
            squares += vf_sum(all.squares);
        }
        double gap = plain / count, excess = gap * plain;
        if (is_sound(squares, excess) || !centred || pass == MOST_PASSES)
            return (moments){count, pivot + gap, excess > squares ? 0 : squares - excess};
        pivot = (float)(pivot + gap);
    }
    return (moments){0};
}

static moments measure_part(const norm_run *r, const cursor *group, range members) {
    walk w;
    if (source_of(r) != NORM_X)
        for (start_walk(&w, r, group, members); next_sheet(&w);)
            add_residual(r, &w.sheet);
    return measure_source(r, group, members);
}

/* The statistics of a sheet's rows: `step` is 1, or 0 if they share them. */
typedef struct row_statistics {
    const float *mean, *inv_std;
    int64_t step;
    int64_t ahead; /* the bytes from an element of x to one that is worth fetching */
} row_statistics;

/* One row of a sheet. A missing scale or shift is a constant, with a step of 0. */
typedef struct row {
    const float *x, *scale, *shift;
    float *y;
    vf mean, inv_std;
    finish finish;
} row;

/* What a loop knows of a sheet's steps when it is compiled. */
typedef enum sheet_form {
    FORM_STRIDED,
    FORM_UNIFORM, /* contiguous, with one scale and one shift for each row */
    FORM_SCALED,  /* with a scale for each element, and no residual or activation to follow */
    FORM_SHIFTED  /* with a shift for each element too */
} sheet_form;

SIMD_INLINE vf normalized(const row *w, const int64_t *step, int64_t i, int64_t count) {
    vf centred = vf_sub(vf_gather_upto(w->x + i * step[NORM_X], step[NORM_X], count), w->mean);
    vf value = vf_fma(vf_mul(centred, w->inv_std),
                      vf_gather_upto(w->scale + i * step[NORM_SCALE], step[NORM_SCALE], count),
                      vf_gather_upto(w->shift + i * step[NORM_SHIFT], step[NORM_SHIFT], count));
    return apply_finish(&w->finish, value, i * step[NORM_RESIDUAL], step[NORM_RESIDUAL], count);
}

SIMD_INLINE void normalize_dense_row(sheet_form form, const row *w, int64_t length, int64_t ahead) {
    const int64_t step[] = {[NORM_X] = 1,
                            [NORM_SCALE] = form >= FORM_SCALED,
                            [NORM_SHIFT] = form == FORM_SHIFTED,
                            [NORM_RESIDUAL] = 1};
    int64_t i = 0;
    for (; i <= length - STEP; i += STEP) {
        vf value[CHAINS];
        UNROLLED_FOR (c, CHAINS)
            value[c] = normalized(w, step, i + c * LANES, LANES);
        prefetch_floats(w->x + i, ahead, STEP);
        UNROLLED_FOR (c, CHAINS)
            vf_store_or_stream(w->y + i + c * LANES, value[c], w->finish.stream);
    }
    for (; i < length; i += LANES)
        vf_store_upto(w->y + i, normalized(w, step, i, length - i), length - i);
}

SIMD_INLINE void normalize_strided_row(const norm_run *r, const row *w, const sheet *s) {
    const int64_t step[] = {s->step[source_of(r)], s->step[NORM_SCALE], s->step[NORM_SHIFT],
                            s->step[NORM_RESIDUAL]};
    for (int64_t i = 0; i < s->length; i += LANES) {
        float values[LANES];
        vf_store(values, normalized(w, step, i, s->length - i));
        activate(r, values, LANES);
        vf_scatter_upto(w->y + i * s->step[NORM_Y], s->step[NORM_Y], vf_load(values),
                        s->length - i);
    }
}

SIMD_INLINE void normalize_in_form(sheet_form form, const norm_run *r, const sheet *s,
                                   const row_statistics *by) {
    static const float one = 1, zero = 0;
    int source = source_of(r);
    bool adds = form < FORM_SCALED && source == NORM_X && r->data[NORM_RESIDUAL];
    for (int64_t i = 0; i < s->rows; i++) {
        row w = {.x = row_of(r, s, source, i),
                 .scale = r->data[NORM_SCALE] ? row_of(r, s, NORM_SCALE, i) : &one,
                 .shift = r->data[NORM_SHIFT] ? row_of(r, s, NORM_SHIFT, i) : &zero,
                 .y = row_of(r, s, NORM_Y, i),
                 .mean = vf_set(by->mean[i * by->step]),
                 .inv_std = vf_set(by->inv_std[i * by->step])};
        w.finish = finish_of(r, adds ? row_of(r, s, NORM_RESIDUAL, i) : NULL, w.y, s->length);
        w.finish.clamps &= form < FORM_SCALED;
        if (form == FORM_STRIDED)
            normalize_strided_row(r, &w, s);
        else
            normalize_dense_row(form, &w, s->length, by->ahead);
        if (form == FORM_UNIFORM)
            activate(r, w.y, s->length);
    }
}

static void normalize_sheet(const norm_run *r, const sheet *s, const row_statistics *by) {
    const int64_t *step = s->step;
    bool adds = source_of(r) == NORM_X && r->data[NORM_RESIDUAL];
    bool dense =
        step[source_of(r)] == 1 && step[NORM_Y] == 1 && (!adds || step[NORM_RESIDUAL] == 1);
    bool scaled = dense && !adds && r->problem->act.kind == OPS_ACT_NONE && step[NORM_SCALE] == 1;
    if (dense && step[NORM_SCALE] == 0 && step[NORM_SHIFT] == 0)
        normalize_in_form(FORM_UNIFORM, r, s, by);
    else if (scaled && step[NORM_SHIFT] == 0)
        normalize_in_form(FORM_SCALED, r, s, by);
    else if (scaled && step[NORM_SHIFT] == 1)
        normalize_in_form(FORM_SHIFTED, r, s, by);
    else
        normalize_in_form(FORM_STRIDED, r, s, by);
}

SIMD_INLINE vf inv_std_of(const norm_run *r, vf variance) {
    return vf_div(vf_set(1), vf_sqrt(vf_add(variance, vf_set(r->problem->epsilon))));
}

SIMD_INLINE float running(const norm_run *r, int tensor, int64_t channel) {
    return r->data[tensor][channel * r->problem->vector_stride[tensor]];
}

/* The bytes from a group's x to that of a later one; where x is read only once, a little way. */
SIMD_INLINE int64_t bytes_ahead(const norm_problem *p, int64_t groups) {
    return p->given_statistics
               ? AHEAD_BYTES
               : groups * p->groups.loops[0].stride[NORM_X] * (int64_t)sizeof(float);
}

static void normalize_group(const norm_run *r, const cursor *group, range members, moments m) {
    bool given = r->problem->given_statistics;
    float mean = given ? running(r, NORM_RUNNING_MEAN, group->index[0]) : (float)m.mean,
          inv_std[LANES];
    vf_store(inv_std, inv_std_of(r, vf_set(given ? running(r, NORM_RUNNING_VAR, group->index[0])
                                                 : variance_of(m))));
    row_statistics by = {&mean, inv_std, 0, bytes_ahead(r->problem, 1)};
    walk w;
    for (start_walk(&w, r, group, members); next_sheet(&w);)
        normalize_sheet(r, &w.sheet, &by);
}

/* Up to LANES groups, each a contiguous row. One whose pivot is too far off is measured anew. */
SIMD_INLINE void measure_rows(bool centred, const norm_run *r, const cursor *first, const sheet *s,
                              float *mean, float *variance) {
    bool saves = r->data[NORM_MEAN] || r->data[NORM_INV_STD] || r->data[NORM_NEXT_MEAN];
    float share = 1 / (float)s->length, plain[LANES], squares[LANES];
    for (int64_t i = 0; i < s->rows; i++)
        mean[i] = centred ? guess_mean(row_of(r, s, source_of(r), i), 1, s->length) : 0;
    for (int64_t i = 0; i < s->rows; i++) {
        sums all = sum_row(centred, row_of(r, s, source_of(r), i), 1, s->length, vf_set(mean[i]));
        plain[i] = centred ? vf_sum(all.plain) : 0, squares[i] = vf_sum(all.squares);
    }
    for (int64_t i = 0; i < s->rows; i++) {
        float gap = plain[i] * share, excess = gap * plain[i];
        bool sound = is_sound(squares[i], excess);
        mean[i] += gap, variance[i] = (squares[i] - excess) * share;
        if (sound && !saves)
            continue;
        cursor group = *first;
        move_cursor(&group, &r->problem->groups, 0, i);
        moments m =
            sound ? (moments){(double)s->length, mean[i], (double)variance[i] * (double)s->length}
                  : measure_source(r, &group, (range){0, s->length});
        mean[i] = (float)m.mean, variance[i] = variance_of(m);
        save_statistics(r, &group, m);
    }
}

static void normalize_rows(const norm_run *r, const cursor *first, int64_t rows) {
    const norm_problem *p = r->problem;
    sheet s = {first->offset, p->members.loops[0].stride, p->groups.loops[0].stride,
               p->members.loops[0].size, rows};
    float mean[LANES] = {0}, spread[LANES] = {0}; /* the variance, and then its inverse root */
    if (source_of(r) != NORM_X)
        add_residual(r, &s);
    if (p->given_statistics)
        for (int64_t i = 0; i < rows; i++) {
            mean[i] = running(r, NORM_RUNNING_MEAN, first->index[0] + i);
            spread[i] = running(r, NORM_RUNNING_VAR, first->index[0] + i);
        }
    else if (p->kind == OPS_KIND_RMSNORM)
        measure_rows(false, r, first, &s, mean, spread);
    else
        measure_rows(true, r, first, &s, mean, spread);
    vf_store(spread, inv_std_of(r, vf_load(spread)));
    normalize_sheet(r, &s, &(row_statistics){mean, spread, 1, bytes_ahead(p, rows)});
}

static void whole_groups(const norm_run *r, range groups) {
    const norm_problem *p = r->problem;
    range members = {0, nest_size(&p->members, 0)};
    bool are_rows = p->members.rank == 1 && p->members.loops[0].stride[source_of(r)] == 1 &&
                    members.count <= CHUNK;
    int64_t batch = are_rows ? min64(CHUNK / members.count, LANES) : 1;
    cursor at = cursor_at(&p->groups, groups.first);
    for (int64_t left = groups.count; left > 0;) {
        int64_t count = min64(min64(left, batch), run_length(&at, &p->groups));
        if (are_rows) {
            normalize_rows(r, &at, count);
        } else {
            moments m = p->given_statistics ? (moments){0} : measure_part(r, &at, members);
            save_statistics(r, &at, m);
            normalize_group(r, &at, members, m);
        }
        advance(&at, &p->groups, count);
        left -= count;
    }
    if (r->stream)
        stream_fence();
}

static void normalize_part(const norm_run *r, const cursor *group, range members, moments m) {
    normalize_group(r, group, members, m);
    stream_fence();
}

const group_kernels SIMD_NAME(group_kernels) = {whole_groups, measure_part, normalize_part};
