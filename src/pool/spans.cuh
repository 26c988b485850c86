/* Finding pooling's windows in device code. */
#ifndef OPS_POOL_SPANS_CUH
#define OPS_POOL_SPANS_CUH

#include "cuda/streaming.cuh"

extern "C" {
#include "pool/pool.h"
extern const solver pool_cuda_bands;
}

struct pool_geometry {
    pool_problem p;
    radix outs[AXES], dilations[AXES];

    pool_geometry() = default;
    pool_geometry(const pool_problem &problem) : p(problem) {
        for (int axis = 0; axis < AXES; axis++)
            outs[axis] = p.axis[axis].out, dilations[axis] = p.axis[axis].dilation;
    }
};

/* Like window_of(), in the arithmetic that a GPU is quick at. */
struct span {
    int first, count, padded_count;

    span() = default;
    DEVICE span(const pool_geometry &job, int axis, int out) {
        const pool_axis &a = job.p.axis[axis];
        if (a.adaptive) {
            first = (int)job.outs[axis].quotient(out * a.in);
            count = padded_count =
                (int)job.outs[axis].quotient((out + 1) * a.in + a.out - 1) - first;
            return;
        }
        const divisor &dilation = job.dilations[axis].fast;
        const int start = out * (int)a.stride - (int)a.pad_before;
        if (a.dilation == 1) {
            first = max(start, 0), count = min(start + (int)a.taps, (int)a.in) - first;
            padded_count = min((int)a.taps, (int)(a.in + a.pad_after) - start);
            return;
        }
        auto taps_before = [&](int end) {
            return min((int)dilation.quotient(max(end - start, 0) + dilation.value - 1),
                       (int)a.taps);
        };
        first = start + taps_before(0) * (int)a.dilation;
        count = taps_before((int)a.in) - taps_before(0);
        padded_count = taps_before((int)(a.in + a.pad_after));
    }
};

/* An axis whose windows are all alike and have no gaps. */
struct plain_axis {
    int in, out, taps, stride, pad_before, padded_end;

    plain_axis() = default;
    plain_axis(const pool_axis &a)
        : in((int)a.in), out((int)a.out), taps((int)a.taps), stride((int)a.stride),
          pad_before((int)a.pad_before), padded_end((int)(a.in + a.pad_after)) {}

    DEVICE int start(int window) const {
        return window * stride - pad_before;
    }
    DEVICE int first(int window) const {
        return max(start(window), 0);
    }
    DEVICE int end(int window) const {
        return min(start(window) + taps, in);
    }
    DEVICE int counted(int window, bool count_pad) const {
        return count_pad ? min(taps, padded_end - start(window)) : end(window) - first(window);
    }
};

/* Windows that slide over the height and the width alone. */
struct plain_windows {
    plain_axis down, along;
    int fixed_divisor;
    bool count_pad;

    plain_windows() = default;
    plain_windows(const pool_problem &p)
        : down(p.axis[HEIGHT]), along(p.axis[WIDTH]), fixed_divisor(p.divisor),
          count_pad(p.count_pad) {}

    static bool describe(const pool_problem &p) {
        const pool_axis &deep = p.axis[DEPTH];
        for (const pool_axis &a : p.axis)
            if (a.adaptive || (a.dilation > 1 && a.taps > 1))
                return false;
        return deep.in == 1 && deep.out == 1 && deep.taps == 1;
    }

    DEVICE float divisor_at(int h, int w) const {
        return (float)(fixed_divisor ? fixed_divisor
                                     : down.counted(h, count_pad) * along.counted(w, count_pad));
    }
};

/* Whether the one window of an image is all of it. */
inline bool is_global(const pool_problem &p) {
    for (const pool_axis &a : p.axis)
        if (a.out > 1 || window_of(&a, 0).count < a.in)
            return false;
    return true;
}

/* From one pixel to the next in a tensor of x's shape, or 0 unless they are evenly spaced. */
inline int64_t pixel_stride(const pool_problem &p, const image_strides &s) {
    int64_t stride = 0, pixels = 1;
    for (int axis = WIDTH; axis >= DEPTH; pixels *= p.axis[axis--].in) {
        stride = pixels == 1 ? s.axis[axis] : stride;
        if (p.axis[axis].in > 1 && s.axis[axis] != pixels * stride)
            return 0;
    }
    return stride;
}

/* Those of x and y. */
inline double pooled_elements(const pool_problem &p) {
    double in = 1, out = 1;
    for (const pool_axis &a : p.axis)
        in *= (double)a.in, out *= (double)a.out;
    return (in + out) * (double)(p.batch * p.channels);
}

/* For cost models: how much longer it takes to move single elements than chunks. */
constexpr double ELEMENT_SLOWDOWN = 2;

/* The request is for a problem that starts with a pool_problem. */
inline bool has_chunks(const request *r, int operand, const image_strides &s) {
    const pool_problem *p = (const pool_problem *)r->problem;
    int64_t steps = p->channels | s.image | s.axis[DEPTH] | s.axis[HEIGHT] | s.axis[WIDTH];
    return s.channel == 1 && r->alignment[operand] >= CHUNK_BYTES &&
           steps % chunk_elements(p->dtype) == 0;
}

#endif
