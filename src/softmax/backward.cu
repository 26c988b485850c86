/* softmax_backward.cuda: as in the forward kernel, a team holds a row of y and of dy in registers.
 */
#include "cuda/gradient.cuh"
#include "cuda/team.cuh"

extern "C" {
#include "core/float_types.h"
#include "softmax/backward.h"
}

namespace {

struct backward_job {
    device_nest<DSOFTMAX_OPERANDS> rows;
    row_shape shape;
    int64_t stride[DSOFTMAX_OPERANDS];
    bool log, accumulate;
};

template <typename T, int N>
__global__ __launch_bounds__(TEAM_THREADS) void chain_rows(const __grid_constant__ backward_job job,
                                                           const T *y, const T *dy, T *dx) {
    team t(job.shape.team);
    const int64_t length = t.index < job.rows.size ? job.shape.length : 0;
    const auto row = job.rows.at(t.index);
    y += row.of[DSOFTMAX_Y], dy += row.of[DSOFTMAX_DY], dx += row.of[DSOFTMAX_DX];
    float values[ROW_VALUES], d[ROW_VALUES], sum = 0;
    auto load = [&](const row_share<N> &share) {
        share.load(y, job.stride[DSOFTMAX_Y], values);
        share.load(dy, job.stride[DSOFTMAX_DY], d);
    };
    follow_earlier_kernels();

    int64_t segment = 0;
    do {
        load({t, length, segment});
        UNROLLED_FOR (i, ROW_VALUES)
            sum = fmaf(d[i], job.log ? 1 : values[i], sum);
    } while (++segment < job.shape.segments);
    sum = t.sum(sum);

    /* The last segment is still in registers. */
    while (true) {
        const row_share<N> share(t, length, --segment);
        if (job.log) {
            UNROLLED_FOR (i, ROW_VALUES)
                d[i] = fmaf(-sum, expf(values[i]), d[i]);
        } else {
            UNROLLED_FOR (i, ROW_VALUES)
                d[i] = values[i] * (d[i] - sum);
        }
        UNROLLED_FOR (run, share.RUNS)
            if (share.has(run))
                store_gradient(share.address(dx, job.stride[DSOFTMAX_DX], run), part<N>(d, run),
                               job.accumulate);
        if (segment == 0)
            return;
        load({t, length, segment - 1});
    }
}

void propose(const request *r, offers *to) {
    const softmax_problem *p = (const softmax_problem *)r->problem;
    bool chunks = p->along.size % chunk_elements(p->dtype) == 0;
    for (int t = 0; t < DSOFTMAX_OPERANDS; t++)
        chunks = chunks && p->along.stride[t] == 1 && r->alignment[t] >= CHUNK_BYTES &&
                 steps_by_chunks(&p->rows, 0, t, p->dtype);
    offer_streaming(r, to, chunks, 3.0 * p->along.size * nest_size(&p->rows, 0), p->dtype);
}

ops_status run(const launch *l) {
    const softmax_problem *p = (const softmax_problem *)l->problem;
    const int64_t *stride = p->along.stride;
    backward_job job = {p->rows,
                        {l->machine, p->along.size, llabs(stride[DSOFTMAX_Y]) > 1},
                        {stride[DSOFTMAX_Y], stride[DSOFTMAX_DY], stride[DSOFTMAX_DX]},
                        p->log,
                        p->accumulate};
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
