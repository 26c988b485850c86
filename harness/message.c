#include "harness/message.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static _Thread_local char message[2 * OPS_LINE_SIZE];

void set_failure(const char *format, ...) {
    char text[sizeof message]; /* an argument may be the old message */
    va_list values;
    va_start(values, format);
    vsnprintf(text, sizeof text, format, values);
    va_end(values);
    memcpy(message, text, strlen(text) + 1);
}

const char *failure(void) {
    return message;
}

bool succeeded(const ops_context *context, ops_status status) {
    return status == OPS_OK || FAILED("%s", ops_last_error(context));
}

void *must_allocate(size_t count, size_t size) {
    void *memory = calloc(count ? count : 1, size);
    if (!memory) {
        fputs("out of memory\n", stderr);
        exit(2);
    }
    return memory;
}
