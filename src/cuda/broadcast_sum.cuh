/* Broadcast sums on a GPU. A team takes one sum, or one part of a long one; a second launch then
 * adds up the parts. */
#ifndef OPS_CUDA_BROADCAST_SUM_CUH
#define OPS_CUDA_BROADCAST_SUM_CUH

#include "cuda/team.cuh"

extern "C" {
#include "core/broadcast_sum.h"
}

using term_place = offsets<NEST_TENSORS>;

DEVICE void store_sum(const sum_target &to, int64_t offset, float sum) {
    if (to.data)
        store_float(to.dtype, to.data, offset,
                    to.accumulate ? sum + load_float(to.dtype, to.data, offset) : sum);
}

struct sum_shape {
    static constexpr int MEMBER_TERMS = 8, PART_TERMS = 64; /* of a thread: the fewest, the usual */
    static constexpr int MOST_PARTS = 1024;
    team_shape team;
    int64_t parts;

    sum_shape() = default;
    sum_shape(const machine *m, const broadcast_sum &s) {
        const int64_t terms = nest_size(&s.summed, 0);
        team = shape_team(m, min64(ceil_div(terms, MEMBER_TERMS), TEAM_THREADS / 2), s.across);
        parts = clamp64(terms / (team.size * PART_TERMS), 1, MOST_PARTS);
    }
};

inline int64_t sum_workspace_bytes(const machine *m, const broadcast_sum &s) {
    int64_t parts = sum_shape(m, s).parts;
    return parts > 1 ? parts * nest_size(&s.kept, 0) * (int64_t)sizeof(float) : 0;
}

struct sum_job {
    device_nest<NEST_TENSORS> kept, summed;
    sum_shape shape;
    radix sums;
    int64_t target_strides[OPS_MAX_RANK];
    sum_target to;
    float *partial;
    bool merges;

    DEVICE int64_t target_offset(int64_t sum) const {
        int64_t offset = 0;
        for (int i = 0; i < kept.rank; i++)
            offset += kept.sizes[i].peel(sum) * target_strides[i];
        return offset;
    }
};

template <typename Term>
__global__ __launch_bounds__(TEAM_THREADS) void add_terms(const __grid_constant__ sum_job job,
                                                          const __grid_constant__ Term term) {
    team t(job.shape.team);
    const int64_t parts = job.merges ? 1 : job.shape.parts, members = t.shape.size;
    int64_t part = t.index;
    const int64_t own = job.sums.peel(part);
    const int64_t end = part >= parts ? 0 : job.merges ? job.shape.parts : job.summed.size;
    const term_place start = job.kept.at(own);
    float sum = 0;
    follow_earlier_kernels();
    for (int64_t i = part * members + t.member; i < end; i += parts * members)
        sum += job.merges ? job.partial[i * job.sums.size + own] : term(job.summed.at(i, start));
    sum = t.sum(sum);
    if (t.member > 0 || part >= parts)
        return;
    if (parts > 1)
        job.partial[t.index] = sum;
    else
        store_sum(job.to, job.target_offset(own), sum);
}

/* term(place) gives one term. `partial` has sum_workspace_bytes(). */
template <typename Term>
ops_status launch_sum(const launch *l, const broadcast_sum &s, const Term &term, sum_target to,
                      void *partial) {
    sum_job job = {s.kept, s.summed, {l->machine, s}, nest_size(&s.kept, 0)};
    for (int i = 0; i < s.kept.rank; i++)
        job.target_strides[i] = s.kept.loops[i].stride[s.target];
    job.to = to, job.partial = (float *)partial;
    const team_shape &team = job.shape.team;
    TRY(launch_kernel(l, add_terms<Term>, team.grid_for(job.sums.size * job.shape.parts), job,
                      term));
    job.merges = true;
    return job.shape.parts > 1
               ? launch_kernel(l, add_terms<Term>, team.grid_for(job.sums.size), job, term)
               : OPS_OK;
}

#endif
