#include "core/base.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

/* Sized structs hold pointers and have no padding, so any other size would cut a member. */
enum { SIZE_UNIT = sizeof(void *) };

static _Thread_local char message[OPS_MESSAGE_SIZE];

void set_error(const char *format, ...) {
    char text[sizeof message]; /* an argument may be the old message */
    va_list values;
    va_start(values, format);
    vsnprintf(text, sizeof text, format, values);
    va_end(values);
    memcpy(message, text, sizeof message);
}

const char *error_message(void) {
    return message;
}

ops_status blame(const char *subject, ops_status status) {
    if (status != OPS_OK)
        set_error("%s: %s", subject, message);
    return status;
}

ops_status read_sized(const char *name, const void *given, size_t least, void *full, size_t size) {
    uint32_t given_size = *(const uint32_t *)given;
    if (given_size < least || given_size % SIZE_UNIT)
        return INVALID("%s has size %u; start from its defaults() helper", name, given_size);
    if (given_size > size)
        return UNSUPPORTED("%s has size %u, from newer headers than this library's (%zu)", name,
                           given_size, size);
    memcpy(full, given, given_size);
    *(uint32_t *)full = (uint32_t)size;
    return OPS_OK;
}

ops_status write_sized(const char *name, void *given, const void *full, size_t size) {
    uint32_t given_size = given ? *(const uint32_t *)given : 0;
    if (given_size == 0 || given_size % SIZE_UNIT)
        return INVALID("%s is null or has no valid size; start from its defaults() helper", name);
    memcpy(given, full, given_size < size ? given_size : size);
    *(uint32_t *)given = given_size;
    return OPS_OK;
}

const char *ops_status_name(ops_status status) {
    switch (status) {
    case OPS_OK: return "ok";
    case OPS_INVALID_ARGUMENT: return "invalid argument";
    case OPS_UNSUPPORTED: return "unsupported";
    case OPS_OUT_OF_MEMORY: return "out of memory";
    case OPS_SHORT_WORKSPACE: return "short workspace";
    case OPS_DEVICE_ERROR: return "device error";
    case OPS_IO_ERROR: return "input or output error";
    }
    return "unknown status";
}

const char *ops_version(void) {
    return OPS_VERSION_TEXT;
}
