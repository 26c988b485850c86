/* The Hopper engine's tilings and what they cost. */
#include "gemm/cuda/wgmma.h"

#include "cuda/occupancy.h"

#include <math.h>

/* A band of tiles this wide keeps the factors of one wave of blocks in L2. */
enum { BAND_COLUMNS = 2048 };

enum { SHORT_SUM_STEPS = 8, LEAN_STEPS = 16 };

static const struct tile_shape {
    int rows, cols, teams;
} shapes[] = {{64, 64, 1},   {128, 64, 1},  {192, 64, 1},  {64, 128, 1},
              {128, 128, 1}, {192, 128, 1}, {256, 128, 1}, {128, 192, 1},
              {128, 256, 1}, {64, 64, 3},   {64, 128, 3},  {128, 128, 2}};

static void plan_tiles(const machine *m, const gpu_product *p, wgmma_plan *plan) {
    int cluster = plan->shared ? 2 : 1, width = plan->cols * (plan->shared == SHARES_X ? 2 : 1);
    plan->row_tiles = ceil_div(p->m, (int64_t)plan->rows * (plan->shared == SHARES_W ? 2 : 1));
    plan->col_tiles = ceil_div(p->n, width);
    plan->tiles = plan->row_tiles * plan->col_tiles * p->batches * p->splits;
    plan->band = (int)ceil_div(plan->col_tiles, ceil_div(p->n, BAND_COLUMNS));
    /* The fewest blocks that need no further wave: they draw less power, and keep in step. */
    int64_t waves = ceil_div(plan->tiles, m->processors / cluster);
    plan->blocks = (int)ceil_div(plan->tiles, waves) * cluster;
    plan->streams_w = plan->row_tiles == 1 && has_large_weights(m, p);
}

static int64_t count_waves(const wgmma_plan *plan) {
    return ceil_div(plan->tiles * (plan->shared ? 2 : 1), plan->blocks);
}

void plan_wgmma(const machine *m, const gpu_product *p, const int64_t *knob, wgmma_plan *plan) {
    *plan = (wgmma_plan){.rows = (int)knob[KNOB_ROWS],
                         .cols = (int)knob[KNOB_COLS],
                         .teams = (int)knob[KNOB_TEAMS],
                         .shared = (int)knob[KNOB_SHARED],
                         .lean = knob[KNOB_LEAN]};
    plan->groups = plan->teams > 1 ? 1 : plan->rows == 4 * WGMMA_ROWS ? 2 : plan->rows / WGMMA_ROWS;
    plan->tap_steps = (int)ceil_div(p->channels * element_bytes(p, PRODUCT_X), STEP_BYTES);
    plan->steps = plan->tap_steps * (int)product_taps(p);
    plan->split_steps = (int)ceil_div(plan->steps, p->splits);
    plan_tiles(m, p, plan);
    route_operands(p, plan);

    /* No more stages than can be used: the next kernel may start in the memory that is left. */
    int fixed = plan->groups * plan->teams * STORE_BYTES_PER_GROUP + BARRIER_BYTES;
    int stage_bytes = (plan->rows + plan->cols) * STEP_BYTES;
    int room = bytes_for_each(m, plan->lean ? 2 : 1);
    int64_t fitting = min64((room - fixed) / stage_bytes, MOST_STAGES);
    plan->stages = (int)min64(fitting, count_waves(plan) * plan->split_steps);
    plan->shared_bytes = fixed + plan->stages * stage_bytes;
}

/* Fitted to the times of the tilings of some 90 problems on an H100. */
#define OUTPUTS_PER_CYCLE 32 /* of one step */
#define CLOCK_FACTOR 1.02
#define SHARED_ROW_CYCLES 0.789 /* to write or read STEP_BYTES of shared memory */
#define LEAST_STEP_CYCLES 199
#define FP8_FACTOR 1.15     /* of a step that is added up in f32... */
#define LONE_FP8_FACTOR 1.5 /* ...and if no other warpgroup multiplies meanwhile */

/* Loads from L2. */
#define LOAD_BYTES_PER_CYCLE 493 /* of one block alone... */
#define LOAD_CROWDING 7.63       /* ...and what it adds to the time if all processors load */
#define MULTICAST_X_COST 0.443   /* against loading the factor twice */
#define MULTICAST_W_COST 0.418
#define OFF_LINES_X_COST 2.32 /* of rows that do not start on L2's lines */
#define OFF_LINES_W_COST 3.64
#define ABSENT_COLUMN_CYCLES 0.08 /* for each one beyond the weights' end that a block asks for */
#define STEP_NORM 1.86            /* how well loads and arithmetic overlap: 1 not at all */
#define CLUSTER_DRAG 0.135        /* of steps, as two blocks wait for each other */

/* The ending of one warp's 16 x 64. */
#define PLAIN_CYCLES 300
#define QUANTIZED_CYCLES 700
#define WIDE_CYCLES 521 /* for a y of 32 bits */
#define GATED_CYCLES 1200
#define ACTIVATED_CYCLES 2160
#define RESIDUAL_CYCLES 400
#define GENERAL_CYCLES 3000
#define ENDING_CROWDING 0.0583 /* what each further warpgroup adds to that */

/* Device memory, and the call as a whole. */
#define REREAD_WEIGHTS 0.163 /* blocks that miss L2 for the same weights at once */
#define STREAMED_WEIGHTS 0.95
#define MEMORY_NORM 2.4
#define START_SECONDS 1.82e-6
#define CLUSTER_SECONDS 0.154e-6
#define CROWDED_START_SECONDS 0.248e-6 /* if the next kernel finds no room to start early */
#define LEAN_GAIN_SECONDS 0.4e-6
#define LEAN_STEP_SECONDS 0.08e-6       /* for each later step, which has fewer stages in flight */
#define DRAIN_SECONDS_PER_BYTE 16.5e-12 /* of the last tile of y */

static double norm(double a, double b, double order) {
    return pow(pow(a, order) + pow(b, order), 1 / order);
}

static double loaded_rows(const gpu_product *p, const wgmma_plan *plan, int operand) {
    bool is_x = operand == PRODUCT_X;
    double rows = is_x ? fmin(plan->rows, (double)p->m) : fmin(plan->cols, (double)p->n);
    if (plan->shared == (is_x ? SHARES_X : SHARES_W))
        rows *= is_x ? MULTICAST_X_COST : MULTICAST_W_COST;
    if (plan->route[operand] != LOAD_COLUMNS && !has_rows_on_lines(p, operand))
        rows *= is_x ? OFF_LINES_X_COST : OFF_LINES_W_COST;
    return rows;
}

/* Of all blocks together, in one step. */
static double absent_columns(const gpu_product *p, const wgmma_plan *plan) {
    int loaders = plan->blocks / (plan->shared == SHARES_W ? 2 : 1);
    return loaders * (double)(round_up(p->n, plan->cols) - p->n) /
           (double)ceil_div(p->n, plan->cols);
}

static double step_cycles(const machine *m, const gpu_product *p, const wgmma_plan *plan) {
    double rows = plan->rows, cols = plan->cols;
    double loading = (loaded_rows(p, plan, PRODUCT_X) + loaded_rows(p, plan, PRODUCT_W)) *
                         STEP_BYTES / LOAD_BYTES_PER_CYCLE *
                         (1 + LOAD_CROWDING * plan->blocks / m->processors) +
                     absent_columns(p, plan) * ABSENT_COLUMN_CYCLES;
    double shared_memory =
        SHARED_ROW_CYCLES * (rows / WGMMA_ROWS * (WGMMA_ROWS + cols) + rows + cols);
    double tensor_cores = rows * cols / OUTPUTS_PER_CYCLE;
    if (p->epilogue.form == FORM_FP8)
        tensor_cores *= plan->groups == 1 ? LONE_FP8_FACTOR : FP8_FACTOR;
    return norm(fmax(fmax(tensor_cores, shared_memory), LEAST_STEP_CYCLES), loading, STEP_NORM) *
           (plan->shared ? 1 + CLUSTER_DRAG : 1);
}

static double fragment_cycles(const gpu_product *p, const wgmma_plan *plan) {
    ending kind = choose_ending(p);
    if ((kind == ENDING_GENERAL || kind == ENDING_QUANTIZED) && !plan->ends_plainly)
        return GENERAL_CYCLES;
    double residual = p->epilogue.dtype[PRODUCT_RESIDUAL] ? RESIDUAL_CYCLES : 0;
    if (element_bytes(p, PRODUCT_Y) == sizeof(float))
        return WIDE_CYCLES + residual;
    return residual + (kind == ENDING_ACTIVATED
                           ? (plan->ends_plainly ? GATED_CYCLES : ACTIVATED_CYCLES)
                       : kind == ENDING_QUANTIZED ? QUANTIZED_CYCLES
                                                  : PLAIN_CYCLES);
}

static double memory_seconds(const machine *m, const gpu_product *p, const wgmma_plan *plan) {
    double weights = (double)p->batches * (double)p->n * (double)product_taps(p) *
                     (double)p->channels * element_bytes(p, PRODUCT_W);
    double extra = plan->streams_w       ? STREAMED_WEIGHTS - 1
                   : plan->row_tiles > 1 ? REREAD_WEIGHTS
                                         : 0;
    return cuda_memory_seconds(m, product_bytes(p) + extra * weights);
}

static double fixed_seconds(const machine *m, const gpu_product *p, const wgmma_plan *plan) {
    double starved = fmax(plan->split_steps - LEAN_STEPS, 0) * plan->blocks / m->processors;
    double start = plan->lean ? starved * LEAN_STEP_SECONDS - LEAN_GAIN_SECONDS
                   : 2 * plan->blocks > m->processors ? CROWDED_START_SECONDS
                                                      : 0;
    return START_SECONDS + start + (plan->shared ? CLUSTER_SECONDS : 0) +
           DRAIN_SECONDS_PER_BYTE * plan->rows * plan->cols * element_bytes(p, PRODUCT_Y);
}

static double cost(const machine *m, const gpu_product *given, const int64_t *knob) {
    const gpu_product product = as_wgmma_runs(given), *p = &product;
    wgmma_plan plan;
    plan_wgmma(m, p, knob, &plan);
    int fragments = plan.rows / WGMMA_ROWS / plan.groups * (plan.cols / PANEL);
    double waves = (double)count_waves(&plan), sum = step_cycles(m, p, &plan) * plan.split_steps;
    double finish =
        fragments * fragment_cycles(p, &plan) * (1 + ENDING_CROWDING * (plan.groups - 1));
    double cycles = fmax(waves * sum + finish, ceil(waves / plan.teams) * (sum + finish));
    return fixed_seconds(m, p, &plan) +
           norm(cycles / (CLOCK_FACTOR * m->clock), memory_seconds(m, p, &plan), MEMORY_NORM);
}

static bool is_worth_trying(const machine *m, const gpu_product *p, const wgmma_plan *plan) {
    int64_t lone_tiles = ceil_div(p->m, plan->rows) * ceil_div(p->n, plan->cols) * p->batches;
    if (plan->rows - WGMMA_ROWS >= p->m || plan->cols - PANEL >= p->n)
        return false;
    if (lone_tiles <= (int64_t)m->processors * (plan->teams - 1)) /* a team would have no tile */
        return false;
    /* Three teams have low tiles, which pay only where the epilogue outlasts the sums. */
    if (plan->teams == MOST_TEAMS && (plan->shared || plan->steps > SHORT_SUM_STEPS))
        return false;
    return plan->shared == SHARES_X ? p->n > plan->cols
                                    : plan->shared != SHARES_W || p->m > plan->rows;
}

/* Two blocks of one consumer warpgroup have the registers to share a processor. */
static bool can_be_lean(const machine *m, const gpu_product *p, const wgmma_plan *plan) {
    return plan->groups * plan->teams == 1 && count_waves(plan) == 1 && !plan->shared &&
           product_bytes(p) < (double)m->l2_bytes / 4;
}

void propose_wgmma(const machine *m, const gpu_product *given, tilings *to) {
    const gpu_product product = as_wgmma_runs(given), *p = &product;
    for (int i = 0; i < COUNT_OF(shapes); i++)
        for (int shared = SHARES_NOTHING; shared <= SHARES_W; shared++) {
            int64_t knob[MAX_KNOBS] = {
                shapes[i].rows,
                shapes[i].cols, [KNOB_TEAMS] = shapes[i].teams, [KNOB_SHARED] = shared};
            wgmma_plan plan;
            plan_wgmma(m, p, knob, &plan);
            if (!is_worth_trying(m, p, &plan))
                continue;
            offer_tiling(to, knob, plan.tiles * (shared ? 2 : 1), plan.steps, cost);
            knob[KNOB_LEAN] = 1;
            if (can_be_lean(m, p, &plan))
                offer_tiling(to, knob, plan.tiles * (shared ? 2 : 1), plan.steps, cost);
        }
}
