#include "attention/job.cuh"

#include <algorithm>

namespace {

constexpr int MERGE_THREADS = 128, MERGE_LOADS = 8, MIN_STRETCH = 64, MAX_SPLITS = 128;

struct partial {
    float largest, total, sum;

    DEVICE void absorb(partial other) {
        float grown = fmaxf(largest, other.largest);
        float kept = expf(largest - grown), added = expf(other.largest - grown);
        *this = {grown, kept * total + added * other.total, kept * sum + added * other.sum};
    }
};

/* A team of lanes for each element of y, and at least one for each row. */
__global__ void __launch_bounds__(MERGE_THREADS)
    merge(const __grid_constant__ attention_job job, radix columns, radix rows, int64_t count,
          int team) {
    int teams = WARP / team, member = threadIdx.x % WARP / teams;
    int64_t element = thread_position() / WARP * teams + threadIdx.x % teams,
            group = min(element, count - 1);
    int64_t column = columns.peel(group), row = rows.peel(group),
            first = job.partial(group, row, 0);
    await_earlier_kernels();
    admit_next_kernel();
    partial all = {-FLT_MAX};
    for (int start = member; start < job.splits; start += MERGE_LOADS * team) {
        partial parts[MERGE_LOADS];
        UNROLLED_FOR (i, MERGE_LOADS) {
            int64_t at = first + min(start + i * team, job.splits - 1);
            float2 statistic = job.statistics[at];
            parts[i] = {statistic.x, statistic.y,
                        job.p.v_dim ? job.sums[at * job.p.v_dim + column] : 0};
        }
        UNROLLED_FOR (i, MERGE_LOADS)
            if (start + i * team < job.splits)
                all.absorb(parts[i]);
    }
    for (int distance = WARP / 2; distance >= teams; distance /= 2)
        all.absorb({__shfl_down_sync(WHOLE_WARP, all.largest, distance),
                    __shfl_down_sync(WHOLE_WARP, all.total, distance),
                    __shfl_down_sync(WHOLE_WARP, all.sum, distance)});
    if (member > 0 || element >= count)
        return;
    query q = job.query_at(group, row);
    const head_layout &y = job.p.layout[ATTENTION_Y];
    if (column < job.p.v_dim)
        store_float(y.dtype, job.data[ATTENTION_Y], job.offset(ATTENTION_Y, q) + column * y.col,
                    normalized(all.sum, all.total));
    if (column == 0)
        job.store_lse(q, {all.largest, all.total});
}

int64_t all_rows(const attention_problem *p) {
    return p->batch * p->heads * p->seq;
}

int64_t statistics_bytes(const attention_problem *p, int64_t splits) {
    return round_up(all_rows(p) * splits * (int64_t)sizeof(float2), DEVICE_ALIGNMENT);
}

ops_status check_types(const void *untyped) {
    const ops_attention_args *args = (const ops_attention_args *)untyped;
    TRY(check_attention_types(args));
    TRY(check_same_type("k", args->k, "q", args->q));
    TRY(check_same_type("v", args->v, "q", args->q));
    return check_same_type("y", args->y, "q", args->q);
}

const solver *const solvers[] = {&attention_cuda_wgmma, &attention_cuda_mma, &attention_cuda_f32,
                                 &attention_cuda_general, nullptr};

} // namespace

const solver_list attention_cuda_solvers = {check_types, solvers};

attention_job bind_attention(const launch *l) {
    const attention_problem *p = (const attention_problem *)l->problem;
    attention_job job = {*p, {}, p->kv_heads, p->group_heads, (int)l->config->knob[KNOB_SPLITS]};
    std::copy_n(l->data, ATTENTION_BACKWARD_OPERANDS, job.data);
    if (job.splits > 1) {
        job.statistics = (float2 *)l->shared;
        job.sums = (float *)((char *)l->shared + statistics_bytes(p, job.splits));
    }
    return job;
}

void offer_splits(const request *r, offers *to, config c, split_model model) {
    /* A block that has its processor to itself is this much quicker, at best. */
    const double alone = 0.6;
    /* A block's start and end, and the share of arithmetic that memory does not hide. */
    const double block_seconds = 2e-6, exposed = 0.06;
    const attention_problem *p = (const attention_problem *)r->problem;
    const machine *m = r->machine;
    int64_t room = (int64_t)m->processors * model.resident;
    int64_t most = r->reproducible ? 1 : clamp64(p->kv_seq / MIN_STRETCH, 1, MAX_SPLITS);
    double keys = (double)p->kv_seq * visible_share(p);
    double kv_bytes = (double)(p->batch * p->kv_heads * (p->dim + p->v_dim)) * keys *
                      float_bytes(p->layout[ATTENTION_K].dtype);
    /* Doubling counts, and the one that just fills the GPU. */
    int64_t filling = room / model.blocks;
    for (int64_t splits = 1; splits <= most && (splits == 1 || model.blocks * splits <= 4 * room);
         splits = splits < filling ? min64(2 * splits, filling) : 2 * splits) {
        int64_t sums_bytes = all_rows(p) * splits * p->v_dim * (int64_t)sizeof(float);
        int64_t blocks = model.blocks * splits;
        double waves = blocks > room ? (double)ceil_div(blocks, room)
                                     : fmax((double)blocks / (double)room, alone);
        double compute = waves * (block_seconds + model.seconds_per_key * keys / (double)splits);
        c.knob[KNOB_SPLITS] = splits;
        c.shared_bytes = splits > 1 ? statistics_bytes(p, splits) + sums_bytes : 0;
        c.seconds = (splits > 1 ? 2 : 1) * CUDA_LAUNCH_SECONDS +
                    fmax(compute, cuda_memory_seconds(m, kv_bytes)) +
                    cuda_memory_seconds(m, 2 * (double)c.shared_bytes) + exposed * compute;
        offer(to, &c);
    }
}

ops_status merge_stretches(const launch *l, const attention_job &job) {
    if (job.splits == 1)
        return OPS_OK;
    int64_t columns = max64(job.p.v_dim, 1), count = all_rows(&job.p) * columns;
    int team = 1; /* so many that each lane has all its loads in flight at once */
    while (team * MERGE_LOADS < job.splits)
        team *= 2;
    return launch_kernel(l, merge,
                         {ceil_div(count * team, MERGE_THREADS), MERGE_THREADS, 0, 0, true}, job,
                         columns, job.p.group_rows, count, team);
}

const char *refuse_unless_chunks(const request *r) {
    const attention_problem *p = (const attention_problem *)r->problem;
    const int64_t chunk = 16 / float_bytes(p->layout[ATTENTION_Q].dtype);
    if (p->dim % chunk || p->v_dim % chunk || !p->dim || !p->v_dim)
        return "dim and v_dim must be multiples of 16 bytes, and not 0";
    if (p->group_rows > LONGEST_SEQUENCE || p->kv_seq > LONGEST_SEQUENCE)
        return "a sequence must have at most 2^30 tokens";
    for (int operand : {ATTENTION_Q, ATTENTION_K, ATTENTION_V, ATTENTION_Y, ATTENTION_DY,
                        ATTENTION_DQ, ATTENTION_DK, ATTENTION_DV}) {
        const head_layout &t = p->layout[operand];
        if (t.dtype &&
            (t.col != 1 || (t.batch | t.head | t.token) % chunk || r->alignment[operand] < 16))
            return "the rows of q, k, v, y and any gradients must be contiguous and aligned to 16 "
                   "bytes";
    }
    return nullptr;
}

const char *refuse_tensor_cores(const request *r) {
    const int64_t WIDEST = 256;
    const attention_problem *p = (const attention_problem *)r->problem;
    if (p->layout[ATTENTION_Q].dtype == OPS_F32 || p->strict)
        return "it needs f16 or bf16, and default math";
    return max64(p->dim, p->v_dim) > WIDEST ? "dim and v_dim must be at most 256"
                                            : refuse_unless_chunks(r);
}
