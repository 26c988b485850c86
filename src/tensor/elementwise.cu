/* Copy, fill, gather and binary on CUDA. A thread takes one packet of y's innermost loop: 16 bytes
 * of the widest type where strides and alignment allow, and else one element. */
#include "tensor/rows.cuh"

#include <cmath>
#include <initializer_list>

extern "C" {
#include "tensor/elementwise.h"
}

namespace {

enum { KNOB_PACKET };
constexpr int THREADS = 256;
constexpr int64_t HIGHEST_S64 =
    (int64_t)0x1.fffffffffffffp62; /* as in dtypes[]: a double holds it */

struct job {
    device_nest<ELEMENTWISE_TENSORS> loops;
    int64_t inner_size, step[ELEMENTWISE_TENSORS];
    void *data[ELEMENTWISE_TENSORS];
    ops_dtype dtype[ELEMENTWISE_TENSORS];
    int bytes; /* of y's elements */
    ops_binary_fn fn;
    uint64_t constant;
    int64_t table_rows, table_stride;
};

using place = int64_t[ELEMENTWISE_TENSORS];

/* Calls f with a zero of the unsigned type of this size. */
#pragma nv_exec_check_disable
template <typename F>
HOST_DEVICE auto with_word(int bytes, F f) {
    return bytes == 1   ? f(uint8_t())
           : bytes == 2 ? f(uint16_t())
           : bytes == 4 ? f(uint32_t())
                        : f(uint64_t());
}

template <int N, typename T>
DEVICE packet<T, N> repeated(T value) {
    packet<T, N> p;
    UNROLLED_FOR (i, N)
        p.at[i] = value;
    return p;
}

template <int N, typename T>
DEVICE packet<T, N> read(const job &j, int64_t at) {
    const T *from = (const T *)j.data[FIRST_INPUT] + at;
    return j.step[FIRST_INPUT] == 0 ? repeated<N>(*from) : *(const packet<T, N> *)from;
}

template <int N, typename T, typename F>
DEVICE void write(const job &j, int64_t at, F element) {
    packet<T, N> p;
    UNROLLED_FOR (i, N)
        p.at[i] = (T)element(i);
    *(packet<T, N> *)((T *)j.data[RESULT] + at) = p;
}

/* `Real` holds every value of the source type, or for s64 all that decide the result. */
template <int N, typename Real>
DEVICE void narrow(const job &j, int64_t at, const Real (&x)[N]) {
    auto same = [&](int i) { return x[i]; };
    auto within = [&](int64_t low, int64_t high) {
        return [&, low, high](int i) { return whole_within(x[i], low, high); };
    };
    switch (j.dtype[RESULT]) {
    case OPS_F32: return write<N, float>(j, at, same);
    case OPS_F16: return write<N, half>(j, at, same);
    case OPS_BF16: return write<N, bfloat>(j, at, same);
    case OPS_F64: return write<N, double>(j, at, same);
    case OPS_S8: return write<N, int8_t>(j, at, within(INT8_MIN, INT8_MAX));
    case OPS_U8: return write<N, uint8_t>(j, at, within(0, UINT8_MAX));
    case OPS_S32: return write<N, int32_t>(j, at, within(INT32_MIN, INT32_MAX));
    case OPS_S64: return write<N, int64_t>(j, at, within(INT64_MIN, HIGHEST_S64));
    case OPS_BOOL: return write<N, uint8_t>(j, at, [&](int i) { return x[i] != 0; });
    default: return;
    }
}

template <int N, typename T, typename Real>
DEVICE void widen(const job &j, int64_t at, Real (&x)[N]) {
    packet<T, N> p = read<N, T>(j, at);
    UNROLLED_FOR (i, N)
        x[i] = (Real)p.at[i];
}

template <int N>
DEVICE void convert(const job &j, int64_t to, int64_t from) {
    ops_dtype source = j.dtype[FIRST_INPUT];
    if (source == OPS_F64 || source == OPS_S32 || source == OPS_S64) {
        double x[N];
        source == OPS_F64   ? widen<N, double>(j, from, x)
        : source == OPS_S32 ? widen<N, int32_t>(j, from, x)
                            : widen<N, int64_t>(j, from, x);
        return narrow(j, to, x);
    }
    float x[N];
    source == OPS_F32    ? widen<N, float>(j, from, x)
    : source == OPS_F16  ? widen<N, half>(j, from, x)
    : source == OPS_BF16 ? widen<N, bfloat>(j, from, x)
    : source == OPS_S8   ? widen<N, int8_t>(j, from, x)
                         : widen<N, uint8_t>(j, from, x);
    UNROLLED_FOR (i, N)
        x[i] = source == OPS_BOOL ? x[i] != 0 : x[i];
    narrow(j, to, x);
}

struct filler {
    template <int N>
    static DEVICE void apply(const job &j, const place &at) {
        with_word(j.bytes, [&](auto zero) {
            write<N, decltype(zero)>(j, at[RESULT], [&](int) { return j.constant; });
        });
    }
};

/* A copy is a gather without indices. A gather's constant is zero. */
struct mover {
    template <int N>
    static DEVICE void apply(const job &j, const place &at) {
        int64_t from = at[FIRST_INPUT];
        if (j.data[SECOND_INPUT]) {
            int64_t index =
                load_index(j.data[SECOND_INPUT], j.dtype[SECOND_INPUT], at[SECOND_INPUT]);
            int64_t row = gathered_row(index, j.table_rows);
            if (row < 0)
                return filler::apply<N>(j, at);
            from += row * j.table_stride;
        }
        if (j.dtype[FIRST_INPUT] != j.dtype[RESULT])
            return convert<N>(j, at[RESULT], from);
        with_word(j.bytes, [&](auto zero) {
            using T = decltype(zero);
            *(packet<T, N> *)((T *)j.data[RESULT] + at[RESULT]) = read<N, T>(j, from);
        });
    }
};

__device__ __noinline__ float power(float a, float b) {
    return b == 2 ? a * a : powf(a, b);
}

struct combiner {
    template <int N>
    static DEVICE void apply(const job &j, const place &at) {
        float x[2][N];
        UNROLLED_FOR (t, 2)
            load_row(j.dtype[t], j.data[t], at[t], x[t], j.step[t] == 0);
        auto each = [&](auto f) {
            UNROLLED_FOR (i, N)
                x[0][i] = f(x[0][i], x[1][i]);
        };
        switch (j.fn) {
        case OPS_BINARY_ADD: each([](float a, float b) { return a + b; }); break;
        case OPS_BINARY_SUB: each([](float a, float b) { return a - b; }); break;
        case OPS_BINARY_MUL: each([](float a, float b) { return a * b; }); break;
        case OPS_BINARY_DIV: each([](float a, float b) { return a / b; }); break;
        case OPS_BINARY_MIN: each([](float a, float b) { return a < b || a != a ? a : b; }); break;
        case OPS_BINARY_MAX: each([](float a, float b) { return a > b || a != a ? a : b; }); break;
        case OPS_BINARY_POW: each([](float a, float b) { return power(a, b); }); break;
        }
        store_row(j.dtype[RESULT], j.data[RESULT], at[RESULT], x[0]);
    }
};

template <typename Operator, int N>
__global__ void __launch_bounds__(THREADS) apply(const __grid_constant__ job j) {
    int64_t position = thread_position();
    if (position >= j.loops.size)
        return;
    auto [at] = j.loops.at(position);
    int64_t left = j.inner_size - j.loops.inner_index(position) * N;
    await_earlier_kernels();
    if (left >= N)
        return Operator::template apply<N>(j, at);
#pragma unroll 1
    for (; N > 1 && left > 0; left--) {
        Operator::template apply<1>(j, at);
        UNROLLED_FOR (t, ELEMENTWISE_TENSORS)
            at[t] += j.step[t];
    }
}

/* Offers a pass that takes so many times as long as its traffic. */
void offer_pass(const request *r, offers *to, int64_t knob, double slowdown) {
    const elementwise_problem *p = (const elementwise_problem *)r->problem;
    const int bytes = dtypes[p->dtype[FIRST_INPUT]].bytes + dtypes[p->dtype[RESULT]].bytes;
    offer_streaming(r, to, knob, slowdown * bytes * (double)nest_size(&p->nest, 0), OPS_U8);
}

int packet_size(const request *r) {
    const elementwise_problem *p = (const elementwise_problem *)r->problem;
    const loop &inner = p->nest.loops[0];
    bool gathers = p->dtype[SECOND_INPUT] == OPS_S32 || p->dtype[SECOND_INPUT] == OPS_S64;
    int widest = 0;
    for (int t = 0; t < ELEMENTWISE_TENSORS; t++)
        widest = inner.stride[t] ? max(widest, dtypes[p->dtype[t]].bytes) : widest;
    int size = widest > 2 ? 4 : 8;
    if (gathers && (inner.stride[SECOND_INPUT] || p->table_stride % size))
        return 1;
    for (int t = 0; t < ELEMENTWISE_TENSORS; t++)
        if (inner.stride[t] && (inner.stride[t] != 1 || !steps_by(&p->nest, 1, t, size) ||
                                r->alignment[p->operand[t]] < CHUNK_BYTES))
            return 1;
    return inner.size >= size ? size : 1;
}

void propose(const request *r, offers *to) {
    const double unpacked = 2, transposed = 4; /* times the traffic */
    const elementwise_problem *p = (const elementwise_problem *)r->problem;
    int size = packet_size(r);
    offer_pass(r, to, size, transposed_level(p) ? transposed : size == 1 ? unpacked : 1);
}

template <typename Operator>
ops_status run(const launch *l) {
    const elementwise_problem *p = (const elementwise_problem *)l->problem;
    int64_t size = l->config->knob[KNOB_PACKET];
    job j = {{p->nest, size}, p->nest.loops[0].size};
    for (int t = 0; t < ELEMENTWISE_TENSORS; t++) {
        j.step[t] = p->nest.loops[0].stride[t], j.dtype[t] = p->dtype[t];
        j.data[t] = p->operand[t] >= 0 ? l->data[p->operand[t]] : nullptr;
    }
    j.bytes = dtypes[p->dtype[RESULT]].bytes, j.fn = p->fn, j.constant = p->constant;
    j.table_rows = p->table_rows, j.table_stride = p->table_stride;
    auto kernel = size == 8   ? apply<Operator, 8>
                  : size == 4 ? apply<Operator, 4>
                              : apply<Operator, 1>;
    return launch_kernel(l, kernel, {ceil_div(j.loops.size, THREADS), THREADS, 0, 0, true}, j);
}

constexpr int SIDE = 64;

/* x lies along `rows` and y along `cols`. */
struct transposition {
    loop cols, rows;
    radix col_tiles, row_tiles;
    device_nest<ELEMENTWISE_TENSORS> outer;
};

template <typename T>
__global__ void __launch_bounds__(THREADS)
    transpose(T *__restrict__ y, const T *__restrict__ x, const __grid_constant__ transposition t) {
    __shared__ T tile[SIDE][SIDE + (sizeof(T) < 4 ? 4 / sizeof(T) : 1)];
    int64_t position = blockIdx.x;
    int64_t row = t.row_tiles.peel(position) * SIDE, col = t.col_tiles.peel(position) * SIDE;
    int rows = (int)min(t.rows.size - row, (int64_t)SIDE),
        cols = (int)min(t.cols.size - col, (int64_t)SIDE);
    const auto [at] = t.outer.at(position);
    int along = threadIdx.x % SIDE, across = threadIdx.x / SIDE;
    x += at[FIRST_INPUT] + row + along + (col + across) * t.cols.stride[FIRST_INPUT];
    y +=
        at[RESULT] + (col + along) * t.cols.stride[RESULT] + (row + across) * t.rows.stride[RESULT];
    constexpr int AT_ONCE = THREADS / SIDE, PASSES = SIDE / AT_ONCE;
    T held[PASSES];
    UNROLLED_FOR (i, PASSES)
        held[i] = along < rows && across + i * AT_ONCE < cols
                      ? x[i * AT_ONCE * t.cols.stride[FIRST_INPUT]]
                      : 0;
    UNROLLED_FOR (i, PASSES)
        tile[across + i * AT_ONCE][along] = held[i];
    __syncthreads();
    UNROLLED_FOR (i, PASSES)
        if (along < cols && across + i * AT_ONCE < rows)
            y[i * AT_ONCE * t.rows.stride[RESULT]] = tile[along][across + i * AT_ONCE];
}

const char *refuse_transpose(const request *r) {
    const elementwise_problem *p = (const elementwise_problem *)r->problem;
    bool fits = transposed_level(p) && p->dtype[FIRST_INPUT] == p->dtype[RESULT];
    return fits ? nullptr : "x and y must have one type, and lie along different axes";
}

void propose_transpose(const request *r, offers *to) {
    const elementwise_problem *p = (const elementwise_problem *)r->problem;
    double padding = 1; /* idle threads cost less than busy ones */
    for (int level : {0, transposed_level(p)})
        padding *= sqrt((double)round_up(p->nest.loops[level].size, SIDE) /
                        (double)p->nest.loops[level].size);
    offer_pass(r, to, 0, padding);
}

ops_status run_transpose(const launch *l) {
    const elementwise_problem *p = (const elementwise_problem *)l->problem;
    int level = transposed_level(p);
    loop cols = p->nest.loops[0], rows = p->nest.loops[level];
    nest outer = {1, {{1}}};
    for (int i = 1; i < p->nest.rank; i++)
        if (i != level)
            outer.loops[outer.rank++] = p->nest.loops[i];
    transposition t = {cols, rows, ceil_div(cols.size, SIDE), ceil_div(rows.size, SIDE), outer};
    return with_word(dtypes[p->dtype[RESULT]].bytes, [&](auto zero) {
        using T = decltype(zero);
        return launch_kernel(
            l, transpose<T>, {t.col_tiles.size * t.row_tiles.size * t.outer.size, THREADS},
            (T *)l->data[p->operand[RESULT]], (const T *)l->data[p->operand[FIRST_INPUT]], t);
    });
}

const solver copy_transposing = {"copy.cuda_transpose", refuse_transpose, propose_transpose,
                                 run_transpose};
const solver copy_packets = {"copy.cuda_packets", nullptr, propose, run<mover>};
const solver fill_packets = {"fill.cuda_packets", nullptr, propose, run<filler>};
const solver gather_packets = {"gather.cuda_packets", nullptr, propose, run<mover>};
const solver binary_packets = {"binary.cuda_packets", nullptr, propose, run<combiner>};

const solver *const copy_list[] = {&copy_transposing, &copy_packets, nullptr};
const solver *const fill_list[] = {&fill_packets, nullptr};
const solver *const gather_list[] = {&gather_packets, nullptr};
const solver *const binary_list[] = {&binary_packets, nullptr};

} // namespace

const solver_list copy_cuda_solvers = {nullptr, copy_list};
const solver_list fill_cuda_solvers = {nullptr, fill_list};
const solver_list gather_cuda_solvers = {nullptr, gather_list};
const solver_list binary_cuda_solvers = {check_binary_types, binary_list};
