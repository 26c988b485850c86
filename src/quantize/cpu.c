/* Quantizing and dequantizing on the CPU.
 *
 *     quantize.runs    dynamic scales for rows or groups: measures some, and converts them in cache
 *     quantize.lines   everything; dynamic scales take a pass of their own first
 */
#include "core/streaming.h"
#include "quantize/kernels.h"
#include "quantize/parameters.h"

enum {
    LINE_CYCLES = 120,      /* to start a chunk */
    PARAMETER_CYCLES = 150, /* to find and store a dynamic scale and zero point */
};

/* The offset of a tensor's element at a cursor, or of the parameter that it uses. */
static int64_t offset_at(const quantize_problem *p, const cursor *at, int tensor) {
    int64_t along = at->offset[QUANTIZE_ALONG];
    return at->offset[tensor] + (along ? along / p->group_size * p->group_stride[tensor] : 0);
}

static int64_t step_of(const quantize_problem *p, int tensor) {
    return p->elements.loops[0].stride[tensor] +
           (lines_have_groups(p) ? p->group_stride[tensor] : 0);
}

static line line_at(const launch *l, const cursor *at, int tensor) {
    const quantize_problem *p = l->problem;
    return (line){quantize_data(l, tensor), p->dtype[tensor], offset_at(p, at, tensor),
                  step_of(p, tensor)};
}

/* The elements of the cursor's line that are left in its group; 1 where lines have no groups. */
static int64_t left_in_group(const quantize_problem *p, const cursor *at) {
    return lines_have_groups(p) ? p->group_size - at->index[0] % p->group_size : 1;
}

/* Converts elements from the cursor on, and moves it past them. */
static void convert(const launch *l, cursor *at, int64_t count) {
    const quantize_problem *p = l->problem;
    const quantize_kernels *kernels = SIMD_PICK(quantize_kernels, l->machine);
    chunk c = {.group_size = lines_have_groups(p) ? p->group_size : 1, .saturates = p->saturates};
    for (; count > 0; count -= c.count) {
        for (int i = 0; i < COUNT_OF(c.tensor); i++)
            c.tensor[i] = line_at(l, at, i);
        c.count = min64(min64(count, CHUNK), run_length(at, &p->elements));
        c.first_group = left_in_group(p, at);
        (p->dequantizes ? kernels->dequantize : kernels->quantize)(&c);
        advance(at, &p->elements, c.count);
    }
}

static void store_parameters(const launch *l, reach r, int64_t scale_at, int64_t zero_at) {
    const ops_dtype *dtype = ((const quantize_problem *)l->problem)->dtype;
    levels all = levels_of(dtype[QUANTIZE_Y]);
    float scale =
        (float)round_to_dtype(dtype[QUANTIZE_SCALE], scale_for(r, all, dtype[QUANTIZE_ZERO]));
    scale = scale == 0 ? 1 : scale;
    ops_element_set(dtype[QUANTIZE_SCALE], quantize_data(l, QUANTIZE_SCALE), scale_at, scale);
    if (dtype[QUANTIZE_ZERO])
        ops_element_set(dtype[QUANTIZE_ZERO], quantize_data(l, QUANTIZE_ZERO), zero_at,
                        zero_point_for(r, all, scale));
}

static void schedule_elements(const request *r, config *c, int64_t items, double extra_cycles) {
    const quantize_problem *p = r->problem;
    int64_t elements = nest_size(&p->elements, 0);
    double cycles = (double)elements * (p->dynamic ? 9.0 : 6.0) / r->machine->lanes +
                    (double)nest_size(&p->elements, 1) * LINE_CYCLES + extra_cycles;
    if (p->dynamic)
        cycles += (double)nest_size(&p->parameters, 0) * PARAMETER_CYCLES;
    spread(c, r->machine, items, cycles / (double)items);
}

static void propose_runs(const request *r, offers *to) {
    config c = {0};
    schedule_elements(r, &c, nest_size(&((const quantize_problem *)r->problem)->parameters, 0), 0);
    offer(to, &c);
}

static void quantize_runs(const void *state, int64_t task, void *slot) {
    (void)slot;
    const launch *l = state;
    const quantize_problem *p = l->problem;
    const nest *n = &p->elements;
    int64_t run = run_of_a_scale(p), per_line = ceil_div(n->loops[0].size, run);
    range own = items_of_task(l, per_line * nest_size(n, 1), task);
    cursor at = cursor_at(n, own.first / per_line * n->loops[0].size + own.first % per_line * run);
    cursor behind = at;
    for (int64_t i = 1, measured = 0; i <= own.count; i++) {
        int64_t count = min64(run, run_length(&at, n));
        reach r =
            SIMD_PICK(quantize_kernels, l->machine)->measure(line_at(l, &at, QUANTIZE_X), count);
        store_parameters(l, r, offset_at(p, &at, QUANTIZE_SCALE), offset_at(p, &at, QUANTIZE_ZERO));
        advance(&at, n, count);
        measured += count;
        if (measured >= CHUNK || i == own.count) {
            convert(l, &behind, measured);
            measured = 0;
        }
    }
}

static ops_status run_runs(const launch *l) {
    parallel_run(l, l->config->tasks, quantize_runs, l);
    return OPS_OK;
}

static void propose_lines(const request *r, offers *to) {
    const quantize_problem *p = r->problem;
    config c = {0};
    if (p->dynamic)
        c.shared_bytes = nest_size(&p->parameters, 0) * (int64_t)sizeof(reach);
    schedule_elements(r, &c, max64(nest_size(&p->elements, 0), 1),
                      p->dynamic ? 0.1 * quantize_bytes(p) + LINE_CYCLES : 0);
    offer(to, &c);
}

static range elements_of(const launch *l, int64_t task) {
    const nest *n = &((const quantize_problem *)l->problem)->elements;
    return split_evenly(nest_size(n, 0), CACHE_LINE * 2, l->config->tasks, task);
}

/* A maximum is the same in any order. */
static void raise_to(uint32_t *shared,
                     uint32_t value) { /* NOLINT(readability-non-const-parameter) */
    uint32_t seen = __atomic_load_n(shared, __ATOMIC_RELAXED);
    while (seen < value && !__atomic_compare_exchange_n(shared, &seen, value, true,
                                                        __ATOMIC_RELAXED, __ATOMIC_RELAXED)) {
    }
}

/* Measures at most `count` elements of a line, and tells how many. */
static int64_t measure_some(const launch *l, const cursor *at, int64_t count) {
    const quantize_problem *p = l->problem;
    const quantize_kernels *kernels = SIMD_PICK(quantize_kernels, l->machine);
    reach *to = (reach *)l->shared + offset_at(p, at, QUANTIZE_NUMBER);
    int64_t step = p->elements.loops[0].stride[QUANTIZE_NUMBER];
    if (step == 0) {
        count = lines_have_groups(p) ? min64(count, left_in_group(p, at)) : count;
        reach r = kernels->measure(line_at(l, at, QUANTIZE_X), count);
        raise_to(&to->below, r.below);
        raise_to(&to->above, r.above);
        return count;
    }
    float buffer[CHUNK];
    count = min64(count, CHUNK);
    const float *x = kernels->read(line_at(l, at, QUANTIZE_X), count, buffer);
    for (int64_t i = 0; i < count; i++) {
        uint32_t bits;
        memcpy(&bits, &x[i], sizeof bits);
        raise_to(signbit(x[i]) ? &to[i * step].below : &to[i * step].above, bits & INT32_MAX);
    }
    return count;
}

static void measure_task(const void *state, int64_t task, void *slot) {
    (void)slot;
    const launch *l = state;
    const nest *n = &((const quantize_problem *)l->problem)->elements;
    range own = elements_of(l, task);
    cursor at = cursor_at(n, own.first);
    for (int64_t count; own.count > 0; own.count -= count) {
        count = measure_some(l, &at, min64(own.count, run_length(&at, n)));
        advance(&at, n, count);
    }
}

static void parameters_task(const void *state, int64_t task, void *slot) {
    (void)slot;
    const launch *l = state;
    const nest *n = &((const quantize_problem *)l->problem)->parameters;
    range own = items_of_task(l, nest_size(n, 0), task);
    for (cursor at = cursor_at(n, own.first); own.count-- > 0; advance(&at, n, 1))
        store_parameters(l, ((const reach *)l->shared)[at.offset[QUANTIZE_NUMBER]],
                         at.offset[QUANTIZE_SCALE], at.offset[QUANTIZE_ZERO]);
}

static void convert_task(const void *state, int64_t task, void *slot) {
    (void)slot;
    const launch *l = state;
    range own = elements_of(l, task);
    cursor at = cursor_at(&((const quantize_problem *)l->problem)->elements, own.first);
    convert(l, &at, own.count);
}

static ops_status run_lines(const launch *l) {
    if (l->config->shared_bytes) {
        memset(l->shared, 0, (size_t)l->config->shared_bytes);
        parallel_run(l, l->config->tasks, measure_task, l);
        parallel_run(l, l->config->tasks, parameters_task, l);
    }
    parallel_run(l, l->config->tasks, convert_task, l);
    return OPS_OK;
}

static const solver runs = {"quantize.runs", refuse_unless_runs, propose_runs, run_runs};
static const solver lines = {"quantize.lines", NULL, propose_lines, run_lines};
static const solver float_lines = {"dequantize.lines", NULL, propose_lines, run_lines};

const solver_list quantize_cpu_solvers = {check_quantize_types,
                                          (const solver *const[]){&runs, &lines, NULL}};
const solver_list dequantize_cpu_solvers = {check_quantize_types,
                                            (const solver *const[]){&float_lines, NULL}};
