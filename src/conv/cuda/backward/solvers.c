/* The steps around an engine. The workspace holds the copies, and then the partial sums. */
#include "conv/cuda/backward/job.h"
#include "gemm/cuda/engine.h"

#include <math.h>

/* Bits of JOB_KNOB_COPIES. */
enum { COPIES_PLAIN = 1 << PLAIN, COPIES_WINDOWED = 1 << WINDOWED, UNFOLDS = 1 << FACTORS };

enum {
    TF32_BITS = 11,
    LEAST_SPLIT_STEPS = 2,
    RAGGED_SPLITS = 4, /* fewer than so many may leave much of a wave idle */
    MOST_UNFOLDED_CHANNELS = 128,
    SPLIT_ALIGNMENT = ACCESS_BYTES / sizeof(float)
};

/* A kernel that starts early adds less to a call than a whole launch. */
#define NEXT_KERNEL_SECONDS 1.5e-6
#define SPLIT_SECONDS_PER_BYTE 0.3e-12 /* to read partial sums from L2 */

struct job_offers {
    const request *request;
    const job_engine *engine;
    weights_job job; /* as it is after the copies */
    config base;     /* what the copies and the bias cost */
    offers *offers;
    config best; /* of a reproducible call, which gets only that one */
};

bool has_aligned_pixels(const weights_job *job, int which) {
    const image_strides *s = &job->factor[which].strides;
    int64_t others = s->image | s->axis[DEPTH] | s->axis[HEIGHT] | s->axis[WIDTH];
    return job->aligned[which] && s->channel == 1 && others % access_elements(job) == 0;
}

int64_t pixel_stride(const weights_job *job, int which, bool across_images) {
    const gradient_factor *f = &job->factor[which];
    int64_t stride = 0, pixels = 1;
    for (int axis = WIDTH; axis >= (across_images ? -1 : DEPTH); axis--) {
        int64_t size = axis < 0 ? job->batch : f->axis[axis].in;
        int64_t own = axis < 0 ? f->strides.image : f->strides.axis[axis];
        stride = pixels == 1 ? own : stride;
        if (size > 1 && (own % pixels != 0 || own / pixels != stride))
            return 0;
        pixels *= size;
    }
    return pixels > 1 ? stride : 0;
}

double job_memory_seconds(const machine *m, const weights_job *job) {
    double elements = 0;
    for (const gradient_factor *f = job->factor; f < job->factor + FACTORS - job->of_bias; f++) {
        double pixels = (double)job->pixels;
        for (int axis = 0; axis < AXES; axis++)
            pixels *= (double)min64(f->axis[axis].stride, f->axis[axis].taps);
        elements += pixels * (double)(job->groups * f->channels);
    }
    return cuda_memory_seconds(m, elements * dtypes[job->dtype].bytes);
}

static weights_job job_of_weights(const weights_problem *p) {
    weights_job job = {p->batch,
                       p->groups,
                       p->pixels,
                       p->taps,
                       {p->plain, p->windowed},
                       .dtype = p->dtype[WEIGHTS_DY],
                       .to = {NULL, p->dtype[WEIGHTS_DW], p->accumulate, p->dw},
                       .splits = 1};
    for (conv_axis *a = job.factor[WINDOWED].axis; a < job.factor[WINDOWED].axis + AXES; a++)
        a->stride = a->out > 1 ? a->stride : 1;
    return job;
}

static weights_job job_of_bias(const weights_problem *p) {
    weights_job job = {p->batch,
                       1,
                       p->dy_pixels,
                       1,
                       {p->dy, p->dy},
                       .of_bias = true,
                       .dtype = p->dtype[WEIGHTS_DY],
                       .to = {NULL, p->dtype[WEIGHTS_DBIAS], p->accumulate},
                       .splits = 1};
    job.to.strides.filter = p->dbias_stride;
    job.factor[WINDOWED].channels = 1;
    return job;
}

static weights_job as_requested(const request *r, weights_job job) {
    for (int i = 0; i < FACTORS; i++)
        job.aligned[i] = r->alignment[job.factor[i].operand] >= ACCESS_BYTES;
    return job;
}

static weights_job requested_job(const request *r) {
    return as_requested(r, job_of_weights(r->problem));
}

static weights_job as_launched(const launch *l, weights_job job) {
    for (int i = 0; i < FACTORS; i++) {
        job.data[i] = l->data[job.factor[i].operand];
        job.aligned[i] = (uintptr_t)job.data[i] % ACCESS_BYTES == 0;
    }
    job.to.data = l->data[job.of_bias ? WEIGHTS_DBIAS : WEIGHTS_DW];
    return job;
}

/* Describes the channels-last copy of a factor, makes the job read that, and returns its bytes. */
static int64_t plan_copy(weights_job *job, int which, aligning_copy *c) {
    gradient_factor *f = &job->factor[which];
    const image_strides *s = &f->strides;
    *c = (aligning_copy){
        .element_bytes = dtypes[job->dtype].bytes,
        .rank = AXES + 2,
        .shape = {job->batch, f->axis[DEPTH].in, f->axis[HEIGHT].in, f->axis[WIDTH].in,
                  job->groups * f->channels},
        .from = {s->image, s->axis[DEPTH], s->axis[HEIGHT], s->axis[WIDTH], s->channel}};
    int64_t bytes = lay_out_copy(c);
    f->strides = (image_strides){c->to[0], 1, {c->to[1], c->to[2], c->to[3]}};
    job->aligned[which] = true;
    return round_up(bytes, DEVICE_ALIGNMENT);
}

/* The same for a copy of the plain factor as [channel][pixel], if one pass can make that. */
static int64_t plan_transposition(weights_job *job, aligning_copy *c) {
    gradient_factor *f = &job->factor[PLAIN];
    int64_t step = pixel_stride(job, PLAIN, false), pixels = job->pixels / job->batch;
    int64_t images = job->batch;
    if (pixel_stride(job, PLAIN, true))
        step = pixel_stride(job, PLAIN, true), pixels *= images, images = 1;
    *c = (aligning_copy){dtypes[job->dtype].bytes,
                         3,
                         {job->groups * f->channels, images, pixels},
                         {f->strides.channel, f->strides.image, step},
                         .on_lines = images == 1};
    int64_t bytes = lay_out_copy(c), width = f->axis[WIDTH].in;
    f->strides = (image_strides){images > 1 ? c->to[1] : job->pixels / job->batch,
                                 c->to[0],
                                 {f->axis[HEIGHT].in * width, width, 1}};
    job->aligned[PLAIN] = step != 0;
    return round_up(bytes, DEVICE_ALIGNMENT);
}

static int64_t plan_copy_for(const job_engine *engine, weights_job *job, int which,
                             aligning_copy *c) {
    return engine->transposes_f32 && job->dtype == OPS_F32 && which == PLAIN
               ? plan_transposition(job, c)
               : plan_copy(job, which, c);
}

/* The same for unfold_rows(). The sums keep their dense order. */
static int64_t plan_unfolding(weights_job *job) {
    gradient_factor *f = &job->factor[WINDOWED];
    conv_axis *width = &f->axis[WIDTH];
    f->channels *= width->taps, job->taps /= width->taps;
    *width = job->factor[PLAIN].axis[WIDTH];
    return plan_copy(job, WINDOWED, &(aligning_copy){0});
}

static bool can_unfold(const weights_job *job) {
    const gradient_factor *f = &job->factor[WINDOWED];
    double rows = (double)job->batch * (double)f->axis[DEPTH].in * (double)f->axis[HEIGHT].in;
    return job->groups == 1 && f->channels * f->axis[WIDTH].taps <= MOST_UNFOLDED_CHANNELS &&
           f->axis[WIDTH].taps > 1 && rows * (double)f->axis[WIDTH].out <= INT32_MAX;
}

/* The job that writes the partial sums of `whole`. */
static weights_job split_job(const weights_job *whole, int64_t splits, void *partial_sums) {
    weights_job job = *whole;
    job.splits = splits;
    job.to = (destination){partial_sums, OPS_F32, false,
                           partial_strides(&whole->factor[PLAIN], &whole->factor[WINDOWED]),
                           round_up(job_sums(whole), SPLIT_ALIGNMENT)};
    return job;
}

static int64_t partial_bytes(const weights_job *job, int64_t splits) {
    return splits * round_up(job_sums(job), SPLIT_ALIGNMENT) * (int64_t)sizeof(float);
}

/* The most splits up to `wanted` of which all but the last are equal, and that one is not empty. */
static int64_t even_splits(const job_tiling *t, int64_t wanted) {
    wanted = min64(wanted, t->steps / LEAST_SPLIT_STEPS);
    return wanted > 1 ? ceil_div(t->steps, ceil_div(t->steps, wanted)) : 1;
}

/* The bias gets the splits that fill the GPU, if the workspace may hold them. */
static int64_t bias_splits(const machine *m, const weights_job *bias, int64_t room) {
    job_tiling t = narrow_tiling(m, bias);
    return even_splits(&t, min64(t.resident / t.blocks, room / partial_bytes(bias, 1)));
}

static config bias_cost(const request *r) {
    const weights_problem *p = r->problem;
    if (!p->dtype[WEIGHTS_DBIAS] || p->dy.channels == 0)
        return (config){0};
    weights_job bias = as_requested(r, job_of_bias(p));
    int64_t limit = r->workspace_limit < MAX_EXTENT ? (int64_t)r->workspace_limit : MAX_EXTENT;
    int64_t splits = bias_splits(r->machine, &bias, limit - 2 * DEVICE_ALIGNMENT);
    return (config){.seconds = NEXT_KERNEL_SECONDS + job_memory_seconds(r->machine, &bias),
                    .shared_bytes = splits > 1 ? partial_bytes(&bias, splits) : 0};
}

static void offer_split(job_offers *to, const job_tiling *t, int64_t splits) {
    const request *r = to->request;
    config c = to->base, bias = bias_cost(r);
    memcpy(c.knob, t->knob, sizeof t->knob);
    c.knob[JOB_KNOB_SPLITS] = splits;
    c.tasks = t->blocks * splits;
    weights_job job = to->job;
    if (splits > 1 || c.knob[JOB_KNOB_COPIES] & UNFOLDS) {
        job = split_job(&to->job, splits, NULL);
        c.shared_bytes += partial_bytes(&job, splits);
        c.seconds +=
            NEXT_KERNEL_SECONDS + (double)partial_bytes(&job, splits) * SPLIT_SECONDS_PER_BYTE;
    }
    c.seconds += bias.seconds + to->engine->seconds(r->machine, &job, t);
    c.shared_bytes = max64(c.shared_bytes, bias.shared_bytes);
    bool fits =
        !c.shared_bytes || (size_t)c.shared_bytes + 2 * DEVICE_ALIGNMENT <= r->workspace_limit;
    if (!r->reproducible && isfinite(c.seconds))
        offer(to->offers, &c);
    else if (fits && c.seconds < to->best.seconds)
        to->best = c;
}

void offer_job_tiling(job_offers *to, const job_tiling *t) {
    /* No split; those that fill half of the GPU and all of it; and two waves, if one is ragged. */
    int64_t filling = t->resident / t->blocks;
    int64_t two_waves = filling < RAGGED_SPLITS ? 2 * t->resident / t->blocks : 0;
    const int64_t wanted[] = {1, filling / 2, filling, two_waves};
    for (int64_t i = 0, previous = 0; i < COUNT_OF(wanted); i++) {
        int64_t splits = even_splits(t, wanted[i]);
        if (splits > previous)
            offer_split(to, t, previous = splits);
    }
}

static void propose_with(job_offers *to, int copies) {
    const job_engine *engine = to->engine;
    weights_job *job = &to->job;
    *job = requested_job(to->request);
    to->base = (config){.knob[JOB_KNOB_COPIES] = copies};
    for (int i = 0; i < FACTORS; i++) {
        bool unfolds = i == WINDOWED && copies & UNFOLDS, copied = copies >> i & 1;
        bool fast = !engine->reads || job->pixels == 0 || engine->reads(job, i);
        if (copied ? fast : !fast && !unfolds && !engine->gathers)
            return;
        if (!copied && !unfolds)
            continue;
        int64_t bytes =
            unfolds ? plan_unfolding(job) : plan_copy_for(engine, job, i, &(aligning_copy){0});
        if (!engine->reads(job, i))
            return;
        to->base.shared_bytes += bytes;
        to->base.seconds += NEXT_KERNEL_SECONDS + (double)bytes * COPY_SECONDS_PER_BYTE;
    }
    if (engine->rounds_f32 && job->dtype == OPS_F32)
        to->base.numerics.input_bits = TF32_BITS;
    engine->propose(to->request->machine, job, to);
}

static void propose_engine(const job_engine *engine, const request *r, offers *out) {
    weights_job job = requested_job(r);
    if (job_sums(&job) == 0) {
        config only_bias = bias_cost(r);
        offer(out, &only_bias);
        return;
    }
    job_offers to = {r, engine, .offers = out, .best.seconds = INFINITY};
    bool unfolds = engine->reads && job.pixels > 0 && can_unfold(&job);
    for (int copies = 0; copies <= (unfolds ? UNFOLDS | COPIES_PLAIN : UNFOLDS - 1); copies++)
        propose_with(&to, copies);
    if (isfinite(to.best.seconds))
        offer(out, &to.best);
}

static ops_status make_copies(const job_engine *engine, const launch *l, weights_job *job,
                              char **workspace) {
    int64_t copies = l->config->knob[JOB_KNOB_COPIES];
    for (int i = 0; i < FACTORS; i++) {
        char *copy = *workspace;
        if (i == WINDOWED && copies & UNFOLDS) {
            TRY(unfold_rows(l, job, copy));
            *workspace += plan_unfolding(job);
        } else if (copies >> i & 1) {
            aligning_copy c;
            *workspace += plan_copy_for(engine, job, i, &c);
            TRY(run_aligning_copy(l, &c, job->data[i], copy));
        } else {
            continue;
        }
        job->data[i] = copy;
    }
    return OPS_OK;
}

static ops_status run_job(const job_engine *engine, const launch *l, weights_job whole,
                          const int64_t *knob) {
    weights_job job = whole;
    char *workspace = l->shared;
    if (knob[JOB_KNOB_COPIES])
        TRY(make_copies(engine, l, &job, &workspace));
    if (knob[JOB_KNOB_SPLITS] == 1 && !(knob[JOB_KNOB_COPIES] & UNFOLDS))
        return engine->run(l, &job, knob);
    job = split_job(&job, knob[JOB_KNOB_SPLITS], workspace);
    TRY(engine->run(l, &job, knob));
    return add_splits(l, &whole, &job);
}

static ops_status run_engine(const job_engine *engine, const launch *l) {
    const weights_problem *p = l->problem;
    if (p->dw_elements)
        TRY(run_job(engine, l, as_launched(l, job_of_weights(p)), l->config->knob));
    if (!p->dtype[WEIGHTS_DBIAS] || p->dy.channels == 0)
        return OPS_OK;
    weights_job bias = as_launched(l, job_of_bias(p));
    int64_t knob[MAX_KNOBS] = {[JOB_KNOB_SPLITS] =
                                   bias_splits(l->machine, &bias, l->config->shared_bytes)};
    return run_job(&narrow_job_engine, l, bias, knob);
}

static const char *refuse_engine(const job_engine *engine, const request *r) {
    weights_job job = requested_job(r);
    if (job_sums(&job) == 0)
        return engine == &narrow_job_engine ? NULL : "there is no weight gradient to compute";
    return engine->refuse(r, &job);
}

#define ENGINE_SOLVER(kind)                                                                        \
    static const char *refuse_##kind(const request *r) {                                           \
        return refuse_engine(&kind##_job_engine, r);                                               \
    }                                                                                              \
    static void propose_##kind(const request *r, offers *to) {                                     \
        propose_engine(&kind##_job_engine, r, to);                                                 \
    }                                                                                              \
    static ops_status run_##kind(const launch *l) {                                                \
        return run_engine(&kind##_job_engine, l);                                                  \
    }                                                                                              \
    static const solver kind##_solver = {"conv.weights_" #kind, refuse_##kind, propose_##kind,     \
                                         run_##kind}

ENGINE_SOLVER(patches);
ENGINE_SOLVER(wgmma);
ENGINE_SOLVER(depthwise);
ENGINE_SOLVER(narrow);
ENGINE_SOLVER(mma);
ENGINE_SOLVER(fma);

static const solver *const solvers[] = {
    &patches_solver, &wgmma_solver, &narrow_solver, &depthwise_solver, &mma_solver,
    &fma_solver,     NULL};
const solver_list conv_weights_cuda_solvers = {check_gradient_types, solvers};
