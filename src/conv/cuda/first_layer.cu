/* 2-D convolution of a few channels, such as a network's first layer, in the 16-bit types.
 *
 * A block copies the patch of x behind 16 x 16 outputs to shared memory, with the channels of a
 * pixel side by side. A filter row is then one run there, 21 elements for 7 x 7 x 3, and the tensor
 * cores take the runs end to end in 32-bit words, each found through a table:
 *
 *     depth in words:   | row 0: 11 words | row 1: 11 words | ... | zeros up to a multiple of 8 |
 *
 * Half a word before or after a run is masked, since it holds a neighbour that may be NaN. Where x
 * is dense, rows of the patch start at its chunks, and the next patch arrives during the sums. A
 * block keeps 64 filters in shared memory and works through tiles; a warp has two rows of one, 64
 * sums.
 */
#include "gemm/cuda/ending.cuh"

extern "C" {
#include "conv/cuda/lowering.h"
}

constexpr int SIDE = FRAGMENT_ROWS, STRIPS = 2, WARPS = SIDE / STRIPS, THREADS = WARPS * WARP;
constexpr int BLOCKS_PER_PROCESSOR = 2, STEP_WORDS = 8, LOADS_IN_FLIGHT = 8,
              CHUNK = CHUNK_BYTES / 2;
constexpr int MOST_CHANNELS = 4, MOST_TAPS = 16, MOST_STRIDE = 4, MOST_SHARED_BYTES = 96 << 10;

/* A word of the depth: its distance from a window's first in the patch, and its bits that count. */
struct alignas(8) depth_word {
    uint32_t offset, mask;
};

struct patch_plan {
    int pixel;         /* elements; padded so that every window starts at a whole word */
    int width, height; /* of the patch, in pixels */
    int pitch;         /* elements in a row of the patch */
    int lead;          /* elements in a row before its first pixel */
    bool in_chunks;    /* x is dense and aligned */
    int patch_bytes;
    int run_words, words; /* of a filter row, and of the padded depth */
    int filter_words;     /* from one filter to the next; odd in chunks, against bank conflicts */
    int filters_at, table_at, patch_at, shared_bytes;
    int64_t tiles; /* for each 64 filters */
    divisor by_pixel, by_pitch, by_run_words, by_words;
    wide_divisor by_across, by_down;
};

static patch_plan plan_patches(const gpu_product &p) {
    const window_axis &v = p.window[HEIGHT], &h = p.window[WIDTH];
    const gpu_matrix &x = p.operand[PRODUCT_X];
    patch_plan plan;
    plan.pixel = p.channels + p.channels * h.stride % 2;
    plan.width = (SIDE - 1) * h.stride + h.taps, plan.height = (SIDE - 1) * v.stride + v.taps;
    plan.lead = -h.pad * plan.pixel & (CHUNK - 1);
    plan.pitch = round_up(plan.lead + plan.width * plan.pixel, CHUNK);
    plan.patch_bytes = plan.height * plan.pitch * 2;
    plan.in_chunks = x.aligned && x.col == 1 && x.pixel[WIDTH] == p.channels &&
                     plan.pixel == p.channels &&
                     (h.in * plan.pixel | x.pixel[HEIGHT] | x.pixel[IMAGE_AXIS]) % CHUNK == 0;
    plan.run_words = ceil_div(plan.lead % 2 + h.taps * plan.pixel, 2);
    plan.words = round_up(plan.run_words * v.taps, STEP_WORDS);
    plan.filter_words = plan.words + CHUNK_BYTES / 4;
    plan.filters_at = WARPS * FRAGMENT_BYTES;
    plan.table_at = plan.filters_at + FRAGMENT_COLS * plan.filter_words * 4;
    plan.patch_at = plan.table_at + plan.words * sizeof(depth_word);
    plan.shared_bytes = plan.patch_at + 2 * plan.patch_bytes;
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
            int element = 2 * in_run + i - plan.lead % 2;
            uint32_t tap = max(element, 0), channel = plan.by_pixel.peel(tap);
            if (element >= 0 && row < p.window[HEIGHT].taps && tap < p.window[WIDTH].taps &&
                channel < p.channels)
                mask |= 0xffffU << 16 * i;
            from[i] = (const uint16_t *)w.data + first * w.row + row * w.pixel[HEIGHT] +
                      tap * w.pixel[WIDTH] + channel * w.col;
        }
        if (lane == 0)
            ((depth_word *)(memory + plan.table_at))[word] = {
                mask ? 2 * row * plan.pitch + 4 * in_run : 0, mask};
        uint32_t *to = (uint32_t *)(memory + plan.filters_at) + word;
#pragma unroll 1
        for (int start = lane; start < FRAGMENT_COLS; start += lanes * LOADS_IN_FLIGHT) {
            uint32_t halves[LOADS_IN_FLIGHT][2];
            UNROLLED_FOR (j, LOADS_IN_FLIGHT)
                UNROLLED_FOR (i, 2) {
                    int filter = start + j * lanes;
                    halves[j][i] =
                        filter < filters && mask >> 16 * i & 1 ? from[i][filter * w.row] : 0;
                }
            UNROLLED_FOR (j, LOADS_IN_FLIGHT)
                if (start + j * lanes < FRAGMENT_COLS)
                    to[(start + j * lanes) * plan.filter_words] = halves[j][0] | halves[j][1] << 16;
        }
    }
}

/* A tile's image, and its first output. */
struct patch_origin {
    int64_t image, top, left;
};

DEVICE patch_origin locate_tile(const patch_plan &plan, int64_t tile) {
    int64_t left = plan.by_across.peel(tile) * SIDE, top = plan.by_down.peel(tile) * SIDE;
    return {tile, top, left};
}

/* Starts to load a tile's patch; await_copies() ends that. */
DEVICE void load_patch(const device_product &p, const patch_plan &plan, patch_origin at,
                       char *patch) {
    const gpu_matrix &x = p.operand[PRODUCT_X];
    const window_axis &v = p.window[HEIGHT], &h = p.window[WIDTH];
    int64_t top = at.top * v.stride - v.pad, left = at.left * h.stride - h.pad;
    const uint16_t *image = (const uint16_t *)x.data + at.image * x.pixel[IMAGE_AXIS];
    uint32_t elements = plan.patch_bytes / 2;
    if (plan.in_chunks) {
#pragma unroll 1
        for (uint32_t index = threadIdx.x * CHUNK; index < elements; index += THREADS * CHUNK) {
            uint32_t row = index;
            int64_t along = plan.by_pitch.peel(row) + left * plan.pixel - plan.lead,
                    end = h.in * plan.pixel;
            bool inside = (uint64_t)(top + row) < v.in && (uint64_t)along < end;
            copy_async(shared_address(patch) + 2 * index,
                       image + (top + row) * x.pixel[HEIGHT] + along, inside ? CHUNK_BYTES : 0);
        }
        commit_copies();
        return;
    }
#pragma unroll 1
    for (uint32_t first = threadIdx.x; first < elements; first += THREADS * LOADS_IN_FLIGHT) {
        uint16_t values[LOADS_IN_FLIGHT];
        UNROLLED_FOR (i, LOADS_IN_FLIGHT) {
            uint32_t row = first + i * THREADS;
            uint32_t col = max((int)plan.by_pitch.peel(row) - plan.lead, 0),
                     channel = plan.by_pixel.peel(col);
            bool inside = (uint64_t)(top + row) < v.in && (uint64_t)(left + col) < h.in &&
                          channel < p.channels;
            values[i] = inside ? image[(top + row) * x.pixel[HEIGHT] +
                                       (left + col) * x.pixel[WIDTH] + channel * x.col]
                               : 0;
        }
        UNROLLED_FOR (i, LOADS_IN_FLIGHT)
            if (first + i * THREADS < elements)
                ((uint16_t *)patch)[first + i * THREADS] = values[i];
    }
}

template <typename T>
DEVICE void multiply_patch(const device_product &p, const patch_plan &plan, const char *memory,
                           const char *patch, float (&sums)[STRIPS * FRAGMENT_VALUES]) {
    int lane = lane_index();
    int down = (int)p.window[HEIGHT].stride * plan.pitch * 2,
        right = (int)p.window[WIDTH].stride * plan.pixel * 2;
    const char *window =
        patch + plan.lead / 2 * 4 + threadIdx.x / WARP * STRIPS * down + lane / 4 * right;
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

template <typename T, bool GENERAL>
static __global__ void __launch_bounds__(THREADS, BLOCKS_PER_PROCESSOR)
    first_layer(const __grid_constant__ device_product p, const __grid_constant__ patch_plan plan,
                uint32_t workers) {
    extern __shared__ __align__(128) char memory[];
    const window_axis &v = p.window[HEIGHT], &h = p.window[WIDTH];
    int64_t col = (int64_t)(blockIdx.x / workers) * FRAGMENT_COLS;
    int warp = threadIdx.x / WARP;
    admit_next_kernel();
    await_earlier_kernels();
    int64_t tile = blockIdx.x % workers;
    char *patch = memory + plan.patch_at;
    column_terms<1> terms;
    terms.load<T>(p, 0, col);
    load_patch(p, plan, locate_tile(plan, tile), patch);
    load_filters(p, plan, col, memory);
    row_writer writer = {memory + warp * FRAGMENT_BYTES};
    for (int flip = plan.patch_bytes; tile < plan.tiles;
         tile += workers, patch += flip, flip = -flip) {
        await_copies<0>();
        __syncthreads();
        if (tile + workers < plan.tiles)
            load_patch(p, plan, locate_tile(plan, tile + workers), patch + flip);
        float sums[STRIPS * FRAGMENT_VALUES] = {};
        multiply_patch<T>(p, plan, memory, patch, sums);
        patch_origin at = locate_tile(plan, tile);
        finish_tile<T, GENERAL>(p, sums, terms, writer, [&](int strip) {
            int64_t line = at.top + warp * STRIPS + strip;
            return place{0,
                         0,
                         (at.image * v.out + line) * h.out + at.left,
                         col,
                         line < v.out ? part_inside(at.left, h.out, SIDE) : 0,
                         part_inside(col, p.n, FRAGMENT_COLS)};
        });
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
constexpr double TILE_CYCLES = 3500, WORD_CYCLES = 45, START_SECONDS = 6e-6;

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
    bool general = choose_ending(&p) == ENDING_GENERAL;
    auto kernel = p.epilogue.dtype[PRODUCT_X] == OPS_F16
                      ? (general ? first_layer<half, true> : first_layer<half, false>)
                      : (general ? first_layer<bfloat, true> : first_layer<bfloat, false>);
    return launch_kernel(l, kernel, {panels * workers, THREADS, plan.shared_bytes, 0, true}, p,
                         plan, (uint32_t)workers);
}

const solver conv_cuda_first_layer = {"conv.first_layer", refuse, propose, run};
