/* Pooling's gradient with vectors across the channels. Several vectors share the loops over a
 * window's taps, and over a pixel's windows. */
#include "pool/codes.h"

#include <math.h>

/* Runs a statement with `at` and a constant count of `vectors` over a tile's channels. */
#define EACH_BLOCK(dtype, contiguous, channels, ...)                                               \
    do {                                                                                           \
        int64_t next = 0;                                                                          \
        for (; (contiguous) && next <= (channels)-STEP; next += STEP) {                            \
            const block b = {whole_vector(dtype, next), CHAINS};                                   \
            __VA_ARGS__;                                                                           \
        }                                                                                          \
        for (; (contiguous) && next <= (channels)-LANES; next += LANES) {                          \
            const block b = {whole_vector(dtype, next), 1};                                        \
            __VA_ARGS__;                                                                           \
        }                                                                                          \
        for (; next < (channels); next += LANES) {                                                 \
            const block b = {any_vector(dtype, next, channels), 1};                                \
            __VA_ARGS__;                                                                           \
        }                                                                                          \
    } while (0)

typedef struct block {
    lanes_at at;
    int vectors;
} block;

#define EACH_CHAIN(c, b)                                                                           \
    UNROLLED_FOR (c, CHAINS)                                                                       \
        if (c < (b).vectors)

SIMD_INLINE lanes_at vector_of(block b, int c) {
    b.at.i += c * LANES;
    return b.at;
}

/* A band that is narrowed to one window. */
typedef struct window {
    band band;
    int64_t taps, tap_bytes, channel_step;
    uint32_t tap_codes;
} window;

SIMD_INLINE void find_winners(const window *w, block b, float *codes) {
    const band *under = &w->band;
    leader best[CHAINS];
    EACH_CHAIN(c, b)
    best[c] = (leader){vf_set(-INFINITY), codes_of(under->code)};
    for (int64_t layer = 0; layer < under->layers; layer++)
        for (int64_t row = 0; row < under->rows; row++) {
            const char *x = under->first + layer * under->layer_bytes + row * under->row_bytes;
            uint32_t code = under->code + (uint32_t)layer * under->layer_codes +
                            (uint32_t)row * under->row_codes;
            if (b.vectors == CHAINS)
                prefetch_as(b.at.dtype, float_at(b.at.dtype, x, b.at.i), AHEAD_BYTES, STEP),
                    prefetch_as(b.at.dtype, float_at(b.at.dtype, x, b.at.i),
                                AHEAD_BYTES + w->tap_bytes, STEP);
            for (int64_t tap = 0; tap < w->taps; tap++, code += w->tap_codes)
                EACH_CHAIN(c, b)
            challenge(&best[c],
                      load_lanes(vector_of(b, c), x + tap * w->tap_bytes, w->channel_step),
                      codes_of(code));
        }
    EACH_CHAIN(c, b)
    vf_store(codes + b.at.i + c * LANES, (vf)best[c].code);
}

SIMD_INLINE void search_row(ops_dtype dtype, const dpool_tile *t, const window_row *row) {
    const pool_problem *p = &t->problem->pool;
    const tile_axis *a = &t->axis[WIDTH];
    const band under = band_under(t, row);
    const int64_t pixel_bytes = p->x.axis[WIDTH] * float_bytes(dtype),
                  dilation = min64(p->axis[WIDTH].dilation, p->axis[WIDTH].in);
    const uint32_t pixel_codes = (uint32_t)p->numbering.axis[WIDTH];
    window w = {under, 0, pixel_bytes * dilation, p->x.channel, pixel_codes * (uint32_t)dilation};
    for (int64_t i = 0; i < a->windows.count; i++) {
        w.band.first = under.first + a->start[i] * pixel_bytes;
        w.band.code = under.code + (uint32_t)a->start[i] * pixel_codes;
        w.taps = a->taps[i];
        EACH_BLOCK(dtype, w.channel_step == 1, t->channels,
                   find_winners(&w, b, row->entry + i * t->pitch));
    }
}

static void prepare(const dpool_tile *t, const window_row *row) {
    const pool_problem *p = &t->problem->pool;
    if (!p->index_dtype) {
        WITH_FLOAT_TYPE(p->dtype, search_row, t, row);
        return;
    }
    for (int64_t i = 0, offset = indices_offset(t, row); i < t->axis[WIDTH].windows.count; i++)
        read_codes(t, offset + i * p->indices.axis[WIDTH], p->indices.channel, p->numbering.channel,
                   t->channels, (uint32_t *)row->entry + i * t->pitch);
}

/* One pixel of dx, and the windows of each row over it. */
typedef struct pixel {
    dx_row row; /* moved to this pixel */
    int64_t first, end, skip;
    const float *share;
    int64_t window_bytes, pitch, dy_step, dx_step;
    bool accumulate, stream;
} pixel;

SIMD_INLINE void gather_block(bool is_max, const pixel *p, block b) {
    vf sum[CHAINS];
    EACH_CHAIN(c, b)
    sum[c] = vf_zero();
    for (const window_row *w = p->row.over; w < p->row.over + p->row.count; w++)
        for (int64_t i = p->first; i < p->end; i += p->skip)
            EACH_CHAIN(c, b) {
                vf dy = load_lanes(vector_of(b, c), (const char *)w->dy + i * p->window_bytes,
                                   p->dy_step);
                if (is_max)
                    sum[c] = vf_add(
                        sum[c], if_winner(load_codes(w->entry + i * p->pitch + b.at.i + c * LANES),
                                          codes_of(p->row.code), dy));
                else
                    sum[c] = vf_fma(dy, vf_set(w->share * p->share[i]), sum[c]);
            }
    EACH_CHAIN(c, b)
    if (p->accumulate)
        sum[c] = vf_add(sum[c], load_lanes(vector_of(b, c), p->row.dx, p->dx_step));
    if (b.vectors == CHAINS)
        store_step_as(b.at.dtype, p->row.dx, b.at.i, sum, p->stream);
    else
        store_lanes(b.at, p->row.dx, p->dx_step, sum[0], p->stream);
}

SIMD_INLINE void gather_as(ops_dtype dtype, bool is_max, const dpool_tile *t, const dx_row *r) {
    const pool_backward_problem *problem = t->problem;
    const image_strides *dy = &problem->pool.y, *dx = &problem->dx;
    const tile_axis a = t->axis[WIDTH];
    const int64_t channels = t->channels, pixel_bytes = dx->axis[WIDTH] * float_bytes(dtype);
    const uint32_t pixel_codes = (uint32_t)problem->pool.numbering.axis[WIDTH];
    const bool contiguous = dy->channel == 1 && dx->channel == 1;
    pixel p = {*r,
               .skip = a.skip,
               .share = a.share,
               .window_bytes = dy->axis[WIDTH] * float_bytes(dtype),
               .pitch = t->pitch,
               .dy_step = dy->channel,
               .dx_step = dx->channel,
               .accumulate = problem->accumulate,
               .stream =
                   t->stream && streams_whole(r->dx, channels) && dx->axis[WIDTH] % LANES == 0};
    for (int64_t i = 0; i < a.pixels.count; i++, p.row.code += pixel_codes) {
        p.row.dx = (char *)r->dx + i * pixel_bytes;
        p.first = a.first[i], p.end = p.first + a.count[i] * p.skip;
        EACH_BLOCK(dtype, contiguous, channels, gather_block(is_max, &p, b));
    }
}

static void gather(const dpool_tile *t, const dx_row *r) {
    const pool_problem *p = &t->problem->pool;
    if (p->mode == OPS_POOL_MAX)
        WITH_FLOAT_TYPE(p->dtype, gather_as, true, t, r);
    else
        WITH_FLOAT_TYPE(p->dtype, gather_as, false, t, r);
}

const gather_method SIMD_NAME(gather_channels) = {prepare, gather, fence};
