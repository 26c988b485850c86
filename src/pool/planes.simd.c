/* Pooling's gradient for the flat planes of one channel, whose rows are too short to be worth a
 * call each. Rows pass through rings in the scratch.
 *
 * An average spreads each row of windows over its pixels, and a row of dx is a sum of such rows. A
 * maximum adds each window's dy to its winner, in a ring of rows that leave as they are complete.
 * There a code is the winner's place in the ring. */
#include "pool/lines.h"

/* A tile's tables and scratch, in a form that stores cannot alias. */
typedef struct plane {
    const dpool_tile *tile;
    tile_axis down, along;
    int64_t last_slot; /* of a ring: a mask */
    int64_t pitch, x_pitch;
    float *dy, *ring, *x_ring;
    uint32_t *codes;
} plane;

SIMD_INLINE plane plane_of(const dpool_tile *t) {
    const plane_room room = plane_room_of(&t->problem->pool);
    float *ring = t->scratch + 2 * room.windows;
    return (plane){t,
                   t->axis[HEIGHT],
                   t->axis[WIDTH],
                   room.rows - 1,
                   room.pitch,
                   room.x_pitch,
                   t->scratch,
                   ring,
                   ring + room.rows * room.pitch + MAX_LANES,
                   (uint32_t *)t->scratch + room.windows};
}

SIMD_INLINE float *ring_row(const plane *p, int64_t row) {
    return p->ring + (row & p->last_slot) * p->pitch;
}

SIMD_INLINE const void *dy_row(ops_dtype dtype, const plane *p, int64_t w) {
    return float_at(dtype, p->tile->data[DPOOL_DY],
                    (p->down.windows.first + w) * p->tile->problem->pool.y.axis[HEIGHT]);
}

SIMD_INLINE void load_dy(ops_dtype dtype, const plane *p, int64_t w) {
    widen_row(dtype, dy_row(dtype, p, w), p->tile->problem->pool.y.axis[WIDTH],
              p->along.windows.count, 0, p->dy);
}

/* `row` counts from the plane's first. */
SIMD_INLINE void store_row(ops_dtype dtype, const plane *p, int64_t row, const float *values) {
    const pool_backward_problem *b = p->tile->problem;
    const int64_t length = p->along.pixels.count;
    void *dx = float_at(dtype, p->tile->data[DPOOL_DX], row * b->dx.axis[HEIGHT]);
    const bool accumulate = b->accumulate, stream = p->tile->stream && streams_whole(dx, length);
    if (dtype == OPS_F32 && p->tile->stream && !stream && can_stream(dx) && length % 4 == 0 &&
        b->dx.axis[HEIGHT] == length) { /* the next row completes its last line */
        stream_quads(dx, values, length);
        return;
    }
    int64_t i = 0;
    for (vf step[CHAINS]; !accumulate && i <= length - STEP; i += STEP) {
        load_step_as(OPS_F32, IN_ORDER, values, i, step);
        store_step_as(dtype, IN_ORDER, dx, i, step, stream);
    }
    OVER_RUN(at, dtype, true, i, length,
             store_gradient(at, dx, 1, vf_load(values + at.i), accumulate, stream));
}

SIMD_INLINE void clear_row(float *row, int64_t floats) {
    for (int64_t i = 0; i < floats; i += MAX_LANES) {
        OPAQUE(i); /* or this becomes a call */
        UNROLLED_FOR (v, MAX_LANES / LANES)
            vf_store(row + i + v * LANES, vf_zero());
    }
}

SIMD_INLINE void load_shares(ops_dtype dtype, const plane *p, int64_t w) {
    const pool_problem *pool = &p->tile->problem->pool;
    if (w < p->down.windows.count)
        share_out(dtype, &p->along, pool->divisor ? 1 / (float)pool->divisor : p->down.share[w],
                  dy_row(dtype, p, w), pool->y.axis[WIDTH], p->dy);
}

/* Rows of dy are loaded a turn early: loads that straddle recent stores must wait for them. */
SIMD_INLINE void average_as(ops_dtype dtype, const plane *p) {
    float *sum = p->x_ring;
    int64_t prepared = 0;
    load_shares(dtype, p, 0);
    for (int64_t h = 0; h < p->down.pixels.count; h++) {
        const int64_t first = p->down.first[h], count = p->down.count[h];
        for (; count && prepared < first + count; prepared++) {
            if (p->along.most == 1)
                spread(false, 1, &p->along, 0, p->dy, NULL, ring_row(p, prepared));
            else
                spread(false, p->along.most, &p->along, 0, p->dy, NULL, ring_row(p, prepared));
            load_shares(dtype, p, prepared + 1);
        }
        const float *values = ring_row(p, first);
        if (count == 0)
            clear_row(sum, p->pitch), values = sum;
        for (int64_t k = 1; k < count; k++, values = sum)
            for (int64_t i = 0; i < p->along.pixels.count; i += LANES)
                vf_store(sum + i, vf_add(vf_load(values + i), vf_load(ring_row(p, first + k) + i)));
        store_row(dtype, p, p->down.pixels.first + h, values);
    }
}

static void average_plane(const dpool_tile *t) {
    const plane p = plane_of(t);
    WITH_FLOAT_TYPE(t->problem->pool.dtype, average_as, &p);
}

SIMD_INLINE vcodes row_code(const plane *p, int64_t row) {
    return codes_of((uint32_t)((row & p->last_slot) * p->pitch));
}

/* The rows of x are padded with -infinity, which never beats a window's first element. */
SIMD_INLINE void search(int64_t stride, int64_t taps, bool may_be_nan, const plane *p, range rows) {
    vcodes corner =
        lane_codes() * (uint32_t)stride - (uint32_t)p->tile->problem->pool.axis[WIDTH].pad_before;
    for (int64_t i = 0; i < p->along.windows.count;
         i += LANES, corner += (uint32_t)(LANES * stride)) {
        leader best = {vf_set(-INFINITY), load_codes(p->along.start + i) + row_code(p, rows.first)};
        for (int64_t row = rows.first; row < rows.first + rows.count; row++)
            challenge_taps(stride, taps, may_be_nan, &best,
                           p->x_ring + (row & p->last_slot) * p->x_pitch + i * stride,
                           corner + row_code(p, row), 1);
        vf_store((float *)p->codes + i, (vf)best.code);
    }
}

/* An index outside its window gets a place in the spare vector. */
static void place_indices(const plane *p, int64_t window, range rows) {
    const dpool_tile *t = p->tile;
    const pool_problem *pool = &t->problem->pool;
    read_codes(t, indices_offset(t, &(window_row){.row = (int32_t)window}),
               pool->indices.axis[WIDTH], 0, p->along.windows.count, p->codes);
    for (int64_t i = 0; i < p->along.windows.count; i += LANES) {
        vcodes place = lane_codes() + (uint32_t)((p->last_slot + 1) * p->pitch);
        for (int64_t row = rows.first; row < rows.first + rows.count; row++) {
            vcodes column =
                load_codes(p->codes + i) - (uint32_t)(row * pool->numbering.axis[HEIGHT]);
            vcodes inside =
                (vcodes)(column - load_codes(p->along.start + i) < load_codes(p->along.taps + i));
            place = (place & ~inside) | ((column + row_code(p, row)) & inside);
        }
        vf_store((float *)p->codes + i, (vf)place);
    }
}

static void find_winners(const plane *p, bool may_be_nan, range rows) {
    const plane own = *p;
    WITH_WINDOW(&p->tile->problem->pool.axis[WIDTH], may_be_nan, search, &own, rows);
}

SIMD_INLINE void add_to_winners(const plane *p) {
    enum { BATCH = 4 }; /* whose places are loaded before any store */
    int64_t i = 0;
    for (uint32_t place[BATCH]; i <= p->along.windows.count - BATCH; i += BATCH) {
        UNROLLED_FOR (k, BATCH)
            place[k] = p->codes[i + k], OPAQUE(place[k]);
        UNROLLED_FOR (k, BATCH)
            p->ring[place[k]] += p->dy[i + k];
    }
    for (; i < p->along.windows.count; i++)
        p->ring[p->codes[i]] += p->dy[i];
}

/* How far the rings have come, in rows of the plane. */
typedef struct progress {
    int64_t staged, last_with_nan, stored;
} progress;

SIMD_INLINE void stage_x(ops_dtype dtype, const plane *p, int64_t w, progress *done) {
    const pool_problem *pool = &p->tile->problem->pool;
    const int64_t first = p->down.start[w], end = first + p->down.taps[w];
    for (int64_t row = max64(done->staged, first); row < end; row++)
        if (widen_row(dtype, float_at(dtype, p->tile->data[DPOOL_X], row * pool->x.axis[HEIGHT]), 1,
                      p->along.pixels.count, -INFINITY,
                      p->x_ring + (row & p->last_slot) * p->x_pitch + pool->axis[WIDTH].pad_before))
            done->last_with_nan = row;
    done->staged = end;
}

/* Windows may reach rows of other tiles, which are dropped. */
SIMD_INLINE void store_rows(ops_dtype dtype, const plane *p, int64_t end, progress *done) {
    for (; done->stored < end; done->stored++) {
        if ((uint64_t)(done->stored - p->down.pixels.first) < (uint64_t)p->down.pixels.count)
            store_row(dtype, p, done->stored, ring_row(p, done->stored));
        clear_row(ring_row(p, done->stored), p->pitch);
    }
}

/* Rows of x are staged a turn early: loads that straddle recent stores must wait for them. */
SIMD_INLINE void maximum_as(ops_dtype dtype, const plane *p) {
    const bool searches = !p->tile->problem->pool.index_dtype;
    const int64_t windows = p->down.windows.count;
    progress done = {0, -1, p->down.pixels.first};
    if (windows > 0)
        done.stored = min64(done.stored, p->down.start[0]);
    for (int64_t w = 0; w <= windows; w++) {
        if (w > 0)
            load_dy(dtype, p, w - 1);
        if (w < windows && searches)
            stage_x(dtype, p, w, &done);
        if (w > 0)
            add_to_winners(p);
        store_rows(dtype, p,
                   w < windows ? p->down.start[w] : p->down.pixels.first + p->down.pixels.count,
                   &done);
        const range rows = {p->down.start[w], p->down.taps[w]};
        if (w < windows && searches)
            find_winners(p, done.last_with_nan >= rows.first, rows);
        else if (w < windows)
            place_indices(p, w, rows);
    }
}

static void maximum_plane(const dpool_tile *t) {
    const plane p = plane_of(t);
    clear_row(p.ring, (p.last_slot + 1) * p.pitch + MAX_LANES);
    WITH_FLOAT_TYPE(t->problem->pool.dtype, maximum_as, &p);
}

static void start(const dpool_tile *t) {
    const plane p = plane_of(t);
    for (int64_t i = 0; i < (p.last_slot + 1) * p.x_pitch; i++)
        p.x_ring[i] = -INFINITY;
}

const plane_kernels SIMD_NAME(plane_kernels) = {start, average_plane, maximum_plane};
