/* Conversion goes through f32 wherever that rounds only once. The loops over integers are plain C
 * without branches, which the compiler vectorizes for each instruction set. */
#include "tensor/convert.h"
#include "core/decode.h"
#include "gemm/copy.h"
#include "simd/narrow.h"

#include <string.h>

enum { STAGED = 512, F32_INFINITY = 0x7f800000, F32_MAGNITUDE = 0x7fffffff };

SIMD_INLINE uint32_t bits_of(float value) {
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

/* As arithmetic, since the compiler keeps a branch around anything that could raise a flag. */
SIMD_INLINE uint32_t pick(bool condition, uint32_t yes, uint32_t no) {
    return no ^ ((yes ^ no) & -(uint32_t)condition);
}

SIMD_INLINE int32_t to_byte(float value, int32_t low, int32_t high) {
    const float units_last = 0x1.8p23F, beyond_any_byte = 512;
    uint32_t bits = bits_of(value), magnitude = bits & F32_MAGNITUDE;
    uint32_t limited =
        pick(magnitude > bits_of(beyond_any_byte), bits_of(beyond_any_byte), magnitude);
    bits = pick(magnitude > F32_INFINITY, 0, limited | (bits ^ magnitude));
    int32_t whole = (int32_t)(bits_of(decode_f32(bits) + units_last) - bits_of(units_last));
    whole = whole < low ? low : whole;
    return whole > high ? high : whole;
}

#define READ(type) (((const type *)from)[i * step])
#define EACH(statement)                                                                            \
    for (int64_t i = 0; i < count; i++)                                                            \
        statement;                                                                                 \
    break

SIMD_INLINE void widen(float *restrict to, const void *restrict from, ops_dtype dtype, int64_t step,
                       int64_t count) {
    switch (dtype) {
    case OPS_F64: EACH(to[i] = (float)READ(double));
    case OPS_S8: EACH(to[i] = READ(int8_t));
    case OPS_U8: EACH(to[i] = READ(uint8_t));
    case OPS_S32: EACH(to[i] = (float)READ(int32_t));
    case OPS_S64: EACH(to[i] = (float)READ(int64_t));
    case OPS_BOOL: EACH(to[i] = decode_f32(pick(READ(uint8_t) != 0, bits_of(1), 0)));
    default:
        SIMD_NAME(copy_kernels)
            .copy(float_view(to, 0), (view){(void *)from, dtype, 0, step}, 1, count);
    }
}

#define WRITE(type) (((type *)to)[i * step])

SIMD_INLINE void narrow(void *restrict to, ops_dtype dtype, int64_t step,
                        const float *restrict from, int64_t count) {
    switch (dtype) {
    case OPS_F32:
    case OPS_F16:
    case OPS_BF16:
        SIMD_NAME(copy_kernels).copy((view){to, dtype, 0, step}, float_view(from, 0), 1, count);
        break;
    case OPS_F64: EACH(WRITE(double) = from[i]);
    case OPS_S8: EACH(WRITE(int8_t) = (int8_t)to_byte(from[i], INT8_MIN, INT8_MAX));
    case OPS_U8: EACH(WRITE(uint8_t) = (uint8_t)to_byte(from[i], 0, UINT8_MAX));
    case OPS_BOOL: EACH(WRITE(uint8_t) = (bits_of(from[i]) & F32_MAGNITUDE) != 0);
    default: EACH(ops_element_set(dtype, to, i * step, from[i]));
    }
}

static void through_f32(view to, view from, int64_t count) {
    float staged[STAGED];
    const float *wide = from.data;
    if (from.dtype != OPS_F32 || from.col != 1) {
        float *target = row_target(to, staged);
        if (from.col == 1)
            widen(target, from.data, from.dtype, 1, count);
        else
            widen(target, from.data, from.dtype, from.col, count);
        if (target == to.data)
            return;
        wide = staged;
    }
    if (to.col == 1)
        narrow(to.data, to.dtype, 1, wide, count);
    else
        narrow(to.data, to.dtype, to.col, wide, count);
}

SIMD_INLINE void move_elements(char *restrict to, int64_t to_step, const char *restrict from,
                               int64_t from_step, int64_t count, int bytes) {
    if (to_step == 1 && from_step == 0)
        for (int64_t i = 0; i < count; i++)
            memcpy(to + i * bytes, from, (size_t)bytes);
    else
        for (int64_t i = 0; i < count; i++)
            memcpy(to + i * to_step * bytes, from + i * from_step * bytes, (size_t)bytes);
}

static void move_row(view to, view from, int64_t count) {
    int bytes = dtypes[to.dtype].bytes;
    if (to.col == 1 && from.col == 1)
        memcpy(to.data, from.data, (size_t)(count * bytes));
    else if (bytes == 1)
        move_elements(to.data, to.col, from.data, from.col, count, 1);
    else if (bytes == 2)
        move_elements(to.data, to.col, from.data, from.col, count, 2);
    else if (bytes == 4)
        move_elements(to.data, to.col, from.data, from.col, count, 4);
    else
        move_elements(to.data, to.col, from.data, from.col, count, 8);
}

/* Transposes a square whose side fills a vector with elements of so many bytes. Neighbouring
 * columns are merged into words, one row of each word at a time, and the words are transposed. */
SIMD_INLINE void transpose_square(int bytes, char *to, int64_t to_row, const char *from,
                                  int64_t from_col) {
    const int per_word = (int)sizeof(uint32_t) / bytes, bits = 8 * bytes;
    const uint32_t element = UINT32_MAX >> (32 - bits);
    for (int row = 0; row < per_word; row++) {
        vf words[LANES];
        UNROLLED_FOR (j, LANES) {
            vwords merged = {0};
            UNROLLED_FOR (part, 4)
                if (part < per_word) {
                    vf column = vf_load((const void *)(from + (j * per_word + part) * from_col));
                    merged |= ((vwords)column >> row * bits & element) << part * bits;
                }
            words[j] = (vf)merged;
        }
        vf_transpose(words);
        UNROLLED_FOR (i, LANES)
            vf_store((void *)(to + (i * per_word + row) * to_row), words[i]);
    }
}

/* The same for LANES 16-bit elements a side, each of which travels as half of a word. */
SIMD_INLINE void transpose_halves(char *to, int64_t to_row, const char *from, int64_t from_col) {
    vf words[LANES];
    UNROLLED_FOR (j, LANES)
        words[j] = vf_load_bf16(from + j * from_col);
    vf_transpose(words);
    UNROLLED_FOR (i, LANES)
        vf_store_high_halves(to + i * to_row, words[i]);
}

/* From contiguous columns to contiguous rows. The last squares overlap their neighbours. */
SIMD_INLINE void transpose_as(int bytes, int side, view to, view from, int64_t rows, int64_t cols) {
    for (int64_t next_row = 0; next_row < rows; next_row += side)
        for (int64_t next_col = 0; next_col < cols; next_col += side) {
            int64_t i = min64(next_row, rows - side), j = min64(next_col, cols - side);
            char *corner = (char *)to.data + (i * to.row + j) * bytes;
            const char *source = (const char *)from.data + (j * from.col + i) * bytes;
            if (side == LANES)
                transpose_halves(corner, to.row * bytes, source, from.col * bytes);
            else
                transpose_square(bytes, corner, to.row * bytes, source, from.col * bytes);
        }
}

/* Tells whether the matrix was one for these kernels. */
static bool transpose_narrow(view to, view from, int64_t rows, int64_t cols) {
    int64_t bytes = dtypes[to.dtype].bytes, side = min64(rows, cols);
    if (to.dtype != from.dtype || to.col != 1 || from.row != 1 || from.col == 1)
        return false;
    if (bytes == 1 && side >= 4 * LANES)
        transpose_as(1, 4 * LANES, to, from, rows, cols);
    else if (bytes == 2 && side >= 2 * LANES)
        transpose_as(2, 2 * LANES, to, from, rows, cols);
    else if (bytes == 2 && side >= LANES)
        transpose_as(2, LANES, to, from, rows, cols);
    else
        return false;
    return true;
}

static void convert_row(view to, view from, int64_t count) {
    bool f32_holds_it = from.dtype == OPS_F32 || dtypes[from.dtype].bytes < 4;
    if (to.dtype == from.dtype)
        move_row(to, from, count);
    else if (f32_holds_it || to.dtype == OPS_F32)
        for (int64_t j = 0; j < count; j += STAGED)
            through_f32(view_at(to, 0, j), view_at(from, 0, j), min64(STAGED, count - j));
    else
        for (int64_t j = 0; j < count; j++)
            ops_element_set(to.dtype, to.data, j * to.col,
                            ops_element_get(from.dtype, from.data, j * from.col));
}

static void convert(view to, view from, int64_t rows, int64_t cols) {
    if (rows == 0 || cols == 0)
        return;
    if (cols == 1)
        convert_row(view_transposed(to), view_transposed(from), rows);
    else if (is_dense(to, rows, cols) && is_dense(from, rows, cols))
        convert_row(to, from, rows * cols);
    else if (copies_between(to.dtype, from.dtype) && rows > 1 && from.col != 0)
        SIMD_NAME(copy_kernels).copy(to, from, rows, cols);
    else if (!transpose_narrow(to, from, rows, cols))
        for (int64_t i = 0; i < rows; i++)
            convert_row(view_at(to, i, 0), view_at(from, i, 0), cols);
}

const convert_kernels SIMD_NAME(convert_kernels) = {convert};
