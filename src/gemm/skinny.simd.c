/* A few rows times a large B. Memory bounds these, so each follows several streams of B at once:
 *
 *   by_rows      8 rows of B, from left to right; the sums live in L1
 *   by_columns   8 / rows columns of B, from top to bottom; each lane has a sum of its own
 *   by_panels    some vectors, from as many panels as that takes, at several depths
 */
#include "gemm/skinny.h"
#include "simd/accumulate.h"
#include "simd/runs.h"

/* Memory serves so many streams a fifth faster than two. Each is fetched less far ahead, to leave
 * room in L1, and is at least so deep. */
enum { FAR_STREAMS = 16, STREAM_AHEAD_BYTES = AHEAD_BYTES / 4, SHALLOWEST_BAND = 32 };
enum { MOST_ROWS = PANEL_ROWS(REGISTERS) };

#define EACH_ROW(r)                                                                                \
    UNROLLED_FOR (r, MOST_ROWS)                                                                    \
        if ((r) < rows)

/* Runs `body` with a constant number of rows. */
#define WITH_ROWS(block, most, body, dtype)                                                        \
    UNROLLED_FOR (r, most)                                                                         \
        if ((block)->rows == r + 1)                                                                \
    body(dtype, r + 1, *(block))

/* Defines `name` as `body` for each number of rows and type of B. */
#define FOR_ANY_TYPE(name, body)                                                                   \
    SIMD_INLINE void name##_of(ops_dtype dtype, const skinny_block *block) {                       \
        WITH_ROWS(block, SKINNY_ROWS, body, dtype);                                                \
    }                                                                                              \
    static void name(const skinny_block *block) {                                                  \
        WITH_FLOAT_TYPE(block->b.dtype, name##_of, block);                                         \
    }

SIMD_INLINE void add_b_rows(ops_dtype dtype, int rows, int count, const skinny_block *s, int64_t p,
                            int64_t j, int64_t lanes) {
    vf sums[MOST_ROWS];
    EACH_ROW (r)
        sums[r] = vf_zero();
    UNROLLED_FOR (i, MOST_STREAMS)
        if (i < count) {
            vf b =
                vf_load_upto_as(dtype, float_at(dtype, s->b.data, (p + i) * s->b.row + j), lanes);
            EACH_ROW (r)
                sums[r] = vf_fma(vf_set(s->a.data[r * s->a.row + p + i]), b, sums[r]);
        }
    EACH_ROW (r) {
        float *total = s->sums.data + r * s->sums.row + j;
        vf_store(total, vf_add(vf_load(total), sums[r]));
    }
}

SIMD_INLINE void sweep_b_rows(ops_dtype dtype, int rows, int count, const skinny_block *s,
                              int64_t p) {
    int64_t j = 0;
    for (; j <= s->cols - LANES; j += LANES)
        add_b_rows(dtype, rows, count, s, p, j, LANES);
    if (j < s->cols)
        add_b_rows(dtype, rows, count, s, p, j, s->cols - j);
}

SIMD_INLINE void rows_body(ops_dtype dtype, int rows, skinny_block s) {
    int64_t p = 0;
    for (; p <= s.depth - MOST_STREAMS; p += MOST_STREAMS)
        sweep_b_rows(dtype, rows, MOST_STREAMS, &s, p);
    for (; p < s.depth; p++)
        sweep_b_rows(dtype, rows, 1, &s, p);
}
FOR_ANY_TYPE(by_rows, rows_body)

SIMD_INLINE void dot_step(ops_dtype dtype, int rows, int count, vf sums[][MOST_STREAMS],
                          const skinny_block *s, const void *const *b, int64_t p, int64_t lanes) {
    UNROLLED_FOR (i, MOST_STREAMS)
        if (i < count) {
            vf column = vf_load_upto_as(dtype, float_at(dtype, b[i], p), lanes);
            EACH_ROW (r)
                sums[r][i] =
                    vf_fma(vf_load_upto(s->a.data + r * s->a.row + p, lanes), column, sums[r][i]);
        }
}

SIMD_INLINE void columns_body(ops_dtype dtype, int rows, skinny_block s) {
    const int count = skinny_streams(rows);
    for (int64_t j = 0; j < s.cols; j += count) {
        vf sums[MOST_ROWS][MOST_STREAMS];
        const void *b[MOST_STREAMS];
        UNROLLED_FOR (i, MOST_STREAMS) {
            b[i] = float_at(dtype, s.b.data,
                            min64(j + i, s.cols - 1) * s.b.col); /* the last one repeats */
            EACH_ROW (r)
                sums[r][i] = vf_zero();
        }
        int64_t p = 0;
        for (; p <= s.depth - LANES; p += LANES)
            dot_step(dtype, rows, count, sums, &s, b, p, LANES);
        if (p < s.depth)
            dot_step(dtype, rows, count, sums, &s, b, p, s.depth - p);
        UNROLLED_FOR (i, MOST_STREAMS)
            if (i < count && j + i < s.cols)
                EACH_ROW (r)
                    s.sums.data[r * s.sums.row + j + i] += vf_sum(sums[r][i]);
    }
}
FOR_ANY_TYPE(by_columns, columns_body)

/* Beside the sums, the registers hold the shorter of A's column and B's row, and one of the other.
 */
SIMD_INLINE void panel_step(ops_dtype dtype, int rows, int count, vf sums[][MOST_STREAMS],
                            const skinny_block *s, const void *const *b, int64_t p) {
    UNROLLED_FOR (outer, MOST_STREAMS)
        UNROLLED_FOR (inner, SKINNY_ROWS) {
            int r = rows > count ? outer : inner, i = rows > count ? inner : outer;
            if (r < rows && i < count) {
                vf left = vf_set(s->a.data[r * s->a.row + p]);
                vf right = vf_load_as(dtype, float_at(dtype, b[i], p * s->b.row));
                sums[r][i] = rows > count ? vf_accumulate(sums[r][i], left, right)
                                          : vf_fma(left, right, sums[r][i]);
            }
        }
}

SIMD_INLINE void panels_body(ops_dtype dtype, int rows, skinny_block s) {
    const int count = panel_vectors(REGISTERS, rows);
    const int64_t bands = s.is_far ? FAR_STREAMS * s.b.row / (count * LANES) : 1;
    const int64_t band = bands > 1 ? max64(ceil_div(s.depth, bands), SHALLOWEST_BAND) : 1;
    for (int64_t j = 0; j < s.cols; j += count * LANES) {
        vf sums[MOST_ROWS][MOST_STREAMS];
        const void *b[MOST_STREAMS];
        UNROLLED_FOR (i, MOST_STREAMS) {
            int64_t col = j + i * LANES < s.cols ? j + i * LANES : j;
            b[i] = float_at(dtype, s.b.data, col / s.b.row * s.b.col + col % s.b.row);
            EACH_ROW (r)
                sums[r][i] = vf_zero();
        }
        for (int64_t first = 0; first < band; first++)
            for (int64_t p = first; p < s.depth; p += band) {
                UNROLLED_FOR (i, MOST_STREAMS)
                    if (i < count && i * sizeof(vf) % CACHE_LINE == 0)
                        prefetch_floats(float_at(dtype, b[i], p * s.b.row), STREAM_AHEAD_BYTES, 1);
                panel_step(dtype, rows, count, sums, &s, b, p);
            }
        UNROLLED_FOR (i, MOST_STREAMS)
            if (i < count && j + i * LANES < s.cols)
                EACH_ROW (r) {
                    float *total = s.sums.data + r * s.sums.row + j + i * LANES;
                    vf_store(total, vf_add(vf_load(total), sums[r][i]));
                }
    }
}

static void by_panels(const skinny_block *block) {
    WITH_ROWS(block, MOST_ROWS, panels_body, OPS_F32);
}

const skinny_kernels SIMD_NAME(skinny_kernels) = {by_rows, by_columns, by_panels};
