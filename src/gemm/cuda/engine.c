/* The workspace holds the aligned copy of x, the sums for zero points, and the partial sums. */
#include "gemm/cuda/engine.h"

#include "gemm/cuda/empty_sum.h"
#include "gemm/cuda/zero_points.h"

#include <math.h>
#include <string.h>

enum {
    TF32_BITS = 11,
    FP8_SUM_BITS = 13, /* 14 that are truncated */
    LEAST_SPLIT_STEPS = 2,
    MOST_SPLITS = 256,
    MOST_SAMPLES = 4,                /* the phases of a stride of 2 x 2 */
    LONG_ROW_BYTES = 8 * STEP_BYTES, /* padding it to whole lines costs little workspace */
    PARTIAL_COLUMNS = CHUNK_BYTES / sizeof(float)
};

/* A kernel that starts early adds less to a call than a whole launch. */
#define EXTRA_KERNEL_SECONDS 0.982e-6
/* Partial sums are written and read in L2. */
#define PARTIAL_SECONDS_PER_BYTE 0.567e-12

struct tilings {
    const request *request;
    offers *offers;
    const gpu_product *samples; /* of the parts, from the first to the last */
    int64_t parts, sample_count;
    config base; /* what the copies cost */
};

static int64_t count_parts(const gpu_lowering *lowering, const void *problem) {
    return lowering->parts ? lowering->parts(problem) : 1;
}

/* The engine proposes its tilings for the first part, so it always runs that one. */
static bool skips_engine(const gpu_product *p, int64_t part) {
    return part > 0 && product_taps(p) == 0 && p->epilogue.form == FORM_FLOAT;
}

static void add_axis(aligning_copy *c, int64_t size, int64_t *stride, int64_t **strides) {
    strides[c->rank] = stride;
    c->shape[c->rank] = *stride ? size : 1;
    c->from[c->rank++] = *stride;
}

/* Describes the aligned copy of x, gives the product its strides, and returns its bytes. */
static int64_t plan_x_copy(gpu_product *p, aligning_copy *c) {
    gpu_matrix *x = &p->operand[PRODUCT_X];
    int64_t *strides[OPS_MAX_RANK];
    *c = (aligning_copy){.element_bytes = element_bytes(p, PRODUCT_X)};
    c->on_lines = !x->by_pixel && p->channels * c->element_bytes >= LONG_ROW_BYTES;
    if (x->by_pixel) {
        add_axis(c, p->images, &x->pixel[IMAGE_AXIS], strides);
        for (int axis = 0; axis < WINDOW_AXES; axis++)
            add_axis(c, p->window[axis].in, &x->pixel[axis], strides);
    } else {
        add_axis(c, p->m, &x->row, strides);
    }
    for (int axis = 0; axis < p->batch_axes; axis++)
        add_axis(c, p->batch_shape[axis], &x->batch[axis], strides);
    add_axis(c, p->channels, &x->col, strides);
    c->shape[c->rank - 1] = p->channels; /* even if they are one element, broadcast */

    int rank = c->rank;
    int64_t bytes = lay_out_copy(c);
    for (int axis = 0; axis < rank; axis++)
        *strides[axis] = c->to[axis];
    x->aligned = true;
    return round_up(bytes, DEVICE_ALIGNMENT);
}

/* The product whose y is the partial sums of `whole`. */
static gpu_product split_product(const gpu_product *whole, int64_t splits, void *partial_sums) {
    gpu_product p = *whole;
    const epilogue *e = &whole->epilogue;
    p.epilogue = (epilogue){
        .dtype = {e->dtype[PRODUCT_X],
                  e->dtype[PRODUCT_W], [PRODUCT_Y] = e->form == FORM_INT8 ? OPS_S32 : OPS_F32},
        .form = e->form,
        .alpha = 1,
        .act = {.low = -INFINITY, .high = INFINITY}};
    p.sums = (zero_point_sums){0};
    for (int i = PRODUCT_SCALE; i < QUANTIZED_OPERANDS; i++)
        p.operand[i] = (gpu_matrix){0};
    gpu_matrix *y = &p.operand[PRODUCT_Y];
    *y = (gpu_matrix){partial_sums, .row = round_up(p.n, PARTIAL_COLUMNS), .col = 1,
                      .aligned = true};
    p.splits = splits;
    p.split_stride = p.m * y->row;
    for (int axis = p.batch_axes - 1; axis >= 0; p.split_stride *= p.batch_shape[axis--])
        y->batch[axis] = p.split_stride;
    return p;
}

static void offer_split(tilings *to, const int64_t *knob, int64_t tiles, int64_t splits,
                        tiling_cost cost) {
    config c = to->base;
    memcpy(c.knob, knob, sizeof c.knob);
    c.knob[KNOB_SPLITS] = splits;
    c.knob[KNOB_COPIES] = to->base.knob[KNOB_COPIES];
    c.tasks = tiles * splits;
    gpu_product p = splits > 1 ? split_product(to->samples, splits, NULL) : *to->samples;
    for (int64_t i = 0; i < to->sample_count; i++)
        if (!skips_engine(&to->samples[i], i))
            c.seconds += cost(to->request->machine, i ? &to->samples[i] : &p, c.knob) *
                         (double)to->parts / (double)to->sample_count;
    if (splits > 1) {
        int64_t bytes = splits * p.split_stride * (int64_t)sizeof(float);
        c.shared_bytes += bytes;
        c.seconds += EXTRA_KERNEL_SECONDS + (double)bytes * PARTIAL_SECONDS_PER_BYTE;
    }
    offer(to->offers, &c);
}

void offer_tiling(tilings *to, const int64_t *knob, int64_t tiles, int64_t steps,
                  tiling_cost cost) {
    offer_split(to, knob, tiles, 1, cost);
    if (to->request->reproducible || to->parts > 1 || knob[KNOB_TEAMS] > 1)
        return;
    /* As many as fill the GPU once, and halves of that; each split has the same number of steps
     * but the last, which is not empty. */
    int64_t most = min64(to->request->machine->processors / tiles, steps / LEAST_SPLIT_STEPS);
    for (int64_t splits = min64(most, MOST_SPLITS), offered = 0; splits > 1 && offered < 3;
         splits /= 2, offered++) {
        splits = ceil_div(steps, ceil_div(steps, splits));
        offer_split(to, knob, tiles, splits, cost);
    }
}

static void lower_request(const gpu_lowering *lowering, const request *r, bool packed, int64_t part,
                          gpu_product *p) {
    lowering->lower(r->problem, packed, part, p);
    for (int i = 0; i < PRODUCT_OPERANDS; i++)
        p->operand[i].aligned = r->alignment[i] >= CHUNK_BYTES;
    p->operand[PRODUCT_W].aligned |= packed || r->constant_weights;
}

bool reads_any_strides(const gpu_product *p, int operand) {
    (void)p, (void)operand;
    return true;
}

const char *refuse_true_f32(const request *r, const gpu_product *p) {
    return p->epilogue.dtype[PRODUCT_X] == OPS_F32 && r->math != OPS_MATH_TF32
               ? "tensor cores take f32 only with TF32 math"
               : NULL;
}

const char *refuse_lowered(const gpu_lowering *lowering, const gpu_engine *engine,
                           const request *r) {
    const char *refusal = NULL;
    int64_t parts = count_parts(lowering, r->problem);
    for (int64_t part = 0; part < parts && engine->refuse && !refusal; part++) {
        gpu_product p;
        lower_request(lowering, r, false, part, &p);
        refusal = skips_engine(&p, part) ? NULL : engine->refuse(r, &p);
        if (!refusal && !engine->subtracts_zero_points)
            refusal = refuse_zero_points(&p);
    }
    return refusal;
}

/* Whether the engine reads a factor of every part at full speed, with these copies. */
static bool reads_all(const gpu_lowering *lowering, const gpu_engine *engine, const request *r,
                      int operand, bool copied) {
    for (int64_t part = count_parts(lowering, r->problem) - 1; part >= 0; part--) {
        gpu_product p;
        lower_request(lowering, r, copied, part, &p);
        if (copied)
            plan_x_copy(&p, &(aligning_copy){0});
        if (p.channels > 0 && !skips_engine(&p, part) && !engine->reads(&p, operand))
            return false;
    }
    return true;
}

/* The parts use the same workspace in turn. */
static void add_zero_point_sums(const gpu_lowering *lowering, const request *r, config *c) {
    int64_t most = 0;
    for (int64_t part = count_parts(lowering, r->problem) - 1; part >= 0; part--) {
        gpu_product p;
        lower_request(lowering, r, false, part, &p);
        most = max64(most, place_zero_point_sums(&p, NULL));
        c->seconds += zero_point_seconds(r->machine, &p);
    }
    c->shared_bytes += most;
}

static void propose_with(const gpu_lowering *lowering, const gpu_engine *engine, const request *r,
                         int copies, offers *to) {
    gpu_product samples[MOST_SAMPLES];
    const gpu_product *p = samples;
    int64_t parts = count_parts(lowering, r->problem), count = clamp64(parts, 1, MOST_SAMPLES);
    tilings t = {r, to, samples, parts, count, {.knob[KNOB_COPIES] = copies}};
    for (int64_t i = 0; i < count; i++) {
        int64_t part = i * (parts - 1) / max64(count - 1, 1);
        lower_request(lowering, r, copies & COPIES_W, part, &samples[i]);
        if (copies & COPIES_X)
            t.base.shared_bytes = plan_x_copy(&samples[i], &(aligning_copy){0});
    }
    if (copies & COPIES_X)
        t.base.seconds = EXTRA_KERNEL_SECONDS + (double)t.base.shared_bytes * COPY_SECONDS_PER_BYTE;
    if (copies & COPIES_W) {
        t.base.format.layout = lowering->layout;
        t.base.seconds += r->constant_weights ? 0 : EXTRA_KERNEL_SECONDS;
    }
    if (p->epilogue.form == FORM_INT8 && !engine->subtracts_zero_points)
        add_zero_point_sums(lowering, r, &t.base);
    if (engine->tensor_cores && p->epilogue.dtype[PRODUCT_X] == OPS_F32)
        t.base.numerics.input_bits = TF32_BITS;
    if (engine->tensor_cores && p->epilogue.form == FORM_FP8)
        t.base.numerics.accumulator_bits = FP8_SUM_BITS;
    engine->propose(r->machine, p, &t);
}

static bool gains_by_lines(const gpu_lowering *lowering, const request *r) {
    gpu_product plain, packed;
    lower_request(lowering, r, false, 0, &plain);
    lower_request(lowering, r, true, 0, &packed);
    return has_aligned_rows(&plain, PRODUCT_W) && !has_rows_on_lines(&plain, PRODUCT_W) &&
           has_rows_on_lines(&packed, PRODUCT_W);
}

void propose_lowered(const gpu_lowering *lowering, const gpu_engine *engine, const request *r,
                     offers *to) {
    bool plain[2], copied[2];
    for (int i = PRODUCT_X; i <= PRODUCT_W; i++) {
        bool fast = reads_all(lowering, engine, r, i, false);
        plain[i] = fast || engine->gathers;
        copied[i] = !fast && reads_all(lowering, engine, r, i, true);
    }
    /* Whatever call the weights were packed for, the engines of last resort can read them. */
    copied[PRODUCT_W] |= r->constant_weights && engine->gathers;
    if (engine->tensor_cores && !copied[PRODUCT_W] && gains_by_lines(lowering, r))
        copied[PRODUCT_W] = reads_all(lowering, engine, r, PRODUCT_W, true);

    for (int copies = 0; copies <= (COPIES_X | COPIES_W); copies++)
        if ((copies & COPIES_X ? copied : plain)[PRODUCT_X] &&
            (copies & COPIES_W ? copied : plain)[PRODUCT_W])
            propose_with(lowering, engine, r, copies, to);
}

void bind_product(gpu_product *p, const launch *l) {
    for (int i = 0; i < QUANTIZED_OPERANDS; i++) {
        p->operand[i].data = i < PRODUCT_OPERANDS || p->epilogue.dtype[i] ? l->data[i] : NULL;
        p->operand[i].aligned = (uintptr_t)l->data[i] % CHUNK_BYTES == 0;
    }
}

static ops_status run_part(const gpu_lowering *lowering, const gpu_engine *engine, const launch *l,
                           int64_t part) {
    const int64_t *knob = l->config->knob;
    char *workspace = l->shared;
    gpu_product p;
    lowering->lower(l->problem, knob[KNOB_COPIES] & COPIES_W, part, &p);
    bind_product(&p, l);
    if (engine->takes_turns && p.epilogue.form == FORM_FLOAT &&
        count_parts(lowering, l->problem) > 1)
        p.turn = part == 0 ? TURN_FIRST : TURN_LATER;
    if (skips_engine(&p, part))
        return finish_empty_sum(l, &p);
    if (knob[KNOB_COPIES] & COPIES_X) {
        aligning_copy copy;
        p.operand[PRODUCT_X].data = workspace;
        workspace += plan_x_copy(&p, &copy);
        if (part == 0)
            TRY(run_aligning_copy(l, &copy, l->data[PRODUCT_X], l->shared));
    }
    if (p.epilogue.form == FORM_INT8 && !engine->subtracts_zero_points) {
        workspace += place_zero_point_sums(&p, workspace);
        TRY(sum_for_zero_points(l, &p));
    }
    if (knob[KNOB_SPLITS] == 1)
        return engine->run(l, &p);
    gpu_product parts = split_product(&p, knob[KNOB_SPLITS], workspace);
    TRY(engine->run(l, &parts));
    return is_quantized(&p) ? finish_split_quantized_sums(l, &p, &parts)
                            : finish_split_sums(l, &p, &parts);
}

ops_status run_lowered(const gpu_lowering *lowering, const gpu_engine *engine, const launch *l) {
    int64_t parts = count_parts(lowering, l->problem);
    for (int64_t part = 0; part < parts; part++)
        TRY(run_part(lowering, engine, l, part));
    return OPS_OK;
}
