/* Choosing a solver and a configuration by the solvers' cost models. */
#ifndef OPS_CORE_CHOOSE_H
#define OPS_CORE_CHOOSE_H

#include "core/plan.h"

typedef enum plan_purpose {
    PLAN_TO_RUN,
    PLAN_TO_PACK /* as if the weights were already in whichever format suits */
} plan_purpose;

/* The part in which the plans of one call differ. */
typedef struct method {
    const solver *solver;
    config config;
    size_t repacked_bytes, workspace_bytes;
} method;

method method_of(const plan *p);
void adopt_method(plan *p, const method *m);

static inline bool same_format(weight_format a, weight_format b) {
    return a.layout == b.layout && a.variant == b.variant;
}

/* Checks a call and plans it. `forced` is a solver, a configuration, or "". */
ops_status make_plan(ops_context *context, const call *c, plan_purpose purpose, const char *forced,
                     plan *p);

/* Checks a call, then shows `visit` each plan that could run it, with a null `refusal`, and each
 * solver that cannot, with the reason. `p` is the plan shown; it is overwritten for each. */
typedef void (*plan_visitor)(void *state, const plan *p, const char *refusal);
ops_status survey_plans(ops_context *context, const call *c, plan_purpose purpose, plan *p,
                        plan_visitor visit, void *state);

/* Sets a plan's extents, and whether it has nothing to do. */
void measure_operands(const call *c, plan *p);

ops_choice describe_plan(const plan *p);

/* The class of a data pointer, as in request.alignment. */
static inline uint8_t alignment_class(const machine *m, const void *data) {
    uintptr_t address = m->device == OPS_DEVICE_CUDA ? (uintptr_t)data | 16 : 16;
    return (uint8_t)(address & -address);
}

#endif
