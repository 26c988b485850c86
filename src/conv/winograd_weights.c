/* Transforming weights for Winograd convolution. A task takes one panel of filters. */
#include "conv/winograd.h"
#include "core/parallel.h"

enum { CHANNELS_AT_ONCE = 8, MAX_PLANE_TAPS = MAX_SCHEME_TAPS * MAX_SCHEME_TAPS };

typedef struct packing {
    const machine *machine;
    const conv_problem *problem;
    view w;
    float *packed;
    int64_t width, panels, panel_size;
    int weight_points, plane_taps;
    float factors[MAX_WEIGHTS * MAX_WEIGHTS][MAX_PLANE_TAPS];
} packing;

static void measure(packing *job, const machine *m, const conv_problem *p, int variant) {
    tiling t = tilings[variant % TILINGS];
    job->machine = m, job->problem = p;
    job->width = (int64_t)(variant / TILINGS) * m->lanes;
    job->panels = ceil_div(p->filters, job->width);
    job->panel_size = p->axis[DEPTH].taps * p->channels * job->width;
    job->weight_points = t.height->weights * t.width->weights;
    job->plane_taps = t.height->taps * t.width->taps;
}

static size_t packed_bytes(const machine *m, const void *problem, const ops_tensor *w,
                           int variant) {
    (void)w;
    packing job;
    measure(&job, m, problem, variant);
    return (size_t)(job.problem->groups * job.weight_points * job.panels * job.panel_size) *
           sizeof(float);
}

/* The offset in w of a tap of the plain convolution. */
static int64_t plain_tap(const conv_problem *p, int axis, int64_t tap) {
    return (p->transposed ? p->axis[axis].taps - 1 - tap : tap) * p->w.axis[axis];
}

/* Transforms a few channels of one depth tap. `from` and `to` are at the first of them. */
static void transform_channels(const packing *job, view from, float *to, int64_t channels,
                               int64_t filters) {
    const conv_problem *p = job->problem;
    float taps[MAX_PLANE_TAPS * CHANNELS_AT_ONCE * MAX_TILE_VECTORS(32) * MAX_LANES];
    point_list plane = {taps, channels * job->width};
    for (int tap = 0; tap < job->plane_taps; tap++) {
        int64_t offset = plain_tap(p, HEIGHT, tap / p->axis[WIDTH].taps) +
                         plain_tap(p, WIDTH, tap % p->axis[WIDTH].taps);
        SIMD_PICK(copy_kernels, job->machine)
            ->pack((panels){taps + tap * plane.stride, job->width, 0}, view_from(from, offset),
                   channels, filters);
    }
    for (int point = 0; point < job->weight_points; point++)
        SIMD_PICK(winograd_kernels, job->machine)
            ->combine(to + point * job->panels * job->panel_size, plane, job->factors[point],
                      job->plane_taps, plane.stride);
}

static void pack_panel(const void *state, int64_t task, void *slot) {
    (void)slot;
    const packing *job = state;
    const conv_problem *p = job->problem;
    int64_t group = task / job->panels, panel = task % job->panels, first = panel * job->width;
    view from = view_from(job->w, group * p->w.group + first * p->w.filter);
    float *to = job->packed + (group * job->weight_points * job->panels + panel) * job->panel_size;
    for (int64_t tap = 0; tap < p->axis[DEPTH].taps; tap++)
        for (int64_t c = 0; c < p->channels; c += CHANNELS_AT_ONCE)
            transform_channels(job, view_from(from, plain_tap(p, DEPTH, tap) + c * p->w.channel),
                               to + (tap * p->channels + c) * job->width,
                               min64(CHANNELS_AT_ONCE, p->channels - c),
                               min64(job->width, p->filters - first));
}

static ops_status pack(const launch *l, const ops_tensor *w, int variant, void *packed) {
    packing job = {.w = filters_of(l->problem, w), .packed = packed};
    measure(&job, l->machine, l->problem, variant);
    const scheme *height = tilings[variant % TILINGS].height,
                 *width = tilings[variant % TILINGS].width;
    for (int point = 0; point < job.weight_points; point++)
        for (int tap = 0; tap < job.plane_taps; tap++)
            job.factors[point][tap] = (float)(height->g[point / width->weights][tap / width->taps] *
                                              width->g[point % width->weights][tap % width->taps]);
    parallel_run(l, job.problem->groups * job.panels, pack_panel, &job);
    return OPS_OK;
}

const weight_layout winograd_weights = {"Winograd transforms", packed_bytes, pack, 0.5 / CPU_HERTZ};
