/* softmax_backward.cuda: as in the forward kernel, a team holds a row of y and of dy in registers.
 */
#include "cuda/gradient.cuh"
#include "softmax/rows.cuh"

extern "C" {
#include "core/float_types.h"
#include "softmax/backward.h"
}

namespace {

struct backward_job : softmax_rows<DSOFTMAX_OPERANDS> {
    bool log, accumulate;
};

template <int COUNT>
DEVICE void add_terms(bool log, const float (&y)[COUNT], const float (&dy)[COUNT], float &sum) {
    UNROLLED_FOR (i, COUNT)
        sum = fmaf(dy[i], log ? 1 : y[i], sum);
}

/* Turns dy into dx. */
template <int COUNT>
DEVICE void chain(bool log, float sum, const float (&y)[COUNT], float (&d)[COUNT]) {
    if (log) {
        UNROLLED_FOR (i, COUNT)
            d[i] = fmaf(-sum, expf(y[i]), d[i]);
    } else {
        UNROLLED_FOR (i, COUNT)
            d[i] = y[i] * (d[i] - sum);
    }
}

template <typename T, int N>
__global__ __launch_bounds__(TEAM_THREADS) void chain_rows(const __grid_constant__ backward_job job,
                                                           const T *y, const T *dy, T *dx) {
    team t(job.shape.team);
    const auto row = job.rows.at(t.index);
    const row_parts<N> parts(t, row.of[DSOFTMAX_Y], t.index < job.rows.size ? job.shape.length : 0,
                             job.ragged);
    y += row.of[DSOFTMAX_Y] + parts.head, dy += row.of[DSOFTMAX_DY] + parts.head;
    dx += row.of[DSOFTMAX_DX] + parts.head;
    float values[ROW_VALUES], d[ROW_VALUES], end_values[ENDS], end_d[ENDS], sum = 0;
    auto load = [&](const row_share<N> &share) {
        share.load(y, job.stride[DSOFTMAX_Y], values);
        share.load(dy, job.stride[DSOFTMAX_DY], d);
    };
    follow_earlier_kernels();

    parts.load_ends(y, 0, end_values), parts.load_ends(dy, 0, end_d);
    int64_t segment = 0;
    do {
        load({t, parts.body, segment});
        add_terms(job.log, values, d, sum);
    } while (++segment < job.shape.segments);
    add_terms(job.log, end_values, end_d, sum);
    sum = t.sum(sum);

    if (job.ragged)
        chain(job.log, sum, end_values, end_d);
    UNROLLED_FOR (end, ENDS)
        if (parts.has[end])
            store_gradient<1>(dx + parts.at[end], {end_d[end]}, job.accumulate);
    /* The last segment is still in registers. */
    while (true) {
        const row_share<N> share(t, parts.body, --segment);
        chain(job.log, sum, values, d);
        UNROLLED_FOR (run, share.RUNS)
            if (share.has(run))
                store_gradient(share.address(dx, job.stride[DSOFTMAX_DX], run), part<N>(d, run),
                               job.accumulate);
        if (segment == 0)
            return;
        load({t, parts.body, segment - 1});
    }
}

void propose(const request *r, offers *to) {
    offer_rows(r, to, DSOFTMAX_OPERANDS);
}

ops_status run(const launch *l) {
    const softmax_problem *p = (const softmax_problem *)l->problem;
    const backward_job job = {l, p->log, p->accumulate};
    return with_access(p->dtype, l->config->knob[0], [&](auto zero, auto width) {
        using T = decltype(zero);
        return launch_kernel(l, chain_rows<T, decltype(width)::value>,
                             job.shape.team.grid_for(job.rows.size), job,
                             (const T *)l->data[DSOFTMAX_Y], (const T *)l->data[DSOFTMAX_DY],
                             (T *)l->data[DSOFTMAX_DX]);
    });
}

const solver rows = {"softmax_backward.cuda", nullptr, propose, run};
const solver *const solvers[] = {&rows, nullptr};

} // namespace

const solver_list softmax_backward_cuda_solvers = {check_one_float_type, solvers};
