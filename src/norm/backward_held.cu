/* norm_backward.cuda_held: groupnorm and training batchnorm, in one kernel that holds x and dy in
 * shared memory for two passes: the sums of dz and dz * normal, and then
 *
 *     dx = gain * dz - offset - slope * (x - mean)
 *
 * Each block's sums go to the workspace, from which a second kernel makes dshift and dscale. */
#include "norm/backward.cuh"
#include "norm/held.cuh"

namespace {

enum { SLOT_X, SLOT_DY, SLOTS };

HOST_DEVICE constexpr int thread_registers(bool channels_last) {
    return channels_last ? 96 : 64;
}

struct held_job {
    dnorm_job norm;
    held_grid tile;
    held_tensor inputs[SLOTS], dx;
    sum_pair *sums; /* [set][block][channel], or null */
};

/* z = gain * (x - mean) + shift */
struct forward_terms {
    float mean, gain, shift;
};

struct backward_terms {
    float offset, slope;
};

/* PLAIN calls have no activation, and do not accumulate. */
template <typename T, bool ACROSS, bool PLAIN>
__global__
__maxnreg__(thread_registers(ACROSS)) void chain_held(const __grid_constant__ held_job job) {
    const dnorm_job &n = job.norm;
    holder<T, ACROSS> h(job.tile);
    constexpr int N = h.N, OWN = h.OWN;
    pending_terms pending = {};
    follow_earlier_kernels();
    if (h.has_channel())
        pending = {n, h.set, h.channel(), h.group()};
    h.fetch(job.inputs);
    const channel_terms t = pending.await(n);
    forward_terms forward[OWN];
    const forward_terms *table = h.hand_out({t.mean, t.inv_std * t.scale, t.shift}, forward);

    float centred[N], dz[N];
    auto read = [&](int run) {
        float z[N];
        h.read(SLOT_X, run, centred), h.read(SLOT_DY, run, dz);
        UNROLLED_FOR (i, N) {
            centred[i] -= forward[i % OWN].mean;
            z[i] = fmaf(centred[i], forward[i % OWN].gain, forward[i % OWN].shift);
        }
        if (!PLAIN && n.act.kind != OPS_ACT_NONE)
            chain_all(n.act, z, dz);
    };
    sum_pair sums[OWN] = {};
    h.each_run([&](int run) {
        read(run);
        UNROLLED_FOR (i, N)
            sums[i % OWN].add(dz[i], centred[i]);
    });
    h.look_ahead(job.inputs[SLOT_X]);
    const sum_pair *totals = h.channel_totals(sums);
    const sum_pair sum = h.group_total([&](int c) {
        return sum_pair{totals[c].plain * table[c].gain, totals[c].weighted * table[c].gain};
    });
    backward_terms backward[OWN];
    h.hand_out({sum.plain * n.share, t.inv_std * (sum.weighted * n.share) * t.inv_std}, backward);

    const auto dx = h.runs_in(job.dx);
#pragma unroll 2
    for (int run = 0; run < h.runs; run++) {
        read(run);
        UNROLLED_FOR (i, N)
            dz[i] = fmaf(-backward[i % OWN].slope, centred[i],
                         fmaf(dz[i], forward[i % OWN].gain, -backward[i % OWN].offset));
        store_gradient(dx[run], dz, !PLAIN && n.accumulate);
    }
    if (job.sums && h.has_channel())
        job.sums[((int64_t)h.set * job.tile.blocks + h.rank) * job.tile.channels + h.channel()] = {
            totals[threadIdx.x].plain, totals[threadIdx.x].weighted * t.inv_std};
}

bool has_dense_x(const dnorm_problem *p) {
    const dnorm_axis &inner = p->view[has_channels_last(p) ? CHANNELS : PIXELS],
                     &outer = p->view[has_channels_last(p) ? PIXELS : CHANNELS];
    return outer.stride[DNORM_X] == inner.size &&
           p->view[IMAGES].stride[DNORM_X] == inner.size * outer.size;
}

held_problem problem_of(const dnorm_problem *p) {
    return {p->dtype[DNORM_X],
            has_channels_last(p),
            SLOTS,
            thread_registers(has_channels_last(p)),
            p->act.kind > OPS_ACT_CLAMP,
            has_dense_x(p),
            p->view[IMAGES].size,
            p->view[CHANNELS].size,
            p->group_channels,
            p->view[PIXELS].size};
}

const char *refuse(const request *r) {
    const dnorm_problem *p = (const dnorm_problem *)r->problem;
    if (is_row_norm(p->kind) || !needs_averages(p) || p->dtype[DNORM_RESIDUAL] ||
        p->dtype[DNORM_DRESIDUAL])
        return "it is for the dx of a groupnorm or a training batchnorm, without a residual";
    if (r->reproducible)
        return "its tiles depend on the batch size";
    if (!p->has_view || (p->kind == OPS_KIND_BATCHNORM && p->view[IMAGES].size > 1))
        return "the pixels that share statistics must be evenly spaced";
    return has_chunks_along(r, has_channels_last(p) ? CHANNELS : PIXELS)
               ? NULL
               : "x, dy and dx must lie in aligned runs of 16 bytes";
}

void propose(const request *r, offers *to) {
    const held_problem p = problem_of((const dnorm_problem *)r->problem);
    config model = {};
    if (has_parameter_gradients((const dnorm_problem *)r->problem))
        model.seconds = CUDA_LAUNCH_SECONDS,
        model.shared_bytes = p.sets * p.channels * (int64_t)sizeof(sum_pair);
    offer_held_tilings(r, to, &p, has_clusters(r->machine), model);
}

ops_status run(const launch *l) {
    const dnorm_problem *p = (const dnorm_problem *)l->problem;
    const held_problem held = problem_of(p);
    auto tensor = [&](int t) {
        return held_tensor{dnorm_data(l, t), p->view[IMAGES].stride[t], p->view[CHANNELS].stride[t],
                           p->view[PIXELS].stride[t]};
    };
    const held_job job = {l,
                          held_tiling_of(l->machine, &held, l->config),
                          {tensor(DNORM_X), tensor(DNORM_DY)},
                          tensor(DNORM_DX),
                          has_parameter_gradients(p) ? (sum_pair *)l->shared : nullptr};
    TRY(with_float_type(held.dtype, [&](auto zero) {
        using T = decltype(zero);
        const bool plain = p->act.kind == OPS_ACT_NONE && !p->accumulate;
        return launch_holders(
            l,
            held.channels_last ? (plain ? chain_held<T, true, true> : chain_held<T, true, false>)
                               : (plain ? chain_held<T, false, true> : chain_held<T, false, false>),
            job);
    }));
    return job.sums ? store_column_sums(l, job.sums, held.sets * job.tile.blocks, CHANNELS)
                    : OPS_OK;
}

} // namespace

const solver dnorm_cuda_held = {"norm_backward.cuda_held", refuse, propose, run};
