/* The norms' arithmetic with vectors along the members of a group.
 *
 * A group is summed about a pivot near its mean, and summed again if the pivot proves too far off,
 * so the variance does not cancel. */
#include "norm/sheet.h"

enum { MOST_PASSES = 3 }; /* a constant group needs them all to find its exact mean */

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

SIMD_INLINE sums sum_source(bool centred, source from, int64_t length, vf pivot) {
    sums chain[CHAINS];
    UNROLLED_FOR (c, CHAINS)
        chain[c] = (sums){vf_zero(), vf_zero()};
    pivot = centred ? pivot : vf_zero();
    int64_t i = 0;
    for (int64_t last = is_contiguous(&from) ? length - STEP : -1; i <= last; i += STEP) {
        vf x[CHAINS];
        load_source_step(&from, ANY_ORDER, i, x);
        UNROLLED_FOR (c, CHAINS)
            add_value(centred, vf_sub(x[c], pivot), &chain[c]);
    }
    for (; i < length; i += LANES) {
        vf value = vf_sub(load_source(&from, i, length - i), pivot);
        add_value(centred, vf_first_upto(value, length - i, vf_zero()), &chain[0]);
    }
    return add_sums(add_sums(chain[0], chain[1]), add_sums(chain[2], chain[3]));
}

SIMD_INLINE sums sum_x(ops_dtype dtype, bool centred, const void *x, int64_t length, vf pivot) {
    static const int64_t contiguous[NORM_Y] = {[NORM_X] = 1};
    return sum_source(centred, (source){x, NULL, contiguous, dtype}, length, pivot);
}

/* The usual rows get loops without a branch inside. */
SIMD_INLINE sums sum_row(source from, int64_t length, vf pivot) {
    return !from.residual && is_contiguous(&from)
               ? WITH_FLOAT_TYPE(from.dtype, sum_x, true, from.x, length, pivot)
               : sum_source(true, from, length, pivot);
}

/* A row's first vector, scaled so that its sum is its mean. */
static vf first_vector(source from, int64_t length) {
    float share = length >= LANES ? 1.0F / LANES : 1 / (float)length;
    return vf_mul(vf_first_upto(load_source(&from, 0, length), length, vf_zero()), vf_set(share));
}

/* Whether `excess`, due to the pivot, can be taken off the squares at a loss of at most one bit.
 * They are numbers or vectors. */
#define IS_SOUND(squares, excess) (((excess) <= (squares) / 2) & ((squares) < INFINITY))

static moments measure_part(const norm_run *r, const cursor *group, range members) {
    bool centred = r->problem->kind != OPS_KIND_RMSNORM;
    double count = (double)members.count;
    float pivot = 0;
    for (int pass = 1; members.count > 0; pass++) {
        double plain = 0, squares = 0;
        walk w;
        for (start_walk(&w, r, group, members); next_sheet(&w);) {
            const sheet *s = &w.sheet;
            if (centred && pass == 1 && w.left == members.count)
                pivot = vf_sum(first_vector(source_of(r, s, 0), s->length));
            sums all = {vf_zero(), vf_zero()};
            for (int64_t row = 0; row < s->rows; row++)
                all = add_sums(all, sum_row(source_of(r, s, row), s->length, vf_set(pivot)));
            plain += centred ? vf_sum(all.plain) : 0;
            squares += vf_sum(all.squares);
        }
        double gap = plain / count, excess = gap * plain;
        if (IS_SOUND(squares, excess) || !centred || pass == MOST_PASSES)
            return (moments){count, pivot + gap, excess > squares ? 0 : squares - excess};
        pivot = (float)(pivot + gap);
    }
    return (moments){0};
}

SIMD_INLINE vf inv_std_of(const norm_run *r, vf variance) {
    return vf_div(vf_set(1), vf_sqrt(vf_add(variance, vf_set(r->problem->epsilon))));
}

SIMD_INLINE float running(const norm_run *r, int tensor, int64_t channel) {
    return read_float(r, tensor, channel * r->problem->vector_stride[tensor]);
}

/* The bytes from a group's x to that of a later one; where x is read only once, a little way. */
SIMD_INLINE int64_t bytes_ahead(const norm_problem *p, int64_t groups) {
    return p->given_statistics
               ? AHEAD_BYTES
               : groups * p->groups.loops[0].stride[NORM_X] * float_bytes(p->dtype[NORM_X]);
}

static void normalize_group(const norm_run *r, const cursor *group, range members, moments m,
                            sheet_room *room) {
    bool given = r->problem->given_statistics;
    float mean = given ? running(r, NORM_RUNNING_MEAN, group->index[0]) : (float)m.mean,
          inv_std[LANES];
    vf_store(inv_std, inv_std_of(r, vf_set(given ? running(r, NORM_RUNNING_VAR, group->index[0])
                                                 : variance_of(m))));
    row_statistics by = {&mean, inv_std, 0, bytes_ahead(r->problem, 1)};
    walk w;
    for (start_walk(&w, r, group, members); next_sheet(&w);)
        normalize_sheet(r, &w.sheet, &by, room);
}

/* Lane i is the sum of the lanes of vectors[i]. */
SIMD_INLINE vf sum_each(const vf vectors[LANES]) {
    vf lanes[LANES];
    UNROLLED_FOR (i, LANES)
        lanes[i] = vectors[i];
    vf_transpose(lanes);
    UNROLLED_FOR (i, LANES / 2 - 1)
        lanes[0] = vf_add(lanes[0], lanes[2 * i + 2]),
        lanes[1] = vf_add(lanes[1], lanes[2 * i + 3]);
    return vf_add(lanes[0], lanes[1]);
}

/* Up to LANES rows, with a lane for each. A pivot is the mean of its row's first vector. */
SIMD_INLINE sums sum_rows(ops_dtype dtype, bool centred, const norm_run *r, const sheet *s,
                          float *pivots) {
    const int64_t length = s->length, rows = s->rows, apart = s->row_step[NORM_X];
    const source first = source_of(r, s, 0);
    vf plain[LANES], squares[LANES];
    UNROLLED_FOR (i, LANES)
        plain[i] = squares[i] = vf_zero();
    for (int64_t i = 0; centred && i < rows; i++)
        plain[i] = first.residual || length < LANES
                       ? first_vector(source_of(r, s, i), length)
                       : vf_mul(vf_load_as(dtype, float_at(dtype, first.x, i * apart)),
                                vf_set(1.0F / LANES));
    vf_store(pivots, centred ? sum_each(plain) : vf_zero());
    for (int64_t i = 0; i < rows; i++) {
        sums all = first.residual
                       ? sum_source(centred, source_of(r, s, i), length, vf_set(pivots[i]))
                       : sum_x(dtype, centred, float_at(dtype, first.x, i * apart), length,
                               vf_set(pivots[i]));
        plain[i] = all.plain, squares[i] = all.squares;
    }
    return (sums){centred ? sum_each(plain) : vf_zero(), sum_each(squares)};
}

/* Up to LANES groups, each a contiguous row. One whose pivot is too far off is measured anew. */
SIMD_INLINE void measure_rows(bool centred, const norm_run *r, const cursor *first, const sheet *s,
                              float *mean, float *variance) {
    bool saves = r->data[NORM_MEAN] || r->data[NORM_INV_STD] || r->data[NORM_NEXT_MEAN];
    const sums all = WITH_FLOAT_TYPE(r->dtype, sum_rows, centred, r, s, mean);
    const vf share = vf_set(1 / (float)s->length), gap = vf_mul(all.plain, share),
             excess = vf_mul(gap, all.plain);
    const vbits sound = IS_SOUND(all.squares, excess);
    vf_store(mean, vf_add(vf_load(mean), gap));
    vf_store(variance, vf_mul(vf_sub(all.squares, excess), share));
    if (!saves && !true_lanes(~sound))
        return;
    for (int64_t i = 0; i < s->rows; i++) {
        if (sound[i] && !saves)
            continue;
        cursor group = *first;
        move_cursor(&group, &r->problem->groups, 0, i);
        moments m = sound[i] ? (moments){(double)s->length, mean[i],
                                         (double)variance[i] * (double)s->length}
                             : measure_part(r, &group, (range){0, s->length});
        mean[i] = (float)m.mean, variance[i] = variance_of(m);
        save_statistics(r, &group, m);
    }
}

static void normalize_rows(const norm_run *r, const cursor *first, int64_t rows, sheet_room *room) {
    const norm_problem *p = r->problem;
    sheet s = {first->offset, p->members.loops[0].stride, p->groups.loops[0].stride,
               p->members.loops[0].size, rows};
    float mean[LANES] = {0}, spread[LANES] = {0}; /* the variance, and then its inverse root */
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
    normalize_sheet(r, &s, &(row_statistics){mean, spread, 1, bytes_ahead(p, rows)}, room);
}

static void whole_groups(const norm_run *r, range groups) {
    const norm_problem *p = r->problem;
    range members = {0, nest_size(&p->members, 0)};
    bool are_rows =
        p->members.rank == 1 && p->members.loops[0].stride[NORM_X] == 1 && members.count <= CHUNK;
    int64_t batch = are_rows ? min64(CHUNK / members.count, LANES) : 1;
    sheet_room room;
    start_room(&room);
    cursor at = cursor_at(&p->groups, groups.first);
    for (int64_t left = groups.count; left > 0;) {
        int64_t count = min64(min64(left, batch), run_length(&at, &p->groups));
        if (are_rows) {
            normalize_rows(r, &at, count, &room);
        } else {
            moments m = p->given_statistics ? (moments){0} : measure_part(r, &at, members);
            save_statistics(r, &at, m);
            normalize_group(r, &at, members, m, &room);
        }
        advance(&at, &p->groups, count);
        left -= count;
    }
    if (r->stream)
        stream_fence();
}

static void normalize_part(const norm_run *r, const cursor *group, range members, moments m) {
    sheet_room room;
    start_room(&room);
    normalize_group(r, group, members, m, &room);
    stream_fence();
}

const group_kernels SIMD_NAME(group_kernels) = {whole_groups, measure_part, normalize_part};
