/* Registers: a vector of partial sums for each of ROWS x 4 outputs, a vector of each row of A, and
 * one of B. */
#include "gemm/thin.h"
#include "simd/simd.h"

enum { ROWS = THIN_TILE_ROWS(REGISTERS), COLS = THIN_TILE_COLS, SUMS = ROWS * COLS };

typedef float tile_row __attribute__((vector_size(COLS * sizeof(float)), aligned(4), may_alias));

static void transpose(const tile_block *block, float *columns, int64_t depth) {
    for (const run *r = block->runs; r < block->runs + block->run_count; columns += r++->length)
        for (int64_t j = 0; j < block->cols; j++)
            for (int64_t p = 0; p < r->length; p++)
                columns[j * depth + p] = block->b[r->b_offset + p * block->b_row + j];
}

SIMD_INLINE void add_step(int cols, vf sums[SUMS], const float *const rows[ROWS], int64_t at,
                          const float *b, int64_t depth, int64_t count) {
    vf a[ROWS];
    UNROLLED_FOR (i, ROWS)
        a[i] = vf_load_upto(rows[i] + at, count);
    UNROLLED_FOR (j, COLS)
        if (j < cols) {
            const vf column = vf_load_upto(b + j * depth, count);
            UNROLLED_FOR (i, ROWS)
                sums[i * COLS + j] = vf_fma(a[i], column, sums[i * COLS + j]);
        }
}

/* Each round adds neighbouring lanes, and so halves the vectors. */
SIMD_INLINE void add_lanes(vf sums[SUMS], float totals[SUMS]) {
    UNROLLED_FOR (round, 4)
        UNROLLED_FOR (i, SUMS / 2)
            if (1 << round < LANES && i < SUMS >> (round + 1))
                sums[i] = vf_add(vf_evens(sums[2 * i], sums[2 * i + 1]),
                                 vf_odds(sums[2 * i], sums[2 * i + 1]));
    UNROLLED_FOR (i, SUMS / LANES)
        vf_store(totals + i * LANES, sums[i]);
}

SIMD_INLINE void multiply_columns(int cols, const tile_block *block, int64_t first,
                                  const float *columns, int64_t depth) {
    const run *end = block->runs + block->run_count;
    for (int64_t row = 0; row < block->rows; row += ROWS) {
        const float *rows[ROWS], *b = columns + first * depth;
        vf sums[SUMS];
        UNROLLED_FOR (i, ROWS)
            rows[i] = block->a.data + block->a.at[min64(row + i, block->rows - 1)];
        UNROLLED_FOR (i, SUMS)
            sums[i] = vf_zero();
        for (const run *r = block->runs; r < end; b += r++->length) {
            int64_t p = 0;
            for (; p <= r->length - LANES; p += LANES)
                add_step(cols, sums, rows, r->a_offset + p, b + p, depth, LANES);
            if (p < r->length)
                add_step(cols, sums, rows, r->a_offset + p, b + p, depth, r->length % LANES);
        }
        float totals[SUMS];
        add_lanes(sums, totals);
        UNROLLED_FOR (i, ROWS)
            if (row + i < block->rows)
                *(tile_row *)(block->sums + (row + i) * block->sums_row + first) +=
                    *(const tile_row *)(totals + i * COLS);
    }
}

static void multiply(const tile_block *block, const float *columns, int64_t depth) {
    for (int64_t row = 0; row < block->rows && !block->resume; row++)
        vf_store(block->sums + row * block->sums_row, vf_zero());
    for (int64_t first = 0; first < block->cols; first += COLS)
        switch (block->cols - first) {
        case 1: multiply_columns(1, block, first, columns, depth); break;
        case 2: multiply_columns(2, block, first, columns, depth); break;
        case 3: multiply_columns(3, block, first, columns, depth); break;
        default: multiply_columns(COLS, block, first, columns, depth);
        }
}

const thin_kernels SIMD_NAME(thin_kernels) = {transpose, multiply};
