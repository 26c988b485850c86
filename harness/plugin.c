#include "harness/plugin.h"

#include <stdio.h>
#include <string.h>

static bool start_session(plugin *p, const ops_context *context) {
    if ((p->backend.device == OPS_DEVICE_CUDA) != (ops_context_device(context) == OPS_DEVICE_CUDA))
        return FAILED("%s needs --device %s", p->name,
                      p->backend.device == OPS_DEVICE_CUDA ? "cuda" : "cpu");
    p->session = (ops_backend_session){.size = sizeof p->session,
                                       .threads = ops_context_threads(context),
                                       .stream = ops_context_stream(context),
                                       .argument = p->argument};
    p->is_open = !p->backend.open || p->backend.open(&p->session) == OPS_OK;
    return p->is_open || FAILED("%s: %s", p->name, p->session.message);
}

bool plugin_open(plugin *p, const char *name, const ops_context *context) {
    *p = (plugin){.backend = ops_backend_defaults()};
    char base[OPS_MESSAGE_SIZE];
    int length = (int)strcspn(name, ":");
    if (snprintf(p->name, sizeof p->name, "%s", name) >= (int)sizeof p->name)
        return FAILED("a backend's name must be shorter than %zu bytes", sizeof p->name);
    snprintf(base, sizeof base, "%.*s", length, name);
    snprintf(p->argument, sizeof p->argument, "%s", name[length] ? name + length + 1 : "");
    return succeeded(NULL, ops_backend_load(base, &p->backend)) && start_session(p, context);
}

bool plugin_open_companion(plugin *p, const plugin *first, const ops_context *context) {
    *p = (plugin){.backend = first->backend};
    snprintf(p->name, sizeof p->name, "%s_%s", p->backend.name, p->backend.companion);
    snprintf(p->argument, sizeof p->argument, "%s", p->backend.companion);
    return start_session(p, context);
}

void plugin_close(plugin *p) {
    if (p->is_open && p->backend.close)
        p->backend.close(&p->session);
    p->is_open = false;
}
