/* conv.cuda_narrow: groups of few channels, with any filter, multiplier, layout and direction.
 *
 * A thread sums the windows of four outputs of one row, straight from the caches. It takes one
 * output channel, or a 16-byte chunk of them in a channels-last depthwise convolution. Neighbouring
 * threads follow x's innermost axis. */
#include "conv/cuda/narrow.cuh"

namespace {

constexpr int THREADS = 128, PIXELS = 4;

enum { KNOB_CHUNKS };

/* Multiply-adds in a cycle of one processor. Loads bound both. */
constexpr double SINGLE_RATE = 6, CHUNK_RATE = 24;

struct narrow_grid {
    radix channels, columns, rows, planes;
    bool channels_last;
};

template <typename T, int N>
__global__ __launch_bounds__(THREADS) void convolve(const __grid_constant__ narrow_job job,
                                                    const narrow_grid g) {
    const conv_problem &p = job.p;
    place o = {thread_position()};
    if (g.channels_last)
        o.channel = (int)g.channels.peel(o.image) * N;
    o.at[WIDTH] = (int)g.columns.peel(o.image);
    o.at[HEIGHT] = (int)g.rows.peel(o.image);
    o.at[DEPTH] = (int)g.planes.peel(o.image);
    if (!g.channels_last)
        o.channel = (int)g.channels.peel(o.image) * N;
    if (o.image >= p.batch)
        return;

    const int step = (int)g.columns.size;
    float sums[PIXELS * N] = {};
    if (!p.empty_sum)
        add_windows<T, PIXELS, N>(job, o, step, sums);

    int count = 0;
    UNROLLED_FOR (i, PIXELS)
        count += o.at[WIDTH] + i * step < p.axis[WIDTH].out;
    auto offset = [&](const image_strides &s, int i) {
        return o.offset(s) + i * step * s.axis[WIDTH];
    };
    if constexpr (N > 1) {
        channel_epilogue<T, N>(job, o.channel).template finish<PIXELS>(job, sums, count, offset);
    } else {
        UNROLLED_FOR (i, PIXELS)
            if (i < count)
                finish_element(job.e, sums[i],
                               {o.channel * p.scale_stride, o.channel * p.bias_stride,
                                offset(p.residual, i), offset(p.y, i)});
    }
}

template <typename T, int N>
ops_status run_as(const launch *l) {
    narrow_job job = bind_narrow_job(l);
    const conv_problem &p = job.p;
    narrow_grid g = {job.outputs / N, ceil_div(p.axis[WIDTH].out, PIXELS), p.axis[HEIGHT].out,
                     p.axis[DEPTH].out, p.x.channel == 1};
    int64_t threads = p.batch * g.channels.size * g.columns.size * g.rows.size * g.planes.size;
    return launch_kernel(l, convolve<T, N>, {ceil_div(threads, THREADS), THREADS}, job, g);
}

ops_status run(const launch *l) {
    const conv_problem *p = (const conv_problem *)l->problem;
    return with_float_type(p->epilogue.dtype[PRODUCT_X], [&](auto zero) {
        using T = decltype(zero);
        return l->config->knob[KNOB_CHUNKS] ? run_as<T, CHUNK_BYTES / sizeof(T)>(l)
                                            : run_as<T, 1>(l);
    });
}

void propose(const request *r, offers *to) {
    const conv_problem *p = (const conv_problem *)r->problem;
    bool chunks = p->channels == 1 && p->filters == 1 && !refuse_chunks(r);
    double products = (double)(p->batch * p->groups * p->filters * conv_pixels(p)) *
                      (double)(p->channels * conv_taps(p));
    double rate = (chunks ? CHUNK_RATE : SINGLE_RATE) * r->machine->processors * r->machine->clock;
    config c = {};
    c.knob[KNOB_CHUNKS] = chunks;
    c.format.layout = &narrow_weights;
    c.seconds = 2 * CUDA_LAUNCH_SECONDS + narrow_memory_seconds(r) + products / rate;
    offer(to, &c);
}

template <typename Bits>
__global__ void pack_weights(const conv_problem p, int64_t count, const Bits *w, Bits *packed) {
    int64_t rest = thread_position(), offset = 0;
    if (rest >= count)
        return;
    auto take = [&](int64_t size, int64_t stride) {
        int64_t whole = rest;
        rest = slow_quotient(rest, size);
        offset += (whole - rest * size) * stride;
    };
    take(p.filters, p.w.filter);
    take(p.groups, p.w.group);
    take(p.channels, p.w.channel);
    UNROLLED_FOR (i, AXES) {
        int64_t taps = p.axis[WIDTH - i].taps, stride = p.w.axis[WIDTH - i];
        offset += p.transposed ? (taps - 1) * stride : 0;
        take(taps, p.transposed ? -stride : stride);
    }
    packed[thread_position()] = w[offset];
}

size_t packed_bytes(const machine *, const void *, const ops_tensor *w, int) {
    return (size_t)ops_tensor_elements(w) * ops_dtype_size(w->dtype);
}

ops_status pack(const launch *l, const ops_tensor *w, int, void *packed) {
    const conv_problem &p = *(const conv_problem *)l->problem;
    int64_t count = ops_tensor_elements(w);
    grid g = {ceil_div(count, THREADS), THREADS};
    if (w->dtype == OPS_F32)
        return launch_kernel(l, pack_weights<uint32_t>, g, p, count, (const uint32_t *)w->data,
                             (uint32_t *)packed);
    return launch_kernel(l, pack_weights<uint16_t>, g, p, count, (const uint16_t *)w->data,
                         (uint16_t *)packed);
}

constexpr double PACK_SECONDS_PER_BYTE = 2e-11;

} // namespace

const weight_layout narrow_weights = {"narrow", packed_bytes, pack, PACK_SECONDS_PER_BYTE};
const solver conv_cuda_narrow = {"conv.cuda_narrow", refuse_narrow, propose, run};
