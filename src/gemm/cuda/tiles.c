/* The engines of every GPU from sm_80 on: tensor cores through mma.sync, and true f32. They take
 * any problem without a workspace. */
#include "gemm/cuda/tiles.h"

#include <math.h>

/* For one processor, as measured on an H100. */
#define MMA_BYTES_PER_CYCLE 1400.0 /* multiply-adds, times the bytes of an element */
#define FMA_BYTES_PER_CYCLE 350.0
#define LOAD_BYTES_PER_CYCLE 30.0
#define GATHERED_ELEMENTS_PER_CYCLE 2.0
#define OUTPUTS_PER_CYCLE 8.0
#define WINDOW_FACTOR 1.6        /* of loads that find their pixels by tap */
#define ACTIVATION_FACTOR 2.3    /* of outputs, for more than a clamp */
#define LEAST_STEP_CYCLES 1600.0 /* of a block that has the processor to itself */
#define START_SECONDS 3e-6

static double cost_at(double rate, const machine *m, const gpu_product *p, const int64_t *knob) {
    int64_t side = knob[KNOB_ROWS];
    int64_t tiles = ceil_div(p->m, side) * ceil_div(p->n, side) * p->batches * p->splits;
    double area = (double)(side * side), stage = (double)side * STEP_BYTES;
    double step = fmax(area * STEP_BYTES / rate * (side == SMALL_TILE ? 1.5 : 1),
                       2 * stage / LOAD_BYTES_PER_CYCLE *
                           (p->operand[PRODUCT_X].by_pixel ? WINDOW_FACTOR : 1));
    for (int i = PRODUCT_X; i <= PRODUCT_W; i++)
        if (!has_aligned_rows(p, i))
            step += stage / element_bytes(p, i) / GATHERED_ELEMENTS_PER_CYCLE;
    double waves = (double)ceil_div(tiles, m->processors);
    double cycles =
        (double)ceil_div(count_steps(p), p->splits) * fmax(waves * step, LEAST_STEP_CYCLES) +
        waves * area / OUTPUTS_PER_CYCLE * (is_clamp(&p->epilogue.act) ? 1 : ACTIVATION_FACTOR);
    return START_SECONDS + hypot(cycles / m->clock, cuda_memory_seconds(m, product_bytes(p)));
}

static double mma_cost(const machine *m, const gpu_product *p, const int64_t *knob) {
    return cost_at(MMA_BYTES_PER_CYCLE, m, p, knob);
}

static double fma_cost(const machine *m, const gpu_product *p, const int64_t *knob) {
    return cost_at(FMA_BYTES_PER_CYCLE, m, p, knob);
}

static void propose_tiles(const gpu_product *p, tilings *to, int largest, tiling_cost cost) {
    for (int side = SMALL_TILE; side <= largest; side *= 2)
        if (side == SMALL_TILE || min64(p->m, p->n) > SMALL_TILE)
            offer_tiling(to, (int64_t[MAX_KNOBS]){side, side},
                         ceil_div(p->m, side) * ceil_div(p->n, side) * p->batches, count_steps(p),
                         cost);
}

static void propose_mma(const machine *m, const gpu_product *p, tilings *to) {
    (void)m;
    propose_tiles(p, to, LARGE_TILE, mma_cost);
}

static void propose_fma(const machine *m, const gpu_product *p, tilings *to) {
    (void)m;
    propose_tiles(p, to, count_steps(p) > LONG_SUM_STEPS ? SMALL_TILE : LARGE_TILE, fma_cost);
}

static ops_status run_mma(const launch *l, const gpu_product *p) {
    if (is_quantized(p))
        return launch_mma_int8(l, p);
    return element_bytes(p, PRODUCT_X) == 2 ? launch_mma_16_bits(l, p) : launch_mma_tf32(l, p);
}

static const char *refuse_16_bits(const request *r, const gpu_product *p) {
    (void)r;
    return element_bytes(p, PRODUCT_X) == 2 ? "the 16-bit types run on tensor cores" : NULL;
}

static bool fma_reads(const gpu_product *p, int operand) {
    return p->operand[operand].col == 1 || has_plain_columns(p, operand);
}

const gpu_engine mma_engine = {refuse_true_f32,      has_aligned_rows,       .gathers = true,
                               .tensor_cores = true, .propose = propose_mma, .run = run_mma};
const gpu_engine fma_engine = {refuse_16_bits, fma_reads, .gathers = true, .propose = propose_fma,
                               .run = launch_fma};
