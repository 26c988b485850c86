/* The rotary embedding on CUDA. A thread turns N pairs, which are two packets of N elements.
 * Further threads copy the elements beyond the pairs. */
#include "tensor/rows.cuh"

#include <cmath>
#include <initializer_list>

extern "C" {
#include "attention/rotary.h"
}

namespace {

enum { KNOB_PACKET };
constexpr int THREADS = 256, PACKET = 8;

struct job {
    rotary_problem p;
    void *data[ROTARY_OPERANDS];
    radix parts, seq, heads;
    int64_t count;
};

/* Elements 0 to 2N - 1 of `x` hold the pairs, N apart or as neighbours. */
template <int N, bool INTERLEAVED>
DEVICE void turn(float (&x)[2][N], const float (&cosines)[N], const float (&sines)[N]) {
    UNROLLED_FOR (i, N) {
        int first = INTERLEAVED ? 2 * i : i, second = first + (INTERLEAVED ? 1 : N);
        float a = x[first / N][first % N], b = x[second / N][second % N];
        x[first / N][first % N] = a * cosines[i] - b * sines[i];
        x[second / N][second % N] = b * cosines[i] + a * sines[i];
    }
}

template <int N>
DEVICE void load_table(const job &j, int table, int64_t row, int64_t pair, float (&values)[N]) {
    const head_layout &layout = j.p.layout[table];
    UNROLLED_FOR (i, N)
        values[i] = NAN;
    if (row >= 0)
        load_row(layout.dtype, j.data[table], row * layout.token + pair * layout.col, values);
}

template <typename T, int N>
__global__ void __launch_bounds__(THREADS) rotate(const __grid_constant__ job j) {
    const rotary_problem &p = j.p;
    int64_t batch = thread_position();
    if (batch >= j.count)
        return;
    int64_t pair = j.parts.peel(batch) * N, token = j.seq.peel(batch), head = j.heads.peel(batch);
    const head_layout &in = p.layout[ROTARY_X], &out = p.layout[ROTARY_Y];
    const T *x = (const T *)j.data[ROTARY_X] + token_offset(&in, batch, head, token);
    T *y = (T *)j.data[ROTARY_Y] + token_offset(&out, batch, head, token);
    follow_earlier_kernels();
    if (pair >= p.pairs) {
        int64_t column = p.pairs + pair;
        *(packet<T, N> *)(y + column * out.col) = *(const packet<T, N> *)(x + column * in.col);
        return;
    }
    int64_t first = p.interleaved ? 2 * pair : pair, apart = p.interleaved ? N : p.pairs;
    int64_t row = table_row(&p, j.data[ROTARY_POSITIONS], batch, token);
    float values[2][N], cosines[N], sines[N];
    UNROLLED_FOR (i, 2)
        load_floats(x + (first + i * apart) * in.col, values[i]);
    load_table(j, ROTARY_COS, row, pair, cosines);
    load_table(j, ROTARY_SIN, row, pair, sines);
    if (p.interleaved)
        turn<N, true>(values, cosines, sines);
    else
        turn<N, false>(values, cosines, sines);
    UNROLLED_FOR (i, 2)
        store_floats(y + (first + i * apart) * out.col, values[i]);
}

void propose(const request *r, offers *to) {
    const rotary_problem *p = (const rotary_problem *)r->problem;
    bool packs = (p->pairs | p->dim) % PACKET == 0;
    for (int operand : {ROTARY_X, ROTARY_COS, ROTARY_SIN, ROTARY_Y}) {
        const head_layout &t = p->layout[operand];
        packs &= t.col == 1 && (t.batch | t.head | t.token) % PACKET == 0 &&
                 r->alignment[operand] >= CHUNK_BYTES;
    }
    offer_streaming(r, to, packs ? PACKET : 1, 2 * (double)(p->batch * p->heads * p->seq * p->dim),
                    p->layout[ROTARY_X].dtype);
}

ops_status run(const launch *l) {
    const rotary_problem *p = (const rotary_problem *)l->problem;
    int64_t size = l->config->knob[KNOB_PACKET], parts = (p->dim - p->pairs) / size;
    job j = {*p, {}, parts, p->seq, p->heads, p->batch * p->heads * p->seq * parts};
    for (int operand = 0; operand < ROTARY_OPERANDS; operand++)
        j.data[operand] = l->data[operand];
    return with_float_type(p->layout[ROTARY_X].dtype, [&](auto zero) {
        using T = decltype(zero);
        return launch_kernel(l, size > 1 ? rotate<T, PACKET> : rotate<T, 1>,
                             {ceil_div(j.count, THREADS), THREADS, 0, 0, true}, j);
    });
}

const solver pairs = {"rotary.cuda_pairs", nullptr, propose, run};
const solver *const solvers[] = {&pairs, nullptr};

} // namespace

const solver_list rotary_cuda_solvers = {check_rotary_types, solvers};
