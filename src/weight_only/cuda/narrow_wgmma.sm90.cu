/* The solver that dequantizes weights on their way to Hopper's tensor cores. */
#include "weight_only/cuda/tiles.cuh"

extern "C" {
#include "cuda/occupancy.h"
}

constexpr int FEWEST_ROWS = 32, MOST_ROWS = 256;

static const char *refuse(const request *r) {
    const gemm_problem *p = (const gemm_problem *)r->problem;
    if (!is_hopper(r->machine))
        return "it needs a Hopper GPU (sm_90)";
    if (p->epilogue.dtype[PRODUCT_X] == OPS_F32)
        return "a must be f16 or bf16";
    if (const char *refusal = refuse_rounding_weights(r))
        return refusal;
    if (p->batches > 1 || p->k % ROUND_DEPTH || p->m > TMA_MOST_COORDINATE)
        return "it takes one matrix of under 2^31 rows, and a k that is a multiple of 128";
    return refuse_job(r);
}

static bool has_narrow_scales(const gemm_problem *p) {
    ops_dtype scales = p->epilogue.dtype[PRODUCT_GROUP_SCALE];
    return !scales || scales == p->epilogue.dtype[PRODUCT_X];
}

/* The cycles are a processor's, for one block. A warpgroup's dequantizing hardly overlaps its own
 * products, so two blocks side by side gain a little. */
static double seconds(const machine *m, const gemm_problem *p, const config &c) {
    constexpr double START = 3e-6, BLOCK_CYCLES = 2000, ENDING_ROW_CYCLES = 16;
    constexpr double STEP_CYCLES = 430, STEP_ROW_CYCLES = 3.5, WIDE_SCALE_CYCLES = 200;
    constexpr double PAIR_OF_BLOCKS = 1.65;
    double rows = c.knob[KNOB_ROWS];
    double steps = ceil_div(ceil_div(p->k, STEP_DEPTH), c.knob[KNOB_SPLITS]) * STEP_DEPTH / X_DEPTH;
    double step =
        STEP_CYCLES + rows * STEP_ROW_CYCLES + (has_narrow_scales(p) ? 0 : WIDE_SCALE_CYCLES);
    double waves = c.knob[KNOB_LEAN] ? ceil_div(c.tasks, 2 * m->processors) * PAIR_OF_BLOCKS
                                     : ceil_div(c.tasks, m->processors);
    double arithmetic = waves * (BLOCK_CYCLES + rows * ENDING_ROW_CYCLES + steps * step) / m->clock;
    return START + fmax(cuda_memory_seconds(m, weight_bytes(p)), arithmetic);
}

static void propose(const request *r, offers *to) {
    const gemm_problem *p = (const gemm_problem *)r->problem;
    config c = prepare_job(r);
    c.numerics.input_bits = dtypes[p->epilogue.dtype[PRODUCT_X]].significant_bits;
    for (int rows = FEWEST_ROWS; rows <= MOST_ROWS && (rows == FEWEST_ROWS || rows / 2 < p->m);
         rows *= 2)
        for (int lean = 0; lean <= (rows <= MOST_LEAN_ROWS); lean++) {
            c.knob[KNOB_ROWS] = rows, c.knob[KNOB_LEAN] = lean;
            c.tasks = ceil_div(p->m, rows) * ceil_div(p->n, COLS);
            offer_splits(r, to, c, 2 * r->machine->processors, seconds);
        }
}

static ops_status map_factors(tile_job &j, int rows) {
    const gemm_problem &p = j.g.p;
    int per_byte = 8 / weight_bits(&p);
    tma_tensor values = {j.g.data[PRODUCT_W],
                         OPS_U8,
                         3,
                         {p.k / per_byte, p.n, 1},
                         {1, p.strides[PRODUCT_W].col / per_byte}};
    tma_tensor x = {j.g.data[PRODUCT_X],
                    p.epilogue.dtype[PRODUCT_X],
                    3,
                    {p.k, p.m, 1},
                    {1, p.strides[PRODUCT_X].row}};
    const int values_box[] = {LINE_BYTES, COLS, 1}, x_box[] = {X_DEPTH, rows, 1};
    TRY(map_tiles(&j.values, &values, values_box));
    return map_tiles(&j.x, &x, x_box);
}

/* The weights come from device memory, and x from L2. Returns the bytes of both rings. */
static int plan_rings(const machine *m, int rows, bool lean, tile_job &j) {
    constexpr int FEWEST_STAGES = 3;
    int room = bytes_for_each(m, lean ? 2 : 1) - 2 * RING_BARRIER_BYTES;
    int x_bytes = rows * LINE_BYTES;
    j.w_stages = max((room - MOST_STAGES * 2 / 3 * x_bytes) / W_STAGE_BYTES, FEWEST_STAGES);
    j.x_stages = min((room - j.w_stages * W_STAGE_BYTES) / x_bytes, MOST_STAGES);
    return j.w_stages * W_STAGE_BYTES + j.x_stages * x_bytes + 2 * RING_BARRIER_BYTES;
}

template <typename T, int BITS>
static auto kernel_for(int rows) {
    return rows == 32    ? dequantize_tiles<T, BITS, 32>
           : rows == 64  ? dequantize_tiles<T, BITS, 64>
           : rows == 128 ? dequantize_tiles<T, BITS, 128>
                         : dequantize_tiles<T, BITS, 256>;
}

template <typename T>
static auto kernel_for(int bits, int rows) {
    return bits == 4 ? kernel_for<T, 4>(rows) : kernel_for<T, 8>(rows);
}

static ops_status run(const launch *l) {
    const gemm_problem *p = (const gemm_problem *)l->problem;
    int rows = (int)l->config->knob[KNOB_ROWS];
    tile_job j;
    TRY(begin_job(l, rows, COLS, &j));
    TRY(map_factors(j, rows));
    j.scaled = p->epilogue.dtype[PRODUCT_GROUP_SCALE], j.narrow_scales = has_narrow_scales(p);
    int bytes = plan_rings(l->machine, rows, l->config->knob[KNOB_LEAN], j);
    auto kernel = p->epilogue.dtype[PRODUCT_X] == OPS_F16
                      ? kernel_for<half>(weight_bits(p), rows)
                      : kernel_for<bfloat>(weight_bits(p), rows);
    TRY(launch_kernel(l, kernel, {l->config->tasks, WARPGROUP + CONSUMERS, bytes, 0, true}, j));
    return end_job(l, j);
}

const solver gemm_narrow_wgmma = {"gemm.narrow_wgmma", refuse, propose, run};
