/* Softmax's gradient on the CPU. A task is a range of whole rows. */
#include "core/float_types.h"
#include "core/streaming.h"
#include "softmax/chain.h"

enum { KNOB_STREAM, KNOB_COLUMNS };

enum { VECTOR_CYCLES = 4, ROW_CYCLES = 40, COLUMN_CYCLES = 16, GATHER_CYCLES = 8 };

static void run_task(const void *state, int64_t task, void *slot) {
    (void)slot;
    const launch *l = state;
    const softmax_problem *p = l->problem;
    const dsoftmax_kernels *kernels = SIMD_PICK(dsoftmax_kernels, l->machine);
    bool across = l->config->knob[KNOB_COLUMNS];
    range part =
        split_evenly(nest_size(&p->rows, 0), across ? MAX_LANES : 1, l->config->tasks, task);
    cursor at = cursor_at(&p->rows, part.first);
    dsoftmax_block b = {p, .stream = l->config->knob[KNOB_STREAM] && !p->accumulate &&
                                     l->data[DSOFTMAX_DX] != l->data[DSOFTMAX_DY]};
    for (int64_t left = part.count; left > 0; left -= b.count) {
        b.count = min64(min64(left, run_length(&at, &p->rows)), across ? SOFTMAX_STRIP : left);
        for (int t = 0; t < DSOFTMAX_OPERANDS; t++)
            b.data[t] = (char *)l->data[t] + at.offset[t] * dtypes[p->dtype].bytes;
        (across ? kernels->columns : kernels->rows)(&b);
        advance(&at, &p->rows, b.count);
    }
}

static ops_status run(const launch *l) {
    parallel_run(l, l->config->tasks, run_task, l);
    return OPS_OK;
}

static bool is_contiguous(const loop *l) {
    return l->stride[DSOFTMAX_Y] == 1 && l->stride[DSOFTMAX_DY] == 1 && l->stride[DSOFTMAX_DX] == 1;
}

static const char *refuse_rows(const request *r) {
    return is_contiguous(&((const softmax_problem *)r->problem)->along)
               ? NULL
               : "the axis must be contiguous";
}

static void propose_rows(const request *r, offers *to) {
    const softmax_problem *p = r->problem;
    int64_t rows = nest_size(&p->rows, 0), length = p->along.size;
    config c = {0};
    spread(&c, r->machine, rows,
           (double)(ceil_div(length, r->machine->lanes) * VECTOR_CYCLES + ROW_CYCLES));
    offer_both_stores(to, c, KNOB_STREAM, rows * length * dtypes[p->dtype].bytes / 2);
}

static void propose_columns(const request *r, offers *to) {
    const softmax_problem *p = r->problem;
    const loop *across = &p->rows.loops[0];
    double cycles = COLUMN_CYCLES / (double)min64(across->size, r->machine->lanes) +
                    (is_contiguous(across) ? 0 : GATHER_CYCLES);
    config c = {.knob[KNOB_COLUMNS] = 1};
    spread(&c, r->machine, ceil_div(nest_size(&p->rows, 0), MAX_LANES),
           cycles * MAX_LANES * (double)p->along.size);
    offer(to, &c);
}

static const solver rows = {"softmax_backward.rows", refuse_rows, propose_rows, run};
static const solver columns = {"softmax_backward.columns", NULL, propose_columns, run};

const solver_list softmax_backward_cpu_solvers = {check_one_float_type,
                                                  (const solver *const[]){&rows, &columns, NULL}};
