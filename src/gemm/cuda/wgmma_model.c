/* The Hopper engine's tilings and what they cost. */
#include "gemm/cuda/wgmma.h"

#include <math.h>

/* A band of tiles this wide keeps the factors of one wave of blocks in L2. */
enum { BAND_COLUMNS = 2048 };

enum { SHORT_SUM_STEPS = 8 };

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

/* Fitted to the times of every tiling of some 70 problems on an H100. */
#define CLOCK_UNDER_LOAD 0.87  /* of the highest; tensor cores draw the power that it needs */
#define OUTPUTS_PER_CYCLE 32   /* of one step */
#define SHARED_ROW_CYCLES 0.96 /* to write or read STEP_BYTES of shared memory */
#define L2_BYTES_PER_CYCLE 57
#define MULTICAST_COST 0.8 /* of a factor, against loading it twice */
#define LOAD_DRAG 0.03     /* the part of the loads' time that never hides */
#define LEAST_STEP_CYCLES 255
#define FRAGMENT_CYCLES 490 /* for the epilogue of one warp's 16 x 64 */
#define CROWDING 0.66       /* what each further warpgroup adds to that */
#define ACTIVATED_FACTOR 2.7
#define GENERAL_FACTOR 4.0
#define REREAD_WEIGHTS 0.19 /* blocks that miss L2 for the same weights at once */
#define OVERLAP_NORM 2.3    /* how well memory and arithmetic overlap: 1 not at all */
#define START_SECONDS 1.75e-6
#define CLUSTER_SECONDS 0.45e-6

static double step_cycles(const gpu_product *p, const wgmma_plan *plan) {
    double rows = plan->rows, cols = plan->cols;
    double loaded = fmin(rows, (double)p->m) * (plan->shared == SHARES_X ? MULTICAST_COST : 1) +
                    cols * (plan->shared == SHARES_W ? MULTICAST_COST : 1);
    double loading = loaded * STEP_BYTES / L2_BYTES_PER_CYCLE;
    double shared_memory =
        SHARED_ROW_CYCLES * (rows / WGMMA_ROWS * (WGMMA_ROWS + cols) + rows + cols);
    return fmax(fmax(rows * cols / OUTPUTS_PER_CYCLE, shared_memory),
                fmax(loading, LEAST_STEP_CYCLES)) +
           LOAD_DRAG * loading;
}

static double finish_cycles(const gpu_product *p, const wgmma_plan *plan) {
    ending kind = choose_ending(p);
    double factor = kind == ENDING_GENERAL     ? GENERAL_FACTOR
                    : kind == ENDING_ACTIVATED ? ACTIVATED_FACTOR
                                               : 1;
    int fragments = plan->rows / WGMMA_ROWS / plan->groups * (plan->cols / PANEL);
    return fragments * FRAGMENT_CYCLES * factor * (1 + CROWDING * (plan->groups - 1));
}

static double cost(const machine *m, const gpu_product *p, const int64_t *knob) {
    wgmma_plan plan;
    plan_wgmma(m, p, knob, &plan);
    double waves = (double)count_waves(&plan);
    double sum = step_cycles(p, &plan) * plan.split_steps, finish = finish_cycles(p, &plan);
    double cycles = fmax(waves * sum + finish, ceil(waves / plan.teams) * (sum + finish));
    double weight_bytes = (double)p->batches * (double)p->n * plan.steps * STEP_BYTES;
    double bytes = product_bytes(p) + (plan.row_tiles > 1 ? REREAD_WEIGHTS * weight_bytes : 0);
    double both = pow(cycles / (CLOCK_UNDER_LOAD * m->clock), OVERLAP_NORM) +
                  pow(cuda_memory_seconds(m, bytes), OVERLAP_NORM);
    return START_SECONDS + (plan.shared ? CLUSTER_SECONDS : 0) + pow(both, 1 / OVERLAP_NORM);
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
