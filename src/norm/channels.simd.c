/* The norms' arithmetic with vectors across the channels. Each block of a few pixels gets two
 * passes in registers and is then merged into the running moments, so the variance does not cancel.
 */
#include "norm/finish.h"

enum { BLOCK_PIXELS = 8 }; /* half of the fewest registers */

/* Merges a block of `pixels` into the moments of the `before` pixels that precede it. */
SIMD_INLINE void measure_block(ops_dtype dtype, const void *x, int64_t stride, int pixels,
                               int64_t before, int64_t channels, channel_moments to) {
    float share = (float)pixels / (float)(before + pixels);
    for (int64_t c = 0; c < channels; c += LANES) {
        vf pivot = vf_load(to.pivot + c), value[BLOCK_PIXELS], sum[2] = {vf_zero(), vf_zero()};
        UNROLLED_FOR (i, BLOCK_PIXELS)
            if (i < pixels) {
                value[i] = vf_sub(load_run(dtype, x, 1, i * stride + c, channels - c), pivot);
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
        prefetch_as(dtype, float_at(dtype, x, c * BLOCK_PIXELS),
                    max64(AHEAD_BYTES, stride * BLOCK_PIXELS * float_bytes(dtype)),
                    BLOCK_PIXELS * LANES);
    }
}

static void measure_channels(const norm_run *r, const pixel_rows *pixels, channel_moments to) {
    const ops_dtype dtype = r->dtype;
    const void *x = float_at(dtype, r->data[NORM_X], pixels->offset[NORM_X]);
    int64_t stride = pixels->stride[NORM_X], channels = pixels->length, done = 0;
    for (int64_t c = 0; c < channels; c += LANES) {
        vf_store(to.pivot + c, load_run(dtype, x, 1, c, channels - c));
        vf_store(to.mean + c, vf_zero());
        vf_store(to.squares + c, vf_zero());
    }
    for (; done <= pixels->rows - BLOCK_PIXELS; done += BLOCK_PIXELS)
        WITH_FLOAT_TYPE(dtype, measure_block, float_at(dtype, x, done * stride), stride,
                        BLOCK_PIXELS, done, channels, to);
    for (; done < pixels->rows; done++)
        measure_block(dtype, float_at(dtype, x, done * stride), stride, 1, done, channels, to);
}

SIMD_INLINE vf load_channels(view from, int64_t first, int64_t count, float absent) {
    return from.data ? load_run(from.dtype, from.data, from.col, first, count) : vf_set(absent);
}

static void fill_table(const norm_run *r, view mean, view variance, channel_table to) {
    const view scale = vector_of(r, NORM_SCALE), shift = vector_of(r, NORM_SHIFT);
    for (int64_t c = 0, left = r->problem->view.channels; left > 0; c += LANES, left -= LANES) {
        vf deviation =
            vf_sqrt(vf_add(load_channels(variance, c, left, 0), vf_set(r->problem->epsilon)));
        vf_store(to.mean + c, load_channels(mean, c, left, 0));
        vf_store(to.gain + c, vf_div(load_channels(scale, c, left, 1), deviation));
        vf_store(to.shift + c, load_channels(shift, c, left, 0));
    }
}

SIMD_INLINE vf look_up(const channel_table *table, vf x, int64_t i) {
    return vf_fma(vf_sub(x, vf_load(table->mean + i)), vf_load(table->gain + i),
                  vf_load(table->shift + i));
}

/* The columns of a row from `first` on. `at` has the offset of the row in each tensor. */
SIMD_INLINE void normalize_chunk(ops_dtype dtype, const norm_run *r, const int64_t *at,
                                 const channel_table *table, int64_t first, int64_t length,
                                 float *buffer) {
    const void *x = float_at(dtype, r->data[NORM_X], at[NORM_X] + first),
               *residual = r->data[NORM_RESIDUAL];
    finish f = finish_of(r, residual ? float_at(dtype, residual, at[NORM_RESIDUAL] + first) : NULL,
                         float_at(dtype, r->data[NORM_Y], at[NORM_Y] + first), length, buffer);
    int64_t i = 0;
    for (vf value[CHAINS]; i <= length - STEP; i += STEP) {
        load_step_as(dtype, IN_ORDER, x, i, value);
        prefetch_as(dtype, float_at(dtype, x, i), AHEAD_BYTES, STEP);
        UNROLLED_FOR (c, CHAINS)
            value[c] = look_up(table, value[c], first + i + c * LANES);
        finish_step(&f, IN_ORDER, i, value);
    }
    for (; i < length; i += LANES)
        finish_vector(&f, i, length - i,
                      look_up(table, load_run(dtype, x, 1, i, length - i), first + i));
    finish_row(r, &f, length);
}

static void normalize_channels(const norm_run *r, const pixel_rows *pixels, channel_table table) {
    float buffer[CHUNK];
    for (int64_t row = 0; row < pixels->rows; row++) {
        int64_t at[NORM_Y + 1];
        UNROLLED_FOR (t, NORM_Y + 1)
            at[t] = pixels->offset[t] + row * pixels->stride[t];
        for (int64_t first = 0; first < pixels->length; first += CHUNK)
            WITH_FLOAT_TYPE(r->dtype, normalize_chunk, r, at, &table, first,
                            min64(pixels->length - first, CHUNK), buffer);
    }
    if (r->stream)
        stream_fence();
}

const channel_kernels SIMD_NAME(channel_kernels) = {measure_channels, fill_table,
                                                    normalize_channels};
