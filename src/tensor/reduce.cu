/* Reductions on CUDA. A team of threads shares the terms of an output, and then merges in shared
 * memory. Neighbouring threads, and the elements of a packet, lie as x does: along the terms or
 * across the outputs. With few outputs, several blocks split the terms and a second kernel merges.
 */
#include "cuda/streaming.cuh"

#include <cmath>

extern "C" {
#include "tensor/reduce.h"
}

namespace {

enum { KNOB_ACROSS, KNOB_PACKET, KNOB_TEAM, KNOB_SPLITS };
constexpr int THREADS = 256, LOADS_AT_ONCE = 4;

/* A sum, or the greatest value so far; x is negated where the least is sought. */
struct partial {
    float value;
    int64_t position;
};

template <bool SUMS>
DEVICE partial neutral() {
    return {SUMS ? 0 : -INFINITY, INT64_MAX};
}

template <bool SUMS>
DEVICE partial merged(partial a, partial b) {
    if (SUMS)
        return {a.value + b.value, 0};
    bool a_wins = beats(OPS_REDUCE_MAX, a.value, b.value) ||
                  (!beats(OPS_REDUCE_MAX, b.value, a.value) && a.position < b.position);
    return a_wins ? a : b;
}

struct job {
    device_nest<REDUCE_OPERANDS> kept;
    device_nest<1> reduced;
    const void *x;
    void *y;
    partial *partials; /* by output, then by split */
    ops_dtype y_type;
    ops_reduce_fn fn;
    int64_t terms, y_step;
    int team;
    radix splits;
};

DEVICE void store(const job &j, int64_t at, partial result) {
    if (j.y_type == OPS_S64)
        ((int64_t *)j.y)[at] = result.position;
    else if (j.y_type == OPS_S32)
        ((int32_t *)j.y)[at] = (int32_t)result.position;
    else
        store_float(j.y_type, j.y, at,
                    j.fn == OPS_REDUCE_MEAN ? result.value / (float)j.terms
                    : seeks_least(j.fn)     ? -result.value
                                            : result.value);
}

/* Member m of the team is `m * spacing` threads past the first, which gets the result. */
template <bool SUMS>
DEVICE partial merge_team(partial own, int member, int team, int spacing) {
    __shared__ partial all[THREADS];
    for (int distance = team / 2; distance > 0; distance /= 2) {
        if (member >= distance && member < 2 * distance)
            all[threadIdx.x] = own;
        __syncthreads();
        if (member < distance)
            own = merged<SUMS>(own, all[threadIdx.x + distance * spacing]);
    }
    __syncthreads();
    return own;
}

/* Takes in the packets `first`, `first + step`, and so on. A thread's positions only grow. */
template <typename T, int N, bool ACROSS, bool SUMS>
DEVICE void accumulate(const job &j, const T *x, int64_t first, int64_t step,
                       partial (&results)[ACROSS ? N : 1]) {
    float sign = seeks_least(j.fn) ? -1 : 1;
    for (partial &result : results)
        result.position = first < j.reduced.size ? first * (ACROSS ? 1 : N) : INT64_MAX;
    for (; first < j.reduced.size; first += LOADS_AT_ONCE * step) {
        float values[LOADS_AT_ONCE][N], block[ACROSS ? N : 1] = {};
        int64_t at[LOADS_AT_ONCE];
        UNROLLED_FOR (load, LOADS_AT_ONCE)
            at[load] = j.reduced.at(min(first + load * step, j.reduced.size - 1)).of[REDUCE_X];
        UNROLLED_FOR (load, LOADS_AT_ONCE)
            load_floats(x + at[load], values[load]);
        UNROLLED_FOR (load, LOADS_AT_ONCE)
            UNROLLED_FOR (i, N) {
                int64_t index = first + load * step;
                partial &result = results[ACROSS ? i : 0];
                if (SUMS)
                    block[ACROSS ? i : 0] += index < j.reduced.size ? values[load][i] : 0;
                else if (index < j.reduced.size &&
                         beats(OPS_REDUCE_MAX, sign * values[load][i], result.value))
                    result = {sign * values[load][i], ACROSS ? index : index * N + i};
            }
        UNROLLED_FOR (i, SUMS ? (ACROSS ? N : 1) : 0)
            results[i].value += block[i];
    }
}

template <typename T, int N, bool ACROSS, bool SUMS>
__global__ void __launch_bounds__(THREADS) reduce(const __grid_constant__ job j) {
    constexpr int OUTPUTS = ACROSS ? N : 1;
    int teams = THREADS / j.team;
    int member = ACROSS ? threadIdx.x / teams : threadIdx.x % j.team;
    int64_t block = blockIdx.x, split = j.splits.peel(block);
    int64_t unit = block * teams + (ACROSS ? threadIdx.x % teams : threadIdx.x / j.team);
    const auto [at] = j.kept.at(unit);
    partial results[OUTPUTS];
    UNROLLED_FOR (i, OUTPUTS)
        results[i] = neutral<SUMS>();
    if (unit < j.kept.size)
        accumulate<T, N, ACROSS, SUMS>(j, (const T *)j.x + at[REDUCE_X], split * j.team + member,
                                       j.splits.size * j.team, results);
    UNROLLED_FOR (i, OUTPUTS) {
        partial result = merge_team<SUMS>(results[i], member, j.team, ACROSS ? teams : 1);
        if (member > 0 || unit >= j.kept.size)
            continue;
        if (j.splits.size > 1)
            j.partials[(unit * OUTPUTS + i) * j.splits.size + split] = result;
        else
            store(j, at[REDUCE_Y] + i * j.y_step, result);
    }
}

/* A warp for each output. */
template <bool SUMS>
__global__ void __launch_bounds__(THREADS) merge_splits(const __grid_constant__ job j) {
    int64_t output = thread_position() / WARP;
    int member = threadIdx.x % WARP;
    partial result = neutral<SUMS>();
    await_earlier_kernels();
    for (int64_t split = member; split < j.splits.size && output < j.kept.size; split += WARP)
        result = merged<SUMS>(result, j.partials[output * j.splits.size + split]);
    result = merge_team<SUMS>(result, member, WARP, 1);
    if (member == 0 && output < j.kept.size)
        store(j, j.kept.at(output).of[REDUCE_Y], result);
}

int64_t packet_size(const request *r, bool across) {
    const reduce_problem *p = (const reduce_problem *)r->problem;
    const nest &packed = across ? p->kept : p->reduced, &other = across ? p->reduced : p->kept;
    int64_t size = CHUNK_BYTES / float_bytes(p->dtype[REDUCE_X]);
    bool fits = packed.loops[0].stride[REDUCE_X] == 1 && packed.loops[0].size % size == 0 &&
                steps_by(&packed, 1, REDUCE_X, size) && steps_by(&other, 0, REDUCE_X, size) &&
                r->alignment[REDUCE_X] >= CHUNK_BYTES;
    return fits ? size : 1;
}

/* The least power of two that reaches `count`, but at most `most`. */
int64_t power_for(int64_t count, int64_t most) {
    int64_t power = 1;
    while (power < count && power < most)
        power *= 2;
    return power;
}

void propose(const request *r, offers *to) {
    const int64_t BLOCKS_PER_PROCESSOR = 4, LOADS_PER_THREAD = 2 * LOADS_AT_ONCE;
    const reduce_problem *p = (const reduce_problem *)r->problem;
    /* Reproducible sums have an order that depends on the number of terms alone. */
    bool across = !r->reproducible && reduces_across(p);
    int64_t size = r->reproducible ? 1 : packet_size(r, across);
    int64_t units = p->outputs / (across ? size : 1), loads = p->terms / (across ? 1 : size);
    int64_t team = across ? power_for(loads / LOADS_AT_ONCE, THREADS / power_for(units, WARP))
                          : power_for(ceil_div(loads, LOADS_AT_ONCE), THREADS);
    int64_t room = BLOCKS_PER_PROCESSOR * r->machine->processors;
    /* With outputs to spare, smaller teams have less to merge. */
    while (!across && !r->reproducible && team > WARP && units * team >= 4 * room * THREADS)
        team /= 2;
    int64_t blocks = ceil_div(units * team, THREADS);
    int64_t most = r->reproducible
                       ? 1
                       : clamp64(loads / (team * LOADS_PER_THREAD), 1, max64(room / blocks, 1));
    for (int64_t splits = most;; splits = 1) {
        config c = {{across, size, team, splits}};
        c.shared_bytes = splits > 1 ? p->outputs * splits * (int64_t)sizeof(partial) : 0;
        double bytes = (double)p->outputs * (double)p->terms * float_bytes(p->dtype[REDUCE_X]);
        c.seconds = (splits > 1 ? 2 : 1) * CUDA_LAUNCH_SECONDS +
                    cuda_memory_seconds(r->machine, bytes) *
                        fmax((double)room / (double)(blocks * splits), 1);
        offer(to, &c);
        if (splits == 1)
            return;
    }
}

template <bool SUMS>
ops_status run_as(const launch *l) {
    const reduce_problem *p = (const reduce_problem *)l->problem;
    const int64_t *knob = l->config->knob;
    bool across = knob[KNOB_ACROSS];
    int64_t size = knob[KNOB_PACKET], splits = knob[KNOB_SPLITS];
    job j = {{p->kept, across ? size : 1},
             {p->reduced, across ? 1 : size},
             l->data[REDUCE_X],
             l->data[REDUCE_Y],
             (partial *)l->shared,
             p->dtype[REDUCE_Y],
             p->fn,
             p->terms,
             p->kept.loops[0].stride[REDUCE_Y],
             (int)knob[KNOB_TEAM],
             splits};
    TRY(with_float_type(p->dtype[REDUCE_X], [&](auto zero) {
        using T = decltype(zero);
        constexpr int N = CHUNK_BYTES / sizeof(T);
        auto kernel = across ? (size > 1 ? reduce<T, N, true, SUMS> : reduce<T, 1, true, SUMS>)
                             : (size > 1 ? reduce<T, N, false, SUMS> : reduce<T, 1, false, SUMS>);
        return launch_kernel(l, kernel, {ceil_div(j.kept.size * j.team, THREADS) * splits, THREADS},
                             j);
    }));
    if (splits == 1)
        return OPS_OK;
    j.kept = p->kept;
    return launch_kernel(l, merge_splits<SUMS>,
                         {ceil_div(p->outputs * WARP, THREADS), THREADS, 0, 0, true}, j);
}

ops_status run(const launch *l) {
    return is_sum(((const reduce_problem *)l->problem)->fn) ? run_as<true>(l) : run_as<false>(l);
}

const solver teams = {"reduce.cuda_teams", nullptr, propose, run};
const solver *const solvers[] = {&teams, nullptr};

} // namespace

const solver_list reduce_cuda_solvers = {check_reduce_types, solvers};
