/* The solver that streams quantized weights through tensor cores. */
#include "weight_only/cuda/stream.cuh"

extern "C" {
#include "core/packed.h"
}

/* The workspace holds the aligned copy of a, if there is one, and then the partial sums. */
enum { KNOB_SPLITS, KNOB_COPIES_X };

constexpr int MOST_ROW_TILES = 2;
static_assert(TABLE_COLUMNS % COLS == 0);

static __global__ void __launch_bounds__(THREADS)
    add_splits(const __grid_constant__ job j, radix cols, radix rows) {
    const gemm_problem &p = j.g.p;
    int64_t position = thread_position(), batch = position;
    int64_t col = cols.peel(batch), row = rows.peel(batch);
    admit_next_kernel();
    await_earlier_kernels();
    if (batch >= p.batches)
        return;
    float sum[1] = {};
#pragma unroll 4
    for (uint32_t split = 0; split < j.splits.value; split++)
        sum[0] += j.partial_sums[split * p.batches * p.m * p.n + position];
    j.g.finish(sum, 1, batch, row, col);
}

/* Whether an operand's lines along the depth are contiguous, and start at multiples of CHUNK. */
static bool has_aligned_depth(const request *r, int operand) {
    const gemm_problem *p = (const gemm_problem *)r->problem;
    const gemm_strides *s = &p->strides[operand];
    int64_t along = operand == PRODUCT_X ? s->col : s->row;
    int64_t steps = operand == PRODUCT_X ? s->row : p->n > 1 ? s->col : 0;
    for (int axis = 0; axis < p->batch_axes; axis++)
        steps |= s->batch[axis];
    return r->alignment[operand] >= CHUNK && along == 1 &&
           steps % (CHUNK * 8 / ops_dtype_bits(p->epilogue.dtype[operand])) == 0;
}

static int ring_bytes(const gemm_problem *p, int row_tiles) {
    ring_layout ring(float_bytes(p->epilogue.dtype[PRODUCT_X]), weight_bits(p), row_tiles);
    return ring.stages * ring.stage_bytes;
}

static const char *refuse(const request *r) {
    const gemm_problem *p = (const gemm_problem *)r->problem;
    if (is_float(p->epilogue.dtype[PRODUCT_W]) || is_float(p->epilogue.dtype[PRODUCT_W_ZERO]))
        return "the weights and their zero points must be integers";
    if (p->k == 0 || p->k % SLICE_DEPTH || (p->group_size < p->k && p->group_size % SLICE_DEPTH))
        return "k and the group size must be multiples of 32";
    if (max64(p->k, p->n) > INT32_MAX / 8)
        return "a column or a row is too long for 32-bit offsets";
    if (ring_bytes(p, MOST_ROW_TILES) > r->machine->shared_bytes)
        return "the GPU has too little shared memory";
    return nullptr;
}

static int row_tiles(const gemm_problem *p) {
    return p->m > TILE_ROWS ? MOST_ROW_TILES : 1;
}

static int64_t unsplit_blocks(const gemm_problem *p) {
    return p->batches * ceil_div(p->m, row_tiles(p) * TILE_ROWS) * ceil_div(p->n, COLS);
}

/* Blocks that start early go wherever there is room, so a processor may be full even while others
 * idle. The cycles are those of a full one. */
static double seconds(const machine *m, const gemm_problem *p, int64_t splits) {
    constexpr double START = 1.5e-6, ADDING_SPLITS = 0.7e-6;
    constexpr double BLOCK_CYCLES = 2000, STEP_CYCLES = 900, PRODUCT_CYCLES = 300;
    double rounds = ceil_div(unsplit_blocks(p) * splits, RESIDENT * m->processors);
    double steps = ceil_div(ceil_div(p->k, STEP_DEPTH), splits);
    int products = row_tiles(p) * (p->epilogue.dtype[PRODUCT_X] == OPS_F32 ? TERMS<float> : 1);
    double arithmetic =
        rounds * (BLOCK_CYCLES + steps * (STEP_CYCLES + PRODUCT_CYCLES * products)) / m->clock;
    double memory = cuda_memory_seconds(m, weight_bytes(p));
    return START + fmax(memory, arithmetic) + 0.1 * arithmetic + (splits > 1 ? ADDING_SPLITS : 0);
}

static void propose(const request *r, offers *to) {
    constexpr int MOST_ROUNDS = 2;
    const gemm_problem *p = (const gemm_problem *)r->problem;
    config base = reading_weights(r, false);
    if (!r->constant_weights && has_aligned_depth(r, PRODUCT_W))
        base.format.variant = TABLES_ONLY;
    if (!has_aligned_depth(r, PRODUCT_X)) {
        base.knob[KNOB_COPIES_X] = 1;
        base.shared_bytes = aligned_x_bytes(p);
        base.seconds += CUDA_LAUNCH_SECONDS;
    }
    int64_t steps = ceil_div(p->k, STEP_DEPTH), blocks = unsplit_blocks(p);
    int64_t most = clamp64(MOST_ROUNDS * RESIDENT * r->machine->processors / blocks, 1, steps);
    for (int64_t splits = 1; splits <= (r->reproducible ? 1 : most); splits += splits / 8 + 1) {
        if (ceil_div(steps, ceil_div(steps, splits)) < splits)
            continue; /* the last would be empty */
        config c = base;
        c.knob[KNOB_SPLITS] = splits;
        c.shared_bytes += splits > 1 ? splits * p->batches * p->m * p->n * sizeof(float) : 0;
        c.tasks = blocks * splits;
        c.seconds += seconds(r->machine, p, splits);
        offer(to, &c);
    }
}

template <typename T, int BITS>
static ops_status launch_stream(const launch *l, const job &j) {
    constexpr int RESERVED = 1024; /* bytes of shared memory, for each block */
    int tiles = row_tiles(&j.g.p);
    /* So much that no further block fits. */
    int crowding = (l->machine->shared_bytes + RESERVED) / (RESIDENT + 1);
    auto kernel = tiles == 1 ? stream_weights<T, BITS, 1> : stream_weights<T, BITS, MOST_ROW_TILES>;
    return launch_kernel(
        l, kernel, {l->config->tasks, THREADS, max(ring_bytes(&j.g.p, tiles), crowding), 0, true},
        j);
}

static ops_status run(const launch *l) {
    const gemm_problem *p = (const gemm_problem *)l->problem;
    int64_t splits = l->config->knob[KNOB_SPLITS];
    int64_t slices = p->group_size < p->k ? p->group_size / SLICE_DEPTH | SLICES : SLICES;
    bound_gemm g = bind_weights(l);
    char *workspace = (char *)l->shared;
    if (l->config->knob[KNOB_COPIES_X]) {
        TRY(align_x(l, &g, workspace));
        workspace += aligned_x_bytes(p);
    }
    job j = {splits,
             ceil_div(p->m, row_tiles(p) * TILE_ROWS),
             ceil_div(p->n, COLS),
             min64(p->group_size, p->k),
             (int)ceil_div(ceil_div(p->k, STEP_DEPTH), splits) * STEP_DEPTH,
             (int)(slices & -slices),
             l->call->packed && l->call->packed->format.layout,
             splits > 1 ? (float *)workspace : nullptr,
             g};
    TRY(with_float_type(p->epilogue.dtype[PRODUCT_X], [&](auto zero) {
        using T = decltype(zero);
        return weight_bits(p) == 4 ? launch_stream<T, 4>(l, j) : launch_stream<T, 8>(l, j);
    }));
    int64_t sums = splits > 1 ? p->batches * p->m * p->n : 0;
    return launch_kernel(l, add_splits, {ceil_div(sums, THREADS), THREADS, 0, 0, true}, j, p->n,
                         p->m);
}

const solver gemm_narrow_mma = {"gemm.narrow_mma", refuse, propose, run};
