/* Winograd's transforms, with each lane a channel: down the columns of a tile, then along its rows.
 * The schemes are constants, so only their nonzero entries leave any code. */
#include "conv/winograd.h"
#include "conv/winograd_weigh.h"
#include "simd/narrow.h"

SIMD_INLINE void transform_input(ops_dtype dtype, const scheme *height, const scheme *width,
                                 const void *const *pixels, point_list to, int64_t channels) {
    for (int64_t c = 0; c < channels; c += LANES) {
        vf half[MAX_POINTS][MAX_POINTS], column[MAX_POINTS];
        for (int j = 0; j < width->points; j++) {
            const void *const *top = pixels + j;
            EACH_ROW (i, height->points)
                column[i] = vf_load_upto_as(dtype, float_at(dtype, top[i * width->points], c),
                                            channels - c);
            EACH_ROW (i, height->points)
                half[i][j] = weigh(height->b[i], column);
        }
        float *point = to.data + c;
        for (int i = 0; i < height->points; i++) {
            vf row[MAX_POINTS];
            EACH_ROW (j, width->points)
                row[j] = half[i][j];
            EACH_ROW (j, width->points) {
                vf_store(point, weigh(width->b[j], row));
                point += to.stride;
            }
        }
    }
}

SIMD_INLINE void transform_output(ops_dtype dtype, const scheme *height, const scheme *width,
                                  point_list from, void *const *pixels, int64_t channels,
                                  bias_and_clamp e) {
    for (int64_t c = 0; c < channels; c += LANES) {
        vf half[MAX_POINTS][MAX_OUTPUTS], line[MAX_POINTS];
        const float *point = from.data + c;
        for (int i = 0; i < height->points; i++) {
            EACH_ROW (j, width->points) {
                line[j] = vf_load(point);
                point += from.stride;
            }
            EACH_ROW (j, width->outputs)
                half[i][j] = weigh(width->a[j], line);
        }
        vf bias =
            e.bias ? vf_load_upto_as(dtype, float_at(dtype, e.bias, c), channels - c) : vf_zero();
        for (int j = 0; j < width->outputs; j++) {
            EACH_ROW (i, height->points)
                line[i] = half[i][j];
            EACH_ROW (i, height->outputs) {
                vf y = vf_add(weigh(height->a[i], line), bias);
                vf_store_upto_as(dtype, float_at(dtype, pixels[i * width->outputs + j], c),
                                 vf_clamp(y, vf_set(e.low), vf_set(e.high)), channels - c);
            }
        }
    }
}

/* A row of points at a time, since all of them may fall into one set of the cache. */
SIMD_INLINE void transform_weights(const scheme *height, const scheme *width, point_list taps,
                                   point_list to, int64_t count) {
    for (int i = 0; i < height->weights; i++, to.data += width->weights * to.stride)
        for (int64_t at = 0; at < count; at += LANES) {
            vf row[MAX_POINTS];
            EACH_ROW (j, width->taps) {
                row[j] = vf_zero();
                EACH_ROW (t, height->taps)
                    row[j] = vf_fma(vf_set(height->g[i][t]),
                                    vf_load(taps.data + (t * width->taps + j) * taps.stride + at),
                                    row[j]);
            }
            EACH_ROW (j, width->weights)
                vf_store(to.data + j * to.stride + at, weigh(width->g[j], row));
        }
}

#define DEFINE_TRANSFORMS(name, height, width)                                                     \
    static void input_##name(ops_dtype dtype, const void *const *pixels, point_list to,            \
                             int64_t channels) {                                                   \
        WITH_FLOAT_TYPE(dtype, transform_input, &(height), &(width), pixels, to, channels);        \
    }                                                                                              \
    static void output_##name(point_list from, void *const *pixels, int64_t channels,              \
                              const bias_and_clamp *fused) {                                       \
        WITH_FLOAT_TYPE(fused->dtype, transform_output, &(height), &(width), from, pixels,         \
                        channels, *fused);                                                         \
    }                                                                                              \
    static void weights_##name(point_list taps, point_list to, int64_t count) {                    \
        transform_weights(&(height), &(width), taps, to, count);                                   \
    }
EACH_TILING(DEFINE_TRANSFORMS)

#define LIST_INPUT(name, ...) input_##name,
#define LIST_OUTPUT(name, ...) output_##name,
#define LIST_WEIGHTS(name, ...) weights_##name,
const winograd_kernels SIMD_NAME(winograd_kernels) = {
    {EACH_TILING(LIST_INPUT)}, {EACH_TILING(LIST_OUTPUT)}, {EACH_TILING(LIST_WEIGHTS)}};
