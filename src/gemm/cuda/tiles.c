/* The engines of every GPU from sm_80 on: tensor cores through mma.sync, and true f32. They take
 * any problem without a workspace. */
#include "gemm/cuda/tiles.h"

#include <math.h>

/* For one processor, as measured on an H100. */
#define MMA_BYTES_PER_CYCLE 1400.0 /* multiply-adds, times the bytes of an element */
#define LOAD_BYTES_PER_CYCLE 30.0
#define GATHERED_ELEMENTS_PER_CYCLE 2.0
#define OUTPUTS_PER_CYCLE 8.0
#define WINDOW_FACTOR 1.6        /* of loads that find their pixels by tap */
#define ACTIVATION_FACTOR 2.3    /* of outputs, for more than a clamp */
#define LEAST_STEP_CYCLES 1600.0 /* of a block that has the processor to itself */
#define START_SECONDS 3e-6

/* A step of true f32, for a small and a large tile, and what a factor adds that is transposed. */
static const double fma_step_cycles[] = {1750, 5900}, transposing_cycles[] = {220, 500};
#define LONE_SMALL_TILE_FACTOR 1.15 /* no other block fills its waits */
#define FMA_OUTPUTS_PER_CYCLE 2.5

static double count_waves(const machine *m, const gpu_product *p, int64_t side) {
    int64_t tiles = ceil_div(p->m, side) * ceil_div(p->n, side) * p->batches * p->splits;
    return (double)ceil_div(tiles, m->processors);
}

/* From the cycles of one step, and of the ending, for all the tiles of a processor. */
static double seconds_of(const machine *m, const gpu_product *p, double step, double finish) {
    double cycles = (double)ceil_div(count_steps(p), p->splits) * step +
                    finish * (is_clamp(&p->epilogue.act) ? 1 : ACTIVATION_FACTOR);
    return START_SECONDS + hypot(cycles / m->clock, cuda_memory_seconds(m, product_bytes(p)));
}

static double mma_cost(const machine *m, const gpu_product *p, const int64_t *knob) {
    int64_t side = knob[KNOB_ROWS];
    double area = (double)(side * side), stage = (double)side * STEP_BYTES;
    double step = fmax(area * STEP_BYTES / MMA_BYTES_PER_CYCLE * (side == SMALL_TILE ? 1.5 : 1),
                       2 * stage / LOAD_BYTES_PER_CYCLE *
                           (p->operand[PRODUCT_X].by_pixel ? WINDOW_FACTOR : 1));
    for (int i = PRODUCT_X; i <= PRODUCT_W; i++)
        if (!has_aligned_rows(p, i))
            step += stage / element_bytes(p, i) / GATHERED_ELEMENTS_PER_CYCLE;
    double waves = count_waves(m, p, side);
    return seconds_of(m, p, fmax(waves * step, LEAST_STEP_CYCLES),
                      waves * area / OUTPUTS_PER_CYCLE);
}

static bool fma_reads(const gpu_product *p, int operand) {
    return p->operand[operand].col == 1 || has_plain_columns(p, operand);
}

static double fma_cost(const machine *m, const gpu_product *p, const int64_t *knob) {
    const int64_t side = knob[KNOB_ROWS], large = side == LARGE_TILE;
    double step = fma_step_cycles[large], waves = count_waves(m, p, side);
    for (int i = PRODUCT_X; i <= PRODUCT_W; i++)
        if (!fma_reads(p, i))
            step += (double)side * STEP_BYTES / sizeof(float) / GATHERED_ELEMENTS_PER_CYCLE;
        else if (!has_plain_columns(p, i))
            step += transposing_cycles[large];
    return seconds_of(m, p, step * (large ? waves : fmax(waves, LONE_SMALL_TILE_FACTOR)),
                      waves * (double)(side * side) / FMA_OUTPUTS_PER_CYCLE);
}

/* A split may put `sharing` small tiles on each processor. */
static void propose_tiles(const gpu_product *p, tilings *to, int largest, int sharing,
                          tiling_cost cost) {
    for (int side = SMALL_TILE; side <= largest; side *= 2)
        if (side == SMALL_TILE || min64(p->m, p->n) > SMALL_TILE) {
            int64_t tiles = ceil_div(p->m, side) * ceil_div(p->n, side) * p->batches;
            offer_tiling(to, (int64_t[MAX_KNOBS]){side, side},
                         side == SMALL_TILE ? ceil_div(tiles, sharing) : tiles, count_steps(p),
                         cost);
        }
}

static void propose_mma(const machine *m, const gpu_product *p, tilings *to) {
    (void)m;
    propose_tiles(p, to, LARGE_TILE, 1, mma_cost);
}

static void propose_fma(const machine *m, const gpu_product *p, tilings *to) {
    (void)m;
    propose_tiles(p, to, count_steps(p) > LONG_SUM_STEPS ? SMALL_TILE : LARGE_TILE,
                  SMALL_TILES_AT_ONCE, fma_cost);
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

const gpu_engine mma_engine = {refuse_true_f32,      has_aligned_rows,       .gathers = true,
                               .tensor_cores = true, .propose = propose_mma, .run = run_mma};
const gpu_engine fma_engine = {refuse_16_bits, fma_reads, .gathers = true, .propose = propose_fma,
                               .run = launch_fma};
