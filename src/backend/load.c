/* Finding and loading a plugin. */
#include "core/context.h"

#include <dlfcn.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

/* Plugins are installed in the folder ops/ beside the file that holds the library. */
static ops_status find_installed(const char *name, char *path, size_t size) {
    static const char anchor = 0;
    Dl_info self;
    const char *slash = dladdr(&anchor, &self) ? strrchr(self.dli_fname, '/') : NULL;
    if (!slash)
        return FAIL(OPS_IO_ERROR, "libops has no folder to look for %s in; give a path", name);
    snprintf(path, size, "%.*s/ops/%s.so", (int)(slash - self.dli_fname), self.dli_fname, name);
    if (access(path, F_OK) != 0)
        return FAIL(OPS_IO_ERROR,
                    "there is no backend named %s (no %s); a peer's is built when CMake finds the "
                    "peer",
                    name, path);
    return OPS_OK;
}

ops_status ops_backend_load(const char *name, ops_backend *backend) {
    REQUIRE(name);
    char path[PATH_MAX];
    if (strchr(name, '/') || strstr(name, ".so"))
        snprintf(path, sizeof path, "%s%s", strchr(name, '/') ? "" : "./", name);
    else
        TRY(find_installed(name, path, sizeof path));

    /* It is never unloaded: libraries with threads of their own do not survive that. */
    void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    if (!library)
        return FAIL(OPS_IO_ERROR, "%s", dlerror());
    const ops_backend *(*entry)(void);
    *(void **)&entry = dlsym(library, "ops_backend_entry");
    const ops_backend *given = entry ? entry() : NULL;
    ops_backend full = {0};
    if (given)
        memcpy(&full, given, given->size < sizeof full ? given->size : sizeof full);
    if (!full.prepare || !full.run)
        return INVALID("%s is not a backend: it needs ops_backend_entry, prepare and run", path);
    full.name = full.name ? full.name : "plugin";
    return write_sized("backend", backend, &full, sizeof full);
}
