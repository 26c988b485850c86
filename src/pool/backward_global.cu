/* pool_backward.cuda_global: the gradient of an average over whole images is dy over the divisor,
 * at every pixel. A dense dx is written as one row of chunks, in either layout. */
#include "cuda/gradient.cuh"
#include "pool/backward.cuh"

namespace {

constexpr int THREADS = 256, RUNS = 4;

struct global_job {
    const void *dy;
    void *dx;
    int64_t chunks, image_stride, channel_stride; /* the strides are dy's */
    radix pixels, channels;
    float share;
    bool accumulate;
};

template <typename T, int N>
DEVICE void load_nhwc(const global_job &job, int64_t position, float (&dy)[N]) {
    const int64_t channel = job.channels.peel(position);
    load_floats((const T *)job.dy + job.pixels.quotient(position) * job.image_stride + channel, dy);
}

/* A chunk ends in its first plane or the next. */
template <typename T, int N>
DEVICE void load_nchw(const global_job &job, int64_t position, float (&dy)[N]) {
    const int in_first = (int)min(job.pixels.size - job.pixels.peel(position), (int64_t)N);
    auto of_plane = [&](int64_t plane) {
        const int64_t channel = job.channels.peel(plane);
        return (float)((const T *)job.dy)[plane * job.image_stride + channel * job.channel_stride];
    };
    const float first = of_plane(position), next = of_plane(position + (in_first < N));
    UNROLLED_FOR (i, N)
        dy[i] = i < in_first ? first : next;
}

template <typename T, bool NHWC>
__global__ __launch_bounds__(THREADS) void spread(const __grid_constant__ global_job job) {
    constexpr int N = RUN<T>;
    const int64_t first = (int64_t)blockIdx.x * RUNS * THREADS + threadIdx.x;
    float dy[RUNS][N];
    follow_earlier_kernels();
    UNROLLED_FOR (run, RUNS) {
        const int64_t position = min(first + run * THREADS, job.chunks - 1) * N;
        NHWC ? load_nhwc<T>(job, position, dy[run]) : load_nchw<T>(job, position, dy[run]);
    }
    UNROLLED_FOR (run, RUNS) {
        UNROLLED_FOR (i, N)
            dy[run][i] *= job.share;
        if (first + run * THREADS < job.chunks)
            store_gradient((T *)job.dx + (first + run * THREADS) * N, dy[run], job.accumulate);
    }
}

bool has_dense_images(const pool_problem &p, const image_strides &s, int64_t pixels_apart) {
    return pixel_stride(p, s) == pixels_apart &&
           (p.batch == 1 || s.image == p.channels * input_pixels(&p));
}

bool takes_nhwc(const request *r) {
    const pool_backward_problem *b = (const pool_backward_problem *)r->problem;
    return b->dx.channel == 1 && has_dense_images(b->pool, b->dx, b->pool.channels) &&
           has_chunks(r, DPOOL_DY, b->pool.y);
}

bool takes_nchw(const request *r) {
    const pool_backward_problem *b = (const pool_backward_problem *)r->problem;
    const pool_problem &p = b->pool;
    const int64_t pixels = input_pixels(&p), run = chunk_elements(p.dtype);
    return b->dx.channel == pixels && has_dense_images(p, b->dx, 1) && pixels >= run &&
           p.batch * p.channels * pixels % run == 0;
}

const char *refuse(const request *r) {
    const pool_problem &p = *(const pool_problem *)r->problem;
    if (p.mode != OPS_POOL_AVERAGE || !is_global(p))
        return "it is for an average over whole images";
    return r->alignment[DPOOL_DX] >= CHUNK_BYTES && (takes_nhwc(r) || takes_nchw(r))
               ? NULL
               : "dx must be dense NHWC or NCHW, in aligned runs of 16 bytes";
}

void propose(const request *r, offers *to) {
    const pool_problem &p = *(const pool_problem *)r->problem;
    offer_streaming(r, to, takes_nhwc(r), (double)(p.batch * p.channels * input_pixels(&p)),
                    p.dtype);
}

ops_status run(const launch *l) {
    const pool_backward_problem *b = (const pool_backward_problem *)l->problem;
    const pool_problem &p = b->pool;
    const global_job job = {l->data[DPOOL_DY],
                            l->data[DPOOL_DX],
                            p.batch * p.channels * input_pixels(&p) / chunk_elements(p.dtype),
                            p.y.image,
                            p.y.channel,
                            input_pixels(&p),
                            p.channels,
                            1 / global_divisor(&p),
                            b->accumulate};
    return with_float_type(p.dtype, [&](auto zero) {
        using T = decltype(zero);
        return launch_kernel(l, l->config->knob[0] ? spread<T, true> : spread<T, false>,
                             early_grid(ceil_div(job.chunks, RUNS * THREADS), THREADS), job);
    });
}

} // namespace

const solver dpool_cuda_global = {"pool_backward.cuda_global", refuse, propose, run};
