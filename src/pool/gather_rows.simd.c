/* Pooling's gradient with vectors along the rows of one channel. Preparing a row of windows takes
 * their dy and their codes, a lane for each window, and spreads them to a lane for each pixel:
 *
 *     windows   a b c                    kernel 3, stride 2
 *     first     a a a b b c c            the first window over each pixel
 *     second    . . b . c . .            the next one, if there is one
 *
 * A row of dx is then a sum of such rows. */
#include "pool/lines.h"

/* The parts of the scratch. */
typedef struct window_values {
    float *dy, *codes, *best, *x;
} window_values;

SIMD_INLINE window_values values_of(const dpool_tile *t) {
    int64_t room = round_up(t->axis[WIDTH].windows.count, MAX_LANES) + MAX_LANES;
    return (window_values){t->scratch, t->scratch + room, t->scratch + 2 * room,
                           t->scratch + 3 * room};
}

/* Lets a padded row of x, whose first column has `code`, challenge each window's best. */
SIMD_INLINE void challenge_windows(int64_t stride, int64_t taps, bool may_be_nan,
                                   const dpool_tile *t, window_values v, uint32_t code) {
    const uint32_t pixel_codes = (uint32_t)t->problem->pool.numbering.axis[WIDTH],
                   window_codes = pixel_codes * (uint32_t)stride;
    const int64_t windows = t->axis[WIDTH].windows.count;
    vcodes corner = lane_codes() * window_codes + code;
    for (int64_t i = 0; i < windows; i += LANES, corner += LANES * window_codes) {
        leader best = {vf_load(v.best + i), load_codes(v.codes + i)};
        challenge_taps(stride, taps, may_be_nan, &best, v.x + i * stride, corner, pixel_codes);
        vf_store(v.best + i, best.value), vf_store(v.codes + i, (vf)best.code);
    }
}

static void challenge_any(bool may_be_nan, const dpool_tile *t, const window_values *v,
                          uint32_t code) {
    WITH_WINDOW(&t->problem->pool.axis[WIDTH], may_be_nan, challenge_windows, t, *v, code);
}

/* Padding is -infinity, which never beats a window's first element. */
SIMD_INLINE void search_row(ops_dtype dtype, const dpool_tile *t, const window_row *row,
                            window_values v) {
    const pool_problem *p = &t->problem->pool;
    const pool_axis *a = &p->axis[WIDTH];
    const tile_axis *own = &t->axis[WIDTH];
    const band under = band_under(t, row);
    const uint32_t pixel_codes = (uint32_t)p->numbering.axis[WIDTH];
    const int64_t start = own->windows.first * a->stride - a->pad_before, first = max64(start, 0);
    const int64_t span = round_up(own->windows.count, LANES) * a->stride + a->taps;
    const int64_t count =
        min64(start + (own->windows.count - 1) * a->stride + a->taps, a->in) - first;
    for (int64_t i = 0; i < own->windows.count; i += LANES) {
        vf_store(v.best + i, vf_set(-INFINITY));
        vf_store(v.codes + i, (vf)(load_codes(own->start + i) * pixel_codes + under.code));
    }
    for (int64_t i = 0; i < first - start; i += LANES)
        vf_store(v.x + i, vf_set(-INFINITY));
    for (int64_t i = first - start + count; i < span; i += LANES)
        vf_store(v.x + i, vf_set(-INFINITY));
    for (int64_t layer = 0; layer < under.layers; layer++)
        for (int64_t h = 0; h < under.rows; h++) {
            const char *x = under.first + layer * under.layer_bytes + h * under.row_bytes;
            uint32_t code = under.code + (uint32_t)layer * under.layer_codes +
                            (uint32_t)h * under.row_codes + (uint32_t)start * pixel_codes;
            bool may_be_nan = widen_row(dtype, float_at(dtype, x, first), 1, count, -INFINITY,
                                        v.x + first - start);
            challenge_any(may_be_nan, t, &v, code);
        }
}

SIMD_INLINE void prepare_as(ops_dtype dtype, const dpool_tile *t, const window_row *row) {
    const pool_problem *p = &t->problem->pool;
    const tile_axis *a = &t->axis[WIDTH];
    const window_values v = values_of(t);
    if (p->mode == OPS_POOL_AVERAGE) {
        share_out(dtype, a, row->share, row->dy, p->y.axis[WIDTH], v.dy);
        return;
    }
    widen_row(dtype, row->dy, p->y.axis[WIDTH], a->windows.count, 0, v.dy);
    if (p->index_dtype) {
        read_codes(t, indices_offset(t, row), p->indices.axis[WIDTH], 0, a->windows.count,
                   (uint32_t *)v.codes);
    } else if (a->windows.count) {
        search_row(dtype, t, row, v);
    }
}

static void prepare(const dpool_tile *t, const window_row *row) {
    WITH_FLOAT_TYPE(t->problem->pool.dtype, prepare_as, t, row);
    const int32_t most = t->axis[WIDTH].most;
    const tile_axis a = t->axis[WIDTH];
    const window_values v = values_of(t);
#define SPREAD(is_max, most) spread(is_max, most, &a, t->pitch, v.dy, v.codes, row->entry)
    if (t->problem->pool.mode == OPS_POOL_MAX)
        most == 1 ? SPREAD(true, 1) : most == 2 ? SPREAD(true, 2) : SPREAD(true, most);
    else
        most == 1 ? SPREAD(false, 1) : SPREAD(false, most);
#undef SPREAD
}

/* What the vectors of a row of dx share. */
typedef struct row_job {
    dx_row row;
    int64_t pitch, most;
    uint32_t pixel_codes;
    bool accumulate, stream;
} row_job;

SIMD_INLINE void gather_block(bool is_max, const row_job *job, block b) {
    vf sum[CHAINS];
    vcodes own[CHAINS];
    EACH_VECTOR(c, b) {
        sum[c] = vf_zero();
        own[c] = lane_codes() * job->pixel_codes +
                 (job->row.code + (uint32_t)(b.at.i + c * LANES) * job->pixel_codes);
    }
    for (int64_t row = 0; row < job->row.count; row++)
        for (int64_t k = 0; k < (is_max ? job->most : 1); k++)
            EACH_VECTOR(c, b) {
                const float *dy =
                    job->row.over[row]->entry + 2 * k * job->pitch + b.at.i + c * LANES;
                sum[c] = vf_add(sum[c],
                                is_max ? if_winner(load_codes(dy + job->pitch), own[c], vf_load(dy))
                                       : vf_load(dy));
            }
    store_block(b, job->row.dx, 1, sum, job->accumulate, job->stream);
}

SIMD_INLINE void gather_as(ops_dtype dtype, bool is_max, const dpool_tile *t, dx_row r) {
    const int64_t length = t->axis[WIDTH].pixels.count;
    const row_job job = {r,
                         t->pitch,
                         t->axis[WIDTH].most,
                         (uint32_t)t->problem->pool.numbering.axis[WIDTH],
                         t->problem->accumulate,
                         t->stream && streams_whole(r.dx, length)};
    EACH_BLOCK(dtype, true, length, gather_block(is_max, &job, b));
}

static void gather(const dpool_tile *t, void *dx, uint32_t code, const window_row *const *over,
                   int64_t count) {
    WITH_TYPE_AND_MODE(gather_as, t, (dx_row){dx, code, over, count});
}

const gather_method SIMD_NAME(gather_rows) = {prepare, gather};
