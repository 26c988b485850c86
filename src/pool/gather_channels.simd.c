/* Pooling's gradient with vectors across the channels. Several vectors share the loops over a
 * window's taps, and over a pixel's windows. */
#include "pool/codes.h"

#include <math.h>

/* A band that is narrowed to one window. */
typedef struct window {
    band band;
    int64_t taps, tap_bytes, channel_step;
    uint32_t tap_codes;
} window;

/* Unless it is told that there may be a NaN, it gives up on meeting one, or an infinity. */
SIMD_INLINE bool try_winners(bool may_be_nan, const window *w, block b, float *codes) {
    const band *under = &w->band;
    leader best[CHAINS];
    vf zeros[2] = {vf_zero(), vf_zero()}; /* sums of x * 0 */
    EACH_VECTOR(c, b)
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
                EACH_VECTOR(c, b) {
                    vf value = load_lanes(vector_of(b, c), x + tap * w->tap_bytes, w->channel_step);
                    challenge(may_be_nan, &best[c], value, codes_of(code));
                    zeros[c % 2] = vf_fma(value, vf_zero(), zeros[c % 2]);
                }
        }
    EACH_VECTOR(c, b)
    vf_store(codes + b.at.i + c * LANES, (vf)best[c].code);
    return may_be_nan || !true_lanes(vf_add(zeros[0], zeros[1]) != vf_zero());
}

SIMD_INLINE void find_winners(const window *w, block b, float *codes) {
    if (b.vectors < CHAINS || !try_winners(false, w, b, codes))
        try_winners(true, w, b, codes);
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
    EACH_VECTOR(c, b)
    sum[c] = vf_zero();
    for (int64_t row = 0; row < p->row.count; row++)
        for (int64_t i = p->first; i < p->end; i += p->skip)
            EACH_VECTOR(c, b) {
                const window_row *w = p->row.over[row];
                vf dy = load_lanes(vector_of(b, c), (const char *)w->dy + i * p->window_bytes,
                                   p->dy_step);
                if (is_max)
                    sum[c] = vf_add(
                        sum[c], if_winner(load_codes(w->entry + i * p->pitch + b.at.i + c * LANES),
                                          codes_of(p->row.code), dy));
                else
                    sum[c] = vf_fma(dy, vf_set(w->share * p->share[i]), sum[c]);
            }
    store_block(b, p->row.dx, p->dx_step, sum, p->accumulate, p->stream);
}

SIMD_INLINE void gather_as(ops_dtype dtype, bool is_max, const dpool_tile *t, dx_row r) {
    const pool_backward_problem *problem = t->problem;
    const image_strides *dy = &problem->pool.y, *dx = &problem->dx;
    const tile_axis a = t->axis[WIDTH];
    const int64_t channels = t->channels, pixel_bytes = dx->axis[WIDTH] * float_bytes(dtype);
    const uint32_t pixel_codes = (uint32_t)problem->pool.numbering.axis[WIDTH];
    const bool contiguous = dy->channel == 1 && dx->channel == 1;
    pixel p = {r,
               .skip = a.skip,
               .share = a.share,
               .window_bytes = dy->axis[WIDTH] * float_bytes(dtype),
               .pitch = t->pitch,
               .dy_step = dy->channel,
               .dx_step = dx->channel,
               .accumulate = problem->accumulate,
               .stream =
                   t->stream && streams_whole(r.dx, channels) && dx->axis[WIDTH] % LANES == 0};
    const errand errands[2] = {t->errands[0], t->errands[1]};
    for (int64_t i = 0, fetched[2] = {0}; i < a.pixels.count; i++, p.row.code += pixel_codes) {
        UNROLLED_FOR (k, 2)
            for (; is_max && fetched[k] < (i + 1) * errands[k].pixel_bytes;
                 fetched[k] += CACHE_LINE)
                __builtin_prefetch(errands[k].from + fetched[k], 0, 2);
        p.row.dx = (char *)r.dx + i * pixel_bytes;
        p.first = a.first[i], p.end = p.first + a.count[i] * p.skip;
        EACH_BLOCK(dtype, contiguous, channels, gather_block(is_max, &p, b));
    }
}

static void gather(const dpool_tile *t, void *dx, uint32_t code, const window_row *const *over,
                   int64_t count) {
    WITH_TYPE_AND_MODE(gather_as, t, (dx_row){dx, code, over, count});
}

const gather_method SIMD_NAME(gather_channels) = {prepare, gather};
