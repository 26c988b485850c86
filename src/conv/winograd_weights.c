/* Transforming weights for Winograd convolution. */
#include "conv/winograd.h"
#include "core/parallel.h"

#include <stdlib.h>

enum {
    CHANNELS_AT_ONCE = 16, /* a cache line of weights that are channels last */
    MAX_PLANE_TAPS = MAX_SCHEME_TAPS * MAX_SCHEME_TAPS,
    MAX_WIDTH = MAX_TILE_VECTORS(32) * MAX_LANES,
    GATHERED = MAX_PLANE_TAPS * MAX_WIDTH * 4, /* elements on the stack */
    PANELS_PER_TASK = 4,
};

/* A range of each group's filters, and their transformed form. */
typedef struct packing {
    const machine *machine;
    const conv_problem *problem;
    int tiling;
    range filters;
    int64_t width, panels, panel_size, group_size;
    view w;
    float *packed;
} packing;

static packing packing_of(const machine *m, const conv_problem *p, int variant, range filters) {
    packing job = {m, p, variant % TILINGS, filters, (int64_t)(variant / TILINGS) * m->lanes};
    job.panels = ceil_div(filters.count, job.width);
    job.panel_size = p->axis[DEPTH].taps * p->channels * job.width;
    job.group_size = job.panels * job.panel_size * tilings[job.tiling].height->weights *
                     tilings[job.tiling].width->weights;
    return job;
}

static size_t packed_bytes(const machine *m, const void *problem, const ops_tensor *w,
                           int variant) {
    (void)w;
    const conv_problem *p = problem;
    return (size_t)(p->groups * packing_of(m, p, variant, (range){0, p->filters}).group_size) *
           sizeof(float);
}

/* The offset in w of a tap of the plain convolution. */
static int64_t plain_tap(const conv_problem *p, int axis, int64_t tap) {
    return (p->transposed ? p->axis[axis].taps - 1 - tap : tap) * p->w.axis[axis];
}

/* Transforms a few channels of one panel. */
static void transform_channels(const packing *job, int64_t panel, range channels) {
    const conv_problem *p = job->problem;
    int64_t first = job->filters.first + panel * job->width;
    _Alignas(CACHE_LINE) float gathered[GATHERED];
    point_list taps = {gathered, channels.count * job->width};
    for (int64_t d = 0; d < p->axis[DEPTH].taps; d++) {
        panels to = {gathered, job->width, 0};
        for (int64_t i = 0; i < p->axis[HEIGHT].taps; i++)
            for (int64_t j = 0; j < p->axis[WIDTH].taps; j++, to.data += taps.stride) {
                int64_t tap =
                    plain_tap(p, DEPTH, d) + plain_tap(p, HEIGHT, i) + plain_tap(p, WIDTH, j);
                SIMD_PICK(copy_kernels, job->machine)
                    ->pack(to, view_at(view_from(job->w, tap), channels.first, first),
                           channels.count, min64(job->width, p->filters - first));
            }
        point_list points = {job->packed + panel * job->panel_size +
                                 (d * p->channels + channels.first) * job->width,
                             job->panels * job->panel_size};
        SIMD_PICK(winograd_kernels, job->machine)->weights[job->tiling](taps, points, taps.stride);
    }
}

/* It reads w in about the order of its memory. */
static void transform_panels(const packing *job, range which) {
    const conv_problem *p = job->problem;
    int64_t plane = p->axis[HEIGHT].taps * p->axis[WIDTH].taps;
    int64_t step = min64(CHANNELS_AT_ONCE, GATHERED / (plane * job->width));
    int64_t steps = ceil_div(p->channels, step);
    bool panels_first = llabs(p->w.filter) > llabs(p->w.channel);
    for (int64_t i = 0; i < steps * which.count; i++) {
        int64_t channel = (panels_first ? i % steps : i / which.count) * step;
        transform_channels(job, which.first + (panels_first ? i / steps : i % which.count),
                           (range){channel, min64(step, p->channels - channel)});
    }
}

void transform_filters(const launch *l, int variant, int64_t group, range filters, float *to) {
    const conv_problem *p = l->problem;
    packing job = packing_of(l->machine, p, variant, filters);
    job.w = operand_view(l, PRODUCT_W, group * p->w.group, p->w.channel, p->w.filter);
    job.packed = to;
    transform_panels(&job, (range){0, job.panels});
}

static void pack_part(const void *state, int64_t task, void *slot) {
    (void)slot;
    packing job = *(const packing *)state;
    int64_t parts = ceil_div(job.panels, PANELS_PER_TASK), group = task / parts;
    job.w = view_from(job.w, group * job.problem->w.group);
    job.packed += group * job.group_size;
    transform_panels(&job, split_evenly(job.panels, 1, parts, task % parts));
}

static ops_status pack(const launch *l, const ops_tensor *w, int variant, void *packed) {
    const conv_problem *p = l->problem;
    packing job = packing_of(l->machine, p, variant, (range){0, p->filters});
    job.w = filters_of(p, w), job.packed = packed;
    parallel_run(l, p->groups * ceil_div(job.panels, PANELS_PER_TASK), pack_part, &job);
    return OPS_OK;
}

const weight_layout winograd_weights = {"Winograd transforms", packed_bytes, pack, 0.5 / CPU_HERTZ};
