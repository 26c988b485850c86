/* The norms' arithmetic with vectors across the channels. Each block of a few pixels gets two
 * passes in registers and is then merged into the running moments, so the variance does not cancel.
 */
#include "norm/finish.h"

enum { BLOCK_PIXELS = 8 }; /* half of the fewest registers */

/* Merges a block of `pixels` into the moments of the `before` pixels that precede it. */
SIMD_INLINE void measure_block(const float *x, int64_t stride, int pixels, int64_t before,
                               int64_t channels, channel_moments to) {
    float share = (float)pixels / (float)(before + pixels);
    for (int64_t c = 0; c < channels; c += LANES) {
        vf pivot = vf_load(to.pivot + c), value[BLOCK_PIXELS], sum[2] = {vf_zero(), vf_zero()};
        UNROLLED_FOR (i, BLOCK_PIXELS)
            if (i < pixels) {
                value[i] = vf_sub(vf_load_upto(x + i * stride + c, channels - c), pivot);
                sum[i % 2] = i < 2 ? value[i] : vf_add(sum[i % 2], value[i]);
            }
        vf mean = vf_mul(vf_add(sum[0], sum[1]), vf_set(1.0F / (float)pixels));
        vf old = vf_load(to.mean + c), gap = vf_sub(mean, old);
        vf squares[2] = {vf_zero(), vf_mul(vf_mul(gap, vf_set(share * (float)before)), gap)};
        UNROLLED_FOR (i, BLOCK_PIXELS)
            if (i < pixels)
                squares[i % 2] =
                    vf_fma(vf_sub(value[i], mean), vf_sub(value[i], mean), squares[i % 2]);
        /* The pivot follows the mean, which keeps only what the pivot's rounding loses. */
        vf shift = vf_fma(gap, vf_set(share), old), moved = vf_add(pivot, shift);
        vf_store(to.pivot + c, moved);
        vf_store(to.mean + c, vf_sub(shift, vf_sub(moved, pivot)));
        vf_store(to.squares + c, vf_add(vf_load(to.squares + c), vf_add(squares[0], squares[1])));
        prefetch_floats(x + c * BLOCK_PIXELS,
                        max64(AHEAD_BYTES, stride * BLOCK_PIXELS * (int64_t)sizeof(float)),
                        BLOCK_PIXELS * LANES);
    }
}

static void measure_channels(const norm_run *r, const pixel_rows *pixels, channel_moments to) {
    const float *x = r->data[NORM_X] + pixels->offset[NORM_X];
    int64_t stride = pixels->stride[NORM_X], channels = pixels->length, done = 0;
    for (int64_t c = 0; c < channels; c += LANES) {
        vf_store(to.pivot + c, vf_load_upto(x + c, channels - c));
        vf_store(to.mean + c, vf_zero());
        vf_store(to.squares + c, vf_zero());
    }
    for (; done <= pixels->rows - BLOCK_PIXELS; done += BLOCK_PIXELS)
        measure_block(x + done * stride, stride, BLOCK_PIXELS, done, channels, to);
    for (; done < pixels->rows; done++)
        measure_block(x + done * stride, stride, 1, done, channels, to);
}

static void fill_table(const norm_run *r, const float *const statistics[2], const int64_t step[2],
                       channel_table to) {
    const norm_problem *p = r->problem;
    const float *scale = r->data[NORM_SCALE], *shift = r->data[NORM_SHIFT];
    int64_t scale_step = p->vector_stride[NORM_SCALE], shift_step = p->vector_stride[NORM_SHIFT];
    for (int64_t c = 0, left = p->view.channels; left > 0; c += LANES, left -= LANES) {
        vf variance = vf_gather_upto(statistics[1] + c * step[1], step[1], left);
        vf gain = scale ? vf_gather_upto(scale + c * scale_step, scale_step, left) : vf_set(1);
        vf_store(to.mean + c, vf_gather_upto(statistics[0] + c * step[0], step[0], left));
        vf_store(to.gain + c, vf_div(gain, vf_sqrt(vf_add(variance, vf_set(p->epsilon)))));
        vf_store(to.shift + c,
                 shift ? vf_gather_upto(shift + c * shift_step, shift_step, left) : vf_zero());
    }
}

SIMD_INLINE vf look_up(const channel_table *table, const finish *f, const float *x, int64_t i,
                       int64_t count) {
    vf centred = vf_sub(vf_load_upto(x + i, count), vf_load(table->mean + i));
    return apply_finish(f, vf_fma(centred, vf_load(table->gain + i), vf_load(table->shift + i)), i,
                        1, count);
}

static void normalize_channels(const norm_run *r, const pixel_rows *pixels, channel_table table) {
    const int64_t *offset = pixels->offset, *stride = pixels->stride, length = pixels->length;
    for (int64_t row = 0; row < pixels->rows; row++) {
        const float *x = r->data[NORM_X] + offset[NORM_X] + row * stride[NORM_X],
                    *residual = r->data[NORM_RESIDUAL];
        float *y = r->data[NORM_Y] + offset[NORM_Y] + row * stride[NORM_Y];
        finish f = finish_of(
            r, residual ? residual + offset[NORM_RESIDUAL] + row * stride[NORM_RESIDUAL] : NULL, y,
            length);
        int64_t i = 0;
        for (; i <= length - STEP; i += STEP) {
            vf value[CHAINS];
            UNROLLED_FOR (c, CHAINS)
                value[c] = look_up(&table, &f, x, i + c * LANES, LANES);
            UNROLLED_FOR (c, CHAINS)
                vf_store_or_stream(y + i + c * LANES, value[c], f.stream);
        }
        for (; i < length; i += LANES)
            vf_store_upto(y + i, look_up(&table, &f, x, i, length - i), length - i);
        activate(r, y, length);
    }
    if (r->stream)
        stream_fence();
}

const channel_kernels SIMD_NAME(channel_kernels) = {measure_channels, fill_table,
                                                    normalize_channels};
