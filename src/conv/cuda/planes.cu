/* conv.cuda_planes: depthwise convolution with the channels first.
 *
 * A thread has a few outputs of one column, and a warp neighbouring columns. For each column of the
 * filter it loads the inputs behind them once, and uses each for several outputs. In 1-D, a
 * thread's outputs lie a part of the line apart. */
#include "conv/cuda/narrow.cuh"

namespace {

constexpr int THREADS = 128, BLOCKS_PER_PROCESSOR = 8, ROWS = 8;

/* Of one processor. */
constexpr double LOADS_PER_CYCLE = 16, OUTPUTS_PER_CYCLE = 3;

struct plane_grid {
    radix columns, strips, channels;
};

HOST_DEVICE constexpr int input_rows(int taps, int stride) {
    return (ROWS - 1) * stride + taps;
}

/* An element, or zero. The compiler would wait for each such load before it starts the next. */
template <typename T>
DEVICE T load_if(bool wanted, const T *from) {
    uint32_t bits = 0;
    if constexpr (sizeof(T) == 4)
        asm volatile("{ .reg .pred p; setp.ne.b32 p, %1, 0; @p ld.global.b32 %0, [%2]; }"
                     : "+r"(bits)
                     : "r"((int)wanted), "l"(from));
    else
        asm volatile("{ .reg .pred p; setp.ne.b32 p, %1, 0; @p ld.global.u16 %0, [%2]; }"
                     : "+r"(bits)
                     : "r"((int)wanted), "l"(from));
    return *(const T *)&bits;
}

template <typename T>
DEVICE const T *plane_of(const narrow_job &job, const place &o) {
    return (const T *)job.x + o.image * job.p.x.image +
           job.filters.quotient(o.channel) * job.p.x.channel;
}

/* TAPS and STRIDE are those of the height. */
template <typename T, int TAPS, int STRIDE>
DEVICE void add_columns(const narrow_job &job, const place &o, float (&sums)[ROWS]) {
    constexpr int INPUTS = input_rows(TAPS, STRIDE);
    const conv_problem &p = job.p;
    const int top = o.at[HEIGHT] * STRIDE - (int)p.axis[HEIGHT].pad;
    const int taps = (int)p.axis[WIDTH].taps, x_row = (int)p.x.axis[HEIGHT];
    const T *x = plane_of<T>(job, o) + top * p.x.axis[HEIGHT];
    const T *w = (const T *)job.w + o.channel;
#pragma unroll 1
    for (int tap = 0; tap < taps; tap++, w += job.outputs) {
        const int column = source_of(p.axis[WIDTH], false, o.at[WIDTH], tap);
        const int height = column < 0 ? 0 : (int)p.axis[HEIGHT].in;
        T inputs[INPUTS], weights[TAPS];
        UNROLLED_FOR (i, INPUTS)
            inputs[i] = load_if(is_below(top + i, height), advanced(x + column, i, x_row));
        UNROLLED_FOR (t, TAPS)
            weights[t] = load_if(true, advanced(w, t, taps * job.outputs));
        UNROLLED_FOR (t, TAPS)
            UNROLLED_FOR (i, ROWS)
                sums[i] = fmaf(float(inputs[i * STRIDE + t]), float(weights[t]), sums[i]);
    }
}

template <typename T>
DEVICE void add_line(const narrow_job &job, const place &o, int step, float (&sums)[ROWS]) {
    const conv_problem &p = job.p;
    const conv_axis &a = p.axis[WIDTH];
    const T *x = plane_of<T>(job, o), *w = (const T *)job.w + o.channel;
    int first = o.at[WIDTH] * (int)a.stride - (int)a.pad;
    step *= (int)a.stride;
#pragma unroll 2
    for (int tap = 0; tap < (int)a.taps; tap++, w += job.outputs, first += (int)a.dilation) {
        T inputs[ROWS], weight = load_if(true, w);
        UNROLLED_FOR (i, ROWS)
            inputs[i] =
                load_if(is_below(first + i * step, (int)a.in), advanced(x, 1, first + i * step));
        UNROLLED_FOR (i, ROWS)
            sums[i] = fmaf(float(inputs[i]), float(weight), sums[i]);
    }
}

/* A filter that is one tap high stands for 1-D. */
template <typename T, int TAPS, int STRIDE>
__global__ __launch_bounds__(THREADS, BLOCKS_PER_PROCESSOR) void convolve(
    const __grid_constant__ narrow_job job, const plane_grid g) {
    const conv_problem &p = job.p;
    place o = {thread_position()};
    o.at[WIDTH] = (int)g.columns.peel(o.image);
    o.at[HEIGHT] = (int)g.strips.peel(o.image) * ROWS;
    o.channel = (int)g.channels.peel(o.image);
    admit_next_kernel();
    await_earlier_kernels();
    if (o.image >= p.batch)
        return;

    const channel_epilogue<T, 1> ending(job, o.channel);
    float sums[ROWS] = {};
    constexpr int AXIS = TAPS > 1 ? HEIGHT : WIDTH;
    const int step = TAPS > 1 ? 1 : (int)g.columns.size;
    if constexpr (TAPS > 1)
        add_columns<T, TAPS, STRIDE>(job, o, sums);
    else
        add_line<T>(job, o, step, sums);
    ending.template finish<ROWS>(
        job, sums, ((int)p.axis[AXIS].out - o.at[AXIS] + step - 1) / step,
        [&](const image_strides &s, int i) { return o.offset(s) + i * (step * s.axis[AXIS]); });
}

bool is_trivial(const conv_axis &a) {
    return a.in == 1 && a.out == 1 && a.taps == 1 && a.pad == 0;
}

plane_grid grid_of(const conv_problem *p) {
    return {ceil_div(p->axis[WIDTH].out, is_trivial(p->axis[HEIGHT]) ? ROWS : 1),
            ceil_div(p->axis[HEIGHT].out, ROWS), p->groups * p->filters};
}

int64_t count_threads(const conv_problem *p) {
    const plane_grid g = grid_of(p);
    return p->batch * g.channels.size * g.strips.size * g.columns.size;
}

const char *refuse(const request *r) {
    const conv_problem *p = (const conv_problem *)r->problem;
    const conv_axis &height = p->axis[HEIGHT];
    const ops_dtype *types = p->epilogue.dtype;
    if (const char *refusal = refuse_narrow(r))
        return refusal;
    if (p->channels != 1 || p->empty_sum || spreads_pixels(p) || !is_trivial(p->axis[DEPTH]))
        return "it takes a 1-D or 2-D depthwise convolution, transposed only with a stride of 1";
    if (max64(height.stride, p->axis[WIDTH].stride) > 2)
        return "the stride must be 1 or 2";
    if (!is_trivial(height) &&
        (height.taps < 3 || height.taps > 7 || height.taps % 2 == 0 || height.dilation > 1))
        return "a 2-D filter must be 3, 5 or 7 high, and not dilated that way";
    if (p->x.axis[WIDTH] != 1 ||
        max64(llabs(p->x.axis[HEIGHT]), p->axis[WIDTH].taps * p->groups * p->filters) > INT32_MAX)
        return "rows of x must be contiguous, and less than 2^31 apart";
    return types[PRODUCT_Y] != types[PRODUCT_X] ||
                   (types[PRODUCT_RESIDUAL] && types[PRODUCT_RESIDUAL] != types[PRODUCT_X])
               ? "x, y and the residual must be of one type"
               : nullptr;
}

void propose(const request *r, offers *to) {
    const conv_problem *p = (const conv_problem *)r->problem;
    const int taps = (int)p->axis[HEIGHT].taps, stride = (int)p->axis[HEIGHT].stride;
    const double loads = (double)p->axis[WIDTH].taps * (input_rows(taps, stride) + taps);
    const double cycles =
        (double)count_threads(p) * (loads / LOADS_PER_CYCLE + ROWS / OUTPUTS_PER_CYCLE);
    config c = {};
    c.format.layout = &narrow_weights;
    c.seconds =
        2 * CUDA_LAUNCH_SECONDS +
        hypot(narrow_memory_seconds(r), cycles / r->machine->processors / r->machine->clock);
    offer(to, &c);
}

ops_status run(const launch *l) {
    const narrow_job job = bind_narrow_job(l);
    const conv_axis &height = job.p.axis[HEIGHT];
    return with_float_type(job.p.epilogue.dtype[PRODUCT_X], [&](auto zero) {
        using T = decltype(zero);
        void (*const kernels[][2])(narrow_job,
                                   plane_grid) = {{convolve<T, 1, 1>, convolve<T, 1, 1>},
                                                  {convolve<T, 3, 1>, convolve<T, 3, 2>},
                                                  {convolve<T, 5, 1>, convolve<T, 5, 2>},
                                                  {convolve<T, 7, 1>, convolve<T, 7, 2>}};
        return launch_kernel(l, kernels[height.taps / 2][height.stride - 1],
                             {ceil_div(count_threads(&job.p), THREADS), THREADS, 0, 0, true}, job,
                             grid_of(&job.p));
    });
}

} // namespace

const solver conv_cuda_planes = {"conv.cuda_planes", refuse, propose, run};
