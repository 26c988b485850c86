/* Registers: STRIP_ROWS x 2 sums and 2 weights. The inputs are operands in memory. */
#include "int8/lanes.h"
#include "simd/integer.h"
#include "simd/pairs.h"

enum { VECTORS = 2 };

SIMD_INLINE vu centred(const lanes_row *row, const uint8_t *from) {
    return (vu_load_bytes(from) ^ row->flip) - (uint32_t)row->zero;
}

/* For the channels from `first` on. */
static void stage_bytes(const lanes_row *row, const uint8_t *pixel, int64_t first, float *to) {
    int64_t group = (row->channels.first + first) / row->outputs;
    int64_t filter = (row->channels.first + first) % row->outputs;
    for (int64_t j = first; j < row->channels.count; j++) {
        for (int64_t i = 0; i < row->inputs; i++)
            set_factor(to + i / inputs_per_term(row->inputs) * row->stride + j, row->inputs, i,
                       (pixel[(group * row->inputs + i) * row->step] ^ row->flip) - row->zero);
        if (++filter == row->outputs)
            filter = 0, group++;
    }
}

/* Pair i of each group goes to all the group's lanes. */
SIMD_INLINE void stage_groups(const lanes_row *row, const uint8_t *from, int64_t count, float *to) {
    vu leaders = vu_set(0);
    UNROLLED_FOR (lane, LANES)
        leaders[lane] = (uint32_t)(lane & -row->inputs);
    for (int64_t j = 0; j < count; j += LANES) {
        const vu x = centred(row, from + j);
        const vu pairs = (x & UINT16_MAX) | (vu)vf_swap_neighbours((vf)x) << 16;
        for (uint32_t i = 0; i < row->inputs / 2; i++) {
            int32_t index[LANES];
            vu_store(index, leaders + 2 * i);
            vf_store(to + i * row->stride + j, vf_permute((vf)pairs, vi_load(index)));
        }
    }
}

static void stage(const lanes_row *given, float *to) {
    const lanes_row row = *given;
    int64_t pixel_floats = row.inputs / inputs_per_term(row.inputs) * row.stride, in_vectors = 0;
    if (stages_vectors(row.step, row.inputs, row.outputs, LANES))
        in_vectors = row.channels.count / LANES * LANES;
    for (int64_t p = 0; p < row.pixels; p++, to += pixel_floats) {
        if (row.at[p] == NO_PIXEL || row.channels.count % (VECTORS * LANES))
            for (int64_t j = 0; j < pixel_floats; j += VECTOR_BYTES)
                UNROLLED_FOR (v, BYTE_VECTORS)
                    vf_store(to + j + v * LANES, vf_zero());
        if (row.at[p] == NO_PIXEL)
            continue;
        const uint8_t *pixel = row.x + row.at[p];
        if (row.inputs > 1 && in_vectors > 0)
            stage_groups(&row, pixel + row.channels.first, in_vectors, to);
        else
#pragma GCC unroll 4
            for (int64_t j = 0; j < in_vectors; j += LANES)
                vf_store(to + j, vf_from_vu(centred(&row, pixel + row.channels.first + j)));
        if (in_vectors < row.channels.count)
            stage_bytes(given, pixel, in_vectors, to);
    }
}

SIMD_INLINE vf add_term(bool in_pairs, vf sum, vf x, vf w) {
    return in_pairs ? (vf)add_pair_products((vu)sum, (vu)x, (vu)w) : vf_fma(x, w, sum);
}

SIMD_INLINE void multiply_as(bool in_pairs, lanes_strip s, const strip_sums *out) {
    for (int64_t j = 0; j < out->cols; j += VECTORS * LANES) {
        const float *w = s.w + j / VECTOR_BYTES * VECTOR_BYTES * s.terms + j % VECTOR_BYTES;
        const float *x[STRIP_ROWS];
        vf sums[STRIP_ROWS][VECTORS];
        UNROLLED_FOR (i, STRIP_ROWS) {
            x[i] = s.x + s.at[i] + j;
            UNROLLED_FOR (v, VECTORS)
                sums[i][v] = vf_zero();
        }
        for (int64_t t = 0; t < s.terms; t++, w += VECTOR_BYTES)
            UNROLLED_FOR (i, STRIP_ROWS)
                UNROLLED_FOR (v, VECTORS)
                    sums[i][v] =
                        add_term(in_pairs, sums[i][v], vf_load(x[i] + s.offset[t] + v * LANES),
                                 vf_load(w + v * LANES));
        uint32_t *to = out->data + j;
        int64_t stride = out->stride;
        UNROLLED_FOR (i, STRIP_ROWS)
            UNROLLED_FOR (v, VECTORS)
                vu_store(to + i * stride + v * LANES,
                         in_pairs ? (vu)sums[i][v] : vu_from_whole(sums[i][v]));
    }
}

static void multiply(const lanes_strip *strip, const strip_sums *out) {
    strip->in_pairs ? multiply_as(true, *strip, out) : multiply_as(false, *strip, out);
}

const lanes_kernels SIMD_NAME(lanes_kernels) = {stage, multiply};
