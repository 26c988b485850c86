#include "core/log.h"

#include "core/choose.h"

#include <errno.h>
#include <fcntl.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/uio.h>
#include <unistd.h>

/* One write for each line, so that the lines of other threads and processes never cut into it. */
static void write_to_file(void *state, const char *line) {
    const ops_context *context = state;
    struct iovec parts[] = {{(char *)line, strlen(line)}, {"\n", 1}};
    while (writev(context->log_file, parts, COUNT_OF(parts)) < 0 && errno == EINTR)
        continue;
}

ops_status open_log(ops_context *context) {
    const char *path = secure_getenv("OPS_LOG");
    if (context->options.log || !path || !*path)
        return OPS_OK;
    bool to_stderr = !strcmp(path, "stderr");
    context->log_file = to_stderr ? fcntl(STDERR_FILENO, F_DUPFD_CLOEXEC, 0)
                                  : open(path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666);
    if (context->log_file < 0)
        return FAIL(OPS_IO_ERROR, "OPS_LOG (%s) cannot be written: %s", path, strerror(errno));
    context->options.log = write_to_file;
    context->options.log_state = context;
    return OPS_OK;
}

void close_log(ops_context *context) {
    if (context->options.log == write_to_file)
        close(context->log_file);
}

void log_note(ops_context *context, const char *format, ...) {
    if (!context->options.log)
        return;
    char line[2 * OPS_MESSAGE_SIZE] = "# ";
    va_list values;
    va_start(values, format);
    vsnprintf(line + 2, sizeof line - 2, format, values);
    va_end(values);
    for (char *end = line; (end = strpbrk(end, "\r\n"));) /* a path may hold anything */
        *end = ' ';
    context->options.log(context->options.log_state, line);
}

sizes_buffer microseconds_text(double seconds) {
    long long nanoseconds = llround(seconds * 1e9);
    sizes_buffer result;
    snprintf(result.text, sizeof result.text, "%lld.%03lld", nanoseconds / 1000,
             nanoseconds % 1000);
    return result;
}

typedef struct execution {
    ops_context *context;
    const call *call;
    const plan *plan;
} execution;

static ops_status execute_in_range(void *state) {
    const execution *e = state;
    const instruments *own = e->context->device->instruments;
    if (!own)
        return execute(e->context, e->call, e->plan);
    own->begin_range(e->plan->label);
    ops_status status = execute(e->context, e->call, e->plan);
    own->end_range();
    return status;
}

ops_status execute_observed(ops_context *context, const call *c, const plan *p) {
    execution e = {context, c, p};
    if (!context->options.log)
        return execute_in_range(&e);
    bool captured = is_capturing(context);
    double seconds = 0;
    TRY(captured ? execute_in_range(&e)
                 : time_on_device(context, execute_in_range, &e, false, &seconds));

    char line[OPS_LINE_SIZE + 2 * OPS_SOLVER_NAME_SIZE];
    TRY(ops_format(&c->args, line));
    size_t used = strlen(line);
    snprintf(line + used, sizeof line - used, " # %s, %s%s", describe_plan(p).configuration,
             captured ? "captured" : microseconds_text(seconds).text, captured ? "" : " us");
    context->options.log(context->options.log_state, line);
    return OPS_OK;
}
