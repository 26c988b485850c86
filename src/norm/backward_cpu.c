/* The norms' gradients on the CPU: what the solvers share, the one for rows, and the one for any
 * call, which is a series of broadcast sums. */
#include "norm/backward_cpu.h"

#include "core/streaming.h"
#include "gemm/copy.h"

#include <string.h>

dnorm_sheet sheet_at(const launch *l, const int64_t place[VIEW_AXES], int down, int along) {
    const dnorm_problem *p = l->problem;
    dnorm_sheet s = {p, .step = p->view[along].stride, .row_step = p->view[down].stride,
                     .contiguous = is_contiguous_along(p, along),
                     .stream = l->config->knob[DNORM_KNOB_STREAM] && !p->accumulate};
    for (int t = 0; t < DNORM_TENSORS; t++) {
        int64_t offset = 0;
        for (int axis = 0; axis < VIEW_AXES; axis++)
            offset +=
                axis == CHANNELS && is_statistic(t) ? 0 : place[axis] * p->view[axis].stride[t];
        s.data[t] = view_from((view){dnorm_data(l, t), p->dtype[t]}, offset).data;
    }
    return s;
}

/* Two inputs push dx out of the caches. */
void offer_dnorm_stores(const request *r, offers *to, config c) {
    const dnorm_problem *p = r->problem;
    offer_both_stores(to, c, DNORM_KNOB_STREAM,
                      p->groups * p->members * dtypes[p->dtype[DNORM_X]].bytes / 2);
}

void store_parameter_gradients(const launch *l, int axis, range columns, column_sums first,
                               int64_t parts, int64_t pitch) {
    const int64_t *step = ((const dnorm_problem *)l->problem)->view[axis].stride;
    for (int t = DNORM_DSCALE; t <= DNORM_DSHIFT; t++) {
        target_run run = {dnorm_target(l, t), columns.first * step[t], step[t], columns.count};
        float_rows from = {t == DNORM_DSCALE ? first.weighted : first.plain, parts, pitch};
        SIMD_PICK(sum_kernels, l->machine)->store_columns(run, from);
    }
}

enum {
    VECTOR_CYCLES = 5,
    ROW_CYCLES = 50,
    GATHER_CYCLES = 8,
    TERM_CYCLES = 5,
    PART_ELEMENTS = 8192,  /* the fewest of a task */
    MERGED_COLUMNS = 1024, /* of a task that adds up the parts */
    FEW_PARTS = 16,        /* up to so many, a part needs only... */
    FEW_ROWS = 8,          /* ...so many rows to be worth its sums; beyond, it needs... */
    PART_ROWS = 128,       /* ...so many that they are a few percent of the traffic */
    MOST_PARTS = 256
};

/* The workspace has the scale as f32, then dshift and dscale for each part of the rows. The parts
 * depend on the shape alone, so the bits do too. */
static int64_t count_parts(const dnorm_problem *p) {
    int64_t parts =
        max64(min64(p->groups / FEW_ROWS, FEW_PARTS), min64(p->groups / PART_ROWS, MOST_PARTS));
    return max64(min64(parts, p->groups * p->members / PART_ELEMENTS), 1);
}

static int64_t pitch_of(const dnorm_problem *p) {
    return round_up(p->members, MAX_LANES);
}

/* Null if the call has no such gradient. */
static float *start_sums(const launch *l, int tensor, int64_t array) {
    const int64_t pitch = pitch_of(l->problem);
    return dnorm_data(l, tensor)
               ? memset((float *)l->shared + array * pitch, 0, (size_t)pitch * sizeof(float))
               : NULL;
}

static void chain_part(const void *state, int64_t task, void *slot) {
    (void)slot;
    const launch *l = state;
    const dnorm_problem *p = l->problem;
    range rows = items_of_task(l, p->groups, task);
    dnorm_sheet s = sheet_at(l, (int64_t[VIEW_AXES]){rows.first}, IMAGES, PIXELS);
    s.length = p->members, s.rows = rows.count;
    const column_sums sums = {start_sums(l, DNORM_DSHIFT, 1 + 2 * task),
                              start_sums(l, DNORM_DSCALE, 2 + 2 * task)};
    SIMD_PICK(dnorm_row_kernels, l->machine)->chain_rows(&s, l->shared, sums);
}

static void merge_parts(const void *state, int64_t task, void *slot) {
    (void)slot;
    const launch *l = state;
    const dnorm_problem *p = l->problem;
    range columns = {task * MERGED_COLUMNS,
                     min64(p->members - task * MERGED_COLUMNS, MERGED_COLUMNS)};
    float *plain = (float *)l->shared + pitch_of(p) + columns.first;
    store_parameter_gradients(l, PIXELS, columns, (column_sums){plain, plain + pitch_of(p)},
                              l->config->tasks, 2 * pitch_of(p));
}

static ops_status run_rows(const launch *l) {
    const dnorm_problem *p = l->problem;
    float *scale = l->shared;
    view given = {dnorm_data(l, DNORM_SCALE), p->dtype[DNORM_SCALE], 0,
                  p->view[PIXELS].stride[DNORM_SCALE]};
    if (given.data)
        SIMD_PICK(copy_kernels, l->machine)->copy(float_view(scale, 0), given, 1, p->members);
    for (int64_t i = given.data ? p->members : 0, end = pitch_of(p); i < end; i++)
        scale[i] = 1;
    SIMD_PICK(dnorm_row_kernels, l->machine)->arrange(p, scale);
    parallel_run(l, l->config->tasks, chain_part, l);
    if (has_parameter_gradients(p))
        parallel_run(l, ceil_div(p->members, MERGED_COLUMNS), merge_parts, l);
    return OPS_OK;
}

static const char *refuse_rows(const request *r) {
    const dnorm_problem *p = r->problem;
    return is_row_norm(p->kind) && p->has_view ? NULL
                                               : "it is for a layernorm or RMSnorm whose rows are "
                                                 "evenly spaced and share their scale";
}

static void propose_rows(const request *r, offers *to) {
    const dnorm_problem *p = r->problem;
    double element =
        is_contiguous_along(p, PIXELS) ? (double)VECTOR_CYCLES / r->machine->lanes : GATHER_CYCLES;
    double row = element * (double)p->members + ROW_CYCLES;
    int64_t parts = has_parameter_gradients(p) ? count_parts(p) : 0;
    config c = {.shared_bytes = (1 + 2 * parts) * pitch_of(p) * (int64_t)sizeof(float)};
    if (parts)
        schedule(&c, r->machine, parts, row * (double)p->groups / (double)parts);
    else
        spread(&c, r->machine, p->groups, row);
    offer_dnorm_stores(r, to, c);
}

static ops_status run_any(const launch *l) {
    const dnorm_problem *p = l->problem;
    dnorm_terms state = {l};
    for (state.term = 0; state.term < TERMS; state.term++) {
        if (!has_term(p, state.term))
            continue;
        broadcast_sum sum = sum_of_term(p, state.term);
        sum_target to = target_of_term(l, state.term);
        run_cpu_sum(l, &sum, (term_source){SIMD_PICK(dnorm_row_kernels, l->machine)->terms, &state},
                    to, (char *)l->shared + table_bytes(p));
        if (state.term < TABLE_TERMS)
            state.table[state.term] = to.data;
    }
    return OPS_OK;
}

static void propose_any(const request *r, offers *to) {
    const dnorm_problem *p = r->problem;
    config c = {0};
    int passes = 0;
    for (dnorm_term term = 0; term < TERMS; term++) {
        if (!has_term(p, term))
            continue;
        broadcast_sum sum = sum_of_term(p, term);
        c.shared_bytes = max64(c.shared_bytes, cpu_sum_workspace_bytes(&sum));
        passes += term > TERM_INV_STD;
    }
    c.shared_bytes += table_bytes(p);
    spread(&c, r->machine, p->groups * p->members + TERM_RUN, TERM_CYCLES);
    c.seconds *= passes;
    offer(to, &c);
}

static const solver rows = {"norm_backward.rows", refuse_rows, propose_rows, run_rows};
static const solver any = {"norm_backward.any", NULL, propose_any, run_any};

const solver_list norm_backward_cpu_solvers = {
    check_norm_types, (const solver *const[]){&rows, &dnorm_channels, &any, NULL}};
