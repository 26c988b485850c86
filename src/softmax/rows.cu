/* softmax.cuda: a team of threads holds a row in registers, so that memory sees one read and one
 * write. On Hopper a team spans up to eight blocks, for rows of 131072 elements. */
#include "cuda/epilogue.cuh"
#include "cuda/team.cuh"

extern "C" {
#include "softmax/softmax.h"
}

namespace {

constexpr float LOG2_E = 1.44269504F;

struct softmax_job {
    device_nest<SOFTMAX_OPERANDS> rows;
    row_shape shape;
    int64_t x_stride, y_stride;
    bool log, strict;
};

/* Returns the sum of the weights, and leaves them in `values`, or with `log` their logarithms. */
DEVICE float weigh(const softmax_job &job, float largest, float (&values)[ROW_VALUES]) {
    float sum = 0;
    auto weigh_by = [&](auto exponential) {
        UNROLLED_FOR (i, ROW_VALUES) {
            float difference = values[i] - largest, weight = exponential(difference);
            sum += weight;
            values[i] = job.log ? difference : weight;
        }
    };
    if (job.strict)
        weigh_by([](float x) { return expf(x); });
    else
        weigh_by([](float x) { return fast_exp2(x * LOG2_E); });
    return sum;
}

template <typename T, int N, bool LONG>
__global__ __launch_bounds__(TEAM_THREADS, LONG ? 1 : 2) void normalize_rows(
    const __grid_constant__ softmax_job job, const T *x, T *y) {
    team t(job.shape.team);
    const int64_t length = t.index < job.rows.size ? job.shape.length : 0;
    const int64_t segments = LONG ? job.shape.segments : 1;
    const auto row = job.rows.at(t.index);
    x += row.of[SOFTMAX_X], y += row.of[SOFTMAX_Y];
    float values[ROW_VALUES], largest = -INFINITY, sum = 0;
    auto load = [&](int64_t segment) {
        row_share<N> share(t, length, segment);
        share.load(x, job.x_stride, values);
        UNROLLED_FOR (i, ROW_VALUES)
            values[i] = share.has(i / N) ? values[i] : -INFINITY;
    };
    follow_earlier_kernels();

    /* The maximum passes over a NaN, which then reaches every output through the sum. */
    for (int64_t segment = 0; segment < segments; segment++) {
        load(segment);
        UNROLLED_FOR (i, ROW_VALUES)
            largest = fmaxf(largest, values[i]);
    }
    largest = t.reduce(largest, [](float a, float b) { return fmaxf(a, b); });

    for (int64_t segment = 0; segment < segments; segment++) {
        if (LONG)
            load(segment);
        sum += weigh(job, largest, values);
    }
    sum = t.sum(sum);

    const float factor = job.log ? 1 : 1 / sum, offset = job.log ? -logf(sum) : 0;
    for (int64_t segment = 0; segment < segments; segment++) {
        if (LONG)
            load(segment), weigh(job, largest, values);
        UNROLLED_FOR (i, ROW_VALUES)
            values[i] = fmaf(values[i], factor, offset);
        row_share<N>(t, length, segment).store(y, job.y_stride, values);
    }
}

void propose(const request *r, offers *to) {
    const softmax_problem *p = (const softmax_problem *)r->problem;
    bool chunks = p->along.size % chunk_elements(p->dtype) == 0;
    for (int t = 0; t < SOFTMAX_OPERANDS; t++)
        chunks = chunks && p->along.stride[t] == 1 && r->alignment[t] >= CHUNK_BYTES &&
                 steps_by_chunks(&p->rows, 0, t, p->dtype);
    offer_streaming(r, to, chunks, 2.0 * p->along.size * nest_size(&p->rows, 0), p->dtype);
}

ops_status run(const launch *l) {
    const softmax_problem *p = (const softmax_problem *)l->problem;
    const int64_t *stride = p->along.stride;
    softmax_job job = {p->rows,
                       {l->machine, p->along.size, llabs(stride[SOFTMAX_X]) > 1},
                       stride[SOFTMAX_X],
                       stride[SOFTMAX_Y],
                       p->log,
                       p->strict};
    return with_access(p->dtype, l->config->knob[0], [&](auto zero, auto width) {
        using T = decltype(zero);
        constexpr int N = decltype(width)::value;
        return launch_kernel(
            l, job.shape.segments > 1 ? normalize_rows<T, N, true> : normalize_rows<T, N, false>,
            job.shape.team.grid_for(job.rows.size), job, (const T *)l->data[SOFTMAX_X],
            (T *)l->data[SOFTMAX_Y]);
    });
}

ops_status check_types(const void *untyped) {
    const ops_softmax_args *args = (const ops_softmax_args *)untyped;
    TRY(check_cuda_float(args->x));
    return check_type_like("y", args->y, args->x, false);
}

const solver rows = {"softmax.cuda", nullptr, propose, run};
const solver *const solvers[] = {&rows, nullptr};

} // namespace

const solver_list softmax_cuda_solvers = {check_types, solvers};
