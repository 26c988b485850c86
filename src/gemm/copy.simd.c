#include "gemm/copy.h"
#include "simd/narrow.h"

SIMD_INLINE void *element(view v, int64_t i, int64_t j) {
    return float_at(v.dtype, v.data, i * v.row + j * v.col);
}

SIMD_INLINE view from_element(view v, int64_t i, int64_t j) {
    return (view){element(v, i, j), v.dtype, v.row, v.col};
}

SIMD_INLINE void move_vector(view to, view from, int64_t i, int64_t j, int64_t count) {
    vf x = vf_load_upto_as(from.dtype, float_at(from.dtype, from.data, i * from.row + j), count);
    vf_store_upto_as(to.dtype, float_at(to.dtype, to.data, i * to.row + j), x, count);
}

/* The hardware prefetcher misses short rows with wide gaps between them. In elements: */
enum { SHORT_ROW = 256, WIDE_GAP = 128, ROWS_AHEAD = 6 };

SIMD_INLINE void prefetch_row(view v, int64_t i, int64_t cols) {
    if (v.row - cols >= WIDE_GAP)
        for (int64_t j = 0; j < cols; j += CACHE_LINE / float_bytes(v.dtype))
            __builtin_prefetch(element(v, i, j));
}

/* A last vector moves back to overlap its neighbour, where it has one. */
SIMD_INLINE void copy_rows(view to, view from, int64_t rows, int64_t cols) {
    if (to.row == cols && from.row == cols)
        cols *= rows, rows = 1;
    if (cols < LANES) {
        for (int64_t i = 0; i < rows; i++)
            move_vector(to, from, i, 0, cols);
        return;
    }
    for (int64_t i = 0; i < rows; i++) {
        if (cols <= SHORT_ROW && i + ROWS_AHEAD < rows) {
            prefetch_row(from, i + ROWS_AHEAD, cols);
            prefetch_row(to, i + ROWS_AHEAD, cols);
        }
        int64_t j = 0;
        for (; j < cols - 4 * LANES; j += 4 * LANES)
            UNROLLED_FOR (v, 4)
                move_vector(to, from, i, j + v * LANES, LANES);
        for (; j < cols - LANES; j += LANES)
            move_vector(to, from, i, j, LANES);
        move_vector(to, from, i, cols - LANES, LANES);
    }
}

/* One block of at most LANES x LANES, from columns that are contiguous to rows that are. */
SIMD_INLINE void transpose_block(view to, view from, int64_t rows, int64_t cols) {
    vf block[LANES];
    UNROLLED_FOR (j, LANES)
        block[j] = j < cols ? vf_load_upto_as(from.dtype, element(from, 0, j), rows) : vf_zero();
    vf_transpose(block);
    UNROLLED_FOR (i, LANES)
        if (i < rows)
            vf_store_upto_as(to.dtype, element(to, i, 0), block[i], cols);
}

static __attribute__((noinline)) void transpose_edge(view to, view from, int64_t rows,
                                                     int64_t cols) {
    transpose_block(to, from, rows, cols);
}

/* Rows that are shorter than a vector and follow one another, such as an image's pixels, are stored
 * as whole vectors: the next rows overwrite the surplus. Returns how many rows it has copied. */
static __attribute__((noinline)) int64_t interleave(view to, view from, int64_t rows,
                                                    int64_t cols) {
    int64_t first = 0;
    to.dtype = from.dtype = OPS_F32;
    for (; (first + LANES - 1) * cols + LANES <= rows * cols; first += LANES) {
        vf block[LANES];
        UNROLLED_FOR (j, LANES)
            block[j] = j < cols ? vf_load(element(from, first, j)) : vf_zero();
        vf_transpose(block);
        UNROLLED_FOR (i, LANES)
            vf_store((float *)to.data + (first + i) * cols, block[i]);
    }
    return first;
}

/* An edge block moves back to overlap its neighbour, where it has one. */
SIMD_INLINE void copy_transposing(view to, view from, int64_t rows, int64_t cols) {
    int64_t done = 0;
    if (cols < LANES && to.row == cols && to.dtype == from.dtype)
        done = interleave(to, from, rows, cols);
    for (int64_t next_col = 0; next_col < cols; next_col += LANES) {
        int64_t j = clamp64(cols - LANES, 0, next_col);
        for (int64_t next_row = done; next_row < rows; next_row += LANES) {
            int64_t i = clamp64(rows - LANES, 0, next_row);
            if (from.col - rows >= WIDE_GAP && next_row % (CACHE_LINE / 4) == 0)
                UNROLLED_FOR (ahead, LANES)
                    __builtin_prefetch(element(from, i, j + LANES + ahead));
            if (rows >= LANES && cols >= LANES)
                transpose_block(from_element(to, i, j), from_element(from, i, j), LANES, LANES);
            else
                transpose_edge(from_element(to, i, j), from_element(from, i, j), rows, cols);
        }
    }
}

SIMD_INLINE void copy_strided(view to, view from, int64_t rows, int64_t cols) {
    for (int64_t i = 0; i < rows; i++) {
        if (to.dtype == from.dtype)
            for (int64_t j = 0; j < cols; j++)
                *(float *)element(to, i, j) = *(const float *)element(from, i, j);
        else
            for (int64_t j = 0; j < cols; j += LANES) {
                vf x = vf_gather_upto_as(from.dtype, element(from, i, j), from.col, cols - j);
                vf_scatter_upto_as(to.dtype, element(to, i, j), to.col, x, cols - j);
            }
    }
}

SIMD_INLINE void copy_as(ops_dtype from_type, ops_dtype to_type, view to, view from, int64_t rows,
                         int64_t cols) {
    to.dtype = to_type, from.dtype = from_type; /* now constants */
    if (to.col == 1 && from.col == 1)
        copy_rows(to, from, rows, cols);
    else if (to.col == 1 && from.row == 1)
        copy_transposing(to, from, rows, cols);
    else
        copy_strided(to, from, rows, cols);
}

static void copy(view to, view from, int64_t rows, int64_t cols) {
    if (to.row == 1 && (to.col != 1 || (from.col != 1 && from.row == 1))) {
        int64_t count = rows;
        to = view_transposed(to), from = view_transposed(from), rows = cols, cols = count;
    }
    if (to.dtype == OPS_F32)
        WITH_FLOAT_TYPE(from.dtype, copy_as, OPS_F32, to, from, rows, cols);
    else if (to.dtype == OPS_F16)
        copy_as(OPS_F32, OPS_F16, to, from, rows, cols);
    else
        copy_as(OPS_F32, OPS_BF16, to, from, rows, cols);
}

/* Reads a few rows at a time from end to end, so that the hardware prefetcher can follow them. It
 * cannot follow the writes to many panels. */
SIMD_INLINE void pack_from_rows(ops_dtype dtype, panels to, view from, int64_t rows, int64_t cols) {
    enum { ROWS_AT_ONCE = 8, FAR_ELEMENTS = 64 << 10 };
    bool far = rows * cols > FAR_ELEMENTS;
    for (int64_t i = 0; i < rows; i += ROWS_AT_ONCE) {
        int64_t count = min64(ROWS_AT_ONCE, rows - i);
        float *panel = to.data + i * to.width;
        for (int64_t first = 0; first < cols; first += to.width, panel += to.stride)
            for (int64_t r = 0; r < count; r++) {
                const void *row = float_at(dtype, from.data, (i + r) * from.row + first);
                for (int64_t j = 0; far && j < to.width; j += CACHE_LINE / 4) {
                    prefetch_floats(panel + r * to.width + j, 2 * to.stride * 4, 1);
                    prefetch_floats(float_at(dtype, row, j),
                                    ROWS_AT_ONCE * from.row * float_bytes(dtype), 1);
                }
                for (int64_t j = 0; j < to.width; j += LANES)
                    vf_store(panel + r * to.width + j, vf_load_as(dtype, float_at(dtype, row, j)));
            }
    }
}

static void pack(panels to, view from, int64_t rows, int64_t cols) {
    int64_t first = 0;
    if (from.col == 1) {
        first = cols / to.width * to.width;
        WITH_FLOAT_TYPE(from.dtype, pack_from_rows, to, from, rows, first);
    }
    for (; first < cols; first += to.width) {
        float *panel = to.data + first / to.width * to.stride;
        if (cols - first < to.width)
            for (int64_t i = 0; i < rows * to.width; i += LANES)
                vf_store(panel + i, vf_zero());
        copy(float_view(panel, to.width), from_element(from, 0, first), rows,
             min64(to.width, cols - first));
    }
}

const copy_kernels SIMD_NAME(copy_kernels) = {copy, pack};
