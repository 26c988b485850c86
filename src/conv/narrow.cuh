/* Device code that the kernels for narrow groups share. */
#ifndef OPS_CONV_NARROW_CUH
#define OPS_CONV_NARROW_CUH

#include "cuda/epilogue.cuh"
#include "cuda/index.cuh"
#include "cuda/parameters.cuh"

#include <type_traits>

extern "C" {
#include "conv/narrow.h"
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

/* Rounding keeps order, so two 16-bit values can be clamped at once after it. */
template <typename T, int N>
DEVICE uint32_t clamped_word(const float (&y)[N], const activation &act) {
    if constexpr (N == 1) {
        return __float_as_uint(clamp_keeping_nan(y[0], act.low, act.high));
    } else {
        using pair = std::conditional_t<std::is_same_v<T, half>, half2, __nv_bfloat162>;
        uint32_t word = pack_pair<T>(y[0], y[1]);
        uint32_t low = pack_pair<T>(act.low, act.low), high = pack_pair<T>(act.high, act.high);
        pair clamped = __hmin2_nan(__hmax2_nan((pair &)word, (pair &)low), (pair &)high);
        return (uint32_t &)clamped;
    }
}

/* The compiler would branch around a store and the arithmetic for it. */
DEVICE void store_word_if(bool wanted, void *to, uint32_t word) {
    asm volatile(
        "{ .reg .pred p; setp.ne.b32 p, %0, 0; @p st.global.b32 [%1], %2; }" ::"r"((int)wanted),
        "l"(to), "r"(word));
}

/* The epilogue for N neighbouring channels, of a call that refuse_chunks() accepts. */
template <typename T, int N>
struct channel_epilogue {
    float scale[N], bias[N];

    DEVICE channel_epilogue(const narrow_job &job, int channel) {
        const device_epilogue &e = job.e;
        UNROLLED_FOR (i, N) {
            scale[i] = e.alpha * load_or(1, e.dtype[PRODUCT_SCALE], e.scale,
                                         (channel + i) * job.p.scale_stride);
            bias[i] = load_or(0, e.dtype[PRODUCT_BIAS], e.bias, (channel + i) * job.p.bias_stride);
        }
    }

    /* Without beta or a residual, and with a clamp: for the first `count` pixels from `to`. */
    template <int PIXELS>
    DEVICE void finish_plain(const narrow_job &job, const float (&sums)[PIXELS * N], int count,
                             T *to, int stride) const {
        UNROLLED_FOR (i, PIXELS) {
            float y[N];
            UNROLLED_FOR (j, N)
                y[j] = fmaf(sums[i * N + j], scale[j], bias[j]);
            store_word_if(i < count, advanced(to, i, stride), clamped_word<T>(y, job.e.act));
        }
    }

    /* Finishes the first `count` pixels. offset(strides, i) is where pixel i lies in an image. */
    template <int PIXELS, typename Offset>
    DEVICE void finish(const narrow_job &job, float (&y)[PIXELS * N], int count,
                       Offset offset) const {
        const device_epilogue &e = job.e;
        auto merge = [&](const void *data, const image_strides &strides, auto combine) {
            UNROLLED_FOR (i, PIXELS) {
                float other[N] = {};
                if (i < count)
                    load_floats((const T *)data + offset(strides, i), other);
                UNROLLED_FOR (j, N)
                    y[i * N + j] = combine(y[i * N + j], other[j]);
            }
        };
        UNROLLED_FOR (i, PIXELS * N)
            y[i] = fmaf(y[i], scale[i % N], bias[i % N]);
        if (e.beta != 0)
            merge(e.y, job.p.y, [&](float a, float b) { return fmaf(e.beta, b, a); });
        if (e.residual && e.residual_mode == OPS_RESIDUAL_ADD)
            merge(e.residual, job.p.residual, [](float a, float b) { return a + b; });
        activate(e.act, y);
        if (e.residual_mode != OPS_RESIDUAL_ADD)
            merge(e.residual, job.p.residual, [&](float a, float b) {
                return e.residual_mode == OPS_RESIDUAL_MUL_AFTER ? a * b : a + b;
            });
        UNROLLED_FOR (i, PIXELS)
            if (i < count)
                store_floats((T *)e.y + offset(job.p.y, i), *(const float(*)[N])(y + i * N));
    }
};

#endif
