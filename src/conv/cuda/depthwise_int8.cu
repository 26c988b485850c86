/* The engine for depthwise int8 convolution of channels-last images, to a y of 8 bits.
 *
 * A block keeps the weights of a slice of the channels in shared memory, less their zero points,
 * and its threads go through the image. A thread sums CHANNELS channels of PIXELS neighbours in a
 * row, which is 32 sums. x is read as u8, and padding as its zero point. */
#include "gemm/cuda/quantized.cuh"

extern "C" {
#include "conv/cuda/lowering.h"
}

namespace {

constexpr int THREADS = 256, CHANNELS = 8, PIXELS = 4, OUTPUTS = CHANNELS * PIXELS;
constexpr int MOST_LANES = 16; /* threads that share a pixel */
constexpr int BLOCKS_PER_PROCESSOR = 2;
constexpr int MOST_TAPS = 128;
constexpr int64_t MOST_POSITION = 1 << 30;
constexpr double PRODUCTS_PER_CYCLE = 40, TAPS_PER_EPILOGUE = 8; /* of a processor */

struct slicing {
    int taps;
    divisor lanes, slices, runs, heights, depths;
    uint32_t items; /* runs of PIXELS in all images */
};

/* A slice in shared memory. Each member is an array over its channels. */
struct slice_terms {
    int *start;          /* of the sums: the s32 bias, and what x's zero point takes away */
    float *scale, *bias; /* the float one */
    int *weights; /* for each tap; in the half of the word that dp2a pairs with the channel */

    DEVICE slice_terms(int channels) {
        extern __shared__ __align__(16) int memory[];
        start = memory, weights = memory + 3 * channels;
        scale = (float *)memory + channels, bias = scale + channels;
    }
};

DEVICE void load_slice(const device_product &p, const slicing &s, int first, int x_zero,
                       const slice_terms &to) {
    const gpu_matrix &w = p.operand[PRODUCT_W];
    const int channels = s.lanes.value * CHANNELS, own = threadIdx.x, channel = first + own;
    if (own >= channels || channel >= p.batches)
        return;
    int zero = zero_point(p, PRODUCT_W_ZERO, channel, 0, 0), total = 0;
#pragma unroll 3
    for (int tap = 0; tap < s.taps; tap++) {
        int64_t offset = p.batch_offset(PRODUCT_W, channel);
        for (int axis = WINDOW_AXES - 1, rest = tap; rest; rest /= (int)p.window[axis--].taps)
            offset += rest % (int)p.window[axis].taps * w.pixel[axis];
        int weight = load_byte(p, PRODUCT_W, offset) - zero;
        to.weights[tap * channels + own] = (uint32_t)(uint16_t)weight << own % 2 * 16;
        total += weight;
    }
    to.start[own] = complete_integer_sum(p, -x_zero * total, channel, 0, 0);
    for (int which : {PRODUCT_SCALE, PRODUCT_BIAS})
        if (p.operand[which].data && p.epilogue.dtype[which] != OPS_S32)
            (which == PRODUCT_SCALE ? to.scale : to.bias)[own] = load_float(
                p.epilogue.dtype[which], p.operand[which].data, p.batch_offset(which, channel));
}

/* Adds the product of a 16-bit weight and byte `channel` of a word. */
DEVICE int add_product(int sum, int weight, uint32_t word, int channel) {
    if (channel % 4 < 2)
        asm("dp2a.lo.s32.u32 %0, %1, %2, %0;" : "+r"(sum) : "r"(weight), "r"(word));
    else
        asm("dp2a.hi.s32.u32 %0, %1, %2, %0;" : "+r"(sum) : "r"(weight), "r"(word));
    return sum;
}

/* `corner` is that of the first pixel's window, and `padding` is x's zero point in each byte. */
DEVICE void add_windows(const device_product &p, const char *image,
                        const int (&corner)[WINDOW_AXES], const int *weights, int tap_stride,
                        uint32_t padding, int (&sums)[OUTPUTS]) {
    const gpu_matrix &x = p.operand[PRODUCT_X];
    const window_axis &depth = p.window[0], &height = p.window[1], &width = p.window[2];
    const uint32_t sign = p.epilogue.dtype[PRODUCT_X] == OPS_S8 ? 0x80808080 : 0;
    for (int d = 0, plane = corner[0]; d < (int)depth.taps; d++, plane += (int)depth.dilation)
        for (int h = 0, line = corner[1]; h < (int)height.taps; h++, line += (int)height.dilation) {
            bool meets =
                (uint32_t)plane < (uint32_t)depth.in && (uint32_t)line < (uint32_t)height.in;
            const char *row = image + plane * x.pixel[0] + line * x.pixel[1];
            uint32_t end = meets ? (uint32_t)width.in : 0;
#pragma unroll 3
            for (int t = 0; t < (int)width.taps; t++, weights += tap_stride) {
                auto own = *(const packet<int, CHANNELS> *)weights;
                UNROLLED_FOR (i, PIXELS) {
                    int at = corner[2] + t * (int)width.dilation + i * (int)width.stride;
                    uint2 bytes = {padding, padding};
                    if ((uint32_t)at < end)
                        bytes = *(const uint2 *)(row + (int64_t)at * (int)x.pixel[2]);
                    UNROLLED_FOR (c, CHANNELS)
                        sums[i * CHANNELS + c] = add_product(sums[i * CHANNELS + c], own.at[c],
                                                             (c < 4 ? bytes.x : bytes.y) ^ sign, c);
                }
            }
        }
}

__global__ void __launch_bounds__(THREADS, BLOCKS_PER_PROCESSOR)
    convolve(const __grid_constant__ device_product p, const __grid_constant__ slicing s) {
    const int slice_channels = s.lanes.value * CHANNELS, teams = s.lanes.quotient(THREADS);
    uint32_t team = threadIdx.x, block = blockIdx.x;
    const int own = s.lanes.peel(team) * CHANNELS, first = s.slices.peel(block) * slice_channels;
    const slice_terms terms(slice_channels);
    admit_next_kernel();
    await_earlier_kernels();
    const int x_zero = zero_point(p, PRODUCT_X_ZERO, 0, 0, 0);
    load_slice(p, s, first, x_zero + (p.epilogue.dtype[PRODUCT_X] == OPS_S8 ? 0x80 : 0), terms);
    const single_operands single(p);
    const float factor = row_factor(p, 0, 0);
    __syncthreads();
    if (team >= teams || first + own >= p.batches)
        return;

    for (uint32_t item = block * teams + team; item < s.items;
         item += s.slices.quotient(gridDim.x) * teams) {
        uint32_t line = item, column = s.runs.peel(line) * PIXELS, image = line;
        uint32_t h = s.heights.peel(image), at[WINDOW_AXES] = {s.depths.peel(image), h, column};
        int corner[WINDOW_AXES], sums[OUTPUTS];
        UNROLLED_FOR (axis, WINDOW_AXES)
            corner[axis] = (int)at[axis] * (int)p.window[axis].stride - (int)p.window[axis].pad;
        UNROLLED_FOR (i, OUTPUTS)
            sums[i] = terms.start[own + i % CHANNELS];
        const gpu_matrix &x = p.operand[PRODUCT_X];
        add_windows(p, (const char *)x.data + image * x.pixel[IMAGE_AXIS] + first + own, corner,
                    terms.weights + own, slice_channels, (uint8_t)x_zero * 0x01010101U, sums);

        float v[OUTPUTS];
        UNROLLED_FOR (i, OUTPUTS)
            v[i] = __fmul_rn((float)sums[i], factor);
        int64_t row = line * p.window[2].out + column;
        int count = (int)p.window[2].out - column;
        auto pixel = [&](int which, int i) {
            const gpu_matrix &a = p.operand[which];
            return (uint2 *)((char *)a.data + a.start + (row + i) * a.row + first + own);
        };
        apply_stages(p, single, v, [&](int stage, float(&other)[OUTPUTS]) {
            const float *of_channel =
                (stage == STAGE_COLUMN_SCALE ? terms.scale : terms.bias) + own;
            if (stage != PRODUCT_RESIDUAL) {
                UNROLLED_FOR (i, OUTPUTS)
                    other[i] = of_channel[i % CHANNELS];
                return;
            }
            UNROLLED_FOR (i, PIXELS) {
                uint2 bytes = *pixel(PRODUCT_RESIDUAL, min(i, count - 1));
                UNROLLED_FOR (c, CHANNELS)
                    other[i * CHANNELS + c] =
                        (float)widen_byte(p.epilogue.dtype[PRODUCT_RESIDUAL],
                                          (c < 4 ? bytes.x : bytes.y) >> c % 4 * 8 & 0xff);
            }
        });
        uint32_t words[OUTPUTS / 4];
        requantize<int>(p.epilogue.dtype[PRODUCT_Y], single, v, words);
        UNROLLED_FOR (i, PIXELS)
            if (i < count)
                *pixel(PRODUCT_Y, i) = {words[2 * i], words[2 * i + 1]};
    }
}

bool has_whole_channels(const gpu_product *p, int operand) {
    const gpu_matrix &a = p->operand[operand];
    int64_t all = a.start | a.row | p->batches;
    for (int64_t stride : a.pixel)
        all |= stride;
    return element_bytes(p, operand) == 1 && a.aligned && a.batch[0] == 1 && all % CHANNELS == 0 &&
           a.by_pixel == (operand == PRODUCT_X);
}

const char *refuse(const request *, const gpu_product *p) {
    if (p->channels != 1 || p->n != 1 || product_taps(p) == 0 || product_taps(p) > MOST_TAPS)
        return "it needs groups of one channel, and at most 128 taps";
    if (!has_whole_channels(p, PRODUCT_X) || !has_whole_channels(p, PRODUCT_Y) ||
        (p->epilogue.dtype[PRODUCT_RESIDUAL] && !has_whole_channels(p, PRODUCT_RESIDUAL)))
        return "x, y and the residual must be channels-last, of 8 bits, with a multiple of 8 "
               "channels";
    int64_t largest = max64(max64(p->m, p->batches), llabs(p->operand[PRODUCT_X].pixel[2]));
    for (const window_axis &w : p->window)
        largest = max64(largest, max64(max64(w.in, llabs(w.pad)),
                                       (w.out + PIXELS) * w.stride + w.taps * w.dilation));
    return largest >= MOST_POSITION ? "a size is 2^30 or more" : nullptr;
}

double cost(const machine *m, const gpu_product *p, const int64_t *) {
    double products =
        (double)p->m * (double)p->batches * ((double)product_taps(p) + TAPS_PER_EPILOGUE);
    return 2 * CUDA_LAUNCH_SECONDS + products / (PRODUCTS_PER_CYCLE * m->processors * m->clock);
}

void propose(const machine *, const gpu_product *p, tilings *to) {
    int64_t knob[MAX_KNOBS] = {PIXELS, CHANNELS};
    offer_tiling(to, knob, ceil_div(p->m * p->batches, THREADS * OUTPUTS), 1, cost);
}

ops_status run(const launch *l, const gpu_product *p) {
    int64_t slices = ceil_div(p->batches, MOST_LANES * CHANNELS),
            lanes = ceil_div(p->batches, slices * CHANNELS);
    int64_t width = p->window[2].out, runs = ceil_div(width, PIXELS);
    slicing s = {
        (int)product_taps(p),           lanes, slices, runs, p->window[1].out, p->window[0].out,
        (uint32_t)(p->m / width * runs)};
    int64_t blocks = min64(ceil_div(s.items, THREADS / lanes),
                           max64(l->machine->processors * BLOCKS_PER_PROCESSOR / slices, 1));
    int shared_bytes = (3 + s.taps) * (int)(lanes * CHANNELS * sizeof(int));
    return launch_kernel(l, convolve, {blocks * slices, THREADS, shared_bytes, 0, true}, *p, s);
}

} // namespace

const gpu_engine depthwise_int8_engine = {refuse, reads_any_strides, true, false, propose, run,
                                          true};
