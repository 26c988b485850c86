/* act.cuda: a thread takes two 16-byte chunks, or as many single elements where strides or
 * alignment allow no chunks. */
#include "act/runs.cuh"
#include "cuda/epilogue.cuh"

extern "C" {
#include "act/act.h"
}

namespace {

constexpr int THREADS = 256;
constexpr float MISH_IS_X = 20; /* from here on, its gate rounds to 1 */

template <int N>
constexpr int RUNS = N > 1 ? 2 : 8;

struct act_job {
    device_nest<ACT_OPERANDS> runs;
    int64_t slope_stride; /* within a run */
    activation act;
};

DEVICE float softplus(float x, float beta) {
    return fmaxf(x, 0) + log1pf(expf(-fabsf(beta * x))) / beta;
}

/* tanh(log(1 + e)) is n / (n + 2), with n = e * (e + 2). */
DEVICE float mish(float x) {
    float e = expf(fminf(x, MISH_IS_X)), n = e * (e + 2);
    return x * (n * fast_reciprocal(n + 2));
}

template <int N>
DEVICE void activate_any(const activation &act, float (&values)[N]) {
    auto each = [&](auto f) {
        UNROLLED_FOR (i, N)
            values[i] = f(values[i]);
    };
    switch (act.kind) {
    case OPS_ACT_ELU: return each([&](float x) { return x > 0 ? x : act.elu_alpha * expm1f(x); });
    case OPS_ACT_HARD_SIGMOID:
        return each([&](float x) {
            return clamp_keeping_nan(fmaf(act.gate_slope, x, act.gate_offset), 0, 1);
        });
    case OPS_ACT_SOFTPLUS: return each([&](float x) { return softplus(x, act.softplus_beta); });
    case OPS_ACT_MISH: return each([](float x) { return mish(x); });
    case OPS_ACT_ERF: return each([](float x) { return erff(x); });
    case OPS_ACT_EXP: return each([](float x) { return expf(x); });
    case OPS_ACT_LOG: return each([](float x) { return logf(x); });
    case OPS_ACT_SQRT: return each([](float x) { return sqrtf(x); });
    default: return activate(act, values);
    }
}

template <typename T, int N>
__global__ __launch_bounds__(THREADS) void activate_runs(const __grid_constant__ act_job job,
                                                         const T *x, const T *slopes, T *y) {
    const int64_t first = (int64_t)blockIdx.x * RUNS<N> * THREADS + threadIdx.x;
    auto has = [&](int run) { return first + run * THREADS < job.runs.size; };
    packet<T, N> loaded[RUNS<N>];
    follow_earlier_kernels();
    UNROLLED_FOR (run, RUNS<N>)
        loaded[run] = load_if<N>(has(run), x + job.runs.at(first + run * THREADS).of[ACT_X]);

    float values[RUNS<N> * N];
    UNROLLED_FOR (run, RUNS<N>)
        load_floats(loaded[run].at, part<N>(values, run));
    if (slopes) {
        UNROLLED_FOR (run, RUNS<N>) {
            const T *own = slopes + job.runs.at(first + run * THREADS).of[ACT_SLOPES];
            UNROLLED_FOR (i, N)
                if (has(run) && values[run * N + i] <= 0)
                    values[run * N + i] *= float(own[i * job.slope_stride]);
        }
    } else {
        activate_any(job.act, values);
    }
    UNROLLED_FOR (run, RUNS<N>)
        if (has(run))
            store_floats(y + job.runs.at(first + run * THREADS).of[ACT_Y], part<N>(values, run));
}

void propose(const request *r, offers *to) {
    const act_problem *p = (const act_problem *)r->problem;
    offer_streaming(r, to, has_runs(r, p->elements, p->dtype, {ACT_X, ACT_Y}),
                    2.0 * nest_size(&p->elements, 0), p->dtype);
}

ops_status run(const launch *l) {
    const act_problem *p = (const act_problem *)l->problem;
    return each_part(p->elements, p->dtype, l->config->knob[0],
                     [&](auto zero, auto width, const nest &part, auto start) {
                         constexpr int N = decltype(width)::value;
                         const act_job job = {{part, N}, part.loops[0].stride[ACT_SLOPES], p->act};
                         return launch_kernel(
                             l, activate_runs<decltype(zero), N>,
                             early_grid(ceil_div(job.runs.size, RUNS<N> * THREADS), THREADS), job,
                             start(l->data[ACT_X], ACT_X), start(l->data[ACT_SLOPES], ACT_SLOPES),
                             start(l->data[ACT_Y], ACT_Y));
                     });
}

ops_status check_types(const void *untyped) {
    const ops_act_args *args = (const ops_act_args *)untyped;
    TRY(check_cuda_float(args->x));
    TRY(check_type_like("slopes", args->slopes, args->x, false));
    return check_type_like("y", args->y, args->x, false);
}

const solver elements = {"act.cuda", nullptr, propose, run};
const solver *const solvers[] = {&elements, nullptr};

} // namespace

const solver_list act_cuda_solvers = {check_types, solvers};
