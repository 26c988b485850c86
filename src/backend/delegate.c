#include "backend/delegate.h"

#include "core/choose.h"
#include "core/packed.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Enough for every distinct call of a large network. */
enum { REMEMBERED_CALLS = 256 };

/* The plugin's answer to one call. */
typedef struct answer {
    bool accepted;
    ops_backend_plan prepared;
    char line[]; /* the call */
} answer;

struct delegate {
    ops_context *context;
    ops_backend backend;
    ops_backend_session session;
    char name[PATH_MAX]; /* cut at its colon, which leaves the argument after it */
    solver as_solver;
    plan plan;
    answer *answers[REMEMBERED_CALLS]; /* the most recently used first */
};

/* A plugin may itself use libops, and the contexts that it makes must not open it again. */
static _Thread_local bool inside_plugin;

#define CALL_PLUGIN(self, function, ...)                                                           \
    (inside_plugin = true, leave_plugin(self, (self)->backend.function(__VA_ARGS__)))

static ops_status leave_plugin(const delegate *self, ops_status status) {
    inside_plugin = false;
    if (status != OPS_OK)
        set_error("%s: %.*s", self->backend.name, OPS_MESSAGE_SIZE, self->session.message);
    return status;
}

/* Plugins take plain weights, which the call's descriptor already points to. */
static any_args plain_args(const call *c) {
    any_args args = c->args;
    if (c->packed)
        *packed_slot(c->op, &args) = NULL;
    return args;
}

static ops_status run_on_plugin(const launch *l) {
    delegate *self = l->context->delegate;
    any_args args = plain_args(l->call);
    ops_backend_plan *prepared = &self->answers[0]->prepared;
    self->session.stream = l->stream;
    TRY(CALL_PLUGIN(self, run, &self->session, &args, prepared));
    return self->backend.fetch ? CALL_PLUGIN(self, fetch, &self->session, &args, prepared) : OPS_OK;
}

/* Leaves the session without a size if the plugin is for another device and `optional`. */
static ops_status start_session(delegate *self, const char *name, bool optional) {
    const ops_context *context = self->context;
    if (snprintf(self->name, sizeof self->name, "%s", name) >= (int)sizeof self->name)
        return INVALID("its name must be shorter than %zu bytes", sizeof self->name);
    char *argument = self->name;
    strsep(&argument, ":");
    TRY(ops_backend_load(self->name, &self->backend));
    if (self->backend.device != context->machine.device)
        return optional ? OPS_OK
                        : INVALID("%s is not for the %s device", name, context->device->name);
    self->session = (ops_backend_session){.size = sizeof self->session,
                                          .threads = context->machine.threads,
                                          .device_index = context->machine.device_index,
                                          .stream = context->options.stream,
                                          .argument = argument ? argument : ""};
    self->as_solver = (solver){.name = self->backend.name, .run = run_on_plugin};
    if (!self->backend.open)
        return OPS_OK;
    TRY(enter_device(self->context));
    ops_status status = CALL_PLUGIN(self, open, &self->session);
    leave_device(self->context);
    return status;
}

ops_status open_delegate(ops_context *context, const char *name, delegate **result) {
    *result = NULL;
    bool from_environment = !name;
    if (from_environment && !inside_plugin)
        name = secure_getenv("OPS_BACKEND");
    if (!name || !*name)
        return OPS_OK;
    void *memory;
    TRY(allocate(&context->options.allocator, sizeof(delegate), &memory));
    delegate *self = memset(memory, 0, sizeof *self);
    self->context = context;
    self->backend = ops_backend_defaults();
    ops_status status = start_session(self, name, from_environment);
    if (status == OPS_OK && self->session.size)
        *result = self;
    else
        release(&context->options.allocator, self);
    return blame(from_environment ? "OPS_BACKEND" : "backend", status);
}

static void forget(delegate *self, answer *old) {
    if (old && old->accepted && self->backend.release)
        self->backend.release(&self->session, &old->prepared);
    release(&self->context->options.allocator, old);
}

void close_delegate(delegate *self) {
    if (!self)
        return;
    for (int i = 0; i < REMEMBERED_CALLS; i++)
        forget(self, self->answers[i]);
    if (self->backend.close)
        self->backend.close(&self->session);
    release(&self->context->options.allocator, self);
}

static ops_status ask_plugin(delegate *self, const any_args *args, const char *line,
                             answer **result) {
    void *memory;
    TRY(allocate(&self->context->options.allocator, sizeof(answer) + strlen(line) + 1, &memory));
    answer *made = memory;
    *made = (answer){.prepared.size = sizeof made->prepared};
    memcpy(made->line, line, strlen(line) + 1);
    self->session.stream = self->context->options.stream;
    ops_status status = enter_device(self->context);
    if (status == OPS_OK) {
        status = CALL_PLUGIN(self, prepare, &self->session, args, &made->prepared);
        leave_device(self->context);
    }
    if (status != OPS_OK && status != OPS_UNSUPPORTED) {
        forget(self, made);
        return status;
    }
    made->accepted = status == OPS_OK;
    *result = made;
    return OPS_OK;
}

/* Moves the answer to a call to the front, after asking for it if the call is new. */
static ops_status recall(delegate *self, const any_args *args, const char *line) {
    answer **answers = self->answers;
    int at = 0;
    while (at < REMEMBERED_CALLS - 1 && answers[at] && strcmp(answers[at]->line, line) != 0)
        at++;
    answer *found = answers[at];
    if (!found || strcmp(found->line, line) != 0) {
        TRY(ask_plugin(self, args, line, &found));
        forget(self, answers[at]);
    }
    for (; at > 0; at--)
        answers[at] = answers[at - 1];
    answers[0] = found;
    return OPS_OK;
}

/* Preparing may read the tensors, so a query without data is not put to the plugin. */
static bool has_data(const call *c) {
    for (int i = 0; i < c->op->operand_count; i++)
        if (operand_of(c, i) && check_data_pointer(c, i) != OPS_OK)
            return false;
    return true;
}

ops_status find_delegated_plan(delegate *self, const call *c, const plan **found) {
    *found = NULL;
    plan *p = &self->plan;
    bool foreign_weights = c->packed && (c->packed->format.layout ||
                                         c->packed->machine.device != self->backend.device);
    if (foreign_weights || *self->context->forced_solver)
        return OPS_OK;
    TRY(analyze_call(c, &p->problem));
    measure_operands(c, p);
    if (p->nothing_to_do || !has_data(c))
        return OPS_OK;

    any_args args = plain_args(c);
    char line[OPS_LINE_SIZE];
    TRY(ops_format(&args, line));
    TRY(recall(self, &args, line));
    if (!self->answers[0]->accepted)
        return OPS_OK;
    p->solver = &self->as_solver;
    p->label = self->answers[0]->line;
    p->config =
        (config){.numerics = self->answers[0]->prepared.numerics, .workers = self->session.threads};
    *found = p;
    return OPS_OK;
}
