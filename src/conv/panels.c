/* Packed weights for the convolutions that are plain products. */
#include "conv/cpu.h"
#include "core/parallel.h"

static size_t packed_bytes(const machine *m, const void *problem, const ops_tensor *w,
                           int vectors) {
    (void)w;
    const conv_problem *p = problem;
    int64_t cols = round_up(p->filters, (int64_t)vectors * m->lanes);
    return (size_t)(p->groups * cols * conv_taps(p) * p->channels) * sizeof(float);
}

typedef struct packing {
    const launch *launch;
    view w;
    float *packed;
    int64_t width;
} packing;

static void pack_panel(const void *state, int64_t task, void *slot) {
    (void)slot;
    const packing *job = state;
    const conv_problem *p = job->launch->problem;
    int64_t per_group = ceil_div(p->filters, job->width), first = task % per_group * job->width;
    const int64_t taps[] = {p->axis[DEPTH].taps, p->axis[HEIGHT].taps, p->axis[WIDTH].taps};
    for (int64_t number = 0; number < conv_taps(p); number++) {
        int64_t tap[AXES], offset = task / per_group * p->w.group + first * p->w.filter;
        unravel(number, AXES, taps, tap);
        for (int axis = 0; axis < AXES; axis++)
            offset += tap[axis] * p->w.axis[axis];
        view from = view_from(job->w, offset);
        panels to = {job->packed + (task * conv_taps(p) + number) * p->channels * job->width,
                     job->width, 0};
        SIMD_PICK(copy_kernels, job->launch->machine)
            ->pack(to, from, p->channels, min64(job->width, p->filters - first));
    }
}

static ops_status pack(const launch *l, const ops_tensor *w, int vectors, void *packed) {
    const conv_problem *p = l->problem;
    packing job = {l, filters_of(p, w), packed, (int64_t)vectors * l->machine->lanes};
    parallel_run(l, p->groups * ceil_div(p->filters, job.width), pack_panel, &job);
    return OPS_OK;
}

const weight_layout conv_panels = {"panels", packed_bytes, pack, 0.25 / CPU_HERTZ};
