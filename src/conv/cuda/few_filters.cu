/* Transposed 2-D convolution to a few channels, in the 16-bit types: the data gradient of a
 * network's first layer, or a generator's last layer.
 *
 * Three filters would leave a tile's columns idle, so the taps of a filter row become columns too.
 * For one row of y, a warp sums over the channels and over the filter rows that meet it,
 *
 *     spread[pixel of x][tap, filter]
 *
 * and then each output adds the few of those that land on it. A block keeps the filters in shared
 * memory and works through tiles of ROWS rows of y, behind which lies a patch of x, PIXELS wide. */
#include "cuda/epilogue.cuh"
#include "cuda/index.cuh"
#include "cuda/mma.cuh"

extern "C" {
#include "conv/cuda/lowering.h"
}

constexpr int WARPS = 8, THREADS = WARPS * WARP, BLOCKS_PER_PROCESSOR = 2;
constexpr int ROWS = 16, STRIPS = 2, PIXELS = 16 * STRIPS, MOST_COLUMNS = 32;
constexpr int CHUNK = CHUNK_BYTES / 2, MOST_TAPS = 16, MOST_SIZE = 1 << 24;

struct spread_plan {
    int depth, pitch; /* channels, in whole steps; elements from one pixel or column to the next */
    int columns;      /* in whole fragments */
    int reach[AXES];  /* the pixels before its own that an output meets */
    int patch_rows;
    int patch_at, spread_at, shared_bytes;
    int64_t tiles;
    divisor by_stride[AXES], by_filters, by_chunks, by_depth, by_columns;
    radix by_across, by_down;
};

static spread_plan plan_spreading(const conv_problem &p) {
    const conv_axis &v = p.axis[HEIGHT], &h = p.axis[WIDTH];
    spread_plan plan;
    plan.depth = round_up(p.channels, 2 * CHUNK), plan.pitch = plan.depth + CHUNK;
    plan.columns = round_up(h.taps * p.filters, 8);
    for (int axis = HEIGHT; axis <= WIDTH; axis++) {
        plan.reach[axis] = (p.axis[axis].taps - 1) / p.axis[axis].stride;
        plan.by_stride[axis] = p.axis[axis].stride;
    }
    plan.patch_rows = ceil_div(min64(ROWS, v.out) - 1, v.stride) + 1 + plan.reach[HEIGHT];
    plan.patch_at = v.taps * plan.columns * plan.pitch * 2;
    plan.spread_at = plan.patch_at + plan.patch_rows * PIXELS * plan.pitch * 2;
    plan.shared_bytes = plan.spread_at + WARPS * PIXELS * (plan.columns + 1) * 4;
    plan.by_across = ceil_div(h.pad % h.stride + h.out, (PIXELS - plan.reach[WIDTH]) * h.stride);
    plan.by_down = ceil_div(v.out, ROWS);
    plan.tiles = p.batch * plan.by_down.size * plan.by_across.size;
    plan.by_filters = p.filters, plan.by_chunks = plan.depth / CHUNK;
    plan.by_depth = plan.depth, plan.by_columns = plan.columns;
    return plan;
}

/* As [filter row][tap, filter][channel]. */
DEVICE void load_filters(const conv_problem &p, const spread_plan &plan, const uint16_t *w,
                         uint16_t *to) {
    int count = (int)p.axis[HEIGHT].taps * plan.columns * plan.depth;
#pragma unroll 8
    for (int index = threadIdx.x; index < count; index += THREADS) {
        uint32_t line = index, channel = plan.by_depth.peel(line);
        uint32_t row = line, tap = plan.by_columns.peel(row), filter = plan.by_filters.peel(tap);
        int64_t offset = row * p.w.axis[HEIGHT] + tap * p.w.axis[WIDTH] + filter * p.w.filter +
                         channel * p.w.channel;
        to[line * plan.pitch + channel] =
            tap < p.axis[WIDTH].taps && channel < p.channels ? w[offset] : 0;
    }
}

/* A tile's image and first row of y, and the first pixel of its patch. */
struct tile_origin {
    int64_t image;
    int row, top, left;
};

DEVICE tile_origin locate_tile(const conv_problem &p, const spread_plan &plan, int64_t tile) {
    int left = (int)plan.by_across.peel(tile) * (PIXELS - plan.reach[WIDTH]);
    int row = (int)plan.by_down.peel(tile) * ROWS;
    int top = plan.by_stride[HEIGHT].quotient(row + (int)p.axis[HEIGHT].pad);
    left += plan.by_stride[WIDTH].quotient((int)p.axis[WIDTH].pad);
    return {tile, row, top - plan.reach[HEIGHT], left - plan.reach[WIDTH]};
}

DEVICE void load_patch(const conv_problem &p, const spread_plan &plan, const tile_origin &at,
                       const uint16_t *x, uint16_t *patch) {
    for (int index = threadIdx.x; index < PIXELS * plan.depth / CHUNK; index += THREADS) {
        uint32_t pixel = index, channel = plan.by_chunks.peel(pixel) * CHUNK;
        int column = at.left + (int)pixel;
        int count = min(max((int)p.channels - (int)channel, 0), CHUNK);
        int bytes = is_below(column, (int)p.axis[WIDTH].in) ? 2 * count : 0;
        const uint16_t *from = x + at.image * p.x.image + at.top * p.x.axis[HEIGHT] +
                               column * p.x.axis[WIDTH] + channel;
        uint32_t to = shared_address(patch + pixel * plan.pitch + channel);
        for (int row = at.top; row < at.top + plan.patch_rows; row++) {
            copy_async(to, from, is_below(row, (int)p.axis[HEIGHT].in) ? bytes : 0);
            to += PIXELS * plan.pitch * 2, from += p.x.axis[HEIGHT];
        }
    }
    commit_copies();
    await_copies<0>();
}

template <typename T>
DEVICE void spread_row(const conv_problem &p, const spread_plan &plan, const tile_origin &at,
                       int row, uint32_t filters, float *spread) {
    constexpr int FRAGMENTS = MOST_COLUMNS / 8;
    const conv_axis &v = p.axis[HEIGHT];
    int lane = threadIdx.x % WARP, pitch = 2 * plan.pitch;
    float sums[STRIPS][FRAGMENTS][4] = {};
    uint32_t own = row + (int)v.pad, tap = plan.by_stride[HEIGHT].peel(own);
    for (int line = (int)own - at.top; tap < (int)v.taps; tap += (int)v.stride, line--) {
        uint32_t a = filters + plan.patch_at + (line * PIXELS + lane % 16) * pitch + lane / 16 * 16;
        uint32_t b =
            filters + (tap * plan.columns + lane % 8 + lane / 16 * 8) * pitch + lane / 8 % 2 * 16;
#pragma unroll 2
        for (int byte = 0; byte < 2 * plan.depth; byte += 2 * CHUNK_BYTES) {
            uint32_t left[STRIPS][4], right[4];
            UNROLLED_FOR (strip, STRIPS)
                load_matrices(left[strip], a + 16 * strip * pitch + byte);
            UNROLLED_FOR (j, FRAGMENTS) {
                if (8 * j >= plan.columns)
                    break;
                if (j % 2 == 0)
                    load_matrices(right, b + 8 * j * pitch + byte);
                UNROLLED_FOR (strip, STRIPS)
                    mma<T>(sums[strip][j], left[strip], right[j % 2 * 2], right[j % 2 * 2 + 1]);
            }
        }
    }
    spread += lane / 4 * (plan.columns + 1) + lane % 4 * 2;
    UNROLLED_FOR (j, FRAGMENTS)
        UNROLLED_FOR (i, 4 * STRIPS)
            if (8 * j < plan.columns)
                spread[i / 2 * 8 * (plan.columns + 1) + 8 * j + i % 2] = sums[i / 4][j][i % 4];
}

DEVICE void finish_row(const conv_problem &p, const spread_plan &plan,
                       const device_epilogue &ending, const tile_origin &at, int row,
                       const float *spread) {
    const conv_axis &h = p.axis[WIDTH];
    int filters = (int)p.filters, stride = (int)h.stride, reach = plan.reach[WIDTH];
    int first = (at.left + reach) * stride - (int)h.pad;
    int64_t y_row = at.image * p.y.image + row * p.y.axis[HEIGHT];
    int64_t residual_row = at.image * p.residual.image + row * p.residual.axis[HEIGHT];
    for (int index = threadIdx.x % WARP; index < (PIXELS - reach) * stride * filters;
         index += WARP) {
        uint32_t pixel = index, filter = plan.by_filters.peel(pixel);
        int column = first + (int)pixel, tap = plan.by_stride[WIDTH].peel(pixel);
        if (!is_below(column, (int)h.out))
            continue;
        const float *term = spread + (pixel + reach) * (plan.columns + 1) + tap * filters + filter;
        float sum = 0;
#pragma unroll 1
        for (; tap < (int)h.taps; tap += stride, term += stride * filters - plan.columns - 1)
            sum += *term;
        finish_element(
            ending, sum,
            {filter * p.scale_stride, filter * p.bias_stride,
             residual_row + column * p.residual.axis[WIDTH] + filter * p.residual.channel,
             y_row + column * p.y.axis[WIDTH] + filter * p.y.channel});
    }
}

template <typename T>
static __global__ void __launch_bounds__(THREADS, BLOCKS_PER_PROCESSOR)
    few_filters(const __grid_constant__ conv_problem p, const __grid_constant__ spread_plan plan,
                const __grid_constant__ device_epilogue ending, const uint16_t *x,
                const uint16_t *w) {
    extern __shared__ __align__(CHUNK_BYTES) char memory[];
    int warp = threadIdx.x / WARP;
    float *spread = (float *)(memory + plan.spread_at) + warp * PIXELS * (plan.columns + 1);
    admit_next_kernel();
    await_earlier_kernels();
    load_filters(p, plan, w, (uint16_t *)memory);
    for (int64_t tile = blockIdx.x; tile < plan.tiles; tile += gridDim.x) {
        tile_origin at = locate_tile(p, plan, tile);
        __syncthreads();
        load_patch(p, plan, at, x, (uint16_t *)(memory + plan.patch_at));
        __syncthreads();
        /* Neighbouring rows differ in their taps, so a warp takes both. */
        int first = at.row + warp * (ROWS / WARPS);
        for (int row = first; row < min(first + ROWS / WARPS, (int)p.axis[HEIGHT].out); row++) {
            __syncwarp();
            spread_row<T>(p, plan, at, row, shared_address(memory), spread);
            __syncwarp();
            finish_row(p, plan, ending, at, row, spread);
        }
    }
}

static const char *refuse(const request *r) {
    const conv_problem &p = *(const conv_problem *)r->problem;
    const conv_axis &depth = p.axis[DEPTH];
    if (p.epilogue.dtype[PRODUCT_X] == OPS_F32)
        return "it takes only f16 and bf16";
    if (!p.transposed || p.groups > 1 || p.empty_sum || p.filters > CHUNK ||
        p.filters * p.axis[WIDTH].taps > MOST_COLUMNS)
        return "it takes a transposed convolution to up to 8 channels, and 32 with a filter's "
               "width";
    if (depth.in > 1 || depth.out > 1 || depth.taps > 1 || depth.pad != 0)
        return "it takes only a 1-D or 2-D filter";
    for (const conv_axis *a = p.axis + HEIGHT; a < p.axis + AXES; a++)
        if (a->dilation > 1 || a->pad < 0 || max64(a->taps, a->stride) > MOST_TAPS ||
            max64(a->out, a->pad) > MOST_SIZE)
            return "the filter is dilated or over 16 wide, or the image is cropped or too long";
    if (r->reproducible)
        return "whether x is aligned may depend on the batch size";
    if (r->alignment[PRODUCT_X] < CHUNK_BYTES || p.x.channel != 1 ||
        (p.x.image | p.x.axis[HEIGHT] | p.x.axis[WIDTH]) % CHUNK)
        return "x must be channels-last and aligned to 16 bytes";
    if (p.channels > r->machine->shared_bytes / PIXELS ||
        plan_spreading(p).shared_bytes > r->machine->shared_bytes)
        return "the filters and their patch do not fit in shared memory";
    return nullptr;
}

/* For one tile on one processor. */
constexpr double TILE_CYCLES = 7000, STEP_CYCLES = 135, START_SECONDS = 8e-6;

static void propose(const request *r, offers *to) {
    const conv_problem &p = *(const conv_problem *)r->problem;
    spread_plan plan = plan_spreading(p);
    double steps = ROWS * (double)p.axis[HEIGHT].taps / p.axis[HEIGHT].stride * plan.depth / 64;
    config c = {};
    c.tasks = plan.tiles;
    c.seconds = START_SECONDS + ceil_div(c.tasks, r->machine->processors) *
                                    (TILE_CYCLES + STEP_CYCLES * steps) / r->machine->clock;
    offer(to, &c);
}

static ops_status run(const launch *l) {
    const conv_problem &p = *(const conv_problem *)l->problem;
    spread_plan plan = plan_spreading(p);
    int64_t blocks = min64(plan.tiles, l->machine->processors * BLOCKS_PER_PROCESSOR);
    return launch_kernel(
        l, p.epilogue.dtype[PRODUCT_X] == OPS_F16 ? few_filters<half> : few_filters<bfloat>,
        {blocks, THREADS, plan.shared_bytes, 0, true}, p, plan, bind_epilogue(p.epilogue, l),
        (const uint16_t *)l->data[PRODUCT_X], (const uint16_t *)l->data[PRODUCT_W]);
}

extern "C" const solver conv_cuda_few_filters = {"conv.few_filters", refuse, propose, run};
