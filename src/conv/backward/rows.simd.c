#include "conv/backward/rows.h"
#include "simd/simd.h"

enum {
    ROWS_AT_ONCE = 8,   /* as many streams as the hardware prefetcher follows well */
    VECTORS_AT_ONCE = 4 /* each is a chain of multiply-adds */
};

SIMD_INLINE void pack_rows(int count, panels to, int64_t first, const float *const *rows,
                           int64_t length) {
    float *panel = to.data + first / to.width * to.stride;
    for (int64_t j = 0, col = first % to.width; j < length; j += LANES) {
        UNROLLED_FOR (i, ROWS_AT_ONCE)
            if (i < count)
                vf_store(panel + i * to.width + col, vf_load_upto(rows[i] + j, length - j));
        if ((col += LANES) == to.width)
            col = 0, panel += to.stride;
    }
}

static void pack(panels to, int64_t first, const float *const *rows, int64_t count,
                 int64_t length) {
    int64_t i = 0;
    for (; i + ROWS_AT_ONCE <= count; i += ROWS_AT_ONCE, to.data += ROWS_AT_ONCE * to.width)
        pack_rows(ROWS_AT_ONCE, to, first, rows + i, length);
    for (; i < count; i++, to.data += to.width)
        pack_rows(1, to, first, rows + i, length);
}

SIMD_INLINE void add_vectors(int vectors, bool ones, float *sums, const float *const *a,
                             pixel_rows b, range columns, int64_t count) {
    vf own[VECTORS_AT_ONCE];
    UNROLLED_FOR (v, VECTORS_AT_ONCE)
        own[v] = vf_zero();
    for (int64_t i = 0; i < count; i++)
        UNROLLED_FOR (v, VECTORS_AT_ONCE)
            if (v < vectors) {
                int64_t j = columns.first + v * LANES, left = vectors > 1 ? LANES : columns.count;
                vf term = vf_load_upto(a[i] + j, left);
                own[v] = ones ? vf_add(own[v], term)
                              : vf_fma(term, vf_load_upto(b.at[i * b.step] + j, left), own[v]);
            }
    sums += columns.first;
    UNROLLED_FOR (v, VECTORS_AT_ONCE)
        if (v < vectors)
            vf_store(sums + v * LANES, vf_add(vf_load(sums + v * LANES), own[v]));
}

SIMD_INLINE void add_all(bool ones, float *sums, const float *const *a, pixel_rows b, int64_t count,
                         int64_t length) {
    int64_t j = 0;
    for (; j + VECTORS_AT_ONCE * LANES <= length; j += VECTORS_AT_ONCE * LANES)
        add_vectors(VECTORS_AT_ONCE, ones, sums, a, b, (range){j, length - j}, count);
    for (; j < length; j += LANES)
        add_vectors(1, ones, sums, a, b, (range){j, length - j}, count);
}

static void add_products(float *sums, const float *const *a, pixel_rows b, int64_t count,
                         int64_t length) {
    if (b.at)
        add_all(false, sums, a, b, count, length);
    else
        add_all(true, sums, a, b, count, length);
}

const gradient_kernels SIMD_NAME(gradient_kernels) = {pack, add_products};
