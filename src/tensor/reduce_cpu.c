/* Reductions on the CPU. A task takes a strip of outputs through a stretch of their terms, with its
 * vectors either along the terms of one output or across the strip. Where there are several
 * stretches, a second pass merges their results. Sums are f32 within a block and f64 beyond. */
#include "core/parallel.h"
#include "tensor/convert.h"
#include "tensor/reduce.h"
#include "tensor/rows.h"

#include <math.h>

enum { KNOB_STRIP, KNOB_SPLITS };
enum { MAX_STRIP = 1024, BLOCK_ALONG = 1024, BLOCK_ACROSS = 32, TASK_ELEMENTS = 16384 };

typedef struct partial {
    double value;
    int64_t position;
} partial;

typedef struct strip {
    const reduce_problem *problem;
    const convert_kernels *converter;
    const tensor_kernels *kernels;
    int64_t count;
    view x, y; /* at the strip's first output; columns step over the outputs */
} strip;

typedef void (*stretch_fn)(const strip *s, range terms, partial *results);

static ops_binary_fn step_of(ops_reduce_fn fn) {
    return is_sum(fn) ? OPS_BINARY_ADD : seeks_least(fn) ? OPS_BINARY_MIN : OPS_BINARY_MAX;
}

/* `later` comes after all that `into` has seen. */
static inline void merge(ops_reduce_fn fn, partial *into, partial later) {
    if (is_sum(fn))
        into->value += later.value;
    else if (beats(fn, (float)later.value, (float)into->value))
        *into = later;
}

static int64_t first_match(const float *x, float value) {
    int64_t at = 0;
    while (x[at] != value && !isnan(x[at]))
        at++;
    return at;
}

static void reduce_along(const strip *s, range terms, partial *results) {
    const reduce_problem *p = s->problem;
    float staged[BLOCK_ALONG];
    cursor at = cursor_at(&p->reduced, terms.first);
    for (int64_t done = 0, count; done < terms.count; done += count) {
        count = min64(min64(run_length(&at, &p->reduced), BLOCK_ALONG), terms.count - done);
        for (int64_t i = 0; i < s->count; i++) {
            view run = view_from(s->x, at.offset[REDUCE_X] + i * s->x.col);
            run.col = p->reduced.loops[0].stride[REDUCE_X];
            if (run.col != 1)
                run = float_view(dense_floats(s->converter, run, 1, count, staged), 0);
            float value = s->kernels->fold(step_of(p->fn), run.dtype, run.data, count);
            partial found = {value, terms.first + done};
            if (finds_position(p->fn) && beats(p->fn, value, (float)results[i].value))
                found.position +=
                    first_match(dense_floats(s->converter, run, 1, count, staged), value);
            merge(p->fn, &results[i], found);
        }
        advance(&at, &p->reduced, count);
    }
}

static void reduce_across(const strip *s, range terms, partial *results) {
    const reduce_problem *p = s->problem;
    float staged[MAX_STRIP], block[MAX_STRIP];
    int64_t block_terms = finds_position(p->fn) ? 1 : BLOCK_ACROSS;
    cursor at = cursor_at(&p->reduced, terms.first);
    for (int64_t done = 0; done < terms.count; done += block_terms) {
        for (int64_t t = done; t < min64(done + block_terms, terms.count); t++) {
            view x = view_from(s->x, at.offset[REDUCE_X]);
            if (t == done || x.col != 1) {
                float *copy = t == done ? block : staged;
                s->converter->convert(float_view(copy, 0), x, 1, s->count);
                x = float_view(copy, 0);
            }
            if (t > done)
                s->kernels->merge(step_of(p->fn), x.dtype, block, x.data, s->count);
            advance(&at, &p->reduced, 1);
        }
        for (int64_t i = 0; i < s->count; i++)
            merge(p->fn, &results[i], (partial){block[i], terms.first + done});
    }
}

static void store(const strip *s, partial *results) {
    const reduce_problem *p = s->problem;
    const int64_t step = sizeof(partial) / sizeof(double);
    if (finds_position(p->fn)) {
        s->converter->convert(s->y, (view){&results->position, OPS_S64, 0, step}, 1, s->count);
        return;
    }
    float values[MAX_STRIP];
    double divisor = p->fn == OPS_REDUCE_MEAN ? (double)p->terms : 1;
    for (int64_t i = 0; i < s->count; i++)
        values[i] = (float)(results[i].value / divisor);
    s->converter->convert(s->y, float_view(values, 0), 1, s->count);
}

static strip strip_of(const launch *l, int64_t index) {
    const reduce_problem *p = l->problem;
    const loop *inner = &p->kept.loops[0];
    int64_t width = l->config->knob[KNOB_STRIP], per_run = ceil_div(inner->size, width);
    cursor at = cursor_at(&p->kept, index / per_run * inner->size + index % per_run * width);
    view views[REDUCE_OPERANDS];
    for (int t = 0; t < REDUCE_OPERANDS; t++)
        views[t] = view_from((view){l->data[t], p->dtype[t], 0, inner->stride[t]}, at.offset[t]);
    return (strip){p,
                   SIMD_PICK(convert_kernels, l->machine),
                   SIMD_PICK(tensor_kernels, l->machine),
                   min64(width, run_length(&at, &p->kept)),
                   views[REDUCE_X],
                   views[REDUCE_Y]};
}

static partial *shared_results(const launch *l, int64_t task) {
    return (partial *)l->shared + task * l->config->knob[KNOB_STRIP];
}

typedef struct job {
    const launch *launch;
    stretch_fn reduce;
} job;

static void run_stretch(const void *state, int64_t task, void *slot) {
    const job *j = state;
    const reduce_problem *p = j->launch->problem;
    int64_t splits = j->launch->config->knob[KNOB_SPLITS];
    strip s = strip_of(j->launch, task / splits);
    range terms = split_evenly(p->terms, 1, splits, task % splits);
    partial *results = slot;
    partial start = {is_sum(p->fn) ? 0 : seeks_least(p->fn) ? INFINITY : -INFINITY, terms.first};
    for (int64_t i = 0; i < s.count; i++)
        results[i] = start;
    j->reduce(&s, terms, results);
    if (splits == 1)
        store(&s, results);
    else
        for (int64_t i = 0; i < s.count; i++)
            shared_results(j->launch, task)[i] = results[i];
}

static void merge_stretches(const void *state, int64_t index, void *slot) {
    (void)slot;
    const launch *l = state;
    int64_t splits = l->config->knob[KNOB_SPLITS];
    strip s = strip_of(l, index);
    partial *results = shared_results(l, index * splits);
    for (int64_t split = 1; split < splits; split++)
        for (int64_t i = 0; i < s.count; i++)
            merge(s.problem->fn, &results[i], shared_results(l, index * splits + split)[i]);
    store(&s, results);
}

static ops_status run(const launch *l, stretch_fn reduce) {
    int64_t splits = l->config->knob[KNOB_SPLITS];
    parallel_run(l, l->config->tasks, run_stretch, &(job){l, reduce});
    if (splits > 1)
        parallel_run(l, l->config->tasks / splits, merge_stretches, l);
    return OPS_OK;
}

/* Offers a strip that takes so many cycles, whole and in stretches. */
static void offer_splits(const request *r, offers *to, int64_t width, double cycles) {
    const double start = 200, merge_cycles = 1000;
    const reduce_problem *p = r->problem;
    int64_t strips = ceil_div(p->kept.loops[0].size, width) * nest_size(&p->kept, 1);
    int64_t most = min64(min64(p->terms * width / TASK_ELEMENTS, p->terms),
                         r->reproducible ? 1 : 4 * r->machine->threads / strips);
    for (int64_t splits = 1; splits <= max64(most, 1); splits *= 2) {
        int64_t bytes = width * (int64_t)sizeof(partial);
        config c = {.knob = {[KNOB_STRIP] = width, [KNOB_SPLITS] = splits},
                    .slot_bytes = bytes,
                    .shared_bytes = splits > 1 ? strips * splits * bytes : 0};
        schedule(&c, r->machine, strips * splits, start + cycles / (double)splits);
        c.seconds += splits > 1 ? merge_cycles / CPU_HERTZ : 0;
        offer(to, &c);
    }
}

/* The cycles to read `elements` in runs of the given loop. */
static double read_cycles(double elements, int64_t run, const loop *along) {
    const double per_run = 25, contiguous = 0.25, strided = 2;
    return elements * (per_run / (double)max64(run, 1) +
                       (along->stride[REDUCE_X] == 1 ? contiguous : strided));
}

static void propose_along(const request *r, offers *to) {
    const reduce_problem *p = r->problem;
    const loop *terms = &p->reduced.loops[0];
    int64_t width =
        clamp64(TASK_ELEMENTS / max64(p->terms, 1), 1, min64(p->kept.loops[0].size, MAX_STRIP));
    offer_splits(r, to, width, read_cycles((double)(width * p->terms), terms->size, terms));
}

static void propose_across(const request *r, offers *to) {
    const reduce_problem *p = r->problem;
    const loop *outputs = &p->kept.loops[0];
    int64_t width = ceil_div(outputs->size, ceil_div(outputs->size, MAX_STRIP));
    double elements = (double)width * (double)p->terms;
    offer_splits(r, to, width,
                 read_cycles(elements, width, outputs) + (finds_position(p->fn) ? elements : 0));
}

static ops_status run_along(const launch *l) {
    return run(l, reduce_along);
}

static ops_status run_across(const launch *l) {
    return run(l, reduce_across);
}

static const solver along = {"reduce.along", NULL, propose_along, run_along};
static const solver across = {"reduce.across", NULL, propose_across, run_across};
static const solver *const solvers[] = {&along, &across, NULL};
const solver_list reduce_cpu_solvers = {check_reduce_types, solvers};
