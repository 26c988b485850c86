/* The kernels for split weights, where the instruction set has a quicker product that saturates. */
#define DOT_MAY_SATURATE
#include "int8/split.h"
#include "simd/integer.h"

#ifdef DOT_SATURATES
#include "int8/strip_kernels.h"

SIMD_INLINE void add_by_element(int64_t rows, excess_span span, const uint8_t *strip,
                                strip_sums s) {
    for (int64_t j = 0; j < s.cols; j += WIDTH_OF_PANEL, span.first++)
        for (int64_t at = span.first[0], end = span.first[1]; at < end; at++) {
            const excess e = span.all[at];
            for (int64_t i = 0; i < rows; i++)
                s.data[i * s.stride + j + e.column] +=
                    (uint32_t)(strip[i * STRIP_ROW_BYTES + 2 * e.pair] * e.weight);
        }
}

/* Pairs that are transposed at a time. */
enum { PAIRS = 16 };

/* The first terms of the pairs of two rows, side by side. */
SIMD_INLINE __m256i first_terms(const uint8_t *row) {
    __m256i upper = _mm256_loadu_si256((const void *)row);
    __m256i lower = _mm256_loadu_si256((const void *)(row + STRIP_ROW_BYTES));
    return (upper & _mm256_set1_epi16(UINT8_MAX)) | _mm256_slli_epi16(lower, 8);
}

/* Byte i of to[p] becomes the first term of row i's pair p. */
static void transpose_strip(const uint8_t *strip, int64_t depth, uint64_t *to) {
    for (int64_t p = 0; p < depth; p += 2 * PAIRS, to += PAIRS) {
        __m256i rows[STRIP_ROWS / 2];
        UNROLLED_FOR (i, STRIP_ROWS / 2)
            rows[i] = first_terms(strip + 2 * i * STRIP_ROW_BYTES + p);
        const __m256i four[] = {_mm256_unpacklo_epi16(rows[0], rows[1]),
                                _mm256_unpackhi_epi16(rows[0], rows[1])};
        const __m256i two[] = {_mm256_unpacklo_epi16(rows[2], rows[2]),
                               _mm256_unpackhi_epi16(rows[2], rows[2])};
        UNROLLED_FOR (i, 2) { /* each half of a register is unpacked by itself */
            __m256i low = _mm256_unpacklo_epi32(four[i], two[i]),
                    high = _mm256_unpackhi_epi32(four[i], two[i]);
            _mm256_storeu_si256((void *)(to + 4 * i), _mm256_permute2x128_si256(low, high, 0x20));
            _mm256_storeu_si256((void *)(to + 4 * i + 8),
                                _mm256_permute2x128_si256(low, high, 0x31));
        }
    }
}

/* Excesses that are loaded together. Where loads may not pass stores of unknown address, as in
 * many virtual machines, each batch waits for the one before. */
enum { BATCH = 4 };

/* Each lane is a row. Its high half is zero, so of an excess only the weight counts. A column's sum
 * grows in a register, and is stored each time. */
SIMD_INLINE vu add_batch(int count, const excess *e, const uint64_t *x, vu sum, vu *columns) {
    vu sums[BATCH], *to[BATCH];
    UNROLLED_FOR (i, BATCH)
        if (i < count) {
            vu word = vu_set_from(e + i), rows = vu_load_bytes((const uint8_t *)&x[e[i].pair]);
            sum = (sum & (vu)((vbits)word >> 31)) + (vu)X86(madd_epi16)((vi)rows, (vi)word);
            sums[i] = sum, to[i] = columns + e[i].column;
        }
    UNROLLED_FOR (i, BATCH)
        if (i < count)
            *to[i] = sums[i];
    return sum;
}

SIMD_INLINE void sum_columns(const excess *e, const excess *end, const uint64_t *x,
                             vu columns[WIDTH_OF_PANEL]) {
    vu sum = vu_set(0);
    UNROLLED_FOR (column, WIDTH_OF_PANEL)
        columns[column] = sum;
    for (; end - e >= BATCH; e += BATCH)
        sum = add_batch(BATCH, e, x, sum, columns);
    for (; e < end; e++)
        sum = add_batch(1, e, x, sum, columns);
}

static void add_by_column(excess_span span, const uint8_t *strip, int64_t depth, strip_sums s) {
    uint64_t x[STRETCH_BYTES / 2 + 1]; /* the widest vectors load past the last one */
    transpose_strip(strip, depth, x);
    for (int64_t j = 0; j < s.cols; j += WIDTH_OF_PANEL, span.first++) {
        vu columns[WIDTH_OF_PANEL];
        sum_columns(span.all + span.first[0], span.all + span.first[1], x, columns);
        for (int64_t first = 0; first < WIDTH_OF_PANEL && j + first < s.cols; first += LANES) {
            vf rows[LANES];
            UNROLLED_FOR (i, LANES)
                rows[i] = (vf)columns[first + i];
            vf_transpose(rows);
            UNROLLED_FOR (i, STRIP_ROWS) {
                uint32_t *to = s.data + i * s.stride + j + first;
                vu_store(to, vu_load(to) + (vu)rows[i]);
            }
        }
    }
}

/* The counts are rough cycles. */
static void add_excesses(excess_span span, const void *strip, int64_t depth,
                         const strip_sums *sums) {
    int64_t count = span.first[ceil_div(sums->cols, WIDTH_OF_PANEL)] - span.first[0];
    strip_sums layer = *sums;
    layer.rows = min64(sums->rows, STRIP_ROWS);
    const uint8_t *x = strip;
    for (int64_t i = 0; count && i < sums->rows; i += STRIP_ROWS, x += layer_bytes(depth)) {
        layer.data = sums->data + i * sums->stride;
        if (layer.rows == 1)
            add_by_element(1, span, x, layer);
        else if (count * 2 * layer.rows < depth / 4 + 2 * layer.cols)
            add_by_element(layer.rows, span, x, layer);
        else
            add_by_column(span, x, depth, layer);
    }
}

const split_kernels SIMD_NAME(split_kernels) = {STRIP_KERNELS, add_excesses};
#else
const split_kernels SIMD_NAME(split_kernels) = {0};
#endif
