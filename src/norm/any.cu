/* norm.cuda_any: every norm with any strides. A team passes over its group three times. */
#include "norm/statistics.cuh"

namespace {

constexpr int MEMBER_SHARE = 8; /* elements for each thread of a team, until that is the largest */
constexpr double SLOWDOWN = 10; /* from the passes, and from finding each element's place */

struct any_job {
    norm_job norm;
    device_nest<NEST_TENSORS> members;
    team_shape team;
    bool residual_first;
};

using place = offsets<NEST_TENSORS>;

DEVICE float load_member(const any_job &job, const place &at) {
    float residual = job.residual_first ? job.norm.load(NORM_RESIDUAL, at.of[NORM_RESIDUAL]) : 0;
    return job.norm.load(NORM_X, at.of[NORM_X]) + residual;
}

DEVICE void store_member(const any_job &job, const place &at, float mean, float inv_std) {
    const norm_job &n = job.norm;
    float x = load_member(job, at);
    float y[] = {fmaf((x - mean) * inv_std, n.load(NORM_SCALE, at.of[NORM_SCALE], 1),
                      n.load(NORM_SHIFT, at.of[NORM_SHIFT]))};
    if (!job.residual_first)
        y[0] += n.load(NORM_RESIDUAL, at.of[NORM_RESIDUAL]);
    activate(n.act, y);
    n.store(NORM_SUM, at.of[NORM_SUM], x);
    n.store(NORM_Y, at.of[NORM_Y], y[0]);
}

__global__
__launch_bounds__(TEAM_THREADS) void normalize_groups(const __grid_constant__ any_job job) {
    const norm_job &n = job.norm;
    team t(job.team);
    const bool exists = t.index < n.groups.size, centred = n.kind != OPS_KIND_RMSNORM;
    const place group = n.groups.at(t.index);
    auto each_member = [&](auto visit) {
        for (int64_t i = t.member; exists && i < n.members; i += t.shape.members())
            visit(job.members.at(i, group));
    };
    follow_earlier_kernels();

    float mean = 0, variance = 0;
    if (!n.given_statistics) {
        const float count = fmaxf((float)n.members, 1);
        if (centred)
            each_member([&](const place &at) { mean += load_member(job, at); });
        mean = t.sum(mean) / count;
        deviations spread = {};
        each_member([&](const place &at) { spread.add(load_member(job, at) - mean); });
        variance = total_of(t, spread).settle(count, centred, mean);
        if (exists && t.member == 0)
            n.save(t.index, group.of[NORM_MEAN], group.of[NORM_INV_STD], mean, variance);
    } else if (exists) {
        mean = n.of_channel(NORM_RUNNING_MEAN, t.index);
        variance = n.of_channel(NORM_RUNNING_VAR, t.index);
    }
    const float inv_std = n.inv_std(variance);
    each_member([&](const place &at) { store_member(job, at, mean, inv_std); });
}

void propose(const request *r, offers *to) {
    const norm_problem *p = (const norm_problem *)r->problem;
    const double extra_elements = 1e7; /* as long as two more launches, so that it comes last */
    offer_streaming(r, to, 0, SLOWDOWN * 2 * norm_elements(p) + extra_elements, p->dtype[NORM_X]);
}

ops_status run(const launch *l) {
    const norm_problem *p = (const norm_problem *)l->problem;
    any_job job = {l, p->members};
    job.team = shape_team(l->machine, ceil_div(job.members.size, MEMBER_SHARE), false);
    job.residual_first = is_row_norm(p->kind);
    return launch_kernel(l, normalize_groups, job.team.grid_for(job.norm.groups.size), job);
}

} // namespace

const solver norm_cuda_any = {"norm.cuda_any", nullptr, propose, run};
