/* The passes around an engine: unfolding the rows of a filter, and adding up splits. */
#include "conv/cuda/backward/job.cuh"

constexpr int THREADS = 256;

struct unfolding {
    gradient_factor from;
    int64_t accesses;
    int length; /* of a row of the filter, with its channels */
    radix by_accesses, by_size[AXES];
    divisor by_channels;
};

/* A thread gathers one access of the copy. Its neighbours find the same pixels in L1. */
template <typename T>
static __global__ void __launch_bounds__(THREADS)
    unfold(const __grid_constant__ unfolding u, const T *from, T *to) {
    constexpr int COUNT = ACCESS_BYTES / sizeof(T);
    const conv_axis &width = u.from.axis[WIDTH];
    const image_strides &s = u.from.strides;
    const T *anywhere = from;
    int64_t index = thread_position(), rest = index;
    uint32_t first = u.by_accesses.peel(rest) * COUNT, tap = first;
    int channel = u.by_channels.peel(tap);
    int64_t x = u.by_size[WIDTH].peel(rest) * width.stride - width.pad + tap * width.dilation;
    from += u.by_size[HEIGHT].peel(rest) * s.axis[HEIGHT];
    from += u.by_size[DEPTH].peel(rest) * s.axis[DEPTH];
    from += rest * s.image + x * s.axis[WIDTH] + channel * s.channel;
    int64_t to_next_tap = width.dilation * s.axis[WIDTH] - (u.from.channels - 1) * s.channel;
    admit_next_kernel();
    await_earlier_kernels();
    if (index >= u.accesses)
        return;
    packet<T, COUNT> values;
    UNROLLED_FOR (i, COUNT) {
        bool inside = first + i < u.length && (uint64_t)x < width.in;
        T value = *(inside ? from : anywhere); /* without a branch, the loads overlap */
        values.at[i] = inside ? value : 0;
        bool wraps = ++channel == (int)u.from.channels;
        from += wraps ? to_next_tap : s.channel;
        x += wraps ? width.dilation : 0, channel = wraps ? 0 : channel;
    }
    ((packet<T, COUNT> *)to)[index] = values;
}

ops_status unfold_rows(const launch *l, const weights_job *job, void *to) {
    const gradient_factor &f = job->factor[WINDOWED];
    unfolding u = {f, 0, (int)(f.channels * f.axis[WIDTH].taps)};
    u.by_accesses = ceil_div(u.length, access_elements(job)), u.by_channels = f.channels;
    u.accesses = job->batch * u.by_accesses.size;
    for (int axis = 0; axis < AXES; u.accesses *= u.by_size[axis++].size)
        u.by_size[axis] = axis == WIDTH ? f.axis[axis].out : f.axis[axis].in;
    grid g = {ceil_div(u.accesses, THREADS), THREADS, 0, 0, true};
    const void *from = job->data[WINDOWED];
    if (job->dtype == OPS_F32)
        return launch_kernel(l, unfold<uint32_t>, g, u, (const uint32_t *)from, (uint32_t *)to);
    return launch_kernel(l, unfold<uint16_t>, g, u, (const uint16_t *)from, (uint16_t *)to);
}

constexpr int IN_FLIGHT = 8, MOST_LANES = 32;

/* `lanes` threads share the splits of four neighbouring sums. */
struct split_sums {
    const float4 *data;
    int64_t splits, stride, sums;
    int lanes;
    bool in_order; /* the destination is dense, and takes quads */
    radix by_channels, by_taps, by_filters;
};

DEVICE void add_to(float4 &sum, float4 term) {
    sum.x += term.x, sum.y += term.y, sum.z += term.z, sum.w += term.w;
}

DEVICE void store_quad(const device_job &job, const split_sums &parts, int64_t first, float4 sum) {
    if (parts.in_order)
        return job.with_destination([&](auto *data) { job.store_quad(data + first, sum); });
    const filter_strides &s = job.to.strides;
#pragma unroll 1
    for (int64_t i = first; i < min(first + QUAD, parts.sums); i++) {
        int64_t rest = i, offset = parts.by_channels.peel(rest) * s.channel;
        offset += job.tap_offset(parts.by_taps.peel(rest));
        offset += parts.by_filters.peel(rest) * s.filter;
        job.store(offset + rest * s.group, sum.x);
        sum = {sum.y, sum.z, sum.w, 0};
    }
}

static __global__ void __launch_bounds__(THREADS)
    add_up(const __grid_constant__ device_job job, const __grid_constant__ split_sums parts) {
    __shared__ float4 of_lanes[THREADS];
    int across = THREADS / parts.lanes, lane = threadIdx.x / across;
    int64_t quad = (int64_t)blockIdx.x * across + threadIdx.x % across;
    bool inside = quad * QUAD < parts.sums;
    admit_next_kernel();
    await_earlier_kernels();
    float4 sum = {0, 0, 0, 0};
    for (int first = lane; inside && first < parts.splits; first += IN_FLIGHT * parts.lanes) {
        float4 terms[IN_FLIGHT];
        UNROLLED_FOR (i, IN_FLIGHT) {
            int split = first + i * parts.lanes;
            terms[i] = split < parts.splits ? parts.data[split * parts.stride + quad] : float4();
        }
        UNROLLED_FOR (i, IN_FLIGHT)
            add_to(sum, terms[i]);
    }
    of_lanes[threadIdx.x] = sum;
    __syncthreads();
    if (lane > 0 || !inside)
        return;
    for (int other = 1; other < parts.lanes; other++)
        add_to(sum, of_lanes[other * across + threadIdx.x]);
    store_quad(job, parts, quad * QUAD, sum);
}

static bool is_in_order(const weights_job &job) {
    const filter_strides &s = job.to.strides;
    int64_t step = job.factor[WINDOWED].channels;
    for (int axis = WIDTH; axis >= DEPTH; step *= job.factor[WINDOWED].axis[axis--].taps)
        if (job.factor[WINDOWED].axis[axis].taps > 1 && s.axis[axis] != step)
            return false;
    return s.filter == step;
}

ops_status add_splits(const launch *l, const weights_job *whole, const weights_job *parts) {
    device_job job = *whole;
    split_sums sums = {(const float4 *)parts->to.data,
                       parts->splits,
                       parts->to.split_stride / QUAD,
                       job_sums(whole),
                       1,
                       job.stores_quads && is_in_order(job),
                       job.factor[WINDOWED].channels,
                       job.taps,
                       job.factor[PLAIN].channels};
    while (sums.lanes < MOST_LANES && sums.lanes * IN_FLIGHT < sums.splits)
        sums.lanes *= 2;
    grid g = {ceil_div(sums.stride, THREADS / sums.lanes), THREADS, 0, 0, true};
    return launch_kernel(l, add_up, g, job, sums);
}
