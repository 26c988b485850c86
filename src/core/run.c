/* The public functions that take any call. */
#include "core/run.h"

#include "core/choose.h"
#include "core/log.h"
#include "core/plan_cache.h"

static ops_status run(ops_context *context, const call *c) {
    const plan *p;
    ops_status status = find_plan(context, c, &p);
    bool observed = context->options.log || context->device->instruments;
    if (status == OPS_OK)
        status = observed ? execute_observed(context, c, p) : execute(context, c, p);
    if (status == OPS_OK)
        return OPS_OK;
    report(context, blame(c->op->name, status));
    log_note(context, "failed: %s", context->error);
    return status;
}

ops_status ops_run(ops_context *context, const void *args) {
    REQUIRE(context);
    call c;
    ops_status status = read_call(args, &c);
    return status == OPS_OK ? run(context, &c) : report(context, status);
}

ops_status run_operator(ops_context *context, const op_def *op, const void *args) {
    REQUIRE(context);
    call c;
    ops_status status = read_call_of(op, args, &c);
    return status == OPS_OK ? run(context, &c) : report(context, status);
}

ops_status ops_query(ops_context *context, const void *args, ops_choice *choice) {
    REQUIRE(context);
    call c;
    const plan *p;
    TRY(report(context, read_call(args, &c)));
    TRY(report(context, blame(c.op->name, find_plan(context, &c, &p))));
    ops_choice full = describe_plan(p);
    return report(context, write_sized("choice", choice, &full, sizeof full));
}

typedef struct listing {
    ops_solver_visitor visit;
    void *state;
} listing;

static void list_one(void *state, const plan *p, const char *refusal) {
    const listing *l = state;
    ops_choice choice = describe_plan(p);
    l->visit(l->state, &choice, refusal);
}

ops_status ops_list_solvers(ops_context *context, const void *args, int as_packed,
                            ops_solver_visitor visit, void *state) {
    REQUIRE(context);
    if (!visit)
        return report(context, INVALID("list_solvers: visit is null"));
    call c;
    plan p;
    TRY(report(context, read_call(args, &c)));
    listing l = {visit, state};
    plan_purpose purpose = as_packed ? PLAN_TO_PACK : PLAN_TO_RUN;
    return report(context, blame(c.op->name, survey_plans(context, &c, purpose, &p, list_one, &l)));
}
