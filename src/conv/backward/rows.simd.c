#include "conv/backward/rows.h"
#include "simd/simd.h"

enum {
    AHEAD_FLOATS = 1024, /* covers the latency of main memory */
    VECTORS_AT_ONCE = 4  /* each is a chain of multiply-adds */
};

/* A row at a time: the rows of a channels-last image are then one stream. */
static void pack(panels to, int64_t first, const float *const *rows, int64_t count,
                 int64_t length) {
    int64_t ahead = ceil_div(AHEAD_FLOATS, length), first_col = first % to.width;
    to.data += first / to.width * to.stride;
    for (int64_t i = 0; i < count; i++, to.data += to.width) {
        const float *row = rows[i], *later = rows[min64(i + ahead, count - 1)];
        float *panel = to.data;
        for (int64_t j = 0, col = first_col; j < length; j += LANES) {
            __builtin_prefetch(later + j);
            vf_store(panel + col, vf_load_upto(row + j, length - j));
            if ((col += LANES) == to.width)
                col = 0, panel += to.stride;
        }
    }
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
