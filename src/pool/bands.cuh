/* Pooling of dense NCHW images, whose rows are too short and too oddly placed for threads to read
 * in chunks. A block takes a band: some whole planes, or some rows of one. That is one stretch of
 * memory, which moves to and from shared memory in aligned chunks.
 *
 *     memory    |....xxxx|xxxxxxxx|xxxxxxxx|xx......|
 *                lead                                    the ends move as single elements */
#ifndef OPS_POOL_BANDS_CUH
#define OPS_POOL_BANDS_CUH

#include "cuda/mma.cuh"
#include "pool/spans.cuh"

constexpr int BAND_THREADS = 256;
constexpr int BAND_ELEMENTS = 4608; /* of x in a band, so that six blocks share a processor */
constexpr int BAND_TAPS = 64;       /* the most in a window, which one thread takes alone */

/* Whether a tensor with planes of this size is dense NCHW. */
inline bool has_dense_planes(const pool_problem &p, const image_strides &s, int64_t height,
                             int64_t width) {
    return (width == 1 || s.axis[WIDTH] == 1) && (height == 1 || s.axis[HEIGHT] == width) &&
           (p.channels == 1 || s.channel == height * width) &&
           (p.batch == 1 || s.image == p.channels * height * width);
}
inline bool is_dense_input(const pool_problem &p, const image_strides &s) {
    return has_dense_planes(p, s, p.axis[HEIGHT].in, p.axis[WIDTH].in);
}
inline bool is_dense_output(const pool_problem &p, const image_strides &s) {
    return has_dense_planes(p, s, p.axis[HEIGHT].out, p.axis[WIDTH].out);
}

inline const char *refuse_bands(const pool_problem &p) {
    if (!plain_windows::describe(p) || p.axis[HEIGHT].taps * p.axis[WIDTH].taps > BAND_TAPS)
        return "its windows are small and flat, and neither dilated nor uneven";
    return p.axis[HEIGHT].in * p.axis[WIDTH].in <= INT32_MAX &&
                   p.axis[HEIGHT].out * p.axis[WIDTH].out <= INT32_MAX / 2
               ? NULL
               : "a plane must fit 31 bits";
}

/* The most planes in a band that still leave each processor a few blocks. */
inline int64_t planes_to_spread(const machine *m, const pool_problem &p) {
    const int blocks_per_processor = 4;
    return ceil_div(p.batch * p.channels, blocks_per_processor * m->processors);
}

/* The bands of a tensor whose planes have `height` rows. */
struct band_grid : plain_windows {
    int64_t all_planes;
    int planes, rows, height;             /* planes and rows: of a band */
    divisor bands, out_width, out_height; /* bands: of a plane */

    band_grid() = default;
    band_grid(const pool_problem &p, int64_t plane_rows, int64_t most_planes, int64_t most_rows)
        : plain_windows(p), all_planes(p.batch * p.channels), planes((int)max64(most_planes, 1)),
          height((int)plane_rows), bands(most_planes > 0 ? 1 : ceil_div(plane_rows, most_rows)),
          out_width(along.out), out_height(down.out) {
        rows = (int)ceil_div(plane_rows, bands.value);
    }
    int64_t blocks() const {
        return ceil_div(all_planes, planes) * bands.value;
    }
};

/* Rows `top` to `bottom` of some planes; of several, they are all the rows. */
struct band {
    int64_t first_plane;
    int planes, top, bottom;

    DEVICE static band of_block(const band_grid &g) {
        uint32_t block = blockIdx.x;
        const int top = g.bands.peel(block) * g.rows;
        const int64_t first = (int64_t)block * g.planes;
        return {first, (int)min(g.all_planes - first, (int64_t)g.planes), top,
                min(top + g.rows, g.height)};
    }
    /* Its stretch of a tensor with planes of this size. */
    DEVICE int64_t offset(int height, int width) const {
        return (first_plane * height + top) * width;
    }
    DEVICE int elements(int height, int width) const {
        return ((planes - 1) * height + bottom - top) * width;
    }
};

/* The rows of x under a band of windows. */
DEVICE band band_under(const band_grid &g, const band &windows) {
    return {windows.first_plane, windows.planes, g.down.first(windows.top),
            g.down.end(windows.bottom - 1)};
}

/* One of a band of windows. */
struct band_window {
    int plane, h, w;
    int top, left, rows, columns; /* its part of a plane of x */

    DEVICE band_window(const band_grid &g, const band &windows, int index) {
        uint32_t rest = windows.top * g.along.out + index;
        w = g.out_width.peel(rest), h = g.out_height.peel(rest), plane = rest;
        top = g.down.first(h), rows = g.down.end(h) - top;
        left = g.along.first(w), columns = g.along.end(w) - left;
    }
    /* Of its first element, in the stretch of a band of x. */
    DEVICE int corner_in(const band_grid &g, const band &b) const {
        return (plane * g.down.in + top - b.top) * g.along.in + left;
    }
};

/* A NaN wins. 16-bit elements are compared without a conversion. */
DEVICE float larger(float a, float b) {
    asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
    return a;
}
template <typename T>
DEVICE T larger(T a, T b) {
    return __hmax_nan(a, b);
}

/* The elements before a stretch in its first chunk. */
template <typename T>
DEVICE int lead_of(const T *stretch) {
    return (uintptr_t)stretch % CHUNK_BYTES / sizeof(T);
}

/* The block calls whole(i) for each chunk of a stretch, by its first element, and single(i) for
 * the elements at the ends. */
template <typename T, typename Whole, typename Single>
DEVICE void each_chunk(const T *stretch, int elements, Whole whole, Single single) {
    constexpr int N = CHUNK_BYTES / sizeof(T);
    const int head = min((N - lead_of(stretch)) % N, elements),
              tail = elements - (elements - head) % N;
    for (int i = head + threadIdx.x * N; i < tail; i += BAND_THREADS * N)
        whole(i);
    const int end = threadIdx.x < head ? threadIdx.x : tail + threadIdx.x - head;
    if (end < elements)
        single(end);
}

/* Starts to copy a stretch to shared memory that has a cache line to spare, and returns where it
 * begins there. */
template <typename T>
DEVICE const T *fetch_stretch(void *space, const T *stretch, int elements) {
    T *copy = (T *)space + (uintptr_t)stretch % CACHE_LINE_BYTES / sizeof(T);
    each_chunk(
        stretch, elements,
        [&](int i) { copy_async(shared_address(copy + i), stretch + i, CHUNK_BYTES); },
        [&](int i) { copy[i] = stretch[i]; });
    commit_copies();
    return copy;
}

DEVICE void await_stretch() {
    await_copies<0>();
    __syncthreads();
}

#endif
