#include "check/job.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

const char *const set_names[DATA_SETS] = {"random", "integers", "short", "extreme", "nan",
                                          "inf",    "end",      "start", "given"};

bool conclude(result *r, outcome o) {
    r->outcome = o;
    r->message[0] = '\0';
    APPEND(r->message, "%s", failure());
    return false;
}

void append_text(char *text, size_t size, const char *format, ...) {
    size_t used = strlen(text);
    va_list values;
    va_start(values, format);
    vsnprintf(text + used, size - used, format, values);
    va_end(values);
}
