/* Weights are read once, in memory order and several streams. A vector of them is taken apart into
 * its even and its odd bytes, as 16-bit numbers, which needs no shuffle. */
#include "int8/plain.h"
#include "simd/integer.h"

enum {
    STRETCH = 4096, /* terms of x that are widened at once */
    COLUMNS_AT_ONCE = 4,
    ROWS_AT_ONCE = 8,
    AHEAD_BYTES = 512
};

SIMD_INLINE int16_t centred(view x, int32_t zero, int64_t p) {
    const uint8_t byte = ((const uint8_t *)x.data)[p * x.col];
    return (int16_t)((x.dtype == OPS_S8 ? (int8_t)byte : byte) - zero);
}

/* Up to `count` bytes, and zeros. */
SIMD_INLINE vu load_weights(const uint8_t *from, int64_t count, vu flips) {
    vu part = flips;
    if (count >= VECTOR_BYTES)
        return vu_load(from) ^ flips;
    memcpy(&part, from, (size_t)count);
    return part ^ flips;
}

SIMD_INLINE vu even_bytes(vu w) {
    typedef uint16_t vunsigned __attribute__((vector_size(sizeof(vu))));
    return (vu)((vshorts)((vunsigned)w << 8) >> 8);
}

SIMD_INLINE vu odd_bytes(vu w) {
    return (vu)((vshorts)w >> 8);
}

/* For each vector of weights, x has a vector of the even terms and then one of the odd. */
SIMD_INLINE void add_to_columns(const int16_t *x, const uint8_t *const *w, int64_t p, int64_t count,
                                vu flips, vu sums[COLUMNS_AT_ONCE]) {
    const vu even = vu_load(x + p), odd = vu_load(x + p + VECTOR_BYTES / 2);
    UNROLLED_FOR (j, COLUMNS_AT_ONCE) {
        prefetch_floats((const void *)(w[j] + p), AHEAD_BYTES, 1);
        vu weights = load_weights(w[j] + p, count, flips);
        sums[j] = add_pair_products(add_pair_products(sums[j], even, even_bytes(weights)), odd,
                                    odd_bytes(weights));
    }
}

static void add_stretch_of_columns(const int16_t *x, const uint8_t *w, int64_t step, int64_t depth,
                                   int64_t cols, vu flips, uint32_t *totals) {
    for (int64_t first = 0; first < cols; first += COLUMNS_AT_ONCE) {
        const uint8_t *columns[COLUMNS_AT_ONCE];
        vu sums[COLUMNS_AT_ONCE];
        UNROLLED_FOR (j, COLUMNS_AT_ONCE)
            columns[j] = w + min64(first + j, cols - 1) * step, sums[j] = vu_set(0);
        int64_t p = 0;
        for (; p <= depth - VECTOR_BYTES; p += VECTOR_BYTES)
            add_to_columns(x, columns, p, VECTOR_BYTES, flips, sums);
        if (p < depth)
            add_to_columns(x, columns, p, depth - p, flips, sums);
        UNROLLED_FOR (j, COLUMNS_AT_ONCE)
            UNROLLED_FOR (lane, LANES)
                totals[first + j] += sums[j][lane];
    }
}

static void along_columns(view x, int32_t zero, const int8_weights *w, range cols, uint32_t *sums) {
    int16_t terms[STRETCH];
    for (int64_t first = 0; first < w->channels; first += STRETCH) {
        const int64_t depth = min64(w->channels - first, STRETCH);
        for (int64_t p = 0; p < depth; p += VECTOR_BYTES)
            for (int64_t i = 0; i < VECTOR_BYTES; i++)
                terms[p + i % 2 * (VECTOR_BYTES / 2) + i / 2] =
                    (int16_t)(p + i < depth ? centred(x, zero, first + p + i) : 0);
        add_stretch_of_columns(terms, w->data + cols.first * w->filter_step + first, w->filter_step,
                               depth, cols.count, vu_set(w->flip * 0x01010101U), sums);
    }
}

/* Adds pairs of rows to a group of columns. Lane i of vector v is column BYTE_VECTORS * i + v. */
SIMD_INLINE void add_to_group(const vu *x, const uint8_t *const *w, int64_t j, int64_t count,
                              vu flips, uint32_t *group) {
    const uint32_t low = UINT16_MAX;
    vu sums[BYTE_VECTORS];
    memcpy(sums, group, sizeof sums);
    UNROLLED_FOR (pair, ROWS_AT_ONCE / 2) {
        vu upper = load_weights(w[2 * pair] + j, count, flips),
           lower = load_weights(w[2 * pair + 1] + j, count, flips);
        const vu halves[] = {(upper & low) | lower << 16, upper >> 16 | (lower & ~low)};
        UNROLLED_FOR (v, BYTE_VECTORS)
            sums[v] = add_pair_products(
                sums[v], x[pair], v % 2 ? odd_bytes(halves[v / 2]) : even_bytes(halves[v / 2]));
    }
    UNROLLED_FOR (v, BYTE_VECTORS)
        vu_store(group + v * LANES, sums[v]);
}

static void along_rows(view x, int32_t zero, const int8_weights *w, range cols, uint32_t *sums) {
    const vu flips = vu_set(w->flip * 0x01010101U);
    const int64_t depth = w->channels, step = w->channel_step;
    for (int64_t first = 0; first < depth; first += ROWS_AT_ONCE) {
        const uint8_t *rows[ROWS_AT_ONCE];
        int16_t terms[ROWS_AT_ONCE];
        vu pairs[ROWS_AT_ONCE / 2];
        UNROLLED_FOR (i, ROWS_AT_ONCE) {
            rows[i] = w->data + min64(first + i, depth - 1) * step + cols.first;
            terms[i] = (int16_t)(first + i < depth ? centred(x, zero, first + i) : 0);
        }
        UNROLLED_FOR (pair, ROWS_AT_ONCE / 2)
            pairs[pair] = vu_set((uint16_t)terms[2 * pair] | (uint32_t)terms[2 * pair + 1] << 16);
        int64_t j = 0;
        for (; j <= cols.count - VECTOR_BYTES; j += VECTOR_BYTES) {
            UNROLLED_FOR (i, ROWS_AT_ONCE)
                prefetch_floats((const void *)(rows[i] + j), ROWS_AT_ONCE * step, 1);
            add_to_group(pairs, rows, j, VECTOR_BYTES, flips, sums + j);
        }
        if (j < cols.count)
            add_to_group(pairs, rows, j, cols.count - j, flips, sums + j);
    }
    for (int64_t j = 0; j < cols.count; j += VECTOR_BYTES) {
        uint32_t group[BYTE_VECTORS][LANES];
        memcpy(group, sums + j, sizeof group);
        for (int i = 0; i < VECTOR_BYTES; i++)
            sums[j + i] = group[i % BYTE_VECTORS][i / BYTE_VECTORS];
    }
}

static void multiply(view x, int32_t zero, const int8_weights *w, range cols, uint32_t *sums) {
    memset(sums, 0, (size_t)round_up(cols.count, VECTOR_BYTES) * sizeof *sums);
    (w->channel_step == 1 ? along_columns : along_rows)(x, zero, w, cols, sums);
}

const plain_kernels SIMD_NAME(plain_kernels) = {multiply};
