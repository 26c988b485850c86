/* Plain weights into strips. Integers are vectorized if their columns or their rows are contiguous
 * and start on a byte: the first by transposing words, the second by shifting rows into them. */
#include "weight_only/words.h"

#include <string.h>

enum {
    BUFFERED_ROWS = 64, /* of floats, or zero points, on the stack */
    AHEAD_BYTES = 512   /* along a column */
};

static narrow_view moved(narrow_view v, int64_t i, int64_t j) {
    v.start += i * v.row + j * v.col;
    return v;
}

SIMD_INLINE const uint8_t *byte_at(narrow_view v, int bits, int64_t offset) {
    return (const uint8_t *)v.data + ((v.start + offset) >> (bits == 4));
}

/* The top bit of each field, for a signed type. */
static uint32_t flips_of(ops_dtype dtype) {
    return bias_of(dtype) * (is_4_bits(dtype) ? 0x11111111 : 0x01010101);
}

static void from_columns(char *to, narrow_view from, int bits, int64_t depth, int64_t cols,
                         uint32_t flips) {
    const uint8_t *first = byte_at(from, bits, 0);
    int64_t bytes = ceil_div(depth * bits, 8), stride = cols > 1 ? from.col * bits / 8 : 0, at = 0;
    vf block[LANES];
    for (; cols == LANES && at + (int64_t)sizeof(vf) <= bytes; at += sizeof(vf)) {
        UNROLLED_FOR (j, LANES) {
            const float *column = (const void *)(first + j * stride + at);
            prefetch_floats(column, AHEAD_BYTES, 1);
            block[j] = vf_load(column);
        }
        vf_transpose(block);
        UNROLLED_FOR (i, LANES)
            vf_store((float *)(to + at * LANES) + i * LANES, (vf)((vwords)block[i] ^ flips));
    }
    for (; at < bytes; at += sizeof(vf)) {
        int64_t count = min64(bytes - at, sizeof(vf));
        vf edge[LANES] = {0};
        for (int64_t j = 0; j < cols; j++)
            memcpy(&edge[j], first + j * stride + at, (size_t)count);
        vf_transpose(edge);
        for (int64_t i = 0; i * 4 < count; i++)
            vf_store((float *)(to + at * LANES) + i * LANES, (vf)((vwords)edge[i] ^ flips));
    }
}

/* One contiguous element in each lane. */
SIMD_INLINE vwords spread(const uint8_t *from, int bits) {
    vwords lanes, shifts;
    uint32_t words[MAX_LANES / 4] = {0};
    memcpy(words, from, LANES * bits / 8);
    UNROLLED_FOR (j, LANES)
        lanes[j] = bits == 8 ? from[j] : words[j / 8], shifts[j] = j % 8 * 4;
    return bits == 8 ? lanes : lanes >> shifts & 15;
}

/* Whole strips. It goes along a word's rows, and meanwhile prefetches those of the next block. */
SIMD_INLINE void from_rows(int bits, const strips *to, narrow_view from, int64_t depth,
                           int64_t cols) {
    const int per_word = WORD_BITS / bits;
    const uint32_t flips = flips_of(from.dtype);
    const int64_t row = from.row * bits / 8, stride = to->stride;
    for (int64_t p = 0; p < depth; p += per_word) {
        char *place = to->values + p / per_word * sizeof(vf);
        for (int64_t j = 0; j < cols; j += LANES, place += stride) {
            const uint8_t *first = byte_at(from, bits, p * from.row + j);
            vwords words = {0};
            UNROLLED_FOR (i, WORD_DEPTH)
                if (i < per_word && p + i < depth)
                    words |= spread(first + i * row, bits) << i * bits;
            prefetch_floats((const void *)first, (depth + j / LANES % per_word) * row, 1);
            vf_store((float *)place, (vf)(words ^ flips));
        }
    }
}

/* Stages as many whole strips as it can by their rows, and returns their columns. */
static int64_t stage_by_rows(const strips *to, narrow_view from, int64_t depth, int64_t cols) {
    bool half_bytes = is_4_bits(from.dtype);
    if (is_float(from.dtype) || from.col != 1 || (half_bytes && (from.start | from.row) & 1))
        return 0;
    cols &= -LANES;
    if (half_bytes)
        from_rows(4, to, from, depth, cols);
    else
        from_rows(8, to, from, depth, cols);
    return cols;
}

static void from_anywhere(char *to, narrow_view from, int bits, int64_t depth, int64_t cols,
                          uint32_t flips) {
    const int per_word = WORD_BITS / bits;
    for (int64_t p = 0; p < depth; p += per_word, to += sizeof(vf)) {
        uint32_t words[LANES] = {0};
        for (int64_t j = 0; j < cols; j++)
            for (int i = 0; i < per_word && p + i < depth; i++) {
                int64_t offset = (p + i) * from.row + j * from.col;
                uint32_t byte = *byte_at(from, bits, offset);
                words[j] |= (bits == 8 ? byte : byte >> ((from.start + offset) & 1) * 4 & 15)
                            << i * bits;
            }
        vf_store((float *)to, (vf)(load_words(words) ^ flips));
    }
}

/* These fill one strip, from `cols` columns. */
static void stage_integers(char *to, narrow_view from, int64_t depth, int64_t cols) {
    int bits = is_4_bits(from.dtype) ? 4 : 8;
    if (from.row == 1 && !(bits == 4 && (from.start | (cols > 1 ? from.col : 0)) & 1))
        from_columns(to, from, bits, depth, cols, flips_of(from.dtype));
    else if (!stage_by_rows(&(strips){.values = to}, from, depth, cols))
        from_anywhere(to, from, bits, depth, cols, flips_of(from.dtype));
}

static void stage_floats(char *to, ops_dtype dtype, narrow_view from, int64_t rows, int64_t cols) {
    float wide[BUFFERED_ROWS * LANES];
    for (int64_t first = 0; first < rows; first += BUFFERED_ROWS) {
        int64_t count = min64(rows - first, BUFFERED_ROWS);
        view part = view_from((view){(void *)from.data, from.dtype, from.row, from.col},
                              moved(from, first, 0).start);
        float *place = dtype == OPS_F32 ? (float *)to + first * LANES : wide;
        SIMD_NAME(copy_kernels).pack((panels){place, LANES, 0}, part, count, cols);
        for (int64_t i = 0; dtype != OPS_F32 && i < count; i++)
            vf_store_as(dtype, float_at(dtype, to, (first + i) * LANES), vf_load(wide + i * LANES));
    }
}

static void stage_integer_zeros(char *to, narrow_view from, int64_t groups, int64_t cols) {
    int bits = is_4_bits(from.dtype) ? 4 : 8;
    vf words[BUFFERED_ROWS / 4], bias = vf_set((float)bias_of(from.dtype));
    for (int64_t first = 0; first < groups; first += BUFFERED_ROWS) {
        int64_t count = min64(groups - first, BUFFERED_ROWS);
        stage_integers((char *)words, moved(from, first, 0), count, cols);
        for (int64_t i = 0; i < count; i++) {
            vf zero = field_of((vwords)words[i * bits / WORD_BITS], bits, i & (bits == 4 ? 7 : 3));
            vf_store_high_halves(float_at(OPS_BF16, to, (first + i) * LANES), vf_sub(zero, bias));
        }
    }
}

static void stage(const strips *to, const plain_weights *from, int64_t depth, int64_t groups,
                  int64_t cols) {
    int64_t staged = stage_by_rows(to, from->values, depth, cols);
    for (int64_t j = 0, at = 0; j < cols; j += LANES, at += to->stride) {
        int64_t width = min64(cols - j, LANES);
        if (is_float(to->value_type))
            stage_floats(to->values + at, to->value_type, moved(from->values, 0, j), depth, width);
        else if (j >= staged)
            stage_integers(to->values + at, moved(from->values, 0, j), depth, width);
        if (to->scale_type)
            stage_floats(to->scales + at, to->scale_type, moved(from->scales, 0, j), groups, width);
        if (to->zero_type == OPS_F32)
            stage_floats(to->zeros + at, OPS_F32, moved(from->zeros, 0, j), groups, width);
        else if (to->zero_type)
            stage_integer_zeros(to->zeros + at, moved(from->zeros, 0, j), groups, width);
    }
}

const staging_kernels SIMD_NAME(staging_kernels) = {stage};
