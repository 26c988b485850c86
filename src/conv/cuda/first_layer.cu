/* 2-D convolution of a few channels, such as a network's first layer, in the 16-bit types.
 *
 * A block copies the patch of x behind 16 x 16 outputs to shared memory, with the channels of a
 * pixel side by side. A filter row is then one run there, 21 elements for 7 x 7 x 3, and the tensor
 * cores take the runs end to end in 32-bit words, each found through a table:
 *
 *     depth in words:   | row 0: 11 words | row 1: 11 words | ... | zeros up to a multiple of 8 |
 *
 * The half word past an odd run is masked, since it holds a neighbour that may be NaN. A block
 * keeps 64 filters in shared memory and works through tiles; a warp has two rows of one, 64 sums.
 */
#include "gemm/cuda/fragment.cuh"

extern "C" {
#include "conv/cuda/lowering.h"
}

constexpr int SIDE = FRAGMENT_ROWS, STRIPS = 2, WARPS = SIDE / STRIPS, THREADS = WARPS * WARP;
constexpr int BLOCKS_PER_PROCESSOR = 2, STEP_WORDS = 8, LOADS_IN_FLIGHT = 9;
constexpr int MOST_CHANNELS = 4, MOST_TAPS = 16, MOST_STRIDE = 4, MOST_SHARED_BYTES = 96 << 10;

/* A word of the depth: its distance from a window's first in the patch, and its bits that count. */
struct alignas(8) depth_word {
    uint32_t offset, mask;
};

struct patch_plan {
    int pixel;            /* elements; padded so that every window starts at a whole word */
    int width, height;    /* of the patch, in pixels */
    int pitch;            /* elements in a row of the patch */
    int run_words, words; /* of a filter row, and of the padded depth */
    int filter_words;     /* from one filter to the next; odd in chunks, against bank conflicts */
    int filters_at, table_at, patch_at, shared_bytes;
    int64_t tiles; /* for each 64 filters */
    divisor by_pixel, by_pitch, by_run_words, by_words;
    wide_divisor by_across, by_down;
};

static patch_plan plan_patches(const gpu_product &p) {
    const window_axis &v = p.window[HEIGHT], &h = p.window[WIDTH];
    patch_plan plan;
    plan.pixel = p.channels + p.channels * h.stride % 2;
    plan.width = (SIDE - 1) * h.stride + h.taps, plan.height = (SIDE - 1) * v.stride + v.taps;
    plan.pitch = round_up(plan.width * plan.pixel, 2);
    plan.run_words = ceil_div(h.taps * plan.pixel, 2);
    plan.words = round_up(plan.run_words * v.taps, STEP_WORDS);
    plan.filter_words = plan.words + CHUNK_BYTES / 4;
    plan.filters_at = WARPS * FRAGMENT_BYTES;
    plan.table_at = plan.filters_at + FRAGMENT_COLS * plan.filter_words * 4;
    plan.patch_at = plan.table_at + plan.words * sizeof(depth_word);
    plan.shared_bytes = plan.patch_at + plan.height * plan.pitch * 2;
    plan.tiles = p.images * ceil_div(v.out, SIDE) * ceil_div(h.out, SIDE);
    plan.by_pixel = plan.pixel, plan.by_pitch = plan.pitch;
    plan.by_run_words = plan.run_words, plan.by_words = plan.words;
    plan.by_across = ceil_div(h.out, SIDE), plan.by_down = ceil_div(v.out, SIDE);
    return plan;
}

/* A thread keeps to one word of the depth, so it finds the taps only once. */
DEVICE void load_filters(const device_product &p, const patch_plan &plan, int64_t first,
                         char *memory) {
    const gpu_matrix &w = p.operand[PRODUCT_W];
    int lanes = max(THREADS / plan.words, 1), filters = part_inside(first, p.n, FRAGMENT_COLS);
    for (uint32_t index = threadIdx.x; index < lanes * plan.words; index += THREADS) {
        uint32_t lane = index, word = plan.by_words.peel(lane);
        uint32_t row = word, in_run = plan.by_run_words.peel(row), mask = 0;
        const uint16_t *from[2];
        UNROLLED_FOR (i, 2) {
            uint32_t tap = 2 * in_run + i, channel = plan.by_pixel.peel(tap);
            if (row < p.window[HEIGHT].taps && tap < p.window[WIDTH].taps && channel < p.channels)
                mask |= 0xffffU << 16 * i;
            from[i] = (const uint16_t *)w.data + first * w.row + row * w.pixel[HEIGHT] +
                      tap * w.pixel[WIDTH] + channel * w.col;
        }
        if (lane == 0)
            ((depth_word *)(memory + plan.table_at))[word] = {
                mask ? 2 * row * plan.pitch + 4 * in_run : 0, mask};
        uint32_t *to = (uint32_t *)(memory + plan.filters_at) + word;
        for (int start = lane; start < FRAGMENT_COLS; start += lanes * LOADS_IN_FLIGHT) {
            uint32_t halves[LOADS_IN_FLIGHT][2];
            UNROLLED_FOR (j, LOADS_IN_FLIGHT)
                UNROLLED_FOR (i, 2) {
                    int filter = start + j * lanes;
                    halves[j][i] = filter < filters && mask >> 16 * i & 1
                                       ? __ldg(from[i] + filter * w.row)
                                       : 0;
                }
            UNROLLED_FOR (j, LOADS_IN_FLIGHT)
                if (start + j * lanes < FRAGMENT_COLS)
                    to[(start + j * lanes) * plan.filter_words] = halves[j][0] | halves[j][1] << 16;
        }
    }
}

/* A thread keeps to one column of the patch. */
DEVICE void load_patch(const device_product &p, const patch_plan &plan, int64_t image, int64_t top,
                       int64_t left, uint16_t *patch) {
    const gpu_matrix &x = p.operand[PRODUCT_X];
    const window_axis &v = p.window[HEIGHT], &h = p.window[WIDTH];
    top = top * v.stride - v.pad, left = left * h.stride - h.pad;
    int lanes = max(plan.by_pitch.quotient(THREADS), 1);
    int first = (int)min(max(-top, (int64_t)0), (int64_t)plan.height);
    int end = (int)min(max(v.in - top, (int64_t)0), (int64_t)plan.height);
    for (uint32_t index = threadIdx.x; index < lanes * plan.pitch; index += THREADS) {
        uint32_t lane = index, at = plan.by_pitch.peel(lane), col = at,
                 channel = plan.by_pixel.peel(col);
        uint32_t rows =
            (uint64_t)(left + col) < h.in && channel < p.channels && end > first ? end - first : 0;
        const uint16_t *from = (const uint16_t *)x.data + image * x.pixel[IMAGE_AXIS] +
                               (top + lane) * x.pixel[HEIGHT] + (left + col) * x.pixel[WIDTH] +
                               channel * x.col;
        for (int row = lane; row < plan.height; row += lanes * 2 * LOADS_IN_FLIGHT + lanes) {
            uint16_t values[2 * LOADS_IN_FLIGHT + 1];
            UNROLLED_FOR (j, 2 * LOADS_IN_FLIGHT + 1) {
                values[j] = (uint32_t)(row + j * lanes - first) < rows ? __ldg(from) : 0;
                from += lanes * x.pixel[HEIGHT];
            }
            UNROLLED_FOR (j, 2 * LOADS_IN_FLIGHT + 1)
                if (row + j * lanes < plan.height)
                    patch[(row + j * lanes) * plan.pitch + at] = values[j];
        }
    }
}

template <typename T>
DEVICE void multiply_patch(const device_product &p, const patch_plan &plan, const char *memory,
                           float (&sums)[STRIPS * FRAGMENT_VALUES]) {
    int lane = lane_index();
    int down = (int)p.window[HEIGHT].stride * plan.pitch * 2,
        right = (int)p.window[WIDTH].stride * plan.pixel * 2;
    const char *window =
        memory + plan.patch_at + threadIdx.x / WARP * STRIPS * down + lane / 4 * right;
    const depth_word *table = (const depth_word *)(memory + plan.table_at) + lane % 4;
    uint32_t filters = shared_address(memory + plan.filters_at) +
                       (lane % 8 + lane / 16 * 8) * plan.filter_words * 4 +
                       lane / 8 % 2 * CHUNK_BYTES;
#pragma unroll 2
    for (int word = 0; word < plan.words; word += STEP_WORDS) {
        uint32_t a[STRIPS][4], b[4];
        UNROLLED_FOR (i, 4) {
            depth_word at = table[word + i / 2 * 4];
            UNROLLED_FOR (strip, STRIPS)
                a[strip][i] =
                    *(const uint32_t *)(window + strip * down + i % 2 * 8 * right + at.offset) &
                    at.mask;
        }
        UNROLLED_FOR (j, 4) {
            load_matrices(b, filters + (16 * j * plan.filter_words + word) * 4);
            UNROLLED_FOR (strip, STRIPS)
                UNROLLED_FOR (i, 2)
                    mma<T>(*(float(*)[4])(sums + strip * FRAGMENT_VALUES + 8 * j + 4 * i), a[strip],
                           b[2 * i], b[2 * i + 1]);
        }
    }
}

template <typename T>
static __global__ void __launch_bounds__(THREADS, BLOCKS_PER_PROCESSOR)
    first_layer(const __grid_constant__ device_product p, const __grid_constant__ patch_plan plan,
                uint32_t workers) {
    extern __shared__ __align__(128) char memory[];
    const window_axis &v = p.window[HEIGHT], &h = p.window[WIDTH];
    int64_t col = (int64_t)(blockIdx.x / workers) * FRAGMENT_COLS;
    int warp = threadIdx.x / WARP;
    admit_next_kernel();
    await_earlier_kernels();
    float2 bias = load_column_bias(p, 0, col);
    load_filters(p, plan, col, memory);
    for (int64_t tile = blockIdx.x % workers; tile < plan.tiles; tile += workers) {
        int64_t image = tile, left = plan.by_across.peel(image) * SIDE,
                top = plan.by_down.peel(image) * SIDE;
        load_patch(p, plan, image, top, left, (uint16_t *)(memory + plan.patch_at));
        __syncthreads();
        float sums[STRIPS * FRAGMENT_VALUES] = {};
        multiply_patch<T>(p, plan, memory, sums);
        __syncthreads();
#pragma unroll 1
        for (int strip = 0; strip < STRIPS && top + warp * STRIPS + strip < v.out; strip++) {
            place at = {0,
                        0,
                        (image * v.out + top + warp * STRIPS + strip) * h.out + left,
                        col,
                        part_inside(left, h.out, SIDE),
                        part_inside(col, p.n, FRAGMENT_COLS)};
            fragment values;
            pick_fragment(sums, strip, p.epilogue.alpha, values);
            apply_epilogue<T>(p, at, bias, values);
            store_fragment<T>(p, at, values, memory + warp * FRAGMENT_BYTES);
        }
    }
}

static gpu_product lower(const void *problem, bool packed) {
    gpu_product p;
    conv_lowering.lower(problem, packed, 0, &p);
    return p;
}

static const char *refuse(const request *r) {
    const conv_problem *c = (const conv_problem *)r->problem;
    const conv_axis &depth = c->axis[DEPTH];
    if (c->epilogue.dtype[PRODUCT_X] == OPS_F32)
        return "it takes only f16 and bf16";
    if (c->channels > MOST_CHANNELS || c->groups > 1 || c->transposed || c->empty_sum)
        return "it takes only a plain convolution of one to four channels";
    if (depth.in > 1 || depth.out > 1 || depth.taps > 1 || depth.pad != 0 || conv_taps(c) == 1)
        return "it takes only a 1-D or 2-D filter of several taps";
    for (int axis = HEIGHT; axis <= WIDTH; axis++)
        if (c->axis[axis].dilation > 1 || c->axis[axis].taps > MOST_TAPS ||
            c->axis[axis].stride > MOST_STRIDE)
            return "the filter is dilated, over 16 wide, or has a stride over 4";
    if (plan_patches(lower(c, false)).shared_bytes > MOST_SHARED_BYTES)
        return "the filters and their patch do not fit in shared memory";
    return nullptr;
}

/* For one tile on one processor. */
constexpr double TILE_CYCLES = 2000, WORD_CYCLES = 30, START_SECONDS = 3e-6;

static void propose(const request *r, offers *to) {
    const machine *m = r->machine;
    gpu_product p = lower(r->problem, false);
    patch_plan plan = plan_patches(p);
    config c = {};
    c.tasks = plan.tiles * ceil_div(p.n, FRAGMENT_COLS);
    double cycles = ceil_div(c.tasks, m->processors) * (TILE_CYCLES + WORD_CYCLES * plan.words);
    c.seconds = START_SECONDS + fmax(cycles / m->clock, cuda_memory_seconds(m, product_bytes(&p)));
    offer(to, &c);
}

static ops_status run(const launch *l) {
    gpu_product p = lower(l->problem, false);
    bind_product(&p, l);
    patch_plan plan = plan_patches(p);
    int64_t panels = ceil_div(p.n, FRAGMENT_COLS);
    int64_t workers =
        clamp64(l->machine->processors * BLOCKS_PER_PROCESSOR / panels, 1, plan.tiles);
    return launch_kernel(
        l, p.epilogue.dtype[PRODUCT_X] == OPS_F16 ? first_layer<half> : first_layer<bfloat>,
        {panels * workers, THREADS, plan.shared_bytes, 0, true}, p, plan, (uint32_t)workers);
}

const solver conv_cuda_first_layer = {"conv.first_layer", refuse, propose, run};
