/* The codes of the winners of max pooling's windows, from x or from indices. A thread takes one
 * window, for a run of channels. */
#include "pool/backward.cuh"

namespace {

constexpr int TILE = 3; /* rows and columns of taps whose loads are under way at once */

/* The largest of each channel so far. A NaN stops the search, with its code yet to be found. */
template <typename T, typename Code, bool PAIRS = sizeof(T) == 2 && sizeof(Code) == 4>
struct leaders {
    static constexpr int N = RUN<T>;
    float best[N];
    Code codes[N];

    DEVICE leaders(Code first) {
        UNROLLED_FOR (c, N)
            best[c] = -INFINITY, codes[c] = first;
    }
    DEVICE void challenge(const packet<T, N> &x, Code code) {
        UNROLLED_FOR (c, N) {
            codes[c] = float(x.at[c]) > best[c] ? code : codes[c];
            asm("max.NaN.f32 %0, %0, %1;" : "+f"(best[c]) : "f"(float(x.at[c])));
        }
    }
    DEVICE bool is_nan(int c) const {
        return isnan(best[c]);
    }
    DEVICE Code code(int c) const {
        return codes[c];
    }
};

/* 16-bit elements are compared two at a time, without a conversion. */
template <typename T, typename Code>
struct leaders<T, Code, true> {
    using pair = std::conditional_t<std::is_same_v<T, half>, half2, __nv_bfloat162>;
    static constexpr int PAIRS = RUN<T> / 2;
    pair best[PAIRS];
    uint32_t codes[PAIRS];

    DEVICE static uint32_t twice(Code code) {
        return __byte_perm(code, 0, 0x1010);
    }
    DEVICE leaders(Code first) {
        UNROLLED_FOR (i, PAIRS)
            best[i] = {T(-INFINITY), T(-INFINITY)}, codes[i] = twice(first);
    }
    DEVICE void challenge(const packet<T, RUN<T>> &x, Code code) {
        UNROLLED_FOR (i, PAIRS) {
            const pair other = ((const pair *)x.at)[i];
            const uint32_t wins = __hgt2_mask(other, best[i]);
            codes[i] = (codes[i] & ~wins) | (twice(code) & wins);
            best[i] = __hmax2_nan(best[i], other);
        }
    }
    DEVICE bool is_nan(int c) const {
        return __hisnan(c % 2 ? best[c / 2].y : best[c / 2].x);
    }
    DEVICE Code code(int c) const {
        return codes[c / 2] >> c % 2 * 16;
    }
};

struct window {
    const dpool_job &job;
    uint32_t first[AXES], step[AXES];
    uint32_t origin[AXES]; /* the first pixel that it covers, which a dilated one may step over */
    int count[AXES];

    DEVICE window(const dpool_job &j, const place &own) : job(j) {
        UNROLLED_FOR (axis, AXES) {
            const span s(job, axis, own.at[axis]);
            first[axis] = s.first, count[axis] = s.count,
            step[axis] = (uint32_t)job.p.axis[axis].dilation;
            const pool_axis &a = job.p.axis[axis];
            origin[axis] =
                a.adaptive ? s.first : max(own.at[axis] * (int)a.stride - (int)a.pad_before, 0);
        }
    }
    /* From the first tap to another. */
    DEVICE int64_t apart(const image_strides &s, int d, int h, int w) const {
        return d * step[DEPTH] * s.axis[DEPTH] + h * step[HEIGHT] * s.axis[HEIGHT] +
               w * step[WIDTH] * s.axis[WIDTH];
    }
    template <typename Code>
    DEVICE Code code(int d, int h, int w) const {
        return job.code_at<Code>(first[DEPTH] + d * step[DEPTH], first[HEIGHT] + h * step[HEIGHT],
                                 first[WIDTH] + w * step[WIDTH]);
    }
    /* Calls visit(d, h, w) for the first taps of tiles, in row-major order. */
    template <typename Visit>
    DEVICE void each_tile(int rows, int columns, Visit visit) const {
#pragma unroll 1
        for (int d = 0; d < count[DEPTH]; d++)
#pragma unroll 1
            for (int h = 0; h < count[HEIGHT]; h += rows)
#pragma unroll 1
                for (int w = 0; w < count[WIDTH]; w += columns)
                    visit(d, h, w);
    }
};

/* Taps must come in row-major order, so a tile has several rows only if it spans them. */
template <typename T, bool CHUNKS, typename Code, int N>
DEVICE void find_in_x(const window &own, const T *x, int channels, Code (&codes)[N]) {
    constexpr int ROWS = CHUNKS ? TILE : 1;
    const image_strides &s = own.job.p.x;
    const int rows = own.count[WIDTH] <= TILE ? ROWS : 1;
    const int64_t down = own.apart(s, 0, 1, 0), right = own.apart(s, 0, 0, 1);
    leaders<T, Code> best(own.code<Code>(0, 0, 0));
    own.each_tile(rows, TILE, [&](int d, int top, int left) {
        const T *corner = x + own.apart(s, d, top, left);
        const int height = min(rows, own.count[HEIGHT] - top), width = own.count[WIDTH] - left;
        auto has = [&](int i) { return i / TILE < height && i % TILE < width; };
        packet<T, N> loaded[ROWS * TILE];
        UNROLLED_FOR (i, ROWS * TILE)
            loaded[i] = load_run<T, CHUNKS>(corner + i / TILE * down + i % TILE * right, s.channel,
                                            has(i) ? channels : 0);
        UNROLLED_FOR (i, ROWS * TILE)
            if (has(i))
                best.challenge(loaded[i], own.code<Code>(d, top + i / TILE, left + i % TILE));
    });
    unsigned nans = 0;
    UNROLLED_FOR (c, N)
        codes[c] = best.code(c), nans |= best.is_nan(c) << c;
    if (nans)
        own.each_tile(1, 1, [&](int d, int h, int w) {
            UNROLLED_FOR (c, N)
                if (nans >> c & 1 && isnan(float(x[own.apart(s, d, h, w) + c * s.channel])))
                    codes[c] = own.code<Code>(d, h, w), nans ^= 1 << c;
        });
}

/* `corner` is the index of the window's first tap, in the first channel. */
template <typename Code, int N>
DEVICE void find_in_indices(const window &own, int64_t offset, int64_t corner, int channels,
                            Code (&codes)[N]) {
    const pool_problem &p = own.job.p;
    uint64_t index[N];
    UNROLLED_FOR (c, N) {
        const int64_t at = offset + c * p.indices.channel;
        index[c] = c >= channels              ? 0
                   : p.index_dtype == OPS_S32 ? ((const int32_t *)own.job.indices)[at]
                                              : ((const int64_t *)own.job.indices)[at];
    }
    Code apart[N];
    UNROLLED_FOR (c, N) {
        apart[c] = (Code)min(index[c] - (corner + c * p.numbering.channel), (uint64_t)~Code(0));
        codes[c] = own.job.template code_at<Code>(own.origin[DEPTH], own.origin[HEIGHT],
                                                  own.origin[WIDTH]) -
                   1;
    }
    own.each_tile(1, 1, [&](int d, int h, int w) {
        const Code tap = (Code)own.apart(p.numbering, d, h, w), code = own.code<Code>(d, h, w);
        UNROLLED_FOR (c, N)
            codes[c] = apart[c] == tap ? code : codes[c];
    });
}

template <typename T, bool CHUNKS, typename Stored, bool INDEXED>
__global__
__launch_bounds__(POOL_THREADS) void find_winners(const __grid_constant__ dpool_job job) {
    constexpr int N = RUN<T>;
    const place own(job.threads);
    const int64_t channel = own.run * N;
    const int channels = CHUNKS ? N : (int)min(job.p.channels - channel, (int64_t)N);
    follow_earlier_kernels();
    if (!own.exists)
        return;
    const window w(job, own);
    auto corner = [&](const image_strides &s) {
        return own.offset(s, channel, w.first[DEPTH], w.first[HEIGHT], w.first[WIDTH]);
    };
    code_of<Stored> codes[N];
    if constexpr (INDEXED)
        find_in_indices(w, own.offset(job.p.indices, channel), corner(job.p.numbering), channels,
                        codes);
    else
        find_in_x<T, CHUNKS>(w, (const T *)job.x + corner(job.p.x), channels, codes);
    packet<Stored, N> stored;
    UNROLLED_FOR (c, N)
        stored.at[c] = (Stored)codes[c];
    ((packet<Stored, N> *)job.codes)[own.offset(job.code_strides, own.run)] = stored;
}

} // namespace

ops_status write_codes(const launch *l, const dpool_job &job) {
    return with_codes(l, [&](auto zero, auto chunks, auto code) {
        using T = decltype(zero);
        using Sized = std::conditional_t<sizeof(T) == 2, half, T>; /* indices need only its size */
        constexpr bool CHUNKS = decltype(chunks)::value;
        return launch_kernel(l,
                             job.indices ? find_winners<Sized, CHUNKS, decltype(code), true>
                                         : find_winners<T, CHUNKS, decltype(code), false>,
                             early_grid(job.threads.blocks, POOL_THREADS), job);
    });
}
