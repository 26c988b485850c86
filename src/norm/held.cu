/* norm.cuda_held: groupnorm, and training batchnorm in NHWC, in one kernel that holds x in shared
 * memory for three passes: the mean, the deviations from it, and y. */
#include "norm/held.cuh"
#include "norm/statistics.cuh"

namespace {

constexpr int THREAD_REGISTERS = 80; /* the fewest that NHWC needs */
constexpr int AT_ONCE = 2;           /* runs that share the branches of the last pass */

struct held_job {
    norm_job norm;
    held_grid tile;
    held_tensor x[1], residual, y;
    float first_members; /* of a group, in the first runs of all threads */
};

/* y = (x - mean) * factor + shift */
struct terms {
    float mean, factor, shift;
};

/* Returns the variance of the group of h.channel(), and sets its mean. The first guess at the mean
 * is that of the first runs, and is made while the others arrive. They are so large a share of the
 * group that it cannot be more than a few deviations off. */
template <typename Holder>
DEVICE float measure(Holder &h, const held_job &job, float &mean) {
    constexpr int N = Holder::N, OWN = Holder::OWN;
    float sums[OWN] = {}, means[OWN], x[N];
    if (h.runs > 0) {
        h.await_first_run(), h.read(0, 0, x);
        UNROLLED_FOR (i, N)
            sums[i % OWN] += x[i];
    }
    auto total_of = [&](const auto &own) {
        const auto *totals = h.channel_totals(own);
        return h.group_total([&](int c) { return totals[c]; });
    };
    mean = total_of(sums) / job.first_members;
    h.hand_out(mean, means);

    deviations spreads[OWN] = {};
    h.each_run([&](int run) {
        h.read(0, run, x);
        UNROLLED_FOR (i, N)
            spreads[i % OWN].add(x[i] - means[i % OWN]);
    });
    h.look_ahead(job.x[0]);
    return total_of(spreads).settle((float)job.norm.members, true, mean);
}

template <typename Holder>
DEVICE void normalize(const Holder &h, const held_job &job, const terms (&own)[Holder::OWN]) {
    constexpr int N = Holder::N, OWN = Holder::OWN;
    const auto residuals = h.runs_in(job.residual), ys = h.runs_in(job.y);
    for (int first = 0; first < h.runs; first += AT_ONCE) {
        auto run = [&](int r) { return min(first + r, h.runs - 1); };
        float y[AT_ONCE * N];
        UNROLLED_FOR (r, AT_ONCE)
            h.read(0, run(r), part<N>(y, r));
        UNROLLED_FOR (i, AT_ONCE * N)
            y[i] = fmaf(y[i] - own[i % OWN].mean, own[i % OWN].factor, own[i % OWN].shift);
        if (job.residual.data) {
            float residual[AT_ONCE * N];
            UNROLLED_FOR (r, AT_ONCE)
                load_floats(residuals[run(r)], part<N>(residual, r));
            UNROLLED_FOR (i, AT_ONCE * N)
                y[i] += residual[i];
        }
        activate(job.norm.act, y);
        UNROLLED_FOR (r, AT_ONCE)
            if (first + r < h.runs)
                store_floats(ys[first + r], part<N>(y, r));
    }
}

template <typename T, bool ACROSS>
__global__
__maxnreg__(THREAD_REGISTERS) void normalize_tiles(const __grid_constant__ held_job job) {
    const norm_job &n = job.norm;
    holder<T, ACROSS> h(job.tile);
    follow_earlier_kernels();
    pending_float scale = n.request(NORM_SCALE, h.channel(), 1),
                  shift = n.request(NORM_SHIFT, h.channel());
    h.fetch(job.x);

    float mean;
    const float variance = measure(h, job, mean);
    terms own[h.OWN];
    h.hand_out({mean, scale.await() * n.inv_std(variance), shift.await()}, own);
    normalize(h, job, own);
    if (h.rank == 0 && h.has_channel() && h.channel() == h.group() * job.tile.group_channels) {
        /* A dense y puts the nest of groups in this order. */
        const auto at =
            n.groups.at(h.set * (int64_t)job.tile.by_group.quotient(job.tile.channels) + h.group());
        n.save(h.channel(), at.of[NORM_MEAN], at.of[NORM_INV_STD], mean, variance);
    }
}

held_problem problem_of(const norm_problem *p) {
    const channel_view &v = p->view;
    const int64_t sets = p->kind == OPS_KIND_BATCHNORM ? 1 : v.images;
    return {p->dtype[NORM_X],
            is_nhwc(&v),
            1,
            THREAD_REGISTERS,
            p->act.kind > OPS_ACT_CLAMP,
            true,
            sets,
            v.channels,
            v.channels / v.groups,
            v.images / sets * v.pixels};
}

const char *refuse(const request *r) {
    const norm_problem *p = (const norm_problem *)r->problem;
    if (is_row_norm(p->kind) || p->given_statistics || norm_elements(p) == 0)
        return "it is for a groupnorm or a training batchnorm that is not empty";
    if (r->reproducible)
        return "its tiles depend on the batch size";
    if (p->kind == OPS_KIND_BATCHNORM && !is_nhwc(&p->view))
        return "a batchnorm must be NHWC";
    return (p->view.nhwc || p->view.nchw) && has_dense_chunks(r)
               ? NULL
               : "x, y and the residual must all be dense NHWC or NCHW, in aligned runs of 16 "
                 "bytes";
}

void propose(const request *r, offers *to) {
    const held_problem p = problem_of((const norm_problem *)r->problem);
    offer_held_tilings(r, to, &p, has_clusters(r->machine), {});
}

float first_members(const held_problem &p, const held_tiling &g) {
    int64_t runs = 0;
    for (int rank = 0; rank < g.blocks; rank++)
        runs += clamp64(g.set_runs - rank * g.runs * g.rows, 0, g.rows);
    return (float)(runs * (p.pixels / g.set_runs) * p.group_channels);
}

ops_status run(const launch *l) {
    const held_problem p = problem_of((const norm_problem *)l->problem);
    auto dense = [&](int tensor) {
        return held_tensor{norm_data(l, tensor), p.channels * p.pixels,
                           p.channels_last ? 1 : p.pixels, p.channels_last ? p.channels : 1};
    };
    const held_tiling g = held_tiling_of(l->machine, &p, l->config);
    const held_job job = {
        l, g, {dense(NORM_X)}, dense(NORM_RESIDUAL), dense(NORM_Y), first_members(p, g)};
    return with_float_type(p.dtype, [&](auto zero) {
        using T = decltype(zero);
        return launch_holders(
            l, p.channels_last ? normalize_tiles<T, true> : normalize_tiles<T, false>, job);
    });
}

} // namespace

const solver norm_cuda_held = {"norm.cuda_held", refuse, propose, run};
