/* What the solvers of the norms' gradients share, and norm_backward.cuda_any, which takes every
 * call as a series of broadcast sums. */
#include "norm/backward.cuh"

extern "C" {
#include "norm/backward_terms.h"
}

namespace {

constexpr int COLUMNS = 4, ROWS = 64; /* of a block: its columns fill one 32-byte sector */

struct columns_job {
    const sum_pair *matrix;
    int64_t rows, columns;
    sum_target dshift, dscale;
    int64_t dshift_stride, dscale_stride;
};

__global__ __launch_bounds__(COLUMNS *ROWS) void add_columns(const columns_job job) {
    __shared__ sum_pair sums[COLUMNS * ROWS];
    const int64_t column = (int64_t)blockIdx.x * COLUMNS + threadIdx.x % COLUMNS;
    const int64_t rows = column < job.columns ? job.rows : 0;
    sum_pair sum = {};
    follow_earlier_kernels();
#pragma unroll 8
    for (int64_t row = threadIdx.x / COLUMNS; row < rows; row += ROWS)
        sum = sum + job.matrix[row * job.columns + column];
    for (int half = COLUMNS * ROWS / 2; half >= COLUMNS; half /= 2) {
        if (threadIdx.x >= half && threadIdx.x < 2 * half)
            sums[threadIdx.x] = sum;
        __syncthreads();
        if (threadIdx.x < half)
            sum = sum + sums[threadIdx.x + half];
    }
    if (threadIdx.x < COLUMNS && rows) {
        store_sum(job.dshift, column * job.dshift_stride, sum.plain);
        store_sum(job.dscale, column * job.dscale_stride, sum.weighted);
    }
}

struct any_term {
    dnorm_job n;
    dnorm_term term;
    const float *table[TABLE_TERMS]; /* null for a term that the call lacks */
    bool rows;

    DEVICE float of_group(dnorm_term which, const term_place &at) const {
        return table[which] ? table[which][at.of[AT_GROUP]] : 0;
    }

    DEVICE float operator()(const term_place &at) const {
        if (term <= TERM_INV_STD)
            return term == TERM_MEAN ? n.load(DNORM_MEAN, at.of[DNORM_X])
                                     : n.as_inv_std(n.load(DNORM_INV_STD, at.of[DNORM_X]));
        auto load = [&](int tensor) { return n.load(tensor, at.of[tensor]); };
        float x = load(DNORM_X), residual = load(DNORM_RESIDUAL), dz = load(DNORM_DY);
        float scale = n.load(DNORM_SCALE, at.of[AT_SCALE], 1), inv_std = of_group(TERM_INV_STD, at);
        float normal = ((rows ? x + residual : x) - of_group(TERM_MEAN, at)) * inv_std;
        if (n.act.kind != OPS_ACT_NONE)
            dz = chain_fused(
                n.act, fmaf(normal, scale, n.load(DNORM_SHIFT, at.of[AT_SHIFT])) + residual, dz);
        if (term == TERM_PLAIN || term == TERM_WEIGHTED)
            return dz * scale * n.share * (term == TERM_WEIGHTED ? normal : 1);
        if (term != TERM_DX && !(term == TERM_DRESIDUAL && rows))
            return term == TERM_DSCALE ? dz * normal : dz;
        float along = n.given_statistics ? 0 : normal * of_group(TERM_WEIGHTED, at);
        return fmaf(inv_std, dz * scale - of_group(TERM_PLAIN, at) - along, load(DNORM_DSUM));
    }
};

void propose(const request *r, offers *to) {
    const dnorm_problem *p = (const dnorm_problem *)r->problem;
    const double slowdown = 5; /* from finding each element's place */
    config c = {};
    for (int t = 0; t < TERMS; t++) {
        if (!has_term(p, (dnorm_term)t))
            continue;
        c.seconds += dnorm_seconds(r, t <= TERM_INV_STD ? 0 : 2 * slowdown, 2);
        c.shared_bytes =
            max64(c.shared_bytes, sum_workspace_bytes(r->machine, sum_of_term(p, (dnorm_term)t)));
    }
    c.shared_bytes += table_bytes(p);
    offer(to, &c);
}

ops_status run(const launch *l) {
    const dnorm_problem *p = (const dnorm_problem *)l->problem;
    any_term job = {l};
    job.rows = is_row_norm(p->kind);
    for (int t = 0; t < TERMS; t++) {
        job.term = (dnorm_term)t;
        if (!has_term(p, job.term))
            continue;
        sum_target to = target_of_term(l, job.term);
        TRY(launch_sum(l, sum_of_term(p, job.term), job, to, (char *)l->shared + table_bytes(p)));
        if (t < TABLE_TERMS)
            job.table[t] = (const float *)to.data;
    }
    return OPS_OK;
}

const solver any = {"norm_backward.cuda_any", nullptr, propose, run};
const solver *const solvers[] = {&dnorm_cuda_rows, &dnorm_cuda_held, &dnorm_cuda_channels, &any,
                                 nullptr};

} // namespace

const solver_list norm_backward_cuda_solvers = {check_norm_types, solvers};

ops_status store_column_sums(const launch *l, const sum_pair *matrix, int64_t rows, int axis) {
    const dnorm_axis &along = ((const dnorm_problem *)l->problem)->view[axis];
    columns_job job = {matrix,
                       rows,
                       along.size,
                       dnorm_target(l, DNORM_DSHIFT),
                       dnorm_target(l, DNORM_DSCALE),
                       along.stride[DNORM_DSHIFT],
                       along.stride[DNORM_DSCALE]};
    return launch_kernel(l, add_columns, early_grid(ceil_div(along.size, COLUMNS), COLUMNS * ROWS),
                         job);
}

bool has_chunks_along(const request *r, int axis) {
    const dnorm_problem *p = (const dnorm_problem *)r->problem;
    int64_t steps = p->view[axis].size;
    for (int t = 0; t < DNORM_IMAGES; t++) {
        if (p->dtype[t] && r->alignment[p->operand[t]] < CHUNK_BYTES)
            return false;
        for (int other = 0; other < VIEW_AXES; other++)
            steps |= other == axis ? 0 : p->view[other].stride[t];
    }
    return is_contiguous_along(p, axis) && steps % chunk_elements(p->dtype[DNORM_X]) == 0;
}

double dnorm_seconds(const request *r, double passes, int launches) {
    const dnorm_problem *p = (const dnorm_problem *)r->problem;
    double bytes = (double)p->groups * (double)p->members * float_bytes(p->dtype[DNORM_X]);
    return launches * CUDA_LAUNCH_SECONDS + cuda_memory_seconds(r->machine, passes * bytes);
}
