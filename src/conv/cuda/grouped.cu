/* conv.cuda_grouped: groups of up to 32 channels on tensor cores, in 16 bits and channels-last.
 *
 * A slab of 32 channels is convolved as if it were one dense group whose weights are zero between
 * different groups. That wastes products, but memory is the limit here. A block keeps the weights
 * of one slab in shared memory, and each of its warps takes 32 pixels at a time.
 *
 * The depth and the columns of the product are permuted so that lane t of a quad both loads and
 * stores channels 8t to 8t + 7 of its pixels, and x needs no pass through shared memory. */
#include "conv/cuda/narrow.cuh"
#include "cuda/mma.cuh"

namespace {

constexpr int WARPS = 8, THREADS = WARPS * WARP, BLOCKS_PER_PROCESSOR = 2;
constexpr int SLAB = NARROW_CHANNELS, QUAD = 4, QUADS = WARP / QUAD, CHUNK = SLAB / QUAD;
constexpr int PIXELS = 4; /* of a quad: two rows of each of two fragments */
constexpr int WARP_PIXELS = QUADS * PIXELS;
constexpr int TAP_BYTES = SLAB * SLAB * 2, MAX_TAPS = 49;

struct slab_grid {
    radix slabs, columns, rows, planes;
    int64_t pixels, pixels_per_sweep;
};

/* fragments[tap][n][lane] has the weights from the lane's chunk to column lane / 4 of fragment n.
 */
template <typename T>
DEVICE void load_weights(const narrow_job &job, int taps, int first_channel, T *fragments) {
    const int size = (int)job.p.channels;
#pragma unroll 4
    for (int i = threadIdx.x; i < taps * SLAB * SLAB; i += THREADS) {
        int input = i % SLAB, column = i / SLAB % QUADS, n = i / (SLAB * QUADS) % QUAD;
        int tap = i / (SLAB * SLAB), output = column / 2 * CHUNK + 2 * n + column % 2;
        bool linked = (input ^ output) < size && first_channel + output < job.outputs;
        int64_t row = tap * size + (input & (size - 1));
        fragments[i] =
            linked ? ((const T *)job.w)[row * job.outputs + first_channel + output] : T(0);
    }
}

template <typename T>
DEVICE void multiply(const uint4 (&x)[PIXELS], const uint4 *weights,
                     float (&sums)[PIXELS / 2][QUAD][4]) {
    UNROLLED_FOR (n, QUAD) {
        uint4 w = weights[n * WARP];
        UNROLLED_FOR (m, PIXELS / 2) {
            const uint4 &upper = x[2 * m], &lower = x[2 * m + 1];
            mma<T>(sums[m][n], {upper.x, lower.x, upper.y, lower.y}, w.x, w.y);
            mma<T>(sums[m][n], {upper.z, lower.z, upper.w, lower.w}, w.z, w.w);
        }
    }
}

template <typename T>
DEVICE void sum_slab(const narrow_job &job, const uint4 *weights, const place (&o)[PIXELS],
                     int count, float (&y)[PIXELS * CHUNK]) {
    const conv_problem &p = job.p;
    float sums[PIXELS / 2][QUAD][4] = {};
    for (int d = 0; d < (int)p.axis[DEPTH].taps; d++)
        for (int h = 0; h < (int)p.axis[HEIGHT].taps; h++) {
            const T *rows[PIXELS];
            UNROLLED_FOR (i, PIXELS) {
                place in = {o[i].image,
                            o[i].channel,
                            {source_of(p.axis[DEPTH], false, o[i].at[DEPTH], d),
                             source_of(p.axis[HEIGHT], false, o[i].at[HEIGHT], h)}};
                bool inside = i < count && (in.at[DEPTH] | in.at[HEIGHT]) >= 0;
                rows[i] = inside ? (const T *)job.x + in.offset(p.x) : nullptr;
            }
#pragma unroll 1
            for (int w = 0; w < (int)p.axis[WIDTH].taps; w++, weights += QUAD * WARP) {
                uint4 x[PIXELS] = {};
                UNROLLED_FOR (i, PIXELS) {
                    int column = source_of(p.axis[WIDTH], false, o[i].at[WIDTH], w);
                    if (rows[i] && column >= 0)
                        x[i] = __ldg((const uint4 *)(rows[i] + column * p.x.axis[WIDTH]));
                }
                multiply<T>(x, weights, sums);
            }
        }
    UNROLLED_FOR (i, PIXELS)
        UNROLLED_FOR (j, CHUNK)
            y[i * CHUNK + j] = sums[i / 2][j / 2][i % 2 * 2 + j % 2];
}

template <typename T>
__device__ __noinline__ float sum_alone(const narrow_job &job, place o, int channel) {
    float sum[1] = {};
    o.channel += channel;
    add_windows<T, 1, 1>(job, o, 0, sum);
    return sum[0];
}

/* A zero weight times another group's infinity or NaN is a NaN that does not belong in the sum. */
template <typename T>
DEVICE void redo_nans(const narrow_job &job, const place (&o)[PIXELS], int count,
                      float (&y)[PIXELS * CHUNK]) {
    bool any = false;
    UNROLLED_FOR (i, PIXELS * CHUNK)
        any |= isnan(y[i]);
    if (any) {
        UNROLLED_FOR (i, PIXELS * CHUNK)
            if (i / CHUNK < count && isnan(y[i]))
                y[i] = sum_alone<T>(job, o[i / CHUNK], i % CHUNK);
    }
}

template <typename T>
__global__ __launch_bounds__(THREADS, BLOCKS_PER_PROCESSOR) void convolve_slabs(
    const __grid_constant__ narrow_job job, const slab_grid g, int taps) {
    extern __shared__ uint4 fragments[];
    int64_t block = blockIdx.x;
    const int lane = threadIdx.x % WARP, first_channel = (int)g.slabs.peel(block) * SLAB;
    const int channel = first_channel + lane % QUAD * CHUNK;
    load_weights(job, taps, first_channel, (T *)fragments);
    __syncthreads();

    for (int64_t first = (block * WARPS + threadIdx.x / WARP) * WARP_PIXELS; first < g.pixels;
         first += g.pixels_per_sweep) {
        place o[PIXELS];
        int count = 0;
        UNROLLED_FOR (i, PIXELS) {
            o[i] = {first + i * QUADS + lane / QUAD, channel};
            count += o[i].image < g.pixels && channel < job.outputs;
            o[i].at[WIDTH] = (int)g.columns.peel(o[i].image);
            o[i].at[HEIGHT] = (int)g.rows.peel(o[i].image);
            o[i].at[DEPTH] = (int)g.planes.peel(o[i].image);
        }
        float y[PIXELS * CHUNK];
        sum_slab<T>(job, fragments + lane, o, count, y);
        redo_nans<T>(job, o, count, y);
        if (count > 0)
            channel_epilogue<T, CHUNK>(job, channel)
                .template finish<PIXELS>(
                    job, y, count, [&](const image_strides &s, int i) { return o[i].offset(s); });
    }
}

const char *refuse(const request *r) {
    const conv_problem *p = (const conv_problem *)r->problem;
    if (const char *refusal = refuse_narrow(r))
        return refusal;
    if (p->channels != p->filters || SLAB % p->filters || spreads_pixels(p))
        return "a group must have as many outputs as inputs, a power of two, and no strided "
               "transposition";
    if (p->epilogue.dtype[PRODUCT_X] == OPS_F32 || conv_taps(p) > MAX_TAPS)
        return "it needs f16 or bf16, and at most 49 taps";
    return refuse_chunks(r);
}

void propose(const request *r, offers *to) {
    const double TAP_CYCLES = 60; /* of a processor, for one warp's loads through the L1 cache */
    const conv_problem *p = (const conv_problem *)r->problem;
    double taps = (double)ceil_div(p->groups * p->filters, SLAB) *
                  (double)ceil_div(p->batch * conv_pixels(p), WARP_PIXELS) * (double)conv_taps(p);
    config c = {};
    c.format.layout = &narrow_weights;
    c.seconds = 2 * CUDA_LAUNCH_SECONDS + narrow_memory_seconds(r) +
                taps * TAP_CYCLES / (r->machine->processors * r->machine->clock);
    offer(to, &c);
}

ops_status run(const launch *l) {
    narrow_job job = bind_narrow_job(l);
    const conv_problem &p = job.p;
    int64_t slabs = ceil_div(job.outputs, SLAB), pixels = p.batch * conv_pixels(&p);
    int64_t blocks_per_slab = clamp64(BLOCKS_PER_PROCESSOR * l->machine->processors / slabs, 1,
                                      ceil_div(pixels, WARPS * WARP_PIXELS));
    slab_grid g = {slabs,
                   p.axis[WIDTH].out,
                   p.axis[HEIGHT].out,
                   p.axis[DEPTH].out,
                   pixels,
                   blocks_per_slab * WARPS * WARP_PIXELS};
    int taps = (int)conv_taps(&p);
    auto kernel = job.e.dtype[PRODUCT_X] == OPS_F16 ? convolve_slabs<half> : convolve_slabs<bfloat>;
    return launch_kernel(l, kernel, {slabs * blocks_per_slab, THREADS, taps * TAP_BYTES}, job, g,
                         taps);
}

} // namespace

const solver conv_cuda_grouped = {"conv.cuda_grouped", refuse, propose, run};
