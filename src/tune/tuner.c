#include "tune/tuner.h"

#include "case/value.h"
#include "core/cpu.h"
#include "core/log.h"
#include "core/packed.h"
#include "tune/cache.h"
#include "tune/contest.h"
#include "tune/key.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Reads an environment variable as a case line's value is read. */
static ops_status read_setting(const char *name, key_type type, const char *fallback, void *value) {
    const char *text = getenv(name);
    return parse_value(&(case_key){.name = name, .type = type}, text && *text ? text : fallback,
                       value);
}

ops_status start_tuning(ops_context *context) {
    ops_context_options *options = &context->options;
    if ((unsigned)options->tune > OPS_TUNE_OFF)
        return INVALID("tune (%d) is not an ops_tune_mode", (int)options->tune);
    if (options->tune == OPS_TUNE_DEFAULT) {
        int32_t on;
        TRY(read_setting("OPS_TUNE", KEY_FLAG, "0", &on));
        options->tune = on ? OPS_TUNE_ON : OPS_TUNE_OFF;
    }
    if (options->tune_seconds == 0)
        TRY(read_setting("OPS_TUNE_SECONDS", KEY_FLOAT, "1", &options->tune_seconds));
    if (!(options->tune_seconds > 0))
        return INVALID("tune_seconds or OPS_TUNE_SECONDS (%g) must be positive",
                       (double)options->tune_seconds);
    TRY(use_tuning_cache(options->tuning_cache, &context->tuning));
    if (*context->tuning->trouble)
        log_note(context, "%s: %s", context->tuning->path, context->tuning->trouble);
    return OPS_OK;
}

ops_tuning_cache *ops_context_tuning_cache(const ops_context *context) {
    return context->tuning;
}

/* A stored choice counts only if its solver still offers it for this call. */
static bool recall_plan(ops_context *context, const call *c, plan_purpose purpose,
                        plan_purpose stored_as, plan *p) {
    char key[CHOICE_LINE_SIZE], configuration[OPS_SOLVER_NAME_SIZE];
    plan stored;
    if (write_tuning_key(context, c, stored_as, key) != OPS_OK ||
        !recall_choice(context->tuning, key, configuration) ||
        make_plan(context, c, purpose, configuration, &stored) != OPS_OK)
        return false;
    if (stored_as != purpose && !same_format(stored.config.format, c->packed->format))
        return false;
    *p = stored;
    return true;
}

static ops_status store_choice(ops_context *context, const call *c, plan_purpose purpose,
                               const ops_tuning *found) {
    char line[CHOICE_LINE_SIZE];
    TRY(write_tuning_key(context, c, purpose, line));
    size_t used = strlen(line);
    snprintf(line + used, sizeof line - used, CHOICE_ARROW "%s (%s us; untuned %s us)",
             found->configuration, microseconds_text(found->seconds).text,
             microseconds_text(found->model_seconds).text);
    TRY(remember_choice(context->tuning, line));
    if (save_choice(context->tuning, line) != OPS_OK)
        log_note(context, "not saved: %s", error_message());
    return OPS_OK;
}

/* Turns `p` from the model's plan into the winner's, and stores that. */
static ops_status measure(ops_context *context, const call *c, plan_purpose purpose, contest *field,
                          plan *p, ops_tuning *found) {
    double budget = context->options.tune_seconds, deadline = seconds_now() + budget;
    if (p->config.seconds > budget)
        return UNSUPPORTED("one call would pass the time budget for tuning (%g s)", budget);
    trial t;
    ops_status status = start_trial(&t, context, c, purpose, p);
    if (status == OPS_OK)
        status = hold_contest(field, &t, deadline);
    end_trial(&t);
    TRY(status);

    const candidate *winner = winner_of(field);
    found->candidates = field->count;
    found->model_seconds = seconds_of(field, &field->candidates[0]);
    found->seconds = seconds_of(field, winner);
    memcpy(found->model_configuration, describe_plan(p).configuration, OPS_SOLVER_NAME_SIZE);
    adopt_method(p, &winner->method);
    memcpy(found->configuration, describe_plan(p).configuration, OPS_SOLVER_NAME_SIZE);
    return store_choice(context, c, purpose, found);
}

static ops_status tune_if_there_is_a_choice(ops_context *context, const call *c,
                                            plan_purpose purpose, plan *p) {
    contest field;
    ops_tuning found;
    TRY(nominate(context, c, purpose, p, &field));
    return field.count > 1 ? measure(context, c, purpose, &field, p, &found) : OPS_OK;
}

ops_status decide_plan(ops_context *context, const call *c, plan_purpose purpose, plan *p) {
    TRY(make_plan(context, c, purpose, context->forced_solver, p));
    if (p->nothing_to_do || *context->forced_solver)
        return OPS_OK;
    /* The choice that was made for packing also serves the calls on those weights. */
    if (ops_tuning_cache_count(context->tuning) > 0 &&
        (recall_plan(context, c, purpose, purpose, p) ||
         (c->packed && recall_plan(context, c, purpose, PLAN_TO_PACK, p))))
        return OPS_OK;
    if (context->options.tune != OPS_TUNE_ON)
        return OPS_OK;
    p->awaits_tuning = is_capturing(context);
    if (!p->awaits_tuning && tune_if_there_is_a_choice(context, c, purpose, p) != OPS_OK)
        log_note(context, "%s was not tuned: %s", c->op->name, error_message());
    return OPS_OK;
}

static ops_status tune(ops_context *context, const call *c, plan_purpose purpose,
                       ops_tuning *found) {
    plan p;
    TRY(make_plan(context, c, purpose, "", &p));
    if (p.nothing_to_do)
        return OPS_OK;
    if (is_capturing(context))
        return UNSUPPORTED("nothing can be timed while the stream is captured into a graph");
    contest field;
    TRY(nominate(context, c, purpose, &p, &field));
    TRY(measure(context, c, purpose, &field, &p, found));
    context->tuning->revision++;
    return OPS_OK;
}

ops_status ops_tune(ops_context *context, const void *args, int as_packed, ops_tuning *result) {
    REQUIRE(context);
    call c;
    TRY(report(context, read_call(args, &c)));
    bool to_pack = as_packed && c.op->packed_offset && !c.packed;
    ops_tuning found = ops_tuning_defaults();
    TRY(report(context,
               blame(c.op->name, tune(context, &c, to_pack ? PLAN_TO_PACK : PLAN_TO_RUN, &found))));
    return result ? report(context, write_sized("result", result, &found, sizeof found)) : OPS_OK;
}
