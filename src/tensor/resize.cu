/* Resize and preprocess on CUDA. A thread takes one pixel of y through a few channels: as one
 * packet where both tensors have them last, and else one by one, with neighbouring threads along
 * the width.
 */
#include "tensor/loops.cuh"

#include <cmath>

extern "C" {
#include "tensor/resize.h"
}

namespace {

enum { KNOB_PACKET };
constexpr int THREADS = 256, CHANNELS = 8;
constexpr int CHUNKS_PER_THREAD =
    4; /* of so many channels, to share the cost of finding the taps */

struct job {
    resize_problem p;
    void *data[RESIZE_OPERANDS];
    radix chunks, out[RESIZE_AXES];
    int64_t count;
    int corners; /* of the box around a place that can have weight; the width counts fastest */
    bool channels_last;
};

template <int N>
DEVICE void load_pixel(const job &j, int64_t at, float (&values)[N]) {
    ops_dtype dtype = j.p.dtype[RESIZE_X];
    const void *x = j.data[RESIZE_X];
    if (N == 1 && (dtype == OPS_U8 || dtype == OPS_S8))
        values[0] = dtype == OPS_U8 ? ((const uint8_t *)x)[at] : ((const int8_t *)x)[at];
    else
        load_row(dtype, x, at, values);
}

template <int N>
DEVICE void store_pixel(const job &j, int64_t at, const float (&values)[N]) {
    ops_dtype dtype = j.p.dtype[RESIZE_Y];
    int low = dtype == OPS_S8 ? INT8_MIN : 0;
    if (N == 1 && (dtype == OPS_U8 || dtype == OPS_S8))
        ((uint8_t *)j.data[RESIZE_Y])[at] = (uint8_t)whole_within(values[0], low, low + UINT8_MAX);
    else
        store_row(dtype, j.data[RESIZE_Y], at, values);
}

template <int N>
DEVICE void interpolate(const job &j, const taps (&t)[RESIZE_AXES], int64_t at, float (&sums)[N]) {
    UNROLLED_FOR (corner, 1 << RESIZE_AXES) {
        if (corner == j.corners)
            return;
        float weight = 1, values[N];
        int64_t offset = at;
        UNROLLED_FOR (axis, RESIZE_AXES) {
            bool next = corner >> (RESIZE_AXES - 1 - axis) & 1;
            weight *= next ? t[axis].next_weight : t[axis].first_weight;
            offset += next ? j.p.axis[axis].stride[RESIZE_X] : 0;
        }
        if (corner > 0 && weight == 0)
            continue;
        load_pixel(j, offset, values);
        UNROLLED_FOR (i, N)
            sums[i] = corner ? fmaf(weight, values[i], sums[i]) : weight * values[i];
    }
}

template <int N>
__global__ void __launch_bounds__(THREADS) resize(const __grid_constant__ job j) {
    const resize_problem &p = j.p;
    int64_t image = thread_position(), x = 0, y = 0;
    if (image >= j.count)
        return;
    int64_t chunk = j.channels_last ? j.chunks.peel(image) : 0;
    taps t[RESIZE_AXES];
    UNROLLED_FOR (back, RESIZE_AXES) {
        int axis = RESIZE_AXES - 1 - back;
        int64_t i = j.out[axis].peel(image);
        t[axis] = p.axis[axis].in > 1 ? taps_of(&p, axis, i) : taps{0, 1, 0};
        x += t[axis].first * p.axis[axis].stride[RESIZE_X], y += i * p.axis[axis].stride[RESIZE_Y];
    }
    chunk = j.channels_last ? chunk : j.chunks.peel(image);
    x += image * p.batch_stride[RESIZE_X], y += image * p.batch_stride[RESIZE_Y];
#pragma unroll 1
    for (; chunk * CHANNELS < p.channels; chunk += j.chunks.size)
#pragma unroll 1
        for (int64_t c = chunk * CHANNELS; c < min(chunk * CHANNELS + CHANNELS, p.channels);
             c += N) {
            float values[N];
            interpolate(j, t, x + c * p.channel_stride[RESIZE_X], values);
            if (N == 1 && p.normalizes)
                values[0] = fmaf(values[0], p.gain[c], p.shift[c]);
            store_pixel(j, y + c * p.channel_stride[RESIZE_Y], values);
        }
}

bool takes_packets(const request *r, int operand) {
    const resize_problem *p = (const resize_problem *)r->problem;
    int64_t multiples = p->channels | p->batch_stride[operand];
    for (const resize_axis &axis : p->axis)
        multiples |= axis.stride[operand];
    return is_float(p->dtype[operand]) && p->channel_stride[operand] == 1 &&
           multiples % CHANNELS == 0 && r->alignment[operand] >= 16;
}

int64_t pixels_of(const resize_problem *p) {
    return p->batch * p->axis[RESIZE_DEPTH].out * p->axis[RESIZE_HEIGHT].out *
           p->axis[RESIZE_WIDTH].out;
}

void propose(const request *r, offers *to) {
    const resize_problem *p = (const resize_problem *)r->problem;
    offer_pass(r, to, takes_packets(r, RESIZE_X) && takes_packets(r, RESIZE_Y) ? CHANNELS : 1,
               2 * (double)(pixels_of(p) * p->channels) * dtypes[p->dtype[RESIZE_Y]].bytes);
}

ops_status run(const launch *l) {
    const resize_problem *p = (const resize_problem *)l->problem;
    job j = {*p,
             {l->data[RESIZE_X], l->data[RESIZE_Y]},
             ceil_div(p->channels, CHANNELS * CHUNKS_PER_THREAD)};
    for (int axis = 0; axis < RESIZE_AXES; axis++)
        j.out[axis] = p->axis[axis].out;
    j.count = pixels_of(p) * j.chunks.size;
    j.corners = p->mode == OPS_RESIZE_NEAREST ? 1 : p->axis[RESIZE_DEPTH].in > 1 ? 8 : 4;
    j.channels_last = p->channel_stride[RESIZE_Y] == 1;
    return launch_kernel(l, l->config->knob[KNOB_PACKET] > 1 ? resize<CHANNELS> : resize<1>,
                         {ceil_div(j.count, THREADS), THREADS}, j);
}

const solver resize_pixels = {"resize.cuda_pixels", nullptr, propose, run};
const solver preprocess_pixels = {"preprocess.cuda_pixels", nullptr, propose, run};
const solver *const resize_list[] = {&resize_pixels, nullptr};
const solver *const preprocess_list[] = {&preprocess_pixels, nullptr};

} // namespace

const solver_list resize_cuda_solvers = {check_resize_types, resize_list};
const solver_list preprocess_cuda_solvers = {check_preprocess_types, preprocess_list};
