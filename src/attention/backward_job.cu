#include "attention/backward_job.cuh"

namespace {

constexpr int THREADS = 256, ROW_LANES = 8, MAX_SPLITS = 32;

/* One lane's part of sum(dy * y). PACKED rows are contiguous, aligned and of 16 bits. */
template <typename T, bool PACKED>
DEVICE float part_of_delta(const backward_job &job, query q, int lane) {
    constexpr int N = PACKED ? CHUNK : 1;
    const T *dy = job.row<T>(ATTENTION_DY, q), *y = job.row<T>(ATTENTION_Y, q);
    float sum = 0;
#pragma unroll 2
    for (int64_t i = lane * N; i < job.p.v_dim; i += ROW_LANES * N) {
        float a[N], b[N];
        load_floats(dy + i * job.p.layout[ATTENTION_DY].col, a);
        load_floats(y + i * job.p.layout[ATTENTION_Y].col, b);
        UNROLLED_FOR (j, N)
            sum = fmaf(a[j], b[j], sum);
    }
    return sum;
}

template <typename T, bool PACKED>
__global__ void __launch_bounds__(THREADS)
    gather_statistics(const __grid_constant__ backward_job job, radix padded_rows) {
    int64_t at = thread_position() / ROW_LANES, group = at, row = padded_rows.peel(group);
    int lane = threadIdx.x % ROW_LANES;
    bool real = row < job.p.group_rows;
    query q = job.query_at(group, row);
    await_earlier_kernels();
    admit_next_kernel();
    float lse = real ? *job.row<float>(ATTENTION_LSE, q) : -INFINITY;
    float dlse = real && job.data[ATTENTION_DLSE] ? *job.row<float>(ATTENTION_DLSE, q) : 0;
    float sum = real ? part_of_delta<T, PACKED>(job, q, lane) : 0;
    for (int distance = ROW_LANES / 2; distance > 0; distance /= 2)
        sum += __shfl_xor_sync(WHOLE_WARP, sum, distance);
    if (lane == 0) {
        job.lse[at] = lse == -INFINITY ? INFINITY : lse * (PACKED ? tensor_lse_unit(job.p) : 1);
        job.delta[at] = sum - dlse;
    }
}

__global__ void __launch_bounds__(THREADS)
    add_stretches(const __grid_constant__ backward_job job, radix columns, radix rows) {
    int64_t group = thread_position(), column = columns.peel(group), row = rows.peel(group);
    int gradient = job.own == QUERY_SIDE ? ATTENTION_DQ
                   : column < job.p.dim  ? ATTENTION_DK
                                         : ATTENTION_DV;
    column -= gradient == ATTENTION_DV ? job.p.dim : 0;
    await_earlier_kernels();
    admit_next_kernel();
    if (group >= job.groups || !job.data[gradient])
        return;
    const float *partial = job.partial_row(gradient, group, row, 0) + column;
    float sum = 0;
    for (int split = 0; split < job.splits; split++)
        sum += partial[split * columns.size];
    job.store_gradient(gradient, job.row_at(job.own, group, row), column, sum);
}

int64_t groups_of(const attention_problem *p) {
    return p->batch * p->kv_heads;
}

/* Of the lse, or of the deltas. */
int64_t statistics_bytes(const attention_problem *p) {
    return groups_of(p) * round_up(p->group_rows, STATISTICS_ROWS) * (int64_t)sizeof(float);
}

int64_t partial_bytes(const attention_problem *p, side own, int64_t splits) {
    int64_t floats = groups_of(p) * rows_on(*p, own) * splits * partial_width(*p, own);
    return splits > 1 ? floats * (int64_t)sizeof(float) : 0;
}

/* Before any splitting; 0 for a pass that is not needed. */
int64_t blocks_of(const attention_problem *p, side own, const pass_model &model) {
    bool wanted = own == KEY_SIDE ? wants_key_gradients(p) : has_operand(p, ATTENTION_DQ);
    return wanted * groups_of(p) * ceil_div(rows_on(*p, own), model.own_rows) * model.column_blocks;
}

int64_t most_steps(const attention_problem *p, side own, const pass_model &model) {
    return ceil_div(rows_on(*p, own == KEY_SIDE ? QUERY_SIDE : KEY_SIDE), model.streamed_rows);
}

int64_t most_splits(const request *r, side own, const pass_model &model) {
    const int64_t LEAST_STEPS = 2, MOST_WAVES = 4;
    const attention_problem *p = (const attention_problem *)r->problem;
    int64_t blocks = blocks_of(p, own, model), room = r->machine->processors * model.resident;
    if (r->reproducible || blocks == 0)
        return 1;
    return clamp64(min64(MOST_WAVES * room / blocks, most_steps(p, own, model) / LEAST_STEPS), 1,
                   MAX_SPLITS);
}

double pass_seconds(const request *r, side own, const pass_model &model, int64_t splits) {
    /* A block's start and end, and how much quicker one is with a processor to itself. */
    const double block_cycles = 6000, alone = model.resident > 1 ? 0.7 : 1;
    const attention_problem *p = (const attention_problem *)r->problem;
    const machine *m = r->machine;
    int64_t blocks = blocks_of(p, own, model) * splits, room = m->processors * model.resident;
    if (blocks == 0)
        return 0;
    double longest = (double)ceil_div(most_steps(p, own, model), splits) * model.step_cycles;
    double waves = p->causal ? (double)blocks / (double)room : (double)ceil_div(blocks, room);
    double cycles = fmax(waves * (block_cycles + longest * visible_share(p)),
                         (block_cycles + longest) * (blocks > m->processors ? 1 : alone));
    return (splits > 1 ? 2 : 1) * CUDA_LAUNCH_SECONDS + cycles / m->clock +
           cuda_memory_seconds(m, 2 * (double)partial_bytes(p, own, splits));
}

int64_t best_splits(const request *r, side own, const pass_model &model) {
    int64_t best = 1;
    for (int64_t splits = 2; splits <= most_splits(r, own, model); splits *= 2)
        if (pass_seconds(r, own, model, splits) < pass_seconds(r, own, model, best))
            best = splits;
    return best;
}

ops_status launch_statistics(const launch *l, const backward_job &job, bool packed) {
    grid g = {job.groups * job.padded_rows * ROW_LANES / THREADS, THREADS, 0, 0, true};
    if (g.blocks == 0)
        return OPS_OK;
    return with_float_type(job.p.layout[ATTENTION_Q].dtype, [&](auto zero) {
        using T = decltype(zero);
        return launch_kernel(
            l, packed ? gather_statistics<T, sizeof(T) == 2> : gather_statistics<T, false>, g, job,
            job.padded_rows);
    });
}

ops_status launch_pass(const launch *l, const backward_method &method, backward_job job, side own) {
    /* Enough blocks in a bundle for its short ones to even out the ends of its long ones. */
    const int64_t BUNDLE_WAVES = 4;
    pass_model model = method.model(&job.p, own);
    int64_t blocks = blocks_of(&job.p, own, model), room = l->machine->processors * model.resident;
    if (blocks == 0)
        return OPS_OK;
    job.own = own, job.splits = (int)l->config->knob[own];
    job.bundle =
        job.p.causal ? min64(ceil_div(BUNDLE_WAVES * room, blocks / job.groups), job.groups) : 1;
    TRY(method.launch_pass(l, job, blocks * job.splits));
    int64_t rows = rows_on(job.p, own), columns = partial_width(job.p, own);
    if (job.splits == 1)
        return OPS_OK;
    return launch_kernel(l, add_stretches,
                         {ceil_div(job.groups * rows * columns, THREADS), THREADS, 0, 0, true}, job,
                         columns, rows);
}

ops_status check_types(const void *untyped) {
    const ops_attention_backward_args *args = (const ops_attention_backward_args *)untyped;
    const ops_tensor *others[] = {args->k,  args->v,  args->y, args->dy,
                                  args->dq, args->dk, args->dv};
    const char *const names[] = {"k", "v", "y", "dy", "dq", "dk", "dv"};
    TRY(check_attention_backward_types(args));
    for (int i = 0; i < COUNT_OF(others); i++)
        if (others[i])
            TRY(check_same_type(names[i], others[i], "q", args->q));
    return OPS_OK;
}

const solver *const solvers[] = {&attention_backward_cuda_wgmma, &attention_backward_cuda_mma,
                                 &attention_backward_cuda_general, nullptr};

} // namespace

const solver_list attention_backward_cuda_solvers = {check_types, solvers};

/* The passes are independent. So beside the best pair of counts, only those that differ from it in
 * one pass are worth trying, and the pair that needs the least workspace. */
void propose_backward(const request *r, offers *to, const backward_method &method) {
    const attention_problem *p = (const attention_problem *)r->problem;
    pass_model models[] = {method.model(p, QUERY_SIDE), method.model(p, KEY_SIDE)};
    auto offer_counts = [&](const int64_t(&splits)[SIDES]) {
        double y_bytes = (double)(groups_of(p) * p->group_rows * p->v_dim) *
                         float_bytes(p->layout[ATTENTION_Y].dtype);
        config c = {};
        c.seconds = CUDA_LAUNCH_SECONDS + cuda_memory_seconds(r->machine, 2 * y_bytes);
        for (side own : {QUERY_SIDE, KEY_SIDE}) {
            c.knob[own] = splits[own];
            c.seconds += pass_seconds(r, own, models[own], splits[own]);
            c.shared_bytes =
                max64(c.shared_bytes, 2 * statistics_bytes(p) + partial_bytes(p, own, splits[own]));
        }
        offer(to, &c);
    };
    int64_t of_keys = best_splits(r, QUERY_SIDE, models[QUERY_SIDE]);
    int64_t of_rows = best_splits(r, KEY_SIDE, models[KEY_SIDE]);
    for (int64_t n = 1; n <= most_splits(r, QUERY_SIDE, models[QUERY_SIDE]); n *= 2)
        offer_counts({n, of_rows});
    for (int64_t n = 1; n <= most_splits(r, KEY_SIDE, models[KEY_SIDE]); n *= 2)
        if (n != of_rows)
            offer_counts({of_keys, n});
    if (of_keys > 1 && of_rows > 1)
        offer_counts({1, 1});
}

ops_status run_backward(const launch *l, const backward_method &method) {
    backward_job job = {bind_attention(l)};
    job.groups = groups_of(&job.p), job.padded_rows = round_up(job.p.group_rows, STATISTICS_ROWS);
    job.lse = (float *)l->shared;
    job.delta = job.lse + job.groups * job.padded_rows;
    job.sums = job.delta + job.groups * job.padded_rows;
    TRY(launch_statistics(l, job, method.tensor_cores));
    TRY(launch_pass(l, method, job, KEY_SIDE));
    TRY(launch_pass(l, method, job, QUERY_SIDE));
    return launch_mask_gradient(l, job);
}
