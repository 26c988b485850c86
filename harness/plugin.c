#include "harness/plugin.h"

#include <dlfcn.h>
#include <libgen.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

static bool find_installed(const char *name, char *path, size_t size) {
    char program[PATH_MAX] = "";
    if (readlink("/proc/self/exe", program, sizeof program - 1) < 0)
        return FAILED("cannot tell where this program is installed");
    snprintf(path, size, "%s/" OPS_BACKENDS_FROM_BIN "/%s.so", dirname(program), name);
    return access(path, F_OK) == 0 ||
           FAILED("there is no backend named %s (no %s); a peer's is built when CMake finds the "
                  "peer",
                  name, path);
}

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
    *p = (plugin){0};
    char base[OPS_MESSAGE_SIZE], path[2 * PATH_MAX];
    int length = (int)strcspn(name, ":");
    if (snprintf(p->name, sizeof p->name, "%s", name) >= (int)sizeof p->name)
        return FAILED("a backend's name must be shorter than %zu bytes", sizeof p->name);
    snprintf(base, sizeof base, "%.*s", length, name);
    snprintf(p->argument, sizeof p->argument, "%s", name[length] ? name + length + 1 : "");
    if (strchr(base, '/') || strstr(base, ".so"))
        snprintf(path, sizeof path, "%s%s", strchr(base, '/') ? "" : "./", base);
    else if (!find_installed(base, path, sizeof path))
        return false;

    /* It is never unloaded: libraries with threads of their own do not survive that. */
    void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    if (!library)
        return FAILED("%s", dlerror());
    const ops_backend *(*entry)(void);
    *(void **)&entry = dlsym(library, "ops_backend_entry");
    const ops_backend *backend = entry ? entry() : NULL;
    if (backend)
        memcpy(&p->backend, backend,
               backend->size < sizeof p->backend ? backend->size : sizeof p->backend);
    if (!p->backend.prepare || !p->backend.run)
        return FAILED("%s is not a backend: it needs ops_backend_entry, prepare and run", path);
    return start_session(p, context);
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
