#include "core/choose.h"

#include "core/packed.h"
#include "core/parallel.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

struct offers {
    const request *request;
    const call *call;
    plan_purpose purpose;
    plan *plan;
    plan_visitor visit;
    void *state;
    int accepted;
    const char *objection; /* to the current solver's best rejected offer */
    const config *preparation;
};

method method_of(const plan *p) {
    return (method){p->solver, p->config, p->repacked_bytes, p->workspace_bytes};
}

void adopt_method(plan *p, const method *m) {
    p->solver = m->solver;
    p->config = m->config;
    p->repacked_bytes = m->repacked_bytes;
    p->workspace_bytes = m->workspace_bytes;
}

static void take_offer(offers *to, const config *proposed) {
    const call *c = to->call;
    plan *p = to->plan;
    const weight_layout *layout = proposed->format.layout;
    bool prepacked = c->packed && c->packed->format.layout;
    if (prepacked && proposed->format.variant != ANY_FORMAT &&
        !same_format(proposed->format, c->packed->format)) {
        if (!to->objection)
            to->objection = "the weights are packed in a format that it does not read";
        return;
    }

    p->config = *proposed;
    p->repacked_bytes = 0;
    if (layout && !prepacked && to->purpose == PLAN_TO_RUN) {
        size_t bytes = layout->bytes(to->request->machine, &p->problem,
                                     operand_of(c, c->op->weights), proposed->format.variant);
        p->repacked_bytes = (size_t)round_up((int64_t)bytes, DEVICE_ALIGNMENT);
        p->config.seconds +=
            (double)bytes * layout->seconds_per_byte / (double)max64(proposed->workers, 1);
    }
    size_t bytes = p->repacked_bytes + (size_t)round_up(proposed->shared_bytes, DEVICE_ALIGNMENT) +
                   (size_t)slot_workspace_bytes(proposed);
    p->workspace_bytes = bytes ? bytes + DEVICE_ALIGNMENT : 0;
    if (p->workspace_bytes > to->request->workspace_limit) {
        to->objection = "it needs more workspace than the limit";
        return;
    }
    to->accepted++;
    to->visit(to->state, p, NULL);
}

void offer(offers *to, const config *proposed) {
    const config *before = to->preparation;
    if (!before) {
        take_offer(to, proposed);
    } else if (!proposed->format.layout) {
        config whole = *proposed;
        whole.format = before->format;
        whole.seconds += before->seconds, whole.shared_bytes += before->shared_bytes;
        if (before->numerics.input_bits)
            whole.numerics = before->numerics;
        take_offer(to, &whole);
    }
}

void offer_prepared(offers *to, const config *preparation, const solver *inner,
                    const request *rest) {
    to->preparation = preparation;
    inner->propose(rest, to);
    to->preparation = NULL;
}

static ops_status check_packed_weights(const ops_context *context, const call *c) {
    const machine *here = &context->machine, *there = &c->packed->machine;
    if (here->device != there->device || here->device_index != there->device_index ||
        strcmp(here->isa_name, there->isa_name) != 0)
        return INVALID("packed was made for %s on device %d, but the context has %s on device %d",
                       there->isa_name, there->device_index, here->isa_name, here->device_index);
    if (c->op->weight_arrangement && c->op->weight_arrangement(&c->args) != c->packed->arrangement)
        return INVALID("packed was made for a call with other groups or another direction");
    return OPS_OK;
}

void measure_operands(const call *c, plan *p) {
    p->present = p->occupied = p->written = 0;
    for (int i = 0; i < c->op->operand_count; i++) {
        const ops_tensor *tensor = operand_of(c, i);
        bool callers = tensor && !(c->packed && is_packable(c->op, i));
        p->extent[i].before = 0;
        p->extent[i].bytes = callers ? ops_tensor_bytes(tensor, &p->extent[i].before) : 0;
        unsigned bit = p->extent[i].bytes ? 1U << i : 0;
        p->present |= tensor ? 1U << i : 0;
        p->occupied |= bit;
        p->written |= c->op->operands[i].role != OPS_ROLE_INPUT ? bit : 0;
    }
    p->nothing_to_do = !p->written;
}

static request request_of(const ops_context *context, const call *c, plan_purpose purpose,
                          const plan *p) {
    request r = {.machine = &context->machine,
                 .problem = &p->problem,
                 .math = c->args.head.math,
                 .reproducible = c->args.head.reproducible,
                 .constant_weights = c->packed || purpose == PLAN_TO_PACK,
                 .workspace_limit = context->options.workspace_limit};
    for (int i = 0; i < c->op->operand_count; i++) {
        const ops_tensor *tensor = operand_of(c, i);
        r.alignment[place_of(c->op, i)] = alignment_class(r.machine, tensor ? tensor->data : NULL);
    }
    return r;
}

ops_status survey_plans(ops_context *context, const call *c, plan_purpose purpose, plan *p,
                        plan_visitor visit, void *state) {
    TRY(analyze_call(c, &p->problem));
    if (c->packed)
        TRY(check_packed_weights(context, c));
    const solver_list *list = context->device->solvers(c->op);
    if (!list)
        return UNSUPPORTED("the %s device lacks this operator", context->device->name);
    if (c->op->pick_solvers)
        TRY(c->op->pick_solvers(&p->problem, context->machine.device, &list));
    if (list->check_types)
        TRY(list->check_types(&c->args));
    measure_operands(c, p);
    if (p->nothing_to_do)
        return OPS_OK;

    if (c->op->solved_as)
        list = context->device->solvers(c->op->solved_as);
    request r = request_of(context, c, purpose, p);
    bool served = false;
    for (const solver *const *s = list->solvers; *s; s++) {
        p->solver = *s;
        const char *refusal = (*s)->refuse ? (*s)->refuse(&r) : NULL;
        if (!refusal && served && r.reproducible)
            refusal = "reproducible math takes the first solver that can run the call";
        if (!refusal) {
            offers to = {&r, c, purpose, p, visit, state, 0, NULL};
            (*s)->propose(&r, &to);
            served |= to.accepted > 0;
            if (!to.accepted)
                refusal = to.objection ? to.objection : "it has no configuration for these sizes";
        }
        if (refusal) {
            p->config = (config){0};
            p->workspace_bytes = 0;
            visit(state, p, refusal);
        }
    }
    return OPS_OK;
}

ops_choice describe_plan(const plan *p) {
    ops_choice choice = ops_choice_defaults();
    choice.workers = (int32_t)max64(p->config.workers, 1);
    choice.tasks = p->config.tasks;
    choice.workspace_bytes = p->workspace_bytes;
    choice.estimated_seconds = p->config.seconds;
    choice.numerics = p->config.numerics;
    snprintf(choice.solver, sizeof choice.solver, "%s", p->solver ? p->solver->name : "none");

    int knobs = MAX_KNOBS;
    while (knobs > 1 && p->config.knob[knobs - 1] == 0)
        knobs--;
    char *text = choice.configuration;
    size_t size = sizeof choice.configuration;
    size_t used = (size_t)snprintf(text, size, "%s", choice.solver);
    for (int i = 0; i < knobs && used < size; i++)
        used += (size_t)snprintf(text + used, size - used, "%c%" PRId64, i ? ',' : ':',
                                 p->config.knob[i]);
    return choice;
}

typedef struct search {
    const char *forced; /* a solver or a configuration, or "" */
    const char *refusal;
    method best;
} search;

static void consider(void *state, const plan *p, const char *refusal) {
    search *s = state;
    if (*s->forced) {
        size_t length = strcspn(s->forced, ":");
        if (strncmp(s->forced, p->solver->name, length) != 0 || p->solver->name[length])
            return;
        if (!refusal && s->forced[length] && strcmp(s->forced, describe_plan(p).configuration) != 0)
            refusal = "it does not propose that configuration";
    }
    if (refusal)
        s->refusal = refusal;
    else if (!s->best.solver || p->config.seconds < s->best.config.seconds)
        s->best = method_of(p);
}

static ops_status explain_no_choice(const call *c, const search *s) {
    if (*s->forced && !s->refusal)
        return UNSUPPORTED("it has no solver named %s on this device", s->forced);
    if (*s->forced)
        return UNSUPPORTED("%s refuses: %s", s->forced, s->refusal);
    if (c->packed && c->packed->format.layout)
        return UNSUPPORTED("the weights are packed as %s, which cannot serve these arguments or "
                           "this workspace limit; pack them again for this call",
                           c->packed->format.layout->name);
    return UNSUPPORTED("no solver can run it; the last refuses because %s", s->refusal);
}

ops_status make_plan(ops_context *context, const call *c, plan_purpose purpose, const char *forced,
                     plan *p) {
    search s = {.forced = forced};
    TRY(survey_plans(context, c, purpose, p, consider, &s));
    if (!s.best.solver && !p->nothing_to_do)
        return explain_no_choice(c, &s);
    adopt_method(p, &s.best);
    p->awaits_tuning = false;
    return OPS_OK;
}
