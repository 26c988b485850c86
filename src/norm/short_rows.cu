/* norm.cuda_short_rows: layernorm and RMSnorm of rows that take a block or less, in chunks. Such a
 * row's time is latency, so a thread has few values, and asks for their scale and shift together
 * with x. */
#include "norm/statistics.cuh"

namespace {

enum { KNOB_VALUES };
constexpr int FEWER_VALUES = 16, MORE_VALUES = 24; /* of a thread */

/* It is small, since every line of it that a kernel reads is a miss in the constant cache. */
struct rows_job {
    team_shape team;
    int length;
    int64_t rows;
    float epsilon;
    bool centred;
    struct {
        void *data; /* null if absent */
        int64_t stride;
    } tensors[NEST_TENSORS];
    ops_dtype mean_type, inv_std_type;
};

template <typename T, int VALUES>
__global__
__launch_bounds__(TEAM_THREADS) void normalize_rows(const __grid_constant__ rows_job job) {
    constexpr int N = CHUNK_BYTES / sizeof(T), RUNS = VALUES / N;
    team t(job.team);
    const int first = t.member * N, step = t.shape.size * N;
    const int rest = t.index < job.rows ? job.length - first : 0;
    auto row_at = [&](int tensor) { return t.index * job.tensors[tensor].stride; };
    auto data = [&](int tensor) { return (T *)job.tensors[tensor].data; };
    auto fetch = [&](int tensor, packet<T, N>(&runs)[RUNS]) {
        const T *from = data(tensor) + row_at(tensor) + first;
        UNROLLED_FOR (run, RUNS)
            runs[run] = load_if<N>(data(tensor) && run * step < rest, from + run * step);
    };
    auto store = [&](int tensor, float(&values)[VALUES]) {
        T *to = data(tensor) + row_at(tensor) + first;
        UNROLLED_FOR (run, RUNS)
            if (run * step < rest)
                store_floats(to + run * step, part<N>(values, run));
    };
    packet<T, N> x[RUNS], scale[RUNS], shift[RUNS];
    follow_earlier_kernels();
    fetch(NORM_X, x), fetch(NORM_SCALE, scale), fetch(NORM_SHIFT, shift);
    float values[VALUES];
    UNROLLED_FOR (run, RUNS)
        load_floats(x[run].at, part<N>(values, run));
    if (data(NORM_RESIDUAL)) {
        fetch(NORM_RESIDUAL, x);
        UNROLLED_FOR (i, VALUES)
            values[i] += float(x[i / N].at[i % N]);
    }
    if (data(NORM_SUM))
        store(NORM_SUM, values);

    float mean = 0;
    if (job.centred) {
        UNROLLED_FOR (i, VALUES)
            mean += values[i];
        mean = t.sum(mean) * (1 / (float)job.length);
    }
    deviations spread = {};
    UNROLLED_FOR (i, VALUES)
        if (i / N * step < rest)
            spread.add(values[i] - mean);
    const float inv_std =
        __frsqrt_rn(total_of(t, spread).settle((float)job.length, job.centred, mean) + job.epsilon);

    UNROLLED_FOR (i, VALUES)
        values[i] = (values[i] - mean) * inv_std;
    UNROLLED_FOR (i, VALUES)
        if (data(NORM_SCALE))
            values[i] *= float(scale[i / N].at[i % N]);
    UNROLLED_FOR (i, VALUES)
        if (data(NORM_SHIFT))
            values[i] += float(shift[i / N].at[i % N]);
    store(NORM_Y, values);
    if (t.member == 0 && rest > 0 && data(NORM_MEAN))
        store_float(job.mean_type, data(NORM_MEAN), row_at(NORM_MEAN), mean);
    if (t.member == 0 && rest > 0 && data(NORM_INV_STD))
        store_float(job.inv_std_type, data(NORM_INV_STD), row_at(NORM_INV_STD), inv_std);
}

team_shape team_for(const machine *m, const norm_problem *p, int64_t values) {
    return shape_team(m, ceil_div(nest_size(&p->members, 0), values), false);
}

const char *refuse(const request *r) {
    const norm_problem *p = (const norm_problem *)r->problem;
    const int64_t length = nest_size(&p->members, 0);
    if (!is_row_norm(p->kind) || length == 0 || length > TEAM_THREADS * FEWER_VALUES ||
        !has_row_chunks(r))
        return "it is for a layernorm or RMSnorm with short rows, in aligned runs of 16 bytes";
    for (int t : {NORM_SCALE, NORM_SHIFT})
        if (p->dtype[t] && p->dtype[t] != p->dtype[NORM_X])
            return "the scale and shift must have x's type";
    return NULL;
}

/* Teams within a warp beat the general kernel. Larger ones do while the call is short. */
void propose(const request *r, offers *to) {
    const double latency_saved = 0.7e-6, block_slowdown = 1.15, warp_speedup = 0.9;
    const norm_problem *p = (const norm_problem *)r->problem;
    const team_shape more = team_for(r->machine, p, MORE_VALUES);
    const bool is_smaller =
        more.size <= WARP && more.size < team_for(r->machine, p, FEWER_VALUES).size;
    const double bytes = 2 * norm_elements(p) * float_bytes(p->dtype[NORM_X]);
    config c = {{is_smaller ? MORE_VALUES : FEWER_VALUES}};
    c.seconds = CUDA_LAUNCH_SECONDS - latency_saved +
                cuda_memory_seconds(r->machine, bytes) *
                    (more.size <= WARP ? warp_speedup : block_slowdown);
    offer(to, &c);
}

ops_status run(const launch *l) {
    const norm_problem *p = (const norm_problem *)l->problem;
    const int64_t values = l->config->knob[KNOB_VALUES];
    rows_job job = {team_for(l->machine, p, values),
                    (int)p->members.loops[0].size,
                    p->groups.loops[0].size,
                    p->epsilon,
                    p->kind == OPS_KIND_LAYERNORM,
                    {},
                    p->dtype[NORM_MEAN],
                    p->dtype[NORM_INV_STD]};
    for (int t = 0; t < NEST_TENSORS; t++)
        job.tensors[t] = {norm_data(l, t), p->groups.loops[0].stride[t]};
    return with_float_type(p->dtype[NORM_X], [&](auto zero) {
        using T = decltype(zero);
        return launch_kernel(l,
                             values == MORE_VALUES ? normalize_rows<T, MORE_VALUES>
                                                   : normalize_rows<T, FEWER_VALUES>,
                             job.team.grid_for(job.rows), job);
    });
}

} // namespace

const solver norm_cuda_short_rows = {"norm.cuda_short_rows", refuse, propose, run};
