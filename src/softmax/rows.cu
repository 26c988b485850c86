/* softmax.cuda: a team of threads holds a row in registers, so that memory sees one read and one
 * write. On Hopper a team spans up to eight blocks, for rows of 131072 elements. */
#include "cuda/epilogue.cuh"
#include "softmax/rows.cuh"

namespace {

constexpr float LOG2_E = 1.44269504F;
constexpr int FEW_VALUES = 16; /* a row this short would leave half of one thread's values idle */

struct softmax_job : softmax_rows<SOFTMAX_OPERANDS> {
    bool log, strict;
};

/* Returns the sum of the weights, and leaves them in `values`, or with `log` their logarithms. */
template <int COUNT>
DEVICE float weigh(const softmax_job &job, float largest, float (&values)[COUNT]) {
    float sum = 0;
    auto weigh_by = [&](auto exponential) {
        UNROLLED_FOR (i, COUNT) {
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

template <typename T, int N, bool LONG, int VALUES = ROW_VALUES>
__global__ __launch_bounds__(TEAM_THREADS,
                             LONG ? 1
                             : VALUES == ROW_VALUES
                                 ? 2
                                 : 3) void normalize_rows(const __grid_constant__ softmax_job job,
                                                          const T *x, T *y) {
    team t(job.shape.team);
    const int64_t segments = LONG ? job.shape.segments : 1;
    const auto row = job.rows.at(t.index);
    const row_parts<N> parts(t, row.of[SOFTMAX_X], t.index < job.rows.size ? job.shape.length : 0,
                             job.ragged);
    x += row.of[SOFTMAX_X] + parts.head, y += row.of[SOFTMAX_Y] + parts.head;
    float values[VALUES], ends[ENDS], largest = -INFINITY, sum = 0;
    auto load = [&](int64_t segment) {
        row_share<N, VALUES> share(t, parts.body, segment);
        share.load(x, job.stride[SOFTMAX_X], values);
        UNROLLED_FOR (i, VALUES)
            values[i] = share.has(i / N) ? values[i] : -INFINITY;
    };
    follow_earlier_kernels();

    /* The maximum passes over a NaN, which then reaches every output through the sum. */
    parts.load_ends(x, -INFINITY, ends);
    for (int64_t segment = 0; segment < segments; segment++) {
        load(segment);
        UNROLLED_FOR (i, VALUES)
            largest = fmaxf(largest, values[i]);
    }
    largest = t.reduce(fmaxf(largest, fmaxf(ends[HEAD], ends[TAIL])),
                       [](float a, float b) { return fmaxf(a, b); });

    for (int64_t segment = 0; segment < segments; segment++) {
        if (LONG)
            load(segment);
        sum += weigh(job, largest, values);
    }
    if (job.ragged)
        sum += weigh(job, largest, ends);
    sum = t.sum(sum);

    const float factor = job.log ? 1 : 1 / sum, offset = job.log ? -logf(sum) : 0;
    for (int64_t segment = 0; segment < segments; segment++) {
        if (LONG)
            load(segment), weigh(job, largest, values);
        UNROLLED_FOR (i, VALUES)
            values[i] = fmaf(values[i], factor, offset);
        row_share<N, VALUES>(t, parts.body, segment).store(y, job.stride[SOFTMAX_Y], values);
    }
    UNROLLED_FOR (end, ENDS)
        if (parts.has[end])
            y[parts.at[end]] = T(fmaf(ends[end], factor, offset));
}

void propose(const request *r, offers *to) {
    offer_rows(r, to, SOFTMAX_OPERANDS);
}

ops_status run(const launch *l) {
    const softmax_problem *p = (const softmax_problem *)l->problem;
    const softmax_job job = {l, p->log, p->strict};
    return with_access(p->dtype, l->config->knob[0], [&](auto zero, auto width) {
        using T = decltype(zero);
        constexpr int N = decltype(width)::value;
        return launch_kernel(l,
                             job.shape.segments > 1 ? normalize_rows<T, N, true>
                             : N == 1 && job.shape.length <= FEW_VALUES
                                 ? normalize_rows<T, 1, false, FEW_VALUES>
                                 : normalize_rows<T, N, false>,
                             job.shape.team.grid_for(job.rows.size), job,
                             (const T *)l->data[SOFTMAX_X], (T *)l->data[SOFTMAX_Y]);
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
