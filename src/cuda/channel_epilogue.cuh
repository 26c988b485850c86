/* The epilogue for kernels in which a thread has N neighbouring channels of some pixels. y and the
 * residual are of type T, and aligned to those channels. */
#ifndef OPS_CUDA_CHANNEL_EPILOGUE_CUH
#define OPS_CUDA_CHANNEL_EPILOGUE_CUH

#include "cuda/epilogue.cuh"
#include "cuda/parameters.cuh"

template <typename T, int N>
struct channel_terms {
    using words = std::conditional_t<N == 1, T, packet<uint32_t, sizeof(T) * N / 4>>;

    float scale[N], bias[N];

    DEVICE channel_terms(const device_epilogue &e, int channel, int64_t scale_stride,
                         int64_t bias_stride) {
        UNROLLED_FOR (i, N) {
            scale[i] =
                e.alpha * load_or(1, e.dtype[PRODUCT_SCALE], e.scale, (channel + i) * scale_stride);
            bias[i] = load_or(0, e.dtype[PRODUCT_BIAS], e.bias, (channel + i) * bias_stride);
        }
    }

    /* Finishes each pixel i that is inside(i). offset(operand, i) is where it lies. */
    template <int PIXELS, typename Inside, typename Offset>
    DEVICE void finish_pixels(const device_epilogue &e, float (&y)[PIXELS * N], Inside inside,
                              Offset offset) const {
        auto merge = [&](const void *data, int operand, auto combine) {
            words loaded[PIXELS] = {}; /* all before any is awaited */
            UNROLLED_FOR (i, PIXELS)
                if (inside(i))
                    loaded[i] = *(const words *)((const T *)data + offset(operand, i));
            UNROLLED_FOR (i, PIXELS) {
                float other[N];
                load_floats((const T *)&loaded[i], other);
                UNROLLED_FOR (j, N)
                    y[i * N + j] = combine(y[i * N + j], other[j]);
            }
        };
        UNROLLED_FOR (i, PIXELS * N)
            y[i] = fmaf(y[i], scale[i % N], bias[i % N]);
        if (e.beta != 0)
            merge(e.y, PRODUCT_Y, [&](float a, float b) { return fmaf(e.beta, b, a); });
        if (e.residual && e.residual_mode == OPS_RESIDUAL_ADD)
            merge(e.residual, PRODUCT_RESIDUAL, [](float a, float b) { return a + b; });
        activate_sums(e.act, y);
        if (e.residual_mode != OPS_RESIDUAL_ADD)
            merge(e.residual, PRODUCT_RESIDUAL, [&](float a, float b) {
                return e.residual_mode == OPS_RESIDUAL_MUL_AFTER ? a * b : a + b;
            });
        UNROLLED_FOR (i, PIXELS)
            if (inside(i))
                store_floats((T *)e.y + offset(PRODUCT_Y, i), *(const float(*)[N])(y + i * N));
    }
};

#endif
