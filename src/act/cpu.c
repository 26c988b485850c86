/* Activation on the CPU: contiguous runs go straight to the kernel, and others through a buffer. */
#include "act/act.h"
#include "act/activate.h"
#include "core/float_types.h"
#include "core/streaming.h"
#include "tensor/convert.h"

enum { KNOB_STREAM };

enum {
    STAGED = 512,   /* elements of a buffer */
    TASK_UNIT = 64, /* tasks meet at whole cache lines, and at whole steps of the kernel */
    RUN_CYCLES = 30
};

static view run_at(const launch *l, const cursor *at, int operand) {
    const act_problem *p = l->problem;
    return view_from((view){l->data[operand], p->dtype, 0, p->elements.loops[0].stride[operand]},
                     at->offset[operand]);
}

static view dense_like(view run, void *buffer) {
    return (view){run.col == 1 ? run.data : buffer, run.dtype, 0, 1};
}

static void copy_run(const launch *l, view to, view from, int64_t count) {
    if (to.data != from.data)
        SIMD_PICK(convert_kernels, l->machine)->convert(to, from, 1, count);
}

/* Activates the first elements of a run of `count`, and tells how many. */
static int64_t activate_run(const launch *l, const cursor *at, int64_t count) {
    const act_problem *p = l->problem;
    const activate_kernels *kernels = SIMD_PICK(activate_kernels, l->machine);
    view x = run_at(l, at, ACT_X), y = run_at(l, at, ACT_Y), slopes = run_at(l, at, ACT_SLOPES);
    if (x.col != 1 || y.col != 1 || (uint64_t)slopes.col > 1)
        count = min64(count, STAGED);
    float staged[STAGED], staged_slopes[STAGED];
    view from = dense_like(x, staged), result = dense_like(y, staged);
    copy_run(l, from, x, count);
    act_span span = {from.data, result.data,
                     p->dtype,  p->dtype,
                     count,     l->config->knob[KNOB_STREAM] && x.data != y.data && count > STAGED};
    activation act = p->act;
    if (slopes.col) {
        view own = dense_like(slopes, staged_slopes);
        copy_run(l, own, slopes, count);
        kernels->prelu(own.data, span, 1);
    } else {
        act.slope = slopes.data ? (float)ops_element_get(p->dtype, slopes.data, 0) : act.slope;
        kernels->convert(&act, span);
    }
    copy_run(l, y, result, count);
    return count;
}

/* PReLU with channels last: runs are short, but follow each other and share their slopes. */
static bool repeats_slopes(const nest *elements) {
    const int64_t *step = elements->loops[0].stride, *row_step = elements->loops[1].stride;
    int64_t length = elements->loops[0].size;
    return elements->rank == 2 && step[ACT_X] == 1 && step[ACT_Y] == 1 && step[ACT_SLOPES] == 1 &&
           row_step[ACT_X] == length && row_step[ACT_Y] == length && row_step[ACT_SLOPES] == 0;
}

static void run_pixels(const void *state, int64_t task, void *slot) {
    (void)slot;
    const launch *l = state;
    const act_problem *p = l->problem;
    range pixels = items_of_task(l, p->elements.loops[1].size, task);
    int64_t channels = p->elements.loops[0].size;
    cursor at = cursor_at(&p->elements, pixels.first * channels);
    act_span span = {run_at(l, &at, ACT_X).data, run_at(l, &at, ACT_Y).data, p->dtype, p->dtype,
                     channels};
    SIMD_PICK(activate_kernels, l->machine)->prelu(l->data[ACT_SLOPES], span, pixels.count);
}

static void run_task(const void *state, int64_t task, void *slot) {
    (void)slot;
    const launch *l = state;
    const nest *elements = &((const act_problem *)l->problem)->elements;
    range part = split_evenly(nest_size(elements, 0), TASK_UNIT, l->config->tasks, task);
    cursor at = cursor_at(elements, part.first);
    for (int64_t left = part.count, done; left > 0; left -= done) {
        done = activate_run(l, &at, min64(left, run_length(&at, elements)));
        advance(&at, elements, done);
    }
}

static ops_status run(const launch *l) {
    const act_problem *p = l->problem;
    parallel_run(l, l->config->tasks, repeats_slopes(&p->elements) ? run_pixels : run_task, l);
    return OPS_OK;
}

static void propose(const request *r, offers *to) {
    const act_problem *p = r->problem;
    const loop *inner = &p->elements.loops[0];
    int64_t elements = nest_size(&p->elements, 0);
    double vector_cycles = is_clamp(&p->act) ? 2 : p->act.strict ? 40 : 8;
    double cycles = vector_cycles / r->machine->lanes + RUN_CYCLES / (double)inner->size +
                    (inner->stride[ACT_X] != 1) + (inner->stride[ACT_Y] != 1);
    config c = {0};
    spread(&c, r->machine, ceil_div(elements, TASK_UNIT), cycles * TASK_UNIT);
    offer_both_stores(to, c, KNOB_STREAM, elements * dtypes[p->dtype].bytes / 4);
}

static const solver act_runs = {"act.runs", NULL, propose, run};

const solver_list act_cpu_solvers = {check_one_float_type,
                                     (const solver *const[]){&act_runs, NULL}};
