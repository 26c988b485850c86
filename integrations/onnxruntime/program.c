#include "program.h"

#include "fusion/fusion.h"
#include "import.h"

#include <stdlib.h>

enum { KEPT_PLANS = 16 };

typedef struct program {
    OrtNodeComputeInfo info;
    session *session;
    graph g;
    pthread_mutex_t planning, lock;
    plan *idle; /* the last used first */
} program;

static void free_plans(plan *first) {
    while (first) {
        plan *next = first->next;
        pool_drain(&first->memory);
        free(first);
        first = next;
    }
}

static plan *take_plan(program *owner, const ops_tensor *inputs) {
    pthread_mutex_lock(&owner->lock);
    plan **link = &owner->idle;
    while (*link && !plan_suits(*link, &owner->g, inputs))
        link = &(*link)->next;
    plan *found = *link;
    if (found)
        *link = found->next;
    pthread_mutex_unlock(&owner->lock);
    return found;
}

static void return_plan(program *owner, plan *used) {
    pthread_mutex_lock(&owner->lock);
    used->next = owner->idle;
    owner->idle = used;
    plan **link = &owner->idle;
    for (int kept = 0; *link && kept < KEPT_PLANS; kept++)
        link = &(*link)->next;
    plan *surplus = *link;
    *link = NULL;
    pthread_mutex_unlock(&owner->lock);
    free_plans(surplus);
}

typedef struct run {
    program *program;
    OrtKernelContext *kernel;
    ops_tensor *inputs;
    runner *runner;
    plan *plan, *draft;
} run;

static void read_inputs(run *r) {
    const graph *g = &r->program->g;
    r->inputs = allocate(sizeof *r->inputs * (size_t)g->input_count);
    for (int i = 0; i < g->input_count; i++) {
        const OrtValue *given;
        ORT(KernelContext_GetInput, r->kernel, (size_t)i, &given);
        r->inputs[i] = import_tensor(given);
        REQUIRE(r->inputs[i].dtype, "'%s' must have at most %d axes", g->inputs[i]->name,
                OPS_MAX_RANK);
    }
}

static void draft_plan(void *state) {
    run *r = state;
    r->draft = memset(allocate(sizeof *r->draft), 0, sizeof *r->draft);
    make_plan(r->draft, &r->program->g, r->inputs, r->runner->context,
              &r->program->session->chosen);
    r->plan = r->draft, r->draft = NULL;
}

static void bind_boundary(const run *r) {
    const graph *g = &r->program->g;
    for (int i = 0; i < g->input_count; i++)
        if (!g->inputs[i]->is_early)
            r->plan->inputs[i].home->base = r->inputs[i].data;
    for (int i = 0; i < g->output_count; i++) {
        const tensor *t = &r->plan->outputs[i];
        OrtValue *result;
        ORT(KernelContext_GetOutput, r->kernel, (size_t)i, t->shape, (size_t)t->rank, &result);
        ORT(GetTensorMutableData, result, (void **)&t->home->base);
    }
}

static void run_program(void *state) {
    run *r = state;
    read_inputs(r);
    take_runner(r->program->session, r->kernel, &r->runner);
    r->plan = take_plan(r->program, r->inputs);
    if (!r->plan) {
        pthread_mutex_lock(&r->program->planning);
        OrtStatus *status = attempt(draft_plan, r);
        pthread_mutex_unlock(&r->program->planning);
        check_ort(status);
    }
    bind_boundary(r);
    run_plan(r->plan, arena_of(r->runner, r->plan->arena_bytes), r->runner->context);
}

static OrtStatus *compute(OrtNodeComputeInfo *info, void *state, OrtKernelContext *kernel) {
    (void)state;
    run r = {(program *)info, kernel};
    OrtStatus *status = attempt(run_program, &r);
    if (r.plan)
        return_plan(r.program, r.plan);
    if (r.runner)
        return_runner(r.program->session, r.runner);
    free_plans(r.draft);
    free(r.inputs);
    return status;
}

/* Runs at the same time would share a state, so there is none. */
static OrtStatus *create_state(OrtNodeComputeInfo *info, OrtNodeComputeContext *context,
                               void **state) {
    (void)info, (void)context;
    *state = NULL;
    return NULL;
}

static void release_state(OrtNodeComputeInfo *info, void *state) {
    (void)info, (void)state;
}

typedef struct compilation {
    session *session;
    const OrtGraph *group;
    const OrtNode *fused;
    program *result;
} compilation;

static void compile(void *state) {
    compilation *c = state;
    c->result = allocate(sizeof *c->result);
    *c->result = (program){{API_VERSION, create_state, compute, release_state},
                           c->session,
                           .planning = PTHREAD_MUTEX_INITIALIZER,
                           .lock = PTHREAD_MUTEX_INITIALIZER};
    graph *g = &c->result->g;
    import_nodes(g, c->group);
    for (int i = 0; i < g->node_count; i++)
        REQUIRE(g->nodes[i].op, "%s has changed since it was claimed", g->nodes[i].label);
    import_boundary(g, c->fused);
    mark_early_values(g);
    fuse(g);
}

OrtStatus *compile_program(session *s, const OrtGraph *group, const OrtNode *fused,
                           OrtNodeComputeInfo **result) {
    compilation c = {s, group, fused};
    OrtStatus *status = attempt(compile, &c);
    *result = status ? NULL : &c.result->info;
    if (status && c.result)
        free_program(&c.result->info);
    return status;
}

void free_program(OrtNodeComputeInfo *compiled) {
    program *owner = (program *)compiled;
    if (!owner)
        return;
    free_plans(owner->idle);
    free_graph(&owner->g);
    free(owner);
}
