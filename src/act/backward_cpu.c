/* An activation's gradients on the CPU. dslopes is a pass of its own, before dx may replace dy. */
#include "act/chain.h"
#include "core/streaming.h"
#include "core/view.h"

enum { KNOB_STREAM };

enum {
    TASK_UNIT = 64,     /* tasks meet at whole cache lines, and at whole steps of the kernel */
    STREAMED_RUN = 512, /* the shortest that is worth a fence */
    RUN_CYCLES = 40
};

static void run_task(const void *state, int64_t task, void *slot) {
    (void)slot;
    const launch *l = state;
    const act_backward_problem *p = l->problem;
    range part = split_evenly(nest_size(&p->elements, 0), TASK_UNIT, l->config->tasks, task);
    bool stream =
        l->config->knob[KNOB_STREAM] && !p->accumulate && l->data[DACT_DX] != l->data[DACT_DY];
    cursor at = cursor_at(&p->elements, part.first);
    chain_run r = {p};
    for (int64_t left = part.count; left > 0; left -= r.count) {
        r.count = min64(left, run_length(&at, &p->elements));
        r.stream = stream && r.count >= STREAMED_RUN;
        for (int t = 0; t < DACT_DSLOPES; t++)
            r.data[t] =
                view_from((view){t == DACT_X ? act_source(l) : l->data[t], p->dtype}, at.offset[t])
                    .data;
        SIMD_PICK(chain_kernels, l->machine)->chain(&r);
        advance(&at, &p->elements, r.count);
    }
}

static ops_status run(const launch *l) {
    const act_backward_problem *p = l->problem;
    if (p->dslopes_dtype) {
        broadcast_sum sum = sum_of_slopes(p);
        run_cpu_sum(l, &sum, (term_source){SIMD_PICK(chain_kernels, l->machine)->slope_terms, l},
                    (sum_target){l->data[DACT_DSLOPES], p->dslopes_dtype, p->accumulate},
                    l->shared);
    }
    if (p->has_dx)
        parallel_run(l, l->config->tasks, run_task, l);
    return OPS_OK;
}

static void propose(const request *r, offers *to) {
    const act_backward_problem *p = r->problem;
    const loop *inner = &p->elements.loops[0];
    int64_t elements = nest_size(&p->elements, 0);
    double vector_cycles = is_clamp(&p->act) || p->from_y ? 3 : p->act.strict ? 40 : 10;
    double cycles = vector_cycles / r->machine->lanes + RUN_CYCLES / (double)max64(inner->size, 1) +
                    (inner->stride[DACT_X] != 1) + (inner->stride[DACT_DY] != 1);
    config c = {0};
    if (p->dslopes_dtype) {
        broadcast_sum sum = sum_of_slopes(p);
        c.shared_bytes = cpu_sum_workspace_bytes(&sum);
    }
    spread(&c, r->machine, max64(ceil_div(elements, TASK_UNIT), 1), cycles * TASK_UNIT);
    offer_both_stores(to, c, KNOB_STREAM, elements * dtypes[p->dtype].bytes / 2);
}

static const solver runs = {"act_backward.runs", NULL, propose, run};

const solver_list act_backward_cpu_solvers = {check_act_backward_types,
                                              (const solver *const[]){&runs, NULL}};
