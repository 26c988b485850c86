/* Runs of f32, f16 or bf16 elements, for kernels that do little but move memory. */
#ifndef OPS_SIMD_RUNS_H
#define OPS_SIMD_RUNS_H

#include "simd/pairs.h"

/* A long function is one chain of dependent operations, so loops take several vectors at a time. */
enum { CHAINS = 4, STEP = CHAINS * LANES };

/* Covers the latency of memory, and the page ends that stop prefetchers. */
enum { AHEAD_BYTES = 2048 };

SIMD_INLINE void vf_stream_as(ops_dtype dtype, void *to, vf x) {
    if (dtype == OPS_F32) {
        vf_stream(to, x);
        return;
    }
#if defined(OPS_SIMD_AVX2_H) || defined(OPS_SIMD_AVX512_H)
    enum { PARTS = LANES / 8 };
    __m128 parts[PARTS];
    vf_store_as(dtype, parts, x);
    UNROLLED_FOR (i, PARTS)
        stream_16_bytes((__m128 *)to + i, parts[i]);
#else
    vf_store_as(dtype, to, x);
#endif
}

SIMD_INLINE void vf_store_or_stream_as(ops_dtype dtype, void *to, vf x, bool stream) {
    if (stream)
        vf_stream_as(dtype, to, x);
    else
        vf_store_as(dtype, to, x);
}

/* Whole groups of four floats, to a multiple of 16 bytes. */
SIMD_INLINE void stream_quads(float *to, const float *from, int64_t count) {
    int64_t i = 0;
    for (; i <= count - LANES; i += LANES)
        vf_stream(to + i, vf_load(from + i));
    for (; i < count; i += 4)
#ifdef OPS_SIMD_X86_STREAMS_H
        stream_16_bytes(to + i, _mm_loadu_ps(from + i));
#else
        memcpy(to + i, from + i, 4 * sizeof *to);
#endif
}

/* Whether a row is worth storing past the caches: a line that is streamed in part is slow. */
SIMD_INLINE bool streams_whole(const void *row, int64_t length) {
    return can_stream(row) && length % LANES == 0;
}

/* prefetch_floats() for any of the types. */
SIMD_INLINE void prefetch_as(ops_dtype dtype, const void *near, int64_t ahead, int count) {
    prefetch_floats(near, ahead, dtype == OPS_F32 ? count : count / 2);
}

SIMD_INLINE void load_step_as(ops_dtype dtype, pair_form form, const void *data, int64_t i,
                              vf x[CHAINS]) {
    UNROLLED_FOR (pair, CHAINS / 2)
        load_pair_as(dtype, form, float_at(dtype, data, i + pair * PAIR), x + 2 * pair);
}

SIMD_INLINE void stream_pair_as(ops_dtype dtype, pair_form form, void *to, vf first, vf second) {
    if (dtype == OPS_BF16)
        vf_stream(to, pair_as_bf16(form, first, second));
#if defined(OPS_SIMD_AVX512_H) && !defined(OPS_EMULATE_AVX512)
    else if (dtype == OPS_F16) /* one store for the line, in place of four */
        vf_stream(to, (vf)_mm512_inserti64x4(_mm512_castsi256_si512(rounded_to_f16(first)),
                                             rounded_to_f16(second), 1));
#endif
    else
        vf_stream_as(dtype, to, first), vf_stream_as(dtype, float_at(dtype, to, LANES), second);
}

SIMD_INLINE void store_step_as(ops_dtype dtype, pair_form form, void *data, int64_t i,
                               const vf x[CHAINS], bool stream) {
    if (stream) {
        UNROLLED_FOR (pair, CHAINS / 2)
            stream_pair_as(dtype, form, float_at(dtype, data, i + pair * PAIR), x[2 * pair],
                           x[2 * pair + 1]);
    } else {
        UNROLLED_FOR (pair, CHAINS / 2)
            store_pair_as(dtype, form, float_at(dtype, data, i + pair * PAIR), x[2 * pair],
                          x[2 * pair + 1]);
    }
}

/* STEP elements from `i` on, with one branch on the type: a long loop then needs one instance. */
SIMD_INLINE void load_step(ops_dtype dtype, pair_form form, const void *data, int64_t i,
                           vf x[CHAINS]) {
    WITH_FLOAT_TYPE(dtype, load_step_as, form, data, i, x);
}

SIMD_INLINE void store_step(ops_dtype dtype, pair_form form, void *data, int64_t i,
                            const vf x[CHAINS], bool stream) {
    WITH_FLOAT_TYPE(dtype, store_step_as, form, data, i, x, stream);
}

SIMD_INLINE void add_step(ops_dtype dtype, pair_form form, const void *terms, int64_t i,
                          vf values[CHAINS]) {
    vf loaded[CHAINS];
    load_step(dtype, form, terms, i, loaded);
    UNROLLED_FOR (c, CHAINS)
        values[c] = vf_add(values[c], loaded[c]);
}

/* Up to a vector of elements, from `i` on, of a run whose elements lie `step` apart. */
SIMD_INLINE vf load_run(ops_dtype dtype, const void *run, int64_t step, int64_t i, int64_t count) {
    return vf_gather_upto_as(dtype, float_at(dtype, run, i * step), step, count);
}

SIMD_INLINE void store_run(ops_dtype dtype, void *run, int64_t step, int64_t i, int64_t count,
                           vf x) {
    vf_scatter_upto_as(dtype, float_at(dtype, run, i * step), step, x, count);
}

/* For a reduction: the elements from `i` on of a contiguous run, in some lanes, and `rest` in the
 * others. A last vector overlaps the one before, which is faster than loading part of one. */
SIMD_INLINE vf load_or(ops_dtype dtype, const void *run, int64_t i, int64_t length, vf rest) {
    if (length < LANES)
        return vf_first_upto(load_run(dtype, run, 1, 0, length), length, rest);
    int64_t first = min64(i, length - LANES);
    vf x = load_run(dtype, run, 1, first, LANES);
    return first == i ? x : vf_first_upto(rest, i - first, x);
}

/* load_run() and store_run() as calls, for tails and strides, whose code would otherwise dwarf the
 * loops'. */
static __attribute__((noinline, unused)) vf load_any(ops_dtype dtype, const void *run, int64_t step,
                                                     int64_t i, int64_t count) {
    return load_run(dtype, run, step, i, count);
}

static __attribute__((noinline, unused)) void store_any(ops_dtype dtype, void *run, int64_t step,
                                                        int64_t i, int64_t count, vf x) {
    store_run(dtype, run, step, i, count, x);
}

/* How a loop reaches its elements: `whole`, a constant, says that they are a contiguous vector. */
typedef struct lanes_at {
    ops_dtype dtype;
    bool whole;
    int64_t i, count;
    int fetched;    /* a constant too: the elements that it should prefetch */
    pair_form form; /* and so are these, for a member of a pair */
    int member;
} lanes_at;

SIMD_INLINE lanes_at whole_vector(ops_dtype dtype, int64_t i) {
    return (lanes_at){dtype, true, i, LANES, LANES};
}

/* Member 0 or 1 of the pair from `i` on. The first prefetches for both. */
SIMD_INLINE lanes_at of_pair(ops_dtype dtype, pair_form form, int64_t i, int member) {
    return (lanes_at){dtype, true, i + member * LANES, LANES, member ? 0 : PAIR, form, member};
}

SIMD_INLINE lanes_at any_vector(ops_dtype dtype, int64_t i, int64_t length) {
    return (lanes_at){dtype, false, i, length - i};
}

SIMD_INLINE vf load_lanes(lanes_at at, const void *run, int64_t step) {
    if (at.form >= ANY_ORDER) {
        vf pair[2];
        load_pair_as(at.dtype, at.form, float_at(at.dtype, run, at.i - at.member * LANES), pair);
        return pair[at.member];
    }
    if (at.whole)
        return vf_load_as(at.dtype, float_at(at.dtype, run, at.i));
    return at.dtype == OPS_F32 && step == 1 ? vf_load_upto((const float *)run + at.i, at.count)
                                            : load_any(at.dtype, run, step, at.i, at.count);
}

SIMD_INLINE void store_lanes(lanes_at at, void *run, int64_t step, vf x, bool stream) {
    if (at.whole)
        vf_store_or_stream_as(at.dtype, float_at(at.dtype, run, at.i), x, stream);
    else
        store_any(at.dtype, run, step, at.i, at.count, x);
}

/* Stores a gradient, after adding what is there if the call accumulates. */
SIMD_INLINE void store_gradient(lanes_at at, void *run, int64_t step, vf x, bool accumulate,
                                bool stream) {
    store_lanes(at, run, step, accumulate ? vf_add(x, load_lanes(at, run, step)) : x, stream);
}

/* The same for the pair that begins with `at`. */
SIMD_INLINE void store_gradient_pair(lanes_at at, void *run, vf first, vf second, bool accumulate,
                                     bool stream) {
    void *to = float_at(at.dtype, run, at.i);
    if (accumulate) {
        vf before[2];
        load_pair_as(at.dtype, at.form, to, before);
        first = vf_add(first, before[0]), second = vf_add(second, before[1]);
    }
    if (stream)
        stream_pair_as(at.dtype, at.form, to, first, second);
    else
        store_pair_as(at.dtype, at.form, to, first, second);
}

/* Runs a statement with `at` for each vector of a run from `first` below `end`. */
#define OVER_RUN(at, dtype, contiguous, first, end, ...)                                           \
    do {                                                                                           \
        int64_t next = (first);                                                                    \
        for (const int64_t last = (contiguous) ? (end)-LANES : -1; next <= last; next += LANES) {  \
            const lanes_at at = whole_vector(dtype, next);                                         \
            __VA_ARGS__;                                                                           \
        }                                                                                          \
        for (; next < (end); next += LANES) {                                                      \
            const lanes_at at = any_vector(dtype, next, end);                                      \
            __VA_ARGS__;                                                                           \
        }                                                                                          \
    } while (0)

/* The same with fewer turns of the loop. */
#define OVER_PAIRS(at, dtype, form, contiguous, first, end, ...)                                   \
    do {                                                                                           \
        int64_t paired = (first);                                                                  \
        for (const int64_t last = (contiguous) ? (end)-PAIR : -1; paired <= last; paired += PAIR)  \
            UNROLLED_FOR (member, 2) {                                                             \
                const lanes_at at = of_pair(dtype, form, paired, member);                          \
                __VA_ARGS__;                                                                       \
            }                                                                                      \
        OVER_RUN(at, dtype, contiguous, paired, end, __VA_ARGS__);                                 \
    } while (0)

/* x with zeros in the lanes that are past the end. */
SIMD_INLINE vf only_lanes(lanes_at at, vf x) {
    return vf_first_upto(x, at.count, vf_zero());
}

#endif
