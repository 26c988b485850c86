/* What the two kernels of pooling's gradient share. A thread works on a run of channels: a 16-byte
 * chunk, or as many single elements.
 *
 * For a maximum, the first kernel writes the code of each window's winner to the workspace. A
 * pixel's code counts its position as if rows were as long as a window's extent. So even its low
 * byte tells the pixels of all but the largest windows apart. */
#ifndef OPS_POOL_BACKWARD_CUH
#define OPS_POOL_BACKWARD_CUH

#include "pool/spans.cuh"

extern "C" {
#include "pool/backward.h"
extern const solver dpool_cuda_bands, dpool_cuda_global;
}

constexpr int POOL_THREADS = 64;

/* A block keeps to one row of a grid of pixels, so most of its arithmetic is done once a warp. */
struct row_grid {
    divisor pieces, rows, layers;
    radix inner; /* what neighbouring threads count: the runs, or the columns */
    int64_t outer, blocks;
    bool runs_first;

    row_grid() = default;
    row_grid(int64_t images, int64_t depth, int64_t height, int64_t width, int64_t runs,
             bool channels_last)
        : rows(height), layers(depth), inner(channels_last ? runs : width),
          outer(channels_last ? width : runs), runs_first(channels_last) {
        const int64_t of_row = ceil_div(width * runs, POOL_THREADS);
        pieces = min64(of_row, INT32_MAX), blocks = of_row * height * depth * images;
    }
};

struct place {
    uint32_t image;
    int at[AXES];
    int64_t run;
    bool exists;

    DEVICE place(const row_grid &g) : image(blockIdx.x) {
        int64_t outer = (int64_t)g.pieces.peel(image) * POOL_THREADS + threadIdx.x;
        at[HEIGHT] = g.rows.peel(image), at[DEPTH] = g.layers.peel(image);
        const int64_t inner = g.inner.peel(outer);
        run = g.runs_first ? inner : outer, at[WIDTH] = (int)(g.runs_first ? outer : inner);
        exists = outer < g.outer;
    }

    DEVICE int64_t offset(const image_strides &s, int64_t channel, uint32_t d, uint32_t h,
                          uint32_t w) const {
        return image * s.image + d * s.axis[DEPTH] + h * s.axis[HEIGHT] + channel * s.channel +
               w * s.axis[WIDTH];
    }
    DEVICE int64_t offset(const image_strides &s, int64_t channel) const {
        return offset(s, channel, at[DEPTH], at[HEIGHT], at[WIDTH]);
    }
};

struct dpool_job : pool_geometry {
    const void *x, *indices, *dy;
    void *dx, *codes;
    image_strides dx_strides, code_strides; /* codes lie in packets, one for each run */
    row_grid threads;
    radix ins[AXES];
    divisor strides[AXES];
    uint32_t extents[AXES];
    bool accumulate;

    template <typename Code>
    DEVICE Code code_at(uint32_t d, uint32_t h, uint32_t w) const {
        return ((Code)d * extents[HEIGHT] + h) * extents[WIDTH] + w;
    }
};

template <typename T>
constexpr int RUN = CHUNK_BYTES / sizeof(T);

/* A code as registers hold it. */
template <typename Stored>
using code_of = std::conditional_t<sizeof(Stored) == 1, uint32_t, Stored>;

/* The codes of a run. Bytes stay in their words: apart, they would fill the registers. */
template <typename T, typename Stored>
using packed_codes = packet<code_of<Stored>, RUN<T> * sizeof(Stored) / sizeof(code_of<Stored>)>;

template <typename Codes, typename Stored>
DEVICE bool is_winner(const Codes &winners, int c, Stored code) {
    if constexpr (sizeof(Stored) == 1)
        return ((winners.at[c / 4] ^ code * 0x01010101U) & 0xffU << c % 4 * 8) == 0;
    else
        return winners.at[c] == code;
}

template <typename T, bool CHUNKS>
DEVICE packet<T, RUN<T>> load_run(const T *from, int64_t step, int channels) {
    packet<T, RUN<T>> loaded;
    if constexpr (CHUNKS) {
        loaded = load_if<RUN<T>>(channels > 0, from);
    } else {
        UNROLLED_FOR (c, RUN<T>)
            loaded.at[c] = load_if<1>(c < channels, from + c * step).at[0];
    }
    return loaded;
}

/* The code before that of the first pixel that a window covers stands for no winner. */
inline int code_bytes(const pool_problem &p) {
    int64_t codes = 1, reach = 0;
    for (int axis = 0; axis < AXES; axis++)
        codes *= extent_of(&p.axis[axis]),
            reach += (extent_of(&p.axis[axis]) - 1) * p.numbering.axis[axis];
    return p.mode == OPS_POOL_AVERAGE                 ? 0
           : codes <= UINT8_MAX && reach < UINT32_MAX ? sizeof(uint8_t)
                                                      : sizeof(uint64_t);
}

/* Calls f(zero, chunks, code) with the element type, a constant flag, and the stored code's type.
 */
template <typename F>
ops_status with_codes(const launch *l, F f) {
    const pool_problem &p = *(const pool_problem *)l->problem;
    return with_access(p.dtype, l->config->knob[0], [&](auto zero, auto width) {
        return code_bytes(p) > 1
                   ? f(zero, std::false_type(), uint64_t())
                   : f(zero, std::bool_constant<(decltype(width)::value > 1)>(), uint8_t());
    });
}

ops_status write_codes(const launch *l, const dpool_job &job);

/* A faster gather, for tensors in chunks and the windows that is_halving() accepts. */
bool is_halving(const pool_problem &p);
ops_status gather_halving(const launch *l, const dpool_job &job);

#endif
