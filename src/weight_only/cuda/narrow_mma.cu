/* The solver that streams quantized weights through tensor cores. */
#include "weight_only/cuda/stream.cuh"

extern "C" {
#include "cuda/occupancy.h"
}

constexpr int MOST_ROW_TILES = 2;
static_assert(TABLE_COLUMNS % COLS == 0);

static int ring_bytes(const gemm_problem *p, int row_tiles) {
    ring_layout ring(float_bytes(p->epilogue.dtype[PRODUCT_X]), weight_bits(p), row_tiles);
    return ring.stages * ring.stage_bytes;
}

static const char *refuse(const request *r) {
    const gemm_problem *p = (const gemm_problem *)r->problem;
    if (const char *refusal = refuse_job(r))
        return refusal;
    if (ring_bytes(p, MOST_ROW_TILES) > r->machine->shared_bytes)
        return "the GPU has too little shared memory";
    return nullptr;
}

static int row_tiles(const gemm_problem *p) {
    return p->m > TILE_ROWS ? MOST_ROW_TILES : 1;
}

/* Blocks that start early go wherever there is room, so a processor may be full even while others
 * idle. The cycles are those of a full one. */
static double seconds(const machine *m, const gemm_problem *p, const config &c) {
    constexpr double START = 1.5e-6;
    constexpr double BLOCK_CYCLES = 2000, STEP_CYCLES = 900, PRODUCT_CYCLES = 300;
    double rounds = ceil_div(c.tasks, RESIDENT * m->processors);
    double steps = ceil_div(ceil_div(p->k, STEP_DEPTH), c.knob[KNOB_SPLITS]);
    int products = row_tiles(p) * (p->epilogue.dtype[PRODUCT_X] == OPS_F32 ? TERMS<float> : 1);
    double arithmetic =
        rounds * (BLOCK_CYCLES + steps * (STEP_CYCLES + PRODUCT_CYCLES * products)) / m->clock;
    double memory = cuda_memory_seconds(m, weight_bytes(p));
    return START + fmax(memory, arithmetic) + 0.1 * arithmetic;
}

static void propose(const request *r, offers *to) {
    constexpr int MOST_ROUNDS = 2;
    const gemm_problem *p = (const gemm_problem *)r->problem;
    config c = prepare_job(r);
    c.tasks = p->batches * ceil_div(p->m, row_tiles(p) * TILE_ROWS) * ceil_div(p->n, COLS);
    offer_splits(r, to, c, MOST_ROUNDS * RESIDENT * r->machine->processors, seconds);
}

template <typename T, int BITS>
static ops_status launch_stream(const launch *l, const job &j) {
    int tiles = row_tiles(&j.g.p);
    /* So much that no further block fits. */
    int crowding = bytes_for_each(l->machine, RESIDENT + 1) + BLOCK_RESERVED_BYTES;
    auto kernel = tiles == 1 ? stream_weights<T, BITS, 1> : stream_weights<T, BITS, MOST_ROW_TILES>;
    return launch_kernel(
        l, kernel, {l->config->tasks, THREADS, max(ring_bytes(&j.g.p, tiles), crowding), 0, true},
        j);
}

static ops_status run(const launch *l) {
    const gemm_problem *p = (const gemm_problem *)l->problem;
    job j;
    TRY(begin_job(l, row_tiles(p) * TILE_ROWS, COLS, &j));
    TRY(with_float_type(p->epilogue.dtype[PRODUCT_X], [&](auto zero) {
        using T = decltype(zero);
        return weight_bits(p) == 4 ? launch_stream<T, 4>(l, j) : launch_stream<T, 8>(l, j);
    }));
    return end_job(l, j);
}

const solver gemm_narrow_mma = {"gemm.narrow_mma", refuse, propose, run};
