/* conv.cuda_depthwise: square depthwise filters of 3, 5 or 7 taps with stride 1 or 2,
 * channels-last.
 *
 * A lane owns one 32-bit word of channels and COLUMNS output columns, and walks down a strip of
 * rows. Its weights stay in registers, with the sums of every output row that the present input row
 * belongs to, so it reads each input once. Four lanes share an item: a 16-byte chunk of channels in
 * one group of columns of one image. A warp's eight items are any that follow each other, so no
 * channel count leaves lanes idle.
 *
 * Warps never wait for each other. Each streams its rows through a ring in shared memory, which
 * asynchronous copies fill some steps ahead, with zeros for the padding:
 *
 *     ring[step][row of the step][input column][item][word]
 *
 * Registers for 7x7 in 16 bits: 98 weights and 98 sums. */
#include "conv/cuda/narrow.cuh"
#include "cuda/mma.cuh"

namespace {

constexpr int WARPS = 2;
constexpr int COLUMNS = 7; /* the most whose sums fit the registers beside a 7x7 filter */
constexpr int WORD_BYTES = 4, ITEM_LANES = CHUNK_BYTES / WORD_BYTES, ITEMS = WARP / ITEM_LANES;
constexpr int RING_BYTES = 12 << 10; /* a dozen warps with such rings cover memory's latency */
constexpr int MAX_COLUMN_STRIDE = 1 << 24; /* offsets within a window have 32 bits */

enum { KNOB_STRIPS };

struct strip_grid {
    radix strips, chunks, column_groups;
    int strip_rows;
};

template <int TAPS, int STRIDE>
struct window {
    static constexpr int SPAN = (COLUMNS - 1) * STRIDE + TAPS;     /* input columns */
    static constexpr int OPEN_ROWS = (TAPS + STRIDE - 1) / STRIDE; /* unfinished output rows */
    static constexpr int ROW_BYTES = SPAN * WARP * WORD_BYTES;
    static constexpr int STEPS =
        RING_BYTES / (STRIDE * ROW_BYTES) < 8 ? RING_BYTES / (STRIDE * ROW_BYTES) : 8;
};

template <typename T>
DEVICE place locate_item(const strip_grid &g, int64_t item) {
    place o = {item};
    o.channel = (int)g.chunks.peel(o.image) * (CHUNK_BYTES / (int)sizeof(T));
    o.at[WIDTH] = (int)g.column_groups.peel(o.image) * COLUMNS;
    return o;
}

/* A lane copies every fourth column of one item, so that eight lanes cover a cache line. */
template <typename T, int TAPS, int STRIDE>
struct row_copier {
    using W = window<TAPS, STRIDE>;
    static constexpr int COPIES = (W::SPAN + ITEM_LANES - 1) / ITEM_LANES;
    const conv_problem &p;
    const T *from;
    uint32_t ring;
    int row, end_row, slot = 0;
    int first_column;

    DEVICE row_copier(const narrow_job &job, place item, int first_row, int end, const void *to)
        : p(job.p), ring(shared_address(to) + threadIdx.x % WARP * CHUNK_BYTES), row(first_row),
          end_row(item.image < p.batch ? end : 0) {
        first_column =
            item.at[WIDTH] * STRIDE - (int)p.axis[WIDTH].pad + threadIdx.x % WARP / ITEMS;
        item.at[HEIGHT] = row, item.at[WIDTH] = first_column;
        from = (const T *)job.x + item.offset(p.x);
    }

    DEVICE void copy_step(bool wanted) {
        UNROLLED_FOR (r, STRIDE) {
            UNROLLED_FOR (i, COPIES) {
                int column = i * ITEM_LANES;
                bool inside = is_below(row, end_row) &&
                              is_below(first_column + column, (int)p.axis[WIDTH].in);
                if (wanted && column + threadIdx.x % WARP / ITEMS < W::SPAN)
                    copy_async(ring + (slot * STRIDE + r) * W::ROW_BYTES + i * WARP * CHUNK_BYTES,
                               advanced(from, column, (int)p.x.axis[WIDTH]),
                               inside ? CHUNK_BYTES : 0);
            }
            row++, from += p.x.axis[HEIGHT];
        }
        slot = slot + 1 == W::STEPS ? 0 : slot + 1;
        commit_copies();
    }
};

/* sums[k] belongs to the output row that began k steps ago. The first row of a step moves each sum
 * up by one place, which is free as part of its first multiply-add. */
template <int PHASE, int STRIDE, typename T, int TAPS, int N, int OPEN_ROWS>
DEVICE void add_row(const T *row, const float (&weights)[TAPS][TAPS][N],
                    float (&sums)[OPEN_ROWS][COLUMNS * N]) {
    constexpr int ROWS = (TAPS - PHASE + STRIDE - 1) / STRIDE;
    UNROLLED_FOR (column, (window<TAPS, STRIDE>::SPAN)) {
        float x[N];
        load_floats(row + column * WARP * N, x);
        UNROLLED_FOR (j, N)
            UNROLLED_FOR (pixel, COLUMNS)
                UNROLLED_FOR (back, ROWS) {
                    int k = ROWS - 1 - back, i = pixel * N + j, tap = column - pixel * STRIDE;
                    float sum = PHASE || tap ? sums[k][i] : k ? sums[k - 1][i] : 0;
                    if (tap >= 0 && tap < TAPS)
                        sums[k][i] = fmaf(x[j], weights[k * STRIDE + PHASE][tap][j], sum);
                }
    }
}

template <int OPEN_ROWS, int N>
DEVICE void skip_row(float (&sums)[OPEN_ROWS][N]) {
    UNROLLED_FOR (i, N) {
        UNROLLED_FOR (back, OPEN_ROWS - 1)
            sums[OPEN_ROWS - 1 - back][i] = sums[OPEN_ROWS - 2 - back][i];
        sums[0][i] = 0;
    }
}

/* Step s of a strip reads STRIDE input rows, and finishes output row s - (OPEN_ROWS - 1). Those
 * before `first` and after `last_product` would only multiply padding. */
struct strip_steps {
    int first, last_product;
    int first_row, end_row; /* of the input */
};

template <int TAPS, int STRIDE>
DEVICE strip_steps plan_steps(const conv_axis &height, int top, int rows) {
    int start = top * STRIDE - (int)height.pad;
    int end = max(min(start + (rows - 1) * STRIDE + TAPS, (int)height.in), 0);
    int first = min(max(-start, 0) / STRIDE, window<TAPS, STRIDE>::OPEN_ROWS - 1);
    int last = min((end - 1 - start) / STRIDE, rows + window<TAPS, STRIDE>::OPEN_ROWS - 2);
    return {first, last, start + first * STRIDE, end};
}

/* A plain load would sink to its first use, and its latency would come on top of the others'. */
DEVICE uint32_t load_word_now(const void *from) {
    uint32_t word;
    asm volatile("ld.relaxed.cta.global.b32 %0, [%1];" : "=r"(word) : "l"(from));
    return word;
}

/* The item that a lane computes is not the one that it copies. */
DEVICE place item_of_lane(const place &item, int lane) {
    return {__shfl_sync(WHOLE_WARP, item.image, lane),
            __shfl_sync(WHOLE_WARP, item.channel, lane),
            {0, 0, __shfl_sync(WHOLE_WARP, item.at[WIDTH], lane)}};
}

/* PLAIN: the epilogue reads no image, and its activation is a clamp. */
template <typename T, int TAPS, int STRIDE, bool PLAIN>
__global__ __launch_bounds__(WARPS *WARP) void slide(const __grid_constant__ narrow_job job,
                                                     const strip_grid g) {
    using W = window<TAPS, STRIDE>;
    constexpr int N = WORD_BYTES / sizeof(T), LAST = W::OPEN_ROWS - 1;
    __shared__ __align__(128) T rings[WARPS][W::STEPS][STRIDE][W::ROW_BYTES / sizeof(T)];
    const conv_problem &p = job.p;
    const int lane = threadIdx.x % WARP;
    auto &ring = rings[threadIdx.x / WARP];

    int64_t warp = __shfl_sync(WHOLE_WARP, thread_position() / WARP, 0); /* known to be uniform */
    const int top = (int)g.strips.peel(warp) * g.strip_rows;
    const int rows = min(g.strip_rows, (int)p.axis[HEIGHT].out - top);
    const strip_steps steps = plan_steps<TAPS, STRIDE>(p.axis[HEIGHT], top, rows);
    const int end_of_products = PLAIN ? steps.last_product + 1 : rows + LAST;
    const place copied = locate_item<T>(g, warp * ITEMS + lane % ITEMS);
    row_copier<T, TAPS, STRIDE> copier(job, copied, steps.first_row, steps.end_row, ring);
    place o = item_of_lane(copied, lane / ITEM_LANES);
    o.channel += lane % ITEM_LANES * N, o.at[HEIGHT] = top;
    const int columns = o.image < p.batch ? (int)p.axis[WIDTH].out - o.at[WIDTH] : 0;
    T *y = (T *)job.e.y + o.offset(p.y);

    admit_next_kernel();
    await_earlier_kernels();
    uint32_t stored[TAPS * TAPS];
    UNROLLED_FOR (tap, TAPS * TAPS)
        stored[tap] = load_word_now(advanced((const T *)job.w + o.channel, tap, job.outputs));
    const channel_epilogue<T, N> epilogue(job, o.channel);
    UNROLLED_FOR (step, W::STEPS - 1)
        copier.copy_step(steps.first + step < end_of_products);
    float weights[TAPS][TAPS][N], sums[W::OPEN_ROWS][COLUMNS * N] = {};
    UNROLLED_FOR (tap, TAPS * TAPS)
        load_floats((const T *)&stored[tap], weights[tap / TAPS][tap % TAPS]);

    auto finish_row = [&] {
        if constexpr (PLAIN)
            epilogue.template finish_plain<COLUMNS>(job, sums[LAST], columns, y,
                                                    (int)p.y.axis[WIDTH]);
        else
            epilogue.template finish<COLUMNS>(job, sums[LAST], columns,
                                              [&](const image_strides &s, int i) {
                                                  return o.offset(s) + i * (int)s.axis[WIDTH];
                                              });
        o.at[HEIGHT]++, y += p.y.axis[HEIGHT];
    };
    int step = steps.first;
#pragma unroll 1
    for (int slot = 0; step < end_of_products; step++, slot = slot + 1 == W::STEPS ? 0 : slot + 1) {
        __syncwarp(); /* every lane has left the slot that is refilled next */
        copier.copy_step(step + W::STEPS - 1 < end_of_products);
        await_copies<W::STEPS - 1>();
        __syncwarp();
        add_row<0, STRIDE>(ring[slot][0] + lane * N, weights, sums);
        if constexpr (STRIDE > 1)
            add_row<1, STRIDE>(ring[slot][1] + lane * N, weights, sums);
        if (step >= LAST)
            finish_row();
    }
#pragma unroll 1
    for (; PLAIN && step < rows + LAST; step++) {
        skip_row(sums);
        if (step >= LAST)
            finish_row();
    }
}

const char *refuse(const request *r) {
    const conv_problem *p = (const conv_problem *)r->problem;
    const conv_axis &d = p->axis[DEPTH], &h = p->axis[HEIGHT], &w = p->axis[WIDTH];
    if (p->channels != 1 || p->filters != 1 || spreads_pixels(p))
        return "it needs one input and one output channel in a group, and no strided transposition";
    if (d.in != 1 || d.out != 1 || d.taps != 1 || d.pad != 0 || h.taps != w.taps ||
        (w.taps != 3 && w.taps != 5 && w.taps != 7))
        return "the filter must be 3x3, 5x5 or 7x7";
    if (h.stride != w.stride || w.stride > 2 || h.dilation != 1 || w.dilation != 1)
        return "the stride must be 1 or 2, and the dilation 1";
    if ((llabs(p->x.axis[WIDTH]) | llabs(p->y.axis[WIDTH]) | llabs(p->residual.axis[WIDTH])) >=
        MAX_COLUMN_STRIDE)
        return "neighbouring columns are too far apart";
    const char *refusal = refuse_narrow(r);
    return refusal ? refusal : refuse_chunks(r);
}

int64_t chunks_of(const conv_problem *p) {
    return p->groups * float_bytes(p->epilogue.dtype[PRODUCT_X]) / CHUNK_BYTES;
}

int64_t warps_in_strip(const conv_problem *p) {
    return ceil_div(p->batch * ceil_div(p->axis[WIDTH].out, COLUMNS) * chunks_of(p), ITEMS);
}

/* More strips spread the work more evenly, but each begins with rows that another has read too. */
double estimate(const request *r, int64_t strips) {
    const double SCHEDULERS = 4, STEP_INSTRUCTIONS = 150, START_INSTRUCTIONS = 200;
    const double STEP_LATENCY =
        1250; /* cycles; what a warp's own products don't cover is a stall */
    const double LANE_REGISTERS = 512, OTHER_REGISTERS = 60; /* of a scheduler; of a thread */
    const conv_problem *p = (const conv_problem *)r->problem;
    const conv_axis &h = p->axis[HEIGHT];
    double channels = (double)WORD_BYTES / float_bytes(p->epilogue.dtype[PRODUCT_X]);
    double products = channels * COLUMNS * h.taps * h.taps;
    double registers = channels * (h.taps * h.taps + COLUMNS * ceil_div(h.taps, h.stride));
    double steps =
        ceil_div(h.out, strips) + (double)(h.taps - 1) / h.stride * (strips - 1) / strips;
    double warps = ceil(warps_in_strip(p) * strips / (SCHEDULERS * r->machine->processors));
    double resident = fmin(warps, floor(LANE_REGISTERS / (registers + OTHER_REGISTERS)));
    double wave = resident * (START_INSTRUCTIONS + steps * (products + STEP_INSTRUCTIONS)) +
                  steps * (STEP_LATENCY - products);
    double issue = ceil(warps / resident) * wave / r->machine->clock;
    double memory = narrow_memory_seconds(r);
    return CUDA_LAUNCH_SECONDS + fmax(issue, memory) + fmin(issue, memory) / 4;
}

void propose(const request *r, offers *to) {
    int64_t rows = ((const conv_problem *)r->problem)->axis[HEIGHT].out;
    for (int64_t strips = 1, last = 0; strips <= rows; strips += 1 + strips / 3) {
        config c = {};
        c.knob[KNOB_STRIPS] = ceil_div(rows, ceil_div(rows, strips));
        c.format.layout = &narrow_weights;
        c.seconds = estimate(r, c.knob[KNOB_STRIPS]);
        if (c.knob[KNOB_STRIPS] != last)
            offer(to, &c);
        last = c.knob[KNOB_STRIPS];
    }
}

template <typename T, bool PLAIN>
auto kernel_for(const conv_axis &a) {
    void (*const kernels[][2])(narrow_job,
                               strip_grid) = {{slide<T, 3, 1, PLAIN>, slide<T, 3, 2, PLAIN>},
                                              {slide<T, 5, 1, PLAIN>, slide<T, 5, 2, PLAIN>},
                                              {slide<T, 7, 1, PLAIN>, slide<T, 7, 2, PLAIN>}};
    return kernels[a.taps / 2 - 1][a.stride - 1];
}

ops_status run(const launch *l) {
    const conv_problem *p = (const conv_problem *)l->problem;
    const conv_axis &h = p->axis[HEIGHT];
    int64_t strips = l->config->knob[KNOB_STRIPS];
    strip_grid g = {strips, chunks_of(p), ceil_div(p->axis[WIDTH].out, COLUMNS),
                    (int)ceil_div(h.out, strips)};
    grid blocks = {ceil_div(warps_in_strip(p) * strips, WARPS), WARPS * WARP, 0, 0, true};
    narrow_job job = bind_narrow_job(l);
    bool plain = job.e.beta == 0 && !job.e.residual && is_clamp(&job.e.act);
    return with_float_type(job.e.dtype[PRODUCT_X], [&](auto zero) {
        using T = decltype(zero);
        return launch_kernel(l, plain ? kernel_for<T, true>(h) : kernel_for<T, false>(h), blocks,
                             job, g);
    });
}

} // namespace

const solver conv_cuda_depthwise = {"conv.cuda_depthwise", refuse, propose, run};
