/* Resize and preprocess on CUDA. A thread takes one pixel of y through a few runs of channels. A
 * run is one packet where both tensors have their channels last; else it is single elements, and
 * neighbouring threads are along the width. All loads for a run, or for nearest those of several,
 * are under way at once. */
#include "tensor/rows.cuh"

#include <cmath>

extern "C" {
#include "tensor/resize.h"
}

namespace {

enum { KNOB_PACKET };
constexpr int THREADS = 256, PACKET = 8;
constexpr int SINGLES = 4;       /* the channels of a run that is no packet */
constexpr int OWN_CHANNELS = 32; /* of a thread, which share the cost of finding the taps */
constexpr int SQUARE = 4;        /* the corners around a place in one layer */

struct job {
    resize_problem p;
    void *data[RESIZE_OPERANDS];
    radix sharers, out[RESIZE_AXES]; /* sharers: the threads of a pixel */
    int64_t count;
    bool channels_last;
};

/* A pixel of y, and the taps in x that make it. */
struct pixel {
    int64_t x = 0, y = 0, sharer;
    taps t[RESIZE_AXES];

    DEVICE pixel(const job &j, int64_t image) {
        const resize_problem &p = j.p;
        sharer = j.channels_last ? j.sharers.peel(image) : 0;
        UNROLLED_FOR (back, RESIZE_AXES) {
            const int axis = RESIZE_AXES - 1 - back;
            const int64_t i = j.out[axis].peel(image), *stride = p.axis[axis].stride;
            t[axis] = p.axis[axis].in > 1 ? taps_of(&p, axis, i) : taps{0, 1, 0};
            x += t[axis].first * stride[RESIZE_X], y += i * stride[RESIZE_Y];
        }
        sharer = j.channels_last ? sharer : j.sharers.peel(image);
        x += image * p.batch_stride[RESIZE_X], y += image * p.batch_stride[RESIZE_Y];
    }

    /* Corners count along the width first. */
    DEVICE static bool is_next(int corner, int axis) {
        return corner >> (RESIZE_AXES - 1 - axis) & 1;
    }
    DEVICE float weight(int corner) const {
        float product = 1;
        UNROLLED_FOR (axis, RESIZE_AXES)
            product *= is_next(corner, axis) ? t[axis].next_weight : t[axis].first_weight;
        return product;
    }
    /* A corner without weight may lie outside x, so the first stands in for it. */
    DEVICE int64_t offset(const resize_problem &p, int corner) const {
        int64_t apart = 0;
        UNROLLED_FOR (axis, RESIZE_AXES)
            apart += is_next(corner, axis) ? p.axis[axis].stride[RESIZE_X] : 0;
        return weight(corner) == 0 ? x : x + apart;
    }
};

/* A run that overhangs the channels repeats the last. */
template <typename T, int N>
DEVICE packet<T, N> load_run(const resize_problem &p, const T *x, int64_t channel) {
    if constexpr (N == PACKET) {
        return *(const packet<T, N> *)(x + min(channel, p.channels - N));
    } else {
        packet<T, N> run;
        UNROLLED_FOR (i, N)
            run.at[i] = x[min(channel + i, p.channels - 1) * p.channel_stride[RESIZE_X]];
        return run;
    }
}

template <int N>
DEVICE void store_run(const job &j, int64_t at, int64_t channel, const float (&values)[N]) {
    const resize_problem &p = j.p;
    const ops_dtype dtype = p.dtype[RESIZE_Y];
    if constexpr (N == PACKET) {
        if (channel < p.channels)
            store_row(dtype, j.data[RESIZE_Y], at + channel, values);
        return;
    }
    const int low = dtype == OPS_S8 ? INT8_MIN : 0;
    UNROLLED_FOR (i, N) {
        const int64_t c = channel + i, to = at + c * p.channel_stride[RESIZE_Y];
        if (c >= p.channels)
            return;
        const float y = p.normalizes ? fmaf(values[i], p.gain[c], p.shift[c]) : values[i];
        if (dtype == OPS_U8 || dtype == OPS_S8)
            ((uint8_t *)j.data[RESIZE_Y])[to] = (uint8_t)whole_within(y, low, low + UINT8_MAX);
        else
            store_float(dtype, j.data[RESIZE_Y], to, y);
    }
}

/* Copies a few runs that are `step` channels apart. */
template <typename T, int N>
DEVICE void copy_nearest(const job &j, const pixel &own, int64_t channel, int64_t step) {
    packet<T, N> loaded[SQUARE];
    UNROLLED_FOR (run, SQUARE)
        loaded[run] =
            load_run<T, N>(j.p, (const T *)j.data[RESIZE_X] + own.x, channel + run * step);
    UNROLLED_FOR (run, SQUARE) {
        float values[N];
        load_floats(loaded[run].at, values);
        store_run(j, own.y, channel + run * step, values);
    }
}

template <typename T, int N>
DEVICE void interpolate(const job &j, const pixel &own, int64_t channel) {
    float sums[N], values[N];
    UNROLLED_FOR (layer, 2) {
        if (layer > 0 && own.t[RESIZE_DEPTH].next_weight == 0)
            break;
        packet<T, N> loaded[SQUARE];
        UNROLLED_FOR (i, SQUARE)
            loaded[i] = load_run<T, N>(
                j.p, (const T *)j.data[RESIZE_X] + own.offset(j.p, layer * SQUARE + i), channel);
        UNROLLED_FOR (i, SQUARE) {
            const float weight = own.weight(layer * SQUARE + i);
            load_floats(loaded[i].at, values);
            UNROLLED_FOR (c, N)
                if (layer + i == 0 || weight != 0)
                    sums[c] = layer + i ? fmaf(weight, values[c], sums[c]) : weight * values[c];
        }
    }
    store_run(j, own.y, channel, sums);
}

template <typename T, int N, bool LINEAR>
__global__ void __launch_bounds__(THREADS) resize(const __grid_constant__ job j) {
    const pixel own(j, thread_position());
    const int64_t step = j.sharers.size * N, end = thread_position() < j.count ? j.p.channels : 0;
    follow_earlier_kernels();
#pragma unroll 1
    for (int64_t channel = own.sharer * N; channel < end; channel += LINEAR ? step : SQUARE * step)
        if constexpr (LINEAR)
            interpolate<T, N>(j, own, channel);
        else
            copy_nearest<T, N>(j, own, channel, step);
}

bool takes_packets(const request *r, int operand) {
    const resize_problem *p = (const resize_problem *)r->problem;
    int64_t multiples = p->channels | p->batch_stride[operand];
    for (const resize_axis &axis : p->axis)
        multiples |= axis.stride[operand];
    return is_float(p->dtype[operand]) && p->channel_stride[operand] == 1 &&
           multiples % PACKET == 0 && r->alignment[operand] >= CHUNK_BYTES;
}

int64_t pixels_of(const resize_problem *p) {
    return p->batch * p->axis[RESIZE_DEPTH].out * p->axis[RESIZE_HEIGHT].out *
           p->axis[RESIZE_WIDTH].out;
}

void propose(const request *r, offers *to) {
    const resize_problem *p = (const resize_problem *)r->problem;
    offer_streaming(
        r, to,
        !p->normalizes && takes_packets(r, RESIZE_X) && takes_packets(r, RESIZE_Y) ? PACKET : 1,
        2 * (double)(pixels_of(p) * p->channels), p->dtype[RESIZE_Y]);
}

template <typename T, int N>
ops_status launch_as(const launch *l, const job &j) {
    return launch_kernel(l,
                         j.p.mode == OPS_RESIZE_LINEAR ? resize<T, N, true> : resize<T, N, false>,
                         early_grid(ceil_div(j.count, THREADS), THREADS), j);
}

/* Threads that store packets side by side should fill a cache line. */
int64_t sharers_of(const launch *l) {
    const resize_problem *p = (const resize_problem *)l->problem;
    const int64_t in_line =
        min64(p->channels, CACHE_LINE_BYTES / dtypes[p->dtype[RESIZE_Y]].bytes) / PACKET;
    return max64(ceil_div(p->channels, OWN_CHANNELS),
                 l->config->knob[KNOB_PACKET] > 1 ? in_line : 1);
}

ops_status run(const launch *l) {
    const resize_problem *p = (const resize_problem *)l->problem;
    job j = {*p, {l->data[RESIZE_X], l->data[RESIZE_Y]}, sharers_of(l)};
    for (int axis = 0; axis < RESIZE_AXES; axis++)
        j.out[axis] = p->axis[axis].out;
    j.count = pixels_of(p) * j.sharers.size;
    j.channels_last = p->channel_stride[RESIZE_Y] == 1;
    switch (p->dtype[RESIZE_X]) {
    case OPS_U8: return launch_as<uint8_t, SINGLES>(l, j);
    case OPS_S8: return launch_as<int8_t, SINGLES>(l, j);
    default:
        return with_float_type(p->dtype[RESIZE_X], [&](auto zero) {
            using T = decltype(zero);
            return l->config->knob[KNOB_PACKET] > 1 ? launch_as<T, PACKET>(l, j)
                                                    : launch_as<T, SINGLES>(l, j);
        });
    }
}

const solver resize_pixels = {"resize.cuda_pixels", nullptr, propose, run};
const solver preprocess_pixels = {"preprocess.cuda_pixels", nullptr, propose, run};
const solver *const resize_list[] = {&resize_pixels, nullptr};
const solver *const preprocess_list[] = {&preprocess_pixels, nullptr};

} // namespace

const solver_list resize_cuda_solvers = {check_resize_types, resize_list};
const solver_list preprocess_cuda_solvers = {check_preprocess_types, preprocess_list};
