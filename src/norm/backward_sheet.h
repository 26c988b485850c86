/* What the CPU kernels of the norms' gradients share. */
#ifndef OPS_NORM_BACKWARD_SHEET_H
#define OPS_NORM_BACKWARD_SHEET_H

#include "act/derivative.h"
#include "norm/backward_cpu.h"
#include "simd/runs.h"

enum { SUMMED_ELEMENTS = 256 * LANES }; /* of one vector of f32 sums */

/* One row of a sheet, in a form that stores cannot alias. */
typedef struct row {
    void *data[DNORM_IMAGES];
    unsigned present; /* a bit for each tensor */
    const int64_t *step;
    bool accumulate, stream;
} row;

/* A kernel for "plain" calls is compiled without the tensors that only the others have. */
SIMD_INLINE bool is_plain(const dnorm_problem *p) {
    return !p->accumulate && !p->given_statistics && p->dtype[DNORM_DX] &&
           !p->dtype[DNORM_RESIDUAL] && !p->dtype[DNORM_DSUM] && !p->dtype[DNORM_DRESIDUAL];
}

SIMD_INLINE row row_of(ops_dtype dtype, bool plain, const dnorm_sheet *s, int64_t index) {
    row r = {.step = s->step, .accumulate = !plain && s->problem->accumulate};
    UNROLLED_FOR (t, DNORM_IMAGES)
        if (plain ? t == DNORM_X || t == DNORM_DY || t == DNORM_DX : s->data[t] != NULL)
            r.data[t] = float_at(dtype, s->data[t], index * s->row_step[t]), r.present |= 1U << t;
    r.stream = s->stream && streams_whole(r.data[DNORM_DX], s->length) &&
               can_stream(r.data[DNORM_DRESIDUAL]);
    return r;
}

SIMD_INLINE bool has(const row *r, int tensor) {
    return r->present >> tensor & 1;
}

SIMD_INLINE vf load_of(const row *r, int tensor, lanes_at at) {
    return load_lanes(at, r->data[tensor], r->step[tensor]);
}

/* x plus a tensor that may be absent. */
SIMD_INLINE vf plus_optional(vf x, const row *r, int tensor, lanes_at at) {
    return has(r, tensor) ? vf_add(x, load_of(r, tensor, at)) : x;
}

typedef struct gradients {
    vf dx, dresidual;
} gradients;

SIMD_INLINE void store_gradients(const row *r, lanes_at at, gradients g) {
    UNROLLED_FOR (i, 2) {
        const int t = i ? DNORM_DRESIDUAL : DNORM_DX;
        if (has(r, t))
            store_gradient(at, r->data[t], r->step[t], i ? g.dresidual : g.dx, r->accumulate,
                           r->stream);
    }
}

SIMD_INLINE void store_gradient_pairs(const row *r, lanes_at at, gradients first,
                                      gradients second) {
    if (has(r, DNORM_DX))
        store_gradient_pair(at, r->data[DNORM_DX], first.dx, second.dx, r->accumulate, r->stream);
    if (has(r, DNORM_DRESIDUAL))
        store_gradient_pair(at, r->data[DNORM_DRESIDUAL], first.dresidual, second.dresidual,
                            r->accumulate, r->stream);
}

/* Stores function(..., at) for each vector of a row from `first` below `end`. */
#define WRITE_GRADIENTS(r, dtype, form, contiguous, first, end, function, ...)                     \
    do {                                                                                           \
        int64_t done = (first);                                                                    \
        for (const int64_t last = (contiguous) ? (end)-PAIR : -1; done <= last; done += PAIR)      \
            store_gradient_pairs(r, of_pair(dtype, form, done, 0),                                 \
                                 function(__VA_ARGS__, of_pair(dtype, form, done, 0)),             \
                                 function(__VA_ARGS__, of_pair(dtype, form, done, 1)));            \
        OVER_RUN(at, dtype, contiguous, done, end,                                                 \
                 store_gradients(r, at, function(__VA_ARGS__, at)));                               \
    } while (0)

SIMD_INLINE void prefetch_of(const row *r, int tensor, lanes_at at, int64_t ahead) {
    if (at.whole && has(r, tensor))
        prefetch_as(at.dtype, float_at(at.dtype, r->data[tensor], at.i), ahead, at.fetched);
}

SIMD_INLINE void add_to(float *sums, vf terms) {
    vf_store(sums, vf_add(vf_load(sums), terms));
}

#endif
