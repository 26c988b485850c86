/* 2-D convolution of a few channels, such as a network's first layer, in the 16-bit types and int8.
 *
 * A block copies the patch of x behind 16 x 16 outputs to shared memory, with the channels of a
 * pixel side by side. A filter row is then one run there, 21 elements for 7 x 7 x 3, and the tensor
 * cores take the runs end to end in 32-bit words, each found through a table:
 *
 *     depth in words:   | row 0: 11 words | row 1: 11 words | ... | zeros up to a multiple of 8 |
 *
 * The part of a word before or after a run is masked, since it holds a neighbour that may be NaN.
 * Where x is dense, rows of the patch start at its chunks, and the next patch arrives during the
 * sums. A block keeps 64 filters in shared memory and works through tiles; a warp has two rows of
 * one, 64 sums.
 */
#include "gemm/cuda/ending.cuh"
#include "gemm/cuda/plain_quantized.cuh"

extern "C" {
#include "conv/cuda/lowering.h"
}

constexpr int SIDE = FRAGMENT_ROWS, STRIPS = 2, WARPS = SIDE / STRIPS, THREADS = WARPS * WARP;
constexpr int BLOCKS_PER_PROCESSOR = 2, STEP_WORDS = 8, WORD_BYTES = 4, LOADS_IN_FLIGHT = 8;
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
    divisor by_pixel, by_pitch, by_width, by_run_words, by_words;
    wide_divisor by_across, by_down;
};

static patch_plan plan_patches(const gpu_product &p) {
    const window_axis &v = p.window[HEIGHT], &h = p.window[WIDTH];
    const gpu_matrix &x = p.operand[PRODUCT_X];
    patch_plan plan;
    int chunk = chunk_elements(&p), size = element_bytes(&p, PRODUCT_X);
    int per_word = WORD_BYTES / size;
    for (plan.pixel = p.channels; plan.pixel * h.stride % per_word;)
        plan.pixel++;
    plan.width = (SIDE - 1) * h.stride + h.taps, plan.height = (SIDE - 1) * v.stride + v.taps;
    plan.lead = -h.pad * plan.pixel & (chunk - 1);
    plan.pitch = round_up(plan.lead + plan.width * plan.pixel, chunk);
    plan.patch_bytes = plan.height * plan.pitch * size;
    plan.in_chunks = x.aligned && x.col == 1 && x.pixel[WIDTH] == p.channels &&
                     plan.pixel == p.channels &&
                     (h.in * plan.pixel | x.pixel[HEIGHT] | x.pixel[IMAGE_AXIS]) % chunk == 0;
    plan.run_words = ceil_div(plan.lead % per_word + h.taps * plan.pixel, per_word);
    plan.words = round_up(plan.run_words * v.taps, STEP_WORDS);
    plan.filter_words = plan.words + CHUNK_BYTES / 4;
    plan.filters_at = WARPS * FRAGMENT_BYTES;
    plan.table_at = plan.filters_at + FRAGMENT_COLS * plan.filter_words * 4;
    plan.patch_at = plan.table_at + plan.words * sizeof(depth_word);
    plan.shared_bytes = plan.patch_at + 2 * plan.patch_bytes;
    plan.tiles = p.images * ceil_div(v.out, SIDE) * ceil_div(h.out, SIDE);
    plan.by_pixel = plan.pixel, plan.by_pitch = plan.pitch, plan.by_width = plan.width;
    plan.by_run_words = plan.run_words, plan.by_words = plan.words;
    plan.by_across = ceil_div(h.out, SIDE), plan.by_down = ceil_div(v.out, SIDE);
    return plan;
}

template <typename T>
using bits_of = std::conditional_t<sizeof(T) == 1, uint8_t, uint16_t>;

/* A thread keeps to one word of the depth, so it finds the taps only once. */
template <typename B>
DEVICE void load_filters(const device_product &p, const patch_plan &plan, int64_t first,
                         char *memory) {
    constexpr int PER_WORD = WORD_BYTES / sizeof(B), BITS = 8 * sizeof(B);
    const gpu_matrix &w = p.operand[PRODUCT_W];
    int lanes = max(THREADS / plan.words, 1), filters = part_inside(first, p.n, FRAGMENT_COLS);
    for (uint32_t index = threadIdx.x; index < lanes * plan.words; index += THREADS) {
        uint32_t lane = index, word = plan.by_words.peel(lane);
        uint32_t row = word, in_run = plan.by_run_words.peel(row), mask = 0;
        const B *from[PER_WORD];
        UNROLLED_FOR (i, PER_WORD) {
            int element = PER_WORD * in_run + i - plan.lead % PER_WORD;
            uint32_t tap = max(element, 0), channel = plan.by_pixel.peel(tap);
            if (element >= 0 && row < p.window[HEIGHT].taps && tap < p.window[WIDTH].taps &&
                channel < p.channels)
                mask |= ((1U << BITS) - 1) << BITS * i;
            from[i] = (const B *)w.data + w.start + first * w.row + row * w.pixel[HEIGHT] +
                      tap * w.pixel[WIDTH] + channel * w.col;
        }
        if (lane == 0)
            ((depth_word *)(memory + plan.table_at))[word] = {
                mask ? row * plan.pitch * (int)sizeof(B) + WORD_BYTES * in_run : 0, mask};
        auto to = (packet<B, PER_WORD> *)(memory + plan.filters_at) + word;
#pragma unroll 1
        for (int start = lane; start < FRAGMENT_COLS; start += lanes * LOADS_IN_FLIGHT) {
            packet<B, PER_WORD> words[LOADS_IN_FLIGHT];
            UNROLLED_FOR (j, LOADS_IN_FLIGHT)
                UNROLLED_FOR (i, PER_WORD) {
                    int filter = start + j * lanes;
                    words[j].at[i] =
                        filter < filters && mask >> BITS * i & 1 ? from[i][filter * w.row] : 0;
                }
            UNROLLED_FOR (j, LOADS_IN_FLIGHT)
                if (start + j * lanes < FRAGMENT_COLS)
                    to[(start + j * lanes) * plan.filter_words] = words[j];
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

/* A thread takes whole pixels. What it leaves out of the patch is masked. */
template <typename B>
DEVICE void gather_patch(const device_product &p, const patch_plan &plan, const B *image,
                         int64_t top, int64_t left, B *patch) {
    constexpr int PIXELS = 6; /* all of a 7 x 7 filter's at a stride of 2 */
    const gpu_matrix &x = p.operand[PRODUCT_X];
#pragma unroll 1
    for (uint32_t first = threadIdx.x; first < plan.width * plan.height;
         first += THREADS * PIXELS) {
        B values[PIXELS][MOST_CHANNELS];
        int to[PIXELS];
        UNROLLED_FOR (i, PIXELS) {
            uint32_t row = first + i * THREADS, col = plan.by_width.peel(row);
            bool inside = row < plan.height && (uint64_t)(top + row) < p.window[HEIGHT].in &&
                          (uint64_t)(left + col) < p.window[WIDTH].in;
            const B *from = image + (top + row) * x.pixel[HEIGHT] + (left + col) * x.pixel[WIDTH];
            UNROLLED_FOR (c, MOST_CHANNELS)
                values[i][c] = inside && c < (int)p.channels ? from[c * x.col] : 0;
            to[i] = row < plan.height ? (int)(row * plan.pitch + col * plan.pixel) + plan.lead : -1;
        }
        UNROLLED_FOR (i, PIXELS)
            UNROLLED_FOR (c, MOST_CHANNELS)
                if (to[i] >= 0 && c < (int)p.channels)
                    patch[to[i] + c] = values[i][c];
    }
}

/* Starts to load a tile's patch; await_copies() ends that. */
template <typename B>
DEVICE void load_patch(const device_product &p, const patch_plan &plan, patch_origin at,
                       char *patch) {
    const gpu_matrix &x = p.operand[PRODUCT_X];
    const window_axis &v = p.window[HEIGHT], &h = p.window[WIDTH];
    int64_t top = at.top * v.stride - v.pad, left = at.left * h.stride - h.pad;
    const B *image = (const B *)x.data + at.image * x.pixel[IMAGE_AXIS];
    if (!plan.in_chunks)
        return gather_patch(p, plan, image, top, left, (B *)patch);
#pragma unroll 1
    for (uint32_t byte = threadIdx.x * CHUNK_BYTES; byte < plan.patch_bytes;
         byte += THREADS * CHUNK_BYTES) {
        uint32_t row = byte / sizeof(B);
        int64_t along = plan.by_pitch.peel(row) + left * plan.pixel - plan.lead;
        bool inside = (uint64_t)(top + row) < v.in && (uint64_t)along < h.in * plan.pixel;
        copy_async(shared_address(patch) + byte, image + (top + row) * x.pixel[HEIGHT] + along,
                   inside ? CHUNK_BYTES : 0);
    }
    commit_copies();
}

/* add(sums, a, b0, b1) is an mma(). */
template <typename S, typename F>
DEVICE void multiply_patch(const device_product &p, const patch_plan &plan, const char *memory,
                           const char *patch, S (&sums)[STRIPS * FRAGMENT_VALUES], F add) {
    constexpr int SIZE = std::is_same_v<S, int> ? 1 : 2;
    int lane = lane_index();
    int down = (int)p.window[HEIGHT].stride * plan.pitch * SIZE,
        right = (int)p.window[WIDTH].stride * plan.pixel * SIZE;
    const char *window = patch + (plan.lead * SIZE & -WORD_BYTES) +
                         threadIdx.x / WARP * STRIPS * down + lane / 4 * right;
    const depth_word *table = (const depth_word *)(memory + plan.table_at) + lane % 4;
    uint32_t filters = shared_address(memory + plan.filters_at) +
                       (lane % 8 + lane / 16 * 8) * plan.filter_words * WORD_BYTES +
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
            load_matrices(b, filters + (16 * j * plan.filter_words + word) * WORD_BYTES);
            UNROLLED_FOR (strip, STRIPS)
                UNROLLED_FOR (i, 2)
                    add(*(S(*)[4])(sums + strip * FRAGMENT_VALUES + 8 * j + 4 * i), a[strip],
                        b[2 * i], b[2 * i + 1]);
        }
    }
}

template <typename T>
DEVICE void multiply_patch(const device_product &p, const patch_plan &plan, const char *memory,
                           const char *patch, sum_type<T> (&sums)[STRIPS * FRAGMENT_VALUES]) {
    if constexpr (sizeof(T) == 1)
        with_signs(signs_of(p), [&](auto signs) {
            multiply_patch(p, plan, memory, patch, sums,
                           [](auto &...of) { mma<decltype(signs)::value>(of...); });
        });
    else
        multiply_patch(p, plan, memory, patch, sums, [](auto &...of) { mma<T>(of...); });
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
    const single_operands single(p);
    if constexpr (sizeof(T) == 1)
        terms.load_x_scale(p, 0, 0); /* all pixels have the same */
    load_patch<bits_of<T>>(p, plan, locate_tile(plan, tile), patch);
    load_filters<bits_of<T>>(p, plan, col, memory);
    row_writer writer = {memory + warp * FRAGMENT_BYTES};
    for (int flip = plan.patch_bytes; tile < plan.tiles;
         tile += workers, patch += flip, flip = -flip) {
        await_copies<0>();
        __syncthreads();
        if (tile + workers < plan.tiles)
            load_patch<bits_of<T>>(p, plan, locate_tile(plan, tile + workers), patch + flip);
        sum_type<T> sums[STRIPS * FRAGMENT_VALUES] = {};
        multiply_patch<T>(p, plan, memory, patch, sums);
        patch_origin at = locate_tile(plan, tile);
        auto locate = [&](int strip) {
            int64_t line = at.top + warp * STRIPS + strip;
            return place{0,
                         0,
                         (at.image * v.out + line) * h.out + at.left,
                         col,
                         line < v.out ? part_inside(at.left, h.out, SIDE) : 0,
                         part_inside(col, p.n, FRAGMENT_COLS)};
        };
        if constexpr (sizeof(T) == 1 && !GENERAL) {
            plain_quantized_ending<int, STRIPS, 1, decltype(locate)> ending = {p, single, terms,
                                                                               locate};
            fragment v[STRIPS];
            ending.complete(sums, v);
            ending.store_bytes(v, p.operand[PRODUCT_Y].start, writer.buffer);
        } else {
            finish_tile<T, GENERAL>(p, sums, terms, writer, locate);
        }
    }
}

static const char *refuse(const request *, const gpu_product *p) {
    const window_axis &depth = p->window[DEPTH];
    if (p->epilogue.dtype[PRODUCT_X] == OPS_F32)
        return "it takes only f16, bf16 and int8";
    if (p->channels == 0 || p->channels > MOST_CHANNELS || p->batches > 1)
        return "it takes only one group of one to four channels";
    if (depth.in > 1 || depth.out > 1 || depth.taps > 1 || depth.pad != 0 || product_taps(p) < 2)
        return "it takes only a 1-D or 2-D filter of several taps";
    for (const window_axis &a : p->window)
        if ((a.dilation > 1 && a.taps > 1) || a.taps > MOST_TAPS || a.stride > MOST_STRIDE)
            return "the filter is dilated, over 16 wide, or has a stride over 4";
    if (plan_patches(*p).shared_bytes > MOST_SHARED_BYTES)
        return "the filters and their patch do not fit in shared memory";
    return nullptr;
}

/* For one tile on one processor. */
constexpr double TILE_CYCLES = 3500, WORD_CYCLES = 45, START_SECONDS = 4e-6;

static double cost(const machine *m, const gpu_product *p, const int64_t *) {
    patch_plan plan = plan_patches(*p);
    int64_t tiles = plan.tiles * ceil_div(p->n, FRAGMENT_COLS);
    double cycles = ceil_div(tiles, m->processors) * (TILE_CYCLES + WORD_CYCLES * plan.words);
    return START_SECONDS + fmax(cycles / m->clock, cuda_memory_seconds(m, product_bytes(p)));
}

static void propose(const machine *m, const gpu_product *, tilings *to) {
    const int64_t knob[MAX_KNOBS] = {SIDE * SIDE, FRAGMENT_COLS};
    offer_tiling(to, knob, m->processors, 1, cost);
}

template <typename T>
static auto kernel_for(const gpu_product *p) {
    bool general = is_quantized(p) ? !has_plain_quantized_terms(p) || !stores_byte_rows(p)
                                   : choose_ending(p) == ENDING_GENERAL;
    return general ? first_layer<T, true> : first_layer<T, false>;
}

static ops_status run(const launch *l, const gpu_product *p) {
    patch_plan plan = plan_patches(*p);
    int64_t panels = ceil_div(p->n, FRAGMENT_COLS);
    int64_t workers =
        clamp64(l->machine->processors * BLOCKS_PER_PROCESSOR / panels, 1, plan.tiles);
    auto kernel = is_quantized(p)                           ? kernel_for<int8_t>(p)
                  : p->epilogue.dtype[PRODUCT_X] == OPS_F16 ? kernel_for<half>(p)
                                                            : kernel_for<bfloat>(p);
    return launch_kernel(l, kernel, {panels * workers, THREADS, plan.shared_bytes, 0, true}, *p,
                         plan, (uint32_t)workers);
}

const gpu_engine first_layer_engine = {refuse, reads_any_strides, true, false, propose, run};
