/* How the activations and their gradients go through a nest: in runs of one chunk, and then of one
 * element for what the chunks leave. */
#ifndef OPS_ACT_RUNS_CUH
#define OPS_ACT_RUNS_CUH

#include "cuda/streaming.cuh"

#include <initializer_list>

/* Whether these operands, which are also tensors of the nest, can move in chunks. */
inline bool has_runs(const request *r, const nest &n, ops_dtype dtype,
                     std::initializer_list<int> operands) {
    for (int t : operands)
        if (n.loops[0].stride[t] != 1 || r->alignment[t] < CHUNK_BYTES ||
            !steps_by_chunks(&n, 1, t, dtype))
            return false;
    return n.rank == 1 || n.loops[0].size % chunk_elements(dtype) == 0;
}

/* Calls f(zero, width, part, start) for each of the two parts, where start(data, tensor) gives a
 * typed pointer to the part's first element. */
template <typename F>
ops_status each_part(const nest &n, ops_dtype dtype, bool chunks, F f) {
    auto run_part = [&](int64_t first, int64_t end, bool in_chunks) {
        return with_access(dtype, in_chunks, [&](auto zero, auto width) {
            nest part = n;
            part.loops[0].size = end - first;
            return f(zero, width, part, [&](void *data, int tensor) {
                return (decltype(zero) *)data + first * n.loops[0].stride[tensor];
            });
        });
    };
    const int64_t size = n.loops[0].size, whole = chunks ? size - size % chunk_elements(dtype) : 0;
    TRY(run_part(0, whole, true));
    return run_part(whole, size, false);
}

#endif
