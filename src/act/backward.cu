/* act_backward.cuda: a thread takes two 16-byte chunks of dx, or a few single elements where
 * strides or alignment allow no chunks. PReLU's dslopes is a pass of its own, before that. */
#include "act/derivative.cuh"
#include "act/runs.cuh"
#include "cuda/broadcast_sum.cuh"
#include "cuda/gradient.cuh"

namespace {

constexpr int THREADS = 256, RUNS = 2;

struct backward_job {
    device_nest<DACT_DSLOPES> runs;
    int64_t slope_stride; /* within a run */
    device_derivative act;
    bool from_y, accumulate;
};

template <int N>
DEVICE void chain_from_x(const device_derivative &act, const float (&x)[N], float (&d)[N]) {
#define CHAIN_ALL(kind)                                                                            \
    case kind:                                                                                     \
        UNROLLED_FOR (i, N)                                                                        \
            d[i] = chain_as<kind>(act, x[i], d[i]);                                                \
        break
    switch (act.kind <= OPS_ACT_CLAMP ? OPS_ACT_CLAMP : act.kind) {
        CHAIN_ALL(OPS_ACT_CLAMP);
        CHAIN_ALL(OPS_ACT_LEAKY_RELU);
        CHAIN_ALL(OPS_ACT_SIGMOID);
        CHAIN_ALL(OPS_ACT_TANH);
        CHAIN_ALL(OPS_ACT_SILU);
        CHAIN_ALL(OPS_ACT_HARD_SWISH);
        CHAIN_ALL(OPS_ACT_GELU);
        CHAIN_ALL(OPS_ACT_GELU_TANH);
        CHAIN_ALL(OPS_ACT_ELU);
        CHAIN_ALL(OPS_ACT_HARD_SIGMOID);
        CHAIN_ALL(OPS_ACT_SOFTPLUS);
        CHAIN_ALL(OPS_ACT_MISH);
        CHAIN_ALL(OPS_ACT_ERF);
        CHAIN_ALL(OPS_ACT_EXP);
        CHAIN_ALL(OPS_ACT_LOG);
        CHAIN_ALL(OPS_ACT_SQRT);
    default: break;
    }
#undef CHAIN_ALL
}

/* Returns false for a function that treats y as it would x. */
template <int N>
DEVICE bool chain_from_y(const activation &act, const float (&values)[N], float (&d)[N]) {
    auto each = [&](auto f) {
        UNROLLED_FOR (i, N)
            d[i] = f(values[i], d[i]);
        return true;
    };
    switch (act.kind) {
    case OPS_ACT_SIGMOID: return each([](float y, float dy) { return dy * (y * (1 - y)); });
    case OPS_ACT_TANH: return each([](float y, float dy) { return dy * fmaf(-y, y, 1); });
    case OPS_ACT_ELU:
        return each([&](float y, float dy) { return y > 0 ? dy : dy * (y + act.elu_alpha); });
    case OPS_ACT_HARD_SIGMOID:
        return each([&](float y, float dy) { return y <= 0 || y >= 1 ? 0 : dy * act.gate_slope; });
    case OPS_ACT_EXP: return each([](float y, float dy) { return dy * y; });
    case OPS_ACT_SQRT: return each([](float y, float dy) { return 0.5F * dy / y; });
    default: return false;
    }
}

template <typename T, int N>
__global__ __launch_bounds__(THREADS) void chain_runs(const __grid_constant__ backward_job job,
                                                      const T *dy, const T *x, const T *slopes,
                                                      T *dx) {
    const int64_t first = (int64_t)blockIdx.x * RUNS * THREADS + threadIdx.x;
    auto has = [&](int run) { return first + run * THREADS < job.runs.size; };
    offsets<DACT_DSLOPES> at[RUNS];
    packet<T, N> loaded[RUNS][2];
    UNROLLED_FOR (run, RUNS)
        at[run] = job.runs.at(first + run * THREADS);
    follow_earlier_kernels();
    UNROLLED_FOR (run, RUNS) {
        loaded[run][0] = load_if<N>(has(run), x + at[run].of[DACT_X]);
        loaded[run][1] = load_if<N>(has(run), dy + at[run].of[DACT_DY]);
    }
    float given[RUNS * N], d[RUNS * N];
    UNROLLED_FOR (run, RUNS) {
        load_floats(loaded[run][0].at, part<N>(given, run));
        load_floats(loaded[run][1].at, part<N>(d, run));
    }
    if (slopes) {
        UNROLLED_FOR (i, RUNS * N)
            if (has(i / N) && !(given[i] > 0))
                d[i] *= float(slopes[at[i / N].of[DACT_SLOPES] + i % N * job.slope_stride]);
    } else if (!job.from_y || !chain_from_y(job.act, given, d)) {
        chain_from_x(job.act, given, d);
    }
    UNROLLED_FOR (run, RUNS)
        if (has(run))
            store_gradient(dx + at[run].of[DACT_DX], part<N>(d, run), job.accumulate);
}

struct slope_term {
    ops_dtype dtype;
    const void *x, *dy;

    DEVICE float operator()(const term_place &at) const {
        float value = load_float(dtype, x, at.of[DACT_X]),
              d = load_float(dtype, dy, at.of[DACT_DY]);
        return value > 0 ? 0 : value * d;
    }
};

void propose(const request *r, offers *to) {
    const act_backward_problem *p = (const act_backward_problem *)r->problem;
    const nest *n = &p->elements;
    const bool chunks = has_runs(r, *n, p->dtype, {DACT_DY, DACT_X, DACT_DX});
    config c = {{chunks && r->alignment[DACT_Y] >= CHUNK_BYTES}};
    double passes = 3 * p->has_dx + (p->dslopes_dtype ? 2 : 0);
    c.seconds = CUDA_LAUNCH_SECONDS +
                cuda_memory_seconds(r->machine, passes * nest_size(n, 0) * float_bytes(p->dtype));
    if (p->dslopes_dtype)
        c.shared_bytes = sum_workspace_bytes(r->machine, sum_of_slopes(p));
    offer(to, &c);
}

ops_status run(const launch *l) {
    const act_backward_problem *p = (const act_backward_problem *)l->problem;
    if (p->dslopes_dtype)
        TRY(launch_sum(l, sum_of_slopes(p), slope_term{p->dtype, l->data[DACT_X], l->data[DACT_DY]},
                       {l->data[DACT_DSLOPES], p->dslopes_dtype, p->accumulate}, l->shared));
    if (!p->has_dx)
        return OPS_OK;
    return each_part(
        p->elements, p->dtype, l->config->knob[0],
        [&](auto zero, auto width, const nest &part, auto start) {
            constexpr int N = decltype(width)::value;
            const backward_job job = {
                {part, N}, part.loops[0].stride[DACT_SLOPES], p->act, p->from_y, p->accumulate};
            return launch_kernel(
                l, chain_runs<decltype(zero), N>,
                early_grid(ceil_div(job.runs.size, RUNS * THREADS), THREADS), job,
                start(l->data[DACT_DY], DACT_DY), start((void *)act_source(l), DACT_X),
                start(l->data[DACT_SLOPES], DACT_SLOPES), start(l->data[DACT_DX], DACT_DX));
        });
}

const solver elements = {"act_backward.cuda", nullptr, propose, run};
const solver *const solvers[] = {&elements, nullptr};

} // namespace

const solver_list act_backward_cuda_solvers = {check_act_backward_types, solvers};
