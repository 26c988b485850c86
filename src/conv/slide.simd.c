/* y[pixel, channel] = the sum over taps of x[pixel * stride + tap, channel] * w[tap, channel].
 *
 *     x   0 1 2 3 4 5 6 7 8 9     A row of the filter stays in registers. Each input is loaded
 *         w w w                   once, and goes into every sum whose window holds it.
 *           w w w   ...
 *     y   0 1 2 3 4 5 6 7         Registers: 8 sums, up to 7 weights, and one input.
 *
 * With groups of several channels, it does that once for each input of a group, which it first
 * spreads over the group's lanes. */
#include "conv/slide.h"
#include "gemm/stores.h"
#include "simd/accumulate.h"

#include <math.h>

enum { MAX_TAPS = 7, MAX_STRIDE = 2, MAX_INPUTS = (SLIDE_PIXELS - 1) * MAX_STRIDE + MAX_TAPS };

typedef enum spreading { SPREAD_NONE, SPREAD_PERMUTE, SPREAD_BROADCAST } spreading;

/* The constants of one instance. */
typedef struct form {
    ops_dtype dtype;  /* of x */
    int taps, stride; /* 0: any, with dilation, and any number of lanes */
    spreading spread;
    bool at_edge; /* some inputs lie outside the row */
} form;

/* Where a strip of output pixels reads one row of x. */
typedef struct source {
    const void *x; /* its first input, which may lie before the row */
    int64_t column, lanes;
    uint32_t inside; /* a bit for each input that lies within the row */
    int member;      /* of the group */
    vi index;
} source;

SIMD_INLINE vf load_input(form f, const source *s, const void *x) {
    if (f.spread == SPREAD_BROADCAST)
        return vf_set_as(f.dtype, float_at(f.dtype, x, s->member));
    vf input = vf_load_upto_as(f.dtype, x, f.taps ? LANES : s->lanes);
    return f.spread == SPREAD_PERMUTE ? vf_permute(input, s->index) : input;
}

SIMD_INLINE void add_fixed_row(form f, vf *sums, const slide_row *r, const source *s,
                               const float *w) {
    vf weights[MAX_TAPS];
    UNROLLED_FOR (t, MAX_TAPS)
        if (t < f.taps)
            weights[t] = vf_load(w + t * (f.spread == SPREAD_NONE ? r->w_tap : LANES));
    const void *x = s->x;
    uint32_t inside = s->inside;
    OPAQUE(inside);
    UNROLLED_FOR (i, MAX_INPUTS)
        if (i < (SLIDE_PIXELS - 1) * f.stride + f.taps) {
            if (!f.at_edge || inside >> i & 1) {
                vf input = load_input(f, s, x);
                UNROLLED_FOR (pixel, SLIDE_PIXELS) {
                    int tap = i - pixel * f.stride;
                    if (tap >= 0 && tap < f.taps)
                        sums[pixel] = vf_accumulate(sums[pixel], input, weights[tap]);
                }
            }
            x = float_at(f.dtype, x, r->x.row);
            OPAQUE(x);
        }
}

SIMD_INLINE void add_any_row(form f, vf *sums, const slide_row *r, const source *s,
                             const float *w) {
    for (int64_t tap = 0; tap < r->width.taps; tap++) {
        vf weight = vf_load(w + tap * r->w_tap);
        UNROLLED_FOR (pixel, SLIDE_PIXELS) {
            int64_t i = pixel * r->width.stride + tap * r->width.dilation;
            if (!f.at_edge || (uint64_t)(s->column + i) < (uint64_t)r->width.in)
                sums[pixel] = vf_fma(load_input(f, s, float_at(f.dtype, s->x, i * r->x.row)),
                                     weight, sums[pixel]);
        }
    }
}

SIMD_INLINE void store_strip(ops_dtype dtype, form f, vf *sums, const slide_row *r, int64_t first,
                             int64_t channel) {
    int64_t lanes = f.taps ? LANES : r->channels - channel;
    vf bias = r->epilogue.bias
                  ? vf_load_upto_as(dtype, float_at(dtype, r->epilogue.bias, channel), lanes)
                  : vf_zero();
    vf low = vf_set(r->epilogue.low), high = vf_set(r->epilogue.high);
    void *y = float_at(dtype, r->y, first * r->y_pixel + channel);
    int64_t pixels = r->width.out - first;
    OPAQUE(pixels);
    UNROLLED_FOR (pixel, SLIDE_PIXELS)
        sums[pixel] = vf_max(low, vf_add(sums[pixel], bias));
    if (r->epilogue.high < INFINITY)
        UNROLLED_FOR (pixel, SLIDE_PIXELS)
            sums[pixel] = vf_min(high, sums[pixel]);
    UNROLLED_FOR (pixel, SLIDE_PIXELS)
        if (!f.at_edge || pixel < pixels) {
            if (dtype != OPS_BF16 || !f.taps || (f.at_edge && (pixel | 1) >= pixels))
                vf_store_upto_as(dtype, y, sums[pixel], lanes);
            else if (pixel % 2 == 0)
                store_apart_as(dtype, y, sums[pixel], float_at(dtype, y, r->y_pixel),
                               sums[pixel | 1]);
            y = float_at(dtype, y, r->y_pixel);
            OPAQUE(y);
        }
}

/* A strip goes across its pixels and then along their channels, which no prefetcher follows. So it
 * asks for these channels of the next strip: y's, and those in the rows of x that are new. */
SIMD_INLINE void prefetch_next_strip(const slide_row *r, int64_t first, int64_t channel) {
    first += SLIDE_PIXELS;
    for (int64_t i = first; i < first + SLIDE_PIXELS; i++)
        __builtin_prefetch(float_at(r->epilogue.dtype, r->y, i * r->y_pixel + channel));
    int64_t stride = r->width.stride, rows = r->taps[HEIGHT].count;
    for (int64_t row = max64(rows - stride, 0); row < rows; row++)
        for (int64_t i = first * stride; i < (first + SLIDE_PIXELS) * stride; i++)
            __builtin_prefetch(float_at(r->x.dtype, r->x.data,
                                        row * r->taps[HEIGHT].x_step + i * r->x.row + channel));
}

SIMD_INLINE void strip(form f, const slide_row *r, int64_t first, range channels,
                       const int32_t (*indices)[LANES]) {
    source s = {.column = first * r->width.stride - r->width.pad};
    s.inside = (1U << clamp64(r->width.in - s.column, 0, MAX_INPUTS)) - 1;
    s.inside &= ~0U << clamp64(-s.column, 0, MAX_INPUTS);
    int group = f.spread == SPREAD_NONE ? 1 : r->group;
    for (int64_t c = channels.first; c < channels.first + channels.count; c += LANES) {
        if (r->is_far && c % (CACHE_LINE / 4) == 0)
            prefetch_next_strip(r, first, c);
        vf sums[SLIDE_PIXELS];
        UNROLLED_FOR (pixel, SLIDE_PIXELS)
            sums[pixel] = vf_zero();
        s.lanes = r->channels - c;
        for (int64_t d = 0; d < r->taps[DEPTH].count; d++) {
            const float *w = r->w + (uint64_t)c / LANES * r->w_vector + d * r->taps[DEPTH].w_step;
            s.x = float_at(f.dtype, r->x.data, s.column * r->x.row + c + d * r->taps[DEPTH].x_step);
            for (int64_t h = r->taps[HEIGHT].count; h > 0; h--, w += r->taps[HEIGHT].w_step,
                         s.x = float_at(f.dtype, s.x, r->taps[HEIGHT].x_step))
                for (s.member = 0; s.member < group; s.member++) {
                    if (f.spread == SPREAD_PERMUTE)
                        s.index = vi_load(indices[s.member]);
                    if (f.taps)
                        add_fixed_row(f, sums, r, &s, w + s.member * f.taps * LANES);
                    else
                        add_any_row(f, sums, r, &s, w + s.member * r->w_member);
                }
        }
        if (f.dtype != OPS_F32 && r->epilogue.dtype == f.dtype)
            store_strip(f.dtype, f, sums, r, first, c);
        else
            store_strip(OPS_F32, f, sums, r, first, c);
    }
}

SIMD_INLINE void strips(ops_dtype dtype, int taps, int stride, spreading spread, slide_row r,
                        range channels) {
    int32_t indices[LANES / 2][LANES];
    for (int member = 0; spread == SPREAD_PERMUTE && member < r.group; member++)
        for (int lane = 0; lane < LANES; lane++)
            indices[member][lane] = (lane & -r.group) + member;
    const int32_t(*index_rows)[LANES] = (const int32_t(*)[LANES])indices;

    int64_t span = input_span(&r.width, SLIDE_PIXELS);
    for (int64_t first = 0; first < r.width.out; first += SLIDE_PIXELS) {
        int64_t column = first * r.width.stride - r.width.pad;
        if (column >= 0 && column + span <= r.width.in && first + SLIDE_PIXELS <= r.width.out)
            strip((form){dtype, taps, stride, spread, false}, &r, first, channels, index_rows);
        else
            strip((form){dtype, taps, stride, spread, true}, &r, first, channels, index_rows);
    }
}

/* clang-format off */
#define EACH_FORM(X, t)                                                                            \
    X(t, 0, 0, NONE) X(t, 3, 1, NONE) X(t, 3, 2, NONE) X(t, 5, 1, NONE) X(t, 5, 2, NONE)           \
    X(t, 7, 1, NONE) X(t, 7, 2, NONE) X(t, 0, 0, PERMUTE) X(t, 3, 1, PERMUTE) X(t, 3, 2, PERMUTE)  \
    X(t, 0, 0, BROADCAST) X(t, 3, 1, BROADCAST) X(t, 3, 2, BROADCAST) X(t, 2, 1, NONE)
#define EACH_INSTANCE(X) EACH_FORM(X, F32) EACH_FORM(X, F16) EACH_FORM(X, BF16)
/* clang-format on */

#define DEFINE_FORM(type, taps, stride, spread)                                                    \
    static void type##_##taps##_##stride##_##spread(const slide_row *row, range channels) {        \
        strips(OPS_##type, taps, stride, SPREAD_##spread, *row, channels);                         \
    }
EACH_INSTANCE(DEFINE_FORM)

#define LIST_FORM(type, taps, stride, spread)                                                      \
    [OPS_##type][SPREAD_##spread][taps][stride] = type##_##taps##_##stride##_##spread,
static void (*const forms[OPS_BF16 + 1][3][MAX_TAPS + 1][MAX_STRIDE + 1])(const slide_row *,
                                                                          range) = {
    EACH_INSTANCE(LIST_FORM)};

static void slide(const slide_row *row) {
    spreading spread = row->group == 1       ? SPREAD_NONE
                       : row->group == LANES ? SPREAD_BROADCAST
                                             : SPREAD_PERMUTE;
    bool has_form =
        (row->group == 1 || row->w_tap == LANES) && slides_quickly(&row->width, row->group);
    int64_t quick = has_form ? row->channels & -LANES : 0;
    if (quick > 0)
        forms[row->x.dtype][spread][row->width.taps][row->width.stride](row, (range){0, quick});
    if (quick < row->channels)
        forms[row->x.dtype][spread][0][0](row, (range){quick, row->channels - quick});
}

const slide_kernels SIMD_NAME(slide_kernels) = {slide};
