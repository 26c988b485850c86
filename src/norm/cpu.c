/* The norms' CPU solvers, and the statistics that they all save. */
#include "norm/cpu.h"

#include "core/arguments.h"

norm_run norm_run_of(const launch *l, bool stream) {
    norm_run r = {.launch = l, .problem = l->problem};
    for (int t = 0; t < NORM_TENSORS; t++)
        r.data[t] = norm_data(l, t);
    /* A y that has just been read, or is about to be, is in cache anyway. */
    r.stream = stream && r.data[NORM_Y] != r.data[NORM_X] &&
               r.data[NORM_Y] != r.data[NORM_RESIDUAL] && is_clamp(&r.problem->act) &&
               (!is_row_norm(r.problem->kind) || !r.data[NORM_RESIDUAL] || r.data[NORM_SUM]);
    return r;
}

static void update(const norm_run *r, int running, int next, int64_t channel, double momentum,
                   double value) {
    const int64_t *step = r->problem->vector_stride;
    double old = r->data[running][channel * step[running]];
    r->data[next][channel * step[next]] = (float)((1 - momentum) * old + momentum * value);
}

void save_statistics(const norm_run *r, const cursor *at, moments m) {
    const norm_problem *p = r->problem;
    if (r->data[NORM_MEAN])
        r->data[NORM_MEAN][at->offset[NORM_MEAN]] = (float)m.mean;
    if (r->data[NORM_INV_STD])
        r->data[NORM_INV_STD][at->offset[NORM_INV_STD]] = 1 / sqrtf(variance_of(m) + p->epsilon);
    if (!r->data[NORM_NEXT_MEAN])
        return;
    double momentum = m.count > 0 ? p->momentum : 0;
    update(r, NORM_RUNNING_MEAN, NORM_NEXT_MEAN, at->index[0], momentum, m.mean);
    update(r, NORM_RUNNING_VAR, NORM_NEXT_VAR, at->index[0], momentum,
           m.squares / fmax(m.count - !p->biased_var, 1));
}

const solver_list norm_cpu_solvers = {check_floats_are_f32,
                                      (const solver *const[]){&norm_channels, &norm_groups, NULL}};
