/* Device code that the kernels for narrow groups share. */
#ifndef OPS_CONV_CUDA_NARROW_CUH
#define OPS_CONV_CUDA_NARROW_CUH

#include "cuda/channel_epilogue.cuh"
#include "cuda/index.cuh"

extern "C" {
#include "conv/cuda/narrow.h"
}

struct narrow_job {
    conv_problem p; /* with the padding of the plain convolution */
    device_epilogue e;
    const void *x, *w;
    int outputs; /* channels, over all groups */
    divisor filters;
};

inline narrow_job bind_narrow_job(const launch *l) {
    conv_problem p = *(const conv_problem *)l->problem;
    for (conv_axis &a : p.axis)
        a.pad = p.transposed ? (a.taps - 1) * a.dilation - a.pad : a.pad;
    p.transposed = spreads_pixels(&p);
    return {p,
            bind_epilogue(p.epilogue, l),
            l->data[PRODUCT_X],
            l->data[PRODUCT_W],
            (int)(p.groups * p.filters),
            p.filters};
}

/* An element of y. */
struct place {
    int64_t image;
    int channel, at[AXES];

    DEVICE int64_t offset(const image_strides &s) const {
        return image * s.image + channel * s.channel + at[DEPTH] * s.axis[DEPTH] +
               at[HEIGHT] * s.axis[HEIGHT] + at[WIDTH] * s.axis[WIDTH];
    }
};

/* The input position that a tap brings to an output position, or -1. */
DEVICE int source_of(const conv_axis &a, bool transposed, int out, int tap) {
    int stride = (int)a.stride, reach = tap * (int)a.dilation - (int)a.pad;
    int in = out * stride + reach;
    if (transposed)
        in = (out + reach) % stride ? -1 : (out + reach) / stride;
    return is_below(in, (int)a.in) ? in : -1;
}

/* Adds one row of taps to the sums of N channels at PIXELS places, `step` columns apart. N > 1 is
 * for a depthwise convolution. */
template <typename T, int PIXELS, int N>
DEVICE void add_taps(const narrow_job &job, const T *row, const T *w, int column, int step,
                     float (&sums)[PIXELS * N]) {
    const conv_problem &p = job.p;
    const int channels = N > 1 ? 1 : (int)p.channels;
#pragma unroll 1
    for (int tap = 0; tap < (int)p.axis[WIDTH].taps; tap++) {
        int from[PIXELS];
        UNROLLED_FOR (i, PIXELS)
            from[i] = source_of(p.axis[WIDTH], p.transposed, column + i * step, tap);
#pragma unroll 1
        for (int c = 0; c < channels; c++, w += job.outputs) {
            float weights[N], x[PIXELS][N] = {};
            load_floats(w, weights);
            UNROLLED_FOR (i, PIXELS)
                if (from[i] >= 0)
                    load_floats(row + c * p.x.channel + from[i] * p.x.axis[WIDTH], x[i]);
            UNROLLED_FOR (i, PIXELS * N)
                if (from[i / N] >= 0)
                    sums[i] = fmaf(x[i / N][i % N], weights[i % N], sums[i]);
        }
    }
}

template <typename T, int PIXELS, int N>
DEVICE void add_windows(const narrow_job &job, const place &o, int step,
                        float (&sums)[PIXELS * N]) {
    const conv_problem &p = job.p;
    const T *x = (const T *)job.x + o.image * p.x.image +
                 job.filters.quotient(o.channel) * p.channels * p.x.channel;
    const T *w = (const T *)job.w + o.channel;
    for (int d = 0; d < (int)p.axis[DEPTH].taps; d++)
        for (int h = 0; h < (int)p.axis[HEIGHT].taps; h++) {
            int plane = source_of(p.axis[DEPTH], p.transposed, o.at[DEPTH], d);
            int row = source_of(p.axis[HEIGHT], p.transposed, o.at[HEIGHT], h);
            if ((plane | row) >= 0)
                add_taps<T, PIXELS, N>(job, x + plane * p.x.axis[DEPTH] + row * p.x.axis[HEIGHT], w,
                                       o.at[WIDTH], step, sums);
            w += p.axis[WIDTH].taps * p.channels * job.outputs;
        }
}

template <typename T, int N>
DEVICE uint32_t clamped_word(const float (&y)[N], const activation &act) {
    if constexpr (N == 1)
        return __float_as_uint(clamp_keeping_nan(y[0], act.low, act.high));
    else
        return clamp_pair<T>(pack_pair<T>(y[0], y[1]), pack_pair<T>(act.low, act.low),
                             pack_pair<T>(act.high, act.high));
}

/* The compiler would branch around a store and the arithmetic for it. */
DEVICE void store_word_if(bool wanted, void *to, uint32_t word) {
    asm volatile(
        "{ .reg .pred p; setp.ne.b32 p, %0, 0; @p st.global.b32 [%1], %2; }" ::"r"((int)wanted),
        "l"(to), "r"(word));
}

/* The epilogue for N neighbouring channels; for several, refuse_chunks() must accept the call. */
template <typename T, int N>
struct channel_epilogue : channel_terms<T, N> {
    DEVICE channel_epilogue(const narrow_job &job, int channel)
        : channel_terms<T, N>(job.e, channel, job.p.scale_stride, job.p.bias_stride) {}

    /* Without beta or a residual, and with a clamp: for the first `count` pixels from `to`. */
    template <int PIXELS>
    DEVICE void finish_plain(const narrow_job &job, const float (&sums)[PIXELS * N], int count,
                             T *to, int stride) const {
        UNROLLED_FOR (i, PIXELS) {
            float y[N];
            UNROLLED_FOR (j, N)
                y[j] = fmaf(sums[i * N + j], this->scale[j], this->bias[j]);
            store_word_if(i < count, advanced(to, i, stride), clamped_word<T>(y, job.e.act));
        }
    }

    /* Finishes the first `count` pixels. offset(strides, i) is where pixel i lies in an image. */
    template <int PIXELS, typename Offset>
    DEVICE void finish(const narrow_job &job, float (&y)[PIXELS * N], int count,
                       Offset offset) const {
        this->template finish_pixels<PIXELS>(
            job.e, y, [&](int i) { return i < count; },
            [&](int operand, int i) {
                return offset(operand == PRODUCT_Y ? job.p.y : job.p.residual, i);
            });
    }
};

#endif
