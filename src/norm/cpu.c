/* The norms' CPU solvers, and the statistics that they all save. */
#include "norm/cpu.h"

#include "core/streaming.h"

norm_run norm_run_of(const launch *l, bool stream) {
    norm_run r = {.launch = l, .problem = l->problem};
    for (int t = 0; t < NORM_TENSORS; t++)
        r.data[t] = norm_data(l, t);
    r.dtype = r.problem->dtype[NORM_X];
    /* A y that has just been read is in cache anyway. */
    r.stream =
        stream && r.data[NORM_Y] != r.data[NORM_X] && r.data[NORM_Y] != r.data[NORM_RESIDUAL];
    return r;
}

void offer_norm_stores(const request *r, offers *to, config c) {
    const norm_problem *p = r->problem;
    int64_t bytes =
        nest_size(&p->groups, 0) * nest_size(&p->members, 0) * dtypes[p->dtype[NORM_X]].bytes;
    offer_both_stores(to, c, 0, bytes / (int64_t)sizeof(float));
}

static void write_float(const norm_run *r, int tensor, int64_t offset, float value) {
    if (r->problem->dtype[tensor] == OPS_F32)
        ((float *)r->data[tensor])[offset] = value;
    else
        ops_element_set(r->problem->dtype[tensor], r->data[tensor], offset, value);
}

static void update(const norm_run *r, int running, int next, int64_t channel, double momentum,
                   double value) {
    const int64_t *step = r->problem->vector_stride;
    double old = read_float(r, running, channel * step[running]);
    write_float(r, next, channel * step[next], (float)((1 - momentum) * old + momentum * value));
}

void save_statistics(const norm_run *r, const cursor *at, moments m) {
    const norm_problem *p = r->problem;
    if (r->data[NORM_MEAN])
        write_float(r, NORM_MEAN, at->offset[NORM_MEAN], (float)m.mean);
    if (r->data[NORM_INV_STD])
        write_float(r, NORM_INV_STD, at->offset[NORM_INV_STD],
                    1 / sqrtf(variance_of(m) + p->epsilon));
    if (!r->data[NORM_NEXT_MEAN])
        return;
    double momentum = m.count > 0 ? p->momentum : 0;
    update(r, NORM_RUNNING_MEAN, NORM_NEXT_MEAN, at->index[0], momentum, m.mean);
    update(r, NORM_RUNNING_VAR, NORM_NEXT_VAR, at->index[0], momentum,
           m.squares / fmax(m.count - !p->biased_var, 1));
}

const solver_list norm_cpu_solvers = {check_norm_types,
                                      (const solver *const[]){&norm_channels, &norm_groups, NULL}};
