#include "conv/backward/transforms.h"
#include "conv/winograd_weigh.h"

/* Row `point` of A', and row `tap` of G', times `in`. */
SIMD_INLINE vf spread(const scheme *s, int point, const vf *in) {
    float factors[MAX_POINTS] = {0};
    UNROLLED_FOR (i, MAX_OUTPUTS)
        factors[i] = s->a[i][point];
    return weigh(factors, in);
}

SIMD_INLINE vf collect(const scheme *s, int tap, const vf *in) {
    float factors[MAX_POINTS] = {0};
    UNROLLED_FOR (i, MAX_WEIGHTS)
        factors[i] = s->g[i][tap];
    return weigh(factors, in);
}

SIMD_INLINE void transform_outputs(const scheme *height, const scheme *width,
                                   const float *const *pixels, point_list to, int64_t channels) {
    for (int64_t c = 0; c < channels; c += LANES) {
        vf half[MAX_POINTS][MAX_OUTPUTS], line[MAX_POINTS];
        for (int j = 0; j < width->outputs; j++) {
            EACH_ROW (i, height->outputs)
                line[i] = vf_load_upto(pixels[i * width->outputs + j] + c, channels - c);
            EACH_ROW (i, height->points)
                half[i][j] = spread(height, i, line);
        }
        float *point = to.data + c;
        for (int i = 0; i < height->points; i++) {
            EACH_ROW (j, width->outputs)
                line[j] = half[i][j];
            EACH_ROW (j, width->points) {
                vf_store(point, spread(width, j, line));
                point += to.stride;
            }
        }
    }
}

SIMD_INLINE void transform_taps(const scheme *height, const scheme *width, point_list sums,
                                int64_t count) {
    for (float *first = sums.data; first < sums.data + count; first += LANES) {
        vf half[MAX_WEIGHTS][MAX_SCHEME_TAPS], line[MAX_POINTS];
        for (int i = 0; i < height->weights; i++) {
            EACH_ROW (j, width->weights)
                line[j] = vf_load(first + (i * width->weights + j) * sums.stride);
            EACH_ROW (j, width->taps)
                half[i][j] = collect(width, j, line);
        }
        for (int j = 0; j < width->taps; j++) {
            EACH_ROW (i, height->weights)
                line[i] = half[i][j];
            EACH_ROW (i, height->taps)
                vf_store(first + (i * width->taps + j) * sums.stride, collect(height, i, line));
        }
    }
}

#define DEFINE_TRANSFORMS(name, height, width)                                                     \
    static void outputs_##name(const float *const *pixels, point_list to, int64_t channels) {      \
        transform_outputs(&(height), &(width), pixels, to, channels);                              \
    }                                                                                              \
    static void taps_##name(point_list sums, int64_t count) {                                      \
        transform_taps(&(height), &(width), sums, count);                                          \
    }
EACH_TILING(DEFINE_TRANSFORMS)

#define LIST_OUTPUTS(name, ...) outputs_##name,
#define LIST_TAPS(name, ...) taps_##name,
const gradient_transforms SIMD_NAME(gradient_transforms) = {{EACH_TILING(LIST_OUTPUTS)},
                                                            {EACH_TILING(LIST_TAPS)}};
