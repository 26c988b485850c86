/* The Hopper engine's tilings and what they cost. */
#include "gemm/cuda/wgmma.h"

#include <math.h>

/* A band of tiles this wide keeps the factors of one wave of blocks in L2. */
enum { BAND_COLUMNS = 2048 };

static const struct tile_shape {
    int rows, cols, teams;
} shapes[] = {{64, 64, 1},   {128, 64, 1},  {192, 64, 1},  {256, 64, 1},  {64, 128, 1},
              {128, 128, 1}, {192, 128, 1}, {256, 128, 1}, {128, 192, 1}, {128, 256, 1},
              {64, 64, 3},   {128, 64, 3},  {64, 128, 3},  {128, 128, 2}, {64, 256, 2}};

static void plan_tiles(const machine *m, const gpu_product *p, wgmma_plan *plan) {
    int cluster = plan->shared ? 2 : 1, width = plan->cols * (plan->shared == SHARES_X ? 2 : 1);
    plan->row_tiles = ceil_div(p->m, (int64_t)plan->rows * (plan->shared == SHARES_W ? 2 : 1));
    plan->col_tiles = ceil_div(p->n, width);
    plan->tiles = plan->row_tiles * plan->col_tiles * p->batches * p->splits;
    plan->band = (int)ceil_div(plan->col_tiles, ceil_div(p->n, BAND_COLUMNS));
    plan->blocks = (int)min64(plan->tiles, m->processors / cluster) * cluster;
}

static int64_t count_waves(const wgmma_plan *plan) {
    return ceil_div(plan->tiles * (plan->shared ? 2 : 1), plan->blocks);
}

void plan_wgmma(const machine *m, const gpu_product *p, const int64_t *knob, wgmma_plan *plan) {
    *plan = (wgmma_plan){.rows = (int)knob[KNOB_ROWS],
                         .cols = (int)knob[KNOB_COLS],
                         .teams = (int)knob[KNOB_TEAMS],
                         .shared = (int)knob[KNOB_SHARED]};
    plan->groups = plan->teams > 1 ? 1 : plan->rows == 4 * WGMMA_ROWS ? 2 : plan->rows / WGMMA_ROWS;
    plan->tap_steps = (int)ceil_div(p->channels * element_bytes(p, PRODUCT_X), STEP_BYTES);
    plan->steps = plan->tap_steps * (int)product_taps(p);
    plan->split_steps = (int)ceil_div(plan->steps, p->splits);
    plan_tiles(m, p, plan);
    route_operands(p, plan);

    /* No more stages than can be used: the next kernel may start in the memory that is left. */
    int fixed = SWIZZLE_PERIOD + plan->groups * plan->teams * STORE_BYTES_PER_GROUP + BARRIER_BYTES;
    int stage_bytes = (plan->rows + plan->cols) * STEP_BYTES;
    int64_t fitting = min64((m->shared_bytes - fixed) / stage_bytes, MOST_STAGES);
    plan->stages = (int)min64(fitting, count_waves(plan) * plan->split_steps);
    plan->shared_bytes = fixed + plan->stages * stage_bytes;
}

static double cost(const machine *m, const gpu_product *p, const int64_t *knob) {
    wgmma_plan plan;
    plan_wgmma(m, p, knob, &plan);
    double rows = plan.rows, cols = plan.cols, waves = (double)count_waves(&plan);
    double loaded =
        rows / (plan.shared == SHARES_X ? 2 : 1) + cols / (plan.shared == SHARES_W ? 2 : 1);
    double step = fmax(rows * cols / 32, loaded * STEP_BYTES / 44);
    double sum = step * plan.split_steps, finish = rows * cols / 16;
    double cycles = plan.teams > 1 ? waves * fmax(sum, finish) + finish : waves * (sum + finish);
    return CUDA_LAUNCH_SECONDS + fmax(cycles / 1.7e9, cuda_memory_seconds(m, product_bytes(p)));
}

static bool is_worth_trying(const machine *m, const gpu_product *p, const wgmma_plan *plan) {
    int64_t lone_tiles = ceil_div(p->m, plan->rows) * ceil_div(p->n, plan->cols) * p->batches;
    if (plan->rows - WGMMA_ROWS >= p->m || plan->cols - PANEL >= p->n)
        return false;
    if (plan->teams > 1 && lone_tiles <= m->processors)
        return false;
    return plan->shared == SHARES_X ? p->n > plan->cols
                                    : plan->shared != SHARES_W || p->m > plan->rows;
}

void propose_wgmma(const machine *m, const gpu_product *p, tilings *to) {
    for (int i = 0; i < COUNT_OF(shapes); i++)
        for (int shared = SHARES_NOTHING; shared <= SHARES_W; shared++) {
            int64_t knob[MAX_KNOBS] = {
                shapes[i].rows,
                shapes[i].cols, [KNOB_TEAMS] = shapes[i].teams, [KNOB_SHARED] = shared};
            wgmma_plan plan;
            plan_wgmma(m, p, knob, &plan);
            if (is_worth_trying(m, p, &plan))
                offer_tiling(to, knob, plan.tiles * (shared ? 2 : 1), plan.steps, cost);
        }
}
