/* Finding pooling's windows in device code. */
#ifndef OPS_POOL_SPANS_CUH
#define OPS_POOL_SPANS_CUH

#include "cuda/streaming.cuh"

extern "C" {
#include "pool/pool.h"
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

/* The request is for a problem that starts with a pool_problem. */
inline bool has_chunks(const request *r, int operand, const image_strides &s) {
    const pool_problem *p = (const pool_problem *)r->problem;
    int64_t steps = p->channels | s.image | s.axis[DEPTH] | s.axis[HEIGHT] | s.axis[WIDTH];
    return s.channel == 1 && r->alignment[operand] >= CHUNK_BYTES &&
           steps % chunk_elements(p->dtype) == 0;
}

#endif
