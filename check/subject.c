#include "check/subject.h"

#include <fenv.h>
#include <float.h>
#include <string.h>

/* CUDA's cudaStreamPerThread. Unlike the default stream it can be captured into a graph, which a
 * backend may do to time its candidates. */
#define PER_THREAD_STREAM ((void *)2)

static void cross(const subject *s) {
    atomic_fetch_add(s->crossings, 1);
}

bool subject_open(subject *s, const options *o, _Atomic unsigned *crossings) {
    *s = (subject){.options = o, .crossings = crossings};
    ops_context_options settings = ops_context_defaults();
    settings.threads = o->threads;
    settings.backend = "";
    if (!succeeded(NULL, ops_context_create(&settings, &s->host)))
        return false;
    settings.device = o->device;
    settings.stream = o->device == OPS_DEVICE_CUDA ? PER_THREAD_STREAM : NULL;
    if (!succeeded(NULL, ops_context_create(&settings, &s->context)) ||
        !succeeded(s->context, ops_set_solver(s->context, o->solver)))
        return false;
    cross(s);
    bool opened = !o->backend || plugin_open(&s->plugin, o->backend, s->context);
    cross(s);
    return opened;
}

void subject_close(subject *s) {
    subject_forget(s);
    plugin_close(&s->plugin);
    ops_context_destroy(s->context);
    ops_context_destroy(s->host);
}

void subject_title(const subject *s, char text[TEXT_SIZE]) {
    const char *version = s->plugin.session.version;
    text[0] = '\0';
    if (!s->options->backend)
        append_text(text, TEXT_SIZE, "libops %s (%s)", ops_version(), ops_context_isa(s->context));
    else if (*version)
        append_text(text, TEXT_SIZE, "%s (%.*s)", s->plugin.name, OPS_MESSAGE_SIZE, version);
    else
        append_text(text, TEXT_SIZE, "%s", s->plugin.name);
}

void subject_forget(subject *s) {
    cross(s);
    if (s->is_prepared && s->plugin.backend.release)
        s->plugin.backend.release(&s->plugin.session, &s->plan);
    cross(s);
    s->is_prepared = false;
}

static ops_status run_plugin(subject *s, const workload *w, result *r) {
    const ops_backend *backend = &s->plugin.backend;
    ops_backend_session *session = &s->plugin.session;
    const void *args = ops_case_args(w->live.call);
    ops_status status = OPS_OK;
    session->message[0] = '\0';
    if (!s->is_prepared) {
        s->plan = (ops_backend_plan){sizeof s->plan, ops_case_wants_packing(w->live.call)};
        status = backend->prepare(session, args, &s->plan);
        s->is_prepared = status == OPS_OK;
        r->declared = s->plan.numerics;
        memcpy(r->algorithm, s->plan.algorithm, sizeof r->algorithm - 1);
    }
    if (status == OPS_OK)
        status = backend->run(session, args, &s->plan);
    if (status == OPS_OK && backend->fetch)
        status = backend->fetch(session, args, &s->plan);
    if (status != OPS_OK)
        set_failure("%.*s", OPS_MESSAGE_SIZE,
                    *session->message ? session->message : ops_status_name(status));
    return status;
}

static ops_status run_libops(subject *s, workload *w, result *r) {
    const void *args = ops_case_args(w->live.call);
    ops_choice choice = ops_choice_defaults();
    ops_status status = OPS_OK;
    ops_case_set_packed(w->live.call, NULL);
    ops_packed_destroy(w->packed);
    w->packed = NULL;
    if (ops_case_wants_packing(w->live.call))
        status = ops_pack(s->context, args, &w->packed);
    ops_case_set_packed(w->live.call, w->packed);
    if (status == OPS_OK)
        status = ops_query(s->context, args, &choice);
    r->declared = choice.numerics;
    memcpy(r->algorithm, choice.configuration, sizeof r->algorithm);
    if (status == OPS_OK)
        status = workload_run(w);
    succeeded(s->context, status);
    return status;
}

/* The rounding mode, and whether subnormal numbers are flushed. */
static int floating_point_mode(void) {
    volatile float smallest = FLT_MIN, half = smallest / 2;
    return fegetround() << 1 | (half == 0);
}

bool subject_run(subject *s, workload *w, result *r, outcome *why) {
    if (s->plan.constant_weights) /* they are about to differ */
        subject_forget(s);
    fenv_t environment;
    fegetenv(&environment);
    int mode = floating_point_mode();
    cross(s);
    ops_status status = s->options->backend ? run_plugin(s, w, r) : run_libops(s, w, r);
    bool finished = status == OPS_OK && succeeded(s->context, ops_synchronize(s->context));
    cross(s);
    bool same_mode = floating_point_mode() == mode;
    fesetenv(&environment);
    *why = status == OPS_UNSUPPORTED ? OUTCOME_UNSUPPORTED : OUTCOME_FAIL;
    return finished && (same_mode || FAILED("the call changed the floating-point control bits"));
}
