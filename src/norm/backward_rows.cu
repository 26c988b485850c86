/* norm_backward.cuda_rows: layernorm and RMSnorm in one pass. As many teams as the GPU holds take
 * the rows in turn. A thread keeps to its columns, so their scale and their running dscale and
 * dshift stay in registers; a second kernel adds up those of the teams.
 *
 * That leaves no registers for the next row, so the chunks of x and dy for it wait in
 * shared memory, and those of a residual and dsum in the L2 cache. */
#include "norm/backward.cuh"

#include <initializer_list>

namespace {

/* The columns of a thread, each of which takes five registers. A few more are worth the threads
 * that they cost if a row then fits one warp, which needs no barrier. */
constexpr int USUAL_VALUES = 16, MOST_VALUES = 24;

constexpr int resident_threads(int values) {
    return values == USUAL_VALUES ? TEAM_THREADS : TEAM_THREADS * 3 / 4;
}

template <int VALUES>
constexpr int RESIDENT_THREADS = resident_threads(VALUES);

constexpr int FEWEST_ROWS = 4; /* for which a team is worth its row of partial sums */

struct rows_job {
    dnorm_job norm;
    team_shape team;
    int64_t teams;
    sum_pair *partial; /* null without dscale and dshift */
    bool centred;
};

/* A thread's columns: runs of N that are `step` apart. */
template <typename T, int N, int VALUES>
struct columns {
    static constexpr int RUNS = VALUES / N;
    const dnorm_job &n;
    int first, step;

    DEVICE int column(int i) const {
        return first + i / N * step + i % N;
    }
    DEVICE bool has(int run) const {
        return column(run * N) < (int)n.view[PIXELS].size;
    }
    DEVICE T *address(int tensor, int64_t row, int run) const {
        return (T *)n.data[tensor] + row * n.view[IMAGES].stride[tensor] +
               column(run * N) * (N > 1 ? 1 : n.view[PIXELS].stride[tensor]);
    }
    DEVICE void load(int tensor, int64_t row, bool exists, float (&values)[VALUES]) const {
        UNROLLED_FOR (run, RUNS)
            load_floats(load_if<N>(exists && has(run), address(tensor, row, run)).at,
                        part<N>(values, run));
    }
    DEVICE void add(int tensor, int64_t row, bool exists, float (&values)[VALUES]) const {
        if (!n.data[tensor])
            return;
        float terms[VALUES];
        load(tensor, row, exists, terms);
        UNROLLED_FOR (i, VALUES)
            values[i] += terms[i];
    }
    DEVICE void store(int tensor, int64_t row, float (&values)[VALUES]) const {
        UNROLLED_FOR (run, RUNS)
            if (n.data[tensor] && has(run))
                store_gradient(address(tensor, row, run), part<N>(values, run), n.accumulate);
    }
    DEVICE void prefetch(int64_t row) const {
        for (int tensor : {DNORM_RESIDUAL, DNORM_DSUM})
            if (N > 1 && n.data[tensor]) {
                UNROLLED_FOR (run, RUNS)
                    if (has(run))
                        asm volatile("prefetch.global.L2 [%0];" ::"l"(address(tensor, row, run)));
            }
    }

    /* Shared memory has the thread's runs of x, and then of dy. No other thread reads them. */
    DEVICE static T *staged(int run) {
        extern __shared__ __align__(CACHE_LINE_BYTES) uint4 next_row[];
        return (T *)(next_row + run * blockDim.x + threadIdx.x);
    }
    DEVICE void fetch(int64_t row, bool exists) const {
        UNROLLED_FOR (i, N > 1 ? 2 * RUNS : 0) {
            const int tensor = i < RUNS ? DNORM_X : DNORM_DY;
            const bool inside = exists && has(i % RUNS);
            copy_async(shared_address(staged(i)),
                       inside ? address(tensor, row, i % RUNS) : n.data[tensor],
                       inside ? CHUNK_BYTES : 0);
        }
        commit_copies();
    }
    DEVICE void take(int64_t row, bool exists, float (&x)[VALUES], float (&dy)[VALUES]) const {
        if (N == 1)
            return load(DNORM_X, row, exists, x), load(DNORM_DY, row, exists, dy);
        await_copies<0>();
        UNROLLED_FOR (run, RUNS) {
            load_floats(staged(run), part<N>(x, run));
            load_floats(staged(RUNS + run), part<N>(dy, run));
        }
    }
};

template <typename T, int N, int VALUES>
__global__ __launch_bounds__(RESIDENT_THREADS<VALUES>,
                             1) void chain_rows(const __grid_constant__ rows_job job) {
    const dnorm_job &n = job.norm;
    team t(job.team);
    const columns<T, N, VALUES> own = {n, t.member * N, t.shape.members() * N};
    const int64_t rows = t.index < job.teams ? n.view[IMAGES].size : 0;
    float scale[VALUES];
    sum_pair sums[VALUES] = {};
    follow_earlier_kernels();
    own.fetch(t.index, t.index < rows);
    UNROLLED_FOR (i, VALUES)
        scale[i] = own.has(i / N)
                       ? n.load(DNORM_SCALE, own.column(i) * n.view[PIXELS].stride[DNORM_SCALE], 1)
                       : 0;

    auto request = [&](int tensor, int64_t row) {
        return n.request(tensor, (row < rows ? row : 0) * n.view[IMAGES].stride[tensor]);
    };
    pending_float next_mean = request(DNORM_MEAN, t.index),
                  next_inv_std = request(DNORM_INV_STD, t.index);

    for (int64_t start = 0; start < n.view[IMAGES].size; start += job.teams) {
        const int64_t row = start + t.index, next = row + job.teams;
        const bool exists = row < rows;
        const float mean = next_mean.await(), inv_std = next_inv_std.await();
        next_mean = request(DNORM_MEAN, next), next_inv_std = request(DNORM_INV_STD, next);
        float normal[VALUES], g[VALUES];
        own.take(row, exists, normal, g);
        own.fetch(next, next < rows);
        if (next < rows)
            own.prefetch(next);
        own.add(DNORM_RESIDUAL, row, exists, normal);
        sum_pair along = {};
        UNROLLED_FOR (i, VALUES) {
            normal[i] = exists && own.has(i / N) ? (normal[i] - mean) * inv_std : 0;
            sums[i] = {sums[i].plain + g[i], fmaf(g[i], normal[i], sums[i].weighted)};
            g[i] *= scale[i];
            along = {along.plain + g[i], fmaf(g[i], normal[i], along.weighted)};
        }
        along = total_of(t, along);
        const float plain = job.centred ? along.plain * n.share : 0,
                    weighted = along.weighted * n.share;
        UNROLLED_FOR (i, VALUES)
            g[i] = inv_std * fmaf(-weighted, normal[i], g[i] - plain);
        own.add(DNORM_DSUM, row, exists, g);
        if (exists)
            own.store(DNORM_DX, row, g), own.store(DNORM_DRESIDUAL, row, g);
    }
    UNROLLED_FOR (i, VALUES)
        if (job.partial && rows && own.has(i / N))
            job.partial[t.index * n.view[PIXELS].size + own.column(i)] = sums[i];
}

/* It depends on the row alone, so that the order of a sum does too. */
int values_for(const dnorm_problem *p, bool chunks) {
    return chunks && p->members > USUAL_VALUES * WARP && p->members <= MOST_VALUES * WARP
               ? MOST_VALUES
               : USUAL_VALUES;
}

team_shape team_for(const machine *m, const dnorm_problem *p, bool chunks) {
    return shape_team(m, ceil_div(p->members, values_for(p, chunks)), false);
}

int64_t count_teams(const machine *m, const dnorm_problem *p, bool chunks) {
    const team_shape team = team_for(m, p, chunks);
    int64_t resident =
        m->processors * (resident_threads(values_for(p, chunks)) / team.size) / team.blocks;
    return min64(max64(resident, 1),
                 max64(p->groups / FEWEST_ROWS, min64(p->groups, m->processors)));
}

const char *refuse(const request *r) {
    const dnorm_problem *p = (const dnorm_problem *)r->problem;
    if (!is_row_norm(p->kind) || !p->has_view)
        return "it is for a layernorm or RMSnorm whose rows are evenly spaced and share their "
               "scale";
    return team_for(r->machine, p, false).members() * USUAL_VALUES < p->members
               ? "a row must fit the registers of a team"
               : NULL;
}

void propose(const request *r, offers *to) {
    const dnorm_problem *p = (const dnorm_problem *)r->problem;
    config c = {{has_chunks_along(r, PIXELS)}, dnorm_seconds(r, 3, 2)};
    if (has_parameter_gradients(p))
        c.shared_bytes =
            count_teams(r->machine, p, c.knob[0]) * p->members * (int64_t)sizeof(sum_pair);
    offer(to, &c);
}

ops_status run(const launch *l) {
    const dnorm_problem *p = (const dnorm_problem *)l->problem;
    const bool chunks = l->config->knob[0];
    rows_job job = {l, team_for(l->machine, p, chunks), count_teams(l->machine, p, chunks),
                    has_parameter_gradients(p) ? (sum_pair *)l->shared : nullptr,
                    p->kind == OPS_KIND_LAYERNORM};
    grid blocks = job.team.grid_for(job.teams);
    if (chunks)
        blocks.shared_bytes =
            2 * blocks.threads * values_for(p, chunks) * float_bytes(p->dtype[DNORM_X]);
    TRY(with_access(p->dtype[DNORM_X], chunks, [&](auto zero, auto width) {
        using T = decltype(zero);
        constexpr int N = decltype(width)::value, MOST = N > 1 ? MOST_VALUES : USUAL_VALUES;
        return launch_kernel(l,
                             values_for(p, chunks) == MOST ? chain_rows<T, N, MOST>
                                                           : chain_rows<T, N, USUAL_VALUES>,
                             blocks, job);
    }));
    return job.partial ? store_column_sums(l, job.partial, job.teams, PIXELS) : OPS_OK;
}

} // namespace

const solver dnorm_cuda_rows = {"norm_backward.cuda_rows", refuse, propose, run};
