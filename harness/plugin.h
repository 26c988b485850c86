/* Loading backend plugins. */
#ifndef OPS_HARNESS_PLUGIN_H
#define OPS_HARNESS_PLUGIN_H

#include "harness/message.h"

typedef struct plugin {
    char name[OPS_MESSAGE_SIZE]; /* as the user gave it */
    char argument[OPS_MESSAGE_SIZE];
    ops_backend backend;
    ops_backend_session session;
    bool is_open;
} plugin;

/* `name` is "NAME", "PATH", or either followed by ":ARGUMENT". A plugin is found by name in the
 * folder that was installed with libops. It gets the context's device, threads and stream. */
bool plugin_open(plugin *p, const char *name, const ops_context *context);

/* Opens the companion that an open plugin names. */
bool plugin_open_companion(plugin *p, const plugin *first, const ops_context *context);

void plugin_close(plugin *p);

#endif
