/* Any norm, group by group, so that a group is still in cache when it is normalized. If there are
 * too few groups for the threads, each is cut into parts, and measured in a pass of its own. */
#include "core/streaming.h"
#include "norm/cpu.h"

enum { KNOB_STREAM, KNOB_PARTS };

enum { VECTOR_CYCLES = 3, RUN_CYCLES = 60, CALL_CYCLES = 150, GATHER_CYCLES = 4, PART_UNIT = 64 };

static void run_whole_groups(const void *state, int64_t task, void *slot) {
    (void)slot;
    const norm_run *r = state;
    range groups = items_of_task(r->launch, nest_size(&r->problem->groups, 0), task);
    SIMD_PICK(group_kernels, r->launch->machine)->whole_groups(r, groups);
}

static range members_of(const norm_run *r, int64_t task) {
    int64_t parts = r->launch->config->knob[KNOB_PARTS];
    return split_evenly(nest_size(&r->problem->members, 0), PART_UNIT, parts, task % parts);
}

static void measure_part(const void *state, int64_t task, void *slot) {
    (void)slot;
    const norm_run *r = state;
    const launch *l = r->launch;
    cursor group = cursor_at(&r->problem->groups, task / l->config->knob[KNOB_PARTS]);
    ((moments *)l->shared)[task] =
        SIMD_PICK(group_kernels, l->machine)->measure_part(r, &group, members_of(r, task));
}

static void normalize_part(const void *state, int64_t task, void *slot) {
    (void)slot;
    const norm_run *r = state;
    const launch *l = r->launch;
    int64_t parts = l->config->knob[KNOB_PARTS], first = task - task % parts;
    cursor group = cursor_at(&r->problem->groups, task / parts);
    moments all = {0};
    for (int64_t i = first; i < first + parts && !r->problem->given_statistics; i++)
        all = merge_moments(all, ((const moments *)l->shared)[i]);
    if (task == first)
        save_statistics(r, &group, all);
    SIMD_PICK(group_kernels, l->machine)->normalize_part(r, &group, members_of(r, task), all);
}

static ops_status run(const launch *l) {
    norm_run r = norm_run_of(l, l->config->knob[KNOB_STREAM]);
    bool in_parts = l->config->knob[KNOB_PARTS];
    if (in_parts && !r.problem->given_statistics)
        parallel_run(l, l->config->tasks, measure_part, &r);
    parallel_run(l, l->config->tasks, in_parts ? normalize_part : run_whole_groups, &r);
    return OPS_OK;
}

static void propose(const request *r, offers *to) {
    const norm_problem *p = r->problem;
    const loop *inner = &p->members.loops[0];
    int64_t groups = nest_size(&p->groups, 0), members = nest_size(&p->members, 0);
    double run_cycles = RUN_CYCLES + (is_clamp(&p->act) ? 0 : CALL_CYCLES);
    double member_cycles =
        (double)VECTOR_CYCLES / r->machine->lanes + run_cycles / (double)max64(inner->size, 1) +
        GATHER_CYCLES * ((inner->stride[NORM_X] != 1) + (inner->stride[NORM_Y] != 1));
    double cycles = member_cycles * (double)members;
    config c = {0};
    spread(&c, r->machine, groups, cycles);
    offer_norm_stores(r, to, c);

    int64_t parts = min64(ceil_div(2 * r->machine->threads, groups), members / PART_UNIT);
    if (parts < 2 || (r->reproducible && !p->given_statistics))
        return;
    const double second_pass = p->given_statistics ? 1 : 1.3;
    c = (config){.knob[KNOB_PARTS] = parts,
                 .shared_bytes =
                     p->given_statistics ? 0 : groups * parts * (int64_t)sizeof(moments)};
    schedule(&c, r->machine, groups * parts, second_pass * cycles / (double)parts);
    offer_norm_stores(r, to, c);
}

const solver norm_groups = {"norm.groups", NULL, propose, run};
