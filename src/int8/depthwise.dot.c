/* Depthwise sums straight from the bytes of x. A lane holds four channels, and each of four dot
 * products picks one of them by its weights, so nothing is widened or shuffled until the end.
 *
 * Registers: STRIP_ROWS x 4 sums, 4 weights and an input. */
#include "int8/dot.h"
#include "simd/integer.h"

#if defined(SIMD_DOT) && !defined(OPS_SIMD_AVX2_H)

/* From channels QUAD i + v in lane i of vector v, to their order in memory. */
SIMD_INLINE void store_in_order(uint32_t *to, const vu sums[QUAD]) {
    UNROLLED_FOR (half, 2) {
        const vu evens = vu_zip(sums[0], sums[2], half), odds = vu_zip(sums[1], sums[3], half);
        UNROLLED_FOR (quarter, 2)
            vu_store(to + (2 * half + quarter) * LANES, vu_zip(evens, odds, quarter));
    }
}

/* How x is read. Where its channels are not contiguous, those of the padding still are. */
typedef struct reading {
    bool flips;
    int64_t step;
    const uint8_t *padding;
} reading;

static __attribute__((noinline)) vu gather(const uint8_t *pixel, int64_t step, range channels) {
    uint8_t bytes[VECTOR_BYTES] = {0};
    for (int64_t c = 0; c < channels.count; c++)
        bytes[c] = pixel[(channels.first + c) * step];
    return vu_load(bytes);
}

SIMD_INLINE vu load_channels(reading how, const uint8_t *pixel, range channels) {
    const void *from = pixel + channels.first;
    const vu x = how.step != 1 && pixel != how.padding ? gather(pixel, how.step, channels)
                 : channels.count == VECTOR_BYTES
                     ? vu_load(from)
                     : (vu)vf_load_n(from, (int)(channels.count / QUAD));
    return x ^ (how.flips ? TOP_BIT * 0x01010101U : 0);
}

/* The rows of a layer, over `channels` of one panel from `first` on. */
SIMD_INLINE void tile(int64_t rows, reading how, range channels, const strip_run *run,
                      const strip_run *end, const int8_t *w, uint32_t *to, int64_t stride) {
    vu sums[STRIP_ROWS][QUAD];
    UNROLLED_FOR (i, STRIP_ROWS)
        UNROLLED_FOR (v, QUAD)
            sums[i][v] = vu_set(0);
    for (; run < end; run++, w += QUAD * VECTOR_BYTES) {
        vu weights[QUAD];
        UNROLLED_FOR (v, QUAD)
            weights[v] = dot_load(w + v * VECTOR_BYTES);
        UNROLLED_FOR (i, STRIP_ROWS) {
            const vu x = load_channels(how, run->x[i < rows ? i : 0], channels);
            UNROLLED_FOR (v, QUAD)
                sums[i][v] = dot_add(sums[i][v], x, weights[v]);
        }
    }
    UNROLLED_FOR (i, STRIP_ROWS)
        store_in_order(to + i * stride, sums[i]);
}

SIMD_INLINE void multiply_as(int64_t rows, reading how, const strip_run *runs, int64_t count,
                             int8_panels w, strip_sums sums) {
    for (int64_t i = 0; i < sums.rows; i += STRIP_ROWS, runs += count) {
        const int8_t *panel = w.data;
        for (int64_t j = 0; j < sums.cols; j += VECTOR_BYTES, panel += w.stride) {
            uint32_t *to = sums.data + i * sums.stride + j;
            if (sums.cols - j >= VECTOR_BYTES)
                tile(rows, how, (range){j, VECTOR_BYTES}, runs, runs + count, panel, to,
                     sums.stride);
            else
                tile(rows, how, (range){j, (sums.cols - j) & (VECTOR_BYTES - 1)}, runs,
                     runs + count, panel, to, sums.stride);
        }
    }
}

static void multiply(const int8_input *x, const run_table *table, int64_t count, int8_panels w,
                     const strip_sums *sums) {
    const int64_t rows = min64(sums->rows, STRIP_ROWS);
    if (x->step != 1)
        multiply_as(rows, (reading){x->flip, x->step, table->padding}, table->runs, count, w,
                    *sums);
    else if (rows < STRIP_ROWS || x->flip)
        multiply_as(rows, (reading){x->flip, 1}, table->runs, count, w, *sums);
    else
        multiply_as(STRIP_ROWS, (reading){false, 1}, table->runs, count, w, *sums);
}

const depthwise_dot_kernels SIMD_NAME(depthwise_dot_kernels) = {multiply};
#else
const depthwise_dot_kernels SIMD_NAME(depthwise_dot_kernels) = {0};
#endif
