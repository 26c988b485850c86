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

#define DEFINE_TRANSFORMS(name, height, width)                                                     \
    static void input_##name(ops_dtype dtype, const void *const *pixels, point_list to,            \
                             int64_t channels) {                                                   \
        WITH_FLOAT_TYPE(dtype, transform_input, &(height), &(width), pixels, to, channels);        \
    }                                                                                              \
    static void output_##name(point_list from, void *const *pixels, int64_t channels,              \
                              const bias_and_clamp *fused) {                                       \
        WITH_FLOAT_TYPE(fused->dtype, transform_output, &(height), &(width), from, pixels,         \
                        channels, *fused);                                                         \
    }
EACH_TILING(DEFINE_TRANSFORMS)

static void combine(float *to, point_list from, const float *factors, int terms, int64_t count) {
    for (int64_t i = 0; i < count; i += LANES) {
        vf sum = vf_zero();
        for (int t = 0; t < terms; t++)
            sum = vf_fma(vf_set(factors[t]), vf_load(from.data + t * from.stride + i), sum);
        vf_store(to + i, sum);
    }
}

#define LIST_INPUT(name, ...) input_##name,
#define LIST_OUTPUT(name, ...) output_##name,
const winograd_kernels SIMD_NAME(winograd_kernels) = {
    {EACH_TILING(LIST_INPUT)}, {EACH_TILING(LIST_OUTPUT)}, combine};
