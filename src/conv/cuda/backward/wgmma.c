/* The weight gradient's Hopper engine: what TMA can address, the tilings and what they cost. */
#include "conv/cuda/backward/wgmma.h"

#include <math.h>

/* Coordinates are 32-bit, and a last step may reach past the end. */
#define MOST_COORDINATE ((int64_t)INT32_MAX - 1024)
#define MOST_STRIDE (((int64_t)1 << 39) - 1)

enum { KNOB_DOWN, KNOB_ACROSS, KNOB_WIDTH };

enum {
    MOST_WINDOW_STRIDE = 8,
    /* What an im2col map's corners and tap offsets can span, in two and in three dimensions. */
    WINDOW_SPAN = 256,
    DEEP_WINDOW_SPAN = 32
};

static bool is_deep(const weights_job *job) {
    const conv_axis *depth = &job->factor[WINDOWED].axis[DEPTH];
    return depth->in > 1 || !is_pointwise(depth);
}

/* How far the last window starts past the last pixel. */
static int64_t overhang(const conv_axis *a) {
    return (a->out - 1) * a->stride - a->pad - (a->in - 1);
}

static const char *refuse(const request *r, const weights_job *job) {
    if (!is_hopper(r->machine))
        return "it needs a Hopper GPU (sm_90)";
    if (job->dtype == OPS_F32)
        return "wgmma reads only 16-bit factors across the depth";
    if (job->pixels == 0)
        return "the sum is empty";
    if (job->pixels > MOST_COORDINATE || job_sums(job) > MOST_COORDINATE / PANEL_CHANNELS)
        return "a size is beyond TMA's 32-bit coordinates";
    int64_t span = is_deep(job) ? DEEP_WINDOW_SPAN : WINDOW_SPAN;
    for (int axis = 0; axis < AXES; axis++) {
        const conv_axis *a = &job->factor[WINDOWED].axis[axis];
        if (min64(-a->pad, overhang(a)) < -span / 2 || max64(-a->pad, overhang(a)) >= span / 2 ||
            (a->taps - 1) * a->dilation >= span || a->stride > MOST_WINDOW_STRIDE ||
            a->in > MOST_COORDINATE)
            return "the padding, stride or dilation is beyond what TMA takes";
    }
    return NULL;
}

/* The axes in TMA's order, with the images last. */
static tma_tensor as_image(const weights_job *job, int which) {
    const gradient_factor *f = &job->factor[which];
    int axes = is_deep(job) ? AXES : AXES - 1;
    tma_tensor t = {.data = job->data[which],
                    .dtype = job->dtype,
                    .rank = axes + 2,
                    .shape = {job->groups * f->channels},
                    .strides = {1}};
    for (int i = 0; i < axes; i++)
        t.shape[1 + i] = f->axis[WIDTH - i].in, t.strides[1 + i] = f->strides.axis[WIDTH - i];
    t.shape[axes + 1] = job->batch, t.strides[axes + 1] = f->strides.image;
    return t;
}

static bool reads(const weights_job *job, int which) {
    tma_tensor t = as_image(job, which);
    for (int axis = 1; axis < t.rank; axis++)
        if (t.shape[axis] > 1 && (t.strides[axis] <= 0 || t.strides[axis] > MOST_STRIDE))
            return false;
    return has_aligned_pixels(job, which);
}

/* The one stride from each pixel to the next, or 0. */
static int64_t flat_stride(const weights_job *job, int which) {
    for (int axis = 0; axis < AXES; axis++)
        if (!is_pointwise(&job->factor[which].axis[axis]))
            return 0;
    tma_tensor t = as_image(job, which);
    int64_t stride = 0;
    for (int64_t axis = 1, pixels = 1; axis < t.rank; pixels *= t.shape[axis++]) {
        if (t.shape[axis] == 1)
            continue;
        stride = stride ? stride : t.strides[axis];
        if (t.strides[axis] % pixels != 0 || t.strides[axis] / pixels != stride)
            return 0;
    }
    return stride;
}

/* As many groups as fill a panel, but so many that every bundle starts at an aligned channel. */
static int64_t choose_bundle(const weights_job *job) {
    int64_t filters = job->factor[PLAIN].channels, channels = job->factor[WINDOWED].channels;
    int64_t unit = 1;
    while ((unit * filters | unit * channels) % access_elements(job))
        unit *= 2;
    int64_t filling = PANEL_CHANNELS / max64(filters, channels) / unit * unit;
    return min64(max64(filling, unit), job->groups);
}

static int tile_panels(const panel_plan *plan) {
    return plan->down + plan->across * plan->width;
}

static panel_plan plan_panels(const machine *m, const weights_job *job, const int64_t *knob) {
    panel_plan plan = {(int)knob[KNOB_DOWN], (int)knob[KNOB_ACROSS], (int)knob[KNOB_WIDTH],
                       (int)choose_bundle(job), .deep = is_deep(job)};
    plan.bundles = (int)ceil_div(job->groups, plan.bundle);
    for (int i = 0; i < FACTORS; i++) {
        plan.tap_panels[i] = (int)ceil_div(plan.bundle * job->factor[i].channels, PANEL_CHANNELS);
        plan.panels[i] = plan.tap_panels[i] * (int)(i == PLAIN ? 1 : job->taps);
        plan.tiles[i] =
            (int)ceil_div(plan.panels[i], i == PLAIN ? plan.down : plan.across * plan.width);
        plan.flat[i] = flat_stride(job, i) != 0;
    }
    plan.steps = (int)ceil_div(job->pixels, STEP_PIXELS);
    plan.split_steps = (int)ceil_div(plan.steps, job->splits);
    int fitting = (m->shared_bytes - RING_ALIGNMENT - RING_BARRIER_BYTES) /
                  (tile_panels(&plan) * PANEL_STEP_BYTES);
    plan.stages = (int)min64(min64(fitting, DEEPEST_RING), plan.split_steps + 1);
    return plan;
}

static ops_status map_factor(const weights_job *job, int which, CUtensorMap *map) {
    tma_tensor t = as_image(job, which);
    int64_t stride = flat_stride(job, which);
    if (stride) {
        t.rank = 3, t.shape[1] = job->pixels, t.strides[1] = stride, t.shape[2] = 1;
        return map_tiles(map, &t, (int[]){PANEL_CHANNELS, STEP_PIXELS, 1});
    }
    tma_windows windows;
    for (int i = 0; i < t.rank - 2; i++) {
        const conv_axis *a = &job->factor[which].axis[WIDTH - i];
        windows.lower[i] = (int)-a->pad, windows.upper[i] = (int)overhang(a);
        windows.stride[i] = (int)a->stride;
    }
    return map_windows(map, &t, &windows, STEP_PIXELS);
}

static ops_status run(const launch *l, const weights_job *job, const int64_t *knob) {
    panel_plan plan = plan_panels(l->machine, job, knob);
    panel_maps maps;
    for (int i = 0; i < FACTORS; i++)
        TRY(map_factor(job, i, &maps.factor[i]));
    return launch_panels(l, job, &plan, &maps);
}

static void propose(const machine *m, const weights_job *job, job_offers *to) {
    static const job_tiling shapes[] = {{{1, 1, 1}}, {{2, 1, 1}}, {{1, 1, 2}}, {{1, 1, 3}},
                                        {{1, 2, 2}}, {{1, 2, 3}}, {{1, 2, 4}}, {{2, 1, 2}},
                                        {{2, 1, 3}}, {{2, 1, 4}}, {{3, 1, 3}}};
    for (int i = 0; i < COUNT_OF(shapes); i++) {
        job_tiling t = shapes[i];
        panel_plan plan = plan_panels(m, job, t.knob);
        t.blocks = (int64_t)plan.bundles * plan.tiles[PLAIN] * plan.tiles[WINDOWED];
        t.steps = plan.steps, t.resident = m->processors;
        if (plan.down <= plan.panels[PLAIN] &&
            plan.across * (plan.width - 1) < plan.panels[WINDOWED])
            offer_job_tiling(to, &t);
    }
}

/* Fitted to the times of every tiling of ResNet-50's layers on an H100. */
#define CLOCK_UNDER_LOAD 0.87  /* of the highest; tensor cores draw the power that it needs */
#define PRODUCT_CYCLES 120     /* of two panels */
#define SHARED_PANEL_CYCLES 40 /* to write or read one in shared memory */
#define LOAD_CYCLES 150        /* to bring one from L2... */
#define RAGGED_FACTOR 1.7      /* ...and if its rows are not whole cache lines */
#define STORE_CYCLES 1300      /* for the sums of two panels */
#define OVERLAP_NORM 3.0       /* how well memory and arithmetic overlap: 1 not at all */
#define START_SECONDS 2e-6

static double load_cycles(const weights_job *job, int which) {
    bool whole = job->factor[which].strides.axis[WIDTH] % PANEL_CHANNELS == 0;
    return LOAD_CYCLES * (whole ? 1 : RAGGED_FACTOR);
}

static double seconds(const machine *m, const weights_job *job, const job_tiling *t) {
    panel_plan plan = plan_panels(m, job, t->knob);
    int groups = plan.down * plan.across, products = groups * plan.width;
    double loading =
        plan.down * load_cycles(job, PLAIN) + plan.across * plan.width * load_cycles(job, WINDOWED);
    double step = fmax(fmax(products * PRODUCT_CYCLES, loading),
                       (products + groups + tile_panels(&plan)) * SHARED_PANEL_CYCLES);
    double waves = (double)ceil_div(t->blocks * job->splits, m->processors);
    double hertz = CLOCK_UNDER_LOAD * m->clock;
    double both = pow(waves * plan.split_steps * step / hertz, OVERLAP_NORM) +
                  pow(job_memory_seconds(m, job), OVERLAP_NORM);
    return START_SECONDS + pow(both, 1 / OVERLAP_NORM) + waves * products * STORE_CYCLES / hertz;
}

const job_engine wgmma_job_engine = {refuse, reads, .propose = propose, .seconds = seconds,
                                     .run = run};
