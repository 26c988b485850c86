/* Activation on the CPU: contiguous runs go straight to the kernel, and others through a buffer. */
#include "act/act.h"
#include "act/activate.h"
#include "core/arguments.h"
#include "core/streaming.h"

enum { KNOB_STREAM };

enum {
    STAGED = 512,   /* elements of a buffer */
    TASK_UNIT = 64, /* tasks meet at whole cache lines, and at whole steps of the kernel */
    RUN_CYCLES = 30
};

static const float *contiguous(const float *from, int64_t step, int64_t count, float *buffer) {
    for (int64_t i = 0; step != 1 && i < count; i++)
        buffer[i] = from[i * step];
    return step == 1 ? from : buffer;
}

/* Activates the first elements of a run of `count`, and tells how many. */
static int64_t activate_run(const launch *l, const cursor *at, int64_t count) {
    const act_problem *p = l->problem;
    const activate_kernels *kernels = SIMD_PICK(activate_kernels, l->machine);
    const int64_t *step = p->elements.loops[0].stride;
    if (step[ACT_X] != 1 || step[ACT_Y] != 1 || (uint64_t)step[ACT_SLOPES] > 1)
        count = min64(count, STAGED);
    float staged[STAGED], staged_slopes[STAGED];
    const float *x =
        contiguous((const float *)l->data[ACT_X] + at->offset[ACT_X], step[ACT_X], count, staged);
    float *y = (float *)l->data[ACT_Y] + at->offset[ACT_Y], *result = step[ACT_Y] == 1 ? y : staged;

    activation act = p->act;
    const float *slopes = l->data[ACT_SLOPES];
    if (slopes) {
        slopes += at->offset[ACT_SLOPES];
        act.slope = *slopes;
    }
    if (slopes && step[ACT_SLOPES])
        kernels->prelu(contiguous(slopes, step[ACT_SLOPES], count, staged_slopes), x, result, count,
                       1);
    else if (l->config->knob[KNOB_STREAM] && result == y && x != y && count > STAGED)
        kernels->stream(&act, x, y, count);
    else
        kernels->activate(&act, x, result, count);
    for (int64_t i = 0; result != y && i < count; i++)
        y[i * step[ACT_Y]] = result[i];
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
    const loop *loops = ((const act_problem *)l->problem)->elements.loops;
    range pixels = items_of_task(l, loops[1].size, task);
    int64_t channels = loops[0].size, first = pixels.first * channels;
    SIMD_PICK(activate_kernels, l->machine)
        ->prelu(l->data[ACT_SLOPES], (const float *)l->data[ACT_X] + first,
                (float *)l->data[ACT_Y] + first, channels, pixels.count);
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
    offer_both_stores(to, c, KNOB_STREAM, elements);
}

static const solver act_runs = {"act.runs", NULL, propose, run};

const solver_list act_cpu_solvers = {check_floats_are_f32,
                                     (const solver *const[]){&act_runs, NULL}};
