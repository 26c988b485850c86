/* norm_backward.cuda_channels: batchnorm and groupnorm. A "set" is the pixels that share
 * statistics: the batch, or for groupnorm one image. A block takes a slice of a set in a tile of
 * channels, and a thread keeps to one channel, or to one chunk of them.
 *
 *     measure     the sums of dz and dz * normal:       partial[set][slice][channel]
 *     average     those of each group, with the scale:  averages[set][group]
 *     apply       dx = gain * dz - offset - slope * (x - mean)
 *
 * These are three kernels. Or, where a tile holds whole groups, the slices of a set are one cluster
 * that does all three, and finds x and dy in the L2 cache the second time. */
#include "norm/backward.cuh"

namespace {

enum { KNOB_CHUNKS, KNOB_FUSED_SLICES };

constexpr int THREADS = 256, BLOCKS_PER_PROCESSOR = 2;
constexpr int RUNS = 4;        /* loads of each tensor that a thread has under way */
constexpr int SLICE_RUNS = 16; /* the fewest for which a thread is worth its share of the setup */
constexpr int WAVES = 4;       /* of blocks that measure a batch: more would lengthen `average` */
constexpr int SECTOR_BYTES = 32;
constexpr int MOST_PIXELS = INT32_MAX - RUNS * THREADS;
constexpr double SEPARATE_PASSES = 5.8; /* five, at the share of the bandwidth that they reach */

struct tiling {
    bool channels_last;
    int lanes, rows; /* a block's threads along the channels, and along the pixels */
    int width;       /* the channels of a tile */
    divisor inner;   /* whichever of lanes and rows neighbouring threads count */
    divisor image_runs;
    radix tiles, slices, group_channels;
    int64_t sets, set_runs, slice_runs, channels;

    void cut(int64_t most_slices) {
        slice_runs = round_up(ceil_div(set_runs, most_slices), rows);
        slices = ceil_div(set_runs, slice_runs);
    }
    int64_t blocks() const {
        return sets * tiles.size * slices.size;
    }
};

struct channels_job {
    dnorm_job norm;
    tiling tile;
    sum_pair *partial, *averages;
    bool measures, applies;
};

struct terms : channel_terms {
    float offset, slope;
};

/* N elements move at once; with ACROSS they are different channels. */
template <typename T, int N, bool ACROSS>
struct worker {
    static constexpr int OWN = ACROSS ? N : 1; /* channels of a thread */
    const channels_job &job;
    const dnorm_job &n;
    const tiling &g;
    int64_t set, slice, first_channel;
    int lane, row, width; /* width: the channels that this tile has */
    bool active;

    DEVICE worker(const channels_job &j, int64_t block) : job(j), n(j.norm), g(j.tile), set(block) {
        slice = g.slices.peel(set);
        first_channel = g.tiles.peel(set) * g.width;
        width = (int)min(g.channels - first_channel, (int64_t)g.width);
        uint32_t outer = threadIdx.x, inner = g.inner.peel(outer);
        lane = g.channels_last ? inner : outer, row = g.channels_last ? outer : inner;
        active = row < g.rows && lane * OWN < width;
    }

    DEVICE T *address(int tensor, uint32_t run) const {
        T *first = (T *)n.data[tensor] + set * n.view[IMAGES].stride[tensor] +
                   (first_channel + lane * OWN) * n.view[CHANNELS].stride[tensor];
        const uint32_t in_image = g.image_runs.peel(run);
        return first + run * n.view[IMAGES].stride[tensor] +
               in_image * (ACROSS || N == 1 ? n.view[PIXELS].stride[tensor] : N);
    }

    /* Calls visit(run, x - mean, dz, gain) for the thread's runs. */
    template <typename Visit>
    DEVICE void each_run(const terms *table, Visit visit) const {
        float mean[OWN], gain[OWN], shift[OWN];
        UNROLLED_FOR (c, OWN) {
            const terms &t = table[lane * OWN + c];
            mean[c] = t.mean, gain[c] = t.inv_std * t.scale, shift[c] = t.shift;
        }
        const int end = (int)min((slice + 1) * g.slice_runs, g.set_runs);
        for (int first = (int)(slice * g.slice_runs) + row; first < end; first += RUNS * g.rows) {
            packet<T, N> loaded[RUNS][DNORM_DY + 1];
            UNROLLED_FOR (r, RUNS)
                UNROLLED_FOR (t, DNORM_DY + 1)
                    loaded[r][t] =
                        load_if<N>(first + r * g.rows < end && (t != DNORM_RESIDUAL || n.data[t]),
                                   address(t, first + r * g.rows));
            UNROLLED_FOR (r, RUNS) {
                if (first + r * g.rows >= end)
                    break;
                float centred[N], d[N], z[N];
                load_floats(loaded[r][DNORM_X].at, centred);
                load_floats(loaded[r][DNORM_DY].at, d);
                UNROLLED_FOR (i, N)
                    centred[i] -= mean[i % OWN],
                        z[i] = fmaf(centred[i], gain[i % OWN], shift[i % OWN]);
                if (n.act.kind != OPS_ACT_NONE) {
                    UNROLLED_FOR (i, N)
                        z[i] += float(loaded[r][DNORM_RESIDUAL].at[i]);
                    chain_all(n.act, z, d);
                }
                visit(first + r * g.rows, centred, d, gain);
            }
        }
    }

    DEVICE sum_pair *partial_of(int64_t of_slice) const {
        return job.partial + (set * g.slices.size + of_slice) * g.channels + first_channel;
    }

    DEVICE void measure(const terms *table) const {
        __shared__ sum_pair all[OWN][THREADS];
        sum_pair sums[OWN] = {};
        if (active)
            each_run(table, [&](int, auto &centred, auto &d, auto &) {
                UNROLLED_FOR (i, N)
                    sums[i % OWN].add(d[i], centred[i]);
            });
        const int next_row = g.channels_last ? g.lanes : 1;
        for (int left = g.rows, half; left > 1; left = half) {
            half = (left + 1) / 2;
            UNROLLED_FOR (c, OWN)
                if (row >= half && row < left)
                    all[c][threadIdx.x] = sums[c];
            __syncthreads();
            UNROLLED_FOR (c, OWN)
                if (active && row + half < left)
                    sums[c] = sums[c] + all[c][threadIdx.x + half * next_row];
        }
        UNROLLED_FOR (c, OWN)
            if (active && row == 0)
                partial_of(slice)[lane * OWN + c] = {
                    sums[c].plain, sums[c].weighted * table[lane * OWN + c].inv_std};
    }

    /* For the thread's channel of the tile, once the whole cluster has measured. */
    DEVICE sum_pair average_in_cluster(const terms *table) const {
        __shared__ sum_pair scaled[THREADS];
        const int own = threadIdx.x, count = (int)g.group_channels.size;
        sum_pair sum = {};
        for (int i = 0; own < width && i < g.slices.size; i++) {
            float2 part = __ldcg((const float2 *)partial_of(i) + own);
            sum = sum + sum_pair{part.x, part.y};
        }
        if (own < width)
            scaled[own] = {sum.plain * table[own].scale, sum.weighted * table[own].scale};
        __syncthreads();
        sum = {};
        for (int i = 0, first = (int)g.group_channels.quotient(own) * count;
             own < width && i < count; i++)
            sum = sum + scaled[first + i];
        return {sum.plain * n.share, sum.weighted * n.share};
    }

    DEVICE void apply(const terms *table) const {
        float offset[OWN], slope[OWN];
        UNROLLED_FOR (c, OWN)
            offset[c] = table[lane * OWN + c].offset, slope[c] = table[lane * OWN + c].slope;
        each_run(table, [&](int run, auto &centred, auto &d, auto &gain) {
            if (n.data[DNORM_DRESIDUAL])
                store_gradient(address(DNORM_DRESIDUAL, run), d, n.accumulate);
            UNROLLED_FOR (i, N) {
                d[i] = fmaf(d[i], gain[i % OWN], -offset[i % OWN]);
                if (!n.given_statistics) /* there, an infinite x must not reach dx */
                    d[i] = fmaf(-slope[i % OWN], centred[i], d[i]);
            }
            if (n.data[DNORM_DX])
                store_gradient(address(DNORM_DX, run), d, n.accumulate);
        });
    }
};

DEVICE void await_cluster(int64_t blocks) {
#if __CUDA_ARCH__ >= 900
    if (blocks > 1)
        __cluster_barrier_arrive(), __cluster_barrier_wait();
#endif
    __syncthreads();
}

/* Applying alone goes backwards, to begin with what measuring left in the L2 cache. */
template <typename T, int N, bool ACROSS>
__global__
__launch_bounds__(THREADS,
                  BLOCKS_PER_PROCESSOR) void chain_tiles(const __grid_constant__ channels_job job) {
    __shared__ terms table[THREADS];
    const worker<T, N, ACROSS> w(job, job.measures ? blockIdx.x : gridDim.x - 1 - blockIdx.x);
    const bool has_channel = threadIdx.x < w.width;
    const int64_t channel = w.first_channel + threadIdx.x;
    terms &own = table[threadIdx.x];
    sum_pair average = {};
    follow_earlier_kernels();
    if (has_channel && job.averages)
        average =
            job.averages[job.tile.group_channels.quotient(w.set * job.tile.channels + channel)];
    if (has_channel)
        own = {pending_terms(job.norm, w.set, channel, job.tile.group_channels.quotient(channel))
                   .await(job.norm)};
    if (job.measures) {
        __syncthreads();
        w.measure(table);
        if (!job.applies)
            return;
        await_cluster(job.tile.slices.size);
        average = w.average_in_cluster(table);
    }
    if (has_channel)
        own.offset = own.inv_std * average.plain,
        own.slope = own.inv_std * average.weighted * own.inv_std;
    __syncthreads();
    if (w.active)
        w.apply(table);
}

__global__ __launch_bounds__(THREADS) void average_groups(const __grid_constant__ channels_job job,
                                                          const __grid_constant__ team_shape shape,
                                                          int64_t groups) {
    const tiling &g = job.tile;
    const dnorm_job &n = job.norm;
    team t(shape);
    const int64_t count = g.group_channels.size, set = t.index * count / g.channels;
    const int64_t first = t.index * count - set * g.channels,
                  end = t.index < groups ? g.slices.size * count : 0;
    sum_pair sum = {};
    follow_earlier_kernels();
#pragma unroll 4
    for (int64_t i = t.member; i < end; i += shape.size) {
        int64_t slice = i, channel = first + g.group_channels.peel(slice);
        sum_pair part = job.partial[(set * g.slices.size + slice) * g.channels + channel];
        float scale = n.load(DNORM_SCALE, channel * n.view[CHANNELS].stride[DNORM_SCALE], 1);
        sum = {fmaf(part.plain, scale, sum.plain), fmaf(part.weighted, scale, sum.weighted)};
    }
    sum = total_of(t, sum);
    if (end && t.member == 0)
        job.averages[t.index] = {sum.plain * n.share, sum.weighted * n.share};
}

/* The fewest channels that make whole groups and whole accesses, and if possible, fill sectors. */
int64_t fused_width(const dnorm_problem *p, int own) {
    int64_t width = p->group_channels;
    while (width % own ||
           (has_channels_last(p) && width * float_bytes(p->dtype[DNORM_X]) < 2 * SECTOR_BYTES))
        width += p->group_channels;
    return min64(width, p->view[CHANNELS].size);
}

/* With `fused_slices`, tiles are narrow and hold whole groups. A width above THREADS cannot run. */
tiling lay_out(const machine *m, const dnorm_problem *p, bool chunks, int64_t fused_slices) {
    const bool last = has_channels_last(p), of_batch = p->kind == OPS_KIND_BATCHNORM;
    const int run = chunks ? chunk_elements(p->dtype[DNORM_X]) : 1, own = last ? run : 1;
    tiling g = {last};
    g.channels = p->view[CHANNELS].size, g.group_channels = p->group_channels;
    g.image_runs = p->view[PIXELS].size / (last ? 1 : run);
    g.sets = of_batch ? 1 : p->view[IMAGES].size;
    g.set_runs = p->view[IMAGES].size / g.sets * g.image_runs.value;

    int64_t most_lanes =
        last ? int64_t{WARP} : clamp64(THREADS * RUNS / g.set_runs, 1, THREADS / 4);
    int64_t lanes = ceil_div(g.channels / own, ceil_div(g.channels / own, most_lanes));
    if (fused_slices)
        lanes = last ? fused_width(p, own) / own
                     : max64(lanes / p->group_channels, 1) * p->group_channels;
    g.lanes = (int)min64(lanes, THREADS + 1), g.rows = (int)max64(THREADS / lanes, 1);
    g.width = g.lanes * own, g.tiles = ceil_div(g.channels, g.width);
    g.inner = last ? g.lanes : g.rows;
    int64_t wanted = ceil_div(WAVES * BLOCKS_PER_PROCESSOR * m->processors, g.tiles.size);
    g.cut(fused_slices ? fused_slices : min64(ceil_div(g.set_runs, SLICE_RUNS * g.rows), wanted));
    return g;
}

int64_t averages_bytes(const dnorm_problem *p) {
    return round_up(p->groups * (int64_t)sizeof(sum_pair), DEVICE_ALIGNMENT);
}

const char *refuse(const request *r) {
    const dnorm_problem *p = (const dnorm_problem *)r->problem;
    if (p->members / max64(p->group_channels, 1) > MOST_PIXELS)
        return "a channel's pixels must fit 31 bits";
    return is_row_norm(p->kind) || !p->has_view ? "it is for a batchnorm or groupnorm with evenly "
                                                  "spaced pixels and a whole dresidual"
                                                : NULL;
}

/* A cluster reads twice from memory too if the blocks that run at once overflow half of the L2
 * cache, and too few blocks cannot keep the memory busy. */
double fused_seconds(const request *r, const tiling &g) {
    const dnorm_problem *p = (const dnorm_problem *)r->problem;
    const double blocks = (double)g.blocks(), room = BLOCKS_PER_PROCESSOR * r->machine->processors;
    const double setup_bytes = 32768; /* what a block could have moved while it waits */
    double block_bytes = 2.0 * p->groups * p->members * float_bytes(p->dtype[DNORM_X]) / blocks;
    double missed =
        fmin(fmax(2 * block_bytes * fmin(blocks, room) / r->machine->l2_bytes - 0.5, 0), 1);
    double passes = (3.3 + 2 * missed) * (1 + setup_bytes / block_bytes) * fmax(room / blocks, 1);
    return dnorm_seconds(r, passes, 2);
}

void propose(const request *r, offers *to) {
    const dnorm_problem *p = (const dnorm_problem *)r->problem;
    const bool chunks = has_chunks_along(r, has_channels_last(p) ? CHANNELS : PIXELS);
    const int most = r->reproducible || !needs_averages(p) ? 0
                     : has_clusters(r->machine)            ? TEAM_BLOCKS
                                                           : 1;
    for (int slices = 0; slices <= most; slices = slices ? 2 * slices : 1) {
        const tiling g = lay_out(r->machine, p, chunks, slices);
        if (slices && (g.width > THREADS || g.slices.size != slices))
            continue;
        config c = {{chunks, slices},
                    slices ? fused_seconds(r, g) : dnorm_seconds(r, SEPARATE_PASSES, 4)};
        if (needs_averages(p) || has_parameter_gradients(p))
            c.shared_bytes =
                averages_bytes(p) + g.sets * g.slices.size * g.channels * (int64_t)sizeof(sum_pair);
        offer(to, &c);
    }
}

ops_status launch_tiles(const launch *l, channels_job job, bool measures, bool applies) {
    job.measures = measures, job.applies = applies;
    const int cluster = measures && applies ? (int)job.tile.slices.size : 1;
    return with_access(
        job.norm.dtype[DNORM_X], l->config->knob[KNOB_CHUNKS], [&](auto zero, auto width) {
            using T = decltype(zero);
            constexpr int N = decltype(width)::value;
            return launch_kernel(
                l, job.tile.channels_last ? chain_tiles<T, N, (N > 1)> : chain_tiles<T, N, false>,
                {job.tile.blocks(), THREADS, 0, cluster, true}, job);
        });
}

ops_status run(const launch *l) {
    const dnorm_problem *p = (const dnorm_problem *)l->problem;
    const int64_t *knob = l->config->knob;
    const bool fused = knob[KNOB_FUSED_SLICES];
    channels_job job = {l, lay_out(l->machine, p, knob[KNOB_CHUNKS], knob[KNOB_FUSED_SLICES])};
    tiling &g = job.tile;
    if (l->config->shared_bytes) {
        job.partial = (sum_pair *)((char *)l->shared + averages_bytes(p));
        TRY(launch_tiles(l, job, true, fused));
    }
    if (has_parameter_gradients(p))
        TRY(store_column_sums(l, job.partial, g.sets * g.slices.size, CHANNELS));
    if (fused || !(p->dtype[DNORM_DX] || p->dtype[DNORM_DRESIDUAL]))
        return OPS_OK;
    if (needs_averages(p)) {
        job.averages = (sum_pair *)l->shared;
        team_shape team =
            shape_team(l->machine, min64(g.slices.size * p->group_channels, THREADS), false);
        TRY(launch_kernel(l, average_groups, team.grid_for(p->groups), job, team, p->groups));
    }
    g.cut(ceil_div(g.set_runs, SLICE_RUNS * g.rows));
    return launch_tiles(l, job, false, true);
}

} // namespace

const solver dnorm_cuda_channels = {"norm_backward.cuda_channels", refuse, propose, run};
