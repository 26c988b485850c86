/* pool.cuda: a thread pools several channels of one window, so that they share the work of finding
 * it. Channels-last, they are one 16-byte chunk and neighbouring threads take the next chunks; in
 * any other layout they are four planes and neighbouring threads take the next windows.
 *
 * A small window is read as 3x3 tiles of independent loads. A large one is shared by a team.
 * Bytes are compared and summed as integers. */
#include "cuda/epilogue.cuh"
#include "cuda/team.cuh"
#include "pool/spans.cuh"

namespace {

constexpr int THREADS = 128, PLANES = 4, TILE = 3;
constexpr int BUSY_THREADS = 256; /* the fewest that keep a processor busy */
constexpr int TEAM_WINDOW = 64;   /* a window with more elements gets a team... */
constexpr int MEMBER_SHARE = 16;  /* ...with one member for so many of them */

constexpr int MEMBER_LOADS = 4; /* that are under way at once */

enum { KNOB_CHUNKS, KNOB_MEMBERS };
enum method { AVERAGE, MAXIMUM, INDEXED_MAXIMUM };

struct pool_job : pool_geometry {
    const void *x, *zero_point;
    void *y, *indices;
    radix channel_runs;
    team_shape team;
    int64_t tap_stride; /* in x, if the one window is the image and its pixels are evenly spaced;
                           else 0 */
    bool channels_last;
    int flip; /* the bit that makes an s8 the u8 that is 128 larger; 0 for u8 */
};

struct window {
    int64_t image, channel;
    int out[AXES];
    span spans[AXES];

    DEVICE window(const pool_job &job, int64_t position, int run) : image(position) {
        if (job.channels_last)
            channel = job.channel_runs.peel(image) * run;
        UNROLLED_FOR (i, AXES) {
            out[WIDTH - i] = (int)job.outs[WIDTH - i].peel(image);
            spans[WIDTH - i] = span(job, WIDTH - i, out[WIDTH - i]);
        }
        if (!job.channels_last)
            channel = job.channel_runs.peel(image) * run;
    }

    DEVICE int64_t offset(const image_strides &s, int d, int h, int w) const {
        return image * s.image + channel * s.channel + d * s.axis[DEPTH] + h * s.axis[HEIGHT] +
               w * s.axis[WIDTH];
    }

    DEVICE int64_t tap_offset(const pool_problem &p, const image_strides &s, int d, int h,
                              int w) const {
        return offset(s, spans[DEPTH].first + d * (int)p.axis[DEPTH].dilation,
                      spans[HEIGHT].first + h * (int)p.axis[HEIGHT].dilation,
                      spans[WIDTH].first + w * (int)p.axis[WIDTH].dilation);
    }
};

template <typename V>
constexpr V LOWEST = 0;
template <>
constexpr float LOWEST<float> = -INFINITY;

/* What is known of one channel's window. Taps count in row-major order. */
template <method METHOD, typename V>
struct tally {
    V value;

    DEVICE static tally of(V x, int64_t) {
        return {x};
    }
    DEVICE static tally none() {
        return {METHOD == AVERAGE ? 0 : LOWEST<V>};
    }
    DEVICE tally operator+(tally other) const {
        if constexpr (METHOD == AVERAGE)
            other.value = value + other.value;
        else if constexpr (std::is_integral_v<V>)
            other.value = max(value, other.value);
        else
            asm("max.NaN.f32 %0, %0, %1;" : "+f"(other.value) : "f"(value));
        return other;
    }
};

template <>
struct tally<INDEXED_MAXIMUM, float> {
    float value;
    int64_t tap;

    DEVICE static tally of(float x, int64_t at) {
        return {x, at};
    }
    DEVICE static tally none() {
        return {-INFINITY, INT64_MAX};
    }
    DEVICE tally operator+(tally other) const {
        bool tie = value == other.value || (isnan(value) && isnan(other.value));
        return (tie ? tap < other.tap : value > other.value || isnan(value)) ? *this : other;
    }
};

static __device__ __noinline__ int rounded_wide_quotient(int sum, double divisor) {
    return __double2int_rn(sum / divisor);
}

/* Up to EXACT_BYTE_SUM, no quotient in f32 is near enough to a tie to round the wrong way. */
DEVICE int rounded_quotient(int sum, double divisor) {
    return abs(sum) <= EXACT_BYTE_SUM ? __float2int_rn(__fdiv_rn((float)sum, (float)divisor))
                                      : rounded_wide_quotient(sum, divisor);
}

/* 16-bit elements are compared two at a time, without a conversion. */
template <typename T, int N>
DEVICE void keep_larger(packet<T, N> &kept, const packet<T, N> &other) {
    using pair = std::conditional_t<std::is_same_v<T, half>, half2, __nv_bfloat162>;
    UNROLLED_FOR (i, N / 2)
        ((pair *)kept.at)[i] = __hmax2_nan(((pair *)kept.at)[i], ((const pair *)other.at)[i]);
}

template <typename T, bool CHUNKS, method METHOD>
struct pooler {
    static constexpr int N = CHUNKS ? CHUNK_BYTES / sizeof(T) : PLANES;
    static constexpr bool BYTES = sizeof(T) == 1;
    using V = std::conditional_t<BYTES && METHOD != INDEXED_MAXIMUM, int, float>;
    const pool_job &job;
    const window w;
    const int channels; /* that exist, of the N */
    tally<METHOD, V> tallies[N];

    DEVICE pooler(const pool_job &j, int64_t position)
        : job(j), w(j, position, N),
          channels(w.image >= j.p.batch ? 0
                   : CHUNKS             ? N
                                        : (int)min(j.p.channels - w.channel, (int64_t)N)) {
        UNROLLED_FOR (c, N)
            tallies[c] = tally<METHOD, V>::none();
    }

    DEVICE packet<T, N> load(bool wanted, const T *from) const {
        packet<T, N> loaded;
        if constexpr (CHUNKS) {
            loaded = load_if<N>(wanted, from);
        } else {
            UNROLLED_FOR (c, N)
                loaded.at[c] = wanted && c < channels ? from[c * job.p.x.channel] : T();
        }
        return loaded;
    }

    DEVICE void add(bool wanted, const packet<T, N> &loaded, int64_t tap) {
        V x[N];
        if constexpr (BYTES) {
            UNROLLED_FOR (c, N)
                x[c] =
                    (((const uint32_t *)loaded.at)[c / 4] ^ job.flip * 0x01010101U) >> c % 4 * 8 &
                    UINT8_MAX;
        } else {
            load_floats(loaded.at, x);
        }
        UNROLLED_FOR (c, N)
            if (wanted)
                tallies[c] = tallies[c] + tally<METHOD, V>::of(x[c], tap);
    }

    DEVICE void add_tile(int d, int top, int left) {
        const pool_problem &p = job.p;
        const int rows = w.spans[HEIGHT].count, columns = w.spans[WIDTH].count;
        const T *corner = (const T *)job.x + w.tap_offset(p, p.x, d, top, left);
        const int64_t down = p.axis[HEIGHT].dilation * p.x.axis[HEIGHT];
        const int64_t right = p.axis[WIDTH].dilation * p.x.axis[WIDTH];
        auto has = [&](int i) { return top + i / TILE < rows && left + i % TILE < columns; };
        packet<T, N> loaded[TILE * TILE];
        UNROLLED_FOR (i, TILE * TILE)
            loaded[i] = load(has(i), corner + i / TILE * down + i % TILE * right);
        if constexpr (METHOD == MAXIMUM && sizeof(T) == 2) {
            UNROLLED_FOR (i, TILE * TILE)
                if (i > 0 && has(i))
                    keep_larger(loaded[0], loaded[i]);
            add(true, loaded[0], 0);
        } else {
            UNROLLED_FOR (i, TILE * TILE)
                add(has(i), loaded[i], (d * rows + top + i / TILE) * columns + left + i % TILE);
        }
    }

    DEVICE int64_t tap_offset(const image_strides &s, int64_t tap) const {
        int64_t row = quotient_of(tap, w.spans[WIDTH].count),
                plane = quotient_of(row, w.spans[HEIGHT].count);
        return w.tap_offset(job.p, s, (int)plane, (int)(row - plane * w.spans[HEIGHT].count),
                            (int)(tap - row * w.spans[WIDTH].count));
    }

    template <typename Real>
    DEVICE Real divisor() const {
        Real count = 1;
        UNROLLED_FOR (axis, AXES)
            count *= (Real)(job.p.count_pad ? w.spans[axis].padded_count : w.spans[axis].count);
        return job.p.divisor ? (Real)job.p.divisor : count;
    }

    DEVICE packet<T, N> results() const {
        packet<T, N> y;
        if constexpr (BYTES) {
            const int zero = (job.zero_point ? *(const T *)job.zero_point : 0) ^ job.flip;
            const int zeros =
                zero * w.spans[DEPTH].count * w.spans[HEIGHT].count * w.spans[WIDTH].count;
            UNROLLED_FOR (c, N) {
                int value = (int)tallies[c].value;
                if (METHOD == AVERAGE)
                    value = min(max(rounded_quotient(value - zeros, divisor<double>()), -zero),
                                UINT8_MAX - zero) +
                            zero;
                y.at[c] = T(value ^ job.flip);
            }
        } else {
            float values[N];
            UNROLLED_FOR (c, N)
                values[c] =
                    METHOD == AVERAGE ? tallies[c].value / divisor<float>() : tallies[c].value;
            store_floats(y.at, values);
        }
        return y;
    }

    DEVICE void store() const {
        const pool_problem &p = job.p;
        const packet<T, N> y = results();
        T *to = (T *)job.y + w.offset(p.y, w.out[DEPTH], w.out[HEIGHT], w.out[WIDTH]);
        if constexpr (CHUNKS)
            *(packet<T, N> *)to = y;
        UNROLLED_FOR (c, N) {
            if (!CHUNKS && c < channels)
                to[c * p.y.channel] = y.at[c];
            if constexpr (METHOD == INDEXED_MAXIMUM)
                if (c < channels)
                    store_index(c);
        }
    }

    DEVICE void store_index(int c) const {
        const pool_problem &p = job.p;
        int64_t index = tap_offset(p.numbering, tallies[c].tap) + c * p.numbering.channel;
        int64_t at =
            w.offset(p.indices, w.out[DEPTH], w.out[HEIGHT], w.out[WIDTH]) + c * p.indices.channel;
        if (p.index_dtype == OPS_S32)
            ((int32_t *)job.indices)[at] = (int32_t)index;
        else
            ((int64_t *)job.indices)[at] = index;
    }
};

template <typename T, bool CHUNKS, method METHOD>
__global__ __launch_bounds__(THREADS) void pool_alone(const __grid_constant__ pool_job job) {
    pooler<T, CHUNKS, METHOD> p(job, thread_position());
    follow_earlier_kernels();
    if (p.channels == 0)
        return;
#pragma unroll 1
    for (int d = 0; d < p.w.spans[DEPTH].count; d++)
#pragma unroll 1
        for (int top = 0; top < p.w.spans[HEIGHT].count; top += TILE)
#pragma unroll 1
            for (int left = 0; left < p.w.spans[WIDTH].count; left += TILE)
                p.add_tile(d, top, left);
    p.store();
}

template <typename T, bool CHUNKS, method METHOD>
__global__
__launch_bounds__(TEAM_THREADS) void pool_in_teams(const __grid_constant__ pool_job job) {
    team t(job.team);
    pooler<T, CHUNKS, METHOD> p(job, t.index);
    const span *s = p.w.spans;
    const int64_t taps =
        p.channels ? (int64_t)s[DEPTH].count * s[HEIGHT].count * s[WIDTH].count : 0;
    const int64_t corner = p.w.offset(job.p.x, 0, 0, 0);
    follow_earlier_kernels();
    for (int64_t first = t.member; first < taps; first += MEMBER_LOADS * t.shape.members()) {
        auto tap = [&](int i) { return first + i * t.shape.members(); };
        packet<T, p.N> loaded[MEMBER_LOADS];
        UNROLLED_FOR (i, MEMBER_LOADS)
            loaded[i] = p.load(tap(i) < taps,
                               (const T *)job.x + (job.tap_stride ? corner + tap(i) * job.tap_stride
                                                                  : p.tap_offset(job.p.x, tap(i))));
        UNROLLED_FOR (i, MEMBER_LOADS)
            p.add(tap(i) < taps, loaded[i], tap(i));
    }
    UNROLLED_FOR (c, p.N)
        p.tallies[c] = t.reduce(p.tallies[c], [](auto a, auto b) { return a + b; });
    if (t.member == 0 && p.channels)
        p.store();
}

/* Small windows get teams too if they are whole images, whose taps are easy to find, and if lone
 * threads would be too few or would read far apart. */
int64_t team_members(const request *r, bool chunks) {
    const pool_problem &p = *(const pool_problem *)r->problem;
    int64_t taps = 1;
    for (const pool_axis &a : p.axis)
        taps *= min64(a.taps, a.in);
    const bool are_few =
        p.batch * p.channels / chunk_elements(p.dtype) < BUSY_THREADS * r->machine->processors;
    const bool is_wanted = is_global(p) && !r->reproducible && (are_few || !chunks);
    return taps > TEAM_WINDOW || is_wanted ? ceil_div(taps, MEMBER_SHARE) : 1;
}

void propose(const request *r, offers *to) {
    const pool_problem *p = (const pool_problem *)r->problem;
    const bool chunks = has_chunks(r, POOL_X, p->x) && has_chunks(r, POOL_Y, p->y);
    config c = {{chunks, team_members(r, chunks)}};
    const double bytes = pooled_elements(*p) * (double)ops_dtype_size(p->dtype);
    c.seconds = CUDA_LAUNCH_SECONDS +
                cuda_memory_seconds(r->machine, bytes) * (chunks ? 1 : ELEMENT_SLOWDOWN);
    offer(to, &c);
}

template <typename T, bool CHUNKS, method METHOD>
ops_status run_as(const launch *l) {
    const pool_problem &p = *(const pool_problem *)l->problem;
    pool_job job = {p,
                    l->data[POOL_X],
                    l->data[POOL_ZERO_POINT],
                    l->data[POOL_Y],
                    l->data[POOL_INDICES],
                    ceil_div(p.channels, pooler<T, CHUNKS, METHOD>::N)};
    job.channels_last = p.x.channel == 1;
    job.flip = p.dtype == OPS_S8 ? -INT8_MIN : 0;
    int64_t windows = p.batch * job.channel_runs.size;
    for (const pool_axis &a : p.axis)
        windows *= a.out;
    job.tap_stride = is_global(p) ? pixel_stride(p, p.x) : 0;
    if (l->config->knob[KNOB_MEMBERS] == 1)
        return launch_kernel(l, pool_alone<T, CHUNKS, METHOD>,
                             early_grid(ceil_div(windows, THREADS), THREADS), job);
    job.team = shape_team(l->machine, l->config->knob[KNOB_MEMBERS],
                          job.channels_last && job.channel_runs.size >= WARP / 2);
    return launch_kernel(l, pool_in_teams<T, CHUNKS, METHOD>, job.team.grid_for(windows), job);
}

template <typename T, bool CHUNKS>
ops_status run_method(const launch *l) {
    const pool_problem *p = (const pool_problem *)l->problem;
    if (p->mode == OPS_POOL_AVERAGE)
        return run_as<T, CHUNKS, AVERAGE>(l);
    /* The tallies of a chunk of bytes with their taps would not fit the registers. */
    constexpr bool INDEXED_CHUNKS = CHUNKS && sizeof(T) != 1;
    return p->index_dtype ? run_as<T, INDEXED_CHUNKS, INDEXED_MAXIMUM>(l)
                          : run_as<T, CHUNKS, MAXIMUM>(l);
}

ops_status run(const launch *l) {
    const pool_problem *p = (const pool_problem *)l->problem;
    if (is_byte_type(p->dtype))
        return l->config->knob[0] ? run_method<uint8_t, true>(l) : run_method<uint8_t, false>(l);
    return with_access(p->dtype, l->config->knob[0], [&](auto zero, auto width) {
        return run_method<decltype(zero), (decltype(width)::value > 1)>(l);
    });
}

const solver windows = {"pool.cuda", nullptr, propose, run};
const solver *const solvers[] = {&windows, &pool_cuda_bands, nullptr};

} // namespace

const solver_list pool_cuda_solvers = {check_pool_types, solvers};
