#include "gemm/copy.h"
#include "simd/simd.h"

static void copy_rows(matrix to, matrix from, int64_t rows, int64_t cols) {
    for (int64_t i = 0; i < rows; i++) {
        const float *in = from.data + i * from.row;
        float *out = to.data + i * to.row;
        int64_t j = 0;
        for (; j <= cols - LANES; j += LANES)
            vf_store(out + j, vf_load(in + j));
        if (j < cols)
            vf_store_n(out + j, vf_load_n(in + j, (int)(cols - j)), (int)(cols - j));
    }
}

/* One block of at most LANES x LANES, from columns that are contiguous to rows that are. */
SIMD_INLINE void transpose_block(matrix to, matrix from, int64_t rows, int64_t cols) {
    vf block[LANES];
    UNROLLED_FOR (j, LANES)
        block[j] = j < cols ? vf_load_upto(from.data + j * from.col, rows) : vf_zero();
    vf_transpose(block);
    UNROLLED_FOR (i, LANES)
        if (i < rows)
            vf_store_upto(to.data + i * to.row, block[i], cols);
}

static __attribute__((noinline)) void transpose_edge(matrix to, matrix from, int64_t rows,
                                                     int64_t cols) {
    transpose_block(to, from, rows, cols);
}

/* An edge block moves back to overlap its neighbour, where it has one. */
static void copy_transposing(matrix to, matrix from, int64_t rows, int64_t cols) {
    for (int64_t next_col = 0; next_col < cols; next_col += LANES) {
        int64_t j = clamp64(cols - LANES, 0, next_col);
        for (int64_t next_row = 0; next_row < rows; next_row += LANES) {
            int64_t i = clamp64(rows - LANES, 0, next_row);
            if (rows >= LANES && cols >= LANES)
                transpose_block(matrix_at(to, i, j), matrix_at(from, i, j), LANES, LANES);
            else
                transpose_edge(matrix_at(to, i, j), matrix_at(from, i, j), rows, cols);
        }
    }
}

static void copy(matrix to, matrix from, int64_t rows, int64_t cols) {
    if (to.col == 1 && from.col == 1) {
        copy_rows(to, from, rows, cols);
    } else if (to.row == 1 && from.row == 1) {
        copy_rows(transposed(to), transposed(from), cols, rows);
    } else if (to.col == 1 && from.row == 1) {
        copy_transposing(to, from, rows, cols);
    } else if (to.row == 1 && from.col == 1) {
        copy_transposing(transposed(to), transposed(from), cols, rows);
    } else {
        for (int64_t i = 0; i < rows; i++)
            for (int64_t j = 0; j < cols; j++)
                to.data[i * to.row + j * to.col] = from.data[i * from.row + j * from.col];
    }
}

/* Reads a few rows at a time from end to end, so that the hardware prefetcher can follow them. */
static void pack_from_rows(panels to, matrix from, int64_t rows, int64_t cols) {
    enum { ROWS_AT_ONCE = 4 };
    for (int64_t i = 0; i < rows; i += ROWS_AT_ONCE) {
        int64_t count = min64(ROWS_AT_ONCE, rows - i);
        float *panel = to.data + i * to.width;
        for (int64_t first = 0; first < cols; first += to.width, panel += to.stride)
            for (int64_t r = 0; r < count; r++)
                for (int64_t j = 0; j < to.width; j += LANES)
                    vf_store(panel + r * to.width + j,
                             vf_load(from.data + (i + r) * from.row + first + j));
    }
}

static void pack(panels to, matrix from, int64_t rows, int64_t cols) {
    int64_t first = 0;
    if (from.col == 1) {
        first = cols / to.width * to.width;
        pack_from_rows(to, from, rows, first);
    }
    for (; first < cols; first += to.width) {
        matrix panel = {to.data + first / to.width * to.stride, to.width, 1};
        if (cols - first < to.width)
            for (int64_t i = 0; i < rows * to.width; i += LANES)
                vf_store(panel.data + i, vf_zero());
        copy(panel, matrix_at(from, 0, first), rows, min64(to.width, cols - first));
    }
}

const copy_kernels SIMD_NAME(copy_kernels) = {copy, pack};
