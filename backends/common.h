/* What the plugins in this folder share. */
#ifndef OPS_BACKENDS_COMMON_H
#define OPS_BACKENDS_COMMON_H

#include <ops/ops.h>

#include <stdbool.h>
#include <stdio.h>

/* Writes the session's message, and is the status. */
#define BACKEND_FAIL(session, status, ...)                                                         \
    (snprintf((session)->message, sizeof(session)->message, __VA_ARGS__), (status))
#define DECLINE(session, ...) BACKEND_FAIL(session, OPS_UNSUPPORTED, __VA_ARGS__)

#endif
