#include "conv/backward/blocks.h"

#include <math.h>

enum {
    MOST_SLOT_BYTES = 6 << 20,
    /* Six rows of A, a cache line or two for each step, stay in L1 while B streams past. */
    USUAL_DEPTH = 128,
    STACK_SIDE = 48, /* with these two, a plain product's slot fits the stack */
    STACK_DEPTH = 48,
    TASK_CYCLES = 1000
};

static block_space carve_space(const machine *m, const weights_problem *p, const block_shape *shape,
                               const int64_t *knob, carver *c) {
    int64_t width = knob[SUM_KNOB_VECTORS] * m->lanes, depth = knob[SUM_KNOB_DEPTH];
    block_space s = {
        round_up(split_evenly(p->plain.channels, width, knob[SUM_KNOB_ROW_PARTS], 0).count, width),
        round_up(split_evenly(shape->cols, width, knob[SUM_KNOB_COL_PARTS], 0).count, width)};
    s.sums_row = odd_lines(s.cols), s.depth = depth;
    s.a = s.b = (panels){NULL, width, odd_lines(depth * width)};
    if (shape->planar_rows)
        s.a = (panels){NULL, 1, odd_lines(depth)};
    s.a_point = odd_lines(s.rows / s.a.width * s.a.stride);
    s.b_point = odd_lines(s.cols / width * s.b.stride);
    s.sums_point = odd_lines(s.rows * s.sums_row);
    s.a.data = CARVE(c, float, shape->points *s.a_point);
    s.b.data = CARVE(c, float, shape->points *s.b_point);
    s.sums = CARVE(c, float, shape->sum_points *s.sums_point);
    s.a_rows = CARVE(c, int64_t, s.rows);
    return s;
}

block_task start_sums(const sum_job *job, const block_shape *shape, int64_t task, carver *slot) {
    const weights_problem *p = job->problem;
    const int64_t *knob = job->knob;
    int64_t parts[] = {job->splits, p->groups, shape->repeats, knob[SUM_KNOB_COL_PARTS],
                       knob[SUM_KNOB_ROW_PARTS]};
    int64_t at[COUNT_OF(parts)];
    unravel(task, COUNT_OF(parts), parts, at);
    slot->memory = present(slot->memory);
    block_space s = carve_space(job->launch->machine, p, shape, knob, slot);
    for (int64_t i = 0; i < s.rows; i++)
        s.a_rows[i] = i / s.a.width * s.a.stride + i % s.a.width;
    block_task t = {at[0],
                    at[1],
                    at[2],
                    split_evenly(p->plain.channels, s.b.width, parts[4], at[4]),
                    split_evenly(shape->cols, s.b.width, parts[3], at[3]),
                    split_evenly(shape->steps, 1, job->splits, at[0]),
                    s};
    if (t.steps.count == 0)
        memset(s.sums, 0, (size_t)(shape->sum_points * s.sums_point) * sizeof(float));
    return t;
}

void add_to_sums(const sum_job *job, const block_task *t, int64_t steps, int point, int sum_point,
                 bool fresh) {
    const block_space *s = &t->space;
    tile_block block = {.rows = t->rows.count,
                        .cols = t->cols.count,
                        .a = {s->a.data + point * s->a_point, s->a_rows, s->a.width},
                        .b = s->b.data + point * s->b_point,
                        .b_row = s->b.width,
                        .b_panel = s->b.stride,
                        .vectors = (int)job->knob[SUM_KNOB_VECTORS],
                        .run_count = 1,
                        .runs = &(run){0, 0, steps},
                        .sums = s->sums + sum_point * s->sums_point,
                        .sums_row = s->sums_row,
                        .resume = !fresh};
    SIMD_PICK(tile_kernels, job->launch->machine)->multiply(&block);
}

static double task_cycles(const machine *m, const weights_problem *p, const block_shape *shape,
                          const block_space *s, const int64_t *knob) {
    const double spilled = 0.25; /* for each element that passes through L3 */
    int64_t rows = ceil_div(p->plain.channels, knob[SUM_KNOB_ROW_PARTS]);
    int64_t cols = round_up(ceil_div(shape->cols, knob[SUM_KNOB_COL_PARTS]), m->lanes);
    double steps = (double)ceil_div(shape->steps, knob[SUM_KNOB_SPLITS]);
    double stretches = fmax(ceil(steps / (double)s->depth), 1), depth = steps / stretches;
    double sums = (double)(rows * cols), packed = shape->points * depth * (double)(rows + cols);
    double beyond_l2 = fmax(0, 1 - (double)m->l2_bytes / 5 / (packed + shape->sum_points * sums));
    double stretch =
        shape->points * (tile_cycles(m, rows, cols, (int)knob[SUM_KNOB_VECTORS], depth) +
                         sums * (1.0 / m->lanes + spilled / 2 * beyond_l2)) +
        packed * spilled * beyond_l2;
    return TASK_CYCLES + stretches * stretch + sums * shape->sum_cycles +
           steps * (shape->step_cycles + (double)rows * shape->row_cycles +
                    (double)cols * shape->col_cycles);
}

static void offer_block(const request *r, offers *to, const block_shape *shape, config c) {
    const weights_problem *p = r->problem;
    int64_t tasks =
        p->groups * shape->repeats * c.knob[SUM_KNOB_ROW_PARTS] * c.knob[SUM_KNOB_COL_PARTS];
    int64_t most = c.knob[SUM_KNOB_DEPTH];
    for (int64_t splits = 0; (splits = next_splits(r, tasks, splits));) {
        int64_t steps = max64(ceil_div(shape->steps, splits), 1);
        c.knob[SUM_KNOB_SPLITS] = splits;
        c.knob[SUM_KNOB_DEPTH] = ceil_div(steps, ceil_div(steps, most));
        carver slot = {0};
        block_space s = carve_space(r->machine, p, shape, c.knob, &slot);
        c.slot_bytes = slot.used + shape->slot_bytes(r->machine, p, &s, c.knob);
        if (c.slot_bytes <= MOST_SLOT_BYTES)
            offer_sums(r, to, c, tasks * splits, task_cycles(r->machine, p, shape, &s, c.knob));
    }
}

static void offer_sides(const request *r, offers *to, const block_shape *shape, config c) {
    static const int64_t sides[][2] = {{512, 256}, {256, 256}, {256, 128},
                                       {128, 128}, {64, 64},   {STACK_SIDE, STACK_SIDE}};
    const weights_problem *p = r->problem;
    int64_t width = c.knob[SUM_KNOB_VECTORS] * r->machine->lanes;
    for (int i = 0; i < COUNT_OF(sides); i++) {
        int64_t rows = ceil_div(p->plain.channels, round_up(sides[i][0], width));
        int64_t cols = ceil_div(shape->cols, round_up(sides[i][1], width));
        bool shallow = r->reproducible || sides[i][0] == STACK_SIDE;
        int64_t depth = shallow ? STACK_DEPTH : shape->points > 1 ? USUAL_DEPTH / 2 : USUAL_DEPTH;
        bool repeated = rows == c.knob[SUM_KNOB_ROW_PARTS] && cols == c.knob[SUM_KNOB_COL_PARTS] &&
                        (depth == c.knob[SUM_KNOB_DEPTH] || shape->steps <= depth);
        c.knob[SUM_KNOB_ROW_PARTS] = rows, c.knob[SUM_KNOB_COL_PARTS] = cols;
        c.knob[SUM_KNOB_DEPTH] = depth;
        if (!repeated)
            offer_block(r, to, shape, c);
    }
}

void propose_blocks(const request *r, offers *to, const block_shape *shape, config base) {
    widths choices = panel_widths(r->machine, shape->cols);
    for (int i = 0; i < choices.count; i++) {
        base.knob[SUM_KNOB_VECTORS] = choices.vectors[i];
        offer_sides(r, to, shape, base);
    }
}
