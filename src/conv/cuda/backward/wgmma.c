/* The weight gradient's Hopper engine: what TMA can address, the tilings and what they cost. */
#include "conv/cuda/backward/wgmma.h"

#include <math.h>

#define MOST_STRIDE (TMA_MOST_STRIDE_BYTES / (int64_t)sizeof(float))

enum { KNOB_DOWN, KNOB_ACROSS, KNOB_WIDTH };

static bool is_deep(const weights_job *job) {
    const conv_axis *depth = &job->factor[WINDOWED].axis[DEPTH];
    return depth->in > 1 || !is_pointwise(depth);
}

/* TMA's axes start with the width. */
static const char *find_windows(const weights_job *job, int which, tma_windows *windows) {
    const char *refusal = NULL;
    for (int i = 0; i < AXES && !refusal; i++) {
        const conv_axis *a = &job->factor[which].axis[WIDTH - i];
        tma_filter_axis filter = {a->in, a->out, a->taps, a->stride, a->dilation, a->pad};
        refusal = describe_windows(windows, i, filter, is_deep(job));
    }
    return refusal;
}

static const char *refuse(const request *r, const weights_job *job) {
    if (!is_hopper(r->machine))
        return "it needs a Hopper GPU (sm_90)";
    if (job->dtype == OPS_F32 && r->math != OPS_MATH_TF32)
        return "tensor cores take f32 only with TF32 math";
    if (job->pixels == 0)
        return "the sum is empty";
    if (job->pixels > TMA_MOST_COORDINATE || job_sums(job) > TMA_MOST_COORDINATE / PANEL_CHANNELS)
        return "a size is beyond TMA's 32-bit coordinates";
    return find_windows(job, WINDOWED, &(tma_windows){0});
}

/* The axes in TMA's order, with the images last. */
static tma_tensor as_image(const weights_job *job, int which) {
    const gradient_factor *f = &job->factor[which];
    int axes = is_deep(job) ? AXES : AXES - 1;
    tma_tensor t = {.data = job->data[which],
                    .dtype = job->dtype,
                    .rank = axes + 2,
                    .shape = {job->groups * f->channels},
                    .strides = {1},
                    .as_tf32 = true};
    for (int i = 0; i < axes; i++)
        t.shape[1 + i] = f->axis[WIDTH - i].in, t.strides[1 + i] = f->strides.axis[WIDTH - i];
    t.shape[axes + 1] = job->batch, t.strides[axes + 1] = f->strides.image;
    return t;
}

static bool lies_along_the_depth(const weights_job *job, int which) {
    return job->dtype == OPS_F32 && which == PLAIN;
}

static bool reads(const weights_job *job, int which) {
    const gradient_factor *f = &job->factor[which];
    if (lies_along_the_depth(job, which))
        return job->aligned[which] && pixel_stride(job, which, true) == 1 &&
               (job->groups * f->channels == 1 ||
                (f->strides.channel > 0 && f->strides.channel <= MOST_STRIDE &&
                 f->strides.channel % access_elements(job) == 0));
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
    return pixel_stride(job, which, true);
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
    panel_plan plan = {(int)knob[KNOB_DOWN],
                       (int)knob[KNOB_ACROSS],
                       (int)knob[KNOB_WIDTH],
                       job->dtype == OPS_F32 ? WINDOWED : PLAIN,
                       CHANNEL_STEP_BYTES / dtypes[job->dtype].bytes,
                       (int)choose_bundle(job),
                       .deep = is_deep(job)};
    plan.bundles = (int)ceil_div(job->groups, plan.bundle);
    for (int i = 0; i < FACTORS; i++) {
        plan.tap_panels[i] = (int)ceil_div(plan.bundle * job->factor[i].channels, PANEL_CHANNELS);
        plan.panels[i] = plan.tap_panels[i] * (int)(i == PLAIN ? 1 : job->taps);
        plan.tiles[i] =
            (int)ceil_div(plan.panels[i], i == plan.left ? plan.down : plan.across * plan.width);
        plan.flat[i] = flat_stride(job, i) != 0;
    }
    plan.steps = (int)ceil_div(job->pixels, plan.step_pixels);
    plan.split_steps = (int)ceil_div(plan.steps, job->splits);
    int fitting = (m->shared_bytes - RING_ALIGNMENT - RING_BARRIER_BYTES) /
                  (tile_panels(&plan) * PANEL_STEP_BYTES);
    plan.stages = (int)min64(min64(fitting, DEEPEST_RING), plan.split_steps + 1);
    return plan;
}

static ops_status map_factor(const weights_job *job, int which, CUtensorMap *map) {
    tma_tensor t = as_image(job, which);
    int64_t stride = flat_stride(job, which);
    int side = CHANNEL_STEP_BYTES / dtypes[job->dtype].bytes;
    if (lies_along_the_depth(job, which)) {
        t = (tma_tensor){t.data,
                         t.dtype,
                         3,
                         {job->pixels, t.shape[0], 1},
                         {1, job->factor[which].strides.channel},
                         true};
        return map_tiles(map, &t, (int[]){side, PANEL_CHANNELS, 1});
    }
    if (stride) {
        t.rank = 3, t.shape[1] = job->pixels, t.strides[1] = stride, t.shape[2] = 1;
        return map_tiles(map, &t, (int[]){side, side, 1});
    }
    tma_windows windows;
    find_windows(job, which, &windows);
    return map_windows(map, &t, &windows, side);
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
        if (plan.down <= plan.panels[plan.left] &&
            plan.across * (plan.width - 1) < plan.panels[!plan.left])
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
#define TF32_STEP_CYCLES 350
#define OVERLAP_NORM 3.0 /* how well memory and arithmetic overlap: 1 not at all */
#define START_SECONDS 2e-6

static double load_cycles(const weights_job *job, int which) {
    const image_strides *s = &job->factor[which].strides;
    int64_t row = lies_along_the_depth(job, which) ? s->channel : s->axis[WIDTH];
    bool whole = row * dtypes[job->dtype].bytes % CHANNEL_STEP_BYTES == 0;
    return LOAD_CYCLES * (whole ? 1 : RAGGED_FACTOR);
}

static double seconds(const machine *m, const weights_job *job, const job_tiling *t) {
    panel_plan plan = plan_panels(m, job, t->knob);
    int groups = plan.down * plan.across, products = groups * plan.width;
    double loading = plan.down * load_cycles(job, plan.left) +
                     plan.across * plan.width * load_cycles(job, !plan.left);
    double step = fmax(fmax(products * PRODUCT_CYCLES, loading),
                       (products + groups + tile_panels(&plan)) * SHARED_PANEL_CYCLES);
    if (job->dtype == OPS_F32) /* a warpgroup waits for each step, which only others can hide */
        step = fmax(step, plan.width * PRODUCT_CYCLES + TF32_STEP_CYCLES);
    double waves = (double)ceil_div(t->blocks * job->splits, m->processors);
    double hertz = CLOCK_UNDER_LOAD * m->clock;
    double both = pow(waves * plan.split_steps * step / hertz, OVERLAP_NORM) +
                  pow(job_memory_seconds(m, job), OVERLAP_NORM);
    return START_SECONDS + pow(both, 1 / OVERLAP_NORM) + waves * products * STORE_CYCLES / hertz;
}

const job_engine wgmma_job_engine = {refuse,
                                     reads,
                                     .rounds_f32 = true,
                                     .propose = propose,
                                     .seconds = seconds,
                                     .run = run,
                                     .transposes_f32 = true};
