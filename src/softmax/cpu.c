/* Softmax on the CPU. A task is a range of whole rows. */
#include "core/float_types.h"
#include "core/streaming.h"
#include "softmax/kernels.h"

enum { KNOB_STREAM, KNOB_COLUMNS, KNOB_WEIGH_TWICE };

enum {
    VECTOR_CYCLES = 8,
    ROW_CYCLES = 30,
    MOST_WEIGHTS = 1 << 20 /* of a worker: beyond, they are in no cache */
};

static void run_task(const void *state, int64_t task, void *slot) {
    const launch *l = state;
    const softmax_problem *p = l->problem;
    const softmax_kernels *kernels = SIMD_PICK(softmax_kernels, l->machine);
    bool across = l->config->knob[KNOB_COLUMNS];
    bool stream = l->config->knob[KNOB_STREAM] && l->data[SOFTMAX_X] != l->data[SOFTMAX_Y];
    range part =
        split_evenly(nest_size(&p->rows, 0), across ? MAX_LANES : 1, l->config->tasks, task);
    cursor at = cursor_at(&p->rows, part.first);
    for (int64_t left = part.count; left > 0;) {
        softmax_block b = {
            p,
            (const char *)l->data[SOFTMAX_X] + at.offset[SOFTMAX_X] * dtypes[p->dtype].bytes,
            (char *)l->data[SOFTMAX_Y] + at.offset[SOFTMAX_Y] * dtypes[p->dtype].bytes,
            min64(min64(left, run_length(&at, &p->rows)), across ? SOFTMAX_STRIP : left),
            l->config->slot_bytes && (stream || p->dtype != OPS_F32) ? slot : NULL,
            stream};
        (across ? kernels->columns : kernels->rows)(&b);
        advance(&at, &p->rows, b.count);
        left -= b.count;
    }
}

static ops_status run(const launch *l) {
    parallel_run(l, l->config->tasks, run_task, l);
    return OPS_OK;
}

static bool is_contiguous(const loop *l) {
    return l->stride[SOFTMAX_X] == 1 && l->stride[SOFTMAX_Y] == 1;
}

static const char *refuse_rows(const request *r) {
    return is_contiguous(&((const softmax_problem *)r->problem)->along)
               ? NULL
               : "the axis must be contiguous";
}

/* A narrow y cannot hold the weights between the passes, so it needs room for them or more time. */
static void offer_weights(const softmax_problem *p, offers *to, config c, int64_t weights) {
    const double weighing_twice = 1.6;
    if (p->dtype != OPS_F32 && !p->log) {
        config with_room = c;
        with_room.slot_bytes = weights * (int64_t)sizeof(float);
        if (weights <= MOST_WEIGHTS)
            offer(to, &with_room);
        c.knob[KNOB_WEIGH_TWICE] = 1, c.seconds *= weighing_twice;
    }
    offer(to, &c);
}

static void propose_rows(const request *r, offers *to) {
    const softmax_problem *p = r->problem;
    int64_t rows = nest_size(&p->rows, 0), length = p->along.size;
    config c = {0};
    spread(&c, r->machine, rows,
           (double)(ceil_div(length, r->machine->lanes) * VECTOR_CYCLES + ROW_CYCLES));
    if (length > SOFTMAX_SCRATCH) {
        offer_weights(p, to, c, length);
        return;
    }
    c.slot_bytes = SOFTMAX_SCRATCH * sizeof(float);
    offer_both_stores(to, c, KNOB_STREAM, rows * length * dtypes[p->dtype].bytes / 4);
}

static void propose_columns(const request *r, offers *to) {
    const softmax_problem *p = r->problem;
    const double gather_cycles = 8; /* for an element, over the three passes */
    int64_t filled = min64(p->rows.loops[0].size, r->machine->lanes);
    double cycles = 2.0 * VECTOR_CYCLES / (double)filled +
                    (is_contiguous(&p->rows.loops[0]) ? 0 : gather_cycles);
    config c = {.knob[KNOB_COLUMNS] = 1};
    spread(&c, r->machine, ceil_div(nest_size(&p->rows, 0), MAX_LANES),
           cycles * MAX_LANES * (double)p->along.size);
    offer_weights(p, to, c,
                  p->along.size * min64(round_up(p->rows.loops[0].size, MAX_LANES), SOFTMAX_STRIP));
}

static const solver softmax_rows = {"softmax.rows", refuse_rows, propose_rows, run};
static const solver softmax_columns = {"softmax.columns", NULL, propose_columns, run};

const solver_list softmax_cpu_solvers = {
    check_one_float_type, (const solver *const[]){&softmax_rows, &softmax_columns, NULL}};
