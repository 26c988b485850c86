#include "weight_only/cuda/job.cuh"

extern "C" {
#include "core/packed.h"
}

constexpr int THREADS = 256;
constexpr int KEPT_SHARE = 4; /* of L2, whose halves each hold a copy */
constexpr double ADDING_SECONDS = 0.7e-6, SECONDS_PER_PARTIAL_SUM = 3e-12;

template <int ROWS>
static __global__ void __launch_bounds__(THREADS)
    add_splits(const __grid_constant__ job j, radix cols, radix row_blocks) {
    const gemm_problem &p = j.g.p;
    int64_t batch = thread_position(), col = cols.peel(batch), row = row_blocks.peel(batch) * ROWS;
    int rows = (int)min(p.m - row, (int64_t)ROWS);
    const float *from = j.partial_sums + (batch * p.m + row) * p.n + col;
    admit_next_kernel();
    await_earlier_kernels();
    if (batch >= p.batches)
        return;
    float sums[ROWS] = {};
#pragma unroll 4
    for (uint32_t split = 0; split < j.splits.value; split++)
        UNROLLED_FOR (i, ROWS)
            sums[i] += from[(split * p.batches * p.m + min(i, rows - 1)) * p.n];
    j.g.finish(sums, rows, batch, row, col);
}

/* Whether an operand's lines along the depth are contiguous, and start at rising multiples of
 * CHUNK. */
static bool has_aligned_depth(const request *r, int operand) {
    constexpr int64_t MOST_STRIDE = (int64_t)1 << 36; /* within what TMA takes */
    const gemm_problem *p = (const gemm_problem *)r->problem;
    const gemm_strides *s = &p->strides[operand];
    bool is_x = operand == PRODUCT_X, several = (is_x ? p->m : p->n) > 1;
    int64_t along = is_x ? s->col : s->row, steps = !several ? 0 : is_x ? s->row : s->col;
    if (several && (steps <= 0 || steps > MOST_STRIDE))
        return false;
    for (int axis = 0; axis < p->batch_axes; axis++)
        steps |= s->batch[axis];
    return r->alignment[operand] >= CHUNK && along == 1 &&
           steps % (CHUNK * 8 / ops_dtype_bits(p->epilogue.dtype[operand])) == 0;
}

const char *refuse_job(const request *r) {
    const gemm_problem *p = (const gemm_problem *)r->problem;
    if (is_float(p->epilogue.dtype[PRODUCT_W]) || is_float(p->epilogue.dtype[PRODUCT_W_ZERO]))
        return "the weights and their zero points must be integers";
    if (p->k == 0 || p->k % SLICE_DEPTH || (p->group_size < p->k && p->group_size % SLICE_DEPTH))
        return "k and the group size must be multiples of 32";
    if (max64(p->k, p->n) > INT32_MAX / 8)
        return "a column or a row is too long for 32-bit offsets";
    return nullptr;
}

config prepare_job(const request *r) {
    config c = reading_weights(r, false);
    if (!r->constant_weights && has_aligned_depth(r, PRODUCT_W))
        c.format.variant = TABLES_ONLY;
    if (!has_aligned_depth(r, PRODUCT_X)) {
        c.knob[KNOB_COPIES_X] = 1;
        c.shared_bytes = aligned_x_bytes((const gemm_problem *)r->problem);
        c.seconds += CUDA_LAUNCH_SECONDS;
    }
    return c;
}

void offer_splits(const request *r, offers *to, const config &base, int64_t most_blocks,
                  split_cost cost) {
    const gemm_problem *p = (const gemm_problem *)r->problem;
    int64_t steps = ceil_div(p->k, STEP_DEPTH);
    int64_t most = r->reproducible ? 1 : clamp64(most_blocks / base.tasks, 1, steps);
    for (int64_t splits = 1; splits <= most; splits += splits / 8 + 1) {
        if (ceil_div(steps, ceil_div(steps, splits)) < splits)
            continue; /* the last would be empty */
        config c = base;
        c.knob[KNOB_SPLITS] = splits;
        c.tasks *= splits;
        c.seconds += cost(r->machine, p, c);
        if (splits > 1) {
            int64_t sums = splits * p->batches * p->m * p->n;
            c.shared_bytes += sums * sizeof(float);
            c.seconds += ADDING_SECONDS + sums * SECONDS_PER_PARTIAL_SUM;
        }
        offer(to, &c);
    }
}

ops_status begin_job(const launch *l, int rows, int cols, job *j) {
    const gemm_problem *p = (const gemm_problem *)l->problem;
    int64_t splits = l->config->knob[KNOB_SPLITS];
    int64_t slices = p->group_size < p->k ? p->group_size / SLICE_DEPTH | SLICES : SLICES;
    bound_gemm g = bind_weights(l);
    char *workspace = (char *)l->shared;
    if (l->config->knob[KNOB_COPIES_X]) {
        TRY(align_x(l, &g, workspace));
        workspace += aligned_x_bytes(p);
    }
    *j = {splits,
          ceil_div(p->m, rows),
          ceil_div(p->n, cols),
          min64(p->group_size, p->k),
          (int)ceil_div(ceil_div(p->k, STEP_DEPTH), splits) * STEP_DEPTH,
          (int)(slices & -slices),
          l->call->packed && l->call->packed->format.layout,
          p->m <= rows && weight_bytes(p) * KEPT_SHARE > l->machine->l2_bytes,
          splits > 1 ? (float *)workspace : nullptr,
          g};
    return OPS_OK;
}

ops_status end_job(const launch *l, const job &j) {
    constexpr int MANY = 8; /* rows of a thread, where that leaves a block for each processor */
    const gemm_problem &p = j.g.p;
    if (!j.partial_sums)
        return OPS_OK;
    bool many = p.batches * (p.m / MANY) * p.n >= (int64_t)l->machine->processors * THREADS;
    int64_t row_blocks = ceil_div(p.m, many ? MANY : 1);
    grid g = {ceil_div(p.batches * row_blocks * p.n, THREADS), THREADS, 0, 0, true};
    return launch_kernel(l, many ? add_splits<MANY> : add_splits<1>, g, j, p.n, row_blocks);
}
